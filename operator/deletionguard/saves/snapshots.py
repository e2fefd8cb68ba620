"""Sees a snapshot become ready, keeps its content, and erases it."""

from datetime import datetime, timedelta

from deletionguard.api import names
from deletionguard.api.record import SavedSnapshot
from deletionguard.api.resources import SNAPSHOT, SNAPSHOT_CONTENT, Obj
from deletionguard.cache import lifecycle
from deletionguard.cache.messages import one_line
from deletionguard.cache.objects import ApiObject
from deletionguard.cache.record_update import RecordUpdate
from deletionguard.cache.times import after
from deletionguard.kube.client import ApiError, Client
from deletionguard.saves import metadata

_UPSTREAM = "snapshot.storage.kubernetes.io"
_CONTENT_FINALIZER = f"{_UPSTREAM}/volumesnapshotcontent-bound-protection"
_MANAGED_BY = f"{_UPSTREAM}/managed-by"
_DELETION_SECRET = f"{_UPSTREAM}/deletion-secret-"
_BEING_DELETED = f"{_UPSTREAM}/volumesnapshot-being-deleted"


def source_claim(update: RecordUpdate, saved: SavedSnapshot) -> str:
    return update.record.name if saved.final else saved.claim.name


def is_ours(update: RecordUpdate, saved: SavedSnapshot, snapshot: Obj) -> bool:
    """A VolumeSnapshot of our name may be of something else."""
    return bool(snapshot["spec"]["source"].get("persistentVolumeClaimName") == source_claim(update, saved))


def is_ready(snapshot_or_content: Obj) -> bool:
    """An absent field is not ready."""
    obj = ApiObject(snapshot_or_content)
    return obj.status.get("readyToUse") is True and not obj.is_terminating


def error_of(snapshot: Obj) -> str:
    return one_line((ApiObject(snapshot).status.get("error") or {}).get("message", ""))


async def _content_of(update: RecordUpdate, snapshot: Obj) -> Obj | None:
    """A tenant can write a snapshot's spec, so the content must name the snapshot in return."""
    uid = snapshot["metadata"]["uid"]
    name = ApiObject(snapshot).status.get("boundVolumeSnapshotContentName") or f"snapcontent-{uid}"
    content = await update.client.get(SNAPSHOT_CONTENT, None, name)
    return content if content and content["spec"]["volumeSnapshotRef"].get("uid") == uid else None


async def retain_if_ready(
    update: RecordUpdate, saved: SavedSnapshot, snapshot: Obj, keep_for: timedelta
) -> bool:
    """If someone has deleted its content, the attempt is given up, and the gate makes another."""
    if not ApiObject(snapshot).status.get("boundVolumeSnapshotContentName"):
        return False
    content = await _content_of(update, snapshot)
    if not content or ApiObject(content).is_terminating:
        lifecycle.move_snapshot(saved, lifecycle.ERASE)
        update.note(
            "SnapshotAbandoned", f"The content of snapshot {saved.name} was deleted; another is taken"
        )
        return False
    if not is_ready(snapshot) or not is_ready(content) or not content["status"].get("snapshotHandle"):
        return False
    ready = saved.model_copy()
    lifecycle.move_snapshot(ready, lifecycle.RETAIN)
    ready.content = content["metadata"]["name"]
    ready.driver = content["spec"]["driver"]
    ready.handle = content["status"]["snapshotHandle"]
    ready.size_bytes = content["status"].get("restoreSize") or 0
    ready.saved_at = update.now
    ready.expires_at = update.now + keep_for
    await _retain(update, ready, content)  # Only after this write does the record call it ready.
    entries = update.record.status.snapshots
    entries[entries.index(saved)] = ready
    update.note("SnapshotReady", f"Snapshot {saved.name} of claim {saved.claim.name} is ready and retained")
    return True


async def _retain(update: RecordUpdate, saved: SavedSnapshot, content: Obj) -> None:
    _remember_driver_metadata(saved, content)
    marks = metadata.marks(update.record, saved)
    if content["spec"]["deletionPolicy"] != "Retain" or not metadata.is_marked(content, marks):
        await update.client.change(
            SNAPSHOT_CONTENT, content, {"metadata": marks, "spec": {"deletionPolicy": "Retain"}}
        )


def _remember_driver_metadata(saved: SavedSnapshot, raw: Obj) -> None:
    content = ApiObject(raw)
    labels = {key: value for key, value in content.labels.items() if key == _MANAGED_BY}
    annotations = {
        key: value for key, value in content.annotations.items() if key.startswith(_DELETION_SECRET)
    }
    saved.content_labels = labels or saved.content_labels
    saved.content_annotations = annotations or saved.content_annotations


def content_for(update: RecordUpdate, saved: SavedSnapshot, name: str, namespace: str, snapshot: str) -> Obj:
    """A pre-provisioned content: another name for the same stored snapshot."""
    content = bare_content(saved, name, namespace, snapshot)
    if update.cluster.view.snapshot_class(
        saved.class_name
    ):  # It may name a Secret. A missing one is an error.
        content["spec"]["volumeSnapshotClassName"] = saved.class_name
    return content


