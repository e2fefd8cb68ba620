"""Which objects a change follows, and who deleted one. There is no I/O here."""

from collections.abc import Iterator, Sequence
from datetime import datetime

from deletionguard.api.base import Model, Time
from deletionguard.api.change import ChangeStatus, GuardChange, LaterDeletion, Weakening
from deletionguard.api.record import Record, Ref
from deletionguard.api.resources import CLAIM, VOLUME, Resource
from deletionguard.cache.state import ClusterState
from deletionguard.cache.stored_spec import GuardKey
from deletionguard.deletions.requests import UNKNOWN
from deletionguard.trail.edits import WRITE_ENDS_WITHIN
from deletionguard.trail.followed import FollowedObject, FollowedObjects, FollowedStore

MOST_FOLLOWED = 10_000  # Every replica keeps them in memory.
MOST_FOLLOWED_FOR_A_GUARD = 30_000
MOST_LISTED = 2000


class AdmittedDelete(Model):
    by: str
    at: Time


def to_follow(state: ClusterState, key: GuardKey, since: datetime, until: datetime) -> FollowedObjects:
    """Lists what the guard holds, with its parents. If there is no room, parents and claims come first."""
    found = {ref.uid: (kind, ref) for kind, ref in _held_since(state, key, since)}
    others = state.index(FollowedStore).by_name.values()
    taken = sum(len(other.objects) for other in others if other.guard == key)
    room = max(0, min(MOST_FOLLOWED, MOST_FOLLOWED_FOR_A_GUARD - taken))
    chosen = sorted(found.values(), key=lambda pair: (pair[0].namespaced, pair[0] != CLAIM))[:room]
    kinds = list(dict.fromkeys(kind for kind, _ in chosen))
    homes = {key.namespace, *(ref.home for _, ref in chosen)}
    return FollowedObjects(
        guard=key,
        until=until,
        kinds=kinds,
        objects={
            ref.uid: FollowedObject(kinds.index(kind), ref.namespace or "", ref.name) for kind, ref in chosen
        },
        namespaces={home.name: home.uid for home in map(state.graph.namespace, homes) if home},
        unfollowed=len(found) - len(chosen),
    )


def _held_since(state: ClusterState, key: GuardKey, since: datetime) -> Iterator[tuple[Resource, Ref]]:
    held = [obj for obj in state.graph.carriers[key] if not state.is_released(obj)]
    parents = {parent for obj in held for parent in state.graph.parents(obj)}
    for obj in (*held, *(parent for parent in parents if not parent.is_a(VOLUME))):
        yield obj.resource, obj.ref
    yield from _released_since(state, key, since)


def _released_since(state: ClusterState, key: GuardKey, since: datetime) -> Iterator[tuple[Resource, Ref]]:
    """These went after the change was stored, and before the leader had seen it."""
    stored_spec = state.stored_specs.get(key)
    kinds = {kind.group_kind: kind for kind in stored_spec.kinds} if stored_spec else {}
    lately = [uid for uid, each in state.summaries.items() if each.released_at and each.released_at >= since]
    for record in (state.records[uid] for uid in lately):
        target = record.spec.target
        guards = (GuardKey.of_label(label, target.namespace) for label in record.status.guards)
        if target.group_kind in kinds and key in guards:
            yield kinds[target.group_kind], target


def deletion_of(
    obj: Ref, deletes: Sequence[AdmittedDelete], record: Record | None, noticed_at: datetime
) -> LaterDeletion:
    """An object that no guard held has `deletes`. One that was held has a record."""
    latest = max((delete.at for delete in deletes), default=noticed_at)
    senders = {delete.by for delete in deletes if latest - delete.at < WRITE_ENDS_WITHIN}
    if len(senders) == 1:
        return LaterDeletion(object=obj, by=senders.pop(), at=latest)
    if record and _shows_admitted_delete(record):
        attempt = record.spec.last_attempt
        return LaterDeletion(object=obj, by=attempt.by.username, at=attempt.at)
    return LaterDeletion(object=obj, at=latest)


def _shows_admitted_delete(record: Record) -> bool:
    """Otherwise its last attempt was refused, and someone else may have sent the one that counted."""
    status = record.status
    has_passed = status.passed_at is not None and status.phase in ("Passed", "Saving", "Deleted")
    lost_its_finalizer = any(entry.reason == "WentUnsaved" for entry in status.log)
    return has_passed and not lost_its_finalizer and record.spec.last_attempt.by != UNKNOWN


def with_deletions(change: GuardChange, gone: Sequence[LaterDeletion]) -> GuardChange:
    """`gone` has every followed object that has been deleted and is not listed yet."""
    listed = change.status.deletions
    # One of unknown time was noticed at the first look after it, which may come after `until`.
    due = [deletion for deletion in gone if deletion.by is None or deletion.at <= change.spec.until]
    due.sort(key=lambda deletion: deletion.at)
    room = MOST_LISTED - len(listed)
    update = {"deletions": [*listed, *due[:room]], "more_deletions": len(due[room:])}
    return change.model_copy(update={"status": change.status.model_copy(update=update)})


def copy_for(change: GuardChange, namespace: str) -> GuardChange:
    """What a namespace's owners may read. Of a cluster guard, nothing that names another's objects."""
    if change.spec.guard.namespace:
        return change
    weakenings = [weakening for weakening in change.spec.weakenings if weakening.field != "targets"]
    if weakenings != change.spec.weakenings:
        weakenings.append(Weakening(field="targets", message="a target was removed or narrowed"))
    status = ChangeStatus(
        deletions=change.deletions_in(namespace),
        more_deletions=change.status.more_deletions,
        unfollowed=change.status.unfollowed,
    )
    return GuardChange(
        name=change.name, spec=change.spec.model_copy(update={"weakenings": weakenings}), status=status
    )


def surplus(changes: Sequence[GuardChange], most: int) -> list[GuardChange]:
    """Which of one namespace's changes go early. A flood of small edits cannot wash out one that mattered."""

    def worth(change: GuardChange) -> tuple[bool, bool, datetime]:
        return bool(change.status.deletions), change.spec.type != "Weakened", change.spec.at

    return sorted(changes, key=worth)[:-most]
