"""Gives a saved claim its own volume back."""

from deletionguard.api.record import Restore, SavedVolume
from deletionguard.cluster.draft import RecordDraft
from deletionguard.decide import claims, custody, messages, only_copy
from deletionguard.decide.coming_back import RECREATE
from deletionguard.decide.custody import Whereabouts
from deletionguard.decide.volumes import ClaimRef, PersistentVolumeClaim
from deletionguard.vault import binding, letting_go, restoring, volumes
from deletionguard.vault.restoring import Impossible, NotYet, Restored, RestoreProgress
from deletionguard.vault.volumes import Sighting


async def advance(draft: RecordDraft, restore: Restore) -> RestoreProgress:
    saved = draft.record.status.volume
    if not draft.record.is_released:
        return _still_held(draft)
    if not saved or not saved.available:
        return Impossible("the claim has no volume to give back")
    sighting = await volumes.look(draft, saved)
    if letting_go.has_been_handed_over(draft, saved, sighting):
        letting_go.note_handed_over(draft.record, saved, sighting.volume)
        if any(earlier.made == saved.returned_to for earlier in draft.record.status.restores if earlier.made):
            return Impossible(f"volume {saved.name} was lent, and has just been saved again; restore again")
        return _restored(restore, saved)  # Whatever has become of the claim since.
    if sighting.where is Whereabouts.BOUND:
        return await _hand_over(draft, restore, saved, sighting)
    claim = await restoring.read_claim(draft, restore)
    is_awaited = claim is not None and claim.volume_name == saved.name and not claim.is_terminating
    if sighting.where is Whereabouts.LEFT_BY_CLAIM and not is_awaited:
        return await _take_back(draft, restore, saved, sighting)
    return _hindrance(draft, restore, saved, claim) or await _bind(draft, restore, saved, sighting, claim)


async def undo(draft: RecordDraft, restore: Restore) -> None:
    """Takes back the reservation. A claim or a later save that has got the volume meanwhile keeps it."""
    saved = draft.record.status.volume
    if saved and saved.available:
        sighting = await volumes.look(draft, saved)
        is_reserved = sighting.volume.claim_ref == ClaimRef(restore.namespace, restore.name)
        if is_reserved and not letting_go.has_been_handed_over(draft, saved, sighting):
            await volumes.retain(draft, saved, sighting.volume, custody.old_claim_ref(draft.record, saved))


def _hindrance(
    draft: RecordDraft, restore: Restore, saved: SavedVolume, claim: PersistentVolumeClaim | None
) -> RestoreProgress | None:
    if claim is None or claim.uid == saved.claim.uid:
        return restoring.await_new_claim(draft, restore)
    if claim.is_terminating:
        return restoring.name_is_held(claim)
    return None if claim.volume_name in (saved.name, None) else restoring.name_is_taken(restore)


async def _bind(
    draft: RecordDraft,
    restore: Restore,
    saved: SavedVolume,
    sighting: Sighting,
    claim: PersistentVolumeClaim | None,
) -> NotYet:
    # With no UID, so that a StatefulSet which makes the claim before we do gets the data too.
    reservation, volume = ClaimRef(restore.namespace, restore.name), sighting.volume
    if claim and claim.has_bound and claim.uid != saved.claim.uid:
        reservation = reservation._replace(uid=claim.uid)  # The binder gives a Lost claim nothing by name.
    await volumes.drop_vault_claim(draft)
    if sighting.where is Whereabouts.ABSENT:
        volume = await volumes.make_again(draft, saved, sighting, reservation)
    elif volume.is_terminating:
        await volumes.park(draft, saved, sighting)
        return NotYet(
            f"waiting for the deleted volume {saved.name} to disappear, so that it can be created again"
        )
    elif claim is None or volume.claim_uid != claim.uid or claim.uid == saved.claim.uid:
        volume = await volumes.retain(draft, saved, volume, reservation)
    if claim and claim.uid == saved.claim.uid:
        return restoring.name_is_held(claim)
    if claim is None and volume.is_available:  # Before that, it would get a FailedBinding warning.
        spec = claims.from_volume(saved.claim.spec, saved.name, saved.size_bytes)
        claim = await restoring.create_claim(draft, restore, saved.claim, spec)
    message = f"waiting for claim {restore.name} to bind to volume {saved.name}"
    hurry = binding.hurry if restore.id == RECREATE else binding.hurry_if_slow
    return NotYet(message, await hurry(draft, claim) if claim else None)


def _still_held(draft: RecordDraft) -> NotYet:
    graph = draft.cluster.state.graph
    claim = graph.by_uid.get(draft.record.spec.target.uid)
    if claim and (pods := graph.pods_mounting(claim)):
        return NotYet(
            f"waiting for pod {messages.some(pod.name for pod in pods)} to stop, "
            "because the claim's name is not free until then"
        )
    return NotYet("waiting for the volume to be parked")


async def _hand_over(
    draft: RecordDraft, restore: Restore, saved: SavedVolume, sighting: Sighting
) -> RestoreProgress:
    claim = sighting.claim
    if (claim.namespace, claim.name) != (restore.namespace, restore.name):
        return Impossible(f"someone has given volume {saved.name} to another claim")
    await letting_go.hand_over(draft, saved, sighting)
    if not saved.available:
        return _restored(restore, saved)
    if claim.is_terminating:
        return NotYet(f"claim {claim.name} is being deleted again; its volume stays saved")
    is_guarded = only_copy.FINALIZER in claim.finalizers
    if is_guarded and custody.is_declared_for_another(draft.record, saved, claim):
        return _restored(restore, saved)  # The volume stays in our care while it is lent.
    return NotYet(f"waiting for claim {claim.name} to be guarded")


async def _take_back(
    draft: RecordDraft, restore: Restore, saved: SavedVolume, sighting: Sighting
) -> RestoreProgress:
    await volumes.take_back(draft, saved, sighting.volume)
    if restore.id == RECREATE:  # Another claim of the name may be on its way.
        return NotYet(f"waiting for the new claim {restore.name}", draft.now)
    return Impossible(f"claim {restore.name} was deleted before its restore had ended")


def _restored(restore: Restore, saved: SavedVolume) -> Restored:
    message = f"Claim {restore.namespace}/{restore.name} is back on its own volume, {saved.name}"
    if saved.may_be_erased:
        message += f". Check its data: the disk may have been erased, because {saved.may_be_erased}"
    return Restored(saved.returned_to or "", message)
