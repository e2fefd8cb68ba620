"""The objects that a drill makes for itself, and their removal."""

import asyncio
import secrets
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager

from deletionguard.api import names
from deletionguard.api.resources import CLAIM, SNAPSHOT, SNAPSHOT_CONTENT, VOLUME, Obj, Resource
from deletionguard.kube.client import ApiError, Client
from deletionguard.plugin import objects
from deletionguard.plugin.errors import Problem
from deletionguard.plugin.objects import Target
from deletionguard.plugin.terminal import note, warn
from deletionguard.plugin.waiting import Waiter

# The operator guards nothing with this label and names.DRILL_PREFIX, whatever a guard selects.
_LABELS = {names.ROLE_LABEL: "drill"}
_PROVISIONING_SECONDS, _REMOVAL_SECONDS = 30, 60
_PROVISIONER = "volume.kubernetes.io/storage-provisioner"


class Scratch:
    def __init__(self, client: Client, namespace: str) -> None:
        self.client, self.namespace = client, namespace
        self._made: list[Target] = []

    async def create(self, resource: Resource, body: Obj) -> Callable[[], Awaitable[Obj]]:
        """Returns a way to read the object again."""
        target = Target(resource, self.namespace, names.DRILL_PREFIX + secrets.token_hex(5))
        given = body.get("metadata", {})
        labels = {**given.get("labels", {}), **_LABELS}
        metadata = {**given, "name": target.name, "namespace": self.namespace, "labels": labels}
        self._made.append(target)  # First: an interrupted request may still have been carried out.
        await self.client.create(resource, {**body, "metadata": metadata})

        async def read() -> Obj:
            found = await self.client.get(resource, self.namespace, target.name)
            if found is None:
                raise Problem(f"something deleted the drill's {target}")
            return found

        return read

    async def _let_storage_go(self, target: Target, obj: Obj) -> None:
        """A class with policy Retain would keep a copy of the user's data for ever."""
        if target.resource == CLAIM:
            resource, name = VOLUME, obj["spec"].get("volumeName")
            policy, owner = "persistentVolumeReclaimPolicy", "claimRef"
        else:
            resource, name = SNAPSHOT_CONTENT, obj.get("status", {}).get("boundVolumeSnapshotContentName")
            policy, owner = "deletionPolicy", "volumeSnapshotRef"
        storage = await objects.if_allowed(self.client.get(resource, None, name)) if name else None
        if storage is None or storage["spec"].get(owner, {}).get("uid") != objects.uid_of(obj):
            return
        if storage["spec"][policy] == "Retain":
            patch = self.client.patch(resource, None, str(name), {"spec": {policy: "Delete"}})
            if await objects.if_allowed(patch) is None:
                warn(f"{resource.kind} {name} has policy Retain: an admin must remove it and its storage")

    async def _let_provisioning_end(self, claim: Target) -> None:
        """Deleting a claim while it is being filled leaves the provisioner's finalizer on the snapshot."""
        async for waited in Waiter().until("the scratch claim"):
            found = await objects.if_allowed(claim.get(self.client))
            if found is None or found.get("status", {}).get("phase") == "Bound":
                return
            begun = _PROVISIONER in (found["metadata"].get("annotations") or {})
            if waited > (_PROVISIONING_SECONDS if begun else 1):
                return

    async def _remove(self, target: Target) -> None:
        if target.resource == CLAIM:
            await self._let_provisioning_end(target)
        obj = await objects.if_allowed(self.client.get(target.resource, target.namespace, target.name))
        if obj is None:
            return
        if target.resource in (CLAIM, SNAPSHOT):
            await self._let_storage_go(target, obj)
        await self.client.delete(target.resource, target.namespace, target.name, propagation="Foreground")
        async for _ in Waiter(_REMOVAL_SECONDS).until("it to go"):
            if await target.get(self.client) is None:
                return

    async def remove(self) -> None:
        for target in reversed(self._made):
            try:
                await self._remove(target)
            except (ApiError, Problem) as error:
                warn(f"the drill's {target.located} is still there: {error}")


@asynccontextmanager
async def scratch_in(client: Client, namespace: str) -> AsyncIterator[Scratch]:
    scratch = Scratch(client, namespace)
    try:
        yield scratch
    except asyncio.CancelledError:
        note("Removing the drill's scratch objects. Press Ctrl-C again to leave them.")
        raise
    finally:
        removal = asyncio.ensure_future(scratch.remove())
        try:
            await asyncio.shield(removal)
        except asyncio.CancelledError:  # A first Ctrl-C that falls into the removal must not cut it short.
            await removal
            raise
