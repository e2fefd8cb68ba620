"""What is remembered of a watched object: little, because there may be 100,000 of them."""

import functools
import sys
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from datetime import datetime
from typing import NamedTuple, Self

import orjson

from deletionguard.api import names
from deletionguard.api.base import stamp
from deletionguard.api.crossplane import ERASER_PREFIX, ERASER_ROLE
from deletionguard.api.record import Ref
from deletionguard.api.resources import (
    APPLICATION,
    ATTACHMENT,
    CLAIM,
    CRD,
    CREATED_AGAIN,
    HELM_RELEASE,
    JOB,
    KUSTOMIZATION,
    NAMESPACE,
    POD,
    REPLICA_SET,
    STORAGE_CLASS,
    VOLUME,
    WORKLOAD_KINDS,
    WORKLOADS,
    GroupKind,
    Obj,
    Resource,
    group_of,
    is_built_in,
)
from deletionguard.cache import composition, gitops
from deletionguard.cache.access_points import AccessPoint, access_point_of, directory_pattern
from deletionguard.cache.composition import CrossplaneFacts, Managed
from deletionguard.cache.disks import Disk, disks_of
from deletionguard.cache.gitops import ARGO_FINALIZER, Deploys, ObjectName, Tracker
from deletionguard.cache.objects import (
    ApiObject,
    ClaimRef,
    PersistentVolume,
    PersistentVolumeClaim,
    is_of_our_create,
)
from deletionguard.cache.packing import Packer
from deletionguard.cache.pod_secrets import secrets_of_pod

CORE_KINDS = {resource.group_kind: resource for resource in (NAMESPACE, CRD, CLAIM, VOLUME, *WORKLOADS)}
ALWAYS_WATCHED = CORE_KINDS | {kind.group_kind: kind for kind in (ATTACHMENT, STORAGE_CLASS)}
_KEPT_WHOLE = (NAMESPACE.group_kind, CLAIM.group_kind, VOLUME.group_kind)
_NO_LABELS: Mapping[str, str] = {}
_NOTES = (names.TOUCHED, names.WAITING, names.APPLIED_AGAIN)


class Owner(NamedTuple):
    api_version: str
    kind: str
    name: str
    uid: str

    @property
    def group_kind(self) -> GroupKind:
        return group_of(self.api_version), self.kind


class Facts(NamedTuple):
    """From beyond the metadata, for the kinds that have to do with storage."""

    mounts: tuple[str, ...] = ()  # Claims that a workload's pods mount.
    templates: tuple[str, ...] = ()  # A StatefulSet's claims, less the ordinal.
    ordinals: range = range(0)  # Of the members that it wants.
    pod_secrets: tuple[str, ...] = ()  # Secrets that they use.
    finished: bool = False  # A pod or a Job that has ended.
    node: str | None = None  # Where a pod runs, or a volume is attached.
    volume: str | None = None  # A claim's, or an attachment's.
    bound: bool = False
    awaits_save: bool = False
    restore_from: str = ""
    data_source: str | None = None
    of_backup_tool: bool = False
    is_scratch: bool = False
    made_by: str = ""
    storage_class: str | None = None
    marked_scratch: bool = False  # A claim, a StorageClass or a Namespace.
    retained: bool = False  # A volume's policy is Retain.
    claim_ref: ClaimRef | None = None
    driver: str | None = None
    being_erased: bool = False
    disks: tuple[Disk, ...] = ()
    access_point: AccessPoint | None = None
    directory_pattern: str | None = None  # Of a StorageClass whose access points can share a directory.
    secrets: tuple[tuple[str, str], ...] = ()  # That a volume's driver needs, by namespace and name.
    deploys: Deploys | None = None  # Of an Application, a Kustomization or a HelmRelease.
    crossplane: CrossplaneFacts | None = None


_NO_FACTS = Facts()


