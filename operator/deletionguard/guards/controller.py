"""Reconciles a guard: stores its spec, then says in its status where it stands."""

import contextlib
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass, field
from datetime import datetime
from typing import NamedTuple

from pydantic import ValidationError

from deletionguard.api.base import Selection
from deletionguard.api.guard import GuardSpec, GuardStatus
from deletionguard.api.record import Record
from deletionguard.api.resources import Obj, Resource
from deletionguard.cache.access import ClusterAccess
from deletionguard.cache.metrics import Metrics
from deletionguard.cache.state import ClusterState
from deletionguard.cache.stored_spec import GuardKey
from deletionguard.cache.times import after, earliest, seconds_until
from deletionguard.cache.watched import WatchedObject
from deletionguard.cache.work import GuardWork, WorkScheduler
from deletionguard.guards import composition, coverage, guard_status, guard_warnings, readiness, spec_updates
from deletionguard.guards.finalizer_controller import FinalizerController
from deletionguard.guards.guard_status import GuardFindings, GuardProblem
from deletionguard.guards.inventory import GuardInventory
from deletionguard.guards.readiness import GateCheck, Readiness
from deletionguard.kube.client import ApiError, ignoring

_RECHECK = 5.0  # No watch says that a right was granted or an aggregated API came back.
_CLAIMS_APPEAR_IN = 30.0
_OBJECTS_COUNTED_A_SECOND = 4000


class _Revision(NamedTuple):
    uid: str
    generation: int


class GuardParts(NamedTuple):
    """Holds what the packages above this one add to a guard's reconcile."""

    check_gate: GateCheck
    # Each gets the guard's claims.
    warnings: Sequence[Callable[[ClusterState, GuardSpec, Sequence[WatchedObject]], list[str]]]
    after_store: Sequence[Callable[[ClusterAccess, GuardKey], Awaitable[None]]]
    # Each adds to the findings and the status, and returns when those are out of date.
    reports: Sequence[
        Callable[[ClusterState, GuardKey, GuardFindings, GuardStatus, datetime], datetime | None]
    ]


