"""Answers `test-notifications`. Its request is a ConfigMap in the vault, which no tenant can create."""

import asyncio
from datetime import datetime, timedelta

from deletionguard.api import names
from deletionguard.api.notifications import RouteResult
from deletionguard.api.record import Ref
from deletionguard.api.resources import CONFIG_MAP
from deletionguard.cache.access import ClusterAccess
from deletionguard.cache.metrics import Metrics
from deletionguard.cache.trial_store import TrialStore
from deletionguard.kube.client import ApiError
from deletionguard.kube.informer import Key
from deletionguard.kube.queue import Priority, WorkQueue
from deletionguard.notify import notices
from deletionguard.notify.addresses import NotDelivered
from deletionguard.notify.delivery import RouteDelivery

_ABANDONED_AFTER = timedelta(minutes=10)


class TrialController:
    def __init__(self, cluster: ClusterAccess, metrics: Metrics) -> None:
        self._cluster = cluster
        self._metrics = metrics
        self._queue: WorkQueue[Key] = WorkQueue(self._reconcile, lambda key, error: None)
        self._requests = TrialStore(lambda name, old, new: self._queue.add((names.VAULT, name)))

    async def run(self) -> None:
        async with asyncio.TaskGroup() as group:
            group.create_task(self._requests.informer(self._cluster.client).run())
            await self._queue.run()

    async def _reconcile(self, key: Key, priority: Priority) -> None:
        client, request = self._cluster.client, key[1]
        stored, trial = self._requests.versions.get(request), self._requests.by_name.get(request)
        if stored is None:
            return
        created_at = datetime.fromisoformat(stored.created_at)
        if self._cluster.clock() - created_at > _ABANDONED_AFTER:
            await self._requests.delete(client, request)
            return
        if trial and trial.results is None:
            subject = Ref.of(CONFIG_MAP, names.VAULT, request, stored.uid)
            every = [route.name for route in self._cluster.settings.notifications.routes]
            attempts = (
                self._attempt(name, notices.trial(subject, name, trial.by.username, created_at))
                for name in trial.routes or every
            )
            answered = trial.model_copy(update={"results": await asyncio.gather(*attempts)})
            await self._requests.write(client, request, answered, stored.version)
        self._queue.add(key, priority, after=_ABANDONED_AFTER.total_seconds())

    async def _attempt(self, name: str, notice: notices.Notice) -> RouteResult:
        routes = {route.name: route for route in self._cluster.settings.notifications.routes}
        if name not in routes:
            why = f"the operator has no route of this name, only {', '.join(routes)}"
            return RouteResult(route=name, accepted=False, message=why)
        try:
            await RouteDelivery(self._cluster, self._metrics, routes[name]).send([notice])
        except NotDelivered as error:
            return RouteResult(route=name, accepted=False, message=str(error))
        except ApiError as error:
            return RouteResult(route=name, accepted=False, message=f"cannot read the Secret: {error}")
        return RouteResult(route=name, accepted=True, message="the receiver accepted it")
