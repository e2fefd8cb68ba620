"""What restoring from a volume and from a snapshot have in common. Either only ever creates claims."""

from dataclasses import dataclass
from datetime import datetime, timedelta

from deletionguard.api import names
from deletionguard.api.record import Restore, SavedClaim
from deletionguard.api.resources import CLAIM, POD, Obj
from deletionguard.cache import messages
from deletionguard.cache.objects import PersistentVolumeClaim
from deletionguard.cache.record_update import RecordUpdate
from deletionguard.databases.operators import labels_for_copy
from deletionguard.restores.coming_back import RECREATE
from deletionguard.saves import manifests
from deletionguard.saves.claims import INSTANCE_LABEL, saved_claim

_ARRIVAL = timedelta(seconds=30)  # The CREATE that the webhook saw may still be refused after it.


@dataclass(frozen=True)
class NotYet:
    message: str
    recheck_at: datetime | None = None
    awaits_pod: bool = False


@dataclass(frozen=True)
class Impossible:
    why: str


@dataclass(frozen=True)
class Restored:
    made: str  # The UID of the claim or the VolumeSnapshot.
    message: str


RestoreProgress = NotYet | Impossible | Restored


async def read_claim(update: RecordUpdate, restore: Restore) -> PersistentVolumeClaim | None:
    raw = await update.client.get(CLAIM, restore.namespace, restore.name)
    return PersistentVolumeClaim(raw) if raw else None


def name_is_held(claim: PersistentVolumeClaim) -> NotYet:
    holders = messages.some(claim.finalizers)
    return NotYet(f"waiting for the Terminating claim {claim.name} to go; it is held by {holders}")


def name_is_taken(restore: Restore) -> Impossible:
    return Impossible(f"another claim is named {restore.name}; restore under another name with --as")


def await_new_claim(update: RecordUpdate, restore: Restore) -> NotYet | Impossible | None:
    """None if it is for us to make the claim."""
    if restore.id != RECREATE or restore.asked_for:
        return None
    if update.now - restore.at > _ARRIVAL:
        return Impossible(f"the new claim {restore.name} was not created")
    return NotYet(f"waiting for the new claim {restore.name}")


async def create_claim(
    update: RecordUpdate, restore: Restore, saved: SavedClaim, spec: Obj
) -> PersistentVolumeClaim:
    as_itself = (restore.namespace, restore.name) == (update.record.spec.target.namespace, saved.name)
    if "volumeName" in spec and not as_itself:  # Elsewhere its old source means nothing, or something else.
        spec = {key: value for key, value in spec.items() if key not in ("dataSource", "dataSourceRef")}
    saved = await _unabridged(update, saved)
    meta = {
        "namespace": restore.namespace,
        "name": restore.name,
        "labels": saved.labels if restore.name == saved.name else labels_for_copy(saved.labels),
        "annotations": {key: value for key, value in saved.annotations.items() if key != names.SET_ASIDE},
        "ownerReferences": _living_owners(update, saved) if as_itself else [],
    }
    return PersistentVolumeClaim(await update.client.create(CLAIM, {"metadata": meta, "spec": spec}))


async def _unabridged(update: RecordUpdate, saved: SavedClaim) -> SavedClaim:
    """With the large labels and annotations that only the claim's saved manifest has."""
    manifest = (
        await manifests.read(update)
        if saved.abridged and saved.uid == update.record.spec.target.uid
        else None
    )
    if manifest is None:
        return saved
    whole = saved_claim(PersistentVolumeClaim(manifest))
    labels = {key: value for key, value in whole.labels.items() if key != INSTANCE_LABEL} | saved.labels
    return saved.model_copy(update={"labels": labels, "annotations": whole.annotations})


def _living_owners(update: RecordUpdate, saved: SavedClaim) -> list[Obj]:
    """Without `blockOwnerDeletion`: on OpenShift, setting that takes a right on the owner's finalizers."""
    living = []
    for reference in saved.owners:
        owner = update.cluster.state.graph.by_uid.get(reference["uid"])
        if owner and not owner.deleted_at and not owner.is_a(POD):
            living.append({key: value for key, value in reference.items() if key != "blockOwnerDeletion"})
    return living
