"""The plans that keep what a record has saved, repair disturbances, and erase it when its time is up.

They are independent, so one that is refused holds up no other. For a settled record each ends at once.
Whatever erases anything has asked `erasure` first.
"""

from datetime import timedelta
from functools import partial

from deletionguard.api import names
from deletionguard.api.record import Record, SavedSnapshot, SavedVolume
from deletionguard.api.resources import CLAIM, SNAPSHOT, SNAPSHOT_CONTENT, VOLUME
from deletionguard.cache import lifecycle
from deletionguard.cache.objects import RECLAIM_POLICY, ApiObject, PersistentVolume
from deletionguard.cache.outcomes import Outcome, failed
from deletionguard.cache.times import after
from deletionguard.saves import binding, custody, evidence, manifests, metadata, snapshots, volumes
from deletionguard.saves.custody import BindingState
from deletionguard.saves.erasure import Objection, objection_to_erasing
from deletionguard.saves.expiry import is_due
from deletionguard.saves.observe import Observation, Plan
from deletionguard.saves.steps import (
    DONE,
    Address,
    Create,
    Delete,
    Note,
    Patch,
    Revise,
    Step,
    look_again,
    snapshot_after,
    volume_after,
)

_RECHECK_SECONDS = 30
_VAULT_CLAIM_GOES_IN = timedelta(seconds=15)
_LONGEST_ERASURE = timedelta(minutes=20)  # After this, a provisioner has given up its call to the driver.


def plans_for(record: Record) -> list[Plan]:
    """The snapshots come first, since whether the volume may go depends on them."""
    of_snapshots = [partial(keep_snapshot, index=index) for index in range(len(record.status.snapshots))]
    return [*of_snapshots, keep_volume, manifests.erase_if_due]


def remove_vault_claim(seen: Observation) -> Step | Outcome:
    """Some drivers refuse this while the snapshot exists. Nothing depends on it."""
    claim = seen.vault_claim
    if claim and not claim.is_terminating and seen.record.is_released:
        return Delete(CLAIM, claim)
    return DONE


# The volume.


def keep_volume(seen: Observation) -> Step | Outcome:
    record, saved = seen.record, seen.record.status.volume
    if saved is None or not record.is_released or saved.state in ("Returned", "Gone"):
        return DONE
    if custody.is_being_restored(record):
        return DONE
    if saved.state == "Reclaiming":
        return _see_it_go(seen)
    if step := volumes.check(seen) or _act_on_volume(seen):
        return step
    is_waiting = saved.state == "Releasing" or saved.kept_because or saved.returned_to
    return look_again(after(seen.now, _RECHECK_SECONDS)) if is_waiting else DONE


def _act_on_volume(seen: Observation) -> Step | Outcome | None:
    saved, claim = seen.saved, seen.holder
    if seen.binding is BindingState.HANDED_OVER:
        return volumes.note_handed_over(seen)
    if seen.binding is BindingState.BOUND:
        message = f"Claim {claim.namespace}/{claim.name} has bound volume {saved.name}"
        return volumes.hand_over(seen, Note("VolumeTaken", message))
    if seen.binding is BindingState.LEFT_BY_CLAIM or not is_due(seen.record, saved.expires_at, seen.now):
        return _await_vault_claim(seen) or volumes.repair(seen)
    if objection := objection_to_erasing(evidence.about_volume(seen)):
        return _keep_longer(seen, objection)
    return _reclaim(seen)


def _await_vault_claim(seen: Observation) -> Outcome | None:
    """Waits a little for it to go. Pointing its volume elsewhere sooner leaves a ClaimMisbound warning."""
    volume, until = seen.volume, (seen.record.status.released_at or seen.now) + _VAULT_CLAIM_GOES_IN
    is_in_vault = volume.claim_ref and volume.claim_ref.namespace == names.VAULT and volume.is_bound
    return look_again(until) if is_in_vault and volumes.is_safe(seen) and seen.now < until else None


