"""Stands in for snapshot-controller: binds VolumeSnapshots to contents, and keeps the finalizers."""

from datetime import UTC, datetime
from typing import NoReturn

from deletionguard.api.base import stamp
from deletionguard.api.resources import CLAIM, SNAPSHOT, SNAPSHOT_CLASS, SNAPSHOT_CONTENT, VOLUME, Obj
from deletionguard.kube.client import Client
from deletionguard.kube.informer import Key, key_of
from deletionguard.sandbox.control import (
    Refused,
    annotations,
    finalizers,
    loop_of,
    now,
    reference,
    set_finalizers,
    status,
    terminating,
    warn,
)
from deletionguard.sandbox.layout import NODE
from deletionguard.sandbox.storage.secrets import SNAPSHOTTER, secret_reference
from deletionguard.sandbox.storage.view import (
    BEING_DELETED,
    CLAIM_IS_SOURCE,
    CONTENT_IS_BOUND,
    DEFAULT_CLASS,
    DELETION_SECRET,
    MANAGED_BY,
    SNAPSHOT_IS_BOUND,
    SNAPSHOT_IS_SOURCE,
    View,
    is_ready,
    quantity,
    refers_to,
)

_BOUND_TO = "boundVolumeSnapshotContentName"


class SnapshotController:
    def __init__(self, client: Client, view: View) -> None:
        self._client, self._view = client, view
        self._snapshots, self._contents = loop_of(self._sync), loop_of(self._protect_content)
        self.queues = [self._snapshots, self._contents]
        view.listen(SNAPSHOT, lambda snapshot: self._snapshots.add(key_of(snapshot)))
        view.listen(SNAPSHOT_CONTENT, self._content_changed)

    def _content_changed(self, content: Obj) -> None:
        self._contents.add(key_of(content))
        ref = content["spec"]["volumeSnapshotRef"]
        if ref.get("uid"):  # So a snapshot made before its pre-provisioned content waits out its back-off.
            self._snapshots.add((ref["namespace"], ref["name"]))

    async def _protect_content(self, key: Key) -> None:
        content = self._view.get(SNAPSHOT_CONTENT, *key)
        if content and content["spec"]["volumeSnapshotRef"].get("uid") and not terminating(content):
            await set_finalizers(self._client, SNAPSHOT_CONTENT, content, add=[CONTENT_IS_BOUND])

    async def _sync(self, key: Key) -> None:
        snapshot = await self._client.get(SNAPSHOT, *key)
        if not snapshot:
            return
        content = await self._client.get(SNAPSHOT_CONTENT, None, _content_name(snapshot))
        if terminating(snapshot):
            await self._finish_deletion(snapshot, content)
            return
        snapshot = await self._settle_class(snapshot)
        await self._free_claim(snapshot)
        deletes = content and content["spec"]["deletionPolicy"] == "Delete"
        wanted = [SNAPSHOT_IS_SOURCE, SNAPSHOT_IS_BOUND] if deletes else [SNAPSHOT_IS_SOURCE]
        snapshot = await set_finalizers(self._client, SNAPSHOT, snapshot, add=wanted)
        if content:
            await self._mirror(snapshot, await self._bind(snapshot, content))
        elif _claim_name(snapshot) and not is_ready(snapshot):
            await self._mirror(snapshot, await self._create_content(snapshot))
        else:
            await self._fail(snapshot, "SnapshotContentMissing", "VolumeSnapshotContent is missing")

    async def _settle_class(self, snapshot: Obj) -> Obj:
        """Errors here leave `readyToUse` as it was, which for a new snapshot is absent."""
        if name := snapshot["spec"].get("volumeSnapshotClassName"):
            if not self._view.get(SNAPSHOT_CLASS, "", name):
                message = f'Failed to get snapshot class: "{name}" not found'
                await self._fail(snapshot, "GetSnapshotClassFailed", message, unready=False)
            return snapshot
        if not _claim_name(snapshot):
            return snapshot
        try:
            name = await self._default_class(snapshot)
        except Refused as error:
            message = f"Failed to set default snapshot class: {error}"
            await self._fail(snapshot, "SetDefaultSnapshotClassFailed", message, unready=False)
        return await self._client.change(SNAPSHOT, snapshot, {"spec": {"volumeSnapshotClassName": name}})

    async def _default_class(self, snapshot: Obj) -> str:
        driver = (await self._volume_of(self._claim_of(snapshot)))["spec"]["csi"]["driver"]
        names: list[str] = [
            each["metadata"]["name"]
            for each in self._view.all(SNAPSHOT_CLASS)
            if each["driver"] == driver and annotations(each).get(DEFAULT_CLASS) == "true"
        ]
        if len(names) != 1:
            raise Refused(f"{driver} has {len(names)} default snapshot classes")
        return names[0]

    def _claim_of(self, snapshot: Obj) -> Obj:
        claim = self._view.get(CLAIM, snapshot["metadata"]["namespace"], _claim_name(snapshot))
        if not claim:
            raise Refused(f"claim {_claim_name(snapshot)} not found")
        return claim

    async def _volume_of(self, claim: Obj) -> Obj:
        name = claim["metadata"]["name"]
        if status(claim).get("phase") != "Bound":
            raise Refused(f"claim {name} is not yet bound")
        volume = await self._client.get(VOLUME, None, claim["spec"]["volumeName"])
        if not volume or not refers_to(volume["spec"].get("claimRef") or {}, claim):
            raise Refused(f"the volume of claim {name} is not bound to it")
        if "csi" not in volume["spec"]:
            raise Refused(f"the volume of claim {name} is not a CSI volume")
        return volume

    async def _create_content(self, snapshot: Obj) -> Obj:
        name = snapshot["spec"]["volumeSnapshotClassName"]
        if not (snapshot_class := self._view.get(SNAPSHOT_CLASS, "", name)):
            raise Refused(f"snapshot class {name} has gone")
        try:
            claim = self._claim_of(snapshot)
            if terminating(claim) and CLAIM_IS_SOURCE not in finalizers(claim):
                raise Refused("cannot add finalizer on claim because it is being deleted")
            await set_finalizers(self._client, CLAIM, claim, add=[CLAIM_IS_SOURCE])
            volume = await self._volume_of(claim)
            meta = _content_metadata(snapshot, snapshot_class, volume)
        except Refused as error:
            message = f"Failed to create snapshot content: {error}"
            await self._fail(snapshot, "SnapshotContentCreationFailed", message)
        spec = {
            "driver": snapshot_class["driver"],
            "deletionPolicy": snapshot_class["deletionPolicy"],
            "volumeSnapshotClassName": name,
            "volumeSnapshotRef": reference(SNAPSHOT, snapshot),
            "source": {"volumeHandle": volume["spec"]["csi"]["volumeHandle"]},
            "sourceVolumeMode": volume["spec"].get("volumeMode"),
        }
        return await self._client.create(SNAPSHOT_CONTENT, {"metadata": meta, "spec": spec})

    async def _bind(self, snapshot: Obj, content: Obj) -> Obj:
        ref, uid = content["spec"]["volumeSnapshotRef"], snapshot["metadata"]["uid"]
        if bool(_claim_name(snapshot)) != ("volumeHandle" in content["spec"]["source"]):
            message = "one of the snapshot and its content is pre-provisioned, and the other is not"
            await self._fail(snapshot, "SnapshotContentMismatch", message)
        if not refers_to({**ref, "uid": ref.get("uid") or uid}, snapshot):
            message = f"VolumeSnapshotContent {content['metadata']['name']} is bound to a different snapshot"
            await self._fail(snapshot, "SnapshotContentMisbound", message)
        if ref.get("uid"):
            return content
        spec: Obj = {"volumeSnapshotRef": {"uid": uid}}
        if name := snapshot["spec"].get("volumeSnapshotClassName"):
            spec["volumeSnapshotClassName"] = name
        return await self._client.change(SNAPSHOT_CONTENT, content, {"spec": spec})

    async def _mirror(self, snapshot: Obj, content: Obj) -> None:
        if is_ready(snapshot):
            return
        theirs = status(content)
        ours = {_BOUND_TO: content["metadata"]["name"], "readyToUse": is_ready(content)}
        ours["error"] = theirs.get("error")
        if "creationTime" in theirs:
            ours["creationTime"] = stamp(datetime.fromtimestamp(theirs["creationTime"] / 1e9, UTC))
        if "restoreSize" in theirs:
            ours["restoreSize"] = quantity(theirs["restoreSize"])
        if any(status(snapshot).get(key) != value for key, value in ours.items()):
            await self._client.change(SNAPSHOT, snapshot, {"status": ours}, sub="status")

    async def _free_claim(self, snapshot: Obj) -> None:
        """A claim is held while any snapshot of it is unready, a failed one included."""
        namespace, name = snapshot["metadata"]["namespace"], _claim_name(snapshot)
        if not name or not (is_ready(snapshot) or terminating(snapshot)):
            return
        others = (each for each in self._view.all(SNAPSHOT, namespace) if key_of(each) != key_of(snapshot))
        if any(_claim_name(each) == name and not (is_ready(each) or terminating(each)) for each in others):
            return
        if claim := await self._client.get(CLAIM, namespace, name):
            await set_finalizers(self._client, CLAIM, claim, remove=[CLAIM_IS_SOURCE])

    async def _finish_deletion(self, snapshot: Obj, content: Obj | None) -> None:
        done = {SNAPSHOT_IS_SOURCE, SNAPSHOT_IS_BOUND}
        if done.isdisjoint(finalizers(snapshot)):
            return
        if content and refers_to(content["spec"]["volumeSnapshotRef"], snapshot):
            if self._view.is_being_restored(*key_of(snapshot)):
                raise Refused("a claim is being restored from it")
            name, mark = content["metadata"]["name"], {"metadata": {"annotations": {BEING_DELETED: "yes"}}}
            await self._client.patch(SNAPSHOT_CONTENT, None, name, mark)
            if content["spec"]["deletionPolicy"] == "Delete":
                await self._client.delete(SNAPSHOT_CONTENT, None, name)
                done.remove(SNAPSHOT_IS_BOUND)  # That one goes when the content has gone.
        await self._free_claim(snapshot)
        await set_finalizers(self._client, SNAPSHOT, snapshot, remove=done)

    async def _fail(self, snapshot: Obj, reason: str, message: str, *, unready: bool = True) -> NoReturn:
        if status(snapshot).get("error", {}).get("message") != message:
            report = {"error": {"message": message, "time": now()}} | (
                {"readyToUse": False} if unready else {}
            )
            await self._client.change(SNAPSHOT, snapshot, {"status": report}, sub="status")
            await warn(self._client, SNAPSHOT, snapshot, reason, message)
        raise Refused(message)


def _claim_name(snapshot: Obj) -> str | None:
    name: str | None = snapshot["spec"]["source"].get("persistentVolumeClaimName")
    return name


def _content_metadata(snapshot: Obj, snapshot_class: Obj, volume: Obj) -> Obj:
    meta: Obj = {"name": _content_name(snapshot)}
    tokens = {
        "volumesnapshot.namespace": snapshot["metadata"]["namespace"],
        "volumesnapshot.name": snapshot["metadata"]["name"],
        "volumesnapshotcontent.name": meta["name"],
    }
    if secret := secret_reference(snapshot_class, SNAPSHOTTER, tokens):
        meta["annotations"] = {key: secret[part] for part, key in DELETION_SECRET.items()}
    if volume["spec"].get("nodeAffinity"):
        meta["labels"] = {MANAGED_BY: NODE}
    return meta


def _content_name(snapshot: Obj) -> str:
    given = snapshot["spec"]["source"].get("volumeSnapshotContentName")
    return str(given or f"snapcontent-{snapshot['metadata']['uid']}")
