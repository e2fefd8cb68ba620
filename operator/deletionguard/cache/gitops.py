"""Argo CD's Applications and Flux's Kustomizations and HelmReleases: what each tracks, and takes with it.

An object names its application in an annotation or a label. The application says whether it deploys to this
cluster, and whether its deletion cascades.
"""

import re
from collections.abc import Mapping
from typing import NamedTuple
from urllib.parse import urlsplit

from deletionguard.api import names
from deletionguard.api.resources import (
    APPLICATION,
    CRD,
    HELM_RELEASE,
    KUSTOMIZATION,
    GroupKind,
    Obj,
    Resource,
)

ARGO_FINALIZER = "resources-finalizer.argocd.argoproj.io"
_TRACKING_ID = "argocd.argoproj.io/tracking-id"
_SYNC_OPTIONS = "argocd.argoproj.io/sync-options"
ARGO_INSTANCE = "argocd.argoproj.io/instance"  # Its Helm chart tracks by this label instead of the next.
_INSTANCE = "app.kubernetes.io/instance"
_HELM_POLICY = "helm.sh/resource-policy"
_FLUX_SPARES = {"prune": "disabled", "reconcile": "disabled", "ssa": "ignore"}
_EKS_CLUSTER = re.compile(r"arn:[-a-z]+:eks:")
_FAILED_PRUNE = re.compile(r"(\w+)/(?:([\w.-]+)/)?([\w.:-]+) delete failed")


class ObjectName(NamedTuple):
    kind: str
    namespace: str
    name: str


class Tracker(NamedTuple):
    """How an object names its application."""

    kind: GroupKind
    namespace: str  # Empty for Argo CD's own namespace, whichever that is.
    name: str
    spared: bool  # The object stays when its application is deleted.
    by_instance_label: bool = False  # Helm sets that label too, so it proves nothing alone.


class Deploys(NamedTuple):
    """What is remembered of an application."""

    is_local: bool
    cascades: bool  # An Application also needs Argo CD's finalizer.
    created_at: str
    is_at_home: bool = False  # An Application that is, as far as it says, in Argo CD's own namespace.
    wanted: frozenset[ObjectName] = frozenset()  # What it last found in Git.
    pruning: frozenset[ObjectName] = frozenset()  # What it is trying to delete.
    unsure: frozenset[ObjectName] = frozenset()  # What else it lists.

    def may_track(self, name: ObjectName) -> bool:
        lists = (self.wanted, self.pruning, self.unsure)
        return not any(lists) or any(name in listed for listed in lists)


def trackers_of(resource: Resource, metadata: Obj) -> tuple[Tracker, ...]:
    """What has an owner goes with that owner. Its marks may have been copied from it."""
    labels, annotations = metadata.get("labels") or {}, metadata.get("annotations") or {}
    if metadata.get("ownerReferences") or not (labels or annotations):
        return ()
    found = (
        _argo_tracker(resource, metadata, labels, annotations),
        _kustomization_tracker(labels, annotations),
        _helm_release_tracker(resource, labels, annotations),
    )
    return tuple(filter(None, found))


def without_trackers(labels: Mapping[str, str]) -> dict[str, str]:
    """Returns the labels less those by which an application would adopt an object, and prune it."""
    marks = (
        _INSTANCE,
        "argocd.argoproj.io/instance",
        f"{KUSTOMIZATION.group}/name",
        f"{HELM_RELEASE.group}/name",
    )
    return {key: value for key, value in labels.items() if not key.startswith(marks)}


def _argo_tracker(
    resource: Resource, metadata: Obj, labels: Mapping[str, str], annotations: Mapping[str, str]
) -> Tracker | None:
    tracking_id = annotations.get(_TRACKING_ID)
    if tracking_id is None:
        instance = labels.get(ARGO_INSTANCE) or labels.get(_INSTANCE)
    else:
        instance = _application_in(tracking_id, resource, metadata)
    if not instance:
        return None
    spared = (
        resource.group_kind == CRD.group_kind
        or "Delete=false" in _options(annotations, _SYNC_OPTIONS)
        or "keep" in _options(annotations, _HELM_POLICY)
    )
    namespace, _, name = instance.rpartition("_")
    return Tracker(APPLICATION.group_kind, namespace, name, spared, by_instance_label=tracking_id is None)


def _application_in(tracking_id: str, resource: Resource, metadata: Obj) -> str | None:
    """It reads `APPLICATION:GROUP/KIND:NAMESPACE/NAME`. One that names another object was copied."""
    application, _, rest = tracking_id.partition(":")
    kind, _, place = rest.partition(":")
    namespace, _, name = place.partition("/")
    is_own = (kind, name) == (f"{resource.group}/{resource.kind}", metadata.get("name"))
    is_in_place = not resource.namespaced or namespace == metadata.get("namespace")
    return application if is_own and is_in_place else None


