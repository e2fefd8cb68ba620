"""Takes a claim's volume into our care, and keeps it parked.

A parked volume is on Retain, carries our marks, and still names the claim that has gone. It is Released, so
the binder gives it to nobody. Retain is what protects the bytes; no finalizer does.
"""

import contextlib
from typing import NamedTuple

from deletionguard.api import names
from deletionguard.api.record import Record, SavedVolume
from deletionguard.api.resources import CLAIM, VOLUME, Obj
from deletionguard.cache import lifecycle
from deletionguard.cache.objects import RECLAIM_POLICY, ClaimRef, PersistentVolume, PersistentVolumeClaim
from deletionguard.cache.record_update import RecordUpdate
from deletionguard.kube.client import ApiError
from deletionguard.saves import autopilot, custody, metadata
from deletionguard.saves.claims import abridged, saved_claim
from deletionguard.saves.custody import BindingState


class VolumeBusy(Exception):
    """Another record is not done with the volume."""


class Sighting(NamedTuple):
    """A saved volume, as the API server has it now."""

    where: BindingState
    volume: PersistentVolume  # Empty if there is none of its name.
    claim: PersistentVolumeClaim  # The other claim that it names; empty if there is none.


async def read(update: RecordUpdate, name: str | None) -> PersistentVolume | None:
    raw = await update.client.get(VOLUME, None, name) if name else None
    return PersistentVolume(raw) if raw else None


async def look(update: RecordUpdate, saved: SavedVolume) -> Sighting:
    volume, claim = await read(update, saved.name), None
    ref = volume.claim_ref if volume else None
    if ref and ref.uid and ref.name and custody.names_another_claim(saved, ref):
        raw = await update.client.get(CLAIM, ref.namespace or "default", ref.name)
        claim = PersistentVolumeClaim(raw) if raw else None
    earlier = custody.earlier_saves(update.cluster.state, update.record)
    where = custody.locate(update.record, saved, volume, claim, earlier)
    sighting = Sighting(where, volume or PersistentVolume({}), claim or PersistentVolumeClaim({}))
    if update.cluster.settings.autopilot and not saved.may_be_erased:
        await _record_doubt(update, saved, sighting)
    return sighting


async def _record_doubt(update: RecordUpdate, saved: SavedVolume, sighting: Sighting) -> None:
    """Before any repair, which would hide that the volume was disturbed."""
    if why := autopilot.why_may_be_erased(saved, sighting.where, sighting.volume):
        saved.may_be_erased = why
        update.note("VolumeInDoubt", f"The disk of volume {saved.name} may have been erased, because {why}")
        await update.save()


async def begin(update: RecordUpdate, claim: PersistentVolumeClaim, unconfirmed_unmount: str | None) -> bool:
    """Records the intent to park the claim's volume. False if it has none."""
    volume = await read(update, claim.volume_name)
    policy = _own_policy(update, volume, claim) if volume else None
    if volume is None or policy is None:
        return False
    status = update.record.status
    status.volume = SavedVolume(
        name=volume.name,
        claim=abridged(saved_claim(claim)),
        state=lifecycle.VOLUME.start,
        reclaim_policy=policy,
        size_bytes=volume.size_bytes,
        handle=volume.handle,
        manifest=volume.manifest(),
        unconfirmed_unmount=unconfirmed_unmount,
    )
    status.awaited_pods = None
    if unconfirmed_unmount:
        message = f"Volume {volume.name} stays parked for all of keepFor, because {unconfirmed_unmount}"
        update.note("UnmountUnconfirmed", message)
    await update.save()
    return True


def _own_policy(update: RecordUpdate, volume: PersistentVolume, claim: PersistentVolumeClaim) -> str | None:
    """The policy that the volume had before we touched it. None if it is not this claim's."""
    marks = metadata.read(volume.raw)
    earlier = marks.volume if marks else None
    if earlier and earlier.claim.uid == claim.uid:
        return earlier.reclaim_policy  # We parked it, and the record was lost.
    if earlier is None:
        is_its_own = volume.claim_uid == claim.uid or custody.has_lost_only_its_uid(volume, claim)
        return volume.reclaim_policy if is_its_own else None
    if volume.claim_uid != claim.uid:
        return None
    source = update.cluster.state.records_by_name.get(volume.record_name or "")
    if source and source.status.volume and source.status.volume.returned_to != claim.uid:
        # The claim was deleted while it was being restored, and that record must see it first.
        raise VolumeBusy
    return "Retain" if source is None or source.status.imported else earlier.reclaim_policy


