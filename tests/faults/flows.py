"""The main flows. Each is a generator: it prepares, yields, does the part under test, yields, and checks."""

from deletionguard.api import names
from deletionguard.api.resources import CLAIM, GUARD, JOB, RECORD, VOLUME
from tests.support import build, steps, wait_for
from tests.support.steps import RETAIN, SNAPSHOT_ONLY, status_of, succeeded


def _guarded(kube, ns, *gates, **spec):
    claim, data = kube.filled_claim(ns)
    kube.protect(ns, claim, gates=gates, **spec)
    return claim, data, kube.handle(claim)


def delete(kube, claim, gate):
    kube.delete(claim)
    kube.gone(claim)
    if gate is SNAPSHOT_ONLY:
        steps.only_snapshot_left(kube, claim)


def restore(kube, claim):
    target = {**build.target(claim), "uid": claim["metadata"]["uid"]}
    succeeded(kube.ended(submit(kube, build.action(claim["metadata"]["namespace"], "Restore", target))))


def submit(kube, action):
    """With its author, as the plugin does, since the webhook that would fill it in may be away."""
    review = {"apiVersion": "authentication.k8s.io/v1", "kind": "SelfSubjectReview"}
    who = kube.create(review)["status"]["userInfo"]
    action["spec"]["author"] = {"username": who["username"], "groups": who["groups"]}
    return kube.create(action)


def _is_back(kube, claim, data):
    assert kube.read(claim) == data
    volume = kube.get(VOLUME, None, kube.get(claim)["spec"]["volumeName"])
    assert volume["spec"]["persistentVolumeReclaimPolicy"] == "Delete"
    assert names.RECORD_LABEL not in volume["metadata"].get("labels", {})
    assert set(filter(names.is_ours, kube.get(claim)["metadata"]["annotations"])) <= {names.DECLARED_SOURCE}


def snapshot(rig, kube, ns):
    claim, data, handle = _guarded(kube, ns, SNAPSHOT_ONLY)
    yield
    delete(kube, claim, SNAPSHOT_ONLY)
    yield
    assert handle not in rig.sandbox.stored_volumes()
    restore(kube, claim)
    _is_back(kube, claim, data)
    assert len(rig.snapshots_of[handle]) == 1


def move(rig, kube, ns):
    claim, data, handle = _guarded(kube, ns, RETAIN)
    yield
    delete(kube, claim, RETAIN)
    kube.until(VOLUME, None, claim["spec"]["volumeName"], lambda it: it["status"]["phase"] == "Released")
    yield
    restore(kube, claim)
    _is_back(kube, claim, data)
    assert kube.handle(claim) == handle


def expiry(rig, kube, ns):
    claim, _, handle = _guarded(kube, ns, build.SNAPSHOT_GATE, keepFor="1s")
    name = names.record_name(claim["kind"], "data", claim["metadata"]["uid"])
    yield
    delete(kube, claim, build.SNAPSHOT_GATE)
    kube.gone(RECORD, names.VAULT, name)
    kube.gone(RECORD, ns, name)
    yield
    assert handle not in rig.sandbox.stored_volumes()
    assert len(rig.snapshots_of[handle]) == 1


def _restored(rig, kube, ns, gate):
    claim, data, handle = _guarded(kube, ns, gate)
    delete(kube, claim, gate)
    yield
    restore(kube, claim)
    yield
    _is_back(kube, claim, data)
    assert (kube.handle(claim) == handle) == (gate is RETAIN)
    assert [each["state"] for each in kube.record(claim)["status"]["restores"]] == ["Done"]


def restore_from_volume(rig, kube, ns):
    return _restored(rig, kube, ns, RETAIN)


def restore_from_snapshot(rig, kube, ns):
    return _restored(rig, kube, ns, SNAPSHOT_ONLY)


def _recreated(rig, kube, ns, gate):
    """If the operator dies in the CREATE, that is refused and sent again. The claim never starts empty."""
    claim, data, _ = _guarded(kube, ns, gate, restoreOnRecreate=True)
    delete(kube, claim, gate)
    yield
    again = kube.create(build.claim(ns))
    kube.bound(again)
    status_of(kube, claim, lambda it: all(each["state"] in ("Done", "Failed") for each in it["restores"]))
    yield
    _is_back(kube, claim, data)


def recreate_on_volume(rig, kube, ns):
    return _recreated(rig, kube, ns, RETAIN)


def recreate_from_snapshot(rig, kube, ns):
    return _recreated(rig, kube, ns, SNAPSHOT_ONLY)


def approval(rig, kube, ns):
    obj, _ = steps.guarded_map(kube, ns, {"name": "sign-off", "approval": {"count": 2}})
    first, second = (kube.as_user(build.unique("approver"), ["system:masters"]) for _ in range(2))
    yield
    # A DELETE that meets a starting operator may leave its requester unconfirmed, and asks to be repeated.
    assert "0 of 2" in wait_for(lambda: "not confirmed" not in (said := kube.refusal(obj)) and said)
    succeeded(kube.ended(submit(first, build.action(ns, "Approve", obj))))
    assert "1 of 2" in wait_for(lambda: "0 of 2" not in (said := kube.refusal(obj)) and said)
    succeeded(kube.ended(submit(second, build.action(ns, "Approve", obj))))
    kube.record(obj, "Passed")
    delete(kube, obj, None)
    yield
    assert [each["reason"] for each in kube.record(obj)["status"]["log"]].count("Approved") == 2


def job(rig, kube, ns):
    runs = kube.files(kube.create(build.claim(ns, "notes"))) / "runs"
    obj, _ = steps.guarded_map(kube, ns, steps.job("echo ran >> /data/runs", claims=["notes"]))
    yield
    while not kube.is_admitted(obj):
        kube.record(obj, "Passed")
    assert runs.exists()
    kube.gone(obj)
    wait_for(lambda: not kube.list(JOB, ns))
    yield
    assert runs.read_text() == "ran\n"


def purge_namespace(kube, where, ns, storage_delay=0):
    """Returns the action's status. `storage_delay` is how long the storage may put off an erasure."""
    action = submit(kube, build.action(where, "Purge", build.namespace(ns)))
    wait_for(lambda: has_ended(kube.get(action)), f"the purge of {ns}", extra=storage_delay)
    return kube.get(action)["status"]


def has_ended(action):
    return action and action["status"]["phase"] in ("Succeeded", "Failed")


def clear_out(kube, ns, storage_delay=0):
    """Ends the guards, deletes the claims and purges the rest. Nothing of the namespace's may stay."""
    for guard in kube.list(GUARD, ns):
        kube.protected(kube.patch(guard, {"spec": {"mode": "Disabled"}}), 0)
        kube.delete(guard)
    for claim in kube.list(CLAIM, ns):
        kube.delete(claim)
        kube.gone(claim)
    purge = purge_namespace(kube, ns, ns, storage_delay)
    assert purge["phase"] == "Succeeded" or "nothing is saved" in purge["message"], purge


FLOWS = [
    *(snapshot, move, expiry, restore_from_volume, restore_from_snapshot),
    *(recreate_on_volume, recreate_from_snapshot, approval, job),
]
