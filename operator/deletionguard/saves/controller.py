"""Runs the plans of retention for one record, and deletes the record last."""

from collections.abc import Awaitable, Callable, Sequence
from datetime import datetime

from deletionguard.api import names
from deletionguard.cache import messages
from deletionguard.cache.outcomes import Outcome
from deletionguard.cache.record_update import RecordUpdate
from deletionguard.cache.times import after, earliest
from deletionguard.cache.watched import WatchedObject
from deletionguard.saves import bin_cap, retention
from deletionguard.saves.apply import Applier, Refusal, or_refusal
from deletionguard.saves.expiry import fix_expiries, next_expiry

Upkeep = Callable[[RecordUpdate], Awaitable[Outcome | None]]  # What another package keeps with a record.
_PINNED_CLAIM_SECONDS = 30


async def store_release(update: RecordUpdate) -> None:
    """Stores that the object may go, and the expiries. Only after this may its finalizer be removed."""
    record, state, keep_for = update.record, update.cluster.state, update.cluster.settings.keep()
    status, stored = record.status, state.records_by_name.get(record.name)
    if not status.imported and state.cluster_id:
        status.cluster = status.cluster or state.cluster_id
        if status.cluster != state.cluster_id:  # A backup tool has brought the record from another cluster.
            status.imported = True
    fix_expiries(record, update.now, keep_for, keep_for)
    if stored is None or not stored.is_released:
        status.min_keep_until = bin_cap.min_keep_until(state, record)
        status.message = messages.what_remains(record)
    await update.save()


async def remove_vault_claim(applier: Applier) -> Outcome:
    """Comes before the restores, which need the volume free."""
    outcome = await applier.run(retention.remove_vault_claim)
    if isinstance(outcome, Refusal) and not outcome.inconclusive:
        return Outcome(outcome.verdict, after(applier.update.now, _PINNED_CLAIM_SECONDS))
    return outcome


async def reconcile(
    applier: Applier, upkeep: Sequence[Upkeep], earlier: Sequence[Outcome]
) -> datetime | None:
    """Keeps or erases each part of the save. Its message also tells of a refusal in the `earlier` plans."""
    update = applier.update
    record, status = update.record, update.record.status
    outcomes = [await applier.run(plan) for plan in retention.plans_for(record)]
    for step in upkeep:
        outcomes += filter(None, [await or_refusal(step(update), update.now)])
    outcomes += earlier
    if record.is_released:
        refused = [each.verdict.message for each in outcomes if each.verdict.state == "Failed"]
        trouble = messages.TRIED_AGAIN + refused[0] if refused else ""
        status.message = messages.what_remains(record) + trouble
    elif status.phase in ("Expired", "Warned"):
        status.expires_at = status.expires_at or update.now + update.cluster.settings.keep()
    return earliest(*(each.recheck_at for each in outcomes), next_expiry(record, update.now))


async def delete_record_if_empty(update: RecordUpdate, obj: WatchedObject | None) -> None:
    record, status = update.record, update.record.status
    if status.expires_at is None or status.expires_at > update.now or (obj and obj.deleted_at):
        return
    vault_claim = update.cluster.state.graph.claim(names.VAULT, record.name)
    if not (record.holds_data or status.manifest or status.secrets or vault_claim):
        await update.cluster.records.delete(record)
