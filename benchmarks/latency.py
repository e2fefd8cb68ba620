"""What a DELETE costs with the operator there. The two clusters take turns, so that noise hits both."""

import base64
import contextlib
import functools
import itertools
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime, timedelta
from pathlib import Path

from benchmarks import claims
from benchmarks.figures import row
from benchmarks.objects import config_maps
from benchmarks.rig import each, free_port, percentile, process
from deletionguard.api.resources import CLAIM, CONFIG_MAP, VALIDATING_WEBHOOKS
from deletionguard.kube.client import ApiError
from deletionguard.manager.certificates import issue
from tests.support import build, wait_for

ROUNDS, PER_ROUND = 10, 200


def compare(work, ours, floor, shares=(50, 99)):
    for share in shares:
        row(f"{work}, p{share}", percentile(ours, share), percentile(floor, share), "ms")


def unguarded(rig):
    _writes(rig, "of a kind that no guard names; floor: no operator")
    kube = rig.product.kube
    elsewhere = kube.namespace()
    kube.protect(elsewhere, kube.create(build.config_map(elsewhere)), mode="Locked")
    _writes(rig, "of a kind that a guard names")


def _update(client, name, ns):
    return client.patch(CONFIG_MAP, ns, name, {"data": {"a": "changed"}})


def _delete(client, name, ns):
    return client.delete(CONFIG_MAP, ns, name)


def _writes(rig, which):
    count = ROUNDS * PER_ROUND
    sides = [(side.kube, *config_maps(side.kube, count)) for side in (rig.product, rig.bare)]
    for verb, write in (("UPDATE", _update), ("DELETE", _delete)):
        ours, floor = [], []
        for start in range(0, count, 50):
            for (kube, ns, names), times in zip(sides, (ours, floor), strict=True):
                times += each(kube, names[start : start + 50], functools.partial(write, ns=ns), 1)
        compare(f"{verb} of an unguarded object {which}", ours, floor, [50])


@contextlib.contextmanager
def empty_webhook(cluster, ns):
    """It is called for each CREATE and DELETE of a core kind in the namespace."""
    port, pair = free_port(), issue("127.0.0.1", datetime.now(UTC), timedelta(days=1))
    (cluster.run / "floor.pem").write_bytes(pair.pem)
    hook = {
        "name": "floor.example.com",
        "clientConfig": {
            "url": f"https://127.0.0.1:{port}/",
            "caBundle": base64.b64encode(pair.public).decode(),
        },
        "rules": [
            {"operations": ["CREATE", "DELETE"], "apiGroups": [""], "apiVersions": ["*"], "resources": ["*"]}
        ],
        "namespaceSelector": {"matchLabels": {"kubernetes.io/metadata.name": ns}},
        "sideEffects": "None",
        "admissionReviewVersions": ["v1"],
    }
    made = cluster.kube.create(
        build.manifest(VALIDATING_WEBHOOKS.api_version, VALIDATING_WEBHOOKS.kind, None, ns, webhooks=[hook])
    )
    probe = ("delete", "cm/kube-root-ca.crt", "-n", ns, "--dry-run=server")
    wait_for(lambda: "floor.example.com" in cluster.kube.kubectl(*probe, check=False).stderr)
    with process(cluster, Path(__file__).with_name("empty_webhook.py"), port, cluster.run / "floor.pem"):
        wait_for(lambda: cluster.kube.kubectl(*probe, check=False).returncode == 0)
        yield
    cluster.kube.delete(made)


def _dry_runs(kube, ns, turns, clients, *, refused=False):
    async def delete(client, _):
        try:
            await client.delete(CLAIM, ns, "held" if refused else "data", dry_run=True)
            assert not refused
        except ApiError as error:
            if not refused or "is guarded" not in error.message:
                raise

    return each(kube, turns, delete, clients)


def guarded(rig):
    kube, bare = rig.product.kube, rig.bare.kube
    ns, floor_ns = kube.namespace(), bare.namespace()
    kube.protect(ns, kube.filled_claim(ns)[0])
    kube.protect(ns, kube.filled_claim(ns, "held")[0], name="held", gates=[{"name": "a", "approval": {}}])
    bare.filled_claim(floor_ns)
    with empty_webhook(rig.bare, floor_ns):
        for clients in (1, 50):
            admitted, refused, floor = [], [], []
            for _ in range(ROUNDS):
                admitted += _dry_runs(kube, ns, range(PER_ROUND), clients)
                refused += _dry_runs(kube, ns, range(PER_ROUND), clients, refused=True)
                floor += _dry_runs(bare, floor_ns, range(PER_ROUND), clients)
            compare(f"Dry run, admitted, {clients} at a time; floor: an empty webhook", admitted, floor)
            compare(f"Dry run, refused, {clients} at a time", refused, floor)
        for clients in (1, 50):
            operator, script = claims.prepare(rig, 200)
            times = rig.in_turn(
                functools.partial(_during, operator, kube, ns, clients),
                functools.partial(_during, script, bare, floor_ns, clients),
            )
            compare(f"Dry run while 200 claims are pruned, {clients} at a time", *times)


def _during(prune, kube, ns, clients):
    with ThreadPoolExecutor(1) as pool:
        pruning = pool.submit(prune, 200)
        times = _dry_runs(
            kube, ns, itertools.takewhile(lambda _: not pruning.done(), itertools.count()), clients
        )
        pruning.result()
    return times
