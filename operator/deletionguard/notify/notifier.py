"""The leader's notifications: takes notices as they arise, stores them, and runs each route's delivery.

Whoever posts a notice does no I/O and waits for nothing. No failure in here reaches the other controllers.
"""

import asyncio
from collections import Counter
from collections.abc import Awaitable, Callable, Iterable

import structlog

from deletionguard.api import duration
from deletionguard.api.change import GuardChange
from deletionguard.api.record import Record
from deletionguard.brake import ledgers
from deletionguard.cache.access import ClusterAccess
from deletionguard.cache.metrics import Metrics
from deletionguard.cache.pauses import with_pauses
from deletionguard.cache.stored_spec import GuardKey
from deletionguard.kube.client import ApiError
from deletionguard.notify import notices
from deletionguard.notify.addresses import read_addresses
from deletionguard.notify.delivery import RouteDelivery
from deletionguard.notify.notices import Notice
from deletionguard.notify.outbox import MOST_PAGES, PAGE_LENGTH
from deletionguard.notify.stored_outbox import StoredOutbox, remove_outbox
from deletionguard.notify.trials import TrialController

log = structlog.get_logger()
_WRITE_EVERY = 0.5
_LONGEST_BACKOFF = 30.0
_LOOK_EVERY = 30.0
_SWEEP_EVERY = 600.0


async def keep_trying(attempt: Callable[[], Awaitable[None]], back_off: Callable[[Exception], float]) -> None:
    """Until it succeeds or is cancelled. `back_off` returns the seconds to wait after a failure."""
    while True:
        try:
            return await attempt()
        except Exception as error:  # Whatever it is, the leader must go on.
            # A task group that fails while it is being cancelled raises the failure alone.
            if (task := asyncio.current_task()) and task.cancelling():
                raise asyncio.CancelledError from error
            pause = back_off(error)
        await asyncio.sleep(pause)


class Notifier:
    def __init__(self, cluster: ClusterAccess, metrics: Metrics) -> None:
        self._cluster = cluster
        self._metrics = metrics
        self._settings = cluster.settings.notifications
        self._routes = self._settings.routes
        self._deliveries = [RouteDelivery(cluster, metrics, route) for route in self._routes]
        self._wants_steps = any(route.takes_kind("step") for route in self._routes)
        self._began = cluster.clock()
        self._outbox: StoredOutbox | None = None
        self._backoff = 0.0  # Not zero while the outbox cannot be written.
        self._unstored: dict[str, Notice] = {}
        self._has_unstored = asyncio.Event()
        self._standing: dict[object, list[str]] = {}  # The ids of what stands now, by who posted it.

    def post(self, source: object, found: Iterable[Notice]) -> None:
        """All that one source, such as a record, has to tell now. Posting a notice again does nothing."""
        if not self._routes:
            return
        standing = []
        for notice in found:
            if notice.is_standing:
                standing.append(notice.id)
            if self._outbox is None or self._outbox.is_new(notice):
                self._add(notice)
        self._standing.pop(source, None)
        if standing:
            self._standing[source] = standing

    def _takers(self, kind: str, namespace: str) -> list[str]:
        return [route.name for route in self._routes if route.takes(kind, namespace)]

    def _add(self, notice: Notice) -> None:
        takers = self._takers(notice.kind, notice.subject.home)
        if not takers or notice.id in self._unstored:
            return
        if self._backoff and len(self._unstored) >= MOST_PAGES * PAGE_LENGTH:
            self._count_dropped(Counter(takers))
            return
        self._unstored[notice.id] = notice
        self._has_unstored.set()

    def record_changed(self, record: Record) -> None:
        if not self._routes:
            return
        steps = [notices.step(record, entry) for entry in record.status.log] if self._wants_steps else []
        self.post(record.name, [*notices.of_record(record), *steps])

    def look_at_brake(self, key: GuardKey) -> None:
        self.post(key, notices.of_brake(ledgers.cached(self._cluster.state, key)))

    def guard_was_changed(self, change: GuardChange) -> None:
        self.post(change.name, notices.of_change(change))

    async def run(self) -> None:
        for route in self._routes:
            self._metrics.notices_dropped.labels(route.name)  # An alert needs a zero to see the first loss.
        async with asyncio.TaskGroup() as group:
            if self._routes:
                group.create_task(TrialController(self._cluster, self._metrics).run())
                await keep_trying(self._serve, self._back_off)
            else:
                await keep_trying(lambda: remove_outbox(self._cluster.client), self._back_off)

    def _back_off(self, error: Exception) -> float:
        cause = error.exceptions[0] if isinstance(error, ExceptionGroup) else error
        trace = None if isinstance(cause, ApiError) else cause
        log.warning("notifications are held up, and are tried again", error=str(cause), exc_info=trace)
        self._backoff = min(_LONGEST_BACKOFF, self._backoff * 2 or 1.0)
        for route in self._routes:
            self._metrics.route_failing.labels(route.name).set(1)
        return self._backoff

    async def _serve(self) -> None:
        self._outbox = outbox = await StoredOutbox.load(self._cluster.client, self._routes, self._began)
        async for _, record in with_pauses(self._cluster.state.records):
            self.record_changed(record)
        async with asyncio.TaskGroup() as group:
            for delivery in self._deliveries:
                group.create_task(delivery.run(outbox))
            group.create_task(self._keep_looking(outbox))
            group.create_task(self._keep_sweeping(outbox))
            await self._keep_storing(outbox)

    async def _keep_storing(self, outbox: StoredOutbox) -> None:
        while True:
            self._has_unstored.clear()
            batch = list(self._unstored.values())
            self._count_dropped(await outbox.enter(batch, self._routes, self._standing_ids()))
            for notice in batch:
                del self._unstored[notice.id]
            self._backoff = 0.0
            backlog = outbox.backlog()
            for delivery in self._deliveries:
                delivery.set_undelivered(backlog[delivery.route.name])
            await asyncio.sleep(_WRITE_EVERY)
            await self._has_unstored.wait()

    async def _keep_looking(self, outbox: StoredOutbox) -> None:
        """For what no watch reports."""
        while True:
            addresses = await read_addresses(self._cluster.client, self._cluster.settings.namespace)
            for delivery in self._deliveries:
                delivery.check_address(addresses)
            self._look_for_expiring_saves(outbox)
            await asyncio.sleep(_LOOK_EVERY)

    def _look_for_expiring_saves(self, outbox: StoredOutbox) -> None:
        now, warn_before = self._cluster.clock(), duration.parse(self._settings.warn_before_expiry)
        state, horizon = self._cluster.state, now + warn_before + notices.LOOK_AHEAD
        records = (
            state.records[uid]
            for uid, summary in state.summaries.items()
            if summary.last_copy_expires_at
            and summary.last_copy_expires_at <= horizon
            and self._takers("saveExpiring", summary.home)
        )
        self.post("expiring saves", notices.expiring_together(records, warn_before, now, outbox.is_new))

    async def _keep_sweeping(self, outbox: StoredOutbox) -> None:
        while True:
            await asyncio.sleep(_SWEEP_EVERY)  # By then every source has posted what stands.
            await outbox.sweep(self._standing_ids(), self._cluster.clock())

    def _standing_ids(self) -> set[str]:
        return {notice_id for ids in self._standing.values() for notice_id in ids}

    def _count_dropped(self, by_route: Counter[str]) -> None:
        for route, count in by_route.items():
            log.error("the outbox is full, so notifications were dropped", route=route, count=count)
            self._metrics.notices_dropped.labels(route).inc(count)
