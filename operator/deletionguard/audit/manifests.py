"""Turns documents into objects: opens Lists, tells manifests from other files, and checks fields.

A field that the rules read and that has the wrong shape makes the manifest unreadable. Passing over it
would turn a typing mistake into "nothing to lose".
"""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

from pydantic import ValidationError
from pydantic.alias_generators import to_camel

from deletionguard.api import names, resources
from deletionguard.api.guard import GuardSpec, NamespacedGuardSpec
from deletionguard.api.resources import GroupKind, Obj
from deletionguard.audit import documents, objects
from deletionguard.audit.documents import UNRENDERED, Unreadable
from deletionguard.audit.objects import Item, dig, is_custom, text

KUSTOMIZE = "kustomize.config.k8s.io"

# A dict is a mapping with these fields, a list holds its one shape, a pattern is matching text.
_TEXT = re.compile(r".*", re.DOTALL)
_COUNT = re.compile(r"[0-9]{1,10}")
_POLICY = re.compile("Retain|Delete")
_METADATA = {"name": _TEXT, "namespace": _TEXT, "labels": {}, "annotations": {}, "finalizers": [_TEXT]}
_CLAIM_SPEC = {"storageClassName": _TEXT, "volumeName": _TEXT}
_POD_SPEC = {"volumes": [{"persistentVolumeClaim": {"claimName": _TEXT}}]}
_SHAPES: dict[GroupKind, Obj] = {
    **{kind: {"spec": {"template": {"spec": _POD_SPEC}}} for kind in objects.WORKLOADS},
    objects.POD: {"spec": _POD_SPEC},
    objects.CRON_JOB: {"spec": {"jobTemplate": {"spec": {"template": {"spec": _POD_SPEC}}}}},
    objects.STATEFUL_SET: {
        "spec": {
            "replicas": _COUNT,
            "ordinals": {"start": _COUNT},
            "template": {"spec": _POD_SPEC},
            "volumeClaimTemplates": [{"metadata": _METADATA, "spec": _CLAIM_SPEC}],
            "persistentVolumeClaimRetentionPolicy": {"whenDeleted": _POLICY, "whenScaled": _POLICY},
        }
    },
    objects.CLAIM: {"spec": _CLAIM_SPEC},
    objects.VOLUME: {"spec": {"persistentVolumeReclaimPolicy": re.compile("Retain|Delete|Recycle")}},
    objects.STORAGE_CLASS: {"reclaimPolicy": _POLICY},
    objects.SNAPSHOT_CLASS: {"deletionPolicy": _POLICY, "driver": _TEXT, "parameters": {}},
    objects.CRD: {"spec": {"group": _TEXT, "scope": _TEXT, "names": {"kind": _TEXT}}},
    objects.NAMESPACE: {},
    objects.GUARD: {},
    objects.CLUSTER_GUARD: {},
}
_GROUPS = {kind.lower(): (group, kind) for group, kind in _SHAPES}
_RESOURCES = [found for found in vars(resources).values() if isinstance(found, resources.Resource)]


@dataclass
class ParsedFile:
    items: list[Item] = field(default_factory=list)
    errors: list[Unreadable] = field(default_factory=list)
    has_others: bool = False  # Some documents are not manifests.


def parse(data: bytes, file: str = "") -> ParsedFile:
    parsed = ParsedFile()
    for document in documents.read(data):
        if isinstance(document, Unreadable):
            parsed.errors.append(document)
            continue
        for value in _members(document.value):
            try:
                if item := _item(value):
                    item.file, item.line, item.chart_file = file, document.line, document.chart_file
                    parsed.items.append(item)
                parsed.has_others |= item is None
            except Unreadable as error:
                parsed.errors.append(Unreadable(error.reason, document.line, value))
    return parsed


def _members(value: Any) -> Iterator[Any]:
    kind = text(value, "kind")
    if isinstance(value, list):
        for member in value:
            yield from _members(member)
    elif kind.endswith("List") and isinstance(dig(value, "items"), list):
        # The API server's own lists leave the type off their items.
        typed = {"apiVersion": value.get("apiVersion"), "kind": kind[:-4]} if kind != "List" else {}
        for member in value["items"]:
            yield from _members({**typed, **member} if isinstance(member, dict) else member)
    elif value is not None and not (kind.endswith("List") and value.get("items", ...) is None):
        yield value


