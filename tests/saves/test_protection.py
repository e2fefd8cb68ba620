"""What a guard promises is saved, whatever happens to the operator's own objects."""

import pytest

from deletionguard.api import names
from deletionguard.api.resources import NAMESPACE
from deletionguard.sandbox.cluster import NAMESPACE as OPERATOR_NAMESPACE
from tests.support import build, custody, unique, wait_for
from tests.support.custody import catch_up, name_of, new_disk, objection, prune, restore, save
from tests.support.steps import APPROVAL, RETAIN, SNAPSHOT_ONLY, quota, restored, terms_of

pytestmark = pytest.mark.usefixtures("consistent_status")


@pytest.mark.parametrize("gone", ["guard", "workload"])
def test_deleting_the_stored_terms_unguards_nothing(kube, ns, gone):
    """Only the terms remember a guard that has gone, and the claims of a workload that has."""
    disk = new_disk(kube, ns)
    workload = kube.ready(kube.create(build.deployment(ns, claims=["data"])))
    guard = kube.protect(ns, workload, count=2, gates=[RETAIN])
    prune(kube, workload, *([guard] if gone == "guard" else []))
    wait_for(lambda: not kube.list("pod", ns))
    (terms,) = terms_of(kube, ns)
    objection(kube.delete, terms)

    catch_up(kube)
    prune(kube, disk.claim)
    assert restore(kube, disk.claim) == disk.data


def test_the_operators_namespace_is_not_deleted_while_guards_exist(kube, ns):
    disk = new_disk(kube, ns)
    kube.protect(ns, disk.claim, gates=[RETAIN])
    assert "guard" in wait_for(
        lambda: objection(kube.delete, NAMESPACE, None, OPERATOR_NAMESPACE, dry_run=True)
    )
    prune(kube, disk.claim)
    assert restore(kube, disk.claim) == disk.data


def apply_from_git(kube, action):
    """The action is refused, or ends. Then it is removed, as it is after 30 days."""
    if not objection(kube.create, action):
        prune(kube, kube.ended(action))


def test_a_purge_kept_in_git_does_not_reach_a_later_save(kube, ns):
    first = new_disk(kube, ns)
    save(kube, first)
    action = build.action(ns, "Purge", first.claim)
    apply_from_git(kube, action)
    second = new_disk(kube, ns)
    prune(kube, second.claim)

    apply_from_git(kube, action)
    assert second.is_intact()
    assert restore(kube, second.claim) == second.data


def test_an_override_kept_in_git_does_not_reach_a_later_claim(kube, ns):
    first = new_disk(kube, ns)
    guard = kube.protect(ns, first.claim, gates=[RETAIN], mode="Locked")
    action = build.action(ns, "Override", first.claim, reason="retiring the old database")
    apply_from_git(kube, action)
    if objection(kube.delete, first.claim):
        kube.cli("override", "pvc/data", "-n", ns, "--reason", "by hand then", "--yes")
    prune(kube, first.claim)
    second = new_disk(kube, ns)
    kube.protected(guard, 1)

    apply_from_git(kube, action)
    assert "Locked" in kube.refusal(second.claim)
    assert kube.read(second.claim) == second.data


@pytest.mark.parametrize(
    "terms", [{"mode": "Locked", "gates": []}, {"gates": [APPROVAL]}], ids=["Locked", "approval only"]
)
def test_an_override_parks_the_volume_though_no_gate_preserves_it(kube, ns, terms):
    disk = new_disk(kube, ns)
    kube.protect(ns, disk.claim, **terms)
    kube.cli("override", "pvc/data", "-n", ns, "--reason", "in a hurry", "--yes")
    prune(kube, disk.claim)
    assert restore(kube, disk.claim) == disk.data


def owned_by(manifest, owner):
    reference = {**build.target(owner), "uid": owner["metadata"]["uid"]}
    manifest["metadata"]["ownerReferences"] = [reference]
    return manifest


def machine_with_a_disk(kube, ns, define, *, granted):
    """As a virtual machine owns a data volume, which owns the claim."""
    machine = kube.create(build.instance(define(build.crd("Machine")), ns))
    between = kube.create(owned_by(build.instance(define(build.crd("Drive"), granted=granted), ns), machine))
    return machine, custody.filled(kube, kube.create(owned_by(build.claim(ns), between)))


def test_a_claim_that_is_owned_through_another_kind_is_saved(kube, ns, define):
    machine, disk = machine_with_a_disk(kube, ns, define, granted=True)
    guard = kube.protect(ns, machine, gates=[SNAPSHOT_ONLY])
    kube.condition(guard, "Ready")
    prune(kube, machine)
    prune(kube, disk.claim)  # The garbage collector would, once it has discovered the kinds.
    assert restore(kube, disk.claim) == disk.data


def test_a_guard_names_the_kind_that_it_may_not_follow_to_a_claim(kube, ns, define):
    machine, _ = machine_with_a_disk(kube, ns, define, granted=False)
    custody.says(kube, kube.protect(ns, machine, gates=[SNAPSHOT_ONLY]), "drives")


def warning_on_delete(kube, obj):
    where = (obj["kind"], name_of(obj), "-n", obj["metadata"]["namespace"])
    return kube.kubectl("delete", *where, "--wait=false", check=False).stderr


def test_where_a_gate_reaches_no_claim_the_guard_and_the_delete_say_so(kube, ns):
    workload = kube.create(build.deployment(ns, replicas=0))
    custody.says(kube, kube.protect(ns, workload, gates=[SNAPSHOT_ONLY]), "no claim")
    warning = warning_on_delete(kube, workload)
    assert "no claim" in warning
    assert "data is saved" not in warning


def test_a_delete_promises_no_save_that_when_skips(kube, ns):
    disk = new_disk(kube, ns)
    kube.protect(ns, disk.claim, gates=[{**SNAPSHOT_ONLY, "when": "false"}])
    assert "data is saved" not in warning_on_delete(kube, disk.claim)
    wait_for(disk.is_erased)


@pytest.fixture
def full_vault(kube):
    name = unique("no-claims")
    made = quota(kube, names.VAULT, name, {"persistentvolumeclaims": "0"})
    wait_for(lambda: objection(kube.create, build.claim(names.VAULT), dry_run=True))
    yield name
    kube.delete(made)


@pytest.mark.parametrize("way_out", ["restore", "override", "Disabled"])
def test_a_full_vault_is_named_and_blocks_no_way_out(kube, ns, full_vault, way_out):
    disk = new_disk(kube, ns)
    guard = kube.protect(ns, disk.claim)
    kube.delete(disk.claim)
    kube.until(*disk.volume, lambda it: it["spec"]["persistentVolumeReclaimPolicy"] == "Retain")
    custody.says(kube, kube.record(disk.claim), full_vault)

    if way_out == "override":
        kube.cli("override", "pvc/data", "-n", ns, "--reason", "the vault is full", "--yes")
    elif way_out == "Disabled":
        kube.patch(guard, {"spec": {"mode": "Disabled"}})
    if way_out != "restore":
        kube.gone(disk.claim)
    assert restore(kube, disk.claim) == disk.data


def test_a_workload_whose_claims_have_huge_annotations_is_saved_and_goes(kube, ns):
    notes = {"example.com/notes": "x" * 200_000}
    disks = [new_disk(kube, ns, f"data-db-{index}", annotations=notes) for index in range(8)]
    workload = kube.create(build.statefulset(ns, replicas=0))
    kube.protect(ns, workload, count=9)
    prune(kube, workload)
    for index, disk in enumerate(disks):
        assert restored(kube, disk.claim, restore={"name": f"copy-{index}"}) == disk.data
