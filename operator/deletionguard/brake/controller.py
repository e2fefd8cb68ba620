"""Shows a brake on its guard, releases it, and removes a count that is unused. The leader does this."""

from datetime import datetime, timedelta

from deletionguard.api import duration, names
from deletionguard.api.base import stamp
from deletionguard.api.guard import GuardStatus
from deletionguard.api.resources import CLUSTER_GUARD, GUARD
from deletionguard.brake import ledgers
from deletionguard.brake.ledger import BrakeLedger, Resumption, brakes_of
from deletionguard.cache import messages
from deletionguard.cache.access import ClusterAccess
from deletionguard.cache.state import ClusterState
from deletionguard.cache.stored_spec import GuardKey
from deletionguard.deletions.action import Action, ActionRefused, ActionResult
from deletionguard.guards.guard_status import GuardFindings, GuardProblem


def _has_brake(state: ClusterState, key: GuardKey) -> bool:
    """Says whether the guard has a brake. One that has gone keeps it for as long as it holds objects."""
    stored_spec = state.stored_specs.get(key)
    return stored_spec is not None and any(map(brakes_of, stored_spec.specs))


async def remove_if_unused(cluster: ClusterAccess, key: GuardKey) -> None:
    """Removes an unused count. Call it after the spec is stored: a missing spec must release no brake."""
    ledger = ledgers.cached(cluster.state, key)
    if ledger and not _has_brake(cluster.state, key):
        await ledgers.delete(cluster, ledger)


def report(
    state: ClusterState, key: GuardKey, found: GuardFindings, status: GuardStatus, now: datetime
) -> datetime | None:
    """Adds the brake to the findings and the status. Returns when its suspension ends."""
    ledger = ledgers.cached(state, key)
    if ledger is None or found.mode in ("Warn", "Disabled"):
        return None
    if ledger.trip:
        message = (
            f"{messages.sentence(messages.brake_is_on(ledger.trip))} To bring back what went before, run "
            f"`{messages.restore_before(key, ledger.trip)}`. {messages.how_to_resume(key)}"
        )
        found.failed.insert(0, GuardProblem("BrakeOn", message))
    if ledger.resumed and (until := ledger.suspended_until(now)):
        found.warnings.insert(
            0, f"{ledger.resumed.act.by.username} suspended its brake until {stamp(until)}."
        )
    status.brake = ledger.trip
    return ledger.suspended_until(now)


async def resume(cluster: ClusterAccess, action: Action) -> ActionResult:
    key = await _guard_of(cluster, action)
    pause = duration.parse(action.spec.resume.duration) if action.spec.resume else timedelta(0)

    def release(ledger: BrakeLedger) -> BrakeLedger:
        if ledger.resumed and ledger.resumed.action == action.uid:
            return ledger
        if ledger.trip and ledger.trip.since > action.created:
            raise ActionRefused("the brake came on after this action was made")
        return ledger.released(Resumption(act=action.act, action=action.uid, until=cluster.clock() + pause))

    await ledgers.change(cluster, key, release)
    ledger = ledgers.cached(cluster.state, key)
    until = ledger.suspended_until(action.now) if ledger and pause else None
    then = f"counts nothing until {stamp(until)}" if until else "counts from zero"
    return ActionResult(f'The brake of guard "{key.label}" is off, and {then}')


async def _guard_of(cluster: ClusterAccess, action: Action) -> GuardKey:
    target = action.spec.target
    if action.kind == GUARD.group_kind and action.home:
        key = GuardKey(action.home, target.name)
    elif action.kind == CLUSTER_GUARD.group_kind and action.namespace == names.VAULT:
        key = GuardKey("", target.name)
    else:
        raise ActionRefused(
            f"a Resume names a DeletionGuard or, in namespace {names.VAULT}, a ClusterDeletionGuard"
        )
    if not _has_brake(cluster.state, key):
        raise ActionRefused(f'there is no guard "{key.label}" with a brake')
    if target.uid:
        guard = await cluster.client.get(key.resource, key.namespace, key.name, metadata_only=True)
        if guard and guard["metadata"]["uid"] != target.uid:
            raise ActionRefused(f'guard "{key.label}" has another UID')
    return key
