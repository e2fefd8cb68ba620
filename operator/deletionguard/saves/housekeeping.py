"""Small tasks of the leader: ended Jobs, lost records and stuck CRDs."""

from deletionguard.api import names
from deletionguard.api.resources import JOB, VOLUME, Obj
from deletionguard.cache.access import ClusterAccess
from deletionguard.cache.events import Events
from deletionguard.cache.objects import ApiObject
from deletionguard.cache.watched import job_ending
from deletionguard.saves import jobs, metadata
from deletionguard.saves.caches import LeaderCaches
from deletionguard.saves.metadata import Saved
from deletionguard.saves.snapshot_jobs import SnapshotJobs, snapshots_of

_JUST_MADE = 30.0
_STUCK_AFTER = 5.0
_REMIND_EVERY = 1800.0


async def sweep_job(
    cluster: ClusterAccess, snapshot_jobs: SnapshotJobs, namespace: str, name: str
) -> float | None:
    """Removes a Job of ours once no gate needs it, unless keepJobs keeps it."""
    job = snapshot_jobs.cache.get(namespace, name)
    if job is None or ApiObject(job).is_terminating:
        return None
    is_of_snapshots = namespace == names.VAULT
    if _is_needed_for_snapshots(snapshot_jobs, job) if is_of_snapshots else _is_awaited(cluster, job):
        if is_of_snapshots:
            await snapshot_jobs.diagnose(job)
        return 1.0 if job_ending(job) else 3.0
    if jobs.is_kept(job):
        return None
    await cluster.client.delete(JOB, namespace, name, uid=job["metadata"]["uid"])
    return None


def _is_needed_for_snapshots(snapshot_jobs: SnapshotJobs, job: Obj) -> bool:
    states = {snapshot_jobs.stored_state(record, snapshot) for snapshot, record in snapshots_of(job).items()}
    return "Taking" in states or ("Ready" in states and not job_ending(job))


def _is_awaited(cluster: ClusterAccess, raw: Obj) -> bool:
    job = ApiObject(raw)
    if job.spec.get("suspend") and jobs.age(raw, cluster.clock()) < _JUST_MADE:
        return True  # Its UID may not be in the record yet.
    record = cluster.state.records_by_name.get(job.record_name or "")
    results = record.status.gates if record and record.is_open else ()
    return any(result.job and result.job.uid == job.uid and not result.finished_at for result in results)


async def rebuild_record(cluster: ClusterAccess, caches: LeaderCaches, name: str) -> float | None:
    """Rebuilds a lost record, or completes a rebuilt one, from what its volume and contents carry."""
    state, stored = cluster.state, cluster.state.records_by_name.get(name)
    if name in state.unreadable_records or (stored and not stored.is_rebuilt):
        return None
    found = _marks_of(caches, name)
    if not found:
        return None
    if found[0].spec.target.uid in state.graph.by_uid:
        return 10.0  # The object is still here. Its gates run again, and find what they had saved.
    record = cluster.records.editable(found[0].spec.target.uid) or metadata.rebuilt(
        name, found, cluster.clock()
    )
    for saved in found:
        metadata.take_in(record, saved)
    # Format 1 does not say which cluster saved it. Only a namespace of the same UID shows that this one did.
    if record.status.cluster is None and record.spec.namespace_uid not in state.graph.by_uid:
        record.status.imported = True
    await cluster.records.save(record)
    return None


def _marks_of(caches: LeaderCaches, record: str) -> list[Saved]:
    volumes = caches.state.graph.of_kind(VOLUME.group_kind)
    objects = [volume.unpacked() for volume in volumes if volume.kept_for == record]
    objects += filter(None, map(caches.get, caches.contents_of(record)))
    return list(filter(None, map(metadata.read, objects)))


def report_stuck_crd(cluster: ClusterAccess, events: Events, name: str) -> float | None:
    crd = cluster.state.graph.crd(name)
    if not crd or not crd.deleted_at:
        return None
    stuck = (cluster.clock() - crd.deleted_at).total_seconds()
    if stuck < _STUCK_AFTER:
        return _STUCK_AFTER - stuck
    message = (
        "This CRD is Terminating and waits for its instances' finalizers. Installing it again now would "
        "report success, and the CRD would vanish later. "
        "To see what it waits for: kubectl deletionguard audit -A"
    )
    events.emit(crd.ref, "StuckTerminating", message, str(stuck // _REMIND_EVERY))
    return _REMIND_EVERY
