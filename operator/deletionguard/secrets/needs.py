"""Which Secrets a claim needs, who uses them, and how long their copies are kept.

Each claim has copies of its own. They follow their Secrets while the claim lives, and stop when its deletion
begins. So what is kept with a save is what its data was last used with.
"""

from collections.abc import Iterator, Sequence
from datetime import datetime
from heapq import nsmallest
from itertools import chain, islice

from deletionguard.api.guard import GuardSpec
from deletionguard.api.record import Record
from deletionguard.api.resources import CLAIM, JOB, POD, REPLICA_SET, VOLUME, is_built_in
from deletionguard.cache.messages import some
from deletionguard.cache.settings import OperatorConfig
from deletionguard.cache.state import ClusterState
from deletionguard.cache.watched import WatchedObject
from deletionguard.guards import coverage
from deletionguard.guards.coverage import Hold
from deletionguard.saves.expiry import is_due
from deletionguard.secrets.index import KeptSecret, SecretIndex, SecretOrigin

_MADE_AGAIN_BY_OWNER = (POD, REPLICA_SET, JOB)
_OWNER = "owner:"  # Before the UID of a user that is not watched. It lives while something that it owns does.
_MOST_READERS, _MOST_BYSTANDERS = 100, 10


def keeping(holds: Sequence[Hold], settings: OperatorConfig) -> list[Hold]:
    """Returns the holds whose guards keep Secrets. Where a guard does not say, the chart decides."""
    meaning = {True: True, False: False, None: settings.keep_secrets}
    return [hold for hold in holds if hold.spec and meaning[hold.spec.keep_secrets]]


def needed_by(state: ClusterState, claim: WatchedObject) -> dict[str, list[str]]:
    """Returns the Secrets in its namespace that go with a claim, each with its lasting users' UIDs."""
    return {
        name: uids for name, uids in used_with(state, claim).items() if not _is_filled(state, claim, name)
    }


def used_with(state: ClusterState, claim: WatchedObject) -> dict[str, list[str]]:
    """Returns the same, and also the Secrets that a controller fills."""
    users: dict[str, set[str]] = {}
    for workload in _workloads(state, claim):
        owned = state.index(SecretIndex).owned_by(claim.namespace, workload.uid)
        for name in (*workload.facts.pod_secrets, *owned):
            users.setdefault(name, set()).update(_as_users(state, workload))
    volume = state.graph.volume_of(claim)
    for namespace, name in volume.facts.secrets if volume else ():
        if namespace == claim.namespace:
            users.setdefault(name, set()).add(claim.uid)
    return {name: sorted(uids) for name, uids in users.items()}


def bystanders(state: ClusterState, namespace: str, name: str) -> set[str]:
    """Returns some of those who read a Secret."""
    users = (user for reader in state.graph.reading(namespace, name) for user in _as_users(state, reader))
    return set(nsmallest(_MOST_BYSTANDERS, set(islice(users, _MOST_READERS))))


def _as_users(state: ClusterState, workload: WatchedObject) -> list[str]:
    """Returns what stands for a workload across restarts: itself, or the owners that make it again."""
    if workload.deleted_at or _is_lasting(workload):
        return [] if workload.deleted_at else [workload.uid]
    custom = (owner.uid for owner in workload.owners if not is_built_in(owner.group_kind[0]))
    unwatched = [_OWNER + uid for uid in custom if uid not in state.graph.by_uid]
    return [*unwatched, *(owner.uid for owner in state.graph.ancestors(workload) if _is_lasting(owner))]


def _workloads(state: ClusterState, claim: WatchedObject) -> Iterator[WatchedObject]:
    """Yields those of the claim, and then the other workloads of a guarded custom resource among them.

    A built-in workload's template speaks for its pods, so a claim costs the same however many those are.
    """
    own = [obj for obj in coverage.workloads_of(state, claim) if not obj.is_a(VOLUME)]
    found, owners = set(own), [obj for obj in own if obj.held]
    while owners:
        owner = owners.pop()
        if not is_built_in(owner.resource.group):
            children = state.graph.owned_by(owner.uid) - found
            found |= children
            owners += children
    return (obj for obj in found if obj.namespace in (claim.namespace, "") and obj is not claim)


def claims_sharing(state: ClusterState, workload: WatchedObject) -> set[WatchedObject]:
    """Returns the claims that may need the workload's Secrets. It is the inverse of `_workloads`."""
    owners = (owner for owner in state.graph.ancestors(workload) if owner.held)
    family = (workload, *(owners if _has_custom_owner(workload) else ()))
    return {claim for obj in family for claim in state.graph.claims_of(obj)}


def claims_changed_by(state: ClusterState, workload: WatchedObject) -> set[WatchedObject]:
    """Returns the other claims whose Secrets may change as this workload comes, goes or changes."""
    used = workload.facts.pod_secrets or state.index(SecretIndex).owned_by(workload.namespace, workload.uid)
    return claims_sharing(state, workload) if used and _has_custom_owner(workload) else set()


def _has_custom_owner(workload: WatchedObject) -> bool:
    return any(not is_built_in(owner.group_kind[0]) for owner in workload.owners)


def _is_lasting(workload: WatchedObject) -> bool:
    is_replaceable = bool(workload.owners) and any(map(workload.is_a, _MADE_AGAIN_BY_OWNER))
    return not workload.deleted_at and not is_replaceable


