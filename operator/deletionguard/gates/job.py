"""Passes when the user's Job has succeeded.

The Job may have side effects, so it runs at most once for each attempt: it is created suspended,
its UID is recorded, and only then is it started. No other Job of that name counts.
"""

from deletionguard.api import names
from deletionguard.api.gates import JobGate
from deletionguard.api.record import GateResult, Ref
from deletionguard.api.resources import JOB, GroupKind, Obj
from deletionguard.cluster.access import Cluster
from deletionguard.decide.guard_status import Problem
from deletionguard.decide.messages import one_line
from deletionguard.gates.base import GateKind, Run, Step, Verdict
from deletionguard.gates.job_manifest import BadTemplate, build_job
from deletionguard.kube.client import ApiError
from deletionguard.vault import jobs

_GATE_LABEL = "deletionguard.io/gate"


class Job(GateKind[JobGate]):
    starts_work = True

    def applies(self, kind: GroupKind, *, direct: bool) -> bool:
        return direct

    async def problem(self, cluster: Cluster, step: Step[JobGate]) -> Problem | None:
        namespace = step.key.namespace or step.settings.namespace
        sample = Ref(api_version="v1", kind="Sample", name="sample", uid="")
        try:
            job = build_job(step.settings, sample, namespace or names.VAULT, "deletionguard-dry-run", {})
            await cluster.client.create(JOB, job, dry_run=True)
        except BadTemplate as error:
            return Problem("InvalidJob", str(error))
        except ApiError as error:
            if error.status in (400, 404, 422):
                return Problem("InvalidJob", f"its Job is not valid: {one_line(error.message)}")
        return None

    async def run(self, run: Run, step: Step[JobGate], result: GateResult) -> Verdict:
        if result.reason in ("JobFailed", "JobDeleted"):
            return Verdict("Failed", result.reason, result.message)
        if result.job is None and (hindrance := await _create(run, step, result)):
            return hindrance
        assert result.job
        ref = result.job
        job = await run.client.get(JOB, ref.namespace, ref.name)
        if job is None or job["metadata"]["uid"] != ref.uid:
            return Verdict(
                "Failed", "JobDeleted", f"Job {ref.name} was deleted before it was seen to succeed"
            )
        if jobs.has_failed(job):
            why = (await jobs.diagnosis(run.client, job)).rstrip(". ")
            logs = f" (kubectl logs job/{ref.name} -n {ref.namespace})" if jobs.is_kept(job) else ""
            return Verdict("Failed", "JobFailed", f"Job {ref.name} failed: {why}{logs}")
        if jobs.ending(job):
            return Verdict("Passed", "JobSucceeded", f"Job {ref.name} succeeded")
        if job["spec"].get("suspend") and job["metadata"]["generation"] == 1:
            await run.client.patch(
                JOB, ref.namespace, ref.name, {"metadata": {"uid": ref.uid}, "spec": {"suspend": False}}
            )
        run.look_again(10)
        why = await jobs.diagnosis(run.client, job)
        return Verdict("Waiting", "JobRunning", f"Job {ref.name} has not ended" + (why and f": {why}"))


async def _create(run: Run, step: Step[JobGate], result: GateResult) -> Verdict | None:
    assert run.jobs
    target, record = run.record.spec.target, run.record
    namespace = run.node.home or step.settings.namespace
    if not namespace:
        return Verdict(
            "Failed", "NoNamespace", f"{target} has no namespace, so the gate must name one for its Job"
        )
    gate = names.digest(target.uid, *step.key, step.gate.name, length=20)
    if earlier := await run.client.list(JOB, namespace, labels=f"{_GATE_LABEL}={gate}", metadata_only=True):
        for meta in (each["metadata"] for each in earlier if not each["metadata"].get("deletionTimestamp")):
            await run.client.delete(JOB, namespace, meta["name"], uid=meta["uid"], propagation="Foreground")
        run.look_again(2)
        return Verdict("Queued", "JobQueued", "an earlier attempt's Job is being removed")
    if _running(run, namespace) >= run.cluster.settings.max_concurrent_jobs:
        run.look_again(1)
        return Verdict("Queued", "JobQueued", f"its Job waits for others in {namespace} to end")
    attempt = names.digest(gate, result.fingerprint, str(record.status.attempt), length=8)
    name = f"{names.slug(step.gate.name, 24)}-{names.slug(target.name, 24)}-{attempt}"
    labels = {names.ROLE_LABEL: "gate", names.RECORD_LABEL: record.name, _GATE_LABEL: gate}
    try:
        job = build_job(step.settings, target, namespace, name, labels)
    except BadTemplate as error:
        return Verdict("Failed", "InvalidJob", str(error))
    job["metadata"]["annotations"][jobs.KEEP] = step.spec.keep_jobs
    keep = run.cluster.settings.keep(step.spec.keep_for).total_seconds()
    job["spec"] |= {"suspend": True, "ttlSecondsAfterFinished": int(min(max(keep, 3600), 2**31 - 1))}
    created = await run.client.create(JOB, job)
    run.jobs.cache.put(created)
    result.job = Ref(
        api_version="batch/v1", kind="Job", namespace=namespace, name=name, uid=created["metadata"]["uid"]
    )
    await run.save()
    return None


def _running(run: Run, namespace: str) -> int:
    """For each namespace, so that one tenant's hung Jobs hold up no other's."""
    assert run.jobs
    here: list[Obj] = [job for key, job in run.jobs.cache.objects.items() if key[0] == namespace]
    return sum(not jobs.ending(job) for job in here)


KIND = Job()
