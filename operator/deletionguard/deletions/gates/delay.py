"""Passes when enough time has gone by since the request."""

from deletionguard.api.base import stamp
from deletionguard.api.gates import DelayGate
from deletionguard.cache.outcomes import Outcome, passed, waiting
from deletionguard.deletions.gates.base import DecidingGate, GateContext, GuardGate


class DelayKind(DecidingGate[DelayGate]):
    async def evaluate(self, context: GateContext, gate: GuardGate[DelayGate]) -> Outcome:
        delay = gate.settings.duration
        end = context.record.spec.request.at + gate.settings.least_wait()
        if context.now >= end:
            return passed("DelayOver", f"{delay} have passed since the request")
        return waiting("Delayed", f"a delay of {delay} ends at {stamp(end)}", recheck_at=end)
