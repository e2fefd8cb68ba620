"""The work queue, in virtual time."""

import asyncio
from collections import defaultdict
from itertools import pairwise

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from deletionguard.kube.queue import WORKERS, Priority, WorkQueue
from tests.support import simulated_time

URGENT, BULK, BACKGROUND = Priority


class Rig:
    """Work takes `seconds`, and then fails if its key has failures left. A key's first letter is its lane."""

    def __init__(self, seconds=0, **failures):
        self.seconds = seconds
        self.failures = failures
        self.starts = defaultdict(list)
        self.priorities = defaultdict(list)
        self.errors = []
        self.queue = WorkQueue(self.work, lambda key, _: self.errors.append(key), lambda key: key[0])

    async def work(self, key, priority):
        self.starts[key].append(round(asyncio.get_running_loop().time(), 3))
        self.priorities[key].append(priority)
        await asyncio.sleep(self.seconds)
        if self.failures.get(key) and self.failures[key].pop(0):
            raise ValueError

    def run(self, *events, until=10_000):
        """An event is a time and a key, and perhaps a priority and a delay."""

        async def play():
            at = defaultdict(list)
            for time, *arguments in events:
                at[time].append(arguments)
            for time, batch in at.items():
                asyncio.get_running_loop().call_at(time, self.add_all, batch)
            with pytest.raises(TimeoutError):
                async with asyncio.timeout(until):
                    await self.queue.run()
            await asyncio.sleep(10_000)

        simulated_time.run(play())
        return dict(self.starts)

    def add_all(self, batch):
        for arguments in batch:
            self.queue.add(*arguments)


def many(lanes, count, priority=URGENT):
    return [(0, f"{lane}{number}", priority) for lane in lanes for number in range(count)]


def stream(until):
    """Gives a hundred pieces of urgent work each second."""
    return [(tick / 100, f"u{tick}") for tick in range(until * 100)]


def test_a_key_that_waits_is_queued_once_and_a_lane_keeps_its_order():
    starts = Rig(10).run(*many("a", 15), (1, "ax"), (2, "ay"), (3, "ax"))
    assert (starts["a0"], starts["ax"], starts["ay"]) == ([0], [10], [20])


def test_a_key_that_changes_while_it_is_worked_on_runs_again_afterwards():
    assert Rig(10).run((0, "a"), (1, "a"), (2, "a")) == {"a": [0, 10]}


@pytest.mark.parametrize("delays", [(5, 60), (60, 5)])
def test_of_two_times_the_earlier_stands(delays):
    assert Rig().run(*[(0, "a", URGENT, delay) for delay in delays]) == {"a": [5]}


def test_slow_work_in_one_lane_leaves_workers_for_the_others():
    assert Rig(60).run(*many("a", 100), (1, "b"))["b"] == [1]


def test_lanes_take_turns_when_every_worker_is_busy():
    assert Rig(10).run(*many("abcdef", 100), (1, "z"))["z"] == [10]


@pytest.mark.parametrize("priority", [BULK, BACKGROUND])
def test_a_backlog_at_a_lower_priority_delays_no_urgent_work(priority):
    assert Rig(10).run(*many("abcdef", 100, priority), (15, "a99"))["a99"][0] == 15


def test_background_work_is_prompt_beside_one_deletion():
    deletion = [(0.7 + tick / 200, f"a{tick}") for tick in range(60)]
    assert Rig().run(*deletion, (1.01, "b", BACKGROUND))["b"] == [1.06]


def test_background_work_is_gathered_while_urgent_work_keeps_coming():
    changes = [(second + 0.5, "b", BACKGROUND) for second in range(1, 24, 3)]
    assert Rig().run(*stream(until=25), *changes)["b"] == [11.5, 23.5]


def test_background_work_runs_soon_after_urgent_work_ends():
    assert Rig().run(*stream(until=3), (2, "b", BACKGROUND))["b"] == [4.99]


def test_urgent_runs_of_a_key_do_not_stand_in_for_its_background_run():
    rig = Rig()
    rig.run(*stream(until=12), (1.5, "b", BACKGROUND), (2, "b"), (9, "b"))
    assert (rig.starts["b"], rig.priorities["b"]) == ([2, 9, 11.5], [URGENT, URGENT, BACKGROUND])


def test_a_failing_key_backs_off_to_half_a_minute_and_holds_up_no_other():
    rig = Rig(a=[True] * 14 + [False, True])
    starts = rig.run((0, "a", BULK), (1, "ab", BULK), (1000, "a", BULK))
    pauses = [round(later - earlier, 3) for earlier, later in pairwise(starts["a"])]
    assert pauses[:14] == [*(0.04 * 2**failures for failures in range(10)), 30, 30, 30, 30]
    assert starts["a"][15:] == [1000, 1000.04]
    assert (starts["ab"], rig.errors, set(rig.priorities["a"])) == ([1], ["a"] * 15, {BULK})


def test_a_queue_that_has_stopped_leaves_no_timer():
    rig = Rig()
    assert rig.run((0, "a", URGENT, 60), until=10) == {}
    assert rig.queue.count(URGENT) == 0


@settings(max_examples=40)
@given(
    st.lists(st.tuples(st.integers(0, 40), st.sampled_from("abc"), st.sampled_from(Priority)), max_size=12)
)
def test_no_change_is_missed_and_no_key_has_two_workers(events):
    rig = Rig(7)
    starts = rig.run(*events)
    for time, key, priority in events:
        runs = zip(starts[key], rig.priorities[key], strict=True)
        assert any(start >= time and ran_at is priority for start, ran_at in runs)
    for times in starts.values():
        assert all(round(later - earlier, 3) >= 7 for earlier, later in pairwise(times))


def test_keys_that_need_no_waiting_leave_other_tasks_their_turns():
    async def done_before_each_turn():
        done, counts = [], [0]

        async def work(key, priority):
            done.append(key)

        queue = WorkQueue(work, on_error=lambda key, error: None, lane_of=lambda key: key)
        for key in range(1000):
            queue.add(key, BULK)
        running = asyncio.create_task(queue.run())
        while queue.count(BULK):
            await asyncio.sleep(0)
            counts.append(len(done))
        running.cancel()
        return counts

    counts = asyncio.run(done_before_each_turn())
    assert counts[-1] == 1000
    assert max(later - earlier for earlier, later in pairwise(counts)) == WORKERS[BULK]
