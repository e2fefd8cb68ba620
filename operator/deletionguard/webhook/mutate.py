"""Protects an object from its creation and across `replace`."""

from deletionguard.api import names
from deletionguard.api.resources import CLAIM
from deletionguard.cluster.access import Cluster, clock
from deletionguard.webhook.recreate import restored_spec
from deletionguard.webhook.review import Answer, Review

_BY_HAND = ("kubectl-patch", "kubectl-edit")


async def create(cluster: Cluster, review: Review) -> Answer:
    """A finalizer of ours on a new object was copied from an old one, and counts for nothing."""
    obj, answer = review.object or {}, Answer()
    node = review.node(obj)
    given, node.finalizers = (
        node.finalizers,
        tuple(each for each in node.finalizers if not names.is_ours(each)),
    )
    node.uid = ""  # Any that it has is the old object's.
    holds = cluster.world.holds(node, clock())
    wanted = [*node.finalizers, *(hold.key.finalizer for hold in holds)]
    if wanted != list(given):
        answer.set("/metadata/finalizers", wanted)
    if node.is_a(CLAIM):
        asked_for = any(hold.spec and hold.spec.restore_on_recreate for hold in holds)
        if spec := await restored_spec(cluster, review, node, obj["spec"], asked_for):
            answer.set("/spec", spec)
    return answer


async def update(cluster: Cluster, review: Review) -> Answer:
    """`replace` drops what its manifest does not have. A removal by hand is left for the policy to judge."""
    old, new, answer = review.old_object or {}, review.object or {}, Answer()
    present = new["metadata"].get("finalizers") or []
    lost = [
        each
        for each in old["metadata"].get("finalizers") or ()
        if names.is_ours(each) and each not in present
    ]
    reasons = [(each["metadata"].get("annotations") or {}).get(names.OVERRIDE_REASON) for each in (old, new)]
    deliberate = (reasons[1] and reasons[0] != reasons[1]) or (review.options or {}).get(
        "fieldManager"
    ) in _BY_HAND
    if lost and not deliberate and not old["metadata"].get("deletionTimestamp"):
        answer.set("/metadata/finalizers", [*present, *lost])
        answer.warnings.append(f"DeletionGuard kept its finalizer {', '.join(lost)}")
    source = (old.get("spec") or {}).get("dataSource") if review.node(old).is_a(CLAIM) else None
    if source and source["name"].startswith(names.RESTORE_PREFIX) and not new["spec"].get("dataSource"):
        for key in (each for each in ("dataSource", "dataSourceRef") if each in old["spec"]):
            answer.set(f"/spec/{key}", old["spec"][key])
    return answer


async def author(cluster: Cluster, review: Review) -> Answer:
    """A convenience. It is the policy that refuses an action whose author is not its creator."""
    answer, spec = Answer(), (review.object or {}).get("spec")
    if isinstance(spec, dict) and "author" not in spec:
        answer.set("/spec/author", review.user_info.dump())
    return answer
