"""Deletions that are meant: the entries of a guard's `retire`, as far as manifests can show them."""

import json

from deletionguard.api.gates import Gate, RetiredGate
from deletionguard.api.guard import GuardSpec, Retirement
from deletionguard.audit import objects
from deletionguard.audit.objects import Item


def reads_retire(gate: Gate) -> bool:
    return isinstance(gate.settings, RetiredGate)


def is_listed(guard: Item, spec: GuardSpec, item: Item) -> bool:
    key = _entry(guard, item).key
    return any(entry.key == key for entry in spec.retire or ())


def as_yaml(guard: Item, item: Item) -> str:
    """Writes the line to add to the list."""
    return f"- {json.dumps(_entry(guard, item).dump())}"


def _entry(guard: Item, item: Item) -> Retirement:
    """Builds the entry without validation, since nothing has validated the manifest's name either."""
    namespace = item.key.namespace if guard.kind == objects.CLUSTER_GUARD else ""
    return Retirement.model_construct(
        api_version=item.api_version, kind=item.key.kind, name=item.key.name, namespace=namespace or None
    )
