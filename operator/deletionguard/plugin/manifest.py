"""`restore --manifest`: a deleted object's manifest, without what tied it to its former life."""

import base64
import copy
import gzip
from collections.abc import Callable

import orjson

from deletionguard.api import crossplane, names
from deletionguard.api.resources import CLAIM, SECRET, Obj, group_of
from deletionguard.cache import composition, gitops
from deletionguard.plugin.errors import Code, Problem
from deletionguard.plugin.objects import Target
from deletionguard.plugin.records import Records
from deletionguard.plugin.terminal import warn
from deletionguard.saves.claims import without_argo_label

_STALE_ANNOTATIONS = (
    names.LAST_APPLIED,
    "argocd.argoproj.io/tracking-id",  # Argo CD would prune the object again.
    "deployment.kubernetes.io/revision",
    "deletionguard.io/",
    "pv.kubernetes.io/bind-completed",
    "pv.kubernetes.io/bound-by-controller",
    "volume.kubernetes.io/selected-node",
    "volume.kubernetes.io/storage-provisioner",
    "volume.beta.kubernetes.io/storage-provisioner",
)


def _drop(mapping: Obj, *keys: str) -> None:
    for key in keys:
        mapping.pop(key, None)


def _claim(obj: Obj) -> None:
    spec = obj["spec"]
    _drop(spec, "volumeName")
    if spec.get("dataSource", {}).get("name", "").startswith(names.RESTORE_PREFIX):
        _drop(spec, "dataSource", "dataSourceRef")


def _service(obj: Obj) -> None:
    if obj["spec"].get("clusterIP") != "None":
        _drop(obj["spec"], "clusterIP", "clusterIPs")


def _job(obj: Obj) -> None:
    if not obj["spec"].get("manualSelector"):
        _drop(obj["spec"], "selector")
        for holder in (obj, obj["spec"]["template"]):
            for prefix in ("", "batch.kubernetes.io/"):
                labels = holder.get("metadata", {}).get("labels", {})
                _drop(labels, f"{prefix}controller-uid", f"{prefix}job-name")


def _crossplane(obj: Obj) -> None:
    """Drops the references to what it had composed, and the pause that the operator has set."""
    for machinery in (obj["spec"], obj["spec"].get("crossplane") or {}):
        _drop(machinery, "resourceRef", "resourceRefs", "claimRef", "compositionRevisionRef")
    annotations = obj["metadata"].get("annotations") or {}
    if crossplane.PAUSED_FOR in annotations:
        _drop(annotations, crossplane.PAUSED)


_BY_KIND: dict[tuple[str, str], Callable[[Obj], None]] = {
    ("", "PersistentVolumeClaim"): _claim,
    ("", "PersistentVolume"): lambda obj: _drop(obj["spec"].get("claimRef", {}), "uid", "resourceVersion"),
    ("", "Namespace"): lambda obj: _drop(obj, "spec"),
    ("", "Pod"): lambda obj: _drop(obj["spec"], "nodeName", "ephemeralContainers"),
    ("", "Service"): _service,
    ("batch", "Job"): _job,
}


def clean(saved: Obj, name: str | None = None, namespace: str | None = None) -> Obj:
    """Owner references go too: the garbage collector deletes an object whose owner is dead."""
    obj = copy.deepcopy(saved)
    if tidy := _BY_KIND.get((group_of(obj["apiVersion"]), obj["kind"])):
        tidy(obj)
    if composition.facts_of(obj):
        _crossplane(obj)
    old = obj["metadata"]
    annotations = gitops.moved(old.get("annotations") or {}, old.get("namespace"), namespace)
    metadata = {
        "name": name or old["name"],
        "namespace": old.get("namespace") and (namespace or old["namespace"]),
        "labels": without_argo_label(old.get("labels") or {}),
        "annotations": {k: v for k, v in annotations.items() if not k.startswith(_STALE_ANNOTATIONS)},
    }
    head = {"apiVersion": obj["apiVersion"], "kind": obj["kind"]}
    _drop(obj, "metadata", "status")
    return {**head, "metadata": {key: value for key, value in metadata.items() if value}, **obj}


async def saved_manifest(records: Records, target: Target, uid: str | None) -> Obj:
    client = records.client
    if not await client.can("get", SECRET, names.VAULT):
        raise Problem(f"saved manifests are Secrets in {names.VAULT}, which you may not read", Code.FORBIDDEN)
    found = [
        record.status.manifest
        for record in await records.ever_of(target)
        if record.status.manifest and uid in (None, record.spec.target.uid)
    ]
    if not found:
        which = "Only that of a guarded object is, and the recycle bin guards only claims"
        raise await records.missing(f"no manifest of {target.located} is saved. {which}")
    packed = b""
    for name in found[-1].secrets:
        secret = await client.get(SECRET, names.VAULT, name)
        if secret is None:
            raise Problem(f"the Secret {name}, which held the manifest, has gone", Code.NOT_FOUND)
        packed += base64.b64decode(secret["data"]["manifest"])
    manifest: Obj = orjson.loads(gzip.decompress(packed))
    return manifest


def advise(target: Target) -> None:
    if target.resource == CLAIM:
        warn(f"this is only its manifest. To be sure of its data too: {target.command('restore')}")
