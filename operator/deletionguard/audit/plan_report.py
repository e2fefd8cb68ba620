"""Lays out a plan for terminals, scripts and pull requests: the losses first, and each caveat once."""

import re
from collections import Counter
from collections.abc import Iterator

from deletionguard.api.resources import Obj
from deletionguard.audit import acceptance, objects, report
from deletionguard.audit.comparison import Comparison
from deletionguard.audit.findings import HARMS, Finding, PlannedDeletion, PlanOutcome
from deletionguard.audit.phrase import Phrase, counted, some

MAX_COMMENT = 60_000  # GitHub takes 65,536 characters.
MAX_LISTED = 10  # Of the objects in a section without data.
_MAX_QUOTED = 400
_UNSEEN = "Deleted with contents that could not be seen"
_HEADINGS = {
    PlanOutcome.UNGUARDED: "Data would be lost",
    PlanOutcome.STRANDED: "Data would be stranded, and its application would start empty",
    PlanOutcome.NEEDED: "Deleted, though data that stays depends on it",
    PlanOutcome.GUARDED: "Holds data, and a guard would catch it",
    PlanOutcome.RETIRED: "Holds data, and is retired on purpose",
    PlanOutcome.NO_DATA: "Deleted, with no data that the manifests show",
    PlanOutcome.KEPT: "Left in the cluster",
}
_VERBS = {PlanOutcome.STRANDED: "Leaves {}", PlanOutcome.NEEDED: "Needed by {}"}

Entry = list[Phrase]  # A line, and the details below it.


def as_data(plan: Comparison) -> Obj:
    deletions = [_data(plan, found) for found in plan.deletions if found.outcome not in HARMS]
    unguarded = sum(found.outcome == PlanOutcome.UNGUARDED for found in plan.deletions)
    data: Obj = {"unguarded": unguarded, "deletions": deletions, **report.context_data(plan.context)}
    for entry, found in zip(data["unchecked"], plan.context.unchecked, strict=True):
        entry.update(_id_data(plan, found))
    harms = [_data(plan, found) for found in plan.deletions if found.outcome in HARMS]
    return data | {name: value for name, value in (("harms", harms), ("toAccept", _trailer(plan))) if value}


def _data(plan: Comparison, deletion: PlannedDeletion) -> Obj:
    return {
        "object": deletion.item.key._asdict(),
        "source": deletion.item.where,
        "outcome": deletion.outcome.value,
        "cause": str(deletion.cause),
        "data": str(deletion.data) if deletion.data else None,
        "partial": deletion.is_partial,
        "cluster": deletion.item.cluster or None,
        "entryPoint": deletion.item.entry_point,
        "overlay": deletion.item.overlay,
        "guards": [key._asdict() for key in deletion.guards],
        "remarks": [str(remark) for remark in (*deletion.reasons, *deletion.remarks)],
        **_id_data(plan, deletion),
    }


def _id_data(plan: Comparison, finding: Finding) -> Obj:
    name = plan.ids.get(finding)
    return {"id": name, "accepted": name in plan.accepted}


def _trailer(plan: Comparison) -> str:
    ids = ",".join(dict.fromkeys(plan.ids[finding] for finding in plan.failing))
    return ids and f"{acceptance.TRAILER}: {ids}"


def _with_id(plan: Comparison, finding: Finding, line: Phrase) -> Phrase:
    if (name := plan.ids.get(finding)) is None:
        return line
    return Phrase("{} (ID {}, accepted)" if name in plan.accepted else "{} (ID {})", line, name)


def _entry(plan: Comparison, deletion: PlannedDeletion) -> Entry:
    item, verb = deletion.item, "Loses {}" if deletion.is_partial else "Holds {}"
    first = _with_id(plan, deletion, Phrase("{}: {}", item, deletion.cause))
    through = Phrase(", through {}", item.overlay) if item.overlay else Phrase("")
    if deletion.data is None:
        return [Phrase("{}{}", first, through), *deletion.remarks]
    cluster = Phrase(", for the cluster {}", item.cluster) if item.cluster else Phrase("")
    lines = [first, Phrase(_VERBS.get(deletion.outcome, verb), deletion.data)]
    lines += [Phrase("Guard: {}", reason) for reason in deletion.reasons]
    return [*lines, *deletion.remarks, Phrase("In {}{}{}", item.where, cluster, through)]


def _entries(plan: Comparison, deletions: list[PlannedDeletion]) -> list[Entry]:
    """Lists the first few objects without data, those with a remark first, and counts the rest."""
    if len(deletions) <= MAX_LISTED + 1 or deletions[0].data:
        return [_entry(plan, deletion) for deletion in deletions]
    ranked = sorted(deletions, key=lambda it: (not it.remarks, it.item.kind not in objects.GITOPS_APPS))
    kinds = Counter(deletion.item.key.kind for deletion in ranked[MAX_LISTED:]).most_common()
    counts = some([Phrase("{} {}", count, kind) for kind, count in kinds], 8)
    rest = Phrase("and {} more, which {} lists: {}", len(ranked) - MAX_LISTED, "-o json", counts)
    return [*(_entry(plan, deletion) for deletion in ranked[:MAX_LISTED]), [rest]]


