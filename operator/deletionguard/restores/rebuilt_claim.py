"""The claim that a restore creates, with what it takes over from the saved one."""

from collections.abc import Callable

from deletionguard.api import names
from deletionguard.api.record import Restore, SavedClaim
from deletionguard.api.resources import CLAIM, POD, Obj
from deletionguard.cache.objects import ApiObject
from deletionguard.saves import claims, manifests
from deletionguard.saves.observe import Observation
from deletionguard.saves.steps import Create, Step

LabelsForCopy = Callable[[dict[str, str]], dict[str, str]]


def create_claim(
    seen: Observation, restore: Restore, saved: SavedClaim, spec: Obj, labels_for_copy: LabelsForCopy
) -> Step:
    target = seen.record.spec.target
    if saved.abridged and saved.uid == target.uid:  # Only its manifest has its large labels and annotations.
        if read := seen.confirm(*manifests.addresses(seen)):
            return read
        saved = claims.unabridged(saved, manifests.read(seen))
    as_itself = (restore.namespace, restore.name) == (target.namespace, saved.name)
    if "volumeName" in spec and not as_itself:  # Elsewhere its old source means nothing, or something else.
        spec = {key: value for key, value in spec.items() if key not in ("dataSource", "dataSourceRef")}
    meta = {
        "namespace": restore.namespace,
        "name": restore.name,
        "labels": saved.labels if restore.name == saved.name else labels_for_copy(saved.labels),
        "annotations": {key: value for key, value in saved.annotations.items() if key != names.SET_ASIDE},
        "ownerReferences": _living_owners(seen, saved) if as_itself else [],
    }
    return Create(CLAIM, ApiObject({"metadata": meta, "spec": spec}))


def _living_owners(seen: Observation, saved: SavedClaim) -> list[Obj]:
    """Leaves out `blockOwnerDeletion`: on OpenShift, setting that takes a right on the owner's finalizers."""
    living = []
    for reference in saved.owners:
        owner = seen.state.graph.by_uid.get(reference["uid"])
        if owner and not owner.deleted_at and not owner.is_a(POD):
            living.append({key: value for key, value in reference.items() if key != "blockOwnerDeletion"})
    return living
