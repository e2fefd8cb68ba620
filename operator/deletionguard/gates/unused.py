"""Passes when nothing uses a CRD, a Namespace or a claim."""

from deletionguard.api.gates import UnusedGate
from deletionguard.api.record import GateResult
from deletionguard.api.resources import CLAIM, CRD, NAMESPACE, POD, GroupKind, Obj, Resource
from deletionguard.cluster.access import Cluster
from deletionguard.decide.guard_status import Problem
from deletionguard.decide.messages import some
from deletionguard.decide.node import Node
from deletionguard.gates.base import GateKind, Run, Step, Verdict
from deletionguard.kube.client import ApiError

_SHOWN = 5
_RUNNING = "status.phase!=Succeeded,status.phase!=Failed"


class Unused(GateKind[UnusedGate]):
    reads_cluster = True
    rechecked = True

    def applies(self, kind: GroupKind, *, direct: bool) -> bool:
        return kind in (CRD.group_kind, NAMESPACE.group_kind, CLAIM.group_kind)

    async def problem(self, cluster: Cluster, step: Step[UnusedGate]) -> Problem | None:
        targets = (each for each in step.spec.targets if each.group_kind == CRD.group_kind)
        crds = {node.name for each in targets for node in cluster.world.selected(step.key, step.spec, each)}
        denied = []
        for name in sorted(crds):
            plural, _, group = name.partition(".")
            if not await cluster.client.can("list", Resource(f"{group}/v1", "", plural)):
                denied.append(name)
        if denied:
            return Problem(
                "Forbidden", f"the operator may not list {some(denied)}. Grant it in the chart's extraKinds"
            )
        return None

    async def run(self, run: Run, step: Step[UnusedGate], result: GateResult) -> Verdict:
        run.look_again(10)
        if run.node.is_a(CLAIM):
            graph = run.cluster.world.graph
            users = [f"Pod/{pod.name}" for pod in graph.pods_mounting(run.node) if _stays(run, pod)]
        elif run.node.is_a(NAMESPACE):
            users = await _first(run, CLAIM, run.node.name) + await _first(run, POD, run.node.name, _RUNNING)
        else:
            users = await _instances(run, await run.target())
        if users:
            return Verdict("Waiting", "InUse", f"it is still in use, by at least {some(users, _SHOWN * 2)}")
        return Verdict("Passed", "Unused", "nothing uses it")


async def _first(run: Run, resource: Resource, namespace: str | None, fields: str = "") -> list[str]:
    found = await run.client.list(resource, namespace, fields=fields, metadata_only=True, at_most=_SHOWN)
    return [
        f"{resource.kind}/{meta['name']}"
        + (f" in {meta['namespace']}" if not namespace and "namespace" in meta else "")
        for meta in (each["metadata"] for each in found)
    ]


async def _instances(run: Run, crd: Obj) -> list[str]:
    spec = crd["spec"]
    version = next((each["name"] for each in spec["versions"] if each["served"]), None)
    if version is None:
        raise ApiError(400, "the CRD serves no version, so its instances cannot be counted")
    resource = Resource(f"{spec['group']}/{version}", spec["names"]["kind"], spec["names"]["plural"])
    return await _first(run, resource, None)


def _stays(run: Run, pod: Node) -> bool:
    graph, through = run.cluster.world.graph, run.record.spec.last_attempt.through
    if pod.facts.finished or (through and through.group_kind == NAMESPACE.group_kind):
        return False
    owners = graph.ancestors(pod)
    if any(each.deleting or (through and each.uid == through.uid) for each in owners):
        return False
    # An owner of a watched kind that is not there has gone. Of other kinds we cannot tell, so they stay.
    tops = [owner for node in (pod, *owners) for owner in node.owners if owner.uid not in graph.by_uid]
    if tops and all(not run.cluster.view.gap_in(each.group_kind) for each in tops):
        return False
    return bool(pod.owners) or not pod.deleting


KIND = Unused()
