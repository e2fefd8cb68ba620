"""What a platform team needs to roll guards out: a forecast, an approver's list, and exempt previews."""

import json

import pytest

from deletionguard.api import names
from deletionguard.api.resources import CONFIG_MAP, NAMESPACE
from deletionguard.cache.stored_spec import GuardKey
from tests.faults.rig import sample
from tests.support import build, unique, wait_for
from tests.support.steps import RETAIN
from tests.support.teams import ALL_CONFIG_MAPS, APPROVAL, PREVIEW, config_maps


@pytest.fixture
def kube(platform):
    return platform.kube


def test_in_warn_the_record_the_metric_and_status_say_what_enforce_would_have_done(platform, kube, ns):
    refused, allowed = config_maps(kube, ns, 2)
    saved, _ = kube.filled_claim(ns)
    only_first = {**APPROVAL, "when": "target.metadata.name == 'settings-0'"}
    guard = kube.protect(ns, ALL_CONFIG_MAPS, saved, gates=[only_first, RETAIN], mode="Warn", count=0)
    kube.condition(guard, "Ready")
    delete = ("delete", "configmap", "settings-0", "-n", ns, "--dry-run=server")
    wait_for(lambda: "Enforce would have refused it" in kube.kubectl(*delete).stderr)

    for obj, expected in ((refused, "Refuse"), (saved, "Save"), (allowed, "Allow")):
        kube.delete(obj)
        assert kube.record(obj, "Warned")["status"]["enforceWould"] == expected
    assert "0 of 1 approvals" in kube.record(refused)["status"]["message"]
    wait_for(
        lambda: (
            sample(platform.metrics(), "warned_deletions_total", namespace=ns, enforce_would="Refuse") == 1
        )
    )
    summary = "Of 3 deletions in mode Warn, Enforce would have refused 1 and only saved 1"
    wait_for(lambda: summary in kube.cli("status", "-n", ns).stdout)


def test_an_approver_sees_what_waits_for_them_in_the_namespaces_that_they_may_read(kube):
    mine, for_others, read_only, hidden = spaces = [kube.namespace() for _ in range(4)]
    for ns in spaces:
        gate = {"name": "review", "approval": {"users": ["someone-else"]}} if ns == for_others else APPROVAL
        (settings,) = config_maps(kube, ns, 1)
        kube.protect(ns, settings, gates=[gate])
        kube.refusal(settings)
        kube.until("deletionrecord", ns, kube.record(settings)["metadata"]["name"], bool)
    approver = kube.tenant(mine, "deletionguard-approver")
    kube.grant(approver, "deletionguard-approver", for_others)
    kube.grant(approver, "view", read_only)
    assert f"only {mine} was tried" in approver.cli("status", "-A").stderr

    rules = [{"apiGroups": [""], "resources": ["namespaces"], "verbs": ["list"]}]
    role = kube.create(
        build.manifest("rbac.authorization.k8s.io/v1", "ClusterRole", None, unique("lister"), rules=rules)
    )
    kube.grant(approver, role["metadata"]["name"])
    report = json.loads(approver.cli("status", "-A", "-o", "json").stdout)
    shown = {deletion["namespace"]: deletion["youMayApprove"] for deletion in report["waiting"]}
    assert shown == {mine: True, for_others: False, read_only: False}
    assert hidden not in json.dumps(report)
    assert (
        f"approve configmap/settings-0 -n {mine}"
        in approver.cli("status", "-A").stdout.partition("WAITS FOR YOU")[2]
    )


def test_a_tenants_guard_holds_nothing_in_an_exempt_namespace_but_a_cluster_guard_does(kube):
    ns = kube.namespace(unique("preview"))
    settings, kept = config_maps(kube, ns, 2)
    guard = kube.create(build.guard(ns, ALL_CONFIG_MAPS, mode="Locked"))
    assert "exempted" in kube.condition(guard, "Ready", reason="Exempt")["message"]
    kube.delete(settings)
    only_here = {"matchLabels": {"kubernetes.io/metadata.name": ns}}
    kube.protect(None, kept, name=unique("guard"), gates=[APPROVAL], namespaceSelector=only_here)
    assert "Locked" not in kube.refusal(kept)

    kube.delete(guard)
    kube.gone(CONFIG_MAP, names.VAULT, GuardKey(ns, "guard").config_map)
    assert not json.loads(kube.cli("history", "-n", ns, "-o", "json").stdout)["guardChanges"]


def test_a_label_exempts_a_namespace_for_as_long_as_it_is_there_and_ends_lingering(kube, ns):
    held, lingering = config_maps(kube, ns, 2)
    guard = kube.protect(ns, held, mode="Locked")
    kube.delete(kube.protect(ns, lingering, name="gone", mode="Locked"))
    kube.patch(NAMESPACE, None, ns, {"metadata": {"labels": PREVIEW}})
    for obj in (held, lingering):
        kube.until(obj, lambda it: "finalizers" not in it["metadata"])
    kube.protected(guard, 0)
    kube.patch(NAMESPACE, None, ns, {"metadata": {"labels": dict.fromkeys(PREVIEW)}})
    kube.protected(guard, 1)
    assert "Locked" in kube.refusal(held)
