"""Finds the records that have saved a claim with a database's labels."""

from deletionguard.api.record import Record
from deletionguard.cache.index import Index
from deletionguard.cache.state import RecordIndex
from deletionguard.databases.operators import Database, database_of


class DatabaseIndex(RecordIndex):
    def __init__(self) -> None:
        self.uids: Index[Database, str] = Index()  # Those of the records' targets.

    def set(self, record: Record, present: bool) -> None:
        target, status = record.spec.target, record.status
        for copy in filter(None, (status.volume, *status.snapshots)):
            if database := database_of(target.home, copy.claim.labels):
                self.uids.set(database, target.uid, present)
