"""What is remembered of a Crossplane claim, composite or managed resource.

Their kinds are made at run time, so they are recognised by the fields that Crossplane gives them. Any other
custom resource may have fields of those names with any content, and must not make this fail.
"""

from functools import partial
from typing import Literal, NamedTuple

from deletionguard.api import crossplane, names
from deletionguard.api.resources import GroupKind, Obj, group_of

# Resources of one name are different ones if they differ in one of these.
_PLACE_FIELDS = ("region", "location", "zone", "project", "resourceGroupName", "database", "schema")


class NamedRef(NamedTuple):
    """A reference by name, from a claim or a composite."""

    api_version: str
    kind: str
    namespace: str
    name: str

    @property
    def group_kind(self) -> GroupKind:
        return group_of(self.api_version), self.kind

    def names(self, kind: GroupKind, namespace: str, name: str) -> bool:
        return (self.name, self.namespace) == (name, namespace) and self.group_kind == kind


class ExternalId(NamedTuple):
    """What tells an external resource from the others of its kind."""

    name: str
    provider_config: str  # As `NAMESPACE/NAME`, or `/NAME`.
    place: tuple[tuple[str, str], ...]

    def may_be_same(self, other: "ExternalId") -> bool:
        """Says whether nothing tells them apart but their provider configs, which may lead to one place."""
        theirs = dict(other.place)
        is_elsewhere = any(theirs.get(field, value) != value for field, value in self.place)
        return self.name == other.name != "" and not is_elsewhere

    def is_same(self, other: "ExternalId") -> bool:
        return self.provider_config == other.provider_config and self.may_be_same(other)


class Managed(NamedTuple):
    """A managed resource."""

    id: ExternalId
    deletes: bool  # Its policies let the provider delete the external resource.
    can_be_paused: bool
    is_paused: bool
    secret: tuple[str, str] | None  # Its connection Secret's namespace and name.
    paused_for: str  # The rest are our own annotations.
    origin: str
    former_name: str
    secret_put_back: str


class CrossplaneFacts(NamedTuple):
    role: Literal["claim", "composite", "managed"]
    entry: str = ""  # Its name in the Composition that made it.
    claim: NamedRef | None = None  # A composite's.
    parts: tuple[NamedRef, ...] = ()  # A claim's composite, or what a composite composes.
    managed: Managed | None = None
    restore_from: str = ""  # Its annotation.


def facts_of(raw: Obj) -> CrossplaneFacts | None:
    """Returns None for any other object, and for one of which only the metadata was read."""
    spec, meta = _map(raw, "spec"), raw["metadata"]
    if not spec:
        return None
    finalizers, annotations = meta.get("finalizers") or (), _map(meta, "annotations")
    entry, restore_from = _text(annotations, crossplane.ENTRY), _text(annotations, names.RESTORE_FROM)
    facts = partial(CrossplaneFacts, entry=entry, restore_from=restore_from)
    namespace, machinery = meta.get("namespace") or "", _map(spec, "crossplane") or spec
    if crossplane.CLAIM_FINALIZER in finalizers or "compositeDeletePolicy" in spec:
        return facts("claim", parts=_links([spec.get("resourceRef")], ""))
    is_composite = "resourceRefs" in machinery or "compositionUpdatePolicy" in machinery
    if is_composite or crossplane.COMPOSITE_FINALIZER in finalizers:
        claim = next(iter(_links([spec.get("claimRef")], "")), None) if not namespace else None
        return facts("composite", claim=claim, parts=_links(machinery.get("resourceRefs"), namespace))
    if "forProvider" in spec or crossplane.PROVIDER_FINALIZER in finalizers:
        return facts("managed", managed=_managed(raw))
    return None


def _managed(raw: Obj) -> Managed:
    spec, annotations = _map(raw, "spec"), _map(raw["metadata"], "annotations")
    namespace, wanted = raw["metadata"].get("namespace") or "", _map(spec, "forProvider")
    config, secret = _map(spec, "providerConfigRef"), _map(spec, "writeConnectionSecretToRef")
    config_namespace = "" if config.get("kind") == crossplane.CLUSTER_CONFIG else namespace
    secret_place = namespace or _text(secret, "namespace"), _text(secret, "name")
    return Managed(
        id=ExternalId(
            _text(annotations, crossplane.EXTERNAL_NAME),
            f"{config_namespace}/{_text(config, 'name') or 'default'}",
            tuple((field, _text(wanted, field)) for field in _PLACE_FIELDS if _text(wanted, field)),
        ),
        deletes=crossplane.deletes_externally(spec),
        # The field came with crossplane-runtime 1.13, and is filled in by default. Pausing is older.
        can_be_paused="managementPolicies" in spec,
        is_paused=annotations.get(crossplane.PAUSED) == "true",
        secret=secret_place if all(secret_place) else None,
        paused_for=_text(annotations, crossplane.PAUSED_FOR),
        origin=_text(annotations, crossplane.ORIGIN),
        former_name=_text(annotations, crossplane.FORMER_NAME),
        secret_put_back=_text(annotations, crossplane.SECRET_PUT_BACK),
    )


def _links(refs: object, namespace: str) -> tuple[NamedRef, ...]:
    """Reads references. Those of an object in a namespace never leave it."""
    maps = [ref for ref in refs if isinstance(ref, dict)] if isinstance(refs, list) else []
    links = (
        NamedRef(_text(ref, "apiVersion"), _text(ref, "kind"), namespace or _text(ref, "namespace"), name)
        for ref in maps
        if (name := _text(ref, "name"))
    )
    return tuple(link for link in links if link.api_version and link.kind)


def _map(holder: Obj, key: str) -> Obj:
    value = holder.get(key)
    return value if isinstance(value, dict) else {}


def _text(holder: Obj, key: str) -> str:
    value = holder.get(key)
    return value if isinstance(value, str) else ""
