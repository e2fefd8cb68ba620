"""A workload that is installed again during its snapshot is there afterwards, as it would be unguarded."""

import base64
import gzip
import json

import pytest

from deletionguard.api.record import Ref
from deletionguard.api.resources import CLAIM, DEPLOYMENT, STATEFUL_SET
from deletionguard.restores.helm_release import declares
from tests.harm.team import Team
from tests.harm.twins import SlowSnapshots
from tests.support import steps, wait_for
from tests.support.custody import filled
from tests.support.values import at


class Held:
    """A guarded workload whose snapshot is not ready until `let_it_go`."""

    def __init__(self, kube, ns, workload, claims):
        self.kube, self.workload, self._snapshots = kube, kube.ready(workload), SlowSnapshots(kube)
        gate = steps.snapshot_with(self._snapshots.snapshot_class)
        kube.protect(ns, workload, count=1 + claims, gates=[gate])
        self._snapshots.stall()

    def await_snapshot(self):
        steps.gate_of(self.kube, self.workload, "Waiting", "SnapshotPending")

    def let_it_go(self):
        """Returns the status of its record, once nothing more is to be done."""
        self._snapshots.resume()
        self.kube.gone(self.workload)
        return steps.status_of(
            self.kube, self.workload, lambda it: it["phase"] == "Deleted" and "wantedAgain" not in it
        )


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


WEB = "kind: Deployment\nmetadata: {name: web}\n"


def revision(manifest, deployed=None):
    stored = {"info": {"last_deployed": (deployed or at(seconds=1)).isoformat()}, "manifest": manifest}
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
    assert declares(secret, Ref.of(DEPLOYMENT, "prod", "web", "uid"), at()) is expected
