"""Gives a claim that is being created its saved data, and lets none start empty by accident.

The mutating webhook fails open. So for a name whose save is due back, a validating one that fails closed is
called whenever the first has not filled the claim.
"""

import asyncio
import contextlib

from deletionguard.api import names
from deletionguard.api.record import Record, Restore
from deletionguard.api.resources import NAMESPACE, Obj
from deletionguard.cache import lifecycle
from deletionguard.cache.access import ClusterAccess
from deletionguard.cache.objects import PersistentVolumeClaim
from deletionguard.cache.records import NotSaved
from deletionguard.cache.review import Answer, Review
from deletionguard.guards import coverage
from deletionguard.kube.client import ApiError
from deletionguard.restores.coming_back import (
    RECREATE,
    AsDeclared,
    AwaitSave,
    FromSave,
    Refuse,
    Start,
    how_to_start,
    source_of,
)
from deletionguard.restores.parts import RestoreParts
from deletionguard.saves import catalog, claims

_PAUSES = (0, 0.05, 0.1, 0.2, 0.4)


async def fill(parts: RestoreParts, cluster: ClusterAccess, review: Review, answer: Answer) -> None:
    """One failed request does not end it."""
    for pause in _PAUSES:
        with contextlib.suppress(ApiError, NotSaved):
            return await _fill(parts, cluster, review, answer)
        await asyncio.sleep(pause)
    return await _fill(parts, cluster, review, answer)


async def refuse_unless_filled(parts: RestoreParts, cluster: ClusterAccess, review: Review) -> Answer:
    claim = _new_claim(review)
    await _catch_up(cluster, claim)
    if isinstance(_start(parts, cluster, review, claim), AsDeclared):
        return Answer()
    return Answer(
        f"Claim {claim.name} has saved data that DeletionGuard could not give it just now. Try again."
    )


async def _fill(parts: RestoreParts, cluster: ClusterAccess, review: Review, answer: Answer) -> None:
    claim = _new_claim(review)
    if (claim.data_source_name or "").startswith(names.AWAITED_PREFIX):
        return  # Two webhooks can lead here.
    if review.user_info.username == f"system:serviceaccount:{cluster.settings.namespace}:{names.OPERATOR}":
        return  # A restore is making it.
    await _catch_up(cluster, claim)
    start = _start(parts, cluster, review, claim)
    running = _running_restore(cluster, claim, start)
    if (running or not isinstance(start, AsDeclared)) and (why := parts.why_not_filled(claim)):
        start, running = Refuse(why), None
    if running:
        if not review.dry_run:
            await _keep_waiting_for_it(cluster, *running)
        _point_at_data(answer, claim, *running)
        return
    match start:
        case Refuse(why):
            answer.refusal = f"Claim {claim.name} was not created: {why}."
        case AwaitSave(why):
            source = names.AWAITED_PREFIX + names.digest(review.uid, length=16)
            answer.set("/spec", claims.from_snapshot(claim.spec, source, 0))
            answer.warnings.append(f"claim {claim.name} stays Pending: {why}")
        case FromSave(save, restore):
            if not review.dry_run:
                await cluster.records.save(with_restore(cluster, save.record, restore))
            _point_at_data(answer, claim, save.record, restore)


def with_restore(cluster: ClusterAccess, stored: Record, restore: Restore) -> Record:
    record = cluster.records.editable(stored.spec.target.uid)
    assert record
    lifecycle.start_restore(record, restore)
    message = f"Claim {restore.namespace}/{restore.name} is being created, and gets this saved data"
    record.note(restore.at, "RestoreRequested", message)
    return record


def _new_claim(review: Review) -> PersistentVolumeClaim:
    raw = review.object or {}
    return PersistentVolumeClaim(
        {**raw, "metadata": {**raw["metadata"], "namespace": review.namespace, "uid": ""}}
    )


