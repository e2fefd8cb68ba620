"""Queues the work that reports a wait, and the work that undoes what a held claim has disturbed."""

from deletionguard.api import names
from deletionguard.api.record import Record
from deletionguard.api.resources import CLAIM, NAMESPACE, POD, STATEFUL_SET
from deletionguard.cache import waits
from deletionguard.cache.state import ClusterState
from deletionguard.cache.wait_reporter import WORTH_SAYING_AFTER
from deletionguard.cache.watched import WatchedObject
from deletionguard.cache.work import DeletionWork, ScalingWork, WaitWork, WorkScheduler
from deletionguard.deletions import scaling
from deletionguard.restores.newcomers import AppliedObjects


def record_changed(scheduler: WorkScheduler, versions: list[Record]) -> None:
    for namespace in {namespace for version in versions for namespace in waits.namespaces_of(version)}:
        scheduler.later(WaitWork(namespace), after=WORTH_SAYING_AFTER)


def object_changed(
    state: ClusterState, scheduler: WorkScheduler, old: WatchedObject | None, new: WatchedObject | None
) -> None:
    obj = new or old
    if obj is None:
        return
    if _bears_on_waits(state, obj) or (old and _bears_on_waits(state, old)):
        scheduler.later(WaitWork(obj.home), after=WORTH_SAYING_AFTER)
    if obj.was_applied_again:
        state.index(AppliedObjects).by_uid[obj.uid] = obj
        scheduler.soon(DeletionWork(obj.uid))
    elif obj.deleted_at:
        state.index(AppliedObjects).by_uid.pop(obj.uid, None)
    if obj.is_a(CLAIM):
        _claim_changed(state, scheduler, obj, has_gone=new is None)
    else:
        _workload_changed(state, scheduler, old, obj, has_gone=new is None)


def _bears_on_waits(state: ClusterState, obj: WatchedObject) -> bool:
    if names.WAITING in obj.notes or obj.facts.awaits_save:
        return True
    may_be_told = obj.facts.mounts or obj.facts.templates or obj.is_a(NAMESPACE)
    return bool(may_be_told and state.index(waits.WaitingRecords).by_namespace[obj.home])


def _claim_changed(
    state: ClusterState, scheduler: WorkScheduler, claim: WatchedObject, *, has_gone: bool
) -> None:
    if (has_gone and claim.uid in state.records) or (claim.held and scaling.has_passing_owner(state, claim)):
        for stateful_set in scaling.sets_wanting(state, claim):
            scheduler.soon(ScalingWork(stateful_set.uid))


def _workload_changed(
    state: ClusterState,
    scheduler: WorkScheduler,
    old: WatchedObject | None,
    obj: WatchedObject,
    *,
    has_gone: bool,
) -> None:
    if obj.is_a(STATEFUL_SET):
        is_scaled = old is None or old.facts != obj.facts
        if has_gone or (is_scaled and scaling.stale_owners(state, obj)):
            scheduler.soon(ScalingWork(obj.uid))
    elif obj.is_a(POD) and has_gone:
        for claim in filter(None, (state.graph.claim(obj.namespace, name) for name in obj.facts.mounts)):
            _claim_changed(state, scheduler, claim, has_gone=False)


def resync(state: ClusterState, scheduler: WorkScheduler) -> None:
    for stateful_set in state.graph.of_kind(STATEFUL_SET.group_kind):
        if stateful_set.facts.templates:
            scheduler.later(ScalingWork(stateful_set.uid))
    annotated = (it.name for it in state.graph.of_kind(NAMESPACE.group_kind) if names.WAITING in it.notes)
    for namespace in {*annotated, *state.index(waits.WaitingRecords).by_namespace.keys()}:
        scheduler.later(WaitWork(namespace))
