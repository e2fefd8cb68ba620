"""`drill`: tries a guard's gates on its real targets, with the user's own rights, and deletes nothing."""

from collections.abc import Awaitable, Sequence
from dataclasses import dataclass

from deletionguard.api import duration
from deletionguard.api.gates import CheckGate, Gate, JobGate, SnapshotGate
from deletionguard.api.guard import GuardSpec
from deletionguard.api.record import Ref
from deletionguard.api.resources import CLAIM, JOB, Obj
from deletionguard.cache.evaluator import EvaluationError, Evaluator
from deletionguard.cache.times import utc_now
from deletionguard.cache.watched import job_ending
from deletionguard.deletions.gates.check import lean, run_check
from deletionguard.deletions.gates.job_manifest import BadTemplate, build_job
from deletionguard.kube.client import ApiError, Client
from deletionguard.plugin import drill_full, drill_snapshot, objects, words
from deletionguard.plugin.delete import refusal
from deletionguard.plugin.drill_steps import DrillFinding, Options, StepWaiter, Verdict, overall, verdict_of
from deletionguard.plugin.drill_subjects import Subject, subjects_of
from deletionguard.plugin.errors import Code, Problem
from deletionguard.plugin.scratch import Scratch, cleaned_up
from deletionguard.plugin.terminal import say, table
from deletionguard.plugin.waiting import Waiter
from deletionguard.saves import jobs


@dataclass(frozen=True)
class Drill:
    client: Client
    label: str  # As in records: `name`, or `cluster/name`.
    guard: Obj
    spec: GuardSpec
    namespace: str | None  # None: a cluster guard, in every namespace.
    options: Options


async def prepare(
    client: Client, named: Sequence[str], namespace: str, confined: bool, options: Options
) -> Drill:
    """`confined`: a cluster guard is drilled in this namespace only."""
    target = await objects.named_guard(client, named, namespace)
    resource, name = target.resource, target.name
    guard = await client.get(resource, namespace, name)
    if guard is None:
        raise Problem(f"there is no {target.located}", Code.NOT_FOUND)
    label = name if resource.namespaced else f"cluster/{name}"
    scope = namespace if resource.namespaced or confined else None
    return Drill(client, label, guard, GuardSpec.model_validate(guard["spec"]), scope, options)


def _readiness(drill: Drill) -> Verdict:
    status = drill.guard.get("status", {})
    ready = next((each for each in status.get("conditions", ()) if each["type"] == "Ready"), None)
    if not drill.spec.holds:
        return "Failed", f"its mode is {drill.spec.mode}, so it holds nothing"
    if ready is None or status.get("observedGeneration") != drill.guard["metadata"]["generation"]:
        return "Failed", "the operator has not processed its latest change"
    holds = ready["status"] == "True" and ready["reason"] != "Exempt"
    return ("Passed", "it is Ready") if holds else ("Failed", ready["message"])


async def _hold(drill: Drill, subject: Subject) -> Verdict:
    if drill.label not in objects.guards_on(subject.obj):
        return "Failed", "it does not carry the guard's finalizer"
    if await refusal(drill.client, subject.target, objects.uid_of(subject.obj), dry_run=True):
        return "Passed", "it has the finalizer, and a dry-run DELETE was refused"
    return "Passed", "it has the finalizer, and a DELETE would be admitted and held"


async def _is_skipped(drill: Drill, gate: Gate, subject: Subject) -> bool:
    if gate.when is None:
        return False
    me = await drill.client.whoami()
    request = {"userInfo": me.dump(), "options": {"propagationPolicy": "Background"}}
    evaluator = Evaluator()
    try:
        return not await evaluator.evaluate(
            "when", gate.when, {"target": lean(subject.obj), "request": request}
        )
    except EvaluationError:
        return False  # As in a real deletion.
    finally:
        await evaluator.close()


async def _check(drill: Drill, settings: CheckGate, subject: Subject) -> Verdict:
    own = drill.guard["metadata"].get("namespace")
    namespace = own or settings.namespace or subject.target.home or ""
    verdict = await run_check(drill.client, settings, subject.obj, namespace, utc_now(), confined=bool(own))
    return "Passed" if verdict.state == "Passed" else "Failed", verdict.message


