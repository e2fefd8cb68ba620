"""`checkpoint` and `restore --replace`, through the real commands and with a tenant's rights."""

import json
import signal

import pytest

from deletionguard.api import names
from deletionguard.api.resources import CLAIM, GUARD, RECORD, SNAPSHOT
from deletionguard.kube.client import ApiError
from deletionguard.plugin.errors import Code
from tests.plugin.steps import (
    RETAIN,
    as_json,
    delete_all,
    fails,
    only_a_snapshot_remains,
    running,
)
from tests.support import build, steps, wait_for
from tests.support.custody import objection

SLOW = "example.com/slow"


def test_a_checkpoint_is_listed_exported_and_purged(kube, ns):
    claim, data = kube.filled_claim(ns)
    tenant = kube.tenant(ns, "edit", "deletionguard-overrider")

    first, second = (as_json(tenant, "checkpoint", "pvc/data") for _ in range(2))

    assert steps.is_whole(kube, claim)
    assert kube.read(claim) == data
    assert steps.event(kube, claim, "CheckpointTaken")
    history = tenant.cli("history", "pvc/data").stdout
    assert all(f"pvc/data (uid {each['uid']}): Checkpoint" in history for each in (first, second))
    assert as_json(tenant, "status")["waiting"] == []
    exported = json.loads(tenant.cli("history", "--export").stdout)
    handles = {each["record"]: each["handle"] for each in exported["snapshots"]}
    assert handles.keys() == {*first["records"], *second["records"]}

    tenant.cli("purge", "pvc/data", "--uid", first["uid"], "--yes")
    stored = kube.sandbox.stored_snapshots()
    assert [handles[each["records"][0]] in stored for each in (first, second)] == [False, True]


def test_a_checkpoint_expires_with_its_guard_s_keep_for(kube, ns):
    claim, _ = kube.filled_claim(ns)
    kube.protect(ns, claim, gates=[RETAIN], keepFor="2s")

    taken = as_json(kube, "checkpoint", "pvc/data", "-n", ns)

    kube.gone(RECORD, names.VAULT, taken["records"][0])
    assert kube.list(SNAPSHOT, ns) == []
    assert steps.is_whole(kube, claim)


def test_a_checkpoint_that_cannot_be_taken_says_why_and_leaves_nothing(kube, ns):
    tenant = kube.tenant(ns, "edit")
    assert "does not exist" in fails(tenant, Code.NOT_FOUND, "checkpoint", "sts/db")
    assert as_json(tenant, "checkpoint", "sts/db", "--ignore-not-found")["uid"] is None
    fails(tenant, Code.USAGE, "checkpoint", "cm/settings")

    kube.filled_claim(ns)
    steps.quota(kube, ns, "none", {"count/volumesnapshots.snapshot.storage.k8s.io": "0"})
    assert "exceeded quota" in fails(tenant, Code.FAILED, "checkpoint", "pvc/data", "--ignore-not-found")
    wait_for(lambda: as_json(tenant, "history", "--export")["snapshots"] == [])


def test_a_checkpoint_needs_its_verb_and_the_right_to_read_claims_and_stays_in_its_namespace(kube, ns):
    claim, _ = kube.filled_claim(ns)
    assert "verb `checkpoint`" in fails(kube.tenant(ns, "view"), Code.FORBIDDEN, "checkpoint", "pvc/data")
    blind = kube.tenant(ns, "deletionguard-editor")
    assert "verb get on persistentvolumeclaims" in blind.cli("checkpoint", "pvc/data", check=False).stderr
    elsewhere = kube.namespace()
    with pytest.raises(ApiError, match="reaches only its own namespace"):
        kube.tenant(elsewhere, "admin").act("Checkpoint", claim, ns=elsewhere)
    assert kube.list(SNAPSHOT, ns) == []


