"""Decides what is said of a wait on the object, on its workloads and on its namespace.

Events do that, and are repeated before they expire. But `kubectl describe` shows none for a Namespace, and a
Terminating namespace takes none. There an annotation does it, for as long as the wait lasts.
"""

import textwrap
from collections.abc import Iterator
from datetime import datetime
from typing import NamedTuple

from deletionguard.api.record import Record, Ref
from deletionguard.api.resources import CLAIM, NAMESPACE, POD, REPLICA_SET, VOLUME
from deletionguard.cache import messages
from deletionguard.cache.index import Index
from deletionguard.cache.state import ClusterState, RecordIndex
from deletionguard.cache.watched import WatchedObject

DELETION, RESTORE, SAVE = "DeletionWaiting", "RestoreWaiting", "WaitingForSave"
_SHOWN = 3
# `kubectl describe` cuts an annotation's longer lines short.
_LINES = textwrap.TextWrapper(130, break_long_words=False, break_on_hyphens=False)


class Wait(NamedTuple):
    subject: Ref
    reason: str  # Of its Events.
    message: str  # What is awaited, whether the data is safe, and what to do.
    since: datetime
    is_private: bool = False  # It may quote a team's Job or check, and other teams can read a Namespace.


class WaitingRecords(RecordIndex):
    """Holds the UIDs of the targets of the records that wait for something, by the namespace of the wait."""

    def __init__(self) -> None:
        self.by_namespace: Index[str, str] = Index()

    def set(self, record: Record, present: bool) -> None:
        for namespace in namespaces_of(record):
            self.by_namespace.set(namespace, record.spec.target.uid, present)


def namespaces_of(record: Record) -> set[str]:
    """Returns the namespaces in which the record makes something wait. The cluster's is the empty one."""
    target_waits = record.status.phase in ("Pending", "Saving") or record.owes_workload
    of_target = {record.spec.target.home} if target_waits else set()
    return of_target | {it.namespace for it in record.status.restores if it.state == "Running"}


def waits_of(state: ClusterState, record: Record) -> Iterator[Wait]:
    """Yields the record's deletion and its restores, where they wait for something."""
    status, target = record.status, record.spec.target
    subject = state.graph.by_uid.get(target.uid)
    is_being_kept = any(restore.active for restore in status.restores)
    if subject and status.phase in ("Pending", "Saving") and not is_being_kept:
        is_private = not all(map(messages.is_of_the_save, messages.blockers(record)))
        since = subject.deleted_at or record.spec.request.at
        yield Wait(target, DELETION, messages.deletion_waits(record), since, is_private)
    if record.owes_workload and status.released_at:
        yield Wait(target, RESTORE, messages.workload_waits(record), status.released_at)
    for restore in status.restores:
        home = state.graph.namespace(restore.namespace)
        if restore.state == "Running" and restore.message and home and home.uid == restore.namespace_uid:
            claim = state.graph.claim(restore.namespace, restore.name)
            ref = claim.ref if claim else Ref.of(CLAIM, restore.namespace, restore.name, "")
            yield Wait(ref, RESTORE, messages.restore_waits(restore), restore.at)


def workloads_to_tell(state: ClusterState, wait: Wait) -> list[WatchedObject]:
    """Returns what owns or mounts a waiting claim, even one that does not exist yet."""
    ref = wait.subject
    if ref.group_kind != CLAIM.group_kind:
        return []
    claim = state.graph.by_uid.get(ref.uid) or WatchedObject.of(CLAIM, {"metadata": ref.dump()})
    workloads = state.graph.workloads_of(claim)
    return [it for it in workloads if it.namespace and it.resource not in (POD, REPLICA_SET, VOLUME)]


def about(wait: Wait) -> str:
    """Words a wait for another object than its own."""
    return f"{wait.subject}: {wait.message}"


def annotations_for(namespace: WatchedObject, waits: list[Wait]) -> dict[str, str]:
    """Returns the annotation that each object should carry, by its UID."""
    lines = [_for_namespace(namespace, wait) for wait in waits[:_SHOWN]]
    if len(waits) > _SHOWN:
        lines.append(
            f"{len(waits) - _SHOWN} more wait. To see all: kubectl deletionguard status -n {namespace.name}"
        )
    wanted = {wait.subject.uid: wrapped(wait.message) for wait in waits if namespace.deleted_at}
    return wanted | ({namespace.uid: "\n".join(map(wrapped, lines))} if lines else {})


def _for_namespace(namespace: WatchedObject, wait: Wait) -> str:
    if not wait.is_private:
        return wait.message if wait.subject.group_kind == NAMESPACE.group_kind else about(wait)
    status = messages.command("status", wait.subject)
    return (
        f"{wait.subject}: Its deletion waits for its guard, and nothing of it is lost. To see why: {status}"
    )


def wrapped(message: str) -> str:
    """Breaks a message into lines, and keeps each command on a line of its own."""
    parts = messages.one_line(message, 2000).replace(": kubectl ", ":\nkubectl ").splitlines()
    return "\n".join(line for part in parts for line in _LINES.wrap(part))
