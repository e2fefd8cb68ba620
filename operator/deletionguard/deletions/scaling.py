"""Finds the members of a StatefulSet that a held or a refused deletion keeps from starting.

The StatefulSet controller watches no claims. While a member's claim is Terminating, it tries again after
ever longer pauses. While that claim is owned by a pod that has gone, as after a scale-down under
`whenScaled: Delete`, it does not try again at all. Without a guard, neither lasts for more than a moment.
"""

from collections.abc import Iterator

from deletionguard.api import people
from deletionguard.api.record import Record
from deletionguard.api.resources import CLAIM, POD, STATEFUL_SET
from deletionguard.cache.state import ClusterState
from deletionguard.cache.watched import WatchedObject

_MOST_MEMBERS = 5000  # Anyone can ask for two billion replicas.


def sets_wanting(state: ClusterState, claim: WatchedObject) -> list[WatchedObject]:
    """Returns the live StatefulSets that want a member on a claim of this name."""
    template, _, ordinal = claim.name.rpartition("-")
    return [
        workload
        for workload in (state.graph.workloads_of(claim) if ordinal.isdecimal() else ())
        if workload.is_a(STATEFUL_SET) and not workload.deleted_at
        if template in workload.facts.templates and int(ordinal) in workload.facts.ordinals
    ]


def _members(stateful_set: WatchedObject) -> Iterator[tuple[str, str]]:
    """Yields the name of each wanted pod with that of each of its claims."""
    for ordinal in stateful_set.facts.ordinals[:_MOST_MEMBERS] if not stateful_set.deleted_at else ():
        for template in stateful_set.facts.templates:
            yield f"{stateful_set.name}-{ordinal}", f"{template}-{ordinal}"


def has_passing_owner(state: ClusterState, claim: WatchedObject) -> bool:
    """Says whether a pod owns it, or a StatefulSet that has gone. The garbage collector will come for it."""
    return any(
        owner.group_kind == POD.group_kind
        or (owner.group_kind == STATEFUL_SET.group_kind and owner.uid not in state.graph.by_uid)
        for owner in claim.owners
    )


def stale_owners(state: ClusterState, stateful_set: WatchedObject) -> dict[WatchedObject, str]:
    """Returns the guarded claims that the set wants again, each with the UID of a dead pod or earlier set."""
    stale: dict[WatchedObject, str] = {}
    for pod, name in _members(stateful_set):
        claim = state.graph.claim(stateful_set.namespace, name)
        if claim is None or not claim.held or claim.deleted_at:
            continue
        its_own = (POD.group_kind, pod), (STATEFUL_SET.group_kind, stateful_set.name)
        for owner in claim.owners:
            if (owner.group_kind, owner.name) in its_own and owner.uid not in state.graph.by_uid:
                stale[claim] = owner.uid
    return stale


def departed_claims(state: ClusterState, stateful_set: WatchedObject) -> frozenset[str]:
    """Returns the UIDs of the claims that were held and have gone, and that the set has not made again."""
    namespace = stateful_set.namespace
    missing = (name for _, name in _members(stateful_set) if not state.graph.claim(namespace, name))
    return frozenset(uid for name in missing for uid in state.record_uids_of_claim(namespace, name)[:1])


def was_scaled_up_again(state: ClusterState, record: Record, obj: WatchedObject) -> WatchedObject | None:
    """Returns the set whose scale-down opened this request, if it has taken the claim back since."""
    last = record.spec.last_attempt
    if not obj.is_a(CLAIM) or last.through or last.by.username not in people.GARBAGE_COLLECTORS:
        return None
    had_pod = any(owner.group_kind == POD.group_kind for owner in record.spec.workloads)
    if not had_pod or has_passing_owner(state, obj):
        return None
    return next(iter(sets_wanting(state, obj)), None)
