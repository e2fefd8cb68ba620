"""Seeded faults for every request and watch of an operator."""

import asyncio
import contextlib
from collections import Counter

import aiohttp

from tests.faults.proxy import Cut, Meddler, Reply

# Chances in a thousand.
_OF_READS = {"429": 15, "500": 15, "lost reply": 5, "slow request": 10, "slow reply": 10}
_OF_WRITES = {**_OF_READS, "409": 15, "lost reply": 20, "write lands after its error": 5}
_OF_EVENTS = {"slow watch": 5, "cut watch": 1, "expired watch": 1}


class Chaos(Meddler):
    def __init__(self, random):
        self.counts = Counter()
        self._random, self._late = random, set()

    def _draw(self, chances):
        (fault,) = self._random.choices([*chances, None], [*chances.values(), 1000 - sum(chances.values())])
        self.counts[fault or "untouched"] += 1
        return fault

    async def _pause(self):
        await asyncio.sleep(self._random.uniform(0, 1.5))

    async def request(self, call, forward):
        fault = self._draw(_OF_READS if call.method == "GET" else _OF_WRITES)
        if fault and fault.isdigit():
            return Reply.error(int(fault))
        if fault == "write lands after its error":
            self._late.add(task := asyncio.create_task(self._land(call, forward)))
            task.add_done_callback(self._late.discard)
            return Reply.error(504)
        if fault == "slow request":
            await self._pause()
        reply = await forward(call)
        if fault == "lost reply":
            raise Cut
        if fault == "slow reply":
            await self._pause()
        return reply

    async def _land(self, call, forward):
        await self._pause()
        with contextlib.suppress(aiohttp.ClientError):
            await forward(call)

    async def events(self, call):
        fault = self._draw(_OF_EVENTS)
        if fault == "cut watch":
            raise Cut
        if fault == "slow watch":
            await self._pause()
        return Reply.error(410) if fault == "expired watch" else None
