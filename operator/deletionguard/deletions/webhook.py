"""Judges a DELETE."""

from datetime import datetime

from deletionguard.api import names
from deletionguard.api.record import Attempt, Record
from deletionguard.api.resources import CREATED_AGAIN, VOLUME
from deletionguard.cache import messages
from deletionguard.cache.access import ClusterAccess
from deletionguard.cache.objects import ApiObject, PersistentVolume
from deletionguard.cache.record_update import LiveObject, RecordUpdate
from deletionguard.cache.records import NotSaved
from deletionguard.cache.review import Answer, Review
from deletionguard.cache.state import ClusterState
from deletionguard.cache.watched import WatchedObject
from deletionguard.deletions import own_application, requests
from deletionguard.deletions.assess import Assessment, Assessor, not_confirmed
from deletionguard.deletions.engine import LookOnly
from deletionguard.deletions.gates.base import GateContext
from deletionguard.deletions.gates.registry import Gates
from deletionguard.guards import coverage
from deletionguard.guards.finalizers import deploys_guarded_objects, needs_marker, own_contents
from deletionguard.kube.client import ignoring

_TRIES = 5
_TRIES_TO_CONFIRM = 20


class _ConfirmedReview(Review):
    """It came by a webhook that fails open, whose path no error shows."""


async def confirm_requester(gates: Gates, cluster: ClusterAccess, review: Review) -> Answer:
    """Opens or repeats the request where an approval depends on who asked. The verdict is left to `judge`."""
    obj = review.watched(review.old_object or {})
    if not review.dry_run and requests.may_need_approval(cluster.state, obj, cluster.clock()):
        await judge(gates, cluster, _ConfirmedReview(**dict(review)))
    return Answer()


async def judge(gates: Gates, cluster: ClusterAccess, review: Review) -> Answer:
    obj = review.watched(review.old_object) if review.old_object else None
    if not (obj and obj.name and obj.uid):
        return Answer("The request does not say which object it deletes.")
    if not await exists(cluster, obj):
        return Answer(f"There is no {obj.ref} of that UID.")
    if obj.is_a(VOLUME) and obj.kept_for and _may_go_and_come_back(PersistentVolume(review.old_object or {})):
        return Answer(
            warnings=[f"{obj.ref} holds saved data. It is on Retain, so its disk stays and can be restored."]
        )
    if what := own_contents(cluster.state, obj):
        return Answer(_own_refusal(cluster, obj, what))
    if why := own_application.refusal(cluster.state, obj):
        return Answer(why)
    if cluster.state.has_unreadable_record(obj):
        return Answer(f"{obj.ref} is guarded and was not deleted: {messages.NEWER_RECORD}.")
    if obj.was_applied_again and not review.dry_run:
        await _take_back_apply(cluster, obj)
    return await _judge_despite_conflicts(gates, cluster, review, obj)


async def _take_back_apply(cluster: ClusterAccess, obj: WatchedObject) -> None:
    """A held workload that is applied and then deleted once more is not to be created again."""
    changes = {"metadata": {"uid": obj.uid, "annotations": {names.APPLIED_AGAIN: None}}}
    if obj.group_kind in CREATED_AGAIN:
        with ignoring(404):
            await cluster.client.patch(obj.resource, obj.namespace, obj.name, changes)


async def _judge_despite_conflicts(
    gates: Gates, cluster: ClusterAccess, review: Review, obj: WatchedObject
) -> Answer:
    tries = 0
    while True:
        try:
            return await _judge_by_gates(gates, cluster, review, obj)
        except NotSaved as error:  # A pass counts only once the write has shown that its record is current.
            tries += 1
            if not error.is_conflict or tries == _TRIES:
                return Answer(f"{obj.ref} is guarded and was not deleted: {error}. Try again.")


async def judge_unlisted_app(gates: Gates, cluster: ClusterAccess, review: Review) -> Answer:
    """Most have no guarded object, and nothing that goes wrong here may hold those up."""
    if not is_guarded_application(cluster.state, review.watched(review.old_object or {})):
        return Answer()
    return await judge(gates, cluster, _ConfirmedReview(**dict(review)))


def is_guarded_application(state: ClusterState, app: WatchedObject) -> bool:
    return deploys_guarded_objects(state, app) or own_application.refusal(state, app) is not None


def _may_go_and_come_back(volume: PersistentVolume) -> bool:
    """A chart or a repository deletes its own volume, and creates it again. The record has its manifest."""
    return volume.is_declared and volume.reclaim_policy == "Retain"


