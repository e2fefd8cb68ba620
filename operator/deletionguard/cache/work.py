"""The leader's work: a typed key for each job, and how urgent each is."""

from collections.abc import Awaitable, Callable, Hashable
from dataclasses import dataclass
from enum import Enum
from typing import Literal

import structlog

from deletionguard.api import names
from deletionguard.api.resources import CLAIM
from deletionguard.cache.access import ClusterAccess
from deletionguard.cache.index import Index
from deletionguard.cache.records import NotSaved
from deletionguard.cache.stored_spec import GuardKey
from deletionguard.kube.client import ApiError
from deletionguard.kube.queue import Priority, WorkQueue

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
class NewSecretWork:
    """A Secret that awaits its values, or that is missing and that a new object needs."""

    namespace: str
    name: str
    needed_by: Literal["owner", "workload"] | None = None


@dataclass(frozen=True, slots=True)
class ManagedWork:
    uid: str


@dataclass(frozen=True, slots=True)
class NewClaimWork:
    uid: str


@dataclass(frozen=True, slots=True)
class ForcedPodWork:
    claim_uid: str


@dataclass(frozen=True, slots=True)
class CopyWork:
    namespace: str
    record: str


@dataclass(frozen=True, slots=True)
class ScalingWork:
    uid: str  # A StatefulSet's.


@dataclass(frozen=True, slots=True)
class WaitWork:
    namespace: str


@dataclass(frozen=True, slots=True)
class JobSweep:
    namespace: str
    name: str


@dataclass(frozen=True, slots=True)
class LostRecord:
    name: str


@dataclass(frozen=True, slots=True)
class StuckCrd:
    name: str


@dataclass(frozen=True, slots=True)
class EventWork:
    namespace: str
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
    | NewSecretWork
    | ManagedWork
    | NewClaimWork
    | ForcedPodWork
    | CopyWork
    | ScalingWork
    | WaitWork
    | JobSweep
    | LostRecord
    | StuckCrd
    | EventWork
    | Task
)


class WorkScheduler:
    """Puts work in the leader's queue at the right priority.

    Urgent: deletions, restores, actions, changes to a guard, and parents' markers.
    Bulk: finalizers and Secret copies, so that protecting 100,000 objects delays no deletion.
    Background: tenants' copies, guard status, Events, settled records and progress notes.

    `do` learns whether it runs as background work, and returns the seconds after which the work is due again.
    """

    def __init__(
        self,
        cluster: ClusterAccess,
        has_secret_copies: Callable[[str], bool],
        do: Callable[[Work, bool], Awaitable[float | None]],
        after_each: Callable[[], None] = lambda: None,
    ) -> None:
        self._cluster = cluster
        self._has_secret_copies = has_secret_copies  # It takes a claim's UID.
        self._do = do
        self.queue: WorkQueue[Work] = WorkQueue(self._work, _log_failure, self._lane_of, after_each)
        self.actions_following: Index[str, ActionWork] = Index()  # Running actions, by their records' names.
        self.counting_cost: dict[GuardKey, float] = {}  # In seconds. Counting 100,000 objects takes time.

    async def _work(self, work: Work, priority: Priority) -> None:
        again = await self._do(work, priority is Priority.BACKGROUND)
        if again is not None:
            is_bulk = isinstance(work, FinalizerWork | SecretWork)
            self.queue.add(work, Priority.BULK if is_bulk else Priority.URGENT, again)

    def _lane_of(self, work: Work) -> Hashable:
        """Gives each kind of work in each namespace a lane, so that slow gates hold up nothing else."""
        state, kind = self._cluster.state, type(work).__name__
        match work:
            case DeletionWork(uid) | FinalizerWork(uid) | SecretWork(uid) | NewClaimWork(uid):
                if obj := state.graph.by_uid.get(uid):
                    return kind, obj.home, obj.deleted_at is None
                summary = state.summaries.get(uid)
                return kind, summary and summary.home, False
            case GuardWork(key):
                return kind, key.namespace
            case NewSecretWork(namespace):
                return kind, namespace
            case ActionWork(namespace) | EventWork(namespace) | JobSweep(namespace) | CopyWork(namespace):
                return kind, namespace
        return kind

    def soon(self, work: Work, after: float = 0) -> None:
        self.queue.add(work, Priority.URGENT, after)

    def later(self, work: Work, after: float = 0) -> None:
        """Queues work that no deletion or restore waits for."""
        self.queue.add(work, Priority.BACKGROUND, after)

    def check_finalizers(self, uid: str) -> None:
        self.queue.add(FinalizerWork(uid), Priority.BULK)
        if (obj := self._cluster.state.graph.by_uid.get(uid)) and obj.managed:
            self.check_managed(uid)
        self.check_secrets(uid)  # Whatever changes a claim's guards or workloads may change its Secrets.

    def check_managed(self, uid: str) -> None:
        """Queues a Crossplane managed resource with the finalizers, which a new guard waits for too."""
        if self._cluster.settings.crossplane:
            self.queue.add(ManagedWork(uid), Priority.BULK)

    def check_secrets(self, uid: str) -> None:
        """Queues a claim's Secrets with the finalizers, so that a new guard is Ready only after both."""
        state = self._cluster.state
        obj = state.graph.by_uid.get(uid)
        may_need_copies = self._cluster.settings.keep_secrets and obj and obj.held and obj.is_a(CLAIM)
        if may_need_copies or self._has_secret_copies(uid):
            self.queue.add(SecretWork(uid), Priority.BULK)

    def revisit_deletion(self, uid: str) -> None:
        """Queues a record. Once its object may go, only a restore or a purge is urgent."""
        state = self._cluster.state
        summary = state.summaries.get(uid)
        is_undecided = (
            summary is None or summary.is_open or (not summary.is_released and uid in state.graph.by_uid)
        )
        is_urgent = is_undecided or (summary is not None and summary.is_awaited)
        (self.soon if is_urgent else self.later)(DeletionWork(uid))

    def revisit_record(self, name: str | None) -> None:
        """Queues a record because something that carries its label has changed."""
        state = self._cluster.state
        if uid := state.records_by_name.uids.get(name or ""):
            self.revisit_deletion(uid)
        if name and (uid is None or state.summaries[uid].is_rebuilt):
            self.soon(LostRecord(name))

    def guard_pause(self, key: GuardKey) -> float:
        """Says for how long changes to a guard's objects are gathered."""
        return 0.1 + self.counting_cost.get(key, 0.0)

    def recount_guard(self, key: GuardKey) -> None:
        if key.name == names.ONLY_COPY:
            return
        self.later(GuardWork(key), after=self.guard_pause(key))


def _log_failure(work: Work, error: Exception) -> None:
    if isinstance(error, ApiError | NotSaved) and error.is_conflict:
        return
    is_expected = isinstance(error, ApiError | NotSaved)
    log.warning("will try again", work=str(work), error=str(error), exc_info=None if is_expected else error)
