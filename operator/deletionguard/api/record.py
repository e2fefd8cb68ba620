"""DeletionRecord: one object's deletion, from the request to the expiry of what was saved."""

from datetime import datetime
from typing import Literal, Self

from pydantic import Field

from deletionguard.api import names
from deletionguard.api.base import Free, Model, RecordedPerson, Time
from deletionguard.api.lineage import Departure, Lineage, NextClaim
from deletionguard.api.resources import CLAIM, CREATED_AGAIN, NAMESPACE, Obj, Resource, group_of

Phase = Literal["Pending", "Passed", "Cancelled", "Expired", "Saving", "Deleted", "Warned", "Checkpoint"]
OPEN_PHASES = ("Pending", "Passed", "Saving")
GateState = Literal["Queued", "Waiting", "Failed", "Passed", "Skipped", "NotApplicable", "Overridden"]
CLEARED_STATES = ("Passed", "Skipped", "NotApplicable", "Overridden")
# The types of the results that are not of a guard's gates. The first two bar every gate.
LOCK, TERMS, CONTENTS = "lock", "terms", "contents"
BARS = (LOCK, TERMS)
STEP = "step"  # A step of the save that is no gate, such as saving the manifest.
VolumeState = Literal["Moving", "Parked", "Returned", "Releasing", "Reclaiming", "Gone"]
SnapshotState = Literal["Taking", "Ready", "Erasing", "Gone"]
RestoreState = Literal["Running", "AwaitingPod", "Done", "Failed"]
Enforcement = Literal["Refuse", "Save", "Allow"]
RECREATE = "recreate"  # The ID of a restore that the creation of a claim has started.
_LOG_LENGTH = 50


class Ref(Model):
    """One object."""

    api_version: str
    """Its group and version."""
    kind: str
    """Its kind."""
    namespace: str | None = None
    """Its namespace, if it has one."""
    name: str
    """Its name."""
    uid: str
    """Its UID."""
    claim_namespace: str | None = None
    """For a Crossplane object without a namespace: that of the claim for which it was composed."""

    @classmethod
    def of(cls, kind: Resource, namespace: str | None, name: str, uid: str) -> Self:
        return cls(
            api_version=kind.api_version, kind=kind.kind, namespace=namespace or None, name=name, uid=uid
        )

    @property
    def group_kind(self) -> tuple[str, str]:
        return group_of(self.api_version), self.kind

    @property
    def home(self) -> str:
        """The namespace whose owners it belongs to; for a Namespace, itself."""
        if self.group_kind == NAMESPACE.group_kind:
            return self.name
        return self.namespace or self.claim_namespace or ""

    @property
    def homes(self) -> tuple[str, ...]:
        """Returns where it is looked for. One that was composed for a claim is also the cluster's."""
        return (self.home, "") if self.claim_namespace else (self.home,)

    def __str__(self) -> str:
        return f"{self.kind}/{self.name}"


class Attempt(Model):
    """One DELETE."""

    by: RecordedPerson
    """Who sent it."""
    at: Time
    """When."""
    propagation: str | None = None
    """Its propagation policy."""
    through: Ref | None = None
    """The parent that it was sent to, if not to the object itself."""
    unconfirmed: bool | None = None
    """Only a call to a webhook path that errors can show says who sent it."""


class RecordSpec(Model):
    """The object, and who asked for its deletion."""

    target: Ref
    """The object. For a checkpoint, the action that asked for it."""
    checkpoint_of: Ref | None = None
    """Set if this is no deletion but a checkpoint: the claim or workload that it was taken of."""
    namespace_uid: str | None = None
    """The UID of its namespace (a Namespace's own). Only actions from there reach this record."""
    namespace_labels: dict[str, str] | None = None
    """The labels that its namespace had. They decide whether a re-created namespace inherits the save."""
    namespace_annotations: dict[str, str] | None = None
    """The annotations that its namespace had, less those that tie it to a sync."""
    workloads: list[Ref] = Field(default_factory=list)
    """For a claim, the workloads and owners that it belonged to."""
    request: Attempt
    """The DELETE that opened the request."""
    last_attempt: Attempt
    """The latest DELETE."""


