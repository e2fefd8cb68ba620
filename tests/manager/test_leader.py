"""A leader in this process, which reads the real cluster and may not write to it."""

import asyncio
import contextlib

from deletionguard.api import names
from deletionguard.api.resources import LEASE, RECORD
from deletionguard.cache import pauses
from deletionguard.cache.access import ClusterAccess
from deletionguard.cache.evaluator import Evaluator
from deletionguard.cache.kinds import Kinds
from deletionguard.cache.metrics import Metrics
from deletionguard.cache.settings import OperatorConfig
from deletionguard.cache.view import ClusterView
from deletionguard.kube.client import ApiError
from deletionguard.kube.queue import Priority
from deletionguard.manager import leader as leader_module
from deletionguard.manager.leader import Leader
from deletionguard.manager.lease import Lease
from deletionguard.manager.replica import INDEXES
from deletionguard.sandbox.cluster import NAMESPACE
from deletionguard.saves.storage_watch import StorageWatch
from tests.support import build, wait_for

RETAIN = {"name": "keep", "retainVolume": {}}


class NotedRules:
    """Stands in for the writer of the webhook rules, which belong to the cluster's own operator."""

    def __init__(self):
        self.due_back = []
        self.may_end = asyncio.Event()
        self.may_end.set()

    async def reconcile(self, cluster, due_back):
        self.due_back.append(due_back)
        await self.may_end.wait()
        return 3600


def refuse_to_write():
    raise ApiError(403, "this leader only reads")


@contextlib.contextmanager
def running(kube, *coroutines):
    async def start():
        return [asyncio.create_task(coroutine) for coroutine in coroutines]

    async def stop():
        for task in tasks:
            task.cancel()
        await asyncio.wait(tasks)

    tasks = kube.run(start())
    try:
        yield
    finally:
        kube.run(stop())


@contextlib.contextmanager
def leading(sandbox, rules):
    """Gives the leader, and a list that grows with its requests."""
    client, requests = sandbox.operator_account.client.fenced(refuse_to_write), []
    send = client.request

    async def request(method, path, body=None, **options):
        requests.append(f"{method} {path} {options.get('params')}")
        return await send(method, path, body, **options)

    client.request = request
    settings = OperatorConfig(namespace=NAMESPACE, identity="test", image="none")
    view, evaluator = ClusterView(client, NAMESPACE, INDEXES), Evaluator()
    cluster, storage = ClusterAccess(client, settings, view, Kinds(client), evaluator), StorageWatch(client)
    leader = Leader(cluster, storage, Metrics(), rules)
    with running(sandbox.kube, view.run(), storage.run(), leader.run([])):
        yield leader, requests
    sandbox.kube.run(evaluator.close())


def await_idle(kube, leader):
    async def is_idle():
        return not any(map(leader.scheduler.queue.count, Priority))

    wait_for(lambda: kube.run(is_idle()), "an empty queue")


def saved_and_live_claims(kube, ns):
    saved, live = (kube.bound(kube.create(build.claim(ns, name))) for name in ("saved", "live"))
    kube.protect(ns, build.selecting(), count=2, gates=[RETAIN], restoreOnRecreate=True)
    kube.delete(saved)
    kube.gone(saved)
    (copy,) = wait_for(lambda: kube.list(RECORD, ns))
    name = copy["metadata"]["name"]
    kube.until(
        "pv", None, saved["spec"]["volumeName"], lambda volume: volume["status"]["phase"] == "Released"
    )
    wait_for(lambda: kube.get(RECORD, names.VAULT, name)["status"]["volume"]["state"] == "Parked")
    wait_for(
        lambda: (
            kube.get(RECORD, ns, name)["metadata"]["annotations"]["deletionguard.io/copy-of-version"]
            == kube.get(RECORD, names.VAULT, name)["metadata"]["resourceVersion"]
        )
    )
    return name, saved["spec"]["volumeName"], live["spec"]["volumeName"]


def test_the_first_rules_have_every_due_name_and_a_resync_asks_nothing_about_what_is_settled(
    sandbox, kube, ns, monkeypatch
):
    monkeypatch.setattr(pauses, "_BETWEEN_PAUSES", 1)  # So that the workers start before the walk ends.
    ours, rules = (ns, *saved_and_live_claims(kube, ns)), NotedRules()
    with leading(sandbox, rules) as (leader, requests):
        wait_for(lambda: rules.due_back)
        assert (ns, "saved") in rules.due_back[0]
        kube.run(leader.resync())
        await_idle(kube, leader)
        requests.clear()
        kube.run(leader.resync())
        await_idle(kube, leader)
    about_ours = [each for each in requests if any(name in each for name in ours)]
    assert [each for each in about_ours if "/deletionguards/" not in each] == []  # A guard is no part of it.


def test_work_that_never_ends_is_reported(sandbox, kube, monkeypatch):
    monkeypatch.setattr(leader_module, "_STUCK_AFTER", 0.5)
    rules = NotedRules()
    rules.may_end.clear()
    with leading(sandbox, rules) as (leader, _):

        async def why_stuck():
            return leader.why_stuck() or ""

        wait_for(lambda: "REGISTER_WEBHOOKS" in kube.run(why_stuck()))


def test_a_leader_that_loses_the_lease_and_does_not_stop_is_reported(kube, ns):
    lease, may_stop = Lease(kube.client, ns, "first"), asyncio.Event()

    async def lead():
        with contextlib.suppress(asyncio.CancelledError):
            await asyncio.Event().wait()
        await may_stop.wait()

    async def allow_it_to_stop():
        may_stop.set()

    with running(kube, lease.run(lead)):
        try:
            wait_for(lambda: lease.held)
            assert lease.why_stuck(0) is None
            kube.run(kube.client.patch(LEASE, ns, names.OPERATOR, {"spec": {"holderIdentity": "second"}}))
            wait_for(lambda: lease.why_stuck(0))
        finally:
            kube.run(allow_it_to_stop())
        wait_for(lambda: lease.why_stuck(0) is None)