@dataclass(slots=True, eq=False)
class WatchedObject:
    resource: Resource
    namespace: str
    name: str
    uid: str
    version: str
    labels: Mapping[str, str]
    finalizers: tuple[str, ...]
    owners: tuple[Owner, ...]
    deleted_at: datetime | None  # Its deletionTimestamp.
    facts: Facts
    trackers: tuple[Tracker, ...] = ()
    packed: bytes = b""  # For the plans: all of a claim, a volume, or a workload that was applied again.
    notes: Mapping[str, str] = field(default_factory=dict)  # The annotations that we put on it for a while.

    @classmethod
    def of(cls, resource: Resource, raw: Obj) -> Self:
        meta = raw["metadata"]
        labels = meta.get("labels")
        deleted_at = meta.get("deletionTimestamp")
        notes = _notes(meta.get("annotations") or {})
        read_facts = _FACT_READERS.get(resource.group_kind)
        return cls(
            resource=resource,
            namespace=sys.intern(meta.get("namespace") or "") if resource.namespaced else "",
            name=meta.get("name") or "",
            uid=meta.get("uid") or "",
            version=meta.get("resourceVersion") or "",
            labels=_shared_labels(tuple(labels.items())) if labels else _NO_LABELS,
            finalizers=tuple(map(sys.intern, meta.get("finalizers") or ())),
            owners=tuple(
                _owner(owner["apiVersion"], owner["kind"], owner["name"], owner["uid"])
                for owner in meta.get("ownerReferences") or ()
            ),
            deleted_at=datetime.fromisoformat(deleted_at) if deleted_at else None,
            facts=read_facts(raw) if read_facts else _custom_facts(resource, raw),
            trackers=gitops.trackers_of(resource, meta),
            packed=_pack(resource, raw, notes),
            notes=notes,
        )

    def unpacked(self) -> Obj:
        """Returns all of an object that is packed, and of any other what identifies it."""
        meta: Obj = {"name": self.name, "namespace": self.namespace, "uid": self.uid}
        if self.deleted_at:
            meta["deletionTimestamp"] = stamp(self.deleted_at)
        packer = _packer(self.group_kind, self.kept_for is not None)
        raw: Obj = orjson.loads(packer.unpack(self.packed)) if self.packed else {"metadata": meta}
        # The view takes the answer to a change of finalizers without packing the object again.
        raw["metadata"] |= {"resourceVersion": self.version, "finalizers": list(self.finalizers)}
        return raw

    @property
    def group_kind(self) -> GroupKind:
        return self.resource.group_kind

    def is_a(self, resource: Resource) -> bool:
        return self.resource.group_kind == resource.group_kind

    @property
    def home(self) -> str:
        """The namespace whose owners it belongs to; for a Namespace, itself."""
        return self.name if self.is_a(NAMESPACE) else self.namespace

    @property
    def held(self) -> bool:
        """Whether it carries a guard's finalizer."""
        return any(finalizer.startswith(names.GUARD_PREFIXES) for finalizer in self.finalizers)

    @property
    def was_applied_again(self) -> bool:
        """Says whether a tool has applied it since its DELETE. Anyone can write the mark."""
        can_be_created = self.is_a(CLAIM) or self.group_kind in CREATED_AGAIN
        return self.notes.get(names.APPLIED_AGAIN) == self.uid and can_be_created

    @property
    def created_at(self) -> datetime:
        """Returns the creationTimestamp of an object that is packed."""
        return ApiObject(self.unpacked()).created_at

    @property
    def marked(self) -> bool:
        """Whether it carries the finalizer of a parent."""
        return names.MARKER_FINALIZER in self.finalizers

    @property
    def cascades(self) -> bool:
        """Whether it is an application whose deletion deletes what it tracks."""
        deploys = self.facts.deploys
        if deploys is None or not deploys.cascades:
            return False
        return not self.is_a(APPLICATION) or any(name.startswith(ARGO_FINALIZER) for name in self.finalizers)

    @property
    def managed(self) -> Managed | None:
        return self.facts.crossplane.managed if self.facts.crossplane else None

    @property
    def is_eraser(self) -> bool:
        """Says whether it is a managed resource that the operator has made, to erase a retained resource."""
        return self.name.startswith(ERASER_PREFIX) and self.labels.get(names.ROLE_LABEL) == ERASER_ROLE

    def composes(self, part: "WatchedObject") -> bool:
        """Says whether it is that composite's claim, or that object's composite."""
        own, theirs = self.facts.crossplane, part.facts.crossplane
        if own is None or theirs is None or own.role == "managed":
            return False
        is_listed = any(link.names(part.group_kind, part.namespace, part.name) for link in own.parts)
        if own.role == "claim":
            is_named = theirs.claim and theirs.claim.names(self.group_kind, self.namespace, self.name)
            return bool(is_named) and (is_listed or not own.parts)
        # Anyone can name a cluster-scoped owner.
        is_owner = any(owner.uid == self.uid for owner in part.owners)
        return is_owner and (is_listed or part.namespace == self.namespace)

    @property
    def object_name(self) -> ObjectName:
        return ObjectName(self.resource.kind, self.namespace, self.name)

    @property
    def record_name(self) -> str:
        """The name that the record of its deletion has."""
        return names.record_name(self.resource.kind, self.name, self.uid)

    @property
    def kept_for(self) -> str | None:
        """For an object that we made or retained: the name of the record in whose care it is."""
        return self.labels.get(names.RECORD_LABEL)

    @property
    def ref(self) -> Ref:
        return Ref.of(self.resource, self.namespace, self.name, self.uid)


