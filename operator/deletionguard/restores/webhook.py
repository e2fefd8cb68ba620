"""Gives a claim that is being created its saved data, and lets none start empty by accident.

The mutating webhook fails open. So for a name whose save is due back, a validating one that fails closed is
called whenever the first has not filled the claim.
"""

import asyncio
import contextlib
from datetime import datetime

from deletionguard.api import names
from deletionguard.api.record import RECREATE, Record, Restore
from deletionguard.api.resources import CLAIM, NAMESPACE, SNAPSHOT
from deletionguard.cache import lifecycle, messages
from deletionguard.cache.access import ClusterAccess
from deletionguard.cache.objects import ApiObject, PersistentVolumeClaim
from deletionguard.cache.records import NotSaved
from deletionguard.cache.review import Answer, Review
from deletionguard.guards import coverage
from deletionguard.kube.client import ApiError
from deletionguard.restores import lineage, replacing
from deletionguard.restores.coming_back import (
    AsDeclared,
    AwaitSave,
    FromSave,
    NewClaim,
    Refuse,
    Start,
    how_to_start,
    source_of,
)
from deletionguard.restores.departure import setting_of
from deletionguard.restores.lineage import ClaimName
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
    if isinstance(await _start(parts, cluster, review, claim), AsDeclared):
        return Answer()
    return Answer(
        f"Claim {claim.name} has saved data that DeletionGuard could not give it just now. Try again."
    )


async def _fill(parts: RestoreParts, cluster: ClusterAccess, review: Review, answer: Answer) -> None:
    claim = _new_claim(review)
    if (claim.data_source_name or "").startswith(names.AWAITED_PREFIX):
        return  # Two webhooks can lead here.
    await _catch_up(cluster, claim)
    start = await _start(parts, cluster, review, claim)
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
            _replace_source(answer, claim, source, _size_of_saved_snapshot(cluster, claim))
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

    Only the newest records can have changed, so the cost does not grow with the number of earlier saves.
    """
    state = cluster.state
    stale: set[str] = set()
    own = ClaimName(claim.namespace, claim.name)
    for place in {own, source_of(claim) or own}:
        if uids := state.record_uids_of_claim(*place):
            stale.add(state.records[uids[0]].name)
        if (same_name := state.graph.claim(*place)) and same_name.held:
            stale.add(same_name.record_name)
        if link := lineage.last_link(state, place):
            last, successor = lineage.last_deletion(link, state.records)
            stale.add(lineage.record_name_of(successor) if successor else last.record.name)
    for name in stale:
        await cluster.records.refresh(name)
    if stale and (
        namespace_now := await cluster.client.get(NAMESPACE, None, claim.namespace, metadata_only=True)
    ):
        cluster.view.put_ahead_of_watch(NAMESPACE, namespace_now)


async def _start(
    parts: RestoreParts, cluster: ClusterAccess, review: Review, claim: PersistentVolumeClaim
) -> Start:
    state, now = cluster.state, cluster.clock()
    if await _name_is_taken(cluster, claim):
        return AsDeclared()  # This CREATE will fail.
    if parts.is_filled_by_owner(state, claim):
        return AsDeclared()
    new = NewClaim(
        claim,
        setting_of(coverage.holds(state, review.watched(claim.raw), now)),
        await _source_taken_at(cluster, claim),
        has_unknown_controller=claim.controller is not None and not parts.has_known_controller(claim),
    )
    return how_to_start(state, new, now)


async def _name_is_taken(cluster: ClusterAccess, claim: PersistentVolumeClaim) -> bool:
    """Confirms it by a read: the watch may still show a claim that has gone without a record."""
    same_name = cluster.state.graph.claim(claim.namespace, claim.name)
    if same_name is None or same_name.deleted_at:
        return False
    record = cluster.state.records.get(same_name.uid)
    if record and record.status.phase in ("Saving", "Deleted"):
        return False
    live = ApiObject(await cluster.client.get(CLAIM, claim.namespace, claim.name, metadata_only=True) or {})
    return bool(live) and not live.is_terminating


async def _source_taken_at(cluster: ClusterAccess, claim: PersistentVolumeClaim) -> datetime | None:
    """Returns when the VolumeSnapshot that the claim names was taken, if that can matter and is known."""
    source = claim.spec.get("dataSourceRef") or claim.spec.get("dataSource") or {}
    if source.get("kind") != SNAPSHOT.kind or not cluster.state.record_uids_of_claim(
        claim.namespace, claim.name
    ):
        return None
    namespace = source.get("namespace") or claim.namespace
    snapshot = ApiObject(await cluster.client.get(SNAPSHOT, namespace, source["name"]) or {})
    if taken_at := snapshot.status.get("creationTime"):
        return datetime.fromisoformat(taken_at)
    is_being_taken = "persistentVolumeClaimName" in snapshot.spec.get("source", ())
    return snapshot.created_at if is_being_taken else None


def _size_of_saved_snapshot(cluster: ClusterAccess, claim: PersistentVolumeClaim) -> int:
    """A Pending claim cannot grow, so one that waits asks at once for as much as its name's save needs."""
    link = lineage.last_link(cluster.state, ClaimName(claim.namespace, claim.name))
    snapshot = link.save.snapshot if link and not link.save.volume else None
    return snapshot.size_bytes if snapshot else 0


def _running_restore(
    cluster: ClusterAccess, claim: PersistentVolumeClaim, start: Start
) -> tuple[Record, Restore] | None:
    """A restore to this name that the claim joins: a StatefulSet can be quicker than the operator."""
    place = claim.namespace, claim.name
    if not claim.volume_name and (replacement := replacing.running(cluster.state, *place)):
        return replacement  # Whatever source the claim names, someone has just asked for this data.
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
    if snapshot := next((each for each in record.status.snapshots if each.name == restore.snapshot), None):
        _replace_source(answer, claim, claims.restore_source(record, restore), snapshot.size_bytes)
    elif record.status.volume:
        answer.set("/spec", {**claim.spec, "volumeName": record.status.volume.name})
    source = claims.declared_source(claim.spec, {})
    passed_over = f", and not from its source {source}" if source else ""
    afresh = messages.command_line("delete", f"pvc/{claim.name}", claim.namespace, "--start-empty")
    answer.warnings.append(
        f"claim {claim.name} starts with the saved data of claim {restore.claim}{passed_over}. "
        f"To start afresh: {afresh}"
    )
    if claim.restore_from == "none":
        answer.warnings.append(
            f"its {names.RESTORE_FROM}: none has counted once already. "
            f"The recycle bin leaves out a claim with the annotation {names.SCRATCH}: true"
        )


def _replace_source(answer: Answer, claim: PersistentVolumeClaim, snapshot: str, size: int) -> None:
    answer.set("/spec", claims.from_snapshot(claim.spec, snapshot, size))
    answer.set("/metadata/annotations", claims.noting_source(claim.spec, claim.annotations))
