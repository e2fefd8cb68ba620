"""The drill of a snapshot gate: snapshot a live claim, and fill a scratch claim from that."""

from collections.abc import Awaitable, Callable
from typing import Literal

from deletionguard.api.gates import SnapshotGate
from deletionguard.api.resources import (
    CLAIM,
    EVENT,
    POD,
    SNAPSHOT,
    SNAPSHOT_CLASS,
    STORAGE_CLASS,
    VOLUME,
    Obj,
)
from deletionguard.api.storage import dies_with_volume, to_bytes
from deletionguard.decide import claims, snapshot_class
from deletionguard.kube.client import Client
from deletionguard.plugin import objects
from deletionguard.plugin.errors import Problem
from deletionguard.plugin.scratch import Scratch, scratch_in
from deletionguard.plugin.waiting import Waiter

Result = Literal["Passed", "Failed", "NotVerified", "Skipped"]
Verdict = tuple[Result, str]
_PARKED = "the volume has no default snapshot class, so it would be parked instead, which a drill cannot try"
# The snapshot controller retries most errors, but these stay until a person acts.
_NO_DEFAULT_CLASS, _NO_SUCH_CLASS = "failed to set default snapshot class", "failed to get snapshot class"
_ERROR_SECONDS = 30


async def _class_if_visible(client: Client, claim: Obj, name: str | None) -> tuple[bool, Obj | None]:
    """Whether we could look, and the class. A tenant cannot, and learns of a bad one from the snapshot."""
    classes = await objects.if_allowed(client.list(SNAPSHOT_CLASS))
    volume = await objects.if_allowed(client.get(VOLUME, None, claim["spec"]["volumeName"]))
    if classes is None or volume is None:
        return False, None
    try:
        return True, snapshot_class.class_for(classes, name, volume["spec"].get("csi", {}).get("driver"))
    except snapshot_class.UnfitClass as error:
        raise Problem(str(error)) from None


async def _take(scratch: Scratch, claim: str, class_name: str | None, waiter: Waiter) -> Obj | None:
    """None if no class was named and there is no default."""
    spec = {"source": {"persistentVolumeClaimName": claim}, "volumeSnapshotClassName": class_name}
    read = await scratch.create(SNAPSHOT, {"spec": spec})
    waiter.report(f"pvc/{claim}", "taking a snapshot")
    failing_since = None
    async for waited in waiter.until("the snapshot to be ready"):
        snapshot = await read()
        status = snapshot.get("status", {})
        if status.get("readyToUse") is True:
            return snapshot
        error = status.get("error", {}).get("message", "")
        if _NO_DEFAULT_CLASS in error.lower():
            return None
        waiter.report(f"pvc/{claim}", error)
        failing_since = (failing_since or waited) if error else None
        if _NO_SUCH_CLASS in error.lower() or (failing_since and waited - failing_since > _ERROR_SECONDS):
            raise Problem(f"the snapshot failed: {error}")
    raise AssertionError("a wait ends only by raising")


async def _events(client: Client, claim: Obj) -> list[Obj]:
    about = f"involvedObject.uid={objects.uid_of(claim)}"
    return await objects.if_allowed(client.list(EVENT, claim["metadata"]["namespace"], fields=about)) or []


async def _waits_for_a_pod(client: Client, claim: Obj, events: list[Obj]) -> bool:
    name = claim["spec"].get("storageClassName")
    found = await objects.if_allowed(client.get(STORAGE_CLASS, None, name)) if name else None
    if found:
        return bool(found.get("volumeBindingMode") == "WaitForFirstConsumer")
    return any(each.get("reason") == "WaitForFirstConsumer" for each in events)


def _consumer(claim: Obj, image: str) -> Obj:
    """It has only to be scheduled. It mounts nothing, and fits the `restricted` Pod Security Standard."""
    container = {
        "name": "drill",
        "image": image,
        "resources": {"limits": {"cpu": "50m", "memory": "32Mi"}},
        "securityContext": {"allowPrivilegeEscalation": False, "capabilities": {"drop": ["ALL"]}},
    }
    spec = {
        "restartPolicy": "Never",
        "automountServiceAccountToken": False,
        "terminationGracePeriodSeconds": 1,
        "securityContext": {
            "runAsNonRoot": True,
            "runAsUser": 65534,
            "seccompProfile": {"type": "RuntimeDefault"},
        },
        "containers": [container],
        "volumes": [{"name": "data", "persistentVolumeClaim": {"claimName": claim["metadata"]["name"]}}],
    }
    return {"spec": spec}


async def _bind(
    scratch: Scratch, read: Callable[[], Awaitable[Obj]], subject: str, image: str | None, waiter: Waiter
) -> bool:
    """False if only a pod would make the claim bind, and there is no image for one."""
    has_pod = False
    async for _ in waiter.until("the scratch claim to be bound"):
        claim = await read()
        if claim.get("status", {}).get("phase") == "Bound":
            break
        events = await _events(scratch.client, claim)
        warnings = [each.get("message", "") for each in events if each.get("type") == "Warning"]
        waiter.report(subject, warnings[-1] if warnings else "restoring it to a scratch claim")
        if not has_pod and await _waits_for_a_pod(scratch.client, claim, events):
            if image is None:
                return False
            await scratch.create(POD, _consumer(claim, image))
            has_pod = True
    return True


async def drill(client: Client, gate: SnapshotGate, claim: Obj, image: str | None, waiter: Waiter) -> Verdict:
    name, namespace = claim["metadata"]["name"], claim["metadata"]["namespace"]
    if claim.get("status", {}).get("phase") != "Bound":
        return "Skipped", "it is not bound, so there is nothing to save"
    if not await client.can("create", SNAPSHOT, namespace):
        return "NotVerified", "you may not create VolumeSnapshots; the role deletionguard-driller allows it"
    visible, chosen = await _class_if_visible(client, claim, gate.volume_snapshot_class_name)
    if visible and chosen is None:
        return "NotVerified", _PARKED
    async with scratch_in(client, namespace) as scratch:
        snapshot = await _take(scratch, name, gate.volume_snapshot_class_name, waiter)
        if snapshot is None:
            return "NotVerified", _PARKED
        size = to_bytes(snapshot["status"].get("restoreSize"))
        spec = claims.from_snapshot(claim["spec"], snapshot["metadata"]["name"], size)
        if not await _bind(
            scratch, await scratch.create(CLAIM, {"spec": spec}), f"pvc/{name}", image, waiter
        ):
            return "NotVerified", (
                "the snapshot became ready, but was not restored: the storage class waits for a pod. "
                "Pass --image with any small image, such as registry.k8s.io/pause:3.10"
            )
    message = "a snapshot became ready and was restored to a scratch claim"
    if chosen and dies_with_volume(chosen):
        message += "; such snapshots die with their volume, which would therefore stay parked"
    return "Passed", message
