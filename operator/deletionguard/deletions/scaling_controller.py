"""Gets a StatefulSet going again after a deletion of one of its claims was held or refused."""

from typing import NamedTuple

from deletionguard.api import names
from deletionguard.api.resources import CLAIM, STATEFUL_SET
from deletionguard.cache.access import ClusterAccess
from deletionguard.cache.objects import ApiObject
from deletionguard.cache.watched import WatchedObject
from deletionguard.deletions import scaling
from deletionguard.kube.client import ignoring

# Its controller may hear of a touch before it hears that the claim has changed. So there are several.
_TOUCHES, _PAUSE = 3, 2.0


class _Touches(NamedTuple):
    departed: frozenset[str]
    left: int


class ScalingController:
    def __init__(self, cluster: ClusterAccess) -> None:
        self._cluster = cluster
        self._touches: dict[str, _Touches] = {}  # By the set's UID.

    async def reconcile(self, uid: str) -> float | None:
        """Touches the set, and takes the touch away in the next pass. Each write wakes its controller."""
        state = self._cluster.state
        stateful_set, before = state.graph.by_uid.get(uid), self._touches.get(uid)
        if stateful_set is None:
            self._touches.pop(uid, None)
            return None
        if names.TOUCHED in stateful_set.notes:
            await self._touch(stateful_set, None)
            return _PAUSE
        freed = [
            await self._disown(stateful_set, *it) for it in scaling.stale_owners(state, stateful_set).items()
        ]
        departed = scaling.departed_claims(state, stateful_set)
        left = before.left if before and before.departed == departed else _TOUCHES
        if not departed:
            self._touches.pop(uid, None)
        if not any(freed) and not (departed and left):
            return None
        await self._touch(stateful_set, self._cluster.clock().isoformat())
        self._touches[uid] = _Touches(departed, max(0, left - 1))
        return _PAUSE

    async def _touch(self, stateful_set: WatchedObject, value: str | None) -> None:
        changes = {"metadata": {"annotations": {names.TOUCHED: value}}}
        with ignoring(404):
            answer = await self._cluster.client.patch(
                STATEFUL_SET, stateful_set.namespace, stateful_set.name, changes
            )
            self._cluster.view.put_ahead_of_watch(STATEFUL_SET, answer)

    async def _disown(self, stateful_set: WatchedObject, claim: WatchedObject, owner_uid: str) -> bool:
        """Takes a dead owner off the claim, which the garbage collector would delete once it may."""
        client = self._cluster.client
        live = await client.get(STATEFUL_SET, stateful_set.namespace, stateful_set.name)
        present = WatchedObject.of(STATEFUL_SET, live) if live else None
        if not present or (present.uid, present.facts) != (stateful_set.uid, stateful_set.facts):
            return False  # The watch is behind, and this may be the scale-down itself.
        raw = claim.unpacked()
        owners = [it for it in ApiObject(raw).metadata["ownerReferences"] if it["uid"] != owner_uid]
        # Some clusters let only those change an owner who may delete what they write to. With the status,
        # that takes no right to delete a claim.
        answer = await client.change(CLAIM, raw, {"metadata": {"ownerReferences": owners}}, sub="status")
        self._cluster.view.put_ahead_of_watch(CLAIM, answer)
        return True
