"""Lays out a plan for terminals, scripts and pull requests: the losses first, and each caveat once."""

import re
from collections import Counter
from collections.abc import Iterator

from deletionguard.api.resources import Obj
from deletionguard.audit import acceptance, objects, report
from deletionguard.audit.comparison import HARMS, Comparison, Finding
from deletionguard.audit.phrase import Phrase, counted, some
from deletionguard.audit.plan import PlannedDeletion, PlanOutcome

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


def as_data(comparison: Comparison) -> Obj:
    data = {
        "unguarded": sum(found.outcome == PlanOutcome.UNGUARDED for found in comparison.deletions),
        "deletions": [
            _data(comparison, found) for found in comparison.deletions if found.outcome not in HARMS
        ],
        **report.context_data(comparison.context),
    }
    data["unchecked"] = [
        {"what": found.what, "why": found.why, **_id_data(comparison, found)}
        for found in comparison.context.unchecked
    ]
    if harms := [_data(comparison, found) for found in comparison.deletions if found.outcome in HARMS]:
        data["harms"] = harms
    return data | ({"toAccept": f"{acceptance.TRAILER}: {ids}"} if (ids := _failing_ids(comparison)) else {})


def _data(comparison: Comparison, deletion: PlannedDeletion) -> Obj:
    return {
        "object": deletion.item.key._asdict(),
        "source": deletion.item.where,
        "outcome": deletion.outcome.value,
        "cause": str(deletion.cause),
        "data": str(deletion.data) if deletion.data else None,
        "partial": deletion.is_partial,
        "cluster": deletion.item.cluster or None,
        "entryPoint": deletion.item.entry_point,
        "overlay": report.overlay_of(deletion.item, comparison.has_several_environments) or None,
        "guards": [key._asdict() for key in deletion.guards],
        "remarks": [str(remark) for remark in (*deletion.reasons, *deletion.remarks)],
        **_id_data(comparison, deletion),
    }


def _id_data(comparison: Comparison, finding: Finding) -> Obj:
    name = comparison.ids.get(finding)
    return {"id": name, "accepted": name in comparison.accepted}


def _failing_ids(comparison: Comparison) -> str:
    return ",".join(dict.fromkeys(comparison.ids[finding] for finding in comparison.failing))


def _with_id(comparison: Comparison, finding: Finding, line: Phrase) -> Phrase:
    if (name := comparison.ids.get(finding)) is None:
        return line
    return Phrase("{} (ID {}, accepted)" if name in comparison.accepted else "{} (ID {})", line, name)


def _entry(comparison: Comparison, deletion: PlannedDeletion) -> Entry:
    item = deletion.item
    overlay = report.overlay_of(item, comparison.has_several_environments)
    first = _with_id(comparison, deletion, Phrase("{}: {}", item, deletion.cause))
    if deletion.data is None:
        return [Phrase("{} (through {})", first, overlay) if overlay else first, *deletion.remarks]
    held = Phrase(
        _VERBS.get(deletion.outcome, "Loses {}" if deletion.is_partial else "Holds {}"), deletion.data
    )
    origin = (
        Phrase("In {}, for the cluster {}", item.where, item.cluster)
        if item.cluster
        else Phrase("In {}", item.where)
    )
    guards = [Phrase("Guard: {}", reason) for reason in deletion.reasons]
    return [
        first,
        held,
        *guards,
        *deletion.remarks,
        Phrase("{}, through {}", origin, overlay) if overlay else origin,
    ]


def _entries(comparison: Comparison, deletions: list[PlannedDeletion]) -> list[Entry]:
    """Lists the first few objects without data, those with a remark first, and counts the rest."""
    if len(deletions) <= MAX_LISTED + 1 or deletions[0].data:
        return [_entry(comparison, deletion) for deletion in deletions]
    ranked = sorted(
        deletions, key=lambda found: (not found.remarks, found.item.kind not in objects.GITOPS_APPS)
    )
    kinds = Counter(deletion.item.key.kind for deletion in ranked[MAX_LISTED:]).most_common()
    counts = some([Phrase("{} {}", count, kind) for kind, count in kinds], 8)
    rest = Phrase("and {} more, which {} lists: {}", len(ranked) - MAX_LISTED, "-o json", counts)
    return [*(_entry(comparison, deletion) for deletion in ranked[:MAX_LISTED]), [rest]]


def _heading(deletion: PlannedDeletion) -> str:
    is_unseen = deletion.contents_unseen and deletion.outcome == PlanOutcome.UNGUARDED
    return _UNSEEN if is_unseen else _HEADINGS[deletion.outcome]


