"""Sync tools and administrators go on handling a volume after it is parked."""

import pytest

from deletionguard.api import names
from deletionguard.api.base import stamp
from deletionguard.api.resources import CLAIM, MUTATING_WEBHOOKS
from deletionguard.cache.times import utc_now
from tests.audit.clusters import chart
from tests.support import build, custody, wait_for
from tests.support.custody import catch_up, new_disk, objection, restore, save, sync
from tests.support.steps import (
    RETAIN,
    failed,
    gate_of,
    only_snapshot_left,
    restored,
    snapshot_with,
    status_of,
)

pytestmark = pytest.mark.usefixtures("consistent_status")

VERBS = {
    "client-side apply": ("apply",),
    "server-side apply": ("apply", "--server-side", "--force-conflicts"),
    "replace": ("replace",),
}
CLEAR = {"spec": {"claimRef": None}}
ERASE = {"spec": {"persistentVolumeReclaimPolicy": "Delete", "claimRef": {"uid": "of-no-claim"}}}


def saved_static_volume(kube, ns, name="data", *, verb=("apply",), **spec):
    volume, claim = custody.static_volume(kube, ns, name)
    sync(kube, volume, claim, verb=verb)
    disk = custody.filled(kube, claim)
    save(kube, disk, **spec)
    return disk, volume, claim


@pytest.mark.parametrize("way", VERBS)
def test_a_static_volume_that_is_applied_again_keeps_its_save(kube, ns, way):
    first = ("create",) if way == "replace" else VERBS[way]
    disk, volume, _ = saved_static_volume(kube, ns, verb=first)
    for _ in range(2):
        sync(kube, volume, verb=VERBS[way])
    catch_up(kube)
    assert disk.is_intact()
    assert restore(kube, disk.claim) == disk.data


def test_a_static_volume_that_was_replaced_while_in_use_is_saved(kube, ns):
    volume, claim = custody.static_volume(kube, ns)
    sync(kube, volume, claim, verb=("create",))
    disk = custody.filled(kube, claim)
    sync(kube, volume, verb=VERBS["replace"])
    custody.wake_binder(kube, claim)
    kube.until(claim, lambda it: it["status"]["phase"] == "Lost")
    save(kube, disk)
    assert restore(kube, disk.claim) == disk.data


def test_a_static_volume_that_is_applied_again_while_it_is_lent_keeps_its_save(kube, ns):
    disk, volume, _ = saved_static_volume(kube, ns)
    assert restore(kube, disk.claim, "--as", "look") == disk.data
    sync(kube, volume, verb=VERBS["server-side apply"])
    catch_up(kube)
    assert disk.is_intact()
    custody.prune(kube, kube.get(build.claim(ns, "look")))
    assert restore(kube, disk.claim) == disk.data


def test_a_revert_of_a_static_volume_and_its_pre_bound_claim_brings_the_data_back(kube, ns):
    disk, volume, claim = saved_static_volume(kube, ns, restoreOnRecreate=True)
    sync(kube, volume, claim)
    catch_up(kube)
    assert disk.is_intact()
    assert kube.read(claim) == disk.data
    sync(kube, volume, claim)


def test_a_chart_with_a_static_volume_is_uninstalled_and_installed_as_with_no_guard(kube, ns, tmp_path):
    volume, claim = custody.static_volume(kube, ns, policy="Retain")
    del volume["spec"]["claimRef"]
    folder = chart(tmp_path, {"templates/volume.yaml": volume, "templates/claim.yaml": claim})
    kube.helm("install", "db", folder, "-n", ns)
    disk = custody.filled(kube, claim)
    kube.protect(ns, claim, gates=[RETAIN])

    kube.helm("uninstall", "db", "-n", ns, "--wait", "--timeout", custody.patience())
    kube.helm("install", "db", folder, "-n", ns)
    assert kube.read(claim) == disk.data
    custody.purge(kube, claim, check=False)
    assert kube.read(claim) == disk.data


@pytest.mark.parametrize("gate", [RETAIN, build.SNAPSHOT_GATE], ids=["retainVolume", "snapshot"])
def test_a_volume_that_was_deleted_before_its_claim_comes_back(kube, ns, gate):
    disk = new_disk(kube, ns)
    kube.protect(ns, disk.claim, gates=[gate], restoreOnRecreate=True)
    kube.delete(*disk.volume)
    custody.prune(kube, disk.claim)
    assert kube.read(kube.create(build.claim(ns))) == disk.data


