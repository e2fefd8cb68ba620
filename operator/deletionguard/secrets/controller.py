"""Keeps the copies of each guarded claim's Secrets current, and erases those that nothing needs."""

from datetime import datetime, timedelta

from deletionguard.api import names
from deletionguard.api.resources import CLAIM, SECRET, Obj
from deletionguard.cache.access import ClusterAccess
from deletionguard.cache.events import Events
from deletionguard.cache.index import Index
from deletionguard.cache.state import ClusterState
from deletionguard.cache.times import earliest, seconds_until
from deletionguard.cache.watched import WatchedObject
from deletionguard.cache.work import NewSecretWork, Task, WorkScheduler
from deletionguard.guards import coverage
from deletionguard.guards.coverage import Hold
from deletionguard.guards.finalizer_controller import FinalizerController, ObjectTrouble
from deletionguard.guards.guard_status import GuardProblem
from deletionguard.guards.readiness import SECRETS_NOT_ENABLED
from deletionguard.kube.client import ApiError, ignoring
from deletionguard.kube.informer import Informer, Key, key_of
from deletionguard.secrets import copies, due, giving, needs
from deletionguard.secrets.index import KeptSecret, LiveSecret, SecretIndex
from deletionguard.secrets.mirror import SecretMirror

_WATCH_RESUMES_IN = 10.0
_RECORD_MAY_COME_IN = timedelta(days=1)  # A lost record is rebuilt, and a backup tool brings things singly.


