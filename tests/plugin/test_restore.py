"""`restore`, through the real command, down to the bytes."""

import os
import signal
from datetime import datetime, timedelta

import pytest
import yaml

from deletionguard.api.resources import CLAIM, GUARD, NAMESPACE, POD, RECORD, SNAPSHOT
from deletionguard.plugin.errors import Code
from tests.plugin.steps import (
    APPROVAL,
    RETAIN,
    SNAPSHOT_ONLY,
    as_json,
    delete_all,
    fails,
    let_the_operator_guard,
    only_a_snapshot_remains,
    running,
)
from tests.support import build, wait_for
from tests.support.cluster import pid_of


def uid(obj):
    return obj["metadata"]["uid"]


def database(kube, ns):
    """A running StatefulSet, its claim, and the claim's bytes."""
    workload = kube.ready(kube.create(build.statefulset(ns)))
    claim = kube.bound(ns, "data-db-0")
    return workload, claim, kube.fill(claim)


def recreated_empty(kube, ns, claim):
    """Deletes the claim and its pod, so that the StatefulSet makes an empty one; then writes to that."""
    kube.delete(claim)
    kube.delete(POD, ns, "db-0")
    kube.record(claim, "Deleted")
    newer = kube.until(CLAIM, ns, "data-db-0", lambda it: uid(it) != uid(claim))
    kube.ready(POD, ns, "db-0")
    assert kube.read(newer) is None
    return newer, kube.fill(newer)


def test_a_terminating_claim_comes_back_on_the_same_volume(kube, ns):
    workload, claim, _ = database(kube, ns)
    kube.protect(ns, claim)
    tenant = kube.tenant(ns, "edit")
    kube.delete(claim)
    data = kube.fill(claim)  # The pod goes on writing.

    status = as_json(tenant, "status", "pvc/data-db-0")
    assert status["state"] == "Terminating"
    assert "pod/db-0" in [each["by"] for each in status["holds"]]
    pod = kube.get(POD, ns, "db-0")
    assert "delete pod/db-0" in fails(tenant, Code.USAGE, "restore", "pvc/data-db-0")
    assert "deletionTimestamp" not in kube.get(pod)["metadata"]

    tenant.cli("restore", "pvc/data-db-0", "--yes")

    back = kube.bound(ns, "data-db-0")
    assert uid(back) != uid(claim)
    assert back["spec"]["volumeName"] == claim["spec"]["volumeName"]
    assert kube.read(back) == data
    kube.ready(workload)


def test_a_pod_that_holds_an_unguarded_terminating_claim_is_left_running(kube, ns):
    (guarded, _), (unguarded, data) = kube.filled_claim(ns), kube.filled_claim(ns, "wal")
    kube.protect(ns, guarded)
    pod = kube.ready(kube.create(build.pod(ns, claims=["data", "wal"])))
    kube.delete(guarded)
    kube.delete(unguarded)

    assert "Retain" in fails(kube, Code.NOT_FOUND, "restore", "pvc/wal", "-n", ns, "--yes")
    assert "would erase pvc/wal" in fails(kube, Code.FAILED, "restore", "pvc/data", "-n", ns, "--yes")

    assert "deletionTimestamp" not in kube.get(pod)["metadata"]
    assert kube.read(unguarded) == data


@pytest.mark.standin
def test_a_snapshot_that_dies_with_its_volume_keeps_the_volume(kube, ns):
    fragile = kube.create(build.snapshot_class(diesWithVolume=True))["metadata"]["name"]
    claim, data = kube.filled_claim(ns)
    gate = {"name": "snap", "snapshot": {"volumeSnapshotClassName": fragile, "keepVolumeFor": "0s"}}
    kube.protect(ns, claim, gates=[gate])
    delete_all(kube, claim)

    kube.cli("restore", "pvc", "data", "-n", ns)

    assert kube.bound(ns, "data")["spec"]["volumeName"] == claim["spec"]["volumeName"]
    assert kube.read(ns, "data") == data


def test_a_database_resource_s_claims_come_back_as_a_set_after_its_crd_has_gone(kube, ns):
    crd = kube.define(build.crd("Database"))
    let_the_operator_guard(kube, crd)
    owner = kube.create(build.instance(crd, ns, "pg"))
    reference = {**build.target(owner), "uid": uid(owner)}
    claims = {}
    for name in ("tables", "wal"):
        claim, data = kube.filled_claim(ns, name)
        claims[name] = kube.patch(claim, {"metadata": {"ownerReferences": [reference]}}), data
    kube.protect(ns, owner, count=3)
    kube.delete(owner)
    for claim, _ in claims.values():
        kube.record(claim, "Deleted")
    kube.delete(crd)
    kube.gone(crd)

    kube.cli("restore", f"databases.{crd['spec']['group']}/pg", "-n", ns)

    for name, (_, data) in claims.items():
        assert kube.read(ns, name) == data
        assert "ownerReferences" not in kube.get(CLAIM, ns, name)["metadata"]


