"""The retention controller: keeps what a record has saved, repairs disturbances, and lets go at expiry.

Its steps are independent, so one that fails holds up no other.
"""

from collections.abc import Awaitable
from datetime import datetime

from deletionguard.api import names
from deletionguard.api.record import SavedSnapshot, SavedVolume
from deletionguard.cache import messages
from deletionguard.cache.record_update import RecordUpdate
from deletionguard.cache.times import after, earliest
from deletionguard.cache.watched import WatchedObject
from deletionguard.databases import members as databases_members
from deletionguard.kube.client import ApiError
from deletionguard.restores import restore_snapshot
from deletionguard.saves import catalog, evidence, letting_go, manifests, snapshots, volumes
from deletionguard.saves.custody import BindingState
from deletionguard.saves.erasure import objection_to_erasing
from deletionguard.saves.expiry import fix_expiries, is_due, next_expiry
from deletionguard.saves.volumes import Sighting
from deletionguard.secrets import saved_secrets

_RETRY_SECONDS = 3
_RECHECK_SECONDS = 30


async def take_over(update: RecordUpdate) -> None:
    """Stores the release and the expiries. Only after this may the finalizer go."""
    record, keep_for = update.record, update.cluster.settings.keep()
    stored = update.cluster.state.records_by_name.get(record.name)
    _note_cluster(update)
    fix_expiries(record, update.now, keep_for, keep_for)
    if record.status.volume and record.status.volume.state == "Moving":
        await volumes.secure(
            update, record.status.volume
        )  # What has begun is finished, whatever the guard says.
    if stored is None or not stored.is_released:
        record.status.message = messages.what_remains(record)
    await update.save()


def _note_cluster(update: RecordUpdate) -> None:
    """A backup tool may have brought the record itself from another cluster."""
    status, here = update.record.status, update.cluster.state.cluster_id
    if status.imported or here is None:
        return
    status.cluster = status.cluster or here
    if status.cluster != here:
        status.imported = True


async def reconcile(update: RecordUpdate) -> datetime | None:
    record, status = update.record, update.record.status
    due: list[datetime | None] = []
    failures: list[str] = []

    async def step(work: Awaitable[datetime | None]) -> None:
        try:
            due.append(await work)
        except ApiError as error:
            due.append(after(update.now, 0.05 if error.is_conflict else _RETRY_SECONDS))
            if not error.is_conflict and not error.is_passing:
                failures.append(f" This was refused, and is tried again: {messages.one_line(error.message)}")

    databases_members.dismiss_if_replaced(update.cluster.state, record, update.now)
    if status.volume and record.is_released:
        await step(_drop_vault_claim(update))
        await step(_keep_volume(update, status.volume))
    for snapshot in status.snapshots:
        await step(_keep_snapshot(update, snapshot))
    if status.manifest and is_due(record, status.expires_at, update.now):
        await step(manifests.erase(update))
    await step(saved_secrets.erase_if_due(update))

    if record.is_released:
        status.message = messages.what_remains(record) + "".join(failures[:1])
    elif status.phase in ("Expired", "Warned"):
        status.expires_at = status.expires_at or update.now + update.cluster.settings.keep()
    return earliest(*due, next_expiry(record, update.now))


async def delete_record_if_spent(update: RecordUpdate, obj: WatchedObject | None) -> None:
    record, expires_at = update.record, update.record.status.expires_at
    is_still_going = obj is not None and obj.deleted_at is not None
    has_leftovers = record.status.manifest or record.status.secrets or _has_vault_claim(update)
    if expires_at and expires_at <= update.now and not (record.holds_data or has_leftovers or is_still_going):
        await _mark_older_saves(update)
        await update.cluster.records.delete(record)


async def _mark_older_saves(update: RecordUpdate) -> None:
    """Once this record has gone, nothing else shows that they are not the newest."""
    cluster, record = update.cluster, update.record
    for name in sorted(record.claim_names):
        for save in catalog.saves_in(cluster.state.records_of_claim(record.spec.target.home, name)):
            if save.name != name or not catalog.outdates(record, save):
                continue
            if older := cluster.records.editable(save.record.spec.target.uid):
                older.status.outdated = sorted({*(older.status.outdated or ()), name})
                await cluster.records.save(older)


def _has_vault_claim(update: RecordUpdate) -> bool:
    return update.cluster.state.graph.claim(names.VAULT, update.record.name) is not None


async def _drop_vault_claim(update: RecordUpdate) -> datetime | None:
    await volumes.drop_vault_claim(update)
    return after(update.now, _RECHECK_SECONDS) if _has_vault_claim(update) else None


async def _keep_volume(update: RecordUpdate, saved: SavedVolume) -> datetime | None:
    is_being_restored = any(
        restore.active and not restore.snapshot for restore in update.record.status.restores
    )
    if is_being_restored or saved.state in ("Returned", "Gone"):
        return None
    if saved.state != "Reclaiming":
        await _act_on_volume(update, saved, await volumes.look(update, saved))
    if saved.state == "Reclaiming":
        return await letting_go.confirm_end(update, saved)
    is_waiting = saved.state == "Releasing" or (saved.available and (saved.kept_because or saved.returned_to))
    return after(update.now, _RECHECK_SECONDS) if is_waiting else None


async def _act_on_volume(update: RecordUpdate, saved: SavedVolume, sighting: Sighting) -> None:
    if letting_go.has_been_handed_over(update, saved, sighting):
        letting_go.note_handed_over(update.record, saved, sighting.volume)
    elif sighting.where is BindingState.BOUND:
        await letting_go.hand_over(update, saved, sighting)
        if saved.state == "Returned":
            claim = sighting.claim
            update.note("VolumeTaken", f"Claim {claim.namespace}/{claim.name} has bound volume {saved.name}")
    elif sighting.where is BindingState.LEFT_BY_CLAIM or not is_due(
        update.record, saved.expires_at, update.now
    ):
        await volumes.park(update, saved, sighting)
    else:
        await letting_go.let_go_if_allowed(update, saved, sighting)
        is_held_back = saved.state == "Releasing" and (saved.kept_because or sighting.volume.is_terminating)
        if saved.available or is_held_back:
            await volumes.park(update, saved, sighting)


async def _keep_snapshot(update: RecordUpdate, snapshot: SavedSnapshot) -> datetime | None:
    record = update.record
    if snapshot.state == "Erasing" or (snapshot.state == "Taking" and record.is_released):
        return await snapshots.erase(update, snapshot)  # A failed attempt, or an erasure that has begun.
    if snapshot.state != "Ready":
        return None
    if objection_to_erasing(evidence.about_snapshot(update, snapshot)):
        await snapshots.keep(update, snapshot)
        return None
    for restore in record.status.restores:
        if restore.as_snapshot and restore.snapshot == snapshot.name:
            await restore_snapshot.drop_source(update, restore)
    return await snapshots.erase(update, snapshot)
