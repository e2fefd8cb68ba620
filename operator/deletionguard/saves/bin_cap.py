"""Which saves are in the recycle bin, and which of them go when a namespace is over its cap."""

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass, field
from datetime import datetime

from deletionguard.api import duration, names
from deletionguard.api.gates import SETTINGS_BY_TYPE
from deletionguard.api.guard import RecycleBin
from deletionguard.api.record import Record
from deletionguard.cache.record_summary import RecordSummary
from deletionguard.cache.state import ClusterState
from deletionguard.cache.stored_spec import GuardKey
from deletionguard.cache.times import earliest

BIN = GuardKey("", names.RECYCLE_BIN)


def present_settings(state: ClusterState) -> RecycleBin | None:
    """Returns the bin's settings while it is on."""
    stored = state.stored_specs.get(BIN)
    return stored.spec.recycle_bin if stored and stored.spec and stored.spec.holds else None


def min_keep_until(state: ClusterState, record: Record) -> datetime | None:
    """Says from when a new save may be erased early. None means never: some guard has asked for it too."""
    status, stored = record.status, state.stored_specs.get(BIN)
    settings = stored.specs[0].recycle_bin if stored and stored.specs else None
    savers = {
        result.guard
        for result in status.gates
        if result.state in ("Passed", "Overridden") and _is_preserving(result.type)
    }
    if record.is_checkpoint:  # It has no gates, and is kept for the guards that held its claims.
        savers = set(status.guards)
    sources = state.source_records_of(record.spec.target.uid) or state.restored_from(record.spec.target.uid)
    if names.ONLY_COPY in savers and sources and all(source.status.min_keep_until for source in sources):
        savers = savers - {names.ONLY_COPY} | {BIN.label}  # What it holds came out of the bin.
    if settings is None or status.released_at is None or savers != {BIN.label}:
        return None
    return status.released_at + duration.parse(settings.min_keep_for)


def _is_preserving(gate_type: str) -> bool:
    return gate_type in SETTINGS_BY_TYPE and SETTINGS_BY_TYPE[gate_type].preserving


@dataclass
class Overflow:
    """What the cap asks for now."""

    to_erase: list[str] = field(default_factory=list)  # By the UIDs of their claims, oldest first.
    still_over: dict[str, int] = field(default_factory=dict)  # The bytes that stay, by namespace.
    recheck_at: datetime | None = None


def overflow(summaries: Mapping[str, RecordSummary], cap: int, now: datetime) -> Overflow:
    """Picks each namespace's oldest saves, until the rest fit. Namespaces of one name share the cap."""
    in_bin: defaultdict[str, list[str]] = defaultdict(list)
    for uid, summary in summaries.items():
        if summary.min_keep_until and summary.restorable_claims:
            in_bin[summary.home].append(uid)
    found = Overflow()
    for namespace, uids in in_bin.items():
        total, awaited = sum(summaries[uid].size_bytes for uid in uids), 0
        for uid in sorted(uids, key=lambda uid: summaries[uid].changed_at):
            save = summaries[uid]
            if total - awaited <= cap:
                break
            if save.min_keep_until and save.min_keep_until > now:
                found.recheck_at = earliest(found.recheck_at, save.min_keep_until)
            elif save.is_awaited:  # It goes after its restore, and no newer one goes for it.
                awaited += save.size_bytes
            else:
                found.to_erase.append(uid)
                total -= save.size_bytes
        if total > cap:
            found.still_over[namespace] = total
    return found