def test_a_namespace_that_has_gone_is_made_again_with_what_was_deleted_since(kube, ns):
    (old, _), (claim, data) = kube.filled_claim(ns, "old"), kube.filled_claim(ns)
    kube.protect(ns, old, claim)
    delete_all(kube, old)
    since = kube.record(old)["status"]["releasedAt"]
    since = (datetime.fromisoformat(since) + timedelta(microseconds=1)).isoformat()
    kube.delete(NAMESPACE, None, ns)
    kube.gone(NAMESPACE, None, ns)

    assert "will be created" in fails(kube, Code.USAGE, "restore", f"ns/{ns}", "--since", since)
    assert kube.get(NAMESPACE, None, ns) is None
    kube.cli("restore", f"ns/{ns}", "--since", since, "--yes")

    assert kube.read(ns, "data") == data
    assert kube.get(CLAIM, ns, "old") is None


def test_a_class_that_waits_for_a_pod_restores_when_the_pod_comes(kube, ns):
    late = kube.create(build.storage_class(late=True))["metadata"]["name"]
    kube.create(build.claim(ns, storageClassName=late))
    pod = kube.ready(kube.create(build.pod(ns, claims=["data"])))
    claim = kube.bound(ns, "data")
    data, handle = kube.fill(claim), kube.handle(claim)
    kube.protect(ns, claim, gates=[SNAPSHOT_ONLY])
    kube.delete(pod)
    delete_all(kube, claim)
    wait_for(lambda: handle not in kube.sandbox.stored_volumes())

    assert "pod" in kube.cli("restore", "pvc/data", "-n", ns).stdout
    pending = kube.get(CLAIM, ns, "data")
    assert pending["status"]["phase"] == "Pending"
    kube.cli("restore", "pvc/data", "-n", ns, "--yes")

    kube.ready(kube.create(build.pod(ns, claims=["data"])))
    assert uid(kube.bound(ns, "data")) == uid(pending)
    assert kube.read(ns, "data") == data


@pytest.mark.parametrize("guarded", [True, False], ids=["guarded", "unguarded"])
def test_an_empty_recreated_claim_is_saved_and_replaced_once(kube, ns, guarded):
    workload, claim, data = database(kube, ns)
    guard = kube.protect(ns, claim, lingerFor="0s")
    tenant = kube.tenant(ns, "edit")
    newer, newer_data = recreated_empty(kube, ns, claim)
    if not guarded:
        kube.delete(guard)
    kube.until(newer, lambda it: ("deletionguard.io/guard" in it["metadata"]["finalizers"]) == guarded)

    tenant.cli("restore", "sts/db", "--yes")

    back = kube.bound(ns, "data-db-0")
    assert kube.read(back) == data
    kube.ready(workload)
    assert [each["metadata"]["name"] for each in kube.list(GUARD, ns)] == ["guard"] * guarded

    again = tenant.cli("restore", "sts/db", "--yes")
    assert uid(kube.bound(ns, "data-db-0")) == uid(back)
    assert f"--uid {uid(newer)}" in again.stderr
    tenant.cli("restore", "pvc/data-db-0", "--uid", uid(newer), "--as", "newer")
    assert kube.read(ns, "newer") == newer_data


def test_an_interrupted_restore_is_finished_by_the_next(kube, ns):
    claim, data = kube.filled_claim(ns)
    kube.protect(ns, claim, gates=[RETAIN], restoreOnRecreate=False)
    delete_all(kube, claim)
    newer, newer_data = kube.filled_claim(ns)
    slow = build.pod(ns, claims=["data"], script="trap '' TERM; sleep 600", terminationGracePeriodSeconds=600)
    pod = kube.ready(kube.create(slow))

    with running(kube, "restore", "pvc/data", "-n", ns, "--yes") as first:
        first.says("pod/app deleted")
        assert first.interrupt() == Code.INTERRUPTED
    with running(kube, "restore", "pvc/data", "-n", ns, "--yes") as second:
        second.says("Restoring")
        os.kill(pid_of(pod), signal.SIGKILL)
        assert second.ends() == Code.OK, second.output

    assert kube.read(ns, "data") == data
    kube.cli("restore", "pvc/data", "-n", ns, "--uid", uid(newer), "--as", "newer")
    assert kube.read(ns, "newer") == newer_data


