"""Stores what the webhooks saw, for the leader to match with what then happened. Any replica may write."""

from pydantic import Field

from deletionguard.api import names
from deletionguard.api.base import Model
from deletionguard.cache.access import ClusterAccess
from deletionguard.cache.store import ModelStore, StoredRole
from deletionguard.cache.stored_spec import GuardKey
from deletionguard.trail.deletions import AdmittedDelete
from deletionguard.trail.edits import MOST_WRITES, AdmittedWrite, EditJournal, GuardRevision, journal_name


class DeleteJournal(Model):
    """The recent DELETEs of one followed object."""

    uid: str
    deletes: list[AdmittedDelete] = Field(default_factory=list)


class EditStore(ModelStore[EditJournal]):
    role = StoredRole.EDITS
    model = EditJournal


class DeleteStore(ModelStore[DeleteJournal]):
    role = StoredRole.DELETES
    model = DeleteJournal


def new_journal(cluster: ClusterAccess, key: GuardKey) -> EditJournal:
    in_force = GuardRevision.in_force(cluster.state.stored_specs.get(key))
    return EditJournal(guard=key, settled=in_force, settled_at=cluster.clock())


async def note_write(cluster: ClusterAccess, key: GuardKey, write: AdmittedWrite) -> None:
    def add(journal: EditJournal) -> EditJournal:
        return journal.model_copy(update={"writes": [*journal.writes, write][-MOST_WRITES:]})

    await EditStore().update(cluster.client, journal_name(key), new_journal(cluster, key), add)


async def note_delete(cluster: ClusterAccess, uid: str, delete: AdmittedDelete) -> None:
    def add(journal: DeleteJournal) -> DeleteJournal:
        others = [earlier for earlier in journal.deletes if earlier.by != delete.by]
        return journal.model_copy(update={"deletes": [*others, delete][-MOST_WRITES:]})

    name = f"deletes-{names.digest(uid, length=24)}"
    await DeleteStore().update(cluster.client, name, DeleteJournal(uid=uid), add)
