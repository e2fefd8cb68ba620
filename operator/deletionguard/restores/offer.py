"""Offers a saved snapshot in the namespace that it is restored to."""

from deletionguard.api import names
from deletionguard.api.record import Restore, SavedSnapshot
from deletionguard.api.resources import CLAIM, SNAPSHOT, SNAPSHOT_CONTENT
from deletionguard.cache.objects import ApiObject
from deletionguard.cache.outcomes import Outcome
from deletionguard.restores.outcomes import impossible, not_yet
from deletionguard.saves import claims, snapshots
from deletionguard.saves.observe import Observation
from deletionguard.saves.steps import DONE, Address, Create, Patch, Step


def offer(seen: Observation, restore: Restore, saved: SavedSnapshot) -> Step | Outcome | None:
    """Makes a ready VolumeSnapshot in the new claim's namespace, since a claim can use no other."""
    snapshot_at, content_at = snapshots.source_addresses(seen.record, restore)
    snapshot, content, name = seen.get(snapshot_at), seen.get(content_at), snapshot_at.name
    labels, source = {names.RECORD_LABEL: seen.record.name}, {"volumeSnapshotContentName": content_at.name}
    if not content:
        made = snapshots.content_for(seen, saved, content_at.name, restore.namespace, name)
        made["metadata"]["labels"] |= labels
        return Create(SNAPSHOT_CONTENT, ApiObject(made))
    if not snapshot:
        meta = {"namespace": restore.namespace, "name": name, "labels": labels}
        return Create(SNAPSHOT, ApiObject({"metadata": meta, "spec": {"source": source}}))
    if snapshot.spec["source"] != source:
        return impossible(f"another VolumeSnapshot is named {name}; choose another name with --as")
    if step := _replace_deleted_content(seen, content, snapshot):
        return step
    if snapshots.is_ready(snapshot):
        return None
    error = snapshots.error_of(snapshot)
    return not_yet(f"waiting for the driver to find snapshot {saved.name}" + (f": {error}" if error else ""))


def _replace_deleted_content(
    seen: Observation, content: ApiObject, snapshot: ApiObject
) -> Step | Outcome | None:
    """A deleted content waits for its snapshot to go, and a claim may name that snapshot already.

    So the content is removed by itself. The next one is given the snapshot's UID, since no new binding comes.
    """
    if content.is_terminating:
        message = f"the content of VolumeSnapshot {snapshot.name} was deleted, and is made again"
        return snapshots.remove_content(seen.record, content, "Retain") or not_yet(message)
    was_bound = snapshot.status.get(snapshots.BOUND_TO) and not snapshot.is_terminating
    if was_bound and not content.spec["volumeSnapshotRef"].get("uid"):
        return Patch(SNAPSHOT_CONTENT, content, {"spec": {"volumeSnapshotRef": {"uid": snapshot.uid}}})
    return None


def remove_late_offers(seen: Observation) -> Step | Outcome:
    """A CREATE that timed out may land after its restore has ended, and has removed what it offered."""
    record = seen.record
    offering = [restore for restore in record.status.restores if restore.snapshot]
    lasting = (each for each in offering if each.active or (each.as_snapshot and each.state == "Done"))
    needed = {claims.restore_source(record, restore) for restore in lasting}
    for restore in offering:
        if claims.restore_source(record, restore) not in needed and (step := _remove_if_left(seen, restore)):
            return step
    return DONE


def _remove_if_left(seen: Observation, restore: Restore) -> Step | None:
    """A later restore may use the same name: one of another save, or one that the cache does not show yet."""
    snapshot_at, content_at = snapshots.source_addresses(seen.record, restore)
    if seen.record.name not in (seen.get(snapshot_at).record_name, seen.get(content_at).record_name):
        return None
    claim = seen.claim(restore.namespace, restore.name)
    if claim.data_source_name == snapshot_at.name and not claim.is_bound:
        return None
    step = snapshots.remove_source(seen, restore)
    return step and (seen.confirm(Address(CLAIM, restore.namespace, restore.name)) or step)
