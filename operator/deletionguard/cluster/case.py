"""One record being worked on."""

from dataclasses import dataclass
from datetime import datetime

from deletionguard.api.record import Record
from deletionguard.cluster.access import Cluster
from deletionguard.kube.client import Client


@dataclass
class Case:
    cluster: Cluster
    record: Record  # A draft: changes count once they are saved.
    now: datetime
    again: float | None = None

    @property
    def client(self) -> Client:
        return self.cluster.client

    async def save(self) -> None:
        await self.cluster.records.save(self.record)

    def note(self, reason: str, message: str) -> None:
        self.record.note(self.now, reason, message)

    def look_again(self, when: float | datetime) -> None:
        """After so many seconds, or at that time, unless something else comes first."""
        seconds = max(0.01, (when - self.now).total_seconds()) if isinstance(when, datetime) else when
        self.again = seconds if self.again is None else min(self.again, seconds)
