"""A guarded volume is saved before it goes."""

import itertools
from concurrent.futures import ThreadPoolExecutor

import pytest

from deletionguard.api import names
from deletionguard.api.resources import JOB, NAMESPACE, POD, RECORD, SNAPSHOT, VOLUME
from tests.support import build, steps, wait_for
from tests.support.custody import objection
from tests.support.steps import RETAIN, SNAPSHOT_ONLY, gate_of, restored, status_of

pytestmark = pytest.mark.usefixtures("consistent_status")

ORDERS = [*itertools.permutations(("guard", "workload", "claim")), "at once"]
LAST_WORDS = "trap 'echo goodbye > /data/last; exit' TERM; touch /data/up; while :; do sleep 1 & wait; done"


@pytest.mark.parametrize(
    "propagation", ["Foreground", "Background"], ids=["pruned by Argo CD", "by Helm or Flux"]
)
def test_a_pruned_database_keeps_its_last_bytes_in_every_order(kube, propagation):
    def prune(order):
        ns = kube.namespace()
        workload, claim, data = steps.database(kube, ns, script=LAST_WORDS)
        wait_for((kube.files(claim) / "up").exists)
        objects = {
            "guard": kube.protect(ns, workload, count=2, gates=[SNAPSHOT_ONLY]),
            "workload": workload,
            "claim": claim,
        }
        if order == "at once":
            with ThreadPoolExecutor() as pool:
                list(pool.map(lambda obj: kube.delete(obj, propagation=propagation), objects.values()))
        else:
            for name in order:
                kube.delete(objects[name], propagation=propagation)
        for obj in objects.values():
            kube.gone(obj)
        steps.only_snapshot_left(kube, claim)
        assert restored(kube, claim) == data, order
        assert (kube.files(claim) / "last").read_text() == "goodbye\n", order

    with ThreadPoolExecutor(len(ORDERS)) as pool:
        list(pool.map(prune, ORDERS))


def test_a_mounted_claim_is_saved_after_its_last_write_and_no_timeout_runs_meanwhile(kube, ns):
    claim, _ = kube.filled_claim(ns)
    pod = kube.ready(kube.create(build.pod(ns, "writer", claims=["data"])))
    guard = kube.protect(ns, claim, gates=[{**SNAPSHOT_ONLY, "timeout": "30s"}])
    kube.delete(claim)

    waiting = gate_of(kube, claim, "Queued", "Mounted")
    assert "startedAt" not in waiting
    kube.until(guard, lambda it: "pod writer" in it["status"]["deletions"][0]["message"])
    kube.condition(guard, "Degraded", "False")
    later = kube.fill(claim)
    assert kube.record(claim)["status"]["snapshots"] == []

    kube.delete(pod)
    kube.gone(claim)
    steps.only_snapshot_left(kube, claim)
    assert restored(kube, claim) == later


@pytest.mark.standin
def test_a_snapshot_that_is_never_ready_degrades_and_blocks_only_its_claim_until_it_arrives(kube, ns):
    broken = kube.create(build.snapshot_class(error="the array is full"))
    claim, data = kube.filled_claim(ns)
    other, _ = kube.filled_claim(ns, "other")
    volume = kube.files(claim)
    guard = kube.protect(ns, claim, gates=[steps.snapshot_with(broken, timeout="1s")])
    kube.protect(ns, other, name="other")
    kube.delete(claim)

    kube.until(guard, lambda it: any("the array is full" in c["message"] for c in it["status"]["conditions"]))
    assert kube.condition(guard, "Degraded")["reason"] == "TimedOut"
    kube.condition(guard, "Ready")
    kube.delete(other)
    kube.gone(other)
    assert kube.get(claim)
    assert (volume / "payload").read_bytes() == data

    kube.patch(broken, {"parameters": None})
    kube.gone(claim)
    kube.condition(guard, "Degraded", "False")
    assert len(steps.only_snapshot_left(kube, claim)["snapshots"]) == 1
    assert restored(kube, claim) == data


