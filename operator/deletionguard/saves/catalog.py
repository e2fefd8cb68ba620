"""Lists the saves in records, and chooses the copy that a restore uses. Operator and plugin both ask here."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime

from deletionguard.api import names
from deletionguard.api.record import Record, Ref, Restore, SavedClaim, SavedSnapshot, SavedVolume
from deletionguard.api.resources import CLAIM
from deletionguard.cache.objects import PersistentVolumeClaim
from deletionguard.cache.state import ClusterState
from deletionguard.saves import claims


def is_set_aside(annotations: dict[str, str] | None, uid: str) -> bool:
    """Whether a restore deleted this claim to make way. It comes back only when it is asked for by UID."""
    return (annotations or {}).get(names.SET_ASIDE) == uid


@dataclass(frozen=True)
class Save:
    """One claim's data, in one record."""

    record: Record
    name: str
    uid: str
    set_aside: bool = False

    @property
    def namespace(self) -> str:
        return self.record.spec.target.namespace or ""

    @property
    def final(self) -> bool:
        """False for a snapshot that was taken in place when the claim's workload was deleted."""
        return self.record.spec.target.uid == self.uid

    @property
    def at(self) -> datetime:
        """A moment in the claim's life. Claims of one name never overlap, so this puts them in order."""
        if not self.final and self.snapshot and self.snapshot.saved_at:
            return self.snapshot.saved_at
        return self.record.status.released_at or self.record.spec.last_attempt.at

    @property
    def workloads(self) -> list[Ref]:
        return self.record.spec.workloads if self.final else [self.record.spec.target]

    @property
    def is_being_saved(self) -> bool:
        return self.final and self.record.status.phase == "Saving"

    @property
    def has_data(self) -> bool:
        """False once its volume has been given back and nothing else is kept."""
        return self.is_being_saved or self.name in self.record.restorable_claims()

    @property
    def volume(self) -> SavedVolume | None:
        """The claim's own volume, while it is retained."""
        volume = self.record.status.volume
        return volume if volume and volume.available else None

    @property
    def snapshot(self) -> SavedSnapshot | None:
        """The best ready snapshot."""
        snapshots = self.record.status.snapshots
        ready = [
            snapshot for snapshot in snapshots if snapshot.state == "Ready" and snapshot.claim.uid == self.uid
        ]
        return min(ready, key=lambda snapshot: snapshot.dies_with_volume, default=None)

    @property
    def claim(self) -> SavedClaim | None:
        return next((claim for claim in _saved_claims(self.record) if claim.uid == self.uid), None)

    def restores_to(self, namespace: str, name: str) -> list[Restore]:
        """The restores that have made a claim there, or are making one."""
        return [
            restore
            for restore in self.record.status.restores
            if (restore.claim, restore.namespace, restore.name) == (self.name, namespace, name)
            and restore.state != "Failed"
            and not restore.as_snapshot
        ]


def saves_in(records: Iterable[Record]) -> list[Save]:
    """Oldest first, and one for each claim. A claim's own record beats a snapshot that was taken in place."""
    every = [save for record in records for save in _saves_of(record)]
    best = {save.uid: save for save in sorted(every, key=lambda save: (save.final, save.at))}
    return sorted(best.values(), key=lambda save: save.at)


def choose_save(saves: Sequence[Save], name: str, uid: str | None = None) -> Save | None:
    """The save that a name gets back: that of its last claim, unless a UID asks for another.

    It may have no data left, or not yet be complete. Older data is never passed off for it.
    """
    for save in reversed(saves):
        is_meant = save.uid == uid if uid else not save.set_aside
        if save.name == name and is_meant:
            return save
    return None


def present_holder(save: Save, records_by_uid: Mapping[str, Record]) -> Save:
    """If its only copy went to another claim, and that was deleted and saved in turn: that claim's save."""
    if save.record.status.purged:
        return save
    line = {save.uid: save}
    while not save.has_data or _is_retained_by_restored_claim(save, records_by_uid):
        restored = _save_of_restored_claim(save, records_by_uid)
        if restored is None:
            break
        if restored.uid in line:  # Each of these records says that the next has the volume.
            return next((each for each in line.values() if each.has_data), save)
        save = line[restored.uid] = restored
    return save


def _save_of_restored_claim(save: Save, records_by_uid: Mapping[str, Record]) -> Save | None:
    volume = save.record.status.volume
    later = records_by_uid.get(volume.returned_to or "") if volume and volume.guarded_until else None
    return next((again for again in _saves_of(later) if again.final), None) if later else None


def _is_retained_by_restored_claim(save: Save, records_by_uid: Mapping[str, Record]) -> bool:
    """Notices the moment in which the source record still calls that volume its own."""
    later = records_by_uid.get(save.volume.returned_to or "") if save.volume and not save.snapshot else None
    return later is not None and later.is_released and later.status.volume is not None


