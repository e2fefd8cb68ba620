"""Keeps a replica's `ClusterState` current: the core kinds always, others while a stored spec lists them."""

import asyncio
import sys
from collections.abc import Iterable
from dataclasses import replace
from functools import partial

import structlog

from deletionguard.api import names
from deletionguard.api.record import Record
from deletionguard.api.resources import (
    CLAIM,
    CRD,
    DEPLOYERS,
    NAMESPACE,
    OWN_KINDS,
    RECORD,
    SNAPSHOT_CLASS,
    GroupKind,
    Obj,
    Resource,
    is_built_in,
)
from deletionguard.cache.kinds import in_any_version
from deletionguard.cache.spec_store import SpecStore
from deletionguard.cache.state import ClusterState
from deletionguard.cache.stored_spec import GuardKey, StoredSpec
from deletionguard.cache.times import utc_now
from deletionguard.cache.vault_cache import VaultCache
from deletionguard.cache.watched import ALWAYS_WATCHED, WatchedObject
from deletionguard.kube.client import ApiError, Client
from deletionguard.kube.informer import Cache, Informer, Key, is_older, key_of

log = structlog.get_logger()
_STALE_AFTER = 10.0


class Listener:
    """Told of each change, after it is made."""

    def object_changed(self, old: WatchedObject | None, new: WatchedObject | None) -> None: ...
    def stored_spec_changed(self, key: GuardKey, old: StoredSpec | None, new: StoredSpec | None) -> None: ...
    def record_changed(self, old: Record | None, new: Record | None) -> None: ...
    def abilities_changed(self) -> None:
        """A snapshot class changed, or a watch began or ceased to work."""