def _keep_longer(seen: Observation, objection: Objection) -> Step | Outcome | None:
    saved = seen.saved
    note = Note("VolumeKept", f"Volume {saved.name} is not erased, because {objection.why}")
    if objection.lasting and seen.record.status.purged:  # A purge must end.
        given_up = volume_after(saved, lifecycle.GIVE_BACK, kept_because=objection.why)
        ending = Revise(given_up, note=note if saved.kept_because != objection.why else None)
        if seen.binding is BindingState.ABSENT:
            return seen.confirm(seen.volume_address) or ending
        return volumes.unmark(seen, "Retain", ending)
    stopping = _call_off_erasure(seen) or _await_end_of_erasure(seen, objection)
    if step := stopping or _await_vault_claim(seen) or volumes.repair(seen):
        return step
    if saved.kept_because != objection.why:
        return Revise(saved.model_copy(update={"kept_because": objection.why}), note=note)
    return None


def _call_off_erasure(seen: Observation) -> Step | None:
    """Makes a `Releasing` volume restorable again if nothing erases it, or its erasure has not begun.

    If the write that erases it comes late, the stamp fails it.
    """
    if seen.saved.state != "Releasing" or not volumes.is_safe(seen):
        return None
    if not (_gets_erased(seen.saved) and evidence.erasure_may_have_begun(seen)):
        return binding.stamp(seen.volume, seen.now, then=Revise(volume_after(seen.saved, lifecycle.KEEP)))
    return None


def _await_end_of_erasure(seen: Observation, objection: Objection) -> Step | Outcome | None:
    """Puts a `Releasing` volume back on Retain, and sees whether the driver had already begun to erase it.

    Until that is known, the record gives no reason for keeping it, and so its directory is given to nobody.
    """
    saved, volume = seen.saved, seen.volume
    if saved.state != "Releasing" or saved.kept_because:
        return None
    if seen.binding is BindingState.ABSENT or volume.is_terminating:  # The provisioner has finished.
        ended = Revise(saved.model_copy(update={"kept_because": objection.why}), store=True)
        return seen.confirm(seen.volume_address) or ended
    since = evidence.last_stamp(seen)
    if since is None or not volumes.is_safe(seen):
        return volumes.repair(seen) or binding.stamp(volume, seen.now)
    if seen.now < since + _LONGEST_ERASURE:
        return look_again(since + _LONGEST_ERASURE)
    for snapshot in seen.record.status.snapshots:  # A restore must not prefer a lost one to this volume.
        if not snapshot.dies_with_volume and not snapshots.is_intact(seen, snapshot):
            return Revise(snapshot=snapshot.model_copy(update={"dies_with_volume": True}))
    back = volume_after(
        saved, lifecycle.KEEP, may_be_erased="its erasure was stopped after it could have begun"
    )
    return binding.stamp(volume, seen.now, then=Revise(back))


def _reclaim(seen: Observation) -> Step | Outcome | None:
    """Gives the volume its own policy back, under which a provisioner erases it.

    `Releasing` is stored first. No restore uses such a volume: the write may have gone through before a
    crash, and the disk may be gone.
    """
    saved, volume = seen.saved, seen.volume
    old_claim = custody.old_claim_ref(seen.record, saved)
    is_absent = seen.binding is BindingState.ABSENT
    if is_absent and _gets_erased(saved):
        return volumes.make_again(seen, old_claim)  # Or its disk would leak.
    if saved.state == "Releasing" and volume.is_terminating and not is_absent:
        return volumes.repair(seen)  # No provisioner reclaims this one. It goes, and is made again.
    if step := seen.confirm(seen.volume_address) if is_absent else evidence.confirm_about_volume(seen):
        return step
    if saved.available:
        return Revise(volume_after(saved, lifecycle.START_RECLAIM, kept_because=None), store=True)
    reclaimed = Revise(volume_after(saved, lifecycle.RECLAIM, kept_because=None))
    if is_absent:
        return reclaimed
    if seen.binding is BindingState.RESERVED and (step := _spare_if_wanted(seen)):
        return step
    finalizers = [name for name in volume.finalizers if not names.is_ours(name)]
    meta = {
        **volumes.without_marks(seen, old_claim, keep_label=_gets_erased(saved)),
        "finalizers": finalizers,
    }
    spec = {RECLAIM_POLICY: saved.reclaim_policy, "claimRef": old_claim.as_patch()}
    return Patch(VOLUME, volume, {"metadata": meta, "spec": spec}, then=reclaimed)


