"""Stores what the webhooks saw, for the leader to match with what then happened. Any replica may write."""

from collections.abc import Callable
from typing import TypeVar

from pydantic import Field

from deletionguard.api import names
from deletionguard.api.base import Model
from deletionguard.api.resources import CONFIG_MAP
from deletionguard.cache import documents
from deletionguard.cache.access import ClusterAccess
from deletionguard.cache.stored_spec import GuardKey
from deletionguard.kube.client import ApiError
from deletionguard.trail.deletions import AdmittedDelete
from deletionguard.trail.edits import MOST_WRITES, AdmittedWrite, EditJournal, GuardRevision, journal_name

M = TypeVar("M", bound=Model)
_TRIES = 5


class DeleteJournal(Model):
    """The recent DELETEs of one followed object."""

    uid: str
    deletes: list[AdmittedDelete] = Field(default_factory=list)


def new_journal(cluster: ClusterAccess, key: GuardKey) -> EditJournal:
    in_force = GuardRevision.in_force(cluster.state.stored_specs.get(key))
    return EditJournal(guard=key, settled=in_force, settled_at=cluster.clock())


async def note_write(cluster: ClusterAccess, key: GuardKey, write: AdmittedWrite) -> None:
    def add(journal: EditJournal) -> None:
        journal.writes = [*journal.writes, write][-MOST_WRITES:]

    await _update(cluster, journal_name(key), names.EDITS_ROLE, new_journal(cluster, key), add)


async def note_delete(cluster: ClusterAccess, uid: str, delete: AdmittedDelete) -> None:
    def add(journal: DeleteJournal) -> None:
        others = [earlier for earlier in journal.deletes if earlier.by != delete.by]
        journal.deletes = [*others, delete][-MOST_WRITES:]

    await _update(
        cluster, f"deletes-{names.digest(uid, length=24)}", names.DELETES_ROLE, DeleteJournal(uid=uid), add
    )


async def _update(
    cluster: ClusterAccess, name: str, role: str, empty: M, change: Callable[[M], None]
) -> None:
    for tries_left in reversed(range(_TRIES)):
        stored = await cluster.client.get(CONFIG_MAP, names.VAULT, name)
        journal = documents.read(stored, type(empty)) if stored else empty.model_copy(deep=True)
        change(journal)
        try:
            await documents.write(cluster.client, name, role, journal, documents.version_of(stored))
        except ApiError as error:
            if error.status not in (404, 409) or not tries_left:
                raise
        else:
            return
