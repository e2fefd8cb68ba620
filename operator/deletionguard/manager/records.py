"""Reconciles one object's deletion by handing its record to four controllers in turn.

They share the record and its version, so they share a queue key too: no two act on one record at once.
"""

import asyncio
from dataclasses import dataclass, field
from datetime import datetime
from itertools import islice

from deletionguard.api.record import Attempt, Record
from deletionguard.api.resources import Obj
from deletionguard.cache.access import ClusterAccess
from deletionguard.cache.record_update import RecordUpdate
from deletionguard.cache.times import after, earliest, seconds_until
from deletionguard.cache.watched import WatchedObject
from deletionguard.cache.work import DeletionWork, WorkScheduler
from deletionguard.deletions import request, requests, saving
from deletionguard.guards.finalizer_controller import FinalizerController
from deletionguard.restores import controller as restores_controller
from deletionguard.restores.due_names import DueNames
from deletionguard.saves import retention
from deletionguard.saves.snapshot_jobs import SnapshotJobs

_SAVING_AT_ONCE = 8  # More finish no sooner, and keep the webhooks waiting for the event loop.
_DECIDING_IN_A_NAMESPACE = 6


@dataclass
class _Turns:
    running: int = 0
    waiting: dict[str, None] = field(default_factory=dict)  # UIDs, in order.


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
        self._turns: dict[str, _Turns] = {}  # By namespace.
        self._finalizers = finalizers
        self._jobs = jobs
        self._due_names = due_names
        self._unwritten: dict[str, datetime] = {}  # By UID: when a note of progress is due to be saved.
        self._saving = asyncio.Semaphore(_SAVING_AT_ONCE)

    async def reconcile(self, uid: str) -> float | None:
        obj = self._cluster.state.graph.by_uid.get(uid)
        if obj and not obj.deleted_at:  # Its gates may wait on an API that is slow, so it takes no place.
            return await self._reconcile_in_turn(uid, obj.home)
        async with self._saving:
            return await self._reconcile(uid)

    async def _reconcile_in_turn(self, uid: str, namespace: str) -> float | None:
        """One tenant's slow gates must not occupy every worker."""
        turns = self._turns.setdefault(namespace, _Turns())
        if turns.running >= _DECIDING_IN_A_NAMESPACE:
            turns.waiting[uid] = None
            return None
        turns.running += 1
        try:
            return await self._reconcile(uid)
        finally:
            turns.running -= 1
            self._wake_next(namespace, turns)

    def _wake_next(self, namespace: str, turns: _Turns) -> None:
        """The last to finish wakes all, since one that was woken may have gone meanwhile."""
        for uid in list(islice(turns.waiting, 1 if turns.running else None)):
            del turns.waiting[uid]
            self._scheduler.soon(DeletionWork(uid))
        if not turns.running:
            del self._turns[namespace]

    async def _reconcile(self, uid: str) -> float | None:
        now = self._cluster.clock()
        obj = self._cluster.state.graph.by_uid.get(uid)
        record = self._record_to_work_on(uid, obj, now)
        if record is None:
            return None
        update = RecordUpdate(self._cluster, record, now)

        if obj and obj.deleted_at and obj.held and not record.is_released:
            gates_due = await saving.reconcile(update, obj, self._jobs, self._due_names)
        else:
            gates_due = await request.reconcile(update, obj)
        if record.is_released:
            await retention.take_over(update)
            if obj:
                await self._finalizers.reconcile(uid)
        restores_due = await restores_controller.reconcile(update)
        retention_due = await retention.reconcile(update)

        write_due = self._put_off_write(update)
        if write_due is None:
            await update.save()
            await retention.delete_record_if_spent(update, obj)
        return seconds_until(earliest(gates_due, restores_due, retention_due, write_due), now)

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

    def _put_off_write(self, update: RecordUpdate) -> datetime | None:
        """Most steps of a snapshot or a restore are over within a second, and are then never written."""
        record, uid = update.record, update.record.spec.target.uid
        stored = self._cluster.state.records.get(uid)
        due = self._unwritten.pop(uid, None) or after(update.now, 1 + self._cluster.throttle.seconds)
        if stored is None or update.now >= due or not _is_only_progress(stored, record):
            return None
        self._unwritten[uid] = due
        return due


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
