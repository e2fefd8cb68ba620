"""All that a replica knows: watched objects, stored guard specs and records, with their indexes."""

from collections.abc import Collection, Iterable, Iterator
from datetime import datetime
from typing import Any, TypeVar

from deletionguard.api.base import Selection
from deletionguard.api.record import Record, SavedVolume
from deletionguard.api.resources import CLAIM, DEPLOYERS, POD, STATEFUL_SET, GroupKind, Resource, is_built_in
from deletionguard.cache.disks import Disk, disks_of
from deletionguard.cache.graph import ObjectGraph
from deletionguard.cache.index import Index
from deletionguard.cache.record_cache import RecordCache, RecordsByName
from deletionguard.cache.record_summary import RecordSummary
from deletionguard.cache.stored_spec import GuardKey, StoredSpec
from deletionguard.cache.watched import CORE_KINDS, WatchedObject
from deletionguard.cache.writers import Writers

# A name, one label, or nothing: something that each object which a target selects must have.
_Trait = str | tuple[str, str] | None
_Place = tuple[str, str]  # A claim's namespace and name.
_AnyIndex = TypeVar("_AnyIndex")


def is_pod_of_set(obj: WatchedObject) -> bool:
    return obj.is_a(POD) and any(owner.group_kind == STATEFUL_SET.group_kind for owner in obj.owners)


class RecordIndex:
    """A capability's own index of the records."""

    def set(self, record: Record, present: bool) -> None:
        raise NotImplementedError


