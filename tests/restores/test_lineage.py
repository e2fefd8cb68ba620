"""A claim gets its own newest data, and no other claim gets any. No guard here sets more than its gate."""

import json
import shlex
from datetime import UTC, datetime

import pytest

from deletionguard.api import names
from deletionguard.api.resources import CLAIM, NAMESPACE, POD, RECORD
from tests.support import build, custody, unique, wait_for
from tests.support.custody import filled, name_of, new_disk, objection, prune, restore, sync
from tests.support.steps import RETAIN, SNAPSHOT_ONLY, UNUSED, event, only_snapshot_left, ours, status_of

pytestmark = pytest.mark.usefixtures("consistent_status")

BOTH_SOURCES = pytest.mark.parametrize("gate", [RETAIN, SNAPSHOT_ONLY], ids=["volume", "snapshot"])


def guard_all(kube, ns, gate=RETAIN, count=1, **spec):
    return kube.protect(ns, build.selecting(), gates=[gate], count=count, **spec)


def lose(kube, claim, gate=RETAIN):
    """Deletes it, and returns when nothing but the gate's own copy is left."""
    prune(kube, claim)
    return only_snapshot_left(kube, claim) if gate is SNAPSHOT_ONLY else kube.record(claim, "Deleted")


def has_come_back(kube, claim):
    status_of(kube, claim, lambda it: it["lineage"]["continuedBy"])


def snapshot_of(kube, ns, claim, name):
    return kube.until(kube.create(build.snapshot(ns, name, of=claim)), lambda it: it["status"]["readyToUse"])


def starting_from(source, ns, name):
    return build.claim(ns, name, annotations={names.RESTORE_FROM: source})


def disable(kube, guard):
    kube.protected(kube.patch(guard, {"spec": {"mode": "Disabled"}}), 0)


@pytest.mark.parametrize("labels", [{"volsync.backube/cleanup": "1"}, None], ids=["VolSync", "a script"])
def test_each_run_of_a_backup_reads_its_own_snapshot(kube, ns, labels):
    disk = new_disk(kube, ns)
    guard_all(kube, ns)
    for _ in range(3):
        data = kube.fill(disk.claim)
        snapshot = snapshot_of(kube, ns, "data", "volsync-data-src")
        copy = kube.create(
            build.claim(ns, "volsync-data-src", from_snapshot=name_of(snapshot), labels=labels)
        )
        assert kube.read(copy) == data
        assert bool(ours(kube, copy)) == (labels is None)
        # Kubernetes gives these times in whole seconds, and no real run ends in the second that it began.
        began = datetime.fromisoformat(copy["metadata"]["creationTimestamp"])
        wait_for(lambda: (datetime.now(UTC) - began).total_seconds() > 1)  # noqa: B023
        prune(kube, copy, snapshot)


def test_an_ephemeral_volume_is_neither_saved_nor_filled(kube, ns):
    guard_all(kube, ns, count=0, restoreOnRecreate=True)
    template = {"volumeClaimTemplate": {"spec": build.claim(ns)["spec"]}}
    manifest = build.pod(ns, volumes=[{"name": "tmp", "ephemeral": template}])
    for _ in range(2):
        pod = kube.ready(kube.create(manifest))
        assert kube.read(ns, "app-tmp") is None
        disk = filled(kube, kube.get(CLAIM, ns, "app-tmp"))
        prune(kube, pod)
        wait_for(disk.is_erased)
    assert not kube.list(RECORD, ns)


def members(kube, ns, **policy):
    workload = kube.ready(
        kube.create(build.statefulset(ns, replicas=2, persistentVolumeClaimRetentionPolicy=policy))
    )
    return workload, [filled(kube, kube.get(CLAIM, ns, f"data-db-{index}")) for index in range(2)]


def scale(kube, workload, replicas):
    return kube.patch(workload, {"spec": {"replicas": replicas}})


