"""`make soak`. The seed fixes the tenants' choices and the faults' order, not how the two interleave."""

import json
import os
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor, wait
from random import Random

import pytest

from deletionguard.api import names
from deletionguard.api.resources import ACTION, CLAIM, CONFIG_MAP, GUARD, RECORD
from tests.faults.chaos import Chaos
from tests.faults.tenant import Tenant

SEED = os.environ.get("SEED") or "1"
DELETIONS = int(os.environ.get("DELETIONS") or 1000)
_AT_ONCE, _EACH = 20, 25
_KILL_EVERY, _OUTAGES = 30, 3  # Deletions between kills, on average; restarts of the API server.


@pytest.mark.long
def test_soak(rig):
    kube, tenants, began = rig.kube, [], time.monotonic()
    kube.caches = {each: rig.follow(each) for each in (CLAIM, CONFIG_MAP, GUARD, RECORD, ACTION)}
    approver = kube.as_user("approver", ["system:masters"])

    def live(index):
        tenants.append(tenant := Tenant(rig, approver, Random(f"{SEED}/{index}")))
        try:
            tenant.run(_EACH)
        except Exception as error:
            _report(rig, tenant, error)
            raise

    with rig.leading("soaked") as operator, rig.no_leak(), ThreadPoolExecutor(_AT_ONCE) as pool:
        operator.proxy.meddler = chaos = Chaos(Random(f"{SEED}/faults"))
        runs = [pool.submit(live, index) for index in range(-(-DELETIONS // _EACH))]
        try:
            _disturb(rig, operator, chaos, runs, lambda: sum(each.counts["deletions"] for each in tenants))
        finally:
            pool.shutdown(cancel_futures=True)
        counts = sum((each.counts for each in tenants), Counter())
        print(f"\nseed {SEED}, {time.monotonic() - began:.0f} s\n{dict(counts)}\n{dict(chaos.counts)}")
        for each in runs:
            each.result()
    assert counts["compared"] == counts["deletions"] >= DELETIONS
    assert counts["reverts"] > counts["reverts that came back empty"]
    assert "Traceback" not in operator.log.read_text()


def _disturb(rig, operator, chaos, runs, progress):
    """Paced by the deletions, so that a slow machine sees as many restarts as a fast one."""
    random, counts, next_kill = Random(f"{SEED}/restarts"), chaos.counts, _KILL_EVERY
    while wait(runs, timeout=0.5).not_done:
        assert operator.is_running(), "the operator has ended by itself"
        if (done := progress()) >= next_kill:
            next_kill = done + random.randint(1, 2 * _KILL_EVERY)
            counts["operator killed"] += 1
            operator.restart()
            print(f"{time.strftime('%X')} {done} deletions", flush=True)
        if counts["API server killed"] < min(_OUTAGES, done * (_OUTAGES + 1) // DELETIONS):
            counts["API server killed"] += 1
            rig.sandbox.restart_api_server()


def _report(rig, tenant, error):
    print(f"\n{error!r:.1000}")
    print(f"\n{tenant.ns} failed after: {', '.join(tenant.history)}\nIts terms: {tenant.terms}", flush=True)
    records = [each for each in rig.kube.list(RECORD, names.VAULT) if tenant.ns in str(each["spec"])]
    for record in sorted(records, key=lambda each: each["status"]["log"][-1]["at"])[-3:]:
        status = record["status"]
        steps = [f"{each['at']} {each['reason']}: {each['message']}" for each in status["log"]]
        print(record["metadata"]["name"], json.dumps(status["message"]), *steps, sep="\n  ", flush=True)
