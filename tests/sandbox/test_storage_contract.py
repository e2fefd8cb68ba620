"""What the product relies on in storage. All of it holds of the stand-in and, with --csi-bin, of upstream."""

import pytest

from deletionguard.api.resources import EVENT, SNAPSHOT_CONTENT, VOLUME
from deletionguard.kube.client import ApiError
from deletionguard.sandbox.layout import DRIVER, LATE_STORAGE_CLASS, SNAPSHOT_CLASS
from tests.support import build, unique, wait_for

HOLD = "example.com/hold"
AS_SOURCE = "snapshot.storage.kubernetes.io/pvc-as-source-protection"
RECLAIMS = "external-provisioner.volume.kubernetes.io/finalizer"


def finalizers(obj):
    return obj["metadata"].get("finalizers", [])


def ready(kube, snapshot):
    return kube.until(snapshot, lambda it: it["status"]["readyToUse"])


def failed(kube, snapshot):
    return kube.until(snapshot, lambda it: it["status"]["error"])["status"]


def take(kube, ns, name="snap", of="data"):
    """A ready snapshot, and its content."""
    snapshot = ready(kube, kube.create(build.snapshot(ns, name, of=of)))
    content = snapshot["status"]["boundVolumeSnapshotContentName"]
    return snapshot, kube.until(SNAPSHOT_CONTENT, None, content, finalizers)


def pre_provision(kube, ns, handle, policy="Retain"):
    spec = {
        "driver": DRIVER,
        "deletionPolicy": policy,
        "source": {"snapshotHandle": handle},
        "volumeSnapshotRef": {"namespace": ns, "name": "import"},
    }
    kind = SNAPSHOT_CONTENT
    return kube.create(build.manifest(kind.api_version, kind.kind, None, unique("import"), spec=spec))


def import_snapshot(kube, ns, handle, policy="Retain"):
    content = pre_provision(kube, ns, handle, policy)
    return kube.create(build.snapshot(ns, "import", content=content["metadata"]["name"]))


def provisioning_failure(kube, claim):
    fields = f"involvedObject.uid={claim['metadata']['uid']},reason=ProvisioningFailed"
    return wait_for(lambda: kube.list(EVENT, fields=fields))[0]["message"]


def volume_of(kube, claim):
    return kube.get(VOLUME, None, claim["spec"]["volumeName"])


def let_storage_catch_up(kube, ns):
    """Proves that the controllers have gone round since, so that an absence means something."""
    claim, _ = kube.filled_claim(ns, unique("later"))
    handle, (snapshot, _) = kube.handle(claim), take(kube, ns, unique("later"), claim["metadata"]["name"])
    kube.delete(snapshot)
    kube.gone(snapshot)
    kube.delete(claim)
    wait_for(lambda: handle not in kube.sandbox.stored_volumes())


def test_a_snapshot_restores_the_bytes_of_its_moment(kube, ns):
    claim, data = kube.filled_claim(ns)
    snapshot, _ = take(kube, ns)
    kube.fill(claim)
    assert snapshot["spec"]["volumeSnapshotClassName"] == SNAPSHOT_CLASS
    assert snapshot["status"]["restoreSize"] == build.SIZE
    assert kube.read(kube.create(build.claim(ns, "copy", from_snapshot="snap"))) == data
    kube.until(claim, lambda it: AS_SOURCE not in finalizers(it))


def test_deleting_a_claim_and_a_snapshot_frees_their_storage(sandbox, kube, ns):
    claim, _ = kube.filled_claim(ns)
    handle, volume, (snapshot, content) = kube.handle(claim), volume_of(kube, claim), take(kube, ns)
    assert handle in sandbox.stored_volumes()
    assert content["status"]["snapshotHandle"] in sandbox.stored_snapshots()
    for obj in (snapshot, claim):
        kube.delete(obj)
    for obj in (snapshot, content, claim, volume):
        kube.gone(obj)
    assert handle not in sandbox.stored_volumes()
    assert content["status"]["snapshotHandle"] not in sandbox.stored_snapshots()


def test_a_terminating_claim_cannot_be_snapshotted(kube, ns):
    claim, _ = kube.filled_claim(ns)
    kube.patch(claim, {"metadata": {"finalizers": [HOLD]}})
    kube.delete(claim)
    kube.until(claim, lambda it: finalizers(it) == [HOLD])
    status = failed(kube, kube.create(build.snapshot(ns, of="data")))
    assert status["readyToUse"] is False
    assert "cannot add finalizer on claim because it is being deleted" in status["error"]["message"]


def test_a_missing_class_gives_an_error_and_no_readiness_until_it_is_made(kube, ns):
    kube.filled_claim(ns)
    name = unique("late")
    snapshot = kube.create(build.snapshot(ns, of="data", snapshot_class=name))
    status = failed(kube, snapshot)
    assert name in status["error"]["message"]
    assert "readyToUse" not in status
    kube.create(build.snapshot_class(name))
    assert "error" not in ready(kube, snapshot)["status"]


def test_a_failed_snapshot_holds_its_claim_until_it_is_deleted(kube, ns):
    claim = kube.create(build.claim(ns, storageClassName=LATE_STORAGE_CLASS))
    snapshot = kube.create(build.snapshot(ns, of="data", snapshot_class=SNAPSHOT_CLASS))
    kube.until(snapshot, lambda it: "not yet bound" in it["status"]["error"]["message"])
    kube.delete(claim)
    kube.until(claim, lambda it: finalizers(it) == [AS_SOURCE])
    kube.delete(snapshot)
    kube.gone(claim)


