"""The drill of a snapshot gate: snapshot a live claim, and fill a scratch claim from that."""

from deletionguard.api.gates import SnapshotGate
from deletionguard.api.resources import CLAIM, SNAPSHOT, SNAPSHOT_CLASS, VOLUME, Obj
from deletionguard.api.snapshot_trust import snapshot_trust
from deletionguard.api.storage import to_bytes
from deletionguard.guards import snapshot_class
from deletionguard.kube.client import Client
from deletionguard.plugin import drill_claims, objects
from deletionguard.plugin.drill_pods import PodTemplate
from deletionguard.plugin.drill_steps import Verdict
from deletionguard.plugin.errors import Problem
from deletionguard.plugin.objects import Target
from deletionguard.plugin.scratch import Scratch, cleaned_up
from deletionguard.plugin.waiting import Waiter
from deletionguard.saves import claims

_RETAINED = "the volume has no default snapshot class, so it would be retained, which only --full tries"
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


async def take(scratch: Scratch, claim: str, class_name: str | None, waiter: Waiter) -> Obj | None:
    """None if no class was named and there is no default."""
    spec = {"source": {"persistentVolumeClaimName": claim}, "volumeSnapshotClassName": class_name}
    target = await scratch.create(SNAPSHOT, {"spec": spec})
    waiter.report(f"pvc/{claim}", "taking a snapshot")
    failing_since = None
    async for waited in waiter.until("the snapshot to be ready"):
        snapshot = await scratch.read(target)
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


async def claim_from(scratch: Scratch, spec: Obj, snapshot: Obj) -> Target:
    size = to_bytes(snapshot["status"].get("restoreSize"))
    return await scratch.create(
        CLAIM, {"spec": claims.from_snapshot(spec, snapshot["metadata"]["name"], size)}
    )


async def drill(client: Client, gate: SnapshotGate, claim: Obj, image: str | None, waiter: Waiter) -> Verdict:
    name, namespace = claim["metadata"]["name"], claim["metadata"]["namespace"]
    if claim.get("status", {}).get("phase") != "Bound":
        return "Skipped", "it is not bound, so there is nothing to save"
    if not await client.can("create", SNAPSHOT, namespace):
        return "NotVerified", "you may not create VolumeSnapshots; the role deletionguard-driller allows it"
    visible, chosen = await _class_if_visible(client, claim, gate.volume_snapshot_class_name)
    if visible and chosen is None:
        return "NotVerified", _RETAINED
    async with cleaned_up(Scratch(client, namespace)) as scratch:
        snapshot = await take(scratch, name, gate.volume_snapshot_class_name, waiter)
        if snapshot is None:
            return "NotVerified", _RETAINED
        restored = await claim_from(scratch, claim["spec"], snapshot)
        waiter.report(f"pvc/{name}", "restoring it to a scratch claim")
        if not await drill_claims.bind(scratch, restored, PodTemplate(image) if image else None, waiter):
            return "NotVerified", (
                "the snapshot became ready, but was not restored: the storage class waits for a pod. "
                "Pass --image with any small image, such as registry.k8s.io/pause:3.10"
            )
    message = "a snapshot became ready and was restored to a scratch claim"
    if chosen and not (trust := snapshot_trust(chosen)).trusted:
        message += f"; the volume would be retained too, since the class is not trusted: {trust.why}"
    return "Passed", message
