"""Reads the evidence that `saves.erasure` needs."""

from collections.abc import Sequence
from dataclasses import replace

from deletionguard.api.record import SavedSnapshot, SavedVolume
from deletionguard.api.resources import VOLUME
from deletionguard.api.snapshot_trust import snapshot_trust
from deletionguard.cache.access import ClusterAccess
from deletionguard.cache.disks import disks_of
from deletionguard.cache.record_update import RecordUpdate
from deletionguard.saves import custody, reused_directories, snapshots
from deletionguard.saves.erasure import Evidence, Holder, objection_to_erasing


async def about_volume(update: RecordUpdate, saved: SavedVolume, holder: Holder = Holder.NOBODY) -> Evidence:
    status, cluster = update.record.status, update.cluster
    trusted = {snapshot.name for snapshot in status.snapshots if is_trusted(update.cluster, snapshot)}
    is_needed = any(restore.active and restore.snapshot not in trusted for restore in status.restores)
    if saved.available or saved.kept_because:  # Otherwise it is the restore that waits.
        is_needed = is_needed or reused_directories.is_being_restored_into(
            cluster.state, update.record, saved
        )
    from_watches = Evidence(
        now=update.now,
        save_expires_at=status.expires_at,
        copy_expires_at=saved.expires_at,
        purged=status.purged is not None,
        saved_elsewhere=bool(status.imported),
        restoring=is_needed and holder is Holder.NOBODY,
        other_copy_lasts=await has_lasting_snapshot(update, saved),
        sharers=_sharers(update, saved),
        holder=holder,
    )
    if objection_to_erasing(from_watches):
        return from_watches
    sees_all = await _sees_all_sharers(update, saved)  # The watch may show one more meanwhile.
    return replace(from_watches, sharers=_sharers(update, saved), sharers_are_known=sees_all)


def _sharers(update: RecordUpdate, saved: SavedVolume) -> Sequence[str]:
    erases = saved.reclaim_policy != "Retain"
    return custody.sharers(update.cluster.state, saved, update.now) if erases else ()


async def _sees_all_sharers(update: RecordUpdate, saved: SavedVolume) -> bool:
    """A directory that is used again may have got a volume which the watch has not shown yet."""
    if update.cluster.view.gap_in(VOLUME.group_kind):
        return False
    directories, seen = reused_directories.directories_of(saved), update.cluster.state.graph.by_uid
    volumes = await update.client.list(VOLUME) if directories else []
    unseen = [disk for raw in volumes if raw["metadata"]["uid"] not in seen for disk in disks_of(raw["spec"])]
    return not any(directory.contains(disk) for directory in directories for disk in unseen)


def about_snapshot(update: RecordUpdate, saved: SavedSnapshot) -> Evidence:
    """A snapshot is a save of its own, with the expiry that its gate gave it."""
    status = update.record.status
    return Evidence(
        now=update.now,
        save_expires_at=saved.expires_at if update.record.is_released else None,
        copy_expires_at=saved.expires_at,
        purged=status.purged is not None,
        saved_elsewhere=bool(status.imported),
        restoring=any(restore.active and restore.snapshot == saved.name for restore in status.restores),
    )


async def has_lasting_snapshot(update: RecordUpdate, volume: SavedVolume) -> bool:
    """Whether a snapshot is known to hold all of the volume's data, and to outlive it."""
    if volume.unconfirmed_unmount or volume.used_since_snapshot or update.record.status.purged:
        return False
    for snapshot in update.record.status.snapshots:
        lasts = snapshot.expires_at is not None and snapshot.expires_at > update.now
        if (
            lasts
            and is_trusted(update.cluster, snapshot)
            and snapshots.is_ready(await snapshots.keep(update, snapshot))
        ):
            return True
    return False


def is_trusted(cluster: ClusterAccess, snapshot: SavedSnapshot) -> bool:
    """Its class must have been trusted then, and still be.

    An earlier release trusted any that it did not know.
    """
    if snapshot.state != "Ready" or snapshot.dies_with_volume:
        return False
    return is_class_trusted(cluster, snapshot.class_name)


def is_class_trusted(cluster: ClusterAccess, name: str) -> bool:
    snapshot_class = cluster.view.snapshot_class(name)
    return snapshot_class is not None and snapshot_trust(snapshot_class).trusted
