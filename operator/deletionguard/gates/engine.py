"""Runs an object's gates in order. Whatever goes wrong in one, it has not passed."""

import functools
import importlib
from collections.abc import Iterator, Sequence
from typing import Any

from pydantic.alias_generators import to_snake

from deletionguard.api import duration
from deletionguard.api.record import GateResult
from deletionguard.api.resources import CLAIM
from deletionguard.cluster.evaluator import EvaluationError
from deletionguard.cluster.kinds import KindError
from deletionguard.decide import request
from deletionguard.decide.messages import one_line
from deletionguard.decide.world import Hold
from deletionguard.gates.base import GateKind, Run, Step, Verdict
from deletionguard.gates.check import lean
from deletionguard.gates.retain_volume import parked
from deletionguard.kube.client import ApiError

_LOCKED = Verdict("Waiting", "Locked", "is Locked")
_UNKNOWN = Verdict("Failed", "UnknownTerms", "is named by a finalizer, but its terms are not in the vault")
_NOT_APPLICABLE = Verdict("NotApplicable", "NotApplicable", "it does not apply to this object")
_SKIPPED = Verdict("Skipped", "WhenFalse", "its `when` is false for this deletion")
_LATER = Verdict("Queued", "AfterEarlierGates", "it runs after the gates before it")
_STARTING = Verdict("Queued", "Starting", "this request starts it")
_AFTER_ADMISSION = Verdict("Queued", "AfterAdmission", "it runs once the DELETE has been admitted")


@functools.cache
def kind_of(gate_type: str) -> GateKind[Any]:
    kind: GateKind[Any] = importlib.import_module(f"deletionguard.gates.{to_snake(gate_type)}").KIND
    return kind


def _steps(holds: Sequence[Hold], *, preserving: bool) -> Iterator[tuple[Hold, Step[Any]]]:
    for hold in holds:
        for gate in hold.spec.gates if hold.spec else ():
            if hold.spec and gate.settings.preserving == preserving:
                yield hold, Step(hold.key, hold.spec, gate, gate.settings)


def line_up(run: Run, holds: Sequence[Hold]) -> None:
    """One result for each gate that there is now. A changed gate's old result is void."""
    known = {(each.guard, each.name, each.type, each.fingerprint): each for each in run.record.status.gates}
    wanted = [(hold.key.label, "terms", "terms", "") for hold in holds if not hold.spec]
    wanted += [
        (hold.key.label, "lock", "lock", "") for hold in holds if hold.spec and hold.spec.mode == "Locked"
    ]
    for preserving in (False, True):
        for hold, step in _steps(holds, preserving=preserving):
            wanted.append((hold.key.label, step.gate.name, step.gate.type, step.gate.fingerprint()))
    run.record.status.guards = [hold.key.label for hold in holds]
    run.record.status.gates = [
        known.get(key)
        or GateResult(guard=key[0], name=key[1], type=key[2], fingerprint=key[3], state="Queued")
        for key in wanted
    ]


def _result(run: Run, step: Step[Any]) -> GateResult:
    key = step.key.label, step.gate.name, step.gate.type
    return next(each for each in run.record.status.gates if (each.guard, each.name, each.type) == key)


def waiver(run: Run) -> Verdict | None:
    override = run.record.status.override
    return Verdict("Overridden", "Overridden", f"waived by {override.by.username}") if override else None


async def decide(run: Run, holds: Sequence[Hold], *, frozen: bool) -> bool:
    """Whether nothing says no. `frozen`: the deletion is under way, so what has been cleared stays so."""
    bars = [each for each in run.record.status.gates if each.type in ("lock", "terms")]
    for result in bars:
        enter(run, result, waiver(run) or (_LOCKED if result.type == "lock" else _UNKNOWN))
    barred = any(not each.cleared for each in bars)
    waiting = {hold.key for hold in holds} if barred else set()
    for hold, step in _steps(holds, preserving=False):
        result, kind = _result(run, step), kind_of(step.gate.type)
        if result.cleared and (frozen or (result.state == "Passed" and not kind.rechecked)):
            continue
        if not kind.applies(run.node.group_kind, direct=hold.direct):
            enter(run, result, _NOT_APPLICABLE)
        elif waived := waiver(run):
            enter(run, result, waived)
        elif hold.key not in waiting:
            await _advance(run, step, result)
        elif result.state != "Failed":
            enter(run, result, _LATER)
        if not result.cleared:
            waiting.add(hold.key)
    return not waiting


async def foresee(run: Run, holds: Sequence[Hold]) -> bool:
    """Whether each preserving gate could work for this object, which is still whole."""
    possible = True
    for hold, step in _steps(holds, preserving=True):
        result, kind = _result(run, step), kind_of(step.gate.type)
        if not kind.applies(run.node.group_kind, direct=hold.direct):
            enter(run, result, _NOT_APPLICABLE)
        elif (obstacle := kind.obstacle(run, step)) and not waiver(run) and not await _skips(run, step):
            enter(run, result, Verdict("Failed", *obstacle))
            possible = False
        else:
            enter(run, result, _AFTER_ADMISSION)
    return possible


