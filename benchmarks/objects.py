"""Protecting many objects, memory, and idling."""

import os
import re
import signal
import time
from collections import Counter
from pathlib import Path

from benchmarks.figures import row
from benchmarks.rig import await_true, cpu_seconds, create_all, each, peak_mib, process, timed
from deletionguard.api.resources import CONFIG_MAP, GUARD
from tests.support import build

EVERY = build.selecting("ConfigMap", bench="yes")
IDLE_SECONDS = 125  # Long enough for every watch to be renewed.


def config_maps(kube, count):
    ns = kube.namespace()
    names = [f"object-{index:06}" for index in range(count)]
    create_all(kube, [build.config_map(ns, name, labels={"bench": "yes"}, data={"a": "b"}) for name in names])
    return ns, names


def all_held(kube, ns):
    listed = kube.run(kube.client.list(CONFIG_MAP, ns, labels="bench", metadata_only=True))
    return all(obj["metadata"].get("finalizers") for obj in listed)


def patch_all(kube, count):
    ns, names = config_maps(kube, count)
    patch = {"metadata": {"finalizers": ["example.com/floor"]}}
    return timed(lambda: each(kube, names, lambda client, name: client.patch(CONFIG_MAP, ns, name, patch)))


def protect(rig, count):
    kube = rig.product.kube
    ns, _ = config_maps(kube, count)

    def guard_them():
        guard = kube.create(build.guard(ns, EVERY, mode="Locked"))
        await_true(lambda: kube.get(guard)["status"].get("protected") == count, 0.1)

    seconds = rig.in_turn(lambda: timed(guard_them), lambda: patch_all(rig.bare.kube, count))
    row(f"Protect {count:,} objects; floor: 32 concurrent patches", *seconds)
    assert all_held(kube, ns)
    row(f"Operator's peak memory at {count:,} objects", peak_mib(rig.pid), unit="MiB")


def admission_alone(rig, count):
    """Ends the operator, to show what the API server spends on our policies' and webhooks' conditions."""
    kube = rig.product.kube
    elsewhere = kube.namespace()
    kube.protect(elsewhere, kube.create(build.config_map(elsewhere)), mode="Locked")
    os.kill(rig.pid, signal.SIGKILL)
    seconds = rig.in_turn(lambda: patch_all(kube, count), lambda: patch_all(rig.bare.kube, count))
    row("The floor's patches under our policies and webhooks, with no operator", *seconds)


def plain_kopf(rig, count):
    kube = rig.bare.kube
    ns, names = config_maps(kube, count)
    script = Path(__file__).with_name("plain_kopf.py")
    with process(rig.bare, "-m", "kopf", "run", "--standalone", "--quiet", "-n", ns, script) as kopf:
        start = time.perf_counter()
        await_true(
            lambda: kube.get(CONFIG_MAP, ns, names[-1])["metadata"].get("finalizers") and all_held(kube, ns),
            0.25,
        )
        row(f"Plain Kopf: the same {count:,} objects, from its start", time.perf_counter() - start)
        row("Plain Kopf: peak memory", peak_mib(kopf.pid), unit="MiB")


def guards(rig, count):
    """Each in a namespace with nine others, and over ten objects of its own."""
    kube = rig.product.kube
    places = [
        (ns, f"g{index}") for ns in (kube.namespace() for _ in range(count // 10)) for index in range(10)
    ]
    create_all(
        kube,
        [build.config_map(ns, f"{name}-{i}", labels={"of": name}) for ns, name in places for i in range(10)],
    )
    wanted = [
        build.guard(ns, build.selecting("ConfigMap", of=name), name=name, mode="Locked")
        for ns, name in places
    ]

    def guard_them():
        create_all(kube, wanted)
        for guard in wanted:
            await_true(
                lambda guard=guard: (
                    kube.get(GUARD, guard["metadata"]["namespace"], guard["metadata"]["name"])["status"].get(
                        "protected"
                    )
                    == 10
                )
            )

    row(f"Create {count:,} guards over {count * 10:,} objects", timed(guard_them))


def idle(rig):
    kube = rig.product.kube
    await_true(lambda: is_quiet(rig.pid))
    writes, cpu = _writes(kube), cpu_seconds(rig.pid)
    time.sleep(IDLE_SECONDS)
    row(
        f"Idle for {IDLE_SECONDS} s: share of a core",
        (cpu_seconds(rig.pid) - cpu) / IDLE_SECONDS * 100,
        unit="%",
    )
    print(f"| Idle: writes in the whole cluster | {dict(_writes(kube) - writes)} | | |")


def is_quiet(pid):
    before = cpu_seconds(pid)
    time.sleep(2)
    return cpu_seconds(pid) - before < 0.2


def _writes(kube):
    counts = Counter()
    verbs = "POST|PUT|PATCH|APPLY|DELETE"
    pattern = rf'^apiserver_request_total.*,resource="(\w+)".*verb="(?:{verbs})".* (\S+)$'
    for resource, count in re.findall(pattern, kube.kubectl("get", "--raw", "/metrics").stdout, re.MULTILINE):
        counts[resource] += int(float(count))
    return counts
