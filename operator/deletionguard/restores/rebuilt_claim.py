"""The claim that a restore creates, with what it takes over from the saved one."""

from collections.abc import Callable

from deletionguard.api import names
from deletionguard.api.record import Ref, Restore, SavedClaim
from deletionguard.api.resources import CLAIM, POD, Obj
from deletionguard.cache import gitops
from deletionguard.cache.objects import is_of_our_create
from deletionguard.restores.rebuilt import create_guarded
from deletionguard.saves import claims, manifests
from deletionguard.saves.observe import Observation
from deletionguard.saves.steps import Address, Patch, Step

LabelsForCopy = Callable[[dict[str, str]], dict[str, str]]


def create_claim(
    seen: Observation, restore: Restore, saved: SavedClaim, spec: Obj, labels_for_copy: LabelsForCopy
) -> Step:
    target = seen.record.spec.target
    if saved.abridged and saved.uid == target.uid:  # Only its manifest has its large labels and annotations.
        if read := seen.confirm(*manifests.addresses(seen)):
            return read
        saved = claims.unabridged(saved, manifests.read(seen))
    labels = claims.without_argo_label(saved.labels)  # An earlier release saved that.
    as_itself = (restore.namespace, restore.name) == (target.namespace, saved.name)
    if "volumeName" in spec and not as_itself:  # Elsewhere its old source means nothing, or something else.
        spec = {key: value for key, value in spec.items() if key not in ("dataSource", "dataSourceRef")}
    annotations = gitops.moved(saved.annotations, target.namespace, restore.namespace)
    meta = {
        "namespace": restore.namespace,
        "name": restore.name,
        "labels": labels if restore.name == saved.name else labels_for_copy(labels),
        "annotations": {key: value for key, value in annotations.items() if key != names.SET_ASIDE},
        "ownerReferences": _living_owners(seen, saved) if as_itself else [],
    }
    raw: Obj = {"metadata": meta, "spec": spec}
    if "volumeName" not in spec and as_itself:
        raw["metadata"]["annotations"] = claims.noting_source(saved.spec, raw["metadata"]["annotations"])
    return create_guarded(seen, CLAIM, raw)


def give_up_fields(seen: Observation, made: Restore | Ref) -> Step | None:
    """Ends our ownership of the labels, the annotations and the size of a claim that we have created.

    Helm 4 and `kubectl apply --server-side` would fail with a conflict when they next changed one of these.
    """
    address = Address(CLAIM, made.namespace or "", made.name)
    claim = seen.get(address)
    entries = claim.metadata.get("managedFields") or ()
    if not any(map(is_of_our_create, entries)):
        return None
    # Without any entry, the next apply would take all fields for someone else's.
    immutable: Obj = {"fieldsV1": {"f:spec": {"f:volumeMode": {}}}}
    kept = [entry | immutable if is_of_our_create(entry) else entry for entry in entries]
    # The cache has only the names of the other managers.
    return seen.confirm(address) or Patch(CLAIM, claim, {"metadata": {"managedFields": kept}})


def _living_owners(seen: Observation, saved: SavedClaim) -> list[Obj]:
    """Leaves out `blockOwnerDeletion`: on OpenShift, setting that takes a right on the owner's finalizers."""
    living = []
    for reference in saved.owners:
        owner = seen.state.graph.by_uid.get(reference["uid"])
        if owner and not owner.deleted_at and not owner.is_a(POD):
            living.append({key: value for key, value in reference.items() if key != "blockOwnerDeletion"})
    return living