async def preserve(run: Run, holds: Sequence[Hold]) -> bool:
    """Whether all is saved. These gates are idempotent, and each is seen to hold on the last pass."""
    results = []
    for hold, step in _steps(holds, preserving=True):
        results.append(result := _result(run, step))
        if not kind_of(step.gate.type).applies(run.node.group_kind, direct=hold.direct):
            enter(run, result, _NOT_APPLICABLE)
        elif result.state not in ("Skipped", "Overridden"):
            await _advance(run, step, result)
        if _is_waived(run, result) and (waived := waiver(run)):
            enter(run, result, waived._replace(message=f"{waived.message}; {result.message}"))
        if result.state == "Overridden":
            run.park_for(run.cluster.settings.keep(step.spec.keep_for))
    if not any(each.reason in ("Error", "Refused") for each in results):
        for snapshot in run.record.status.snapshots:
            if snapshot.state == "Taking" and snapshot.name not in run.wanted_snapshots:
                snapshot.state = "Erasing"
    return all(each.cleared for each in results)


async def park_for_restore(run: Run) -> bool:
    """A claim that gets its own volume back loses nothing, so it waits for no snapshot."""
    verdict = await parked(run)
    for result in (each for each in run.record.status.gates if not each.cleared):
        enter(run, result, verdict or Verdict("Skipped", "Restored", "the claim gets its own volume back"))
    return verdict is None or verdict.state != "Queued"


def _is_waived(run: Run, result: GateResult) -> bool:
    """An override of a whole object forfeits no snapshot that can be had, and none forfeits the parking."""
    override, volume = run.record.status.override, run.record.status.volume
    if not override or result.cleared or result.reason == "Error":
        return False
    if run.node.is_a(CLAIM) and (volume is None or volume.state == "Moving"):
        return False
    return result.state == "Failed" or bool(override.of_terminating)


async def _advance(run: Run, step: Step[Any], result: GateResult) -> None:
    kind = kind_of(step.gate.type)
    if (step.gate.when or kind.reads_cluster) and not run.budget.spend():
        stands = result.reason and (result.state != "Skipped" or _same_asker(run))
        return None if stands else enter(run, result, _STARTING)
    if await _skips(run, step):
        return enter(run, result, _SKIPPED)
    if kind.starts_work and not run.jobs:
        return enter(run, result, _STARTING) if result.state in ("Queued", "Skipped") else None
    return enter(run, result, _timed(run, step, result, await _try(run, kind, step, result)))


def _same_asker(run: Run) -> bool:
    stored = run.cluster.world.records.get(run.node.uid)
    return bool(stored and stored.spec.last_attempt.by == run.record.spec.last_attempt.by)


async def _try(run: Run, kind: GateKind[Any], step: Step[Any], result: GateResult) -> Verdict:
    try:
        return await kind.run(run, step, result)
    except ApiError as error:
        if error.status == 409:
            raise
        run.look_again(2)
        if error.status in (0, 429) or error.status >= 500:
            return Verdict(
                "Failed" if result.state == "Failed" else "Waiting", "Error", one_line(error.message)
            )
        grant = " (grant it in the chart's extraKinds)" if "cannot list" in error.message else ""
        return Verdict("Failed", "Refused", one_line(error.message) + grant)
    except KindError as error:
        run.look_again(5)
        return Verdict("Failed", error.reason, str(error))


async def _skips(run: Run, step: Step[Any]) -> bool:
    if step.gate.when is None:
        return False
    attempt = run.record.spec.last_attempt
    asked: dict[str, Any] = {}  # Of a DELETE that no webhook saw, any question is an error.
    if attempt.by != request.UNKNOWN:
        options = {"propagationPolicy": attempt.propagation or "Background"}
        asked = {"userInfo": attempt.by.dump(), "options": options}
    try:
        data = {"target": lean(await run.target()), "request": asked}
        return not await run.cluster.evaluator.evaluate("when", step.gate.when, data)
    except EvaluationError:
        return False


def _timed(run: Run, step: Step[Any], result: GateResult, verdict: Verdict) -> Verdict:
    result.started_at = None if verdict.state == "Queued" else result.started_at or run.now
    timeout = step.gate.timeout or step.settings.default_timeout
    if verdict.state != "Waiting" or not timeout or not result.started_at:
        return verdict
    deadline = result.started_at + duration.parse(timeout)
    if run.now < deadline:
        run.look_again(deadline)
        return verdict
    return Verdict("Failed", "TimedOut", f"timed out after {timeout}: {verdict.message}")


def enter(run: Run, result: GateResult, verdict: Verdict) -> None:
    news = verdict.state != result.state and verdict.state in ("Passed", "Failed", "Skipped", "Overridden")
    result.state, result.reason, result.message = verdict
    result.finished_at = (result.finished_at or run.now) if result.cleared else None
    if news and result.type != "contents":
        run.note(f"Gate{result.state}", f'Guard "{result.guard}", gate "{result.name}": {result.message}')
