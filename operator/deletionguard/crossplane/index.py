"""Finds the records of external resources that are still in the operator's care."""

from deletionguard.api.record import Record
from deletionguard.cache.index import Index
from deletionguard.cache.state import ClusterState, RecordIndex
from deletionguard.crossplane.origins import Identity, identity_of


class ExternalIndex(RecordIndex):
    """Each index holds the UIDs of records' targets."""

    def __init__(self) -> None:
        self.by_identity: Index[Identity, str] = Index()
        self.by_external_name: Index[str, str] = Index()

    def set(self, record: Record, present: bool) -> None:
        target, saved = record.spec.target, record.status.external
        if saved and saved.is_kept:
            self.by_identity.set(identity_of(target, saved.origin), target.uid, present)
            self.by_external_name.set(saved.name, target.uid, present)


def saves_of(state: ClusterState, identity: Identity) -> list[Record]:
    """Lists the saves of what had this identity, the newest first."""
    records = (state.records[uid] for uid in state.index(ExternalIndex).by_identity[identity])
    return sorted(records, key=lambda record: (record.spec.last_attempt.at, record.name), reverse=True)


def saves_named(state: ClusterState, external_name: str) -> list[Record]:
    return [state.records[uid] for uid in sorted(state.index(ExternalIndex).by_external_name[external_name])]
