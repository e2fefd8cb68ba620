"""Stores that a pod of a guarded claim was deleted by force, so that a restart does not forget it.

The claim has no record before its own deletion, so each such claim gets a ConfigMap in the vault.
"""

from deletionguard.cache.access import ClusterAccess
from deletionguard.cache.store import StoredRole, TextStore
from deletionguard.cache.work import ForcedPodWork, WorkScheduler

_PREFIX = "forced-pod-"


class ForcedPodStore(TextStore):
    role = StoredRole.FORCED_POD


class ForcedPodController:
    def __init__(self, cluster: ClusterAccess, scheduler: WorkScheduler) -> None:
        self._cluster = cluster
        self._scheduler = scheduler
        self.stored = ForcedPodStore(self._stored_changed)

    def _stored_changed(self, name: str, _: object, data: dict[str, str] | None) -> None:
        claim_uid = name.removeprefix(_PREFIX)
        if data and (why := data.get("why")):
            self._cluster.state.writers.forced.setdefault(claim_uid, why)
        self._scheduler.soon(ForcedPodWork(claim_uid))

    async def reconcile(self, claim_uid: str) -> None:
        client, state, name = self._cluster.client, self._cluster.state, _PREFIX + claim_uid
        claim, is_stored = state.graph.by_uid.get(claim_uid), name in self.stored.versions
        if claim is None:
            state.writers.forced.pop(claim_uid, None)
            if is_stored:
                await self.stored.delete(client, name)
        elif claim.held and not is_stored and (why := state.writers.doubt(claim, (), state.graph)):
            await self.stored.write(client, name, {"why": why}, None)
