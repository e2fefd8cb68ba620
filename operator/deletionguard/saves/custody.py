"""Who has a saved volume, and what others may write to it."""

from datetime import datetime
from enum import Enum, auto

from deletionguard.api import names
from deletionguard.api.record import Record, SavedVolume
from deletionguard.api.resources import Obj
from deletionguard.cache.disks import Disk, disks_of
from deletionguard.cache.objects import ClaimRef, PersistentVolume, PersistentVolumeClaim
from deletionguard.cache.state import ClusterState
from deletionguard.cache.watched import WatchedObject
from deletionguard.saves import metadata
from deletionguard.saves.expiry import is_due


class BindingState(Enum):
    ABSENT = auto()  # No PersistentVolume of its name stands for its disk.
    RETAINED = auto()  # It names the claim that it was saved from, or ours in the vault.
    UNCLAIMED = auto()  # It names no claim, so any could bind it.
    RESERVED = auto()  # Someone has pointed it at a claim that has not bound it.
    BOUND = auto()  # Another claim has really bound it, as the phases of both show.
    LEFT_BY_CLAIM = auto()  # Another claim had it, and has gone.
    HANDED_OVER = auto()  # It is another claim's for good, or a later save has it.


def who_has(
    state: ClusterState, record: Record, volume: PersistentVolume, claim: PersistentVolumeClaim
) -> BindingState:
    """Says who has the record's volume. `claim` has the name that the volume's claimRef gives."""
    saved = record.status.volume
    assert saved
    is_there = bool(volume) and is_same_disk(saved, volume)
    if _is_handed_over(state, record, saved, volume if is_there else None):
        return BindingState.HANDED_OVER
    if not is_there:
        return BindingState.ABSENT
    ref = volume.claim_ref
    if ref is None:
        return BindingState.UNCLAIMED
    if not names_another_claim(saved, ref):
        return BindingState.RETAINED
    if ref.uid and claim.uid != ref.uid:
        return BindingState.LEFT_BY_CLAIM
    has_bound = ref.uid and claim.is_bound and claim.volume_name == volume.name and volume.stays_bound
    return BindingState.BOUND if has_bound else BindingState.RESERVED


def _is_handed_over(
    state: ClusterState, record: Record, saved: SavedVolume, volume: PersistentVolume | None
) -> bool:
    """Finds out whether a later save has the volume, or an earlier pass gave it away and was cut off."""
    earlier = _earlier_saves(state, record)
    # Until a record has retained the volume, the marks on it may be those of the save before.
    if volume and saved.state != "Moving" and volume.record_name not in (None, record.name, *earlier):
        return True
    if saved.returned_to is None:
        return False
    # An earlier claim, which another finalizer still holds, may have bound it again.
    later = state.records.get(saved.returned_to)
    if later and later.name not in earlier and later.status.volume and later.status.volume.state != "Moving":
        return True
    if volume is None:
        return saved.guarded_until is None  # Only then can it have been erased with that claim.
    return volume.record_name is None and volume.claim_uid == saved.returned_to


def own_policy(state: ClusterState, volume: PersistentVolume, claim: PersistentVolumeClaim) -> str | None:
    """Returns the policy that the volume had before we touched it, or None if it is not this claim's."""
    marks = metadata.read(volume.raw) if volume else None
    earlier = marks.volume if marks else None
    if earlier is None:
        is_its_own = volume and (volume.claim_uid == claim.uid or has_lost_only_its_uid(volume, claim))
        return volume.reclaim_policy if is_its_own else None
    if earlier.claim.uid == claim.uid:
        return earlier.reclaim_policy  # We retained it, and the record was lost.
    if volume.claim_uid != claim.uid:
        return None
    source = state.records_by_name.get(volume.record_name or "")
    return "Retain" if source is None or source.status.imported else earlier.reclaim_policy


def is_still_being_handed_to(
    state: ClusterState, volume: PersistentVolume, claim: PersistentVolumeClaim
) -> bool:
    """Finds out whether the claim was deleted during its restore. The source record must see it first."""
    source = state.records_by_name.get(volume.record_name or "")
    saved = source.status.volume if source and names.SAVED_ANNOTATION in volume.annotations else None
    return saved is not None and claim.uid not in (saved.claim.uid, saved.returned_to)


def has_volume(record: Record) -> bool:
    return record.status.volume is not None and record.status.volume.available


def is_being_restored(record: Record) -> bool:
    """Finds out whether a restore is giving back the volume itself."""
    return any(restore.active and not restore.snapshot for restore in record.status.restores)


def names_another_claim(saved: SavedVolume, ref: ClaimRef) -> bool:
    return ref.uid != saved.claim.uid and ref.namespace != names.VAULT


