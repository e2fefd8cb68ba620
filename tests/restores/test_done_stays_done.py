"""A restore that was reported as done outlasts the expiry or the purge of its save."""

from functools import partial

import pytest

from deletionguard.api.record import Restore
from deletionguard.api.resources import CLAIM, SNAPSHOT, SNAPSHOT_CONTENT, VOLUME
from deletionguard.restores import restore as plans
from deletionguard.saves import purge_report, retention, snapshots
from deletionguard.saves.steps import DONE, Delete, Patch
from tests.support import build, custody, wait_for
from tests.support.custody import name_of, objection, prune, save
from tests.support.observed import Surroundings, claim, saved_snapshot
from tests.support.steps import SNAPSHOT_ONLY, only_snapshot_left, status_of
from tests.support.values import START, act, at

PLACE = {"claim": "data", "namespace": "prod", "namespace_uid": "uid-prod", "name": "copy"}
FORMS = {"awaits a pod": {"state": "AwaitingPod"}, "as a snapshot": {"state": "Done", "as_snapshot": True}}


def restored_from_snapshot(form, *, trusted=True):
    around = Surroundings.of_save(at(days=7), saved_snapshot("a", at(days=7), trusted))
    restore = Restore(id="action", at=START, snapshot="a", **PLACE, **FORMS[form])
    around.record.status.restores.append(restore)
    offer, content = snapshots.source_addresses(around.record, restore)
    source = {"volumeSnapshotContentName": content.name}
    around.set(offer, {"metadata": {"namespace": "prod", "name": offer.name}, "spec": {"source": source}})
    return around, restore, offer


def keep(around):
    for plan in retention.plans_for(around.record):
        around.follow(plan)
    return around.record.status


@pytest.mark.parametrize("trusted", [True, False])
@pytest.mark.parametrize("end", ["expiry", "purge"])
@pytest.mark.parametrize("form", FORMS)
def test_what_a_restore_rests_on_stays_until_it_is_no_longer_needed(form, end, trusted):
    around, restore, offer = restored_from_snapshot(form, trusted=trusted)
    if end == "purge":
        around.record.status.purged = act()
    else:
        around.now = at(days=8)

    status = keep(around)
    assert status.snapshots[0].state == "Ready"
    assert "prod/copy" in status.snapshots[0].kept_because
    assert around.policy() == ("Delete" if trusted else "Retain")
    assert restore.as_snapshot or around.follow(partial(plans.check, restore=restore)).passed
    assert trusted or purge_report.progress([around.record]) is None

    restore.state = "Done"
    around.set(offer, None)
    (snapshot,) = keep(around).snapshots
    assert (snapshot.state, snapshot.kept_because, around.policy()) == ("Gone", None, "Delete")


def test_a_volume_snapshot_that_only_a_live_read_shows_keeps_its_data():
    around, _, offer = restored_from_snapshot("as a snapshot")
    there = around.objects[offer]
    around.set(offer, None)
    around.truth[offer], around.now = there, at(days=8)
    assert keep(around).snapshots[0].state == "Ready"


def test_another_volume_snapshot_of_that_name_keeps_nothing():
    around, _, offer = restored_from_snapshot("as a snapshot")
    around.change(offer, {"spec": {"source": {"volumeSnapshotContentName": "theirs"}}})
    around.now = at(days=8)
    assert keep(around).snapshots[0].state == "Gone"
    assert around.objects[offer]


def test_a_claim_that_awaits_a_pod_also_waits_for_its_class_to_be_created_again():
    around, restore, offer = restored_from_snapshot("awaits a pod")
    spec = {"storageClassName": "replaced", "dataSource": {"name": offer.name}}
    around.put(CLAIM, {"metadata": {"namespace": "prod", "name": "copy", "uid": "new"}, "spec": spec})
    verdict = around.follow(partial(plans.plan, restore=restore, labels_for_copy=dict)).verdict
    assert verdict.state == "Waiting"
    assert "StorageClass replaced" in verdict.message