@dataclass
class GuardController:
    _cluster: ClusterAccess
    _scheduler: WorkScheduler
    _finalizers: FinalizerController
    _metrics: Metrics
    _parts: GuardParts
    _record_edit: Callable[[GuardKey, Obj | None, datetime], Awaitable[None]]
    _is_settling: Callable[[], bool]  # Whether finalizers or webhook rules are still being written.
    _reconciled: dict[GuardKey, _Revision] = field(default_factory=dict)
    _protecting: set[GuardKey] = field(default_factory=set)  # Their status waits for the settling to end.
    _found_ready: dict[GuardKey, tuple[_Revision, Readiness]] = field(default_factory=dict)

    def is_news(self, key: GuardKey, metadata: Obj) -> bool:
        """A change of the status alone, which we wrote, is not."""
        return self._reconciled.get(key) != _revision(metadata)

    def forget_readiness(self) -> None:
        self._found_ready = {}

    def wake_those_protecting(self) -> None:
        while self._protecting and not self._is_settling():
            self._scheduler.soon(GuardWork(self._protecting.pop()))

    async def reconcile(self, key: GuardKey) -> float | None:
        now = self._cluster.clock()
        guard = await self._cluster.client.get(key.resource, key.namespace, key.name)
        await self._record_edit(key, guard, now)
        if guard is None:
            return seconds_until(await self._reconcile_deleted(key, now), now)
        return seconds_until(await self._reconcile_present(key, guard, now), now)

    async def _reconcile_deleted(self, key: GuardKey, now: datetime) -> datetime | None:
        stored = self._cluster.state.stored_specs.get(key)
        if stored and stored.specs and stored.specs[0].holds and self._cluster.is_exempt(key):
            # So that nothing lingers.
            await self._store_spec(key, _disabled(stored.specs[0]), Readiness(), now)
        inventory = await self._store_spec(key, None, Readiness(), now)
        self._forget(key)
        waits_for_markers = (
            key in self._cluster.state.stored_specs
            and not inventory.stored_spec.former
            and not inventory.protected
        )
        return after(now, _RECHECK) if waits_for_markers else _end_of_lingering(inventory, now)

    async def _reconcile_present(self, key: GuardKey, guard: Obj, now: datetime) -> datetime | None:
        try:
            spec = GuardSpec.model_validate(guard["spec"])
        except ValidationError as error:  # Its stored spec stays in force.
            path = ".".join(map(str, error.errors()[0]["loc"]))
            await self._report_unready(key, guard, readiness.unknown_field(path))
            return None
        is_exempt = self._cluster.is_exempt(key)
        checked = await self._check(key, guard, spec)
        if is_exempt:
            spec = _disabled(spec)
        settled_kinds = self._settled_kinds(key)
        try:
            inventory = await self._store_spec(key, spec, checked, now)
        except ApiError as error:
            if error.status not in (0, 409, 429):
                await self._report_unready(
                    key, guard, GuardProblem("CannotStoreTerms", f"cannot store its spec: {error}")
                )
            raise
        self._reconciled[key] = _revision(guard["metadata"])

        is_protecting = _is_new(guard) and self._may_have_more_to_hold(inventory, settled_kinds)
        if is_protecting:
            self._protecting.add(key)
            if inventory.protected < 100:  # A moment's work is not worth a status of its own.
                return after(now, max(1, self._progress_pause(key)))
        await self._mark_parents(key)
        records = sorted(
            (self._cluster.state.records[uid] for uid in self._cluster.state.open_records[key]),
            key=lambda record: record.name,
        )
        found = self._findings(key, spec, checked, inventory, records)
        found.protecting = is_protecting
        found.lacking_rights = self._cluster.state.index(readiness.OperatorRights).lacking
        found.failures_stall = spec.recycle_bin is None
        if is_exempt:
            found = GuardFindings(mode=spec.mode, exempt=True)
        claims_due = _demand_claims(guard, spec, inventory, found, now)
        self._measure_age(key, records)
        status = _counts(key, inventory, records)
        reports_due = [each(self._cluster.state, key, found, status, now) for each in self._parts.reports]
        await self._report(key, guard, found, status)

        if is_protecting:
            return after(now, self._progress_pause(key))
        awaits_grant = any(
            (not checked.is_sound, inventory.problems, found.claimless and inventory.unfollowed)
        )
        return earliest(
            claims_due,
            *reports_due,
            _end_of_lingering(inventory, now),
            after(now, _RECHECK) if awaits_grant else None,
        )

    def _progress_pause(self, key: GuardKey) -> float:
        """New guards take turns to report, or many of them would starve the work that they wait for."""
        return self._scheduler.guard_pause(key) * len(self._protecting)

    def _settled_kinds(self, key: GuardKey) -> list[Resource] | None:
        """Returns the guard's stored kinds, if every object of them has its finalizers."""
        stored_spec = self._cluster.state.stored_specs.get(key)
        return stored_spec.kinds if stored_spec and not self._is_settling() else None

    def _may_have_more_to_hold(self, inventory: GuardInventory, settled_kinds: list[Resource] | None) -> bool:
        """Crossplane's kinds are found step by step. Only a count of what had settled shows the last one."""
        is_still_looking = self._cluster.settings.crossplane and settled_kinds != inventory.stored_spec.kinds
        return is_still_looking or self._is_settling()

    async def _store_spec(
        self, key: GuardKey, spec: GuardSpec | None, checked: Readiness, now: datetime
    ) -> GuardInventory:
        inventory = await spec_updates.store(self._cluster, key, spec, checked.resources, now)
        for step in self._parts.after_store:
            await step(self._cluster, key)
        self._scheduler.counting_cost[key] = inventory.protected / _OBJECTS_COUNTED_A_SECOND
        return inventory

    async def _check(self, key: GuardKey, guard: Obj, spec: GuardSpec) -> Readiness:
        revision = _revision(guard["metadata"])
        found_ready = self._found_ready  # If it is replaced meanwhile, what we find is out of date.
        if key in found_ready and found_ready[key][0] == revision:
            return found_ready[key][1]
        checked = await readiness.check(self._cluster, key, spec, self._parts.check_gate)
        if checked.is_sound:
            found_ready[key] = revision, checked
        return checked

    async def _mark_parents(self, key: GuardKey) -> None:
        """So that "protected" is never said of an object whose namespace could still be deleted unseen."""
        graph = self._cluster.state.graph
        parents = (parent for obj in graph.carriers[key] for parent in graph.parents(obj))
        for uid in {parent.uid for parent in parents if not parent.marked}:
            with contextlib.suppress(ApiError):  # Its own reconcile tries again.
                await self._finalizers.reconcile(uid)

    def _findings(
        self,
        key: GuardKey,
        spec: GuardSpec,
        checked: Readiness,
        inventory: GuardInventory,
        records: list[Record],
    ) -> GuardFindings:
        state, view = self._cluster.state, self._cluster.view
        found = GuardFindings(
            unready=list(checked.problems), missing=list(checked.not_installed.values()), mode=spec.mode
        )
        watched_kinds = {kind.group_kind for kind in inventory.stored_spec.kinds}
        for target in spec.targets:
            gap = view.gap_in(target.group_kind) if target.group_kind in watched_kinds else None
            if gap and not view.loading():
                found.unready.append(GuardProblem("KindUnavailable", f"target {target}: {gap}"))
            elif str(target) not in checked.not_installed:
                _check_target(state, spec, target, inventory, found)
        chart_allows = self._cluster.settings.keep_secrets
        keeps_secrets = chart_allows and spec.keep_secrets is not False
        found.warnings = guard_warnings.storage_warnings(
            state, spec, inventory.claims, view.snapshot_classes(), keeps_secrets=keeps_secrets
        )[:10]
        if not keeps_secrets:
            found.warnings += guard_warnings.secrets_are_not_kept(key, spec, chart_allows=chart_allows)
        found.warnings += guard_warnings.way_back_warnings(inventory.stored_spec)
        if self._cluster.settings.autopilot:
            found.warnings += guard_warnings.autopilot_warnings(spec)
        composition.report(inventory, spec, found)
        for warnings in self._parts.warnings:
            found.warnings += warnings(state, spec, inventory.claims)
        for trouble in self._finalizers.troubles.values():
            if key in trouble.guards:
                (found.unready if trouble.makes_unready else found.failed).append(trouble.problem)
        found.failed += filter(None, (guard_status.failure(record, key.label) for record in records))
        return found

    async def _report_unready(self, key: GuardKey, guard: Obj, problem: GuardProblem) -> None:
        status = GuardStatus(protected=len(self._cluster.state.graph.carriers[key]))
        await self._report(key, guard, GuardFindings(unready=[problem]), status)

    async def _report(self, key: GuardKey, guard: Obj, found: GuardFindings, status: GuardStatus) -> None:
        """Every status leaves through here."""
        before = GuardStatus.model_validate(guard.get("status") or {})
        status.observed_generation = generation = guard["metadata"]["generation"]
        status.warnings = found.warnings
        status.conditions = guard_status.conditions(
            found, before.conditions, generation, self._cluster.clock()
        )
        self._metrics.protected.labels(*key).set(status.protected)
        self._metrics.pending.labels(*key).set(status.pending)
        self._metrics.degraded.labels(*key).set(bool(found.unready or found.failed or found.lacking_rights))
        if status != before:
            changes = {"brake": None, **status.dump()}  # A merge patch keeps what it does not name.
            with ignoring(404):  # It was deleted meanwhile, which is a trigger of its own.
                await self._cluster.client.change(key.resource, guard, {"status": changes}, sub="status")

    def _measure_age(self, key: GuardKey, records: list[Record]) -> None:
        since, clock = earliest(*(record.spec.request.at for record in records)), self._cluster.clock
        self._metrics.oldest.labels(*key).set_function(
            lambda: (clock() - since).total_seconds() if since else 0.0
        )

    def _forget(self, key: GuardKey) -> None:
        self._reconciled.pop(key, None)
        self._found_ready.pop(key, None)
        if key not in self._cluster.state.stored_specs:
            self._scheduler.counting_cost.pop(key, None)
        metrics = self._metrics
        for gauge in (metrics.protected, metrics.pending, metrics.degraded, metrics.oldest):
            with contextlib.suppress(KeyError):
                gauge.remove(*key)


