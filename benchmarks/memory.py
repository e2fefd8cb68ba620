"""The operator's peak memory in a large cluster, from its start until it has looked at every record.

The pods are never scheduled, and the volumes have no disks. The records, with their parked volumes, are
copies of those of a real deletion, and the guarded claims are copies of a real one.
"""

import json
import os
import signal
import uuid

from benchmarks.figures import row
from benchmarks.objects import is_quiet
from benchmarks.restores import RETAIN
from benchmarks.rig import await_true, create_all, operator, peak_mib
from deletionguard.api import names
from deletionguard.api.resources import CLAIM, RECORD, VOLUME
from tests.support import build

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
        kube.protect(ns, build.selecting(), count=2, gates=[RETAIN])
        self.claim = kube.get(self.claim)
        self.volume = kube.get(VOLUME, None, self.claim["spec"]["volumeName"])
        kube.delete(gone)
        kube.gone(gone)
        (self.record,) = kube.list(RECORD, names.VAULT)
        self.parked = kube.until(
            VOLUME, None, gone["spec"]["volumeName"], lambda volume: volume["status"]["phase"] == "Released"
        )

    def saved_claim(self, namespace, name):
        uid, spec = _uid(), self.record["spec"]
        replacements = {
            self.record["metadata"]["name"]: names.record_name("PersistentVolumeClaim", name, uid),
            **_other_volume(self.parked),
            spec["target"]["uid"]: uid,
            spec["target"]["name"]: name,
            spec["namespaceUid"]: namespace["metadata"]["uid"],
            self.namespace: namespace["metadata"]["name"],
        }
        return _copy(self.record, replacements), _copy(self.parked, replacements)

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


def _fill_namespace(cluster, originals, pods, claims, records):
    kube = cluster.kube
    ns = kube.namespace()
    namespace = kube.get("namespace", None, ns)
    saved, parked = zip(*(originals.saved_claim(namespace, f"old-{i}") for i in range(records)), strict=True)
    live, bound = zip(*(originals.live_claim(ns, f"data-{i}") for i in range(claims)), strict=True)
    create_all(cluster.operator_account, saved)
    for objects in (parked, bound, live, _pods(ns, pods, claims)):
        create_all(kube, objects)
    kube.create(build.guard(ns, build.selecting(), gates=[RETAIN]))


def large_cluster(rig, pods=50_000, claims=10_000, records=10_000):
    originals = Originals(rig.product.kube)
    os.kill(rig.pid, signal.SIGKILL)
    for _ in range(NAMESPACES):
        _fill_namespace(rig.product, originals, *(count // NAMESPACES for count in (pods, claims, records)))
    kube = rig.product.kube
    await_true(lambda: all(claim["status"]["phase"] == "Bound" for claim in kube.list(CLAIM)), 10)
    for _ in range(STARTS):
        with operator(rig.product) as running:
            await_true(lambda: running.total("deletionguard_saved_claims") == records + 1, 1)
            await_true(lambda: is_quiet(running.pid))
            assert "lost the Lease" not in (rig.product.logs / "benchmark.log").read_text()
            work = f"Peak memory with {pods:,} pods, {claims:,} claims and {records:,} records"
            row(work, peak_mib(running.pid), unit="MiB")
