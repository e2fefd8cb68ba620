"""When protection starts and ends, and what a guard says about itself."""

import pytest

from deletionguard.api import names
from deletionguard.api.resources import NAMESPACE, RECORD
from deletionguard.kube.client import ApiError
from tests.support import build, steps, wait_for
from tests.support.steps import APPROVAL, guarded_map, ours

pytestmark = pytest.mark.usefixtures("consistent_status")

MAPS = build.selecting("ConfigMap", app="db")


def labelled(ns, name="settings"):
    return build.config_map(ns, name, labels={"app": "db"})


def test_an_object_is_protected_from_its_creation_and_across_replace(kube, ns):
    guard = kube.create(build.guard(ns, MAPS, mode="Locked"))
    assert "matches nothing" in kube.condition(guard, "TargetsFound", "False")["message"]
    kube.condition(guard, "Degraded", "False")
    wait_for(lambda: kube.create(labelled(ns), dry_run=True)["metadata"]["finalizers"])

    made = kube.create(labelled(ns))
    assert made["metadata"]["finalizers"] == ["deletionguard.io/guard"]
    assert kube.replace({**labelled(ns), "data": {"a": "b"}})["metadata"]["finalizers"] == [
        "deletionguard.io/guard"
    ]
    assert set(kube.get(made)["metadata"]) & {"annotations"} == set()
    kube.condition(guard, "TargetsFound")


def test_a_copied_finalizer_is_dropped_from_a_new_object(kube, ns):
    copied = ["deletionguard.io/elsewhere", "example.com/keep", names.MARKER_FINALIZER]
    secret = build.manifest("v1", "Secret", ns, "copy")
    secret["metadata"]["finalizers"] = copied
    assert kube.create(secret)["metadata"]["finalizers"] == ["example.com/keep"]


def test_a_finalizer_of_unknown_terms_holds_until_it_is_overridden(kube, ns):
    guarded_map(kube, ns, APPROVAL, name="other")
    obj = kube.patch(
        kube.create(build.config_map(ns)), {"metadata": {"finalizers": ["deletionguard.io/lost"]}}
    )
    assert "its stored settings are not in the vault" in kube.refusal(obj)
    steps.succeeded(kube.act("Override", obj, reason="that guard is long gone"))
    kube.delete(obj)
    kube.gone(obj)


LEAVINGS = {
    "guard deleted": lambda kube, guard, obj: kube.delete(guard) and kube.gone(guard),
    "label removed": lambda kube, guard, obj: kube.patch(obj, {"metadata": {"labels": None}}),
    "target and gate dropped": lambda kube, guard, obj: kube.patch(
        guard, {"spec": {"targets": [build.selecting("Service")], "gates": [steps.delay("0s")]}}
    ),
}


@pytest.mark.parametrize("leave", LEAVINGS.values(), ids=LEAVINGS)
def test_an_object_that_leaves_its_guard_lingers_on_the_old_terms(kube, ns, leave):
    obj = kube.create(labelled(ns))
    leave(kube, kube.protect(ns, MAPS, gates=[APPROVAL]), obj)
    guarded_map(kube, ns, APPROVAL, name="later")  # Ready only after the leaving has been seen to.
    assert "sign-off" in kube.refusal(obj, dry_run=True)


@pytest.mark.parametrize("leave", LEAVINGS.values(), ids=LEAVINGS)
def test_lingering_ends_but_not_while_a_deletion_is_open(kube, ns, leave):
    asked, left_alone = kube.create(labelled(ns, "asked")), kube.create(labelled(ns, "left-alone"))
    guard = kube.protect(ns, MAPS, count=2, gates=[APPROVAL], lingerFor="1s")
    kube.refusal(asked)
    leave(kube, guard, asked)
    if kube.get(guard):
        leave(kube, guard, left_alone)

    wait_for(lambda: not ours(kube, left_alone))
    assert "sign-off" in kube.refusal(asked)
    steps.succeeded(kube.act("Cancel", asked))
    wait_for(lambda: not ours(kube, asked))
    wait_for(lambda: not ours(kube, build.namespace(ns)))
    if not kube.get(guard):
        wait_for(lambda: not steps.terms_of(kube, ns))


