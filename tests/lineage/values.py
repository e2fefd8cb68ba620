"""Objects and records as plain values, on which the product's plans are followed.

It stands for no API server: nothing here is late, refused or concurrent. The soak has that. A claim binds,
and a disk is filled or erased, the moment that a plan's write calls for it.
"""

import itertools
from collections import defaultdict

from deletionguard.api import names
from deletionguard.api.base import stamp
from deletionguard.api.record import Record
from deletionguard.api.resources import (
    CLAIM,
    RECORD,
    SECRET,
    SNAPSHOT,
    SNAPSHOT_CLASS,
    SNAPSHOT_CONTENT,
    STORAGE_CLASS,
    VOLUME,
)
from deletionguard.cache.objects import ApiObject, ClaimRef, PersistentVolume, PersistentVolumeClaim
from deletionguard.cache.records import as_object
from deletionguard.cache.settings import OperatorConfig
from deletionguard.cache.state import ClusterState
from deletionguard.cache.watched import ALWAYS_WATCHED, WatchedObject
from deletionguard.kube.client import ApiError
from deletionguard.saves import catalog
from deletionguard.saves.steps import Address
from deletionguard.secrets.index import LiveSecret, SecretIndex
from tests.support import build
from tests.support.observed import merged
from tests.support.values import START

CLASS = "disks"
_SNAPSHOT_CLASS = build.snapshot_class(CLASS, driver=CLASS)
_STORAGE_CLASS = build.storage_class(CLASS, driver=CLASS)


def run(coroutine):
    """Runs a coroutine that never waits, so it needs no event loop."""
    try:
        coroutine.send(None)
    except StopIteration as end:
        return end.value
    raise AssertionError(f"{coroutine} waits for something")


def copy_of(record):
    """Copies the parts that the product changes in place. A deep copy would take most of a run's time."""
    status = record.status.__copy__()
    fields = status.__dict__
    for name in ("lineage", "volume"):
        fields[name] = fields[name] and fields[name].__copy__()
    for name in ("snapshots", "restores"):
        fields[name] = [each.__copy__() for each in fields[name]]
    copy = record.__copy__()
    copy.__dict__["status"] = status
    return copy