def test_a_retained_content_restores_in_another_namespace_and_can_be_erased_from_there(sandbox, kube, ns):
    _, data = kube.filled_claim(ns)
    snapshot, content = take(kube, ns)
    handle, elsewhere = content["status"]["snapshotHandle"], kube.namespace()
    kube.patch(content, {"spec": {"deletionPolicy": "Retain"}})
    let_storage_catch_up(kube, ns)
    for obj in (snapshot, content):
        kube.delete(obj)
        kube.gone(obj)
    imported = ready(kube, import_snapshot(kube, elsewhere, handle, "Delete"))
    assert kube.read(kube.create(build.claim(elsewhere, from_snapshot="import"))) == data
    kube.delete(imported)
    wait_for(lambda: handle not in sandbox.stored_snapshots())


def test_a_content_that_was_never_bound_leaks_its_snapshot(sandbox, kube, ns):
    kube.filled_claim(ns)
    handle = take(kube, ns)[1]["status"]["snapshotHandle"]
    content = ready(kube, pre_provision(kube, ns, handle, "Delete"))
    kube.delete(content)
    assert kube.get(content) is None
    let_storage_catch_up(kube, ns)
    assert handle in sandbox.stored_snapshots()


def test_a_bound_content_stays_until_it_is_marked_as_being_deleted(sandbox, kube, ns):
    kube.filled_claim(ns)
    _, content = take(kube, ns)
    kube.delete(content)
    let_storage_catch_up(kube, ns)
    assert kube.get(content)["metadata"]["uid"] == content["metadata"]["uid"]
    assert content["status"]["snapshotHandle"] in sandbox.stored_snapshots()
    mark = {"snapshot.storage.kubernetes.io/volumesnapshot-being-deleted": "yes"}
    kube.patch(content, {"metadata": {"annotations": mark}})
    kube.gone(content)
    assert content["status"]["snapshotHandle"] not in sandbox.stored_snapshots()


def test_an_unknown_snapshot_handle_is_never_ready(kube, ns):
    assert failed(kube, import_snapshot(kube, ns, "no-such-handle"))["readyToUse"] is False


def test_a_content_meant_for_another_snapshot_is_refused(kube, ns):
    content = pre_provision(kube, "elsewhere", "any")
    status = failed(kube, kube.create(build.snapshot(ns, "import", content=content["metadata"]["name"])))
    assert "bound to a different snapshot" in status["error"]["message"]


def test_a_request_smaller_than_its_snapshot_stays_pending_and_holds_the_snapshot(kube, ns):
    kube.filled_claim(ns, size="2Mi")
    snapshot, _ = take(kube, ns)
    small = kube.create(build.claim(ns, "small", size="1Mi", from_snapshot="snap"))
    assert "less than the size" in provisioning_failure(kube, small)
    kube.delete(snapshot)
    let_storage_catch_up(kube, ns)
    assert kube.get(small)["status"]["phase"] == "Pending"
    assert kube.get(snapshot)
    kube.delete(small)
    kube.gone(snapshot)


def test_a_claim_may_come_before_its_snapshot(kube, ns):
    _, data = kube.filled_claim(ns)
    early = kube.create(build.claim(ns, "early", from_snapshot="snap"))
    assert "not found" in provisioning_failure(kube, early)
    take(kube, ns)
    kube.patch(early, {"metadata": {"annotations": {"touched": "yes"}}})
    assert kube.read(early) == data


def test_a_volume_deleted_on_retain_leaks_until_it_is_made_again(sandbox, kube, ns):
    claim, _ = kube.filled_claim(ns)
    handle, volume = kube.handle(claim), volume_of(kube, claim)
    kube.patch(volume, {"spec": {"persistentVolumeReclaimPolicy": "Retain"}})
    kube.until(volume, lambda it: RECLAIMS not in finalizers(it))
    for obj in (claim, volume):
        kube.delete(obj)
        kube.gone(obj)
    let_storage_catch_up(kube, ns)
    assert handle in sandbox.stored_volumes()
    meta = {key: volume["metadata"][key] for key in ("name", "annotations")}
    kube.gone(kube.create({**volume, "metadata": meta, "status": {}}))
    assert handle not in sandbox.stored_volumes()


def test_a_finalizer_on_a_volume_does_not_save_its_bytes(sandbox, kube, ns):
    claim, _ = kube.filled_claim(ns)
    handle, volume = kube.handle(claim), volume_of(kube, claim)
    kube.add_finalizer(volume, HOLD)
    kube.delete(claim)
    wait_for(lambda: handle not in sandbox.stored_volumes())
    kube.until(volume, lambda it: finalizers(it) == [HOLD])


def test_a_late_binding_claim_is_filled_for_its_first_pod(kube, ns):
    _, data = kube.filled_claim(ns)
    take(kube, ns)
    late = kube.create(build.claim(ns, "late", from_snapshot="snap", storageClassName=LATE_STORAGE_CLASS))
    let_storage_catch_up(kube, ns)
    assert kube.get(late)["status"]["phase"] == "Pending"
    kube.ready(kube.create(build.pod(ns, claims=["late"])))
    assert kube.read(late) == data


def test_a_snapshot_has_exactly_one_source_for_life(kube, ns):
    snapshot = kube.create(build.snapshot(ns, of="data"))
    for source in ({"persistentVolumeClaimName": "other"}, {"volumeSnapshotContentName": "second"}):
        with pytest.raises(ApiError) as refused:
            kube.patch(snapshot, {"spec": {"source": source}})
        assert refused.value.status == 422
