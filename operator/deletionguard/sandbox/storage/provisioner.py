"""Stands in for csi-provisioner: makes a volume for a claim, and deletes one that is released."""

import asyncio

from deletionguard.api.resources import (
    ATTACHMENT,
    CLAIM,
    SNAPSHOT,
    SNAPSHOT_CONTENT,
    STORAGE_CLASS,
    VOLUME,
    Obj,
)
from deletionguard.api.storage import to_bytes
from deletionguard.kube.client import Client
from deletionguard.kube.informer import Key, key_of
from deletionguard.sandbox.control import (
    Refused,
    annotations,
    finalizers,
    loop_of,
    reference,
    set_finalizers,
    status,
    terminating,
    warn,
)
from deletionguard.sandbox.layout import NODE
from deletionguard.sandbox.storage.driver import SERVER, SHARE, Driver, Faults, StoredVolume
from deletionguard.sandbox.storage.secrets import VOLUME_SECRETS, fill_in, secret_reference
from deletionguard.sandbox.storage.view import (
    ALLOW_MODE_CHANGE,
    View,
    is_ready,
    quantity,
    refers_to,
    source_snapshot,
)

_RECLAIMS = "external-provisioner.volume.kubernetes.io/finalizer"
_RESTORING = "provisioner.storage.kubernetes.io/volumesnapshot-as-source-protection"
_PROVISIONED_BY = "pv.kubernetes.io/provisioned-by"
_SWEEP_SECONDS = 300


class Provisioner:
    def __init__(self, client: Client, view: View, driver: Driver) -> None:
        self._client, self._view, self._driver = client, view, driver
        claims, volumes = loop_of(self._sync_claim), loop_of(self._sync_volume)
        self._sweeps = loop_of(self._sweep)
        self.queues = [claims, volumes, self._sweeps]
        # Like upstream it does not watch snapshots: a claim that came too early waits out its back-off.
        view.listen(CLAIM, lambda claim: claims.add(key_of(claim)))
        view.listen(VOLUME, lambda volume: volumes.add(key_of(volume)))
        view.listen(ATTACHMENT, lambda attachment: volumes.add(("", _attached_volume(attachment))))

    async def _sync_claim(self, key: Key) -> None:
        if not self._class_to_provision(self._view.get(CLAIM, *key)):
            return
        claim = await self._client.get(CLAIM, *key)
        storage_class = self._class_to_provision(claim)
        if not claim or not storage_class or await self._client.get(VOLUME, None, _volume_name(claim)):
            return
        try:
            await self._provision(claim, storage_class)
        except Refused as error:
            await warn(self._client, CLAIM, claim, "ProvisioningFailed", str(error))
            raise

    def _class_to_provision(self, claim: Obj | None) -> Obj | None:
        if not claim or claim["spec"].get("volumeName"):
            return None
        if annotations(claim).get("volume.kubernetes.io/storage-provisioner") != self._driver.name:
            return None  # The volume controller adds it, and under late binding not before a node is chosen.
        name = claim["spec"].get("storageClassName")
        if found := self._view.get(STORAGE_CLASS, "", name):
            return found
        raise Refused(f"there is no StorageClass {name}")

    async def _provision(self, claim: Obj, storage_class: Obj) -> None:
        spec, faults = claim["spec"], Faults.of(storage_class)
        namespace, source = claim["metadata"]["namespace"], source_snapshot(claim)
        if spec.get("selector"):
            raise Refused("a claim with a selector cannot be provisioned")
        if (spec.get("dataSource") or spec.get("dataSourceRef")) and not source:
            raise Refused("the storage stand-in fills a volume only from a VolumeSnapshot")
        csi = _csi_settings(claim, storage_class)
        origin = await self._hold_source(claim, source) if source else None
        await asyncio.sleep(faults.delay)
        subdir = csi.get("volumeAttributes", {}).get("subdir")
        stored = await self._driver.create_volume(
            _volume_name(claim), _size(claim), faults, source=origin, subdir=subdir
        )
        if source and (snapshot := await self._client.get(SNAPSHOT, namespace, source)):
            await set_finalizers(self._client, SNAPSHOT, snapshot, remove=[_RESTORING])
        await self._client.create(VOLUME, _volume(claim, storage_class, stored, csi))

    async def _hold_source(self, claim: Obj, name: str) -> str:
        namespace = claim["metadata"]["namespace"]
        snapshot = await self._client.get(SNAPSHOT, namespace, name)
        if not snapshot:
            raise Refused(f"snapshot {name} not found")
        if terminating(snapshot) and _RESTORING not in finalizers(snapshot):
            raise Refused(f"snapshot {name} is being deleted")
        bound = status(snapshot).get("boundVolumeSnapshotContentName")
        content = await self._client.get(SNAPSHOT_CONTENT, None, bound) if bound else None
        if not content or not refers_to(content["spec"]["volumeSnapshotRef"], snapshot):
            raise Refused(f"snapshot {name} is not bound")
        if content["spec"]["driver"] != self._driver.name:
            raise Refused(f"snapshot {name} belongs to another driver")
        _check_fit(claim, snapshot, content)
        await set_finalizers(self._client, SNAPSHOT, snapshot, add=[_RESTORING])
        self._sweeps.add((namespace, name), after=_SWEEP_SECONDS)
        return str(content["status"]["snapshotHandle"])

    async def _sweep(self, key: Key) -> None:
        """Frees a snapshot whose restore failed and was given up."""
        if self._view.is_being_restored(*key):
            self._sweeps.add(key, after=_SWEEP_SECONDS)
        elif snapshot := self._view.get(SNAPSHOT, *key):
            await set_finalizers(self._client, SNAPSHOT, snapshot, remove=[_RESTORING])

    async def _sync_volume(self, key: Key) -> None:
        volume = self._view.get(VOLUME, *key)
        if not volume or "csi" not in volume["spec"]:
            return
        if annotations(volume).get(_PROVISIONED_BY, volume["spec"]["csi"]["driver"]) != self._driver.name:
            return
        phase = status(volume).get("phase")
        if volume["spec"]["persistentVolumeReclaimPolicy"] != "Delete":
            await set_finalizers(self._client, VOLUME, volume, remove=[_RECLAIMS])
        elif phase == "Bound" and not terminating(volume):
            await set_finalizers(self._client, VOLUME, volume, add=[_RECLAIMS])
        elif phase == "Released" and (_RECLAIMS in finalizers(volume) or not terminating(volume)):
            await self._reclaim(volume)

    async def _reclaim(self, volume: Obj) -> None:
        """The disk goes first: no finalizer or webhook on the PersistentVolume can save it."""
        name, spec = volume["metadata"]["name"], volume["spec"]
        faults = Faults.of(self._view.get(STORAGE_CLASS, "", spec.get("storageClassName")))
        try:
            for attachment in self._view.all(ATTACHMENT):
                if _attached_volume(attachment) == name:
                    node = attachment["spec"]["nodeName"]
                    raise Refused(f"persistentvolume {name} is still attached to node {node}")
            self._driver.delete_volume(spec["csi"]["volumeHandle"], faults)
        except Refused as error:
            await warn(self._client, VOLUME, volume, "VolumeFailedDelete", str(error))
            raise
        await self._client.delete(VOLUME, None, name, uid=volume["metadata"]["uid"])
        if left := await self._client.get(VOLUME, None, name):
            await set_finalizers(self._client, VOLUME, left, remove=[_RECLAIMS])


