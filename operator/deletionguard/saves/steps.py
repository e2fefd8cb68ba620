"""What a plan can ask for. A plan returns one step, `apply` carries it out, and the plan is asked again.

A plan ends by returning an `Outcome` instead: done, a wait, or a block with its reason.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field
from datetime import datetime
from typing import NamedTuple

from deletionguard.api.record import Record, SavedSnapshot, SavedVolume, SnapshotState, VolumeState
from deletionguard.api.resources import Obj, Resource
from deletionguard.cache import lifecycle
from deletionguard.cache.lifecycle import Transition
from deletionguard.cache.objects import ApiObject, PersistentVolume
from deletionguard.cache.outcomes import Outcome, passed, waiting

DONE = passed("Done", "nothing is left to do")


def look_again(at: datetime) -> Outcome:
    """Ends a plan that waits for something which the record says already."""
    return waiting("Waiting", "", at)


class Address(NamedTuple):
    resource: Resource
    namespace: str
    name: str


class Note(NamedTuple):
    """A line for the record's log. It also becomes an Event."""

    reason: str
    message: str


@dataclass(frozen=True)
class Revise:
    """Changes the record. It is stored at the end of the pass, or with `store` before any other step."""

    volume: SavedVolume | None = None
    snapshot: SavedSnapshot | None = None  # It replaces the one of its name, or is added.
    fields: Mapping[str, object] = field(default_factory=dict)  # Of the status.
    note: Note | None = None
    store: bool = False

    def enter_in(self, record: Record, now: datetime) -> None:
        status = record.status
        status.volume = self.volume or status.volume
        if self.snapshot:
            by_name = {known.name: known for known in (*status.snapshots, self.snapshot)}
            status.snapshots = list(by_name.values())
        for name, value in self.fields.items():
            setattr(status, name, value)
        if self.note:
            record.note(now, *self.note)


STORE = Revise(store=True)


@dataclass(frozen=True)
class Read:
    """Asks the API server itself, because a cache may be behind."""

    addresses: tuple[Address, ...]


@dataclass(frozen=True)
class CatchUp:
    """Writes to a volume, and waits for the watch to show that. It has then shown every earlier volume."""

    volume: PersistentVolume


@dataclass(frozen=True)
class Write:
    """A write outside the record. `then` follows only if it succeeds."""

    resource: Resource
    obj: ApiObject
    then: Revise | None = field(default=None, kw_only=True)

    @property
    def address(self) -> Address:
        return Address(self.resource, self.obj.namespace, self.obj.name)


@dataclass(frozen=True)
class Create(Write):
    """Creates the object."""


@dataclass(frozen=True)
class Patch(Write):
    """A merge patch, which fails unless the object is still as it was observed."""

    changes: Obj
    any_version: bool = False  # For a change that is right whatever else has happened to the object.


@dataclass(frozen=True)
class Delete(Write):
    """Deletes the object, but not a later one of its name."""

    propagation: str = "Background"


@dataclass(frozen=True)
class OrderSnapshot:
    """Has a Job create a VolumeSnapshot. Orders that come together share a Job."""

    record: str
    namespace: str
    name: str
    claim: str
    class_name: str
    keep_jobs: str


Step = Revise | Read | CatchUp | Write | OrderSnapshot


def volume_after(saved: SavedVolume, transition: Transition[VolumeState], **changes: object) -> SavedVolume:
    moved = saved.model_copy(update=changes)
    lifecycle.move_volume(moved, transition)
    return moved


def snapshot_after(
    saved: SavedSnapshot, transition: Transition[SnapshotState], **changes: object
) -> SavedSnapshot:
    moved = saved.model_copy(update=changes)
    lifecycle.move_snapshot(moved, transition)
    return moved
