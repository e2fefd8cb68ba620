"""Holds records in little memory. Most only wait for their expiry, and those are kept compressed."""

from collections import OrderedDict
from collections.abc import Iterator, Mapping

from deletionguard.api.record import Record
from deletionguard.cache.packing import Packer

_IDLE_AT_HAND = 200  # As models, they take about 30 kB each; compressed, under 1 kB.


class RecordCache(Mapping[str, Record]):
    """By their targets' UIDs. To look at all of them, use `ClusterState.summaries`: unpacking takes time."""

    def __init__(self, idle_at_hand: int = _IDLE_AT_HAND) -> None:
        self._idle_at_hand = idle_at_hand
        self._packer = Packer()
        self._all: dict[str, Record | bytes] = {}
        self._idle: OrderedDict[str, Record] = OrderedDict()  # Unpacked; the longest unused first.

    def __getitem__(self, uid: str) -> Record:
        kept = self._all[uid]
        if isinstance(kept, bytes):
            kept = Record.model_validate_json(self._packer.unpack(kept))
            self.put(kept)
        elif uid in self._idle:
            self._idle.move_to_end(uid)
        return kept

    def __contains__(self, uid: object) -> bool:
        return uid in self._all

    def __iter__(self) -> Iterator[str]:
        return iter(self._all)

    def __len__(self) -> int:
        return len(self._all)

    def put(self, record: Record) -> None:
        uid = record.spec.target.uid
        self._all[uid] = record
        self._idle.pop(uid, None)
        if _is_idle(record):
            self._idle[uid] = record
        if len(self._idle) > self._idle_at_hand:
            oldest_uid, oldest = self._idle.popitem(last=False)
            self._all[oldest_uid] = self._packer.pack(oldest.model_dump_json().encode())

    def remove(self, uid: str) -> None:
        del self._all[uid]
        self._idle.pop(uid, None)


class RecordsByName(Mapping[str, Record]):
    def __init__(self, cache: RecordCache) -> None:
        self._cache = cache
        self.uids: dict[str, str] = {}

    def __getitem__(self, name: str) -> Record:
        return self._cache[self.uids[name]]

    def __contains__(self, name: object) -> bool:
        return name in self.uids

    def __iter__(self) -> Iterator[str]:
        return iter(self.uids)

    def __len__(self) -> int:
        return len(self.uids)


def _is_idle(record: Record) -> bool:
    return not record.is_open and not any(restore.active for restore in record.status.restores)
