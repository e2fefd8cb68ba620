"""Gives Secrets their kept values. Only the leader does, and only to a Secret that the API server has."""

from typing import NamedTuple

from deletionguard.api import names
from deletionguard.api.resources import CLAIM, NAMESPACE
from deletionguard.api.secret_fillers import filler_of
from deletionguard.cache.access import ClusterAccess
from deletionguard.secrets import copies, due, needs
from deletionguard.secrets.index import KeptSecret, SecretIndex
from deletionguard.secrets.values import Secret, overwritten_keys


class SecretNews(NamedTuple):
    reason: str
    message: str
    occasion: str


async def find_copy(cluster: ClusterAccess, new: Secret, *, counts_saves: bool) -> KeptSecret | None:
    """Asks again after a live read: the namespace may be another tenant's by now, or the save purged."""
    state = cluster.state
    candidates = state.index(SecretIndex).of_source(new.namespace, new.name) if counts_saves else None
    if not (candidates or due.fitting_copy(state, new, counts_saves=False)):
        return None
    namespace = await cluster.client.get(NAMESPACE, None, new.namespace, metadata_only=True)
    if namespace is None:
        return None
    cluster.view.put_ahead_of_watch(NAMESPACE, namespace)
    kept = due.fitting_copy(state, new, counts_saves=counts_saves)
    if kept := kept or max(candidates or (), key=lambda each: each.origin.kept_at, default=None):
        await cluster.records.refresh(names.record_name(CLAIM.kind, kept.origin.claim, kept.origin.claim_uid))
    return due.fitting_copy(state, new, counts_saves=counts_saves)


async def settle(cluster: ClusterAccess, live: Secret) -> SecretNews | None:
    """Gives a Secret the values that fit the data, or else leaves it as it was written.

    One that the webhook did not see may be in use by now, so a save that is only due back does not count.
    """
    kept = await find_copy(cluster, live, counts_saves=live.awaits_values)
    old = await copies.read_kept(cluster, kept) if kept else None
    is_made_up = kept and old and due.is_made_up(cluster.state, kept.origin, old, live)
    if kept and old and is_made_up and not await copies.is_refilled(cluster, live):
        return await give(cluster, kept, old, live)
    if live.awaits_values:
        await copies.write(cluster, live, {}, {})
    return None


async def undo_overwrite(cluster: ClusterAccess, kept: KeptSecret, live: Secret) -> SecretNews | None:
    """Mends what a sync tool has written past the pin, as self-heal will while the operator is down."""
    if not live.pinned_keys:
        return None
    old = await copies.read_kept(cluster, kept)
    pinned = {key: old.data[key] for key in overwritten_keys(old, live)}
    if not pinned:
        return None
    outcome = await copies.overwrite(cluster, kept.origin, live, pinned, {})
    message = f"Secret {live.name} had its pinned values changed by a sync tool, and {outcome}"
    return SecretNews("SecretRepaired", message, live.metadata["resourceVersion"])


async def give(cluster: ClusterAccess, kept: KeptSecret, old: Secret, live: Secret) -> SecretNews | None:
    """Returns what the Secret's owner must know, if someone may have read other values."""
    if live.awaits_values:
        await copies.write(cluster, live, old.data, live.marks_for(kept.origin, old))
        return None
    if not live.keys_unlike(old):
        return None
    if live.is_immutable:
        message = (
            f"Secret {live.namespace}/{live.name} has values that do not go with the data of claim "
            f"{kept.origin.claim}, and is immutable. Delete it and create it again to get the old values, "
            f"or annotate it {names.RESTORE_FROM}=none to accept the new ones"
        )
        return SecretNews("SecretDiffers", message, live.uid)
    message = await copies.overwrite(cluster, kept.origin, live, old.data, live.marks_for(kept.origin, old))
    return SecretNews("SecretRepaired", f"Secret {live.name} had other values, and {message}", live.uid)


async def create_for_newcomer(cluster: ClusterAccess, namespace: str, name: str, *, is_owner: bool) -> None:
    """Creates a missing Secret for its new owner, or for a workload whose claim came back without it."""
    missing = Secret({"metadata": {"namespace": namespace, "name": name}})
    kept = await find_copy(cluster, missing, counts_saves=is_owner)
    if kept is None or needs.has_surviving_user(cluster.state, kept.origin):
        return
    if is_owner or not needs.live(cluster.state, kept.origin.claim_uid):
        old = await copies.read_kept(cluster, kept)
        if not filler_of(old.metadata):  # Its controller would overwrite one that it finds.
            await copies.create_again(cluster, kept.origin, old, namespace)
