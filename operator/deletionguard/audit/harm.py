"""Finds harm that deletes no claim: data is left behind, or loses what it depends on."""

import re
from collections.abc import Iterator
from typing import NamedTuple

from deletionguard.api import names
from deletionguard.audit import objects, passwords, storage, workloads
from deletionguard.audit.data import DataFinder, is_operated
from deletionguard.audit.inventory import Inventory
from deletionguard.audit.objects import Item, Key, dig, entries, pairs, text
from deletionguard.audit.phrase import Phrase, some
from deletionguard.audit.removals import Removals
from deletionguard.audit.routes import cascades

DRIVER = ("storage.k8s.io", "CSIDriver")
# The parameters by which a storage class names what holds its volumes.
_POOLS = {
    "pool": "CephBlockPool",
    "dataPool": "CephBlockPool",
    "fsName": "CephFilesystem",
    "clusterID": "CephCluster",
}


class Harm(NamedTuple):
    item: Item
    why: Phrase
    data: Phrase


class HarmFinder:
    def __init__(self, old: Inventory, new: Inventory, removals: Removals) -> None:
        self._old, self._new, self._removals = old, new, removals
        self._data = DataFinder(old)
        self._added = [item for key, item in new.items.items() if key not in old.items]
        self._empty = [
            item for item in self._added if item.kind == objects.CLAIM and self._starts_empty(item)
        ]

    def stranded(self) -> Iterator[Harm]:
        """Yields the data that stays in the cluster while its application starts without it."""
        for claim in self._old.of_kind(objects.CLAIM):
            users = [user for user in self._old.users(claim) if user.key.group == "apps"]
            is_erased = claim in self._removals.deleted and self._data.reclaim(claim)[0]
            if is_erased or not self._removals.unknown.isdisjoint((claim, *users)):
                continue
            if why := self._left_behind(claim, users) or next(self._replacements(claim, users), None):
                yield Harm(claim, why, self._data.described(claim))
        yield from self._renamed()

    def _renamed(self) -> Iterator[Harm]:
        for item in (*self._removals.deleted, *self._removals.spared):
            is_left = bool(item.unseen) and not cascades(item)
            parts = [part for part in _parts(item) if is_left or part.is_retained or part.marks]
            if parts and (successor := self._successor(item)):
                yield Harm(item, Phrase("{} starts with new claims", successor), storage.described(parts))

    def _starts_empty(self, claim: Item) -> bool:
        has_source = any(
            dig(claim.spec, name) for name in ("volumeName", "selector", "dataSource", "dataSourceRef")
        )
        is_restored = claim.annotations.get(names.RESTORE_FROM, "none") != "none"
        return not (has_source or is_restored or self._new.volume_of(claim))

    def _left_behind(self, claim: Item, users: list[Item]) -> Phrase | None:
        after = self._new.items.get(claim.key)
        if claim in self._removals.deleted and after and self._starts_empty(after):
            return Phrase("it is made again on a new volume, and the old volume stays")
        for app in (item.app for item in (claim, *users) if item.app and not after):
            moved = self._new.items.get(app.key, app)
            if objects.destination_cluster(moved) != objects.destination_cluster(app) and self._starts_empty(
                claim
            ):
                return Phrase("{} starts in another cluster", app)
        return None

    def _replacements(self, claim: Item, users: list[Item]) -> Iterator[Phrase]:
        if not users and claim.key not in self._new.items:
            yield from (Phrase("{} takes its place", new) for new in self._empty if _is_alike(claim, new))
        for user in users:
            for after in (found for found in self._continuations(user) if not _uses(found, claim)):
                yield from (Phrase("{} starts on {}", after, new) for new in self._empty if _uses(after, new))
                if _volume_names(user, claim) & _scratch_volumes(after):
                    yield Phrase("{} starts on an {}", after, "emptyDir")

    def _continuations(self, workload: Item) -> list[Item]:
        """Gives the workload after the change: under its own name, or else new ones that run its image."""
        if after := self._new.items.get(workload.key):
            return [after]
        added = (item for item in self._added if item.key.group == "apps")
        return [
            item for item in added if _image(item) == _image(workload) or item.key[2:] == workload.key[2:]
        ]

    def _successor(self, item: Item) -> Item | None:
        """Finds the same chart under a new release name, or the same resource under a new name."""
        if not item.unseen:
            return (
                self._new.items.get(self._removals.successors[item.key])
                if item.key in self._removals.successors
                else None
            )
        was = {unseen.what for unseen in item.unseen}
        charts = {release.name for release in item.unseen_releases}
        same = [new for new in self._added if charts & {release.name for release in new.unseen_releases}]
        alike = (new for new in same if storage.of_unseen_releases(new) == storage.of_unseen_releases(item))
        return next((new for new in alike if was.isdisjoint(unseen.what for unseen in new.unseen)), None)

    def needed(self) -> Iterator[Harm]:
        """Yields what is deleted although data that stays depends on it."""
        gone = {_provided(item): item for item in self._removals.deleted}
        for item in self._new.items.values() if gone else ():
            gone.pop(_provided(item), None)
        dependants: dict[Item, list[Key]] = {}
        for holder in self._old.items.values() if gone else ():
            for key in (
                gone.keys() & set(self._needs(holder, gone)) if holder not in self._removals.deleted else ()
            ):
                dependants.setdefault(gone[key], []).append(holder.key)
        for item, keys in dependants.items():
            yield Harm(item, Phrase("removed"), Phrase("the data of {}", some(sorted(keys), 3)))

    def _needs(self, holder: Item, gone: dict[Key, Item]) -> Iterator[Key]:
        after = self._new.items.get(holder.key)
        if holder.kind == objects.CLAIM:
            volume, storage_class = self._old.volume_of(holder), self._data.class_of(holder)
            yield from passwords.key_secrets(holder, volume, storage_class)
            if after and volume:
                yield from (volume.key, Key(*DRIVER, "", text(volume.spec, "csi", "driver")))
            elif after:
                yield from _with_backing(storage_class)
        elif after:
            parts = _parts(after)
            for part in parts:
                yield from _with_backing(self._old.get(objects.STORAGE_CLASS, "", part.storage_class))
            if parts or workloads.mounted(after) or workloads.templates(after):
                namespace = objects.destination_namespace(after) or after.key.namespace
                used = gone.keys() & {
                    Key(*objects.SECRET, namespace, name) for name in passwords.secrets_used_by(after)
                }
                yield from (key for key in used if passwords.PASSWORD_KEY.search(str(gone[key].body)))


