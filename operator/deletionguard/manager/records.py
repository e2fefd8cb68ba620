"""Reconciles one object's deletion by handing its record to four controllers in turn.

They share the record and its version, so they share a queue key too: no two act on one record at once.
"""

from datetime import datetime

from deletionguard.api.record import Attempt, Record
from deletionguard.api.resources import Obj
from deletionguard.cache.access import ClusterAccess
from deletionguard.cache.record_update import RecordUpdate
from deletionguard.cache.times import earliest, seconds_until
from deletionguard.cache.watched import WatchedObject
from deletionguard.cache.work import DeletionWork, WorkScheduler
from deletionguard.deletions import request, requests, saving
from deletionguard.guards.finalizer_controller import FinalizerController
from deletionguard.manager.parts import GATES
from deletionguard.restores import controller as restores_controller
from deletionguard.restores.due_names import DueNames
from deletionguard.saves import retention
from deletionguard.saves.snapshot_jobs import SnapshotJobs

_NOTE_PROGRESS_AFTER = 1.0  # Most steps are over within a second, and are then never written.


class DeletionController:
    def __init__(
        self,
        cluster: ClusterAccess,
        scheduler: WorkScheduler,
        finalizers: FinalizerController,
        jobs: SnapshotJobs,
        due_names: DueNames,
    ) -> None:
        self._cluster = cluster
        self._scheduler = scheduler
        self._finalizers = finalizers
        self._jobs = jobs
        self._due_names = due_names

    async def reconcile(self, uid: str, *, in_background: bool) -> float | None:
        now = self._cluster.clock()
        obj = self._cluster.state.graph.by_uid.get(uid)
        record = self._record_to_work_on(uid, obj, now)
        if record is None:
            return None
        update = RecordUpdate(self._cluster, record, now)

        if obj and obj.deleted_at and obj.held and not record.is_released:
            gates_due = await saving.reconcile(update, obj, GATES, self._jobs, self._due_names)
        else:
            gates_due = await request.reconcile(update, obj, GATES)
        if record.is_released:
            await retention.take_over(update)
            if obj:
                await self._finalizers.reconcile(uid)
        restores_due = await restores_controller.reconcile(update)
        retention_due = await retention.reconcile(update)

        stored = self._cluster.state.records.get(uid)
        if not in_background and stored and _is_only_progress(stored, record):
            self._scheduler.later(DeletionWork(uid), after=_NOTE_PROGRESS_AFTER)
        else:
            await update.save()
            await retention.delete_record_if_spent(update, obj)
        return seconds_until(earliest(gates_due, restores_due, retention_due), now)

    def _record_to_work_on(self, uid: str, obj: WatchedObject | None, now: datetime) -> Record | None:
        state = self._cluster.state
        if obj and state.has_unreadable_record(obj):
            return None
        record = self._cluster.records.editable(uid)
        has_no_request = record is None or record.status.phase == "Warned"
        if obj and obj.deleted_at and obj.held and has_no_request:  # No webhook saw this DELETE.
            cascade = requests.cascade_of(state, obj)
            attempt = cascade.attempt if cascade and cascade.attempt else Attempt(by=requests.UNKNOWN, at=now)
            record = record or requests.opened(state, obj, attempt)
            requests.count_attempt(record, attempt)
        return record


def _is_only_progress(stored: Record, record: Record) -> bool:
    """Whether nothing would be lost with this write but a report of where the gates or restores stand."""
    if record == stored:
        return False
    if record.status.phase == "Saving":
        same_jobs = [gate.job for gate in record.status.gates] == [gate.job for gate in stored.status.gates]
        progress = {"gates": stored.status.gates, "message": stored.status.message}
        return same_jobs and record.status.model_copy(update=progress) == stored.status
    is_restoring = any(restore.state == "Running" for restore in record.status.restores)
    return is_restoring and _without_messages(record) == _without_messages(stored)


def _without_messages(record: Record) -> Obj:
    return record.model_dump(exclude={"status": {"message": True, "restores": {"__all__": {"message"}}}})
