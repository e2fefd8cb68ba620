"""Keeps the recycle bin within its cap, as a part of its guard's reconcile."""

from datetime import datetime

from deletionguard.api import names
from deletionguard.api.base import Person
from deletionguard.api.guard import GuardStatus
from deletionguard.api.record import Act
from deletionguard.api.storage import spell_size, to_bytes
from deletionguard.cache import lifecycle, messages
from deletionguard.cache.access import ClusterAccess
from deletionguard.cache.state import ClusterState
from deletionguard.cache.stored_spec import GuardKey
from deletionguard.guards.guard_status import GuardFindings, GuardProblem
from deletionguard.saves import bin_cap

_BY_CAP = Person(username=f"{names.RECYCLE_BIN} (maxSizePerNamespace)")


def _cap(state: ClusterState, key: GuardKey) -> str | None:
    settings = bin_cap.present_settings(state) if key == bin_cap.BIN else None
    return settings.max_size_per_namespace if settings else None


async def purge_overflow(cluster: ClusterAccess, key: GuardKey) -> None:
    """Orders saves erased, one at a time: while a record is written, a restore of the next may begin."""
    while cap := _cap(cluster.state, key):
        now = cluster.clock()
        uids = bin_cap.overflow(cluster.state.summaries, to_bytes(cap), now).to_erase
        record = cluster.records.editable(uids[0]) if uids else None
        if record is None:
            return
        reason = f"its namespace had more than {cap} in the recycle bin, and it was the oldest"
        lifecycle.purge(record, Act(by=_BY_CAP, at=now, reason=reason))
        record.note(now, "Purged", messages.sentence(reason))
        await cluster.records.save(record)


def report(
    state: ClusterState, key: GuardKey, found: GuardFindings, _: GuardStatus, now: datetime
) -> datetime | None:
    """Adds the namespaces that stay over the cap to the findings. Returns when a save of theirs may go."""
    cap = _cap(state, key)
    if cap is None:
        return None
    overflow = bin_cap.overflow(state.summaries, to_bytes(cap), now)
    for namespace, size in sorted(overflow.still_over.items()):
        message = (
            f"namespace {namespace} has {spell_size(size)} in the bin, which is over maxSizePerNamespace "
            f"({cap}). The saves that would have to go are younger than minKeepFor, or being restored. "
            f"To see them: kubectl deletionguard history -n {namespace}"
        )
        found.failed.append(GuardProblem("OverCap", message))
    return now if overflow.to_erase else overflow.recheck_at
