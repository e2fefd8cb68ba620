"""Finds harm that deletes no claim: data is left behind, or loses what it depends on."""

import re
from collections import defaultdict
from collections.abc import Iterator
from functools import partial

from deletionguard.api import names
from deletionguard.audit import objects, passwords, storage, workloads
from deletionguard.audit.data import DataFinder, is_operated
from deletionguard.audit.findings import PlannedDeletion, PlanOutcome
from deletionguard.audit.inventory import Inventory
from deletionguard.audit.objects import Item, Key, dig, entries, pairs, text
from deletionguard.audit.passwords import PASSWORD_KEY
from deletionguard.audit.phrase import Phrase, some
from deletionguard.audit.removals import Removals
from deletionguard.audit.routes import cascades

DRIVER = ("storage.k8s.io", "CSIDriver")
# The parameters by which a storage class names what holds its volumes.
_POOLS = {"pool": "CephBlockPool", "fsName": "CephFilesystem", "clusterID": "CephCluster"}
_SOURCES = ("volumeName", "selector", "dataSource", "dataSourceRef")


class HarmFinder:
    def __init__(self, old: Inventory, new: Inventory, removals: Removals) -> None:
        self._old, self._new, self._removals = old, new, removals
        self._data = DataFinder(old)
        self._added = [item for key, item in new.items.items() if key not in old.items]
        self._empty = [it for it in self._added if it.kind == objects.CLAIM and self._starts_empty(it)]
        self._starts_on = {user: claim for claim in self._empty for user in new.users(claim)}
        self._running: dict[object, list[Item]] = defaultdict(list)  # New workloads, by image and by name.
        for item in (item for item in self._added if item.key.group == "apps"):
            for sign in (_image(item), item.key[2:]):
                self._running[sign].append(item)

    def stranded(self) -> Iterator[PlannedDeletion]:
        """Yields the data that stays in the cluster while its application starts without it."""
        for claim in self._old.of_kind(objects.CLAIM):
            users = [user for user in self._old.users(claim) if user.key.group == "apps"]
            is_erased = claim in self._removals.deleted and self._data.reclaim(claim)[0]
            if is_erased or not self._removals.unknown.isdisjoint((claim, *users)):
                continue
            if why := self._left_behind(claim, users) or next(self._replacements(claim, users), None):
                yield PlannedDeletion(claim, PlanOutcome.STRANDED, why, self._data.described(claim))

    def renamed(self) -> Iterator[PlannedDeletion]:
        for item in (*self._removals.deleted, *self._removals.spared):
            is_left = bool(item.unseen) and not cascades(item)
            parts = [part for part in _parts(item) if is_left or part.is_retained or part.marks]
            if parts and (successor := self._successor(item)):
                why = Phrase("{} starts with new claims", successor)
                yield PlannedDeletion(item, PlanOutcome.STRANDED, why, storage.described(parts))

    def _starts_empty(self, claim: Item) -> bool:
        is_restored = claim.annotations.get(names.RESTORE_FROM, "none") != "none"
        return not (any(dig(claim.spec, it) for it in _SOURCES) or is_restored or self._new.volume_of(claim))

    def _left_behind(self, claim: Item, users: list[Item]) -> Phrase | None:
        after = self._new.items.get(claim.key)
        if claim in self._removals.deleted and after and self._starts_empty(after):
            return Phrase("it is made again on a new volume, and the old volume stays")
        if not (users or after) and (new := next(filter(partial(_is_alike, claim), self._empty), None)):
            return Phrase("{} takes its place", new)
        for app in (item.app for item in (claim, *users) if item.app and not after):
            was, now = (objects.destination_cluster(it) for it in (app, self._new.items.get(app.key, app)))
            if was != now and self._starts_empty(claim):
                return Phrase("{} starts in another cluster", app)
        return None

    def _replacements(self, claim: Item, users: list[Item]) -> Iterator[Phrase]:
        is_taken_over = any(it.key.group == "apps" and _uses(it, claim) for it in self._new.users(claim))
        for user in (it for it in users if _uses(it, claim)):
            stays = self._new.items.get(user.key)
            continuations = [stays] if stays else self._running[user.key[2:]] or self._running[_image(user)]
            for after in (found for found in continuations if not _uses(found, claim)):
                if after in self._starts_on:
                    yield Phrase("{} starts on {}", after, self._starts_on[after])
                elif _turns_to_scratch(user, after, claim) and not is_taken_over:
                    yield Phrase("{} starts without it", after)

    def _successor(self, item: Item) -> Key | None:
        """Finds the same chart under a new release name, or the same resource under a new name."""
        if not item.unseen:
            return self._removals.successors.get(item.key)
        charts, releases = [it.name for it in item.unseen_releases], {it.what for it in item.unseen}
        same = (new for new in self._added if [it.name for it in new.unseen_releases] == charts)
        alike = (new for new in same if _parts(new) == _parts(item))
        return next((new.key for new in alike if releases != {it.what for it in new.unseen}), None)

    def needed(self) -> Iterator[PlannedDeletion]:
        """Yields what is deleted although data that stays depends on it."""
        gone = {_provided(item): item for item in self._removals.deleted}
        for item in self._new.items.values() if gone else ():
            gone.pop(_provided(item), None)
        dependants = defaultdict(list)
        for holder in (it for it in self._old.items.values() if gone and it not in self._removals.deleted):
            for key in gone.keys() & set(self._needs(holder, gone)):
                dependants[gone[key]].append(holder.key)
        for item, keys in dependants.items():
            data = Phrase("the data of {}", some(sorted(keys), 3))
            yield PlannedDeletion(item, PlanOutcome.NEEDED, Phrase("removed"), data)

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
            if parts or workloads.has_claims(after):
                namespace = objects.destination_namespace(after) or after.key.namespace
                used = (Key(*objects.SECRET, namespace, name) for name in passwords.secrets_used_by(after))
                yield from (key for key in used if key in gone and PASSWORD_KEY.search(str(gone[key].body)))


