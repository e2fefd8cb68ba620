"""What waits says so where its owner looks, with a tenant's rights alone."""

import json
import re
import shlex

import pytest

from deletionguard.api import names
from deletionguard.api.resources import CLUSTER_ROLE, NAMESPACE, VOLUME
from tests.harm.twins import SlowSnapshots
from tests.support import build, steps, wait_for
from tests.support.custody import new_disk, prune


def flat(text):
    return " ".join(text.split())


def said_everywhere(reader, ns, objects, *words):
    """Waits until `kubectl describe` and `status` both have the words, for each object."""
    for obj in objects:
        for look in (("kubectl", "describe"), ("deletionguard", "status")):

            def says(look=look, obj=obj):
                shown = flat(reader.execute(*look, obj, "-n", ns).stdout)
                assert all(each in shown for each in words), shown
                return True

            wait_for(says, f"`{' '.join(look)} {obj}` to say {words}")


def command_in(text, verb):
    return shlex.split(re.search(rf"kubectl deletionguard ({verb} \S+ -n [\w-]+)", text)[1])


@pytest.mark.standin
def test_a_held_claim_says_so_on_itself_its_workload_and_its_namespace(kube, ns):
    tenant, snapshots = kube.tenant(ns, "edit"), SlowSnapshots(kube)
    _, claim, data = steps.database(kube, ns)
    kube.protect(ns, claim, gates=[steps.snapshot_with(snapshots.snapshot_class)])
    snapshots.stall()
    tenant.delete(claim)
    tenant.delete("pod", ns, "db-0")

    restore = f"kubectl deletionguard restore pvc/data-db-0 -n {ns}"
    places = ("pvc/data-db-0", "statefulset/db", f"ns/{ns}")
    said_everywhere(tenant, ns, places, "is not ready yet", "its data is already safe", restore)
    tenant.cli(*command_in(restore, "restore"), "--yes")
    assert kube.read(claim) == data
    kube.until(NAMESPACE, None, ns, lambda it: names.WAITING not in it["metadata"].get("annotations", {}))


@pytest.mark.standin
def test_a_namespace_that_is_stuck_on_a_snapshot_says_how_to_let_the_revert_through(kube, ns):
    viewer, disk = kube.tenant(None, "view"), new_disk(kube, ns)
    broken = kube.create(build.snapshot_class(error="snapshot quota exceeded"))
    kube.protect(ns, disk.claim, gates=[steps.snapshot_with(broken)])
    kube.delete(NAMESPACE, None, ns)

    override = f"kubectl deletionguard override pvc/data -n {ns}"
    said_everywhere(viewer, ns, ("pvc/data", f"ns/{ns}"), "snapshot quota exceeded", "already safe", override)
    assert "Nothing of this object is saved" not in viewer.cli("status", f"ns/{ns}").stdout
    assert ": let through" in kube.cli("status", f"ns/{ns}").stdout
    assert "deletionguard restore" not in viewer.cli("status", "pvc/data", "-n", ns).stdout
    kube.cli(*command_in(override, "override"), "--reason", "the revert is waiting", "--yes")
    kube.gone(NAMESPACE, None, ns)
    assert disk.is_intact()
    assert names.WAITING not in kube.record(disk.claim)["status"]["volume"]["claim"].get("annotations", {})


@pytest.mark.standin
def test_restore_of_a_workload_that_is_still_held_says_so(kube, ns):
    snapshots, (workload, _, _) = SlowSnapshots(kube), steps.database(kube, ns)
    kube.protect(ns, workload, count=2, gates=[steps.snapshot_with(snapshots.snapshot_class)])
    snapshots.stall()
    kube.delete(workload)
    steps.gate_of(kube, workload, "Waiting")
    said = kube.execute("deletionguard", "restore", "statefulset/db", "-n", ns, "--yes", check=False)
    assert "is held, and nothing of it is saved yet" in said.stderr
    snapshots.resume()
    kube.gone(workload)


def test_a_claim_that_waits_for_its_save_says_what_it_awaits(kube, ns):
    tenant, old = kube.tenant(ns, "view"), new_disk(kube, ns, "old")
    kube.protect(ns, build.selecting(), gates=[steps.RETAIN])
    new = kube.create(build.claim(ns, "new", annotations={names.RESTORE_FROM: "old"}))
    kube.create(build.deployment(ns, claims=["new"]))

    awaited = f"until claim {ns}/old has been deleted and saved"
    said_everywhere(tenant, ns, ("pvc/new", "deployment/app", f"ns/{ns}"), awaited, "deletionguard history")
    assert "Live but waiting" in tenant.cli("status", "pvc/new", "-n", ns).stdout
    overview = tenant.cli("status", "-n", ns).stdout
    assert awaited in overview
    assert re.search(r"pvc/new +guard +Waiting", overview)
    prune(kube, old.claim)
    assert kube.read(new) == old.data
    kube.until(NAMESPACE, None, ns, lambda it: names.WAITING not in it["metadata"].get("annotations", {}))


def test_an_operator_that_lacks_a_right_or_is_down_is_not_shown_as_ready(platform):
    kube = platform.kube
    ns = kube.namespace()
    tenant, guard = kube.tenant(ns, "view"), kube.protect(ns, new_disk(kube, ns).claim)

    def report():
        return json.loads(tenant.cli("status", "-n", ns, "-o", "json").stdout)

    assert (report()["operatorRunning"], report()["guards"][0]["ready"]) == (True, True)
    role = kube.get(CLUSTER_ROLE, None, names.OPERATOR)
    fewer = [
        rule | {"verbs": ["get", "list", "watch"]} if rule["resources"] == [VOLUME.plural] else rule
        for rule in role["rules"]
    ]
    kube.patch(role, {"rules": fewer})
    assert "may not patch persistentvolumes" in kube.condition(guard, "Ready", "False")["message"]
    wait_for(lambda: "may not patch persistentvolumes" in (report()["operatorProblem"] or ""))
    kube.patch(role, {"rules": role["rules"]})
    wait_for(lambda: report()["guards"][0]["ready"])

    platform.stop_operator()
    wait_for(lambda: report()["operatorRunning"] is False)
    assert not report()["guards"][0]["ready"]
    assert "the operator is not running" in tenant.cli("status", "pvc/data", "-n", ns).stderr
