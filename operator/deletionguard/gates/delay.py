"""Passes when enough time has gone by since the request."""

from deletionguard.api import duration
from deletionguard.api.base import stamp
from deletionguard.api.gates import DelayGate
from deletionguard.api.record import GateResult
from deletionguard.gates.base import GateKind, Run, Step, Verdict


class Delay(GateKind[DelayGate]):
    async def run(self, run: Run, step: Step[DelayGate], result: GateResult) -> Verdict:
        end = run.record.spec.request.at + duration.parse(step.settings.duration)
        if run.now >= end:
            return Verdict("Passed", "DelayOver", f"{step.settings.duration} have gone by since the request")
        run.look_again(end)
        return Verdict("Waiting", "Delayed", f"a delay of {step.settings.duration} ends at {stamp(end)}")


KIND = Delay()
