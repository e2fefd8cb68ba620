"""The cached objects that the storage controllers read, and upstream's names for its marks on them."""

from collections import defaultdict
from collections.abc import Callable
from functools import partial

from deletionguard.api.resources import (
    ATTACHMENT,
    CLAIM,
    SNAPSHOT,
    SNAPSHOT_CLASS,
    SNAPSHOT_CONTENT,
    STORAGE_CLASS,
    VOLUME,
    Obj,
    Resource,
)
from deletionguard.kube.client import Client
from deletionguard.kube.informer import Cache
from deletionguard.sandbox.control import status

_PREFIX = "snapshot.storage.kubernetes.io"
CLAIM_IS_SOURCE = f"{_PREFIX}/pvc-as-source-protection"
SNAPSHOT_IS_SOURCE = f"{_PREFIX}/volumesnapshot-as-source-protection"
SNAPSHOT_IS_BOUND = f"{_PREFIX}/volumesnapshot-bound-protection"
CONTENT_IS_BOUND = f"{_PREFIX}/volumesnapshotcontent-bound-protection"
BEING_CREATED = f"{_PREFIX}/volumesnapshot-being-created"
BEING_DELETED = f"{_PREFIX}/volumesnapshot-being-deleted"
DEFAULT_CLASS = f"{_PREFIX}/is-default-class"
ALLOW_MODE_CHANGE = f"{_PREFIX}/allow-volume-mode-change"
MANAGED_BY = f"{_PREFIX}/managed-by"
DELETION_SECRET = {part: f"{_PREFIX}/deletion-secret-{part}" for part in ("namespace", "name")}


class View:
    def __init__(self, client: Client) -> None:
        self._listeners: dict[Resource, list[Callable[[Obj], None]]] = defaultdict(list)
        kinds = (CLAIM, VOLUME, STORAGE_CLASS, SNAPSHOT, SNAPSHOT_CONTENT, SNAPSHOT_CLASS, ATTACHMENT)
        self.caches = {kind: Cache(client, kind, partial(self._changed, kind)) for kind in kinds}

    def listen(self, kind: Resource, listener: Callable[[Obj], None]) -> None:
        self._listeners[kind].append(listener)

    def get(self, kind: Resource, namespace: str, name: str | None) -> Obj | None:
        return self.caches[kind].get(namespace, name or "")

    def all(self, kind: Resource, namespace: str = "") -> list[Obj]:
        return [obj for key, obj in self.caches[kind].objects.items() if key[0] == namespace]

    def is_being_restored(self, namespace: str, snapshot: str) -> bool:
        return any(
            source_snapshot(claim) == snapshot and status(claim).get("phase") == "Pending"
            for claim in self.all(CLAIM, namespace)
        )

    def _changed(self, kind: Resource, obj: Obj) -> None:
        for listener in self._listeners[kind]:
            listener(obj)


def source_snapshot(claim: Obj) -> str | None:
    source = claim["spec"].get("dataSource") or {}
    named = (source.get("apiGroup"), source.get("kind")) == (SNAPSHOT.group, SNAPSHOT.kind)
    return source["name"] if named else None


def is_ready(obj: Obj) -> bool:
    return status(obj).get("readyToUse") is True


def refers_to(ref: Obj, obj: Obj) -> bool:
    return all(ref.get(key) == obj["metadata"][key] for key in ("namespace", "name", "uid"))


def quantity(size: int) -> str:
    for unit, factor in (("Ti", 2**40), ("Gi", 2**30), ("Mi", 2**20), ("Ki", 2**10)):
        if size and size % factor == 0:
            return f"{size // factor}{unit}"
    return str(size)
