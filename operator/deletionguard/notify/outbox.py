"""Decides what each route has yet to deliver. There is no I/O here; `stored_outbox` keeps it in the vault.

A notice is entered once. It is known to have been entered while its page is kept. After that, a moment is
known by being older than the horizon, and something that still stands by being listed as told.
"""

from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Sequence
from datetime import datetime, timedelta

from pydantic import Field

from deletionguard.api.base import Model, Time
from deletionguard.api.notifications import NotificationRoute
from deletionguard.notify.notices import Notice

PAGE_LENGTH = 200
MOST_PAGES = 50
# A moment is stored within seconds of the time that it bears. This also allows for clocks that differ.
REMEMBERED_FOR = timedelta(hours=1)


class OutboxEntry(Model):
    number: int
    routes: list[str]
    notice: Notice


class OutboxPage(Model):
    entries: list[OutboxEntry] = Field(min_length=1)


class RouteProgress(Model):
    since: Time  # When the route was added. It is told of no earlier moment.
    delivered: int  # The number of an entry. All up to it are delivered.


class OutboxHead(Model):
    horizon: Time
    told: list[str] = Field(default_factory=list)
    routes: dict[str, RouteProgress] = Field(default_factory=dict)


class Outbox:
    def __init__(self, head: OutboxHead, pages: Iterable[OutboxPage]) -> None:
        self.head = head
        self.pages = sorted(pages, key=lambda page: page.entries[0].number)
        self._known = {*head.told, *(entry.notice.id for entry in self._entries())}

    def _entries(self) -> Iterator[OutboxEntry]:
        return (entry for page in self.pages for entry in page.entries)

    def _last_number(self) -> int:
        numbers = [progress.delivered for progress in self.head.routes.values()]
        return max([*numbers, *(page.entries[-1].number for page in self.pages)], default=0)

    def set_routes(self, routes: Sequence[NotificationRoute], now: datetime) -> None:
        last = self._last_number()
        self.head.routes = {
            route.name: self.head.routes.get(route.name) or RouteProgress(since=now, delivered=last)
            for route in routes
        }

    def is_new(self, notice: Notice) -> bool:
        return notice.id not in self._known and (notice.is_standing or notice.at >= self.head.horizon)

    def _is_for(self, route: NotificationRoute, notice: Notice) -> bool:
        is_in_its_time = notice.is_standing or notice.at >= self.head.routes[route.name].since
        return is_in_its_time and route.takes(notice.kind, notice.subject.home)

    def enter(self, notices: Iterable[Notice], routes: Sequence[NotificationRoute]) -> list[OutboxPage]:
        """Returns the pages that have changed."""
        changed: list[OutboxPage] = []
        number = self._last_number()
        for notice in sorted(notices, key=lambda notice: notice.at):
            undelivered_to = [
                route.name for route in routes if self.is_new(notice) and self._is_for(route, notice)
            ]
            if not undelivered_to:
                continue
            number += 1
            entry = OutboxEntry(number=number, routes=undelivered_to, notice=notice)
            self._known.add(notice.id)
            if self.pages and len(self.pages[-1].entries) < PAGE_LENGTH:
                self.pages[-1].entries.append(entry)
            else:
                self.pages.append(OutboxPage(entries=[entry]))
            if not changed or changed[-1] is not self.pages[-1]:
                changed.append(self.pages[-1])
        return changed

    def undelivered(self, route: str) -> list[OutboxEntry]:
        delivered = self.head.routes[route].delivered
        pages = (page for page in self.pages if page.entries[-1].number > delivered)
        entries = (entry for page in pages for entry in page.entries)
        return [entry for entry in entries if entry.number > delivered and route in entry.routes]

    def backlog(self, pages: Iterable[OutboxPage]) -> Counter[str]:
        """By route, how many of these pages' entries it has yet to deliver."""
        progress = self.head.routes
        return Counter(
            route
            for page in pages
            for entry in page.entries
            for route in entry.routes
            if route in progress and entry.number > progress[route].delivered
        )

    def forget_excess(self, standing: Collection[str]) -> list[OutboxPage]:
        """Drops the pages beyond the limit: delivered ones first, then the oldest."""
        excess = len(self.pages) - MOST_PAGES
        if excess <= 0:
            return []
        dropped = sorted(self.pages, key=lambda page: bool(self.backlog([page])))[:excess]
        # Here `standing` may be incomplete, as it is just after a failover, so nothing told is forgotten.
        self._forget(dropped, {*standing, *self.head.told})
        return dropped

    def forget_old(self, standing: Collection[str], now: datetime) -> list[OutboxPage]:
        """Drops the pages that are delivered and old. `standing` has the ids of all that stands now."""
        self.head.horizon = max(self.head.horizon, now - REMEMBERED_FOR)
        old = (page for page in self.pages if _latest(page) < now - REMEMBERED_FOR)
        dropped = [page for page in old if not self.backlog([page])]
        self._forget(dropped, standing)
        return dropped

    def _forget(self, dropped: Sequence[OutboxPage], standing: Collection[str]) -> None:
        notices = (entry.notice for page in dropped for entry in page.entries)
        past = [notice.at + timedelta(microseconds=1) for notice in notices if not notice.is_standing]
        self.head.horizon = max([self.head.horizon, *past])
        self.pages = [page for page in self.pages if all(page is not gone for gone in dropped)]
        in_pages = {entry.notice.id for entry in self._entries()}
        self.head.told = sorted(self._known.intersection(standing) - in_pages)
        self._known = {*self.head.told, *in_pages}


def _latest(page: OutboxPage) -> datetime:
    return max(entry.notice.at for entry in page.entries)