def _kustomization_tracker(labels: Mapping[str, str], annotations: Mapping[str, str]) -> Tracker | None:
    group = KUSTOMIZATION.group
    namespace, name = labels.get(f"{group}/namespace"), labels.get(f"{group}/name")
    if not namespace or not name:
        return None
    marks = {**labels, **annotations}
    spared = any(marks.get(f"{group}/{key}", "").lower() == value for key, value in _FLUX_SPARES.items())
    return Tracker(KUSTOMIZATION.group_kind, namespace, name, spared)


def _helm_release_tracker(
    resource: Resource, labels: Mapping[str, str], annotations: Mapping[str, str]
) -> Tracker | None:
    group = HELM_RELEASE.group
    namespace, name = labels.get(f"{group}/namespace"), labels.get(f"{group}/name")
    if not namespace or not name:
        return None
    is_from_crds_folder = resource.group_kind == CRD.group_kind and names.HELM_RELEASE not in annotations
    spared = is_from_crds_folder or "keep" in _options(annotations, _HELM_POLICY)
    return Tracker(HELM_RELEASE.group_kind, namespace, name, spared)


def _options(annotations: Mapping[str, str], key: str) -> list[str]:
    return [option.strip() for option in annotations.get(key, "").split(",")]


def of_application(raw: Obj) -> Deploys:
    metadata, spec, status = raw["metadata"], raw.get("spec") or {}, raw.get("status") or {}
    # A sync that is running may be of an older commit, and still send its DELETEs.
    is_syncing = bool(raw.get("operation")) or (status.get("operationState") or {}).get("phase") == "Running"
    wanted: set[ObjectName] = set()
    pruning: set[ObjectName] = set()
    unsure: set[ObjectName] = set()
    for listed in status.get("resources") or ():
        name = ObjectName(listed.get("kind", ""), listed.get("namespace", ""), listed.get("name", ""))
        if listed.get("status") == "Unknown":
            unsure.add(name)
        elif listed.get("requiresPruning"):
            pruning.add(name)
        else:
            (unsure if is_syncing else wanted).add(name)
    return Deploys(
        is_local=_is_this_cluster(spec.get("destination") or {}),
        cascades="Delete=false" not in ((spec.get("syncPolicy") or {}).get("syncOptions") or ()),
        created_at=metadata.get("creationTimestamp") or "",
        is_at_home=status.get("controllerNamespace") in (None, "", metadata.get("namespace")),
        wanted=frozenset(wanted),
        pruning=frozenset(pruning),
        unsure=frozenset(unsure),
    )


def _is_this_cluster(destination: Obj) -> bool:
    server = destination.get("server")
    if not server:
        return (destination.get("name") or "in-cluster") == "in-cluster"
    # EKS's own Argo CD names every cluster by ARN. If it is another, nothing here bears the tracking ID.
    if _EKS_CLUSTER.match(str(server)):
        return True
    try:
        return (urlsplit(server).hostname or "").startswith("kubernetes.default.svc")
    except ValueError:
        return False


def of_kustomization(raw: Obj) -> Deploys:
    spec, status = raw.get("spec") or {}, raw.get("status") or {}
    ready: Obj = next((found for found in status.get("conditions") or () if found.get("type") == "Ready"), {})
    entries = (status.get("inventory") or {}).get("entries") or ()
    applied = entries if ready.get("status") == "True" else ()
    failed = _FAILED_PRUNE.findall(ready.get("message", "")) if ready.get("reason") == "PruneFailed" else ()
    return Deploys(
        is_local=not spec.get("kubeConfig"),
        cascades=_deletes_its_objects(spec) and not spec.get("suspend"),
        created_at=raw["metadata"].get("creationTimestamp") or "",
        wanted=frozenset(_inventory_name(entry.get("id", "")) for entry in applied),
        pruning=frozenset(ObjectName(*name) for name in failed),
    )


def _deletes_its_objects(spec: Obj) -> bool:
    policy = spec.get("deletionPolicy") or "MirrorPrune"
    return bool(spec.get("prune")) if policy == "MirrorPrune" else policy != "Orphan"


def _inventory_name(entry: str) -> ObjectName:
    """It reads `NAMESPACE_NAME_GROUP_KIND`."""
    namespace, _, rest = entry.partition("_")
    name_and_group, _, kind = rest.rpartition("_")
    return ObjectName(kind, namespace, name_and_group.rpartition("_")[0])


def of_helm_release(raw: Obj) -> Deploys:
    spec = raw.get("spec") or {}
    return Deploys(
        is_local=not spec.get("kubeConfig"),
        cascades=not spec.get("suspend"),
        created_at=raw["metadata"].get("creationTimestamp") or "",
    )


def moved(annotations: Mapping[str, str], old: str | None, new: str | None) -> dict[str, str]:
    """Returns an object's annotations for another namespace, where Helm would refuse to adopt it."""
    if old and new and annotations.get(names.HELM_RELEASE_NAMESPACE) == old:
        return {**annotations, names.HELM_RELEASE_NAMESPACE: new}
    return dict(annotations)
