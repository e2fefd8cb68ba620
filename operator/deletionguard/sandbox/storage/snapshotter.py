"""Stands in for csi-snapshotter: turns VolumeSnapshotContents into calls to the driver."""

import time

from deletionguard.api.resources import SNAPSHOT_CLASS, SNAPSHOT_CONTENT, Obj
from deletionguard.kube.client import Client
from deletionguard.kube.informer import Key, key_of
from deletionguard.sandbox.control import (
    Refused,
    annotations,
    loop_of,
    now,
    set_finalizers,
    status,
    terminating,
    warn,
)
from deletionguard.sandbox.layout import NODE
from deletionguard.sandbox.storage.driver import Driver, Faults, StoredSnapshot
from deletionguard.sandbox.storage.secrets import SNAPSHOTTER_LIST, read_secret, secret_reference
from deletionguard.sandbox.storage.view import (
    BEING_CREATED,
    BEING_DELETED,
    CONTENT_IS_BOUND,
    DELETION_SECRET,
    MANAGED_BY,
    View,
    is_ready,
)


class Snapshotter:
    def __init__(self, client: Client, view: View, driver: Driver) -> None:
        self._client, self._view, self._driver = client, view, driver
        self._queue = loop_of(self._sync)
        self._seen: dict[Key, object] = {}
        self.queues = [self._queue]
        view.listen(SNAPSHOT_CONTENT, self._content_changed)
        view.listen(SNAPSHOT_CLASS, self._class_changed)

    def _content_changed(self, content: Obj) -> None:
        """Our own writes are no reason to try again."""
        key, marks = key_of(content), {**annotations(content), BEING_CREATED: ""}
        asked = (content["metadata"]["uid"], content["spec"], terminating(content), marks, _manager(content))
        if not self._view.get(SNAPSHOT_CONTENT, *key):
            self._seen.pop(key, None)
        elif content["spec"]["driver"] == self._driver.name and self._seen.get(key) != asked:
            self._seen[key] = asked
            self._queue.add(key)

    def _class_changed(self, snapshot_class: Obj) -> None:
        """Editing a class is how a fault is mended."""
        for content in self._view.all(SNAPSHOT_CONTENT):
            if content["spec"].get("volumeSnapshotClassName") == snapshot_class["metadata"]["name"]:
                self._queue.add(key_of(content))

    async def _sync(self, key: Key) -> None:
        content = await self._client.get(SNAPSHOT_CONTENT, *key)
        if not content or not self._is_visible(content):
            return
        if _may_go(content):
            await self._delete(content)
        elif not is_ready(content):
            await self._advance(content)
        elif BEING_CREATED in annotations(content):
            await self._patch(content, {"metadata": {"annotations": {BEING_CREATED: None}}})
            self._queue.add(key)

    def _is_visible(self, content: Obj) -> bool:
        """What lies on one node is served by that node's sidecar, which watches only its own label."""
        if content["spec"]["driver"] != self._driver.name:
            return False
        source = content["spec"]["source"]
        handle = source.get("snapshotHandle") or status(content).get("snapshotHandle")
        stored = (
            self._driver.find_snapshot(handle)
            if handle
            else self._driver.find_volume(source.get("volumeHandle", ""))
        )
        return not (stored and stored.per_node) or _manager(content) == NODE

    async def _delete(self, content: Obj) -> None:
        handle = status(content).get("snapshotHandle")
        if handle and content["spec"]["deletionPolicy"] == "Delete":
            try:
                secret = await read_secret(self._client, _deletion_secret(content))
                self._driver.delete_snapshot(
                    handle, Faults.of(self._class_of(content)), has_secret=bool(secret)
                )
            except Refused as error:
                await warn(self._client, SNAPSHOT_CONTENT, content, "SnapshotDeleteError", str(error))
                raise
        await set_finalizers(self._client, SNAPSHOT_CONTENT, content, remove=[CONTENT_IS_BOUND])

    async def _advance(self, content: Obj) -> None:
        faults = Faults.of(self._class_of(content))
        try:
            snapshot = await self._take_or_find(content, faults)
        except Refused as error:
            if status(content).get("error", {}).get("message") != (message := f"Failed to snapshot: {error}"):
                failure = {"readyToUse": False, "error": {"message": message, "time": now()}}
                await self._patch(content, {"status": failure}, "status")
            raise
        remaining = snapshot.taken_at + faults.delay - time.time()
        report = {
            "snapshotHandle": snapshot.handle,
            "creationTime": int(snapshot.taken_at * 1e9),
            "restoreSize": snapshot.size,
            "readyToUse": remaining <= 0,
            "error": None,
        }
        await self._patch(content, {"status": report}, "status")
        if remaining > 0:
            self._queue.add(key_of(content), after=remaining)

    async def _take_or_find(self, content: Obj, faults: Faults) -> StoredSnapshot:
        spec = content["spec"]
        class_name, volume = spec.get("volumeSnapshotClassName"), spec["source"].get("volumeHandle")
        if (class_name or volume) and not self._class_of(content):
            raise Refused(f'VolumeSnapshotClass "{class_name or ""}" not found')
        if not volume:
            tokens = {"volumesnapshotcontent.name": content["metadata"]["name"]}
            reference = secret_reference(self._class_of(content), SNAPSHOTTER_LIST, tokens)
            secret = await read_secret(self._client, reference)
            return self._driver.list_snapshot(spec["source"]["snapshotHandle"], has_secret=bool(secret))
        await read_secret(self._client, _deletion_secret(content))
        await self._patch(content, {"metadata": {"annotations": {BEING_CREATED: "yes"}}})
        try:
            return await self._driver.create_snapshot(content["metadata"]["uid"], volume, faults)
        finally:
            await self._patch(content, {"metadata": {"annotations": {BEING_CREATED: None}}})

    def _class_of(self, content: Obj) -> Obj | None:
        return self._view.get(SNAPSHOT_CLASS, "", content["spec"].get("volumeSnapshotClassName"))

    async def _patch(self, content: Obj, changes: Obj, sub: str = "") -> None:
        await self._client.patch(SNAPSHOT_CONTENT, None, content["metadata"]["name"], changes, sub=sub)


def _manager(content: Obj) -> str | None:
    labels: dict[str, str] = content["metadata"].get("labels") or {}
    return labels.get(MANAGED_BY)


def _deletion_secret(content: Obj) -> Obj | None:
    """Despite its name, it serves for taking the snapshot too."""
    reference = {part: annotations(content).get(key) for part, key in DELETION_SECRET.items()}
    return reference if all(reference.values()) else None


def _may_go(content: Obj) -> bool:
    """A bound content waits for the mark that only its VolumeSnapshot's deletion sets."""
    if not terminating(content):
        return False
    spec, marks = content["spec"], annotations(content)
    if "snapshotHandle" in spec["source"] and not spec["volumeSnapshotRef"].get("uid"):
        return True
    return BEING_DELETED in marks and BEING_CREATED not in marks
