"""Follows a snapshot until it is ready, keeps its content, and erases it."""

from datetime import timedelta

from deletionguard.api import names
from deletionguard.api.record import SavedSnapshot
from deletionguard.api.resources import SNAPSHOT, SNAPSHOT_CONTENT, Obj
from deletionguard.cluster.case import Case
from deletionguard.vault import metadata

_UPSTREAM = "snapshot.storage.kubernetes.io"
_CONTENT_FINALIZER = f"{_UPSTREAM}/volumesnapshotcontent-bound-protection"
_BEING_DELETED = f"{_UPSTREAM}/volumesnapshot-being-deleted"


class NotOurs(Exception):
    """The VolumeSnapshot of our name is of something else."""


def source_claim(case: Case, saved: SavedSnapshot) -> str:
    return case.record.name if saved.final else saved.claim.name


async def _content_of(case: Case, snapshot: Obj) -> Obj | None:
    """A tenant can write a snapshot's spec, so the content must name the snapshot in return."""
    uid = snapshot["metadata"]["uid"]
    name = (snapshot.get("status") or {}).get("boundVolumeSnapshotContentName") or f"snapcontent-{uid}"
    content = await case.client.get(SNAPSHOT_CONTENT, None, name)
    return content if content and content["spec"]["volumeSnapshotRef"].get("uid") == uid else None


def _is_ours(case: Case, saved: SavedSnapshot, snapshot: Obj) -> bool:
    return bool(snapshot["spec"]["source"].get("persistentVolumeClaimName") == source_claim(case, saved))


async def retain_if_ready(case: Case, saved: SavedSnapshot, snapshot: Obj, keep: timedelta) -> bool:
    if not _is_ours(case, saved, snapshot):
        raise NotOurs(f"VolumeSnapshot {saved.namespace}/{saved.name} is not of this claim")
    if (snapshot.get("status") or {}).get("readyToUse") is not True or _is_going(snapshot):
        return False
    content = await _content_of(case, snapshot)
    status = (content or {}).get("status") or {}
    if (
        not content
        or _is_going(content)
        or status.get("readyToUse") is not True
        or not status.get("snapshotHandle")
    ):
        return False
    ready = saved.model_copy(
        update={
            "state": "Ready",
            "content": content["metadata"]["name"],
            "driver": content["spec"]["driver"],
            "handle": status["snapshotHandle"],
            "size_bytes": status.get("restoreSize") or 0,
            "saved_at": case.now,
            "expires_at": case.now + keep,
        }
    )
    await _retain(case, ready, content)
    snapshots = case.record.status.snapshots
    snapshots[snapshots.index(saved)] = ready
    case.note("SnapshotReady", f"Snapshot {saved.name} of claim {saved.claim.name} is ready and retained")
    return True


def _is_going(obj: Obj) -> bool:
    return bool(obj["metadata"].get("deletionTimestamp"))


async def _retain(case: Case, saved: SavedSnapshot, content: Obj) -> None:
    marks = metadata.marks(case.record, saved)
    if content["spec"]["deletionPolicy"] != "Retain" or not metadata.is_marked(content, marks):
        await case.client.change(
            SNAPSHOT_CONTENT, content, {"metadata": marks, "spec": {"deletionPolicy": "Retain"}}
        )


def content_for(saved: SavedSnapshot, name: str, namespace: str, snapshot: str) -> Obj:
    """A pre-provisioned content: another name for the same stored snapshot."""
    return {
        "metadata": {"name": name},
        "spec": {
            "deletionPolicy": "Retain",
            "driver": saved.driver,
            "source": {"snapshotHandle": saved.handle},
            "sourceVolumeMode": saved.claim.spec.get("volumeMode", "Filesystem"),
            "volumeSnapshotRef": {"namespace": namespace, "name": snapshot},
        },
    }


async def keep(case: Case, saved: SavedSnapshot) -> bool:
    """Makes the content again if it was deleted. True if the driver has said that the snapshot is there."""
    assert saved.content
    content = await case.client.get(SNAPSHOT_CONTENT, None, saved.content)
    if content and _handle_of(content) != saved.handle:  # Upstream took a new one under the lost one's name.
        saved.content = f"{saved.name}-kept"
        content = await case.client.get(SNAPSHOT_CONTENT, None, saved.content)
    if content is None:
        made = content_for(saved, saved.content, names.VAULT, f"{saved.name}-kept")
        # Upstream adds its finalizer only to bound contents, and erases no snapshot without it.
        made["metadata"] |= {**metadata.marks(case.record, saved), "finalizers": [_CONTENT_FINALIZER]}
        content = await case.client.create(SNAPSHOT_CONTENT, made)
    await _retain(case, saved, content)
    return (content.get("status") or {}).get("readyToUse") is True


def _handle_of(content: Obj) -> str | None:
    handle: str | None = (content.get("status") or {}).get("snapshotHandle")
    return handle or content["spec"]["source"].get("snapshotHandle")


async def erase(case: Case, saved: SavedSnapshot) -> None:
    """Done when the content has gone under policy Delete: the driver has then deleted the snapshot."""
    if saved.state == "Ready" and not await keep(case, saved) and await _awaits_driver(case, saved):
        return case.look_again(5)
    snapshot = await case.client.get(SNAPSHOT, saved.namespace, saved.name)
    if snapshot and not _is_ours(case, saved, snapshot):
        snapshot = None
    if snapshot and not saved.content and (content := await _content_of(case, snapshot)):
        saved.content = content["metadata"]["name"]
    saved.state = "Erasing"
    await case.save()
    content = await case.client.get(SNAPSHOT_CONTENT, None, saved.content) if saved.content else None
    if content:
        await remove_content(case, content, "Delete")
    if snapshot and not _is_going(snapshot):
        await case.client.delete(SNAPSHOT, saved.namespace, saved.name, uid=snapshot["metadata"]["uid"])
    if content or snapshot:
        return case.look_again(10)
    saved.state = "Gone"
    if saved.saved_at:
        case.note("SnapshotErased", f"Snapshot {saved.name} is gone")
    return None


async def _awaits_driver(case: Case, saved: SavedSnapshot) -> bool:
    content = await case.client.get(SNAPSHOT_CONTENT, None, saved.content or "")
    return not (content or {}).get("status")


async def remove_content(case: Case, content: Obj, policy: str) -> None:
    """Without the annotation, a content whose snapshot has gone stays on its finalizer for ever."""
    meta = content["metadata"]
    if content["spec"]["deletionPolicy"] != policy or _BEING_DELETED not in (meta.get("annotations") or {}):
        changes = {
            "metadata": {
                "labels": {names.RECORD_LABEL: case.record.name},
                "annotations": {_BEING_DELETED: "yes", names.SAVED_ANNOTATION: None},
            },
            "spec": {"deletionPolicy": policy},
        }
        await case.client.change(SNAPSHOT_CONTENT, content, changes)
    if not _is_going(content):
        await case.client.delete(SNAPSHOT_CONTENT, None, meta["name"], uid=meta["uid"])
