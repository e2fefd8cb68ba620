"""Restore and Purge: finds the records that they mean, and tells when they have ended."""

from typing import Literal

from deletionguard.api import names
from deletionguard.api.action import RestoreOptions
from deletionguard.api.record import Record, Restore
from deletionguard.api.resources import CLAIM, NAMESPACE, RECORD, SNAPSHOT, Obj, group_of
from deletionguard.cluster.access import Cluster
from deletionguard.controller.acts import Order, Refused
from deletionguard.decide import claims
from deletionguard.decide.purge import reaches

Progress = tuple[Literal["Running", "Succeeded", "Failed"], str]


def _reachable(cluster: Cluster, order: Order) -> list[Record]:
    """A namespace that was made again under the same name may be another tenant's."""
    home = cluster.world.graph.namespace(order.namespace)
    return [
        each
        for each in cluster.world.records.values()
        if each.spec.target.home == order.home
        and (order.namespace == names.VAULT or (home and each.spec.namespace_uid == home.uid))
    ]


def _draft(cluster: Cluster, record: Record) -> Record:
    draft = cluster.records.draft(record.spec.target.uid)
    assert draft
    return draft


def _claim_uid(record: Record, name: str) -> str | None:
    """Of the claim of that name which this record saves or has saved."""
    target, status = record.spec.target, record.status
    if target.group_kind == CLAIM.group_kind:
        return target.uid if target.name == name and status.phase in ("Saving", "Deleted") else None
    return next(
        (each.claim.uid for each in status.snapshots if each.claim.name == name and each.saved_at), None
    )


async def restore(cluster: Cluster, order: Order) -> tuple[list[Record], str]:
    target = order.spec.target
    if (group_of(target.api_version), target.kind) != CLAIM.group_kind:
        raise Refused(
            "a Restore names a PersistentVolumeClaim; `kubectl deletionguard restore` takes workloads too"
        )
    reachable = _reachable(cluster, order)
    if mine := [each for each in reachable if any(entry.id == order.uid for entry in each.status.restores)]:
        return mine, ""
    entry = await _entry(cluster, order)
    there = await cluster.client.get(SNAPSHOT if entry.as_snapshot else CLAIM, entry.namespace, entry.name)
    saves = [  # Read after the last wait, so that the record that decides is the one that is written.
        each
        for each in claims.latest(_reachable(cluster, order))
        if (uid := _claim_uid(each, target.name)) and target.uid in (None, uid)
    ]
    for record in saves:
        if earlier := _repeated(record, entry, there):
            return [record], "" if earlier.active else f"Already restored: {earlier.message}"
        if _choose_source(record, entry):
            return [_with_entry(cluster, order, record, entry)], ""
        if why := _why_not_now(record, entry):
            raise Refused(why)  # Older data must not be passed off for this.
    if saves:
        raise Refused(f"the data of claim {entry.claim} is no longer saved. {saves[0].status.message}")
    raise Refused(
        f"nothing is saved of claim {entry.claim}. If its namespace was deleted and made again, "
        f"restoring takes rights in {names.VAULT}"
    )


async def _entry(cluster: Cluster, order: Order) -> Restore:
    options, claim = order.spec.restore or RestoreOptions(), order.spec.target.name
    into = options.to_namespace or order.home
    namespace = await cluster.client.get(NAMESPACE, None, into, metadata_only=True) if into else None
    if not namespace or into == names.VAULT:
        raise Refused(f"namespace {into} does not exist, or cannot be restored into")
    return Restore(
        id=order.uid,
        claim=claim,
        namespace=into,
        namespace_uid=namespace["metadata"]["uid"],
        name=options.name or claim,
        as_snapshot=options.as_snapshot,
        at=order.now,
    )


def _with_entry(cluster: Cluster, order: Order, record: Record, entry: Restore) -> Record:
    draft = _draft(cluster, record)
    draft.status.restores = [*(each for each in draft.status.restores if each.state != "Failed"), entry]
    order.note(draft, "RestoreRequested", f"asked to restore {entry.claim} as {entry.namespace}/{entry.name}")
    return draft


def _repeated(record: Record, entry: Restore, there: Obj | None) -> Restore | None:
    """An earlier restore to the same place that is still running, or whose result is still there."""
    uid = there["metadata"]["uid"] if there and not there["metadata"].get("deletionTimestamp") else None
    return next((each for each in _like(record, entry) if each.active or (uid and each.made == uid)), None)


