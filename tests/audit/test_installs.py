"""A setting or a guard counts only if the cluster would obey it."""

import json

import pytest

from tests.audit.helpers import NS, application, argo_cd, audit, finding, found, guard, tracked
from tests.audit.repositories import application_set, helm_release
from tests.support import build

CLAIM, SET = build.claim(NS), build.statefulset(NS)
GUARD = guard(NS, CLAIM)
PREVIEW = {"selector": {"matchLabels": {"preview": "true"}}}


def parameters(policy):
    return build.config_map(
        "argocd", "argocd-cmd-params-cm", data={"applicationsetcontroller.policy": policy}
    )


@pytest.mark.parametrize("option", ["Prune=false", "Delete=false"])
@pytest.mark.parametrize(
    ("install", "code"),
    [
        ([], 1),
        ([argo_cd("3.3.9")], 1),
        ([argo_cd("3.4.0")], 0),
        ([argo_cd("3.10.0")], 0),
        ([helm_release(chart="argo-cd")], 1),
        ([helm_release({"global": {"image": {"tag": "v3.5.1"}}}, chart="argo-cd")], 0),
    ],
)
def test_an_applications_own_option_counts_only_from_argo_cd_3_4(option, install, code, plan):
    shop = application(syncOptions=[option])
    result = plan([*install, shop, tracked(CLAIM)], [*install, *([shop] if option == "Prune=false" else [])])
    assert (result["exit"], "Argo CD 3.4" in str(result["deletions"])) == (code, bool(code))


def test_the_version_is_read_from_a_remote_base(git):
    base = "https://raw.githubusercontent.com/argoproj/argo-cd/v3.5.0/manifests/install.yaml"
    files = {
        "argo/kustomization.yaml": {"resources": [base]},
        "a.yaml": application(syncOptions=["Prune=false"]),
    }
    git.put(files | {"apps/shop/a.yaml": CLAIM}).put(files | {"apps/shop/a.yaml": build.config_map(NS)})
    assert [each["outcome"] for each in git.plan()["deletions"]] == ["kept"]


@pytest.mark.parametrize(
    ("install", "code"),
    [
        ([], 1),
        ([argo_cd()], 0),
        ([argo_cd("3.5.0", "--policy=sync")], 1),
        ([argo_cd(), parameters("sync")], 1),
    ],
)
def test_a_sets_own_policy_counts_only_if_its_controller_has_none(install, code, plan):
    def listing(*names):
        generator = {"list": {"elements": [{"name": name} for name in names]}}
        return application_set(
            [generator], "{{name}}", "a", NS, syncPolicy={"applicationsSync": "create-update"}
        )

    result = plan([*install, listing("a", "b")], [*install, listing("a")])
    assert (result["exit"], "--policy" in str(result["deletions"])) == (code, bool(code))


def operator(exempt):
    return build.deployment(
        "system", container={"args": ["run", f"--exempt-namespaces={json.dumps(exempt)}"]}
    )


@pytest.mark.parametrize(
    ("manifests", "holds"),
    [
        ([GUARD, operator({"names": ["pr*"]})], False),
        ([GUARD, operator({"names": ["preview-*"]})], True),
        ([GUARD, operator(PREVIEW), build.namespace(NS, labels={"preview": "true"})], False),
        ([GUARD, helm_release({"exemptNamespaces": {"names": [NS]}}, chart="deletionguard")], False),
        ([GUARD | {"status": {"conditions": [{"type": "Ready", "reason": "Exempt"}]}}], False),
        ([guard(None, build.selecting()), operator({"names": ["*"]})], True),
    ],
)
def test_a_guard_in_an_exempt_namespace_does_not_count(manifests, holds, plan):
    result = plan([CLAIM, *manifests], manifests)
    assert (result["exit"], "exemptNamespaces" in str(result["deletions"])) == (not holds, not holds)
    assert bool(found(audit(CLAIM, *manifests), "claim")) != holds


@pytest.mark.parametrize(
    ("api_version", "kind"),
    [("v1", "PVC"), ("v1", "StatefulSet"), ("apps/v1", "Statefulset"), ("example.com/v1", "Widgets")],
)
def test_a_target_of_a_kind_that_does_not_exist_is_named(api_version, kind, plan):
    crd = build.crd(group="example.com")
    misspelt = guard(NS, build.selecting(kind, api_version), build.selecting("Gadget", "example.com/v1"))
    assert f"has no kind {kind}" in finding(audit(crd, misspelt), "guard-not-ready")["summary"]
    assert f"has no kind {kind}" in plan([crd], [crd, misspelt])["unchecked"][0]["why"]
    unchanged = plan([crd, misspelt], [crd, misspelt])
    assert (unchanged["exit"], f"has no kind {kind}" in unchanged["notes"][0]) == (0, True)
