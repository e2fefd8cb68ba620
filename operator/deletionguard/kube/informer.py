"""Follows one kind: lists, then watches, and lists again when the watch has lost its place."""

import asyncio
import time
from collections.abc import Callable
from dataclasses import dataclass, field

from deletionguard.api.resources import Obj, Resource
from deletionguard.kube.client import ApiError, Client

Key = tuple[str, str]  # Namespace (empty for a cluster-scoped object) and name.
_PAGE = 100  # All kinds are listed at once, and a parsed page of records takes megabytes.
_LONGEST_PAUSE = 5.0


def key_of(obj: Obj) -> Key:
    return obj["metadata"].get("namespace") or "", obj["metadata"]["name"]


def is_older(version: str, other: str) -> bool:
    """Lets a store take the answer to its own write at once, and then skip the events before it."""
    if version.isdigit() and other.isdigit():
        return int(version) < int(other)
    return version != other


@dataclass
class Informer:
    """Keeps no objects: `put` and `drop` hand them to a store, and `known` says what that holds.

    A deletion missed during an outage is still reported, at the next listing.
    """

    client: Client
    resource: Resource
    put: Callable[[Obj], None]
    drop: Callable[[Key], None]
    known: Callable[[], set[Key]]
    namespace: str | None = None
    labels: str = ""
    fields: str = ""
    metadata_only: bool = False
    on_state: Callable[[], None] = lambda: None
    listed: asyncio.Event = field(default_factory=asyncio.Event)
    error: ApiError | None = None
    failing_since: float | None = None
    _position: str = field(default="", init=False)  # The store has had every change up to this version.
    _ahead: dict[Key, tuple[str, str]] = field(default_factory=dict, init=False)  # A UID and a version.

    def note_answer(self, obj: Obj) -> bool:
        """Notes the answer to a request, and says whether it is ahead of the watch.

        One that is not must not be stored: the object may have been deleted, and no event would say so again.
        """
        uid, version = obj["metadata"]["uid"], obj["metadata"]["resourceVersion"]
        if not is_older(self._position, version):
            return False
        known = self._ahead.get(key_of(obj))
        if known is None or is_older(known[1], version):
            self._ahead[key_of(obj)] = uid, version
        return True

    def has_passed(self, version: str) -> bool:
        """Says whether the store has had every change up to this version."""
        return not is_older(self._position, version)

    def failing_for(self) -> float:
        return 0.0 if self.failing_since is None else time.monotonic() - self.failing_since

    def found_empty(self) -> None:
        """Counts a kind that is not served as listed."""
        self.listed.set()
        self.report(None)

    async def run(self, *, until_missing: bool = False) -> ApiError:
        version = ""
        pause = 0.0
        while True:
            try:
                version = version or await self._list()
                async for event in self.client.watch(
                    self.resource,
                    self.namespace,
                    version,
                    labels=self.labels,
                    fields=self.fields,
                    metadata_only=self.metadata_only,
                ):
                    if event["type"] == "OPENED":
                        self.report(None)
                    else:
                        version = self._take(event)
                        pause = 0.0
                await asyncio.sleep(0.05)  # A server that closes watches at once must not make us spin.
            except ApiError as error:
                if error.status not in (0, 429):
                    version = ""
                if until_missing and error.status == 404:
                    return error
                self.report(error)
                pause = min(_LONGEST_PAUSE, pause * 2 or 0.1)
                await asyncio.sleep(pause)

    async def _list(self) -> str:
        listed: set[Key] = set()
        version = ""
        async for page in self.client.pages(
            self.resource,
            self.namespace,
            labels=self.labels,
            fields=self.fields,
            metadata_only=self.metadata_only,
            limit=_PAGE,
        ):
            version = page["metadata"].get("resourceVersion", "")
            for item in page["items"]:
                listed.add(key_of(item))
                self.put(item)
        self._position = version
        self._ahead = {key: ahead for key, ahead in self._ahead.items() if is_older(version, ahead[1])}
        for key in self.known() - listed - self._ahead.keys():
            self.drop(key)
        if not self.listed.is_set():
            self.listed.set()
            self.on_state()
        return version

    def _take(self, event: Obj) -> str:
        obj = event["object"]
        self._position = str(obj["metadata"]["resourceVersion"])
        if event["type"] == "BOOKMARK":
            return self._position
        key = key_of(obj)
        uid, version = self._ahead.get(key, (obj["metadata"]["uid"], self._position))
        is_caught_up = not is_older(self._position, version)
        if is_caught_up:
            self._ahead.pop(key, None)
        if event["type"] != "DELETED":
            self.put(obj)
        elif is_caught_up or uid == obj["metadata"]["uid"]:  # Else the store has a newer object of this name.
            self.drop(key)
        return self._position

    def report(self, error: ApiError | None) -> None:
        changed = (error and error.status) != (self.error and self.error.status)
        self.error = error
        self.failing_since = (self.failing_since or time.monotonic()) if error else None
        if changed:
            self.on_state()


class Cache:
    """An informer that keeps whole objects, for kinds of which there are few."""

    def __init__(
        self,
        client: Client,
        resource: Resource,
        on_change: Callable[[Obj], None] = lambda _: None,
        *,
        namespace: str | None = None,
        labels: str = "",
        fields: str = "",
    ) -> None:
        self.objects: dict[Key, Obj] = {}
        self._on_change = on_change
        self.informer = Informer(
            client, resource, self._put, self._drop, lambda: set(self.objects), namespace, labels, fields
        )

    def get(self, namespace: str, name: str) -> Obj | None:
        return self.objects.get((namespace, name))

    def put(self, obj: Obj) -> None:
        """Takes the answer to a request."""
        if self.informer.note_answer(obj):
            self._put(obj)

    def _put(self, obj: Obj) -> None:
        old = self.objects.get(key_of(obj))
        if old and is_older(obj["metadata"]["resourceVersion"], old["metadata"]["resourceVersion"]):
            return
        obj["metadata"].pop("managedFields", None)
        self.objects[key_of(obj)] = obj
        self._on_change(obj)

    def _drop(self, key: Key) -> None:
        if obj := self.objects.pop(key, None):
            self._on_change(obj)
