"""Hurries the binder and the provisioner, which look at an unchanged Pending claim only now and then."""

from datetime import datetime, timedelta
from typing import NamedTuple

from deletionguard.api import names
from deletionguard.api.resources import CLAIM
from deletionguard.cache.objects import PersistentVolumeClaim
from deletionguard.cache.record_update import RecordUpdate
from deletionguard.cache.times import after

_BINDS_WITHIN = 2.0


class TouchPlan(NamedTuple):
    value: str
    changes_at: datetime


def touch_plan(update: RecordUpdate, claim_created_at: datetime) -> TouchPlan:
    """The value changes after 2, 8, 32 s and so on, since each touch adds to the binder's one queue."""
    age = int(max(0, (update.now - claim_created_at).total_seconds()))
    count = age.bit_length() // 2
    return TouchPlan(f"{update.record.name}/{count}", claim_created_at + timedelta(seconds=2 * 4**count))


async def hurry(update: RecordUpdate, claim: PersistentVolumeClaim) -> datetime:
    """The binder may have seen a stale volume. Returns when to touch the claim again."""
    plan = touch_plan(update, claim.created_at)
    await touch(update, claim, plan.value)
    return plan.changes_at


async def hurry_if_slow(update: RecordUpdate, claim: PersistentVolumeClaim) -> datetime:
    """Saves two writes for a claim that binds by itself, and costs one that does not up to two seconds."""
    slow_from = after(claim.created_at, _BINDS_WITHIN)
    return slow_from if update.now < slow_from and not claim.has_bound else await hurry(update, claim)


async def touch(update: RecordUpdate, claim: PersistentVolumeClaim, value: str | None) -> None:
    if claim.annotations.get(names.TOUCHED) != value:
        changes = {"metadata": {"annotations": {names.TOUCHED: value}}}
        await update.client.patch(CLAIM, claim.namespace, claim.name, changes)


async def untouch(update: RecordUpdate, claim: PersistentVolumeClaim) -> None:
    """Nothing but finalizers may stay on a user's object."""
    await touch(update, claim, None)
