"""Works out which edits of a guard were stored, and who made them. There is no I/O here.

A webhook sees a write before it is stored, and the write may still fail. So what it saw proves only the
revision that the write started from. An edit counts once its result is seen: as the guard itself, or as the
start of a later write.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from datetime import datetime, timedelta
from itertools import pairwise
from typing import Self

import orjson
from pydantic import Field

from deletionguard.api import names
from deletionguard.api.base import Model, Time
from deletionguard.api.change import ChangeType, Weakening
from deletionguard.api.guard import GuardSpec
from deletionguard.api.resources import Obj
from deletionguard.cache.stored_spec import GuardKey, StoredSpec
from deletionguard.trail.weakening import weakenings

# The API server gives a request up after a minute. One that is not stored by then never will be.
WRITE_ENDS_WITHIN = timedelta(seconds=70)
MOST_WRITES = 20
_NOT_SEEN = "the request was not recorded, as happens while the operator is down"


class GuardRevision(Model):
    uid: str  # Empty if it is known only from the stored spec.
    generation: int
    spec: GuardSpec
    gone: bool = False  # The guard has been deleted, and this was its last revision.

    @classmethod
    def of(cls, guard: Obj) -> Self:
        meta = guard["metadata"]
        return cls(uid=meta["uid"], generation=meta["generation"], spec=guard["spec"])

    @classmethod
    def in_force(cls, stored_spec: StoredSpec | None) -> Self | None:
        if stored_spec is None or not stored_spec.specs:
            return None
        return cls(uid="", generation=0, spec=stored_spec.specs[0], gone=stored_spec.spec is None)

    @property
    def fingerprint(self) -> str:
        spec = orjson.dumps(self.spec.dump(), option=orjson.OPT_SORT_KEYS).decode()
        return names.digest(self.uid, str(self.generation), spec, length=24)


class AdmittedWrite(Model):
    by: str
    at: Time
    before: GuardRevision | None = None  # None for a CREATE.
    after: str | None = None  # The fingerprint of what it would store. None for a DELETE.


class EditJournal(Model):
    """It exists only while a guard has recent writes."""

    guard: tuple[str, str]
    settled: GuardRevision | None = None  # Everything up to this revision is on the trail.
    settled_at: Time
    writes: list[AdmittedWrite] = Field(default_factory=list)


def journal_name(key: GuardKey) -> str:
    return key.config_map.replace("terms-", "edits-", 1)


@dataclass(frozen=True)
class StoredEdit:
    type: ChangeType
    before: GuardRevision
    after: GuardRevision
    weakenings: list[Weakening]
    writes: list[AdmittedWrite]  # Those that would have had this result.

    @property
    def author(self) -> str | None:
        authors = {write.by for write in self.writes}
        return authors.pop() if len(authors) == 1 else None

    @property
    def why_unknown(self) -> str | None:
        if self.author:
            return None
        authors = " and ".join(sorted({write.by for write in self.writes}))
        return f"{authors} sent the same change, and only one was stored" if authors else _NOT_SEEN


def settle(
    journal: EditJournal, present: GuardRevision | None, read_at: datetime, *, is_terminating: bool = False
) -> tuple[list[StoredEdit], EditJournal]:
    """The edits that belong on the trail, and the journal once they are there.

    `present` was read at `read_at`, before the journal was, so the journal has the write that led to it.
    """
    revisions = _revisions(journal, present, read_at)
    edits = [edit for old, new in pairwise(revisions) if (edit := _edit(old, new, journal.writes))]
    latest = revisions[-1] if revisions else None
    waiting = [write for write in journal.writes if _may_yet_count(write, latest, read_at, is_terminating)]
    settled_at = journal.settled_at if latest == journal.settled else read_at
    return edits, journal.model_copy(update={"settled": latest, "settled_at": settled_at, "writes": waiting})


def _revisions(journal: EditJournal, present: GuardRevision | None, read_at: datetime) -> list[GuardRevision]:
    """All that are known to have been stored, in order."""
    chain = [journal.settled] if journal.settled else []
    for revision in _proven(journal, present, read_at):
        last = chain[-1] if chain else None
        if last and last.uid == revision.uid and (last.gone or revision.generation <= last.generation):
            continue
        if last and last.uid not in ("", revision.uid) and not last.gone:
            chain.append(last.model_copy(update={"gone": True}))
        chain.append(revision)
    if present is None and chain and not chain[-1].gone:
        chain.append(chain[-1].model_copy(update={"gone": True}))
    return chain


def _proven(
    journal: EditJournal, present: GuardRevision | None, read_at: datetime
) -> Iterator[GuardRevision]:
    """One guard of this name after the other, and each by generation."""
    by_uid: dict[str, list[GuardRevision]] = {journal.settled.uid: []} if journal.settled else {}
    of_present = []
    for write in journal.writes:
        if write.before is None:
            continue
        if present and write.before.uid == present.uid:
            if write.before.generation < present.generation:
                of_present.append(write.before)
        elif write.before.uid in by_uid or write.at <= read_at:
            by_uid.setdefault(write.before.uid, []).append(write.before)
    for revisions in (*by_uid.values(), of_present):
        yield from sorted(revisions, key=lambda revision: revision.generation)
    if present:
        yield present


def _edit(old: GuardRevision, new: GuardRevision, writes: Sequence[AdmittedWrite]) -> StoredEdit | None:
    if new.gone:
        deletes = [write for write in writes if _deletes(write, old)]
        return StoredEdit("Deleted", old, new, [], deletes)
    found = weakenings(old.spec, new.spec)
    if not found:
        return None
    if old.gone:
        found.insert(0, Weakening(field="", message="it replaced a deleted guard of its name"))
    is_disabled = new.spec.mode == "Disabled" != old.spec.mode
    fingerprint = new.fingerprint
    causes = [write for write in writes if write.after == fingerprint and _starts_from(write, old)]
    return StoredEdit("Disabled" if is_disabled else "Weakened", old, new, found, causes)


def _deletes(write: AdmittedWrite, revision: GuardRevision) -> bool:
    return write.after is None and write.before is not None and write.before.uid == revision.uid


def _starts_from(write: AdmittedWrite, revision: GuardRevision) -> bool:
    """Else an unseen write came between, and may be the one that did the harm."""
    return write.before.spec == revision.spec if write.before else revision.gone


def _may_yet_count(
    write: AdmittedWrite, latest: GuardRevision | None, now: datetime, is_terminating: bool
) -> bool:
    is_recent = now - write.at < WRITE_ENDS_WITHIN
    if write.before is None or latest is None:
        return is_recent and (latest is None or write.after != latest.fingerprint)
    if write.before.uid != latest.uid:
        return write.at > now
    if latest.gone:
        return False
    if write.after is None and is_terminating:
        return True  # A finalizer holds the guard, for however long.
    return is_recent and write.before.generation >= latest.generation
