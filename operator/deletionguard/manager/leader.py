"""Runs while this replica leads: it builds the controllers and their watches, and gives each its work."""

import asyncio
import contextlib
from collections.abc import Iterable

from deletionguard.api import names
from deletionguard.api.resources import CLUSTER_GUARD, GUARD, JOB, Obj
from deletionguard.brake.ledgers import BrakeStore
from deletionguard.cache.access import ClusterAccess
from deletionguard.cache.events import Events
from deletionguard.cache.metrics import Metrics
from deletionguard.cache.stored_spec import GuardKey
from deletionguard.cache.vault_cache import ignore_change
from deletionguard.cache.view import Listener
from deletionguard.cache.wait_reporter import WaitReporter
from deletionguard.cache.work import (
    ActionWork,
    CopyWork,
    DeletionWork,
    EventWork,
    FinalizerWork,
    ForcedPodWork,
    GuardWork,
    JobSweep,
    LostRecord,
    ManagedWork,
    NewClaimWork,
    NewSecretWork,
    ScalingWork,
    SecretWork,
    StuckCrd,
    Task,
    WaitWork,
    Work,
    WorkScheduler,
)
from deletionguard.crossplane.controller import ManagedController
from deletionguard.deletions.copies import CopyController
from deletionguard.deletions.scaling_controller import ScalingController
from deletionguard.guards.controller import GuardController
from deletionguard.guards.finalizer_controller import FinalizerController
from deletionguard.kube.informer import Cache, key_of
from deletionguard.kube.queue import Priority
from deletionguard.manager import parts
from deletionguard.manager.actions import ActionController
from deletionguard.manager.announcer import Announcer
from deletionguard.manager.records import DeletionController
from deletionguard.manager.registration import Registration
from deletionguard.manager.triggers import Triggers
from deletionguard.notify import notices
from deletionguard.notify.notifier import Notifier
from deletionguard.restores.due_names import DueNames
from deletionguard.restores.new_claims import EmptyStart, NewClaimController
from deletionguard.saves import housekeeping, measures
from deletionguard.saves.caches import LeaderCaches
from deletionguard.saves.forced_pods import ForcedPodController
from deletionguard.saves.snapshot_jobs import SnapshotJobs
from deletionguard.saves.storage_watch import StorageWatch
from deletionguard.secrets.controller import SecretController
from deletionguard.secrets.index import SecretIndex
from deletionguard.trail.changes import ChangeController
from deletionguard.trail.recorder import EditRecorder

_RULES_TAKE_AT_MOST = 2.0
_FIND_DELETED_GUARDS_EVERY = 60.0
_RESYNC_EVERY = 1800.0
_STUCK_AFTER = 600.0  # Every request has a timeout, so no work takes nearly this long.


