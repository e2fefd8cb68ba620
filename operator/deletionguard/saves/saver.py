"""Brings about what the preserving gates of one Terminating object want kept."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

from deletionguard.api import names
from deletionguard.api.record import SavedClaim, SavedSnapshot
from deletionguard.api.resources import CLAIM, JOB, SNAPSHOT, Obj
from deletionguard.api.snapshot_trust import snapshot_trust
from deletionguard.cache import lifecycle
from deletionguard.cache.messages import one_line, some
from deletionguard.cache.objects import PersistentVolumeClaim
from deletionguard.cache.outcomes import Outcome, Verdict, failed, passed, queued, waiting
from deletionguard.cache.record_update import LiveObject, RecordUpdate
from deletionguard.cache.times import after
from deletionguard.cache.watched import job_ending
from deletionguard.cache.writers import may_write
from deletionguard.saves import jobs, snapshots, vault_claim, volumes
from deletionguard.saves.claims import abridged, saved_claim
from deletionguard.saves.keep import Keep, WantedSnapshot
from deletionguard.saves.snapshot_jobs import SnapshotJobs, SnapshotOrder, snapshots_of

_WORST_FIRST = ("Failed", "Waiting", "Queued", "Passed")
_MOST_AWAITED_PODS = 50
_POD_SHOULD_START_IN = 5.0


@dataclass(frozen=True)
class Saver:
    update: RecordUpdate
    target: LiveObject
    snapshot_jobs: SnapshotJobs

    @property
    def has_volume(self) -> bool:
        volume = self.update.record.status.volume
        return volume is not None and volume.available

    async def keep(self, ask_gate: Callable[[], Keep]) -> Outcome:
        """A claim's volume is parked before the gate is asked, so that no failure of the gate costs data."""
        if not self.target.watched.is_a(CLAIM):
            return await self._snapshot_in_place(ask_gate())
        parking = await self.retain_volume()
        if not self.has_volume:
            return parking
        keep = ask_gate()
        for wanted in keep.snapshots:
            outcome = await self._final_snapshot(wanted)
            if not outcome.passed:
                return outcome
        return Outcome(keep.verdict)

    def abandon_snapshots_except(self, wanted: Sequence[WantedSnapshot]) -> None:
        for snapshot in self.update.record.status.snapshots:
            if snapshot.state == "Taking" and not any(wish.is_met_by(snapshot) for wish in wanted):
                lifecycle.move_snapshot(snapshot, lifecycle.ERASE)

    async def retain_volume(self) -> Outcome:
        """Once the last pod has let go."""
        status = self.update.record.status
        if status.volume is None and (hindrance := await self._take_volume()):
            return hindrance
        assert status.volume
        if status.volume.available:
            await volumes.secure(self.update, status.volume)
        if not status.volume.available:
            return failed("VolumeLost", f"volume {status.volume.name} was deleted or given to another claim")
        return passed("VolumeParked", "the volume is parked in the vault")

    async def _take_volume(self) -> Outcome | None:
        """Enters the volume in the record, or says why not."""
        state, status, watched = self.update.cluster.state, self.update.record.status, self.target.watched
        claim = PersistentVolumeClaim(await self.target.read())
        pods = state.graph.pods_mounting(watched)
        writing = [pod.ref for pod in pods if may_write(pod)]
        awaited = status.awaited_pods or []
        if writing or claim.is_in_use:
            status.awaited_pods = [*awaited, *(pod for pod in writing if pod not in awaited)][
                :_MOST_AWAITED_PODS
            ] or None
            pod_names = some(pod.name for pod in pods)
            mounted = f"pod {pod_names} still mounts it, so the save waits for that pod to stop"
            return queued("Mounted", mounted if pods else "Kubernetes still marks the claim as in use")
        try:
            if await volumes.begin(self.update, claim, state.writers.doubt(watched, awaited, state.graph)):
                return None
        except volumes.VolumeBusy:
            return queued("Mounted", "its restore is still being finished", after(self.update.now, 1))
        return passed("NothingToSave", "the claim is bound to no volume")

    async def _final_snapshot(self, wanted: WantedSnapshot) -> Outcome:
        volume = self.update.record.status.volume
        assert volume
        saved = self._entry(wanted, volume.claim, names.VAULT)
        if saved.state == "Taking":
            if nodes := self.update.cluster.state.graph.nodes_attaching(volume.name):
                message = (
                    f"volume {volume.name} is still attached to node {some(nodes)}, which may write to it"
                )
                return waiting("VolumeAttached", message)
            binding = await vault_claim.bind(self.update, volume)
            if not binding.is_bound:
                self._abandon_if_deadlocked(saved)
                return waiting(
                    "VolumeMoving", f"volume {volume.name} is being bound in the vault", binding.recheck_at
                )
        return await self._follow(saved, wanted)

    def _abandon_if_deadlocked(self, saved: SavedSnapshot) -> None:
        """A failing snapshot holds its deleted claim, which never binds again if it has lost its volume."""
        claim = self.update.cluster.state.graph.claim(names.VAULT, self.update.record.name)
        snapshot = self.snapshot_jobs.snapshots.get(saved.namespace, saved.name)
        if claim and claim.deleted_at and snapshot and snapshots.error_of(snapshot):
            lifecycle.move_snapshot(saved, lifecycle.ERASE)
            message = f"The claim of snapshot {saved.name} was deleted in the vault; another is taken"
            self.update.note("SnapshotAbandoned", message)

    async def _snapshot_in_place(self, keep: Keep) -> Outcome:
        entries = []
        for wanted in keep.snapshots:
            raw = await self.update.client.get(CLAIM, wanted.claim.namespace, wanted.claim.name)
            claim = PersistentVolumeClaim(raw or {})
            if claim.uid == wanted.claim.uid and not claim.is_terminating:
                entries.append((self._entry(wanted, saved_claim(claim), claim.namespace), wanted))
        if len(entries) < len(keep.snapshots):
            return queued("Starting", "one of its claims has just been deleted", after(self.update.now, 0.2))
        outcomes = {wanted.claim.name: await self._follow(saved, wanted) for saved, wanted in entries}
        unfinished = [name for name, outcome in outcomes.items() if not outcome.passed]
        if not unfinished:
            return Outcome(keep.verdict)
        name = min(unfinished, key=lambda name: _WORST_FIRST.index(outcomes[name].verdict.state))
        worst = outcomes[name]
        verdict = worst.verdict._replace(message=f"claim {name}: {worst.verdict.message}")
        return replace(worst, verdict=verdict, recheck_at=after(self.update.now, 5))

    def _entry(self, wanted: WantedSnapshot, claim: SavedClaim, namespace: str) -> SavedSnapshot:
        record = self.update.record
        entries = record.status.snapshots
        if existing := next(filter(wanted.is_met_by, entries), None):
            return existing
        entry = SavedSnapshot(
            name=f"{record.name}-{names.digest(claim.uid, wanted.class_name, str(len(entries)), length=6)}",
            namespace=namespace,
            claim=abridged(claim),
            final=namespace == names.VAULT,
            class_name=wanted.class_name,
            state="Taking",
            dies_with_volume=not snapshot_trust(wanted.snapshot_class).trusted,
        )
        entries.append(entry)
        return entry

    async def _follow(self, saved: SavedSnapshot, wanted: WantedSnapshot) -> Outcome:
        now = self.update.now
        ready = passed("SnapshotReady", f"snapshot {saved.name} is ready and retained")
        if saved.state == "Ready":
            saved.expires_at = max(saved.expires_at or now, (saved.saved_at or now) + wanted.keep_for)
            return ready
        snapshot = await self._find(saved)
        if snapshot is None:
            return await self._have_it_made(saved, wanted)
        if not snapshots.is_ours(self.update, saved, snapshot):
            return failed(
                "ForeignSnapshot", f"VolumeSnapshot {saved.namespace}/{saved.name} is not of this claim"
            )
        if await snapshots.retain_if_ready(self.update, saved, snapshot, wanted.keep_for):
            return ready
        if error := snapshots.error_of(snapshot):
            return waiting("SnapshotError", f"snapshot {saved.name} is not ready: {error}", after(now, 10))
        return waiting("SnapshotPending", f"snapshot {saved.name} is not ready yet", after(now, 10))

    async def _find(self, saved: SavedSnapshot) -> Obj | None:
        """The watch will do, as the content is read afresh. But it may be behind a Job that has ended."""
        if snapshot := self.snapshot_jobs.snapshots.get(saved.namespace, saved.name):
            return snapshot
        job = self.snapshot_jobs.job_for(saved.name)
        return (
            await self.update.client.get(SNAPSHOT, saved.namespace, saved.name)
            if job and job_ending(job)
            else None
        )

    async def _have_it_made(self, saved: SavedSnapshot, wanted: WantedSnapshot) -> Outcome:
        job = self.snapshot_jobs.job_for(saved.name)
        verdict = await self._follow_job(job) if job else await self._order_job(saved, wanted)
        failed_before = self.snapshot_jobs.note_attempt(saved.name, has_failed=verdict.state == "Failed")
        return Outcome(
            verdict, after(self.update.now, 3), trying_again=failed_before and verdict.state != "Failed"
        )

    async def _order_job(self, saved: SavedSnapshot, wanted: WantedSnapshot) -> Verdict:
        record = self.update.record
        if self.snapshot_jobs.stored_state(record.name, saved.name) != "Taking":
            await self.update.save()
        source = snapshots.source_claim(self.update, saved)
        self.snapshot_jobs.order(
            SnapshotOrder(
                record.name, saved.namespace, saved.name, source, saved.class_name, wanted.keep_jobs
            )
        )
        if refusal := self.snapshot_jobs.refusal:
            return Verdict("Failed", "SnapshotJobFailed", f"its Job cannot be created: {one_line(refusal)}")
        return Verdict("Queued", "JobQueued", "its snapshot Job is queued")

    async def _follow_job(self, job: Obj) -> Verdict:
        client, name, age = self.update.client, job["metadata"]["name"], jobs.age(job, self.update.now)
        verdict = Verdict("Waiting", "JobRunning", f"Job {name} is creating the snapshot")
        is_spent = job_ending(job) is not None and age > self._pause_between_jobs()
        if jobs.has_failed(job):
            is_shared = len(snapshots_of(job)) > 1  # Its last words may be of other tenants' claims.
            why = f"see its log in {names.VAULT}" if is_shared else await jobs.diagnosis(client, job)
            verdict = Verdict(
                "Failed", "SnapshotJobFailed", f"Job {name} failed, and will be tried again: {why}"
            )
        elif (
            not job_ending(job)
            and age > _POD_SHOULD_START_IN
            and (cause := await jobs.why_no_pod(client, job))
        ):
            verdict = Verdict("Failed", "SnapshotJobFailed", f"the pod of Job {name} cannot run: {cause}")
            is_spent = self.snapshot_jobs.is_outdated(job)
        if is_spent:
            await client.delete(JOB, names.VAULT, name, propagation="Foreground")  # The next attempt follows.
        return verdict

    def _pause_between_jobs(self) -> float:
        """Longer as the trouble lasts."""
        held_for = self.update.now - (self.target.watched.deleted_at or self.update.now)
        return min(300.0, 5 + held_for.total_seconds() / 4)
