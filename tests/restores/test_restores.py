"""A restore does not use up the save, and never waits for ever."""

import contextlib
import json

import pytest

from deletionguard.api.resources import NAMESPACE, POLICY_BINDING, SNAPSHOT_CONTENT, STORAGE_CLASS
from deletionguard.sandbox.layout import DRIVER, FILE_DRIVER
from tests.support import build, custody, wait_for
from tests.support.custody import HOLD, catch_up, name_of, new_disk, prune, restore, save
from tests.support.steps import RETAIN, SNAPSHOT_ONLY, restored, snapshot_with

pytestmark = pytest.mark.usefixtures("consistent_status")


@contextlib.contextmanager
def slow_binder(kube, disk):
    """Meanwhile the volume controller cannot write this volume, as if it were busy with others."""
    binder, name = (
        kube.as_account("kube-system", "persistent-volume-binder"),
        disk.claim["spec"]["volumeName"],
    )
    rule = {"apiGroups": [""], "apiVersions": ["v1"], "resources": ["persistentvolumes"]}
    rule |= {"operations": ["UPDATE"], "resourceNames": [name]}
    check = {"expression": f"request.userInfo.username != '{binder.name}'"}
    specs = {
        "ValidatingAdmissionPolicy": {"matchConstraints": {"resourceRules": [rule]}, "validations": [check]},
        POLICY_BINDING.kind: {"policyName": name, "validationActions": ["Deny"]},
    }
    made = [
        kube.create(build.manifest(POLICY_BINDING.api_version, kind, None, name, spec=spec))
        for kind, spec in specs.items()
    ]

    def is_held_up():
        volume = json.dumps(kube.get(*disk.volume))
        probe = ("replace", "--dry-run=server", "--validate=false", "-f", "-")
        return "denied request" in binder.kubectl(*probe, stdin=volume, check=False).stderr

    wait_for(is_held_up)
    yield
    prune(kube, *made)
    wait_for(lambda: not is_held_up())


@pytest.mark.parametrize("moment", ["at once", "when the volume is offered to it"])
def test_a_claim_that_is_deleted_while_it_is_being_restored_leaves_its_volume_parked(kube, ns, moment):
    disk = new_disk(kube, ns)
    save(kube, disk, restoreOnRecreate=True)
    parked_under = kube.get(*disk.volume)["spec"]["claimRef"]
    manifest = build.claim(ns)
    manifest["metadata"]["finalizers"] = [HOLD]
    with slow_binder(kube, disk):
        again = kube.create(manifest)
        if moment != "at once":
            kube.until(*disk.volume, lambda it: it["spec"]["claimRef"] != parked_under)
        kube.delete(again)
        catch_up(kube)
    custody.wake_binder(kube, again)
    catch_up(kube)
    custody.let_go(kube, again)
    kube.gone(again)

    catch_up(kube)
    assert disk.is_intact()
    assert restore(kube, disk.claim) == disk.data


@pytest.mark.parametrize("uid", [None, "of-no-claim"])
def test_a_restore_ends_though_its_volume_was_pointed_elsewhere_after_the_claim_had_bound(
    sandbox, kube, ns, uid
):
    disk = new_disk(kube, ns)
    save(kube, disk)
    with sandbox.operator_stopped():
        claim = kube.create(build.claim(ns, volumeName=disk.claim["spec"]["volumeName"]))
        kube.patch(*disk.volume, {"spec": {"claimRef": {"uid": claim["metadata"]["uid"]}}})
        custody.wake_binder(kube, claim)
        kube.bound(claim)
        kube.patch(*disk.volume, {"spec": {"claimRef": {"name": "typo", "uid": uid}}})
        custody.wake_binder(kube, claim)
        kube.until(claim, lambda it: it["status"]["phase"] == "Lost")
    action = kube.act("Restore", disk.claim)
    assert action["status"]["phase"] == "Succeeded"
    assert kube.read(claim) == disk.data


def test_a_claim_that_is_pruned_again_after_a_restore_is_saved_again(kube, ns):
    disk = new_disk(kube, ns)
    prune(kube, save(kube, disk))
    assert restore(kube, disk.claim) == disk.data
    newer = custody.filled(kube, disk.claim)
    prune(kube, newer.claim)

    catch_up(kube)
    assert newer.is_intact()
    assert restore(kube, disk.claim) == newer.data


def test_the_only_copy_outlives_the_claim_that_it_was_lent_to(kube, ns):
    disk = new_disk(kube, ns)
    save(kube, disk)
    assert restore(kube, disk.claim, "--as", "look") == disk.data
    prune(kube, kube.bound(ns, "look"))

    catch_up(kube)
    assert disk.is_intact()
    assert restore(kube, disk.claim) == disk.data


