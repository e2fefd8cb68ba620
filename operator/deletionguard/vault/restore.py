"""Gives a saved claim back: on its own volume while that is parked, else from a snapshot.

It only ever creates claims, so it cannot overwrite data.
"""

from datetime import timedelta

from deletionguard.api import names
from deletionguard.api.record import Restore, SavedClaim, SavedSnapshot, SavedVolume
from deletionguard.api.resources import (
    CLAIM,
    NAMESPACE,
    SNAPSHOT,
    SNAPSHOT_CONTENT,
    STORAGE_CLASS,
    VOLUME,
    Obj,
)
from deletionguard.cluster.case import Case
from deletionguard.decide import claims, messages
from deletionguard.kube.client import ApiError
from deletionguard.vault import snapshots, volumes

RECREATE = "recreate"
_ARRIVAL = timedelta(seconds=30)  # The CREATE that the webhook saw may still be refused after it.


class _Stop(Exception):
    """The restore cannot be done."""


class _Wait(Exception):
    """It cannot be done yet."""


async def advance(case: Case, restore: Restore) -> None:
    try:
        namespace = await case.client.get(NAMESPACE, None, restore.namespace, metadata_only=True)
        meta = namespace["metadata"] if namespace else {}
        if meta.get("uid") != restore.namespace_uid or meta.get("deletionTimestamp"):
            raise _Stop(f"namespace {restore.namespace} has gone")
        await (_from_snapshot if restore.snapshot else _from_volume)(case, restore)
    except _Wait as wait:
        restore.message = str(wait)
        case.look_again(2 if restore.state == "Running" else 60)
    except _Stop as stop:
        await abort(case, restore, str(stop))
    except ApiError as error:
        if error.lacks_right:
            restore.message = f"waiting for a right: {messages.one_line(error.message)}"
            case.look_again(2)
        elif error.status in (400, 403, 422):
            await abort(case, restore, messages.one_line(error.message))
        else:
            raise


async def abort(case: Case, restore: Restore, why: str) -> None:
    if restore.snapshot:
        await drop_source(case, restore)
    elif case.record.status.volume and case.record.status.volume.available:
        await volumes.park(case, case.record.status.volume, take_back=True)
    restore.state, restore.message = "Failed", f"Nothing was restored, and what was saved is intact: {why}"
    case.note("RestoreFailed", restore.message)


def _finish(case: Case, restore: Restore, made: str, message: str) -> None:
    restore.state, restore.message, restore.made = "Done", message, made
    case.note("Restored", message)


async def _from_volume(case: Case, restore: Restore) -> None:
    saved = case.record.status.volume
    if not case.record.status.released_at:
        raise _Wait(_still_held(case))
    if not saved or not saved.available:
        raise _Stop("the claim has no volume to give back")
    volume = await case.client.get(VOLUME, None, saved.name)
    if restore.made and not (volume and _is_in_our_care(case, volume)):
        return _returned(case, restore, saved, restore.made)  # Whatever has become of the claim since.
    if not volume or volume["metadata"].get("deletionTimestamp"):
        raise _Stop(f"volume {saved.name} is being deleted")
    claim = await case.client.get(CLAIM, restore.namespace, restore.name)
    old = bool(claim and claim["metadata"]["uid"] == saved.claim.uid)
    if claim and not old and volumes.bound_to(volume)[2] == claim["metadata"]["uid"]:
        return await _hand_over(case, restore, saved, volume, claim)
    if claim and not old:
        _require_free(restore, claim, claim["spec"].get("volumeName") in (saved.name, None))
    elif restore.id == RECREATE:
        _await_arrival(case, restore)
    if volumes.bound_to(volume) != (restore.namespace, restore.name, ""):
        # With no UID, so that a StatefulSet which makes the claim before we do gets the data too.
        spec = {"claimRef": volumes.claim_ref(restore.namespace, restore.name, None)}
        await case.client.change(VOLUME, volume, {"spec": spec})
    await volumes.drop_vault_claim(case)
    if claim and old:
        raise _Wait(_name_taken(claim))
    if claim is None:
        spec = claims.from_volume(saved.claim.spec, saved.name, saved.size_bytes)
        await _create_claim(case, restore, saved.claim, spec)
    else:
        await volumes.hurry_binding(case, claim)
    raise _Wait(f"waiting for claim {restore.name} to bind to volume {saved.name}")


