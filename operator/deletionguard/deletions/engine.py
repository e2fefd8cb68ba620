"""Runs an object's gates in order, and enters their results in its record.

Whatever goes wrong in a gate, it has not passed. The webhook and the leader share this engine, so they
cannot disagree; they differ only in its mode.
"""

from collections.abc import Awaitable, Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from datetime import datetime, timedelta
from typing import Any, NamedTuple

from deletionguard.api import duration
from deletionguard.api.record import BARS, LOCK, STEP, TERMS, GateResult, Ref
from deletionguard.api.resources import CLAIM, Obj
from deletionguard.cache.evaluator import EvaluationError
from deletionguard.cache.kinds import KindError
from deletionguard.cache.outcomes import Outcome, Verdict, failed
from deletionguard.cache.times import after, earliest
from deletionguard.deletions import requests
from deletionguard.deletions.composed import verdict_by_composer
from deletionguard.deletions.gates import registry
from deletionguard.deletions.gates.base import DecidingGate, GateContext, GuardGate, NeedsWork, Unconfirmed
from deletionguard.deletions.gates.check import lean
from deletionguard.guards.coverage import Hold
from deletionguard.saves.apply import Refusal, or_refusal
from deletionguard.saves.jobs import JobWork
from deletionguard.saves.keep import Keep
from deletionguard.saves.saver import Saver

_LOCKED = Verdict("Waiting", "Locked", "is Locked")
_UNKNOWN_SPEC = Verdict(
    "Failed", "UnknownTerms", "is named by a finalizer, but its stored settings are not in the vault"
)
_NOT_APPLICABLE = Verdict("NotApplicable", "NotApplicable", "it does not apply to this object")
_SKIPPED = Verdict("Skipped", "WhenFalse", "its `when` is false for this deletion")
_LATER = Verdict("Queued", "AfterEarlierGates", "the gate waits for the earlier gates")
_STARTING = Verdict("Queued", "Starting", "this DELETE starts the gate")
_AFTER_ADMISSION = Verdict("Queued", "AfterAdmission", "the gate runs once the DELETE has been admitted")
_NOTEWORTHY = ("Passed", "Failed", "Skipped", "Overridden")


@dataclass(frozen=True)
class LookOnly:
    """A mode: gates are evaluated, but none that would start work. For the webhook and for dry runs."""


@dataclass(frozen=True)
class StartWork:
    """A mode: the work that a gate asks for is done. For the leader."""

    carry_out: Callable[[JobWork], Awaitable[Ref | None]]  # Returns the Job, if it has made one.


EngineMode = LookOnly | StartWork


@dataclass
class Budget:
    """How many reads and evaluations one judgement may cost. A webhook must answer in seconds."""

    left: int = 100

    def spend(self) -> bool:
        self.left -= 1
        return self.left >= 0


class GateProgress(NamedTuple):
    """Where a group of gates stands."""

    cleared: bool
    recheck_at: datetime | None = None
    keep_volume_for: timedelta | None = None  # The longest time that a cleared gate wants it retained.


class _Entry(NamedTuple):
    """A gate, and its result in the record."""

    gate: GuardGate[Any]
    result: GateResult
    applies: bool