def _item(value: Any) -> Item | None:
    if not isinstance(value, dict):
        return None
    item = Item.of(value)
    known = _GROUPS.get(item.key.kind.lower())
    if item.key.kind == "List":
        raise Unreadable("a List needs a list of `items`")
    if item.key.group == KUSTOMIZE or not _looks_like_a_manifest(value, known is not None):
        return None
    _check(value, {"apiVersion": _TEXT, "kind": _TEXT, "metadata": _METADATA}, "")
    required = {"apiVersion": item.api_version, "kind": item.key.kind, "metadata.name": item.key.name}
    for name, given in required.items():
        if not given:
            raise Unreadable(f"a manifest has no `{name}`")
    if any("{{" in label for label in item.labels.values()):
        raise Unreadable(UNRENDERED)
    _check_kind(item, known)
    _check(value, _SHAPES.get(item.kind, {}), "")
    if item.kind in objects.GUARDS:
        _check_guard(item)
    return item


def _check_kind(item: Item, known: GroupKind | None) -> None:
    group, kind = item.kind
    is_ours = known in objects.GUARDS or group == names.GROUP
    is_served = is_ours and any((it.api_version, it.kind) == (item.api_version, kind) for it in _RESOURCES)
    is_misspelt = known and item.kind != known and not is_custom(group) and group != "extensions"
    if is_misspelt or (is_ours and not is_served):
        raise Unreadable(f"{item.api_version} has no kind {kind}; check `apiVersion` and `kind`")


def _check_guard(guard: Item) -> None:
    """Refuses an unknown field, as the API server does. In a cluster, one may be a newer release's."""
    unknown = sorted(guard.body.keys() - {"apiVersion", "kind", "metadata", "spec", "status"})
    spec = guard_spec(guard)
    unknown += [f"spec.{name}" for name in spec.unknown_fields()]
    if guard.kind == objects.GUARD:
        cluster_only = sorted(GuardSpec.model_fields.keys() - NamespacedGuardSpec.model_fields.keys())
        unknown += [f"spec.{to_camel(name)}" for name in cluster_only if name in spec.model_fields_set]
    if unknown:
        raise Unreadable(f"the guard {guard.key.name} has the unknown field `{unknown[0]}`")


def _looks_like_a_manifest(value: Obj, known_kind: bool) -> bool:
    """Other files have parts of one: a kubeconfig has a type, and a chart's values may have a `kind`."""
    typed = ("apiVersion" in value) + ("kind" in value)
    if "metadata" in value:
        return typed > 0 or ("spec" in value and bool(text(value, "metadata", "name")))
    return (typed == 2) + known_kind + ("spec" in value) >= 2


def _check(value: Any, shape: Any, path: str) -> None:
    if value is None:
        return
    if isinstance(value, str) and "{{" in value:
        raise Unreadable(UNRENDERED)
    if isinstance(shape, dict):
        if not isinstance(value, dict):
            raise Unreadable(f"`{path}` must be a mapping")
        for name, inner in shape.items():
            _check(value.get(name), inner, f"{path}.{name}" if path else name)
    elif isinstance(shape, list):
        if not isinstance(value, list):
            raise Unreadable(f"`{path}` must be a list")
        for index, member in enumerate(value):
            _check(member, shape[0], f"{path}[{index}]")
    elif isinstance(value, dict | list) or not shape.fullmatch(text(value)):
        wanted = {_TEXT: "text", _COUNT: "a whole number"}.get(shape, shape.pattern.replace("|", " or "))
        raise Unreadable(f"`{path}` must be {wanted}")


def guard_spec(item: Item) -> GuardSpec:
    """Reads a guard's spec, with those of the CRD's own rules that decide what it covers."""
    try:
        spec = GuardSpec.model_validate(_without_nulls(item.spec), by_name=False)
    except ValidationError as error:
        first = error.errors()[0]
        path = ".".join(map(str, ("spec", *first["loc"])))
        raise Unreadable(f"the guard {item.key.name} is not valid: `{path}`: {first['msg']}") from None
    if any((target.name is None) == (target.selector is None) for target in spec.targets):
        raise Unreadable(f"the guard {item.key.name} needs exactly one of name and selector in each target")
    if any(len(gate.model_fields_set - {"name", "timeout", "when"}) != 1 for gate in spec.gates):
        raise Unreadable(f"each gate of the guard {item.key.name} needs exactly one type, such as `snapshot`")
    return spec


def _without_nulls(value: Any) -> Any:
    """Drops null fields, as the API server does."""
    if isinstance(value, dict):
        return {key: _without_nulls(member) for key, member in value.items() if member is not None}
    return [_without_nulls(member) for member in value] if isinstance(value, list) else value
