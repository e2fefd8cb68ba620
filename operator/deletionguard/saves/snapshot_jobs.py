"""Starts the Jobs that create VolumeSnapshots. Claims that are due at the same time share one.

A Job only creates its snapshots and ends, so a driver that hangs takes up no slot. Snapshots'
names are fixed in the record beforehand, so a Job that runs twice makes no second snapshot.
"""

from collections.abc import Callable
from dataclasses import dataclass
from datetime import datetime

import orjson

from deletionguard.api import names
from deletionguard.api.record import SnapshotState
from deletionguard.api.resources import JOB, Obj
from deletionguard.cache.access import ClusterAccess
from deletionguard.cache.settings import OperatorConfig
from deletionguard.cache.watched import job_ending
from deletionguard.kube.client import ApiError
from deletionguard.kube.informer import Cache
from deletionguard.saves import jobs

SNAPSHOTS = "deletionguard.io/snapshots"  # record:snapshot,...
_SETTINGS = "deletionguard.io/job-settings"
_BATCH = 100
_GATHER = 3.0  # After a Job has started, later claims wait at most this long for company.
_DEADLINE = 300
_FAILURES_REMEMBERED = 10_000


@dataclass(frozen=True)
class SnapshotOrder:
    record: str
    namespace: str
    name: str
    claim: str
    class_name: str
    keep_jobs: str


def snapshots_of(job: Obj) -> dict[str, str]:
    """The snapshots that a Job creates, each with the name of its record."""
    listed = (job["metadata"].get("annotations") or {}).get(SNAPSHOTS, "")
    pairs = (item.partition(":") for item in listed.split(",") if item)
    return {snapshot: record for record, _, snapshot in pairs}


class SnapshotJobs:
    def __init__(
        self, cluster: ClusterAccess, cache: Cache, snapshots: Cache, wake: Callable[[], None]
    ) -> None:
        self.cache = cache  # Users' Jobs too.
        self.snapshots = snapshots
        self.refusal: str | None = None  # Why the last Job could not be created.
        self._cluster = cluster
        self._wake = wake
        self._orders: dict[str, SnapshotOrder] = {}
        self._failed: dict[str, None] = {}  # Snapshots, oldest first.
        self._last_start: datetime | None = None

    def _ours(self) -> list[Obj]:
        return [job for (namespace, _), job in self.cache.objects.items() if namespace == names.VAULT]

    def job_for(self, snapshot: str) -> Obj | None:
        listing = (
            job
            for job in self._ours()
            if snapshot in job["metadata"].get("annotations", {}).get(SNAPSHOTS, "")
        )
        return max(listing, key=lambda job: job["metadata"]["creationTimestamp"], default=None)

    def is_outdated(self, job: Obj) -> bool:
        """Whether the installation's settings for Jobs have changed since it was made."""
        return bool(job["metadata"]["annotations"].get(_SETTINGS) != _digest(self._cluster.settings))

    def order(self, order: SnapshotOrder) -> None:
        self._orders[order.name] = order
        self._wake()

    def note_attempt(self, snapshot: str, *, has_failed: bool) -> bool:
        """Returns whether any attempt at a Job for this snapshot has failed."""
        if has_failed:
            self._failed[snapshot] = None
            if len(self._failed) > _FAILURES_REMEMBERED:
                del self._failed[next(iter(self._failed))]
        return snapshot in self._failed

    def stored_state(self, record: str, snapshot: str) -> SnapshotState | None:
        stored = self._cluster.state.records_by_name.get(record)
        entries = stored.status.snapshots if stored else ()
        return next((entry.state for entry in entries if entry.name == snapshot), None)

    async def dispatch(self) -> float | None:
        """Returns the seconds after which it has more to do."""
        self._orders = {name: order for name, order in self._orders.items() if self._is_open(order)}
        if not self._orders:
            self.refusal = None  # It was of others' snapshots.
        running = sum(not job_ending(job) for job in self._ours())
        if not self._orders or running >= self._cluster.settings.max_concurrent_jobs:
            return None
        if wait := self._gathering_left():
            return wait
        keep_jobs = next(iter(self._orders.values())).keep_jobs
        batch = [order for order in self._orders.values() if order.keep_jobs == keep_jobs][:_BATCH]
        try:
            self.cache.put(await self._cluster.client.create(JOB, _manifest(self._cluster.settings, batch)))
        except ApiError as error:
            self.refusal = None if error.is_passing else error.message
            raise
        self.refusal = None
        self._last_start = self._cluster.clock()
        return 0.0

    def _is_open(self, order: SnapshotOrder) -> bool:
        is_made = self.snapshots.get(order.namespace, order.name) or self.job_for(order.name)
        return not is_made and self.stored_state(order.record, order.name) == "Taking"

    def _gathering_left(self) -> float:
        if self._last_start is None or len(self._orders) >= _BATCH:
            return 0.0
        waited = abs((self._cluster.clock() - self._last_start).total_seconds())
        return max(0.0, min(_GATHER, 0.1 * len(self._orders)) - waited)


def _digest(settings: OperatorConfig) -> str:
    return names.digest(settings.image, *settings.image_pull_secrets, settings.job_pod.model_dump_json())


def _manifest(settings: OperatorConfig, batch: list[SnapshotOrder]) -> Obj:
    wanted = [
        {
            "metadata": {
                "namespace": order.namespace,
                "name": order.name,
                "labels": {names.RECORD_LABEL: order.record},
            },
            "spec": {
                "volumeSnapshotClassName": order.class_name,
                "source": {"persistentVolumeClaimName": order.claim},
            },
        }
        for order in batch
    ]
    container = {
        "name": "snapshot",
        "image": settings.image,
        "imagePullPolicy": settings.image_pull_policy,
        "command": ["deletionguard-snapshot"],
        "env": [{"name": "DELETIONGUARD_SNAPSHOTS", "value": jobs.literal(orjson.dumps(wanted).decode())}],
        "terminationMessagePolicy": "FallbackToLogsOnError",
        "resources": settings.job_pod.resources,
        "securityContext": {
            "allowPrivilegeEscalation": False,
            "readOnlyRootFilesystem": True,
            "capabilities": {"drop": ["ALL"]},
            **settings.job_pod.security_context,
        },
    }
    labels = {**settings.job_pod.pod_labels, names.ROLE_LABEL: "snapshot"}
    pod = {
        "restartPolicy": "Never",
        "serviceAccountName": names.SNAPSHOT_ACCOUNT,
        "imagePullSecrets": [{"name": secret} for secret in settings.image_pull_secrets],
        "securityContext": {
            "runAsNonRoot": True,
            "seccompProfile": {"type": "RuntimeDefault"},
            **settings.job_pod.pod_security_context,
        },
        "nodeSelector": settings.job_pod.node_selector,
        "tolerations": settings.job_pod.tolerations,
        "containers": [container],
    }
    annotations = {
        SNAPSHOTS: ",".join(f"{order.record}:{order.name}" for order in batch),
        jobs.KEEP: batch[0].keep_jobs,
        _SETTINGS: _digest(settings),
    }
    return {
        "metadata": {
            "namespace": names.VAULT,
            "generateName": "snapshot-",
            "labels": labels,
            "annotations": annotations,
        },
        "spec": {
            "backoffLimit": 0,
            "activeDeadlineSeconds": _DEADLINE,
            "ttlSecondsAfterFinished": int(settings.keep().total_seconds()),
            "template": {
                "metadata": {"labels": labels, "annotations": settings.job_pod.pod_annotations},
                "spec": pod,
            },
        },
    }
