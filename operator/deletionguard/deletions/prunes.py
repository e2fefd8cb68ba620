"""Whether a request is a sync tool's prune, and whether the tool still asks for it."""

from datetime import datetime, timedelta

from deletionguard.api.record import Record, Ref
from deletionguard.cache.state import ClusterState
from deletionguard.cache.watched import WatchedObject

_SILENT_AFTER = timedelta(minutes=30)


def pruner(state: ClusterState, obj: WatchedObject) -> Ref | None:
    """Returns the GitOps application that says it is trying to delete the object."""
    for app in state.graph.apps_of(obj):
        if app.facts.deploys and obj.object_name in app.facts.deploys.pruning:
            return app.ref
    return None


def has_stopped_pruning(state: ClusterState, record: Record, obj: WatchedObject) -> Ref | None:
    """Returns the GitOps application that was seen to prune the object, and has found it in Git again."""
    pruned_by = record.status.pruned_by
    app = state.graph.by_uid.get(pruned_by.uid) if pruned_by else None
    if app is None or app.deleted_at or app.facts.deploys is None:
        return None
    return pruned_by if obj.object_name in app.facts.deploys.wanted else None


def may_be_reverted(record: Record, *, is_tracked: bool, now: datetime) -> bool:
    """Whether a machine asked for the deletion, and nothing shows that it still does.

    A tool repeats a refused DELETE for as long as it means it, and says nothing when it stops.
    """
    last = record.spec.last_attempt
    if record.status.pruned_by or not last.by.username.startswith("system:serviceaccount:"):
        return False
    return is_tracked or now - last.at > _SILENT_AFTER
