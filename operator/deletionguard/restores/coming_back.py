"""What a new claim starts with: the right data, or nothing until that is there.

Never emptiness by accident.
"""

import re
from dataclasses import dataclass
from datetime import datetime
from typing import NamedTuple

from deletionguard.api import names
from deletionguard.api.record import Record, Restore, SavedSnapshot
from deletionguard.api.resources import APPLICATION
from deletionguard.cache import messages
from deletionguard.cache.objects import PersistentVolumeClaim
from deletionguard.cache.state import ClusterState
from deletionguard.cache.stored_spec import GuardKey
from deletionguard.deletions import prunes
from deletionguard.saves import catalog, claims
from deletionguard.saves.catalog import Save

RECREATE = "recreate"  # The ID of a restore that the creation of a claim has started.
_SOURCE = re.compile(r"(?:(?P<namespace>[a-z0-9][-a-z0-9]*)/)?(?P<name>[a-z0-9][-a-z0-9.]*)")
_TO_START_EMPTY = f"To start empty, annotate the claim {names.RESTORE_FROM}: none"


class ClaimName(NamedTuple):
    namespace: str
    name: str

    def __str__(self) -> str:
        return f"{self.namespace}/{self.name}"


@dataclass(frozen=True)
class AsDeclared:
    """The claim is left alone."""


@dataclass(frozen=True)
class FromSave:
    save: Save
    restore: Restore  # Not yet in the save's record.


@dataclass(frozen=True)
class AwaitSave:
    """The claim may be created, and stays Pending."""

    why: str


@dataclass(frozen=True)
class Refuse:
    why: str


Start = AsDeclared | FromSave | AwaitSave | Refuse


def how_to_start(
    state: ClusterState, claim: PersistentVolumeClaim, now: datetime, *, guard_asks: bool
) -> Start:
    """`guard_asks`: a guard on the new claim has restoreOnRecreate."""
    if claim.is_of_backup_tool or claim.restore_from == "none":
        return AsDeclared()
    own = _own_save(
        state, claim, now, is_asked_for=guard_asks or claim.awaits_save or bool(claim.restore_from)
    )
    if claim.restore_from:
        return _as_annotated(state, claim, own, now)
    if own is None:
        return AwaitSave(f"the save of claim {claim.name} has gone") if claim.awaits_save else AsDeclared()
    if _names_other_source(claim, own):
        return AsDeclared()
    return _from(state, claim, own, now)


def as_it_was(state: ClusterState, save: Save, now: datetime) -> Start:
    """For a claim that nobody is creating yet, so that the operator makes it from the saved one."""
    saved_spec = save.claim.spec if save.claim else {}
    spec = {key: saved_spec.get(key) for key in ("storageClassName", "volumeMode", "accessModes")}
    claim = PersistentVolumeClaim(
        {"metadata": {"namespace": save.namespace, "name": save.name}, "spec": spec}
    )
    start = _from(state, claim, save, now)
    if isinstance(start, FromSave):
        start.restore.asked_for = True
    return start


def source_of(claim: PersistentVolumeClaim) -> ClaimName | None:
    """The claim that its restore-from annotation names, if that is well-formed."""
    match = _SOURCE.fullmatch(claim.restore_from)
    return ClaimName(match["namespace"] or claim.namespace, match["name"]) if match else None


def is_due_back(state: ClusterState, place: ClaimName, now: datetime) -> bool:
    """Whether creating a claim of this name must fail while the operator cannot answer."""
    save = _not_given_back(state, catalog.latest_records(state, *place), place, now)
    return save is not None and save.record.status.restore_on_recreate


def _own_save(
    state: ClusterState, claim: PersistentVolumeClaim, now: datetime, *, is_asked_for: bool
) -> Save | None:
    place = ClaimName(claim.namespace, claim.name)
    records = _records_offered(state, place, claim.namespace)
    save = _not_given_back(state, records, place, now)
    if save is None or is_of_empty_database(claim, save):
        return None
    return save if is_asked_for or save.record.status.restore_on_recreate else None


def is_of_empty_database(claim: PersistentVolumeClaim, save: Save) -> bool:
    """Whether its owner was asked to start without this save."""
    asked = save.record.status.dismissed_by or ()
    return any(owner.get("uid") in asked for owner in claim.metadata.get("ownerReferences") or ())


def _not_given_back(
    state: ClusterState, records: list[Record], place: ClaimName, now: datetime
) -> Save | None:
    """The name's last save, if that has data or its only copy is with another claim."""
    save = catalog.last_save(records, place.name)
    if save is None or catalog.is_outdated(save, records):
        return None
    holder = catalog.present_holder(save, state.records)
    given_back = (*save.restores_to(*place), *holder.restores_to(*place))
    if any(not restore.active for restore in given_back):
        return None
    return save if holder.has_data or _is_with_restored_claim(holder, now) else None


def _is_with_restored_claim(save: Save, now: datetime) -> bool:
    volume = save.record.status.volume
    return volume is not None and volume.guarded_until is not None and volume.guarded_until > now


