"""A restore does not use up a save: a claim that has its only copy is guarded as the save was.

So is a claim whose deletion would erase a retained volume's disk. No guard is involved, so this holds
whatever the claim is called, and whether or not the guard that saved the data still exists.
"""

import functools
from datetime import datetime, timedelta
from typing import NamedTuple

from deletionguard.api import names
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


def _only_copy(record: Record, until: datetime | None) -> OnlyCopy | None:
    status = record.status
    if status.purged or not until or not status.released_at:
        return None
    return OnlyCopy(_spec(max(until - status.released_at, timedelta(0)), status.restore_on_recreate), until)


@functools.lru_cache(maxsize=64)
def _spec(keep_for: timedelta, restore_on_recreate: bool) -> GuardSpec:
    return GuardSpec.model_construct(
        targets=[],
        gates=[Gate(name="keep", retain_volume=RetainVolumeGate())],
        keep_for=f"{keep_for.days}d{keep_for.seconds}s",
        restore_on_recreate=restore_on_recreate,
    )