async def _job(drill: Drill, settings: JobGate, subject: Subject, waiter: Waiter) -> Verdict:
    target = subject.target
    if not drill.options.run_jobs:
        return "NotVerified", "a Job may have side effects, so it runs only with --run-jobs"
    if not (namespace := target.home or settings.namespace):
        return "Failed", "the target has no namespace, so the gate must name one for its Job"
    ref = Ref.of(target.resource, target.namespace, target.name, objects.uid_of(subject.obj))
    async with cleaned_up(Scratch(drill.client, namespace)) as scratch:
        made = await scratch.create(JOB, build_job(settings, ref, namespace, "", {}))
        async for _ in waiter.until("its Job to end"):
            job = await scratch.read(made)
            why = await jobs.diagnosis(drill.client, job)
            if job_ending(job):
                break
            waiter.report(str(target), why or f"running Job {job['metadata']['name']}")
    return ("Failed", f"its Job failed: {why}") if jobs.has_failed(job) else ("Passed", "its Job succeeded")


async def _gate(drill: Drill, gate: Gate, subject: Subject) -> Verdict:
    if await _is_skipped(drill, gate, subject):
        return "Skipped", "its `when` is false for a DELETE by you"
    settings = gate.settings
    own_timeout = duration.parse(gate.timeout or settings.default_timeout or "0s").total_seconds()
    waiter = StepWaiter(drill.options.timeout or own_timeout)
    if isinstance(settings, SnapshotGate):
        return await drill_snapshot.drill(drill.client, settings, subject.obj, drill.options.image, waiter)
    if isinstance(settings, CheckGate):
        return await _check(drill, settings, subject)
    assert isinstance(settings, JobGate)
    return await _job(drill, settings, subject, waiter)


def _applies(gate: Gate, subject: Subject) -> bool:
    if gate.snapshot:
        return subject.target.resource == CLAIM
    return subject.direct or gate.job is None


async def _tried(drill: Drill, step: str, subject: Subject, attempt: Awaitable[Verdict]) -> DrillFinding:
    verdict: Verdict
    try:
        verdict = await attempt
    except BadTemplate as error:
        verdict = "Failed", str(error)
    except (Problem, ApiError) as error:
        verdict = verdict_of(error)
    return DrillFinding(step, str(subject.target) if drill.namespace else subject.target.located, *verdict)


async def run(drill: Drill) -> list[DrillFinding]:
    findings = [DrillFinding("guard", drill.label, *_readiness(drill))]
    subjects, left_out = await subjects_of(drill.client, drill.spec, drill.namespace, drill.options.limit)
    if not subjects:
        return [*findings, DrillFinding("targets", "-", "Failed", "it matches no live object")]
    if left_out:
        findings.append(
            DrillFinding("targets", "-", "NotVerified", f"{left_out} more were left out by --limit")
        )
    findings += [await _tried(drill, "hold", each, _hold(drill, each)) for each in subjects]
    for gate in drill.spec.gates:
        if drill.options.full and gate.settings.preserving:
            continue
        step, concerned = f"{gate.name} ({gate.type})", [each for each in subjects if _applies(gate, each)]
        if not (gate.snapshot or gate.check or gate.job):
            findings.append(DrillFinding(step, "-", "NotVerified", "only a real deletion runs it"))
        elif not concerned:
            findings.append(DrillFinding(step, "-", "NotVerified", "it applies to none of these objects"))
        else:
            findings += [await _tried(drill, step, each, _gate(drill, gate, each)) for each in concerned]
    return findings + await _whole_way(drill) if drill.options.full else findings


async def _whole_way(drill: Drill) -> list[DrillFinding]:
    """`--limit` does not apply, since it could hide a storage class."""
    assert drill.options.image
    subjects, _ = await subjects_of(drill.client, drill.spec, drill.namespace, None)
    claims = [each.obj for each in subjects if each.target.resource == CLAIM]
    return await drill_full.run(drill.client, drill.spec, claims, drill.options.image, drill.options)


def not_checked(drill: Drill) -> list[str]:
    """What this kind of drill leaves out, even when every step passes."""
    if not any(gate.settings.preserving for gate in drill.spec.gates):
        return []
    if drill.options.full:
        return [
            "your own claims' data, and the time that a snapshot of their size takes",
            "the `when` of preserving gates, `restoreOnRecreate`, and snapshots of a workload's live claims",
            "other namespaces than the one in which each storage class was tried",
        ]
    return [
        "the move of a volume to the vault, and whether the snapshot Job can run (--full checks both)",
        "the bytes that a restore gives back (--full compares them)",
    ]


def show(findings: Sequence[DrillFinding], unchecked: Sequence[str]) -> None:
    table(
        ["STEP", "OBJECT", "RESULT", "MESSAGE"], [[e.step, e.object, e.result, e.message] for e in findings]
    )
    for each in unchecked:
        say(f"Not checked: {each}.")
    unverified = sum(each.result == "NotVerified" for each in findings)
    if overall(findings) == "Passed":
        say("The drill passed.", "good")
    elif overall(findings) == "NotVerified":
        say(f"Nothing failed, but {words.count(unverified, 'step')} could not be verified.", "warning")
