"""Defines an object as the rules see it, whether it came from a file, a Helm release or a cluster."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from deletionguard.api import resources
from deletionguard.api.resources import GroupKind, Obj, group_of

CLAIM = resources.CLAIM.group_kind
VOLUME = resources.VOLUME.group_kind
NAMESPACE = resources.NAMESPACE.group_kind
CRD = resources.CRD.group_kind
POD = resources.POD.group_kind
STATEFUL_SET = resources.STATEFUL_SET.group_kind
CRON_JOB = resources.CRON_JOB.group_kind
STORAGE_CLASS = resources.STORAGE_CLASS.group_kind
SNAPSHOT = resources.SNAPSHOT.group_kind
SNAPSHOT_CLASS = resources.SNAPSHOT_CLASS.group_kind
SNAPSHOT_CONTENT = resources.SNAPSHOT_CONTENT.group_kind
GUARD = resources.GUARD.group_kind
CLUSTER_GUARD = resources.CLUSTER_GUARD.group_kind
GUARDS = (GUARD, CLUSTER_GUARD)
SECRET = resources.SECRET.group_kind
WORKLOADS = frozenset(workload.group_kind for workload in resources.WORKLOADS)
APPLICATION = ("argoproj.io", "Application")
APPLICATION_SET = ("argoproj.io", "ApplicationSet")
KUSTOMIZATION = ("kustomize.toolkit.fluxcd.io", "Kustomization")
HELM_RELEASE = ("helm.toolkit.fluxcd.io", "HelmRelease")
RESOURCE_SET = ("fluxcd.controlplane.io", "ResourceSet")
GITOPS_APPS = frozenset({APPLICATION, APPLICATION_SET, KUSTOMIZATION, HELM_RELEASE, RESOURCE_SET})
FOLDER = ("", "Folder")  # Stands for a folder that nothing deploys, when not all of it could be seen.
XRD = ("apiextensions.crossplane.io", "CompositeResourceDefinition")

# Kubernetes' own groups have no dot, or one word before `k8s.io`; these few have two.
_BUILT_IN = re.compile(r"[^.]*|([^.]+|rbac\.authorization|(flowcontrol|internal)\.apiserver)\.k8s\.io")
# Settings and lines that cannot change which objects there are.
_IMAGE = r"image(\.repository|\.registry)?|(new|image_?)?tag|digest"
_IMAGE_SETTING = re.compile(rf"(?i)(^|[._])({_IMAGE})(\.value|\.name)?$|kustomize\.images\.")
_HARMLESS_LINE = re.compile(r"\s*($|#|(- )?(image|tag|newTag|digest): *[^\s{])")
_TRUE = frozenset({"true", "yes", "on", "y"})
_FALSE = frozenset({"false", "no", "off", "n"})
ARGO_FINALIZER = "resources-finalizer.argocd.argoproj.io"
GENERATED = "the Applications that it generates"
NEVER_RUN = "a repository's plugins are never run"
REMOTE_BASE = "a remote base is not fetched"
MAX_NESTING = 30


def is_custom(group: str) -> bool:
    return not _BUILT_IN.fullmatch(group)


def dig(value: Any, *path: str) -> Any:
    for step in path:
        if not isinstance(value, dict):
            return None
        value = value.get(step)
    return value


def text(value: Any, *path: str) -> str:
    found = dig(value, *path)
    if isinstance(found, bool):
        return str(found).lower()
    return str(found) if isinstance(found, str | int | float) else ""


def flag(value: Any, *path: str) -> bool:
    return text(value, *path).lower() in _TRUE


def is_off(value: Any, *path: str) -> bool:
    """Says if it is switched off in so many words. Absent is not off."""
    return text(value, *path).lower() in _FALSE


def number(value: Any, *path: str, default: int = 0) -> int:
    found = text(value, *path)
    return int(found) if re.fullmatch(r"[-+]?[0-9]{1,18}", found) else default


def entries(value: Any, *path: str) -> list[Any]:
    found = dig(value, *path)
    return found if isinstance(found, list) else []


def words(value: Any, *path: str) -> list[str]:
    return [text(entry) for entry in entries(value, *path)]


def pairs(value: Any, *path: str) -> dict[str, str]:
    found = dig(value, *path)
    return {key: text(entry) for key, entry in found.items()} if isinstance(found, dict) else {}


def merged(*layers: Any) -> dict[str, Any]:
    """Merges mappings as Helm does values: later ones win, at any depth. Anything else counts as empty."""
    result: dict[str, Any] = {}
    for layer in layers:
        for key, value in layer.items() if isinstance(layer, dict) else ():
            result[key] = merged(result.get(key), value) if isinstance(value, dict) else value
    return result


def leaves(value: Any, path: str = "") -> Iterator[tuple[str, Any]]:
    """Yields each scalar with its dotted path. A list's entry goes by its name if it has one."""
    if not isinstance(value, dict | list):
        yield path, value
    for name, member in members(value):
        yield from leaves(member, f"{path}.{name}" if path else name)


def members(value: Any) -> Iterator[tuple[str, Any]]:
    if isinstance(value, dict):
        yield from value.items()
    elif isinstance(value, list):
        names = [text(it, "name") or text(it, "id") or text(it, "metadata", "name") for it in value]
        are_distinct = all(names) and len(set(names)) == len(names)
        yield from zip(names if are_distinct else map(str, range(len(value))), value, strict=True)


