"""Protects an object from its creation and across `replace`."""

from deletionguard.api import names
from deletionguard.api.resources import CLAIM, CREATED_AGAIN
from deletionguard.cache.access import ClusterAccess
from deletionguard.cache.objects import ApiObject, PersistentVolumeClaim
from deletionguard.cache.review import Answer, Review
from deletionguard.cache.watched import WatchedObject
from deletionguard.databases import webhook as databases_webhook
from deletionguard.guards import coverage
from deletionguard.manager.parts import RESTORE_PARTS
from deletionguard.restores import webhook as restores_webhook
from deletionguard.restores.rebuilt_workload import APPLY_ONCE
from deletionguard.saves import webhook as saves_webhook
from deletionguard.saves.claims import requested_bytes

_BY_HAND = ("kubectl-patch", "kubectl-edit")


async def create(cluster: ClusterAccess, review: Review) -> Answer:
    """A finalizer of ours on a new object was copied from an old one, and counts for nothing."""
    raw, answer = review.object or {}, Answer()
    obj = review.watched(raw)
    if obj.is_a(CLAIM):
        if (
            review.user_info.username
            == f"system:serviceaccount:{cluster.settings.namespace}:{names.OPERATOR}"
        ):
            return answer  # A restore is making it, with its data and its finalizers.
        await restores_webhook.fill(RESTORE_PARTS, cluster, review, answer)  # Its restore holds it too.
    given = list(obj.finalizers)
    obj.finalizers = tuple(name for name in given if not names.is_ours(name))
    obj.uid = ""  # Any that it has is the old object's.
    holds = coverage.holds(cluster.state, obj, cluster.clock())
    wanted = [*obj.finalizers, *(hold.key.finalizer_on(obj.namespace) for hold in holds)]
    if wanted != given:
        answer.set("/metadata/finalizers", wanted)
    databases_webhook.refuse_if_unsafe(cluster, review, answer)
    if obj.is_a(CLAIM):
        await saves_webhook.await_directory(cluster, review, answer)
    return answer


async def update(cluster: ClusterAccess, review: Review) -> Answer:
    """`replace` drops what its manifest does not have. A removal by hand is left for the policy to judge."""
    old, new, answer = ApiObject(review.old_object or {}), ApiObject(review.object or {}), Answer()
    lost = [name for name in old.finalizers if names.is_ours(name) and name not in new.finalizers]
    if lost and not old.is_terminating and not _is_deliberate(review, old, new):
        answer.set("/metadata/finalizers", [*new.finalizers, *lost])
        answer.warnings.append(f"DeletionGuard kept its finalizer {', '.join(lost)}")
    obj = review.watched(old.raw)
    if obj.is_a(CLAIM):
        _keep_source(PersistentVolumeClaim(old.raw), PersistentVolumeClaim(new.raw), answer)
    if _is_applied_again(review, obj):
        answer.set("/metadata/annotations", new.annotations | {names.APPLIED_AGAIN: old.uid})
        answer.warnings.append(
            f"{obj.ref} is being deleted, and is created again once it has gone. "
            "If this write fails, repeat it then"
        )
    return answer


def _is_applied_again(review: Review, obj: WatchedObject) -> bool:
    """A workload that has an owner is left to that."""
    is_ours_to_create = obj.is_a(CLAIM) or (obj.group_kind in CREATED_AGAIN and not obj.owners)
    is_apply = (review.options or {}).get("fieldManager") in APPLY_ONCE
    return obj.deleted_at is not None and is_apply and is_ours_to_create


def _is_deliberate(review: Review, old: ApiObject, new: ApiObject) -> bool:
    reason = new.annotations.get(names.OVERRIDE_REASON)
    has_new_reason = bool(reason) and reason != old.annotations.get(names.OVERRIDE_REASON)
    return has_new_reason or (review.options or {}).get("fieldManager") in _BY_HAND


def _keep_source(old: PersistentVolumeClaim, new: PersistentVolumeClaim, answer: Answer) -> None:
    """What we gave a claim that we filled from a snapshot is not in its manifest, and cannot be changed.

    If applying the manifest failed, a forcing sync tool would delete the claim.
    """
    if not (old.data_source_name or "").startswith(names.RESTORE_PREFIX):
        return
    for key in ("dataSource", "dataSourceRef", "storageClassName"):
        if key in old.spec and new.spec.get(key) != old.spec[key]:
            answer.set(f"/spec/{key}", old.spec[key])
    if requested_bytes(new.spec) < requested_bytes(old.spec):
        answer.set("/spec/resources", old.spec["resources"])


async def author(cluster: ClusterAccess, review: Review) -> Answer:
    """Fills in an action's author, and what their cloud grants rights by. A policy refuses a false author."""
    answer, spec, creator = Answer(), (review.object or {}).get("spec"), review.user_info.dump()
    if isinstance(spec, dict):
        login = {key: creator[key] for key in ("uid", "extra") if key in creator}
        answer.set("/spec/author", spec.get("author", creator) | login)
    return answer
