"""Follows the snapshots, their contents and the storage classes, which plans read beside the view."""

import asyncio
from collections.abc import Callable

import orjson

from deletionguard.api import names
from deletionguard.api.resources import SNAPSHOT, SNAPSHOT_CONTENT, STORAGE_CLASS, Obj, Resource
from deletionguard.cache.index import Index
from deletionguard.cache.objects import ApiObject
from deletionguard.cache.packing import Packer
from deletionguard.kube.client import Client
from deletionguard.kube.informer import Informer, Key, is_older, key_of


class PackedCache:
    """Keeps whole objects compressed, since there may be one for each of 10,000 records."""

    def __init__(
        self, client: Client, resource: Resource, on_change: Callable[[str], None], labels: str = ""
    ) -> None:
        self.by_record: Index[str, Key] = Index()
        self._packed: dict[Key, bytes] = {}
        self._packer = Packer()
        self._on_change = on_change
        self.informer = Informer(client, resource, self._put, self._drop, self.keys, labels=labels)

    def keys(self) -> set[Key]:
        return set(self._packed)

    def get(self, key: Key) -> Obj | None:
        return orjson.loads(self._packer.unpack(self._packed[key])) if key in self._packed else None

    def put_ahead_of_watch(self, obj: Obj) -> None:
        is_watched = not self.informer.labels or self.informer.labels in ApiObject(obj).labels
        if is_watched and self.informer.note_answer(obj):
            self._put(obj)

    def _put(self, obj: Obj) -> None:
        key, new = key_of(obj), ApiObject(obj)
        old = ApiObject(self.get(key) or {})
        if not old or is_older(old.version, new.version):
            obj["metadata"].pop("managedFields", None)
            self._packed[key] = self._packer.pack(orjson.dumps(obj))
            self._changed(key, old.record_name, new.record_name)

    def _drop(self, key: Key) -> None:
        if old := self.get(key):
            del self._packed[key]
            self._changed(key, ApiObject(old).record_name, None)

    def _changed(self, key: Key, old_record: str | None, new_record: str | None) -> None:
        for record in filter(None, {old_record, new_record}):
            self.by_record.set(record, key, record == new_record)
            self._on_change(record)


class StorageWatch:
    def __init__(self, client: Client) -> None:
        self.on_change: Callable[[str], None] = lambda _: None  # It gets the name of the object's record.
        self.caches = {
            SNAPSHOT: PackedCache(client, SNAPSHOT, self._changed, names.RECORD_LABEL),
            # A content has our label only once it is retained.
            SNAPSHOT_CONTENT: PackedCache(client, SNAPSHOT_CONTENT, self._changed),
            STORAGE_CLASS: PackedCache(client, STORAGE_CLASS, self._changed),
        }

    def _changed(self, record: str) -> None:
        self.on_change(record)

    async def run(self) -> None:
        async with asyncio.TaskGroup() as group:
            for cache in self.caches.values():
                group.create_task(cache.informer.run())

    @property
    def is_loading(self) -> bool:
        """A cluster without the snapshot CRDs answers with an error, and has none."""
        informers = (cache.informer for cache in self.caches.values())
        return any(not informer.listed.is_set() and not informer.error for informer in informers)

    def record_names(self) -> list[str]:
        """Returns the records that some content names."""
        return self.caches[SNAPSHOT_CONTENT].by_record.keys()
