"""Fills a new claim from a saved snapshot, or makes only a VolumeSnapshot of it."""

from deletionguard.api import names
from deletionguard.api.record import Restore, SavedSnapshot
from deletionguard.api.resources import SNAPSHOT, SNAPSHOT_CONTENT, STORAGE_CLASS
from deletionguard.cache.messages import some
from deletionguard.cache.objects import ApiObject, PersistentVolumeClaim
from deletionguard.cache.record_update import RecordUpdate
from deletionguard.restores import restoring
from deletionguard.restores.coming_back import RECREATE
from deletionguard.restores.restoring import Impossible, NotYet, Restored, RestoreProgress
from deletionguard.saves import binding, claims, reused_directories, snapshots


async def advance(update: RecordUpdate, restore: Restore) -> RestoreProgress:
    saved = next(snapshot for snapshot in update.record.status.snapshots if snapshot.name == restore.snapshot)
    if restore.as_snapshot:
        return await _publish(update, restore, saved)
    claim = await restoring.read_claim(update, restore)
    if filled := _filled_claim(update, restore, claim):
        if claim and claim.uid == filled:
            await binding.untouch(update, claim)
        await drop_source(update, restore)
        return Restored(
            filled, f"Claim {restore.namespace}/{restore.name} is back, from snapshot {saved.name}"
        )
    return _hindrance(update, restore, claim) or await _fill(update, restore, saved, claim)


def _filled_claim(update: RecordUpdate, restore: Restore, claim: PersistentVolumeClaim | None) -> str | None:
    """Its UID. One that was deleted again at once counts only if it was saved in turn, with the data."""
    source = _source_name(update, restore)
    if claim and claim.data_source_name == source and claim.is_bound and not claim.is_terminating:
        return claim.uid
    for later in update.cluster.state.records_of_claim(restore.namespace, restore.name):
        volume = later.status.volume
        had_our_source = (
            volume is not None and (volume.claim.spec.get("dataSource") or {}).get("name") == source
        )
        if had_our_source and later.spec.last_attempt.at > restore.at:
            return later.spec.target.uid
    return None


async def _fill(
    update: RecordUpdate, restore: Restore, saved: SavedSnapshot, claim: PersistentVolumeClaim | None
) -> RestoreProgress:
    storage_class = await _storage_class(update, saved, claim)
    if isinstance(storage_class, Impossible):
        return storage_class
    if claim and claims.requested_bytes(claim.spec) < saved.size_bytes:
        return Impossible(f"claim {claim.name} asks for less than the snapshot's {saved.size_bytes} bytes")
    if going := reused_directories.erasures_in_the_way(update.cluster.state, update.record, restore):
        return NotYet(
            f"waiting until the driver has erased volume {some(going)}, because the new claim may get "
            "the same directory. If that does not end, set that volume's reclaim policy to Retain"
        )
    published = await _publish(update, restore, saved)
    if not isinstance(published, Restored):
        return published
    if claim is None:
        spec = claims.from_snapshot(saved.claim.spec, _source_name(update, restore), saved.size_bytes)
        await restoring.create_claim(
            update, restore, saved.claim, spec | {"storageClassName": storage_class.name}
        )
    elif restore.id == RECREATE:
        await binding.touch(update, claim, published.made)  # The provisioner has backed off.
    if storage_class.raw.get("volumeBindingMode") == "WaitForFirstConsumer":
        message = (
            f"Claim {restore.namespace}/{restore.name} is filled from the snapshot when a pod first uses it"
        )
        return NotYet(message, awaits_pod=True)
    return NotYet(f"waiting for the driver to fill claim {restore.name}")


