"""Passes when a CEL expression over some objects is true."""

from datetime import datetime

from deletionguard.api.base import Selector
from deletionguard.api.gates import CheckGate
from deletionguard.api.record import GateResult
from deletionguard.api.resources import SECRET, Obj
from deletionguard.cluster.access import Cluster
from deletionguard.cluster.evaluator import EvaluationError, Evaluator
from deletionguard.cluster.kinds import KindError, Kinds
from deletionguard.decide.guard_status import Problem
from deletionguard.decide.messages import one_line
from deletionguard.gates.base import GateKind, Run, Step, Verdict
from deletionguard.kube.client import Client

MOST_OBJECTS = 2000


class Check(GateKind[CheckGate]):
    reads_cluster = True

    async def problem(self, cluster: Cluster, step: Step[CheckGate]) -> Problem | None:
        settings = step.settings
        try:
            await cluster.evaluator.evaluate("check", settings.expression, None)
            resource = await cluster.kinds.resolve(
                settings, ["list"], step.key.namespace or settings.namespace
            )
        except EvaluationError as error:
            return Problem("InvalidExpression", f"its expression does not compile: {error}")
        except KindError as error:
            return Problem(error.reason, str(error))
        if step.key.namespace and not resource.namespaced:
            return Problem(
                "ClusterScopedKind", f"it reads its own namespace only, and {settings.kind} has none"
            )
        return None

    async def run(self, run: Run, step: Step[CheckGate], result: GateResult) -> Verdict:
        cluster, settings = run.cluster, step.settings
        namespace = step.key.namespace or settings.namespace or run.node.home
        verdict = await run_check(
            run.client,
            settings,
            await run.target(),
            namespace,
            run.now,
            confined=bool(step.key.namespace),
            kinds=cluster.kinds,
            evaluator=cluster.evaluator,
        )
        if verdict.state == "Passed":
            return verdict
        run.look_again(5)
        return (
            verdict._replace(state="Waiting")
            if step.gate.timeout and verdict.reason == "CheckFalse"
            else verdict
        )


async def run_check(
    client: Client,
    settings: CheckGate,
    target: Obj,
    namespace: str,
    now: datetime,
    *,
    confined: bool = False,
    kinds: Kinds | None = None,
    evaluator: Evaluator | None = None,
) -> Verdict:
    """`confined`: for a namespaced guard, which may read nothing outside its namespace."""
    used = evaluator or Evaluator()
    try:
        objects = await _read(client, kinds or Kinds(client), settings, namespace, confined)
        data = {"target": lean(target), "objects": objects, "now": now.isoformat()}
        if await used.evaluate("check", settings.expression, data):
            return Verdict("Passed", "CheckTrue", f"true of {len(objects)} {settings.kind} objects")
        expression = one_line(settings.expression, 200)
        return Verdict(
            "Failed", "CheckFalse", f"not true of {len(objects)} {settings.kind} objects: {expression}"
        )
    except KindError as error:
        return Verdict("Failed", error.reason, str(error))
    except EvaluationError as error:
        return Verdict("Failed", "ExpressionError", f"its expression failed: {one_line(str(error))}")
    finally:
        if evaluator is None:
            await used.close()


async def _read(
    client: Client, kinds: Kinds, settings: CheckGate, namespace: str, confined: bool
) -> list[Obj]:
    resource = await kinds.resolve(settings, ["list"], namespace or None)
    if resource.group_kind == SECRET.group_kind or (confined and not resource.namespaced):
        raise KindError("Forbidden", f"this check may not read {resource.qualified}")
    if resource.namespaced and not namespace:
        raise KindError("NoNamespace", "the target has no namespace, so the check must name one")
    name = "".join(f"\\{each}" if each in "\\,=" else each for each in settings.name or "")
    objects = await client.list(
        resource,
        namespace,
        labels=_as_text(settings.selector),
        fields=name and f"metadata.name={name}",
        at_most=MOST_OBJECTS + 1,
    )
    if len(objects) > MOST_OBJECTS:
        raise KindError("TooManyObjects", f"it selects more than {MOST_OBJECTS} objects; narrow the selector")
    return [
        lean(each)
        for each in objects
        if settings.selects(each["metadata"]["name"], each["metadata"].get("labels") or {})
    ]


def lean(obj: Obj) -> Obj:
    return {
        **obj,
        "metadata": {key: value for key, value in obj["metadata"].items() if key != "managedFields"},
    }


def _as_text(selector: Selector | None) -> str:
    """Only narrows the listing; each object is matched again, so odd text in a key selects nothing more."""
    if selector is None:
        return ""
    terms = [f"{key}={value}" for key, value in (selector.match_labels or {}).items()]
    for each in selector.match_expressions or ():
        if each.values:
            terms.append(f"{each.key} {each.operator.lower()} ({','.join(each.values)})")
        else:
            terms.append(each.key if each.operator == "Exists" else f"!{each.key}")
    return ",".join(terms)


KIND = Check()
