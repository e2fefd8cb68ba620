"""Gathers from an observation what `erasure` decides by."""

from datetime import datetime, timedelta

from deletionguard.api import names
from deletionguard.api.record import Record, Restore, SavedSnapshot
from deletionguard.cache.outcomes import Outcome
from deletionguard.saves import custody, metadata, reused_directories, snapshots
from deletionguard.saves.erasure import TAKEN_OVER, Evidence, Holder
from deletionguard.saves.observe import Observation
from deletionguard.saves.steps import CatchUp, Step, look_again

_BETWEEN_CATCH_UPS = timedelta(seconds=3)


def about_volume(seen: Observation, holder: Holder = Holder.NOBODY) -> Evidence:
    status, saved = seen.record.status, seen.saved
    erases = saved.reclaim_policy != "Retain"
    return Evidence(
        now=seen.now,
        save_expires_at=status.expires_at,
        copy_expires_at=saved.expires_at,
        purged=status.purged is not None,
        saved_elsewhere=bool(status.imported),
        taken_over=status.cluster == TAKEN_OVER,
        restoring=holder is Holder.NOBODY and _restore_needs_volume(seen),
        other_copy_lasts=snapshot_in_place_of_volume(seen) is not None,
        sharers=custody.sharers(seen.state, saved, seen.now) if erases else (),
        sharers_are_known=seen.caches.watches_volumes and seen.has_caught_up is not False,
        holder=holder,
        still_needed=_why_volume_is_still_needed(seen) if holder is Holder.NOBODY else None,
    )


def confirm_about_volume(seen: Observation) -> Step | Outcome | None:
    """Returns the next step of checking live the evidence that lets the volume have its own policy back."""
    stand_in = snapshot_in_place_of_volume(seen)
    if stand_in and (read := seen.confirm(snapshots.content_address(stand_in))):
        return read
    if read := seen.confirm(*(snapshots.offered_address(seen.record, each) for each in _offers(seen.record))):
        return read
    is_reusable = reused_directories.directories_of(seen.state, seen.saved)
    if seen.saved.reclaim_policy == "Retain" or not is_reusable or seen.has_caught_up:
        return None
    # Catching up is a write, which wakes the record. If the next step is refused, that must not spin.
    last = last_stamp(seen)
    if last and last < seen.now < last + _BETWEEN_CATCH_UPS:
        return look_again(last + _BETWEEN_CATCH_UPS)
    return CatchUp(seen.volume)


def last_stamp(seen: Observation) -> datetime | None:
    try:
        return datetime.fromisoformat(seen.volume.annotations[names.TOUCHED]).astimezone()
    except (KeyError, ValueError):
        return None


def erasure_may_have_begun(seen: Observation) -> bool:
    """The write that erases a `Releasing` volume removes its marks, so those from before rule that out."""
    if seen.saved.state != "Releasing":
        return False
    marks = metadata.read(seen.volume.raw)
    return seen.volume.reclaim_policy != "Retain" or not (marks and marks.volume and marks.volume.available)


def _restore_needs_volume(seen: Observation) -> bool:
    status = seen.record.status
    trusted = {snapshot.name for snapshot in status.snapshots if _is_trusted(seen, snapshot)}
    if any(restore.active and restore.snapshot not in trusted for restore in status.restores):
        return True
    if erasure_may_have_begun(seen) and not seen.saved.kept_because:
        return False  # Then it is the restore that waits, and finishing the erasure is the shortest wait.
    return reused_directories.is_being_restored_into(seen.state, seen.record, seen.saved)


def _why_volume_is_still_needed(seen: Observation) -> str | None:
    """Finds a restore that rests on a snapshot which might be erased with the volume."""
    ready = (each for each in seen.record.status.snapshots if each.state == "Ready")
    reasons = (_why_still_needed(seen, each) for each in ready if not _is_trusted(seen, each))
    return next(filter(None, reasons), None)


def _why_still_needed(seen: Observation, saved: SavedSnapshot) -> str | None:
    """Finds a restore that was reported as done, and has no data of its own yet."""
    for restore in (each for each in seen.record.status.restores if each.snapshot == saved.name):
        place = f"{restore.namespace}/{restore.name}"
        if restore.state == "AwaitingPod":
            return f"claim {place} was restored from it, and is not filled until a pod uses it"
        if restore.as_snapshot and restore.state == "Done" and snapshots.offered(seen, restore):
            return f"it was restored as VolumeSnapshot {place}, which still exists"
    return None


def _offers(record: Record) -> list[Restore]:
    return [restore for restore in record.status.restores if restore.as_snapshot]


def about_snapshot(seen: Observation, saved: SavedSnapshot) -> Evidence:
    record, status = seen.record, seen.record.status
    return Evidence(
        now=seen.now,
        save_expires_at=promised_until(record, saved.claim.uid) if record.is_released else None,
        copy_expires_at=saved.expires_at,
        purged=status.purged is not None,
        saved_elsewhere=bool(status.imported),
        taken_over=status.cluster == TAKEN_OVER,
        restoring=any(restore.active and restore.snapshot == saved.name for restore in status.restores),
        other_copy_lasts=_volume_lasts(record) or lasting_snapshot(seen, saved.claim.uid) is not None,
        still_needed=_why_still_needed(seen, saved),
    )


def promised_until(record: Record, claim_uid: str) -> datetime | None:
    """Returns until when a claim's data is to be kept: for as long as any gate has asked."""
    copies = (record.status.volume, *(each for each in record.status.snapshots if each.state == "Ready"))
    expiries = (copy.expires_at for copy in copies if copy and copy.claim.uid == claim_uid)
    return max(filter(None, expiries), default=None)


def _volume_lasts(record: Record) -> bool:
    """A retained volume stays until the save expires, unless a snapshot is known to last for it."""
    volume = record.status.volume
    if volume is None or volume.may_be_erased:
        return False
    return volume.available or (volume.state == "Returned" and volume.guarded_until is not None)


def snapshot_in_place_of_volume(seen: Observation) -> SavedSnapshot | None:
    """Returns a snapshot that is known to hold all of the volume's data for as long as that is promised."""
    if seen.saved.unconfirmed_unmount or seen.saved.used_since_snapshot:
        return None
    return lasting_snapshot(seen, seen.saved.claim.uid)


def lasting_snapshot(seen: Observation, claim_uid: str) -> SavedSnapshot | None:
    """Returns a snapshot of the claim that is intact, outlives its volume, and is the last copy to expire."""
    until = promised_until(seen.record, claim_uid)
    if seen.record.status.purged or until is None or until <= seen.now:
        return None
    for snapshot in seen.record.status.snapshots:
        lasts = (snapshot.claim.uid, snapshot.expires_at) == (claim_uid, until)
        if lasts and _is_trusted(seen, snapshot) and snapshots.is_intact(seen, snapshot):
            return snapshot
    return None


def _is_trusted(seen: Observation, snapshot: SavedSnapshot) -> bool:
    """Its class must have been trusted then and still be, since format 1 trusted any that it did not know."""
    was_trusted = snapshot.state == "Ready" and not snapshot.dies_with_volume
    return was_trusted and seen.trusts_class(snapshot.class_name)