async def retain(
    update: RecordUpdate, saved: SavedVolume, volume: PersistentVolume, ref: ClaimRef | None = None
) -> PersistentVolume:
    """Puts it on Retain under our marks and, given `ref`, points it there. It writes only what is not so."""
    saved.manifest = saved.manifest or volume.manifest()
    parked = saved.model_copy()
    if parked.state == "Moving":
        lifecycle.move_volume(parked, lifecycle.RETAIN_VOLUME)
    marks = metadata.marks(update.record, parked)
    spec: Obj = {RECLAIM_POLICY: "Retain"}
    if ref and volume.claim_ref != ref:
        spec["claimRef"] = ref.as_patch()
        if volume.is_terminating:  # Unbound, it goes. Only the record can then say that its disk is safe.
            await update.save()
    if "claimRef" in spec or volume.reclaim_policy != "Retain" or not metadata.is_marked(volume.raw, marks):
        volume = PersistentVolume(
            await update.client.change(VOLUME, volume.raw, {"metadata": marks, "spec": spec})
        )
    if saved.state == "Moving":
        lifecycle.move_volume(saved, lifecycle.RETAIN_VOLUME)
        update.note("VolumeParked", f"Volume {saved.name} is parked in the vault")
    return volume


async def secure(update: RecordUpdate, saved: SavedVolume) -> None:
    """While its claim is held: Retain comes first. It costs nothing while the watch shows that in place."""
    seen = update.cluster.state.graph.volume(saved.name)
    if saved.state == "Parked" and seen and seen.facts.retained and seen.kept_for == update.record.name:
        return
    sighting = await look(update, saved)
    if sighting.where is not BindingState.ABSENT:
        await retain(update, saved, sighting.volume)
    elif saved.state == "Moving":
        lose(update, saved)


def lose(update: RecordUpdate, saved: SavedVolume) -> None:
    lifecycle.move_volume(saved, lifecycle.MISS)
    update.note("VolumeLost", f"Volume {saved.name} was deleted before it could be parked")


async def park(update: RecordUpdate, saved: SavedVolume, sighting: Sighting) -> None:
    """Once its claim has been let go: repairs whatever was disturbed."""
    old_claim = custody.old_claim_ref(update.record, saved)
    match sighting.where:
        case BindingState.ABSENT if saved.manifest is None or saved.state == "Moving":
            lose(update, saved)
        case BindingState.ABSENT:
            # A chart or a repository creates its volume again by itself, and must find the name free.
            if not PersistentVolume(saved.manifest or {}).is_declared:
                await make_again(update, saved, sighting, old_claim)
        case BindingState.PARKED:
            await retain(update, saved, sighting.volume, None if _vault_claim_is_going(update) else old_claim)
        case BindingState.UNCLAIMED:
            # As when a chart has created it again. Only a claim of the old name may bind it.
            await retain(update, saved, sighting.volume, old_claim._replace(uid=""))
        case BindingState.LEFT_BY_CLAIM:
            await take_back(update, saved, sighting.volume)
        case BindingState.RESERVED:
            await retain(update, saved, sighting.volume)


async def take_back(update: RecordUpdate, saved: SavedVolume, volume: PersistentVolume) -> None:
    """From a claim that had it for a while, and has gone."""
    saved.used_since_snapshot = True
    saved.returned_to = saved.guarded_until = None
    await update.save()
    await retain(update, saved, volume, custody.old_claim_ref(update.record, saved))
    update.note("VolumeParked", f"Volume {saved.name} is parked again, since the claim that had it has gone")


async def make_again(
    update: RecordUpdate, saved: SavedVolume, sighting: Sighting, ref: ClaimRef
) -> PersistentVolume:
    """A volume that was deleted under Retain leaves its disk behind, and this is the only way back to it."""
    if sighting.volume.name:
        saved.name = other_name(update.record, saved, sighting.volume)
        await update.save()
    return PersistentVolume(await update.client.create(VOLUME, retained_manifest(update.record, saved, ref)))


def other_name(record: Record, saved: SavedVolume, same_name: PersistentVolume) -> str:
    """For a volume whose name has been given to another disk."""
    return f"{names.slug(saved.name, 200)}-{names.digest(record.name, same_name.uid)}"


def retained_manifest(record: Record, saved: SavedVolume, ref: ClaimRef) -> Obj:
    assert saved.manifest
    old, marks = PersistentVolume(saved.manifest), metadata.marks(record, saved)
    meta = {
        "name": saved.name,
        "labels": old.labels | marks["labels"],
        "annotations": old.annotations | marks["annotations"],
    }
    spec = {**old.spec, RECLAIM_POLICY: "Retain", "claimRef": ref.as_patch()}
    return {"metadata": meta, "spec": spec}


def _vault_claim_is_going(update: RecordUpdate) -> bool:
    """Pointing its volume elsewhere before it has gone would leave a ClaimMisbound warning."""
    claim = update.cluster.state.graph.claim(names.VAULT, update.record.name)
    return claim is not None and claim.deleted_at is not None


async def drop_vault_claim(update: RecordUpdate) -> None:
    """Some drivers refuse this while the snapshot exists.

    Nothing depends on it, so it is tried again later.
    """
    claim = update.cluster.state.graph.claim(names.VAULT, update.record.name)
    if claim and not claim.deleted_at:
        with contextlib.suppress(ApiError):
            await update.client.delete(CLAIM, names.VAULT, claim.name, uid=claim.uid)
            if going := await update.client.get(CLAIM, names.VAULT, claim.name):
                update.cluster.view.put_ahead_of_watch(CLAIM, going)
