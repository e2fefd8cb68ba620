"""Keeps the outbox in ConfigMaps of the vault. After any failed write it must be loaded again."""

import asyncio
from collections import Counter
from collections.abc import Collection, Sequence
from datetime import datetime
from typing import Self

import structlog

from deletionguard.api import names
from deletionguard.api.base import Model
from deletionguard.api.notifications import NotificationRoute
from deletionguard.api.resources import CONFIG_MAP
from deletionguard.cache import documents
from deletionguard.kube.client import Client
from deletionguard.notify.notices import Notice
from deletionguard.notify.outbox import Outbox, OutboxEntry, OutboxHead, OutboxPage

log = structlog.get_logger()
_OF_OUTBOX = documents.with_role(names.OUTBOX_ROLE)


class StoredOutbox:
    def __init__(self, client: Client, outbox: Outbox, versions: dict[str, str]) -> None:
        self._client = client
        self._outbox = outbox
        self._versions = versions
        self._writing = asyncio.Lock()

    @classmethod
    async def load(cls, client: Client, routes: Sequence[NotificationRoute], now: datetime) -> Self:
        head, pages, versions = OutboxHead(horizon=now), [], {}
        for config_map in await client.list(CONFIG_MAP, names.VAULT, labels=_OF_OUTBOX):
            name = config_map["metadata"]["name"]
            try:
                if name == names.OUTBOX:
                    head = documents.read(config_map, OutboxHead)
                else:
                    pages.append(documents.read(config_map, OutboxPage))
                versions[name] = config_map["metadata"]["resourceVersion"]
            except ValueError as error:
                log.error("a part of the outbox is dropped", error=str(error))
                await client.delete(CONFIG_MAP, names.VAULT, name)
        stored = cls(client, Outbox(head, pages), versions)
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
            await self._client.delete(CONFIG_MAP, names.VAULT, name, version=self._versions.pop(name))

    async def _write(self, name: str, content: Model) -> None:
        written = await documents.write(
            self._client, name, names.OUTBOX_ROLE, content, self._versions.get(name)
        )
        self._versions[name] = written["metadata"]["resourceVersion"]


def _name_of(page: OutboxPage) -> str:
    return f"{names.OUTBOX}-{page.entries[0].number}"


async def remove_outbox(client: Client) -> None:
    """So that turning notifications on again does not replay the time in which they were off."""
    for config_map in await client.list(CONFIG_MAP, names.VAULT, labels=_OF_OUTBOX, metadata_only=True):
        await client.delete(CONFIG_MAP, names.VAULT, config_map["metadata"]["name"])
