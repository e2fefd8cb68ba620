"""What a new claim starts with: the newest data of its own lineage, nothing until that is there, or no data.

`lineage` finds the data and `table` says whether the claim is to have it. This puts the two together.
"""

import re
from dataclasses import dataclass, replace
from datetime import datetime

from deletionguard.api import names
from deletionguard.api.record import RECREATE, Record, Restore, SavedSnapshot
from deletionguard.api.resources import APPLICATION
from deletionguard.cache import messages
from deletionguard.cache.objects import PersistentVolumeClaim
from deletionguard.cache.state import ClusterState
from deletionguard.cache.stored_spec import GuardKey
from deletionguard.deletions import prunes
from deletionguard.restores import lineage, table
from deletionguard.restores.lineage import ClaimName, Link
from deletionguard.restores.table import Case, Fate
from deletionguard.saves import catalog, claims
from deletionguard.saves.catalog import Save

_SOURCE = re.compile(r"(?:(?P<namespace>[a-z0-9][-a-z0-9]*)/)?(?P<name>[a-z0-9][-a-z0-9.]*)")


@dataclass(frozen=True)
class NewClaim:
    """A claim that is being created or is still Pending, with what others know about it."""

    claim: PersistentVolumeClaim
    setting: bool | None = None  # The restoreOnRecreate of the guards that it gets.
    source_taken_at: datetime | None = None  # Of the VolumeSnapshot that it names.
    has_unknown_controller: bool = False

    @property
    def place(self) -> ClaimName:
        return ClaimName(self.claim.namespace, self.claim.name)


@dataclass(frozen=True)
class AsDeclared:
    """The claim is left alone."""

    ends_wait: bool = False  # It is meant to be empty, so this holds also if it has waited for a save.


@dataclass(frozen=True)
class FromSave:
    save: Save
    restore: Restore  # Not yet in the save's record.


@dataclass(frozen=True)
class AwaitSave:
    """The claim may be created, and stays Pending."""

    why: str
    needs_person: bool = False


@dataclass(frozen=True)
class Refuse:
    why: str


Start = AsDeclared | FromSave | AwaitSave | Refuse


def how_to_start(state: ClusterState, new: NewClaim, now: datetime) -> Start:
    claim, last = new.claim, lineage.last_link(state, new.place)
    is_spent = last is not None and last.lineage.restore_from == claim.restore_from
    if claim.restore_from == "none" and not is_spent:
        return AsDeclared(ends_wait=True)
    if claim.restore_from and not is_spent and not claim.is_of_backup_tool:
        return _as_annotated(state, new, now)
    if last is None or lineage.has_lost_its_name(state, last):
        return AsDeclared()
    return _by_name(state, new, last, now)


def _by_name(state: ClusterState, new: NewClaim, last: Link, now: datetime) -> Start:
    claim, case = new.claim, _case(state, new, last)
    if (row := table.decide(case)).fate is Fate.LEFT_ALONE:
        return AsDeclared()
    data = _newest_data(state, last, new.place)
    if data is None:
        return AsDeclared()
    if last.save.is_being_saved and not claim.awaits_save:
        why = f"the last claim of its name is still being saved. {last.record.status.message} Try again"
        return Refuse(why)
    if not catalog.inherits(state, last.record):
        return _await_administrator(new, last)
    if row.fate is Fate.WAITS:
        return AwaitSave(f"{row.why}. Run that restore again. {_ways_on(new, last, last.save)}", True)
    return _give(state, new, data, now, case) if isinstance(data, Save) else data


def due_back(state: ClusterState, place: ClaimName) -> Save | AwaitSave | None:
    """Returns what the next claim of this name gets or waits for, unless it asks for something else.

    Creating such a claim fails while the operator cannot answer.
    """
    last = lineage.last_link(state, place)
    if last is None or lineage.has_lost_its_name(state, last):
        return None
    return None if table.decide(last.case).fate is Fate.LEFT_ALONE else _newest_data(state, last, place)


def due_save(state: ClusterState, place: ClaimName) -> Save | None:
    """Returns the save that the next claim of this name gets by itself, in the namespace as it is now."""
    last, data = lineage.last_link(state, place), due_back(state, place)
    is_given = (
        last and table.decide(last.case).fate is Fate.COMES_BACK and catalog.inherits(state, last.record)
    )
    return data if is_given and isinstance(data, Save) else None


def as_it_was(state: ClusterState, save: Save, now: datetime) -> Start:
    """Starts a claim that nobody is creating yet, so that the operator makes it from the saved one."""
    saved_spec = save.claim.spec if save.claim else {}
    spec = {key: saved_spec.get(key) for key in ("storageClassName", "volumeMode", "accessModes")}
    meta = {"namespace": save.namespace, "name": save.name}
    start = how_to_start(state, NewClaim(PersistentVolumeClaim({"metadata": meta, "spec": spec})), now)
    if isinstance(start, FromSave):
        start.restore.asked_for = True
    return start