def _notes(annotations: Mapping[str, str]) -> Mapping[str, str]:
    return {key: annotations[key] for key in _NOTES if key in annotations} or _NO_LABELS


@functools.cache
def _packer(kind: GroupKind, is_marked: bool) -> Packer:
    return Packer()


def _pack(resource: Resource, raw: Obj, notes: Mapping[str, str]) -> bytes:
    meta = raw["metadata"]
    if resource.group_kind in _KEPT_WHOLE:
        managers = [
            entry if is_of_our_create(entry) else {"manager": entry.get("manager", "")}
            for entry in meta.get("managedFields") or ()
        ]
        raw = {**raw, "metadata": {**meta, "managedFields": managers}}
    elif names.APPLIED_AGAIN not in notes:
        return b""
    packer = _packer(resource.group_kind, names.RECORD_LABEL in (meta.get("labels") or ()))
    return packer.pack(orjson.dumps(raw))


# A workload's pods have the same owner and labels, and are listed one after another.
_owner = functools.lru_cache(maxsize=1024)(Owner)


@functools.lru_cache(maxsize=1024)
def _shared_labels(labels: tuple[tuple[str, str], ...]) -> Mapping[str, str]:
    return {key: sys.intern(value) for key, value in labels}


def _claim_facts(raw: Obj) -> Facts:
    claim = PersistentVolumeClaim(raw)
    return Facts(
        volume=claim.volume_name,
        bound=claim.is_bound,
        awaits_save=claim.awaits_save,
        restore_from=claim.restore_from,
        data_source=claim.data_source_name,
        of_backup_tool=claim.is_of_backup_tool,
        is_scratch=claim.is_scratch,
        made_by=sys.intern(claim.made_by),
        storage_class=sys.intern(claim.storage_class or ""),
        marked_scratch=_is_marked_scratch(raw),
    )


def _is_marked_scratch(raw: Obj) -> bool:
    return (raw["metadata"].get("annotations") or {}).get(names.SCRATCH) == "true"


def _scratch_facts(raw: Obj) -> Facts:
    return Facts(marked_scratch=True) if _is_marked_scratch(raw) else _NO_FACTS


def _class_facts(raw: Obj) -> Facts:
    return Facts(marked_scratch=_is_marked_scratch(raw), directory_pattern=directory_pattern(raw))