class GateResult(Model):
    """Where one gate stands."""

    guard: str
    """The guard: `name`, or `cluster/name`. Empty for a parent's wait on its contents."""
    name: str
    """The gate."""
    type: str
    """The gate's type, or `lock`, `terms`, `contents` or `step`."""
    state: GateState
    """Passed, Skipped, NotApplicable and Overridden let the deletion go on."""
    reason: str = ""
    """The cause, in one word."""
    message: str = ""
    """The cause."""
    fingerprint: str = ""
    """Identifies the gate's settings. A result for other settings is void."""
    started_at: Time | None = None
    """When its timeout began to run."""
    finished_at: Time | None = None
    """When it passed, or failed for good."""
    job: Ref | None = None
    """The Job of this attempt."""

    @property
    def cleared(self) -> bool:
        return self.state in CLEARED_STATES


class Act(Model):
    """Something that a person did."""

    by: RecordedPerson
    """Who."""
    at: Time
    """When."""
    reason: str | None = None
    """Why, in their words."""
    of_terminating: bool | None = None
    """For an override: whether the object was Terminating already, so that no snapshot is waited for."""


class SavedClaim(Model):
    """What is needed to make a claim again."""

    name: str
    """The claim's name."""
    uid: str
    """The UID that it had."""
    labels: dict[str, str] = Field(default_factory=dict)
    """Its labels."""
    annotations: dict[str, str] = Field(default_factory=dict)
    """Its annotations, less those that tie it to a volume or to a sync."""
    owners: list[Free] = Field(default_factory=list)
    """Its owner references. A restore keeps those whose owner is alive."""
    spec: Free
    """Its spec."""
    abridged: bool | None = None
    """Whether large labels or annotations were left out. The claim's saved manifest has them."""


class SavedVolume(Model):
    """The claim's own volume."""

    name: str
    """The PersistentVolume."""
    claim: SavedClaim
    """The claim that it belonged to."""
    state: VolumeState
    """Moving and Retained volumes can be restored. Returned means that one was."""
    reclaim_policy: str
    """The policy that it had, and gets back."""
    size_bytes: int = 0
    """Its capacity."""
    handle: str | None = None
    """The driver's name for it."""
    expires_at: Time | None = None
    """When it is reclaimed."""
    unconfirmed_unmount: str | None = None
    """Why a pod may have written after the final snapshot. The volume is then kept for all of keepFor."""
    used_since_snapshot: bool | None = None
    """Whether another claim has had it since. The snapshot then no longer stands in for it."""
    may_be_erased: str | None = None
    """Why its disk may have been erased or changed. A restore then prefers a complete snapshot."""
    returned_to: str | None = None
    """The UID of the claim that has it, or is getting it."""
    guarded_until: Time | None = None
    """If that claim has the only copy: until when deleting it retains the volume again."""
    kept_because: str | None = None
    """Why it was not reclaimed when its time was up."""
    manifest: Free | None = None
    """The PersistentVolume as it was, to make it again if it is deleted. Only in the vault."""

    @property
    def available(self) -> bool:
        return self.state in ("Moving", "Parked")


class SavedSnapshot(Model):
    """A snapshot of a claim."""

    name: str
    """The VolumeSnapshot."""
    namespace: str
    """The vault for a final snapshot; the claim's namespace for one taken in place."""
    claim: SavedClaim
    """The claim that it was taken of."""
    final: bool
    """Whether it was taken after the last pod had unmounted the claim."""
    class_name: str
    """Its VolumeSnapshotClass."""
    state: SnapshotState
    """Ready snapshots can be restored."""
    dies_with_volume: bool = False
    """Whether the storage may keep it inside the volume: its class was not trusted."""
    content: str | None = None
    """The VolumeSnapshotContent, which outlives the VolumeSnapshot."""
    driver: str | None = None
    """The CSI driver."""
    handle: str | None = None
    """The driver's name for it."""
    content_labels: dict[str, str] | None = None
    """The labels that the driver needs on a content, such as its node."""
    content_annotations: dict[str, str] | None = None
    """The annotations that the driver needs on a content, such as the name of its Secret."""
    size_bytes: int = 0
    """The least size of a claim restored from it."""
    saved_at: Time | None = None
    """When it was seen ready."""
    expires_at: Time | None = None
    """When it is erased."""
    kept_because: str | None = None
    """Why it was not erased when its time was up."""


