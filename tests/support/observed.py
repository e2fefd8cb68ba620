"""Builds what the plans observe, and follows their steps on those values."""

from copy import deepcopy

from deletionguard.api import names
from deletionguard.api.record import Record, SavedSnapshot, SavedVolume
from deletionguard.api.resources import CLAIM, NAMESPACE, SNAPSHOT_CLASS, SNAPSHOT_CONTENT, VOLUME
from deletionguard.cache.objects import ApiObject, PersistentVolume
from deletionguard.cache.outcomes import Outcome
from deletionguard.cache.state import ClusterState
from deletionguard.cache.watched import WatchedObject
from deletionguard.saves import metadata
from deletionguard.saves.observe import Observation
from deletionguard.saves.steps import Address, CatchUp, Create, Patch, Read, Revise, Write
from tests.support.values import START, at

PV = Address(VOLUME, "", "pvc-1")
OLD_CLAIM = {"namespace": "prod", "name": "data", "uid": "old"}
SAVED_CLAIM = {"name": "data", "uid": "old", "spec": {}}


def merged(old, changes):
    """A JSON merge patch."""
    if not isinstance(changes, dict):
        return changes
    old = old if isinstance(old, dict) else {}
    new = {**old, **{key: merged(old.get(key), value) for key, value in changes.items()}}
    return {key: value for key, value in new.items() if value is not None}


def volume(**spec):
    return {
        "metadata": {
            "name": "pvc-1",
            "uid": "pvc-1",
            "annotations": {"pv.kubernetes.io/provisioned-by": "disks"},
        },
        "spec": {
            "csi": {"driver": "disks", "volumeHandle": "disk"},
            "capacity": {"storage": "1Gi"},
            "persistentVolumeReclaimPolicy": "Delete",
            "claimRef": OLD_CLAIM,
            **spec,
        },
    }


def claim(name="data", uid="old", phase="Bound", **meta):
    meta = {"namespace": "prod", "name": name, "uid": uid, "creationTimestamp": START.isoformat(), **meta}
    return {"metadata": meta, "spec": {"volumeName": "pvc-1"}, "status": {"phase": phase}}


def record(**status):
    attempt = {"by": {"username": "ana"}, "at": START}
    target = {"apiVersion": "v1", "kind": CLAIM.kind, **OLD_CLAIM}
    return Record(
        name="record", spec={"target": target, "request": attempt, "lastAttempt": attempt}, status=status
    )


def saved_snapshot(name, expires_at, trusted=True):
    return SavedSnapshot(
        name=name,
        content=name,
        handle=name,
        class_name=name,
        namespace=names.VAULT,
        claim=SAVED_CLAIM,
        final=True,
        state="Ready",
        dies_with_volume=not trusted,
        driver="disks",
        saved_at=START,
        expires_at=expires_at,
    )


class Surroundings:
    """A record and the objects around it. `truth` overrides the caches where a live read is made."""

    watches_volumes, job_refusal = True, None

    def __init__(self, record):
        self.record, self.now, self.state = record, START, ClusterState()
        self.objects, self.truth, self.steps = {}, {}, []
        self.put(NAMESPACE, {"metadata": {"name": "prod", "uid": "uid-prod"}})
        self._store()

    @classmethod
    def of_save(cls, volume_until=None, *snapshots, **spec):
        """A claim that has been saved and has gone, with everything in place."""
        raw, volume_until = volume(**spec), volume_until or at(days=7)
        saved = SavedVolume(name="pvc-1", claim=SAVED_CLAIM, state="Parked", reclaim_policy="Delete")
        saved.manifest, saved.expires_at = PersistentVolume(raw).manifest(), volume_until
        ends = max([volume_until, *(each.expires_at for each in snapshots)])
        self = cls(
            record(phase="Deleted", releasedAt=START, expiresAt=ends, volume=saved, snapshots=snapshots)
        )
        retained = {"spec": {"persistentVolumeReclaimPolicy": "Retain"}}
        self.put(VOLUME, merged(raw, {"metadata": metadata.marks(self.record, saved), **retained}))
        for each in snapshots:
            content = {"deletionPolicy": "Retain", "source": {"snapshotHandle": each.handle}}
            content["volumeSnapshotRef"] = {"namespace": names.VAULT, "name": each.name}
            meta = {"name": each.name, **metadata.marks(self.record, each)}
            self.put(SNAPSHOT_CONTENT, {"metadata": meta, "spec": content, "status": {"readyToUse": True}})
            self.trust(each.class_name, not each.dies_with_volume)
        return self

    def trust(self, snapshot_class, trusted):
        annotations = {"deletionguard.io/snapshots-die-with-volume": str(not trusted).lower()}
        self.put(
            SNAPSHOT_CLASS,
            {"metadata": {"name": snapshot_class, "annotations": annotations}, "driver": "disks"},
        )

    def put(self, resource, raw):
        self.set(Address(resource, ApiObject(raw).namespace, ApiObject(raw).name), raw)

    def set(self, address, raw):
        self.objects[address] = raw
        self.truth.pop(address, None)
        self.state.graph.drop(address.resource.group_kind, address.namespace, address.name)
        if raw and address.resource in (CLAIM, VOLUME):
            self.state.graph.put(WatchedObject.of(address.resource, raw))

    def change(self, address, changes):
        self.set(address, merged(self.objects[address], changes))

    def get(self, address):
        return deepcopy(self.objects.get(address))

    def contents_of(self, record):
        return []

    def storage_classes(self):
        return []

    def _store(self):
        self.state.set_record(self.record.name, self.record.model_copy(deep=True))

    def follow(self, plan):
        """Takes the plan's steps, and returns how it ends. They are added to `steps`."""
        live, has_caught_up = {}, None
        for _ in range(100):
            step = plan(Observation(self.record, self.now, self, live, has_caught_up))
            if isinstance(step, Outcome):
                self._store()
                return step
            self.steps.append(step)
            has_caught_up = has_caught_up or isinstance(step, CatchUp) or None
            self._take(step, live)
        raise AssertionError(f"the plan does not end: {self.steps[-3:]}")

    def _take(self, step, live):
        if isinstance(step, Revise):
            step.enter_in(self.record, self.now)
            if step.store:
                self._store()
        elif isinstance(step, Read):
            for address in step.addresses:
                self.set(address, self.truth.get(address, self.objects.get(address)))
                live[address] = self.get(address)
        elif isinstance(step, Write) and step.address in self.truth:  # A conflict.
            self.steps.pop()
            self._take(Read((step.address,)), live)
        elif isinstance(step, Write):
            after = merged(step.obj.raw, step.changes) if isinstance(step, Patch) else None
            self.set(step.address, step.obj.raw if isinstance(step, Create) else after)
            live[step.address] = self.get(step.address)
            self._take(step.then, live)

    def writes(self):
        return [step for step in self.steps if isinstance(step, Write)]

    def policy(self):
        return PersistentVolume(self.objects[PV]).reclaim_policy
