"""Runs the plan of each active restore of a record, and enters in the record how it ends."""

from dataclasses import replace
from datetime import datetime
from functools import partial

from deletionguard.api.record import RECREATE, Restore
from deletionguard.api.resources import CLAIM
from deletionguard.cache import lifecycle
from deletionguard.cache.messages import command
from deletionguard.cache.outcomes import Outcome
from deletionguard.cache.record_update import RecordUpdate
from deletionguard.cache.times import after, earliest
from deletionguard.restores import lineage, newcomers, table
from deletionguard.restores import restore as plans
from deletionguard.restores.lineage import ClaimName
from deletionguard.restores.outcomes import AWAITING_POD, Restored
from deletionguard.restores.parts import RestoreParts
from deletionguard.saves.apply import Applier, Refusal, or_refusal
from deletionguard.saves.steps import Create


async def reconcile(applier: Applier, parts: RestoreParts) -> datetime | None:
    if applier.update.record.is_released:
        newcomers.bring_back(applier.update)
    running = [restore for restore in applier.update.record.status.restores if restore.active]
    due = [await _reconcile_one(applier, restore, parts) for restore in running]
    return earliest(*due, await _create_if_wanted(applier))


async def _create_if_wanted(applier: Applier) -> datetime | None:
    update = applier.update
    if update.record.spec.target.uid in update.cluster.state.graph.by_uid:
        return None
    outcome = await newcomers.create_again(applier)
    if outcome.verdict.state != "Failed":
        return outcome.recheck_at
    message = f"It could not be created again, and that is tried again: {outcome.verdict.message}"
    if all(entry.message != message for entry in update.record.status.log):
        update.note("RestoreFailed", message)
    return after(update.now, 10)


async def _reconcile_one(applier: Applier, restore: Restore, parts: RestoreParts) -> datetime | None:
    update = applier.update
    outcome = await _advance(applier, restore, parts)
    if isinstance(outcome, Restored):
        advice = parts.advice_afterwards(update.record, restore)
        message = ". ".join(filter(None, (outcome.verdict.message, restore.secrets, advice)))
        lifecycle.finish_restore(
            update.record, restore, update.now, outcome.made, message + _older_data(update)
        )
        return None
    if _is_the_end(restore, outcome):
        why = outcome.verdict.message
        outcome = await applier.run(partial(plans.undo, restore=restore))
        if outcome.passed:
            lifecycle.fail_restore(update.record, restore, update.now, why + _what_is_left(update, restore))
            return None
        restore.message = f"it is being taken back: {why}; {outcome.verdict.message}"
        return outcome.recheck_at
    restore.message = _describe_wait(outcome) or restore.message
    if outcome.verdict.reason == AWAITING_POD:
        lifecycle.await_pod(restore)
    return earliest(outcome.recheck_at, after(update.now, 2 if restore.state == "Running" else 60))


async def _advance(applier: Applier, restore: Restore, parts: RestoreParts) -> Outcome:
    checked = await applier.run(partial(plans.check, restore=restore))
    if not checked.passed:
        return checked
    for step in parts.before_restore:
        if waiting := await or_refusal(step(applier.update, restore), applier.update.now):
            return waiting
    return await applier.run(partial(plans.plan, restore=restore, labels_for_copy=parts.labels_for_copy))


def _is_the_end(restore: Restore, outcome: Outcome) -> bool:
    """A restore fails if a quota or a policy refuses what it creates, and its author can ask again.

    Any other request is tried again, and so is everything for a claim that was created again and waits.
    """
    if isinstance(outcome, Refusal):
        is_refused = outcome.error.status in (400, 403, 422) and not outcome.error.lacks_right
        if not is_refused or not isinstance(outcome.step, Create):
            return False
        # A quota may still count the claim that has just been deleted to make way.
        is_replacement = restore.replaces is not None and outcome.step.resource == CLAIM
        return restore.id != RECREATE and not is_replacement
    return outcome.verdict.state == "Failed"


def _describe_wait(outcome: Outcome) -> str | None:
    if not isinstance(outcome, Refusal):
        return outcome.verdict.message
    if outcome.error.lacks_right:
        return f"waiting for a permission that the operator lacks: {outcome.verdict.message}"
    return (
        None if outcome.inconclusive else f"this was refused, and is tried again: {outcome.verdict.message}"
    )


def _older_data(update: RecordUpdate) -> str:
    """A claim that started empty is saved like any other, and would pass for the real one."""
    target = update.record.spec.target
    if target.group_kind != CLAIM.group_kind:
        return ""
    older = lineage.missed_by(update.cluster.state, ClaimName(target.home, target.name), target.uid)
    if older is None or not older.was_head:
        return ""
    if table.decide(replace(older.link.case, setting=None)).fate is not table.Fate.COMES_BACK:
        return ""
    again = command("restore", target, "--uid", older.link.save.uid)
    return f". But that claim had started empty, and the data of an older one is still saved: {again}"


def _what_is_left(update: RecordUpdate, restore: Restore) -> str:
    """The operator deletes no claim outside the vault, not even one that it has made."""
    claim = update.cluster.state.graph.claim(restore.namespace, restore.name)
    is_left_pending = (
        claim is not None and not claim.facts.bound and not claim.deleted_at and not restore.as_snapshot
    )
    return f". Claim {restore.name} stays Pending until you delete it" if is_left_pending else ""