async def exists(cluster: ClusterAccess, obj: WatchedObject) -> bool:
    """Any pod can call a webhook. Knowing the UID shows that the caller may at least read the object."""
    known = cluster.state.graph.get(obj.group_kind, obj.namespace, obj.name)
    if known and known.uid == obj.uid:
        return True
    live = await cluster.client.get(obj.resource, obj.namespace, obj.name, metadata_only=True)
    return live is not None and live["metadata"]["uid"] == obj.uid


def _own_refusal(cluster: ClusterAccess, obj: WatchedObject, what: str) -> str:
    if record := cluster.state.records_by_name.get(obj.kept_for or ""):
        purge = messages.command("purge", record.spec.target)
        return f"{obj.ref} was not deleted: it is the data of {record.spec.target}. To erase that: {purge}"
    return (
        f"{obj.ref} holds DeletionGuard's {what} and was not deleted. To see them: kubectl deletionguard "
        "status -A, and history -A. To remove DeletionGuard, delete the guards and uninstall its chart first."
    )


async def _judge_by_gates(gates: Gates, cluster: ClusterAccess, review: Review, obj: WatchedObject) -> Answer:
    state, now = cluster.state, cluster.clock()
    is_guarded = coverage.holds(state, obj, now) or obj.marked or needs_marker(state, obj)
    if state.is_released(obj) or not (is_guarded or deploys_guarded_objects(state, obj)):
        return Answer()
    update, assessment = await _assess(gates, cluster, review, obj)
    record = update.record
    if obj.deleted_at:  # The leader writes its record from here on.
        record.status.message = messages.summary(record)
    elif not review.dry_run:
        await _save(update, assessment)
    if not assessment.may_go:
        return Answer(messages.refusal(record, ApiObject(review.old_object or {}).annotations))
    if obj.deleted_at or all(result.cleared for result in record.status.gates):
        return Answer()
    if assessment.why_unsaved:
        return Answer(
            warnings=[f"{obj.ref} will be deleted with no data saved, because {assessment.why_unsaved}."]
        )
    follow = messages.command("status", obj.ref)
    warning = f"{obj.ref} will be deleted once its data is saved. To follow that: {follow}"
    context = GateContext(cluster, LiveObject(cluster.client, obj, review.old_object), record, now)
    afterwards = await gates.forecast(context, coverage.holds(state, obj, now))
    return Answer(warnings=[warning, afterwards] if afterwards else [warning])


async def _assess(
    gates: Gates, cluster: ClusterAccess, review: Review, obj: WatchedObject
) -> tuple[RecordUpdate, Assessment]:
    """If it may go, its guards' brakes have counted it."""
    target = LiveObject(cluster.client, obj, review.old_object)
    for _ in range(_TRIES_TO_CONFIRM):
        now = cluster.clock()
        update = RecordUpdate(cluster, _request(cluster, review, obj, now), now)
        if update.record.status.phase == "Saving":
            obj.deleted_at = obj.deleted_at or now  # Another DELETE got there first.
        assessor = Assessor(update, target, LookOnly(), gates, at_admission=True)
        assessment = await assessor.assess()
        if review.dry_run or obj.deleted_at or await assessor.confirm(assessment):
            return update, assessment
    raise not_confirmed()


def _request(cluster: ClusterAccess, review: Review, obj: WatchedObject, now: datetime) -> Record:
    """Returns a copy of the object's record, with this DELETE counted."""
    state = cluster.state
    cascade = requests.cascade_of(state, obj)
    if cascade and cascade.attempt:  # A controller is carrying out what was asked of the parent.
        attempt = cascade.attempt.model_copy(update={"at": now})
    else:
        attempt = Attempt(by=review.user_info, at=now, propagation=review.propagation)
        if not isinstance(review, _ConfirmedReview) and requests.may_need_approval(state, obj, now):
            attempt.unconfirmed = True
    record = cluster.records.editable(obj.uid)
    if record is None:
        return requests.opened(state, obj, attempt)
    if not obj.deleted_at and record.status.phase != "Saving":
        judged_at = min(now, cascade.since) if cascade else now
        requests.expire_if_due(
            state, record, coverage.holds(state, obj, now), judged_at, deleted_alone=not cascade
        )
        requests.count_attempt(record, attempt)
    return record


async def _save(update: RecordUpdate, assessment: Assessment) -> None:
    """An admitted parent's contents keep the passes seen here, since what they checked is about to go."""
    if not assessment.may_go:
        await update.save()
        return
    update.record.spec.last_attempt.at = update.now  # So that there is a write, to prove the record current.
    await update.save()
    for inner in assessment.inner:
        await update.cluster.records.save(inner)
