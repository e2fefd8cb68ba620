"""A guard's conditions, from what was found."""

from dataclasses import dataclass, field
from datetime import datetime
from typing import Literal, NamedTuple

from deletionguard.api.base import Condition
from deletionguard.api.guard import PendingDeletion
from deletionguard.api.record import Record
from deletionguard.decide.messages import one_line

_State = Literal["True", "False", "Unknown"]


class Problem(NamedTuple):
    reason: str
    message: str


@dataclass
class Findings:
    unready: list[Problem] = field(default_factory=list)
    failed: list[Problem] = field(default_factory=list)
    missing: list[Problem] = field(default_factory=list)
    protecting: bool = False  # Objects that were there before the guard are still getting its finalizer.
    mode: str = "Enforce"


def failure(record: Record, guard: str) -> Problem | None:
    for result in record.status.gates:
        if result.guard == guard and result.state == "Failed":
            return Problem(result.reason, f"{record.spec.target}: {record.status.message}")
    return None


def pending(records: list[Record], guard: str) -> list[PendingDeletion]:
    ordered = sorted(records, key=lambda each: (not failure(each, guard), each.spec.request.at, each.name))
    return [
        PendingDeletion(
            object=str(each.spec.target),
            namespace=each.spec.target.namespace,
            phase=each.status.phase,
            message=each.status.message,
        )
        for each in ordered[:20]
    ]


def conditions(found: Findings, before: list[Condition], generation: int, now: datetime) -> list[Condition]:
    def condition(kind: str, status: _State, problems: list[Problem], otherwise: Problem) -> Condition:
        old = next((each for each in before if each.type == kind and each.status == status), None)
        shown = problems or [otherwise]
        more = f" (and {len(shown) - 3} more)" if len(shown) > 3 else ""
        return Condition(
            type=kind,
            status=status,
            reason=shown[0].reason,
            message="; ".join(one_line(each.message, 1000) for each in shown[:3]) + more,
            last_transition_time=old.last_transition_time if old else now.replace(microsecond=0),
            observed_generation=generation,
        )

    ready: _State = "False" if found.unready else "Unknown" if found.protecting else "True"
    able = Problem("Guarding", "The guard can do its job")
    if found.protecting:
        able = Problem("Protecting", "Its finalizer is being added to existing objects")
    elif found.mode in ("Warn", "Disabled"):
        able = Problem(found.mode, f"In mode {found.mode} the guard holds nothing")
    trouble = found.unready + found.failed
    degraded: _State = "True" if trouble else "False"
    well = Problem("AsExpected", "No gate has failed")
    targets = Problem("TargetsFound", "Each target matches an object")
    return [
        condition("Ready", ready, found.unready, able),
        condition("Degraded", degraded, trouble, well),
        condition("Stalled", degraded, trouble, well),
        condition("TargetsFound", "False" if found.missing else "True", found.missing, targets),
    ]
