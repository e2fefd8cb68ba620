"""Applications and Flux objects as containers, with no controller behind them.

Variations are in test_deployed_objects.py.
"""

import pytest

from deletionguard.api import names
from deletionguard.api.resources import APPLICATION, DEPLOYERS, KUSTOMIZATION, NAMESPACE, VALIDATING_WEBHOOKS
from deletionguard.cache.gitops import ARGO_FINALIZER
from tests.support import build, unique, wait_for
from tests.support.custody import objection
from tests.support.teams import ALL_CONFIG_MAPS, APPROVAL, brake

HERE = {"server": "https://kubernetes.default.svc"}


def hooks(kube):
    return kube.get(VALIDATING_WEBHOOKS, None, names.OPERATOR)["webhooks"]


def await_served(kube, kind):
    """Discovery can list a new kind a moment before its path answers."""
    wait_for(lambda: kube.kubectl("get", kind.qualified, "-A", check=False).returncode == 0)


@pytest.fixture(scope="module")
def kube(platform):
    """The CRDs come while the operator is running."""
    kube = platform.kube
    kube.protect(kube.namespace("argocd"), ALL_CONFIG_MAPS, count=0)
    assert not [hook for hook in hooks(kube) if hook["name"].startswith("delete-")]
    for kind in DEPLOYERS.values():
        crd = build.crd(kind.kind, group=kind.group)
        crd["spec"]["versions"][0]["name"] = kind.version
        kube.create(crd)
        await_served(kube, kind)
    return kube


def application(kube, ns="argocd", name=None, **fields):
    made = build.manifest(APPLICATION.api_version, "Application", ns, name or unique("app"), **fields)
    made["spec"], made["metadata"]["finalizers"] = {"destination": HERE}, [ARGO_FINALIZER]
    return kube.create(made)


def tracked(kube, app, ns, name="settings"):
    tracking = {"argocd.argoproj.io/tracking-id": f"{app['metadata']['name']}:/ConfigMap:{ns}/{name}"}
    return kube.create(build.config_map(ns, name, labels={"guarded": "yes"}, annotations=tracking))


def held_by_name(kube, deployer):
    """Returns once the API server sends its DELETE to a webhook that fails closed."""
    wait_for(lambda: "-0.deletionguard.io" in (objection(kube.delete, deployer, dry_run=True) or ""))


def test_an_application_is_refused_whole_and_only_those_with_rights_in_its_namespaces_let_it_go(kube, ns):
    app = application(kube)
    settings = tracked(kube, app, ns)
    kube.protect(ns, settings, gates=[APPROVAL])
    held_by_name(kube, app)
    assert f"ConfigMap/settings in {ns}" in kube.refusal(app)
    assert kube.get(app)["metadata"]["finalizers"] == [ARGO_FINALIZER], "Git would differ"

    outsider = kube.tenant("argocd", "deletionguard-approver", "deletionguard-overrider")
    assert "no approval gate" in outsider.act("Approve", app)["status"]["message"]
    assert f"override in {ns}" in outsider.act("Override", app, reason="mine")["status"]["message"]
    kube.record(settings, "Pending")
    kube.tenant(ns, "deletionguard-approver").act("Approve", settings)
    kube.record(app, "Passed")
    kube.delete(app)
    kube.delete(settings)
    kube.gone(settings)


def test_applications_count_once_each_on_a_brake(kube, ns):
    first, second = apps = [application(kube) for _ in range(2)]
    contents = [tracked(kube, app, ns, unique("settings")) for app in apps for _ in range(3)]
    kube.protect(ns, ALL_CONFIG_MAPS, gates=[brake(1)], count=6)
    wait_for(lambda: second["metadata"]["name"] in str(hooks(kube)))
    kube.delete(first)
    assert f"resume guard -n {ns}" in kube.refusal(second)
    for obj in contents[:3]:
        kube.delete(obj)
    assert "the brake has been on" in kube.refusal(contents[3])


def test_a_kustomization_holds_what_is_in_its_namespace_and_its_own_namespace_holds_it(kube):
    home = kube.namespace()
    deployer = kube.create(
        build.manifest(KUSTOMIZATION.api_version, "Kustomization", home, "apps", spec={"prune": True})
    )
    ns = kube.namespace(
        labels={f"{KUSTOMIZATION.group}/name": "apps", f"{KUSTOMIZATION.group}/namespace": home}
    )
    kube.protect(ns, kube.create(build.config_map(ns)), gates=[APPROVAL])
    held_by_name(kube, deployer)
    kube.until(NAMESPACE, None, home, lambda it: names.MARKER_FINALIZER in it["metadata"]["finalizers"])
    assert f"ConfigMap/settings in {ns}" in kube.refusal(NAMESPACE, None, home)

    kube.patch(deployer, {"spec": {"suspend": True}})
    kube.delete(deployer)
    kube.until(NAMESPACE, None, home, lambda it: "finalizers" not in it["metadata"])


def test_with_the_operator_down_only_those_with_guarded_objects_are_held_and_can_be_released(
    platform, kube, ns
):
    plain, detached, released = (application(kube) for _ in range(3))
    for app in (detached, released):
        tracked(kube, app, ns, unique("settings"))
    kube.protect(ns, ALL_CONFIG_MAPS, gates=[APPROVAL], count=2)
    held_by_name(kube, detached)
    held_by_name(kube, released)
    name = f"application/{released['metadata']['name']}"

    with platform.operator_stopped():
        kube.delete(plain)
        assert "failed calling webhook" in objection(kube.delete, detached)
        kube.delete(kube.patch(detached, {"metadata": {"finalizers": None}}))
        assert "release" in kube.cli("delete", name, "-n", "argocd", "--yes", check=False).stderr
        kube.cli("release", name, "-n", "argocd", "--reason", "the operator is down", "--yes")
        kube.delete(released, dry_run=True)
    wait_for(lambda: "is guarded" in (objection(kube.delete, released, dry_run=True) or ""))


def test_an_approver_does_not_finish_a_prune_that_may_have_been_reverted(kube, ns):
    """Argo CD runs elsewhere, so nothing here says what it still wants."""
    settings = tracked(kube, {"metadata": {"name": "remote"}}, ns)
    kube.protect(ns, settings, gates=[APPROVAL])
    argo = kube.as_account(ns, "default")
    kube.grant(argo, "edit", ns)
    argo.refusal(settings)
    answer = kube.cli("approve", "cm/settings", "-n", ns, "--delete", check=False)
    assert "nobody asks for that any more" in answer.stderr
    assert answer.returncode != 0
    assert "deletionTimestamp" not in kube.get(settings)["metadata"]
    argo.delete(settings)
    kube.gone(settings)
