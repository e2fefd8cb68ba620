"""How long a deletion stands still when its leader is killed in mid-gate and does not come back."""

import signal
import time

from benchmarks.figures import row
from benchmarks.rig import await_true
from tests.faults.rig import Rig
from tests.faults.test_replicas import pair, stop_in_mid_gate
from tests.support import forking


def _once(rig):
    with pair(rig) as (first, second):
        _, claim, _, _ = stop_in_mid_gate(rig, first, signal.SIGKILL)
        killed = time.perf_counter()
        await_true(lambda: any(each.plural == "deletionrecords" for each in second.proxy.writes))
        resumed = time.perf_counter()
        rig.kube.gone(claim)
        return resumed - killed, time.perf_counter() - killed


def leader_killed(clusters, count=5):
    clusters.bare.install()
    clusters.bare.stop_operator()
    with forking.running() as forker:
        rig = Rig(clusters.bare, forker)
        resumed, gone = zip(*(_once(rig) for _ in range(count)), strict=True)
    row(f"Leader killed, until the other replica writes to the record, worst of {count}", max(resumed))
    row("Leader killed, until the claim has gone", max(gone))
