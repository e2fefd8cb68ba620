"""Finds out whether Helm has installed a workload again since its DELETE.

Helm 3 sends no request for an object that is as its chart says, even if that is Terminating. Only the Secret
in which it stores the release shows that the object is wanted.
"""

import asyncio
import base64
import contextlib
import zlib
from datetime import datetime

import orjson
import yaml

from deletionguard.api.record import Ref
from deletionguard.api.resources import SECRET, Obj
from deletionguard.cache.objects import ApiObject
from deletionguard.kube.client import Client, ignoring

_RELEASE_NAME = "meta.helm.sh/release-name"
_IN_FORCE = "owner=helm,status in (deployed,pending-install,pending-upgrade,pending-rollback)"
_MOST_BYTES, _MOST_IN_OBJECT = 8 * 2**20, 2**18  # Unpacked. A tenant can write any Secret.


async def installs_again(client: Client, workload: Ref, live: ApiObject, deleted_at: datetime) -> bool:
    """Without the right to Secrets, which goes with the chart value keepSecrets, it cannot be known."""
    release = live.annotations.get(_RELEASE_NAME)
    if not release:
        return False
    with ignoring(403):
        stored = await client.list(SECRET, live.namespace, labels=_IN_FORCE, metadata_only=True)
        revisions = [each for each in map(ApiObject, stored) if each.labels.get("name") == release]
        newest = max(revisions, key=lambda each: (each.created_at, len(each.name), each.name), default=None)
        if newest and newest.created_at >= deleted_at.replace(microsecond=0):
            secret = await client.get(SECRET, live.namespace, newest.name) or {}
            return await asyncio.to_thread(declares, secret, workload, deleted_at)
    return False


def declares(secret: Obj, workload: Ref, since: datetime) -> bool:
    """Says whether this revision is from after that time, and has the workload. An unreadable one has not."""
    with contextlib.suppress(LookupError, TypeError, ValueError, RecursionError, zlib.error, yaml.YAMLError):
        packed = base64.b64decode(base64.b64decode(secret["data"]["release"]))
        revision = orjson.loads(zlib.decompressobj(wbits=31).decompress(packed, _MOST_BYTES))
        texts = (text for text in str(revision["manifest"]).split("\n---\n") if len(text) < _MOST_IN_OBJECT)
        objects = (yaml.safe_load(text) for text in texts if workload.kind in text and workload.name in text)
        return datetime.fromisoformat(revision["info"]["last_deployed"]) > since and any(
            (each["kind"], each["metadata"]["name"]) == (workload.kind, workload.name)
            for each in filter(None, objects)
        )
    return False
