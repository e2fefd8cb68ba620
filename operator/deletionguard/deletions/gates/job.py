"""Passes when the user's Job has succeeded.

The Job may have side effects, so it runs at most once for each attempt: it is created suspended,
its UID is recorded, and only then is it started. No other Job of that name counts.
"""

from deletionguard.api import names
from deletionguard.api.gates import JobGate
from deletionguard.api.record import Ref
from deletionguard.api.resources import JOB, Obj
from deletionguard.cache.access import ReadOnlyCluster
from deletionguard.cache.messages import one_line
from deletionguard.cache.outcomes import Outcome, Verdict, failed, passed, queued
from deletionguard.cache.times import after
from deletionguard.cache.watched import job_ending
from deletionguard.deletions.gates.base import DecidingGate, GateContext, GuardGate, NeedsWork
from deletionguard.deletions.gates.job_manifest import BadTemplate, build_job
from deletionguard.guards.guard_status import GuardProblem
from deletionguard.kube.client import ApiError
from deletionguard.saves import jobs
from deletionguard.saves.jobs import CreateJob, RemoveJobs, ResumeJob

_GATE_LABEL = "deletionguard.io/gate"
_Gate = GuardGate[JobGate]


class JobKind(DecidingGate[JobGate]):
    starts_work = True

    async def find_problem(self, cluster: ReadOnlyCluster, gate: _Gate) -> GuardProblem | None:
        namespace = gate.key.namespace or gate.settings.namespace or names.VAULT
        sample = Ref(api_version="v1", kind="Sample", name="sample", uid="")
        try:
            await cluster.client.try_create(
                JOB, build_job(gate.settings, sample, namespace, "deletionguard-dry-run", {})
            )
        except BadTemplate as error:
            return GuardProblem("InvalidJob", str(error))
        except ApiError as error:
            if error.status in (400, 404, 422):
                return GuardProblem("InvalidJob", f"its Job is not valid: {one_line(error.message)}")
        return None

    async def evaluate(self, context: GateContext, gate: _Gate) -> Outcome:
        return await (_follow(context, gate.job) if gate.job else _start(context, gate))


async def _follow(context: GateContext, ref: Ref) -> Outcome:
    client = context.cluster.client
    job = await client.get(JOB, ref.namespace, ref.name)
    if job is None or job["metadata"]["uid"] != ref.uid:
        message = f"Job {ref.name} was deleted before it was seen to succeed"
        return Outcome(Verdict("Failed", "JobDeleted", message), final=True)
    if jobs.has_failed(job):
        why = (await jobs.diagnosis(client, job)).rstrip(". ")
        logs = f" (kubectl logs job/{ref.name} -n {ref.namespace})" if jobs.is_kept(job) else ""
        return Outcome(Verdict("Failed", "JobFailed", f"Job {ref.name} failed: {why}{logs}"), final=True)
    if job_ending(job):
        return passed("JobSucceeded", f"Job {ref.name} succeeded")
    recheck_at = after(context.now, 10)
    if job["spec"].get("suspend") and job["metadata"]["generation"] == 1:
        return NeedsWork(_running(ref.name), recheck_at, work=ResumeJob(ref))
    return Outcome(_running(ref.name, await jobs.diagnosis(client, job)), recheck_at)


def _running(name: str, why: str = "") -> Verdict:
    return Verdict("Waiting", "JobRunning", f"Job {name} has not ended" + (f": {why}" if why else ""))


async def _start(context: GateContext, gate: _Gate) -> Outcome:
    cluster, target = context.cluster, context.record.spec.target
    namespace = context.obj.home or gate.settings.namespace
    if not namespace:
        return failed("NoNamespace", f"{target} has no namespace, so the gate must name one for its Job")
    gate_id = names.digest(target.uid, *gate.key, gate.gate.name, length=20)
    if earlier := await cluster.client.list(
        JOB, namespace, labels=f"{_GATE_LABEL}={gate_id}", metadata_only=True
    ):
        removing = Verdict("Queued", "JobQueued", "an earlier attempt's Job is being removed")
        return NeedsWork(removing, after(context.now, 2), work=RemoveJobs(earlier))
    if _running_in(cluster, namespace) >= cluster.settings.max_concurrent_jobs:
        return queued("JobQueued", f"its Job waits for others in {namespace} to end", after(context.now, 1))
    try:
        job = _manifest(context, gate, namespace, gate_id)
    except BadTemplate as error:
        return failed("InvalidJob", str(error))
    return NeedsWork(_running(job["metadata"]["name"]), after(context.now, 1), work=CreateJob(job))


def _manifest(context: GateContext, gate: _Gate, namespace: str, gate_id: str) -> Obj:
    record, target = context.record, context.record.spec.target
    attempt = names.digest(gate_id, gate.gate.fingerprint(), str(record.status.attempt), length=8)
    name = f"{names.slug(gate.gate.name, 24)}-{names.slug(target.name, 24)}-{attempt}"
    labels = {names.ROLE_LABEL: "gate", names.RECORD_LABEL: record.name, _GATE_LABEL: gate_id}
    job = build_job(gate.settings, target, namespace, name, labels)
    job["metadata"]["annotations"][jobs.KEEP] = gate.spec.keep_jobs
    keep_seconds = gate.keep_for(context.cluster).total_seconds()
    job["spec"] |= {"suspend": True, "ttlSecondsAfterFinished": int(min(max(keep_seconds, 3600), 2**31 - 1))}
    return job


def _running_in(cluster: ReadOnlyCluster, namespace: str) -> int:
    """Counted for each namespace, so that one tenant's hung Jobs hold up no other's."""
    here = cluster.state.graph.of_kind(JOB.group_kind, namespace)
    return sum(_GATE_LABEL in job.labels and not job.facts.finished for job in here)