def significant_lines(value: Any) -> list[str]:
    """Lists what settings or files say, without comments and without what only chooses an image."""
    lines = []
    for path, leaf in sorted(leaves(value), key=lambda pair: pair[0]):
        written = leaf.decode(errors="backslashreplace") if isinstance(leaf, bytes) else text(leaf)
        if "\n" in written:
            lines += [f"{path}: {line}" for line in written.splitlines() if not _HARMLESS_LINE.match(line)]
        elif written and not _IMAGE_SETTING.search(path):
            lines.append(f"{path}: {written}")
    return lines


class UnseenRelease(NamedTuple):
    """Describes a Helm release whose chart could not be had."""

    namespace: str
    repository: str
    name: str
    version: str
    values: dict[str, Any]


class Unseen(NamedTuple):
    """Describes a part of what a GitOps application deploys that could not be rendered."""

    what: str  # The same on both sides of a plan, for the same thing.
    why: str
    inputs: Any = None  # Mappings and lists. While they stay the same, so does what is hidden.
    release: UnseenRelease | None = None
    failed: bool = False  # It should have rendered, and did not.
    is_elsewhere: bool = False  # The GitOps application's whole source is not here.
    hides_objects: bool = True  # Else the objects are known, but perhaps not exactly.
    address: str = ""  # Of a remote base.

    def is_unchanged_in(self, others: "list[Unseen]") -> bool:
        inputs = [other.inputs for other in others if other.what == self.what]
        return self.inputs in inputs or significant_lines(self.inputs) in map(significant_lines, inputs)

    @classmethod
    def elsewhere(cls, path: str, inputs: Any) -> "Unseen":
        return cls(f"the path {path or '.'}", "the source is not in what was read", inputs, is_elsewhere=True)


class Key(NamedTuple):
    """Identifies an object. The version is no part of it: a new apiVersion deletes nothing."""

    group: str
    kind: str
    namespace: str
    name: str

    def __str__(self) -> str:
        return f"{self.kind} {self.namespace}/{self.name}" if self.namespace else f"{self.kind} {self.name}"


@dataclass(eq=False, slots=True)
class Item:
    key: Key
    api_version: str
    body: Obj
    labels: dict[str, str] = field(default_factory=dict)
    annotations: dict[str, str] = field(default_factory=dict)
    file: str = ""
    line: int = 0
    chart_file: str = ""
    implied: bool = False  # A claim that no file holds, but that a StatefulSet will have made.
    made_up_keys: tuple[str, ...] = ()  # Of a Secret: the passwords that a chart seems to have generated.
    # Where it comes from in a repository.
    entry_point: str = "."
    overlay: str = ""  # The folder that was built, if the file lies outside it.
    app: "Item | None" = None
    cluster: str = ""  # Empty for the cluster in which the sync tool runs.
    # Of a GitOps application.
    unseen: list[Unseen] = field(default_factory=list)
    chart_name: str = ""
    is_obeyed: bool = False  # Argo CD is known to read its own Prune, Delete or applicationsSync.

    @classmethod
    def of(cls, obj: Obj) -> "Item":
        version, meta = text(obj, "apiVersion"), obj.get("metadata")
        name = text(meta, "name") or text(meta, "generateName")
        key = Key(group_of(version), text(obj, "kind"), text(meta, "namespace"), name)
        return cls(key, version, obj, pairs(meta, "labels"), pairs(meta, "annotations"))

    @property
    def kind(self) -> GroupKind:
        return self.key[:2]

    @property
    def spec(self) -> Any:
        return self.body.get("spec")

    @property
    def where(self) -> str:
        return f"{self.file}:{self.line}" if self.file and self.line else self.file

    @property
    def finalizers(self) -> list[str]:
        return words(self.body, "metadata", "finalizers")

    @property
    def owner_references(self) -> list[Any]:
        return entries(self.body, "metadata", "ownerReferences")

    @property
    def reference(self) -> dict[str, str]:
        return {"apiVersion": self.api_version, "kind": self.key.kind, "name": self.key.name}

    @property
    def deleted_at(self) -> str:
        return text(self.body, "metadata", "deletionTimestamp")

    @property
    def unseen_releases(self) -> list[UnseenRelease]:
        return [unseen.release for unseen in self.unseen if unseen.release]

    def options(self, annotation: str) -> list[str]:
        return [option.strip() for option in self.annotations.get(annotation, "").split(",")]

    def __str__(self) -> str:
        return str(self.key)


class Unchecked(NamedTuple):
    """Names something that could not be read, and so may hide a loss."""

    what: str
    why: str
    path: str = ""  # The file, if this is a part of one. Else the entry point, if there is one.
    at_stake: str = ""  # The text that was not understood, or what the change does to it.
    is_wrong_input: bool = False  # The command was given nothing that it could check.


def destination_namespace(app: Item) -> str:
    stated = text(app.spec, "destination", "namespace") or text(app.spec, "targetNamespace")
    is_beside = app.kind in (HELM_RELEASE, APPLICATION_SET)
    return stated or (app.key.namespace if is_beside else "")


def destination_cluster(app: Item) -> str:
    destination = text(app.spec, "destination", "name") or text(app.spec, "destination", "server")
    named = destination or text(app.spec, "kubeConfig", "secretRef", "name")
    is_own = named in ("", "in-cluster") or "kubernetes.default.svc" in named
    return app.cluster if is_own else named


def release_name(helm_release: Item) -> str:
    prefix = text(helm_release.spec, "targetNamespace")
    default = f"{prefix}-{helm_release.key.name}" if prefix else helm_release.key.name
    return text(helm_release.spec, "releaseName") or default


def apps_above(item: Item) -> list[Item]:
    """Gives the GitOps applications that deploy it, nearest first."""
    return [item.app, *apps_above(item.app)] if item.app else []
