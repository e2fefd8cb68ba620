"""Which work each change in the cluster makes due."""

from collections.abc import Iterable
from typing import TYPE_CHECKING

from deletionguard.api import names
from deletionguard.api.record import Record
from deletionguard.api.resources import ACTION, CLAIM, CLUSTER_GUARD, CRD, GUARD, NAMESPACE, RECORD, VOLUME
from deletionguard.cluster.view import Listener
from deletionguard.decide.node import Node, may_have_claims
from deletionguard.decide.terms import GuardKey, Terms

if TYPE_CHECKING:
    from deletionguard.controller.leader import Leader


class Triggers(Listener):
    def __init__(self, leader: "Leader") -> None:
        self._leader, self._world = leader, leader.cluster.world

    def node(self, old: Node | None, new: Node | None) -> None:
        node = new or old
        assert node
        if old and new and old.uid != new.uid:
            self.node(old, None)
            old = None
        leader, graph = self._leader, self._world.graph
        if new or node.uid in leader.finalizers.troubles:
            leader.objects.add(node.uid)
        if node.uid in self._world.records or (node.deleting and node.held):
            leader.revisit(node.uid)
        self._guards_of(old, new)
        relinked = (
            not old or not new or (old.labels, old.owners, old.facts) != (new.labels, new.owners, new.facts)
        )
        if relinked or (old and new and (old.held, old.deleting) != (new.held, new.deleting)):
            self._containers_of(old, new)
        if may_have_claims(node.group_kind) and (relinked or node.deleting):
            self._claims(each for state in (old, new) if state for each in graph.claims_of(state))
        if node.is_a(CLAIM):
            self._of_claim(node)
        elif node.is_a(VOLUME):
            for label in {state.labels.get(names.RECORD_LABEL) for state in (old, new) if state}:
                leader.record_changed(label)
        elif node.is_a(NAMESPACE) and relinked:
            self._objects(graph.in_namespace(node.name))
        elif node.is_a(CRD):
            self.abilities()
            if node.deleting:
                leader.soon("stuck", node.name)

    def _guards_of(self, old: Node | None, new: Node | None) -> None:
        keys: set[GuardKey | None] = set()
        for state in filter(None, (old, new)):
            keys.update(GuardKey.of_finalizer(each, state.namespace) for each in state.finalizers)
            if not old or not new or old.labels != new.labels:
                keys |= self._world.candidates(state, ())
        for key in filter(None, keys):
            self._leader.recount(key)

    def _containers_of(self, old: Node | None, new: Node | None) -> None:
        held = bool(new and new.held)
        for state in (each for each in (old, new) if each and each.held):
            for container in self._world.graph.containers(state):
                if container.marked != held or state.is_a(CLAIM):
                    self._leader.soon("marker", container.uid, after=0 if held else 0.05)
                if container.uid in self._world.records:
                    self._leader.soon("deletion", container.uid, after=0.1)

    def _claims(self, claims: Iterable[Node]) -> None:
        for claim in claims:
            self._leader.objects.add(claim.uid)
            self._guards_of(claim, claim)
            if claim.uid in self._world.records:
                self._leader.revisit(claim.uid)
            if claim.held:
                self._containers_of(None, claim)

    def _of_claim(self, claim: Node) -> None:
        world, leader = self._world, self._leader
        if claim.namespace == names.VAULT:
            leader.record_changed(claim.labels.get(names.RECORD_LABEL))
        for uid in world.restoring[claim.namespace, claim.name]:
            leader.soon("deletion", uid)
        for workload in world.workloads(claim) if claim.deleting else ():
            if workload.deleting and workload.held:
                leader.soon("deletion", workload.uid)

    def _objects(self, nodes: Iterable[Node]) -> None:
        for node in nodes:
            self._leader.objects.add(node.uid)

    def terms(self, key: GuardKey, old: Terms | None, new: Terms | None) -> None:
        world, leader = self._world, self._leader
        self._objects(world.graph.carriers[key])
        leader.recount(key)
        if old and new and (old.spec, old.kinds, old.former) == (new.spec, new.kinds, new.former):
            return
        for target in new.spec.targets if new and new.spec else ():
            assert new
            assert new.spec
            for node in world.selected(key, new.spec, target):
                self._objects(
                    [node, *(world.graph.claims_of(node) if may_have_claims(node.group_kind) else ())]
                )
        for uid in world.open_records[key] | {
            each.uid for each in world.graph.carriers[key] if each.deleting
        }:
            leader.soon("deletion", uid)
        leader.register()
        self._own_containers()

    def record(self, old: Record | None, new: Record | None) -> None:
        record = new or old
        assert record
        world, leader, target = self._world, self._leader, record.spec.target
        leader.revisit(target.uid) if new else leader.soon("adopt", record.name)
        leader.later("copy", record.name)
        leader.soon("saved", after=1)
        for key in leader.actions.following[record.name]:
            leader.soon("action", *key)
        for label in {each for state in (old, new) if state for each in state.status.guards}:
            leader.recount(GuardKey.of_label(label, target.namespace))
        if not old or not new or old.status.phase != new.status.phase:
            self._relatives(record)
        elif (old.status.gates, old.spec) != (new.status.gates, new.spec) and new.spec.last_attempt.through:
            leader.soon("deletion", new.spec.last_attempt.through.uid, after=0.1)
        if record.status.volume and (
            volume := world.graph.get(VOLUME.group_kind, "", record.status.volume.name)
        ):
            leader.objects.add(volume.uid)
        for restore in (each for each in record.status.restores if each.state == "Failed"):
            if claim := world.graph.get(CLAIM.group_kind, restore.namespace, restore.name):
                leader.objects.add(claim.uid)  # It may have to be told that it is empty.
        self._own_containers()
        if new:
            leader.announce(old, new)

    def _relatives(self, record: Record) -> None:
        world, leader = self._world, self._leader
        leader.objects.add(record.spec.target.uid)
        node = world.graph.by_uid.get(record.spec.target.uid)
        for relative in (*world.graph.containers(node), *world.graph.contents(node)) if node else ():
            if relative.uid in world.records:
                leader.soon("deletion", relative.uid, after=0.05)

    def _own_containers(self) -> None:
        graph = self._world.graph
        crds = (
            graph.get(CRD.group_kind, "", each.qualified) for each in (GUARD, CLUSTER_GUARD, RECORD, ACTION)
        )
        self._objects(filter(None, (graph.namespace(names.VAULT), *crds)))

    def abilities(self) -> None:
        self._leader.soon("abilities", after=0.1)
