"""A large cluster: the operator's peak memory, and how soon a new leader starts a restore.

The pods are never scheduled, and the volumes have no disks. The records, with their retained volumes and
snapshots, are copies of those of a real deletion, and the guarded claims are copies of a real one.
"""

import contextlib
import json
import os
import signal
import time
import uuid

from benchmarks.figures import row
from benchmarks.objects import is_quiet
from benchmarks.rig import await_true, create_all, each, operator, peak_mib
from deletionguard.api import names
from deletionguard.api.resources import CLAIM, RECORD, SNAPSHOT, SNAPSHOT_CONTENT, VOLUME
from tests.faults.rig import leader
from tests.support import build

GATE = {"name": "final-snapshot", "snapshot": {"keepVolumeFor": "1d"}}
NAMESPACES = 100
STARTS = 3
_SET_BY_SERVER = ("uid", "resourceVersion", "creationTimestamp", "managedFields", "generation")


def _copy(obj, replacements):
    text = json.dumps(obj)
    for old, new in replacements.items():
        text = text.replace(old, new)
    copy = json.loads(text)
    for key in _SET_BY_SERVER:
        copy["metadata"].pop(key, None)
    return copy


def _other_volume(volume):
    return {volume["metadata"]["name"]: f"pvc-{uuid.uuid4()}", volume["spec"]["csi"]["volumeHandle"]: _uid()}


def _uid():
    return str(uuid.uuid4())


class Originals:
    """One guarded claim with its volume, and what the deletion of another has left."""

    def __init__(self, kube):
        self.namespace = ns = kube.namespace()
        self.claim, gone = (
            kube.bound(kube.create(build.claim(ns, name))) for name in ("live-one", "gone-one")
        )
        kube.protect(ns, build.selecting(), count=2, gates=[GATE])
        self.claim = kube.get(self.claim)
        self.volume = kube.get(VOLUME, None, self.claim["spec"]["volumeName"])
        kube.delete(gone)
        kube.gone(gone)
        self.retained = kube.until(
            VOLUME, None, gone["spec"]["volumeName"], lambda it: it["spec"]["claimRef"]["namespace"] == ns
        )
        (self.record,), (self.snapshot,) = kube.list(RECORD, names.VAULT), kube.list(SNAPSHOT, names.VAULT)
        (self.content,) = kube.list(SNAPSHOT_CONTENT)

    def saved_claim(self, namespace, name):
        uid, spec = _uid(), self.record["spec"]
        replacements = {
            self.record["metadata"]["name"]: names.record_name("PersistentVolumeClaim", name, uid),
            **_other_volume(self.retained),
            self.snapshot["metadata"]["uid"]: _uid(),
            self.content["status"]["snapshotHandle"]: _uid(),
            spec["target"]["uid"]: uid,
            spec["target"]["name"]: name,
            spec["namespaceUid"]: namespace["metadata"]["uid"],
            self.namespace: namespace["metadata"]["name"],
        }
        return [_copy(obj, replacements) for obj in (self.record, self.retained, self.snapshot, self.content)]

    def live_claim(self, ns, name):
        replacements = {**_other_volume(self.volume), "live-one": name, self.namespace: ns}
        claim, volume = _copy(self.claim, replacements), _copy(self.volume, replacements)
        volume["spec"]["claimRef"] = {"namespace": ns, "name": name}
        claim["metadata"]["annotations"] = {}
        return claim, volume


def _pods(ns, count, claims):
    waiting = {"schedulerName": "nobody", "schedulingGates": [{"name": "example.com/never"}]}
    return [
        build.pod(
            ns,
            f"app-{index}",
            labels={"app": f"app-{index // 10}"},
            claims=[f"data-{index}"] if index < claims else [],
            **waiting,
        )
        for index in range(count)
    ]


async def _create_with_status(client, resource, obj):
    meta = (await client.create(resource, obj))["metadata"]
    await client.patch(resource, meta.get("namespace"), meta["name"], {"status": obj["status"]}, sub="status")


def _fill_namespace(cluster, originals, pods, claims, records):
    kube, account = cluster.kube, cluster.operator_account
    ns = kube.namespace()
    namespace = kube.get("namespace", None, ns)
    saves = (originals.saved_claim(namespace, f"old-{i}") for i in range(records))
    saved, retained, snapshots, contents = zip(*saves, strict=True)
    live, bound = zip(*(originals.live_claim(ns, f"data-{i}") for i in range(claims)), strict=True)
    create_all(account, saved)
    each(kube, contents, lambda client, obj: _create_with_status(client, SNAPSHOT_CONTENT, obj))
    each(kube, snapshots, lambda client, obj: _create_with_status(client, SNAPSHOT, obj))
    for objects in (retained, bound, live, _pods(ns, pods, claims)):
        create_all(kube, objects)
    kube.create(build.guard(ns, build.selecting(), gates=[GATE]))
    return ns


@contextlib.contextmanager
def _stand_ins_stopped(cluster):
    """They would find that the copied snapshots are not on the storage."""
    pid = int(cluster.pid_file("supervisor").read_text())
    os.kill(pid, signal.SIGSTOP)
    try:
        yield
    finally:
        os.kill(pid, signal.SIGCONT)


def _await_settled(running, saves):
    await_true(lambda: running.total("deletionguard_saved_claims") >= saves, 1)
    await_true(lambda: all(is_quiet(running.pid) for _ in range(3)))


def _restore_at_takeover(kube, old, new, ns):
    """Returns the seconds from the change of leader until a restore has created its claim."""
    author = kube.run(kube.client.whoami()).dump()
    os.kill(old.pid, signal.SIGTERM)
    await_true(lambda: (leader(kube) or "").endswith(f"-{new.pid}"), 0.01)
    took_over = time.perf_counter()
    kube.create(build.action(ns, "Restore", build.claim(ns, "old-0"), author=author))
    await_true(lambda: kube.run(kube.client.get(CLAIM, ns, "old-0")))
    return time.perf_counter() - took_over


def large_cluster(rig, pods=50_000, claims=10_000, records=10_000):
    cluster, originals = rig.product, Originals(rig.product.kube)
    os.kill(rig.pid, signal.SIGKILL)
    with _stand_ins_stopped(cluster), contextlib.ExitStack() as replicas:
        counts = [count // NAMESPACES for count in (pods, claims, records)]
        spaces = [_fill_namespace(cluster, originals, *counts) for _ in range(NAMESPACES)]
        await_true(lambda: all(claim["status"]["phase"] == "Bound" for claim in cluster.kube.list(CLAIM)), 10)
        leading = replicas.enter_context(operator(cluster))
        _await_settled(leading, records)  # This one also writes the tenants' copies of the records.
        for ns in spaces[:STARTS]:
            old, leading = leading, replicas.enter_context(operator(cluster))
            seconds = _restore_at_takeover(cluster.kube, old, leading, ns)
            row(f"From a takeover with {records:,} records, until a restore has created its claim", seconds)
            _await_settled(leading, records)
            assert "lost the Lease" not in (cluster.logs / "benchmark.log").read_text()
            work = (
                f"Peak memory with {pods:,} pods, {claims:,} claims, and {records:,} records with snapshots"
            )
            row(work, peak_mib(leading.pid), unit="MiB")
