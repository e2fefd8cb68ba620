"""What is kept of a claim, and how a new one is made from that."""

from collections.abc import Iterable

from deletionguard.api import names
from deletionguard.api.record import Record, SavedClaim, SavedSnapshot
from deletionguard.api.resources import Obj
from deletionguard.api.storage import to_bytes
from deletionguard.decide.node import Node
from deletionguard.decide.world import World

_NOT_KEPT = (
    "pv.kubernetes.io/",
    "volume.kubernetes.io/",
    "volume.beta.kubernetes.io/storage-provisioner",
    names.OVERRIDE_REASON,
    "argocd.argoproj.io/tracking-id",
)
_INSTANCE = "app.kubernetes.io/instance"


def saved_claim(claim: Obj) -> SavedClaim:
    """Without Argo CD's mark of ownership, or it would prune the restored claim at once.

    The instance label is such a mark only where Argo CD applied the claim and left no tracking
    annotation. Elsewhere it is an ordinary label that selectors, guards' too, rely on.
    """
    meta = claim["metadata"]
    labels, annotations = dict(meta.get("labels") or {}), meta.get("annotations") or {}
    by_argo = any(each.get("manager", "").startswith("argocd") for each in meta.get("managedFields") or ())
    if by_argo and "argocd.argoproj.io/tracking-id" not in annotations:
        labels.pop(_INSTANCE, None)
    return SavedClaim(
        name=meta["name"],
        uid=meta["uid"],
        labels=labels,
        annotations={key: value for key, value in annotations.items() if not key.startswith(_NOT_KEPT)},
        owners=meta.get("ownerReferences") or [],
        spec=claim["spec"],
    )


def from_volume(spec: Obj, volume: str, size: int) -> Obj:
    spec = {**spec, "volumeName": volume}
    return _with_size(spec, size) if _requested(spec) > size else spec  # An expansion that never happened.


def from_snapshot(spec: Obj, snapshot: str, size: int) -> Obj:
    source = {"apiGroup": "snapshot.storage.k8s.io", "kind": "VolumeSnapshot", "name": snapshot}
    spec = {key: value for key, value in spec.items() if key not in ("volumeName", "selector")}
    spec |= {"dataSource": source, "dataSourceRef": source}
    return _with_size(spec, size) if _requested(spec) < size else spec  # Else it would stay Pending.


def fits_volume(spec: Obj, saved: Obj, size: int) -> bool:
    """Whether a new claim with this spec can bind to the saved claim's volume."""
    return (
        spec.get("storageClassName") == saved.get("storageClassName")
        and spec.get("volumeMode") == saved.get("volumeMode")
        and set(spec.get("accessModes") or ()) <= set(saved.get("accessModes") or ())
        and _requested(spec) <= size
    )


def ready_snapshot(record: Record, claim: str) -> SavedSnapshot | None:
    ready = [each for each in record.status.snapshots if each.state == "Ready" and each.claim.name == claim]
    return min(ready, key=lambda each: each.dies_with_volume, default=None)


def restore_source(record: Record, restore_id: str, claim: str) -> str:
    """The name of the VolumeSnapshot that a restored claim is filled from."""
    return names.RESTORE_PREFIX + names.digest(record.name, restore_id, claim, length=16)


def latest(records: Iterable[Record]) -> list[Record]:
    """Newest first. A claim's own record comes before one of its workload that was opened with it."""
    return sorted(
        records,
        key=lambda each: (each.spec.target.kind == "PersistentVolumeClaim", each.spec.last_attempt.at),
        reverse=True,
    )


def predecessor(world: World, namespace: str, name: str) -> Record | None:
    """The record of the last claim of this name, if its data is saved and has not been given back here."""
    records = latest(world.records[uid] for uid in world.records_of_claim[namespace, name])
    for record in (each for each in records if each.status.released_at):
        restores = (
            each for each in record.status.restores if each.state != "Failed" and not each.as_snapshot
        )
        if any((each.namespace, each.name) == (namespace, name) for each in restores):
            return None
        saved = record.restorable_claims().get(name)
        if not saved or saved.annotations.get(names.SET_ASIDE) != saved.uid:
            return record if saved else None
    return None


def is_restored(world: World, claim: Node) -> bool:
    """Whether a restore is making this claim, or has made it under its old name."""
    where = claim.namespace, claim.name
    restores = (each for uid in world.records_of_claim[where] for each in world.records[uid].status.restores)
    return bool(world.restoring[where]) or any(each.made == claim.uid for each in restores)


def _requested(spec: Obj) -> int:
    return to_bytes(((spec.get("resources") or {}).get("requests") or {}).get("storage"))


def _with_size(spec: Obj, size: int) -> Obj:
    return {**spec, "resources": {"requests": {"storage": str(size)}}}