def _check_fit(claim: Obj, snapshot: Obj, content: Obj) -> None:
    name, least = snapshot["metadata"]["name"], to_bytes(status(snapshot).get("restoreSize"))
    mode = claim["spec"].get("volumeMode")
    if not is_ready(snapshot) or not status(content).get("snapshotHandle"):
        raise Refused(f"snapshot {name} is not Ready")
    if _size(claim) < least:
        raise Refused(f"the requested {_size(claim)} bytes are less than the size {least} of snapshot {name}")
    if content["spec"].get("sourceVolumeMode", mode) != mode and (
        annotations(content).get(ALLOW_MODE_CHANGE) != "true"
    ):
        raise Refused(f"snapshot {name} is of another volume mode")


def _size(claim: Obj) -> int:
    return to_bytes(claim["spec"]["resources"]["requests"]["storage"])


def _volume_name(claim: Obj) -> str:
    return f"pvc-{claim['metadata']['uid']}"


def _attached_volume(attachment: Obj) -> str:
    return str(attachment["spec"]["source"].get("persistentVolumeName", ""))


def _csi_settings(claim: Obj, storage_class: Obj) -> Obj:
    """What the class's templates make of this claim: its Secrets, and its directory on the share."""
    namespace, name = key_of(claim)
    tokens = {"pvc.namespace": namespace, "pvc.name": name, "pv.name": _volume_name(claim)}
    csi: Obj = {field: secret_reference(storage_class, use, tokens) for use, field in VOLUME_SECRETS.items()}
    if template := (storage_class.get("parameters") or {}).get("subDir"):
        subdir = fill_in(template, {key.replace(".", ".metadata."): value for key, value in tokens.items()})
        csi["volumeAttributes"] = {"server": SERVER, "share": SHARE, "subdir": subdir}
    return csi


def _volume(claim: Obj, storage_class: Obj, stored: StoredVolume, csi: Obj) -> Obj:
    policy, requested = storage_class["reclaimPolicy"], claim["spec"]["resources"]["requests"]["storage"]
    on_node = {"matchExpressions": [{"key": "kubernetes.io/hostname", "operator": "In", "values": [NODE]}]}
    return {
        "metadata": {
            "name": _volume_name(claim),
            "annotations": {_PROVISIONED_BY: stored.driver},
            "finalizers": [_RECLAIMS] if policy == "Delete" else [],
        },
        "spec": {
            "accessModes": claim["spec"]["accessModes"],
            "volumeMode": claim["spec"].get("volumeMode"),
            "capacity": {"storage": requested if stored.size == _size(claim) else quantity(stored.size)},
            "claimRef": reference(CLAIM, claim),
            "storageClassName": storage_class["metadata"]["name"],
            "mountOptions": storage_class.get("mountOptions"),
            "persistentVolumeReclaimPolicy": policy,
            "nodeAffinity": {"required": {"nodeSelectorTerms": [on_node]}} if stored.per_node else None,
            "csi": {"driver": stored.driver, "volumeHandle": stored.handle, **csi},
        },
    }
