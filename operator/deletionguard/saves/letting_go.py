"""The only code that gives a saved volume its own reclaim policy back: at its end, or to a claim that has it.

Both ways ask `saves.erasure` first.
"""

from datetime import datetime

from deletionguard.api import names
from deletionguard.api.record import Record, SavedVolume
from deletionguard.api.resources import VOLUME, Obj
from deletionguard.cache import lifecycle
from deletionguard.cache.objects import RECLAIM_POLICY, PersistentVolume
from deletionguard.cache.record_update import RecordUpdate
from deletionguard.cache.times import after
from deletionguard.guards import only_copy
from deletionguard.saves import binding, custody, evidence, metadata, reused_directories, volumes
from deletionguard.saves.custody import BindingState
from deletionguard.saves.erasure import Holder, Objection, objection_to_erasing
from deletionguard.saves.expiry import is_due
from deletionguard.saves.volumes import Sighting


async def hand_over(update: RecordUpdate, saved: SavedVolume, sighting: Sighting) -> None:
    """Of a volume that another claim has bound.

    It is `Returned` once that claim cannot take the save with it.
    """
    record, claim = update.record, sighting.claim
    if saved.returned_to != claim.uid:
        stays_ours = claim.is_terminating or not await evidence.has_lasting_snapshot(update, saved)
        is_wanted = not is_due(record, record.status.expires_at, update.now)
        saved.returned_to = claim.uid
        saved.guarded_until = record.status.expires_at if stays_ours and is_wanted else None
        await update.save()  # From this, the claim gets its finalizer.
    # No finalizer on a claim helps if its volume is pointed elsewhere, as applying it again would do.
    may_be_taken_away = custody.is_declared_for_another(record, saved, claim)
    is_guarded = only_copy.FINALIZER in claim.finalizers and not may_be_taken_away
    holder = Holder.GUARDED_CLAIM if is_guarded else Holder.UNGUARDED_CLAIM
    objection = objection_to_erasing(await evidence.about_volume(update, saved, holder))
    if claim.is_terminating or (objection and not objection.lasting):
        # The claim's own save takes the volume over, or it is parked again when the claim has gone.
        saved.guarded_until = saved.guarded_until or record.status.expires_at
        await volumes.retain(update, saved, sighting.volume)
        return
    await binding.untouch(update, claim)
    if objection:
        update.note("VolumeKept", f"Volume {saved.name} stays on Retain, because {objection.why}")
    await _unmark(update, sighting.volume, "Retain" if objection else saved.reclaim_policy)
    give_back(saved)


def give_back(saved: SavedVolume) -> None:
    lifecycle.move_volume(saved, lifecycle.GIVE_BACK)
    saved.kept_because = None


def note_handed_over(record: Record, saved: SavedVolume, volume: PersistentVolume) -> None:
    """The save must lead to the later one, also if it had taken the volume for abandoned meanwhile."""
    marks = metadata.read(volume.raw) if volume.record_name not in (None, record.name) else None
    if marks and saved.returned_to is None:
        saved.returned_to, saved.guarded_until = marks.spec.target.uid, record.status.expires_at
    give_back(saved)


def has_been_handed_over(update: RecordUpdate, saved: SavedVolume, sighting: Sighting) -> bool:
    """Whether an earlier pass gave it away and was cut off, or a later save has it."""
    state = update.cluster.state
    later = state.records.get(saved.returned_to or "")
    if later and later.name in custody.earlier_saves(state, update.record):
        later = None  # An earlier claim, which another finalizer still holds, has bound it again.
    later_volume = later.status.volume if later else None
    if sighting.where is BindingState.SAVED_AGAIN or (later_volume and later_volume.state != "Moving"):
        return True
    if saved.returned_to is None:
        return False
    if sighting.where is BindingState.ABSENT:
        return saved.guarded_until is None  # Only then can it have been erased with that claim.
    return sighting.volume.record_name is None and sighting.volume.claim_uid == saved.returned_to


