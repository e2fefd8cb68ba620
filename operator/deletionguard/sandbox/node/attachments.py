"""Stands in for the attach/detach controller and csi-attacher.

A VolumeAttachment stands from before a pod's volume is mounted until the pod's processes have ended,
whatever has become of the Pod object. A driver with `attachRequired: false` gets none.
"""

import hashlib

from deletionguard.api.resources import ATTACHMENT, Obj
from deletionguard.kube.client import Client
from deletionguard.kube.informer import Cache, Key
from deletionguard.sandbox.control import CSI_DRIVER, Refused, loop_of, status
from deletionguard.sandbox.layout import NODE


class Attachments:
    def __init__(self, client: Client) -> None:
        self._client = client
        self._drivers = Cache(client, CSI_DRIVER)
        self._attachments = Cache(client, ATTACHMENT, self._attachment_changed)
        self._wanted: dict[str, dict[str, Obj]] = {}  # By the pod's UID, then by the attachment's name.
        self.caches = [self._drivers, self._attachments]
        self.queue = loop_of(self._sync)

    def require(self, pod_uid: str, volume: Obj) -> None:
        """Asks for the volume to be attached, and raises Refused until it is."""
        csi = volume["spec"]["csi"]
        driver = self._drivers.get("", csi["driver"])
        if driver and not driver["spec"]["attachRequired"]:
            return
        attachment = _attachment(volume)
        name = attachment["metadata"]["name"]
        self._wanted.setdefault(pod_uid, {})[name] = attachment
        if not status(self._attachments.get("", name) or {}).get("attached"):
            self.queue.add(("", name))
            raise Refused(f"volume {volume['metadata']['name']} is not attached yet")

    def release(self, pod_uid: str) -> None:
        for name in self._wanted.pop(pod_uid, ()):
            self.queue.add(("", name))

    def _attachment_changed(self, attachment: Obj) -> None:
        if attachment["spec"]["nodeName"] == NODE:
            self.queue.add(("", attachment["metadata"]["name"]))

    async def _sync(self, key: Key) -> None:
        name = key[1]
        wanted = next((of_pod[name] for of_pod in self._wanted.values() if name in of_pod), None)
        if wanted is None:
            await self._client.delete(ATTACHMENT, None, name)
        elif not status(await self._client.ensure(ATTACHMENT, wanted)).get("attached"):
            await self._client.patch(ATTACHMENT, None, name, {"status": {"attached": True}}, sub="status")


def _attachment(volume: Obj) -> Obj:
    csi = volume["spec"]["csi"]
    digest = hashlib.sha256(f"{csi['volumeHandle']}{csi['driver']}{NODE}".encode()).hexdigest()
    source = {"persistentVolumeName": volume["metadata"]["name"]}
    return {
        "metadata": {"name": f"csi-{digest}"},
        "spec": {"attacher": csi["driver"], "nodeName": NODE, "source": source},
    }
