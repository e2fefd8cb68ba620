"""Install, upgrade, uninstall and reinstall, by the commands of docs/install.md, on Helm 3 and Helm 4."""

import re
from pathlib import Path

import pytest

from deletionguard.api import names
from deletionguard.api import resources as r
from deletionguard.sandbox.cluster import NAMESPACE
from deletionguard.saves.bin_cap import BIN
from tests.install.objects import freeze, is_frozen
from tests.secrets.steps import App, await_kept, copies
from tests.support import build, wait_for

CHARTS = Path(__file__).parents[2] / "charts"
VALUES = ("--set", "image.repository=sandbox.invalid/deletionguard,replicas=1,recycleBin.enabled=true")


class Helm:
    def __init__(self, cluster, major):
        self.cluster, self.kube, self.major = cluster, cluster.kube, major

    def __call__(self, *arguments, check=True):
        return self.kube.helm(*arguments, "-n", NAMESPACE, major=self.major, check=check)

    def install(self, chart, *flags, check=True):
        return self("install", chart, CHARTS / chart, *flags, check=check)

    def install_operator(self):
        self.install("deletionguard", *VALUES, "--wait")
        self.cluster.await_operator(1)

    def refused_uninstall(self):
        done = self("uninstall", "deletionguard", check=False)
        assert done.returncode != 0
        return done.stdout + done.stderr


@pytest.fixture(params=[3, 4], ids=["helm3", "helm4"])
def helm(request, new_sandbox):
    with new_sandbox() as cluster:
        cluster.kube.namespace(NAMESPACE, labels={"pod-security.kubernetes.io/enforce": "restricted"})
        yield Helm(cluster, request.param)


def our_finalizers(kube):
    kinds = (r.NAMESPACE, r.CRD, r.VOLUME, r.CLAIM, r.CONFIG_MAP, r.SNAPSHOT, r.SNAPSHOT_CONTENT)
    return {
        (kind.kind, obj["metadata"]["name"])
        for kind in kinds
        for obj in kube.list(kind)
        if any(map(names.is_ours, obj["metadata"].get("finalizers", ())))
    }


def operator_pods(kube):
    pods = kube.list(r.POD, NAMESPACE, labels="app.kubernetes.io/component=operator")
    return [(pod["metadata"]["uid"], pod["status"]["phase"]) for pod in pods]


def admission(kube):
    kinds = (r.VALIDATING_WEBHOOKS, r.MUTATING_WEBHOOKS, r.POLICY_BINDING, "validatingadmissionpolicies")
    return [(each["kind"], each["metadata"]["name"]) for kind in kinds for each in kube.list(kind)]


def upgrade(helm):
    """Also adopts the CRDs, and grants a new kind."""
    [before] = helm.cluster.operator_pods()
    helm.install("deletionguard-crds", "--take-ownership")
    kinds = 'extraKinds=[{"apiGroups": [""], "resources": ["serviceaccounts"]}]'
    changes = ("--set", "maxKeepFor=60d", "--set-json", kinds)
    helm("upgrade", "deletionguard", CHARTS / "deletionguard", "--reset-then-reuse-values", *changes)
    helm.kube.gone(before)
    helm.cluster.await_operator(1)
    operator = helm.cluster.operator_account
    wait_for(lambda: operator.run(operator.client.can("patch", operator.resource("serviceaccount"))))


def uninstall_is_stopped(helm, guard, claim):
    kube, ns = helm.kube, claim["metadata"]["namespace"]
    before = operator_pods(kube), admission(kube)
    assert f"guards exist: {ns}/guard." in helm.refused_uninstall()
    helm("rollback", "deletionguard", "2")
    assert "STATUS: deployed" in helm("status", "deletionguard").stdout
    kube.delete(guard)
    assert f"deletions are held: pvc/data in {ns}" in helm.refused_uninstall()
    assert (operator_pods(kube), admission(kube)) == before
    assert kube.get(claim)


def failed_uninstall_brings_the_operator_back(helm, lingering):
    kube = helm.kube
    obstacle = freeze(kube, lingering)
    assert "could not be removed" in helm.refused_uninstall()
    kube.ready(r.DEPLOYMENT, NAMESPACE, names.OPERATOR)
    wait_for(lambda: kube.get(r.MUTATING_WEBHOOKS, None, names.OPERATOR))
    wait_for(lambda: ("Namespace", names.VAULT) in our_finalizers(kube))
    for each in obstacle:
        kube.delete(each)
    wait_for(lambda: not is_frozen(kube, lingering))