def _still_held(case: Case) -> str:
    claim = case.cluster.world.graph.by_uid.get(case.record.spec.target.uid)
    pods = messages.some(pod.name for pod in case.cluster.world.graph.pods_mounting(claim)) if claim else ""
    return (
        f"waiting for pod {pods} to stop: its name is taken until then"
        if pods
        else "waiting for the volume to be parked"
    )


async def _hand_over(case: Case, restore: Restore, saved: SavedVolume, volume: Obj, claim: Obj) -> None:
    if claim.get("status", {}).get("phase") != "Bound":
        await volumes.hurry_binding(case, claim)
        raise _Wait(f"waiting for claim {restore.name} to bind to volume {saved.name}")
    await volumes.drop_vault_claim(case)
    await volumes.untouch(case, claim)
    restore.made = claim["metadata"]["uid"]
    await case.save()  # After the next write the volume is its owner's, who may delete it at once.
    if _is_in_our_care(case, volume):
        changes = {"metadata": volumes.unmarked(), "spec": {volumes.POLICY: saved.reclaim_policy}}
        await case.client.change(VOLUME, volume, changes)
    _returned(case, restore, saved, claim["metadata"]["uid"])


def _is_in_our_care(case: Case, volume: Obj) -> bool:
    return bool(volume["metadata"].get("labels", {}).get(names.RECORD_LABEL) == case.record.name)


def _returned(case: Case, restore: Restore, saved: SavedVolume, claim_uid: str) -> None:
    saved.state = "Returned"
    where = f"{restore.namespace}/{restore.name}"
    _finish(case, restore, claim_uid, f"Claim {where} is back on its own volume, {saved.name}")


def _require_free(restore: Restore, claim: Obj, ours: bool) -> None:
    if claim["metadata"].get("deletionTimestamp"):
        raise _Wait(_name_taken(claim))
    if not ours:
        raise _Stop(f"another claim is named {restore.name}; restore under another name with --as")


def _name_taken(claim: Obj) -> str:
    holders = messages.some(claim["metadata"].get("finalizers", ()))
    return f"waiting for the Terminating claim {claim['metadata']['name']} to go; it is held by {holders}"


def _await_arrival(case: Case, restore: Restore) -> None:
    if case.now - restore.at > _ARRIVAL:
        raise _Stop(f"the new claim {restore.name} is not there")
    raise _Wait(f"waiting for the new claim {restore.name}")


async def _create_claim(case: Case, restore: Restore, saved: SavedClaim, spec: Obj) -> Obj:
    same_place = restore.namespace == case.record.spec.target.namespace and restore.name == saved.name
    alive = (case.cluster.world.graph.by_uid.get(each["uid"]) for each in saved.owners if same_place)
    owners = {node.uid for node in alive if node and not node.deleting and node.resource.kind != "Pod"}
    if "volumeName" in spec and not same_place:  # Elsewhere its old source means nothing, or something else.
        spec = {key: value for key, value in spec.items() if key not in ("dataSource", "dataSourceRef")}
    meta = {
        "namespace": restore.namespace,
        "name": restore.name,
        "labels": saved.labels,
        "annotations": {key: value for key, value in saved.annotations.items() if key != names.SET_ASIDE},
        "ownerReferences": [each for each in saved.owners if each["uid"] in owners],
    }
    return await case.client.create(CLAIM, {"metadata": meta, "spec": spec})


def source_name(case: Case, restore: Restore) -> str:
    return claims.restore_source(case.record, restore.id, restore.claim)