def test_a_checkpoint_never_comes_back_by_itself_but_can_be_restored(kube, ns):
    claim, data = kube.filled_claim(ns)
    kube.cli("checkpoint", "pvc/data", "-n", ns)
    kube.delete(claim)
    kube.gone(claim)
    kube.protect(ns, build.selecting(), gates=[RETAIN], restoreOnRecreate=True, count=0)

    assert kube.read(kube.create(build.claim(ns))) is None
    kube.cli("restore", "pvc/data", "-n", ns, "--as", "copy")
    assert kube.read(ns, "copy") == data


def test_replace_takes_a_database_back_and_can_be_undone_and_a_revert_rolls_nothing_back(kube, ns):
    workload = kube.ready(kube.create(build.statefulset(ns, replicas=2)))
    members = ("data-db-0", "data-db-1")
    tenant = kube.tenant(ns, "edit")
    good = [kube.fill(ns, name) for name in members]
    tenant.cli("checkpoint", "statefulset/db")
    bad = [kube.fill(ns, name) for name in members]
    ruined = kube.get(CLAIM, ns, members[0])

    for target in ("sts/db", "pvc/data-db-0"):
        assert "--replace" in fails(tenant, Code.FAILED, "restore", target, "--yes")
    plan = fails(tenant, Code.USAGE, "restore", "sts/db", "--replace")
    assert "delete pod/db-0" in plan
    assert "delete pod/db-1" in plan
    assert steps.is_whole(kube, ruined)

    done = tenant.cli("restore", "sts/db", "--replace", "--yes")  # No guard covers the claims.
    assert [kube.read(ns, name) for name in members] == good
    kube.ready(workload)
    assert kube.list(GUARD, ns) == []

    undo = ("restore", "pvc/data-db-0", "-n", ns, "--replace", "--uid", ruined["metadata"]["uid"])
    assert " ".join(undo) in done.stderr
    tenant.cli(*undo, "--yes")
    assert kube.read(ns, members[0]) == bad[0]

    kube.protect(ns, workload, gates=[RETAIN], restoreOnRecreate=True, count=3)
    newest = [kube.fill(ns, name) for name in members]
    claims = [kube.get(CLAIM, ns, name) for name in members]
    kube.delete(workload)
    delete_all(kube, *claims)
    kube.ready(kube.create(build.statefulset(ns, replicas=2)))
    assert [kube.read(ns, name) for name in members] == newest


def test_a_restored_claim_that_is_ruined_goes_back_to_its_save_only_with_replace(kube, ns):
    _, data = only_a_snapshot_remains(kube, ns)
    kube.cli("restore", "pvc/data", "-n", ns)
    ruined = kube.fill(ns, "data")

    assert "--replace" in fails(kube, Code.FAILED, "restore", "pvc/data", "-n", ns, "--yes")
    assert kube.read(ns, "data") == ruined
    kube.cli("restore", "pvc/data", "-n", ns, "--replace", "--yes")
    assert kube.read(ns, "data") == data


def test_a_claim_that_has_the_only_copy_is_not_replaced(kube, ns):
    claim, _ = kube.filled_claim(ns)
    kube.protect(ns, claim, gates=[RETAIN])
    delete_all(kube, claim)
    kube.cli("restore", "pvc/data", "-n", ns)
    live = kube.bound(ns, "data")

    assert "no other copy" in fails(kube, Code.FAILED, "restore", "pvc/data", "-n", ns, "--replace", "-y")
    assert steps.is_whole(kube, live)


def replacement(kube, claim, taken):
    """Does what `restore --replace` does before its DELETE, and returns the action."""
    own = claim["metadata"]["uid"]
    kube.patch(claim, {"metadata": {"annotations": {names.SET_ASIDE: own}}})
    target = build.target(claim) | {"uid": taken["uid"]}
    action = kube.create(
        build.action(claim["metadata"]["namespace"], "Restore", target, restore={"replaces": own})
    )
    return kube.until(action, lambda it: "to be deleted" in it["status"]["message"])