@pytest.mark.standin
def test_a_save_ends_though_the_uid_of_its_vault_claim_was_cleared(kube, ns):
    held_up = kube.create(build.snapshot_class(error="not yet"))
    disk = new_disk(kube, ns)
    kube.protect(ns, disk.claim, gates=[snapshot_with(held_up)])
    kube.delete(disk.claim)
    in_vault = kube.bound(names.VAULT, custody.name_of(kube.record(disk.claim)))
    with kube.sandbox.operator_stopped():
        kube.patch(*disk.volume, {"spec": {"claimRef": {"uid": None}}})
        custody.wake_binder(kube, in_vault)
        kube.until(in_vault, lambda it: it["status"]["phase"] == "Lost")
    kube.patch(held_up, {"parameters": None})
    kube.gone(disk.claim)
    assert restore(kube, disk.claim) == disk.data


def test_a_clean_up_of_unused_volumes_loses_no_save(kube, ns):
    disk = new_disk(kube, ns)
    save(kube, disk)
    objection(kube.patch, *disk.volume, ERASE)
    objection(kube.delete, *disk.volume)
    catch_up(kube)
    assert disk.is_intact()
    assert restore(kube, disk.claim) == disk.data


@pytest.mark.parametrize("by_name", [False, True], ids=["a plain claim", "a claim that names the volume"])
def test_no_other_tenant_gets_a_volume_whose_claim_ref_was_cleared(kube, ns, own_class, by_name):
    disk, theirs = new_disk(kube, ns, storageClassName=own_class), kube.namespace()
    tenant = kube.tenant(theirs, "edit")
    save(kube, disk)
    objection(kube.patch, *disk.volume, CLEAR)
    named = {"volumeName": disk.claim["spec"]["volumeName"]} if by_name else {}
    claim = build.claim(theirs, storageClassName=own_class, **named)
    refused = objection(tenant.create, claim)

    catch_up(kube)
    if not by_name:
        assert kube.read(claim) is None
    elif not refused:
        custody.wake_binder(kube, claim)
        catch_up(kube)
        assert kube.get(claim)["status"]["phase"] == "Pending"
    assert restore(kube, disk.claim) == disk.data


def test_a_volume_promised_to_a_claim_that_never_comes_is_still_saved(kube, ns):
    disk = new_disk(kube, ns)
    save(kube, disk)
    objection(
        kube.patch, *disk.volume, {"spec": {"claimRef": {"namespace": ns, "name": "typo", "uid": None}}}
    )
    catch_up(kube)
    assert restore(kube, disk.claim) == disk.data


@pytest.mark.parametrize("first", ["claim", "volume"])
def test_a_volume_is_handed_to_another_claim_or_the_refusal_names_the_command(kube, ns, first):
    disk = new_disk(kube, ns)
    save(kube, disk)
    claim = build.claim(ns, "by-hand", volumeName=disk.claim["spec"]["volumeName"])
    pointed = {"spec": {"claimRef": {"namespace": ns, "name": "by-hand", "uid": None}}}
    writes = [(kube.create, claim), (kube.patch, *disk.volume, pointed)]
    refusals = [objection(*write) for write in (writes if first == "claim" else reversed(writes))]
    if refusal := next(filter(None, refusals), None):
        assert "deletionguard restore" in refusal
        assert restore(kube, disk.claim, "--as", "by-command") == disk.data
        return

    custody.wake_binder(kube, claim)
    assert kube.read(claim) == disk.data
    custody.purge(kube, disk.claim, check=False)
    assert kube.read(claim) == disk.data


