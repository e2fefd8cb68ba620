"""Typed access to claims and volumes as the API server returns them."""

from dataclasses import dataclass
from datetime import datetime
from typing import NamedTuple

from deletionguard.api import names
from deletionguard.api.resources import CLAIM, POD, Obj, group_of
from deletionguard.api.storage import to_bytes

RECLAIM_POLICY = "persistentVolumeReclaimPolicy"
_VOLSYNC_CLEANUP = "volsync.backube/cleanup"
_BACKUP_RUNS = {("volsync.backube", "ReplicationSource"), ("velero.io", "DataUpload")}
PROVISIONED_BY = "pv.kubernetes.io/provisioned-by"
HIDDEN_PROVISIONER = f"{names.GROUP}/retained:"  # Before that annotation's value, so that none acts on it.
IN_USE_FINALIZER = "kubernetes.io/pvc-protection"
VOLUME_IN_USE_FINALIZER = "kubernetes.io/pv-protection"


def is_of_our_create(managed_fields: Obj) -> bool:
    """Finds out whether this entry makes the operator the owner of a claim's size, as creating one does."""
    spec = (managed_fields.get("fieldsV1") or {}).get("f:spec") or {}
    return managed_fields.get("manager") == names.OPERATOR and "f:resources" in spec


class ClaimRef(NamedTuple):
    """A volume's side of a binding. Without a UID, the volume is only reserved for that name."""

    namespace: str
    name: str
    uid: str = ""

    def as_patch(self) -> Obj:
        """For a merge patch, so what must not stay is null."""
        return {
            "apiVersion": CLAIM.api_version,
            "kind": CLAIM.kind,
            "namespace": self.namespace,
            "name": self.name,
            "uid": self.uid or None,
            "resourceVersion": None,
        }


@dataclass(frozen=True)
class ApiObject:
    raw: Obj

    def __bool__(self) -> bool:
        """An object that does not exist is empty."""
        return bool(self.raw)

    @property
    def metadata(self) -> Obj:
        return self.raw.get("metadata") or {}

    @property
    def spec(self) -> Obj:
        return self.raw.get("spec") or {}

    @property
    def status(self) -> Obj:
        return self.raw.get("status") or {}

    @property
    def name(self) -> str:
        return self.metadata.get("name") or ""

    @property
    def namespace(self) -> str:
        return self.metadata.get("namespace") or ""

    @property
    def uid(self) -> str:
        return self.metadata.get("uid") or ""

    @property
    def version(self) -> str:
        return self.metadata.get("resourceVersion") or ""

    @property
    def labels(self) -> dict[str, str]:
        return self.metadata.get("labels") or {}

    @property
    def annotations(self) -> dict[str, str]:
        return self.metadata.get("annotations") or {}

    @property
    def finalizers(self) -> list[str]:
        return self.metadata.get("finalizers") or []

    @property
    def created_at(self) -> datetime:
        return datetime.fromisoformat(self.metadata["creationTimestamp"])

    @property
    def deleted_at(self) -> datetime | None:
        return datetime.fromisoformat(self.metadata["deletionTimestamp"]) if self.is_terminating else None

    @property
    def is_terminating(self) -> bool:
        return bool(self.metadata.get("deletionTimestamp"))

    @property
    def record_name(self) -> str | None:
        """The record in whose care it is."""
        return self.labels.get(names.RECORD_LABEL)


class PersistentVolumeClaim(ApiObject):
    @property
    def volume_name(self) -> str | None:
        return self.spec.get("volumeName") or None

    @property
    def storage_class(self) -> str | None:
        return self.spec.get("storageClassName")

    @property
    def data_source_name(self) -> str | None:
        return (self.spec.get("dataSource") or {}).get("name")

    @property
    def restore_from(self) -> str:
        return self.annotations.get(names.RESTORE_FROM, "").strip()

    @property
    def awaits_save(self) -> bool:
        """Whether we gave it a source that does not exist, to keep it Pending until its save is there."""
        return (self.data_source_name or "").startswith(names.AWAITED_PREFIX) and not self.volume_name

    @property
    def is_of_backup_tool(self) -> bool:
        """Such a tool writes its own backup into whatever the claim binds."""
        return bool(self.spec.get("selector")) or names.VELERO_RESTORE_LABEL in self.labels

    @property
    def controller(self) -> Obj | None:
        return next(
            (each for each in self.metadata.get("ownerReferences") or () if each.get("controller")), None
        )

    @property
    def is_scratch(self) -> bool:
        """Says whether it is a generic ephemeral volume, or a backup tool's temporary copy."""
        owner = self.controller
        kind = (group_of(owner["apiVersion"]), owner["kind"]) if owner else None
        # A StatefulSet hands a claim to its pod too, at a scale-down. That claim's name ends in the pod's.
        if owner and kind == POD.group_kind:
            return self.name.startswith(f"{owner['name']}-") and not self.name.endswith(f"-{owner['name']}")
        return kind in _BACKUP_RUNS or _VOLSYNC_CLEANUP in self.labels

    @property
    def made_by(self) -> str:
        """Returns the field manager that created it, as that of a field which nobody can change."""
        entries = self.metadata.get("managedFields") or ()
        makers = (
            each for each in entries if "f:accessModes" in (each.get("fieldsV1") or {}).get("f:spec", ())
        )
        return str(next((each.get("manager", "") for each in makers), ""))

    @property
    def is_bound(self) -> bool:
        return self.status.get("phase") == "Bound"

    @property
    def has_bound(self) -> bool:
        """It turns Lost when someone rewrites its volume's claimRef, and its pods run on."""
        return self.status.get("phase") in ("Bound", "Lost")

    @property
    def is_in_use(self) -> bool:
        """Of a Terminating claim: whether Kubernetes still sees a pod that uses it."""
        return IN_USE_FINALIZER in self.finalizers


