"""`drill`, as a tenant."""

import json

import pytest

from deletionguard.api.resources import CLAIM, JOB, POD, RECORD, SNAPSHOT
from deletionguard.plugin.errors import Code
from tests.plugin.steps import as_json, running
from tests.support import build, wait_for


def results(report):
    return {each["step"].split()[0]: each["result"] for each in report["steps"]}


def leaves_nothing(kube, ns, before):
    sandbox = kube.sandbox
    for kind in (CLAIM, SNAPSHOT, POD, JOB):
        assert not [each for each in kube.list(kind, ns) if "drill" in each["metadata"]["name"]]
    assert not kube.list(RECORD, ns)
    wait_for(lambda: sandbox.stored_volumes() | sandbox.stored_snapshots() <= before)


def stored(kube):
    return kube.sandbox.stored_volumes() | kube.sandbox.stored_snapshots()


def check(expression):
    return {
        "name": "backup",
        "check": {**build.selecting("ConfigMap", app="backup"), "expression": expression},
    }


def test_a_drill_tries_every_gate_under_a_guard_that_selects_every_claim(kube, ns):
    claim, data = kube.filled_claim(ns)
    kube.create(build.config_map(ns, labels={"app": "backup"}))
    job = {
        "name": "flush",
        "job": {"template": build.job_template('test "$DELETIONGUARD_TARGET_NAME" = data')},
    }
    kube.protect(ns, build.selecting(), gates=[check("size(objects) == 1"), job, build.SNAPSHOT_GATE])
    before = stored(kube)

    report = as_json(kube.tenant(ns, "edit", "deletionguard-driller"), "drill", "guard", "--run-jobs")

    assert results(report) == dict.fromkeys(["guard", "hold", "backup", "flush", "final-snapshot"], "Passed")
    assert "snapshot Job" in report["notChecked"][0]
    assert kube.read(claim) == data
    leaves_nothing(kube, ns, before)


def test_a_drill_fails_on_a_false_check_and_runs_no_job_unasked(kube, ns):
    claim, _ = kube.filled_claim(ns)
    job = {"name": "flush", "job": {"template": build.job_template("exit 1")}}
    kube.protect(ns, claim, gates=[check("size(objects) == 1"), job, build.SNAPSHOT_GATE])

    done = kube.tenant(ns, "edit").cli("drill", "dg/guard", "-o", "json", check=False)

    assert done.returncode == Code.FAILED
    found = results(json.loads(done.stdout))
    assert (found["backup"], found["flush"], found["final-snapshot"]) == (
        "Failed",
        "NotVerified",
        "NotVerified",
    )
    assert "deletionguard-driller" in done.stdout


def test_a_class_that_waits_for_a_pod_is_verified_only_with_an_image(kube, ns):
    late = kube.create(build.storage_class(late=True))["metadata"]["name"]
    workload = kube.ready(kube.create(build.statefulset(ns, storage_class=late)))
    kube.protect(ns, workload, count=2)
    tenant, before = kube.tenant(ns, "edit", "deletionguard-driller"), stored(kube)

    assert results(as_json(tenant, "drill", "guard"))["final-snapshot"] == "NotVerified"
    assert as_json(tenant, "drill", "guard", "--image", "example.invalid/pause")["result"] == "Passed"

    leaves_nothing(kube, ns, before)


@pytest.mark.standin
def test_an_interrupted_drill_cleans_up(kube, ns):
    slow = kube.create(build.storage_class(delaySeconds=2))["metadata"]["name"]
    claim, _ = kube.filled_claim(ns, storageClassName=slow)
    keeping = kube.create(build.snapshot_class(policy="Retain"))["metadata"]["name"]
    kube.protect(ns, claim, gates=[{"name": "snap", "snapshot": {"volumeSnapshotClassName": keeping}}])
    before = stored(kube)

    with running(kube, "drill", "guard", "-n", ns) as drill:
        drill.says("restoring it to a scratch claim")
        assert drill.interrupt() == Code.INTERRUPTED

    leaves_nothing(kube, ns, before)


def test_a_drill_leaves_an_unclaimed_volume_alone(kube, ns):
    storage_class = kube.create(build.storage_class())["metadata"]["name"]
    claim, _ = kube.filled_claim(ns, storageClassName=storage_class)
    kube.protect(ns, claim)
    spec = {"accessModes": ["ReadWriteOnce"], "capacity": {"storage": "1Gi"}, "hostPath": {"path": "/old"}}
    spec |= {"storageClassName": storage_class, "persistentVolumeReclaimPolicy": "Delete"}
    volume = kube.create(build.manifest("v1", "PersistentVolume", None, build.unique("old"), spec=spec))
    name = kube.until(volume, lambda it: it["status"]["phase"] == "Available")["metadata"]["name"]

    by_admin = as_json(kube, "drill", "guard", "-n", ns)["steps"][-1]
    assert (by_admin["result"], name in by_admin["message"]) == ("NotVerified", True)
    assert "claimRef" not in kube.get(volume)["spec"]

    # A tenant cannot see it beforehand. Deleting the claim that has bound it would erase it.
    tenant = kube.tenant(ns, "edit")
    by_tenant = as_json(tenant, "drill", "guard", "--full", "--image", "busybox")["steps"][-1]
    assert (by_tenant["result"], name in by_tenant["message"]) == ("NotVerified", True)
    assert kube.get(volume)["status"]["phase"] == "Bound"


def test_a_bare_name_means_a_cluster_guard_if_the_namespace_has_none(kube, ns):
    claim, _ = kube.filled_claim(ns)
    selector = {"matchLabels": {"kubernetes.io/metadata.name": ns}}
    gates = [{"name": "keep", "retainVolume": {}}]
    guard = kube.protect(None, claim, name=ns, gates=gates, namespaceSelector=selector, lingerFor="0s")

    assert results(as_json(kube, "drill", ns, "-n", ns))["guard"] == "Passed"
    kube.delete(guard)
