"""`resume`: releases a guard's brake."""

from collections.abc import Sequence

from deletionguard.api.action import ResumeOptions
from deletionguard.api.resources import CLUSTER_GUARD
from deletionguard.kube.client import Client
from deletionguard.plugin import actions, objects
from deletionguard.plugin.actions import Submitted
from deletionguard.plugin.objects import Target
from deletionguard.plugin.waiting import Waiter


async def resume(
    client: Client,
    words: Sequence[str],
    namespace: str,
    pause: str | None,
    reason: str | None,
    waiter: Waiter,
) -> Submitted:
    guard = await _find_guard(client, words, namespace)
    options = ResumeOptions(duration=pause) if pause else None
    drafted = await actions.Drafter(client, "Resume", reason).draft(guard, uid=None, resume=options)
    return await actions.carry_out(client, drafted, waiter)


async def _find_guard(client: Client, words: Sequence[str], namespace: str) -> Target:
    """A bare name means a cluster guard if there is only that.

    A guard that has gone may still have a brake.
    """
    guard = await objects.named_guard(client, words, namespace)
    found = await objects.if_allowed(guard.get(client))
    if found or list(words) != [guard.name]:
        return guard
    cluster_guard = Target(CLUSTER_GUARD, None, guard.name)
    return cluster_guard if await objects.if_allowed(cluster_guard.get(client)) else guard