class Store:
    """Keeps the objects by kind, and the product's own indexes of them."""

    def __init__(self):
        self.now, self.disks, self._numbers = START, {}, itertools.count(1)
        self.forget_all()

    def forget_all(self):
        self.objects, self.changed = defaultdict(dict), {}
        self.objects[STORAGE_CLASS]["", CLASS] = _STORAGE_CLASS
        self.objects[SNAPSHOT_CLASS]["", CLASS] = _SNAPSHOT_CLASS
        self._new_state()

    def _new_state(self):
        self.state = ClusterState()
        self.secrets = self.state.index(SecretIndex)
        self.secrets.why_blind = None

    def list_again(self):
        """Builds every index anew, from what would have been stored."""
        old = self.state
        self._new_state()
        for resource, objects in self.objects.items():
            for place, raw in objects.items():
                self._index(resource, place, raw)
        for key, stored_spec in old.stored_specs.items():
            self.state.set_stored_spec(key, type(stored_spec).model_validate(stored_spec.dump()))
        for record in old.records.values():
            self.state.set_record(record.name, Record.parse(as_object(record)))
            self.changed[record.spec.target.uid] = True

    def find(self, resource, namespace, name):
        return self.objects[resource].get((namespace or "", name))

    def put(self, resource, raw):
        number, meta = next(self._numbers), dict(raw["metadata"])
        if "uid" not in meta:
            meta |= {"uid": f"uid-{number}", "creationTimestamp": stamp(self.now)}
        meta["resourceVersion"] = str(number)
        raw, place = {**raw, "metadata": meta}, (meta.get("namespace") or "", meta["name"])
        self.objects[resource][place] = raw
        self._index(resource, place, raw)
        return raw

    def edit(self, resource, raw, changes):
        return self.put(resource, merged(raw, changes))

    def drop(self, resource, namespace, name):
        place = namespace or "", name
        if raw := self.objects[resource].pop(place, None):
            self._index(resource, place, None)
        return raw

    def _index(self, resource, place, raw):
        if resource.group_kind in ALWAYS_WATCHED:
            graph = self.state.graph
            graph.put(WatchedObject.of(resource, raw)) if raw else graph.drop(resource.group_kind, *place)
            if raw and resource == CLAIM:
                self.state.note_claim(graph.claim(*place))
        elif resource == SECRET and place[0] == names.VAULT:
            self.secrets.put(raw) if raw else self.secrets.drop(place[1])
        elif resource == SECRET:
            self.secrets.set_live(place, raw and LiveSecret.of(raw))

    # Storage

    def bind_and_erase(self):
        for raw in list(self.objects[VOLUME].values()):
            self._follow_claim_ref(PersistentVolume(raw))
        for raw in list(self.objects[CLAIM].values()):
            if "status" not in raw and "volumeName" not in raw["spec"]:
                self._provision(PersistentVolumeClaim(raw))

    def _follow_claim_ref(self, volume):
        ref = volume.claim_ref
        claim = PersistentVolumeClaim(self.find(CLAIM, ref.namespace, ref.name) or {})
        if claim and ref.uid in ("", claim.uid) and claim.volume_name in (None, volume.name):
            if not claim.is_bound:
                self._bind(volume.raw, claim)
        elif ref.uid and volume.reclaim_policy == "Delete":
            self.drop(VOLUME, None, volume.name)
            del self.disks[volume.handle]
        elif volume.status.get("phase") != (phase := "Released" if ref.uid else "Available"):
            self.put(VOLUME, {**volume.raw, "status": {"phase": phase}})

    def _provision(self, claim):
        data = None
        if claim.data_source_name:
            if not (snapshot := self.find(SNAPSHOT, claim.namespace, claim.data_source_name)):
                return
            data = self.data_of(snapshot)
        name = f"pvc-{claim.uid}"
        self.disks[name] = data
        spec = {
            "csi": {"driver": CLASS, "volumeHandle": name},
            "capacity": claim.spec["resources"]["requests"],
            "persistentVolumeReclaimPolicy": "Delete",
        }
        meta = {"name": name, "annotations": {"pv.kubernetes.io/provisioned-by": CLASS}}
        self._bind({"metadata": meta, "spec": spec}, claim)

    def _bind(self, volume, claim):
        bound, ref = {"status": {"phase": "Bound"}}, ClaimRef(claim.namespace, claim.name, claim.uid)
        self.edit(VOLUME, volume, {"spec": {"claimRef": ref._asdict()}, **bound})
        self.edit(CLAIM, claim.raw, {"spec": {"volumeName": volume["metadata"]["name"]}, **bound})
        self.changed |= dict.fromkeys(self.state.restoring[claim.namespace, claim.name])

    def data_of(self, snapshot):
        content = self.find(SNAPSHOT_CONTENT, None, snapshot["spec"]["source"]["volumeSnapshotContentName"])
        return self.disks.get(content["status"]["snapshotHandle"], "an erased snapshot")

    def take_snapshot(self, namespace, name, handle, source):
        self.disks[stored := f"snapshot-{next(self._numbers)}"] = self.disks[handle]
        status = {
            "readyToUse": True,
            "creationTime": stamp(self.now),
            "boundVolumeSnapshotContentName": stored,
        }
        spec = {"source": {"persistentVolumeClaimName": source, "volumeSnapshotContentName": stored}}
        meta = {"namespace": namespace, "name": name}
        uid = self.put(SNAPSHOT, {"metadata": meta, "spec": spec, "status": status})["metadata"]["uid"]
        spec = {
            "driver": CLASS,
            "deletionPolicy": "Delete",
            "source": {"snapshotHandle": stored},
            "volumeSnapshotRef": {**meta, "uid": uid},
        }
        self.add(SNAPSHOT_CONTENT, {"metadata": {"name": stored}, "spec": spec})

    def add(self, resource, raw):
        if self.find(resource, ApiObject(raw).namespace, ApiObject(raw).name):
            raise ApiError(409, f"{resource.kind} {ApiObject(raw).name} exists")
        if resource == SNAPSHOT_CONTENT:
            raw = {**raw, "status": {"readyToUse": True, **raw["spec"]["source"]}}
        elif resource == SNAPSHOT:
            raw = {**raw, "status": {"readyToUse": True}}
        return self.put(resource, raw)

    def remove(self, resource, namespace, name):
        raw = self.drop(resource, namespace, name)
        if raw and resource == SNAPSHOT_CONTENT and raw["spec"]["deletionPolicy"] == "Delete":
            del self.disks[raw["status"]["snapshotHandle"]]


