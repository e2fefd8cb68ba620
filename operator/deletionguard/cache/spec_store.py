"""Stores a guard's spec as readable JSON, and gzips what it remembers of single objects."""

from typing import ClassVar

import orjson

from deletionguard.api import names
from deletionguard.api.resources import Obj
from deletionguard.cache.store import Store, StoredRole, pack, unpack
from deletionguard.cache.stored_spec import StoredSpec

_READABLE, _BULKY = "terms.json", "objects.json.gz"


class NewerStoredSpec(ValueError):
    """A newer release wrote it. Unlike a damaged one, it must not be replaced."""


class SpecStore(Store[StoredSpec]):
    role = StoredRole.GUARD_SPEC
    annotations = names.FORMAT_ANNOTATIONS
    # An earlier release leaves a spec of an unknown format alone, and holds its objects.
    data_when_split: ClassVar[dict[str, str]] = {_READABLE: '{"format":2}'}

    def encode(self, value: StoredSpec) -> Obj:
        readable = value.dump()
        bulky = {key: readable.pop(key) for key in ("claims", "left")}
        return {"data": {_READABLE: orjson.dumps(readable).decode()}, "binaryData": {_BULKY: pack(bulky)}}

    def decode(self, config_map: Obj) -> StoredSpec:
        readable = orjson.loads(config_map["data"][_READABLE])
        if readable.get("format", 1) != 1:
            raise NewerStoredSpec(f"its format is {readable['format']}")
        return StoredSpec.model_validate(readable | orjson.loads(unpack(config_map["binaryData"][_BULKY])))

    def is_newer(self, name: str) -> bool:
        return name in self.versions and self.versions[name].error is NewerStoredSpec