class Leader:
    def __init__(
        self, cluster: ClusterAccess, storage: StorageWatch, metrics: Metrics, registration: Registration
    ) -> None:
        self._cluster = cluster
        self._metrics = metrics
        self._registration = registration
        self._webhooks_are_registered = False
        self._has_queued_everything = False
        self.scheduler = scheduler = WorkScheduler(
            cluster,
            lambda uid: bool(cluster.state.index(SecretIndex).all_of_claim(uid)),
            self._do,
            lambda: self._guards.wake_those_protecting(),
        )
        self._events = Events(cluster, scheduler)
        self._waits = WaitReporter(cluster, scheduler, self._events)
        self._scaling = ScalingController(cluster)
        self._notifier = Notifier(cluster, metrics)
        self._changes = ChangeController(
            cluster, self._notifier.guard_was_changed, lambda: scheduler.soon(Task.REGISTER_WEBHOOKS)
        )
        self._edits = EditRecorder(
            cluster, self._changes, lambda key: scheduler.soon(GuardWork(key)), self._await_current_rules
        )
        self._due_names = DueNames(cluster, scheduler)
        self._triggers = triggers = Triggers(
            cluster.state,
            scheduler,
            Announcer(self._events, metrics, self._notifier),
            self._due_names,
            self._changes,
        )

        client = cluster.client
        jobs = Cache(client, JOB, triggers.job_changed, labels=f"{names.ROLE_LABEL} in (snapshot,gate)")
        self._jobs = SnapshotJobs(cluster, scheduler, jobs)
        self._caches = LeaderCaches(cluster.view, storage, self._jobs)

        self._copies = CopyController(cluster, scheduler)
        self._finalizers = FinalizerController(cluster, scheduler, self._events)
        self._secrets = SecretController(cluster, scheduler, self._finalizers, self._events)
        self._managed = ManagedController(cluster, scheduler, self._finalizers, self._events)
        self._guards = GuardController(
            cluster,
            scheduler,
            self._finalizers,
            metrics,
            parts.GUARD_PARTS,
            self._edits.record,
            self._is_settling,
        )
        self._deletions = DeletionController(
            cluster, scheduler, self._finalizers, self._caches, self._due_names
        )
        self._new_claims = NewClaimController(
            cluster,
            self._finalizers,
            self._events,
            metrics,
            parts.RESTORE_PARTS,
            self._notify_of_empty_start,
            self._waits,
        )
        self._forced_pods = ForcedPodController(cluster, scheduler)
        self.actions = ActionController(cluster, scheduler, self._copies, metrics)

    async def run(self, known: Iterable[Work]) -> None:
        """Leads until it is cancelled. `known` is the work on the guards and actions that Kopf has seen."""
        view, storage = self._cluster.view, self._caches.storage
        brakes, secrets = view.state.index(BrakeStore), view.state.index(SecretIndex)
        needed = (
            self._jobs.cache.informer,
            self._forced_pods.stored.informer(self._cluster.client),
            self._edits.journals.informer(self._cluster.client),
        )
        for work in known:
            self.scheduler.soon(work)
        try:
            async with asyncio.TaskGroup() as group:
                for informer in (*needed, self._copies.informer):
                    group.create_task(informer.run())
                group.create_task(self._secrets.watch())
                group.create_task(self._managed.watch())
                while (
                    view.gap()
                    or view.outdated_crd()
                    or view.loading()
                    or storage.is_loading
                    or self._secrets.is_loading
                    or not all(informer.listed.is_set() for informer in needed)
                ):
                    await asyncio.sleep(0.02)
                view.listener = self._triggers
                storage.on_change = self.scheduler.revisit_record
                for name in set(storage.record_names()).difference(view.state.records_by_name):
                    self.scheduler.later(LostRecord(name))
                brakes.on_change = self._triggers.brake_changed
                secrets.on_change = self._triggers.kept_secret_changed
                self._registration.on_change = lambda: self.scheduler.soon(Task.REGISTER_WEBHOOKS)
                self._triggers.take_over()
                group.create_task(self._due_names.load())
                group.create_task(self._keep_resyncing())
                group.create_task(self._notifier.run())
                group.create_task(self._changes.run(self._edits.revisit_journals))
                await self.scheduler.queue.run()
        finally:
            view.listener = Listener()
            storage.on_change = lambda _: None
            brakes.on_change = secrets.on_change = ignore_change
            self._registration.on_change = lambda: None
            self._metrics.clear_leader_gauges()

    async def _keep_resyncing(self) -> None:
        while True:
            await self.resync()
            await asyncio.sleep(_RESYNC_EVERY)

    async def resync(self) -> None:
        await self._triggers.resync()
        self._has_queued_everything = True

    def why_stuck(self) -> str | None:
        work, seconds = self.scheduler.queue.longest_run() or (None, 0.0)
        return f"{work} has not ended for {seconds:.0f} s" if seconds > _STUCK_AFTER else None

    def guard_changed(self, key: GuardKey, metadata: Obj) -> None:
        if self._guards.is_news(key, metadata):
            self.scheduler.soon(GuardWork(key))

    async def _do(self, work: Work, in_background: bool) -> float | None:
        """Returns the seconds after which the work is due again, if it is."""
        match work:
            case FinalizerWork(uid):
                await self._copies.write_before_it_goes(uid)
                return await self._finalizers.reconcile(uid)
            case SecretWork(uid):
                return await self._secrets.reconcile(uid)
            case ManagedWork(uid):
                return await self._managed.reconcile(uid)
            case DeletionWork(uid):
                return await self._deletions.reconcile(uid, in_background=in_background)
            case GuardWork(key):
                self._notifier.look_at_brake(key)
                return await self._guards.reconcile(key)
            case ActionWork():
                return await self.actions.reconcile(work)
            case NewClaimWork(uid):
                return await self._new_claims.reconcile(uid)
            case Task():
                return await self._do_task(work)
        return await self._tidy(work)

    async def _tidy(self, work: Work) -> float | None:
        match work:
            case EventWork():
                await self._events.send(work)
            case NewSecretWork():
                await self._secrets.reconcile_new(work)
            case ForcedPodWork(claim_uid):
                await self._forced_pods.reconcile(claim_uid)
            case CopyWork(_, record):
                await self._copies.reconcile(record)
            case ScalingWork(uid):
                return await self._scaling.reconcile(uid)
            case WaitWork(namespace):
                return await self._waits.reconcile(namespace)
            case JobSweep(namespace, name):
                return await housekeeping.sweep_job(self._cluster, self._jobs, namespace, name)
            case LostRecord(name):
                return await housekeeping.rebuild_record(self._cluster, self._caches, name)
            case StuckCrd(name):
                return housekeeping.report_stuck_crd(self._cluster, self._events, name)
        return None

    async def _do_task(self, task: Task) -> float | None:
        match task:
            case Task.DISPATCH_JOBS:
                return await self._jobs.dispatch()
            case Task.REGISTER_WEBHOOKS:
                return await self._register_webhooks()
            case Task.FIND_DELETED_GUARDS:
                return await self._find_deleted_guards()
            case Task.RECONSIDER:
                self._reconsider()
            case Task.MEASURE_SAVED:
                measures.measure_records(self._cluster, self._metrics)
        return None

    def _notify_of_empty_start(self, claim_uid: str, start: EmptyStart | None) -> None:
        self._notifier.post(claim_uid, [notices.started_empty(*start)] if start else [])

    def _rules_are_current(self) -> bool:
        is_due = self.scheduler.queue.has(Task.REGISTER_WEBHOOKS, Priority.URGENT)
        return self._webhooks_are_registered and not is_due

    async def _await_current_rules(self) -> None:
        self.scheduler.soon(Task.REGISTER_WEBHOOKS)
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(_RULES_TAKE_AT_MOST):
                while not self._rules_are_current():
                    await asyncio.sleep(0.01)

    def _is_settling(self) -> bool:
        return (
            not self._has_queued_everything
            or self.scheduler.queue.count(Priority.BULK) > 0
            or not self._rules_are_current()
            or self._cluster.view.loading()
        )

    async def _register_webhooks(self) -> float:
        self._webhooks_are_registered = False
        await self._due_names.loaded.wait()
        due_back = self._due_names.to_register()
        renew_in = await self._registration.reconcile(self._cluster, due_back)
        self._due_names.note_registered(due_back)
        self._webhooks_are_registered = True
        return renew_in

    def _reconsider(self) -> None:
        state = self._cluster.state
        self._cluster.kinds.forget()
        self._guards.forget_readiness()
        for key in state.stored_specs:
            self.scheduler.recount_guard(key)
        for uid, summary in state.summaries.items():
            if summary.is_open:
                self.scheduler.soon(DeletionWork(uid))
        for obj in state.graph.by_uid.values():
            if obj.marked:
                self.scheduler.check_finalizers(obj.uid)

    async def _find_deleted_guards(self) -> float:
        """Looks for the changes to guards that Kopf has not reported, as when its watch was broken."""
        client = self._cluster.client
        present = {
            GuardKey(*key_of(guard)): guard["metadata"]
            for kind in (GUARD, CLUSTER_GUARD)
            for guard in await client.list(kind, metadata_only=True)
        }
        for key, metadata in present.items():
            self.guard_changed(key, metadata)
        for key, stored_spec in self._cluster.state.stored_specs.items():
            if stored_spec.spec and key not in present:
                self.scheduler.soon(GuardWork(key))
        return _FIND_DELETED_GUARDS_EVERY