class Writes:
    """Enters a plan's writes in the store. Everyone may do everything."""

    def __init__(self, store):
        self._store = store

    async def get(self, resource, namespace, name, **_):
        state = self._store.state
        if resource == RECORD:  # A namespace has copies of the records that it inherits.
            return (record := state.records_by_name.get(name)) and catalog.inherits(state, record)
        return self._store.find(resource, namespace, name)

    async def list(self, resource, namespace=None, **_):
        return [raw for (at, _), raw in self._store.objects[resource].items() if namespace in (None, at)]

    async def can(self, *_, **__):
        return True

    async def create(self, resource, obj):
        return self._settled(resource, self._store.add(resource, obj))

    ensure = create

    async def replace(self, resource, obj):
        return self._store.put(resource, obj)

    async def change(self, resource, obj, changes):
        return await self.patch(resource, ApiObject(obj).namespace, ApiObject(obj).name, changes)

    async def patch(self, resource, namespace, name, changes, **_):
        store = self._store
        return self._settled(resource, store.edit(resource, store.find(resource, namespace, name), changes))

    async def delete(self, resource, namespace, name, **_):
        self._store.remove(resource, namespace, name)

    def _settled(self, resource, raw):
        if resource in (CLAIM, VOLUME, SNAPSHOT):
            self._store.bind_and_erase()
        return self._store.find(resource, ApiObject(raw).namespace, ApiObject(raw).name)


class StoredRecords:
    def __init__(self, store):
        self._store = store

    def editable(self, uid):
        return (record := self._store.state.records.get(uid)) and copy_of(record)

    async def refresh(self, name):
        """Does nothing, since the state is never behind."""

    async def save(self, record):
        state = self._store.state
        if record != state.records_by_name.get(record.name):
            state.set_record(record.name, copy_of(record))
            self._store.changed[record.spec.target.uid] = True

    async def delete(self, record):
        self._store.state.set_record(record.name, None)


class Access:
    """Serves the product as its `ClusterAccess`, its view and the leader's caches."""

    settings = OperatorConfig(namespace="system", identity="test", image="none", keep_secrets=True)
    watches_volumes, job_refusal = True, None

    def __init__(self, store):
        self._store, self.view = store, self
        self.client, self.records = Writes(store), StoredRecords(store)

    @property
    def state(self):
        return self._store.state

    def clock(self):
        return self._store.now

    def get(self, address):
        return self._store.find(*address)

    def put(self, resource, raw):
        """Does nothing, since the state is never behind."""

    put_ahead_of_watch = put

    def snapshot_classes(self):
        return [_SNAPSHOT_CLASS]

    def storage_classes(self):
        return [Address(STORAGE_CLASS, "", CLASS)]

    def contents_of(self, record):
        contents = self._store.objects[SNAPSHOT_CONTENT].items()
        return [
            Address(SNAPSHOT_CONTENT, *at) for at, raw in contents if ApiObject(raw).record_name == record
        ]