def test_with_the_operator_down_a_write_that_would_erase_or_expose_a_save_is_refused(
    sandbox, kube, ns, own_class
):
    applied, volume, _ = saved_static_volume(kube, ns, "applied")
    cleared, erased = (new_disk(kube, ns, name, storageClassName=own_class) for name in ("cleared", "erased"))
    for disk in (cleared, erased):
        save(kube, disk)
    unguarded = new_disk(kube, ns, "unguarded")
    created, absent, _ = saved_static_volume(kube, ns, "created")
    custody.prune(kube, kube.get(absent))
    wait_for(lambda: custody.name_of(absent) in str(kube.get(MUTATING_WEBHOOKS, None, names.OPERATOR)))

    with sandbox.operator_stopped():
        refused = {
            way: sync(kube, volume, verb=verb, check=False).returncode != 0 for way, verb in VERBS.items()
        }
        refused["clear"] = bool(objection(kube.patch, *cleared.volume, CLEAR))
        refused["erase"] = bool(objection(kube.patch, *erased.volume, ERASE))
        refused["create"] = bool(objection(kube.create, absent))
        kube.create(custody.static_volume(kube, ns, "another")[0])
        kube.patch(*unguarded.volume, {"spec": {"persistentVolumeReclaimPolicy": "Retain"}})
    assert all(refused.values()), refused
    for disk in (applied, cleared, erased, created):
        assert restore(kube, disk.claim) == disk.data


@pytest.mark.standin
def test_a_snapshot_is_taken_again_if_its_claim_in_the_vault_is_deleted_and_lost(kube, ns):
    """The unready snapshot holds that claim, and cannot become ready without it."""
    faulty = kube.create(build.snapshot_class(**build.class_secret("snapshotter", ns, "${unknown}")))
    disk = new_disk(kube, ns)
    kube.protect(ns, disk.claim, gates=[snapshot_with(faulty)])
    kube.delete(disk.claim)
    gate_of(kube, disk.claim, "Waiting", "SnapshotError")
    in_vault = kube.get(CLAIM, names.VAULT, custody.name_of(kube.record(disk.claim)))
    kube.delete(in_vault)
    kube.patch(*disk.volume, {"spec": {"claimRef": {"uid": None}}})
    kube.patch(faulty, {"parameters": None})

    kube.gone(disk.claim)
    assert "SnapshotAbandoned" in [entry["reason"] for entry in kube.record(disk.claim)["status"]["log"]]
    assert restored(kube, disk.claim) == disk.data


def test_a_purge_does_not_take_a_volume_that_has_lost_our_label_for_erased(kube, ns):
    disk = new_disk(kube, ns)
    volume = kube.get(*disk.volume)
    kube.add_finalizer(volume, custody.HOLD)
    save(kube, disk)
    purge = kube.act("Purge", disk.claim, wait=False)
    status_of(kube, disk.claim, lambda it: it["volume"]["state"] == "Reclaiming")
    kube.patch(volume, {"metadata": {"labels": None}})
    catch_up(kube)
    assert kube.get(purge)["status"]["phase"] == "Running"

    kube.until(volume, lambda it: it["metadata"]["finalizers"] == [custody.HOLD])
    kube.patch(volume, {"metadata": {"finalizers": None}})
    assert kube.ended(purge)["status"]["phase"] == "Succeeded"
    assert disk.is_erased()


def test_a_static_volume_that_is_created_again_is_never_stored_under_the_policy_delete(kube, ns):
    """A claim could bind it and go before the operator has seen it."""
    volume, claim = custody.static_volume(kube, ns)
    sync(kube, volume, claim)
    disk = custody.filled(kube, claim)
    save(kube, disk)
    custody.prune(kube, kube.get(volume))

    stored = kube.create(volume)
    assert stored["spec"]["persistentVolumeReclaimPolicy"] == "Retain"
    assert names.SAVED_ANNOTATION in stored["metadata"]["annotations"]
    assert restore(kube, disk.claim) == disk.data
    assert kube.get(volume)["spec"]["persistentVolumeReclaimPolicy"] == "Delete"


def test_a_disk_does_not_leak_if_its_volume_goes_with_a_claim_that_was_never_given_it(sandbox, kube, ns):
    volume, claim = custody.static_volume(kube, ns)
    kube.create(volume)
    disk = custody.filled(kube, kube.bound(kube.create(claim)))
    custody.prune(kube, save(kube, disk, {"name": "final", "snapshot": {}}, lingerFor="0s"))
    catch_up(kube)
    claim["metadata"] |= {"name": "passing", "finalizers": [custody.HOLD]}
    passing = kube.create(claim)
    kube.delete(passing)
    ref = {"name": "passing", "namespace": ns, "uid": passing["metadata"]["uid"]}
    kube.patch(volume, {"spec": {"claimRef": ref}})
    custody.wake_binder(kube, passing)
    kube.until(kube.record(disk.claim), lambda it: it["status"]["volume"]["returnedTo"])
    kube.delete(volume)
    kube.until(volume, lambda it: it["metadata"]["finalizers"] == ["kubernetes.io/pv-protection"])
    with sandbox.operator_stopped():  # So that it does not see the volume without its claim.
        custody.let_go(kube, passing)
        kube.gone(volume)

    custody.purge(kube, disk.claim)
    assert disk.is_erased()


