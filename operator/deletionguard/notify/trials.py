"""Answers `test-notifications`. Its request is a ConfigMap in the vault, which no tenant can create."""

import asyncio
from datetime import timedelta

from deletionguard.api import names
from deletionguard.api.notifications import RouteResult, RouteTrial
from deletionguard.api.record import Ref
from deletionguard.api.resources import CONFIG_MAP, Obj
from deletionguard.cache import documents
from deletionguard.cache.access import ClusterAccess
from deletionguard.cache.metrics import Metrics
from deletionguard.cache.objects import ApiObject
from deletionguard.kube.client import ApiError
from deletionguard.kube.informer import Cache, Key, key_of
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
        self._requests = Cache(
            cluster.client,
            CONFIG_MAP,
            lambda request: self._queue.add(key_of(request)),
            namespace=names.VAULT,
            labels=documents.with_role(names.TRIAL_ROLE),
        )

    async def run(self) -> None:
        async with asyncio.TaskGroup() as group:
            group.create_task(self._requests.informer.run())
            await self._queue.run()

    async def _reconcile(self, key: Key, priority: Priority) -> None:
        client, stored = self._cluster.client, self._requests.get(*key)
        if stored is None:
            return
        if self._cluster.clock() - ApiObject(stored).created_at > _ABANDONED_AFTER:
            await client.delete(CONFIG_MAP, *key)
            return
        trial = documents.read(stored, RouteTrial)
        if trial.results is None:
            every = [route.name for route in self._cluster.settings.notifications.routes]
            attempts = (self._attempt(stored, trial, name) for name in trial.routes or every)
            trial.results = await asyncio.gather(*attempts)
            version = stored["metadata"]["resourceVersion"]
            self._requests.put(await documents.write(client, key[1], names.TRIAL_ROLE, trial, version))
        self._queue.add(key, priority, after=_ABANDONED_AFTER.total_seconds())

    async def _attempt(self, stored: Obj, trial: RouteTrial, name: str) -> RouteResult:
        routes = {route.name: route for route in self._cluster.settings.notifications.routes}
        if name not in routes:
            why = f"the operator has no route of this name, only {', '.join(routes)}"
            return RouteResult(route=name, accepted=False, message=why)
        request = ApiObject(stored)
        subject = Ref(
            api_version=CONFIG_MAP.api_version,
            kind=CONFIG_MAP.kind,
            namespace=names.VAULT,
            name=request.name,
            uid=request.uid,
        )
        notice = notices.trial(subject, name, trial.by.username, request.created_at)
        try:
            await RouteDelivery(self._cluster, self._metrics, routes[name]).send([notice])
        except NotDelivered as error:
            return RouteResult(route=name, accepted=False, message=str(error))
        except ApiError as error:
            return RouteResult(route=name, accepted=False, message=f"cannot read the Secret: {error}")
        return RouteResult(route=name, accepted=True, message="the receiver accepted it")
