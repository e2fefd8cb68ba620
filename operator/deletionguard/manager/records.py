"""Reconciles one object's deletion by handing its record to four controllers in turn.

They share the record and its version, so they share a queue key too: no two act on one record at once.
"""

from datetime import datetime

from deletionguard.api.record import Attempt, Record
from deletionguard.api.resources import Obj
from deletionguard.cache.access import ClusterAccess
from deletionguard.cache.objects import IN_USE_FINALIZER
from deletionguard.cache.record_update import RecordUpdate
from deletionguard.cache.records import NotSaved
from deletionguard.cache.stored_spec import GuardKey
from deletionguard.cache.times import earliest, seconds_until
from deletionguard.cache.watched import WatchedObject
from deletionguard.cache.work import DeletionWork, FinalizerWork, WorkScheduler
from deletionguard.deletions import request, requests, saving
from deletionguard.guards.finalizer_controller import FinalizerController, ObjectTrouble
from deletionguard.guards.guard_status import GuardProblem
from deletionguard.manager import parts
from deletionguard.restores import controller as restores_controller
from deletionguard.restores import newcomers
from deletionguard.restores.due_names import DueNames
from deletionguard.restores.offer import remove_late_offers
from deletionguard.saves import checkpoint
from deletionguard.saves import controller as saves_controller
from deletionguard.saves.apply import Applier
from deletionguard.saves.caches import LeaderCaches

_NOTE_PROGRESS_AFTER = 1.0  # Most steps are over within a second, and are then never written.


class DeletionController:
    def __init__(
        self,
        cluster: ClusterAccess,
        scheduler: WorkScheduler,
        finalizers: FinalizerController,
        caches: LeaderCaches,
        due_names: DueNames,
    ) -> None:
        self._cluster = cluster
        self._scheduler = scheduler
        self._finalizers = finalizers
        self._caches = caches
        self._saving_parts = parts.saving_parts(due_names)

    async def reconcile(self, uid: str, *, in_background: bool) -> float | None:
        now = self._cluster.clock()
        obj = self._cluster.state.graph.by_uid.get(uid)
        if obj and not in_background and self._is_about_to_be_unmounted(obj):
            self._scheduler.later(DeletionWork(uid), after=_NOTE_PROGRESS_AFTER)
            return None
        record = self._record_to_work_on(uid, obj, now)
        if record is None:
            return None
        version = record.version
        try:
            due = await self._pass_over(RecordUpdate(self._cluster, record, now), obj, in_background)
        except NotSaved as error:
            if error.is_refusal:  # The record cannot say so itself.
                self._tell_guards(record, error)
            raise
        if record.version != version or uid not in self._cluster.state.records:
            self._tell_guards(record, None)
        return seconds_until(due, now)

    async def _pass_over(
        self, update: RecordUpdate, obj: WatchedObject | None, in_background: bool
    ) -> datetime | None:
        record, uid, applier = update.record, update.record.spec.target.uid, Applier(update, self._caches)
        newcomers.note_demand(update, obj)
        if obj and obj.deleted_at and obj.held and not record.is_released:
            gates_due = await saving.reconcile(applier, obj, self._saving_parts)
        elif record.is_checkpoint:
            gates_due = await checkpoint.reconcile(applier)
        else:
            gates_due = await request.reconcile(update, obj, parts.GATES)
        if record.is_released:
            await saves_controller.store_release(update)
            if obj and obj.held:
                self._scheduler.soon(FinalizerWork(uid))
        freeing = await saves_controller.remove_vault_claim(applier)
        restores_due = await restores_controller.reconcile(applier, parts.RESTORE_PARTS)
        tidying = await applier.run(remove_late_offers)
        retention_due = await saves_controller.reconcile(applier, parts.UPKEEP, [freeing, tidying])

        stored = self._cluster.state.records.get(uid)
        if not in_background and stored and _is_only_progress(stored, record):
            self._scheduler.later(DeletionWork(uid), after=_NOTE_PROGRESS_AFTER)
        else:
            await update.save()
            await saves_controller.delete_record_if_empty(update, obj)
        return earliest(gates_due, restores_due, retention_due)

    def _is_about_to_be_unmounted(self, obj: WatchedObject) -> bool:
        """Kubernetes takes a moment to find that no pod uses a deleted claim, and that is worth no write."""
        is_marked_in_use = obj.deleted_at is not None and IN_USE_FINALIZER in obj.finalizers
        return is_marked_in_use and not self._cluster.state.graph.pods_mounting(obj)

    def _tell_guards(self, record: Record, error: NotSaved | None) -> None:
        target = record.spec.target
        guards = [GuardKey.of_label(label, target.home) for label in record.status.guards]
        trouble = ObjectTrouble(guards, GuardProblem("Refused", f"{target}: {error}")) if error else None
        self._finalizers.set_trouble(f"{target.uid}/record", trouble)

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