def source_of(claim: PersistentVolumeClaim) -> ClaimName | None:
    """Returns the claim that its restore-from annotation names, if that is well-formed."""
    match = _SOURCE.fullmatch(claim.restore_from)
    return ClaimName(match["namespace"] or claim.namespace, match["name"]) if match else None


def to_start_empty(new: NewClaim, last: Link | None) -> str:
    """Gives the way that works for this claim. An annotation that its predecessor had is spent."""
    if last is None or last.lineage.restore_from != "none":
        return f"To start empty, annotate the claim {names.RESTORE_FROM}=none"
    command = messages.command_line("delete", f"pvc/{new.claim.name}", new.claim.namespace, "--start-empty")
    return f"To start empty: {command}"


# What the table needs to know.


def _case(state: ClusterState, new: NewClaim, last: Link) -> Case:
    claim, setting = new.claim, last.lineage.restore_on_recreate
    if new.setting or claim.awaits_save or claim.restore_from not in ("", "none"):
        setting = True
    elif setting is None:
        setting = new.setting
    return Case(last.lineage.departure, setting, claim.is_scratch, _asks_for_other_data(new, last))


def _asks_for_other_data(new: NewClaim, last: Link) -> bool:
    """Says whether it names a volume or a source, other than the one that the saved claim began with."""
    claim, saved = new.claim, last.save.claim
    if claim.awaits_save:
        return False
    if claim.is_of_backup_tool:
        return True
    if claim.volume_name and claim.volume_name != (saved.spec.get("volumeName") if saved else None):
        return True
    source = claims.declared_source(claim.spec, claim.annotations)
    if not source:
        return False
    began_with = claims.declared_source(saved.spec, saved.annotations) if saved else None
    return began_with not in (None, source) or new.has_unknown_controller or _is_newer(new, last)


def _is_newer(new: NewClaim, last: Link) -> bool:
    """Says whether the snapshot that it names was taken after the deletion. Such times are whole seconds."""
    taken_at, created_at = new.source_taken_at, last.lineage.created_at
    if taken_at is None or (created_at and taken_at <= created_at):
        return False
    return taken_at >= last.record.spec.last_attempt.at.replace(microsecond=0)


def _set_can_rebuild(state: ClusterState, claim: PersistentVolumeClaim) -> bool:
    graph = state.graph
    others = (other for other in graph.members_beside(claim.namespace, claim.name) if not other.deleted_at)
    return any(
        pod.facts.node and not pod.deleted_at for other in others for pod in graph.pods_mounting(other)
    )


# The newest data.


def _newest_data(state: ClusterState, link: Link, place: ClaimName) -> Save | AwaitSave | None:
    """Returns None if the lineage has ended: its last deletion saved nothing, or that has been erased."""
    head, successor = lineage.last_deletion(link, state.records)
    if successor:
        holder = lineage.place_of(successor)
        return _await_holder(holder) if holder != place and lineage.is_alive(state, successor.uid) else None
    if head.place != link.place and head.lineage.departure == "StartEmpty":
        return None
    for restore in head.record.status.restores:
        holder = ClaimName(restore.namespace, restore.name)
        if restore.active and head.record.is_continued_by(restore) and holder != place:
            return _await_holder(holder)
    data = lineage.data_of(state, head)
    if data and head.place != link.place and not _is_offered(state, head.record, place.namespace):
        why = f"its data has moved to claim {head.place}, whose guard needs restoreInto: [{place.namespace}]"
        return AwaitSave(why, needs_person=True)
    return data


def _await_holder(holder: ClaimName) -> AwaitSave:
    return AwaitSave(f"its data is in claim {holder} now, and comes once that has been deleted and saved")


def _await_only_copy(state: ClusterState, save: Save) -> AwaitSave:
    volume = save.record.status.volume
    user = state.graph.by_uid.get(volume.returned_to or "") if volume else None
    which = f"claim {user.namespace}/{user.name}" if user else "another claim"
    return AwaitSave(
        f"the only copy of claim {save.name} is in use by {which}, "
        "and is free once that claim is deleted and saved"
    )


def _await_administrator(new: NewClaim, last: Link) -> AwaitSave:
    restore = messages.command("restore", last.record.spec.target)
    return AwaitSave(
        "data of its name is saved from an earlier namespace of this name, which may have been someone "
        f"else's. If it is yours, someone with rights in {names.VAULT} runs: {restore}. "
        + to_start_empty(new, last),
        needs_person=True,
    )


