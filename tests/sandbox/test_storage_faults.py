"""The ways in which the storage stand-in can be made to misbehave."""

import pytest

from deletionguard.api.resources import EVENT
from tests.support import build, wait_for

pytestmark = pytest.mark.standin


def snapshot_with(kube, ns, **faults):
    snapshot_class = kube.create(build.snapshot_class(**faults))
    name = snapshot_class["metadata"]["name"]
    return kube.create(build.snapshot(ns, of="data", snapshot_class=name)), snapshot_class


def handle_when_ready(kube, snapshot):
    status = kube.until(snapshot, lambda it: it["status"]["readyToUse"])["status"]
    return kube.get("vsc", None, status["boundVolumeSnapshotContentName"])["status"]["snapshotHandle"]


def test_a_driver_error_shows_until_the_class_is_mended(kube, ns):
    kube.filled_claim(ns)
    snapshot, snapshot_class = snapshot_with(kube, ns, error="quota exceeded")
    status = kube.until(snapshot, lambda it: "quota exceeded" in it["status"]["error"]["message"])["status"]
    assert status["readyToUse"] is False
    kube.patch(snapshot_class, {"parameters": None})
    assert "error" not in kube.until(snapshot, lambda it: it["status"]["readyToUse"])["status"]


def test_a_slow_snapshot_is_cut_at_once_and_ready_later(kube, ns):
    claim, data = kube.filled_claim(ns)
    snapshot, snapshot_class = snapshot_with(kube, ns, delaySeconds=3600)
    assert kube.until(snapshot, lambda it: it["status"]["creationTime"])["status"]["readyToUse"] is False
    kube.fill(claim)
    kube.patch(snapshot_class, {"parameters": {"delaySeconds": "0.5"}})
    handle_when_ready(kube, snapshot)
    assert kube.read(kube.create(build.claim(ns, "copy", from_snapshot="snap"))) == data


def test_a_snapshot_can_die_with_its_volume_and_still_look_ready(sandbox, kube, ns):
    claim, _ = kube.filled_claim(ns)
    snapshot, _ = snapshot_with(kube, ns, diesWithVolume=True)
    handle = handle_when_ready(kube, snapshot)
    assert handle in sandbox.stored_snapshots()
    kube.delete(claim)
    wait_for(lambda: handle not in sandbox.stored_snapshots())
    assert kube.get(snapshot)["status"]["readyToUse"] is True


def test_a_volume_can_refuse_to_go_while_it_has_snapshots(sandbox, kube, ns):
    clingy = kube.create(build.storage_class(refuseDeleteWithSnapshots=True))
    claim, _ = kube.filled_claim(ns, storageClassName=clingy["metadata"]["name"])
    handle, (snapshot, _) = kube.handle(claim), snapshot_with(kube, ns)
    handle_when_ready(kube, snapshot)
    kube.delete(claim)
    fields = f"involvedObject.name={claim['spec']['volumeName']},reason=VolumeFailedDelete"
    wait_for(lambda: kube.list(EVENT, fields=fields))
    assert handle in sandbox.stored_volumes()
    kube.delete(snapshot)
    wait_for(lambda: handle not in sandbox.stored_volumes())