def test_a_member_that_was_scaled_away_starts_empty_and_a_set_scaled_to_zero_does_not(kube, ns):
    workload, (first, second) = members(kube, ns, whenScaled="Delete")
    guard_all(kube, ns, count=2)
    scale(kube, workload, 1)
    kube.gone(second.claim)
    kube.ready(scale(kube, workload, 2))
    assert kube.read(ns, "data-db-1") is None
    assert second.is_intact()

    second = filled(kube, kube.get(CLAIM, ns, "data-db-1"))
    scale(kube, workload, 0)
    for disk in (first, second):
        kube.gone(disk.claim)
    kube.ready(scale(kube, workload, 2))
    assert [kube.read(ns, f"data-db-{index}") for index in range(2)] == [first.data, second.data]


def test_a_member_that_is_deleted_on_its_own_is_reset_and_those_that_go_with_their_set_come_back(kube, ns):
    workload, (first, second) = members(kube, ns, whenDeleted="Delete")
    guard_all(kube, ns, count=2)
    warnings = kube.kubectl("delete", "pvc", "data-db-1", "-n", ns, "--wait=false").stderr
    assert "starts empty, because a controller made it" in warnings
    assert f"restore pvc/data-db-1 -n {ns}" in warnings
    kube.kubectl("delete", "pod", "db-1", "-n", ns)
    kube.until(CLAIM, ns, "data-db-1", lambda it: it["metadata"]["uid"] != second.claim["metadata"]["uid"])
    assert kube.read(ns, "data-db-1") is None

    kube.ready(workload)
    second = filled(kube, kube.get(CLAIM, ns, "data-db-1"))
    kube.until(second.claim, lambda it: it["metadata"]["ownerReferences"])
    prune(kube, workload)
    for disk in (first, second):
        kube.gone(disk.claim)
    kube.ready(kube.create(build.statefulset(ns, replicas=2)))
    assert [kube.read(ns, f"data-db-{index}") for index in range(2)] == [first.data, second.data]


@pytest.mark.parametrize("replicas", [2, 0], ids=["running", "scaled to zero"])
def test_claims_that_one_command_deletes_after_their_set_come_back(kube, ns, replicas):
    workload, disks = members(kube, ns)
    guard_all(kube, ns, count=2)
    scale(kube, workload, replicas)
    wait_for(lambda: len(kube.list(POD, ns)) == replicas)
    warnings = kube.kubectl("delete", "sts,pvc", "--all", "-n", ns, "--wait=false").stderr
    assert "gets this data back" in warnings
    assert "starts empty" not in warnings
    for disk in disks:
        kube.gone(disk.claim)
    kube.ready(kube.create(build.statefulset(ns, replicas=2)))
    assert [kube.read(ns, f"data-db-{index}") for index in range(2)] == [disk.data for disk in disks]


def test_status_says_that_a_claim_has_come_back_and_offers_no_restore(kube, ns):
    first = new_disk(kube, ns)
    guard = guard_all(kube, ns)
    kube.cli("delete", "pvc/data", "-n", ns, "--start-empty")
    kube.gone(first.claim)
    second = new_disk(kube, ns)
    kube.protected(guard, 1)
    lose(kube, second.claim)
    kube.bound(kube.create(build.claim(ns)))

    wait_for(lambda: "It has the data of the claim" in kube.cli("status", "pvc/data", "-n", ns).stdout)
    said = kube.cli("status", "pvc/data", "-n", ns).stdout
    assert "deletionguard history pvc/data" in said
    assert "deletionguard restore" not in said


def test_a_member_that_cannot_use_its_save_stops_waiting_once_another_member_runs(kube, ns):
    workload, (first, second) = members(kube, ns, whenDeleted="Delete")
    guard_all(kube, ns, count=2)
    kube.until(second.claim, lambda it: it["metadata"]["ownerReferences"])
    prune(kube, workload)
    for disk in (first, second):
        kube.gone(disk.claim)
    larger = kube.create(build.claim(ns, "data-db-1", size="2Mi"))
    assert "do not fit" in event(kube, larger, "WaitingForSave")["message"]

    kube.ready(kube.create(build.statefulset(ns, replicas=2)))
    assert [kube.read(ns, f"data-db-{index}") for index in range(2)] == [first.data, None]
    assert second.is_intact()