async def let_go_if_allowed(update: RecordUpdate, saved: SavedVolume, sighting: Sighting) -> None:
    """Of a volume whose time is up, and that no claim has.

    Afterwards it is on its way out, or to be kept on Retain. One that an earlier pass left Releasing is never
    offered to a restore again: that pass may have got its write through, and the disk may be gone.
    """
    objection = objection_to_erasing(await evidence.about_volume(update, saved))
    if objection:
        await _keep_longer(update, saved, sighting, objection)
        return
    saved.kept_because = None
    if saved.available:
        lifecycle.move_volume(saved, lifecycle.START_RECLAIM)
        await update.save()
        # A restore that began during that write did not see it, and so does not wait for the erasure.
        if reused_directories.is_being_restored_into(update.cluster.state, update.record, saved):
            lifecycle.move_volume(saved, lifecycle.KEEP)
            return
    await _give_policy_back(update, saved, sighting)


async def _keep_longer(
    update: RecordUpdate, saved: SavedVolume, sighting: Sighting, objection: Objection
) -> None:
    if saved.kept_because != objection.why:
        saved.kept_because = objection.why
        update.note("VolumeKept", f"Volume {saved.name} is not erased, because {objection.why}")
    if objection.lasting and update.record.status.purged:  # A purge must end.
        if sighting.where is not BindingState.ABSENT:
            await _unmark(update, sighting.volume, "Retain")
        lifecycle.move_volume(saved, lifecycle.GIVE_BACK)


async def _give_policy_back(update: RecordUpdate, saved: SavedVolume, sighting: Sighting) -> None:
    volume, old_claim = sighting.volume, custody.old_claim_ref(update.record, saved)
    if sighting.where is BindingState.ABSENT:
        if not _gets_erased(saved):
            lifecycle.move_volume(saved, lifecycle.RECLAIM)
            return
        volume = await volumes.make_again(update, saved, sighting, old_claim)  # Or its disk would leak.
    if volume.is_terminating:
        return  # No provisioner reclaims this one. It goes, and is made again.
    if sighting.where is BindingState.RESERVED:
        await _unmark(update, volume, saved.reclaim_policy)
        give_back(saved)
        update.note(
            "VolumeTaken", f"Someone has reserved volume {saved.name} for another claim, so it is not erased"
        )
        return
    finalizers = [name for name in volume.finalizers if not names.is_ours(name)]
    meta = {**metadata.unmarked(keep_label=_gets_erased(saved)), "finalizers": finalizers}
    spec: Obj = {RECLAIM_POLICY: saved.reclaim_policy, "claimRef": old_claim.as_patch()}
    await update.client.change(VOLUME, volume.raw, {"metadata": meta, "spec": spec})
    lifecycle.move_volume(saved, lifecycle.RECLAIM)


async def confirm_end(update: RecordUpdate, saved: SavedVolume) -> datetime | None:
    """Of a volume that has its own policy back."""
    if not _gets_erased(saved):
        message = (
            f"Volume {saved.name} is back under its own policy, {saved.reclaim_policy}, and nothing erases it"
        )
        update.note("VolumeReleased", message)
    elif not (volume := await volumes.read(update, saved.name)) or not custody.is_same_disk(saved, volume):
        update.note("VolumeErased", f"Volume {saved.name} is gone")
    elif custody.is_on_its_way_out(saved, volume):
        if volume.record_name is None:  # The label tells us at once when it has gone.
            await _set_label(update, volume, update.record.name)
        return after(update.now, 30)
    else:
        if volume.record_name == update.record.name:
            await _set_label(update, volume, None)
        saved.kept_because = "someone changed it, or created it again, after it was let go"
        update.note("VolumeKept", f"Volume {saved.name} is still there, because {saved.kept_because}")
    lifecycle.move_volume(saved, lifecycle.FORGET)
    return None


async def _set_label(update: RecordUpdate, volume: PersistentVolume, record: str | None) -> None:
    await update.client.change(VOLUME, volume.raw, {"metadata": {"labels": {names.RECORD_LABEL: record}}})


def _gets_erased(saved: SavedVolume) -> bool:
    return saved.reclaim_policy == "Delete" and PersistentVolume(saved.manifest or {}).has_provisioner


async def _unmark(update: RecordUpdate, volume: PersistentVolume, policy: str) -> None:
    await update.client.change(
        VOLUME, volume.raw, {"metadata": metadata.unmarked(), "spec": {RECLAIM_POLICY: policy}}
    )
