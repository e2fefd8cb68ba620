"""Follows a name to its lineage, and a lineage to its head.

A name leads to the record of the last claim that held data under it. That record leads on to the claim that
got its save, and so on. The head is where this ends: a live claim, or the outcome of the last deletion. Only
a head is ever given out by itself. So a snapshot that was taken in place never is.
"""

from collections.abc import Iterator, Mapping
from typing import NamedTuple

from deletionguard.api import names
from deletionguard.api.lineage import Lineage, NextClaim
from deletionguard.api.record import Record
from deletionguard.api.resources import CLAIM
from deletionguard.cache.record_update import RecordUpdate
from deletionguard.cache.state import ClusterState
from deletionguard.restores import table
from deletionguard.restores.table import Case, Fate
from deletionguard.saves.catalog import Save, present_holder


class ClaimName(NamedTuple):
    namespace: str
    name: str

    def __str__(self) -> str:
        return f"{self.namespace}/{self.name}"


class Link(NamedTuple):
    """One deleted claim in a lineage."""

    record: Record
    lineage: Lineage

    @property
    def save(self) -> Save:
        """What its deletion kept, which may be nothing."""
        target = self.record.spec.target
        return Save(self.record, target.name, target.uid)

    @property
    def place(self) -> ClaimName:
        target = self.record.spec.target
        return ClaimName(target.home, target.name)

    @property
    def case(self) -> Case:
        return Case(self.lineage.departure, self.lineage.restore_on_recreate)


def link_of(record: Record | None) -> Link | None:
    return Link(record, record.status.lineage) if record and record.status.lineage else None


def last_link(state: ClusterState, place: ClaimName) -> Link | None:
    """Returns the link of the last claim that held data under this name. It unpacks no other record."""
    return link_of(state.records.get(next(_link_uids(state, place), "")))


def has_lost_its_name(state: ClusterState, link: Link) -> bool:
    """Says whether a later claim has had the link's name, even if its record does not say so yet."""
    return bool(link.lineage.name_taken_by) or link.save.uid in state.later_claims


def has_spent_none(state: ClusterState, place: ClaimName) -> bool:
    uid = next(_link_uids(state, place), None)
    return uid is not None and state.summaries[uid].has_spent_none


def _link_uids(state: ClusterState, place: ClaimName) -> Iterator[str]:
    return (uid for uid in state.record_uids_of_claim(*place) if state.summaries[uid].is_link)


def last_deletion(link: Link, records: Mapping[str, Record]) -> tuple[Link, NextClaim | None]:
    """Returns the lineage's last link. That is the head, unless a claim after it is returned too."""
    passed = {link.record.spec.target.uid}
    while (successor := link.lineage.continued_by) and successor.uid not in passed:
        passed.add(successor.uid)
        later = link_of(records.get(successor.uid))
        if later is None:
            return link, successor
        link = later
    return link, None


def place_of(claim: NextClaim) -> ClaimName:
    return ClaimName(claim.namespace, claim.name)


def across_gaps(record: Record, left_out: Mapping[str, Record]) -> Lineage | None:
    """Returns a record's lineage for an export, leading past the records that are left out of that."""
    if (link := link_of(record)) is None or link.lineage.continued_by is None:
        return record.status.lineage
    last, successor = last_deletion(link, left_out)
    head = successor or NextClaim(**last.place._asdict(), uid=last.save.uid)
    while link.place != place_of(head) and (later := _next_of_same_name(link, left_out)):
        link = later  # That one knows what has become of the name.
    return link.lineage.model_copy(update={"continued_by": head})


def _next_of_same_name(link: Link, records: Mapping[str, Record]) -> Link | None:
    successor = link.lineage.continued_by
    return link_of(records.get(successor.uid)) if successor and place_of(successor) == link.place else None


def is_alive(state: ClusterState, claim_uid: str) -> bool:
    """Says whether the claim may still have its data. The watches of claims and of records can differ."""
    summary = state.summaries.get(claim_uid)
    return claim_uid in state.graph.by_uid or (summary is not None and summary.is_open)


