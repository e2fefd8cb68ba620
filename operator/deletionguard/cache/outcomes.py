"""What a gate, or one step of saving, answers."""

from dataclasses import dataclass
from datetime import datetime
from typing import NamedTuple

from deletionguard.api.record import GateState


class Verdict(NamedTuple):
    """Time spent Queued does not count towards a timeout. The reason is for people and scripts only."""

    state: GateState
    reason: str
    message: str


@dataclass(frozen=True)
class Outcome:
    verdict: Verdict
    recheck_at: datetime | None = None  # Unless a watch reports a change first.
    final: bool = False  # A failure that stands until someone retries.
    inconclusive: bool = False  # The API server gave no answer, so nothing was learned.
    trying_again: bool = False  # Another attempt is not yet a recovery, so an earlier failure stands.

    @property
    def passed(self) -> bool:
        return self.verdict.state == "Passed"


def passed(reason: str, message: str) -> Outcome:
    return Outcome(Verdict("Passed", reason, message))


def waiting(reason: str, message: str, recheck_at: datetime | None = None) -> Outcome:
    return Outcome(Verdict("Waiting", reason, message), recheck_at)


def queued(reason: str, message: str, recheck_at: datetime | None = None) -> Outcome:
    return Outcome(Verdict("Queued", reason, message), recheck_at)


def failed(reason: str, message: str, recheck_at: datetime | None = None) -> Outcome:
    return Outcome(Verdict("Failed", reason, message), recheck_at)