def _is_filled(state: ClusterState, claim: WatchedObject, name: str) -> bool:
    live = state.index(SecretIndex).live.get((claim.namespace, name))
    return live is not None and live.is_filled_by_controller


def is_of_next_installation(created_at: datetime, claim: WatchedObject) -> bool:
    """Of a Secret that is not kept yet. Both times are whole seconds.

    One from the very second of the claim's deletion cannot be what its data was set up with.
    """
    return claim.deleted_at is not None and created_at >= claim.deleted_at


def is_in_use(state: ClusterState, claim: WatchedObject) -> bool:
    """If it is not, as after `helm uninstall`, nothing says which of its Secrets it can do without."""
    return any(map(_is_lasting, _workloads(state, claim)))


def live(state: ClusterState, uid: str) -> WatchedObject | None:
    obj = state.graph.by_uid.get(uid)
    return obj if obj and not obj.deleted_at and not state.is_released(obj) else None


def has_surviving_user(state: ClusterState, origin: SecretOrigin) -> bool:
    """Says whether the application that used the Secret is still there."""
    unwatched = (user.removeprefix(_OWNER) for user in origin.users if user.startswith(_OWNER))
    owned = (obj.uid for uid in unwatched for obj in state.graph.owned_by(uid) if not obj.is_a(CLAIM))
    return any(live(state, uid) for uid in chain(origin.users, owned))


def is_read_by_a_pod(state: ClusterState, namespace: str, name: str) -> bool:
    """Says whether a pod may have its values. One whose claim is being restored starts afterwards."""
    pods = (obj for obj in state.graph.reading(namespace, name) if obj.is_a(POD) and not obj.deleted_at)
    running = (pod for pod in pods if not pod.facts.finished)
    return any(not any(state.restoring[namespace, claim] for claim in pod.facts.mounts) for pod in running)


def is_last_of_its_values(state: ClusterState, origin: SecretOrigin) -> bool:
    live = state.index(SecretIndex).live.get((origin.namespace, origin.name))
    return not origin.set_aside and (live is None or live.uid != origin.uid)


def is_needed_by_a_save(
    state: ClusterState, origin: SecretOrigin, now: datetime, besides: Record | None = None
) -> bool:
    """The claim's own record, or that of a workload which took a snapshot of it."""
    for record in state.records_of_claim(origin.namespace, origin.claim):
        if besides and record.name == besides.name:
            continue
        is_own = record.spec.target.uid == origin.claim_uid and record.is_released
        has_snapshot = any(
            snapshot.claim.uid == origin.claim_uid and snapshot.state == "Ready"
            for snapshot in record.status.snapshots
        )
        if (is_own or has_snapshot) and not has_ended(record, now):
            return True
    return False


def has_ended(record: Record, now: datetime) -> bool:
    """Data that outlasts its expiry is of no use without its Secrets."""
    is_purged = record.status.purged is not None
    return is_due(record, record.status.expires_at, now) and (is_purged or not record.holds_data)


def snapshots_in_place(state: ClusterState, claim: WatchedObject) -> Iterator[str]:
    """Yields the records that hold a snapshot of a live claim."""
    for record in state.records_of_claim(claim.namespace, claim.name):
        kept = (each for each in record.status.snapshots if each.state in ("Taking", "Ready"))
        if any(each.claim.uid == claim.uid and not each.final for each in kept):
            yield record.name


def line_of(state: ClusterState, record: Record) -> list[Record]:
    """Lists a record and then those that its claim's data came from, the latest first."""
    line = [record]
    for later in line:  # It grows as earlier records are found.
        uid = later.spec.target.uid
        sources = (state.continued_by(uid), *state.source_records_of(uid))
        line += [each for each in sources if each and all(each.name != known.name for known in line)]
    return line


def saved_with(state: ClusterState, record: Record, claim_name: str) -> dict[str, KeptSecret]:
    """Returns a save's Secrets. Where its claim has no copy of its own, it has those of its lineage."""
    index, status = state.index(SecretIndex), record.status
    claims = (copy.claim for copy in (status.volume, *status.snapshots) if copy)
    uid = next((claim.uid for claim in claims if claim.name == claim_name), record.spec.target.uid)
    of_its_time = (kept for kept in index.all_of_claim(uid) if kept.origin.snapshot_of == record.name)
    found = index.of_claim(uid) | {kept.origin.name: kept for kept in of_its_time}
    for earlier in line_of(state, record):
        if earlier.spec.namespace_uid == record.spec.namespace_uid:
            found = index.of_claim(earlier.spec.target.uid) | found
    return found


def pin_warnings(state: ClusterState, spec: GuardSpec, claims: Sequence[WatchedObject]) -> list[str]:
    places = {
        (claim.namespace, name) for claim in claims for name in state.index(SecretIndex).of_claim(claim.uid)
    }
    live = state.index(SecretIndex).live
    pinned = sorted("/".join(place) for place in places if place in live and live[place].is_pinned)
    if not pinned:
        return []
    return [
        f"Values were put back into Secret {some(pinned)}, and Helm, Argo CD, Flux and kubectl apply "
        "cannot change them. To allow that, remove the annotation deletionguard.io/pinned-keys."
    ]
