"""Gives a claim that is being created the saved data of its namesake."""

from deletionguard.api.record import Record, Restore
from deletionguard.api.resources import CLAIM, Obj
from deletionguard.cluster.access import Cluster, clock
from deletionguard.cluster.records import NotSaved
from deletionguard.decide import claims
from deletionguard.decide.node import Node
from deletionguard.vault.restore import RECREATE
from deletionguard.webhook.review import Review


async def restored_spec(
    cluster: Cluster, review: Review, node: Node, spec: Obj, asked_for: bool
) -> Obj | None:
    world = cluster.world
    for _ in range(5):
        for uid in list(world.records_of_claim[node.namespace, node.name]):
            await cluster.records.refresh(world.records[uid].name)  # Its claim went milliseconds ago.
        record, entry = _restore_for(cluster, node, spec, asked_for)
        if not record or not entry:
            return None
        try:
            if not review.dry_run:
                await cluster.records.save(record)
        except NotSaved as error:
            if error.conflict:
                continue
            raise
        return _filled(record, entry, spec)
    return None


def _restore_for(
    cluster: Cluster, node: Node, spec: Obj, asked_for: bool
) -> tuple[Record | None, Restore | None]:
    world = cluster.world
    for uid in world.restoring[node.namespace, node.name]:  # A StatefulSet can be quicker than a restore.
        for entry in world.records[uid].status.restores:
            if (
                entry.active
                and not entry.as_snapshot
                and (entry.namespace, entry.name) == (node.namespace, node.name)
            ):
                return (world.records[uid], entry) if _is_plain(spec, world.records[uid]) else (None, None)
    stored, home = claims.predecessor(world, node.namespace, node.name), world.graph.namespace(node.namespace)
    if not stored or not home or stored.spec.namespace_uid != home.uid or not _is_plain(spec, stored):
        return None, None
    if not (asked_for or stored.status.restore_on_recreate) or _lives(cluster, node):
        return None, None
    record = cluster.records.draft(stored.spec.target.uid)
    assert record
    volume, snapshot = record.status.volume, claims.ready_snapshot(record, node.name)
    taken = any(each.active and not each.snapshot for each in record.status.restores)
    use_volume = (
        volume
        and volume.available
        and not taken
        and claims.fits_volume(spec, volume.claim.spec, volume.size_bytes)
    )
    if not use_volume and (not snapshot or spec.get("volumeName")):
        return None, None
    entry = Restore(
        id=RECREATE,
        claim=node.name,
        namespace=node.namespace,
        namespace_uid=home.uid,
        name=node.name,
        snapshot=None if use_volume or not snapshot else snapshot.name,
        at=clock(),
    )
    record.status.restores = [*(each for each in record.status.restores if each.state != "Failed"), entry]
    record.note(
        entry.at, "RestoreRequested", f"Claim {node.name} is being created again, and gets its saved data"
    )
    return record, entry


def _lives(cluster: Cluster, node: Node) -> bool:
    """Whether the name is taken, so that this CREATE will fail."""
    there = cluster.world.graph.get(CLAIM.group_kind, node.namespace, node.name)
    return bool(there and not there.deleting)


def _is_plain(spec: Obj, record: Record) -> bool:
    """Whether the claim names no source of its own, other than what the saved claim had."""
    saved = [each.claim.spec for each in [*record.status.snapshots, record.status.volume] if each]
    keys = ("volumeName", "dataSource", "dataSourceRef")
    return all(not spec.get(key) or any(spec[key] == each.get(key) for each in saved) for key in keys)


def _filled(record: Record, entry: Restore, spec: Obj) -> Obj | None:
    if entry.snapshot:
        size = next(each.size_bytes for each in record.status.snapshots if each.name == entry.snapshot)
        return claims.from_snapshot(spec, claims.restore_source(record, entry.id, entry.claim), size)
    return {**spec, "volumeName": record.status.volume.name} if record.status.volume else None