async def _storage_class(
    update: RecordUpdate, saved: SavedSnapshot, claim: PersistentVolumeClaim | None
) -> ApiObject | Impossible:
    """A claim that exists cannot change its class. One that we make may take another of the driver's."""
    classes = await update.client.list(STORAGE_CLASS)
    asked = claim.storage_class if claim else saved.claim.spec.get("storageClassName")
    name = asked if claim else claims.class_to_restore_with(classes, asked, saved.driver)
    for raw in classes:
        if raw["metadata"]["name"] == name and claims.can_restore(raw, saved.driver):
            return ApiObject(raw)
    lack = f"there is no StorageClass {asked} for it" if asked else "the claim has no StorageClass"
    return Impossible(
        f"only driver {saved.driver} can restore the snapshot, and {lack}. "
        "Create one for that driver, or restore with --as-snapshot and make the claim yourself"
    )


def _source_name(update: RecordUpdate, restore: Restore) -> str:
    return claims.restore_source(update.record, restore)


def _hindrance(
    update: RecordUpdate, restore: Restore, claim: PersistentVolumeClaim | None
) -> RestoreProgress | None:
    if claim is None and restore.state == "AwaitingPod":
        return Impossible(f"claim {restore.name} was deleted before a pod used it")
    if claim is None:
        return restoring.await_new_claim(update, restore)
    if claim.is_terminating:
        return restoring.name_is_held(claim)
    return (
        None if claim.data_source_name == _source_name(update, restore) else restoring.name_is_taken(restore)
    )


async def _publish(update: RecordUpdate, restore: Restore, saved: SavedSnapshot) -> RestoreProgress:
    """Makes a ready VolumeSnapshot in the new claim's namespace, since a claim can use no other."""
    content_name = _source_name(update, restore)
    name = restore.name if restore.as_snapshot else content_name
    labels = {names.RECORD_LABEL: update.record.name}
    content = snapshots.content_for(update, saved, content_name, restore.namespace, name)
    content["metadata"]["labels"] |= labels
    content = await update.client.ensure(SNAPSHOT_CONTENT, content)
    source = {"volumeSnapshotContentName": content_name}
    meta = {"namespace": restore.namespace, "name": name, "labels": labels}
    snapshot = await update.client.ensure(SNAPSHOT, {"metadata": meta, "spec": {"source": source}})
    if snapshot["spec"]["source"] != source:
        return Impossible(f"another VolumeSnapshot is named {name}; choose another name with --as")
    if await _replace_if_deleted(update, ApiObject(content), ApiObject(snapshot)):
        return NotYet(f"the content of VolumeSnapshot {name} was deleted, and is made again")
    if not snapshots.is_ready(snapshot):
        error = snapshots.error_of(snapshot)
        return NotYet(
            f"waiting for the driver to find snapshot {saved.name}" + (f": {error}" if error else "")
        )
    return Restored(snapshot["metadata"]["uid"], f"VolumeSnapshot {restore.namespace}/{name} is ready")


async def _replace_if_deleted(update: RecordUpdate, content: ApiObject, snapshot: ApiObject) -> bool:
    """A deleted content waits for its snapshot to go, and a claim may name that snapshot already.

    So it is let go by itself. Its successor is given the snapshot's UID, since no new binding comes.
    """
    if content.is_terminating:
        await snapshots.remove_content(update, content.raw, "Retain")
        return True
    was_bound = snapshot.status.get("boundVolumeSnapshotContentName") and not snapshot.is_terminating
    if was_bound and not content.spec["volumeSnapshotRef"].get("uid"):
        binding_again = {"spec": {"volumeSnapshotRef": {"uid": snapshot.uid}}}
        await update.client.change(SNAPSHOT_CONTENT, content.raw, binding_again)
    return False


async def drop_source(update: RecordUpdate, restore: Restore) -> None:
    """Under Retain, so the stored snapshot stays."""
    content_name = _source_name(update, restore)
    name = restore.name if restore.as_snapshot else content_name
    snapshot = await update.client.get(SNAPSHOT, restore.namespace, name)
    if snapshot and snapshot["spec"]["source"].get("volumeSnapshotContentName") == content_name:
        await update.client.delete(SNAPSHOT, restore.namespace, name, uid=snapshot["metadata"]["uid"])
    if content := await update.client.get(SNAPSHOT_CONTENT, None, content_name):
        await snapshots.remove_content(update, content, "Retain")
