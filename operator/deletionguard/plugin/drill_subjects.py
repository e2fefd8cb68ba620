"""The objects that a guard ought to hold, worked out afresh: a drill must notice one that was missed."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

from deletionguard.api import names
from deletionguard.api.guard import GuardSpec
from deletionguard.api.resources import CLAIM, NAMESPACE, WORKLOADS, Obj, Resource, may_have_claims
from deletionguard.cache.graph import ObjectGraph
from deletionguard.cache.watched import WatchedObject
from deletionguard.kube.client import Client
from deletionguard.plugin import objects
from deletionguard.plugin.objects import Target


@dataclass(frozen=True)
class Subject:
    target: Target
    obj: Obj
    direct: bool  # Else a claim that is guarded through its workload or its volume.


async def _in_scope(client: Client, spec: GuardSpec, target: Target) -> bool:
    if target.name.startswith((names.DRILL_PREFIX, names.FULL_DRILL_PREFIX)) or target.home == names.VAULT:
        return False
    if spec.namespace_selector is None or target.home is None:
        return True
    namespace = await client.get(NAMESPACE, None, target.home, metadata_only=True)
    return bool(namespace and spec.namespace_selector.matches(namespace["metadata"].get("labels") or {}))


async def _selected(client: Client, spec: GuardSpec, namespace: str | None) -> list[Target]:
    found = []
    for selection in spec.targets:
        resource = await objects.resource_of(client, selection.api_version, selection.kind)
        if resource is None or (namespace and not resource.namespaced):
            continue
        for obj in await client.list(resource, namespace, metadata_only=True):
            meta, target = obj["metadata"], Target.of(resource, obj)
            selected = selection.selects(meta["name"], meta.get("labels") or {})
            if selected and await _in_scope(client, spec, target):
                found.append(target)
    return list(dict.fromkeys(found))


async def _claims_of(client: Client, subjects: Sequence[Subject]) -> list[Target]:
    owners = [
        WatchedObject.of(e.target.resource, e.obj)
        for e in subjects
        if may_have_claims(e.target.resource.group_kind)
    ]
    graph = ObjectGraph()
    for namespace in {
        each.facts.claim_ref.namespace if each.facts.claim_ref else each.namespace for each in owners
    }:
        for resource in (CLAIM, *WORKLOADS):
            for obj in await objects.if_allowed(client.list(resource, namespace)) or ():
                graph.put(WatchedObject.of(resource, obj))
    for owner in owners:
        graph.put(owner)
    claims = (claim for owner in owners for claim in graph.claims_of(owner))
    return list(dict.fromkeys(Target(CLAIM, each.namespace, each.name) for each in claims))


async def subjects_of(
    client: Client, spec: GuardSpec, namespace: str | None, limit: int | None
) -> tuple[list[Subject], int]:
    """Up to `limit` live objects of each kind, and how many were left out."""
    subjects: list[Subject] = []
    taken: Counter[Resource] = Counter()

    async def take(targets: Sequence[Target], direct: bool) -> int:
        left_out = 0
        for target in targets:
            if taken[target.resource] == limit:
                left_out += 1
                continue
            obj = await client.get(target.resource, target.namespace, target.name)
            if obj and not objects.is_terminating(obj):
                subjects.append(Subject(target, obj, direct))
                taken[target.resource] += 1
        return left_out

    selected = await _selected(client, spec, namespace)
    left_out = await take(selected, True)
    claims = [each for each in await _claims_of(client, subjects) if each not in selected]
    return subjects, left_out + await take(claims, False)
