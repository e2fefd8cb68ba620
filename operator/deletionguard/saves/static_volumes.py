"""Lists the saved volumes that a chart or a repository may create again, under the policy Delete."""

import re

from deletionguard.api.record import Record
from deletionguard.cache.index import Index
from deletionguard.cache.state import RecordIndex

_PROVISIONED = re.compile(r".+-[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}")  # A prefix, and a claim's UID.


def saved_name(record: Record | None) -> str | None:
    """Returns the name of the record's retained volume, unless a provisioner has made that name up."""
    volume = record.status.volume if record else None
    return volume.name if volume and volume.available and not _PROVISIONED.fullmatch(volume.name) else None


class StaticVolumeIndex(RecordIndex):
    def __init__(self) -> None:
        self.records: Index[str, str] = Index()  # By the volume's name.

    def set(self, record: Record, present: bool) -> None:
        if name := saved_name(record):
            self.records.set(name, record.name, present)
