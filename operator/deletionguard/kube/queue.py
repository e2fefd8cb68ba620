"""A work queue: a key is queued once, worked on by one worker at a time, and retried if that fails."""

import asyncio
from collections import deque
from collections.abc import Awaitable, Callable, Hashable
from typing import Generic, TypeVar

K = TypeVar("K", bound=Hashable)
_LONGEST_BACKOFF = 30.0


class WorkQueue(Generic[K]):
    """`work` returns the seconds after which its key is due again, if it is."""

    def __init__(
        self,
        work: Callable[[K], Awaitable[float | None]],
        on_error: Callable[[K, Exception], None],
        on_empty: Callable[[], None] = lambda: None,
    ) -> None:
        self._work = work
        self._on_error = on_error
        self._on_empty = on_empty
        self._line: deque[K] = deque()
        self._queued: set[K] = set()
        self._active: set[K] = set()
        self._timers: dict[K, asyncio.TimerHandle] = {}
        self._failures: dict[K, int] = {}
        self._available = asyncio.Semaphore(0)

    def __len__(self) -> int:
        return len(self._queued) + len(self._active)

    def is_queued(self, key: K) -> bool:
        return key in self._queued

    def add(self, key: K) -> None:
        if key not in self._queued:
            self._queued.add(key)
            if key not in self._active:
                self._offer(key)

    def add_after(self, key: K, seconds: float) -> None:
        """Of several times asked for one key, the earliest stands."""
        loop = asyncio.get_running_loop()
        when = loop.time() + max(seconds, 0.0)
        if timer := self._timers.get(key):
            if timer.when() <= when:
                return
            timer.cancel()
        self._timers[key] = loop.call_at(when, self._due, key)

    async def run(self, workers: int) -> None:
        try:
            async with asyncio.TaskGroup() as group:
                for _ in range(workers):
                    group.create_task(self._worker())
        finally:
            for timer in self._timers.values():
                timer.cancel()

    def _offer(self, key: K) -> None:
        self._line.append(key)
        self._available.release()

    def _due(self, key: K) -> None:
        del self._timers[key]
        self.add(key)

    async def _worker(self) -> None:
        while True:
            await self._available.acquire()
            key = self._line.popleft()
            self._queued.discard(key)
            self._active.add(key)
            again = await self._attempt(key)
            self._active.discard(key)
            if key in self._queued:
                self._offer(key)
            if again is not None:
                self.add_after(key, again)
            if not len(self):
                self._on_empty()
            # Settled keys need no I/O, and a run of them must not keep the Lease or the webhooks waiting.
            await asyncio.sleep(0)

    async def _attempt(self, key: K) -> float | None:
        try:
            again = await self._work(key)
        except Exception as error:  # One key's failure must not stop the others.
            failures = self._failures[key] = self._failures.get(key, 0) + 1
            self._on_error(key, error)
            return min(_LONGEST_BACKOFF, 0.02 * 2.0 ** min(failures, 12))
        self._failures.pop(key, None)
        return again
