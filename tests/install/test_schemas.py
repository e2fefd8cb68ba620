"""What the API server makes of our CRDs."""

import pytest

from deletionguard.api.guard import MAX_GATES, MAX_TARGETS, GuardSpec
from deletionguard.install.crds import DEFINITIONS
from tests.install.objects import refused
from tests.support import build

CLAIMS = build.selecting()
CHECK = {**build.selecting("Pod"), "expression": "true"}


def gate(**fields):
    return {"gates": [{"name": "gate", **fields}]}


def guard(ns="default", name="guard", **spec):
    manifest = build.guard(ns, CLAIMS, name=name)
    manifest["spec"] |= spec
    return manifest


MISTAKES = {
    "spec.keepFor": {"keepFor": "30 days"},
    "longer than zero": {"passValidFor": "0s"},
    "spec.mode": {"mode": "enforce"},
    "at least 1 item": {"targets": []},
    "at most 20 items": {"targets": [CLAIMS] * (MAX_TARGETS + 1)},
    "at most 16 items": {"gates": [{"name": f"g{n}", "unused": {}} for n in range(MAX_GATES + 1)]},
    "exactly one of name and selector": {"targets": [CLAIMS | {"name": "data"}]},
    "In and NotIn need values": {
        "targets": [CLAIMS | {"selector": {"matchExpressions": [{"key": "a", "operator": "In"}]}}]
    },
    "a gate has exactly one of": gate(snapshot={}, unused={}),
    "exactly one of snapshot": gate(),
    "Duplicate value": {"gates": [build.SNAPSHOT_GATE] * 2},
    "never reads Secrets": gate(check=CHECK | {"kind": "Secret"}),
    "may name a namespace": gate(check=CHECK | {"namespace": "other"}),
    "only a ClusterDeletionGuard": gate(job={"template": {}, "namespace": "other"}),
    "4096": gate(unused={}, when="x" * 4097),
    "at most 63 characters": {"name": "n" * 64},
}


@pytest.mark.parametrize("cause", MISTAKES)
def test_a_mistaken_guard_is_rejected_with_the_cause(sandbox, cause):
    with refused(cause, status=422):
        sandbox.kube.create(guard(**MISTAKES[cause]), dry_run=True)


@pytest.mark.parametrize("where", ["default", None])
def test_the_server_and_the_models_have_the_same_defaults(kube, where):
    gates = [
        build.SNAPSHOT_GATE,
        {"name": "a", "approval": {}},
        {"name": "j", "job": {"template": {"x": [1]}}},
    ]
    manifest = guard(where, "n" * 63, gates=gates)
    stored = kube.create(manifest, dry_run=True)["spec"]
    assert stored == GuardSpec.model_validate(manifest["spec"]).dump()


@pytest.mark.parametrize(
    ("type", "more", "cause"),
    [("Override", {}, "needs a reason"), ("Retry", {"restore": {}}, "belong to a Restore")],
)
def test_a_mistaken_action_is_rejected_with_the_cause(kube, type, more, cause):
    with refused(cause, status=422):
        kube.create(build.action("default", type, build.claim("default"), **more), dry_run=True)


def test_kubectl_shows_the_columns_and_explains_the_fields(kube, ns):
    kube.protect(ns, kube.create(build.config_map(ns)), gates=[{"name": "a", "approval": {}}])
    header, row = (line.split() for line in kube.kubectl("get", "dg", "-n", ns).stdout.splitlines())
    assert header == ["NAME", "MODE", "PROTECTED", "PENDING", "READY", "DEGRADED", "REASON", "AGE"]
    assert row[:6] == ["guard", "Enforce", "1", "0", "True", "False"]
    assert "instant undo" in " ".join(kube.kubectl("explain", "cdg.spec.gates.snapshot").stdout.split())


@pytest.mark.parametrize("definition", DEFINITIONS, ids=lambda each: each.resource.kind)
def test_a_crd_is_stored_as_written_so_that_no_sync_tool_sees_drift(kube, definition):
    manifest = definition.manifest()
    assert kube.get(manifest)["spec"] == manifest["spec"] | {"conversion": {"strategy": "None"}}