@pytest.mark.standin
def test_nothing_new_is_put_on_a_directory_that_is_still_being_erased(kube, ns):
    working = build.storage_class(subDir="${pvc.metadata.namespace}/${pvc.metadata.name}")
    slow = kube.create({**working, "parameters": {**working["parameters"], "deleteError": "busy"}})
    disk = new_disk(kube, ns, storageClassName=custody.name_of(slow))
    twin, _ = custody.static_volume(kube, ns, "twin")
    twin["spec"]["csi"]["volumeAttributes"] = kube.get(*disk.volume)["spec"]["csi"]["volumeAttributes"]
    save(kube, disk)
    purge = kube.act("Purge", disk.claim, wait=False)
    status_of(kube, disk.claim, lambda it: it["volume"]["state"] == "Reclaiming")

    again = build.claim(ns, storageClassName=custody.name_of(slow))
    assert "still erasing" in objection(kube.create, again)
    assert "still erasing" in objection(kube.create, twin)
    new_disk(kube, ns, "other", storageClassName=custody.name_of(slow))
    kube.delete(slow)
    kube.create(working)
    kube.ended(purge)
    assert custody.filled(kube, kube.create(again)).is_intact()


def test_a_static_volume_keeps_its_save_through_a_second_restore_under_another_name(kube, ns):
    disk, volume, _ = saved_static_volume(kube, ns)
    restore(kube, disk.claim, "--as", "look")
    custody.prune(kube, look := kube.bound(ns, "look"))
    assert restore(kube, look) == disk.data
    assert kube.get(volume)["spec"]["persistentVolumeReclaimPolicy"] == "Retain"
    sync(kube, volume, verb=VERBS["server-side apply"])
    assert kube.get(volume)["spec"]["persistentVolumeReclaimPolicy"] == "Retain"


@pytest.mark.standin
def test_an_older_volume_whose_uid_was_cleared_does_not_take_the_place_of_a_newer_snapshot(kube, ns):
    older = new_disk(kube, ns)
    guard = kube.protect(ns, build.selecting(), gates=[RETAIN])
    custody.prune(kube, older.claim)
    snapshot_only = {"name": "final", "snapshot": {"keepVolumeFor": "0s"}}
    kube.protected(kube.patch(guard, {"spec": {"gates": [snapshot_only]}}), 0)
    newer = kube.bound(kube.create(build.claim(ns, annotations={names.RESTORE_FROM: "none"})))
    data = kube.fill(newer)
    custody.prune(kube, newer)
    only_snapshot_left(kube, newer)

    kube.patch(*older.volume, {"spec": {"claimRef": {"uid": None}}})
    kube.until(*older.volume, lambda it: it["spec"]["claimRef"].get("uid"))
    assert kube.read(kube.create(build.claim(ns))) == data
    assert older.is_intact()


@pytest.mark.standin
def test_a_restore_whose_claim_binds_another_volume_does_not_say_that_the_data_is_back(kube, ns):
    disk, other = new_disk(kube, ns), new_disk(kube, ns, "other")
    save(kube, disk, {"name": "final", "snapshot": {"keepVolumeFor": "0s"}})
    only_snapshot_left(kube, disk.claim)
    kube.patch(*other.volume, {"spec": {"persistentVolumeReclaimPolicy": "Retain"}})
    custody.prune(kube, other.claim)
    kube.patch(*other.volume, {"spec": {"claimRef": {"name": "data", "uid": None}}})
    made = kube.until(*other.volume, lambda it: it["status"]["phase"] == "Available")
    wait_for(lambda: stamp(utc_now()) > made["metadata"]["creationTimestamp"])

    assert "was there already" in failed(kube.act("Restore", disk.claim))
    assert restore(kube, disk.claim, "--as", "copy") == disk.data