def test_a_snapshot_outlives_its_namespace_and_guard(kube, ns):
    claim, data = kube.filled_claim(ns)
    kube.protect(ns, claim, gates=[SNAPSHOT_ONLY])
    kube.delete(NAMESPACE, None, ns)
    kube.gone(NAMESPACE, None, ns)

    steps.only_snapshot_left(kube, claim)
    assert kube.record(claim)["spec"]["request"]["by"]["username"] == kube.name
    assert restored(kube, claim, ns=names.VAULT, restore={"toNamespace": kube.namespace()}) == data


def test_a_missing_class_refuses_the_delete_and_mending_it_lets_the_next_through(kube, ns):
    claim, _ = kube.filled_claim(ns)
    name = build.unique("later")
    guard = kube.protect(ns, claim, gates=[steps.snapshot_with(name)])
    assert name in kube.condition(guard, "Ready", "False", reason="SnapshotClassNotFound")["message"]
    assert f"{name!r} does not exist" in kube.refusal(claim)
    assert steps.is_whole(kube, claim)

    kube.create(build.snapshot_class(name))
    kube.condition(guard, "Degraded", "False")
    kube.delete(claim)
    kube.gone(claim)
    assert kube.record(claim, "Deleted")["status"]["snapshots"][0]["className"] == name


def test_a_workload_snapshots_its_live_claims_in_place_and_they_stay_guarded(kube, ns):
    workload, claim, data = steps.database(kube, ns)
    guard = kube.protect(ns, workload, count=2, lingerFor="0s")
    kube.delete(workload)
    kube.gone(workload)

    (snapshot,) = kube.record(workload, "Deleted")["status"]["snapshots"]
    assert (snapshot["final"], snapshot["namespace"]) == (False, ns)
    assert kube.protected(guard, 1)["status"]["claims"] == ["data-db-0"]
    kube.fill(claim)
    assert restored(kube, claim, restore={"name": "copy"}) == data
    assert steps.ours(kube, claim) == ["deletionguard.io/guard"]


def test_an_orphaning_delete_takes_no_snapshot(kube, ns):
    workload, _, _ = steps.database(kube, ns)
    kube.protect(ns, workload, count=2)
    kube.delete(workload, propagation="Orphan")
    kube.gone(workload)
    assert kube.record(workload, "Deleted")["status"]["snapshots"] == []


@pytest.mark.parametrize("propagation", ["Foreground", "Background"])
def test_a_workload_that_takes_its_claims_does_not_wait_for_them_in_a_circle(kube, ns, propagation):
    workload, claim, data = steps.database(kube, ns, when_deleted="Delete")
    kube.until(claim, lambda it: it["metadata"]["ownerReferences"])
    kube.protect(ns, workload, count=2, gates=[SNAPSHOT_ONLY])
    kube.delete(workload, propagation=propagation)
    kube.gone(workload)
    kube.gone(claim)
    assert restored(kube, claim) == data
    assert "ownerReferences" not in kube.get(claim)["metadata"]


def test_a_claim_that_was_never_bound_has_nothing_to_save_and_takes_no_volume_that_it_names(kube, ns):
    victim, data = kube.filled_claim(kube.namespace())
    claim = kube.create(build.claim(ns, volumeName=victim["spec"]["volumeName"]))
    kube.protect(ns, claim)
    kube.delete(claim)
    kube.gone(claim)

    gate_of(kube, claim, "Passed", "NothingToSave")
    assert (
        kube.get(VOLUME, None, victim["spec"]["volumeName"])["spec"]["claimRef"]["uid"]
        == victim["metadata"]["uid"]
    )
    assert kube.read(victim) == data