def _ways_on(new: NewClaim, last: Link | None, save: Save) -> str:
    flags = ["--uid", save.uid]
    if (save.namespace, save.name) != new.place:
        flags += ["--to-namespace", new.place.namespace, "--as", new.place.name, "--replace"]
    restore = messages.command_line("restore", f"pvc/{save.name}", save.namespace, *flags)
    return f"To bring the claim back as it was: {restore}. {to_start_empty(new, last)}"


def _give(state: ClusterState, new: NewClaim, save: Save, now: datetime, case: Case) -> Start:
    claim = new.claim
    if not save.has_data:
        return _await_only_copy(state, save)
    if not save.record.is_released:
        return AwaitSave(f"claim {save.namespace}/{save.name}, which has its data, is still being saved")
    namespace = state.graph.namespace(claim.namespace)
    restore = Restore(
        id=RECREATE,
        claim=save.name,
        namespace=claim.namespace,
        namespace_uid=namespace.uid if namespace else "",
        name=claim.name,
        source=claim.data_source_name if claim.awaits_save else None,
        at=now,
    )
    try:
        source = catalog.choose_source(save, restore, volume_fits=catalog.volume_fits(save, claim))
    except catalog.NoSource as error:
        return _without_source(state, new, save, case, str(error))
    if isinstance(source, SavedSnapshot):
        if claim.volume_name:
            return AsDeclared()  # It waits for that volume, so it cannot start empty.
        if not catalog.snapshot_fits(source, claim):
            return _without_source(state, new, save, case, "")
        restore.snapshot = source.name
    return FromSave(save, restore)


def _without_source(state: ClusterState, new: NewClaim, save: Save, case: Case, why: str) -> Start:
    if why and (save.volume is None or catalog.volume_fits(save, new.claim)):
        return AwaitSave(why.rstrip("."))
    case = replace(case, cannot_use_save=True, set_can_rebuild=_set_can_rebuild(state, new.claim))
    if table.decide(case).fate is Fate.LEFT_ALONE:
        return AsDeclared(ends_wait=True)
    ways_on = _ways_on(new, lineage.last_link(state, new.place), save)
    return AwaitSave(f"its class, modes or size do not fit what is saved. {ways_on}", needs_person=True)


# The first use of `restore-from: NAME`.


def _as_annotated(state: ClusterState, new: NewClaim, now: datetime) -> Start:
    claim, source = new.claim, source_of(new.claim)
    if source is None:
        return Refuse(f"its annotation {names.RESTORE_FROM} must be none, NAME or NAMESPACE/NAME")
    link, live = lineage.last_link(state, source), state.graph.claim(*source)
    is_still_there = live is not None and live.uid != claim.uid and not state.is_released(live)
    if (
        is_still_there
        or not link
        or lineage.has_lost_its_name(state, link)
        or not _is_offered(state, link.record, claim.namespace)
    ):
        link = None
    if _asks_for_other_data(new, link) if link else claims.names_its_own_data(claim):
        return Refuse(f"it has both the annotation {names.RESTORE_FROM} and a volume or a source of its own")
    data = _newest_data(state, link, new.place) if link else None
    if isinstance(data, Save):
        return _give(state, new, data, now, Case("Declared", setting=True))
    return data or _await_source(state, claim, source)


def _await_source(state: ClusterState, claim: PersistentVolumeClaim, source: ClaimName) -> AwaitSave:
    """Tells nothing about another namespace."""
    why = f"it waits until claim {source} has been deleted and saved"
    if source.namespace != claim.namespace:
        return AwaitSave(f"{why}, by a guard whose restoreInto lists {claim.namespace}")
    old = state.graph.claim(*source)
    if old is None:
        return AwaitSave(f"{why}, but there is no such claim or save. Correct {names.RESTORE_FROM}", True)
    pruner = prunes.pruner(state, old) if not old.deleted_at else None
    if pruner and pruner.group_kind == APPLICATION.group_kind:
        why += (
            f". With PruneLast=true, {pruner} prunes that only after this one is bound, "
            f"so finish the rename yourself: {messages.command('delete', old.ref)}"
        )
    return AwaitSave(why)


def _is_offered(state: ClusterState, record: Record, into: str) -> bool:
    """Says whether claims in that namespace may have the save, by its guards then or now."""
    if record.spec.target.home == into:
        return catalog.inherits(state, record)
    allowed = set(record.status.restore_into or ())
    for label in record.status.guards:
        stored = state.stored_specs.get(GuardKey.of_label(label, record.spec.target.namespace))
        if stored and stored.spec and (not stored.namespace or catalog.inherits(state, record)):
            allowed.update(stored.spec.restore_into or ())
    return into in allowed
