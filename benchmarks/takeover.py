"""How long a restore waits if it is asked for just as a new leader starts with many records."""

import os
import signal
import time

from benchmarks.figures import row
from benchmarks.memory import NAMESPACES, Originals
from benchmarks.rig import await_true, create_all, operator
from deletionguard.api.resources import CLAIM, RECORD
from deletionguard.plugin.actions import whoami
from tests.faults.rig import leader
from tests.support import build


def _add_saves(cluster, originals, count):
    kube = cluster.kube
    namespace = kube.get("namespace", None, kube.namespace())
    records, volumes = zip(*(originals.saved_claim(namespace, f"old-{i}") for i in range(count)), strict=True)
    create_all(cluster.operator_account, records)
    create_all(kube, volumes)


def restore_after_takeover(rig, records=10_000):
    kube = rig.product.kube
    originals = Originals(kube)
    ns, name = originals.namespace, originals.record["spec"]["target"]["name"]
    action = build.action(ns, "Restore", build.claim(ns, name), author=kube.run(whoami(kube.client)).dump())
    os.kill(rig.pid, signal.SIGKILL)
    for _ in range(NAMESPACES):
        _add_saves(rig.product, originals, records // NAMESPACES)
    with operator(rig.product) as first:
        await_true(
            lambda: len(kube.run(kube.client.list(RECORD, metadata_only=True))) == 2 * (records + 1), 5
        )
        with operator(rig.product) as second:
            os.kill(first.pid, signal.SIGTERM)
            await_true(lambda: (leader(kube) or "").endswith(f"-{second.pid}"), 0.01)
            took_over = time.perf_counter()
            kube.create(action)
            await_true(lambda: kube.run(kube.client.get(CLAIM, ns, name)))
            work = f"From a takeover with {records:,} records, until a restore has created its claim"
            row(work, time.perf_counter() - took_over)
