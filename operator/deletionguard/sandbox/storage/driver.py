"""The storage itself. A volume is a directory, and a snapshot is a copy of one.

A class's parameters make it misbehave: see `Faults`. Every call can be repeated.
"""

import asyncio
import shutil
import time
import uuid
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from deletionguard.api.resources import Obj
from deletionguard.sandbox.control import Refused
from deletionguard.sandbox.layout import SNAPSHOT_SUFFIX


@dataclass(frozen=True)
class Faults:
    delay: float = 0.0  # Until a volume is made, or a snapshot is ready.
    error: str = ""  # Creation fails with this.
    delete_error: str = ""
    dies_with_volume: bool = False
    refuse_delete_with_snapshots: bool = False

    @classmethod
    def of(cls, storage_or_snapshot_class: Obj | None) -> Self:
        given = (storage_or_snapshot_class or {}).get("parameters") or {}
        try:
            delay = float(given.get("delaySeconds", 0))
        except ValueError:
            return cls(error=f"delaySeconds is {given['delaySeconds']!r}, which is not a number")
        return cls(
            delay,
            given.get("error", ""),
            given.get("deleteError", ""),
            given.get("diesWithVolume") == "true",
            given.get("refuseDeleteWithSnapshots") == "true",
        )


@dataclass(frozen=True)
class Snapshot:
    handle: str
    volume: str
    size: int
    taken_at: float
    dies_with_volume: bool


class Driver:
    def __init__(self, root: Path) -> None:
        self._root = root
        self._sizes: dict[str, int] = {}
        self._snapshots: dict[str, Snapshot] = {}

    async def create_volume(self, name: str, size: int, source: str | None, faults: Faults) -> str:
        if faults.error:
            raise Refused(faults.error)
        handle = _handle(name)
        if handle not in self._sizes:
            if source is None:
                (self._root / handle).mkdir(exist_ok=True)
            else:
                await _copy(self._place(self.snapshot(source).handle), self._root / handle)
            self._sizes[handle] = size
        return handle

    def delete_volume(self, handle: str, faults: Faults) -> None:
        snapshots = [each for each in self._snapshots.values() if each.volume == handle]
        if faults.delete_error:
            raise Refused(faults.delete_error)
        if snapshots and faults.refuse_delete_with_snapshots:
            raise Refused(f"volume {handle} still has snapshots")
        for snapshot in snapshots:
            if snapshot.dies_with_volume:
                self.delete_snapshot(snapshot.handle, Faults())
        if self._sizes.pop(handle, None) is not None:
            shutil.rmtree(self._root / handle, ignore_errors=True)

    async def create_snapshot(self, name: str, volume: str, faults: Faults) -> Snapshot:
        handle = _handle(name)
        if handle not in self._snapshots:
            if faults.error:
                raise Refused(faults.error)
            if (size := self._sizes.get(volume)) is None:
                raise Refused(f"volume {volume} does not exist")
            await _copy(self._root / volume, self._place(handle))
            self._snapshots[handle] = Snapshot(handle, volume, size, time.time(), faults.dies_with_volume)
        return self._snapshots[handle]

    def snapshot(self, handle: str) -> Snapshot:
        if handle not in self._snapshots:
            raise Refused(f"snapshot {handle} does not exist")
        return self._snapshots[handle]

    def delete_snapshot(self, handle: str, faults: Faults) -> None:
        if faults.delete_error:
            raise Refused(faults.delete_error)
        if self._snapshots.pop(handle, None):
            shutil.rmtree(self._place(handle), ignore_errors=True)

    def _place(self, handle: str) -> Path:
        return self._root / f"{handle}{SNAPSHOT_SUFFIX}"


def _handle(name: str) -> str:
    """Unlike the object's name, as with a real driver, so that mixing them up shows."""
    return str(uuid.uuid5(uuid.NAMESPACE_OID, name))


async def _copy(source: Path, target: Path) -> None:
    try:
        await asyncio.to_thread(shutil.copytree, source, target, symlinks=True)
    except OSError as error:
        shutil.rmtree(target, ignore_errors=True)
        raise Refused(f"cannot copy {source.name}: {error}") from error
