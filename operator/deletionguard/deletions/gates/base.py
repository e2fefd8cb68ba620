"""What a gate is given, and what it answers. A gate reads and decides; it never writes."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from datetime import datetime, timedelta
from typing import ClassVar, Generic, TypeVar

from deletionguard.api.gates import Gate, GateSettings
from deletionguard.api.guard import GuardSpec
from deletionguard.api.record import Record, Ref
from deletionguard.cache.access import ReadOnlyCluster
from deletionguard.cache.outcomes import Outcome
from deletionguard.cache.record_update import LiveObject
from deletionguard.cache.stored_spec import GuardKey
from deletionguard.cache.watched import WatchedObject
from deletionguard.guards.guard_status import GuardProblem
from deletionguard.saves.jobs import JobWork
from deletionguard.saves.keep import Keep

S = TypeVar("S", bound=GateSettings)


@dataclass(frozen=True)
class GateContext:
    """One object's deletion, at one moment."""

    cluster: ReadOnlyCluster
    target: LiveObject
    record: Record
    now: datetime

    @property
    def obj(self) -> WatchedObject:
        return self.target.watched


@dataclass(frozen=True)
class GuardGate(Generic[S]):
    """One gate of one guard."""

    key: GuardKey
    spec: GuardSpec
    gate: Gate
    settings: S
    job: Ref | None = None  # The Job that it has started for this deletion.

    def keep_for(self, cluster: ReadOnlyCluster) -> timedelta:
        return cluster.settings.keep(self.spec.keep_for)


@dataclass(frozen=True, kw_only=True)
class NeedsWork(Outcome):
    """The outcome holds once the engine has had this work done."""

    work: JobWork


@dataclass(frozen=True, kw_only=True)
class Unconfirmed(Outcome):
    """The outcome was judged from a cache. It must be confirmed before the object goes."""


class GateKind(Generic[S]):
    async def find_problem(self, cluster: ReadOnlyCluster, gate: GuardGate[S]) -> GuardProblem | None:
        """Why the gate could not work for any object, found before anyone deletes."""
        return None


class DecidingGate(GateKind[S], ABC):
    starts_work: ClassVar[bool] = False  # It may answer `NeedsWork`, so only the leader evaluates it.
    reads_cluster: ClassVar[bool] = False  # So it counts against the budget.
    rechecked: ClassVar[bool] = False  # Its pass holds only for as long as it stays true.
    # It is asked again as a parent's contents go, so their passes need not be stored with the parent's.
    asked_of_contents: ClassVar[bool] = False

    @abstractmethod
    async def evaluate(self, context: GateContext, gate: GuardGate[S]) -> Outcome:
        """An ApiError or a KindError may be left to the engine. Neither is a pass."""


class PreservingGate(GateKind[S], ABC):
    @abstractmethod
    def what_to_keep(self, context: GateContext, gate: GuardGate[S]) -> Keep:
        """Asked before the DELETE is admitted, and again while the object is Terminating."""
