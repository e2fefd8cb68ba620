"""A workload that is installed again during its snapshot is there afterwards, as it would be unguarded."""

import base64
import gzip
import json
from functools import partial

import pytest

from deletionguard.api import names
from deletionguard.api.record import Ref
from deletionguard.api.resources import CLAIM, DEPLOYMENT, NAMESPACE, STATEFUL_SET
from deletionguard.cache.messages import what_remains
from deletionguard.restores.helm_release import manifest_in
from deletionguard.restores.rebuilt_workload import await_garbage_collector, create_workload
from deletionguard.saves.steps import Create
from tests.harm.team import Team
from tests.harm.twins import SlowSnapshots
from tests.support import steps, wait_for
from tests.support.custody import filled
from tests.support.observed import Surroundings
from tests.support.values import at, guard_spec, put, terms, watched


class Held:
    """A guarded workload whose snapshot is not ready until `let_it_go`."""

    def __init__(self, kube, ns, workload, claims):
        self.kube, self.workload, self._snapshots = kube, kube.ready(workload), SlowSnapshots(kube)
        gate = steps.snapshot_with(self._snapshots.snapshot_class)
        kube.protect(ns, workload, count=1 + claims, gates=[gate])
        self._snapshots.stall()

    def await_snapshot(self):
        steps.gate_of(self.kube, self.workload, "Waiting", "SnapshotPending")

    def finish_snapshot(self):
        self._snapshots.resume()
        self.kube.gone(self.workload)

    def let_it_go(self):
        """Returns the status of its record, once nothing more is to be done."""
        self.finish_snapshot()
        return steps.status_of(
            self.kube, self.workload, lambda it: it["phase"] == "Deleted" and "wantedAgain" not in it
        )


def said_on(namespace):
    return " ".join(namespace["metadata"]["annotations"][names.WAITING].split())


@pytest.fixture
def team(kube, ns, tmp_path):
    return Team(kube, ns, tmp_path)


def installed(kube, ns, team, major, *values):
    team.helm(major, "upgrade", "--set=keep=true", *values)
    return Held(kube, ns, kube.get(DEPLOYMENT, ns, f"helm{major}"), claims=1)


@pytest.mark.standin
@pytest.mark.parametrize("major", [3, 4])
def test_a_release_that_is_installed_again_has_its_workload_and_upgrades_it(kube, ns, team, major):
    held = installed(kube, ns, team, major, "--set=debug=true")
    disk = filled(kube, kube.get(CLAIM, ns, f"helm{major}-data"))
    team.helm(major, "uninstall")
    held.await_snapshot()
    team.helm(major, "upgrade", "--set=keep=true,debug=true")

    assert [each["state"] for each in held.let_it_go()["snapshots"]] == ["Ready"]
    again = kube.ready(DEPLOYMENT, ns, f"helm{major}")
    assert again["metadata"]["finalizers"] == ["deletionguard.io/guard"]
    assert kube.read(disk.claim) == disk.data
    team.helm(major, "upgrade", "--set=keep=true")
    assert "debug" not in kube.get(again)["metadata"]["labels"]


@pytest.mark.standin
@pytest.mark.parametrize("major", [3, 4])
def test_a_release_that_is_uninstalled_once_more_stays_away(kube, ns, team, major):
    held = installed(kube, ns, team, major)
    team.helm(major, "uninstall")
    held.await_snapshot()
    team.helm(major, "upgrade", "--set=keep=true,debug=true")
    team.helm(major, "uninstall")

    assert "WantedAgain" not in [entry["reason"] for entry in held.let_it_go()["log"]]
    assert not kube.list(DEPLOYMENT, ns)


@pytest.mark.standin
def test_a_workload_of_a_release_that_is_deleted_by_hand_stays_away(kube, ns, team):
    held = installed(kube, ns, team, 3)
    kube.delete(held.workload)
    held.await_snapshot()
    kube.patch(held.workload, {"metadata": {"labels": {"seen": "yes"}}})

    assert "WantedAgain" not in [entry["reason"] for entry in held.let_it_go()["log"]]
    assert not kube.list(DEPLOYMENT, ns)


@pytest.mark.standin
@pytest.mark.parametrize("when_deleted", ["Retain", "Delete"])
def test_a_set_comes_back_as_it_was_last_applied_and_on_its_data(kube, ns, team, when_deleted):
    database = team.database(when_deleted=when_deleted)
    team.apply(database)
    held = Held(kube, ns, kube.get(STATEFUL_SET, ns, "db"), claims=2)
    data = kube.fill(ns, "data-db-0")
    kube.delete(held.workload)
    held.await_snapshot()
    database["spec"]["replicas"] = 3
    team.apply(database)

    held.let_it_go()
    wait_for(lambda: team.health() == {"StatefulSet/db": True} and not team.leftovers())
    assert kube.get(STATEFUL_SET, ns, "db")["status"]["readyReplicas"] == 3
    assert kube.read(ns, "data-db-0") == data


@pytest.mark.standin
@pytest.mark.parametrize("major", [3, 4])
def test_a_release_that_is_uninstalled_after_its_workload_has_gone_stays_away(kube, ns, team, major):
    held = installed(kube, ns, team, major)
    team.helm(major, "uninstall")
    held.await_snapshot()
    team.helm(major, "upgrade", "--set=keep=true")
    quota = steps.quota(kube, ns, "none", {"count/deployments.apps": "0"})
    held.finish_snapshot()
    kube.until(NAMESPACE, None, ns, lambda it: "exceeded quota" in said_on(it))
    assert "quota" in kube.cli("status", f"deployment/helm{major}", "-n", ns).stdout

    team.helm(major, "uninstall")
    kube.delete(quota)
    assert "NoLongerWanted" in [entry["reason"] for entry in held.let_it_go()["log"]]
    assert not kube.list(DEPLOYMENT, ns)


