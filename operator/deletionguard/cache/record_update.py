"""One record being worked on, and the object that it is about."""

from dataclasses import dataclass
from datetime import datetime

from deletionguard.api.record import Record
from deletionguard.api.resources import Obj
from deletionguard.cache.access import ClusterAccess
from deletionguard.cache.watched import WatchedObject
from deletionguard.kube.client import ApiError, Client, ReadOnlyClient


@dataclass(frozen=True)
class RecordUpdate:
    cluster: ClusterAccess
    record: Record  # A copy: changes count once they are saved.
    now: datetime

    @property
    def client(self) -> Client:
        return self.cluster.client

    async def save(self) -> None:
        await self.cluster.records.save(self.record)

    def note(self, reason: str, message: str) -> None:
        self.record.note(self.now, reason, message)


@dataclass
class LiveObject:
    """The whole of a watched object. It is read when it is first needed, and only once."""

    client: ReadOnlyClient
    watched: WatchedObject
    raw: Obj | None = None

    async def read(self) -> Obj:
        if self.raw is None:
            watched = self.watched
            raw = await self.client.get(watched.resource, watched.namespace, watched.name)
            if not raw or raw["metadata"]["uid"] != watched.uid:
                raise ApiError(409, f"{watched.ref} has gone")
            self.raw = raw
        return self.raw
