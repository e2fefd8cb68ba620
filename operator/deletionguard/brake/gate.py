"""Passes while few of the guard's deletions have been admitted lately.

The gate judges by the watched count. `counting.py` confirms that against the stored one, and writes it.
"""

from dataclasses import dataclass
from datetime import datetime

from deletionguard.api import duration
from deletionguard.api.gates import BrakeGate
from deletionguard.brake import ledgers
from deletionguard.brake.ledger import BrakeAnswer, BrakeLedger
from deletionguard.cache import messages
from deletionguard.cache.outcomes import Outcome, Verdict, passed
from deletionguard.cache.state import ClusterState
from deletionguard.cache.watched import WatchedObject
from deletionguard.deletions.gates.base import DecidingGate, GateContext, GuardGate, Unconfirmed


@dataclass(frozen=True, kw_only=True)
class UnconfirmedCount(Unconfirmed):
    """An outcome that holds only if the stored count gives the same answer."""

    gate: GuardGate[BrakeGate]
    obj: WatchedObject
    answer: BrakeAnswer


class BrakeKind(DecidingGate[BrakeGate]):
    rechecked = True
    asked_of_contents = True

    async def evaluate(self, context: GateContext, gate: GuardGate[BrakeGate]) -> Outcome:
        state, settings = context.cluster.state, gate.settings
        ledger = ledgers.cached(state, gate.key) or BrakeLedger.empty(gate.key)
        answer = answer_for(state, ledger, settings, context.obj, context.now)
        if answer is BrakeAnswer.EXEMPT:
            why = "is suspended" if ledger.suspended_until(context.now) else "has counted this deletion"
            return passed("BrakeOff", f"the brake {why}")
        recheck_at = None
        if answer is BrakeAnswer.HAS_ROOM:
            verdict = Verdict("Passed", "BrakeOff", f"it allows {messages.rate(settings)}")
        elif ledger.trip:
            verdict = Verdict("Waiting", "BrakeOn", messages.brake_is_on(ledger.trip))
        else:
            why = f"it allows {messages.rate(settings)}, and one more turns the brake on"
            verdict = Verdict("Waiting", "BrakeFull", why)
            recheck_at = ledger.recent(settings, context.now)[0].at + duration.parse(settings.within)
        return UnconfirmedCount(verdict, recheck_at, gate=gate, obj=context.obj, answer=answer)


def answer_for(
    state: ClusterState, ledger: BrakeLedger, settings: BrakeGate, obj: WatchedObject, now: datetime
) -> BrakeAnswer:
    def is_not_terminating(uid: str) -> bool:
        live = state.graph.by_uid.get(uid)
        return live is not None and not live.deleted_at

    family = {obj.uid, *(parent.uid for parent in state.graph.parents(obj))}
    family.update(owner.uid for owner in obj.owners)  # An owner goes before what it owns.
    return ledger.answer(settings, family, is_not_terminating, now)
