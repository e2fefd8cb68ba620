"""Kinds of object, and the URL paths that address them."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any
from urllib.parse import quote

Obj = dict[str, Any]
GroupKind = tuple[str, str]


def group_of(api_version: str) -> str:
    return api_version.rpartition("/")[0]


def _segment(text: str) -> str:
    if text in ("", ".", ".."):
        raise ValueError(f"{text!r} is not the name of an object")
    return quote(text, safe="")


@dataclass(frozen=True)
class Resource:
    api_version: str
    kind: str
    plural: str
    namespaced: bool = True

    @property
    def group(self) -> str:
        return group_of(self.api_version)

    @cached_property
    def group_kind(self) -> GroupKind:
        return self.group, self.kind

    @property
    def version(self) -> str:
        return self.api_version.rpartition("/")[2]

    @cached_property
    def qualified(self) -> str:
        """As RBAC messages and CRD names spell it: `statefulsets.apps`."""
        return f"{self.plural}.{self.group}" if self.group else self.plural

    def reference(self, name: str, uid: str | None) -> Obj:
        """Names an object of this kind as an owner reference does."""
        return {"apiVersion": self.api_version, "kind": self.kind, "name": name, "uid": uid}

    def path(self, namespace: str | None = None, name: str | None = None, sub: str = "") -> str:
        path = f"/apis/{self.api_version}" if "/" in self.api_version else f"/api/{self.api_version}"
        if namespace and self.namespaced:
            path += f"/namespaces/{_segment(namespace)}"
        path += f"/{self.plural}"
        if name is not None:
            path += f"/{_segment(name)}"
        return f"{path}/{sub}" if sub else path


NAMESPACE = Resource("v1", "Namespace", "namespaces", False)
CLAIM = Resource("v1", "PersistentVolumeClaim", "persistentvolumeclaims")
VOLUME = Resource("v1", "PersistentVolume", "persistentvolumes", False)
POD = Resource("v1", "Pod", "pods")
CONFIG_MAP = Resource("v1", "ConfigMap", "configmaps")
SERVICE = Resource("v1", "Service", "services")
SERVICE_ACCOUNT = Resource("v1", "ServiceAccount", "serviceaccounts")
SECRET = Resource("v1", "Secret", "secrets")
EVENT = Resource("v1", "Event", "events")
STATEFUL_SET = Resource("apps/v1", "StatefulSet", "statefulsets")
DEPLOYMENT = Resource("apps/v1", "Deployment", "deployments")
REPLICA_SET = Resource("apps/v1", "ReplicaSet", "replicasets")
DAEMON_SET = Resource("apps/v1", "DaemonSet", "daemonsets")
JOB = Resource("batch/v1", "Job", "jobs")
CRON_JOB = Resource("batch/v1", "CronJob", "cronjobs")
LEASE = Resource("coordination.k8s.io/v1", "Lease", "leases")
CRD = Resource("apiextensions.k8s.io/v1", "CustomResourceDefinition", "customresourcedefinitions", False)
STORAGE_CLASS = Resource("storage.k8s.io/v1", "StorageClass", "storageclasses", False)
ATTACHMENT = Resource("storage.k8s.io/v1", "VolumeAttachment", "volumeattachments", False)
CLUSTER_ROLE = Resource("rbac.authorization.k8s.io/v1", "ClusterRole", "clusterroles", False)
WHO_AM_I = Resource("authentication.k8s.io/v1", "SelfSubjectReview", "selfsubjectreviews", False)

_SNAPSHOTS = "snapshot.storage.k8s.io/v1"
SNAPSHOT = Resource(_SNAPSHOTS, "VolumeSnapshot", "volumesnapshots")
SNAPSHOT_CONTENT = Resource(_SNAPSHOTS, "VolumeSnapshotContent", "volumesnapshotcontents", False)
SNAPSHOT_CLASS = Resource(_SNAPSHOTS, "VolumeSnapshotClass", "volumesnapshotclasses", False)

_ADMISSION = "admissionregistration.k8s.io/v1"
VALIDATING_WEBHOOKS = Resource(
    _ADMISSION, "ValidatingWebhookConfiguration", "validatingwebhookconfigurations", False
)
MUTATING_WEBHOOKS = Resource(
    _ADMISSION, "MutatingWebhookConfiguration", "mutatingwebhookconfigurations", False
)
POLICY_BINDING = Resource(
    _ADMISSION, "ValidatingAdmissionPolicyBinding", "validatingadmissionpolicybindings", False
)

APPLICATION = Resource("argoproj.io/v1alpha1", "Application", "applications")
KUSTOMIZATION = Resource("kustomize.toolkit.fluxcd.io/v1", "Kustomization", "kustomizations")
HELM_RELEASE = Resource("helm.toolkit.fluxcd.io/v2", "HelmRelease", "helmreleases")
# Deleting one of these makes Argo CD or Flux delete what it has deployed.
DEPLOYERS = {resource.group_kind: resource for resource in (APPLICATION, KUSTOMIZATION, HELM_RELEASE)}

_OURS = "deletionguard.io/v1alpha1"
GUARD = Resource(_OURS, "DeletionGuard", "deletionguards")
CLUSTER_GUARD = Resource(_OURS, "ClusterDeletionGuard", "clusterdeletionguards", False)
RECORD = Resource(_OURS, "DeletionRecord", "deletionrecords")
GUARD_CHANGE = Resource(_OURS, "GuardChange", "guardchanges")
ACTION = Resource(_OURS, "DeletionAction", "deletionactions")
# The operator cannot run without the CRDs of these.
OWN_KINDS = (GUARD, CLUSTER_GUARD, RECORD, ACTION)

WORKLOADS = (STATEFUL_SET, DEPLOYMENT, REPLICA_SET, DAEMON_SET, JOB, CRON_JOB, POD)
WORKLOAD_KINDS = frozenset(workload.group_kind for workload in WORKLOADS)
# The workloads that the operator creates again, if they were applied while it held them.
CREATED_AGAIN = {workload.group_kind: workload for workload in (STATEFUL_SET, DEPLOYMENT)}


def is_built_in(group: str) -> bool:
    return "." not in group or group.endswith(".k8s.io")


def may_have_claims(kind: GroupKind) -> bool:
    """Whether guarding an object of this kind also guards the claims that it owns, mounts or backs."""
    return kind in WORKLOAD_KINDS or kind == VOLUME.group_kind or not is_built_in(kind[0])


def defined_by(crd: Obj) -> Resource | None:
    """Returns the kind that a CRD defines, or None if it serves no version."""
    spec, names = crd["spec"], crd["spec"]["names"]
    version = next((version["name"] for version in spec["versions"] if version["served"]), None)
    if version is None:
        return None
    return Resource(
        f"{spec['group']}/{version}", names["kind"], names["plural"], spec["scope"] == "Namespaced"
    )