def _volume_facts(raw: Obj) -> Facts:
    volume = PersistentVolume(raw)
    return Facts(
        claim_ref=volume.claim_ref,
        retained=volume.reclaim_policy == "Retain",
        driver=volume.driver,
        being_erased=volume.is_being_erased,
        disks=disks_of(volume.spec),
        access_point=access_point_of(volume),
        secrets=volume.secrets,
    )


def _custom_facts(resource: Resource, raw: Obj) -> Facts:
    found = None if is_built_in(resource.group) else composition.facts_of(raw)
    return Facts(crossplane=found) if found else _NO_FACTS


def _attachment_facts(raw: Obj) -> Facts:
    return Facts(node=raw["spec"]["nodeName"], volume=raw["spec"]["source"].get("persistentVolumeName"))


def _pod_facts(raw: Obj) -> Facts:
    spec = raw.get("spec") or {}
    mounts, secrets = _mounts(spec), secrets_of_pod(spec)
    if mounts:
        finished = (raw.get("status") or {}).get("phase") in ("Succeeded", "Failed")
        return Facts(mounts=mounts, pod_secrets=secrets, finished=finished, node=spec.get("nodeName"))
    return Facts(pod_secrets=secrets) if secrets else _NO_FACTS


def _workload_facts(raw: Obj) -> Facts:
    spec = raw.get("spec") or {}
    templates = tuple(
        f"{(template.get('metadata') or {}).get('name')}-{raw['metadata'].get('name')}"
        for template in spec.get("volumeClaimTemplates") or ()
    )
    pod_spec = _pod_spec(spec)
    facts = Facts(mounts=_mounts(pod_spec), templates=templates, pod_secrets=secrets_of_pod(pod_spec))
    if templates:
        first = (spec.get("ordinals") or {}).get("start", 0)
        return facts._replace(ordinals=range(first, first + spec.get("replicas", 1)))
    return _NO_FACTS if facts == _NO_FACTS else facts


def _replica_set_facts(raw: Obj) -> Facts:
    """A Deployment keeps its old ReplicaSets at zero, and their claims are no longer its own."""
    return _NO_FACTS if (raw.get("spec") or {}).get("replicas") == 0 else _workload_facts(raw)


def _job_facts(raw: Obj) -> Facts:
    return _workload_facts(raw)._replace(finished=job_ending(raw) is not None)


def job_ending(job: Obj) -> Obj | None:
    """The Complete or Failed condition. Anything less means that the Job has not ended."""
    for condition in (job.get("status") or {}).get("conditions") or ():
        if condition["type"] in ("Complete", "Failed") and condition["status"] == "True":
            return dict(condition)
    return None


def _pod_spec(workload_spec: Obj) -> Obj:
    spec = (workload_spec.get("jobTemplate") or {}).get("spec") or workload_spec
    return (spec.get("template") or {}).get("spec") or {}


def _mounts(pod_spec: Obj) -> tuple[str, ...]:
    sources = (volume.get("persistentVolumeClaim") for volume in pod_spec.get("volumes") or ())
    return tuple(source.get("claimName", "") for source in sources if source)


_FACT_READERS: dict[GroupKind, Callable[[Obj], Facts]] = {
    **dict.fromkeys(WORKLOAD_KINDS, _workload_facts),
    POD.group_kind: _pod_facts,
    REPLICA_SET.group_kind: _replica_set_facts,
    JOB.group_kind: _job_facts,
    CLAIM.group_kind: _claim_facts,
    VOLUME.group_kind: _volume_facts,
    NAMESPACE.group_kind: _scratch_facts,
    STORAGE_CLASS.group_kind: _class_facts,
    ATTACHMENT.group_kind: _attachment_facts,
    APPLICATION.group_kind: lambda raw: Facts(deploys=gitops.of_application(raw)),
    KUSTOMIZATION.group_kind: lambda raw: Facts(deploys=gitops.of_kustomization(raw)),
    HELM_RELEASE.group_kind: lambda raw: Facts(deploys=gitops.of_helm_release(raw)),
}
