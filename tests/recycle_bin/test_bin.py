"""The README's install, with no guard written. The tests share a cluster, and the last turns the bin off."""

import json
import os
import re

import pytest

from deletionguard.api import names
from deletionguard.api import resources as r
from deletionguard.kube.client import ApiError
from deletionguard.plugin.errors import Code
from deletionguard.sandbox.cluster import NAMESPACE, README_VALUES, chart
from deletionguard.sandbox.layout import FILE_DRIVER
from deletionguard.saves.bin_cap import BIN
from tests.secrets.steps import App, await_kept, made_up, password, remove, secret, workload
from tests.support import build, wait_for
from tests.support.steps import RETAIN, SNAPSHOT_ONLY, days_between, failed, is_whole, ours, restored

GUARD = (r.CLUSTER_GUARD, None, names.RECYCLE_BIN)
CI_RUNS = int(os.environ.get("DELETIONGUARD_CI_RUNS") or 3)
SCRATCH = {"metadata": {"annotations": {names.SCRATCH: "true"}}}


@pytest.fixture(scope="module")
def cluster(new_sandbox):
    with new_sandbox() as cluster:
        cluster.older_claim = cluster.kube.filled_claim(cluster.kube.namespace())
        cluster.install(README_VALUES)
        cluster.kube.protected(cluster.kube.get(*GUARD), 1)
        yield cluster


@pytest.fixture
def kube(cluster):
    return cluster.kube


def set_values(kube, values):
    kube.helm("upgrade", names.OPERATOR, chart(), "-n", NAMESPACE, "--reuse-values", "--set", values)
    if guard := kube.get(*GUARD):
        kube.condition(guard, "Ready")


def binned(kube, ns, name="data", **options):
    """Makes a claim and deletes it. Returns it with its bytes and its directory."""
    claim, data = kube.filled_claim(ns, name, **options)
    files = kube.files(claim)
    kube.delete(claim)
    kube.gone(claim)
    return claim, data, files


def test_a_claim_that_is_older_than_the_bin_is_saved_for_a_week(cluster, kube):
    claim, data = cluster.older_claim
    kube.delete(claim)
    status = kube.record(claim, "Deleted")["status"]
    assert (status["guards"], status["snapshots"]) == ([BIN.label], [])
    assert days_between(status["releasedAt"], status["volume"]["expiresAt"]) == 7
    assert days_between(status["releasedAt"], status["minKeepUntil"]) == 1
    kube.gone(claim)
    assert restored(kube, claim) == data


def test_a_tenant_goes_back_to_a_checkpoint_and_all_of_that_is_in_the_bin(kube, ns):
    claim, data = kube.filled_claim(ns)
    tenant = kube.tenant(ns, "edit")
    tenant.cli("checkpoint", "pvc/data")
    kube.fill(claim)

    tenant.cli("restore", "pvc/data", "--replace", "--yes")

    assert kube.read(ns, "data") == data
    saves = [
        each["status"] for each in json.loads(kube.cli("history", "-n", ns, "-o", "json").stdout)["items"]
    ]
    assert [(each["phase"], each["guards"]) for each in saves] == [
        ("Checkpoint", [BIN.label]),
        ("Deleted", [BIN.label]),
    ]
    assert [days_between(each["releasedAt"], each["expiresAt"]) for each in saves] == [7, 7]


@pytest.mark.standin
def test_a_checkpoint_names_the_driver_that_has_no_snapshot_class(kube, ns):
    files = kube.create(build.storage_class(driver=FILE_DRIVER))["metadata"]["name"]
    kube.filled_claim(ns, storageClassName=files)
    done = kube.cli("checkpoint", "pvc/data", "-n", ns, "--ignore-not-found", check=False)
    assert done.returncode == Code.FAILED
    assert f"driver {FILE_DRIVER} of claim data has no VolumeSnapshotClass" in done.stderr


