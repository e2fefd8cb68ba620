"""Everything that a decision may reach for, in one value."""

from dataclasses import dataclass, field
from datetime import UTC, datetime

from deletionguard.cluster.evaluator import Evaluator
from deletionguard.cluster.kinds import Kinds
from deletionguard.cluster.pace import Pace
from deletionguard.cluster.records import Records
from deletionguard.cluster.settings import Settings
from deletionguard.cluster.view import View
from deletionguard.decide.world import World
from deletionguard.kube.client import Client


@dataclass(frozen=True)
class Cluster:
    client: Client  # The leader's is fenced: it writes only while the Lease is held.
    settings: Settings
    view: View
    kinds: Kinds
    evaluator: Evaluator
    pace: Pace = field(default_factory=Pace)

    @property
    def world(self) -> World:
        return self.view.world

    @property
    def records(self) -> Records:
        return Records(self.client, self.view)


def clock() -> datetime:
    return datetime.now(UTC)
