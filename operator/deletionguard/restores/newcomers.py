"""Brings back a claim or a workload that was asked for again while it was held.

Helm and `kubectl apply` take a Terminating object for their own and report success, and nobody creates it
once it has gone. Without a guard, it would have been gone by then, and they would have created it.
"""

from collections.abc import Sequence
from functools import partial

from deletionguard.api import names
from deletionguard.api.record import RECREATE, Record, Restore
from deletionguard.api.resources import CLAIM, CREATED_AGAIN, POD, Obj
from deletionguard.cache import lifecycle
from deletionguard.cache.objects import PersistentVolume, PersistentVolumeClaim
from deletionguard.cache.outcomes import Outcome
from deletionguard.cache.record_update import RecordUpdate
from deletionguard.cache.watched import WatchedObject
from deletionguard.guards.coverage import Hold
from deletionguard.restores import helm_release, lineage, table
from deletionguard.restores.coming_back import FromSave, as_it_was
from deletionguard.restores.rebuilt import create_guarded, has_lost_its_namespace
from deletionguard.restores.rebuilt_claim import give_up_fields
from deletionguard.restores.rebuilt_workload import await_garbage_collector, create_workload
from deletionguard.saves import claims, manifests
from deletionguard.saves.apply import Applier
from deletionguard.saves.observe import Observation
from deletionguard.saves.steps import DONE, Note, Revise, Step

_WANTED = "WantedAgain"


class AppliedObjects:
    """Holds the objects that were last seen with the mark of an apply, until they are created again.

    The API server may delete such an object a moment after it has stored the mark.
    """

    def __init__(self) -> None:
        self.by_uid: dict[str, WatchedObject] = {}


def note_demand(update: RecordUpdate, obj: WatchedObject | None) -> None:
    """Enters whether a deleted object is wanted again. It comes before the record learns its workloads."""
    record, applied = update.record, update.cluster.state.index(AppliedObjects).by_uid
    target = record.spec.target
    # Until a workload may go, another DELETE can take its mark off.
    if record.status.wanted_again or (target.group_kind != CLAIM.group_kind and not record.is_released):
        return
    if any(entry.reason == _WANTED for entry in record.status.log):
        applied.pop(target.uid, None)
    elif target.uid in applied or (obj and obj.was_applied_again):
        _want(update, "it was applied")
    elif obj and obj.deleted_at and obj.is_a(CLAIM):
        _note_workloads(update, obj)


async def note_demand_for_workload(update: RecordUpdate, obj: WatchedObject, _: Sequence[Hold]) -> None:
    """Enters whether a workload is wanted again, as the last step before it may go."""
    if obj.group_kind not in CREATED_AGAIN or obj.owners:
        return
    if await _manifest_of_helm(update):
        _want(update, "Helm installed it")
    elif obj.was_applied_again:
        _want(update, "it was applied")


async def _manifest_of_helm(update: RecordUpdate) -> Obj | None:
    """Enters that Helm wants the workload: if it is uninstalled after it has gone, no DELETE tells of it."""
    manifest = await helm_release.installed_again(update.client, update.record)
    if manifest:
        update.record.status.wanted_by_helm = True
    return manifest


def _want(update: RecordUpdate, why: str) -> None:
    update.record.status.wanted_again = True
    update.note(_WANTED, f"It is created again once it has gone, because {why} meanwhile")


def _note_workloads(update: RecordUpdate, claim: WatchedObject) -> None:
    record, mounting = update.record, _mounting(update, claim)
    known = {workload.uid for workload in record.spec.workloads}
    newcomers = [it for it in mounting if it.uid not in known or record.status.wanted_again is False]
    if newcomers and _has_seen_its_workloads(record):
        _want(update, f"{newcomers[0].ref} began to mount it")
    elif not mounting and _has_lost_a_mount(update, claim, known):
        record.status.wanted_again = False


def _mounting(update: RecordUpdate, claim: WatchedObject) -> list[WatchedObject]:
    workloads = update.cluster.state.graph.workloads_of(claim)
    return [it for it in workloads if _is_installed(it) and claim.name in it.facts.mounts]


