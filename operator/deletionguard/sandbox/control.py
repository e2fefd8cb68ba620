"""What the stand-ins' control loops share."""

import asyncio
import logging
import os
import time
from collections.abc import Awaitable, Callable, Collection, Iterable
from datetime import UTC, datetime
from pathlib import Path

from deletionguard.api.base import stamp
from deletionguard.api.resources import EVENT, Obj, Resource
from deletionguard.kube.client import ApiError, Client
from deletionguard.kube.informer import Cache, Key
from deletionguard.kube.queue import Priority, WorkQueue

CSI_DRIVER = Resource("storage.k8s.io/v1", "CSIDriver", "csidrivers", False)
NODE_KIND = Resource("v1", "Node", "nodes", False)
log = logging.getLogger("sandbox")
_FIRST_RETRY, _LONGEST_RETRY = 1.0, 300.0  # The defaults of upstream's CSI controllers.


class Refused(Exception):
    """The work cannot be done yet. It is retried after a pause that doubles, or when its object changes."""


def loop_of(work: Callable[[Key], Awaitable[None]]) -> WorkQueue[Key]:
    refusals: dict[Key, int] = {}

    async def attempt(key: Key, priority: Priority) -> None:
        try:
            await work(key)
        except (Refused, ApiError) as error:
            if isinstance(error, ApiError) and error.status in (0, 404, 409):
                raise  # A stale read or an outage, which the queue retries quickly.
            log.info("%s %s: %s", work.__qualname__, "/".join(key), error)
            count = refusals[key] = min(refusals.get(key, -1) + 1, 16)
            queue.add(key, priority, after=min(_LONGEST_RETRY, _FIRST_RETRY * 2.0**count))
        else:
            refusals.pop(key, None)

    def complain(key: Key, error: Exception) -> None:
        if not isinstance(error, ApiError):
            log.error("%s %s", work.__qualname__, "/".join(key), exc_info=error)

    queue = WorkQueue(attempt, complain)
    return queue


class Loops:
    """Runs watches, and the queues that depend on them."""

    def __init__(self) -> None:
        self._rolled_back = asyncio.Event()

    def list_again(self) -> None:
        """After etcd is restored, as an administrator would restart the real controllers."""
        self._rolled_back.set()
        self._rolled_back = asyncio.Event()

    async def run(self, caches: Collection[Cache], queues: Iterable[WorkQueue[Key]]) -> None:
        async with asyncio.TaskGroup() as tasks:
            for cache in caches:
                tasks.create_task(self._follow(cache))
            for cache in caches:
                await cache.informer.listed.wait()
            for queue in queues:
                tasks.create_task(queue.run())

    async def _follow(self, cache: Cache) -> None:
        while True:
            async with asyncio.TaskGroup() as tasks:
                watching = tasks.create_task(cache.informer.run())
                await self._rolled_back.wait()
                watching.cancel()
            for obj in cache.objects.values():
                obj["metadata"]["resourceVersion"] = "1"  # So that whatever is listed now counts as newer.


def inside(root: Path, relative: str) -> Path:
    place = Path(os.path.normpath(root / relative))
    if not place.is_relative_to(root):
        raise Refused(f"{relative!r} leads out of its volume")
    return place


def now() -> str:
    return stamp(datetime.now(UTC))


def annotations(obj: Obj) -> dict[str, str]:
    return obj["metadata"].get("annotations") or {}


def finalizers(obj: Obj) -> list[str]:
    return obj["metadata"].get("finalizers") or []


def terminating(obj: Obj) -> bool:
    return "deletionTimestamp" in obj["metadata"]


def status(obj: Obj) -> Obj:
    return obj.get("status") or {}


def reference(resource: Resource, obj: Obj) -> Obj:
    named = {key: obj["metadata"].get(key) for key in ("namespace", "name", "uid", "resourceVersion")}
    return {"apiVersion": resource.api_version, "kind": resource.kind, **named}


async def set_finalizers(
    client: Client, resource: Resource, obj: Obj, *, add: Iterable[str] = (), remove: Iterable[str] = ()
) -> Obj:
    had, unwanted = finalizers(obj), set(remove)
    wanted = [each for each in dict.fromkeys([*had, *add]) if each not in unwanted]
    return obj if wanted == had else await client.change(resource, obj, {"metadata": {"finalizers": wanted}})


async def warn(client: Client, resource: Resource, obj: Obj, reason: str, message: str) -> None:
    """Leaves an Event, if the namespace still takes one."""
    meta = obj["metadata"]
    event = {
        "metadata": {
            "namespace": meta.get("namespace") or "default",
            "name": f"{meta['uid']}.{time.time_ns():x}",
        },
        "involvedObject": reference(resource, obj),
        "source": {"component": "sandbox"},
        "type": "Warning",
        "reason": reason,
        "message": message,
        "count": 1,
        "firstTimestamp": now(),
        "lastTimestamp": now(),
    }
    try:
        await client.create(EVENT, event)
    except ApiError as error:
        log.debug("no event for %s: %s", meta["name"], error)
