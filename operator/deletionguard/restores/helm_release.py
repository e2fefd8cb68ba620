"""Finds a workload in the Helm release that has installed it again since its DELETE.

Helm 3 sends no request for an object that is as its chart says, even if that is Terminating. Only the Secret
in which it stores the release shows that the object is wanted, and how.
"""

import asyncio
import base64
import contextlib
import zlib
from datetime import datetime

import orjson
import yaml

from deletionguard.api import names
from deletionguard.api.record import Record, Ref
from deletionguard.api.resources import SECRET, Obj
from deletionguard.cache.objects import ApiObject
from deletionguard.kube.client import Client, ignoring

_IN_FORCE = "owner=helm,status in (deployed,pending-install,pending-upgrade,pending-rollback)"
_MOST_BYTES, _MOST_IN_OBJECT = 8 * 2**20, 2**18  # Unpacked. A tenant can write any Secret.
_MOST_RELEASES, _MOST_ALIASES = 20, 12
_UNREADABLE = (AttributeError, LookupError, TypeError, ValueError, RecursionError, zlib.error, yaml.YAMLError)


async def installed_again(client: Client, record: Record) -> Obj | None:
    """Returns the workload's manifest. Without the right to Secrets (keepSecrets), it cannot be known."""
    workload, since = record.spec.target, record.spec.last_attempt.at
    with ignoring(403):
        stored = map(
            ApiObject, await client.list(SECRET, workload.home, labels=_IN_FORCE, metadata_only=True)
        )
        later = (each for each in stored if each.created_at >= since.replace(microsecond=0))
        in_order = sorted(later, key=lambda each: (each.created_at, len(each.name), each.name))
        newest = {revision.labels.get("name"): revision.name for revision in in_order}
        for name in list(newest.values())[-_MOST_RELEASES:]:
            secret = await client.get(SECRET, workload.home, name) or {}
            if manifest := await asyncio.to_thread(manifest_in, secret, workload, since):
                return manifest
    return None


def manifest_in(secret: Obj, workload: Ref, since: datetime) -> Obj | None:
    """Returns the workload as Helm creates it, if this revision has it and is from after that time."""
    with contextlib.suppress(*_UNREADABLE):
        packed = base64.b64decode(base64.b64decode(secret["data"]["release"]))
        revision = orjson.loads(zlib.decompressobj(wbits=31).decompress(packed, _MOST_BYTES))
        if datetime.fromisoformat(revision["info"]["last_deployed"]) <= since:
            return None
        for text in revision["manifest"].split("\n---\n"):
            may_be_it = len(text) < _MOST_IN_OBJECT and workload.kind in text and workload.name in text
            found = ApiObject(_parsed(text) if may_be_it else {})
            is_named = (found.raw.get("kind"), found.name) == (workload.kind, workload.name)
            if is_named and found.namespace in ("", workload.home):
                return _with_helms_marks(found, revision["name"], workload.home)
    return None


def _parsed(text: str) -> Obj:
    """Refuses a text with many aliases, since each can multiply the size of what is sent."""
    if sum(isinstance(token, yaml.AliasToken) for token in yaml.scan(text)) > _MOST_ALIASES:
        raise ValueError("too many aliases")
    as_json: Obj = orjson.loads(orjson.dumps(yaml.safe_load(text + "\n"), option=orjson.OPT_NON_STR_KEYS))
    return as_json or {}


def _with_helms_marks(found: ApiObject, release: str, namespace: str) -> Obj:
    marks = {names.HELM_RELEASE: release, names.HELM_RELEASE_NAMESPACE: namespace}
    labels = found.labels | {"app.kubernetes.io/managed-by": "Helm"}
    return {"metadata": {"labels": labels, "annotations": found.annotations | marks}, "spec": found.spec}