async def _catch_up(cluster: ClusterAccess, claim: PersistentVolumeClaim) -> None:
    """The last claim may have gone, and the namespace may have come, milliseconds ago.

    Only the newest record can have changed, so the cost does not grow with the number of earlier saves.
    """
    state = cluster.state
    stale: set[str] = set()
    for namespace, name in {(claim.namespace, claim.name), source_of(claim) or (claim.namespace, claim.name)}:
        if uids := state.record_uids_of_claim(namespace, name):
            stale.add(state.records[uids[0]].name)
        if (same_name := state.graph.claim(namespace, name)) and same_name.held:
            stale.add(same_name.record_name)
    for name in stale:
        await cluster.records.refresh(name)
    if stale and (
        namespace_now := await cluster.client.get(NAMESPACE, None, claim.namespace, metadata_only=True)
    ):
        cluster.view.put_ahead_of_watch(NAMESPACE, namespace_now)


def _start(
    parts: RestoreParts, cluster: ClusterAccess, review: Review, claim: PersistentVolumeClaim
) -> Start:
    state, now = cluster.state, cluster.clock()
    same_name = state.graph.claim(claim.namespace, claim.name)
    record = state.records.get(same_name.uid) if same_name else None
    if (
        same_name
        and not same_name.deleted_at
        and (record is None or record.status.phase not in ("Saving", "Deleted"))
    ):
        return AsDeclared()  # The name is taken, so this CREATE will fail.
    if parts.is_filled_by_owner(state, claim):
        return AsDeclared()
    holds = coverage.holds(state, review.watched(claim.raw), now)
    return how_to_start(
        state, claim, now, guard_asks=any(hold.spec and hold.spec.restore_on_recreate for hold in holds)
    )


def _running_restore(
    cluster: ClusterAccess, claim: PersistentVolumeClaim, start: Start
) -> tuple[Record, Restore] | None:
    """A restore to this name that the claim joins: a StatefulSet can be quicker than the operator."""
    place = claim.namespace, claim.name
    for uid in cluster.state.restoring[place]:
        record = cluster.state.records[uid]
        for restore in record.status.restores:
            is_for_claim = (
                restore.active and not restore.as_snapshot and (restore.namespace, restore.name) == place
            )
            if is_for_claim and _may_join(claim, record, restore, start):
                return record, restore
    return None


def _may_join(claim: PersistentVolumeClaim, record: Record, restore: Restore, start: Start) -> bool:
    if (
        restore.id == RECREATE and not restore.asked_for
    ):  # Unless a newer claim has come and been saved since.
        is_newer = isinstance(start, FromSave) and start.save.record.name != record.name
        return not is_newer and not isinstance(start, AsDeclared)
    saved = [save.claim.spec for save in catalog.saves_in([record]) if save.claim]
    named = [key for key in ("volumeName", "dataSource", "dataSourceRef") if claim.spec.get(key)]
    return all(any(claim.spec[key] == old.get(key) for old in saved) for key in named)


async def _keep_waiting_for_it(cluster: ClusterAccess, stored: Record, restore: Restore) -> None:
    """A restore gives up on a claim that does not come. This write also shows that it has not done so yet."""
    record = cluster.records.editable(stored.spec.target.uid)
    if record and restore.id == RECREATE:
        record.status.restores[stored.status.restores.index(restore)].at = cluster.clock()
        await cluster.records.save(record)


def _point_at_data(answer: Answer, claim: PersistentVolumeClaim, record: Record, restore: Restore) -> None:
    spec: Obj | None = None
    if restore.snapshot:
        size = next(
            snapshot.size_bytes for snapshot in record.status.snapshots if snapshot.name == restore.snapshot
        )
        spec = claims.from_snapshot(claim.spec, claims.restore_source(record, restore), size)
    elif record.status.volume:
        spec = {**claim.spec, "volumeName": record.status.volume.name}
    if spec:
        answer.set("/spec", spec)
