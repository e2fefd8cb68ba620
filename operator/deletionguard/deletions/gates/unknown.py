"""Stands in for a gate that a newer release wrote. It never passes."""

from deletionguard.api.gates import Gate, UnknownGate
from deletionguard.cache.access import ReadOnlyCluster
from deletionguard.cache.messages import some
from deletionguard.cache.outcomes import Outcome, failed
from deletionguard.deletions.gates.base import DecidingGate, GateContext, GuardGate
from deletionguard.guards.guard_status import GuardProblem


class UnknownKind(DecidingGate[UnknownGate]):
    async def find_problem(
        self, cluster: ReadOnlyCluster, gate: GuardGate[UnknownGate]
    ) -> GuardProblem | None:
        return _problem(gate.gate)

    async def evaluate(self, context: GateContext, gate: GuardGate[UnknownGate]) -> Outcome:
        return failed(*_problem(gate.gate))


def _problem(gate: Gate) -> GuardProblem:
    what = some(gate.unknown_fields()) or "its type"
    return GuardProblem(
        "UnknownGate", f"this release of DeletionGuard does not know {what}; upgrade the operator"
    )
