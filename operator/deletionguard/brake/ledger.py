"""What a guard's brake has counted, and what it says of one more deletion.

Every replica admits deletions, so the count is stored, in one ConfigMap for each guard. Each write states the
version that it replaces, and a deletion is admitted only after it has been written down.
"""

from collections.abc import Callable, Collection
from datetime import datetime, timedelta
from enum import Enum, auto
from typing import Self

from pydantic import Field

from deletionguard.api import duration
from deletionguard.api.base import Model, Time
from deletionguard.api.gates import BrakeGate
from deletionguard.api.guard import BrakeTrip, GuardSpec
from deletionguard.api.record import Act
from deletionguard.cache.stored_spec import GuardKey

_PARENTS_REMEMBERED_FOR = timedelta(days=1)  # Their contents may be deleted long after them.
_MOST_REMEMBERED = 2000


class BrakeAnswer(Enum):
    EXEMPT = auto()  # It, or its parent, has been counted; or the brake is suspended.
    HAS_ROOM = auto()
    FULL = auto()  # One more DELETE turns the brake on.
    ON = auto()


class CountedDeletion(Model):
    uid: str
    at: Time
    is_parent: bool = False


class Resumption(Model):
    act: Act
    action: str  # Its UID.
    until: Time  # Deletions before this are not counted.


class BrakeLedger(Model):
    namespace: str
    name: str
    counted: list[CountedDeletion] = Field(default_factory=list)  # Oldest first.
    trip: BrakeTrip | None = None
    resumed: Resumption | None = None
    version: str | None = Field(None, exclude=True)  # The resourceVersion; none until it is stored.

    @classmethod
    def empty(cls, key: GuardKey) -> Self:
        return cls(namespace=key.namespace, name=key.name)

    @property
    def key(self) -> GuardKey:
        return GuardKey(self.namespace, self.name)

    def answer(
        self, gate: BrakeGate, family: Collection[str], is_live: Callable[[str], bool], now: datetime
    ) -> BrakeAnswer:
        """Judges one more deletion. `family` has the UIDs of the object and of its parents.

        One that was counted and is not Terminating was refused by something else, and is counted again later.
        """
        recent = self.recent(gate, now)
        for deletion in self.counted:
            if deletion.uid in family and (deletion in recent or not is_live(deletion.uid)):
                return BrakeAnswer.EXEMPT
        if self.trip:
            return BrakeAnswer.ON
        if self.suspended_until(now):
            return BrakeAnswer.EXEMPT
        return BrakeAnswer.HAS_ROOM if len(recent) < gate.deletions else BrakeAnswer.FULL

    def recent(self, gate: BrakeGate, now: datetime) -> list[CountedDeletion]:
        start = now - duration.parse(gate.within)
        if self.resumed:
            start = max(start, self.resumed.until)
        return [deletion for deletion in self.counted if deletion.at >= start]

    def suspended_until(self, now: datetime) -> datetime | None:
        return self.resumed.until if self.resumed and self.resumed.until > now else None

    def with_deletion(self, new: CountedDeletion, spec: GuardSpec) -> Self:
        longest = max(duration.parse(gate.within) for gate in brakes_of(spec))
        kept = []
        for old in self.counted:
            needed_for = longest + _PARENTS_REMEMBERED_FOR if old.is_parent else longest
            if new.at - old.at <= needed_for and old.uid != new.uid:
                kept.append(old)
        return self.model_copy(update={"counted": [*kept, new][-_MOST_REMEMBERED:]})

    def without_deletion(self, uid: str) -> Self:
        return self.model_copy(update={"counted": [old for old in self.counted if old.uid != uid]})

    def tripped(self, gate: BrakeGate, by: str, now: datetime) -> Self:
        trip = BrakeTrip(since=now, tripped_by=by, deletions=gate.deletions, within=gate.within)
        return self.model_copy(update={"trip": trip})

    def released(self, resumption: Resumption) -> Self:
        return self.model_copy(update={"trip": None, "resumed": resumption})


def brakes_of(spec: GuardSpec) -> list[BrakeGate]:
    return [gate.brake for gate in spec.gates if gate.brake]
