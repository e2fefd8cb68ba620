"""A new leader goes through all that it knows, and must renew its Lease and answer reviews meanwhile."""

import asyncio
from itertools import pairwise

from deletionguard.cache.work import DeletionWork, FinalizerWork, WorkScheduler
from deletionguard.kube.queue import Priority
from deletionguard.manager.triggers import Triggers
from deletionguard.restores.due_names import DueNames
from tests.support.values import cluster_without_api, held_claim, request

CLAIMS = [held_claim(f"live-{index}") for index in range(500)]
RECORDS = [request(held_claim(f"gone-{index}"), "Deleted") for index in range(500)]


def take_over(cluster, on_each_turn):
    """Gives the scheduler, with the work that has been queued. Nothing carries that out."""
    scheduler = WorkScheduler(cluster, has_secret_copies=lambda uid: False, do=None)
    triggers = Triggers(cluster.state, scheduler, None, DueNames(cluster, scheduler), None)

    async def beside_another_task():
        taking_over = asyncio.create_task(triggers.everything())
        while not taking_over.done():
            await asyncio.sleep(0)
            on_each_turn(scheduler)
        taking_over.result()

    asyncio.run(beside_another_task())
    return scheduler


def test_other_tasks_get_their_turns_and_all_work_is_queued():
    queued = [0]
    scheduler = take_over(
        cluster_without_api(*CLAIMS, *RECORDS),
        lambda scheduler: queued.append(sum(map(scheduler.queue.count, Priority))),
    )
    assert max(later - earlier for earlier, later in pairwise(queued)) < 200
    assert all(
        scheduler.queue.has(DeletionWork(record.spec.target.uid), Priority.URGENT) for record in RECORDS
    )
    assert all(scheduler.queue.has(FinalizerWork(claim.uid), Priority.BULK) for claim in CLAIMS)


def test_a_record_that_goes_meanwhile_is_passed_over():
    cluster = cluster_without_api(*RECORDS)
    stays, goes = RECORDS[-1], RECORDS[-2]
    scheduler = take_over(cluster, lambda _: cluster.state.set_record(goes.name, None))
    assert scheduler.queue.has(DeletionWork(stays.spec.target.uid), Priority.URGENT)
    assert not scheduler.queue.has(DeletionWork(goes.spec.target.uid), Priority.URGENT)