def _as_annotated(
    state: ClusterState, claim: PersistentVolumeClaim, own: Save | None, now: datetime
) -> Start:
    source = source_of(claim)
    if source is None:
        return Refuse(f"its annotation {names.RESTORE_FROM} must be none, NAME or NAMESPACE/NAME")
    offered = _records_offered(state, source, claim.namespace)
    theirs = catalog.choose_save(catalog.saves_in(offered), source.name)
    if theirs and catalog.is_outdated(theirs, offered):
        theirs = None
    # The annotation stays in Git. Once this claim has been saved itself, that is the newer data.
    if own and (theirs is None or own.at >= theirs.at):
        return AsDeclared() if _names_other_source(claim, own) else _from(state, claim, own, now)
    if _names_other_source(claim, theirs):
        return Refuse(f"it has both the annotation {names.RESTORE_FROM} and a volume or a source of its own")
    return _from_other_name(state, claim, source, theirs, now)


def _from_other_name(
    state: ClusterState, claim: PersistentVolumeClaim, source: ClaimName, save: Save | None, now: datetime
) -> Start:
    live = state.graph.claim(*source)
    is_still_there = live is not None and live.uid != claim.uid and not state.is_released(live)
    if save and save.record.is_released and not is_still_there:
        return _from(state, claim, save, now)
    needs = (
        ""
        if source.namespace == claim.namespace
        else f", by a guard whose restoreInto lists {claim.namespace}"
    )
    why = f"it waits until claim {source} has been deleted and saved{needs}"
    old = state.graph.claim(*source) if source.namespace == claim.namespace else None
    pruner = prunes.pruner(state, old) if old and not old.deleted_at else None
    if old and pruner and pruner.group_kind == APPLICATION.group_kind:
        why += (
            f". With PruneLast=true, {pruner} prunes that only after this one is bound, "
            f"so finish the rename yourself: {messages.command('delete', old.ref)}"
        )
    return AwaitSave(why)


def _records_offered(state: ClusterState, source: ClaimName, into: str) -> list[Record]:
    if source.namespace == into:
        return catalog.latest_records(state, *source, lambda record: catalog.inherits(state, record))
    return catalog.latest_records(state, *source, lambda record: into in _restores_into(state, record))


def _restores_into(state: ClusterState, record: Record) -> set[str]:
    """What its guards said when it was saved, and what they say now."""
    allowed = set(record.status.restore_into or ())
    for label in record.status.guards:
        stored_spec = state.stored_specs.get(GuardKey.of_label(label, record.spec.target.namespace))
        if (
            stored_spec
            and stored_spec.spec
            and (not stored_spec.namespace or catalog.inherits(state, record))
        ):
            allowed.update(stored_spec.spec.restore_into or ())
    return allowed


def _names_other_source(claim: PersistentVolumeClaim, save: Save | None) -> bool:
    """Whether the claim names a volume or a source, other than what the saved claim had."""
    if claim.awaits_save:
        return False
    saved_spec = save.claim.spec if save and save.claim else {}
    named = [key for key in ("volumeName", "dataSource", "dataSourceRef") if claim.spec.get(key)]
    return any(claim.spec[key] != saved_spec.get(key) for key in named)


def _from(state: ClusterState, claim: PersistentVolumeClaim, save: Save, now: datetime) -> Start:
    if save.is_being_saved and not claim.awaits_save:
        return Refuse(
            f"the last claim of its name is still being saved. {save.record.status.message} Try again"
        )
    holder = catalog.present_holder(save, state.records)
    if not holder.has_data or not holder.record.is_released:
        return AwaitSave(
            f"the only copy of claim {save.name} is in use by another claim, "
            "and is free once that claim is deleted and saved"
        )
    namespace = state.graph.namespace(claim.namespace)
    restore = Restore(
        id=RECREATE,
        claim=holder.name,
        namespace=claim.namespace,
        namespace_uid=namespace.uid if namespace else "",
        name=claim.name,
        source=claim.data_source_name if claim.awaits_save else None,
        at=now,
    )
    return _with_source(claim, holder, restore)


def _with_source(claim: PersistentVolumeClaim, save: Save, restore: Restore) -> Start:
    volume = save.volume
    volume_fits = volume is not None and claims.fits_volume(claim.spec, volume.claim.spec, volume.size_bytes)
    try:
        source = catalog.choose_source(save, restore, volume_fits=volume_fits)
    except catalog.NoSource as error:
        return Refuse(f"{_why_unfit(save) if volume and not volume_fits else error}. {_TO_START_EMPTY}")
    if isinstance(source, SavedSnapshot):
        if claim.volume_name:
            return AsDeclared()  # It waits for that volume, so it cannot start empty.
        restore.snapshot = source.name
    return FromSave(save, restore)


def _why_unfit(save: Save) -> str:
    command = messages.command_line("restore", f"pvc/{save.name}", save.namespace)
    return (
        "it asks for another class, other modes or more space than its saved volume has, and there "
        "is no snapshot. "
        f"To bring the claim back as it was: {command}"
    )