def test_a_claim_with_a_source_gets_its_save_at_each_revert_and_is_told_how_to_be_refilled(kube, ns):
    seed = new_disk(kube, ns, "seed")
    snapshot_of(kube, ns, "seed", "golden")
    manifest = build.claim(ns, from_snapshot="golden")
    sync(kube, manifest)
    guard_all(kube, ns, SNAPSHOT_ONLY, count=2)
    for _ in range(2):
        disk = filled(kube, manifest)
        assert "gets this data back" in kube.kubectl("delete", "pvc", "data", "-n", ns).stderr
        only_snapshot_left(kube, disk.claim)
        warning = sync(kube, manifest).stderr
        assert "not from its source VolumeSnapshot/golden" in warning
        assert kube.read(manifest) == disk.data
        has_come_back(kube, disk.claim)

    lose(kube, kube.get(manifest), SNAPSHOT_ONLY)
    afresh = warning.partition("To start afresh: kubectl deletionguard ")[2].splitlines()[0]
    kube.cli(*afresh.split())  # The claim has gone by now.
    sync(kube, manifest)
    assert kube.read(manifest) == seed.data


@pytest.mark.parametrize(("gate", "is_pruned_first"), [(RETAIN, False), (SNAPSHOT_ONLY, True)])
def test_a_rename_that_is_reverted_and_made_again_follows_the_data(kube, ns, gate, is_pruned_first):
    disk = new_disk(kube, ns, "a")
    guard_all(kube, ns, gate)
    for manifest in (starting_from("a", ns, "b"), build.claim(ns, "a"), starting_from("a", ns, "b")):
        if is_pruned_first:
            lose(kube, disk.claim, gate)
        new = kube.create(manifest)
        if not is_pruned_first:
            event(kube, new, "WaitingForSave")
            prune(kube, disk.claim)
        assert kube.read(new) == disk.data
        has_come_back(kube, disk.claim)
        disk = filled(kube, new)


@pytest.mark.parametrize("way", ["--start-empty", "purge"])
def test_a_renamed_claim_that_is_wiped_never_gets_the_data_from_before_the_rename(kube, ns, way):
    old = new_disk(kube, ns, "a")
    guard_all(kube, ns, SNAPSHOT_ONLY)
    lose(kube, old.claim, SNAPSHOT_ONLY)
    renamed = filled(kube, kube.create(starting_from("a", ns, "b")))
    has_come_back(kube, old.claim)
    refused = kube.cli("restore", "pvc/a", "-n", ns, check=False).stderr
    assert "has moved on" in refused
    assert f"restore pvc/a -n {ns} --uid {old.claim['metadata']['uid']}" in " ".join(refused.split())
    if way == "purge":
        lose(kube, renamed.claim, SNAPSHOT_ONLY)
        custody.purge(kube, renamed.claim)
    else:
        kube.cli("delete", "pvc/b", "-n", ns, way)
    assert kube.read(kube.create(starting_from("a", ns, "b"))) is None


def test_none_counts_once_so_it_may_stay_in_git(sandbox, kube, ns):
    old = new_disk(kube, ns)
    guard_all(kube, ns)
    lose(kube, old.claim)
    manifest = starting_from("none", ns, "data")
    assert kube.read(kube.create(manifest)) is None
    disk = filled(kube, manifest)
    lose(kube, disk.claim)
    tried = kube.kubectl("create", "--dry-run=server", "-f", "-", stdin=json.dumps(manifest))
    assert "restore-from: none has counted once already" in tried.stderr

    with sandbox.operator_stopped():
        wait_for(lambda: objection(kube.create, manifest, dry_run=True))
    assert kube.read(wait_for(lambda: kube.create(manifest))) == disk.data


