"""Which work is due when what an Application or a Flux object would take with it may have changed."""

from deletionguard.api.resources import CRD
from deletionguard.cache.state import ClusterState
from deletionguard.cache.watched import WatchedObject
from deletionguard.cache.work import DeletionWork, Task, WorkScheduler

_GATHER_FOR = 0.5


def object_changed(
    state: ClusterState, scheduler: WorkScheduler, old: WatchedObject | None, new: WatchedObject | None
) -> None:
    versions = [version for version in (old, new) if version]
    if len(versions) == 1 and versions[0].is_a(CRD):  # It may define a kind of GitOps application.
        scheduler.soon(Task.REGISTER_WEBHOOKS, after=_GATHER_FOR)
    if _deployment(old) == _deployment(new):
        return
    for version in versions:
        if version.facts.deploys or state.graph.apps_of(version):
            scheduler.soon(Task.REGISTER_WEBHOOKS, after=_GATHER_FOR)
        if version.facts.deploys:
            _wake_relatives(state, scheduler, version)


def _wake_relatives(state: ClusterState, scheduler: WorkScheduler, app: WatchedObject) -> None:
    parents = state.graph.parents(app)
    for parent in parents:
        scheduler.check_finalizers(parent.uid)
    for relative in (*parents, *state.graph.tracked_by(app)):
        if relative.uid in state.records:
            scheduler.soon(DeletionWork(relative.uid), after=0.1)


def _deployment(obj: WatchedObject | None) -> object:
    if obj is None or not (obj.trackers or obj.facts.deploys):
        return None
    return obj.trackers, obj.facts.deploys, obj.cascades, obj.held, obj.marked