def inherits(state: ClusterState, record: Record) -> bool:
    """Whether the namespace that now has the name of the record's gets its saves.

    One that was created again may be another tenant's, unless a cluster guard trusts the old one's name.
    """
    namespace = state.graph.namespace(record.spec.target.home)
    if namespace is None:
        return False
    if namespace.uid == record.spec.namespace_uid:
        return True
    old_labels = record.spec.namespace_labels or {"kubernetes.io/metadata.name": namespace.name}
    selectors = (state.stored_specs[key].specs[0].namespace_selector for key in state.trusting_guards)
    return any(selector is None or selector.matches(old_labels) for selector in selectors)


def _saved_claims(record: Record) -> list[SavedClaim]:
    status = record.status
    return [copy.claim for copy in (status.volume, *status.snapshots) if copy]


def _saves_of(record: Record) -> list[Save]:
    """What can be restored, or has been: a second restore must find it again, and not an older one."""
    status, target = record.status, record.spec.target
    if status.purged or record.is_checkpoint:
        return []
    wanted = {
        *record.restorable_claims(),
        *(done.claim for done in status.restores if done.state != "Failed"),
    }
    if status.volume and status.volume.guarded_until:  # Someone gave it to another claim by hand.
        wanted.add(status.volume.claim.name)
    found = {
        claim.name: Save(record, claim.name, claim.uid, is_set_aside(claim.annotations, claim.uid))
        for claim in _saved_claims(record)
        if claim.name in wanted
    }
    if status.phase == "Saving" and target.group_kind == CLAIM.group_kind:
        is_aside = status.lineage is not None and status.lineage.departure == "SetAside"
        found.setdefault(target.name, Save(record, target.name, target.uid, is_aside))
    return list(found.values())


class NoSource(Exception):
    """The save cannot give what is asked. The message says why."""


class OwnVolume:
    """As a source: the claim's own volume, which is retained or about to be."""


def volume_fits(save: Save, claim: PersistentVolumeClaim) -> bool:
    volume = save.volume
    return volume is not None and claims.fits_volume(claim.spec, volume.claim.spec, volume.size_bytes)


def snapshot_fits(snapshot: SavedSnapshot, claim: PersistentVolumeClaim) -> bool:
    """Says whether the claim can be filled from it. One that exists already cannot be made larger."""
    is_too_small = bool(claim.uid) and claims.requested_bytes(claim.spec) < snapshot.size_bytes
    mode, saved_mode = (spec.get("volumeMode", "Filesystem") for spec in (claim.spec, snapshot.claim.spec))
    return mode == saved_mode and not is_too_small


def choose_source(save: Save, restore: Restore, *, volume_fits: bool = True) -> OwnVolume | SavedSnapshot:
    """The volume while it is retained, else the snapshot."""
    status = save.record.status
    volume_is_taken = any(other.active and not other.snapshot for other in status.restores)
    may_use_volume = volume_fits and not volume_is_taken and not restore.as_snapshot
    as_itself = (restore.namespace, restore.name) == (save.namespace, save.name)
    if (
        may_use_volume and save.is_being_saved and as_itself
    ):  # Only its own return cuts a claim's gates short.
        return OwnVolume()
    if may_use_volume and save.record.is_released and save.volume and not _snapshot_is_safer(save):
        return OwnVolume()
    if save.snapshot:
        return save.snapshot
    if save.volume and not volume_fits:
        raise NoSource(f"the class, modes or size of claim {restore.name} do not fit the saved volume")
    raise NoSource(_why_no_source(save, restore))


def _snapshot_is_safer(save: Save) -> bool:
    """If the volume may have been erased, and a snapshot has all of its data and would have outlived it."""
    volume, snapshot = save.volume, save.snapshot
    if volume is None or snapshot is None or not volume.may_be_erased:
        return False
    return not (snapshot.dies_with_volume or volume.used_since_snapshot or volume.unconfirmed_unmount)


def _why_no_source(save: Save, restore: Restore) -> str:
    state = save.record.status.message
    if save.is_being_saved:
        return (
            f"claim {save.name} is still being saved, so it can be restored only under its own name. {state}"
        )
    volume = save.record.status.volume
    if volume and volume.state == "Returned" and volume.guarded_until:
        return (
            f"the only copy of claim {save.name} is volume {volume.name}, which went to another claim. "
            f"Its record says: {state}"
        )
    if save.volume is None:
        return f"the data of claim {save.name} is no longer saved. {state}"
    if restore.as_snapshot:
        return f"claim {save.name} has a retained volume but no snapshot"
    return f"another restore is using the volume of claim {save.name}. {state}"
