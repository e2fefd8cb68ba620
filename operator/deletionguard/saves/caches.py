"""Offers all of the leader's caches as the one place in which an observation looks things up."""

from dataclasses import dataclass

from deletionguard.api.resources import (
    CLAIM,
    SNAPSHOT_CLASS,
    SNAPSHOT_CONTENT,
    STORAGE_CLASS,
    VOLUME,
    Obj,
    Resource,
)
from deletionguard.cache.state import ClusterState
from deletionguard.cache.view import ClusterView
from deletionguard.saves.observe import JobReport
from deletionguard.saves.snapshot_jobs import SnapshotJobs
from deletionguard.saves.steps import Address
from deletionguard.saves.storage_watch import StorageWatch


@dataclass(frozen=True)
class LeaderCaches:
    view: ClusterView
    storage: StorageWatch
    snapshot_jobs: SnapshotJobs

    @property
    def state(self) -> ClusterState:
        return self.view.state

    @property
    def watches_volumes(self) -> bool:
        return not self.view.gap_in(VOLUME.group_kind)

    def has_shown_volumes_until(self, version: str) -> bool:
        return self.view.has_passed(VOLUME.group_kind, version)

    def get(self, address: Address) -> Obj | None:
        resource, namespace, name = address
        if resource in self.storage.caches:
            return self.storage.caches[resource].get((namespace, name))
        if resource == SNAPSHOT_CLASS:
            return self.view.snapshot_class(name)
        watched = self.state.graph.get(resource.group_kind, namespace, name)
        return watched.unpacked() if watched else None

    def put(self, resource: Resource, answer: Obj) -> None:
        """Takes the answer to a request, so that the next pass does not act on what was there before."""
        if resource in self.storage.caches:
            self.storage.caches[resource].put_ahead_of_watch(answer)
        elif resource in (CLAIM, VOLUME):
            self.view.put_ahead_of_watch(resource, answer)

    def contents_of(self, record: str) -> list[Address]:
        keys = self.storage.caches[SNAPSHOT_CONTENT].by_record[record]
        return [Address(SNAPSHOT_CONTENT, *key) for key in sorted(keys)]

    def storage_classes(self) -> list[Address]:
        return [Address(STORAGE_CLASS, *key) for key in sorted(self.storage.caches[STORAGE_CLASS].keys())]

    @property
    def job_refusal(self) -> str | None:
        return self.snapshot_jobs.refusal

    def is_ordered(self, snapshot: str) -> bool:
        return self.snapshot_jobs.is_ordered(snapshot)

    def job_report(self, snapshot: str) -> JobReport | None:
        return self.snapshot_jobs.report(snapshot)
