"""Holds a Terminating object until its gates have passed and all of it is saved, then allows its deletion."""

from collections.abc import Awaitable, Callable, Sequence
from datetime import datetime, timedelta
from functools import partial
from typing import NamedTuple

from deletionguard.api.guard import GuardSpec
from deletionguard.api.resources import CLAIM
from deletionguard.cache import lifecycle, messages
from deletionguard.cache.outcomes import Outcome
from deletionguard.cache.record_update import LiveObject, RecordUpdate
from deletionguard.cache.times import earliest
from deletionguard.cache.watched import WatchedObject
from deletionguard.deletions.assess import Assessor, not_confirmed
from deletionguard.deletions.engine import GateEngine, GateProgress, StartWork
from deletionguard.deletions.gates.base import GateContext
from deletionguard.deletions.gates.registry import Gates
from deletionguard.guards import coverage
from deletionguard.guards.coverage import Hold
from deletionguard.saves import custody, jobs, manifests
from deletionguard.saves.apply import Applier, or_refusal
from deletionguard.saves.expiry import fix_expiries
from deletionguard.saves.saver import Saver

# It returns what holds the object up, if anything does.
LastStep = Callable[[RecordUpdate, WatchedObject, Sequence[Hold]], Awaitable[Outcome | None]]


class SavingParts(NamedTuple):
    """What the packages above this one add to a save."""

    gates: Gates
    note_departure: Callable[[GateContext, Sequence[Hold]], Awaitable[None]]
    bring_back_if_wanted: Callable[[RecordUpdate], None]
    last_steps: Sequence[tuple[str, LastStep]]  # Each with the name that a result of it has in the record.


async def reconcile(applier: Applier, obj: WatchedObject, parts: SavingParts) -> datetime | None:
    update = applier.update
    cluster, status = update.cluster, update.record.status
    status.cluster = status.cluster or cluster.state.cluster_id
    holds = coverage.holds(cluster.state, obj, update.now)
    target = LiveObject(cluster.client, obj, obj.unpacked() if obj.is_a(CLAIM) else None)
    assessor = Assessor(update, target, StartWork(partial(jobs.carry_out, cluster)), parts.gates)
    engine = assessor.engine(holds)

    # A deletion can get past the webhook, so the deciding gates run here too.
    assessment = await assessor.assess()
    if not await assessor.confirm(assessment):
        raise not_confirmed()  # The update, with its passes, is dropped.
    await parts.note_departure(engine.context, holds)
    status.restore_into = _restore_into(holds) if holds else status.restore_into  # They may go first.
    if assessment.may_go:
        parts.bring_back_if_wanted(update)

    progress, why = await _save_data(engine, Saver(applier, obj), may_go=assessment.may_go)
    progress = await _save_manifest(applier, engine, target, progress)
    for name, step in parts.last_steps:
        if progress.cleared and (outcome := await or_refusal(step(update, obj, holds), update.now)):
            progress = engine.await_step(name, outcome, progress)
    if not progress.cleared:
        status.message = messages.summary(update.record, namespace_is_going=_namespace_is_going(update, obj))
        return earliest(assessment.recheck_at, progress.recheck_at)
    _release(update, obj, holds, progress.keep_volume_for, why)
    return None


def _namespace_is_going(update: RecordUpdate, obj: WatchedObject) -> bool:
    namespace = update.cluster.state.graph.namespace(obj.namespace)
    return namespace is not None and namespace.deleted_at is not None


async def _save_data(engine: GateEngine, saver: Saver, *, may_go: bool) -> tuple[GateProgress, str]:
    """Returns where the saving stands, and why the object may go once that is cleared."""
    update = saver.applier.update
    status = update.record.status
    if custody.is_being_restored(update.record):
        return await engine.retain_for_restore(saver), "It is being restored"
    if engine.holds:
        progress = await engine.preserve(saver) if may_go else GateProgress(cleared=False)
    else:
        progress = GateProgress(cleared=True)
    # A save that was promised is finished all the same, if only by retaining the volume.
    dropped = _dropped_savers(update, saver.target, engine.holds)
    is_owed = status.override or dropped or (saver.has_volume and not engine.holds)
    if progress.cleared and is_owed and saver.target.is_a(CLAIM):
        keep_for = _keep_for(update, saver.target, engine.holds)
        progress = await engine.retain_without_gate(saver, keep_for, progress)
    return progress, "Its gates have passed" if engine.holds else "No guard holds it any more"


def _dropped_savers(update: RecordUpdate, obj: WatchedObject, holds: Sequence[Hold]) -> list[GuardSpec]:
    """Returns the saving guards that were disabled, or began to leave it out, after its deletion began."""
    specs = _dropped_guards(update, obj, holds)
    return [spec for spec in specs if any(gate.settings.preserving for gate in spec.gates)]


def _dropped_guards(update: RecordUpdate, obj: WatchedObject, holds: Sequence[Hold]) -> list[GuardSpec]:
    keys = coverage.carried_guards(obj) - {hold.key for hold in holds}
    stored = filter(None, map(update.cluster.state.stored_specs.get, keys))
    return [each.spec for each in stored if each.spec]


async def _save_manifest(
    applier: Applier, engine: GateEngine, target: LiveObject, progress: GateProgress
) -> GateProgress:
    """Saves the manifest, but a claim's only after its volume is on Retain."""
    status = applier.update.record.status
    is_retained = status.volume is not None and status.volume.state != "Moving"
    volume_comes_first = target.watched.is_a(CLAIM) and not is_retained and not progress.cleared
    if not engine.holds or volume_comes_first:
        return progress
    if progress.cleared and target.watched.was_applied_again:
        status.manifest = None  # It is created again as it was applied.
    if status.manifest:
        return progress

    async def save() -> Outcome:
        return await applier.run(partial(manifests.save, obj=await target.read()))

    outcome = await or_refusal(save(), applier.update.now)
    return progress if outcome.passed else engine.await_step("manifest", outcome, progress)


def _restore_into(holds: Sequence[Hold]) -> list[str] | None:
    return (
        sorted({namespace for hold in holds if hold.spec for namespace in hold.spec.restore_into or ()})
        or None
    )


def _keep_for(update: RecordUpdate, obj: WatchedObject, holds: Sequence[Hold]) -> timedelta:
    """A guard that is disabled in the middle of a save holds nothing, but its keepFor still applies."""
    dropped = (_dropped_savers if holds else _dropped_guards)(update, obj, holds)
    specs, keep = [*(hold.spec for hold in holds), *dropped], update.cluster.settings.keep
    return max((keep(spec.keep_for) for spec in specs if spec), default=keep())


def _release(
    update: RecordUpdate,
    obj: WatchedObject,
    holds: Sequence[Hold],
    keep_volume_for: timedelta | None,
    why: str,
) -> None:
    keep_for = _keep_for(update, obj, holds)
    lifecycle.release(update.record, update.now, why)
    fix_expiries(
        update.record, update.now, keep_for, keep_for if keep_volume_for is None else keep_volume_for
    )