def _like(record: Record, entry: Restore) -> list[Restore]:
    def where(each: Restore) -> tuple[object, ...]:
        return each.claim, each.namespace_uid, each.name, each.as_snapshot

    return [each for each in reversed(record.status.restores) if where(each) == where(entry)]


def _choose_source(record: Record, entry: Restore) -> bool:
    status = record.status
    if status.purged:
        return False
    in_place = (entry.namespace, entry.name) == (record.spec.target.namespace, record.spec.target.name)
    of_claim = record.spec.target.group_kind == CLAIM.group_kind
    # Only the claim's own return may cut its gates short.
    held = status.phase == "Saving" and in_place
    parked = bool(status.released_at and status.volume and status.volume.available)
    taken = any(each.active and not each.snapshot for each in status.restores)
    if of_claim and (held or parked) and not taken and not entry.as_snapshot:
        return True
    snapshot = claims.ready_snapshot(record, entry.claim)
    entry.snapshot = snapshot.name if snapshot else None
    return snapshot is not None


def _why_not_now(record: Record, entry: Restore) -> str | None:
    """Of a record that has the data, but cannot give it as asked."""
    status, claim = record.status, entry.claim
    if status.phase == "Saving":
        return f"claim {claim} is still being saved, so it can only return as itself. {status.message}"
    if status.purged or not (status.volume and status.volume.available):
        return None
    if entry.as_snapshot:
        return f"claim {claim} has a parked volume but no snapshot"
    return f"another restore is using the volume of claim {claim}. {status.message}"


def restore_progress(order: Order, records: list[Record]) -> Progress:
    options, name = order.spec.restore or RestoreOptions(), order.spec.target.name
    wanted = options.to_namespace or order.home, options.name or name, name, options.as_snapshot
    entries = [each for record in records for each in record.status.restores]
    entry = next(
        (
            each
            for each in reversed(entries)
            if (each.namespace, each.name, each.claim, each.as_snapshot) == wanted
        ),
        None,
    )
    if entry is None or entry.state == "Failed":
        return "Failed", entry.message if entry else f"its {RECORD.kind} has gone"
    return ("Running" if entry.state == "Running" else "Succeeded"), entry.message or "starting"


async def purge(cluster: Cluster, order: Order) -> tuple[list[Record], str]:
    target = order.spec.target
    if order.is_namespace and target.name != order.home:
        raise Refused(f"an action in {order.namespace} cannot purge namespace {target.name}")
    kind = group_of(target.api_version), target.kind
    meant = [each for each in _reachable(cluster, order) if reaches(each, kind, target.name, target.uid)]
    if held := [each for each in meant if each.status.phase == "Saving" and not order.is_namespace]:
        raise Refused(f"{held[0].spec.target} is still being saved. {held[0].status.message}")
    saved = [each for each in meant if each.status.released_at and each.status.released_at <= order.created]
    if not saved:
        raise Refused(f"nothing is saved of {target.kind}/{target.name}")
    drafts = [_draft(cluster, each) for each in saved]
    if any(
        each.state == "Running"
        for draft in drafts
        for each in draft.status.restores
        if not draft.status.purged
    ):
        raise Refused("a restore of it is running")
    for draft in drafts:
        if not draft.status.purged:
            draft.status.purged = order.act
            order.note(draft, "Purged", "ordered what was saved erased")
    return drafts, ""


def purge_progress(cluster: Cluster, order: Order, records: list[Record]) -> Progress:
    if left := [each for each in records if each.holds_data or each.status.manifest]:
        return "Running", f"{left[0].spec.target}: {left[0].status.message}"
    message = "What was saved is erased, and the storage has confirmed it"
    volumes = (each.status.volume for each in records)
    if kept := [
        each.name for each in volumes if each and each.state == "Gone" and each.reclaim_policy != "Delete"
    ]:
        message += f". Volume {', '.join(kept)} is not: its own policy is Retain, so it is yours to delete"
    name = order.spec.target.name
    shared = [
        each
        for each in _reachable(cluster, order)
        if order.spec.target.kind == CLAIM.kind and name in each.restorable_claims()
    ]
    if others := [str(each.spec.target) for each in shared if each.spec.target.kind != CLAIM.kind]:
        message += f". A snapshot of it remains with other claims of {', '.join(others)}: purge that too"
    return "Succeeded", message
