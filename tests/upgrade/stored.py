"""Each kind of thing that an operator stores.

A function here has the running release store one, and returns the check that a later release must pass.
The checks act as users do and compare bytes, so they do not depend on how anything is stored.
"""

import json
from concurrent.futures import ThreadPoolExecutor

from deletionguard.api import names
from deletionguard.api.resources import SNAPSHOT
from deletionguard.sandbox.layout import FILE_DRIVER
from tests.support import build, wait_for
from tests.support.steps import RETAIN, is_whole, restored, snapshot_with, succeeded


def _snapshot_class(kube, **options):
    return kube.create(build.snapshot_class(**options))


def _delete(kube, obj):
    kube.delete(obj)
    kube.gone(obj)


def _erased(kube, handle):
    wait_for(lambda: handle not in kube.sandbox.stored_volumes(), f"volume {handle} to be erased")


def parked_volume(kube, ns):
    claim, data = kube.filled_claim(ns)
    handle = kube.handle(claim)
    kube.protect(ns, claim, gates=[RETAIN])
    _delete(kube, claim)

    def check():
        assert restored(kube, claim) == data
        assert kube.handle(ns, "data") == handle

    return check


def snapshot(kube, ns):
    claim, data = kube.filled_claim(ns)
    handle = kube.handle(claim)
    kube.protect(ns, claim, gates=[snapshot_with(_snapshot_class(kube))])
    _delete(kube, claim)
    _erased(kube, handle)

    def check():
        assert restored(kube, claim) == data

    return check


def manifest(kube, ns):
    data = {"key": build.unique("value")}
    settings = kube.create(build.config_map(ns, data=data))
    kube.protect(ns, settings, gates=[])
    _delete(kube, settings)

    def check():
        printed = kube.cli("restore", "cm/settings", "-n", ns, "--manifest", "-o", "json").stdout
        assert json.loads(printed)["data"] == data

    return check


def open_request(kube, ns):
    """One of two approvals has been given."""
    claim, data = kube.filled_claim(ns)
    kube.protect(ns, claim, gates=[{"name": "sign-off", "approval": {"count": 2}}, RETAIN])
    first, second = (kube.tenant(ns, "deletionguard-approver") for _ in range(2))
    kube.refusal(claim)
    succeeded(first.act("Approve", claim))

    def check():
        assert "sign-off" in kube.refusal(claim)
        succeeded(second.act("Approve", claim))
        kube.record(claim, "Passed")
        wait_for(lambda: _is_admitted(kube, claim), "the answering replica to see the pass")
        _delete(kube, claim)
        assert restored(kube, claim) == data

    return check


def _is_admitted(kube, claim):
    name, ns = claim["metadata"]["name"], claim["metadata"]["namespace"]
    return kube.kubectl("delete", "pvc", name, "-n", ns, "--dry-run=server", check=False).returncode == 0


def deletion_waiting_for_a_pod(kube, ns):
    claim, _ = kube.filled_claim(ns)
    handle = kube.handle(claim)
    pod = kube.ready(kube.create(build.pod(ns, claims=["data"])))
    kube.protect(ns, claim, gates=[snapshot_with(_snapshot_class(kube))])
    kube.delete(claim)
    kube.record(claim, "Saving")

    def check():
        last_bytes = kube.fill(claim)
        kube.delete(pod)
        kube.gone(claim)
        _erased(kube, handle)
        assert restored(kube, claim) == last_bytes

    return check


def deletion_waiting_for_its_snapshot(kube, ns):
    """The volume is in the vault, and the snapshot has been asked for."""
    claim, data = kube.filled_claim(ns)
    handle, slow = kube.handle(claim), _snapshot_class(kube, delaySeconds=3600)
    kube.protect(ns, claim, gates=[snapshot_with(slow)])
    kube.delete(claim)
    of_its_record = f"{names.RECORD_LABEL}={kube.record(claim, 'Saving')['metadata']['name']}"
    wait_for(lambda: kube.list(SNAPSHOT, names.VAULT, labels=of_its_record))

    def check():
        assert kube.get(claim), "it went before its snapshot was ready"
        kube.patch(slow, {"parameters": {"delaySeconds": "0"}})
        kube.gone(claim)
        _erased(kube, handle)
        assert restored(kube, claim) == data

    return check


def lingering_object(kube, ns):
    """Its guard has gone, so only the stored terms say that it is saved and comes back."""
    claim, data = kube.filled_claim(ns)
    _delete(kube, kube.protect(ns, claim, gates=[RETAIN], restoreOnRecreate=True))

    def check():
        assert is_whole(kube, claim)
        _delete(kube, claim)
        kube.record(claim, "Deleted")
        assert kube.read(kube.create(build.claim(ns))) == data

    return check


def forced_deletion(kube, ns):
    """The volume is kept because its pod may still write. The record has a field of format 2 for that."""
    unattached = kube.create(build.storage_class(driver=FILE_DRIVER))["metadata"]["name"]
    claim, data = kube.filled_claim(ns, storageClassName=unattached)
    handle = kube.handle(claim)
    pod = kube.ready(kube.create(build.pod(ns, claims=["data"])))
    kube.protect(ns, claim, gates=[snapshot_with(_snapshot_class(kube, driver=FILE_DRIVER))])
    kube.delete(claim)
    kube.record(claim, "Saving")
    kube.delete(pod, grace=0)
    kube.gone(claim)
    doubt = kube.record(claim, "Deleted")["status"]["volume"]["unconfirmedUnmount"]

    def check():
        succeeded(kube.act("Restore", claim, restore={"asSnapshot": True}))  # This writes the record.
        assert kube.record(claim)["status"]["volume"].get("unconfirmedUnmount") == doubt
        assert restored(kube, claim) == data
        assert kube.handle(ns, "data") == handle

    return check


def edited_guard(kube, ns):
    """Its stored spec has a field of format 2, and is written again after the upgrade."""
    settings = kube.create(build.config_map(ns))
    guard = kube.protect(ns, settings, gates=[], restoreInto=["elsewhere"])

    def check():
        kube.patch(guard, {"spec": {"mode": "Disabled"}})
        kube.until(settings, lambda it: "finalizers" not in it["metadata"])

    return check


KINDS = (
    parked_volume,
    snapshot,
    manifest,
    open_request,
    deletion_waiting_for_a_pod,
    deletion_waiting_for_its_snapshot,
    lingering_object,
)
KINDS_OF_FORMAT_2 = (forced_deletion, edited_guard)


def together(tasks, stage):
    """Runs named functions at once. A failure names the stage and each one that failed."""
    with ThreadPoolExecutor(len(tasks)) as pool:
        futures = {name: pool.submit(task) for name, task in tasks.items()}
    errors = {name: future.exception() for name, future in futures.items() if future.exception()}
    if errors:
        raise ExceptionGroup(f"{stage}: {', '.join(errors)}", list(errors.values()))
    return {name: future.result() for name, future in futures.items()}


def store(kube, stored_format):
    """Stores one of each kind that this format has. Returns their checks, by name."""

    def task(kind):
        return lambda: kind(kube, kube.namespace())

    kinds = KINDS + (KINDS_OF_FORMAT_2 if stored_format >= 2 else ())
    return together({kind.__name__: task(kind) for kind in kinds}, "storing")
