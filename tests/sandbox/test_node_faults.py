"""Where the node stand-in is as unforgiving as a real node."""

from pathlib import Path

import pytest

from deletionguard.api.resources import ATTACHMENT, CLAIM
from deletionguard.sandbox.control import NODE_KIND
from deletionguard.sandbox.layout import FILE_DRIVER, NODE
from deletionguard.sandbox.node.placement import tolerates
from tests.support import build, wait_for
from tests.support.cluster import pid_of
from tests.support.writer import Writer, attachments_of

TAINT = {"key": "dedicated", "value": "db", "effect": "NoSchedule"}


@pytest.mark.standin
def test_a_pod_deleted_by_force_writes_on_and_its_volume_stays_attached(kube, ns):
    claim, _ = kube.filled_claim(ns)
    writer = Writer(kube, claim)
    writer.delete_by_force()
    kube.delete(claim)
    kube.gone(claim)

    writer.still_writes()
    (attachment,) = attachments_of(kube, claim)
    assert (attachment["spec"]["nodeName"], attachment["status"]["attached"]) == (NODE, True)
    writer.finish()
    kube.gone(attachment)
    assert not Path("/proc", str(pid_of(writer.pod))).exists()


def test_a_pod_deleted_by_force_is_killed_when_its_first_grace_period_ends(kube, ns):
    claim, _ = kube.filled_claim(ns)
    writer = Writer(kube, claim)
    kube.delete(writer.pod, grace=1)
    kube.delete(writer.pod, grace=0)
    wait_for(lambda: not attachments_of(kube, claim))
    assert not Path("/proc", str(pid_of(writer.pod))).exists()


def test_a_volume_stays_attached_until_its_last_pod_has_ended(kube, ns):
    claim, _ = kube.filled_claim(ns)
    first, second = (kube.ready(kube.create(build.pod(ns, name, claims=["data"]))) for name in "ab")
    (attachment,) = attachments_of(kube, claim)
    kube.delete(first)
    kube.gone(first)
    assert kube.get(attachment)["metadata"]["uid"] == attachment["metadata"]["uid"]
    kube.delete(second)
    kube.gone(attachment)


@pytest.mark.standin
def test_a_driver_that_needs_no_attach_leaves_no_sign(kube, ns):
    files = kube.create(build.storage_class(driver=FILE_DRIVER))
    claim, _ = kube.filled_claim(ns, storageClassName=files["metadata"]["name"])
    writer = Writer(kube, claim)
    assert not attachments_of(kube, claim)
    writer.finish()


def test_under_a_stopped_kubelet_a_pod_outlives_its_grace_and_other_namespaces_go_on(sandbox, kube, ns):
    claim, _ = kube.filled_claim(ns)
    writer = Writer(kube, claim, grace=1)
    with sandbox.kubelet_stopped(ns):
        newcomer = kube.create(build.pod(ns, "newcomer"))
        writer.delete_by_force()
        elsewhere = kube.namespace()
        kube.filled_claim(elsewhere)
        later = Writer(kube, kube.get(CLAIM, elsewhere, "data"), grace=2)
        kube.delete(later.pod)
        kube.gone(later.pod)

        writer.still_writes()
        (attachment,) = attachments_of(kube, claim)
        assert kube.get(newcomer)["status"]["phase"] == "Pending"
    kube.gone(ATTACHMENT, None, attachment["metadata"]["name"])
    kube.ready(newcomer)


@pytest.mark.parametrize(
    ("toleration", "tolerated"),
    [
        ({"operator": "Exists"}, True),
        ({"key": "dedicated", "operator": "Exists"}, True),
        ({"key": "dedicated", "value": "db", "effect": "NoSchedule"}, True),
        ({"key": "dedicated"}, False),
        ({"key": "dedicated", "value": "web"}, False),
        ({"key": "other", "operator": "Exists"}, False),
        ({"operator": "Exists", "effect": "NoExecute"}, False),
    ],
)
def test_tolerations_match_as_in_kubernetes(toleration, tolerated):
    assert tolerates(toleration, TAINT) is tolerated


def test_a_pod_waits_for_a_taint_or_a_label_and_says_so(kube, ns):
    def scheduling(pod):
        (condition,) = kube.until(pod, lambda it: it["status"]["conditions"])["status"]["conditions"]
        assert (condition["type"], condition["status"]) == ("PodScheduled", "False")
        assert condition["reason"] == "Unschedulable"
        return condition["message"]

    picky = kube.create(build.pod(ns, "picky", nodeSelector={"pool": ns}))
    assert "1 node(s) didn't match Pod's node affinity/selector" in scheduling(picky)
    kube.patch(NODE_KIND, None, NODE, {"spec": {"taints": [TAINT]}})
    try:
        plain = kube.create(build.pod(ns, "plain"))
        assert scheduling(plain).startswith("0/1 nodes are available: 1 node(s) had untolerated taint")
        kube.ready(kube.create(build.pod(ns, "tolerant", tolerations=[TAINT])))
    finally:
        kube.patch(NODE_KIND, None, NODE, {"metadata": {"labels": {"pool": ns}}, "spec": {"taints": None}})
    kube.ready(plain)
    kube.ready(picky)