def data_of(state: ClusterState, head: Link) -> Save | None:
    """Returns the save that holds a head's data. It has none for now if another claim has the only copy."""
    holder = present_holder(head.save, state.records)
    volume = holder.record.status.volume
    with_claim = volume.returned_to if volume and volume.guarded_until else None
    is_lent = with_claim and is_alive(state, with_claim) and not holder.record.status.purged
    return holder if holder.has_data or is_lent else None


def earlier_links(state: ClusterState, claim_uid: str) -> list[Link]:
    """Lists the deletions that this claim's data has been through, the latest first."""
    found: dict[str, Link] = {}
    while (link := link_of(state.continued_by(claim_uid))) and link.record.name not in found:
        found[link.record.name] = link
        claim_uid = link.record.spec.target.uid
    return list(found.values())


class Missed(NamedTuple):
    link: Link
    was_head: bool  # Otherwise a claim in between had newer data, which has gone.


def missed_by(state: ClusterState, place: ClaimName, claim_uid: str) -> Missed | None:
    """Returns the last save of this name from before this claim's lineage began without it."""
    first = [link_of(state.records.get(claim_uid)), *earlier_links(state, claim_uid)][-1]
    first_uid = first.record.spec.target.uid if first else claim_uid
    if (first and first.lineage.restore_from) or state.restored_from(first_uid):
        return None
    links = filter(None, (link_of(state.records[uid]) for uid in _link_uids(state, place)))
    link = next((link for link in links if first is None or link.save.at < first.save.at), None)
    if link is None or not link.save.has_data:
        return None
    return Missed(link, link.lineage.name_taken_by in (None, first_uid) and not link.lineage.continued_by)


async def keep_current(update: RecordUpdate) -> None:
    """Stores that a later claim has taken a link's name. That claim may leave no record of its own."""
    link = link_of(update.record)
    if link is None or not update.record.is_released:
        return
    if update.record.leads_from_its_name and (later := _later_claim(update.cluster.state, link)):
        if link.lineage.departure == "SetAside":  # Going back to earlier data begins no new lineage.
            link.lineage.continued_by = later
        else:
            link.lineage.name_taken_by = later.uid
    report(link)
    expires_at = update.record.status.expires_at
    if link.lineage.continued_by and expires_at and expires_at <= update.now:
        await _close_gap(update, link)


async def _close_gap(update: RecordUpdate, going: Link) -> None:
    """Lets the link before this one lead past it. Under a shorter keepFor, a later record goes first."""
    stored = update.cluster.state.continued_by(going.save.uid)
    if earlier := link_of(stored and update.cluster.records.editable(stored.spec.target.uid)):
        earlier.lineage.continued_by = going.lineage.continued_by
        if earlier.place == going.place:
            earlier.lineage.name_taken_by = going.save.uid
        await update.cluster.records.save(earlier.record)


def _later_claim(state: ClusterState, link: Link) -> NextClaim | None:
    place, own_uid = link.place, link.record.spec.target.uid
    if own_uid in state.restoring[place]:
        return None  # It may be this save's own claim.
    live, last = state.graph.claim(*place), last_link(state, place)
    uids = (
        live.uid if live and live.facts.bound else None,
        last.record.spec.target.uid if last else None,
        state.later_claims.get(own_uid),
    )
    later = next((uid for uid in uids if uid not in (None, own_uid)), None)
    return NextClaim(namespace=place.namespace, name=place.name, uid=later) if later else None


def report(link: Link) -> None:
    """Writes what the table says into the record, for people to read. Nothing decides by it."""
    status, row = link.record.status, table.decide(link.case)
    status.restore_on_recreate = link.lineage.restore_on_recreate is not False
    if link.lineage.name_taken_by:
        status.not_due_back = "a later claim has had its name"
    else:
        status.not_due_back = row.why if row.fate is Fate.LEFT_ALONE else None


def record_name_of(claim: NextClaim) -> str:
    return names.record_name(CLAIM.kind, claim.name, claim.uid)
