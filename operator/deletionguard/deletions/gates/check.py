"""Passes when a CEL expression over some objects is true."""

from dataclasses import dataclass
from datetime import datetime

from deletionguard.api.base import Selector
from deletionguard.api.gates import CheckGate
from deletionguard.api.record import GateState
from deletionguard.api.resources import SECRET, Obj
from deletionguard.cache.access import ReadOnlyCluster
from deletionguard.cache.evaluator import EvaluationError, Evaluator
from deletionguard.cache.kinds import KindError, Kinds
from deletionguard.cache.messages import one_line
from deletionguard.cache.outcomes import Outcome, Verdict
from deletionguard.cache.times import after
from deletionguard.deletions.gates.base import DecidingGate, GateContext, GuardGate
from deletionguard.guards.guard_status import GuardProblem
from deletionguard.kube.client import Client, ReadOnlyClient

MOST_OBJECTS = 2000


class CheckKind(DecidingGate[CheckGate]):
    reads_cluster = True

    async def find_problem(self, cluster: ReadOnlyCluster, gate: GuardGate[CheckGate]) -> GuardProblem | None:
        settings, own_namespace = gate.settings, gate.key.namespace
        try:
            await cluster.evaluator.evaluate("check", settings.expression, None)
            resource = await cluster.kinds.resolve(settings, ["list"], own_namespace or settings.namespace)
        except EvaluationError as error:
            return GuardProblem("InvalidExpression", f"its expression does not compile: {error}")
        except KindError as error:
            return GuardProblem(error.reason, str(error))
        if own_namespace and not resource.namespaced:
            return GuardProblem(
                "ClusterScopedKind", f"it reads its own namespace only, and {settings.kind} has none"
            )
        return None

    async def evaluate(self, context: GateContext, gate: GuardGate[CheckGate]) -> Outcome:
        cluster = context.cluster
        check = _Check(
            gate.settings,
            namespace=gate.key.namespace or gate.settings.namespace or context.obj.home,
            confined=bool(gate.key.namespace),
            state_if_false="Waiting" if gate.gate.timeout else "Failed",
        )
        target = await context.target.read()
        verdict = await check.run(cluster.client, cluster.kinds, cluster.evaluator, target, context.now)
        return Outcome(verdict, recheck_at=None if verdict.state == "Passed" else after(context.now, 5))


async def run_check(
    client: Client, settings: CheckGate, target: Obj, namespace: str, now: datetime, *, confined: bool
) -> Verdict:
    """Outside the operator, with the caller's own rights."""
    evaluator = Evaluator()
    try:
        return await _Check(settings, namespace, confined).run(client, Kinds(client), evaluator, target, now)
    finally:
        await evaluator.close()


@dataclass(frozen=True)
class _Check:
    settings: CheckGate
    namespace: str
    confined: bool  # A namespaced guard may read nothing outside its namespace.
    state_if_false: GateState = "Failed"

    async def run(
        self, client: ReadOnlyClient, kinds: Kinds, evaluator: Evaluator, target: Obj, now: datetime
    ) -> Verdict:
        try:
            objects = await self._read(client, kinds)
            data = {"target": lean(target), "objects": objects, "now": now.isoformat()}
            is_true = await evaluator.evaluate("check", self.settings.expression, data)
        except KindError as error:
            return Verdict("Failed", error.reason, str(error))
        except EvaluationError as error:
            return Verdict("Failed", "ExpressionError", f"its expression failed: {one_line(str(error))}")
        read = f"{len(objects)} {self.settings.kind} objects"
        if is_true:
            return Verdict("Passed", "CheckTrue", f"true of {read}")
        return Verdict(
            self.state_if_false,
            "CheckFalse",
            f"not true of {read}: {one_line(self.settings.expression, 200)}",
        )

    async def _read(self, client: ReadOnlyClient, kinds: Kinds) -> list[Obj]:
        settings = self.settings
        resource = await kinds.resolve(settings, ["list"], self.namespace or None)
        if resource.group_kind == SECRET.group_kind or (self.confined and not resource.namespaced):
            raise KindError("Forbidden", f"this check may not read {resource.qualified}")
        if resource.namespaced and not self.namespace:
            raise KindError("NoNamespace", "the target has no namespace, so the check must name one")
        listed = await client.list(
            resource,
            self.namespace,
            labels=_label_selector(settings.selector),
            fields=_field_selector(settings.name),
            at_most=MOST_OBJECTS + 1,
        )
        if len(listed) > MOST_OBJECTS:
            raise KindError(
                "TooManyObjects", f"it selects more than {MOST_OBJECTS} objects; narrow the selector"
            )
        return [
            lean(obj)
            for obj in listed
            if settings.selects(obj["metadata"]["name"], obj["metadata"].get("labels") or {})
        ]


def lean(obj: Obj) -> Obj:
    metadata = {key: value for key, value in obj["metadata"].items() if key != "managedFields"}
    return {**obj, "metadata": metadata}


def _field_selector(name: str | None) -> str:
    if not name:
        return ""
    escaped = "".join(f"\\{character}" if character in "\\,=" else character for character in name)
    return f"metadata.name={escaped}"


def _label_selector(selector: Selector | None) -> str:
    """Only narrows the listing; each object is matched again, so odd text in a key selects nothing more."""
    if selector is None:
        return ""
    parts = [f"{key}={value}" for key, value in (selector.match_labels or {}).items()]
    for wanted in selector.match_expressions or ():
        if wanted.values:
            parts.append(f"{wanted.key} {wanted.operator.lower()} ({','.join(wanted.values)})")
        else:
            parts.append(wanted.key if wanted.operator == "Exists" else f"!{wanted.key}")
    return ",".join(parts)
