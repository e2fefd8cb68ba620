"""How a pass over a restore ends."""

from dataclasses import dataclass
from datetime import datetime

from deletionguard.cache.outcomes import Outcome, Verdict, failed, waiting

AWAITING_POD = "AwaitingPod"  # The reason of a wait that may last for ever.


@dataclass(frozen=True, kw_only=True)
class Restored(Outcome):
    made: str  # The UID of the claim or the VolumeSnapshot.


def restored(made: str, message: str) -> Restored:
    return Restored(Verdict("Passed", "Restored", message), made=made)


def not_yet(message: str, recheck_at: datetime | None = None) -> Outcome:
    return waiting("Running", message, recheck_at)


def impossible(why: str) -> Outcome:
    return failed("Impossible", why)
