"""Chooses the saves that `restore ns/NAME` and `restore -A` bring back, as the webhook would."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from datetime import datetime
from typing import NamedTuple

from deletionguard.api.record import Record
from deletionguard.restores import lineage, table
from deletionguard.restores.lineage import Link
from deletionguard.saves.catalog import Save, present_holder, saves_in


class Skipped(NamedTuple):
    save: Save
    why: str  # A clause that can follow "because".
    flag: str | None = None  # With it, the claim would be restored.


def choose(records: Sequence[Record], since: datetime | None) -> list[Save | Skipped]:
    """Returns one answer for each name, from the records of one namespace. Those must be oldest first."""
    by_uid = {record.spec.target.uid: record for record in records}
    by_name: dict[str, list[Link]] = {}
    for link in filter(None, map(lineage.link_of, records)):
        if since is None or link.save.at >= since:
            by_name.setdefault(link.place.name, []).append(link)
    answers: dict[str, Save | Skipped] = {
        save.name: Skipped(save, "its only save is a snapshot that was taken while it was in use")
        for save in saves_in(records)
        if not save.final and (since is None or save.at >= since)
    }
    for name, links in by_name.items():
        # After an incident, the claim that had the name then is meant, and not an empty one that followed it.
        tried = [_newest_data(link, by_uid) for link in (links if since else links[-1:])]
        answers[name] = next((each for each in tried if isinstance(each, Save)), tried[-1])
    return [answers[name] for name in sorted(answers)]


def _newest_data(link: Link, records: Mapping[str, Record]) -> Save | Skipped:
    last, successor = lineage.last_deletion(link, records)
    if (place := lineage.place_of(successor) if successor else last.place) != link.place:
        return Skipped(link.save, f"its data has moved on to claim {place}")
    row = table.decide(replace(last.case, setting=True))
    if row.fate is not table.Fate.COMES_BACK:
        return Skipped(last.save, row.why)
    holder = present_holder(last.save, records)
    if successor is None and not holder.has_data:
        return Skipped(last.save, _why_no_data(holder.record))
    return last.save


def _why_no_data(record: Record) -> str:
    volume = record.status.volume
    for restore in record.status.restores:
        if volume and restore.made and restore.made == volume.returned_to:
            return f"its volume has been restored as claim {restore.namespace}/{restore.name}"
    return "its data is no longer saved"
