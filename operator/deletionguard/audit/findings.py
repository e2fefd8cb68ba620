"""Defines what an audit and a plan report."""

from dataclasses import dataclass, field
from enum import StrEnum

from deletionguard.audit.objects import Item, Key, Unchecked
from deletionguard.audit.phrase import Phrase
from deletionguard.audit.routes import Route


class Severity(StrEnum):
    CRITICAL = "critical"  # It is being deleted now.
    HIGH = "high"  # A prune, an uninstall or a scale-down loses it.
    MEDIUM = "medium"  # Only kubectl does.
    LOW = "low"  # Little is at stake, or something else protects it too.

    @property
    def rank(self) -> int:
        return list(Severity).index(self)


@dataclass
class AuditFinding:
    rule: str
    severity: Severity
    key: Key
    summary: str
    fix: str
    where: str = ""
    routes: list[Route] = field(default_factory=list)
    protection: list[str] = field(default_factory=list)
    details: list[str] = field(default_factory=list)
    size: int = 0
    guard_target: Item | None = None  # A guard on this clears the finding.
    overlay: str = ""

    @property
    def order(self) -> tuple[int, bool, int, Key, str]:
        by_merge = any(route.automatic and not route.stopped_by for route in self.routes)
        return self.severity.rank, not by_merge, -self.size, self.key, self.rule


@dataclass
class Protected:
    key: Key
    by: list[str]
    overlay: str = ""


class PlanOutcome(StrEnum):
    UNGUARDED = "unguarded"
    STRANDED = "stranded"  # This and the next are for harm that deletes no claim.
    NEEDED = "needed"
    GUARDED = "guarded"
    RETIRED = "retired"
    NO_DATA = "no-data"
    KEPT = "kept"


@dataclass(eq=False)
class PlannedDeletion:
    item: Item
    outcome: PlanOutcome
    cause: Phrase
    data: Phrase | None = None
    guards: list[Key] = field(default_factory=list)
    reasons: list[Phrase] = field(default_factory=list)  # How each guard helps, or why it does not.
    remarks: list[Phrase] = field(default_factory=list)
    contents_unseen: bool = False  # It counts as data only because what it holds could not be seen.
    is_partial: bool = False  # The object stays, and some of its storage goes.
    claim: Item | None = None  # Stands for the claims of that storage.


Finding = PlannedDeletion | Unchecked
HARMS = (PlanOutcome.STRANDED, PlanOutcome.NEEDED)