async def _from_snapshot(case: Case, restore: Restore) -> None:
    saved = next(each for each in case.record.status.snapshots if each.name == restore.snapshot)
    if restore.as_snapshot:
        snapshot = await _publish(case, restore, saved)
        message = f"VolumeSnapshot {restore.namespace}/{restore.name} is ready"
        return _finish(case, restore, snapshot["metadata"]["uid"], message)
    source = source_name(case, restore)
    claim = await case.client.get(CLAIM, restore.namespace, restore.name)
    if claim is None and restore.state == "AwaitingPod":
        raise _Stop(f"claim {restore.name} was deleted before a pod used it")
    if claim is None and restore.id == RECREATE:
        _await_arrival(case, restore)
    if claim:
        ours = (claim["spec"].get("dataSource") or {}).get("name") == source
        if ours and claim.get("status", {}).get("phase") == "Bound":
            await volumes.untouch(case, claim)
            await drop_source(case, restore)
            return _finish(
                case,
                restore,
                claim["metadata"]["uid"],
                f"Claim {restore.namespace}/{restore.name} is back, from snapshot {saved.name}",
            )
        _require_free(restore, claim, ours)
    snapshot = await _publish(case, restore, saved)
    if claim is None:
        claim = await _create_claim(
            case, restore, saved.claim, claims.from_snapshot(saved.claim.spec, source, saved.size_bytes)
        )
    elif restore.id == RECREATE:
        await volumes.touch(case, claim, snapshot["metadata"]["uid"])  # The provisioner has backed off.
    class_name = claim["spec"].get("storageClassName")
    storage_class = await case.client.get(STORAGE_CLASS, None, class_name) if class_name else None
    if storage_class is None:
        raise _Wait(f"claim {restore.name} needs StorageClass {class_name}, which does not exist")
    if storage_class.get("volumeBindingMode") == "WaitForFirstConsumer":
        restore.state = "AwaitingPod"
        raise _Wait(
            f"Claim {restore.namespace}/{restore.name} is filled from the snapshot when a pod first uses it"
        )
    raise _Wait(f"waiting for the driver to fill claim {restore.name}")


async def _publish(case: Case, restore: Restore, saved: SavedSnapshot) -> Obj:
    """A ready VolumeSnapshot in the new claim's namespace, since a claim can use no other."""
    content_name = source_name(case, restore)
    name = restore.name if restore.as_snapshot else content_name
    labels = {names.RECORD_LABEL: case.record.name}
    content = snapshots.content_for(saved, content_name, restore.namespace, name)
    content["metadata"]["labels"] = labels
    content = await case.client.ensure(SNAPSHOT_CONTENT, content)
    source = {"volumeSnapshotContentName": content_name}
    snapshot = await case.client.ensure(
        SNAPSHOT,
        {
            "metadata": {"namespace": restore.namespace, "name": name, "labels": labels},
            "spec": {"source": source},
        },
    )
    if snapshot["spec"]["source"] != source:
        raise _Stop(f"another VolumeSnapshot is named {name}; choose another name with --as")
    status = snapshot.get("status") or {}
    if status.get("readyToUse") is not True or content["metadata"].get("deletionTimestamp"):
        error = messages.one_line((status.get("error") or {}).get("message", ""))
        raise _Wait(f"waiting for the driver to find snapshot {saved.name}" + (error and f": {error}"))
    return snapshot


async def drop_source(case: Case, restore: Restore) -> None:
    """Under Retain, so the stored snapshot stays."""
    content_name = source_name(case, restore)
    name = restore.name if restore.as_snapshot else content_name
    snapshot = await case.client.get(SNAPSHOT, restore.namespace, name)
    if snapshot and snapshot["spec"]["source"].get("volumeSnapshotContentName") == content_name:
        await case.client.delete(SNAPSHOT, restore.namespace, name, uid=snapshot["metadata"]["uid"])
    if content := await case.client.get(SNAPSHOT_CONTENT, None, content_name):
        await snapshots.remove_content(case, content, "Retain")
