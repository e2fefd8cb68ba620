"""Brings one claim's copies up to date with its Secrets."""

from dataclasses import dataclass, field
from datetime import datetime

from deletionguard.api import names
from deletionguard.api.resources import CLAIM
from deletionguard.cache.access import ClusterAccess
from deletionguard.cache.objects import ApiObject
from deletionguard.cache.watched import WatchedObject
from deletionguard.kube.client import ApiError
from deletionguard.secrets import copies, due, giving, needs
from deletionguard.secrets.giving import SecretNews
from deletionguard.secrets.index import KeptSecret, LiveSecret, SecretIndex, SecretOrigin
from deletionguard.secrets.values import Secret


@dataclass
class SecretMirror:
    cluster: ClusterAccess
    claim: WatchedObject
    now: datetime
    news: list[SecretNews] = field(default_factory=list)

    async def update(self, *, trust_watch: bool = True) -> None:
        """A Secret that has gone leaves its copy as it is."""
        state = self.cluster.state
        index, needed = state.index(SecretIndex), needs.needed_by(state, self.claim)
        kept = index.of_claim(self.claim.uid)
        followed = (name for name, copy in kept.items() if not copy.origin.is_inherited)
        for name in sorted({*needed, *followed}):
            copy, place = kept.get(name), (self.claim.namespace, name)
            users = self._users(name, needed.get(name), copy)
            if trust_watch and _is_current(copy, index.live.get(place), users):
                continue
            live = await copies.read_live(self.cluster, *place)
            if live is None or live.awaits_values:
                continue
            if await copies.is_refilled(self.cluster, live):
                index.note_refilled(place, live.metadata["resourceVersion"])
            elif await self._may_follow(copy, live):
                await self._keep(copy, live, users)

    def _users(self, name: str, own: list[str] | None, copy: KeptSecret | None) -> list[str]:
        """Once the claim or its application is going, whoever else reads the Secret counts too."""
        state, earlier = self.cluster.state, copy.origin.users if copy else []
        stays = not self.claim.deleted_at and (own or (copy and needs.has_surviving_user(state, copy.origin)))
        if stays or copy is None or copy.origin.of_operator:
            return own or earlier
        return sorted({*(own or ()), *needs.bystanders(state, self.claim.namespace, name)}) or earlier

    async def _may_follow(self, copy: KeptSecret | None, live: Secret) -> bool:
        if copy is None:
            is_next = needs.is_of_next_installation(live.created_at, self.claim)
            is_own = due.was_replaced_under_application(self.cluster.state, self.claim, live)
            return not is_next and (is_own or await self._stands(live))
        origin, marks = (
            copy.origin,
            (live.annotations.get(names.PUT_BACK), live.annotations.get(names.EDITED)),
        )
        if (live.uid, *marks) == (origin.uid, origin.put_back, origin.edited):
            return self._is_no_news(await giving.undo_overwrite(self.cluster, copy, live))
        # A restore that sets this claim aside gives the Secret the values of the older claim.
        if not await self._claim_is_not_terminating():
            return False
        if origin.uid == live.uid:
            return True
        if origin.is_named_by(live.annotations.get(names.PUT_BACK)):
            return self._is_no_news(await giving.undo_overwrite(self.cluster, copy, live))
        if not await self._stands(live):
            return False
        if live.keys_unlike(old := await copies.read_kept(self.cluster, copy)):
            where = await copies.set_aside(self.cluster, origin, old)
            message = (
                f"Secret {live.name} was replaced, and is kept. Its earlier values are in Secret {where}"
            )
            self.news.append(SecretNews("SecretReplaced", message, live.uid))
        return True

    async def _stands(self, live: Secret) -> bool:
        """Says whether a Secret that is new to this claim keeps the values that it was written with."""
        given = due.put_back_with(self.cluster.state, self.claim, live)
        news = await giving.undo_overwrite(self.cluster, given, live) if given else None
        return self._is_no_news(news or await giving.settle(self.cluster, live))

    def _is_no_news(self, news: SecretNews | None) -> bool:
        self.news += filter(None, [news])
        return news is None

    async def _claim_is_not_terminating(self) -> bool:
        """Read afresh: the watch of Secrets may be ahead of the watch of claims."""
        claim = self.claim
        stored = ApiObject(
            await self.cluster.client.get(CLAIM, claim.namespace, claim.name, metadata_only=True) or {}
        )
        return stored.uid == claim.uid and not stored.is_terminating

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
            users=users,
            owners=[f"{ref['kind']}/{ref['name']}" for ref in live.metadata.get("ownerReferences") or ()],
            of_operator="ownerReferences" in live.metadata or "operator" in live.data_manager,
            put_back=live.annotations.get(names.PUT_BACK),
            edited=live.annotations.get(names.EDITED),
            unneeded_since=copy.origin.unneeded_since if copy else None,
        )
        if copy and not is_unchanged:
            await self._keep_for_snapshots(copy)
        if copy is None or origin != copy.origin:
            await copies.keep(self.cluster, origin, live)

    async def _keep_for_snapshots(self, copy: KeptSecret) -> None:
        """Leaves a snapshot of the live claim the values from when it was taken."""
        state = self.cluster.state
        for record in list(needs.snapshots_in_place(state, self.claim)):
            origin = copy.origin.model_copy(update={"set_aside": True, "snapshot_of": record})
            if origin.copy_name not in state.index(SecretIndex).by_name:
                await copies.keep(self.cluster, origin, await copies.read_kept(self.cluster, copy))


def _is_current(copy: KeptSecret | None, live: LiveSecret | None, users: list[str]) -> bool:
    if live is None or live.is_filled_by_controller:
        return True
    origin = copy.origin if copy else None
    return origin is not None and (origin.uid, origin.version, origin.users) == (
        live.uid,
        live.version,
        users,
    )
