"""A guard under real Flux. `make test-flux FLUX=/directory/of/its/controllers` runs these."""

import pytest

from tests.install import flux, shop
from tests.install.argocd import Repository
from tests.support import unique
from tests.support.teams import APPROVAL

pytestmark = pytest.mark.skipif(
    not flux.PROGRAMS, reason="DELETIONGUARD_FLUX does not name Flux's controllers"
)


@pytest.fixture(scope="module")
def controllers(bare_sandbox, tmp_path_factory):
    bare_sandbox.install()
    with flux.running(bare_sandbox, tmp_path_factory) as running:
        yield running


@pytest.fixture
def kube(controllers):
    return controllers.kube


class Shop:
    """The example application, deployed by a Kustomization of its own."""

    def __init__(self, controllers, directory, ns, *more_gates):
        self._flux, self._git, kube = controllers, Repository(directory), controllers.kube
        self.guard, self.workload, _ = self.manifests = shop.manifests(ns)
        self.guard["spec"]["gates"] += more_gates
        self._git.commit(*self.manifests)
        name = unique("shop")
        self._source = controllers.add_source(name, self._git)
        self.kustomization = kube.create(flux.kustomization(name, name))
        self.settle()
        kube.protected(self.guard, 2)
        self.claim = kube.bound(ns, "data")
        self.data = kube.fill(self.claim)

    def commit(self, *manifests):
        self._git.commit(*manifests)
        self._flux.refresh(self._source, self._git)

    def settle(self):
        self._flux.settled(self.kustomization, self._git)


def test_a_prune_is_saved_and_a_revert_brings_the_data_back(controllers, kube, ns, tmp_path):
    app = Shop(controllers, tmp_path, ns)
    app.commit(app.guard)
    assert shop.saved_snapshots(kube, app.claim) == [(True, "Ready")]
    kube.gone(app.claim)

    app.commit(*app.manifests)
    app.settle()
    assert kube.read(ns, "data") == app.data
    kube.ready(app.workload)


def test_a_refused_prune_says_why_closes_when_reverted_and_goes_through_when_approved(
    controllers, kube, ns, tmp_path
):
    app = Shop(controllers, tmp_path, ns, APPROVAL)
    workload = kube.ready(app.workload)
    app.commit(app.guard)
    kube.until(app.kustomization, lambda it: "deletionguard approve" in str(it["status"]["conditions"]))
    kube.until(kube.record(app.claim, "Pending"), lambda it: it["status"]["prunedBy"])

    app.commit(*app.manifests)
    app.settle()
    assert "back in Git" in kube.record(app.claim, "Expired")["status"]["message"]
    assert kube.read(app.claim) == app.data

    app.commit(app.guard)
    approver = kube.tenant(ns, "deletionguard-approver")
    for obj in (workload, app.claim):
        kube.record(obj, "Pending")
        approver.act("Approve", obj)
    app.settle()
    assert shop.saved_snapshots(kube, app.claim) == [(True, "Ready")]


def test_a_kustomization_is_refused_whole_and_goes_once_it_is_approved(controllers, kube, ns, tmp_path):
    app = Shop(controllers, tmp_path, ns, APPROVAL)
    assert "PersistentVolumeClaim/data" in kube.refusal(app.kustomization)
    kube.ready(app.workload)

    kube.as_user("bo", ["system:masters"]).act("Approve", app.kustomization)
    kube.delete(app.kustomization)
    kube.gone(app.kustomization)
    assert shop.saved_snapshots(kube, app.claim) == [(True, "Ready")]
