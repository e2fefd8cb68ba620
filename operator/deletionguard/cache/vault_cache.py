"""Keeps the vault's objects of one role as typed values, and follows them with a watch."""

import zlib
from collections.abc import Callable
from typing import ClassVar, Generic, NamedTuple, TypeVar

import structlog

from deletionguard.api import names
from deletionguard.api.resources import Obj, Resource
from deletionguard.kube.client import Client
from deletionguard.kube.informer import Informer, is_older

V = TypeVar("V")
log = structlog.get_logger()
_DAMAGE = (ValueError, KeyError, TypeError, AttributeError, OSError, EOFError, zlib.error)


class StoredVersion(NamedTuple):
    version: str
    uid: str
    created_at: str
    error: type[Exception] | None  # Why it is unreadable.


def ignore_change(name: str, old: object, new: object) -> None:
    """Does nothing, for a cache that nobody listens to."""


class VaultCache(Generic[V]):
    """An object that cannot be read has a version but no value."""

    resource: ClassVar[Resource]
    role: ClassVar[str]
    metadata_only: ClassVar[bool] = False

    def __init__(self, on_change: Callable[[str, V | None, V | None], None] = ignore_change) -> None:
        self.on_change = on_change  # It gets the name, the old value and the new one.
        self.by_name: dict[str, V] = {}
        self.versions: dict[str, StoredVersion] = {}
        self._selector = f"{names.ROLE_LABEL}={self.role}"
        self._informer: Informer | None = None

    def informer(self, client: Client) -> Informer:
        self._informer = Informer(
            client,
            self.resource,
            self.put,
            lambda key: self.drop(key[1]),
            lambda: {(names.VAULT, name) for name in self.known()},
            names.VAULT,
            self._selector,
            metadata_only=self.metadata_only,
        )
        return self._informer

    def parse(self, obj: Obj) -> V:
        raise NotImplementedError

    def known(self) -> list[str]:
        return list(self.versions)

    def version(self, name: str) -> str | None:
        return self.versions[name].version if name in self.versions else None

    def put(self, obj: Obj) -> None:
        """Takes an event or the answer to a request, unless a later version is known."""
        if self._informer:
            self._informer.note_answer(obj)
        meta = obj["metadata"]
        name, version = meta["name"], meta["resourceVersion"]
        if name in self.versions and not is_older(self.versions[name].version, version):
            return
        try:
            value, failure = self.parse(obj), None
        except _DAMAGE as error:
            log.error("an object in the vault is unreadable", name=name, role=self.role, error=repr(error))
            value, failure = None, type(error)
        self.versions[name] = StoredVersion(version, meta["uid"], meta["creationTimestamp"], failure)
        self.assign(name, value)

    def drop(self, name: str) -> None:
        if self.versions.pop(name, None):
            self.assign(name, None)

    def assign(self, name: str, value: V | None) -> None:
        old = self.by_name.pop(name, None)
        if old is not None:
            self._index(old, False)
        if value is not None:
            self.by_name[name] = value
            self._index(value, True)
        self.on_change(name, old, value)

    def _index(self, value: V, present: bool, /) -> None:
        """Updates a subclass's own indexes."""
