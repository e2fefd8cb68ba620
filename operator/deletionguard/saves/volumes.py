"""The steps that saving, retention and restoring all take with a claim's volume.

A retained volume is on Retain, carries our marks, and still names the claim that has gone. It is Released, so
the binder gives it to nobody. Retain is what protects the bytes; no finalizer does.

Each function returns the next step, or None if all is as it should be.
"""

from deletionguard.api import names
from deletionguard.api.record import Record, SavedVolume
from deletionguard.api.resources import VOLUME, Obj
from deletionguard.cache import lifecycle
from deletionguard.cache.access_points import access_point_of
from deletionguard.cache.objects import RECLAIM_POLICY, ClaimRef, PersistentVolume
from deletionguard.cache.outcomes import Outcome
from deletionguard.guards import only_copy
from deletionguard.saves import autopilot, binding, custody, evidence, metadata
from deletionguard.saves.custody import BindingState
from deletionguard.saves.erasure import Holder, objection_to_erasing
from deletionguard.saves.expiry import is_due
from deletionguard.saves.observe import Observation
from deletionguard.saves.steps import STORE, Create, Note, Patch, Revise, Step, volume_after


def retain(seen: Observation, ref: ClaimRef | None = None, then: Revise | None = None) -> Step | None:
    """Puts the volume on Retain under our marks and, given `ref`, points it at that claim."""
    saved, volume = seen.saved, seen.volume
    if saved.manifest is None:
        return Revise(saved.model_copy(update={"manifest": volume.manifest()}))
    if saved.state == "Moving":
        retained = volume_after(saved, lifecycle.RETAIN_VOLUME)
        note = Note("VolumeParked", f"Volume {saved.name} is retained in the vault")
        return _mark(seen, retained) or Revise(retained, note=note)
    if ref is None or volume.claim_ref == ref:
        return _mark(seen, saved)
    stored = seen.stored
    if volume.is_terminating and (stored is None or stored.status.volume != saved):
        return STORE  # Unbound, it goes. Only the record can then say that its disk is safe.
    spec = {RECLAIM_POLICY: "Retain", "claimRef": ref.as_patch()}
    changes = {"metadata": _marks(seen, saved), "spec": spec}
    return seen.confirm(seen.holder_address) or Patch(VOLUME, volume, changes, then=then)


def is_safe(seen: Observation) -> bool:
    """Finds out whether the volume is on Retain and marked as ours, even if the marks lack some detail."""
    return seen.volume.reclaim_policy == "Retain" and seen.volume.record_name == seen.record.name


def _mark(seen: Observation, saved: SavedVolume) -> Patch | None:
    marks = _marks(seen, saved)
    labelled = {part: marks[part] for part in ("labels", "annotations")}
    if seen.volume.reclaim_policy == "Retain" and metadata.is_marked(seen.volume.raw, labelled):
        return None
    return Patch(VOLUME, seen.volume, {"metadata": marks, "spec": {RECLAIM_POLICY: "Retain"}})


def _marks(seen: Observation, saved: SavedVolume) -> Obj:
    marks, volume = metadata.marks(seen.record, saved), seen.volume
    if volume.is_declared or access_point_of(volume):  # A manifest or a directory names the first claim.
        marks["annotations"][names.MADE_FOR] = custody.made_for(seen.record, saved)
    return autopilot.hidden(volume, marks) if seen.on_autopilot else marks


def without_marks(seen: Observation, ref: ClaimRef | None, *, keep_label: bool = False) -> Obj:
    """Returns the metadata, as a merge patch, of a volume that leaves our care for the claim `ref`."""
    meta = metadata.unmarked(keep_label=keep_label)
    meta["annotations"] |= autopilot.revealed(seen.volume)
    if ref and seen.volume.annotations.get(names.MADE_FOR) == f"{ref.namespace}/{ref.name}":
        meta["annotations"][names.MADE_FOR] = None
    return meta


