"""The work queue, in virtual time."""

import asyncio
from collections import defaultdict
from itertools import pairwise

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from deletionguard.kube.queue import WorkQueue
from tests.support import simulated_time


class Rig:
    """Work takes `seconds`, and then gives a key's next answer: an error, or when it is due again."""

    def __init__(self, seconds=0, **answers):
        self.seconds = seconds
        self.answers = answers
        self.starts = defaultdict(list)
        self.errors = []
        self.emptied = []
        self.queue = WorkQueue(self.work, lambda key, _: self.errors.append(key), self.note_empty)

    def note_empty(self):
        self.emptied.append(asyncio.get_running_loop().time())

    async def work(self, key):
        self.starts[key].append(round(asyncio.get_running_loop().time(), 3))
        await asyncio.sleep(self.seconds)
        answer = self.answers[key].pop(0) if self.answers.get(key) else None
        if isinstance(answer, Exception):
            raise answer
        return answer

    def run(self, *events, workers=2, until=10_000):
        """An event is a time and a key, and perhaps a delay."""

        async def play():
            loop = asyncio.get_running_loop()
            for time, key, *delay in events:
                loop.call_at(time, self.queue.add_after if delay else self.queue.add, key, *delay)
            with pytest.raises(TimeoutError):
                async with asyncio.timeout(until):
                    await self.queue.run(workers)
            await asyncio.sleep(10_000)

        simulated_time.run(play())
        return dict(self.starts)


def test_a_key_that_waits_is_queued_once_and_keys_take_turns():
    events = [(0, "a"), (1, "b"), (2, "c"), (3, "b"), (4, "a")]
    assert Rig(10).run(*events, workers=1) == {"a": [0, 30], "b": [10], "c": [20]}


def test_a_key_that_changes_while_it_is_worked_on_runs_again_afterwards():
    rig = Rig(10)
    assert rig.run((0, "a"), (1, "a"), (2, "a")) == {"a": [0, 10]}
    assert rig.emptied == [20]


@pytest.mark.parametrize("delays", [(5, 60), (60, 5)])
def test_of_two_times_the_earlier_stands(delays):
    assert Rig().run(*[(0, "a", delay) for delay in delays]) == {"a": [5]}


def test_work_says_when_it_is_due_again():
    assert Rig(a=[60, 0, 3600]).run((0, "a")) == {"a": [0, 60, 60, 3660]}


def test_a_failing_key_backs_off_to_half_a_minute_and_holds_up_no_other():
    rig = Rig(a=[ValueError()] * 14 + [100, ValueError()])
    starts = rig.run((0, "a"), (1, "b"), workers=1)
    pauses = [round(later - earlier, 3) for earlier, later in pairwise(starts["a"])]
    assert pauses == [*(0.04 * 2**failures for failures in range(10)), 30, 30, 30, 30, 100, 0.04]
    assert (starts["b"], rig.errors) == ([1], ["a"] * 15)


def test_a_queue_that_has_stopped_leaves_no_timer():
    rig = Rig()
    assert rig.run((0, "a", 60), until=10) == {}
    assert len(rig.queue) == 0


@settings(max_examples=40)
@given(st.lists(st.tuples(st.integers(0, 40), st.sampled_from("abc")), max_size=12), st.integers(1, 3))
def test_no_change_is_missed_and_no_key_has_two_workers(events, workers):
    starts = Rig(7).run(*events, workers=workers)
    for time, key in events:
        assert starts[key][-1] >= time
    for times in starts.values():
        assert all(later - earlier >= 7 for earlier, later in pairwise(times))


def test_keys_that_need_no_waiting_leave_other_tasks_their_turns():
    async def done_before_each_turn():
        done, counts = [], [0]

        async def work(key):
            done.append(key)

        queue = WorkQueue(work, on_error=lambda key, error: None)
        for key in range(1000):
            queue.add(key)
        running = asyncio.create_task(queue.run(workers=4))
        while len(queue):
            await asyncio.sleep(0)
            counts.append(len(done))
        running.cancel()
        return counts

    counts = asyncio.run(done_before_each_turn())
    assert counts[-1] == 1000
    assert max(later - earlier for earlier, later in pairwise(counts)) == 4