def _parts(item: Item) -> list[storage.StoragePart]:
    return storage.of_resource(item) if is_operated(item) else storage.of_unseen_releases(item)


def _provided(item: Item) -> Key:
    """Names what the object gives to others. A SealedSecret or an ExternalSecret gives a Secret."""
    _, kind, namespace, name = item.key
    if kind.endswith("Secret"):
        return Key(*objects.SECRET, namespace, text(item.spec, "target", "name") or name)
    pool = Key("", kind, "", namespace if kind == "CephCluster" else name)
    return pool if kind in _POOLS.values() else item.key


def _with_backing(found: Item | None) -> Iterator[Key]:
    """Yields a storage class, its driver, and the pools that it names."""
    if found:
        yield from (found.key, Key(*DRIVER, "", text(found.body, "provisioner")))
        yield from (Key("", kind, "", text(found.body, "parameters", it)) for it, kind in _POOLS.items())


def _uses(workload: Item, claim: Item) -> bool:
    return bool(workloads.volumes_of(workload, claim) & workloads.volumes_in_use(workload))


def _turns_to_scratch(before: Item, after: Item, claim: Item) -> bool:
    had = workloads.volumes_of(before, claim)
    same = [it for it in entries(workloads.pod_spec(after), "volumes") if text(it, "name") in had]
    is_scratch = any(pairs(volume).keys() & {"emptyDir", "ephemeral"} for volume in same)
    return is_scratch or bool(workloads.volumes_of(after, claim)) or not (same or workloads.has_claims(after))


def _image(workload: Item) -> str:
    main = next(iter(entries(workloads.pod_spec(workload), "containers")), None)
    return re.split("[:@]", text(main, "image").rpartition("/")[2])[0]


def _is_alike(old: Item, new: Item) -> bool:
    is_near = old.key.name == new.key.name or old.key.namespace == new.key.namespace
    return is_near and (old.spec == new.spec or (old.chart_file or old.file) == (new.chart_file or new.file))
