"""Until when what was saved is kept."""

from datetime import datetime, timedelta

from deletionguard.api.record import Record


def fix_expiries(record: Record, now: datetime, keep_for: timedelta, keep_volume_for: timedelta) -> None:
    """Sets them once, when the deletion is allowed. No later edit or deletion of a guard moves them."""
    status = record.status
    if status.expires_at:
        return
    ends = [now + keep_for]
    for snapshot in status.snapshots:
        if snapshot.state == "Ready" and snapshot.expires_at and snapshot.saved_at:
            held_back = now - snapshot.saved_at  # By another gate, which must not shorten its life.
            if now == status.released_at and held_back > timedelta(minutes=1):
                snapshot.expires_at += held_back
            ends.append(snapshot.expires_at)
    if status.volume:
        status.volume.expires_at = status.volume.expires_at or now + keep_volume_for
        ends.append(status.volume.expires_at)
    status.expires_at = max(ends)


def is_due(record: Record, expiry: datetime | None, now: datetime) -> bool:
    """Whether something of this record, which expires then, is no longer to be kept."""
    has_expired = expiry is not None and expiry <= now
    return record.is_released and (has_expired or record.status.purged is not None)


def next_expiry(record: Record, now: datetime) -> datetime | None:
    status = record.status
    expiries = [copy.expires_at for copy in (status.volume, *status.snapshots) if copy]
    return min((time for time in (status.expires_at, *expiries) if time and time > now), default=None)
