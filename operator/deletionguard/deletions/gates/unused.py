"""Passes when nothing uses a CRD, a Namespace or a claim."""

from deletionguard.api.gates import UnusedGate
from deletionguard.api.resources import CLAIM, CRD, NAMESPACE, POD, Resource, defined_by
from deletionguard.cache.access import ReadOnlyCluster
from deletionguard.cache.messages import some
from deletionguard.cache.outcomes import Outcome, Verdict, waiting
from deletionguard.cache.times import after
from deletionguard.cache.watched import WatchedObject
from deletionguard.deletions.gates.base import DecidingGate, GateContext, GuardGate
from deletionguard.guards import coverage
from deletionguard.guards.guard_status import GuardProblem
from deletionguard.kube.client import ApiError, ReadOnlyClient

_SHOWN = 5
_RUNNING = "status.phase!=Succeeded,status.phase!=Failed"


class UnusedKind(DecidingGate[UnusedGate]):
    reads_cluster = True
    rechecked = True

    async def find_problem(
        self, cluster: ReadOnlyCluster, gate: GuardGate[UnusedGate]
    ) -> GuardProblem | None:
        targets = [target for target in gate.spec.targets if target.group_kind == CRD.group_kind]
        crds = {
            crd.name
            for target in targets
            for crd in coverage.selected(cluster.state, gate.key, gate.spec, target)
        }
        denied = []
        for name in sorted(crds):
            plural, _, group = name.partition(".")
            if not await cluster.client.can("list", Resource(f"{group}/v1", "", plural)):
                denied.append(name)
        if denied:
            return GuardProblem(
                "Forbidden", f"the operator may not list {some(denied)}. Grant it in the chart's extraKinds"
            )
        return None

    async def evaluate(self, context: GateContext, gate: GuardGate[UnusedGate]) -> Outcome:
        recheck_at = after(context.now, 10)
        if users := await _users(context):
            return waiting("InUse", f"it is still in use, by at least {some(users, _SHOWN * 2)}", recheck_at)
        return Outcome(Verdict("Passed", "Unused", "nothing uses it"), recheck_at)


async def _users(context: GateContext) -> list[str]:
    client, obj = context.cluster.client, context.obj
    if obj.is_a(CLAIM):
        pods = context.cluster.state.graph.pods_mounting(obj)
        return [f"Pod/{pod.name}" for pod in pods if _stays(context, pod)]
    if obj.is_a(NAMESPACE):
        return await _first_few(client, CLAIM, obj.name) + await _first_few(client, POD, obj.name, _RUNNING)
    if kind := defined_by(await context.target.read()):
        return await _first_few(client, kind, None)
    raise ApiError(400, "the CRD serves no version, so its instances cannot be counted")


async def _first_few(
    client: ReadOnlyClient, resource: Resource, namespace: str | None, fields: str = ""
) -> list[str]:
    described = []
    for found in await client.list(resource, namespace, fields=fields, metadata_only=True, at_most=_SHOWN):
        meta = found["metadata"]
        where = f" in {meta['namespace']}" if not namespace and "namespace" in meta else ""
        described.append(f"{resource.kind}/{meta['name']}{where}")
    return described


def _stays(context: GateContext, pod: WatchedObject) -> bool:
    through = context.record.spec.last_attempt.through
    goes_with_namespace = through is not None and through.group_kind == NAMESPACE.group_kind
    if pod.facts.finished or goes_with_namespace:
        return False
    if not pod.owners:
        return not pod.deleted_at
    owners = context.cluster.state.graph.ancestors(pod)
    deleted_uid = through.uid if through else None
    if any(owner.deleted_at or owner.uid == deleted_uid for owner in owners):
        return False
    return not _top_owners_have_gone(context.cluster, [pod, *owners])


def _top_owners_have_gone(cluster: ReadOnlyCluster, family: list[WatchedObject]) -> bool:
    """An owner of a watched kind that is not there has gone. Of other kinds we cannot tell, so they stay."""
    unseen = [owner for obj in family for owner in obj.owners if owner.uid not in cluster.state.graph.by_uid]
    return bool(unseen) and not any(cluster.view.gap_in(owner.group_kind) for owner in unseen)
