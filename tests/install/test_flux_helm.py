"""The chart and a release with data, under Flux's real helm-controller. `make test-flux` runs these."""

import pytest
import yaml

from deletionguard.api import names
from deletionguard.api import resources as r
from deletionguard.sandbox.cluster import NAMESPACE
from tests.install import flux, test_argocd, test_flux
from tests.install.argocd import ROOT, Repository
from tests.support import build, custody, steps, unique, wait_for

pytestmark, charts = test_flux.pytestmark, test_argocd.charts
OURS = ROOT / "examples" / "flux" / "deletionguard.yaml"


def is_ready(release):
    conditions = [each for each in release["status"]["conditions"] if each["type"] == "Ready"]
    generation = release["metadata"]["generation"]
    return [(each["status"], each["observedGeneration"]) for each in conditions] == [("True", generation)]


@pytest.fixture(scope="module")
def controllers(bare_sandbox, tmp_path_factory):
    with flux.running(bare_sandbox, tmp_path_factory) as running:
        yield running


@pytest.fixture(scope="module")
def installed(controllers, charts):
    controllers.add_source("deletionguard", charts)
    release = controllers.kube.create(yaml.safe_load(OURS.read_text()))
    return controllers.kube.until(release, is_ready)


@pytest.fixture
def kube(controllers, installed):
    kube = controllers.kube
    kube.condition(kube.until(r.CLUSTER_GUARD, None, names.RECYCLE_BIN, bool), "Ready")
    return kube


class Shop:
    """A Kustomization with a HelmRelease, whose chart has a claim, a workload and a made-up password."""

    def __init__(self, controllers, directory, ns):
        self._flux, self._git, self._ns, name = controllers, Repository(directory / "git"), ns, unique("shop")
        controllers.add_source(f"{name}-chart", self._chart(directory / "chart"))
        chart = {"chart": ".", "sourceRef": {"kind": "GitRepository", "name": f"{name}-chart"}}
        spec = {"interval": "1h", "targetNamespace": ns, "chart": {"spec": chart}}
        self.release = build.manifest(
            "helm.toolkit.fluxcd.io/v2", "HelmRelease", flux.NAMESPACE, name, spec=spec
        )
        self._git.commit(build.config_map(ns), self.release)
        self._source = controllers.add_source(name, self._git)
        self._kustomization = controllers.kube.create(flux.kustomization(name, name))
        self.await_release()
        self.claim = controllers.kube.bound(ns, "data")

    @staticmethod
    def _chart(directory):
        repository = Repository(directory)
        login = build.manifest("v1", "Secret", None, "login", stringData={"password": "{{ randAlpha 16 }}"})
        app = build.deployment(
            None, claims=["data"], container={"envFrom": [{"secretRef": {"name": "login"}}]}
        )
        (directory / "templates").mkdir()
        (directory / "templates" / "all.yaml").write_text(yaml.safe_dump_all([login, app, build.claim(None)]))
        (directory / "Chart.yaml").write_text("{apiVersion: v2, name: shop, version: 1.0.0}")
        repository.commit()
        return repository

    def await_release(self):
        self._flux.settled(self._kustomization, self._git)
        self.release = self._flux.kube.until(self.release, is_ready)

    def prune(self):
        self._git.commit(build.config_map(self._ns))
        self._flux.refresh(self._source, self._git)

    def revert(self):
        self._git.git("revert", "--no-edit", "HEAD")
        self._flux.refresh(self._source, self._git)
        self.await_release()

    def password(self):
        return self._flux.kube.get(r.SECRET, self._ns, "login")["data"]


def test_a_release_that_is_pruned_and_reverted_has_its_data_and_password(controllers, kube, ns, tmp_path):
    shop = Shop(controllers, tmp_path, ns)
    before = kube.fill(shop.claim), shop.password()
    shop.prune()
    for obj in (shop.release, shop.claim):
        kube.gone(obj)
    assert kube.list(r.SECRET, ns) == []

    shop.revert()
    assert (kube.read(ns, "data"), shop.password()) == before


def test_a_refused_prune_leaves_the_release_whole(controllers, kube, ns, tmp_path):
    shop = Shop(controllers, tmp_path, ns)
    before = kube.fill(shop.claim), shop.password()
    guard = kube.protect(ns, shop.claim, gates=[steps.APPROVAL])
    shop.prune()
    kube.record(shop.release, "Pending")
    assert steps.is_whole(kube, shop.release)

    shop.revert()
    kube.record(shop.release, "Expired")
    assert (kube.read(shop.claim), shop.password()) == before
    kube.protected(kube.patch(guard, {"spec": {"mode": "Disabled"}}), 0)
    kube.delete(guard)


def test_our_own_release_is_upgraded_and_goes_only_after_the_guards(kube, installed, ns):
    values = {"recycleBin": {"keepFor": "3d"}}
    kube.until(kube.patch(installed, {"spec": {"values": values}}), is_ready)
    kube.until(r.CLUSTER_GUARD, None, names.RECYCLE_BIN, lambda it: it["spec"]["keepFor"] == "3d")

    guard = kube.protect(ns, kube.create(build.config_map(ns)), gates=[steps.APPROVAL])
    assert f"{ns}/guard" in kube.refusal(installed)
    kube.protected(kube.patch(guard, {"spec": {"mode": "Disabled"}}), 0)
    kube.delete(guard)
    kube.gone(guard)

    wait_for(lambda: not custody.objection(kube.delete, installed))
    kube.gone(installed)
    assert kube.list(r.DEPLOYMENT, NAMESPACE) == kube.list(r.VALIDATING_WEBHOOKS) == []
    assert not any(steps.ours(kube, claim) for claim in kube.list(r.CLAIM))