def _spare_if_wanted(seen: Observation) -> Step | Outcome | None:
    """Leaves a reserved volume to its claim, which may be too new for the cache."""
    saved, old_claim = seen.saved, custody.old_claim_ref(seen.record, seen.saved)
    if volumes.would_pass_for_other_data(seen):
        return seen.confirm(Address(CLAIM, old_claim.namespace, old_claim.name))
    if read := seen.confirm(seen.holder_address):
        return read
    ref = seen.volume.claim_ref
    if ref and seen.volume.is_released and saved.reclaim_policy == "Delete":  # That would erase it.
        claim = f"{ref.namespace}/{ref.name}"
        message = f"volume {saved.name} is reserved for claim {claim}, which has not bound it"
        return failed("Reserved", message, after(seen.now, _RECHECK_SECONDS))
    message = f"Someone has reserved volume {saved.name} for another claim, so it is not erased"
    return volumes.give_back(seen, saved.reclaim_policy, Note("VolumeTaken", message))


def _see_it_go(seen: Observation) -> Step | Outcome:
    """Follows a volume that has its own policy back."""
    saved, volume = seen.saved, seen.volume
    gone = volume_after(saved, lifecycle.FORGET)
    if not _gets_erased(saved):
        policy = saved.reclaim_policy
        message = f"Volume {saved.name} is back under its own policy, {policy}, and nothing erases it"
        return Revise(gone, note=Note("VolumeReleased", message))
    is_there = volume and custody.is_same_disk(saved, volume)
    if is_there and custody.is_on_its_way_out(saved, volume):
        if volume.record_name is None:  # The label tells us at once when it has gone.
            return _label(volume, seen.record.name)
        return look_again(after(seen.now, _RECHECK_SECONDS))
    if read := seen.confirm(seen.volume_address):
        return read
    if not is_there:
        return Revise(gone, note=Note("VolumeErased", f"Volume {saved.name} is gone"))
    if volume.record_name == seen.record.name:
        return _label(volume, None)
    gone.kept_because = "someone changed it, or created it again, after it was reclaimed"
    return Revise(
        gone, note=Note("VolumeKept", f"Volume {saved.name} is still there, because {gone.kept_because}")
    )


def _label(volume: PersistentVolume, record: str | None) -> Patch:
    return Patch(VOLUME, volume, {"metadata": {"labels": {names.RECORD_LABEL: record}}})


def _gets_erased(saved: SavedVolume) -> bool:
    return saved.reclaim_policy == "Delete" and PersistentVolume(saved.manifest or {}).has_provisioner


# A snapshot.


def keep_snapshot(seen: Observation, index: int) -> Step | Outcome:
    saved = seen.record.status.snapshots[index]
    if saved.state == "Erasing" or (saved.state == "Taking" and seen.record.is_released):
        return _erase(seen, saved)  # An erasure that has begun, or a failed attempt.
    if saved.state != "Ready":
        return _notice_stray(seen, saved) or DONE
    if step := _keep_content(seen, saved):
        return step
    found = evidence.about_snapshot(seen, saved)
    objection = objection_to_erasing(found)
    if not objection or (objection.lasting and found.purged):  # A purge must end.
        return _start_erasing(seen, saved, objection)
    if step := _say_why_it_stays(saved, objection.why if objection.why == found.still_needed else None):
        return step
    is_the_last_copy = not found.other_copy_lasts and not is_due(seen.record, found.save_expires_at, seen.now)
    if is_the_last_copy and is_due(seen.record, saved.expires_at, seen.now):
        return Revise(snapshot=saved.model_copy(update={"expires_at": found.save_expires_at}))
    return DONE


def _say_why_it_stays(saved: SavedSnapshot, why: str | None) -> Step | None:
    if saved.kept_because == why:
        return None
    note = Note("SnapshotKept", f"Snapshot {saved.name} is not erased, because {why}") if why else None
    return Revise(snapshot=saved.model_copy(update={"kept_because": why}), note=note)


def _notice_stray(seen: Observation, saved: SavedSnapshot) -> Step | None:
    """A Job that was slow to start may make a snapshot which its gate has long given up."""
    if saved.state != "Gone" or saved.saved_at or not _own_snapshot(seen, saved):
        return None
    stray = snapshot_after(saved, lifecycle.ERASE_STRAY, content=None)
    return seen.confirm(snapshots.address(saved)) or Revise(snapshot=stray)


def _own_snapshot(seen: Observation, saved: SavedSnapshot) -> ApiObject:
    snapshot = seen.get(snapshots.address(saved))
    return snapshot if snapshot and snapshots.is_ours(seen.record, saved, snapshot) else ApiObject({})


