"""Stores that a pod of a guarded claim was deleted by force, so that a restart does not forget it.

The claim has no record before its own deletion, so each such claim gets a ConfigMap in the vault.
"""

from deletionguard.api import names
from deletionguard.api.resources import CONFIG_MAP, Obj
from deletionguard.cache.access import ClusterAccess
from deletionguard.cache.objects import ApiObject
from deletionguard.cache.work import ForcedPodWork, WorkScheduler
from deletionguard.kube.informer import Cache

_ROLE = "forced-pod"
_PREFIX = f"{_ROLE}-"


class ForcedPodController:
    def __init__(self, cluster: ClusterAccess, scheduler: WorkScheduler) -> None:
        self._cluster = cluster
        self._scheduler = scheduler
        self.stored = Cache(
            cluster.client,
            CONFIG_MAP,
            self._stored_changed,
            namespace=names.VAULT,
            labels=f"{names.ROLE_LABEL}={_ROLE}",
        )

    def _stored_changed(self, raw: Obj) -> None:
        claim_uid = ApiObject(raw).name.removeprefix(_PREFIX)
        if why := (raw.get("data") or {}).get("why"):
            self._cluster.state.writers.forced.setdefault(claim_uid, why)
        self._scheduler.soon(ForcedPodWork(claim_uid))

    async def reconcile(self, claim_uid: str) -> None:
        client, state, name = self._cluster.client, self._cluster.state, _PREFIX + claim_uid
        claim, is_stored = state.graph.by_uid.get(claim_uid), self.stored.get(names.VAULT, name) is not None
        if claim is None:
            state.writers.forced.pop(claim_uid, None)
            if is_stored:
                await client.delete(CONFIG_MAP, names.VAULT, name)
        elif claim.held and not is_stored and (why := state.writers.doubt(claim, (), state.graph)):
            meta = {"namespace": names.VAULT, "name": name, "labels": {names.ROLE_LABEL: _ROLE}}
            await client.ensure(CONFIG_MAP, {"metadata": meta, "data": {"why": why}})
