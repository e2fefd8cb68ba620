"""Brings one claim's copies up to date with its Secrets."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from datetime import datetime
from typing import NamedTuple

from deletionguard.api import names
from deletionguard.api.resources import CLAIM
from deletionguard.api.secret_fillers import filler_of
from deletionguard.cache.access import ClusterAccess
from deletionguard.cache.objects import ApiObject
from deletionguard.cache.watched import WatchedObject
from deletionguard.guards.coverage import Hold
from deletionguard.kube.client import ApiError
from deletionguard.secrets import copies, needs
from deletionguard.secrets.index import KeptSecret, SecretIndex, SecretOrigin
from deletionguard.secrets.values import Secret, Successor, judge_successor, overwritten_keys


class SecretNews(NamedTuple):
    reason: str
    message: str
    occasion: str


@dataclass
class SecretMirror:
    cluster: ClusterAccess
    claim: WatchedObject
    holds: Sequence[Hold]
    now: datetime
    news: list[SecretNews] = field(default_factory=list)

    async def update(self, *, trust_watch: bool = True) -> None:
        """A Secret that has gone leaves its copy as it is."""
        state = self.cluster.state
        needed, kept = needs.needed_by(state, self.claim), state.index(SecretIndex).of_claim(self.claim.uid)
        for name in sorted(needed.keys() | kept.keys()):
            copy = kept.get(name)
            users = needed.get(name) or (copy.origin.users if copy else [])
            if trust_watch and self._is_current(name, copy, users):
                continue
            live = await copies.read_live(self.cluster, self.claim.namespace, name)
            if live and not filler_of(live.metadata) and await self._may_follow(copy, live):
                await self._keep(copy, live, users)

    def _is_current(self, name: str, copy: KeptSecret | None, users: list[str]) -> bool:
        live = self.cluster.state.index(SecretIndex).live.get((self.claim.namespace, name))
        if live is None or live.is_filled_by_controller:
            return True
        if copy is None:
            return False
        origin = copy.origin
        has_same_specs = (origin.users, origin.restore_on_recreate) == (users, self._comes_back)
        return (origin.uid, origin.version) == (live.uid, live.version) and has_same_specs

    @property
    def _comes_back(self) -> bool:
        return any(hold.spec and hold.spec.restore_on_recreate for hold in self.holds)

    async def _may_follow(self, copy: KeptSecret | None, live: Secret) -> bool:
        if copy is None:
            return not needs.is_of_next_installation(live.created_at, self.claim)
        if copy.origin.uid == live.uid:
            # A restore that sets this claim aside gives the Secret the values of the older claim.
            is_newly_put_back = live.annotations.get(names.PUT_BACK) != copy.origin.put_back
            if is_newly_put_back:
                return await self._claim_is_not_terminating()
            return not await self._undo_overwrite(copy, live)
        return await self._claim_is_not_terminating() and await self._settle_successor(copy, live)

    async def _undo_overwrite(self, copy: KeptSecret, live: Secret) -> bool:
        """Whether a sync tool had got past the pin, as self-heal will while the operator is down."""
        if not live.pinned_keys:
            return False
        old = await copies.read_kept(self.cluster, copy)
        keys = overwritten_keys(copy.origin, old, live)
        if keys:
            message = await copies.undo_overwrite(self.cluster, copy.origin, old, live, keys)
            self.news.append(SecretNews("SecretRepaired", message, live.metadata["resourceVersion"]))
        return bool(keys)

    async def _claim_is_not_terminating(self) -> bool:
        """Read afresh: the watch of Secrets may be ahead of the watch of claims."""
        claim = self.claim
        stored = ApiObject(
            await self.cluster.client.get(CLAIM, claim.namespace, claim.name, metadata_only=True) or {}
        )
        return stored.uid == claim.uid and not stored.is_terminating

    async def _settle_successor(self, copy: KeptSecret, live: Secret) -> bool:
        """Whether the new Secret's values stand."""
        origin, old = copy.origin, await copies.read_kept(self.cluster, copy)
        survives = needs.has_surviving_user(self.cluster.state, origin)
        successor = judge_successor(origin, old, live, manager=live.data_manager, has_surviving_user=survives)
        if successor is Successor.DELIBERATE:
            where = await copies.set_aside(self.cluster, origin, old)
            message = (
                f"Secret {live.name} was replaced, and is kept. Its earlier values are in Secret {where}"
            )
            self.news.append(SecretNews("SecretReplaced", message, live.uid))
        elif successor is Successor.MADE_UP and live.is_immutable:
            message = (
                f"Secret {live.namespace}/{live.name} was created again with values that do not go with the "
                f"data of claim {origin.claim}, and is immutable. Delete it and create it again to get the "
                f"old values, or annotate it {names.RESTORE_FROM}=none to accept the new ones"
            )
            self.news.append(SecretNews("SecretDiffers", message, live.uid))
        elif successor is Successor.MADE_UP:
            message = await copies.repair(self.cluster, origin, old, live)
            self.news.append(SecretNews("SecretRepaired", message, live.uid))
        return successor is not Successor.MADE_UP

    async def _keep(self, copy: KeptSecret | None, live: Secret, users: list[str]) -> None:
        namespace = self.cluster.state.graph.namespace(self.claim.namespace)
        if namespace is None:
            raise ApiError(409, f"namespace {self.claim.namespace} has not been seen yet")
        version = live.metadata["resourceVersion"]
        is_unchanged = copy is not None and (copy.origin.uid, copy.origin.version) == (live.uid, version)
        origin = SecretOrigin(
            namespace=namespace.name,
            namespace_uid=namespace.uid,
            name=live.name,
            uid=live.uid,
            version=version,
            claim=self.claim.name,
            claim_uid=self.claim.uid,
            kept_at=copy.origin.kept_at if copy and is_unchanged else self.now,
            restore_on_recreate=self._comes_back,
            users=users,
            owners=[f"{ref['kind']}/{ref['name']}" for ref in live.metadata.get("ownerReferences") or ()],
            put_back=live.annotations.get(names.PUT_BACK),
            edited=live.annotations.get(names.EDITED),
            unneeded_since=copy.origin.unneeded_since if copy else None,
        )
        if copy is None or origin != copy.origin:
            await copies.keep(self.cluster, origin, live)