def _sections(comparison: Comparison) -> Iterator[tuple[str, list[Entry]]]:
    headings, unchecked = list(_HEADINGS.values()), comparison.context.unchecked
    for heading in (*headings[:3], _UNSEEN, report.UNCHECKED, *headings[3:]):
        if heading == report.UNCHECKED and unchecked:
            yield heading, [[_with_id(comparison, it, Phrase("{}: {}", it.what, it.why))] for it in unchecked]
        elif deletions := [deletion for deletion in comparison.deletions if _heading(deletion) == heading]:
            yield heading, _entries(comparison, deletions)


def _summary(comparison: Comparison) -> str:
    context, outcomes = comparison.context, Counter(found.outcome for found in comparison.deletions)
    if deleted := [
        found for found in comparison.deletions if found.outcome not in (PlanOutcome.KEPT, *HARMS)
    ]:
        summary = _deleted(deleted)
    elif context.unchecked:
        summary = "No deletion was found."
    else:
        summary = "This change deletes nothing" + (" that could be seen." if context.unseen else ".")
    if stranded := outcomes[PlanOutcome.STRANDED]:
        summary += f" It strands the data of {counted(stranded, 'object')}."
    if needed := outcomes[PlanOutcome.NEEDED]:
        summary += f" Data that stays depends on {needed} of them."
    if accepted := sum(name in comparison.accepted for name in comparison.ids.values()):
        summary += f" Accepted: {counted(accepted, 'finding')}."
    return ("Not everything could be checked. " if context.unchecked else "") + summary


def _deleted(deleted: list[PlannedDeletion]) -> str:
    headings = Counter(map(_heading, deleted))
    lost, guarded, retired = (
        headings[_HEADINGS[PlanOutcome(name)]] for name in ("unguarded", "guarded", "retired")
    )
    partial = sum(deletion.is_partial for deletion in deleted)
    what = [str(counted(len(deleted) - partial, "object"))] if partial < len(deleted) else []
    what += [f"storage of {counted(partial, 'object')}"] if partial else []
    held = f"{lost} unguarded and {guarded} guarded" if lost + guarded else "none"
    held = f"{lost} unguarded, {guarded} guarded and {retired} retired" if retired else held
    unseen = (
        f", and perhaps {headings[_UNSEEN]} whose contents could not be seen" if headings[_UNSEEN] else ""
    )
    return f"This change deletes {' and '.join(what)}. Holding data: {held}{unseen}."


def _advice(comparison: Comparison) -> Iterator[Phrase | str]:
    """Says how to keep the data, and gives the exact line that makes the plan pass as it is."""
    losses = [found for found in comparison.failing if isinstance(found, PlannedDeletion)]
    if any(found.outcome == PlanOutcome.UNGUARDED and not found.contents_unseen for found in losses):
        suggest = "deletionguard audit -f . --suggest"
        yield Phrase("To keep the data, merge its guard first. On the base branch, {} prints it.", suggest)
    if ids := _failing_ids(comparison):
        yield Phrase(
            "If this is meant, put this line in a commit message, or give its IDs to {}:", "--accept"
        )
        yield f"{acceptance.TRAILER}: {ids}"


def as_text(comparison: Comparison) -> Iterator[tuple[str, bool]]:
    """Yields each line, and if it is a heading."""
    for heading, entries in _sections(comparison):
        yield heading, True
        for first, *details in entries:
            yield f"  {first}", False
            yield from ((f"      {line}", False) for line in details)
        yield "", False
    yield from report.note_lines(comparison.context)
    yield _summary(comparison), True
    yield from ((str(line), False) for line in _advice(comparison))


def code(text: str) -> str:
    """Writes a code span on one line. Nothing in one is read as markup, a link, a mention or an emoji."""
    shown = text if len(text) <= _MAX_QUOTED else text[:_MAX_QUOTED] + "..."
    shown = "".join(char if char.isprintable() else ascii(char)[1:-1] for char in shown) or " "
    fence = "`" * (max(map(len, re.findall("`+", shown)), default=0) + 1)
    return f"{fence} {shown} {fence}" if len(fence) > 1 else f"`{shown}`"


def as_markdown(comparison: Comparison) -> str:
    lines = ["### DeletionGuard plan", "", f"**{_summary(comparison)}**"]
    room = MAX_COMMENT
    for block in _markdown_blocks(comparison):
        room -= len(block) + 1
        if room < 0:
            lines += ["", "The rest does not fit in a comment. Run `deletionguard plan` to see it."]
            break
        lines.append(block)
    return "\n".join(lines) + "\n"


def _markdown_blocks(comparison: Comparison) -> Iterator[str]:
    for line in _advice(comparison):
        yield f"\n{line.render(code)}" if isinstance(line, Phrase) else f"\n`{line}`"
    for heading, entries in _sections(comparison):
        yield f"\n#### {heading}\n"
        yield from ("- " + "\n  - ".join(line.render(code) for line in entry) for entry in entries)
    if comparison.context.notes:
        yield "\n#### Notes\n"
        yield from (f"- {code(note)}" for note in comparison.context.notes)
