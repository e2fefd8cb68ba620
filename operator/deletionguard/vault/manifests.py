"""Saves a deleted object's manifest. In Secrets, because the object may be one."""

import base64
import gzip

import orjson

from deletionguard.api import names
from deletionguard.api.record import SavedManifest
from deletionguard.api.resources import SECRET, Obj
from deletionguard.cluster.case import Case
from deletionguard.kube.client import ApiError

_PART = 900_000  # A Secret holds 1 MiB, and other objects may be larger.


async def save(case: Case, obj: Obj) -> None:
    meta = {key: value for key, value in obj["metadata"].items() if key != "managedFields"}
    packed = gzip.compress(orjson.dumps({**obj, "metadata": meta}), mtime=0)
    secrets = []
    for index, start in enumerate(range(0, len(packed), _PART)):
        name = f"{case.record.name}-manifest-{index}"
        secret = {
            "metadata": {
                "namespace": names.VAULT,
                "name": name,
                "labels": {names.RECORD_LABEL: case.record.name},
            },
            "data": {"manifest": base64.b64encode(packed[start : start + _PART]).decode()},
        }
        try:
            await case.client.create(SECRET, secret)
        except ApiError as error:
            if error.status != 409:
                raise
            await case.client.replace(SECRET, secret)
        secrets.append(name)
    case.record.status.manifest = SavedManifest(secrets=secrets)


async def erase(case: Case) -> None:
    for name in case.record.status.manifest.secrets if case.record.status.manifest else ():
        await case.client.delete(SECRET, names.VAULT, name)
    case.record.status.manifest = None
