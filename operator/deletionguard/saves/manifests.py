"""Saves a deleted object's manifest. In Secrets, because the object may be one."""

import base64
import gzip

import orjson

from deletionguard.api import names
from deletionguard.api.record import SavedManifest
from deletionguard.api.resources import SECRET, Obj
from deletionguard.cache.record_update import RecordUpdate
from deletionguard.kube.client import ApiError

_PART = 900_000  # A Secret holds 1 MiB, and other objects may be larger.


async def save(update: RecordUpdate, obj: Obj) -> None:
    meta = {key: value for key, value in obj["metadata"].items() if key != "managedFields"}
    packed = gzip.compress(orjson.dumps({**obj, "metadata": meta}), mtime=0)
    secrets = []
    for index, start in enumerate(range(0, len(packed), _PART)):
        name = f"{update.record.name}-manifest-{index}"
        secret = {
            "metadata": {
                "namespace": names.VAULT,
                "name": name,
                "labels": {names.RECORD_LABEL: update.record.name},
            },
            "data": {"manifest": base64.b64encode(packed[start : start + _PART]).decode()},
        }
        try:
            await update.client.create(SECRET, secret)
        except ApiError as error:
            if error.status != 409:
                raise
            await update.client.replace(SECRET, secret)
        secrets.append(name)
    update.record.status.manifest = SavedManifest(secrets=secrets)


async def read(update: RecordUpdate) -> Obj | None:
    saved = update.record.status.manifest
    parts = (
        [await update.client.get(SECRET, names.VAULT, name) for name in saved.secrets] if saved else [None]
    )
    if not all(parts):
        return None
    packed = b"".join(base64.b64decode(part["data"]["manifest"]) for part in parts if part)
    manifest: Obj = orjson.loads(gzip.decompress(packed))
    return manifest


async def erase(update: RecordUpdate) -> None:
    for name in update.record.status.manifest.secrets if update.record.status.manifest else ():
        await update.client.delete(SECRET, names.VAULT, name)
    update.record.status.manifest = None
