"""Stores typed values in ConfigMaps of the vault. Each write states the version that it replaces.

A value that is too large for one ConfigMap is split over appendices, which never change. They are written
first, then the ConfigMap that lists them, and only then are the old ones deleted. So after a crash at any
point a reader finds the whole old value or the whole new one.
"""

import base64
import contextlib
import gzip
import uuid
from collections.abc import Callable, Iterable, Set
from enum import StrEnum
from typing import ClassVar, NamedTuple, TypeVar

import orjson

from deletionguard.api import names
from deletionguard.api.base import Model
from deletionguard.api.resources import CONFIG_MAP, Obj
from deletionguard.cache.vault_cache import V, VaultCache, ignore_change
from deletionguard.kube.client import ApiError, Client
from deletionguard.kube.informer import is_older

M = TypeVar("M", bound=Model)
MOST_BYTES = 1_000_000  # A ConfigMap holds 1 MiB.
TRIES = 20
_APPENDICES = f"{names.GROUP}/appendices"  # An annotation that lists their names, in order.
_APPENDIX_OF = f"{names.GROUP}/appendix-of"
# It sorts before every other name of ours, so a listing, like a watch, has the appendices first.
_APPENDIX_PREFIX = "appendix-"
_CONTENT = "content.json.gz"


class StoredRole(StrEnum):
    """What a ConfigMap holds. It is the value of the label deletionguard.io/role."""

    GUARD_SPEC = "terms"
    BRAKE = "brake"
    USED_ACTIONS = "spent-actions"
    FORCED_POD = "forced-pod"
    OUTBOX = "outbox"
    EDITS = "guard-edits"
    FOLLOWED = "followed-objects"
    DELETES = "admitted-deletes"
    TRIAL = "notification-test"


# An admission policy lets only the operator change these. The plugin creates and deletes a trial.
DEFENDED_ROLES = [role.value for role in StoredRole if role is not StoredRole.TRIAL]


class _Appendix(NamedTuple):
    owner: str
    version: str
    content: bytes


def pack(value: Obj) -> str:
    """Returns the value as gzipped JSON, encoded for `binaryData`."""
    return base64.b64encode(gzip.compress(orjson.dumps(value), compresslevel=6, mtime=0)).decode()


def unpack(packed: str) -> bytes:
    return gzip.decompress(base64.b64decode(packed))