@pytest.mark.parametrize("way", ["Disabled", "when"])
def test_after_a_deletion_that_saved_nothing_the_next_claim_is_empty(kube, ns, way):
    gate = SNAPSHOT_ONLY | {"when": "!has(target.metadata.labels) || !('wipe' in target.metadata.labels)"}
    first = new_disk(kube, ns)
    workload = kube.create(build.deployment(ns, claims=["data"], replicas=0))
    guard = kube.protect(ns, workload, build.selecting(), count=2, gates=[gate])
    prune(kube, workload)  # It leaves a snapshot that was taken in place.
    lose(kube, first.claim, SNAPSHOT_ONLY)
    second = filled(kube, kube.create(build.claim(ns, labels={"wipe": "yes"})))
    has_come_back(kube, first.claim)
    if way == "Disabled":
        disable(kube, guard)
    prune(kube, second.claim)
    assert kube.read(kube.create(build.claim(ns))) is None


@BOTH_SOURCES
def test_a_restored_claim_is_guarded_although_its_guard_was_pruned_with_it(kube, ns, gate):
    disk = new_disk(kube, ns)
    guard = guard_all(kube, ns, gate)
    lose(kube, disk.claim, gate)
    prune(kube, guard)
    assert restore(kube, disk.claim) == disk.data
    newer = filled(kube, kube.get(CLAIM, ns, "data"))
    prune(kube, newer.claim)
    assert kube.read(kube.create(build.claim(ns))) == newer.data


def namespace_that_went(kube, by=None, **meta):
    ns = kube.namespace(**meta)
    disk = new_disk(kube, ns)
    guard_all(kube, ns)
    (by or kube).delete(NAMESPACE, None, ns)
    kube.gone(NAMESPACE, None, ns)
    return ns, disk


def test_restore_makes_a_namespace_with_its_labels_and_annotations(kube):
    tracked = {"argocd.argoproj.io/tracking-id": "shop:/Namespace:/shop"}
    ns, disk = namespace_that_went(kube, labels={"tier": "gold"}, annotations={"owner": "ana", **tracked})
    for _ in range(2):  # The second finds that namespace, and takes it for no stranger's.
        kube.cli("restore", f"ns/{ns}", "--yes")
    meta = kube.get(NAMESPACE, None, ns)["metadata"]
    assert (meta["labels"]["tier"], meta["annotations"]["owner"]) == ("gold", "ana")
    assert not tracked.keys() & meta["annotations"].keys()
    assert kube.read(disk.claim) == disk.data


def test_the_next_ci_run_starts_empty(kube, ns):
    kube.create(build.manifest("v1", "ServiceAccount", ns, "ci"))
    account = kube.as_account(ns, "ci")
    kube.grant(account, "cluster-admin")
    name, disk = namespace_that_went(kube, by=account)
    assert kube.read(kube.create(build.claim(kube.namespace(name)))) is None
    assert disk.is_intact()


@pytest.mark.parametrize("is_late", [False, True], ids=["Immediate", "WaitForFirstConsumer"])
def test_a_claim_that_waits_in_a_new_namespace_starts_empty_once_it_says_none(kube, is_late):
    ns, disk = namespace_that_went(kube)
    storage = name_of(kube.create(build.storage_class(late=is_late)))
    waiting = kube.create(build.claim(kube.namespace(ns), storageClassName=storage))
    pod = kube.create(build.pod(ns, claims=["data"]))
    assert f"{names.RESTORE_FROM}=none" in event(kube, waiting, "WaitingForSave")["message"]

    kube.patch(waiting, {"metadata": {"annotations": {names.RESTORE_FROM: "none"}}})
    kube.ready(pod)
    assert kube.read(waiting) is None
    assert disk.is_intact()
    wait_for(
        lambda: (
            not kube.list(CLAIM, names.VAULT, fields=f"metadata.name=empty-for-{waiting['metadata']['uid']}")
        )
    )
    theirs = filled(kube, waiting)
    prune(kube, pod, waiting)
    wait_for(theirs.is_erased)  # Its volume is an ordinary one.


