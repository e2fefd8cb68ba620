"""Says what a guard in mode Warn would have done with a DELETE. It refuses nothing, and starts nothing."""

import asyncio
from typing import NamedTuple

from deletionguard.api.record import Attempt, Enforcement
from deletionguard.cache import lifecycle, messages
from deletionguard.cache.access import ClusterAccess
from deletionguard.cache.record_update import LiveObject
from deletionguard.cache.review import Answer, Review
from deletionguard.deletions import requests
from deletionguard.deletions.engine import GateEngine, LookOnly
from deletionguard.deletions.gates.base import GateContext
from deletionguard.deletions.gates.registry import Gates
from deletionguard.deletions.webhook import exists
from deletionguard.guards import coverage

_SECONDS_FOR_GATES = 3  # The API server waits five.


class _Forecast(NamedTuple):
    enforcement: Enforcement | None
    clause: str


async def warn(gates: Gates, cluster: ClusterAccess, review: Review) -> Answer:
    obj, now = review.watched(review.old_object or {}), cluster.clock()
    warning = _in_mode_warn(coverage.guards_naming(cluster.state, obj))
    if not warning or obj.deleted_at or not await exists(cluster, obj):
        return Answer()
    attempt = Attempt(by=review.user_info, at=now, propagation=review.propagation)
    scratch = requests.opened(cluster.state, obj, attempt)
    context = GateContext(cluster, LiveObject(cluster.client, obj, review.old_object), scratch, now)
    forecast = await _forecast_in_time(GateEngine(context, warning, LookOnly(), gates.deciding))
    guards = messages.some(f'"{hold.key.label}"' for hold in warning)
    message = (
        f"guard {guards} would have held {obj.ref}, but its mode is Warn, so it saves nothing. "
        f"{forecast.clause}"
    )
    if not review.dry_run and not obj.held and not obj.marked:
        record = cluster.records.editable(obj.uid) or requests.opened(cluster.state, obj, attempt)
        lifecycle.warn(record, now, messages.sentence(message))
        record.status.guards = [hold.key.label for hold in warning]
        record.status.enforce_would = forecast.enforcement
        keep_for = max(cluster.settings.keep(hold.spec.keep_for) for hold in warning if hold.spec)
        record.status.expires_at = now + keep_for
        await cluster.records.save(record)
    return Answer(warnings=[message])


def _in_mode_warn(holds: list[coverage.Hold]) -> list[coverage.Hold]:
    return [hold for hold in holds if hold.spec and hold.spec.mode == "Warn"]


async def _forecast_in_time(engine: GateEngine) -> _Forecast:
    try:
        async with asyncio.timeout(_SECONDS_FOR_GATES):
            return await _forecast(engine)
    except TimeoutError:
        return _Forecast(None, "Its gates took too long to say what Enforce would have done")


async def _forecast(engine: GateEngine) -> _Forecast:
    record = engine.context.record
    engine.line_up()
    decided = await engine.decide(under_way=False)
    can_be_saved = await engine.can_be_saved()
    if not decided.cleared or not can_be_saved:
        why = messages.one_line("; ".join(map(messages.awaited, messages.blockers(record))), 300)
        return _Forecast("Refuse", f"Enforce would have refused it: {why.rstrip('.')}")
    awaits_saving = not all(result.cleared for result in record.status.gates)
    if awaits_saving and await engine.why_nothing_is_saved() is None:
        return _Forecast("Save", "Enforce would have saved its data, and then allowed it")
    return _Forecast("Allow", "Enforce would have allowed it, with no data to save")
