"""Looks after what a record has saved: runs restores, repairs disturbances, and erases at expiry."""

from datetime import datetime

from deletionguard.api.base import stamp
from deletionguard.api.record import Record, SavedSnapshot, SavedVolume
from deletionguard.cluster.case import Case
from deletionguard.decide import messages
from deletionguard.vault import manifests, restore, snapshots, volumes


async def tend(case: Case) -> None:
    status = case.record.status
    for each in [each for each in status.restores if each.active]:
        if status.purged:
            await restore.abort(case, each, "it was purged")
        else:
            await restore.advance(case, each)
    if any(each.active for each in status.restores):
        return  # Nothing expires under a restore.
    if status.volume:
        await _tend_volume(case, status.volume)
    for snapshot in status.snapshots:
        await _tend_snapshot(case, snapshot)
    if status.manifest and _is_due(case, status.expires_at):
        await manifests.erase(case)


def _is_due(case: Case, expiry: datetime | None) -> bool:
    status = case.record.status
    if not status.released_at:
        return False
    if status.purged or (expiry and expiry <= case.now):
        return True
    if expiry:
        case.look_again(expiry)
    return False


async def _tend_volume(case: Case, volume: SavedVolume) -> None:
    if volume.state in ("Releasing", "Reclaiming"):
        await volumes.let_go(case, volume)
    elif volume.available and case.record.status.released_at:
        if _is_due(case, volume.expires_at) and not await _is_last_copy(case, volume):
            await volumes.let_go(case, volume)
        else:
            await volumes.park(case, volume)


async def _is_last_copy(case: Case, volume: SavedVolume) -> bool:
    """The volume goes early only for a snapshot's sake, so that must still be there."""
    if _is_due(case, case.record.status.expires_at):
        return False
    for each in case.record.status.snapshots:
        if each.state == "Ready" and not each.dies_with_volume and await snapshots.keep(case, each):
            return False
    return True


async def _tend_snapshot(case: Case, snapshot: SavedSnapshot) -> None:
    abandoned = snapshot.state == "Erasing" or (snapshot.state == "Taking" and case.record.status.released_at)
    if abandoned or (snapshot.state == "Ready" and _is_due(case, snapshot.expires_at)):
        for each in case.record.status.restores:
            if each.as_snapshot and each.snapshot == snapshot.name and snapshot.state == "Ready":
                await restore.drop_source(case, each)
        await snapshots.erase(case, snapshot)
    elif snapshot.state == "Ready":
        await snapshots.keep(case, snapshot)


def outcome(record: Record) -> str:
    """Of an object that has been let go."""
    status, volume = record.status, record.status.volume
    going = [
        f"snapshot {each.name}" for each in status.snapshots if each.state == "Erasing" and each.saved_at
    ]
    if volume and volume.state in ("Releasing", "Reclaiming"):
        going.append(f"volume {volume.name}")
    parts = [f"Waiting for the storage to erase {messages.some(going)}."] if going else []
    if status.purged:
        return " ".join([f"Purged by {status.purged.by.username}.", *parts])
    if status.restores:
        parts.append(f"{status.restores[-1].message[:1].upper()}{status.restores[-1].message[1:]}.")
    kept = [
        f"a snapshot of {each.claim.name} until {stamp(each.expires_at)}"
        for each in status.snapshots
        if each.state == "Ready" and each.expires_at
    ]
    if volume and volume.available and volume.expires_at:
        kept.insert(0, f"the volume until {stamp(volume.expires_at)}")
    if kept:
        undo = messages.command("restore", record.spec.target)
        parts.append(f"Saved: {messages.some(kept)}. To bring it back: {undo}")
    elif status.manifest:
        parts.append(
            f"Its manifest is saved: {messages.command('restore', record.spec.target, '--manifest')}"
        )
    return " ".join(parts) or "Nothing is saved of it."