class ExternalOrigin(Model):
    """What a managed resource was made for. A new one of the same origin adopts its external resource."""

    root: Ref
    """Its claim, or else its outermost composite, or else itself."""
    entries: list[str] = Field(default_factory=list)
    """The names of the Compositions' entries that lead from there to it."""
    namespace_uid: str | None = None
    """The UID of the root's namespace."""
    starts_empty: bool = False
    """Whether it was made under `restore-from: none`."""


class SavedExternal(Model):
    """The external resource of a Crossplane managed resource."""

    name: str
    """Its external name."""
    resource: str
    """The plural of the managed resource's kind."""
    state: VolumeState
    """As for a volume. Returned means that another managed resource has it."""
    origin: ExternalOrigin
    provider_config: str
    """Through which it is reached: `NAMESPACE/NAME`, or `/NAME`."""
    place: dict[str, str] = Field(default_factory=dict)
    """Fields such as its region, which tell it from others of its name."""
    deletes: bool
    """Whether its own policy was to delete it. If not, it is left behind when the save expires."""
    secret: str | None = None
    """The Secret in the vault that has the values of its connection Secret."""
    returned_to: str | None = None
    """The UID of the managed resource that has adopted it, or is doing so."""
    asked_for: str | None = None
    """Set by `restore`: the UID of the namespace that may adopt it; empty if it has no namespace."""
    not_due_back: str | None = None
    """Why it is not adopted without `restore`."""
    eraser_in: str | None = None
    """The namespace of the managed resource that erases it."""
    kept_because: str | None = None
    """Why it was not erased when its time was up."""

    @property
    def available(self) -> bool:
        return self.state in ("Moving", "Parked")

    @property
    def is_kept(self) -> bool:
        """Says whether it is still in our care."""
        return self.state not in ("Returned", "Gone")


class SavedManifest(Model):
    """The object's manifest."""

    secrets: list[str]
    """Secrets in the vault. Their `manifest` values, joined in order, are gzipped JSON."""


class Restore(Model):
    """One restore of a saved claim."""

    id: str
    """The UID of its action, or `recreate`."""
    claim: str
    """The saved claim's name."""
    namespace: str
    """Where it is restored."""
    namespace_uid: str
    """That namespace's UID."""
    name: str
    """The new claim's or VolumeSnapshot's name."""
    snapshot: str | None = None
    """The saved snapshot that is used. Without it, the volume itself."""
    as_snapshot: bool = False
    """Whether only a VolumeSnapshot is made."""
    replaces: str | None = None
    """The UID of the live claim that had the name, and that the restore's author deletes."""
    state: RestoreState = "Running"
    """AwaitingPod: the claim exists, and is filled when a pod first uses it."""
    message: str = ""
    """What it waits for, or how it ended."""
    at: Time
    """When it was asked for."""
    made: str | None = None
    """The UID of the claim or VolumeSnapshot, once it is done."""
    source: str | None = None
    """The VolumeSnapshot that the new claim named before this save was there."""
    asked_for: bool | None = None
    """For `recreate`: whether the operator makes the claim itself, if nobody else does."""
    cancelled: Act | None = None
    """Set when someone has asked for it to stop."""
    may_copy_secrets: bool | None = None
    """Whether its author may take the claim's Secrets to another namespace."""
    secrets: str | None = None
    """What became of the claim's Secrets."""
    unused_copies: list[str] | None = None
    """The copies in the vault whose values the claim did not get, in this restore or in an earlier one."""

    @property
    def active(self) -> bool:
        return self.state in ("Running", "AwaitingPod")


class LogEntry(Model):
    """One step."""

    at: Time
    """When."""
    reason: str
    """What happened, in one word."""
    message: str
    """What happened."""
    action: str | None = None
    """The UID of the action that caused it."""


