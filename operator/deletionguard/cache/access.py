"""Everything that a controller or a webhook may reach for, in one value."""

import asyncio
from collections.abc import Callable
from dataclasses import dataclass, field
from datetime import datetime
from typing import Protocol

from deletionguard.cache.evaluator import Evaluator
from deletionguard.cache.kinds import Kinds
from deletionguard.cache.records import RecordStore
from deletionguard.cache.settings import OperatorConfig
from deletionguard.cache.state import ClusterState
from deletionguard.cache.stored_spec import GuardKey
from deletionguard.cache.times import utc_now
from deletionguard.cache.view import ClusterView
from deletionguard.kube.client import Client, ReadOnlyClient


@dataclass(frozen=True)
class ClusterAccess:
    client: Client  # The leader's is fenced: it writes only while the Lease is held.
    settings: OperatorConfig
    view: ClusterView
    kinds: Kinds
    evaluator: Evaluator
    # A replica's own deletions count one after another, and so conflict only with other replicas'.
    brake_turn: asyncio.Lock = field(default_factory=asyncio.Lock)
    clock: Callable[[], datetime] = utc_now

    @property
    def state(self) -> ClusterState:
        return self.view.state

    @property
    def records(self) -> RecordStore:
        return RecordStore(self.client, self.view)

    def is_exempt(self, guard: GuardKey) -> bool:
        """Whether it is a tenant's guard in one of the chart's exemptNamespaces."""
        namespace = self.state.graph.namespace(guard.namespace)
        labels = namespace.labels if namespace else {}
        return bool(guard.namespace) and self.settings.exempt_namespaces.include(guard.namespace, labels)


class ReadOnlyCluster(Protocol):
    """A `ClusterAccess` as a gate gets it: with nothing that writes, and no clock."""

    @property
    def client(self) -> ReadOnlyClient: ...
    @property
    def settings(self) -> OperatorConfig: ...
    @property
    def state(self) -> ClusterState: ...
    @property
    def view(self) -> ClusterView: ...
    @property
    def kinds(self) -> Kinds: ...
    @property
    def evaluator(self) -> Evaluator: ...
