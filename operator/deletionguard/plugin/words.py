"""Times, sizes and records, in words."""

from datetime import UTC, datetime

from deletionguard.api import duration
from deletionguard.api.base import stamp
from deletionguard.api.record import GateResult, Record
from deletionguard.cache.times import utc_now
from deletionguard.plugin.errors import Code, Problem


def ago(time: datetime) -> str:
    return f"{duration.brief(utc_now() - time)} ago"


def until(time: datetime | None) -> str:
    return f" until {stamp(time)}" if time else ""


def moment(text: str) -> datetime:
    """`2h` before now, or a date and time, which is local unless it names its zone."""
    try:
        return utc_now() - duration.parse(text)
    except ValueError:
        try:
            return datetime.fromisoformat(text).astimezone(UTC)
        except (ValueError, OverflowError):
            raise Problem(f"{text!r} is not a time: write 2h or 2026-01-31T09:00:00Z", Code.USAGE) from None


def count(number: int, noun: str) -> str:
    return f"{number} {noun}{'' if number == 1 else 's'}"


def gate_name(gate: GateResult) -> str:
    return f"{gate.guard}/{gate.name}" if gate.guard else gate.name


def saved(record: Record) -> list[str]:
    """The data that can be restored."""
    status = record.status
    if status.purged:
        return []
    parts = [
        f"snapshot{'' if snapshot.final else f' of pvc/{snapshot.claim.name}'}{until(snapshot.expires_at)}"
        for snapshot in status.snapshots
        if snapshot.state == "Ready"
    ]
    if status.volume and status.volume.available:
        doubt = " (may be erased)" if status.volume.may_be_erased else ""
        parts.append(f"volume{doubt}{until(status.volume.expires_at)}")
    if external := record.restorable_external():
        parts.append(f"external resource {external.name}{until(status.expires_at)}")
    return parts


def remains(record: Record) -> str:
    """What is left of the object, for a table."""
    if record.status.purged:
        return f"purged by {record.status.purged.by.username}"
    parts = saved(record)
    is_adopted = record.status.external is not None and record.status.external.state == "Returned"
    if is_adopted or any(restore.state in ("Done", "AwaitingPod") for restore in record.status.restores):
        parts.append("restored")
    if record.status.manifest:
        parts.append("manifest")
    parts += [f"Secret {name}" for name in record.status.secrets or ()]
    return ", ".join(parts) or "-"
