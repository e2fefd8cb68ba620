"""Brings what the terms remember of single objects up to date, and forgets what nothing needs."""

from dataclasses import dataclass, field
from datetime import datetime

from deletionguard.api import duration
from deletionguard.api.resources import CLAIM, POD
from deletionguard.decide.node import Node
from deletionguard.decide.terms import Terms, Workload
from deletionguard.decide.world import World, targets

# A ConfigMap holds 1 MiB. Objects beyond this number wait their turn, and stay guarded meanwhile.
_MOST_LEFT = 10_000


@dataclass
class Ledger:
    """Feed it each object that carries the guard's finalizer."""

    world: World
    terms: Terms
    now: datetime
    protected: int = 0
    lingering: int = 0
    through: list[Node] = field(default_factory=list)
    owner_kinds: set[tuple[str, str]] = field(default_factory=set)  # apiVersion and kind.
    _claims: dict[str, list[Workload]] = field(default_factory=dict)
    _left: dict[str, datetime] = field(default_factory=dict)

    def count(self, node: Node) -> None:
        self.protected += 1
        if node.is_a(CLAIM):
            self._remember_workloads(node)
        hold = self.world.hold_of(self.terms, node)
        if not hold or not hold.spec:
            return
        if not hold.direct:
            self.through.append(node)
        self.lingering += hold.lingering
        if hold.lingering and node.uid in self.terms.left:
            self._left[node.uid] = self.terms.left[node.uid]
        elif hold.lingering and not hold.until and len(self._left) < _MOST_LEFT:
            self._left[node.uid] = self.now + duration.parse(hold.spec.linger_for)

    def _remember_workloads(self, claim: Node) -> None:
        graph = self.world.graph
        for node in (claim, *graph.ancestors(claim)):
            self.owner_kinds |= {each[:2] for each in node.owners if each.group_kind != POD.group_kind}
        specs = [each for each in (self.terms.spec, *(former.spec for former in self.terms.former)) if each]
        seen: dict[tuple[str, str], Workload] = {}
        for old in self.terms.claims.get(claim.uid, ()):
            live = graph.get(old.group_kind, old.namespace or "", old.name)
            seen[old.kind, old.name] = _as_workload(live) if live else old
        for node in self.world.workloads(claim):
            seen[node.resource.kind, node.name] = _as_workload(node)
        named = [seen[key] for key in sorted(seen) if any(targets(spec, seen[key]) for spec in specs)]
        if named:
            self._claims[claim.uid] = named[:8]

    def revised(self) -> Terms:
        unneeded = not self.lingering and (bool(self.terms.spec) or not self.protected)
        former = [each for each in self.terms.former if each.until > self.now or not unneeded]
        return self.terms.model_copy(update={"claims": self._claims, "left": self._left, "former": former})


def _as_workload(node: Node) -> Workload:
    return Workload(**node.ref.model_dump(), labels=dict(node.labels))
