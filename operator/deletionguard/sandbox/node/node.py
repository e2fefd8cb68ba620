"""Puts the node stand-in together, and gives each pod that is bound to it a life."""

import asyncio

from deletionguard.api.resources import POD, SERVICE, Obj
from deletionguard.kube.client import Client
from deletionguard.kube.informer import Cache, key_of
from deletionguard.sandbox.control import NODE_KIND, Loops, log, now
from deletionguard.sandbox.layout import NODE, Layout, Settings
from deletionguard.sandbox.node.attachments import Attachments
from deletionguard.sandbox.node.logs import serving_logs
from deletionguard.sandbox.node.network import KUBELET_PORT, Addresses, Router
from deletionguard.sandbox.node.pod import Host, Pod
from deletionguard.sandbox.node.scheduler import Scheduler
from deletionguard.sandbox.processes import Children
from deletionguard.sandbox.servers import EGRESS_SOCKET

_LABELS = {"kubernetes.io/hostname": NODE, "kubernetes.io/os": "linux", "kubernetes.io/arch": "amd64"}


class Node:
    def __init__(self, client: Client, layout: Layout, settings: Settings, children: Children) -> None:
        self._addresses = Addresses()
        self._host = Host(
            client, layout, children, settings.server, self._addresses.node, Attachments(client)
        )
        self._bound = Cache(client, POD, self._pod_changed, fields=f"spec.nodeName={NODE}")
        self._pods: dict[str, Pod] = {}
        self._tasks = asyncio.TaskGroup()

    async def register(self) -> None:
        status = {
            "addresses": [{"type": "InternalIP", "address": self._addresses.node}],
            "daemonEndpoints": {"kubeletEndpoint": {"Port": KUBELET_PORT}},
            "conditions": [{"type": "Ready", "status": "True", "lastTransitionTime": now()}],
            "nodeInfo": {"kubeletVersion": "stand-in"},
        }
        await self._host.client.create(
            NODE_KIND, {"metadata": {"name": NODE, "labels": _LABELS}, "status": status}
        )

    async def run(self, loops: Loops) -> None:
        scheduler, services = Scheduler(self._host.client), Cache(self._host.client, SERVICE)
        router = Router(self._addresses.node, services.objects.values, self._pods.values)
        server = await asyncio.start_unix_server(router.serve, EGRESS_SOCKET)
        attachments = self._host.attachments
        caches = [self._bound, services, *scheduler.caches, *attachments.caches]
        try:
            async with serving_logs(self._pods.values), self._tasks:
                await loops.run(caches, [scheduler.queue, attachments.queue])
        finally:
            server.close()

    def _pod_changed(self, obj: Obj) -> None:
        uid, gone = obj["metadata"]["uid"], self._bound.get(*key_of(obj)) is None
        for other, pod in self._pods.items():
            if other != uid and key_of(pod.obj) == key_of(obj):  # Replaced while the watch was broken.
                pod.update(pod.obj, gone=True)
        if uid not in self._pods and not gone:
            address = self._addresses.take({pod.address for pod in self._pods.values()})
            self._pods[uid] = Pod(self._host, obj, address)
            self._tasks.create_task(self._run_pod(uid))
        if uid in self._pods:
            self._pods[uid].update(obj, gone=gone)

    async def _run_pod(self, uid: str) -> None:
        try:
            await self._pods[uid].run()
        except Exception:  # One odd pod must not end the sandbox. It stays listed, so it is not run again.
            log.exception("pod %s", "/".join(key_of(self._pods[uid].obj)))
        else:
            del self._pods[uid]
