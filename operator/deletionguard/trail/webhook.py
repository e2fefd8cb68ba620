"""Notes who edits a guard, and who deletes what a weakened guard held. It refuses nothing."""

from deletionguard.cache.access import ClusterAccess
from deletionguard.cache.objects import ApiObject
from deletionguard.cache.review import Answer, Review
from deletionguard.cache.stored_spec import GuardKey
from deletionguard.guards import coverage
from deletionguard.trail import admissions
from deletionguard.trail.deletions import AdmittedDelete
from deletionguard.trail.edits import AdmittedWrite, GuardRevision
from deletionguard.trail.followed import FollowedStore


async def note_editor(cluster: ClusterAccess, review: Review) -> Answer:
    old, new = review.old_object, review.object
    key = GuardKey(review.namespace, ApiObject(old or new or {}).name)
    is_first_of_its_name = old is None and key not in cluster.state.stored_specs
    is_repeated_delete = new is None and ApiObject(old or {}).is_terminating
    if review.dry_run or is_first_of_its_name or is_repeated_delete:
        return Answer()
    write = AdmittedWrite(
        by=review.user_info.username,
        at=cluster.clock(),
        before=GuardRevision.of(old) if old else None,
        after=GuardRevision.of(new).fingerprint if new else None,
    )
    await admissions.note_write(cluster, key, write)
    return Answer()


async def note_deleter(cluster: ClusterAccess, review: Review) -> Answer:
    obj, state, now = review.watched(review.old_object or {}), cluster.state, cluster.clock()
    is_followed = any(obj.uid in followed.objects for followed in state.index(FollowedStore).by_name.values())
    if review.dry_run or obj.deleted_at or not is_followed:
        return Answer()
    gets_a_record = obj.held and coverage.holds(state, obj, now)
    if not gets_a_record:
        await admissions.note_delete(cluster, obj.uid, AdmittedDelete(by=review.user_info.username, at=now))
    return Answer()