def _parts(item: Item) -> list[storage.StoragePart]:
    return storage.of_resource(item) if is_operated(item) else storage.of_unseen_releases(item)


def _provided(item: Item) -> Key:
    """Names what the object gives to others. A SealedSecret or an ExternalSecret gives a Secret."""
    if item.key.kind.endswith("Secret"):
        return Key(*objects.SECRET, item.key.namespace, text(item.spec, "target", "name") or item.key.name)
    if item.key.kind in _POOLS.values():
        return Key(
            "", item.key.kind, "", item.key.namespace if item.key.kind == "CephCluster" else item.key.name
        )
    return item.key


def _with_backing(storage_class: Item | None) -> Iterator[Key]:
    if storage_class is None:
        return
    yield from (storage_class.key, Key(*DRIVER, "", text(storage_class.body, "provisioner")))
    given = pairs(storage_class.body, "parameters")
    yield from (Key("", kind, "", given[name]) for name, kind in _POOLS.items() if name in given)


def _uses(workload: Item, claim: Item) -> bool:
    """Counts every ordinal of a claim template, since a set that is scaled down has not left its data."""
    is_from_template = claim.key.name.rpartition("-")[0] in workloads.claim_prefixes(workload)
    return workload.key.namespace == claim.key.namespace and (
        is_from_template or claim.key.name in workloads.mounted(workload)
    )


def _volume_names(workload: Item, claim: Item) -> set[str]:
    volumes = entries(workloads.pod_spec(workload), "volumes")
    mounts = {
        text(it, "name") for it in volumes if text(it, "persistentVolumeClaim", "claimName") == claim.key.name
    }
    return mounts or {claim.key.name.rpartition(f"-{workload.key.name}-")[0]}


def _scratch_volumes(workload: Item) -> set[str]:
    volumes = entries(workloads.pod_spec(workload), "volumes")
    return {
        text(it, "name") for it in volumes if isinstance(it, dict) and it.keys() & {"emptyDir", "ephemeral"}
    }


def _image(workload: Item) -> str:
    main = next(iter(entries(workloads.pod_spec(workload), "containers")), None)
    return re.split("[:@]", text(main, "image").rpartition("/")[2])[0]


def _is_alike(old: Item, new: Item) -> bool:
    is_near = old.key.name == new.key.name or old.key.namespace == new.key.namespace
    return is_near and (old.spec == new.spec or (old.chart_file or old.file) == (new.chart_file or new.file))
