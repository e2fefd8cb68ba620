"""The restore controller: takes each running restore of a record one step further."""

from datetime import datetime, timedelta

from deletionguard.api.record import Restore
from deletionguard.api.resources import CLAIM, NAMESPACE
from deletionguard.cache import lifecycle
from deletionguard.cache.messages import command, one_line
from deletionguard.cache.objects import ApiObject
from deletionguard.cache.record_update import RecordUpdate
from deletionguard.cache.times import after, earliest
from deletionguard.databases import advice as databases_advice
from deletionguard.kube.client import ApiError
from deletionguard.restores import restore_snapshot, restore_volume
from deletionguard.restores.restoring import Impossible, NotYet, Restored, RestoreProgress
from deletionguard.saves import catalog
from deletionguard.secrets import saved_secrets

_TIME_TO_FINISH = timedelta(minutes=10)  # For a restore that began just before its save expired.


async def reconcile(update: RecordUpdate) -> datetime | None:
    running = [restore for restore in update.record.status.restores if restore.active]
    return earliest(*[await _reconcile_one(update, restore) for restore in running])


async def _reconcile_one(update: RecordUpdate, restore: Restore) -> datetime | None:
    match await _advance(update, restore):
        case Restored(made, message):
            advice = databases_advice.after_restore(update.record, restore)
            message = ". ".join(filter(None, (message, restore.secrets, advice))) + _older_data(update)
            lifecycle.finish_restore(update.record, restore, update.now, made, message)
        case Impossible(why):
            await _undo(update, restore)
            lifecycle.fail_restore(update.record, restore, update.now, why + _what_is_left(update, restore))
        case NotYet(message, recheck_at, awaits_pod):
            restore.message = message
            if awaits_pod:
                lifecycle.await_pod(restore)
            return earliest(recheck_at, after(update.now, 2 if restore.state == "Running" else 60))
    return None


async def _advance(update: RecordUpdate, restore: Restore) -> RestoreProgress:
    if why := _why_it_must_stop(update, restore):
        return Impossible(why)
    try:
        if await _namespace_has_gone(update, restore):
            return Impossible(f"namespace {restore.namespace} has gone")
        if waiting := await saved_secrets.put_back(update, restore):
            return waiting
        if restore.snapshot:
            return await restore_snapshot.advance(update, restore)
        return await restore_volume.advance(update, restore)
    except ApiError as error:
        if error.lacks_right:
            return NotYet(
                f"waiting for a permission that the operator lacks: {one_line(error.message)}",
                after(update.now, 2),
            )
        if error.status in (400, 403, 422):
            return Impossible(one_line(error.message))
        return NotYet(restore.message, after(update.now, 0.05 if error.is_conflict else 1))


def _why_it_must_stop(update: RecordUpdate, restore: Restore) -> str | None:
    status = update.record.status
    if status.purged:
        return "it was purged"
    if restore.cancelled:
        return f"{restore.cancelled.by.username} cancelled it"
    if status.expires_at and status.released_at and not status.imported:
        time_to_finish = min(_TIME_TO_FINISH, status.expires_at - status.released_at)
        if update.now >= max(status.expires_at, restore.at + time_to_finish):
            return "the save expired before the restore could end"
    return None


async def _namespace_has_gone(update: RecordUpdate, restore: Restore) -> bool:
    namespace = ApiObject(
        await update.client.get(NAMESPACE, None, restore.namespace, metadata_only=True) or {}
    )
    return namespace.uid != restore.namespace_uid or namespace.is_terminating


def _older_data(update: RecordUpdate) -> str:
    """A claim that started empty is saved like any other, and would pass for the real one."""
    target = update.record.spec.target
    if target.group_kind != CLAIM.group_kind:
        return ""
    records = update.cluster.state.records_of_claim(target.home, target.name)
    older = catalog.missed_save(records, target.home, target.name, target.uid)
    if older is None:
        return ""
    again = command("restore", target, "--uid", older.uid)
    return f". But that claim had started empty, and the data of an older one is still saved: {again}"


def _what_is_left(update: RecordUpdate, restore: Restore) -> str:
    """The operator deletes no claim outside the vault, not even one that it has made."""
    claim = update.cluster.state.graph.claim(restore.namespace, restore.name)
    is_left_pending = (
        claim is not None and not claim.facts.bound and not claim.deleted_at and not restore.as_snapshot
    )
    return f". Claim {restore.name} stays Pending until you delete it" if is_left_pending else ""


async def _undo(update: RecordUpdate, restore: Restore) -> None:
    if restore.snapshot:
        await restore_snapshot.drop_source(update, restore)
    else:
        await restore_volume.undo(update, restore)
