"""Says what a managed resource was made for. That lasts when it is made again; its name and UID do not."""

from collections.abc import Sequence
from typing import NamedTuple

from pydantic import ValidationError

from deletionguard.api.record import ExternalOrigin, Ref
from deletionguard.api.resources import GroupKind
from deletionguard.cache.graph import ObjectGraph
from deletionguard.cache.watched import WatchedObject


class Identity(NamedTuple):
    kind: GroupKind
    namespace: str
    root_kind: GroupKind
    root_namespace: str
    root_name: str
    entries: tuple[str, ...]

    def has_root_of(self, other: "Identity") -> bool:
        """Says whether the two differ at most in their entries."""
        return self._replace(entries=other.entries) == other

    @property
    def family(self) -> str:
        """Returns as much of it as an admission rule can read from a new object's labels."""
        return f"{self.root_namespace or self.namespace}/{self.root_name}"


def identity_of(managed: Ref, origin: ExternalOrigin) -> Identity:
    root = origin.root
    return Identity(
        managed.group_kind,
        managed.namespace or "",
        root.group_kind,
        root.namespace or "",
        root.name,
        tuple(origin.entries),
    )


def origin_from(graph: ObjectGraph, chain: Sequence[WatchedObject]) -> ExternalOrigin:
    """Builds it from a managed resource and its composers, the nearest first."""
    root, facts = chain[-1], [obj.facts.crossplane for obj in chain if obj.facts.crossplane]
    namespace = graph.namespace(root.namespace)
    return ExternalOrigin(
        root=root.ref,
        entries=[each.entry for each in reversed(facts[:-1]) if each.entry],
        namespace_uid=namespace.uid if namespace else None,
        starts_empty=any(each.restore_from == "none" for each in facts),
    )


def has_composer(obj: WatchedObject) -> bool:
    """Says whether it names a claim or a composite, which may have gone."""
    facts = obj.facts.crossplane
    return facts is not None and bool(facts.claim or (facts.entry and obj.owners))


def noted_origin(obj: WatchedObject) -> ExternalOrigin | None:
    try:
        return ExternalOrigin.model_validate_json(obj.managed.origin if obj.managed else "")
    except ValidationError:
        return None


def known_origin(graph: ObjectGraph, obj: WatchedObject) -> ExternalOrigin:
    """Returns the origin as it is now or, once its composers are going, as it was noted."""
    noted = noted_origin(obj) if is_departing(graph, obj) else None
    return noted or origin_from(graph, [obj, *graph.composers(obj)])


def is_departing(graph: ObjectGraph, obj: WatchedObject) -> bool:
    """Says whether it, or something that takes it along, is Terminating or has gone."""
    chain = [obj, *graph.composers(obj)]
    namespaces = filter(None, (graph.namespace(each.namespace) for each in chain))
    return has_composer(chain[-1]) or any(each.deleted_at for each in (*chain, *namespaces))
