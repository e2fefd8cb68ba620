"""Passes when a snapshot is ready and retained: a claim's last, or one of each of a workload's claims."""

from deletionguard.api import duration
from deletionguard.api.gates import SnapshotGate
from deletionguard.api.resources import CLAIM
from deletionguard.api.snapshot_trust import snapshot_trust
from deletionguard.cache.access import ReadOnlyCluster
from deletionguard.cache.messages import some
from deletionguard.cache.objects import PersistentVolume
from deletionguard.cache.outcomes import Verdict
from deletionguard.cache.watched import WatchedObject
from deletionguard.deletions.gates.base import GateContext, GuardGate, PreservingGate
from deletionguard.guards.guard_status import GuardProblem
from deletionguard.guards.snapshot_class import UnfitClass, class_for, named_class
from deletionguard.saves.keep import Keep, WantedSnapshot

_Gate = GuardGate[SnapshotGate]
_MOST_IN_PLACE = 100  # The record must fit into etcd. The other claims stay guarded, and get their own.


class SnapshotKind(PreservingGate[SnapshotGate]):
    async def find_problem(self, cluster: ReadOnlyCluster, gate: _Gate) -> GuardProblem | None:
        try:
            if name := gate.settings.volume_snapshot_class_name:
                named_class(cluster.view.snapshot_classes(), name)
        except UnfitClass as error:
            return GuardProblem(error.reason, str(error))
        return None

    def what_to_keep(self, context: GateContext, gate: _Gate) -> Keep:
        try:
            return _of_claim(context, gate) if context.obj.is_a(CLAIM) else _of_workload(context, gate)
        except UnfitClass as error:
            return Keep(Verdict("Failed", error.reason, str(error)))


def _of_claim(context: GateContext, gate: _Gate) -> Keep:
    keep_for = gate.keep_for(context.cluster)
    wanted = _wanted_snapshot(context, gate, context.obj)
    if wanted is None:
        message = "its driver has no default snapshot class, so the volume is retained"
        return Keep(Verdict("Passed", "ParkedInstead", message), volume_for=keep_for)
    saved = context.record.status.volume
    may_be_incomplete = saved is not None and saved.unconfirmed_unmount is not None
    if may_be_incomplete or not snapshot_trust(wanted.snapshot_class).trusted:
        volume_for = keep_for
    else:
        volume_for = min(keep_for, duration.parse(gate.settings.keep_volume_for))
    ready = Verdict("Passed", "SnapshotReady", "its final snapshot is ready and retained")
    return Keep(ready, volume_for, (wanted,))


def _of_workload(context: GateContext, gate: _Gate) -> Keep:
    wanted = tuple(filter(None, (_wanted_snapshot(context, gate, claim) for claim in _live_claims(context))))
    wanted = wanted[:_MOST_IN_PLACE]
    if not wanted:
        return Keep(Verdict("Passed", "NothingToSave", "it has no remaining claim that can be snapshotted"))
    claims = some(snapshot.claim.name for snapshot in wanted)
    return Keep(Verdict("Passed", "SnapshotReady", f"took a snapshot of {claims}"), snapshots=wanted)


def _live_claims(context: GateContext) -> list[WatchedObject]:
    """A claim that is Terminating and held gets its own final snapshot. Waiting for that would deadlock."""
    workload, graph = context.obj, context.cluster.state.graph
    if context.record.spec.last_attempt.propagation == "Orphan" or "orphan" in workload.finalizers:
        return []
    live = []
    for claim in graph.claims_of(workload):
        namespace = graph.namespace(claim.namespace)
        goes_with_namespace = claim.held and namespace is not None and namespace.deleted_at is not None
        if not claim.deleted_at and not goes_with_namespace:
            live.append(claim)
    return live


def _wanted_snapshot(context: GateContext, gate: _Gate, claim: WatchedObject) -> WantedSnapshot | None:
    """None if the claim has no volume, or its driver no class."""
    cluster, saved = context.cluster, context.record.status.volume
    if saved and saved.manifest:
        driver = PersistentVolume(saved.manifest).driver
    elif volume := cluster.state.graph.volume_of(claim):
        driver = volume.facts.driver
    else:
        return None
    chosen = class_for(cluster.view.snapshot_classes(), gate.settings.volume_snapshot_class_name, driver)
    return WantedSnapshot(claim, chosen, gate.keep_for(cluster), gate.spec.keep_jobs) if chosen else None
