"""A restore does not use up a save: the claim that got its data is guarded as the save was.

That ends when a guard takes the claim over, unless the claim has the only copy. A claim whose deletion would
erase a retained volume's disk is guarded too. No guard is involved, so this holds whatever the claim is
called, and whether or not the guard that saved the data still exists.
"""

import functools
from datetime import datetime, timedelta
from typing import NamedTuple

from deletionguard.api import duration, names
from deletionguard.api.gates import Gate, RetainVolumeGate
from deletionguard.api.guard import GuardSpec
from deletionguard.api.record import Record
from deletionguard.cache.state import ClusterState
from deletionguard.cache.watched import WatchedObject

FINALIZER = names.GUARD_FINALIZER + names.ONLY_COPY


class OnlyCopy(NamedTuple):
    spec: GuardSpec
    until: datetime


def only_copy_of(state: ClusterState, claim: WatchedObject) -> OnlyCopy | None:
    copies = [
        _only_copy(record, record.status.volume.guarded_until)
        for record in state.source_records_of(claim.uid)
        if record.status.volume
    ]
    volume = state.graph.volume_of(claim)
    # Its own save puts the volume on Retain, and must not end the hold halfway.
    is_being_saved = claim.deleted_at is not None and FINALIZER in claim.finalizers
    if volume and (is_being_saved or not volume.facts.retained):
        # A save that has handed its volume to this claim has said above whether it depends on the claim.
        sources = {record.name for record in state.source_records_of(claim.uid)}
        others = (record for record in state.retained_on(volume.facts.disks) if record.name not in sources)
        copies += [_only_copy(record, record.status.expires_at) for record in others]
    return max(filter(None, copies), key=lambda copy: copy.until, default=None)


def save_restored_in(state: ClusterState, claim: WatchedObject) -> OnlyCopy | None:
    """Returns the hold that begins with a restore. Once its finalizer is off, it never begins again."""
    sources = state.restored_from(claim.uid) if FINALIZER in claim.finalizers else []
    if FINALIZER in claim.finalizers or not claim.deleted_at:
        running = (state.records[uid] for uid in state.restoring[claim.namespace, claim.name] - {claim.uid})
        sources += (record for record in running if makes_claim(record, claim))
    copies = filter(None, (_only_copy(record, record.status.expires_at) for record in sources))
    return max(copies, key=lambda copy: copy.until, default=None)


def makes_claim(record: Record, claim: WatchedObject) -> bool:
    """Says whether a running restore makes this claim, and not one that is to take its place."""
    facts = claim.facts
    is_other = facts.bound and not (facts.data_source or "").startswith(names.RESTORE_PREFIX)
    if is_other and not (record.status.volume and facts.volume == record.status.volume.name):
        return False
    return any(
        each.active and not each.as_snapshot and (each.namespace, each.name) == (claim.namespace, claim.name)
        for each in record.status.restores
    )


def _only_copy(record: Record, until: datetime | None) -> OnlyCopy | None:
    status = record.status
    if status.purged or not until or not status.released_at:
        return None
    setting = status.lineage.restore_on_recreate if status.lineage else None
    return OnlyCopy(
        _spec(max(until - status.released_at, timedelta(0)), setting, bool(status.secrets)), until
    )


@functools.lru_cache(maxsize=64)
def _spec(keep_for: timedelta, restore_on_recreate: bool | None, keep_secrets: bool) -> GuardSpec:
    return GuardSpec.model_construct(
        targets=[],
        gates=[Gate(name="keep", retain_volume=RetainVolumeGate())],
        keep_for=duration.exact(keep_for),
        restore_on_recreate=restore_on_recreate,
        keep_secrets=keep_secrets,
    )
