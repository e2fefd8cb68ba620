"""Keeps the outbox in ConfigMaps of the vault. After any failed write it must be loaded again."""

import asyncio
from collections import Counter
from collections.abc import Collection, Sequence
from datetime import datetime
from typing import Self

from deletionguard.api import names
from deletionguard.api.notifications import NotificationRoute
from deletionguard.cache.store import ModelStore, StoredRole
from deletionguard.kube.client import Client
from deletionguard.notify.notices import Notice
from deletionguard.notify.outbox import Outbox, OutboxEntry, OutboxHead, OutboxPage


class OutboxStore(ModelStore[OutboxHead | OutboxPage]):
    role = StoredRole.OUTBOX

    def _model_of(self, name: str) -> type[OutboxHead | OutboxPage]:
        return OutboxHead if name == names.OUTBOX else OutboxPage


class StoredOutbox:
    def __init__(self, client: Client, outbox: Outbox, store: OutboxStore) -> None:
        self._client = client
        self._outbox = outbox
        self._store = store
        self._writing = asyncio.Lock()

    @classmethod
    async def load(cls, client: Client, routes: Sequence[NotificationRoute], now: datetime) -> Self:
        store = OutboxStore()
        await store.refresh(client)
        for unreadable in store.versions.keys() - store.by_name.keys():
            await store.delete(client, unreadable)
        parts = store.by_name.values()
        head = next((part for part in parts if isinstance(part, OutboxHead)), OutboxHead(horizon=now))
        stored = cls(client, Outbox(head, (part for part in parts if isinstance(part, OutboxPage))), store)
        stored._outbox.set_routes(routes, now)
        await stored._write(names.OUTBOX, head)
        return stored

    def is_new(self, notice: Notice) -> bool:
        return self._outbox.is_new(notice)

    async def undelivered(self, route: str) -> list[OutboxEntry]:
        """Only what has been stored: an entry whose write fails may get another number."""
        async with self._writing:
            return self._outbox.undelivered(route)

    def backlog(self) -> Counter[str]:
        return self._outbox.backlog(self._outbox.pages)

    async def enter(
        self, notices: Sequence[Notice], routes: Sequence[NotificationRoute], standing: Collection[str]
    ) -> Counter[str]:
        """Returns, by route, how many events were dropped to make room."""
        async with self._writing:
            for page in self._outbox.enter(notices, routes):
                await self._write(_name_of(page), page)
            dropped = self._outbox.forget_excess(standing)
            if dropped:
                await self._delete(dropped)
            return self._outbox.backlog(dropped)

    async def mark_delivered(self, route: str, entry: OutboxEntry) -> None:
        async with self._writing:
            self._outbox.head.routes[route].delivered = entry.number
            await self._write(names.OUTBOX, self._outbox.head)

    async def sweep(self, standing: Collection[str], now: datetime) -> None:
        async with self._writing:
            await self._delete(self._outbox.forget_old(standing, now))

    async def _delete(self, pages: Sequence[OutboxPage]) -> None:
        await self._write(names.OUTBOX, self._outbox.head)  # It now remembers what they did.
        for name in map(_name_of, pages):
            await self._store.delete(self._client, name, self._store.version(name))

    async def _write(self, name: str, content: OutboxHead | OutboxPage) -> None:
        await self._store.write(self._client, name, content, self._store.version(name))
        self._store.assign(name, content)  # So that each page is in memory once.


def _name_of(page: OutboxPage) -> str:
    return f"{names.OUTBOX}-{page.entries[0].number}"


async def remove_outbox(client: Client) -> None:
    """Deletes it, so that turning notifications on again does not replay the time in which they were off."""
    store = OutboxStore()
    await store.refresh(client)
    for name in store.known():
        await store.delete(client, name)
