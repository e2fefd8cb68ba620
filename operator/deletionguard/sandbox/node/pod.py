"""One pod's life on the node, from its volumes to its final deletion."""

import asyncio
import contextlib
import shutil
from collections.abc import Awaitable, Callable
from dataclasses import dataclass

from deletionguard.api.resources import POD, Obj
from deletionguard.kube.client import ApiError, Client
from deletionguard.kube.informer import key_of
from deletionguard.sandbox.control import Refused, log, now, terminating
from deletionguard.sandbox.layout import Layout
from deletionguard.sandbox.node.attachments import Attachments
from deletionguard.sandbox.node.container import Container
from deletionguard.sandbox.node.launch import Launcher
from deletionguard.sandbox.processes import Children

_STRATEGIC = "application/strategic-merge-patch+json"


@dataclass(frozen=True)
class Host:
    client: Client
    layout: Layout
    children: Children
    server: str
    address: str
    attachments: Attachments


class Pod:
    def __init__(self, host: Host, obj: Obj, address: str) -> None:
        self.obj, self.address, self._host = obj, address, host
        self._placement = {"hostIP": host.address, "podIP": address, "startTime": now()}
        self._launcher = Launcher(
            host.client, host.layout, host.server, host.attachments, {**obj, "status": self._placement}
        )
        self._leaving, self._gone, self._dirty = asyncio.Event(), asyncio.Event(), asyncio.Event()
        self._since: dict[tuple[str, bool], str] = {}
        self._initialized = self._finished = self._overdue = False
        self._grace: int = obj["spec"]["terminationGracePeriodSeconds"]
        policy = obj["spec"]["restartPolicy"]
        once = "Never" if policy == "Never" else "OnFailure"
        inits = obj["spec"].get("initContainers", ())
        self.inits = [self._container(spec, spec.get("restartPolicy", once)) for spec in inits]
        self.mains = [self._container(spec, policy) for spec in obj["spec"]["containers"]]

    @property
    def ready(self) -> bool:
        return not self._leaving.is_set() and all(each.ready for each in self.mains)

    def update(self, obj: Obj, *, gone: bool) -> None:
        self.obj = obj
        if not self._leaving.is_set():  # A later deletion by force does not shorten the first grace period.
            self._grace = obj["metadata"].get("deletionGracePeriodSeconds") or self._grace
        if gone:
            self._gone.set()
        if gone or terminating(obj):
            self._leaving.set()
            self._dirty.set()

    async def run(self) -> None:
        await self._until_kubelet_runs()
        async with asyncio.TaskGroup() as tasks:
            reporting = tasks.create_task(self._keep_reporting())
            await self._live()
            await reporting
        meta = self.obj["metadata"]
        self._host.attachments.release(meta["uid"])
        await self._leaving.wait()
        await self._until_kubelet_runs()
        await self._insist(lambda: self._host.client.delete(POD, *key_of(self.obj), uid=meta["uid"], grace=0))
        shutil.rmtree(self._launcher.home, ignore_errors=True)
        await self._gone.wait()

    async def _until_kubelet_runs(self) -> None:
        files = [self._host.layout.kubelet_stop_file(scope) for scope in (None, key_of(self.obj)[0])]
        while any(file.exists() for file in files):
            await asyncio.sleep(0.05)

    def _container(self, spec: Obj, policy: str) -> Container:
        file = self._host.layout.pod_log(*key_of(self.obj), spec["name"])
        return Container(
            spec, policy, self.address, file, self._launcher, self._host.children, self._dirty.set
        )

    async def _live(self) -> None:
        async with asyncio.TaskGroup() as tasks:
            work = tasks.create_task(self._run_containers(tasks))
            leaving = tasks.create_task(self._leaving.wait())
            deadline = self.obj["spec"].get("activeDeadlineSeconds")
            done, _ = await asyncio.wait([work, leaving], timeout=deadline, return_when="FIRST_COMPLETED")
            self._overdue = not done
            await self._until_kubelet_runs()
            work.cancel()
            leaving.cancel()
            await asyncio.gather(*(each.stop(max(self._grace, 1)) for each in (*self.mains, *self.inits)))
        self._finished = True
        self._dirty.set()

    async def _run_containers(self, tasks: asyncio.TaskGroup) -> None:
        """Each container has a task of its own, which outlives this one to see its process end."""
        await self._mount()
        for container in self.inits:
            running = tasks.create_task(container.run())
            if container.restart_policy == "Always":
                await container.started.wait()
                continue
            await asyncio.wait([running])
            if container.exit_code != 0:
                return
        self._initialized = True
        await asyncio.wait([tasks.create_task(container.run()) for container in self.mains])

    async def _mount(self) -> None:
        pause = 0.02
        while True:
            try:
                return await self._launcher.mount()
            except (Refused, ApiError, OSError) as error:
                for container in self.mains:
                    container.wait_for("ContainerCreating", str(error))
            await asyncio.sleep(pause := min(pause * 2, 2))

    async def _keep_reporting(self) -> None:
        final = False
        while not final:
            await self._dirty.wait()
            await asyncio.sleep(0.01)  # Changes come in bursts.
            await self._until_kubelet_runs()
            self._dirty.clear()
            final = self._finished
            await self._insist(self._report)

    async def _report(self) -> None:
        body = {"metadata": {"uid": self.obj["metadata"]["uid"]}, "status": self._status()}
        path = POD.path(*key_of(self.obj), "status")
        await self._host.client.request("PATCH", path, body, content_type=_STRATEGIC)

    async def _insist(self, call: Callable[[], Awaitable[object]]) -> None:
        """Until it works or the pod has gone: the API server may be away, or a webhook may say no."""
        pause = 0.05
        while not self._gone.is_set():
            try:
                await call()
                return
            except ApiError as error:
                if error.status != 404:
                    log.info("pod %s: %s", "/".join(key_of(self.obj)), error)
            pause = min(pause * 2, 5)
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(pause):
                    await self._gone.wait()

    def _status(self) -> Obj:
        holds = {"Initialized": self._initialized, "ContainersReady": self.ready, "Ready": self.ready}
        self._since = {each: self._since.get(each) or now() for each in holds.items()}
        report = {
            **self._placement,
            "phase": self._phase(),
            "conditions": [
                {"type": kind, "status": str(value), "lastTransitionTime": since}
                for (kind, value), since in self._since.items()
            ],
            "initContainerStatuses": [each.status() for each in self.inits],
            "containerStatuses": [each.status() for each in self.mains],
        }
        return report | ({"reason": "DeadlineExceeded"} if self._overdue else {})

    def _phase(self) -> str:
        if self._finished:
            succeeded = not self._overdue and all(each.exit_code == 0 for each in self.mains)
            return "Succeeded" if succeeded else "Failed"
        return "Running" if all(each.log_offsets for each in self.mains) else "Pending"
