"""The objects that a drill makes for itself, and their removal."""

import asyncio
import re
import secrets
from collections.abc import AsyncIterator, Awaitable, Iterable
from contextlib import asynccontextmanager
from typing import TypeVar

from deletionguard.api import names
from deletionguard.api.resources import (
    CLAIM,
    JOB,
    SNAPSHOT,
    SNAPSHOT_CONTENT,
    STORAGE_CLASS,
    VOLUME,
    Obj,
    Resource,
)
from deletionguard.cache.objects import RECLAIM_POLICY, PersistentVolume
from deletionguard.kube.client import ApiError, Client, ignoring
from deletionguard.plugin import objects
from deletionguard.plugin.drill_steps import CannotVerify, events_of
from deletionguard.plugin.errors import Problem
from deletionguard.plugin.objects import Target
from deletionguard.plugin.terminal import note, warn
from deletionguard.plugin.waiting import Waiter

# The operator guards nothing with this label and names.DRILL_PREFIX, whatever a guard selects.
LABELS = {names.ROLE_LABEL: "drill"}
REMOVAL_SECONDS = 60
_PROVISIONING_SECONDS = 30
_PROVISIONER = "volume.kubernetes.io/storage-provisioner"
_BEING_RESTORED = "provisioner.storage.kubernetes.io/volumesnapshot-as-source-protection"
_OWN_NAME = re.compile(r"\bpvc?\.?(metadata\.)?name\b", re.IGNORECASE)  # ${pv.metadata.name}, .PVC.name