class ClusterState:
    def __init__(self, operator_namespace: str = "") -> None:
        self.operator_namespace = operator_namespace
        self.graph = ObjectGraph()
        self.writers = Writers()
        self.stored_specs: dict[GuardKey, StoredSpec] = {}
        self.records = RecordCache()
        self.records_by_name = RecordsByName(self.records)
        self.summaries: dict[str, RecordSummary] = {}  # By the target's UID, as the records are.
        self.unreadable_records: set[str] = set()  # By name. A newer release wrote them.
        self.later_claims: dict[str, str] = {}  # By a link's UID: an unguarded claim that has had its name.
        self.left_by_set_at: dict[str, datetime] = {}  # By a claim's UID: when its set or pod last went.
        # These hold the UIDs of records' targets.
        self.open_records: Index[GuardKey, str] = Index()
        self.restoring: Index[_Place, str] = Index()  # By the new claim.
        self._records_in: Index[str, str] = Index()  # By their owning namespace.
        self._records_of_claim: Index[_Place, str] = Index()
        self.to_be_dismissed_by: Index[str, str] = Index()  # By the UID of a database that starts empty.
        self._source_records: Index[str, str] = Index()  # By the UID of the claim that has the volume.
        self._continued_by: Index[str, str] = Index()  # These two by the UID of the claim that got the data.
        self._restored_as: Index[str, str] = Index()
        self._retained_on: Index[Disk, str] = Index()
        self._retained_at: Index[Disk, str] = Index()  # Without the directories above.
        self._keepers: Index[str, str] = Index()  # By the name of the volume.
        self._keeping: set[str] = set()
        self.retained_kinds: Index[Resource, str] = Index()  # Those of retained external resources.
        self.trusting_guards: set[GuardKey] = set()  # Those with trustNamespaceName.
        self._guards_by_kind: Index[GroupKind, GuardKey] = Index()
        self._guards_of_custom_kinds: Index[str, GuardKey] = Index()
        self._guards_by_trait: Index[tuple[str, GroupKind, _Trait], GuardKey] = Index()
        self._indexes: dict[type, Any] = {}
        self._record_indexes: list[RecordIndex] = []

    def index(self, kind: type[_AnyIndex]) -> _AnyIndex:
        """Returns a capability's own index. The manager lists those that a replica keeps current."""
        if kind not in self._indexes:
            self._indexes[kind] = new = kind()
            if isinstance(new, RecordIndex):
                self._record_indexes.append(new)
                for record in self.records.values():
                    new.set(record, True)
        found: _AnyIndex = self._indexes[kind]
        return found

    def set_stored_spec(self, key: GuardKey, stored_spec: StoredSpec | None) -> None:
        if old := self.stored_specs.pop(key, None):
            self._index_stored_spec(old, False)
        if stored_spec:
            self.stored_specs[key] = stored_spec
            self._index_stored_spec(stored_spec, True)

    def _index_stored_spec(self, stored_spec: StoredSpec, present: bool) -> None:
        spec = stored_spec.spec
        is_trusting = spec is not None and spec.holds and spec.trust_namespace_name
        if present and is_trusting and not stored_spec.namespace:
            self.trusting_guards.add(stored_spec.key)
        else:
            self.trusting_guards.discard(stored_spec.key)
        for kind in stored_spec.kinds:
            self._guards_by_kind.set(kind.group_kind, stored_spec.key, present)
        for target in stored_spec.spec.targets if stored_spec.spec else ():
            if not is_built_in(target.group_kind[0]):
                self._guards_of_custom_kinds.set(stored_spec.namespace, stored_spec.key, present)
            self._guards_by_trait.set(
                (stored_spec.namespace, target.group_kind, _trait(target)), stored_spec.key, present
            )

    def set_record(self, name: str, record: Record | None) -> None:
        if old := self.records_by_name.get(name):
            self.records.remove(old.spec.target.uid)
            del self.records_by_name.uids[name], self.summaries[old.spec.target.uid]
            self._index_record(old, False)
            if not (record and record.leads_from_its_name):
                self.later_claims.pop(old.spec.target.uid, None)
        if record:
            self.records.put(record)
            self.records_by_name.uids[name] = record.spec.target.uid
            self.summaries[record.spec.target.uid] = RecordSummary.of(record)
            self._index_record(record, True)

    def _index_record(self, record: Record, present: bool) -> None:
        target, status = record.spec.target, record.status
        self._index_places(record, present)
        if record.is_open:
            for label in status.guards:
                self.open_records.set(GuardKey.of_label(label, target.home), target.uid, present)
        self._index_claim_names(record, present)
        if status.volume:
            self._index_volume(record, status.volume, present)
        for uid in status.dismissed_by or ():
            self.to_be_dismissed_by.set(uid, target.uid, present)
        for index in self._record_indexes:
            index.set(record, present)
        if present and (record.is_open or record.holds_data or status.manifest):
            self._keeping.add(target.uid)
        else:
            self._keeping.discard(target.uid)

    def _index_places(self, record: Record, present: bool) -> None:
        target, external = record.spec.target, record.status.external
        for home in target.homes:
            self._records_in.set(home, target.uid, present)
        if external and external.is_kept:
            kind = Resource(target.api_version, target.kind, external.resource, bool(target.namespace))
            self.retained_kinds.set(kind, target.uid, present)

    def _index_claim_names(self, record: Record, present: bool) -> None:
        target = record.spec.target
        for name in record.claim_names:
            self._records_of_claim.set((target.namespace or "", name), target.uid, present)
        for restore in record.status.restores:
            if restore.active:
                self.restoring.set((restore.namespace, restore.name), target.uid, present)
            if restore.made:
                self._restored_as.set(restore.made, target.uid, present)
        if record.status.lineage and (successor := record.status.lineage.continued_by):
            self._continued_by.set(successor.uid, target.uid, present)

    def _index_volume(self, record: Record, volume: SavedVolume, present: bool) -> None:
        uid = record.spec.target.uid
        if volume.returned_to:
            self._source_records.set(volume.returned_to, uid, present)
        if volume.available:
            self._keepers.set(volume.name, uid, present)
        if volume.available and volume.manifest and record.is_released:
            for disk in disks_of(volume.manifest["spec"]):
                self._retained_at.set(disk, uid, present)
                for place in disk.with_parents():
                    self._retained_on.set(place, uid, present)

    def note_claim(self, claim: WatchedObject) -> None:
        """Remembers that an unguarded claim has a save's name. It may go before the leader stores that."""
        place = claim.namespace, claim.name
        if not claim.facts.bound or claim.held or claim.deleted_at:
            return
        for uid in self._records_of_claim[place] - self.restoring[place]:
            lineage = self.records[uid].status.lineage if self.summaries[uid].leads_from_its_name else None
            # The watch of claims may be behind, and still show this link's own claim or an earlier one.
            is_later = lineage and (not lineage.created_at or claim.created_at > lineage.created_at)
            if is_later and claim.uid != uid:
                self.later_claims[uid] = claim.uid

    def note_gone(self, gone: WatchedObject, now: datetime) -> None:
        self.writers.note_departure(gone, self.graph)
        if gone.is_a(CLAIM):
            self.left_by_set_at.pop(gone.uid, None)
        elif gone.is_a(STATEFUL_SET) or is_pod_of_set(gone):
            self.left_by_set_at.update((claim.uid, now) for claim in self.graph.claims_of(gone))

    @property
    def cluster_id(self) -> str | None:
        """It survives a restore of etcd, and differs in a cluster that was filled from a backup."""
        namespace = self.graph.namespace("kube-system")
        return namespace.uid if namespace else None

    def source_records_of(self, claim_uid: str) -> list[Record]:
        """The records whose volume this claim has got."""
        return [self.records[uid] for uid in self._source_records[claim_uid]]

    def restored_from(self, claim_uid: str) -> list[Record]:
        """Returns the records that a restore has made this claim from."""
        return [self.records[uid] for uid in self._restored_as[claim_uid]]

    def continued_by(self, claim_uid: str) -> Record | None:
        """Returns the link before this claim. If it replaced one claim with another's data, that other's."""
        uids = self._continued_by[claim_uid]
        return self.records.get(min(uids & self._restored_as[claim_uid] or uids, default=""))

    def keepers_of(self, volume: str) -> list[Record]:
        """Lists the records that keep this volume. For a moment, a source record and a later one both do."""
        return [self.records[uid] for uid in self._keepers[volume]]

    def retained_on(self, disks: Collection[Disk]) -> list[Record]:
        """Returns the records whose retained volume would be erased with one of these disks, even in part."""
        behind = self.graph.directories_behind(disks)
        neighbours = self.graph.volumes_within(behind) | self.graph.volumes_containing(behind)
        uids = {
            uid
            for volume in neighbours
            for uid in self._keepers[volume.name]
            if self.summaries[uid].is_released
        }
        for disk in disks:
            uids.update(self._retained_on[disk], *(self._retained_at[above] for above in disk.with_parents()))
        return [self.records[uid] for uid in uids]

    def records_in(self, home: str) -> Iterator[Record]:
        """Those of every namespace that has had this name."""
        return (self.records[uid] for uid in sorted(self._records_in[home]) if uid in self.records)

    def records_of_claim(self, namespace: str, name: str) -> list[Record]:
        """The records of every claim that has had this name, and of the workloads that snapshotted one."""
        return [self.records[uid] for uid in self._records_of_claim[namespace, name]]

    def record_uids_of_claim(self, namespace: str, name: str) -> list[str]:
        """Lists the same records by their targets' UIDs, the newest first. It unpacks none."""
        uids = self._records_of_claim[namespace, name]
        return sorted(uids, key=lambda uid: self.summaries[uid].changed_at, reverse=True)

    def records_being_restored(self) -> list[Record]:
        return [self.records[uid] for uid in set(self.restoring.values())]

    def is_released(self, obj: WatchedObject) -> bool:
        record = self.records.get(obj.uid)
        return record is not None and record.is_released

    def has_unreadable_record(self, obj: WatchedObject) -> bool:
        return bool(self.unreadable_records) and obj.record_name in self.unreadable_records

    def keeps_anything(self) -> bool:
        return bool(self._keeping or self.unreadable_records)

    def may_mark(self, kind: GroupKind) -> bool:
        """A stored spec lists a kind before it gets a finalizer. One that is only followed gets none."""
        return kind in CORE_KINDS or bool(self._guards_by_kind[kind])

    def installed_gitops_kinds(self) -> list[Resource]:
        """Lists the kinds of GitOps application that matter: none without their CRDs, or without guards."""
        return [kind for kind in DEPLOYERS.values() if self.stored_specs and self.graph.crd(kind.qualified)]

    def kinds_with_unfinished_work(self) -> list[Resource]:
        """Lists the kinds of retained external resources and of what we have paused, guarded or not."""
        paused = {
            obj.resource for obj in self.graph.managed_resources() if obj.managed and obj.managed.paused_for
        }
        return [*self.retained_kinds.keys(), *paused]

    def guards_of_custom_kinds(self, namespace: str) -> set[GuardKey]:
        return self._guards_of_custom_kinds[namespace] | self._guards_of_custom_kinds[""]

    def guards_that_may_select(self, objects: Iterable[WatchedObject]) -> set[GuardKey]:
        """A superset of the guards that select any of the objects, found without trying every guard."""
        keys: set[GuardKey] = set()
        for obj in objects:
            for scope in {obj.namespace, ""}:
                for trait in (None, obj.name, *obj.labels.items()):
                    keys |= self._guards_by_trait[scope, obj.group_kind, trait]
        return keys


def _trait(target: Selection) -> _Trait:
    if target.selector is None:
        return target.name
    return min((target.selector.match_labels or {}).items(), default=None)
