"""A leader's tasks end when its term does, whatever else happens in the same instant."""

import asyncio

import pytest

from deletionguard.notify import delivery, notifier
from tests.support import simulated_time

TURNS = range(8)


async def ends_when_cancelled(work, happen, turns):
    """Cancels the work so many turns of the event loop after something has happened to it."""
    task = asyncio.create_task(work)
    await asyncio.sleep(1)
    happen()
    for _ in range(turns):
        await asyncio.sleep(0)
    task.cancel()
    await asyncio.wait([task], timeout=1000)
    return task.cancelled()


@pytest.mark.parametrize("turns", TURNS)
def test_gathering_ends_though_a_notice_has_just_arrived(turns):
    arrived = asyncio.Event()
    assert simulated_time.run(ends_when_cancelled(delivery.gather(arrived, 10), arrived.set, turns))


class Fragile:
    """Fails once, in a task group, when it is told to."""

    def __init__(self):
        self.breaks, self.attempts = asyncio.Event(), 0

    async def serve(self):
        self.attempts += 1
        async with asyncio.TaskGroup() as group:
            group.create_task(self._fail())
            await asyncio.Event().wait()

    async def _fail(self):
        await self.breaks.wait()
        self.breaks.clear()
        raise OSError("this replica no longer holds the Lease")


@pytest.mark.parametrize("turns", TURNS)
def test_retrying_ends_though_the_attempt_has_just_failed(turns):
    work = Fragile()
    retrying = notifier.keep_trying(work.serve, lambda _: 1)
    assert simulated_time.run(ends_when_cancelled(retrying, work.breaks.set, turns))


def test_a_failure_alone_does_not_end_the_retrying():
    async def attempts_after_two_failures():
        work = Fragile()
        task = asyncio.create_task(notifier.keep_trying(work.serve, lambda _: 1))
        for _ in range(2):
            work.breaks.set()
            await asyncio.sleep(10)
        return work.attempts, task.done()

    assert simulated_time.run(attempts_after_two_failures()) == (3, False)