def _keep_content(seen: Observation, saved: SavedSnapshot) -> Step | None:
    """Keeps the snapshot's content on Retain, and makes it again if it was deleted."""
    content, spare_name = seen.get(snapshots.content_address(saved)), f"{saved.name}-kept"
    if not content:
        made = snapshots.content_for(seen, saved, saved.content or spare_name, names.VAULT, spare_name)
        kept = snapshots.as_kept(made, metadata.marks(seen.record, saved))
        return seen.confirm(snapshots.content_address(saved)) or Create(SNAPSHOT_CONTENT, ApiObject(kept))
    if snapshots.handle_of(content) != saved.handle and saved.content != spare_name:
        # Upstream has taken a new snapshot under the lost content's name.
        return Revise(snapshot=saved.model_copy(update={"content": spare_name}))
    if (current := snapshots.with_driver_metadata(saved, content)) != saved:
        return Revise(snapshot=current)
    return snapshots.retain(seen.record, saved, content)


def _start_erasing(seen: Observation, saved: SavedSnapshot, objection: Objection | None) -> Step | Outcome:
    """Begins to remove its objects. With an objection, the snapshot itself stays on the storage."""
    other = evidence.lasting_snapshot(seen, saved.claim.uid)
    if other and (read := seen.confirm(snapshots.content_address(other))):
        return read
    for restore in seen.record.status.restores:
        if restore.as_snapshot and restore.snapshot == saved.name:
            read = seen.confirm(snapshots.offered_address(seen.record, restore))
            if step := read or snapshots.remove_source(seen, restore):
                return step
    if not seen.get(snapshots.content_address(saved)).status:
        return look_again(after(seen.now, 5))  # The driver erases only a content that it has looked at.
    why = objection.why if objection else None
    return Revise(snapshot=snapshot_after(saved, lifecycle.ERASE, kept_because=why), store=True)


def _erase(seen: Observation, saved: SavedSnapshot) -> Step | Outcome:
    """Ends when the content has gone under the policy Delete: the driver has then deleted the snapshot."""
    snapshot = _own_snapshot(seen, saved)
    if step := _store_erasure(seen, saved, snapshot):
        return step
    contents = _contents_to_erase(seen, saved)
    for content in contents:
        if step := snapshots.remove_content(
            seen.record, content, "Retain" if saved.kept_because else "Delete"
        ):
            return step
    if snapshot and not snapshot.is_terminating:
        return Delete(SNAPSHOT, snapshot)
    if snapshot or contents:
        return look_again(after(seen.now, 10))
    gone = Revise(snapshot=snapshot_after(saved, lifecycle.CONFIRM_ERASED), note=_last_note(saved))
    return seen.confirm(snapshots.address(saved), snapshots.content_address(saved)) or gone


def _last_note(saved: SavedSnapshot) -> Note | None:
    if saved.kept_because:
        return Note("SnapshotKept", f"Snapshot {saved.name} is left on the storage, as {saved.handle}")
    return Note("SnapshotErased", f"Snapshot {saved.name} is gone") if saved.saved_at else None


def _store_erasure(seen: Observation, saved: SavedSnapshot, snapshot: ApiObject) -> Step | None:
    """Stores what is to be erased. Only its VolumeSnapshot leads to the content of a failed attempt."""
    content = saved.content
    if snapshot and not content:
        if read := seen.confirm(snapshots.bound_content_address(snapshot)):
            return read
        content = snapshots.bound_content(seen, snapshot).name or None
    erasing, stored = snapshot_after(saved, lifecycle.ERASE, content=content), seen.stored
    if erasing != saved or stored is None or erasing not in stored.status.snapshots:
        return Revise(snapshot=erasing, store=True)
    return None


def _contents_to_erase(seen: Observation, saved: SavedSnapshot) -> list[ApiObject]:
    """Returns its own content, and those of earlier attempts.

    A pass may have retained a content and been cut off before the record said so. If its VolumeSnapshot was
    deleted then, another was taken under the same name.
    """
    found = [seen.get(snapshots.content_address(saved))]
    for content in filter(None, map(seen.get, seen.caches.contents_of(seen.record.name))):
        ref = content.spec["volumeSnapshotRef"]
        if (ref["namespace"], ref["name"]) == (saved.namespace, saved.name):
            found.append(content)
    return list(filter(None, found))
