"""Plans for a deleted object's manifest. It is kept in Secrets, because the object may be one."""

import base64
import gzip
from collections.abc import Sequence

import orjson

from deletionguard.api import names
from deletionguard.api.record import Record, SavedManifest
from deletionguard.api.resources import CREATED_AGAIN, SECRET, Obj
from deletionguard.cache.objects import ApiObject
from deletionguard.cache.outcomes import Outcome
from deletionguard.saves.expiry import is_due
from deletionguard.saves.observe import Observation
from deletionguard.saves.steps import DONE, Address, Create, Delete, Patch, Revise, Step

_PART = 900_000  # A Secret holds 1 MiB, and other objects may be larger.


def save(seen: Observation, obj: Obj) -> Step | Outcome:
    record = seen.record
    if record.status.manifest:
        return DONE
    if seen.stored is None:
        return Revise(store=True)  # Or nothing would ever erase the manifest.
    parts = {f"{record.name}-manifest-{index}": part for index, part in enumerate(_parts(record, obj))}
    for name, part in parts.items():
        secret, data = seen.get(Address(SECRET, names.VAULT, name)), {"data": {"manifest": part}}
        if not secret:
            meta = {"namespace": names.VAULT, "name": name, "labels": {names.RECORD_LABEL: record.name}}
            return Create(SECRET, ApiObject({"metadata": meta, **data}))
        if secret.raw.get("data") != data["data"]:  # An earlier pass made it, and was cut off.
            return Patch(SECRET, secret, data)
    return Revise(fields={"manifest": SavedManifest(secrets=list(parts))})


def _parts(record: Record, obj: Obj) -> list[str]:
    keeps_owners = record.spec.target.group_kind in CREATED_AGAIN  # Those of its fields.
    meta = {key: value for key, value in obj["metadata"].items() if key != "managedFields" or keeps_owners}
    packed = gzip.compress(orjson.dumps({**obj, "metadata": meta}), mtime=0)
    return [base64.b64encode(packed[at : at + _PART]).decode() for at in range(0, len(packed), _PART)]


def addresses(seen: Observation) -> list[Address]:
    saved = seen.record.status.manifest
    return [Address(SECRET, names.VAULT, name) for name in (saved.secrets if saved else ())]


def read(seen: Observation) -> Obj | None:
    """Returns the manifest. No cache has it, so its `addresses` must have been confirmed."""
    return unpack([seen.get(address).raw for address in addresses(seen)])


def unpack(parts: Sequence[Obj | None]) -> Obj | None:
    """Returns the manifest in these Secrets, or None if one of them has gone."""
    if not parts or not all(parts):
        return None
    packed = b"".join(base64.b64decode(part["data"]["manifest"]) for part in parts if part)
    manifest: Obj = orjson.loads(gzip.decompress(packed))
    return manifest


def erase_if_due(seen: Observation) -> Step | Outcome:
    record = seen.record
    if not record.status.manifest or not is_due(record, record.status.expires_at, seen.now):
        return DONE
    if record.status.external and record.status.external.is_kept:  # Only its manifest can erase that.
        return DONE
    for address in addresses(seen):
        secret = seen.get(address)
        if address not in seen.live or (secret and not secret.is_terminating):
            return Delete(SECRET, ApiObject({"metadata": {"namespace": names.VAULT, "name": address.name}}))
    return Revise(fields={"manifest": None})
