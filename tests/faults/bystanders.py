"""The others in the soak's cluster: a careless admin, a sync tool and a neighbour.

Each follows the watches and acts, by chance, just after an object has changed, since that is where the races
are. They make ordinary writes only: no override reason, and no patch of our finalizers. Any may be refused.
"""

import asyncio
from collections import Counter
from datetime import UTC, datetime
from glob import glob

from deletionguard.api import names
from deletionguard.api.resources import (
    CLAIM,
    CONFIG_MAP,
    JOB,
    RECORD,
    SNAPSHOT,
    SNAPSHOT_CONTENT,
    VOLUME,
)
from deletionguard.cache.objects import ApiObject, PersistentVolume, PersistentVolumeClaim
from deletionguard.kube.client import ApiError
from tests.support import build, unique

_LONGEST_PAUSE = 0.5


class Bystander:
    def __init__(self, kube, random):
        self.counts, self._trail = Counter(), []
        self._client, self._random = kube.client, random
        self._tasks, self._is_stopped, self._errors = set(), False, []

    def notice(self, resource, obj):
        """Called for each change."""
        raise NotImplementedError

    def _perhaps(self, chance, acts, resource, obj):
        if not self._is_stopped and self._random.random() < chance:
            work = self._act(self._random.choice(acts), resource, ApiObject(obj))
            self._tasks.add(task := asyncio.create_task(work))
            task.add_done_callback(self._tasks.discard)

    async def _act(self, act, resource, obj):
        await asyncio.sleep(self._random.random() ** 2 * _LONGEST_PAUSE)
        try:
            if await act(resource, obj) is not False:
                self.counts[f"{act.__name__} {resource.kind}"] += 1
                at = datetime.now(UTC).time().isoformat("milliseconds")
                self._trail.append((at, type(self).__name__, act.__name__, resource.kind, _subject(obj)))
        except ApiError as error:
            self.counts["refused" if error.status == 403 else "came too late"] += 1
        except Exception as error:
            self._errors.append(error)

    def acts_on(self, *prefixes):
        """For a failure's report."""
        return [act for act in list(self._trail) if act[-1].startswith(prefixes)]

    async def stop(self):
        self._is_stopped = True
        await asyncio.gather(*self._tasks)
        assert not self._errors, self._errors


def _subject(obj):
    """A content goes by its snapshot's name, which begins with its record's."""
    return obj.spec.get("volumeSnapshotRef", {}).get("name") or obj.name


def _is_parked(volume):
    return names.SAVED_ANNOTATION in volume.annotations


def _is_with_restored_claim(volume):
    """A static volume keeps our marks while a claim of another name uses it."""
    is_in_use = volume.claim_uid and volume.claim_ref.namespace != names.VAULT
    return volume.is_declared and is_in_use and volume.status.get("phase") != "Released"


def _is_deleted_while_in_use(volume):
    """It may have been parked when the DELETE came, just as a restore gave it to its claim."""
    return volume.is_terminating and volume.status.get("phase") == "Bound" and not _is_parked(volume)


class CarelessAdmin(Bystander):
    def __init__(self, kube, random):
        super().__init__(kube, random)
        self.orphaned_disks = set()  # Kubernetes may never reclaim these, with or without a guard.

    def notice(self, resource, obj):
        is_in_vault = obj["metadata"].get("namespace") == names.VAULT
        if resource == VOLUME and _is_deleted_while_in_use(PersistentVolume(obj)):
            self.orphaned_disks.add(PersistentVolume(obj).handle)
        if resource == VOLUME and _is_parked(ApiObject(obj)):
            acts = [self.delete, self.set_policy_delete, self.strip_metadata]
            acts += [self.clear_claim_ref, self.clear_claim_uid, self.point_at_no_claim]
            self._perhaps(0.08, acts, resource, obj)
        elif resource == VOLUME:
            self._perhaps(0.015, [self.delete], resource, obj)
        elif resource == SNAPSHOT_CONTENT:
            self._perhaps(0.03, [self.delete, self.set_policy_delete, self.strip_metadata], resource, obj)
        elif is_in_vault and resource in (CLAIM, SNAPSHOT, JOB):
            self._perhaps(0.02, [self.delete], resource, obj)
        elif is_in_vault and resource in (RECORD, CONFIG_MAP):
            self._perhaps(0.005, [self.delete], resource, obj)

    async def _read(self, resource, obj):
        return await self._client.get(resource, obj.namespace or None, obj.name)

    async def delete(self, resource, obj):
        if not (raw := await self._read(resource, obj)):
            return False
        if resource == VOLUME and not _is_parked(ApiObject(raw)):
            if not await self._is_in_use(PersistentVolume(raw)):
                return False
            self.orphaned_disks.add(PersistentVolume(raw).handle)
        version = raw["metadata"]["resourceVersion"]
        return await self._client.delete(resource, obj.namespace or None, obj.name, version=version)

    async def _is_in_use(self, volume):
        """A claim whose new volume is deleted before it has bound stays Pending, with or without a guard."""
        ref = volume.claim_ref
        claim = await self._client.get(CLAIM, ref.namespace, ref.name) if volume.claim_uid else None
        return bool(claim) and PersistentVolumeClaim(claim).is_bound

    async def _change_if_saved(self, resource, obj, changes):
        """On a volume in use, most of these would do their harm with or without a guard."""
        raw = await self._read(resource, obj)
        if (
            not raw
            or not _is_parked(ApiObject(raw))
            or (resource == VOLUME and _is_with_restored_claim(PersistentVolume(raw)))
        ):
            return False
        return await self._client.change(resource, raw, changes)

    async def set_policy_delete(self, resource, obj):
        field = "persistentVolumeReclaimPolicy" if resource == VOLUME else "deletionPolicy"
        return await self._change_if_saved(resource, obj, {"spec": {field: "Delete"}})

    async def strip_metadata(self, resource, obj):
        marks = {"labels": {names.RECORD_LABEL: None}, "annotations": {names.SAVED_ANNOTATION: None}}
        return await self._change_if_saved(resource, obj, {"metadata": marks})

    async def clear_claim_ref(self, resource, obj):
        return await self._change_if_saved(resource, obj, {"spec": {"claimRef": None}})

    async def clear_claim_uid(self, resource, obj):
        return await self._change_if_saved(resource, obj, {"spec": {"claimRef": {"uid": None}}})

    async def point_at_no_claim(self, resource, obj):
        ref = {"namespace": "default", "name": "typo", "uid": self._random.choice([None, "of-no-claim"])}
        spec = {"claimRef": ref, "persistentVolumeReclaimPolicy": "Delete"}
        return await self._change_if_saved(resource, obj, {"spec": spec})