def test_a_volume_whose_driver_has_no_default_class_is_parked_instead(kube, ns):
    name = build.unique("static")
    source = {
        "csi": {"driver": "other.example.com", "volumeHandle": name},
        "capacity": {"storage": build.SIZE},
    }
    kube.create(
        build.manifest(
            "v1", "PersistentVolume", None, name, spec={**source, "accessModes": ["ReadWriteOnce"]}
        )
    )
    claim = kube.bound(kube.create(build.claim(ns, storageClassName="", volumeName=name)))
    kube.protect(ns, claim)
    kube.delete(claim)
    kube.gone(claim)

    gate_of(kube, claim, "Passed", "ParkedInstead")
    status = kube.record(claim)["status"]
    assert status["volume"]["expiresAt"] == status["expiresAt"]
    assert kube.get(VOLUME, None, name)["metadata"]["labels"] == {
        names.RECORD_LABEL: kube.record(claim)["metadata"]["name"]
    }


def test_two_guards_both_pass_and_share_a_snapshot_of_one_class(kube, ns):
    claim, _ = kube.filled_claim(ns)
    kube.patch(claim, {"metadata": {"finalizers": ["kubernetes.io/pvc-protection", "example.com/other"]}})
    kube.protect(ns, claim, name="first", keepFor="1d", keepJobs="Always")
    kube.protect(
        ns, claim, name="second", keepFor="400d", keepJobs="Always", gates=[build.SNAPSHOT_GATE, RETAIN]
    )
    kube.delete(claim)

    kube.until(claim, lambda it: it["metadata"]["finalizers"] == ["example.com/other"])
    status = kube.record(claim, "Deleted")["status"]
    assert [each["state"] for each in status["gates"]] == ["Passed"] * 3
    assert steps.days_between(status["releasedAt"], status["snapshots"][0]["expiresAt"]) == 90  # maxKeepFor
    (content,) = steps.contents_of(kube, claim)
    assert content["spec"]["deletionPolicy"] == "Retain"
    (job,) = jobs_of(kube, claim)
    assert job["spec"]["template"]["spec"]["serviceAccountName"] == names.SNAPSHOT_ACCOUNT
    assert "ready and retained" in steps.event(kube, claim, "SnapshotReady")["message"]
    copy = kube.until(
        RECORD, ns, kube.record(claim)["metadata"]["name"], lambda it: it["status"]["phase"] == "Deleted"
    )
    assert "manifest" not in copy["status"]["volume"]


def jobs_of(kube, claim):
    name = kube.record(claim)["metadata"]["name"]
    return [each for each in kube.list(JOB, names.VAULT) if name in str(each["metadata"].get("annotations"))]


@pytest.mark.standin
def test_the_operator_killed_in_mid_gate_resumes_without_a_second_snapshot(sandbox, kube, ns):
    slow = kube.create(build.snapshot_class(error="not yet"))
    claim, data = kube.filled_claim(ns)
    kube.protect(ns, claim, gates=[steps.snapshot_with(slow)])
    before = set(sandbox.stored_snapshots())
    kube.delete(claim)
    gate_of(kube, claim, "Waiting", "SnapshotError")

    sandbox.kill_operator(wait=False)
    kube.patch(slow, {"parameters": None})
    kube.gone(claim)
    status = steps.only_snapshot_left(kube, claim)
    assert set(sandbox.stored_snapshots()) - before == {status["snapshots"][0]["handle"]}
    wait_for(lambda: not jobs_of(kube, claim))
    assert restored(kube, claim) == data


def test_a_deletion_that_no_webhook_saw_is_held_until_the_operator_is_back(sandbox, kube, ns):
    claim, data = kube.filled_claim(ns)
    settings, _ = steps.guarded_map(kube, ns, steps.APPROVAL)
    guard = kube.protect(ns, claim, gates=[SNAPSHOT_ONLY])
    with sandbox.operator_stopped():
        kube.delete(guard)
        kube.delete("validatingwebhookconfiguration", None, names.OPERATOR)
        wait_for(
            lambda: (
                kube.kubectl(
                    "delete", "pvc/data", "cm/settings", "-n", ns, "--wait=false", check=False
                ).returncode
                == 0
            )
        )
        kube.until(claim, lambda it: it["metadata"]["finalizers"] == ["deletionguard.io/guard"])
        late = kube.create(build.config_map(ns, "late"))
        kube.create(build.guard(ns, late, name="late", mode="Locked"))
    kube.gone(claim)
    assert restored(kube, claim) == data

    gate_of(kube, settings, "Waiting", "AwaitingApproval")
    assert kube.get(settings)
    steps.succeeded(kube.act("Approve", settings))
    kube.gone(settings)
    kube.until(late, lambda it: it["metadata"]["finalizers"] == ["deletionguard.io/late"])


