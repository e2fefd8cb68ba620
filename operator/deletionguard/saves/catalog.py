"""Which save a claim's name gets back, and from which copy. Webhook, operator and plugin ask here."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime

from deletionguard.api import names
from deletionguard.api.record import Record, Ref, Restore, SavedClaim, SavedSnapshot, SavedVolume
from deletionguard.api.resources import CLAIM
from deletionguard.cache.state import ClusterState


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

    One that was created again may be another tenant's, unless a cluster guard trusts the name of both.
    """
    namespace = state.graph.namespace(record.spec.target.home)
    if namespace is None:
        return False
    if namespace.uid == record.spec.namespace_uid:
        return True
    old_labels = record.spec.namespace_labels or {"kubernetes.io/metadata.name": namespace.name}
    selectors = (state.stored_specs[key].specs[0].namespace_selector for key in state.trusting_guards)
    return any(
        selector is None or (selector.matches(namespace.labels) and selector.matches(old_labels))
        for selector in selectors
    )


def latest_records(
    state: ClusterState, namespace: str, name: str, counts: Callable[[Record], bool] = lambda _: True
) -> list[Record]:
    """Returns those of a name's records that count and can bear on its last save. Older ones are not read.

    `choose_save` without a UID, `last_save`, `is_outdated` and `due_back` answer for these as for all.
    """
    uids = state.record_uids_of_claim(namespace, name)
    found: dict[str, Record] = {}
    last: Save | None = None
    for uid in uids:
        if last and state.summaries[uid].changed_at < last.at:
            break
        if not counts(record := state.records[uid]):
            continue
        found[uid] = record
        for save in (save for save in _saves_of(record) if save.name == name):
            if save.uid in uids and counts(own := state.records[save.uid]):
                found[save.uid] = own  # It beats a snapshot that was taken in place, however old it is.
            if last or not save.set_aside:
                last = choose_save(saves_in(found.values()), name)
    return list(found.values())


def last_save(records: Sequence[Record], name: str) -> Save | None:
    """The save of a name's last claim, unless someone has said that it is not to come back by itself."""
    save = choose_save(saves_in(records), name)
    if save is None:
        return None
    for record in records:
        is_as_new = (
            record.spec.target.uid == save.uid
            or record is save.record
            or record.spec.last_attempt.at > save.at
        )
        was_purged = record.status.purged is not None and record.spec.target.uid == save.uid
        if was_purged or (is_as_new and record.status.not_due_back):
            return None
    return save


def is_outdated(save: Save, records: Iterable[Record]) -> bool:
    """Whether newer data of its name was saved, even if that has since expired or been purged."""
    return save.name in (save.record.status.outdated or ()) or any(outdates(other, save) for other in records)


def outdates(record: Record, save: Save) -> bool:
    if record.name == save.record.name:
        return False
    status = record.status
    copies = (status.volume, *(snapshot for snapshot in status.snapshots if snapshot.saved_at))
    for claim in (copy.claim for copy in copies if copy and copy.claim.name == save.name):
        is_same_data = claim.uid == save.uid and save.final
        is_later = Save(record, claim.name, claim.uid).at > save.at
        if is_later and not is_same_data and not is_set_aside(claim.annotations, claim.uid):
            return True
    return False


def due_back(records: Sequence[Record], namespace: str, name: str) -> Save | None:
    """The save that a new claim of this name is missing: it has data, and has not been given back here."""
    save = last_save(records, name)
    return save if save and save.has_data and not save.restores_to(namespace, name) else None


def missed_save(records: Sequence[Record], namespace: str, name: str, uid: str) -> Save | None:
    """Older data that this claim does not have, because it, or the claim that it was restored from,
    started empty."""
    every = [save for save in saves_in(records) if save.name == name]
    origin = _first_in_line(every, namespace, uid)
    uid = origin.uid if origin else uid
    if origin and origin.claim and names.RESTORE_FROM in origin.claim.annotations:
        return None
    older = [save.record for save in every if save.uid != uid and (origin is None or save.at < origin.at)]
    save = due_back(older, namespace, name)
    return save if save and save.uid != uid else None


def _first_in_line(saves: Sequence[Save], namespace: str, uid: str) -> Save | None:
    """Follows a claim back through restores, to the save of the one that was not restored itself."""
    made_from = {restore.made: save for save in saves for restore in save.restores_to(namespace, save.name)}
    first = next((save for save in saves if save.uid == uid), None)
    while uid in made_from:
        first = made_from.pop(uid)
        uid = first.uid
    return first


def _saved_claims(record: Record) -> list[SavedClaim]:
    status = record.status
    return [copy.claim for copy in (status.volume, *status.snapshots) if copy]


def _saves_of(record: Record) -> list[Save]:
    """What can be restored, or has been: a second restore must find it again, and not an older one."""
    status, target = record.status, record.spec.target
    if status.purged:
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
        found.setdefault(target.name, Save(record, target.name, target.uid))
    return list(found.values())


class NoSource(Exception):
    """The save cannot give what is asked. The message says why."""


class OwnVolume:
    """As a source: the claim's own volume, which is retained or about to be."""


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
            f"the only copy of claim {save.name} is volume {volume.name}, which another claim has now. "
            f"{state}"
        )
    if save.volume is None:
        return f"the data of claim {save.name} is no longer saved. {state}"
    if restore.as_snapshot:
        return f"claim {save.name} has a retained volume but no snapshot"
    return f"another restore is using the volume of claim {save.name}. {state}"