def uninstall_leaves_only_saved_data(helm, lingering):
    kube = helm.kube
    assert {("ConfigMap", "settings"), ("Namespace", names.VAULT)} <= our_finalizers(kube)
    done = helm("uninstall", "deletionguard")
    assert re.search(rf"{lingering['metadata']['namespace']} +1 +2Mi", done.stdout + done.stderr)
    assert kube.get(r.CONFIG_MAP, names.VAULT, BIN.config_map) is None
    helm("uninstall", "deletionguard-crds")
    assert admission(kube) == []
    assert our_finalizers(kube) == set()
    assert kube.kubectl("get", "deployments,leases,secrets,jobs", "-n", NAMESPACE, "-o", "name").stdout == ""
    assert "annotations" not in kube.get(lingering)["metadata"]
    kube.delete(lingering)
    assert kube.get(lingering) is None


def uninstall_without_the_hook(helm):
    helm("uninstall", "deletionguard", "--no-hooks")
    wait_for(lambda: admission(helm.kube) == [], "the garbage collector to take the webhooks")
    helm.cluster.await_operator(0)
    helm.kube.cli("release", "--all", "--reason", "uninstalled", "--yes")
    assert our_finalizers(helm.kube) == set()


def install_over_a_terminating_crd(helm):
    crd = helm.kube.patch(r.CRD, None, r.ACTION.qualified, {"metadata": {"finalizers": ["example.com/slow"]}})
    helm.kube.delete(crd)
    for chart, values in (("deletionguard", VALUES), ("deletionguard-crds", ())):
        done = helm.install(chart, *values, check=False)
        assert done.returncode != 0
        assert f"the CRD {r.ACTION.qualified} is Terminating" in done.stderr
        assert "example.com/slow" in done.stderr


def test_saved_data_outlives_upgrade_and_uninstall_and_no_webhook_is_left_behind(helm):
    kube = helm.kube
    helm.install_operator()
    ns = kube.namespace()
    claim, _ = kube.filled_claim(ns)
    pod = kube.ready(kube.create(build.pod(ns, claims=["data"])))
    settings = kube.create(build.config_map(ns))
    guard = kube.protect(ns, claim, settings)
    kube.until(claim, lambda it: BIN.finalizer in it["metadata"]["finalizers"])
    kube.delete(claim)
    kube.record(claim, "Saving")

    upgrade(helm)
    uninstall_is_stopped(helm, guard, claim)
    last_bytes = kube.fill(claim)
    kube.delete(pod)
    kube.record(claim, "Deleted")
    if helm.major == 4:  # The hook's own affair, so once is enough.
        failed_uninstall_brings_the_operator_back(helm, settings)
    uninstall_leaves_only_saved_data(helm, settings)

    helm.install_operator()
    kube.cli("restore", "pvc/data", "-n", ns, "--yes")
    assert kube.read(ns, "data") == last_bytes
    wait_for(lambda: ("Namespace", names.VAULT) in our_finalizers(kube), "the vault to be protected again")

    uninstall_without_the_hook(helm)
    install_over_a_terminating_crd(helm)


@pytest.mark.parametrize("helm", [4], indirect=True)
def test_an_uninstall_strands_no_claim_and_erases_only_the_copies_that_nothing_can_need(helm):
    kube = helm.kube
    helm.install_operator()
    apps = live, uninstalled, saved, pinned = [App(kube, kube.namespace(), guarded=False) for _ in range(4)]
    for app in apps:
        await_kept(kube, app.ns, app.password)
    uninstalled.uninstall()
    kube.delete(saved.claim)  # Its Secret stays for now.
    kube.gone(saved.claim)
    kube.patch(pinned.secret, {"metadata": {"annotations": {names.PINNED_KEYS: "password"}}})
    version = kube.get(pinned.secret)["metadata"]["resourceVersion"]
    wait_for(lambda: f'"version":"{version}"' in str(copies(kube, pinned.ns)))
    waiting = kube.create(build.claim(live.ns, "renamed", annotations={names.RESTORE_FROM: "data"}))
    assert f"claims wait for saved data: {live.ns}/renamed" in helm.refused_uninstall()
    kube.delete(waiting)
    kube.gone(waiting)

    done = helm("uninstall", "deletionguard")

    assert [len(copies(kube, app.ns)) for app in apps] == [0, 1, 1, 1]
    assert [f"{app.ns}/login" in done.stdout + done.stderr for app in apps] == [False, True, True, True]
