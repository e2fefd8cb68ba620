"""Notices as one message for people, and as CloudEvents for machines."""

import re
from collections import Counter
from collections.abc import Sequence
from typing import Literal, NamedTuple

from deletionguard.api import names
from deletionguard.api.base import stamp
from deletionguard.api.resources import Obj
from deletionguard.cache import messages
from deletionguard.notify.notices import Notice

Urgency = Literal["failure", "warning", "info"]
_MOST_SHOWN = 10


class _KindInWords(NamedTuple):
    counted: str
    urgency: Urgency


# In a message about several events, they come in this order.
_KINDS = {
    "brakeOn": _KindInWords("brake on", "failure"),
    "startedEmpty": _KindInWords("started empty", "failure"),
    "gateFailed": _KindInWords("gate failed", "failure"),
    "guardWeakened": _KindInWords("guard weakened", "warning"),
    "override": _KindInWords("override", "warning"),
    "approvalWanted": _KindInWords("approval wanted", "info"),
    "saveExpiring": _KindInWords("save expiring", "warning"),
}
_OTHER = _KindInWords("other", "info")

# Chat services differ in how text is escaped, and some undo it. None gives these look-alikes a meaning.
_INERT_CHARACTERS = str.maketrans(
    {
        "@": "(at)",
        "<": "\N{SINGLE LEFT-POINTING ANGLE QUOTATION MARK}",
        ">": "\N{SINGLE RIGHT-POINTING ANGLE QUOTATION MARK}",
        **dict.fromkeys("[{", "("),
        **dict.fromkeys("]}", ")"),
        "`": "'",
    }
)
_START_OF_ENTITY_OR_LINK = re.compile(r"&(?=[#\w])|:(?=//)|\bwww(?=\.)|\bmailto:", re.IGNORECASE)


class ChatMessage(NamedTuple):
    title: str
    body: str
    urgency: Urgency


def inert(text: str) -> str:
    """One line in which nothing is a mention, a link, a tag or a template."""
    return _START_OF_ENTITY_OR_LINK.sub(r"\g<0> ", messages.one_line(text, 2000).translate(_INERT_CHARACTERS))


def _kind(notice: Notice) -> _KindInWords:
    return _KINDS.get(notice.kind, _OTHER)


def _next_command(notice: Notice) -> str:
    """A command that `inert` would alter could name another object."""
    if inert(notice.command) == notice.command:
        return f"Next: {notice.command}"
    return f"Next: {_overview('status', [notice])}"


def _overview(verb: str, notices: Sequence[Notice]) -> str:
    namespace, *others = {notice.subject.home for notice in notices}
    return f"kubectl deletionguard {verb} " + (f"-n {namespace}" if namespace and not others else "-A")


def chat_message(notices: Sequence[Notice]) -> ChatMessage:
    order = [*_KINDS.values(), _OTHER]
    ranked = sorted(notices, key=lambda notice: (order.index(_kind(notice)), notice.at))
    first, urgency = ranked[0], _kind(ranked[0]).urgency
    if len(ranked) == 1:
        lines = [inert(first.text), f"When: {stamp(first.at)}", _next_command(first)]
        return ChatMessage(inert(f"DeletionGuard: {first.title}"), "\n".join(lines), urgency)

    counts = Counter(_kind(notice).counted for notice in ranked)
    paragraphs = [", ".join(f"{kind}: {count}" for kind, count in counts.items()).capitalize() + "."]
    shown = _a_share_of_each_kind(ranked)
    for notice in shown:
        heading = inert(f"{notice.title} ({stamp(notice.at)})")
        paragraphs.append("\n".join([heading, inert(notice.text), _next_command(notice)]))
    if len(ranked) > len(shown):
        overviews = f"{_overview('status', ranked)}, and {_overview('history', ranked)}"
        paragraphs.append(f"And {len(ranked) - len(shown)} more. To see them: {overviews}")
    title = inert(f"DeletionGuard: {first.title}, and {len(ranked) - 1} more")
    return ChatMessage(title, "\n\n".join(paragraphs), urgency)


def _a_share_of_each_kind(ranked: Sequence[Notice]) -> list[Notice]:
    """So that a hundred failures do not hide one override."""
    seen: Counter[str] = Counter()
    turns = []
    for position, notice in enumerate(ranked):
        turns.append((seen[notice.kind], position))
        seen[notice.kind] += 1
    chosen = sorted(position for _, position in sorted(turns)[:_MOST_SHOWN])
    return [ranked[position] for position in chosen]


def cloud_event(notice: Notice, cluster_id: str) -> Obj:
    """CloudEvents 1.0, in the structured JSON format. Its text is as people wrote it."""
    subject = notice.subject
    data = {
        "object": subject.dump(),
        "who": notice.who,
        "title": notice.title,
        "text": notice.text,
        "command": notice.command,
    }
    return {
        "specversion": "1.0",
        "id": notice.id,
        "source": f"/{names.GROUP}/clusters/{cluster_id}",
        "type": f"io.deletionguard.{notice.kind}",
        "subject": messages.one_line("/".join(filter(None, (subject.namespace, subject.kind, subject.name)))),
        "time": notice.dump()["at"],
        "datacontenttype": "application/json",
        "data": data | ({"reason": notice.reason} if notice.reason else {}),
    }
