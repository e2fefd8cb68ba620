"""Binds a parked volume to a claim in the vault, for as long as it is being snapshotted.

The snapshot controller takes no snapshot of a Terminating claim, and a Terminating namespace takes no new
objects, hence the move.
"""

from datetime import datetime
from typing import NamedTuple

from deletionguard.api import names
from deletionguard.api.record import SavedVolume
from deletionguard.api.resources import CLAIM, Obj
from deletionguard.cache.objects import ClaimRef, PersistentVolume, PersistentVolumeClaim
from deletionguard.cache.record_update import RecordUpdate
from deletionguard.cache.times import after
from deletionguard.saves import binding, volumes
from deletionguard.saves.custody import BindingState


class VaultBinding(NamedTuple):
    is_bound: bool
    recheck_at: datetime | None = None


async def bind(update: RecordUpdate, saved: SavedVolume) -> VaultBinding:
    if seen := _as_watched(update):
        return seen
    not_yet = VaultBinding(False, after(update.now, 2))
    reservation = ClaimRef(names.VAULT, update.record.name)
    sighting = await volumes.look(update, saved)
    if sighting.where is BindingState.ABSENT:
        await volumes.make_again(update, saved, sighting, reservation)
        return not_yet
    volume = sighting.volume
    claim = PersistentVolumeClaim(await update.client.get(CLAIM, names.VAULT, update.record.name) or {})
    if sighting.where is BindingState.BOUND or claim.is_terminating:
        return not_yet
    # The binder gives a Lost claim nothing by name.
    is_reserved = volume.claim_ref == reservation and not claim.has_bound
    if not is_reserved and volume.claim_ref != reservation._replace(uid=claim.uid):
        # The volume is reserved first. A claim that came before that would get a FailedBinding warning.
        await volumes.retain(update, saved, volume, reservation._replace(uid=claim.uid))
        return not_yet
    if not claim.uid and not volume.is_available:
        return not_yet
    if not claim.uid:
        claim = PersistentVolumeClaim(await update.client.create(CLAIM, _manifest(update, volume)))
    return VaultBinding(True) if claim.is_bound else VaultBinding(False, await binding.hurry(update, claim))


def _as_watched(update: RecordUpdate) -> VaultBinding | None:
    """The answer, if the watches show that there is nothing to do."""
    graph = update.cluster.state.graph
    claim = graph.claim(names.VAULT, update.record.name)
    if claim is None or claim.deleted_at or graph.volume_of(claim) is None:
        return None
    if claim.facts.bound:
        return VaultBinding(True)
    if touch := claim.facts.touch:
        plan = binding.touch_plan(update, touch.claim_created_at)
        return VaultBinding(False, plan.changes_at) if touch.value == plan.value else None
    return None


def _manifest(update: RecordUpdate, volume: PersistentVolume) -> Obj:
    spec, name = volume.spec, update.record.name
    same = {
        key: spec[key] for key in ("accessModes", "volumeMode", "volumeAttributesClassName") if key in spec
    }
    return {
        "metadata": {"namespace": names.VAULT, "name": name, "labels": {names.RECORD_LABEL: name}},
        "spec": {
            **same,
            "volumeName": volume.name,
            "storageClassName": spec.get("storageClassName", ""),
            "resources": {"requests": {"storage": spec["capacity"]["storage"]}},
        },
    }
