"""Whatever becomes healthy without a guard becomes healthy with one, with nobody's help."""

import pytest

from deletionguard.api.resources import CLAIM, STATEFUL_SET
from tests.harm.team import Team
from tests.harm.twins import SlowSnapshots, Twins, guard_everything, long
from tests.support import build, steps, unique
from tests.support.custody import name_of


def twins_in(kube, directory, **options):
    plain, guarded = (Team(kube, kube.namespace(unique(name)), directory) for name in ("plain", "guarded"))
    return Twins(plain, guarded, **options)


@pytest.fixture
def guarded_twins(kube, tmp_path):
    made = []

    def guarded_twins(*, refuses=False, workloads=False):
        twins = twins_in(kube, tmp_path, snapshots=SlowSnapshots(kube), refuses=refuses)
        snapshot = {
            "name": "final",
            "snapshot": {"volumeSnapshotClassName": name_of(twins.snapshots.snapshot_class)},
        }
        gates = (*[steps.APPROVAL] * refuses, snapshot)
        made.append(guard_everything(kube, twins.guarded.ns, *gates, workloads=workloads))
        return twins

    yield guarded_twins
    for guard in made:
        kube.protected(kube.patch(guard, {"spec": {"mode": "Disabled"}}), 0)
        kube.delete(guard)


@pytest.mark.standin
@pytest.mark.parametrize(
    "guard", [{}, {"refuses": True}, {"workloads": True}], ids=["saved", "refused", "workloads"]
)
@pytest.mark.parametrize("rounds", [pytest.param(2, id="quick"), pytest.param(8, id="long", marks=long)])
def test_a_guard_does_no_harm(guarded_twins, guard, rounds):
    guarded_twins(**guard).run(rounds)


@long
def test_the_recycle_bin_does_no_harm(new_sandbox, tmp_path):
    with new_sandbox() as cluster:
        cluster.install(
            {"recycleBin": {"enabled": True, "trustNamespaceName": True, "excludeNamespaces": ["plain-*"]}}
        )
        twins = twins_in(cluster.kube, tmp_path)
        twins.run(8)
        assert cluster.kube.list("deletionrecord", twins.guarded.ns)
        assert not cluster.kube.list("deletionrecord", twins.plain.ns)


@pytest.mark.standin
def test_a_replica_that_is_scaled_away_and_back_during_its_snapshot_returns(kube, ns, tmp_path):
    team, snapshots = Team(kube, ns, tmp_path), SlowSnapshots(kube)
    workload = kube.ready(kube.create(team.database()))
    kube.protect(ns, build.selecting(), count=2, gates=[steps.snapshot_with(snapshots.snapshot_class)])
    claim = kube.get(CLAIM, ns, "data-db-1")
    snapshots.stall()
    team.scale(1)
    steps.gate_of(kube, claim, "Waiting", "SnapshotPending")
    team.scale(2)
    kube.until(workload, lambda it: it["status"]["observedGeneration"] == it["metadata"]["generation"])
    snapshots.resume()

    kube.until(
        workload, lambda it: it["status"]["readyReplicas"] == 2 and not it["metadata"].get("annotations")
    )


def test_after_a_refused_scale_down_the_pods_run_on_their_data(kube, ns, tmp_path):
    team = Team(kube, ns, tmp_path)
    kube.ready(kube.create(team.database()))
    claims = [kube.get(CLAIM, ns, f"data-db-{index}") for index in range(2)]
    data = [kube.fill(claim) for claim in claims]
    kube.protect(ns, build.selecting(), count=2, gates=[steps.APPROVAL])
    team.scale(0)
    for claim in claims:
        kube.record(claim, "Pending")
    steps.succeeded(kube.act("Approve", claims[0]))
    steps.status_of(kube, claims[0], lambda it: "1 of 1 approvals, and needs one more" in it["message"])
    steps.succeeded(kube.act("Cancel", claims[1]))
    team.scale(2)

    kube.until(STATEFUL_SET, ns, "db", lambda it: it["status"]["readyReplicas"] == 2)
    assert [kube.read(claim) for claim in claims] == data
    assert all(steps.is_whole(kube, claim) for claim in claims)
    for claim in claims:
        assert "scaled up again" in kube.record(claim, "Expired")["status"]["message"]
    assert "0 of 1 approvals" not in kube.cli("status", "pvc/data-db-1", "-n", ns).stdout
    assert "no deletion" in steps.failed(kube.act("Approve", claims[0]))
    steps.succeeded(kube.act("Cancel", claims[0]))
    assert not kube.run(kube.sandbox.operator_account.client.can("delete", CLAIM, ns))


def test_a_claim_that_a_deleted_set_still_owns_outlasts_its_guard_once_the_set_is_back(kube, ns):
    workload, claim, data = steps.database(kube, ns)
    guard = kube.protect(ns, claim, gates=[steps.APPROVAL])
    kube.delete(workload)
    dead = {**build.target(workload), "uid": workload["metadata"]["uid"], "controller": True}
    kube.patch(claim, {"metadata": {"ownerReferences": [dead]}})  # As a slow controller leaves it.
    kube.record(claim, "Pending")

    kube.create(build.statefulset(ns))
    kube.until(claim, lambda it: "ownerReferences" not in it["metadata"])
    kube.protected(kube.patch(guard, {"spec": {"mode": "Disabled"}}), 0)
    assert kube.read(claim) == data
