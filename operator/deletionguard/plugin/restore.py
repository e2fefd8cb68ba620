"""`restore`: shows its plans, asks once, and has the operator carry out each step.

The order is what makes it safe to interrupt. A newer claim is deleted only once it is sure to be saved
and the operator has stored the restore. Pods are stopped last.
"""

from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

from deletionguard.api.resources import NAMESPACE
from deletionguard.kube.client import Client
from deletionguard.plugin import actions, restore_plan, saves, set_aside
from deletionguard.plugin.actions import CheckedAction, Submitted
from deletionguard.plugin.records import Records
from deletionguard.plugin.restore_plan import RestorePlan
from deletionguard.plugin.restore_request import RestoreRequest, RestoreStep
from deletionguard.plugin.terminal import confirm
from deletionguard.plugin.waiting import Waiter
from deletionguard.saves import checkpoint_catalog


class _Order(NamedTuple):
    request: RestoreRequest
    step: RestoreStep
    action: CheckedAction


async def check(client: Client, plans: Sequence[RestorePlan]) -> list[_Order]:
    """Shows the plans, and finds out whether we may carry them out."""
    orders = []
    for plan in plans:
        builder = actions.ActionBuilder(client, "Restore", plan.request.reason)
        orders += [
            _Order(plan.request, step, await _build(builder, plan.request, step)) for step in plan.steps
        ]
        restore_plan.show(plan)
        claims, pods = any(step.newer for step in plan.steps), any(step.pods for step in plan.steps)
        await set_aside.check_rights(client, plan.request.destination, claims=claims, pods=pods)
    return orders


async def restore(
    records: Records, plans: Sequence[RestorePlan], waiter: Waiter, yes: bool
) -> list[Submitted]:
    client = records.client
    orders = await check(client, plans)
    if orders and (len(plans) > 1 or any(map(_needs_consent, plans))):
        confirm("Go ahead?", yes)
    for plan in plans:
        if plan.new_namespace:
            await client.ensure(NAMESPACE, plan.namespace())
    # Those that need nothing more of us come first, so that they go on if this command is interrupted.
    orders.sort(key=lambda order: order.step.newer is not None)
    submitted = await _submit(records, orders, waiter)
    if any(order.step.pods for order in orders):
        await actions.follow(client, submitted, waiter, only_start=True)
    for order, action in zip(orders, submitted, strict=True):
        if not action.finished:
            await set_aside.stop(client, order.step.pods)
    await actions.follow(client, submitted, waiter)
    for order, action in zip(orders, submitted, strict=True):
        if action.succeeded and (order.request.in_place(order.step.save) or order.request.replace):
            await set_aside.remove_temporary_guard(client, order.request.new_claim(order.step.save))
    return submitted


def _needs_consent(plan: RestorePlan) -> bool:
    is_unbounded = plan.request.target.resource == NAMESPACE and plan.request.since is None
    return is_unbounded or plan.new_namespace or any(step.newer or step.pods for step in plan.steps)


async def _build(builder: actions.ActionBuilder, request: RestoreRequest, step: RestoreStep) -> CheckedAction:
    save = step.save
    return await builder.build(
        saves.target_of(save),
        uid=checkpoint_catalog.uid_of(save),
        records=[] if step.only_if_inherited else [save.record],
        restore=request.options(step.newer),
    )


async def _submit(records: Records, orders: Sequence[_Order], waiter: Waiter) -> list[Submitted]:
    client = records.client
    unfinished = {
        where: await actions.unfinished_in(client, where)
        for where in {order.action.namespace for order in orders}
    }
    submitted = []
    for order in orders:
        start = partial(actions.submit, client, order.action, unfinished[order.action.namespace])
        newer = order.step.newer
        submitted.append(await (set_aside.replace(records, newer, start, waiter) if newer else start()))
    return submitted