class ClusterView:
    def __init__(
        self,
        client: Client,
        operator_namespace: str,
        indexes: Iterable[type] = (),
        *,
        crossplane: bool = False,
    ) -> None:
        """Takes the capabilities' own indexes too, and keeps them current."""
        self._reads_custom_kinds = crossplane  # How Crossplane's objects belong together is in their specs.
        self.state = ClusterState(operator_namespace)
        self.listener = Listener()
        self.specs = SpecStore(self._stored_spec_changed)
        self._client = client
        self._watches: dict[GroupKind, Informer] = {
            kind: self._informer(resource) for kind, resource in ALWAYS_WATCHED.items()
        }
        self._kinds_changed = asyncio.Event()
        self._classes = Cache(client, SNAPSHOT_CLASS, lambda _: self.listener.abilities_changed())
        self._records = records = Informer(
            client, RECORD, self.put_record, self.drop_record, self._known_records, names.VAULT
        )
        own: list[object] = [self.state.index(kind) for kind in indexes]
        caches = (self.specs, *(index for index in own if isinstance(index, VaultCache)))
        self._essential = [*self._watches.values(), records, *(cache.informer(client) for cache in caches)]

    async def run(self) -> None:
        async with asyncio.TaskGroup() as group:
            for informer in (*self._essential, self._classes.informer):
                group.create_task(informer.run())
            group.create_task(self._follow_stored_specs(group))

    def snapshot_classes(self) -> list[Obj]:
        return [] if _absent(self._classes.informer) else list(self._classes.objects.values())

    def snapshot_class(self, name: str) -> Obj | None:
        return self._classes.get("", name)

    def resource(self, kind: GroupKind) -> Resource | None:
        return self._watches[kind].resource if kind in self._watches else None

    def gap(self) -> str | None:
        """Why the view of the kinds that are always needed is not complete."""
        for informer in self._essential:
            if why := _gap(informer):
                return why
        return None if _absent(self._classes.informer) else _gap(self._classes.informer)

    def outdated_crd(self) -> str | None:
        """Under an older CRD, the API server would silently drop fields of what we write."""
        for resource in OWN_KINDS:
            crd = self.state.graph.crd(resource.qualified)
            installed = crd.labels.get(names.FORMAT, "1") if crd else ""
            if crd and installed.isdecimal() and int(installed) < names.CURRENT_FORMAT:
                return (
                    f"the CRD {crd.name} is of an older release; upgrade the chart deletionguard-crds first"
                )
        return None

    def gap_in(self, kind: GroupKind) -> str | None:
        return (
            _gap(self._watches[kind]) if kind in self._watches else f"{kind[1]} objects are not watched yet"
        )

    def has_passed(self, kind: GroupKind, version: str) -> bool:
        return self._watches[kind].has_passed(version)

    def loading(self) -> bool:
        """Whether some kind has had neither its first listing nor a refusal."""
        waiting = (watch for watch in self._watches.values() if not watch.listed.is_set() and not watch.error)
        return self._kinds_changed.is_set() or any(waiting)

    def dead_watch(self, seconds: float) -> str | None:
        """Names a kind that is always needed, and whose watch has been failing for that long."""
        return next((_failure(watch) for watch in self._essential if watch.failing_for() > seconds), None)

    def put_object(self, resource: Resource, obj: Obj) -> None:
        old = self.state.graph.get(resource.group_kind, *key_of(obj))
        if not old or is_older(old.version, obj["metadata"]["resourceVersion"]):
            watched = WatchedObject.of(resource, obj)
            self.state.graph.put(watched)
            if old and old.uid != watched.uid:
                self.state.note_gone(old, utc_now())
            if watched.is_a(CLAIM):
                self.state.note_claim(watched)
            self.listener.object_changed(old, watched)
            if not old:
                self._notice_gitops_crd(watched)

    def put_ahead_of_watch(self, resource: Resource, obj: Obj) -> None:
        """Takes the answer to a request. If that was overtaken by the deletion, no event would remove it."""
        if self._watches[resource.group_kind].note_answer(obj):
            self.put_object(resource, obj)

    def _notice_gitops_crd(self, obj: WatchedObject) -> None:
        if obj.is_a(CRD) and any(obj.name == app.qualified for app in DEPLOYERS.values()):
            self._kinds_changed.set()

    def set_finalizers(self, watched: WatchedObject, meta: Obj) -> None:
        """Takes the answer to a patch that changed nothing else, without waiting for the watch."""
        if self.state.graph.by_uid.get(watched.uid) is watched:
            finalizers = tuple(map(sys.intern, meta.get("finalizers") or ()))
            patched = replace(watched, version=meta["resourceVersion"], finalizers=finalizers)
            self.state.graph.put(patched)
            self.listener.object_changed(watched, patched)

    def _drop_object(self, kind: GroupKind, key: Key) -> None:
        if old := self.state.graph.drop(kind, *key):
            self.state.note_gone(old, utc_now())
            self.listener.object_changed(old, None)
            self._notice_gitops_crd(old)

    def _stored_spec_changed(self, _: str, old: StoredSpec | None, new: StoredSpec | None) -> None:
        either = new or old
        if either is None:
            return
        self.state.set_stored_spec(either.key, new)
        if (old and old.watched_kinds) != (new and new.watched_kinds):
            self._kinds_changed.set()
        self.listener.stored_spec_changed(either.key, old, new)

    def put_record(self, obj: Obj) -> None:
        # A late answer is taken too: the next write to that record finds that it has gone.
        self._records.note_answer(obj)
        name = obj["metadata"]["name"]
        known = self.state.summaries.get(self.state.records_by_name.uids.get(name, ""))
        if known and not is_older(known.version, obj["metadata"]["resourceVersion"]):
            return
        old = self.state.records_by_name.get(name)
        try:
            record = Record.parse(obj)
        except (ValueError, KeyError) as error:
            log.error("a record is unreadable", record=name, error=str(error))
            self.state.set_record(name, None)  # What we knew of it before is out of date.
            self.state.unreadable_records.add(name)
            return
        self.state.unreadable_records.discard(name)
        self.state.set_record(name, record)
        if record.status.external and record.holds_data and not self.resource(record.spec.target.group_kind):
            self._kinds_changed.set()
        self.listener.record_changed(old, record)

    def drop_record(self, key: Key) -> None:
        self.state.unreadable_records.discard(key[1])
        if old := self.state.records_by_name.get(key[1]):
            self.state.set_record(key[1], None)
            self.listener.record_changed(old, None)

    def _known_records(self) -> set[Key]:
        return {(names.VAULT, name) for name in (*self.state.records_by_name, *self.state.unreadable_records)}

    def _informer(self, resource: Resource) -> Informer:
        kind = resource.group_kind
        is_read = kind in (*ALWAYS_WATCHED, *DEPLOYERS) or (
            self._reads_custom_kinds and not is_built_in(kind[0])
        )
        return Informer(
            self._client,
            resource,
            partial(self.put_object, resource),
            partial(self._drop_object, kind),
            lambda: {(watched.namespace, watched.name) for watched in self.state.graph.of_kind(kind)},
            metadata_only=not is_read or resource in (NAMESPACE, CRD),
            on_state=lambda: self.listener.abilities_changed(),
        )

    async def _follow_stored_specs(self, group: asyncio.TaskGroup) -> None:
        tasks: dict[GroupKind, asyncio.Task[None]] = {}
        while await self._kinds_changed.wait():
            self._kinds_changed.clear()
            listed = [kind for spec in self.state.stored_specs.values() for kind in spec.watched_kinds]
            listed += [*self.state.installed_gitops_kinds(), *self.state.kinds_with_unfinished_work()]
            wanted = {kind.group_kind: kind for kind in listed if kind.group_kind not in ALWAYS_WATCHED}
            for kind in tasks.keys() - wanted.keys():
                tasks.pop(kind).cancel()
                self._empty(self._watches.pop(kind))
            for kind in wanted.keys() - tasks.keys():
                self._watches[kind] = self._informer(wanted[kind])
                tasks[kind] = group.create_task(self._follow(kind))

    async def _follow(self, kind: GroupKind) -> None:
        """A version that is no longer served gives way to one that is; a kind with none has no objects."""
        while True:
            informer = self._watches[kind]
            missing = await informer.run(until_missing=True)
            try:
                other = await in_any_version(self._client, *kind)
            except ApiError:
                other = informer.resource
            if other is None and not self.state.graph.crd(informer.resource.qualified):
                self._empty(informer)
                informer.found_empty()
            elif other and other != informer.resource:
                self._watches[kind] = self._informer(other)
            else:
                informer.report(missing)  # Its CRD is there, so its objects may be too.
            await asyncio.sleep(1)

    @staticmethod
    def _empty(informer: Informer) -> None:
        for key in informer.known():
            informer.drop(key)


def _absent(informer: Informer) -> bool:
    return informer.error is not None and informer.error.status == 404


def _failure(informer: Informer) -> str:
    return f"cannot watch {informer.resource.qualified}: {informer.error}"


def _gap(informer: Informer) -> str | None:
    if informer.error and (not informer.listed.is_set() or informer.failing_for() > _STALE_AFTER):
        return _failure(informer)
    return None if informer.listed.is_set() else f"still listing {informer.resource.qualified}"