def _is_installed(workload: WatchedObject) -> bool:
    return not workload.owners and not workload.deleted_at and not workload.is_a(POD)


def _has_seen_its_workloads(record: Record) -> bool:
    return record.version is not None and (
        record.status.phase == "Saving" or record.status.wanted_again is False
    )


def _has_lost_a_mount(update: RecordUpdate, claim: WatchedObject, known: set[str]) -> bool:
    """Finds out whether one of its workloads goes on without it, as after an upgrade that drops the claim."""
    workloads = filter(None, map(update.cluster.state.graph.by_uid.get, known))
    return any(
        _is_installed(it) and claim.name.rpartition("-")[0] not in it.facts.templates for it in workloads
    )


def bring_back(update: RecordUpdate) -> None:
    """Restores a wanted claim if its data is due back. One that is still held then waits for no snapshot."""
    record, target = update.record, update.record.spec.target
    link = lineage.link_of(record) if record.status.wanted_again and not record.status.restores else None
    if link is None or table.decide(link.case).fate is not table.Fate.COMES_BACK:
        return
    restore = Restore(
        id=RECREATE,
        asked_for=True,
        claim=target.name,
        namespace=target.namespace or "",
        namespace_uid=record.spec.namespace_uid or "",
        name=target.name,
        at=update.now,
    )
    if record.is_released:  # Its volume may have gone since, and left only a snapshot.
        start = as_it_was(update.cluster.state, link.save, update.now)
        if not isinstance(start, FromSave) or start.save.record.name != record.name:
            return
        restore = start.restore
    lifecycle.start_restore(record, restore)
    update.note("RestoreRequested", "The claim is wanted again, so it comes back with its data")


async def create_again(applier: Applier) -> Outcome:
    """Creates a wanted object that no restore brings back, as its manifest declares it."""
    update = applier.update
    if not update.record.owes_workload:
        return await applier.run(create_wanted_claim)
    collected = await applier.run(await_garbage_collector)
    if not collected.passed:
        return collected
    applied = update.cluster.state.index(AppliedObjects).by_uid.get(update.record.spec.target.uid)
    last_seen, of_helm = applied.unpacked() if applied else None, await _manifest_of_helm(update)
    return await applier.run(partial(create_workload, last_seen=last_seen, of_helm=of_helm))


def create_wanted_claim(seen: Observation) -> Step | Outcome:
    record, target = seen.record, seen.record.spec.target
    if not record.status.wanted_again or not record.is_released:
        return DONE
    claim, settled = seen.claim(target.home, target.name), {"wanted_again": None}
    if claim.uid == target.uid:
        return DONE
    if claim or _is_left_to_a_restore(record) or has_lost_its_namespace(seen):
        return give_up_fields(seen, target) or Revise(fields=settled)
    if read := seen.confirm(*manifests.addresses(seen)):
        return read
    if manifest := manifests.read(seen):
        return create_guarded(seen, CLAIM, _as_declared(record, PersistentVolumeClaim(manifest)))
    return Revise(
        fields=settled, note=Note("RestoreFailed", "Its manifest is not saved, so apply the claim again")
    )


def _is_left_to_a_restore(record: Record) -> bool:
    """A claim that was set aside is made by another record's restore. An empty one would take its name."""
    link = lineage.link_of(record)
    return bool(record.status.restores) or (link is not None and link.lineage.departure == "SetAside")


def _as_declared(record: Record, old: PersistentVolumeClaim) -> Obj:
    saved, volume = claims.saved_claim(old), record.status.volume
    is_static = volume is None or PersistentVolume(volume.manifest or {}).is_declared
    added = [] if is_static else ["volumeName"]
    if (old.data_source_name or "").startswith(names.RESTORE_PREFIX):
        added += ["dataSource", "dataSourceRef"]
    annotations = {key: value for key, value in saved.annotations.items() if key != names.SET_ASIDE}
    meta = {"namespace": old.namespace, "name": old.name, "labels": saved.labels, "annotations": annotations}
    return {"metadata": meta, "spec": {key: value for key, value in old.spec.items() if key not in added}}