def test_an_offer_is_never_removed_under_the_policy_delete():
    around, restore, _ = restored_from_snapshot("awaits a pod")
    content = snapshots.source_addresses(around.record, restore)[1]
    around.set(content, {"metadata": {"name": content.name}, "spec": {"deletionPolicy": "Delete"}})
    around.follow(lambda seen: snapshots.remove_source(seen, restore) or DONE)
    first, second, *_ = around.writes()
    assert (type(first), first.changes["spec"], type(second)) == (Patch, {"deletionPolicy": "Retain"}, Delete)


def used_by_a_pod(kube, ns, name):
    pod = kube.create(build.pod(ns, name, claims=[name]))
    kube.bound(ns, name)
    return kube.ready(pod)  # Deleted while it is being scheduled, it would count as deleted by force.


@pytest.mark.parametrize("end", ["expiry", "purge"])
def test_the_data_is_there_when_a_pod_comes_after_the_save_has_ended(sandbox, kube, ns, end):
    late = name_of(kube.create(build.storage_class(late=True)))
    claim = kube.create(build.claim(ns, storageClassName=late))
    prune(kube, used_by_a_pod(kube, ns, "data"))
    disk = custody.filled(kube, claim)
    save(kube, disk, SNAPSHOT_ONLY, keepFor="10s" if end == "expiry" else "1d")
    handle = only_snapshot_left(kube, claim)["snapshots"][0]["handle"]
    kube.cli("restore", "pvc/data", "-n", ns, "--as", "copy")
    kube.cli("restore", "pvc/data", "-n", ns, "--as-snapshot")
    content = kube.get(SNAPSHOT, ns, "data")["spec"]["source"]["volumeSnapshotContentName"]
    assert objection(kube.patch, SNAPSHOT_CONTENT, None, content, {"spec": {"deletionPolicy": "Delete"}})

    if end == "purge":
        assert f"was not erased, because claim {ns}/copy" in custody.purge(kube, claim).stdout
    status_of(kube, claim, lambda it: f"{ns}/copy was restored from it" in it["message"])
    used_by_a_pod(kube, ns, "copy")
    assert kube.read(ns, "copy") == disk.data
    status_of(kube, claim, lambda it: f"VolumeSnapshot {ns}/data, which still exists" in it["message"])
    assert kube.read(kube.create(build.claim(ns, "by-hand", from_snapshot="data"))) == disk.data

    kube.delete(SNAPSHOT, ns, "data")
    wait_for(lambda: handle not in sandbox.stored_snapshots())


@pytest.mark.parametrize("is_deleted_again", [False, True])
@pytest.mark.parametrize(
    ("made_at", "annotations", "has_the_data"),
    [
        (START, {}, True),
        (at(days=-1), {}, False),
        (at(days=1), {"pv.kubernetes.io/bound-by-controller": "yes"}, False),
    ],
)
def test_only_a_volume_that_was_made_for_the_claim_has_the_snapshots_data(
    made_at, annotations, has_the_data, is_deleted_again
):
    around, restore, offer = restored_from_snapshot("awaits a pod")
    meta = {"name": "disk", "creationTimestamp": made_at.isoformat(), "annotations": annotations}
    around.put(VOLUME, {"metadata": meta, "spec": {}})
    spec = {"volumeName": "disk", "dataSource": {"kind": SNAPSHOT.kind, "name": offer.name}}
    if is_deleted_again:
        later = around.record.model_copy(deep=True, update={"name": "later"})
        later.spec.target.name, later.spec.target.uid, later.spec.last_attempt.at = "copy", "new", at(days=2)
        later.status.restores, later.status.volume.name, later.status.volume.claim.spec = [], "disk", spec
        around.state.set_record(later.name, later)
    else:
        around.put(CLAIM, {**claim("copy", "new"), "spec": spec})

    outcome = around.follow(partial(plans.plan, restore=restore, labels_for_copy=None))
    assert ("is back" if has_the_data else "was there already") in outcome.verdict.message