class SyncTool(Bystander):
    """Heals the static volumes that Git declares, and applies tenants' claims again."""

    def __init__(self, kube, random):
        super().__init__(kube, random)
        self.declared = {}  # The volumes' manifests, by name.
        self._applying = Counter()

    def notice(self, resource, obj):
        if resource == VOLUME and obj["metadata"]["name"] in self.declared:
            self._perhaps(0.3, [self.apply, self.apply, self.replace, self.recreate], resource, obj)
        elif resource == CLAIM and obj["metadata"]["namespace"].startswith("test-"):
            self._perhaps(0.02, [self.annotate], resource, obj)

    async def forget(self, name):
        """A commit that removes the volume, with pruning off."""
        self.declared.pop(name, None)
        while self._applying[name]:
            await asyncio.sleep(0.02)

    async def _write(self, obj, write):
        if obj.name not in self.declared:
            return False
        self._applying[obj.name] += 1
        try:
            return await write(await self._unless_terminating(self.declared[obj.name]))
        finally:
            self._applying[obj.name] -= 1

    async def _unless_terminating(self, manifest):
        """With the version that it is written over."""
        volume = PersistentVolume(await self._client.get(VOLUME, None, manifest["metadata"]["name"]) or {})
        if volume.is_terminating:
            raise ApiError(409, "it is being deleted")
        version = {"resourceVersion": volume.metadata["resourceVersion"]} if volume.name else {}
        return {**manifest, "metadata": manifest["metadata"] | version}

    async def apply(self, resource, obj):
        return await self._write(obj, lambda manifest: self._client.apply(resource, manifest, "sync"))

    async def replace(self, resource, obj):
        return await self._write(obj, lambda manifest: self._client.replace(resource, manifest))

    async def recreate(self, resource, obj):
        async def by_force(_):
            raw = await self._client.get(resource, None, obj.name)
            if raw and not _is_parked(ApiObject(raw)):
                return False
            if raw:
                await self._client.delete(
                    resource, None, obj.name, version=raw["metadata"]["resourceVersion"]
                )
                await asyncio.sleep(self._random.random())
            return await self._client.create(resource, declared)

        declared = self.declared.get(obj.name)
        return await self._write(obj, by_force)

    async def annotate(self, resource, obj):
        changes = {"metadata": {"annotations": {"example.com/revision": unique("commit")}}}
        return await self._client.patch(resource, obj.namespace, obj.name, changes)


class Neighbour(Bystander):
    """A tenant with `edit` in a namespace of its own, who makes claims that a saved volume would fit."""

    def __init__(self, kube, random, ns):
        super().__init__(kube, random)
        self.exposed = set()
        self._ns, self._volumes = ns, kube.sandbox.volumes

    def notice(self, resource, obj):
        if resource != VOLUME:
            return
        volume = PersistentVolume(obj)
        if volume.claim_ref and volume.claim_ref.namespace == self._ns:
            is_its_own = volume.name == f"pvc-{volume.claim_uid}"
            # Unlike Path.glob, this allows for a directory that is erased meanwhile.
            if not is_its_own or glob("payload-*", root_dir=self._volumes / volume.handle):
                self.exposed.add(volume.name)
        elif _is_parked(volume) or volume.claim_ref is None:
            chance = 0.04 if volume.claim_ref else 1
            self._perhaps(chance, [self.claim_any, self.claim_by_name, self.claim_by_name], resource, obj)

    async def claim_any(self, _, volume, **spec):
        manifest = build.claim(
            self._ns, unique("mine"), storageClassName=volume.spec["storageClassName"], **spec
        )
        claim = PersistentVolumeClaim(await self._client.create(CLAIM, manifest))
        await asyncio.sleep(self._random.uniform(1, 4))
        await self._client.delete(CLAIM, self._ns, claim.name)

    async def claim_by_name(self, resource, volume):
        await self.claim_any(resource, volume, volumeName=volume.name)