def _heading(deletion: PlannedDeletion) -> str:
    is_unseen = deletion.contents_unseen and deletion.outcome == PlanOutcome.UNGUARDED
    return _UNSEEN if is_unseen else _HEADINGS[deletion.outcome]


def _sections(plan: Comparison) -> Iterator[tuple[str, list[Entry]]]:
    headings, unchecked = list(_HEADINGS.values()), plan.context.unchecked
    harmed = {found.item for found in plan.deletions if found.outcome in HARMS}
    shown = [it for it in plan.deletions if it.outcome != PlanOutcome.NO_DATA or it.item not in harmed]
    for heading in (*headings[:3], _UNSEEN, report.UNCHECKED, *headings[3:]):
        if heading == report.UNCHECKED and unchecked:
            yield heading, [[_with_id(plan, it, Phrase("{}: {}", it.what, it.why))] for it in unchecked]
        elif deletions := [deletion for deletion in shown if _heading(deletion) == heading]:
            yield heading, _entries(plan, deletions)


def _summary(plan: Comparison) -> str:
    context, outcomes = plan.context, Counter(found.outcome for found in plan.deletions)
    if deleted := [it for it in plan.deletions if it.outcome not in (PlanOutcome.KEPT, *HARMS)]:
        summary = _deleted(deleted)
    elif context.unchecked:
        summary = "No deletion was found."
    else:
        summary = "This change deletes nothing" + (" that could be seen." if context.unseen else ".")
    if stranded := outcomes[PlanOutcome.STRANDED]:
        summary += f" It strands the data of {counted(stranded, 'object')}."
    if needed := outcomes[PlanOutcome.NEEDED]:
        summary += f" Data that stays depends on {needed} of them."
    if accepted := sum(name in plan.accepted for name in plan.ids.values()):
        summary += f" Accepted: {counted(accepted, 'finding')}."
    return ("Not everything could be checked. " if context.unchecked else "") + summary


def _deleted(deleted: list[PlannedDeletion]) -> str:
    outcomes = Counter("unseen" if _heading(found) == _UNSEEN else found.outcome for found in deleted)
    lost, guarded, retired = (outcomes[it] for it in ("unguarded", "guarded", "retired"))
    partial = sum(deletion.is_partial for deletion in deleted)
    what = [str(counted(len(deleted) - partial, "object"))] if partial < len(deleted) else []
    what += [f"storage of {counted(partial, 'object')}"] if partial else []
    held = f"{lost} unguarded and {guarded} guarded" if lost + guarded else "none"
    held = f"{lost} unguarded, {guarded} guarded and {retired} retired" if retired else held
    unseen = f", and perhaps {n} whose contents could not be seen" if (n := outcomes["unseen"]) else ""
    return f"This change deletes {' and '.join(what)}. Holding data: {held}{unseen}."


def _advice(plan: Comparison) -> Iterator[Phrase | str]:
    """Says how to keep the data, and gives the exact line that makes the plan pass as it is."""
    losses = [found for found in plan.failing if isinstance(found, PlannedDeletion)]
    if any(found.outcome == PlanOutcome.UNGUARDED and not found.contents_unseen for found in losses):
        yield Phrase("To keep the data, merge its guard first, and then rebase or update this branch.")
        yield Phrase("On the base branch, {} prints the guard.", "deletionguard audit -f . --suggest")
    if plan.failing:
        yield Phrase("If this is meant, put this line in a commit message, or its IDs in {}:", "--accept")
        yield _trailer(plan)


def as_text(plan: Comparison) -> Iterator[tuple[str, bool]]:
    """Yields each line, and if it is a heading."""
    for heading, entries in _sections(plan):
        lines = [f"    {line}" if nth else str(line) for it in entries for nth, line in enumerate(it)]
        yield from report.section(heading, lines)
    yield from report.note_lines(plan.context)
    yield _summary(plan), True
    yield from ((str(line), False) for line in _advice(plan))


def code(text: str) -> str:
    """Writes a code span on one line. Nothing in one is read as markup, a link, a mention or an emoji."""
    shown = text if len(text) <= _MAX_QUOTED else text[:_MAX_QUOTED] + "..."
    shown = "".join(char if char.isprintable() else ascii(char)[1:-1] for char in shown) or " "
    fence = "`" * (max(map(len, re.findall("`+", shown)), default=0) + 1)
    return f"{fence} {shown} {fence}" if len(fence) > 1 else f"`{shown}`"


def as_markdown(plan: Comparison) -> str:
    lines = ["### DeletionGuard plan", "", f"**{_summary(plan)}**"]
    room = MAX_COMMENT
    for block in _markdown_blocks(plan):
        room -= len(block) + 1
        if room < 0:
            lines += ["", "The rest does not fit in a comment. Run `deletionguard plan` to see it."]
            break
        lines.append(block)
    return "\n".join(lines) + "\n"


def _markdown_blocks(plan: Comparison) -> Iterator[str]:
    for line in _advice(plan):
        yield f"\n{line.render(code)}" if isinstance(line, Phrase) else f"\n`{line}`"
    for heading, entries in _sections(plan):
        yield f"\n#### {heading}\n"
        yield from ("- " + "\n  - ".join(line.render(code) for line in entry) for entry in entries)
    if plan.context.notes:
        yield "\n#### Notes\n"
        yield from (f"- {code(note)}" for note in plan.context.notes)
