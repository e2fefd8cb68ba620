"""Gives a saved claim its own volume back."""

from deletionguard.api.record import Restore, SavedVolume
from deletionguard.cache import messages
from deletionguard.cache.objects import ClaimRef, PersistentVolumeClaim
from deletionguard.cache.record_update import RecordUpdate
from deletionguard.guards import only_copy
from deletionguard.restores import restoring
from deletionguard.restores.coming_back import RECREATE
from deletionguard.restores.restoring import Impossible, NotYet, Restored, RestoreProgress
from deletionguard.saves import binding, claims, custody, letting_go, volumes
from deletionguard.saves.custody import BindingState
from deletionguard.saves.volumes import Sighting


async def advance(update: RecordUpdate, restore: Restore) -> RestoreProgress:
    saved = update.record.status.volume
    if not update.record.is_released:
        return _still_held(update)
    if not saved or not saved.available:
        return Impossible("the claim has no volume to give back")
    sighting = await volumes.look(update, saved)
    if letting_go.has_been_handed_over(update, saved, sighting):
        letting_go.note_handed_over(update.record, saved, sighting.volume)
        if any(
            earlier.made == saved.returned_to for earlier in update.record.status.restores if earlier.made
        ):
            return Impossible(f"volume {saved.name} was lent, and has just been saved again; restore again")
        return _restored(restore, saved)  # Whatever has become of the claim since.
    if sighting.where is BindingState.BOUND:
        return await _hand_over(update, restore, saved, sighting)
    claim = await restoring.read_claim(update, restore)
    is_awaited = claim is not None and claim.volume_name == saved.name and not claim.is_terminating
    if sighting.where is BindingState.LEFT_BY_CLAIM and not is_awaited:
        return await _take_back(update, restore, saved, sighting)
    return _hindrance(update, restore, saved, claim) or await _bind(update, restore, saved, sighting, claim)


async def undo(update: RecordUpdate, restore: Restore) -> None:
    """Takes back the reservation. A claim or a later save that has got the volume meanwhile keeps it."""
    saved = update.record.status.volume
    if saved and saved.available:
        sighting = await volumes.look(update, saved)
        is_reserved = sighting.volume.claim_ref == ClaimRef(restore.namespace, restore.name)
        if is_reserved and not letting_go.has_been_handed_over(update, saved, sighting):
            await volumes.retain(update, saved, sighting.volume, custody.old_claim_ref(update.record, saved))


def _hindrance(
    update: RecordUpdate, restore: Restore, saved: SavedVolume, claim: PersistentVolumeClaim | None
) -> RestoreProgress | None:
    if claim is None or claim.uid == saved.claim.uid:
        return restoring.await_new_claim(update, restore)
    if claim.is_terminating:
        return restoring.name_is_held(claim)
    return None if claim.volume_name in (saved.name, None) else restoring.name_is_taken(restore)


async def _bind(
    update: RecordUpdate,
    restore: Restore,
    saved: SavedVolume,
    sighting: Sighting,
    claim: PersistentVolumeClaim | None,
) -> NotYet:
    # With no UID, so that a StatefulSet which makes the claim before we do gets the data too.
    reservation, volume = ClaimRef(restore.namespace, restore.name), sighting.volume
    if claim and claim.has_bound and claim.uid != saved.claim.uid:
        reservation = reservation._replace(uid=claim.uid)  # The binder gives a Lost claim nothing by name.
    await volumes.drop_vault_claim(update)
    if sighting.where is BindingState.ABSENT:
        volume = await volumes.make_again(update, saved, sighting, reservation)
    elif volume.is_terminating:
        await volumes.park(update, saved, sighting)
        return NotYet(
            f"waiting for the deleted volume {saved.name} to disappear, so that it can be created again"
        )
    elif claim is None or volume.claim_uid != claim.uid or claim.uid == saved.claim.uid:
        volume = await volumes.retain(update, saved, volume, reservation)
    if claim and claim.uid == saved.claim.uid:
        return restoring.name_is_held(claim)
    if claim is None and volume.is_available:  # Before that, it would get a FailedBinding warning.
        spec = claims.from_volume(saved.claim.spec, saved.name, saved.size_bytes)
        claim = await restoring.create_claim(update, restore, saved.claim, spec)
    message = f"waiting for claim {restore.name} to bind to volume {saved.name}"
    hurry = binding.hurry if restore.id == RECREATE else binding.hurry_if_slow
    return NotYet(message, await hurry(update, claim) if claim else None)


def _still_held(update: RecordUpdate) -> NotYet:
    graph = update.cluster.state.graph
    claim = graph.by_uid.get(update.record.spec.target.uid)
    if claim and (pods := graph.pods_mounting(claim)):
        return NotYet(
            f"waiting for pod {messages.some(pod.name for pod in pods)} to stop, "
            "because the claim's name is not free until then"
        )
    return NotYet("waiting for the volume to be parked")


async def _hand_over(
    update: RecordUpdate, restore: Restore, saved: SavedVolume, sighting: Sighting
) -> RestoreProgress:
    claim = sighting.claim
    if (claim.namespace, claim.name) != (restore.namespace, restore.name):
        return Impossible(f"someone has given volume {saved.name} to another claim")
    await letting_go.hand_over(update, saved, sighting)
    if not saved.available:
        return _restored(restore, saved)
    if claim.is_terminating:
        return NotYet(f"claim {claim.name} is being deleted again; its volume stays saved")
    is_guarded = only_copy.FINALIZER in claim.finalizers
    if is_guarded and custody.is_declared_for_another(update.record, saved, claim):
        return _restored(restore, saved)  # The volume stays in our care while it is lent.
    return NotYet(f"waiting for claim {claim.name} to be guarded")


async def _take_back(
    update: RecordUpdate, restore: Restore, saved: SavedVolume, sighting: Sighting
) -> RestoreProgress:
    await volumes.take_back(update, saved, sighting.volume)
    if restore.id == RECREATE:  # Another claim of the name may be on its way.
        return NotYet(f"waiting for the new claim {restore.name}", update.now)
    return Impossible(f"claim {restore.name} was deleted before its restore had ended")


def _restored(restore: Restore, saved: SavedVolume) -> Restored:
    message = f"Claim {restore.namespace}/{restore.name} is back on its own volume, {saved.name}"
    if saved.may_be_erased:
        message += f". Check its data: the disk may have been erased, because {saved.may_be_erased}"
    return Restored(saved.returned_to or "", message)
