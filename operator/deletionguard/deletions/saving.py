"""The save controller: holds a Terminating object until its gates have passed, then releases it."""

from collections.abc import Sequence
from datetime import datetime, timedelta
from functools import partial

from deletionguard.api import names
from deletionguard.api.record import Restore
from deletionguard.api.resources import CLAIM, POD
from deletionguard.cache import lifecycle, messages
from deletionguard.cache.objects import ApiObject
from deletionguard.cache.record_update import LiveObject, RecordUpdate
from deletionguard.cache.times import after, earliest
from deletionguard.cache.watched import WatchedObject
from deletionguard.databases import members as databases_members
from deletionguard.deletions.assess import Assessor, not_confirmed
from deletionguard.deletions.engine import GateEngine, GateProgress, StartWork
from deletionguard.deletions.gates.registry import Gates
from deletionguard.guards import coverage
from deletionguard.guards.coverage import Hold
from deletionguard.restores.coming_back import RECREATE
from deletionguard.restores.due_names import DueNames, claim_names
from deletionguard.saves import jobs, manifests
from deletionguard.saves.expiry import fix_expiries
from deletionguard.saves.saver import Saver
from deletionguard.saves.snapshot_jobs import SnapshotJobs
from deletionguard.secrets import saved_secrets


async def reconcile(
    update: RecordUpdate, obj: WatchedObject, gates: Gates, snapshot_jobs: SnapshotJobs, due_names: DueNames
) -> datetime | None:
    cluster, record = update.cluster, update.record
    record.status.cluster = record.status.cluster or cluster.state.cluster_id
    holds = coverage.holds(cluster.state, obj, update.now)
    target = LiveObject(cluster.client, obj)
    assessor = Assessor(update, target, StartWork(partial(jobs.carry_out, cluster)), gates)
    engine, saver = assessor.engine(holds), Saver(update, target, snapshot_jobs)

    newcomer = _new_workload(update, obj)

    # A deletion can get past the webhook, so the deciding gates run here too.
    assessment = await assessor.assess()
    if not await assessor.confirm(assessment):
        raise not_confirmed()  # The draft, with its passes, is dropped.
    if holds:
        await _note_terms_of_return(update, engine, target)
        await _save_manifest(update, target)
    if newcomer and assessment.may_go:
        _return_for(update, newcomer)

    progress, why = await _save_data(update, engine, saver, may_go=assessment.may_go)
    if not progress.cleared:
        record.status.message = messages.summary(record)
        return earliest(assessment.recheck_at, progress.recheck_at)
    if obstacle := await saved_secrets.save(update, obj, holds):
        record.status.message = obstacle
        return after(update.now, 1)
    if await _name_is_unprotected(update, due_names):
        record.status.message = "Its data is saved. It is deleted once the operator has reserved its name."
        return after(update.now, 0.1)
    _release(update, holds, progress.keep_volume_for, why)
    return None


async def _save_data(
    update: RecordUpdate, engine: GateEngine, saver: Saver, *, may_go: bool
) -> tuple[GateProgress, str]:
    """Where the saving stands, and why the object may go once that is cleared."""
    status = update.record.status
    if any(restore.active and not restore.snapshot for restore in status.restores):
        return await engine.retain_for_restore(saver), "It is being restored"
    if not engine.holds:
        return GateProgress(cleared=True), "No guard holds it any more"
    progress = await engine.preserve(saver) if may_go else GateProgress(cleared=False)
    if progress.cleared and status.override and saver.target.watched.is_a(CLAIM):
        progress = await engine.retain_after_override(saver, _keep_for(update, engine.holds), progress)
    return progress, "Its gates have passed"


async def _note_terms_of_return(update: RecordUpdate, engine: GateEngine, target: LiveObject) -> None:
    """Whether, and where, the save comes back. Its guards may be gone by then."""
    status, specs = update.record.status, [hold.spec for hold in engine.holds if hold.spec]
    status.restore_on_recreate = any(spec.restore_on_recreate for spec in specs)
    status.restore_into = (
        sorted({namespace for spec in specs for namespace in spec.restore_into or ()}) or None
    )
    if databases_members.is_left_behind(update.cluster.state, update.record, target.watched):
        status.not_due_back = "its database kept running without it"
    if status.manifest or not target.watched.is_a(CLAIM):
        return  # The rest is decided once, as the deletion begins.
    if ApiObject(await target.read()).annotations.get(names.START_EMPTY) == target.watched.uid:
        status.not_due_back = "it was deleted with --start-empty"
    for spec in specs:
        if spec.restore_when and await engine.is_false(spec.restore_when):
            status.not_due_back = "its guard's restoreWhen was false for this deletion"


def _new_workload(update: RecordUpdate, claim: WatchedObject) -> WatchedObject | None:
    """One that was installed while the claim was Terminating.

    Helm takes such a claim for its own and reports success, and nobody creates it again once it has gone.
    """
    record = update.record
    if record.version is None or record.status.phase != "Saving" or not claim.is_a(CLAIM):
        return None
    known = {workload.uid for workload in record.spec.workloads}
    for workload in update.cluster.state.graph.workloads_of(claim):
        is_top_level = not workload.owners and not workload.deleted_at and not workload.is_a(POD)
        if is_top_level and claim.name in workload.facts.mounts and workload.uid not in known:
            return workload
    return None


def _return_for(update: RecordUpdate, workload: WatchedObject) -> None:
    record, target = update.record, update.record.spec.target
    if not record.status.restore_on_recreate or record.status.not_due_back or record.status.restores:
        return
    restore = Restore(
        id=RECREATE,
        asked_for=True,
        claim=target.name,
        namespace=target.namespace or "",
        namespace_uid=record.spec.namespace_uid or "",
        name=target.name,
        at=update.now,
    )
    lifecycle.start_restore(record, restore)
    update.note(
        "RestoreRequested", f"{workload.ref} was installed meanwhile and mounts this claim, so it comes back"
    )


async def _name_is_unprotected(update: RecordUpdate, due_names: DueNames) -> bool:
    """If the claim went now and the operator with it, a new claim of its name could start empty."""
    if not update.record.status.restore_on_recreate:
        return False
    stored = update.cluster.state.records_by_name.get(update.record.name)
    if stored is None or stored.status.phase != "Saving" or not stored.status.restore_on_recreate:
        await update.save()
    return any(map(due_names.is_awaited, claim_names(update.record)))


async def _save_manifest(update: RecordUpdate, target: LiveObject) -> None:
    if update.record.status.manifest:
        return
    if not update.record.version:
        await update.save()  # Or nothing would ever erase the manifest.
    await manifests.save(update, await target.read())


def _keep_for(update: RecordUpdate, holds: Sequence[Hold]) -> timedelta:
    settings = update.cluster.settings
    return max((settings.keep(hold.spec.keep_for) for hold in holds if hold.spec), default=settings.keep())


def _release(
    update: RecordUpdate, holds: Sequence[Hold], keep_volume_for: timedelta | None, why: str
) -> None:
    keep_for = _keep_for(update, holds)
    if not holds:
        update.record.status.restore_on_recreate = False
    lifecycle.release(update.record, update.now, why)
    fix_expiries(
        update.record, update.now, keep_for, keep_for if keep_volume_for is None else keep_volume_for
    )