def lent_and_saved_again(kube, ns):
    """Returns the disk, the first save's record, and the volume as that save had marked it."""
    disk = new_disk(kube, ns)
    save(kube, disk)
    first_marks = kube.get(*disk.volume)["metadata"]
    assert restore(kube, disk.claim, "--as", "look") == disk.data
    borrower = kube.bound(ns, "look")
    prune(kube, borrower)
    kube.record(borrower, "Deleted")
    kube.until(*disk.volume, lambda it: it["status"]["phase"] == "Released")
    return disk, kube.record(disk.claim), first_marks


def test_a_cancelled_restore_does_not_take_its_volume_from_a_later_save(sandbox, kube, ns):
    disk, record, _ = lent_and_saved_again(kube, ns)
    kube.patch(*disk.volume, {"spec": {"claimRef": {"uid": None}}})
    # The first save has not yet heard of the second, and its restore is cancelled.
    (done,) = record["status"]["restores"]
    cancelled = {"by": {"username": "ana"}, "at": done["at"]}
    running = done | {"state": "Running", "cancelled": cancelled}
    sandbox.operator_account.patch(record, {"status": {"volume": {"state": "Parked"}, "restores": [running]}})
    kube.until(record, lambda it: it["status"]["restores"][0]["state"] == "Failed")

    assert kube.get(*disk.volume)["spec"]["claimRef"].get("uid") is None
    assert restore(kube, disk.claim) == disk.data


def test_a_volume_that_gets_an_earlier_saves_marks_back_stays_with_the_later_save(sandbox, kube, ns):
    disk, _, first_marks = lent_and_saved_again(kube, ns)
    labels = kube.get(*disk.volume)["metadata"]["labels"]
    as_in_a_backup = {key: first_marks[key] for key in ("labels", "annotations")}
    sandbox.operator_account.patch(*disk.volume, {"metadata": as_in_a_backup})

    kube.until(*disk.volume, lambda it: it["metadata"]["labels"] == labels)
    assert restore(kube, disk.claim) == disk.data


def test_a_volume_that_its_first_claim_binds_again_stays_with_the_later_save(kube, ns):
    disk = new_disk(kube, ns)
    kube.protect(ns, disk.claim, gates=[RETAIN])
    custody.hold(kube, disk.claim)
    kube.delete(disk.claim)
    kube.record(disk.claim, "Deleted")
    assert restore(kube, disk.claim, "--as", "look") == disk.data
    borrower = kube.bound(ns, "look")
    prune(kube, borrower)
    later = kube.record(borrower, "Deleted")

    first = {"name": "data", "uid": disk.claim["metadata"]["uid"]}
    kube.patch(*disk.volume, {"spec": {"claimRef": first}})
    custody.wake_binder(kube, disk.claim)
    kube.until(later, lambda it: it["status"]["volume"]["returnedTo"] == first["uid"])
    catch_up(kube)
    custody.let_go(kube, disk.claim)
    kube.gone(disk.claim)
    assert restore(kube, disk.claim) == disk.data


def test_the_only_copy_outlives_the_namespace_that_it_was_lent_to(kube, ns):
    disk, scratch = new_disk(kube, ns), kube.namespace()
    save(kube, disk)
    assert restore(kube, disk.claim, "--to-namespace", scratch) == disk.data
    lent = kube.bound(scratch, "data")
    kube.delete(NAMESPACE, None, scratch)
    kube.gone(lent)

    catch_up(kube)
    assert disk.is_intact()
    assert restore(kube, disk.claim) == disk.data


def test_the_expiry_of_a_save_does_not_touch_the_claim_that_was_restored_from_it(kube, ns):
    disk = new_disk(kube, ns)
    save(kube, disk, keepFor="8s")
    record = kube.record(disk.claim)
    assert restored(kube, disk.claim, restore={"name": "look"}) == disk.data
    kube.gone(record)
    assert kube.read(ns, "look") == disk.data

    prune(kube, kube.bound(ns, "look"))
    wait_for(disk.is_erased)


def ends_with_the_data_or_the_cause(kube, disk, cause):
    status = kube.act("Restore", disk.claim)["status"]
    if status["phase"] == "Failed":
        assert cause in status["message"]
        return False
    assert kube.read(disk.claim) == disk.data
    return True


@pytest.mark.parametrize("driver", [DRIVER, pytest.param(FILE_DRIVER, marks=pytest.mark.standin)])
def test_a_restore_whose_class_has_gone_fails_at_once_or_takes_another_of_its_driver(kube, ns, driver):
    storage_class = build.storage_class(driver=driver)
    disk = new_disk(kube, ns, storageClassName=name_of(kube.create(storage_class)))
    save(kube, disk, snapshot_with(kube.create(build.snapshot_class(driver=driver))))
    wait_for(disk.is_erased)
    kube.delete(storage_class)

    if not ends_with_the_data_or_the_cause(kube, disk, name_of(storage_class)):
        kube.create(storage_class)
        assert restore(kube, disk.claim) == disk.data