def test_scratch_and_excluded_claims_are_left_out_at_once(kube, ns, own_class):
    marked_later, excluded_later = kube.namespace(), kube.namespace(build.unique("preview"))
    places = [(ns, "itself"), (marked_later, "data"), (excluded_later, "data")]
    claims = [kube.create(build.claim(*place)) for place in places]
    claims.append(kube.create(build.claim(ns, "by-class", storageClassName=own_class)))
    assert [ours(kube, claim) for claim in claims] == [[BIN.finalizer]] * 4

    kube.patch(claims[0], SCRATCH)
    kube.patch(r.NAMESPACE, None, marked_later, SCRATCH)
    kube.patch(r.STORAGE_CLASS, None, own_class, SCRATCH)
    set_values(kube, "recycleBin.excludeNamespaces={preview-*}")
    wait_for(lambda: not any(ours(kube, claim) for claim in claims))
    assert ours(kube, kube.create(build.claim(excluded_later, "new"))) == []

    kube.patch(r.STORAGE_CLASS, None, own_class, {"metadata": {"annotations": None}})
    wait_for(lambda: ours(kube, claims[-1]))


@pytest.mark.parametrize("marked", ["its manifest", "its namespace", "afterwards"])
def test_a_scratch_claim_that_got_a_save_does_not_erase_it_and_the_next_one_is_empty(kube, ns, marked):
    _, data, _ = binned(kube, ns)
    scratch = build.claim(ns, annotations={names.SCRATCH: "true"})
    if marked == "its namespace":
        kube.patch(r.NAMESPACE, None, ns, SCRATCH)
    claim = kube.create(scratch if marked == "its manifest" else build.claim(ns))
    assert kube.read(claim) == data
    assert "it was restored, and is guarded" in " ".join(kube.cli("audit", "-n", ns).stdout.split())
    if marked == "afterwards":
        kube.patch(claim, SCRATCH)
    wait_for(lambda: BIN.finalizer not in ours(kube, claim))
    wait_for(lambda: kube.list(r.EVENT, ns, fields="reason=Restored"))

    said = kube.kubectl("delete", "pvc/data", "-n", ns).stderr
    assert "A new claim of its name starts empty" in said
    assert "minKeepUntil" in kube.record(claim, "Deleted")["status"]
    empty = kube.create(scratch)
    assert kube.read(empty) is None
    kube.delete(empty)
    kube.gone(empty)
    assert restored(kube, claim) == data


def test_a_deletion_that_the_bin_has_accepted_is_saved_although_it_is_then_left_out(kube, ns):
    claim, data = kube.filled_claim(ns)
    pod = kube.ready(kube.create(build.pod(ns, claims=["data"])))
    kube.delete(claim)
    kube.record(claim, "Saving")
    kube.patch(r.NAMESPACE, None, ns, SCRATCH)
    wait_for(lambda: BIN.finalizer not in json.dumps(kube.create(build.claim(ns, "new"), dry_run=True)))
    kube.delete(pod)
    kube.gone(claim)
    assert restored(kube, claim) == data


def test_the_claims_that_outlived_a_statefulset_are_restored_by_its_name_and_no_others(kube, ns):
    _, data, _ = binned(kube, ns, "data-db-0")
    binned(kube, ns, "data-other-db-0")
    kube.cli("restore", "sts/db", "-n", ns)
    assert kube.read(ns, "data-db-0") == data
    assert kube.get(r.CLAIM, ns, "data-other-db-0") is None


def test_going_back_names_a_member_that_is_newer_than_the_checkpoint(kube, ns):
    workload = kube.ready(kube.create(build.statefulset(ns)))
    kube.cli("checkpoint", "sts/db", "-n", ns)
    kube.ready(kube.patch(workload, {"spec": {"replicas": 2}}))
    said = kube.cli("restore", "sts/db", "-n", ns, "--replace", "--dry-run").stderr
    assert "pvc/data-db-1 has nothing to go back to" in said
    assert "pvc/data-db-0 has nothing" not in said


def test_a_teams_guard_does_not_weaken_the_bin(kube, ns):
    weak = {"keepFor": "1s", "keepSecrets": False, "restoreOnRecreate": False, "restoreWhen": "false"}
    app = App(kube, ns, guarded=False)
    claim = app.claim
    kube.protect(ns, claim, gates=[SNAPSHOT_ONLY], **weak)
    await_kept(kube, ns, app.password)
    remove(kube, app.secret, app.workload, claim)
    status = kube.record(claim, "Deleted")["status"]
    assert days_between(status["releasedAt"], status["volume"]["expiresAt"]) == 7
    assert "minKeepUntil" not in status
    for manifest in (secret(ns, made_up()), build.claim(ns), workload(ns)):
        kube.create(manifest)
    assert (kube.read(ns, "data"), password(kube, ns)) == (app.data, app.password)


