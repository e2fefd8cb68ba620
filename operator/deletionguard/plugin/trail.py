"""The part of `history` that says who disabled, weakened or deleted a guard, and what was deleted then."""

from collections.abc import Sequence
from datetime import datetime

from deletionguard.api import names
from deletionguard.api.base import stamp
from deletionguard.api.change import GuardChange
from deletionguard.api.record import Record
from deletionguard.api.resources import GUARD_CHANGE
from deletionguard.cache import messages
from deletionguard.cache.times import utc_now
from deletionguard.deletions.requests import UNKNOWN
from deletionguard.kube.client import ApiError
from deletionguard.plugin import objects, words
from deletionguard.plugin.objects import Target
from deletionguard.plugin.records import Records
from deletionguard.plugin.terminal import say, table, warn


async def _list(records: Records, namespace: str, *, must: bool = True) -> list[GuardChange]:
    try:
        stored = await records.client.list(GUARD_CHANGE, namespace)
    except ApiError as error:
        if error.status not in (403, 404):  # An earlier release has no such kind.
            raise
        if error.status == 403 and must:
            warn(f"changes to guards are left out: you may not list {GUARD_CHANGE.qualified} in {namespace}")
        return []
    return sorted(map(GuardChange.parse, stored), key=lambda change: change.spec.at)


async def everywhere(records: Records) -> list[GuardChange]:
    return await _list(records, names.VAULT)


async def ever_in(records: Records, namespace: str) -> list[GuardChange]:
    """Of the namespace's own guards, and of the cluster guards that held something there."""
    if not await records.vault_allowed():
        return await _list(records, namespace)
    copied = {copy.name for copy in await _list(records, namespace, must=False)}
    found = []
    for change in await everywhere(records):
        own = change.deletions_in(namespace)
        if change.spec.guard.namespace == namespace:
            found.append(change)
        elif own or change.name in copied:
            found.append(change.with_deletions(own))
    return found


async def ever_of(records: Records, target: Target) -> list[GuardChange]:
    """Of a guard, its changes. Of anything else, those after which it was deleted."""
    found = []
    for change in await (ever_in(records, target.home) if target.home else everywhere(records)):
        own = [deletion for deletion in change.status.deletions if target.names(deletion.object)]
        if target.names(change.spec.guard):
            found.append(change)
        elif own:
            found.append(change.with_deletions(own))
    return found


def active_since(changes: list[GuardChange], start: datetime | None) -> list[GuardChange]:
    return [change for change in changes if not start or _last_activity(change) >= start]


def _last_activity(change: GuardChange) -> datetime:
    return max([change.spec.at, *(deletion.at for deletion in change.status.deletions)])


def show(changes: Sequence[GuardChange], records: Sequence[Record]) -> None:
    by_uid = {record.spec.target.uid: record for record in records}
    for index, change in enumerate(changes):
        if index:
            say()
        say(f"{stamp(change.spec.at)} {messages.who_changed(change)}", "bold")
        for weakening in change.spec.weakenings:
            say(f"  - {weakening.message}")
        if change.spec.why_unknown:
            say(f"  It is not known who did, because {change.spec.why_unknown}.")
        _show_deletions(change, by_uid)


def _show_deletions(change: GuardChange, records: dict[str, Record]) -> None:
    status, until = change.status, stamp(change.spec.until)
    is_over = change.spec.until <= utc_now()
    if status.deletions:
        say(f"  Deleted afterwards ({'until' if is_over else 'so far; followed until'} {until}):")
    elif not status.more_deletions:
        say(f"  No deletion is on record {'until' if is_over else 'so far; followed until'} {until}.")
    header = ["NAMESPACE", "WHEN", "OBJECT", "DELETED BY", "SAVED"]
    rows = [
        [
            deletion.object.namespace or "-",
            stamp(deletion.at),
            objects.spell_ref(deletion.object),
            deletion.by or UNKNOWN.username,
            words.remains(records[deletion.object.uid]) if deletion.object.uid in records else "-",
        ]
        for deletion in status.deletions
    ]
    first = 1 if change.spec.guard.namespace else 0
    if rows:
        table(header[first:], [row[first:] for row in rows], "  ")
    if status.more_deletions:
        say(
            f"  Under this guard, {words.count(status.more_deletions, 'more deletion')} did not fit the list."
        )
    if status.unfollowed:
        say(f"  There was no room to follow {words.count(status.unfollowed, 'object')} of this guard.")
