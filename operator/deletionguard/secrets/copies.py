"""Copies of Secrets in the vault: writes, reads and erases them, and gives their values back."""

import contextlib
from collections.abc import Iterator
from datetime import datetime

import orjson

from deletionguard.api import names
from deletionguard.api.resources import SECRET, Obj
from deletionguard.api.secret_fillers import EXTERNAL_SECRET_VERSIONS, EXTERNAL_SECRETS, filler_of, generates
from deletionguard.cache import gitops
from deletionguard.cache.access import ClusterAccess
from deletionguard.kube.client import ApiError, ignoring
from deletionguard.secrets.index import KeptSecret, SecretIndex, SecretOrigin
from deletionguard.secrets.values import Secret, lasting_metadata, put_back_marks

_MANIFEST = f"{names.GROUP}/kept-manifest"  # On a copy: all of the Secret but its values.
# With an entry, but none for the values, the next server-side apply has nobody to conflict with.
_OWNING_ONLY_OUR_MARK = {
    "manager": names.OPERATOR,
    "operation": "Update",
    "apiVersion": "v1",
    "fieldsType": "FieldsV1",
    "fieldsV1": {"f:metadata": {"f:annotations": {f"f:{names.PUT_BACK}": {}}}},
}


@contextlib.contextmanager
def _discreetly(what: str) -> Iterator[None]:
    """Another's webhook or policy may quote the values that it refuses, and our errors end up in logs."""
    try:
        yield
    except ApiError as error:
        if error.status == 0 or error.lacks_right:
            raise
        cause = "a quota is exceeded" if "exceeded quota" in error.message else error.reason or "no reason"
        message = f"the API server refused to {what} ({error.status}, {cause})"
        raise ApiError(error.status, message, error.reason) from None


async def read_live(cluster: ClusterAccess, namespace: str, name: str) -> Secret | None:
    raw = await cluster.client.get(SECRET, namespace, name)
    return Secret(raw) if raw else None


async def read_kept(cluster: ClusterAccess, kept: KeptSecret) -> Secret:
    """The Secret as it was."""
    raw = await cluster.client.get(SECRET, names.VAULT, kept.name)
    if raw is None:
        cluster.state.index(SecretIndex).drop(kept.name)
        raise ApiError(409, f"the copy of Secret {kept.origin.name} has just been erased")
    copy = Secret(raw)
    return Secret({**orjson.loads(copy.annotations[_MANIFEST]), "data": copy.data})


async def keep(cluster: ClusterAccess, origin: SecretOrigin, secret: Secret) -> None:
    manifest = {"metadata": lasting_metadata(secret), "type": secret.type, "immutable": secret.is_immutable}
    meta: Obj = {
        "namespace": names.VAULT,
        "name": origin.copy_name,
        "labels": {names.ROLE_LABEL: names.KEPT_SECRET_ROLE},
        "annotations": {names.KEPT_FROM: _text(origin.dump()), _MANIFEST: _text(manifest)},
    }
    if known := cluster.state.index(SecretIndex).by_name.get(origin.copy_name):
        meta["resourceVersion"] = known.version
    store = cluster.client.replace if known else cluster.client.create
    with _discreetly(f"store a copy of Secret {origin.name} in {names.VAULT}"):
        cluster.state.index(SecretIndex).put(await store(SECRET, {"metadata": meta, "data": secret.data}))


async def set_aside(cluster: ClusterAccess, origin: SecretOrigin, secret: Secret) -> str:
    """Keeps values that are about to be replaced, in case that is a mistake. Returns where."""
    aside = origin.model_copy(update={"set_aside": True, "snapshot_of": None})
    await keep(cluster, aside, secret)
    return f"{names.VAULT}/{aside.copy_name}"


async def mark_unneeded(cluster: ClusterAccess, kept: KeptSecret, since: datetime | None) -> None:
    if kept.origin.unneeded_since == since:
        return
    origin = kept.origin.model_copy(update={"unneeded_since": since})
    meta = {"resourceVersion": kept.version, "annotations": {names.KEPT_FROM: _text(origin.dump())}}
    with _discreetly(f"mark the copy of Secret {origin.name}"):
        stored = await cluster.client.patch(SECRET, names.VAULT, kept.name, {"metadata": meta})
    cluster.state.index(SecretIndex).put(stored)


async def erase(cluster: ClusterAccess, kept: KeptSecret) -> None:
    await cluster.client.delete(SECRET, names.VAULT, kept.name, version=kept.version)
    cluster.state.index(SecretIndex).drop(kept.name)


async def is_refilled(cluster: ClusterAccess, secret: Secret) -> bool:
    """Says whether a controller would fill the Secret with the same values again."""
    if (filler := filler_of(secret.metadata)) != EXTERNAL_SECRETS:
        return filler is not None
    for resource in EXTERNAL_SECRET_VERSIONS:
        with ignoring(404):
            sources = await cluster.client.list(resource, secret.namespace)
            return not any(generates(source, secret.name) for source in sources)
    return True


async def create_again(cluster: ClusterAccess, origin: SecretOrigin, old: Secret, namespace: str) -> None:
    """Pinned, unless an operator owned it: a chart that is installed later would write its own values."""
    marks = put_back_marks(origin, [] if origin.owners else sorted(old.data))
    annotations = gitops.moved(old.annotations, origin.namespace, namespace)
    meta = {"namespace": namespace, "name": origin.name, "labels": old.labels}
    secret = {**old.raw, "metadata": {**meta, "annotations": annotations | marks}}
    with _discreetly(f"create Secret {origin.name}"):
        await _disown(cluster, Secret(await cluster.client.create(SECRET, secret)))


async def overwrite(
    cluster: ClusterAccess, origin: SecretOrigin, live: Secret, data: dict[str, str], marks: dict[str, str]
) -> str:
    """Replaces values that may have been used, and sets them aside. Returns what their owner must know."""
    where = await set_aside(cluster, origin, live)
    await write(cluster, live, data, marks)
    return (
        "has its old ones back. Restart the pods that have read it since. "
        f"The other values are in Secret {where}"
    )


async def write(cluster: ClusterAccess, live: Secret, data: dict[str, str], marks: dict[str, str]) -> None:
    """Writes these values over those that the Secret was given, and ends its wait."""
    changes: Obj = {
        "metadata": {"annotations": {names.AWAITS_VALUES: None, **marks}},
        "data": dict.fromkeys(live.raw.get("data") or ()) | live.data | data,
    }
    if live.annotations.get(names.AWAITS_VALUES) == "immutable":
        changes["immutable"] = True
    with _discreetly(f"change Secret {live.name}"):
        written = Secret(await cluster.client.change(SECRET, live.raw, changes))
        await _disown(cluster, live if live.awaits_values else written)


async def _disown(cluster: ClusterAccess, secret: Secret) -> None:
    entries = secret.metadata.get("managedFields") or ()
    others = [entry for entry in entries if entry.get("manager") != names.OPERATOR]
    changes = {"metadata": {"managedFields": [*others, _OWNING_ONLY_OUR_MARK]}}
    await cluster.client.patch(SECRET, secret.namespace, secret.name, changes, metadata_only=True)


def _text(value: Obj) -> str:
    return orjson.dumps(value, option=orjson.OPT_SORT_KEYS).decode()
