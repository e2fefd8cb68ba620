"""The brake lets the first few deletions through, and stops the rest until someone resumes it."""

import pytest

from deletionguard.api import names
from deletionguard.api.resources import CONFIG_MAP, NAMESPACE
from tests.support import build, unique
from tests.support.custody import objection
from tests.support.steps import RETAIN
from tests.support.teams import ALL_CONFIG_MAPS, brake, config_maps


def test_it_stops_the_deletion_that_is_one_too_many_and_stays_on_until_an_approver_resumes(kube, ns):
    first, second, third, fourth, fifth = config_maps(kube, ns, 5)
    guard = kube.protect(ns, ALL_CONFIG_MAPS, gates=[brake(2)], count=5)
    editor, approver = kube.tenant(ns, "edit"), kube.tenant(ns, "deletionguard-approver")
    for _ in range(3):
        editor.delete(fifth, dry_run=True)
    editor.delete(first)
    editor.delete(second)
    assert "one more turns the brake on" in editor.refusal(third, dry_run=True)
    assert "brake" not in kube.get(guard)["status"]

    assert f"kubectl deletionguard resume guard -n {ns}" in editor.refusal(third)
    assert editor.name in kube.condition(guard, "Degraded", reason="BrakeOn")["message"]
    kube.condition(kube.patch(guard, {"spec": {"gates": [brake(2, "1s")]}}), "Degraded", reason="BrakeOn")
    assert "the brake has been on since" in editor.refusal(fourth)
    kube.condition(kube.patch(guard, {"spec": {"gates": [brake(2)]}}), "Degraded", reason="BrakeOn")

    refused = editor.cli("resume", "guard", "-n", ns, check=False)
    assert (refused.returncode != 0, "the verb `approve`" in refused.stderr) == (True, True)
    assert "verb approve" in objection(editor.act, "Resume", guard)
    assert "counts from zero" in approver.cli("resume", "guard", "-n", ns).stdout
    kube.condition(guard, "Degraded", "False")
    assert "brake" not in kube.get(guard)["status"]
    assert kube.get(third), "the operator starts no deletion"
    editor.delete(third)
    editor.delete(fourth)
    assert "the brake has been on since" in editor.refusal(fifth)


def test_resume_for_a_time_counts_nothing_meanwhile(kube, ns):
    *meant, later, too_many = config_maps(kube, ns, 5)
    guard = kube.protect(ns, ALL_CONFIG_MAPS, gates=[brake(1)], count=5)
    kube.cli("resume", "guard", "-n", ns, "--for", "1h")
    kube.until(guard, lambda it: "suspended its brake until" in it["status"]["warnings"][0])
    for obj in meant:
        kube.delete(obj)
    kube.cli("resume", "guard", "-n", ns)
    kube.delete(later)
    assert "the brake has been on since" in kube.refusal(too_many)


def test_a_brake_outlasts_its_guard_and_can_still_be_resumed(kube, ns):
    first, second = config_maps(kube, ns, 2)
    guard = kube.protect(ns, ALL_CONFIG_MAPS, gates=[brake(1)], count=2)
    kube.delete(guard)
    kube.delete(first)
    assert "the brake has been on since" in kube.refusal(second)
    (count,) = (
        stored
        for stored in kube.list(CONFIG_MAP, names.VAULT, labels=f"{names.ROLE_LABEL}=brake")
        if ns in stored["metadata"]["name"]
    )
    assert "only the operator" in objection(kube.delete, count)
    kube.cli("resume", "guard", "-n", ns)
    kube.delete(second)
    kube.gone(second)


def test_a_namespace_counts_once_and_finishes_although_the_brake_comes_on(kube):
    labels = {"team": unique("team")}
    spaces = [kube.namespace(labels=labels) for _ in range(3)]
    saved = {ns: kube.filled_claim(ns) for ns in spaces}
    for ns in spaces:
        config_maps(kube, ns, 3)
    guard = kube.protect(
        None,
        ALL_CONFIG_MAPS,
        build.selecting(),
        name=unique("guard"),
        gates=[brake(2), RETAIN],
        namespaceSelector={"matchLabels": labels},
        count=12,
    )
    name = guard["metadata"]["name"]
    for ns in spaces[:2]:
        kube.delete(NAMESPACE, None, ns)
    assert f"resume cdg/{name}" in kube.refusal(NAMESPACE, None, spaces[2])
    for ns in spaces[:2]:
        kube.gone(NAMESPACE, None, ns)
        assert kube.record(saved[ns][0], "Deleted")["status"]["volume"]["state"] == "Parked"
    assert kube.read(spaces[2], "data") == saved[spaces[2]][1]

    tenant = kube.tenant(spaces[2], "deletionguard-approver")
    assert tenant.act("Resume", guard, ns=spaces[2])["status"]["phase"] == "Failed"
    kube.cli("resume", name)
    kube.condition(guard, "Degraded", "False")


def test_a_deletion_that_another_gate_refuses_is_not_counted(kube, ns):
    refused, *others = config_maps(kube, ns, 3)
    kube.protect(ns, ALL_CONFIG_MAPS, gates=[brake(2)], count=3)
    kube.protect(ns, refused, name="strict", gates=[{"name": "ask", "approval": {}}])
    assert "approve" in kube.refusal(refused)
    for obj in others:
        kube.delete(obj)


@pytest.mark.parametrize("settings", [{"deletions": 0}, {"within": "0s"}, {"within": "soon"}])
def test_a_brake_that_could_not_work_is_refused(kube, ns, settings):
    gate = brake(1)
    gate["brake"] |= settings
    assert next(iter(settings)) in objection(kube.create, build.guard(ns, ALL_CONFIG_MAPS, gates=[gate]))