def repair(seen: Observation) -> Step | None:
    """Undoes whatever has disturbed a volume that no claim has."""
    saved, old_claim = seen.saved, custody.old_claim_ref(seen.record, seen.saved)
    match seen.binding:
        case BindingState.ABSENT:
            # A chart or a repository creates its volume again by itself, and must find the name free.
            is_left_to_git = not _is_lost(saved) and PersistentVolume(saved.manifest or {}).is_declared
            return None if is_left_to_git else make_again(seen, old_claim)
        case BindingState.RETAINED:
            return retain(seen, old_claim)
        case BindingState.UNCLAIMED:
            # As when a chart has created it again. Only a claim of the old name may bind it.
            return retain(seen, old_claim._replace(uid=""))
        case BindingState.LEFT_BY_CLAIM:
            return _take_back(seen, old_claim)
        case BindingState.RESERVED if would_pass_for_other_data(seen):
            message = (
                f"Volume {saved.name} is not left reserved for the name {old_claim.name}, which leads to "
                "other data. Use `restore --uid` to go back to it"
            )
            return retain(seen, old_claim, then=Revise(note=Note("VolumeParked", message)))
    return retain(seen)


def would_pass_for_other_data(seen: Observation) -> bool:
    """The binder gives a reserved volume to the next claim of its name, even one that asks for a snapshot.

    That is wrong if a later claim has had the name, or if the disk may be erased and a snapshot has the data.
    """
    record, volume = seen.record, seen.volume
    old_name = custody.old_claim_ref(record, seen.saved)._replace(uid="")
    is_superseded = record.status.lineage is not None and not record.leads_from_its_name
    has_snapshot = any(each.state == "Ready" for each in record.status.snapshots) and not record.status.purged
    is_let_go = seen.saved.state == "Releasing" and has_snapshot
    is_asked_for = volume.is_declared or seen.claim(*old_name[:2]).volume_name == volume.name
    return (is_superseded or is_let_go) and volume.claim_ref == old_name and not is_asked_for


def _take_back(seen: Observation, old_claim: ClaimRef) -> Step | None:
    """Takes the volume back from a claim that had it for a while, and has gone."""
    changes = {"used_since_snapshot": True, "returned_to": None, "guarded_until": None}
    if (used := seen.saved.model_copy(update=changes)) != seen.saved:
        return Revise(used, store=True)
    message = f"Volume {used.name} is retained again, since the claim that had it has gone"
    return retain(seen, old_claim, then=Revise(note=Note("VolumeParked", message)))


def check(seen: Observation) -> Step | None:
    """Comes before any other step, since a repair would hide that the volume was disturbed."""
    saved = seen.saved
    if not saved.may_be_erased and (why := _why_in_doubt(seen)):
        message = f"The disk of volume {saved.name} may have been erased or changed, because {why}"
        in_doubt = Revise(
            saved.model_copy(update={"may_be_erased": why}), note=Note("VolumeInDoubt", message), store=True
        )
        return seen.confirm(seen.volume_address) or in_doubt
    if seen.binding in (BindingState.HANDED_OVER, BindingState.LEFT_BY_CLAIM):
        return seen.confirm(seen.volume_address) or seen.confirm(seen.holder_address)
    return None


def _why_in_doubt(seen: Observation) -> str | None:
    if seen.on_autopilot and (why := autopilot.why_may_be_erased(seen.saved, seen.binding, seen.volume)):
        return why
    graph = seen.state.graph
    for other in graph.volumes_within(custody.saved_disks(seen.saved)) if seen.record.is_released else ():
        claim = graph.claim_of(other)
        if (
            other.name != seen.saved.name
            and claim
            and not claim.deleted_at
            and claim.namespace != names.VAULT
        ):
            return f"another claim has used the same storage, through volume {other.name}"
    return None


def make_again(seen: Observation, ref: ClaimRef) -> Step:
    """Creates a volume that was deleted under Retain. Nothing else leads to its disk."""
    saved = seen.saved
    if read := seen.confirm(seen.volume_address):
        return read
    if _is_lost(saved):
        note = Note("VolumeLost", f"Volume {saved.name} was deleted before it could be retained")
        return Revise(volume_after(saved, lifecycle.MISS), note=note)
    if seen.volume:
        renamed = saved.model_copy(update={"name": other_name(seen.record, saved, seen.volume)})
        return Revise(renamed, store=True)
    return Create(VOLUME, PersistentVolume(retained_manifest(seen.record, saved, ref)))