class SecretController:
    def __init__(
        self,
        cluster: ClusterAccess,
        scheduler: WorkScheduler,
        finalizers: FinalizerController,
        events: Events,
    ) -> None:
        self._cluster = cluster
        self._index = cluster.state.index(SecretIndex)
        self._scheduler = scheduler
        self._finalizers = finalizers
        self._events = events
        self._users: Index[Key, str] = Index()  # The UIDs of claims, by a Secret that may not exist.
        self._used: dict[str, list[Key]] = {}  # The inverse.
        self._informer = Informer(
            cluster.client,
            SECRET,
            self._put,
            self._drop,
            lambda: set(self._index.live),
            fields=f"metadata.namespace!={names.VAULT}",
            metadata_only=True,
            on_state=self._watch_changed,
        )
        is_enabled = cluster.settings.keep_secrets
        self._index.why_blind = "Secrets are not watched yet" if is_enabled else SECRETS_NOT_ENABLED

    async def watch(self) -> None:
        if self._cluster.settings.keep_secrets:
            await self._informer.run()

    @property
    def is_loading(self) -> bool:
        has_answer = self._informer.listed.is_set() or self._informer.error is not None
        return self._cluster.settings.keep_secrets and not has_answer

    def _watch_changed(self) -> None:
        error = self._informer.error
        self._index.why_blind = f"cannot watch Secrets: {error}" if error else None
        for claim in self._cluster.state.graph.of_kind(CLAIM.group_kind):
            self._scheduler.check_secrets(claim.uid)

    def _put(self, raw: Obj) -> None:
        self._set_live(key_of(raw), LiveSecret.of(raw))

    def _drop(self, key: Key) -> None:
        self._set_live(key, None)

    def _set_live(self, key: Key, live: LiveSecret | None) -> None:
        old = self._index.live.get(key)
        self._index.set_live(key, live)
        self._follow_wait(key, old, live)
        is_of_interest = any(version and not version.is_filled_by_controller for version in (old, live))
        if old == live or not is_of_interest or not self._informer.listed.is_set():
            return
        versions = [version for version in (old, live) if version]
        is_pinned = any(version.is_pinned for version in versions)
        for claim in self._claims_concerned(key, versions):
            self._scheduler.check_secrets(claim.uid)
            for guard in coverage.carried_guards(claim) if is_pinned else ():
                self._scheduler.recount_guard(guard)

    def _follow_wait(self, key: Key, old: LiveSecret | None, live: LiveSecret | None) -> None:
        """Queues a Secret that awaits its values, and the rule that makes pods wait for it."""
        if live and live.awaits_values:
            self._scheduler.soon(NewSecretWork(*key))
        if self._index.has_copies(*key) and _holds_pods(old) != _holds_pods(live):
            (self._scheduler.soon if _holds_pods(live) else self._scheduler.later)(Task.REGISTER_WEBHOOKS)

    def _claims_concerned(self, key: Key, versions: list[LiveSecret]) -> set[WatchedObject]:
        """Finds the claims that use a Secret, have a copy of it, or belong with one of its owners."""
        state = self._cluster.state
        uids = self._users[key] | {kept.origin.claim_uid for kept in self._index.of_source(*key)}
        claims = set(filter(None, map(state.graph.by_uid.get, uids)))
        for owner_uid in {uid for version in versions for uid in version.owner_uids}:
            if owner := state.graph.by_uid.get(owner_uid):
                claims |= needs.claims_sharing(state, owner)
        return claims

    def _note_use(self, claim_uid: str, claim: WatchedObject | None) -> None:
        for key in self._used.pop(claim_uid, ()):
            self._users.set(key, claim_uid, False)
        if claim and (used := needs.used_with(self._cluster.state, claim)):
            self._used[claim_uid] = [(claim.namespace, name) for name in used]
            for key in self._used[claim_uid]:
                self._users.set(key, claim_uid, True)

    async def reconcile_new(self, work: NewSecretWork) -> None:
        live = await copies.read_live(self._cluster, work.namespace, work.name)
        if live and live.awaits_values:
            await giving.settle(self._cluster, live)
        elif not live and work.needed_by:
            is_owner = work.needed_by == "owner"
            with ignoring(403, 409):  # Someone else was quicker, or it gets its values when they create it.
                await giving.create_for_newcomer(self._cluster, work.namespace, work.name, is_owner=is_owner)

    async def reconcile(self, claim_uid: str) -> float | None:
        state, now = self._cluster.state, self._cluster.clock()
        claim = state.graph.by_uid.get(claim_uid)
        holds = coverage.holds(state, claim, now) if claim else []
        self._note_use(claim_uid, claim if needs.keeping(holds, self._cluster.settings) else None)
        if self._informer.error and self._informer.failing_for() < _WATCH_RESUMES_IN:
            return 1.0
        if claim and needs.keeping(holds, self._cluster.settings):
            await self._mirror(claim, holds, now)
            return seconds_until(await self._sweep_guarded(claim, holds, now), now)
        self._report(claim_uid, holds, None)
        has_unknown_spec = any(hold.spec is None for hold in holds)
        if has_unknown_spec or (claim and claim.deleted_at):
            return None
        return seconds_until(await self._sweep_unguarded(claim_uid, claim is not None, now), now)

    async def _mirror(self, claim: WatchedObject, holds: list[Hold], now: datetime) -> None:
        if why := self._index.why_blind:
            is_said_by_guard = not self._cluster.settings.keep_secrets
            self._report(claim.uid, holds, None if is_said_by_guard else GuardProblem("SecretsNotKept", why))
            return
        mirror = SecretMirror(self._cluster, claim, now)
        try:
            await mirror.update()
        except ApiError as error:
            if not error.is_conflict:
                problem = GuardProblem("SecretsNotKept", f"claim {claim.name}: {error.message}")
                self._report(claim.uid, holds, problem)
            raise
        finally:
            for news in mirror.news:
                self._events.emit(claim.ref, news.reason, news.message, news.occasion)
        wrong = (news for news in mirror.news if news.reason == "SecretDiffers")
        self._report(
            claim.uid, holds, next((GuardProblem(news.reason, news.message) for news in wrong), None)
        )

    def _report(self, claim_uid: str, holds: list[Hold], problem: GuardProblem | None) -> None:
        guards = [hold.key for hold in needs.keeping(holds, self._cluster.settings)]
        trouble = ObjectTrouble(guards, problem, makes_unready=True) if problem else None
        self._finalizers.set_trouble(f"{claim_uid}/secrets", trouble)

    async def _sweep_guarded(self, claim: WatchedObject, holds: list[Hold], now: datetime) -> datetime | None:
        """A Secret that the claim's workloads have stopped using is kept for keepFor more."""
        state = self._cluster.state
        if claim.deleted_at or self._index.why_blind:
            return None
        needed, is_in_use = needs.needed_by(state, claim), needs.is_in_use(state, claim)
        keep_for = max(self._cluster.settings.keep(hold.spec.keep_for) for hold in holds if hold.spec)
        ends = []
        for kept in self._index.all_of_claim(claim.uid):
            if kept.origin.set_aside or (is_in_use and kept.origin.name not in needed):
                ends.append(await self._erase_after(kept, keep_for, now))
            else:
                await copies.mark_unneeded(self._cluster, kept, None)
        return earliest(*ends)

    async def _sweep_unguarded(self, claim_uid: str, exists: bool, now: datetime) -> datetime | None:
        state = self._cluster.state
        ends: list[datetime | None] = []
        for kept in self._index.all_of_claim(claim_uid):
            origin = kept.origin
            is_unreadable = names.record_name(CLAIM.kind, origin.claim, claim_uid) in state.unreadable_records
            if is_unreadable or needs.is_needed_by_a_save(state, origin, now):
                await copies.mark_unneeded(self._cluster, kept, None)
                ends.append(now + _RECORD_MAY_COME_IN)  # A workload's record ends without a word to us.
            elif not exists:
                ends.append(await self._erase_after(kept, _RECORD_MAY_COME_IN, now))
            # The guard may have gone with its chart. And without a copy, a restored claim has its save's.
            elif needs.is_last_of_its_values(state, origin) or state.restored_from(claim_uid):
                ends.append(await self._erase_after(kept, self._cluster.settings.keep(), now))
            else:
                await copies.erase(self._cluster, kept)
        return earliest(*ends)

    async def _erase_after(self, kept: KeptSecret, delay: timedelta, now: datetime) -> datetime | None:
        since = kept.origin.unneeded_since or now
        if since + delay <= now:
            await copies.erase(self._cluster, kept)
            return None
        await copies.mark_unneeded(self._cluster, kept, since)
        return since + delay


def queue_missing_secrets(state: ClusterState, scheduler: WorkScheduler, newcomer: WatchedObject) -> None:
    """Queues the Secrets that a new object lacks. An owner's operator makes them up if they are late."""
    for name, is_owner in due.missing_for(state, newcomer).items():
        work = NewSecretWork(newcomer.namespace, name, "owner" if is_owner else "workload")
        scheduler.soon(work, after=0 if is_owner else due.SYNC_MAKES_IT_IN.total_seconds())


def _holds_pods(live: LiveSecret | None) -> bool:
    return live is None or live.awaits_values