def bare_content(saved: SavedSnapshot, name: str, namespace: str, snapshot: str) -> Obj:
    return {
        "metadata": {
            "name": name,
            "labels": dict(saved.content_labels or {}),
            "annotations": dict(saved.content_annotations or {}),
        },
        "spec": {
            "deletionPolicy": "Retain",
            "driver": saved.driver,
            "source": {"snapshotHandle": saved.handle},
            "sourceVolumeMode": saved.claim.spec.get("volumeMode", "Filesystem"),
            "volumeSnapshotRef": {"namespace": namespace, "name": snapshot},
        },
    }


def as_kept(content: Obj, marks: Obj) -> Obj:
    """Upstream adds its finalizer only to bound contents, and erases no snapshot without it."""
    meta = content["metadata"]
    marked = {part: meta[part] | marks[part] for part in marks}
    return {**content, "metadata": {**meta, **marked, "finalizers": [_CONTENT_FINALIZER]}}


async def keep(update: RecordUpdate, saved: SavedSnapshot) -> Obj:
    """The snapshot's content, on Retain. It is made again if it was deleted."""
    assert saved.content
    content = await update.client.get(SNAPSHOT_CONTENT, None, saved.content)
    if content and handle_of(content) != saved.handle:  # Upstream took a new one under the lost one's name.
        saved.content = f"{saved.name}-kept"
        content = await update.client.get(SNAPSHOT_CONTENT, None, saved.content)
    if content is None:
        made = content_for(update, saved, saved.content, names.VAULT, f"{saved.name}-kept")
        content = await update.client.create(
            SNAPSHOT_CONTENT, as_kept(made, metadata.marks(update.record, saved))
        )
    await _retain(update, saved, content)
    return content


def handle_of(content: Obj) -> str | None:
    handle: str | None = ApiObject(content).status.get("snapshotHandle")
    return handle or content["spec"]["source"].get("snapshotHandle")


async def erase(update: RecordUpdate, saved: SavedSnapshot) -> datetime | None:
    """Done when the content has gone under policy Delete: the driver has then deleted the snapshot."""
    if saved.state == "Ready" and not (await keep(update, saved)).get("status"):
        return after(update.now, 5)  # The driver erases only a content that it has looked at.
    snapshot = await _own_snapshot(update, saved)
    if snapshot and not saved.content and (content := await _content_of(update, snapshot)):
        saved.content = content["metadata"]["name"]
    lifecycle.move_snapshot(saved, lifecycle.ERASE)
    await update.save()
    content = await update.client.get(SNAPSHOT_CONTENT, None, saved.content) if saved.content else None
    if content:
        await remove_content(update, content, "Delete")
    if snapshot and not ApiObject(snapshot).is_terminating:
        await update.client.delete(SNAPSHOT, saved.namespace, saved.name, uid=snapshot["metadata"]["uid"])
    if content or snapshot or await _erase_earlier_attempts(update, saved):
        return after(update.now, 10)
    lifecycle.move_snapshot(saved, lifecycle.CONFIRM_ERASED)
    if saved.saved_at:
        update.note("SnapshotErased", f"Snapshot {saved.name} is gone")
    return None


async def _erase_earlier_attempts(update: RecordUpdate, saved: SavedSnapshot) -> bool:
    """Whether there are any.

    A pass may have retained a content and been cut off before the record said so. If its VolumeSnapshot was
    deleted then, another was taken under the same name.
    """
    found = False
    for content in await contents_of(update.client, update.record.name):
        ref = content["spec"]["volumeSnapshotRef"]
        if (ref["namespace"], ref["name"]) == (saved.namespace, saved.name):
            await remove_content(update, content, "Delete")
            found = True
    return found


async def contents_of(client: Client, record: str) -> list[Obj]:
    """Those with the record's label. A cluster without the snapshot CRDs has none."""
    try:
        return await client.list(SNAPSHOT_CONTENT, labels=f"{names.RECORD_LABEL}={record}")
    except ApiError as error:
        if error.status != 404:
            raise
        return []


async def _own_snapshot(update: RecordUpdate, saved: SavedSnapshot) -> Obj | None:
    snapshot = await update.client.get(SNAPSHOT, saved.namespace, saved.name)
    return snapshot if snapshot and is_ours(update, saved, snapshot) else None


async def remove_content(update: RecordUpdate, raw: Obj, policy: str) -> None:
    """Without the annotation, a content whose snapshot has gone stays on its finalizer for ever."""
    content = ApiObject(raw)
    if content.spec["deletionPolicy"] != policy or _BEING_DELETED not in content.annotations:
        changes: Obj = {
            "metadata": {
                "labels": {names.RECORD_LABEL: update.record.name},
                "annotations": {_BEING_DELETED: "yes", names.SAVED_ANNOTATION: None},
            },
            "spec": {"deletionPolicy": policy},
        }
        if policy == "Delete" and _CONTENT_FINALIZER not in content.finalizers and not content.is_terminating:
            changes["metadata"]["finalizers"] = [
                *content.finalizers,
                _CONTENT_FINALIZER,
            ]  # As on a copied one.
        await update.client.change(SNAPSHOT_CONTENT, raw, changes)
    if not content.is_terminating:
        await update.client.delete(SNAPSHOT_CONTENT, None, content.name, uid=content.uid)