@pytest.mark.parametrize(
    "others", [[], [steps.delay("0s")]], ids=["alone", "beside a guard that only decides"]
)
def test_a_guard_that_is_disabled_while_a_deleted_claim_is_still_mounted_retains_its_volume(kube, ns, others):
    claim, data = kube.filled_claim(ns)
    pod = kube.ready(kube.create(build.pod(ns, claims=["data"])))
    guard = kube.protect(ns, claim, keepFor="2d")
    for gate in others:
        kube.protect(ns, claim, name="other", gates=[gate], keepFor="1h")
    kube.delete(claim)
    kube.record(claim, "Saving")
    kube.condition(kube.patch(guard, {"spec": {"mode": "Disabled"}}), "Ready")
    steps.status_of(kube, claim, lambda it: "guard" not in it["guards"])

    kube.delete(pod)
    kube.gone(claim)
    status = kube.record(claim, "Deleted")["status"]
    assert steps.days_between(status["releasedAt"], status["volume"]["expiresAt"]) == 2
    assert steps.restored(kube, claim) == data


def test_disabled_lets_go_now_also_of_what_lingers(kube, ns):
    obj, guard = guarded_map(kube, ns, APPROVAL)
    kube.refusal(obj)
    kube.patch(guard, {"spec": {"targets": [build.selecting("Service")]}})
    kube.until(guard, lambda it: it["status"]["lingering"] == 1)

    kube.protected(kube.patch(guard, {"spec": {"mode": "Disabled"}}), 0)
    kube.record(obj, "Expired")
    kube.delete(guard)
    wait_for(lambda: not steps.terms_of(kube, ns))
    assert not ours(kube, obj)


def test_warn_warns_and_records_and_holds_nothing(kube, ns):
    obj = kube.create(build.config_map(ns))
    kube.condition(kube.create(build.guard(ns, obj, gates=[APPROVAL], mode="Warn")), "Ready")
    delete = ("delete", "cm/settings", "-n", ns)
    wait_for(lambda: "would have held" in kube.kubectl(*delete, "--dry-run=server").stderr)
    assert not ours(kube, obj)

    assert 'guard "guard" would have held ConfigMap/settings' in kube.kubectl(*delete).stderr
    assert not kube.get(obj)
    assert kube.record(obj, "Warned")["spec"]["request"]["by"]["username"] == kube.name


def test_locked_refuses_always_also_a_collection_delete(kube, ns):
    obj, guard = guarded_map(kube, ns, mode="Locked")
    assert 'Guard "settings" is Locked' in kube.refusal(obj)
    with pytest.raises(ApiError, match="is Locked"):
        kube.run(kube.client.request("DELETE", kube.resource(obj).path(ns)))
    assert steps.is_whole(kube, obj)
    kube.until(guard, lambda it: it["status"]["pending"] == 1)
    kube.condition(guard, "Degraded", "False")


def test_a_kind_installed_later_and_granted_later_troubles_only_its_guard(kube, ns):
    crd = build.crd()
    obj, other = guarded_map(kube, ns, APPROVAL)
    guard = kube.create(build.guard(ns, build.instance(crd, ns), gates=[APPROVAL]))
    kube.condition(guard, "TargetsFound", "False", reason="KindNotInstalled")
    kube.condition(guard, "Degraded", "False")

    kube.define(crd)
    widget = kube.create(build.instance(crd, ns))
    message = kube.condition(guard, "Ready", "False", reason="Forbidden")["message"]
    assert crd["metadata"]["name"] in message
    assert names.AGGREGATE_LABEL in message
    kube.condition(other, "Ready")
    assert "sign-off" in kube.refusal(obj)

    steps.grant_kind(kube, crd)
    kube.protected(guard, 1)
    assert "sign-off" in kube.refusal(widget)


def check(**fields):
    return {"name": "fresh", "check": {**build.selecting("ConfigMap"), "expression": "true", **fields}}