class RecordStatus(Model):
    """Each gate's result, and what was saved."""

    phase: Phase = "Pending"
    """Pending and Passed: it is not Terminating yet. Saving: it is, and is held. The rest are closed.

    Checkpoint: nothing is deleted."""
    message: str = ""
    """What is awaited, and what to do."""
    guards: list[str] = Field(default_factory=list)
    """The guards on the object: `name`, or `cluster/name`."""
    gates: list[GateResult] = Field(default_factory=list)
    """In the order in which they run."""
    attempt: int = 1
    """Goes up with each Retry and each new request."""
    approvals: list[Act] = Field(default_factory=list)
    """Approvals of the present request."""
    cancelled: Act | None = None
    """Set while the request is cancelled."""
    override: Act | None = None
    """Set when the gates were waived."""
    purged: Act | None = None
    """Set when what was saved was ordered erased."""
    pruned_by: Ref | None = None
    """The Application or Kustomization that prunes the object. If that is reverted, the request closes."""
    enforce_would: Enforcement | None = None
    """In phase Warned: whether mode Enforce would have refused the DELETE, saved data first, or only let
    it go."""
    passed_at: Time | None = None
    """When the last deciding gate passed."""
    pass_expires_at: Time | None = None
    """Until when a DELETE goes through."""
    released_at: Time | None = None
    """When its deletion was allowed, or its checkpoint ended."""
    expires_at: Time | None = None
    """When this record and the saved manifest go, once nothing else is saved."""
    lineage: Lineage | None = None
    """For a claim that held data: what decides whether that comes back."""
    restore_on_recreate: bool = False
    """Whether its guards let a save come back by itself."""
    not_due_back: str | None = None
    """Why a new claim of its name starts empty."""
    dismissed_by: list[str] | None = None
    """The UIDs of databases that were admitted to start empty. Once one exists, the lineage says so."""
    outdated: list[str] | None = None
    """Only in a record that had no `lineage`: its claims that had a newer save."""
    min_keep_until: Time | None = None
    """Set if only the recycle bin saved it. From then on, the cap or its namespace's admin may erase it."""
    restore_into: list[str] | None = None
    """Other namespaces whose claims may take this save."""
    cluster: str | None = None
    """The cluster that saved it: the UID of its namespace kube-system."""
    imported: bool | None = None
    """Whether another cluster saved it, or may have. It then never expires here."""
    wanted_again: bool | None = None
    """True if the Terminating claim or workload was asked for again, and is yet to be created. False if a
    claim's workload has stopped mounting it."""
    wanted_by_helm: bool | None = None
    """Whether a Helm release had that workload. It is then created only while one still has it."""
    awaited_pods: list[Ref] | None = None
    """The pods that mounted the Terminating claim. Each must be seen to stop."""
    volume: SavedVolume | None = None
    snapshots: list[SavedSnapshot] = Field(default_factory=list)
    """A claim's final snapshots, or those taken in place for a workload."""
    external: SavedExternal | None = None
    manifest: SavedManifest | None = None
    secrets: list[str] | None = None
    """The names of the Secrets that are kept with the claim."""
    restores: list[Restore] = Field(default_factory=list)
    """Restores, running and past."""
    log: list[LogEntry] = Field(default_factory=list)
    """The latest 50 steps."""