def test_a_bulk_restore_skips_another_teams_namespace_and_a_live_claim_unless_it_is_told(kube):
    since = datetime.now(UTC).isoformat()
    ns, old = namespace_that_went(kube)
    theirs = filled(kube, kube.create(starting_from("none", kube.namespace(ns), "data")))
    command = ("restore", "-A", "--since", since, "--yes", "-o", "json")

    for flags, why in (
        ((), "may be another team's"),
        (("--trust-namespace-name",), "a live claim has its name"),
    ):
        done = kube.cli(*command, *flags, check=False)
        (skipped,) = json.loads(done.stdout)["skipped"]
        assert (done.returncode, why in skipped["why"], why in " ".join(done.stderr.split())) == (
            1,
            True,
            True,
        )
        assert kube.read(theirs.claim) == theirs.data
    kube.cli(*command, "--trust-namespace-name", "--replace")
    assert kube.read(old.claim) == old.data


def test_a_bulk_restore_brings_back_the_newest_data_under_its_present_name(kube, ns):
    since = datetime.now(UTC).isoformat()
    twice, moved = new_disk(kube, ns, "twice"), new_disk(kube, ns, unique("old"))
    guard_all(kube, ns, SNAPSHOT_ONLY, count=2)
    newest = []
    for disk, manifest in (
        (twice, build.claim(ns, "twice")),
        (moved, starting_from(name_of(moved.claim), ns, "new")),
    ):
        lose(kube, disk.claim, SNAPSHOT_ONLY)
        newest.append(filled(kube, kube.create(manifest)))
        has_come_back(kube, disk.claim)
        prune(kube, newest[-1].claim)

    kube.cli("restore", f"ns/{ns}", "--since", since, "--yes")
    assert [kube.read(disk.claim) for disk in newest] == [disk.data for disk in newest]
    assert not kube.get(CLAIM, ns, name_of(moved.claim))


def test_a_gate_that_is_lost_in_the_same_commit_as_the_claim_still_saves_it(kube, ns):
    disk = new_disk(kube, ns)
    guard = kube.protect(ns, build.selecting(), gates=[UNUSED, SNAPSHOT_ONLY], count=1)
    edited = kube.protected(kube.patch(guard, {"spec": {"gates": [UNUSED]}}), 1)
    assert any("was removed, and still saves" in warning for warning in edited["status"]["warnings"])
    lose(kube, disk.claim, SNAPSHOT_ONLY)
    assert kube.read(kube.create(build.claim(ns))) == disk.data


def test_a_removed_gate_stops_saving_once_it_has_lingered(kube, ns):
    disk = new_disk(kube, ns)
    guard = kube.protect(ns, build.selecting(), gates=[UNUSED, RETAIN], count=1, lingerFor="1s")
    kube.protected(kube.patch(guard, {"spec": {"gates": [UNUSED]}}), 1)
    kube.until(guard, lambda it: not it["status"]["warnings"])
    prune(kube, disk.claim)
    wait_for(disk.is_erased)


def test_a_guard_that_is_renamed_with_a_spent_entry_retires_no_newer_claim(kube, ns):
    gates, entries = [{"name": "meant", "retired": {}}], [build.target(build.claim(ns))]
    old = new_disk(kube, ns)
    guard = kube.protect(ns, build.selecting(), gates=gates, count=1, lingerFor="0s")
    kube.protected(kube.patch(guard, {"spec": {"retire": entries}}), 1)
    prune(kube, old.claim)
    newer = new_disk(kube, ns)
    prune(kube, guard)
    wait_for(lambda: not ours(kube, newer.claim))
    kube.protect(ns, build.selecting(), name="renamed", gates=gates, count=1, retire=entries)
    assert "Remove the entry, then add it again" in kube.refusal(newer.claim)


def test_a_guard_that_brings_nothing_back_says_so_and_gives_the_edit(kube, ns):
    guard = guard_all(kube, ns, count=0, restoreOnRecreate=False)
    (warning,) = guard["status"]["warnings"]
    assert "a revert would start empty" in warning
    kube.kubectl(*shlex.split(warning.partition(": kubectl ")[2]))
    assert "restoreOnRecreate" not in kube.until(guard, lambda it: not it["status"]["warnings"])["spec"]