class Scratch:
    prefix = names.DRILL_PREFIX

    def __init__(self, client: Client, namespace: str) -> None:
        self.client = client
        self.namespace = namespace
        self.targets: list[Target] = []  # Oldest first. These are removed at the end.
        self.claim_uids: dict[str, str] = {}  # By name, of the claims that were seen.
        self._volumes: set[str] = set()  # Those that were provisioned for our claims.

    def reserve(self, resource: Resource) -> Target:
        """A new name. It comes before the request, which may be carried out although it is interrupted."""
        target = Target(resource, self.namespace, self.prefix + secrets.token_hex(5))
        self.targets.append(target)
        return target

    async def create(self, resource: Resource, body: Obj, target: Target | None = None) -> Target:
        if resource == CLAIM:
            storage_class = body["spec"].get("storageClassName")
            await self._refuse_waiting_volumes(storage_class)
            await self._refuse_shared_directory(storage_class)
        target = target or self.reserve(resource)
        await self.client.create(resource, self.manifest(target, body))
        return target

    def manifest(self, target: Target, body: Obj) -> Obj:
        given = body.get("metadata", {})
        labels = {**given.get("labels", {}), **LABELS}
        metadata = {**given, "name": target.name, "namespace": self.namespace, "labels": labels}
        return {**body, "metadata": metadata}

    async def read(self, target: Target) -> Obj:
        found = await self.client.get(target.resource, self.namespace, target.name)
        if found is None:
            raise Problem(f"something deleted the drill's {target}")
        return found

    async def _refuse_waiting_volumes(self, storage_class: str | None) -> None:
        """Kubernetes would give a new claim such a volume, and it may hold someone's data."""
        for volume in await objects.if_allowed(self.client.list(VOLUME)) or ():
            spec = volume["spec"]
            if spec.get("storageClassName") == storage_class and not spec.get("claimRef"):
                raise CannotVerify(
                    f"a scratch claim could bind the unclaimed volume {volume['metadata']['name']}, "
                    "so none was made. Run the drill when that volume is bound or gone"
                )

    async def _refuse_shared_directory(self, name: str | None) -> None:
        """Some classes name a volume's directory by a pattern. Erasing one erases all that share it."""
        found = await objects.if_allowed(self.client.get(STORAGE_CLASS, None, name)) if name else None
        for key, pattern in ((found or {}).get("parameters") or {}).items():
            if key.lower() in ("subdir", "pathpattern") and not _OWN_NAME.search(pattern):
                raise CannotVerify(
                    f"the parameter {key} of StorageClass {name} could give a scratch claim the directory "
                    "of another claim, so none was made"
                )

    def check_volume(self, target: Target, claim: Obj) -> None:
        """Raises unless the claim is unbound, or its volume was made for the drill."""
        self.claim_uids[target.name] = objects.uid_of(claim)
        volume = claim["spec"].get("volumeName")
        if not volume or volume in self._volumes:
            return
        if _PROVISIONER not in (claim["metadata"].get("annotations") or {}):
            raise self.leave(target, f"it has bound volume {volume}, which was there before")
        self._volumes.add(volume)

    def leave(self, claim: Target, why: str) -> CannotVerify:
        """Keeps the claim from being removed, and returns the error that says so."""
        self.targets.remove(claim)
        return CannotVerify(
            f"the drill wrote nothing to {claim.located}, because {why}. "
            "Deleting that claim could erase the volume, so it is left for an admin"
        )

    async def reclaim_volume(self, name: str) -> None:
        """A class with policy Retain would keep a scratch volume for ever."""
        found = await objects.if_allowed(self.client.get(VOLUME, None, name))
        volume = PersistentVolume(found or {})
        is_ours = volume.claim_uid in self.claim_uids.values() and volume.record_name is None
        if is_ours and volume.reclaim_policy == "Retain":
            await self._set_policy(VOLUME, name, RECLAIM_POLICY)

    async def _reclaim_content(self, snapshot: Obj) -> None:
        """A class with policy Retain would keep a copy of the user's data for ever."""
        name = snapshot.get("status", {}).get("boundVolumeSnapshotContentName")
        content = await objects.if_allowed(self.client.get(SNAPSHOT_CONTENT, None, name)) if name else None
        if content is None or content["spec"]["volumeSnapshotRef"].get("uid") != objects.uid_of(snapshot):
            return
        if content["spec"]["deletionPolicy"] == "Retain":
            await self._set_policy(SNAPSHOT_CONTENT, name, "deletionPolicy")

    async def _set_policy(self, resource: Resource, name: str, field: str) -> None:
        patch = self.client.patch(resource, None, name, {"spec": {field: "Delete"}})
        if await objects.if_allowed(patch) is None:
            warn(f"{resource.kind} {name} has policy Retain: an admin must remove it and its storage")

    async def _let_provisioning_end(self, claim: Target) -> None:
        """Deleting a claim while it is being filled leaves the provisioner's finalizer on the snapshot."""
        async for waited in Waiter().until("the scratch claim"):
            found = await objects.if_allowed(claim.get(self.client))
            if found is None or found.get("status", {}).get("phase") != "Pending":
                return
            if any(
                event.get("reason") == "ProvisioningFailed" for event in await events_of(self.client, found)
            ):
                return
            begun = _PROVISIONER in (found["metadata"].get("annotations") or {})
            if waited > (_PROVISIONING_SECONDS if begun else 1):
                return

    async def _end_failed_restore(self, snapshot: Obj) -> None:
        """Its claim has gone, but the provisioner would take minutes to notice. A tenant has to wait."""
        finalizers = objects.finalizers(snapshot)
        if _BEING_RESTORED in finalizers:
            changes = {"metadata": {"finalizers": [name for name in finalizers if name != _BEING_RESTORED]}}
            with ignoring(403, 404, 409):
                await self.client.change(SNAPSHOT, snapshot, changes)

    async def remove(self, target: Target) -> None:
        if target.resource == CLAIM:
            await self._let_provisioning_end(target)
        obj = await objects.if_allowed(self.client.get(target.resource, target.namespace, target.name))
        if obj is None:
            return
        if target.resource == CLAIM:
            self.check_volume(target, obj)
        elif target.resource == SNAPSHOT:
            await self._reclaim_content(obj)
        propagation = "Foreground" if target.resource == JOB else "Background"
        await self.client.delete(target.resource, target.namespace, target.name, propagation=propagation)
        async for _ in Waiter(REMOVAL_SECONDS).until(f"{target} to go"):
            if (found := await target.get(self.client)) is None:
                return
            if target.resource == SNAPSHOT:
                await self._end_failed_restore(found)

    async def remove_each(self, targets: Iterable[Target]) -> None:
        for target in reversed(list(targets)):
            await attempt(self.remove(target), f"the drill's {target.located} is still there")

    async def clean_up(self) -> None:
        await self.remove_each(self.targets)
        for name in sorted(self._volumes):
            await attempt(self.reclaim_volume(name), f"the drill's volume {name} may be left")


async def attempt(step: Awaitable[None], consequence: str) -> None:
    """One failing step of a clean-up does not stop the others."""
    try:
        await step
    except (ApiError, Problem) as error:
        warn(f"{consequence}: {error}")


AnyScratch = TypeVar("AnyScratch", bound=Scratch)


@asynccontextmanager
async def cleaned_up(scratch: AnyScratch) -> AsyncIterator[AnyScratch]:
    try:
        yield scratch
    except asyncio.CancelledError:
        note("Removing the drill's scratch objects. Press Ctrl-C again to leave them.")
        raise
    finally:
        removal = asyncio.ensure_future(scratch.clean_up())
        try:
            await asyncio.shield(removal)
        except asyncio.CancelledError:  # A first Ctrl-C that falls into the removal must not cut it short.
            await removal
            raise