def _check_target(
    state: ClusterState, spec: GuardSpec, target: Selection, inventory: GuardInventory, found: GuardFindings
) -> None:
    objects = list(coverage.selected(state, inventory.stored_spec.key, spec, target))
    if not objects:
        found.missing.append(GuardProblem("TargetNotFound", f"target {target} matches nothing"))
    elif problem := guard_warnings.reaches_no_claim(state, spec, target, objects, inventory.unfollowed):
        found.claimless.append(problem)


def _demand_claims(
    guard: Obj, spec: GuardSpec, inventory: GuardInventory, found: GuardFindings, now: datetime
) -> datetime | None:
    """A guard that only saves, and reaches no claim at all, is not Ready. Returns when that will be so.

    An operator makes a resource's claims a moment after it, and a Degraded guard would fail that sync.
    """
    only_saves = spec.mode == "Enforce" and all(gate.settings.preserving for gate in spec.gates)
    if not found.claimless or not only_saves or inventory.claims:
        return None
    before = GuardStatus.model_validate(guard.get("status") or {}).conditions
    said = [old for old in before if old.reason == found.claimless[0].reason]
    due = after(min((old.last_transition_time for old in said), default=now), _CLAIMS_APPEAR_IN)
    if now < due:
        return due
    found.unready += found.claimless
    return None


def _disabled(spec: GuardSpec) -> GuardSpec:
    return spec.model_copy(update={"mode": "Disabled"})


def _counts(key: GuardKey, inventory: GuardInventory, records: list[Record]) -> GuardStatus:
    claims = sorted(
        claim.name if key.namespace else f"{claim.namespace}/{claim.name}"
        for claim in inventory.claims_through_workloads
    )
    return GuardStatus(
        protected=inventory.protected,
        pending=len(records),
        lingering=inventory.lingering,
        claims=claims[:100],
        deletions=guard_status.pending(records, key.label),
    )


def _end_of_lingering(inventory: GuardInventory, now: datetime) -> datetime | None:
    stored_spec = inventory.stored_spec
    ends = [each.until for each in stored_spec.former] + [each.until for each in stored_spec.dropped or ()]
    return earliest(*(end for end in ends if end > now))


def _revision(metadata: Obj) -> _Revision:
    return _Revision(metadata["uid"], metadata["generation"])


def _is_new(guard: Obj) -> bool:
    status = guard.get("status") or {}
    is_undecided = any(condition["status"] == "Unknown" for condition in status.get("conditions", ()))
    return is_undecided or status.get("observedGeneration") != guard["metadata"]["generation"]
