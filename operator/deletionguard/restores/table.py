"""The table that says whether a claim gets the newest data of its name. The first row that fits decides.

The CREATE webhook, the controller, `restore`, `status` and the warnings all ask `decide`.
"""

from collections.abc import Callable
from dataclasses import dataclass
from enum import Enum, auto
from typing import NamedTuple

from deletionguard.api.lineage import Departure


class Fate(Enum):
    COMES_BACK = auto()
    LEFT_ALONE = auto()  # Its data is still saved, and one `restore` away.
    WAITS = auto()


@dataclass(frozen=True)
class Case:
    """The first two are known when a claim is deleted. The others are facts about the next claim."""

    departure: Departure
    setting: bool | None  # The guards' restoreOnRecreate.
    is_scratch: bool = False
    asks_for_other_data: bool = False
    cannot_use_save: bool = False
    set_can_rebuild: bool = False


class Row(NamedTuple):
    fits: Callable[[Case], bool]
    fate: Fate
    why: str  # A clause that can follow "because".


SWITCHED_OFF = Row(
    lambda case: case.setting is False, Fate.LEFT_ALONE, "its guard has restoreOnRecreate: false"
)
RESET = Row(
    lambda case: case.departure == "Alone" and not case.setting,
    Fate.LEFT_ALONE,
    "a controller made it and it did not go with its workload, which counts as a reset",
)
UNUSABLE = Row(lambda case: case.cannot_use_save, Fate.WAITS, "it cannot use what is saved")
ROWS = (
    Row(lambda case: case.is_scratch, Fate.LEFT_ALONE, "it is a scratch claim"),
    Row(lambda case: case.asks_for_other_data, Fate.LEFT_ALONE, "it asks for other data"),
    Row(
        lambda case: case.departure == "StartEmpty",
        Fate.LEFT_ALONE,
        "someone asked for an empty start, or has left it out of the recycle bin",
    ),
    Row(
        lambda case: case.departure == "SetAside",
        Fate.WAITS,
        "a restore has deleted the last claim of its name to make way for other data",
    ),
    Row(lambda case: case.departure == "LeftBehind", Fate.LEFT_ALONE, "the other members went on without it"),
    SWITCHED_OFF,
    Row(
        lambda case: case.departure == "WithRun" and not case.setting,
        Fate.LEFT_ALONE,
        "a ServiceAccount deleted its namespace, which no sync tool tracks",
    ),
    RESET,
    Row(
        lambda case: case.cannot_use_save and case.set_can_rebuild,
        Fate.LEFT_ALONE,
        "it cannot use what is saved, and the other members can rebuild it",
    ),
    UNUSABLE,
)
_OTHERWISE = Row(lambda _: True, Fate.COMES_BACK, "it is due back")


def decide(case: Case) -> Row:
    return next((row for row in ROWS if row.fits(case)), _OTHERWISE)
