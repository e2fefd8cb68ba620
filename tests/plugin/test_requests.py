"""`delete`, `approve`, `cancel`, `retry`, `override`, `status`, `history` and `purge`, as tenants."""

import json

from deletionguard.api import names
from deletionguard.api.resources import SECRET
from deletionguard.plugin.errors import Code
from tests.plugin.steps import APPROVAL, EVERY_TENANT_ROLE, as_json, delete_all, fails, running
from tests.support import build


def test_delete_follows_the_gates_until_a_second_person_approves(kube, ns):
    claim, data = kube.filled_claim(ns)
    kube.protect(ns, claim, gates=[APPROVAL, build.SNAPSHOT_GATE])
    owner, approver = kube.tenant(ns, "edit"), kube.tenant(ns, "deletionguard-approver")

    with running(owner, "delete", "pvc/data") as deletion:
        deletion.says("gate guard/second-person: Waiting")
        overview = as_json(owner, "status")
        assert [(each["object"], each["guards"]) for each in overview["guarded"]] == [("pvc/data", ["guard"])]
        assert [each["phase"] for each in overview["waiting"]] == ["Pending"]
        assert "`approve`" in fails(owner, Code.FORBIDDEN, "approve", "pvc/data")
        assert kube.read(claim) == data
        approver.cli("approve", "pvc/data")
        assert deletion.ends() == Code.OK, deletion.output
        assert f"To undo: kubectl deletionguard restore pvc/data -n {ns}" in deletion.output

    assert kube.get(claim) is None


def test_approve_and_delete_keeps_the_requester_s_propagation(kube, ns):
    workload = kube.ready(kube.create(build.deployment(ns)))
    kube.protect(ns, workload, gates=[APPROVAL])
    kube.refusal(workload, propagation="Orphan")

    kube.tenant(ns, *EVERY_TENANT_ROLE).cli("approve", "deploy", "app", "--delete")

    assert kube.get(workload) is None
    (orphan,) = kube.list("replicaset", ns)
    assert "ownerReferences" not in orphan["metadata"]


def test_a_request_is_cancelled_reopened_and_overridden(kube, ns):
    settings = kube.create(build.config_map(ns))
    kube.protect(ns, settings, gates=[APPROVAL])
    tenant = kube.tenant(ns, *EVERY_TENANT_ROLE)
    assert "approve" in fails(tenant, Code.WAITING, "delete", "configmaps/settings", "--timeout", "1s")

    tenant.cli("cancel", "cm/settings")
    assert "retry" in fails(tenant, Code.FAILED, "delete", "cm/settings")
    tenant.cli("retry", "cm/settings")
    tenant.cli("override", "cm/settings", "--reason", "[bold]\x1b[2Jnobody is awake")
    assert kube.get(settings) is not None
    tenant.cli("delete", "cm/settings")

    assert kube.get(settings) is None
    told = tenant.cli("history", "cm/settings").stdout
    assert "[bold]" in told
    assert "nobody is awake" in told
    assert "\x1b" not in told


def test_an_unguarded_object_is_deleted_only_on_confirmation(kube, ns):
    settings = kube.create(build.config_map(ns))

    assert "nothing will be saved" in fails(kube, Code.USAGE, "-n", ns, "delete", "cm/settings")
    assert kube.get(settings) is not None
    kube.cli("-n", ns, "delete", "cm/settings", "--yes")

    assert kube.get(settings) is None
    fails(kube, Code.NOT_FOUND, "status", "cm/settings", "-n", ns)


def test_purge_erases_exactly_what_the_export_listed_and_stays_on_record(kube, ns, sandbox):
    (claim, _), (other, other_data) = kube.filled_claim(ns), kube.filled_claim(ns, "other")
    kube.protect(ns, claim, other)
    delete_all(kube, claim, other)
    tenant = kube.tenant(ns, *EVERY_TENANT_ROLE)
    exported = json.loads(tenant.cli("history", "--export", "pvc/data").stdout)
    ((snapshot,), (volume,)) = exported["snapshots"], exported["volumes"]
    assert snapshot["expiresAt"] > volume["expiresAt"] > exported["exportedAt"]

    fails(tenant, Code.USAGE, "purge", "pvc/data")
    assert snapshot["handle"] in sandbox.stored_snapshots()
    assert volume["handle"] in sandbox.stored_volumes()
    tenant.cli("purge", "pvc/data", "--yes")

    assert snapshot["handle"] not in sandbox.stored_snapshots()
    assert volume["handle"] not in sandbox.stored_volumes()
    assert not kube.list(SECRET, names.VAULT, labels=f"{names.RECORD_LABEL}={snapshot['record']}")
    assert f"purged by {tenant.name}" in tenant.cli("history").stdout
    tenant.cli("restore", f"ns/{ns}", "--since", "1h")
    assert [each["metadata"]["name"] for each in kube.list("pvc", ns)] == ["other"]
    assert kube.read(ns, "other") == other_data


def test_purging_a_workload_names_beforehand_all_that_it_erases(kube, ns):
    workload = kube.ready(kube.create(build.statefulset(ns, when_deleted="Delete")))
    claim, (other, _) = kube.bound(ns, "data-db-0"), kube.filled_claim(ns, "other")
    kube.protect(ns, workload, other, count=3)
    delete_all(kube, workload, claim, other)

    done = kube.cli("purge", "sts/db", "-n", ns, "--yes", "-o", "json")

    listed = {line.split(",")[0].strip() for line in done.stderr.splitlines() if line.startswith("  ")}
    assert listed == {"statefulset.apps/db", "pvc/data-db-0"}
    erased = {kube.record(each)["metadata"]["name"] for each in (workload, claim)}
    assert set(json.loads(done.stdout)["records"]) == erased