def test_the_operator_deletes_nothing_and_a_replacement_that_is_given_up_ends(kube, ns):
    claim, _ = kube.filled_claim(ns)
    first, second = (as_json(kube, "checkpoint", "pvc/data", "-n", ns) for _ in range(2))

    action = replacement(kube, claim, first)
    other = ("restore", "pvc/data", "-n", ns, "--replace", "--uid", second["uid"], "--yes")
    refused = kube.cli(*other, check=False)
    assert (refused.returncode, "another save is replacing" in refused.stdout) == (Code.FAILED, True)
    assert "has stopped" in steps.failed(kube.ended(action))

    action = replacement(kube, claim, first)
    kube.cli("cancel", "pvc/data", "-n", ns)
    steps.failed(kube.ended(action))
    assert steps.is_whole(kube, claim)
    assert names.SET_ASIDE not in kube.get(claim)["metadata"]["annotations"]


def test_a_checkpoint_that_cannot_be_restored_costs_no_claim(kube, ns):
    claim, _ = kube.filled_claim(ns)
    kube.cli("checkpoint", "pvc/data", "-n", ns)
    steps.quota(kube, ns, "none", {"count/volumesnapshots.snapshot.storage.k8s.io": "0"})

    done = kube.cli("restore", "pvc/data", "-n", ns, "--replace", "--yes", check=False)

    assert (done.returncode, "exceeded quota" in done.stdout) == (Code.FAILED, True)
    assert steps.is_whole(kube, claim)
    assert kube.list(GUARD, ns) == []


def is_saved(claim):
    return claim["metadata"]["finalizers"] == [SLOW]


def test_a_sync_that_creates_the_claim_first_gets_the_checkpoint_whatever_source_it_names(kube, ns):
    claim, good = kube.filled_claim(ns)
    kube.cli("checkpoint", "pvc/data", "-n", ns)
    kube.fill(claim)
    kube.until(kube.create(build.snapshot(ns, "bad", of="data")), lambda it: it["status"]["readyToUse"])
    kube.add_finalizer(claim, SLOW)

    with running(kube, "restore", "pvc/data", "-n", ns, "--replace", "--yes") as command:
        kube.until(claim, is_saved)
        only_larger = {"limits": [{"type": CLAIM.kind, "min": {"storage": "2Mi"}}]}  # The operator's is not.
        kube.create(build.manifest("v1", "LimitRange", ns, "larger", spec=only_larger))
        wait_for(lambda: objection(kube.create, build.claim(ns, "small"), dry_run=True))
        kube.patch(claim, {"metadata": {"finalizers": None}})
        command.says("this was refused, and is tried again")
        kube.create(build.claim(ns, size="2Mi", from_snapshot="bad"))
        assert command.ends() == Code.OK, command.output

    assert kube.read(ns, "data") == good


def test_a_replacement_whose_job_is_cancelled_does_not_wait_for_the_next_deletion(kube, ns):
    claim, _ = kube.filled_claim(ns)
    kube.protect(ns, claim, gates=[steps.APPROVAL, RETAIN])
    kube.cli("checkpoint", "pvc/data", "-n", ns)
    with running(kube, "restore", "pvc/data", "-n", ns, "--replace", "-y") as command:
        command.says("approv")
        assert command.interrupt(signal.SIGTERM) == Code.INTERRUPTED
    assert names.SET_ASIDE not in kube.get(claim)["metadata"]["annotations"]


def test_a_claim_that_is_replaced_stays_reserved_without_the_command_and_the_operator(platform):
    kube = platform.kube
    ns = kube.namespace()
    claim, good = kube.filled_claim(ns)
    kube.protect(ns, claim, gates=[RETAIN], restoreOnRecreate=False)
    taken = as_json(kube, "checkpoint", "pvc/data", "-n", ns)
    kube.fill(claim)
    kube.add_finalizer(claim, SLOW)

    with running(kube, "restore", "pvc/data", "-n", ns, "--replace", "--uid", taken["uid"], "-y") as command:
        kube.until(claim, is_saved)
        assert command.interrupt() == Code.INTERRUPTED
    with platform.operator_stopped():
        kube.patch(claim, {"metadata": {"finalizers": None}})
        kube.gone(claim)
        with pytest.raises(ApiError, match="failed calling webhook"):
            kube.create(build.claim(ns))

    assert kube.read(ns, "data") == good