def owing_a_set():
    around = Surroundings.of_save()
    around.record.spec.target, around.record.status.wanted_again = watched(STATEFUL_SET, "db").ref, True
    around.record.spec.namespace_uid = "uid-prod"
    return around


def test_a_set_is_not_created_while_a_claim_of_the_old_one_is_yet_to_be_deleted():
    around = owing_a_set()
    owner = {
        "apiVersion": "apps/v1",
        "kind": "StatefulSet",
        "name": "db",
        "uid": around.record.spec.target.uid,
    }
    claim = {"namespace": "prod", "name": "data-db-0", "uid": "uid-member", "ownerReferences": [owner]}

    around.put(CLAIM, {"metadata": claim})
    assert around.follow(await_garbage_collector).verdict.state == "Waiting"
    assert "created again once the garbage collector" in what_remains(around.record)
    around.put(CLAIM, {"metadata": claim | {"deletionTimestamp": "2027-01-01T00:00:00Z"}})
    assert around.follow(await_garbage_collector).passed


def test_a_set_is_guarded_from_its_first_moment_without_the_webhook():
    around = owing_a_set()
    targets = [{"apiVersion": "apps/v1", "kind": "StatefulSet", "name": "db"}]
    put(around.state, terms(guard_spec(steps.RETAIN, targets=targets), kinds=[STATEFUL_SET]))
    around.follow(partial(create_workload, last_seen=None, of_helm={"spec": {"replicas": 1}}))
    (create,) = (step for step in around.steps if isinstance(step, Create))
    assert create.obj.metadata["finalizers"] == ["deletionguard.io/guard"]


@pytest.mark.standin
@pytest.mark.parametrize("tool", ["helm 3", "helm 4", "kubectl", "kubectl --server-side"])
def test_a_workload_comes_back_without_what_was_done_to_the_old_one(kube, ns, team, tool):
    def install(*values):
        if "helm" in tool:
            return team.helm(int(tool[-1]), "upgrade", "--set=keep=true", *values)
        rendered = kube.helm("template", "app", team.chart(), "--no-hooks", *values).stdout
        return kube.kubectl("apply", *tool.split()[1:], "-n", ns, "-f", "-", stdin=rendered)

    install("--set=debug=true")
    (workload,) = kube.list(DEPLOYMENT, ns)
    held = Held(kube, ns, workload, claims=1)
    kube.patch(workload, {"spec": {"paused": True}})
    if "helm" in tool:
        team.helm(int(tool[-1]), "uninstall")
    else:
        kube.delete(workload)
    held.await_snapshot()
    install()

    held.let_it_go()
    again = kube.ready(DEPLOYMENT, ns, workload["metadata"]["name"])
    assert "debug" not in again["metadata"]["labels"]
    install("--set=debug=true")
    assert kube.get(again)["metadata"]["labels"]["debug"] == "on"


@pytest.mark.standin
def test_a_release_that_is_installed_while_the_operator_is_down_has_its_new_values(sandbox, kube, ns, team):
    held = installed(kube, ns, team, 4)
    team.helm(4, "uninstall")
    held.await_snapshot()
    with sandbox.operator_stopped():
        team.helm(4, "upgrade", "--set=keep=true,debug=true")

    held.let_it_go()
    assert kube.ready(DEPLOYMENT, ns, "helm4")["metadata"]["labels"]["debug"] == "on"


WEB = "kind: Deployment\nmetadata: {name: web}\n"


def revision(manifest, deployed=None):
    stored = {
        "name": "shop",
        "info": {"last_deployed": (deployed or at(seconds=1)).isoformat()},
        "manifest": manifest,
    }
    return base64.b64encode(gzip.compress(json.dumps(stored).encode()))


@pytest.mark.parametrize(
    ("release", "expected"),
    [
        (
            revision(f"---\n# Source: a\nkind: Service\nmetadata: {{name: web}}\n---\n# Source: b\n{WEB}"),
            True,
        ),
        (revision(f"---\n# Source: Deployment web\n\n---\n{WEB}"), True),
        (revision(WEB, deployed=at(seconds=-0.1)), False),
        (revision(WEB.replace("web", "web-2")), False),
        (revision("kind: Scaler\nmetadata: {name: web}\nspec: {kind: Deployment}"), False),
        (revision(WEB.replace("web", "web, namespace: other")), False),
        (revision(WEB + "a: &a 1\nspec: [*a]"), True),
        (revision(WEB + "a: &a 1\nspec: [" + "*a, " * 20 + "]"), False),
        (revision("[Deployment, web"), False),
        (revision("Deployment web"), False),
        (revision("Deployment web: " + "[" * 5000), False),
        (revision(WEB + "#" * 2**24), False),
        (base64.b64encode(b"not packed"), False),
        (b"", False),
    ],
    ids=lambda value: str(value) if isinstance(value, bool) else "release",
)
def test_only_a_later_revision_that_has_the_workload_asks_for_it(release, expected):
    secret = {"data": {"release": base64.b64encode(release).decode()}}
    assert bool(manifest_in(secret, Ref.of(DEPLOYMENT, "prod", "web", "uid"), at())) is expected
