"""Gives manifests the identity that they would have in a cluster, and tells a repository's clusters apart."""

import posixpath
from collections import defaultdict
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from deletionguard.api.resources import GroupKind
from deletionguard.audit import installs, objects
from deletionguard.audit.inventory import AuditContext, Inventory, defines
from deletionguard.audit.objects import Item, Key, dig, merged, text
from deletionguard.audit.source import ManifestSource

_CLUSTER_SCOPED = frozenset(
    """APIService CSIDriver CSINode CertificateSigningRequest ClusterRole ClusterRoleBinding
    ClusterTrustBundle CustomResourceDefinition DeviceClass FlowSchema IngressClass MutatingAdmissionPolicy
    MutatingAdmissionPolicyBinding MutatingWebhookConfiguration Namespace Node PersistentVolume PriorityClass
    PriorityLevelConfiguration RuntimeClass ServiceCIDR StorageClass ValidatingAdmissionPolicy
    ValidatingAdmissionPolicyBinding ValidatingWebhookConfiguration VolumeAttachment
    VolumeAttributesClass""".split()  # noqa: SIM905  # A list would take 25 lines.
)
_CUSTOM_CLUSTER_SCOPED = (
    objects.CLUSTER_GUARD,
    objects.SNAPSHOT_CLASS,
    objects.SNAPSHOT_CONTENT,
    objects.XRD,
)


class _Origin(NamedTuple):
    cluster: str
    entry_point: str


@dataclass
class _Environment:
    """Groups entry points that can share a cluster, since no two of them define the same object."""

    cluster: str
    origins: list[_Origin] = field(default_factory=list)
    keys: set[tuple[int, Key]] = field(default_factory=set)  # With the side of the plan.

    def has_same_name(self, origin: _Origin) -> bool:
        """`guards/prod` more likely goes with `apps/prod` than with `apps/dev`."""
        name = posixpath.basename(origin.entry_point)
        return any(posixpath.basename(other.entry_point) == name for other in self.origins)


def inventories(namespace: str | None, *sides: ManifestSource) -> list[list[Inventory]]:
    """Gives an inventory of each side for each environment. There is always at least one environment."""
    everything = [item for side in sides for item in side.items]
    scopes = _stated_scopes(everything)
    assumed = {item for item in everything if _place(item, scopes, namespace)}
    installs.mark_obeyed(everything)
    exemptions = installs.exemptions(everything)
    by_origin: list[dict[_Origin, list[Item]]] = [defaultdict(list) for _ in sides]
    for grouped, side in zip(by_origin, sides, strict=True):
        for item in side.items:
            grouped[_Origin(item.cluster, item.entry_point)].append(item)
    result = []
    for environment in _environments(by_origin):
        contents = _contents(environment, by_origin, sides)
        result.append(
            [
                _inventory(items, AuditContext(cluster=environment.cluster, exemptions=exemptions), assumed)
                for items in contents
            ]
        )
    return result


def _contents(
    environment: _Environment, by_origin: list[dict[_Origin, list[Item]]], sides: tuple[ManifestSource, ...]
) -> list[list[Item]]:
    """Gives each side's objects, after the GitOps applications that deploy them from another cluster."""
    own = [[item for origin in environment.origins for item in grouped[origin]] for grouped in by_origin]
    remote = (item for items in own for item in items if item.cluster)
    above = {(app.cluster, app.key) for item in remote for app in objects.apps_above(item)}
    elsewhere = {place for place in above if place[0] != environment.cluster}
    return [
        [item for item in side.items if (item.cluster, item.key) in elsewhere] + items
        for side, items in zip(sides, own, strict=True)
    ]


def _environments(by_origin: list[dict[_Origin, list[Item]]]) -> list[_Environment]:
    keys: dict[_Origin, set[tuple[int, Key]]] = defaultdict(set)
    for side, grouped in enumerate(by_origin):
        for origin, items in grouped.items():
            keys[origin] |= {(side, item.key) for item in items}
    environments = [_Environment("")]
    for origin in sorted(keys, key=lambda origin: (-len(keys[origin]), origin)):
        in_cluster = (found for found in environments if found.cluster == origin.cluster)
        fitting = [found for found in in_cluster if found.keys.isdisjoint(keys[origin])]
        if not fitting:
            fitting.append(_Environment(origin.cluster))
            environments += fitting
        chosen = max(fitting, key=lambda found: len(fitting) > 1 and found.has_same_name(origin))
        chosen.origins.append(origin)
        chosen.keys |= keys[origin]
    return environments


def _inventory(items: list[Item], context: AuditContext, assumed: set[Item]) -> Inventory:
    context.without_namespace = {item.key for item in items if item in assumed}
    placed: dict[Key, Item] = {}
    apps: dict[Key, dict[Key, None]] = defaultdict(dict)
    repeated: dict[Key, None] = {}
    for item in items:
        if item.app and item.app.key != item.key:
            apps[item.key][item.app.key] = None
        earlier = placed.setdefault(item.key, item)
        if earlier is not item and earlier.app is item.app:
            repeated[item.key] = None
            placed[item.key] = _patched(earlier, item)
    for key, found in apps.items():
        context.deployed_by[key] = [placed[app] for app in found if app in placed]
    context.repeated = list(repeated)
    return Inventory(placed.values(), context)


def _stated_scopes(items: list[Item]) -> dict[GroupKind, bool]:
    """Says for each kind if it is cluster-scoped."""
    scopes = dict.fromkeys(_CUSTOM_CLUSTER_SCOPED, True)
    for item in items:
        if item.kind == objects.CRD:
            scopes[defines(item)] = text(item.spec, "scope") == "Cluster"
        elif item.kind == objects.XRD:
            default = "LegacyCluster" if item.api_version.endswith("/v1") else "Namespaced"
            scopes[defines(item)] = (text(item.spec, "scope") or default) != "Namespaced"
    return scopes


def _cluster_scoped(item: Item, scopes: dict[GroupKind, bool]) -> bool:
    group, kind = item.kind
    if not objects.is_custom(group):
        return kind in _CLUSTER_SCOPED
    if item.kind in scopes:
        return scopes[item.kind]
    if dig(item.spec, "forProvider") is not None:
        return ".m." not in group  # Crossplane marks its namespaced groups so.
    is_named_so = kind.startswith("Cluster") and kind != "Cluster"
    return is_named_so and not text(item.body, "metadata", "namespace")


def _place(item: Item, scopes: dict[GroupKind, bool], namespace: str | None) -> bool:
    """Settles its namespace. True if that had to be assumed."""
    if item.kind == objects.FOLDER or _cluster_scoped(item, scopes):
        item.key = item.key._replace(namespace="")
        return False
    if item.key.namespace:
        return False
    item.key = item.key._replace(namespace=namespace or "default")
    return namespace is None


def _patched(earlier: Item, later: Item) -> Item:
    if later.kind in objects.GUARDS:
        return later
    both = Item.of(merged(earlier.body, later.body))
    return replace(earlier, body=both.body, labels=both.labels, annotations=both.annotations)