@pytest.mark.standin
def test_a_restore_of_a_claim_that_had_no_class_fails_at_once_or_takes_one(kube, ns):
    volume, claim = custody.static_volume(kube, ns)
    custody.sync(kube, volume, claim)
    disk = custody.filled(kube, claim)
    save(kube, disk, SNAPSHOT_ONLY)
    catch_up(kube)
    ends_with_the_data_or_the_cause(kube, disk, "StorageClass")


def stuck_restore(kube, ns, storage_class, **spec):
    """From a snapshot, by a driver that can make no more volumes."""
    disk = new_disk(kube, ns, storageClassName=storage_class)
    save(kube, disk, SNAPSHOT_ONLY, **spec)
    wait_for(disk.is_erased)
    kube.delete(STORAGE_CLASS, None, storage_class)
    kube.create(build.storage_class(storage_class, error="the pool is full"))
    action = kube.act("Restore", disk.claim, wait=False)
    kube.until(build.claim(ns), bool)
    return disk, action


@pytest.mark.standin
def test_a_restore_that_cannot_end_is_cancelled_and_the_save_is_intact(kube, ns, own_class):
    disk, action = stuck_restore(kube, ns, own_class)
    kube.cli("cancel", "pvc/data", "-n", ns)
    assert kube.ended(action)["status"]["phase"] == "Failed"

    kube.delete(STORAGE_CLASS, None, own_class)
    kube.create(build.storage_class(own_class))
    assert restore(kube, disk.claim, "--as", "second-try") == disk.data


@pytest.mark.standin
def test_a_restore_that_cannot_end_blocks_no_expiry(sandbox, kube, ns, own_class):
    disk, action = stuck_restore(kube, ns, own_class, keepFor="10s")
    handle = custody.snapshot_handle(kube, disk.claim)
    wait_for(lambda: handle not in sandbox.stored_snapshots())
    assert kube.ended(action)["status"]["phase"] == "Failed"


def test_a_claim_that_blocked_its_owners_deletion_is_restored_under_openshifts_owner_rule(kube, ns):
    """The sandbox enforces that rule, and the operator has no right on any owner's finalizers."""
    owner = kube.create(build.deployment(ns, replicas=0))
    reference = {
        "apiVersion": "apps/v1",
        "kind": "Deployment",
        "name": "app",
        "uid": owner["metadata"]["uid"],
    }
    claim = build.claim(ns)
    claim["metadata"]["ownerReferences"] = [reference | {"controller": True, "blockOwnerDeletion": True}]
    disk = custody.filled(kube, kube.create(claim))
    custody.save(kube, disk)
    assert custody.restore(kube, disk.claim) == disk.data
    assert kube.get(claim)["metadata"]["ownerReferences"] == [reference | {"controller": True}]


@pytest.mark.parametrize("name", ["data", "look"])
def test_a_restore_takes_over_from_a_revert_that_was_pruned_before_it_had_bound(kube, ns, name):
    disk = new_disk(kube, ns)
    save(kube, disk, restoreOnRecreate=True)
    manifest = build.claim(ns)
    manifest["metadata"]["finalizers"] = [HOLD]
    with slow_binder(kube, disk):
        again = kube.create(manifest)
        kube.until(*disk.volume, lambda it: "uid" not in it["spec"]["claimRef"])
        kube.delete(again)
        catch_up(kube)
        action = kube.act("Restore", disk.claim, wait=False, restore={"name": name})
        assert kube.until(action, lambda it: it["status"]["phase"])["status"]["phase"] == "Running"
        custody.let_go(kube, again)
        kube.gone(again)

    assert kube.ended(action)["status"]["phase"] == "Succeeded"
    assert kube.read(ns, name) == disk.data
    assert "was not created" not in json.dumps(kube.record(disk.claim)), "it waited for the revert to give up"


@pytest.mark.standin
def test_a_restore_ends_though_the_content_that_it_made_is_deleted(kube, ns, own_class):
    disk, action = stuck_restore(kube, ns, own_class)
    content = kube.get(SNAPSHOT_CONTENT, None, kube.get(disk.claim)["spec"]["dataSource"]["name"])
    prune(kube, kube.until(content, lambda it: it["metadata"]["finalizers"]))

    kube.delete(STORAGE_CLASS, None, own_class)
    kube.create(build.storage_class(own_class))
    assert kube.ended(action)["status"]["phase"] == "Succeeded"
    assert kube.read(disk.claim) == disk.data


def test_a_volume_whose_erasure_may_have_begun_is_not_given_back(sandbox, kube, ns):
    disk = new_disk(kube, ns)
    save(kube, disk, SNAPSHOT_ONLY)
    record = kube.until(kube.record(disk.claim), lambda it: it["status"]["volume"]["state"] == "Gone")
    # The pass that let it go was cut off after its write, and the next one has an objection.
    cut_off = {"status": {"volume": {"state": "Releasing", "usedSinceSnapshot": True}}}
    sandbox.operator_account.patch(record, cut_off)
    kube.until(record, lambda it: it["status"]["volume"]["keptBecause"])

    assert restore(kube, disk.claim) == disk.data