class Store(VaultCache[V]):
    """A subclass names its role and says how a value is encoded. Every answer is put in the cache."""

    resource = CONFIG_MAP
    role: ClassVar[StoredRole]
    annotations: ClassVar[dict[str, str]] = {}
    data_when_split: ClassVar[dict[str, str]] = {}  # For a release that knows no appendices.

    def __init__(self, on_change: Callable[[str, V | None, V | None], None] = ignore_change) -> None:
        super().__init__(on_change)
        self._appendices: dict[str, _Appendix] = {}

    def encode(self, value: V) -> Obj:
        """Returns the ConfigMap's `data` and `binaryData`."""
        raise NotImplementedError

    def decode(self, config_map: Obj) -> V:
        raise NotImplementedError

    def parse(self, obj: Obj) -> V:
        if listed := _appendices_of(obj):
            joined = b"".join(self._appendices[name].content for name in listed)
            obj = obj | orjson.loads(gzip.decompress(joined))
        return self.decode(obj)

    def known(self) -> list[str]:
        return [*self.versions, *self._appendices]

    def put(self, obj: Obj) -> None:
        meta = obj["metadata"]
        if owner := (meta.get("annotations") or {}).get(_APPENDIX_OF):
            content = base64.b64decode((obj.get("binaryData") or {}).get("part", ""))
            self._appendices[meta["name"]] = _Appendix(owner, meta["resourceVersion"], content)
        else:
            super().put(obj)

    def drop(self, name: str) -> None:
        self._appendices.pop(name, None)
        super().drop(name)

    async def refresh(self, client: Client) -> None:
        """Adds all that the API server has now to the cache."""
        for obj in await client.list(CONFIG_MAP, names.VAULT, labels=self._selector):
            self.put(obj)

    async def read(self, client: Client, name: str) -> V | None:
        """Asks the API server, since another replica may have written a moment ago."""
        before = self.version(name)
        if obj := await client.get(CONFIG_MAP, names.VAULT, name):
            for missing in set(_appendices_of(obj)) - self._appendices.keys():
                if appendix := await client.get(CONFIG_MAP, names.VAULT, missing):
                    self.put(appendix)
            self.put(obj)
        elif self.version(name) == before:  # Otherwise it was created while we asked.
            self.drop(name)
        if name in self.versions and self.versions[name].error:
            raise ApiError(400, f"ConfigMap {names.VAULT}/{name} is unreadable")
        return self.by_name.get(name)

    async def write(self, client: Client, name: str, value: V, version: str | None) -> None:
        """Replaces exactly that version. Without one, it creates the ConfigMap."""
        body, annotations = self.encode(value), dict(self.annotations)
        written: list[str] = []
        try:
            for part in _parts_if_too_large(body):
                appendix = _APPENDIX_PREFIX + uuid.uuid4().hex
                content = {"binaryData": {"part": base64.b64encode(part).decode()}, "immutable": True}
                await self._send(client, appendix, content, {_APPENDIX_OF: name}, None)
                written.append(appendix)
            if written:
                body, annotations[_APPENDICES] = {"data": self.data_when_split}, ",".join(written)
            stored = await self._send(client, name, body, annotations, version)
        except ApiError as error:
            may_yet_be_stored = _APPENDICES in annotations and error.is_passing
            if written and not may_yet_be_stored:
                # A request that the HTTP library has repeated can conflict with its own first try.
                current = await client.get(CONFIG_MAP, names.VAULT, name, metadata_only=True)
                await self._delete_appendices(client, set(written) - set(_appendices_of(current)))
            raise
        await self._delete_appendices(client, self._appendices_before(name, stored) - set(written))

    async def update(self, client: Client, name: str, empty: V, revise: Callable[[V], V]) -> None:
        """Writes what `revise` returns for the present value, and starts again if another wrote first."""
        for _ in range(TRIES):
            old = await self.read(client, name) or empty
            new, version = revise(old), self.version(name)
            try:
                if new != old:
                    await self.write(client, name, new, version)
                return
            except ApiError as error:
                if not (error.is_conflict or (version and error.status == 404)):
                    raise
        raise ApiError(409, f"ConfigMap {names.VAULT}/{name} kept changing")

    async def delete(self, client: Client, name: str, version: str | None = None) -> None:
        appendices = {each for each, appendix in self._appendices.items() if appendix.owner == name}
        await client.delete(CONFIG_MAP, names.VAULT, name, version=version)
        self.drop(name)
        await self._delete_appendices(client, appendices)

    async def _send(self, client: Client, name: str, body: Obj, annotations: Obj, version: str | None) -> str:
        """Returns the version that was stored."""
        meta = {"namespace": names.VAULT, "name": name, "labels": {names.ROLE_LABEL: self.role.value}}
        obj = {"metadata": {**meta, "annotations": annotations, "resourceVersion": version}, **body}
        stored = await (client.replace if version else client.create)(CONFIG_MAP, obj)
        self.put(stored)
        return str(stored["metadata"]["resourceVersion"])

    def _appendices_before(self, owner: str, version: str) -> Set[str]:
        """Lists those older than this version. A later one may belong to a write that is under way."""
        return {
            name
            for name, appendix in self._appendices.items()
            if appendix.owner == owner and is_older(appendix.version, version)
        }

    async def _delete_appendices(self, client: Client, unused: Iterable[str]) -> None:
        with contextlib.suppress(ApiError):  # Those that are left go with their owner's next write.
            for name in unused:
                await client.delete(CONFIG_MAP, names.VAULT, name)
                self.drop(name)


class ModelStore(Store[M]):
    """Stores a model as gzipped JSON."""

    model: type[M]

    def encode(self, value: M) -> Obj:
        return {"binaryData": {_CONTENT: pack(value.dump())}}

    def decode(self, config_map: Obj) -> M:
        model = self._model_of(config_map["metadata"]["name"])
        return model.model_validate_json(unpack(config_map["binaryData"][_CONTENT]))

    def _model_of(self, name: str) -> type[M]:
        return self.model


class TextStore(Store[dict[str, str]]):
    """Stores text by key, as the ConfigMap's own `data`."""

    def encode(self, value: dict[str, str]) -> Obj:
        return {"data": value}

    def decode(self, config_map: Obj) -> dict[str, str]:
        return config_map.get("data") or {}


def _appendices_of(obj: Obj | None) -> list[str]:
    listed = obj and (obj["metadata"].get("annotations") or {}).get(_APPENDICES)
    return listed.split(",") if listed else []


def _parts_if_too_large(body: Obj) -> list[bytes]:
    text = sum(len(value.encode()) for value in body.get("data", {}).values())
    binary = sum(len(value) * 3 // 4 for value in body.get("binaryData", {}).values())
    if text + binary <= MOST_BYTES:
        return []
    packed = gzip.compress(orjson.dumps(body), compresslevel=1)
    return [packed[start : start + MOST_BYTES] for start in range(0, len(packed), MOST_BYTES)]
