"""Gives a claim that is being created the saved data of its namesake."""

import asyncio
import contextlib

from deletionguard.api.record import Record, Restore
from deletionguard.api.resources import CLAIM, Obj
from deletionguard.cluster.access import Cluster, clock
from deletionguard.cluster.records import NotSaved
from deletionguard.decide import claims
from deletionguard.decide.node import Node
from deletionguard.kube.client import ApiError
from deletionguard.vault.restore import RECREATE
from deletionguard.webhook.review import Review

_PAUSES = (0, 0.05, 0.1, 0.2, 0.4)


async def restored_spec(
    cluster: Cluster, review: Review, node: Node, spec: Obj, asked_for: bool
) -> Obj | None:
    """This webhook fails open, and the claim then starts empty. So one failed request does not end it."""
    for pause in _PAUSES:
        with contextlib.suppress(ApiError, NotSaved):
            return await _attempt(cluster, review, node, spec, asked_for)
        await asyncio.sleep(pause)
    return await _attempt(cluster, review, node, spec, asked_for)


async def _attempt(cluster: Cluster, review: Review, node: Node, spec: Obj, asked_for: bool) -> Obj | None:
    world = cluster.world
    known = [world.records[uid].name for uid in world.records_of_claim[node.namespace, node.name]]
    for name in known:
        await cluster.records.refresh(name)  # Its claim went milliseconds ago.
    record, entry = _restore_for(cluster, node, spec, asked_for)
    if not record or not entry:
        return None
    if not review.dry_run:
        await cluster.records.save(record)
    return _filled(record, entry, spec)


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