class Record(Model):
    name: str
    version: str | None = None  # The resourceVersion; none until it is stored.
    spec: RecordSpec
    status: RecordStatus = Field(default_factory=RecordStatus)

    @classmethod
    def parse(cls, obj: Obj) -> Self:
        meta = obj["metadata"]
        fields = {"spec": obj["spec"], "status": obj.get("status", {})}
        record = cls.model_validate({"name": meta["name"], "version": meta.get("resourceVersion"), **fields})
        record.add_missing_lineage()
        return record

    def add_missing_lineage(self) -> None:
        """Migrates a claim's save of format 1 or 2, so that it comes back as it would have."""
        status, target = self.status, self.spec.target
        copies = filter(None, (status.volume, *status.snapshots))
        claim = next((copy.claim for copy in copies if copy.claim.uid == target.uid), None)
        if status.lineage or target.group_kind != CLAIM.group_kind or not (claim or status.not_due_back):
            return
        annotations = claim.annotations if claim else {}
        departure: Departure = "StartEmpty" if status.not_due_back else "Declared"
        status.lineage = Lineage(
            departure="SetAside" if annotations.get(names.SET_ASIDE) == target.uid else departure,
            restore_on_recreate=status.restore_on_recreate,
            restore_from=annotations.get(names.RESTORE_FROM, "").strip() or None,
            name_taken_by="unknown" if status.outdated else None,
        )
        for restore in status.restores:
            self.pass_on(restore)

    def is_continued_by(self, restore: Restore) -> bool:
        """Says whether that restore carries the lineage on. One that someone sends elsewhere makes a copy."""
        target = self.spec.target
        is_in_place = (restore.namespace, restore.name) == (target.namespace, target.name)
        is_awaited = restore.id == RECREATE or restore.source is not None
        return not restore.as_snapshot and (is_in_place or is_awaited)

    def pass_on(self, restore: Restore) -> None:
        """Moves the lineage's head to the claim that a restore has made."""
        if self.status.lineage and restore.made and self.is_continued_by(restore):
            successor = NextClaim(namespace=restore.namespace, name=restore.name, uid=restore.made)
            self.status.lineage.continued_by = successor

    @property
    def leads_from_its_name(self) -> bool:
        """Says whether it is a link that no later claim of its name is known to have followed."""
        lineage, target = self.status.lineage, self.spec.target
        if lineage is None or lineage.name_taken_by:
            return False
        later = lineage.continued_by
        return later is None or (later.namespace, later.name) != (target.namespace, target.name)

    @property
    def is_open(self) -> bool:
        return self.status.phase in OPEN_PHASES

    @property
    def is_released(self) -> bool:
        """Says whether the saving has ended: the object's deletion is allowed, or the checkpoint is over."""
        return self.status.phase == "Deleted" or (self.is_checkpoint and self.status.released_at is not None)

    @property
    def owes_workload(self) -> bool:
        """Says whether it has let a workload go that was asked for again, and is yet to create that."""
        is_workload = self.spec.target.group_kind in CREATED_AGAIN
        return bool(self.status.wanted_again) and is_workload and self.is_released

    @property
    def is_checkpoint(self) -> bool:
        """Says whether it holds snapshots of live claims that someone asked for. Nothing was deleted."""
        return self.spec.checkpoint_of is not None

    @property
    def subject(self) -> Ref:
        """Returns the object that people know this record by."""
        return self.spec.checkpoint_of or self.spec.target

    @property
    def is_rebuilt(self) -> bool:
        """Whether it was made from the marks on saved storage, and so has seen no gates."""
        return self.is_released and not self.status.guards and self.holds_data and not self.status.manifest

    @property
    def claim_names(self) -> set[str]:
        """Its own claim's, or those of the claims that were snapshotted with its workload."""
        if self.spec.target.group_kind == CLAIM.group_kind:
            return {self.spec.target.name}
        return {snapshot.claim.name for snapshot in self.status.snapshots}

    @property
    def holds_data(self) -> bool:
        """Whether any storage is still in our care."""
        volume, external = self.status.volume, self.status.external
        if external and external.is_kept:
            return True
        return (volume is not None and volume.state not in ("Returned", "Gone")) or any(
            snapshot.state != "Gone" for snapshot in self.status.snapshots
        )

    @property
    def is_in_bin(self) -> bool:
        """Says whether this cluster's recycle bin saved it, and no other guard did."""
        return self.status.min_keep_until is not None and not self.status.imported

    @property
    def size_bytes(self) -> int:
        """Adds up the capacity of its retained volume and its ready snapshots."""
        volume = self.status.volume
        retained = volume.size_bytes if volume and volume.available else 0
        return retained + sum(each.size_bytes for each in self.status.snapshots if each.state == "Ready")

    def restorable_external(self) -> SavedExternal | None:
        external = self.status.external
        return external if external and external.available and not self.status.purged else None

    def restorable_claims(self) -> dict[str, SavedClaim]:
        if self.status.purged:
            return {}
        claims = {each.claim.name: each.claim for each in self.status.snapshots if each.state == "Ready"}
        if self.status.volume and self.status.volume.available:
            claims[self.status.volume.claim.name] = self.status.volume.claim
        return claims

    def note(self, at: datetime, reason: str, message: str, action: str | None = None) -> None:
        entry = LogEntry(at=at, reason=reason, message=message, action=action)
        self.status.log = [*self.status.log[1 - _LOG_LENGTH :], entry]