MISTAKES = [
    ("UnknownKind", "did you mean StatefulSet", build.selecting("statefulset", "apps/v1"), APPROVAL),
    ("UnknownKind", "did you mean apps/v1", build.selecting("StatefulSet", "apps/v2"), APPROVAL),
    ("ClusterScopedKind", "use a ClusterDeletionGuard", build.selecting("Namespace"), APPROVAL),
    ("WrongResource", "resource: configmaps", {**MAPS, "resource": "pods"}, APPROVAL),
    ("NoGateApplies", "no gate applies", MAPS, build.SNAPSHOT_GATE),
    ("InvalidExpression", "undeclared reference to 'objcts'", MAPS, check(expression="size(objcts) > 0")),
    ("InvalidExpression", "true or false", MAPS, check(expression="size(objects)")),
    ("InvalidExpression", "`when`", MAPS, {**APPROVAL, "when": "target.("}),
    ("ClusterScopedKind", "own namespace only", MAPS, check(kind="Namespace")),
    ("InvalidJob", "pod template", MAPS, {"name": "a", "job": {"template": {"containers": []}}}),
    (
        "InvalidJob",
        "image: Required",
        MAPS,
        {"name": "a", "job": {"template": {"spec": {"containers": [{"name": "a"}]}}}},
    ),
    ("TooFewApprovers", "2 approvals", MAPS, {"name": "a", "approval": {"count": 2, "users": ["one"]}}),
]


def test_a_mistaken_guard_says_why(kube, ns):
    guards = [
        kube.create(build.guard(ns, each[2], name=f"g{i}", gates=[each[3]]))
        for i, each in enumerate(MISTAKES)
    ]
    for guard, (reason, cause, _, _) in zip(guards, MISTAKES, strict=True):
        assert cause in kube.condition(guard, "Ready", "False", reason=reason)["message"]
        kube.delete(guard)


def test_an_object_found_too_late_is_reported(kube, ns):
    obj = build.config_map(ns)
    obj["metadata"]["finalizers"] = ["example.com/slow"]
    obj = kube.create(obj)
    kube.delete(obj)
    guard = kube.create(build.guard(ns, obj, gates=[APPROVAL]))
    kube.condition(guard, "Degraded", reason="FoundTooLate")
    steps.event(kube, obj, "FoundTooLate")
    kube.patch(obj, {"metadata": {"finalizers": None}})
    kube.condition(guard, "Degraded", "False")


def test_a_workload_brings_the_claims_it_mounts_but_not_ephemeral_ones(kube, ns):
    kube.filled_claim(ns)
    manifest = build.deployment(ns, claims=["data"])
    scratch = {"name": "scratch", "ephemeral": {"volumeClaimTemplate": {"spec": build.claim(ns)["spec"]}}}
    manifest["spec"]["template"]["spec"]["volumes"].append(scratch)
    workload = kube.create(manifest)
    wait_for(lambda: len(kube.list("pvc", ns)) == 2)
    assert kube.protect(ns, workload, count=2)["status"]["claims"] == ["data"]


def test_a_cluster_guard_follows_its_namespace_selector(kube, ns, cluster_guard):
    tier = build.unique("tier")
    inside, outside = kube.create(labelled(ns)), kube.create(labelled(kube.namespace()))
    guard = cluster_guard(MAPS, count=0, mode="Locked", namespaceSelector={"matchLabels": {"tier": tier}})
    kube.patch(NAMESPACE, None, ns, {"metadata": {"labels": {"tier": tier}}})

    kube.protected(guard, 1)
    assert ours(kube, inside) == [f"cluster.deletionguard.io/{guard['metadata']['name']}"]
    assert f"cluster/{guard['metadata']['name']}" in kube.refusal(inside)
    kube.delete(outside)
    assert not kube.get(outside)


def test_a_settled_guard_causes_no_write_across_a_restart(sandbox, kube, ns):
    saved, _ = kube.filled_claim(ns, "saved")
    kept, _ = kube.filled_claim(ns, "kept")
    guard = kube.protect(ns, build.selecting(), count=2)
    kube.delete(saved)
    record = kube.record(saved, "Deleted")
    kube.until(guard, lambda it: (it["status"]["protected"], it["status"]["pending"]) == (1, 0))
    copy = kube.until(RECORD, ns, record["metadata"]["name"], lambda it: it["status"]["phase"] == "Deleted")

    def versions():
        return [
            kube.get(each)["metadata"]["resourceVersion"]
            for each in (guard, kept, record, copy, *steps.terms_of(kube, ns))
        ]

    before = versions()
    sandbox.kill_operator()
    guarded_map(kube, kube.namespace(), APPROVAL)  # It is behind all that the restart queued.
    assert versions() == before
