"""What a gate is given, and what it answers."""

from dataclasses import dataclass, field
from datetime import timedelta
from typing import ClassVar, Generic, NamedTuple, TypeVar

from deletionguard.api.gates import Gate, GateSettings
from deletionguard.api.guard import GuardSpec
from deletionguard.api.record import GateResult, GateState
from deletionguard.api.resources import GroupKind, Obj
from deletionguard.cluster.access import Cluster
from deletionguard.cluster.case import Case
from deletionguard.decide.guard_status import Problem
from deletionguard.decide.node import Node
from deletionguard.decide.terms import GuardKey
from deletionguard.kube.client import ApiError
from deletionguard.vault.snapshot_jobs import SnapshotJobs

S = TypeVar("S", bound=GateSettings)


class Verdict(NamedTuple):
    """Time spent Queued does not count towards a timeout."""

    state: GateState
    reason: str
    message: str


@dataclass
class Budget:
    """How many reads and evaluations one judgement may cost. A webhook must answer in seconds."""

    left: int = 100

    def spend(self) -> bool:
        self.left -= 1
        return self.left >= 0


@dataclass(kw_only=True)
class Run(Case):
    """The gates of one object, at one moment."""

    node: Node
    obj: Obj | None = None
    jobs: SnapshotJobs | None = None  # Only the leader has them. Without, a gate looks and starts nothing.
    budget: Budget = field(default_factory=Budget)
    direct: bool = False  # A DELETE of this very object is being judged.
    keep_volume: timedelta | None = None  # The longest time that a passed gate wants it parked.
    wanted_snapshots: set[str] = field(default_factory=set)
    bound_in_vault: bool | None = None

    async def target(self) -> Obj:
        if self.obj is None:
            node = self.node
            obj = await self.client.get(node.resource, node.namespace, node.name)
            if not obj or obj["metadata"]["uid"] != node.uid:
                raise ApiError(409, f"{node.ref} has gone")
            self.obj = obj
        return self.obj

    def park_for(self, span: timedelta) -> None:
        self.keep_volume = max(span, self.keep_volume or span)


@dataclass(frozen=True)
class Step(Generic[S]):
    """One gate of one guard."""

    key: GuardKey
    spec: GuardSpec
    gate: Gate
    settings: S


class GateKind(Generic[S]):
    starts_work: ClassVar[bool] = False  # So only the leader may run it.
    reads_cluster: ClassVar[bool] = False  # So it counts against the budget.
    rechecked: ClassVar[bool] = False  # Its pass holds only for as long as it stays true.

    def applies(self, kind: GroupKind, *, direct: bool) -> bool:
        return True

    async def problem(self, cluster: Cluster, step: Step[S]) -> Problem | None:
        """Why the gate could not work for any object, found before anyone deletes."""
        return None

    def obstacle(self, run: Run, step: Step[S]) -> Problem | None:
        """Why a preserving gate cannot work for this object."""
        return None

    async def run(self, run: Run, step: Step[S], result: GateResult) -> Verdict:
        """`result` is where the gate stood. It is part of the record, and saved with it."""
        raise NotImplementedError
