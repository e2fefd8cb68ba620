"""A work queue with priorities, and with fairness between lanes such as namespaces.

A key waits at most once at each priority, is worked on by one worker at a time, and is retried if that fails.
Each priority has workers of its own, so no amount of work at one priority stops another.
"""

import asyncio
import math
from collections import Counter, OrderedDict
from collections.abc import Awaitable, Callable, Container, Hashable
from enum import Enum, auto
from typing import Generic, TypeVar

K = TypeVar("K", bound=Hashable)


class Priority(Enum):
    URGENT = auto()
    BULK = auto()
    BACKGROUND = auto()  # It is held back while urgent work keeps coming.


WORKERS = {Priority.URGENT: 32, Priority.BULK: 32, Priority.BACKGROUND: 8}
_LANE_SHARE = 1 / 4  # Of a priority's workers.
_LONGEST_BACKOFF = 30.0
_SHORTEST_HOLD, _LONGEST_HOLD = 0.05, 10.0
# Each piece of urgent work adds to the hold on background work. The burst of one deletion is free.
_HOLD_PER_URGENT, _HOLD_AHEAD, _FREE_BURST = 0.025, 2.0, 2.0


class _Line(Generic[K]):
    """Holds the keys that wait at one priority, and hands them out from each lane in turn."""

    def __init__(self, workers: int) -> None:
        self._workers = workers
        self._lanes: OrderedDict[Hashable, OrderedDict[K, None]] = OrderedDict()
        self._busy: Counter[Hashable] = Counter()
        self.waiting: set[K] = set()
        self.running: dict[K, Hashable] = {}  # With the lane of each.

    def add(self, key: K, lane: Hashable) -> None:
        self.waiting.add(key)
        self._lanes.setdefault(lane, OrderedDict())[key] = None

    def take(self, active: Container[K]) -> K | None:
        if len(self.running) >= self._workers:
            return None
        for lane, keys in self._lanes.items():
            if self._busy[lane] >= self._workers * _LANE_SHARE:
                continue
            if (key := next((key for key in keys if key not in active), None)) is not None:
                self._start(key, lane)
                return key
        return None

    def _start(self, key: K, lane: Hashable) -> None:
        self.waiting.remove(key)
        self.running[key] = lane
        self._busy[lane] += 1
        keys = self._lanes.pop(lane)
        del keys[key]
        if keys:
            self._lanes[lane] = keys  # It goes to the back.

    def finish(self, key: K) -> None:
        lane = self.running.pop(key)
        self._busy[lane] -= 1
        if not self._busy[lane]:
            del self._busy[lane]


class WorkQueue(Generic[K]):
    def __init__(
        self,
        work: Callable[[K, Priority], Awaitable[None]],
        on_error: Callable[[K, Exception], None],
        lane_of: Callable[[K], Hashable] = lambda _: None,
        after_each: Callable[[], None] = lambda: None,
    ) -> None:
        self._work = work
        self._on_error = on_error
        self._lane_of = lane_of
        self._after_each = after_each
        self._lines = {priority: _Line[K](workers) for priority, workers in WORKERS.items()}
        self._held: OrderedDict[K, float] = OrderedDict()  # Background work, and since when it has waited.
        self._quiet_at = -math.inf
        self._active: dict[K, float] = {}  # With the time at which each began, the oldest first.
        self._timers: dict[tuple[K, Priority], asyncio.TimerHandle] = {}
        self._failures: dict[K, int] = {}
        self._changed = asyncio.Event()

    def has(self, key: K, priority: Priority) -> bool:
        """Says whether the key waits or runs at this priority. A key that is due later does neither."""
        line = self._lines[priority]
        is_held = priority is Priority.BACKGROUND and key in self._held
        return is_held or key in line.waiting or key in line.running

    def count(self, priority: Priority) -> int:
        """Counts the keys that wait or run at this priority."""
        line = self._lines[priority]
        held = len(self._held) if priority is Priority.BACKGROUND else 0
        return held + len(line.waiting) + len(line.running)

    def longest_run(self) -> tuple[K, float] | None:
        """Returns the key that has been worked on for longest, and for how many seconds."""
        return next(((key, _now() - began) for key, began in self._active.items()), None)

    def add(self, key: K, priority: Priority = Priority.URGENT, after: float = 0) -> None:
        """Queues a key. Of several later times that are asked for at one priority, the earliest stands."""
        line = self._lines[priority]
        if after > 0:
            self._set_timer(key, priority, _now() + after)
        elif key not in line.waiting:
            if priority is Priority.BACKGROUND:
                self._held.setdefault(key, _now())
            else:
                line.add(key, self._lane_of(key))
            self._changed.set()

    async def run(self) -> None:
        loop = asyncio.get_running_loop()
        try:
            async with asyncio.TaskGroup() as group:
                while True:
                    self._changed.clear()
                    release_at = self._release_held()
                    for priority, line in self._lines.items():
                        while (key := line.take(self._active)) is not None:
                            self._note_start(key, priority)
                            group.create_task(self._attempt(key, priority))
                    alarm = loop.call_at(release_at, self._changed.set) if release_at else None
                    await self._changed.wait()
                    if alarm:
                        alarm.cancel()
        finally:
            for timer in self._timers.values():
                timer.cancel()

    def _set_timer(self, key: K, priority: Priority, when: float) -> None:
        if timer := self._timers.get((key, priority)):
            if timer.when() <= when:
                return
            timer.cancel()
        self._timers[key, priority] = asyncio.get_running_loop().call_at(when, self._due, key, priority)

    def _due(self, key: K, priority: Priority) -> None:
        del self._timers[key, priority]
        self.add(key, priority)

    def _release_held(self) -> float | None:
        """Lines up the background work that has waited long enough. Returns when the next will have."""
        while self._held:
            key, since = next(iter(self._held.items()))
            due = min(max(since + _SHORTEST_HOLD, self._quiet_at), since + _LONGEST_HOLD)
            if due > _now() + 1e-6:  # A timer may fire a clock's tick early.
                return due
            del self._held[key]
            self._lines[Priority.BACKGROUND].add(key, self._lane_of(key))
        return None

    def _note_start(self, key: K, priority: Priority) -> None:
        self._active[key] = now = _now()
        if priority is Priority.URGENT:
            self._quiet_at = min(max(self._quiet_at, now - _FREE_BURST) + _HOLD_PER_URGENT, now + _HOLD_AHEAD)

    async def _attempt(self, key: K, priority: Priority) -> None:
        try:
            await self._work(key, priority)
        except Exception as error:  # One key's failure must not stop the others.
            failures = self._failures[key] = self._failures.get(key, 0) + 1
            self._on_error(key, error)
            self.add(key, priority, after=min(_LONGEST_BACKOFF, 0.02 * 2.0 ** min(failures, 12)))
        else:
            self._failures.pop(key, None)
        del self._active[key]
        self._lines[priority].finish(key)
        self._changed.set()
        self._after_each()


def _now() -> float:
    return asyncio.get_running_loop().time()