class PersistentVolume(ApiObject):
    @property
    def claim_ref(self) -> ClaimRef | None:
        ref = self.spec.get("claimRef")
        if not ref:
            return None
        return ClaimRef(ref.get("namespace") or "", ref.get("name") or "", ref.get("uid") or "")

    @property
    def claim_uid(self) -> str | None:
        """Anyone can write any volumeName into a claim. Only this side of a binding counts."""
        ref = self.claim_ref
        return (ref.uid or None) if ref else None

    @property
    def reclaim_policy(self) -> str:
        return self.spec.get(RECLAIM_POLICY) or "Retain"

    @property
    def size_bytes(self) -> int:
        return to_bytes((self.spec.get("capacity") or {}).get("storage"))

    @property
    def driver(self) -> str | None:
        return (self.spec.get("csi") or {}).get("driver")

    @property
    def handle(self) -> str | None:
        return (self.spec.get("csi") or {}).get("volumeHandle")

    @property
    def is_bound(self) -> bool:
        return self.status.get("phase") == "Bound"

    @property
    def stays_bound(self) -> bool:
        """The binder also binds a deleted volume that Kubernetes no longer holds, and that then goes."""
        return self.is_bound and (not self.is_terminating or VOLUME_IN_USE_FINALIZER in self.finalizers)

    @property
    def is_released(self) -> bool:
        """A provisioner goes by this and the policy alone. It lags behind a change of the claimRef."""
        return self.status.get("phase") == "Released"

    @property
    def is_available(self) -> bool:
        """Whether the binder has seen that no claim has it."""
        return self.status.get("phase") == "Available"

    @property
    def has_provisioner(self) -> bool:
        """Without one, nothing acts on the policy Delete."""
        return self.provisioner is not None

    @property
    def provisioner(self) -> str | None:
        return self.annotations.get(PROVISIONED_BY, "").removeprefix(HIDDEN_PROVISIONER) or None

    @property
    def is_hidden_from_provisioner(self) -> bool:
        return self.annotations.get(PROVISIONED_BY, "").startswith(HIDDEN_PROVISIONER)

    @property
    def is_declared(self) -> bool:
        """Whether a person or a chart made it, and so may delete it and create it again."""
        return not (self.has_provisioner and self.name.startswith("pvc-"))

    @property
    def secrets(self) -> tuple[tuple[str, str], ...]:
        """The namespace and name of each Secret that its driver needs, such as an encryption key."""
        csi = self.spec.get("csi") or {}
        refs = (ref for key, ref in csi.items() if key.endswith("SecretRef"))
        return tuple(sorted({(ref.get("namespace", ""), ref.get("name", "")) for ref in refs}))

    @property
    def is_being_erased(self) -> bool:
        """Whether its claim has gone, and its disk is being deleted."""
        return self.status.get("phase") in ("Released", "Failed") and self.reclaim_policy == "Delete"

    def manifest(self) -> Obj:
        """What is needed to create it again, without any mark of ours."""
        labels = {key: value for key, value in self.labels.items() if names.GROUP not in key}
        kept = {key: value for key, value in self.annotations.items() if names.GROUP not in key}
        its_own = {PROVISIONED_BY: self.provisioner, names.MADE_FOR: self.annotations.get(names.MADE_FOR)}
        annotations = {key: value for key, value in (kept | its_own).items() if value is not None}
        return {
            "metadata": {"name": self.name, "labels": labels, "annotations": annotations},
            "spec": self.spec,
        }
