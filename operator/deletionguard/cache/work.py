"""The leader's work: a typed key for each job, and the queues that hold them."""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from enum import Enum

import structlog

from deletionguard.api import names
from deletionguard.api.resources import CLAIM
from deletionguard.cache.access import ClusterAccess
from deletionguard.cache.graph import Index
from deletionguard.cache.records import NotSaved
from deletionguard.cache.stored_spec import GuardKey
from deletionguard.kube.client import ApiError
from deletionguard.kube.queue import WorkQueue

log = structlog.get_logger()


@dataclass(frozen=True, slots=True)
class GuardWork:
    key: GuardKey


@dataclass(frozen=True, slots=True)
class DeletionWork:
    """The request, the saving, the restores and the retention of one object. They share its record."""

    uid: str


@dataclass(frozen=True, slots=True)
class ActionWork:
    namespace: str
    name: str


@dataclass(frozen=True, slots=True)
class FinalizerWork:
    uid: str


@dataclass(frozen=True, slots=True)
class SecretWork:
    claim_uid: str


@dataclass(frozen=True, slots=True)
class NewClaimWork:
    uid: str


@dataclass(frozen=True, slots=True)
class ForcedPodWork:
    claim_uid: str


@dataclass(frozen=True, slots=True)
class CopyWork:
    record: str


@dataclass(frozen=True, slots=True)
class JobSweep:
    namespace: str
    name: str


@dataclass(frozen=True, slots=True)
class LostRecord:
    name: str


@dataclass(frozen=True, slots=True)
class StraySnapshot:
    namespace: str
    name: str


@dataclass(frozen=True, slots=True)
class StuckCrd:
    name: str


class Task(Enum):
    DISPATCH_JOBS = "start the snapshot Jobs that are due"
    REGISTER_WEBHOOKS = "keep the certificate and the webhook configurations"
    RECONSIDER = "a class, a CRD or a watch has come or gone"
    FIND_DELETED_GUARDS = "notice guards that went while Kopf's watch was broken"
    MEASURE_SAVED = "add up what waits and what is saved"


Work = (
    GuardWork
    | DeletionWork
    | ActionWork
    | FinalizerWork
    | SecretWork
    | NewClaimWork
    | ForcedPodWork
    | CopyWork
    | JobSweep
    | LostRecord
    | StraySnapshot
    | StuckCrd
    | Task
)


class WorkScheduler:
    """Finalizers have a queue of their own, so that protecting 100,000 objects delays no deletion."""

    def __init__(
        self,
        cluster: ClusterAccess,
        do: Callable[[Work], Awaitable[float | None]],
        on_finalizers_settled: Callable[[], None],
    ) -> None:
        self._cluster = cluster
        self.main: WorkQueue[Work] = WorkQueue(do, _log_failure)
        self.finalizers: WorkQueue[FinalizerWork | SecretWork] = WorkQueue(
            do, _log_failure, on_finalizers_settled
        )
        self.actions_following: Index[str, ActionWork] = Index()  # Running actions, by their records' names.
        self.counting_cost: dict[GuardKey, float] = {}  # In seconds. Counting 100,000 objects takes time.

    def soon(self, work: Work, after: float = 0) -> None:
        if after:
            self.main.add_after(work, after)
        else:
            self.main.add(work)

    def later(self, work: Work) -> None:
        """For work that no deletion waits for."""
        self.soon(work, after=self._cluster.throttle.seconds)

    def check_finalizers(self, uid: str) -> None:
        self.finalizers.add(FinalizerWork(uid))
        self.check_secrets(uid)  # Whatever changes a claim's guards or workloads may change its Secrets.

    def check_secrets(self, uid: str) -> None:
        """With the finalizers, so that a new guard is not Ready before both are in place."""
        state = self._cluster.state
        obj = state.graph.by_uid.get(uid)
        may_need_copies = self._cluster.settings.keep_secrets and obj and obj.held and obj.is_a(CLAIM)
        if may_need_copies or state.secrets.all_of_claim(uid):
            self.finalizers.add(SecretWork(uid))

    def revisit_deletion(self, uid: str) -> None:
        """Once the object has been let go, only a restore or a purge is waited for."""
        record = self._cluster.state.records.get(uid)
        if record is None or not record.is_released:
            is_awaited = True
        else:
            is_awaited = record.status.purged is not None or any(
                restore.active for restore in record.status.restores
            )
        (self.soon if is_awaited else self.later)(DeletionWork(uid))

    def revisit_record(self, name: str | None) -> None:
        """Something that carries this record's label has changed."""
        if record := self._cluster.state.records_by_name.get(name or ""):
            self.revisit_deletion(record.spec.target.uid)
        if name and (record is None or record.is_rebuilt):
            self.soon(LostRecord(name))

    def guard_pause(self, key: GuardKey) -> float:
        """For how long changes to a guard's objects are gathered."""
        return 0.1 + self.counting_cost.get(key, 0.0)

    def recount_guard(self, key: GuardKey) -> None:
        if key.name == names.ONLY_COPY:
            return
        self.soon(GuardWork(key), after=max(self.guard_pause(key), self._cluster.throttle.seconds / 4))


def _log_failure(work: Work, error: Exception) -> None:
    if isinstance(error, ApiError | NotSaved) and error.is_conflict:
        return
    is_expected = isinstance(error, ApiError | NotSaved)
    log.warning("will try again", work=str(work), error=str(error), exc_info=None if is_expected else error)