def _earlier_saves(state: ClusterState, record: Record) -> set[str]:
    """The names of the records that had its volume before it. A volume never goes back to one of them."""
    found, restored = {record.name}, [record]
    while restored:
        for source in state.source_records_of(restored.pop().spec.target.uid):
            if source.name not in found:
                found.add(source.name)
                restored.append(source)
    return found - {record.name}


def has_lost_only_its_uid(volume: PersistentVolume, claim: PersistentVolumeClaim) -> bool:
    """Whether the claim has had this volume, and no other claim has or is promised it.

    `kubectl replace` of a static volume leaves it so.
    """
    is_promised_to_no_other = volume.claim_ref in (None, ClaimRef(claim.namespace, claim.name))
    return claim.has_bound and claim.volume_name == volume.name and is_promised_to_no_other


def is_declared_for_another(record: Record, saved: SavedVolume, claim: PersistentVolumeClaim) -> bool:
    """Finds out whether Git may point the volume back at its first claim, and so take it from this one."""
    is_same_name = f"{claim.namespace}/{claim.name}" == made_for(record, saved)
    return PersistentVolume(saved.manifest or {}).is_declared and not is_same_name


def made_for(record: Record, saved: SavedVolume) -> str:
    """Returns `namespace/name` of the first claim that the volume was saved from."""
    earlier = PersistentVolume(saved.manifest or {}).annotations.get(names.MADE_FOR)
    return earlier or f"{record.spec.target.namespace}/{saved.claim.name}"


def old_claim_ref(record: Record, saved: SavedVolume) -> ClaimRef:
    """Under this, a volume is Released: the binder gives it to nobody."""
    return ClaimRef(record.spec.target.namespace or "", saved.claim.name, saved.claim.uid)


def saved_disks(saved: SavedVolume) -> tuple[Disk, ...]:
    return disks_of(saved.manifest["spec"]) if saved.manifest else ()


def is_same_disk(saved: SavedVolume, volume: PersistentVolume) -> bool:
    """A volume that was deleted may have been created again, for the same disk or for another."""
    return saved.manifest is None or disks_of(volume.spec)[:1] == saved_disks(saved)[:1]


def is_on_its_way_out(saved: SavedVolume, volume: PersistentVolume) -> bool:
    """Finds out whether a reclaimed volume is still as we left it, so that its disk is erased."""
    return volume.reclaim_policy == "Delete" and volume.claim_uid == saved.claim.uid


def sharers(state: ClusterState, saved: SavedVolume, now: datetime) -> list[str]:
    """Lists the other volumes whose data is on this one's disk, and is still wanted.

    One on a directory above counts only if it is a save: a live one may just mount the whole share.
    """
    graph, disks = state.graph, saved_disks(saved)
    saves_above = {volume for volume in graph.volumes_containing(disks) if volume.kept_for}
    others = (volume for volume in graph.volumes_within(disks) | saves_above if volume.name != saved.name)
    return sorted(volume.name for volume in others if _is_wanted(state, volume, now))


def _is_wanted(state: ClusterState, volume: WatchedObject, now: datetime) -> bool:
    keeper = state.records_by_name.get(volume.kept_for or "")
    is_over = keeper and is_due(keeper, keeper.status.expires_at, now) and not keeper.status.imported
    return state.graph.claim_of(volume) is not None or not (is_over or volume.facts.being_erased)


def defended(old: PersistentVolume, new: PersistentVolume) -> dict[str, Obj | str]:
    """What to put back, by JSON pointer, into someone's write to a retained volume.

    Pointing it at another claim is left alone: that is how an administrator hands a volume over.
    """
    kept: dict[str, Obj | str] = {}
    if new.annotations.get(names.OVERRIDE_REASON) not in (
        None,
        "",
        old.annotations.get(names.OVERRIDE_REASON),
    ):
        return kept  # It is meant, and the policy checks who means it.
    if new.reclaim_policy != "Retain":
        kept["/spec/persistentVolumeReclaimPolicy"] = "Retain"
    is_being_snapshotted = old.claim_ref is not None and old.claim_ref.namespace == names.VAULT
    if old.claim_ref and (
        new.claim_ref is None or (is_being_snapshotted and new.claim_ref[:2] != old.claim_ref[:2])
    ):
        kept["/spec/claimRef"] = old.spec["claimRef"]
    if new.record_name != old.record_name:
        kept["/metadata/labels"] = {**new.labels, names.RECORD_LABEL: old.record_name}
    marks = old.annotations[names.SAVED_ANNOTATION]
    if new.annotations.get(names.SAVED_ANNOTATION) != marks:
        kept["/metadata/annotations"] = {**new.annotations, names.SAVED_ANNOTATION: marks}
    return kept