def test_no_other_guard_can_pass_for_the_bin(kube):
    with pytest.raises(ApiError, match="only the guard recycle-bin has recycleBin"):
        kube.create(build.guard(None, build.selecting(), recycleBin={}))


def test_while_the_operator_is_down_only_deletions_of_data_wait(cluster, kube, ns):
    stateful_set = kube.ready(kube.create(build.statefulset(ns)))
    claim, pod = kube.bound(ns, "data-db-0"), kube.get(r.POD, ns, "db-0")
    data = kube.fill(claim)
    binned(kube, ns, "due-back")
    with cluster.operator_stopped():
        with pytest.raises(ApiError, match="failed calling webhook"):
            kube.create(build.claim(ns, "due-back"))
        new, _ = kube.filled_claim(ns, "new")
        kube.create(build.secret(ns))
        kube.kubectl("drain", pod["spec"]["nodeName"], "--pod-selector=app=db", "--timeout=60s")
        kube.kubectl("uncordon", pod["spec"]["nodeName"])
        kube.gone(pod)
        kube.ready(r.POD, ns, "db-0")
        assert kube.read(claim) == data
        kube.delete(stateful_set)
        for waits in (claim, build.namespace(ns)):
            with pytest.raises(ApiError, match="failed calling webhook"):
                kube.delete(waits)
    assert is_whole(kube, claim)
    wait_for(lambda: ours(kube, new))


def test_past_the_cap_the_oldest_go_but_no_young_save_and_no_guards(kube, ns):
    _, _, young = binned(kube, ns, "young")
    set_values(kube, "recycleBin.maxSizePerNamespace=2Mi,recycleBin.minKeepFor=0s")
    kube.protect(ns, build.selecting(keep="yes"), count=0)
    _, _, guarded = binned(kube, ns, "guarded", labels={"keep": "yes"})
    oldest, _, erased = binned(kube, ns, "oldest")
    _, _, newest = binned(kube, ns, "newest")
    wait_for(lambda: not erased.exists())
    assert "more than 2Mi" in kube.record(oldest)["status"]["purged"]["reason"]
    assert all(files.exists() for files in (young, guarded, newest))

    set_values(kube, "recycleBin.minKeepFor=24h")
    _, _, large = binned(kube, ns, "large", size="2Mi")
    over = kube.condition(kube.get(*GUARD), "Degraded", reason="OverCap")
    assert f"namespace {ns} has 3Mi in the bin" in over["message"]
    kube.condition(kube.get(*GUARD), "Stalled", "False")
    wait_for(lambda: not newest.exists())
    assert all(files.exists() for files in (young, guarded, large))
    set_values(kube, "recycleBin.maxSizePerNamespace=")
    kube.condition(kube.get(*GUARD), "Degraded", "False")


def test_ci_runs_that_reuse_a_namespace_name_start_empty_and_stay_within_the_cap(kube, ns):
    """DELETIONGUARD_CI_RUNS=200 gives the long form. Kubernetes takes seconds to delete each namespace."""
    set_values(
        kube, "recycleBin.maxSizePerNamespace=2Mi,recycleBin.minKeepFor=0s,recycleBin.trustNamespaceName=true"
    )
    kube.kubectl(
        "create", "clusterrolebinding", ns, "--clusterrole=cluster-admin", f"--serviceaccount={ns}:default"
    )
    pipeline, name, volumes = kube.as_account(ns, "default"), build.unique("ci"), []
    for _ in range(CI_RUNS):
        namespace = pipeline.create(build.namespace(name))
        claim = kube.bound(pipeline.create(build.claim(name)))
        assert kube.read(claim) is None
        kube.fill(claim)
        volumes.append(kube.files(claim))
        pipeline.delete(namespace)
        kube.gone(namespace)
        wait_for(lambda: [files for files in volumes if files.exists()] == volumes[-2:])
    set_values(
        kube, "recycleBin.maxSizePerNamespace=,recycleBin.minKeepFor=24h,recycleBin.trustNamespaceName=false"
    )