def _is_lost(absent: SavedVolume) -> bool:
    return absent.manifest is None or absent.state == "Moving"


def other_name(record: Record, saved: SavedVolume, same_name: PersistentVolume) -> str:
    """Returns a name for a volume whose own has been given to another disk."""
    return f"{names.slug(saved.name, 200)}-{names.digest(record.name, same_name.uid)}"


def retained_manifest(record: Record, saved: SavedVolume, ref: ClaimRef) -> Obj:
    assert saved.manifest
    old, marks = PersistentVolume(saved.manifest), metadata.marks(record, saved)
    meta = {
        "name": saved.name,
        "labels": old.labels | marks["labels"],
        "annotations": old.annotations | marks["annotations"],
    }
    spec = {**old.spec, RECLAIM_POLICY: "Retain", "claimRef": ref.as_patch()}
    return {"metadata": meta, "spec": spec}


def hand_over(seen: Observation, note: Note | None = None) -> Step | Outcome | None:
    """Gives the volume its own policy back, once the claim that has bound it cannot take the save along.

    Until then it stays on Retain. The claim's own save takes it over, or it is taken back when that has gone.
    """
    record, saved, claim = seen.record, seen.saved, seen.holder
    if saved.returned_to != claim.uid:
        return _name_holder(seen)
    # No finalizer on a claim helps if its volume is pointed elsewhere, as applying it again would do.
    may_be_taken_away = custody.is_declared_for_another(record, saved, claim)
    is_guarded = only_copy.FINALIZER in claim.finalizers and not may_be_taken_away
    holder = Holder.GUARDED_CLAIM if is_guarded else Holder.UNGUARDED_CLAIM
    objection = objection_to_erasing(evidence.about_volume(seen, holder))
    if claim.is_terminating or (objection and not objection.lasting):
        if saved.guarded_until is None and record.status.expires_at:
            return Revise(saved.model_copy(update={"guarded_until": record.status.expires_at}))
        return None if is_safe(seen) and saved.state != "Moving" else retain(seen)
    if objection:
        kept = Note("VolumeKept", f"Volume {saved.name} stays on Retain, because {objection.why}")
        return binding.untouch(claim) or give_back(seen, "Retain", kept)
    checking = binding.untouch(claim) or evidence.confirm_about_volume(seen)
    return checking or give_back(seen, saved.reclaim_policy, note)


def _name_holder(seen: Observation) -> Revise:
    """Stores which claim has the volume. If the save depends on that claim, it gets a finalizer from this."""
    record, claim = seen.record, seen.holder
    is_needed = claim.is_terminating or evidence.snapshot_in_place_of_volume(seen) is None
    is_wanted = not is_due(record, record.status.expires_at, seen.now)
    until = record.status.expires_at if is_needed and is_wanted else None
    return Revise(
        seen.saved.model_copy(update={"returned_to": claim.uid, "guarded_until": until}), store=True
    )


def give_back(seen: Observation, policy: str, note: Note | None) -> Patch:
    """Leaves the volume to whoever has it or is promised it."""
    return unmark(seen, policy, Revise(_given_back(seen.saved), note=note))


def unmark(seen: Observation, policy: str, then: Revise) -> Patch:
    changes = {"metadata": without_marks(seen, seen.volume.claim_ref), "spec": {RECLAIM_POLICY: policy}}
    return Patch(VOLUME, seen.volume, changes, then=then)


def note_handed_over(seen: Observation) -> Revise:
    """Makes the save lead to the later one, also if it had taken the volume for abandoned meanwhile."""
    record, saved = seen.record, _given_back(seen.saved)
    marks = metadata.read(seen.volume.raw) if seen.volume.record_name not in (None, record.name) else None
    if marks and saved.returned_to is None:
        saved.returned_to, saved.guarded_until = marks.spec.target.uid, record.status.expires_at
    return Revise(saved)


def _given_back(saved: SavedVolume) -> SavedVolume:
    return volume_after(saved, lifecycle.GIVE_BACK, kept_because=None)
