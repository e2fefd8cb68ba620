"""What the scenarios share."""

import asyncio
import contextlib
from datetime import datetime, timedelta

from deletionguard.api import names
from deletionguard.api.resources import CONFIG_MAP, EVENT, SNAPSHOT_CONTENT, Resource
from deletionguard.kube.informer import Cache
from tests.support import build, wait_for

APPROVAL = {"name": "sign-off", "approval": {}}
RETAIN = {"name": "keep", "retainVolume": {}}
UNUSED = {"name": "unused", "unused": {}}
# The volume goes at once, so that a restore proves the snapshot.
SNAPSHOT_ONLY = {"name": "final-snapshot", "snapshot": {"keepVolumeFor": "0s"}}


def delay(duration):
    return {"name": "wait", "delay": {"duration": duration}}


def job(script, name="backup", **options):
    return {"name": name, "job": {"template": build.job_template(script, **options)}}


def snapshot_with(snapshot_class, **gate):
    name = snapshot_class if isinstance(snapshot_class, str) else snapshot_class["metadata"]["name"]
    return {
        "name": "final-snapshot",
        "snapshot": {"volumeSnapshotClassName": name, "keepVolumeFor": "0s"},
        **gate,
    }


def guarded_map(kube, ns, *gates, name="settings", **spec):
    obj = kube.create(build.config_map(ns, name))
    return obj, kube.protect(ns, obj, name=name, gates=gates, **spec)


def database(kube, ns, **options):
    """A running StatefulSet, its claim, and the bytes in it."""
    workload = kube.ready(kube.create(build.statefulset(ns, **options)))
    claim = kube.bound(ns, "data-db-0")
    return workload, claim, kube.fill(claim)


def is_whole(kube, obj):
    now = kube.get(obj)
    return (
        bool(now)
        and now["metadata"]["uid"] == obj["metadata"]["uid"]
        and "deletionTimestamp" not in now["metadata"]
    )


def ours(kube, obj):
    return [each for each in kube.get(obj)["metadata"].get("finalizers", []) if names.is_ours(each)]


def status_of(kube, obj, test):
    """The status of the object's record, once it passes the test."""
    return wait_for(lambda: (status := kube.record(obj)["status"]) and test(status) and status)


def gate_of(kube, obj, state, reason=None, name=None):
    """Waits for a gate in that state."""

    def find():
        gates = kube.record(obj)["status"]["gates"]
        found = [
            g
            for g in gates
            if g["state"] == state and reason in (None, g["reason"]) and name in (None, g["name"])
        ]
        assert found, gates
        return found[0]

    return wait_for(find)


def only_snapshot_left(kube, claim):
    return status_of(kube, claim, lambda it: it["phase"] == "Deleted" and it["volume"]["state"] == "Gone")


def succeeded(action):
    assert action["status"]["phase"] == "Succeeded", action["status"]
    return action["status"]["message"]


def failed(action):
    assert action["status"]["phase"] == "Failed", action["status"]
    return action["status"]["message"]


def restored(kube, claim, **options):
    """The bytes that a restore brings back."""
    succeeded(kube.act("Restore", claim, **options))
    into = options.get("restore", {})
    meta = claim["metadata"]
    return kube.read(into.get("toNamespace", meta["namespace"]), into.get("name", meta["name"]))


def contents_of(kube, obj):
    name = kube.record(obj)["metadata"]["name"]
    found = kube.list(SNAPSHOT_CONTENT, labels=f"{names.RECORD_LABEL}={name}")
    return [each for each in found if not each["metadata"]["name"].startswith(names.RESTORE_PREFIX)]


@contextlib.contextmanager
def watching(kube, resource, ns, on_change):
    async def start():
        cache = Cache(kube.client, resource, on_change, namespace=ns)
        task = asyncio.create_task(cache.informer.run())
        await cache.informer.listed.wait()
        return task

    async def stop(task):
        task.cancel()

    task = kube.run(start())
    try:
        yield
    finally:
        kube.run(stop(task))


def event(kube, obj, reason):
    fields = f"involvedObject.uid={obj['metadata']['uid']},reason={reason}"
    return wait_for(lambda: kube.list(EVENT, obj["metadata"].get("namespace", "default"), fields=fields))[0]


def terms_of(kube, ns):
    return [
        each
        for each in kube.list(CONFIG_MAP, names.VAULT)
        if each["metadata"]["name"].startswith(f"terms-{ns}-")
    ]


def quota(kube, ns, name, hard):
    """A ResourceQuota that is in force at once."""
    made = kube.create(build.manifest("v1", "ResourceQuota", ns, name, spec={"hard": hard}))
    return kube.patch(made, {"status": {"hard": hard, "used": dict.fromkeys(hard, "0")}}, sub="status")


def grant_kind(kube, crd):
    spec = crd["spec"]
    rule = {
        "apiGroups": [spec["group"]],
        "resources": [spec["names"]["plural"]],
        "verbs": ["get", "list", "watch", "patch"],
    }
    labels = {"deletionguard.io/aggregate-to-operator": "true"}
    kube.create(
        build.manifest(
            "rbac.authorization.k8s.io/v1",
            "ClusterRole",
            None,
            build.unique("kind"),
            labels=labels,
            rules=[rule],
        )
    )
    operator, resource = (
        kube.sandbox.operator_account,
        Resource(f"{spec['group']}/v1", "", rule["resources"][0]),
    )
    client = operator.client
    wait_for(lambda: operator.run(client.can("patch", resource)))


def days_between(start, end):
    return round((datetime.fromisoformat(end) - datetime.fromisoformat(start)) / timedelta(days=1))


@contextlib.contextmanager
def destroying_controller(kube, obj, outside):
    """Deletes the file `outside` as soon as the object is Terminating, whatever finalizers it has."""
    resource, meta = kube.resource(obj), obj["metadata"]

    def put(seen):
        if seen["metadata"].get("deletionTimestamp"):
            outside.unlink(missing_ok=True)

    with watching(kube, resource, meta["namespace"], put):
        yield