def test_an_admin_sees_sizes_and_purges_only_old_saves_of_the_bin(cluster, kube, ns):
    admin, editor = kube.tenant(ns, "admin"), kube.tenant(ns, "edit")
    young, _, young_files = binned(kube, ns, "young")
    set_values(kube, "recycleBin.minKeepFor=0s")
    kube.protect(ns, build.selecting(keep="yes"), gates=[RETAIN], count=0)
    guarded, _, guarded_files = binned(kube, ns, "guarded", labels={"keep": "yes"})
    _, _, old_files = binned(kube, ns, "old", size="2Mi")

    total = {"namespace": ns, "claims": 3, "bytes": 4 * 2**20, "recycleBinBytes": 3 * 2**20}
    wait_for(lambda: json.loads(admin.cli("status", "-o", "json").stdout)["saved"] == [total])
    assert re.search(rf"(?s)pvc/old .*? 2Mi .*{ns} +3 +4Mi +3Mi", admin.cli("history").stdout)
    wait_for(lambda: f'recycle_bin_bytes{{namespace="{ns}"}} 3.145728e+06' in cluster.metrics())

    assert editor.cli("purge", "pvc/old", "--yes", check=False).returncode == Code.FORBIDDEN
    assert admin.cli("purge", "pvc/young", "--yes", check=False).returncode == Code.FORBIDDEN
    assert "at least until" in failed(admin.act("PurgeBin", young))
    assert "not the recycle bin's alone" in failed(admin.act("PurgeBin", guarded))
    with pytest.raises(ApiError, match="needs the verb purge "):
        admin.act("Purge", guarded)
    assert admin.cli("purge", "--older-than=7", "--yes", check=False).returncode == Code.USAGE
    assert "nothing that old" in admin.cli("purge", "--older-than=1h", "--yes").stdout
    assert old_files.exists()
    done = admin.cli("purge", f"ns/{ns}", "--yes")
    assert ("pvc/young stays" in done.stderr, "purged 1 save" in done.stdout) == (True, True)
    assert [files.exists() for files in (young_files, guarded_files, old_files)] == [True, True, False]


def test_one_command_purges_the_cluster_but_not_what_another_cluster_saved(kube, ns):
    older, _, older_files = binned(kube, ns, "older")
    _, _, newer_files = binned(kube, ns, "newer")
    foreign, _, foreign_files = binned(kube, ns, "foreign")
    gone = kube.namespace()
    _, _, gone_files = binned(kube, gone)
    kube.delete(r.NAMESPACE, None, gone)
    operator = kube.sandbox.operator_account
    operator.patch(kube.record(older), {"status": {"releasedAt": "2020-01-01T00:00:00Z"}})
    operator.patch(kube.record(foreign), {"status": {"imported": True}})

    assert "purged 1 save" in kube.cli("purge", "-A", "--older-than=30d", "--yes").stdout
    assert (older_files.exists(), newer_files.exists()) == (False, True)
    assert f"1 save of another cluster in {ns}" in kube.cli("purge", "-A", "--yes").stderr
    assert [files.exists() for files in (newer_files, gone_files, foreign_files)] == [False, False, True]
    left = json.loads(kube.cli("status", "-A", "-o", "json").stdout)["saved"]
    assert [(row["namespace"], row["claims"]) for row in left] == [(ns, 1)]


def test_turning_the_bin_off_keeps_what_goes_in_the_same_sync_and_covers_nothing_new(kube, ns):
    claim, data = kube.filled_claim(ns)
    set_values(kube, "recycleBin.enabled=false")
    assert kube.get(*GUARD) is None
    kube.delete(claim)
    kube.gone(claim)
    wait_for(
        lambda: (
            BIN.finalizer not in kube.create(build.claim(ns, "new"), dry_run=True)["metadata"]["finalizers"]
        )
    )
    assert restored(kube, claim) == data
