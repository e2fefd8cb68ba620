"""`release`, with the operator stopped."""

import pytest

from deletionguard.api import names
from deletionguard.api.resources import NAMESPACE, RECORD, VOLUME
from deletionguard.kube.client import ApiError
from deletionguard.plugin.errors import Code
from tests.plugin.steps import APPROVAL, EVERY_TENANT_ROLE, as_json, fails, let_the_operator_guard
from tests.support import build, wait_for

WHY = ("--reason", "the operator is gone")


@pytest.fixture(scope="module")
def outage(sandbox):
    """Stopping the operator takes a while, so each test's objects are guarded beforehand."""
    kube, scenes = sandbox.kube, {}
    for scene in ("live", "terminating", "moving", "namespace"):
        ns = kube.namespace()
        claim, data = kube.filled_claim(ns)
        pod = None
        kube.protect(ns, claim)
        kube.until(VOLUME, None, claim["spec"]["volumeName"], _is_marked)
        kube.until(NAMESPACE, None, ns, _is_marked)
        if scene in ("terminating", "moving"):
            pod = kube.ready(kube.create(build.pod(ns, claims=["data"])))
            kube.delete(claim)
            kube.until(RECORD, ns, kube.record(claim, "Saving")["metadata"]["name"], bool)
        scenes[scene] = ns, claim, data, pod
    crd = kube.define(build.crd())
    let_the_operator_guard(kube, crd)
    widget = kube.create(build.instance(crd, ns := kube.namespace()))
    kube.protect(ns, widget, gates=[APPROVAL])
    scenes["crd"] = kube.until(crd, _is_marked), widget
    with sandbox.operator_stopped():
        yield scenes


def _is_marked(obj):
    return names.MARKER_FINALIZER in obj["metadata"]["finalizers"]


def _volume(kube, claim):
    return kube.get(VOLUME, None, claim["spec"]["volumeName"])


def _handle(kube, claim):
    return _volume(kube, claim)["spec"]["csi"]["volumeHandle"]


def test_a_finalizer_that_outlives_its_operator_is_released_and_no_other(kube, outage):
    ns, claim, data, _ = outage["live"]
    kube.add_finalizer(claim, "example.com/theirs")
    tenant = kube.tenant(ns, "admin")
    assert "release pvc/data" in fails(tenant, Code.FAILED, "delete", "pvc/data")
    assert "`override`" in fails(tenant, Code.FORBIDDEN, "release", "pvc/data", *WHY, "--yes")
    kube.grant(tenant, "deletionguard-overrider", ns)

    tenant.cli("release", "pvc/data", *WHY, "--yes")

    meta = kube.get(claim)["metadata"]
    assert meta["finalizers"] == ["kubernetes.io/pvc-protection", "example.com/theirs"]
    assert meta["annotations"] == claim["metadata"]["annotations"]
    assert kube.read(claim) == data
    kube.patch(claim, {"metadata": {"finalizers": ["kubernetes.io/pvc-protection"]}})
    kube.delete(claim)
    kube.gone(claim)


def test_the_volume_of_a_terminating_claim_outlives_its_release(kube, outage):
    ns, claim, data, pod = outage["terminating"]
    file = kube.files(claim) / "payload"
    kube.delete(pod)

    released = as_json(kube, "release", "pvc/data", "-n", ns, *WHY, "--yes")

    kube.gone(claim)
    volume = kube.until(_volume(kube, claim), lambda it: it["status"]["phase"] == "Released")
    assert volume["spec"]["persistentVolumeReclaimPolicy"] == "Retain"
    assert released["keptVolumes"] == [volume["metadata"]["name"]]
    assert file.read_bytes() == data


def test_a_tenant_cannot_release_a_claim_whose_volume_would_be_erased(kube, sandbox, outage):
    ns, claim, data, pod = outage["moving"]
    kube.delete(pod)
    tenant = kube.tenant(ns, *EVERY_TENANT_ROLE)
    assert "would be erased" in fails(tenant, Code.FAILED, "release", "pvc/data", *WHY, "--yes")
    # The operator's last write before it died: the intent to move, with the volume still on policy Delete.
    saved = {"name": "data", "uid": claim["metadata"]["uid"], "spec": claim["spec"]}
    volume = {
        "name": claim["spec"]["volumeName"],
        "claim": saved,
        "state": "Moving",
        "reclaimPolicy": "Delete",
    }
    for place in (names.VAULT, ns):
        name = kube.record(claim)["metadata"]["name"]
        sandbox.operator_account.patch(RECORD, place, name, {"status": {"volume": volume}})

    assert "would be erased" in fails(tenant, Code.FAILED, "release", "--all", "-n", ns, *WHY, "--yes")
    assert "deletionguard.io/guard" in kube.get(claim)["metadata"]["finalizers"]
    assert kube.read(claim) == data

    kube.patch(_volume(kube, claim), {"spec": {"persistentVolumeReclaimPolicy": "Retain"}})
    sandbox.operator_account.patch(RECORD, ns, name, {"status": {"volume": {"state": "Parked"}}})
    tenant.cli("release", "pvc/data", *WHY, "--yes")
    kube.gone(claim)


def test_a_namespace_is_released_with_its_contents_and_nothing_else(kube, sandbox, outage):
    ns, claim, _, _ = outage["namespace"]
    handle = _handle(kube, claim)
    with pytest.raises(ApiError):
        kube.delete(NAMESPACE, None, ns)

    released = as_json(kube, "release", f"ns/{ns}", *WHY, "--yes")["released"]

    assert released == [f"pvc/data in {ns}", f"pv/{claim['spec']['volumeName']}", f"namespace/{ns}"]
    kube.delete(NAMESPACE, None, ns)
    kube.gone(NAMESPACE, None, ns)
    wait_for(lambda: handle not in sandbox.stored_volumes() and not _volume(kube, claim))


def test_a_crd_is_released_with_its_instances(kube, outage):
    crd, widget = outage["crd"]

    kube.cli("release", "crd", crd["metadata"]["name"], *WHY, "--yes")

    assert "finalizers" not in kube.get(widget)["metadata"]
    kube.delete(crd)
    kube.gone(crd)
