"""Models that are kept as gzipped JSON, each in a ConfigMap of the vault."""

import base64
import gzip
import zlib
from typing import TypeVar

import orjson

from deletionguard.api import names
from deletionguard.api.base import Model
from deletionguard.api.resources import CONFIG_MAP, Obj
from deletionguard.kube.client import Client

M = TypeVar("M", bound=Model)
_KEY = "content.json.gz"


def with_role(role: str) -> str:
    """A label selector."""
    return f"{names.ROLE_LABEL}={role}"


def version_of(obj: Obj | None) -> str | None:
    return obj["metadata"]["resourceVersion"] if obj else None


def read(config_map: Obj, model: type[M]) -> M:
    try:
        return model.model_validate_json(gzip.decompress(base64.b64decode(config_map["binaryData"][_KEY])))
    except (KeyError, OSError, EOFError, ValueError, zlib.error) as error:
        raise ValueError(f"ConfigMap {config_map['metadata']['name']} is unreadable") from error


async def write(client: Client, name: str, role: str, content: Model, version: str | None) -> Obj:
    """Creates it, or replaces exactly that version."""
    packed = gzip.compress(orjson.dumps(content.dump()), compresslevel=6, mtime=0)
    meta = {"namespace": names.VAULT, "name": name, "labels": {names.ROLE_LABEL: role}}
    config_map: Obj = {"metadata": meta, "binaryData": {_KEY: base64.b64encode(packed).decode()}}
    if version is None:
        return await client.create(CONFIG_MAP, config_map)
    meta["resourceVersion"] = version
    return await client.replace(CONFIG_MAP, config_map)