def test_a_newer_claim_that_awaits_approval_is_left_as_it_was(kube, ns):
    claim, _ = kube.filled_claim(ns)
    guard = kube.protect(ns, claim, gates=[RETAIN], restoreOnRecreate=False)
    delete_all(kube, claim)
    newer, newer_data = kube.filled_claim(ns)
    kube.protected(kube.patch(guard, {"spec": {"gates": [APPROVAL]}}), 1)

    assert "approve" in fails(kube, Code.WAITING, "restore", "pvc/data", "-n", ns, "-y", "--timeout", "3s")

    assert kube.read(newer) == newer_data
    assert kube.get(newer)["metadata"]["annotations"] == newer["metadata"]["annotations"]
    assert [each["metadata"]["name"] for each in kube.list(GUARD, ns)] == ["guard"]


def test_a_snapshot_restores_under_other_names_and_overwrites_nothing(kube, ns):
    _, data = only_a_snapshot_remains(kube, ns, labels={"app": "db"})
    taken, other_data = kube.filled_claim(ns, "taken")
    elsewhere = kube.namespace()

    kube.cli("restore", "pvc/data", "-n", ns, "--as", "copy")
    kube.cli("restore", "pvc/data", "-n", ns, "--to-namespace", elsewhere)
    kube.cli("restore", "pvc/data", "-n", ns, "--as-snapshot")
    fails(kube, Code.FAILED, "restore", "pvc/data", "-n", ns, "--as", "taken", "--yes")

    assert kube.read(ns, "copy") == kube.read(elsewhere, "data") == data
    assert kube.get(CLAIM, ns, "copy")["metadata"]["labels"] == {"app": "db"}
    assert kube.get(CLAIM, ns, "data") is None
    assert kube.get(SNAPSHOT, ns, "data")["status"]["readyToUse"]
    assert kube.read(kube.create(build.claim(ns, "by-hand", from_snapshot="data"))) == data
    assert kube.read(taken) == other_data


def test_a_saved_manifest_applies_again_and_needs_vault_rights(kube, ns):
    manifest = build.config_map(ns, labels={"app": "db"}, data={"mode": "\x1b[31m on"})
    settings = kube.create(manifest)
    kube.protect(ns, settings, gates=[{"name": "brief", "delay": {"duration": "0s"}}])
    kube.cli("delete", "cm/settings", "-n", ns)

    printed = kube.cli("restore", "--manifest", "cm/settings", "-n", ns).stdout

    assert "\x1b" not in printed
    assert yaml.safe_load(printed) == manifest
    kube.kubectl("create", "-f", "-", stdin=printed)
    assert "vault" in fails(kube.tenant(ns, "admin"), Code.FORBIDDEN, "restore", "--manifest", "cm/settings")


def test_a_tenant_finds_each_save_as_soon_as_its_claim_has_gone(kube, ns):
    claims = [kube.create(build.claim(ns, f"data-{index}")) for index in range(30)]
    claims = [kube.bound(claim) for claim in claims]
    kube.protect(ns, build.selecting(), count=len(claims), gates=[RETAIN])
    for claim in claims:
        kube.delete(claim)
    for claim in claims:
        kube.gone(claim)
        copies = {each["spec"]["target"]["uid"]: each["status"]["phase"] for each in kube.list(RECORD, ns)}
        assert copies.get(claim["metadata"]["uid"]) == "Deleted"


def test_a_bulk_restore_knows_of_a_volume_that_was_restored_under_another_name(kube, ns):
    claim, data = kube.filled_claim(ns)
    kube.protect(ns, claim, gates=[RETAIN], restoreOnRecreate=False)
    delete_all(kube, claim)
    bulk = ("restore", f"ns/{ns}", "--since", "1h", "--yes")

    assert f"as the claim old in {ns}" in kube.cli("restore", "pvc/data", "-n", ns, "--as", "old").stderr
    assert f"its volume has been restored as claim {ns}/old" in kube.cli(*bulk, check=False).stderr

    delete_all(kube, kube.bound(ns, "old"))
    _, newer = kube.filled_claim(ns)
    planned = kube.cli(*bulk, "--dry-run", check=False).stderr
    assert f"Skipping pvc/data in {ns}, because a live claim has its name" in planned
    assert kube.read(ns, "data") == newer != data