@pytest.mark.standin
@pytest.mark.parametrize("way_out", ["override", "another class", "disabled"])
def test_each_way_out_of_a_stuck_snapshot_keeps_the_data_and_leaves_no_failed_attempt(kube, ns, way_out):
    broken = kube.create(build.snapshot_class(error="broken"))
    claim, data = kube.filled_claim(ns)
    guard = kube.protect(ns, claim, gates=[steps.snapshot_with(broken)])
    kube.delete(claim)
    gate_of(kube, claim, "Waiting", "SnapshotError")
    attempt = kube.record(claim)["status"]["snapshots"][0]["name"]

    if way_out == "override":
        steps.succeeded(kube.act("Override", claim, reason="the driver is broken"))
    else:
        kube.patch(
            guard, {"spec": {"mode": "Disabled"} if way_out == "disabled" else {"gates": [SNAPSHOT_ONLY]}}
        )
    kube.gone(claim)
    kube.gone(SNAPSHOT, names.VAULT, attempt)
    assert restored(kube, claim) == data


def test_a_snapshot_job_that_cannot_do_its_work_degrades_and_is_tried_again(kube, ns):
    workload, _, _ = steps.database(kube, ns)
    hard = {"count/volumesnapshots.snapshot.storage.k8s.io": "0"}
    quota = kube.create(build.manifest("v1", "ResourceQuota", ns, "none", spec={"hard": hard}))
    kube.patch(quota, {"status": {"hard": hard, "used": hard}}, sub="status")
    guard = kube.protect(ns, workload, count=2)
    kube.delete(workload)

    assert "quota" in kube.condition(guard, "Degraded", reason="SnapshotJobFailed")["message"]
    assert kube.get(POD, ns, "db-0")
    kube.delete(quota)
    kube.gone(workload)
    assert status_of(kube, workload, lambda it: it["phase"] == "Deleted")["snapshots"][0]["state"] == "Ready"


@pytest.fixture
def no_secrets_in_the_vault(kube):
    quota = steps.quota(kube, names.VAULT, "no-secrets", {"secrets": "0"})
    wait_for(lambda: objection(kube.create, build.secret(names.VAULT), dry_run=True))
    yield
    kube.delete(quota)
    wait_for(lambda: not objection(kube.create, build.secret(names.VAULT), dry_run=True))


@pytest.mark.usefixtures("no_secrets_in_the_vault")
@pytest.mark.parametrize("way_out", ["override", "disabled"])
def test_a_vault_that_refuses_the_manifest_costs_no_data_and_is_named(kube, ns, way_out):
    claim, data = kube.filled_claim(ns)
    guard = kube.protect(ns, claim, gates=[RETAIN], keepFor="60d")
    kube.delete(claim)

    volume = VOLUME, None, claim["spec"]["volumeName"]
    kube.until(*volume, lambda it: it["spec"]["persistentVolumeReclaimPolicy"] == "Retain")
    assert "no-secrets" in kube.condition(guard, "Degraded", reason="Refused")["message"]
    assert "override" in kube.record(claim, "Saving")["status"]["message"]

    if way_out == "override":
        steps.succeeded(kube.act("Override", claim, reason="the quota stays"))
    else:
        kube.patch(guard, {"spec": {"mode": "Disabled"}})
    kube.gone(claim)
    status = kube.record(claim, "Deleted")["status"]
    assert steps.days_between(status["releasedAt"], status["volume"]["expiresAt"]) == 60
    assert restored(kube, claim) == data