@dataclass(frozen=True)
class GateEngine:
    context: GateContext
    holds: Sequence[Hold]
    mode: EngineMode
    deciding_gates: Mapping[str, DecidingGate[Any]]
    budget: Budget = field(default_factory=Budget)
    unconfirmed: list[Unconfirmed] = field(default_factory=list)

    def line_up(self) -> None:
        """Gives the record one result for each present gate. A changed gate's old result is void."""
        status = self.context.record.status
        known = {(old.guard, old.name, old.type, old.fingerprint): old for old in status.gates}
        wanted = [(hold.key.label, TERMS, TERMS, "") for hold in self.holds if not hold.spec]
        wanted += [
            (hold.key.label, LOCK, LOCK, "")
            for hold in self.holds
            if hold.spec and hold.spec.mode == "Locked"
        ]
        for _, gate in (*self._gates(preserving=False), *self._gates(preserving=True)):
            wanted.append((gate.key.label, gate.gate.name, gate.gate.type, gate.gate.fingerprint()))
        status.guards = [hold.key.label for hold in self.holds]
        status.gates = [
            known.get((guard, name, kind, fingerprint))
            or GateResult(guard=guard, name=name, type=kind, fingerprint=fingerprint, state="Queued")
            for guard, name, kind, fingerprint in wanted
        ]

    async def decide(self, *, under_way: bool) -> GateProgress:
        """Runs the deciding gates. Once the deletion is `under_way`, what has been cleared stays so."""
        waiting_guards = {hold.key for hold in self.holds} if self._is_barred() else set()
        recheck_at = None
        for gate, result, applies in self._entries(preserving=False):
            if self._stands(gate, result, under_way):
                continue
            if verdict := verdict_by_composer(self.context, gate):
                self._enter(result, self.waiver() or verdict)
            elif not applies:
                self._enter(result, _NOT_APPLICABLE)
            elif waiver := self.waiver():
                self._enter(result, waiver)
            elif gate.key not in waiting_guards:
                recheck_at = earliest(recheck_at, await self._run_deciding(gate, result))
            elif result.state != "Failed":
                self._enter(result, _LATER)
            if not result.cleared:
                waiting_guards.add(gate.key)
        return GateProgress(not waiting_guards, recheck_at)

    async def can_be_saved(self) -> bool:
        """Whether each preserving gate could work for this object, which is not Terminating yet."""
        possible = True
        for gate, result, applies in self._entries(preserving=True):
            if not applies:
                self._enter(result, _NOT_APPLICABLE)
                continue
            verdict = self._what_to_keep(gate).verdict
            if verdict.state == "Failed" and not self.waiver() and not await self._is_skipped(gate):
                self._enter(result, verdict)
                possible = False
            else:
                self._enter(result, _AFTER_ADMISSION)
        return possible

    async def preserve(self, saver: Saver) -> GateProgress:
        """Has the vault keep what the preserving gates want. Each is seen to hold on the last pass."""
        entries = list(self._entries(preserving=True))
        recheck_at = None
        for gate, result, applies in entries:
            if not applies:
                self._enter(result, _NOT_APPLICABLE)
            elif result.state not in ("Skipped", "Overridden"):
                recheck_at = earliest(recheck_at, await self._run_preserving(gate, result, saver))
        in_force = [
            entry.gate
            for entry in entries
            if entry.applies and entry.result.state not in ("Skipped", "Overridden")
        ]
        await saver.abandon_snapshots_except(
            [wanted for gate in in_force for wanted in self._what_to_keep(gate).snapshots]
        )
        spans = [span for entry in entries if (span := self._volume_wanted_for(entry)) is not None]
        return GateProgress(
            all(entry.result.cleared for entry in entries), recheck_at, max(spans, default=None)
        )

    async def retain_for_restore(self, saver: Saver) -> GateProgress:
        """A claim that gets its own volume back loses nothing, so it waits for no snapshot."""
        outcome = await saver.retain_volume()
        if saver.has_volume and not outcome.passed:  # It is not on Retain yet.
            return self.await_step("volume", outcome, GateProgress(True), may_be_waived=False)
        verdict = outcome.verdict
        if saver.has_volume:
            verdict = Verdict("Skipped", "Restored", "the claim gets its own volume back")
        for result in self.context.record.status.gates:
            if not result.cleared:
                self._enter(result, verdict)
        return GateProgress(
            verdict.state != "Queued" and not isinstance(outcome, Refusal), outcome.recheck_at
        )

    async def retain_without_gate(
        self, saver: Saver, keep_for: timedelta, progress: GateProgress
    ) -> GateProgress:
        """Retains a claim's volume if no gate has, as after an override under a lock alone."""
        status = self.context.record.status
        if progress.keep_volume_for is not None:
            return progress
        outcome = await saver.retain_volume()
        if outcome.passed or (status.volume and status.volume.state == "Gone"):
            return GateProgress(True, keep_volume_for=keep_for)
        return self.await_step("volume", outcome, progress, may_be_waived=False)

    def await_step(
        self, name: str, outcome: Outcome, progress: GateProgress, *, may_be_waived: bool = True
    ) -> GateProgress:
        """Enters an unfinished step of the save that is no gate, for the record and its guards to show."""
        status, verdict = self.context.record.status, outcome.verdict
        if isinstance(outcome, Refusal):
            verdict = verdict._replace(message=f"its {name} cannot be saved yet: {verdict.message}")
        waiver = self.waiver() if may_be_waived and verdict.state == "Failed" else None
        if waiver:
            verdict = waiver._replace(message=f"{waiver.message}; {verdict.message}")
        for guard in status.guards or [""]:
            status.gates.append(GateResult(guard=guard, name=name, type=STEP, **verdict._asdict()))
        recheck_at = earliest(progress.recheck_at, outcome.recheck_at)
        return progress if waiver else progress._replace(cleared=False, recheck_at=recheck_at)

    async def why_nothing_is_saved(self) -> str | None:
        """Of an object that has preserving gates and is being admitted. None if some data will be saved."""
        gates = [gate for _, gate in self._gates(preserving=True)]
        running = [gate for gate in gates if not await self._is_skipped(gate)]
        obj, graph = self.context.obj, self.context.cluster.state.graph
        if not running and not (self.waiver() and obj.is_a(CLAIM)):
            return "its gates' `when` is false for this deletion"
        if obj.is_a(CLAIM):
            return None if graph.volume_of(obj) or obj.facts.bound else "it is bound to no volume"
        if obj.facts.crossplane and any(gate.gate.retain_external for gate in running):
            return None
        return None if graph.claims_of(obj) else "it has no claim"

    def waiver(self) -> Verdict | None:
        override = self.context.record.status.override
        return Verdict("Overridden", "Overridden", f"waived by {override.by.username}") if override else None

    def _gates(self, *, preserving: bool) -> Iterator[tuple[Hold, GuardGate[Any]]]:
        for hold in self.holds:
            if spec := hold.spec:
                for gate in spec.gates:
                    if gate.settings.preserving == preserving:
                        yield hold, GuardGate(hold.key, spec, gate, gate.settings)

    def _entries(self, *, preserving: bool) -> Iterator[_Entry]:
        results = {
            (result.guard, result.name, result.type): result for result in self.context.record.status.gates
        }
        for hold, gate in self._gates(preserving=preserving):
            applies = gate.settings.applies_to(self.context.obj.group_kind, direct=hold.direct)
            yield _Entry(gate, results[gate.key.label, gate.gate.name, gate.gate.type], applies)

    def _is_barred(self) -> bool:
        """A lock, or a stored spec that is missing, lets no guard's gates start."""
        bars = [result for result in self.context.record.status.gates if result.type in BARS]
        for bar in bars:
            self._enter(bar, self.waiver() or (_LOCKED if bar.type == LOCK else _UNKNOWN_SPEC))
        return not all(bar.cleared for bar in bars)

    def _stands(self, gate: GuardGate[Any], result: GateResult, under_way: bool) -> bool:
        kind = self.deciding_gates[gate.gate.type]
        is_asked_again = kind.asked_of_contents and not self.context.obj.deleted_at
        if under_way and not (is_asked_again and result.state == "Passed"):
            return result.cleared
        return result.state == "Passed" and not kind.rechecked

    async def _run_deciding(self, gate: GuardGate[Any], result: GateResult) -> datetime | None:
        kind = self.deciding_gates[gate.gate.type]
        is_costly = gate.gate.when is not None or kind.reads_cluster
        has_failed_for_good = result.state == "Failed" and result.finished_at is not None
        if is_costly and not self.budget.spend():
            self._keep_earlier_result(result)
        elif await self._is_skipped(gate):
            self._enter(result, _SKIPPED)
        elif kind.starts_work and isinstance(self.mode, LookOnly):
            if result.state in ("Queued", "Skipped", "NotApplicable"):
                self._enter(result, _STARTING)
        elif not has_failed_for_good:
            outcome = await self._attempt(self._evaluate(kind, gate, result))
            return self._conclude(gate, result, outcome).recheck_at
        return None

    async def _evaluate(self, kind: DecidingGate[Any], gate: GuardGate[Any], result: GateResult) -> Outcome:
        outcome = await kind.evaluate(self.context, replace(gate, job=result.job))
        if isinstance(outcome, NeedsWork) and isinstance(self.mode, StartWork):
            result.job = await self.mode.carry_out(outcome.work) or result.job
        if isinstance(outcome, Unconfirmed):
            self.unconfirmed.append(outcome)
        return outcome

    def _keep_earlier_result(self, result: GateResult) -> None:
        """Runs once the budget is used. A skip depends on who asks, so it stands only for the same person."""
        stored = self.context.cluster.state.records.get(self.context.obj.uid)
        same_person = (
            stored is not None and stored.spec.last_attempt.by == self.context.record.spec.last_attempt.by
        )
        if result.state in ("Queued", "NotApplicable") or (result.state == "Skipped" and not same_person):
            self._enter(result, _STARTING)

    async def _run_preserving(
        self, gate: GuardGate[Any], result: GateResult, saver: Saver
    ) -> datetime | None:
        if await self._is_skipped(gate):
            self._enter(result, _SKIPPED)
            return None
        outcome = await self._attempt(saver.keep(lambda: self._what_to_keep(gate)))
        outcome = self._conclude(gate, result, outcome)
        waiver = self.waiver()
        if waiver and self._may_be_waived(result, outcome):
            self._enter(result, waiver._replace(message=f"{waiver.message}; {result.message}"))
        return outcome.recheck_at

    def _may_be_waived(self, result: GateResult, outcome: Outcome) -> bool:
        """An override before the DELETE forfeits no snapshot that can be had. None forfeits the volume."""
        status = self.context.record.status
        if result.cleared or outcome.inconclusive:
            return False
        is_saved_volume = status.volume is not None and status.volume.state != "Moving"
        if self.context.obj.is_a(CLAIM) and not is_saved_volume:
            return False
        return outcome.verdict.state == "Failed" or bool(status.override and status.override.of_terminating)

    def _what_to_keep(self, gate: GuardGate[Any]) -> Keep:
        return registry.PRESERVING[gate.gate.type].what_to_keep(self.context, gate)

    def _volume_wanted_for(self, entry: _Entry) -> timedelta | None:
        if entry.result.state == "Overridden":
            return entry.gate.keep_for(self.context.cluster)
        return self._what_to_keep(entry.gate).volume_for if entry.result.state == "Passed" else None

    async def _is_skipped(self, gate: GuardGate[Any]) -> bool:
        return gate.gate.when is not None and await self.is_false(gate.gate.when)

    async def is_false(self, expression: str) -> bool:
        """Of CEL over this deletion's `target` and `request`. An error is not false."""
        attempt = self.context.record.spec.last_attempt
        request: Obj = {}  # Of a DELETE that no webhook saw, any question is an error.
        if attempt.by != requests.UNKNOWN:
            options = {"propagationPolicy": attempt.propagation or "Background"}
            request = {"userInfo": attempt.by.dump(), "options": options}
        data = {"target": lean(await self.context.target.read()), "request": request}
        try:
            return not await self.context.cluster.evaluator.evaluate("when", expression, data)
        except EvaluationError:
            return False

    async def _attempt(self, work: Awaitable[Outcome]) -> Outcome:
        """Turns a failure into an outcome. A conflict ends the pass, and the next one reads again."""
        try:
            outcome = await or_refusal(work, self.context.now)
        except KindError as error:
            return failed(error.reason, str(error), after(self.context.now, 5))
        if isinstance(outcome, Refusal) and outcome.error.is_conflict:
            raise outcome.error
        return outcome

    def _conclude(self, gate: GuardGate[Any], result: GateResult, outcome: Outcome) -> Outcome:
        """Enters the outcome, and returns it as it is after the gate's timeout."""
        if outcome.trying_again and result.state == "Failed":
            return outcome
        if outcome.inconclusive and result.state == "Failed":  # No answer is no recovery either.
            outcome = replace(outcome, verdict=outcome.verdict._replace(state="Failed"))
        result.started_at = (
            None if outcome.verdict.state == "Queued" else result.started_at or self.context.now
        )
        outcome = self._with_timeout(gate, result.started_at, outcome)
        self._enter(result, outcome.verdict, final=outcome.final)
        return outcome

    def _with_timeout(self, gate: GuardGate[Any], started_at: datetime | None, outcome: Outcome) -> Outcome:
        timeout = gate.gate.timeout or gate.settings.default_timeout
        if outcome.verdict.state != "Waiting" or not timeout or not started_at:
            return outcome
        deadline = started_at + duration.parse(timeout)
        if self.context.now < deadline:
            return replace(outcome, recheck_at=earliest(outcome.recheck_at, deadline))
        return failed("TimedOut", f"timed out after {timeout}: {outcome.verdict.message}", outcome.recheck_at)

    def _enter(self, result: GateResult, verdict: Verdict, *, final: bool = False) -> None:
        now = self.context.now
        is_news = verdict.state != result.state and verdict.state in _NOTEWORTHY
        result.state, result.reason, result.message = verdict
        result.finished_at = (result.finished_at or now) if result.cleared or final else None
        if is_news:
            message = f'Guard "{result.guard}", gate "{result.name}": {result.message}'
            self.context.record.note(now, f"Gate{result.state}", message)
