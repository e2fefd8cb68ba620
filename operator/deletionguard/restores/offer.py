"""Offers a saved snapshot in the namespace that it is restored to."""

from deletionguard.api import names
from deletionguard.api.record import Restore, SavedSnapshot
from deletionguard.api.resources import SNAPSHOT, SNAPSHOT_CONTENT
from deletionguard.cache.objects import ApiObject
from deletionguard.cache.outcomes import Outcome
from deletionguard.restores.outcomes import impossible, not_yet
from deletionguard.saves import snapshots
from deletionguard.saves.observe import Observation
from deletionguard.saves.steps import Create, Patch, Step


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
