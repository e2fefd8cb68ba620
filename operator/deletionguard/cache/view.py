"""Keeps a replica's `ClusterState` current: the core kinds always, other kinds while some terms list them."""

import asyncio
import sys
from collections import deque
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import structlog

from deletionguard.api import names
from deletionguard.api.record import Record
from deletionguard.api.resources import (
    ACTION,
    CLUSTER_GUARD,
    CONFIG_MAP,
    CRD,
    DEPLOYERS,
    GUARD,
    NAMESPACE,
    RECORD,
    SECRET,
    SNAPSHOT_CLASS,
    GroupKind,
    Obj,
    Resource,
)
from deletionguard.brake.ledger import BrakeLedger
from deletionguard.cache import documents
from deletionguard.cache.kinds import in_any_version
from deletionguard.cache.state import ClusterState
from deletionguard.cache.stored_spec import GuardKey, NewerStoredSpec, StoredSpec
from deletionguard.cache.watched import ALWAYS_WATCHED, WatchedObject
from deletionguard.guards.finalizers import installed_gitops_kinds
from deletionguard.kube.client import ApiError, Client
from deletionguard.kube.informer import Cache, Informer, Key, is_older, key_of
from deletionguard.secrets.index import KeptSecret, SecretOrigin
from deletionguard.trail.followed import FollowedObjects

log = structlog.get_logger()
_STALE_AFTER = 10.0


class SpecVersion(NamedTuple):
    """About the ConfigMap that holds a guard's terms."""

    version: str
    is_newer: bool = False  # Than this release can read.


class Listener:
    """Told of each change, after it is made."""

    def object_changed(self, old: WatchedObject | None, new: WatchedObject | None) -> None: ...
    def stored_spec_changed(self, key: GuardKey, old: StoredSpec | None, new: StoredSpec | None) -> None: ...
    def record_changed(self, old: Record | None, new: Record | None) -> None: ...
    def brake_changed(self, old: BrakeLedger | None, new: BrakeLedger | None) -> None: ...
    def kept_secret_changed(self, claim_uid: str) -> None: ...
    def abilities_changed(self) -> None:
        """A snapshot class changed, or a watch began or ceased to work."""


class ClusterView:
    def __init__(self, client: Client, operator_namespace: str) -> None:
        self.state = ClusterState(operator_namespace)
        self.listener = Listener()
        self.spec_versions: dict[str, SpecVersion] = {}  # By ConfigMap name, the unreadable ones too.
        self._client = client
        self._lately_gone: deque[str] = deque(maxlen=1000)  # UIDs.
        self._spec_keys: dict[str, GuardKey] = {}
        self._brake_keys: dict[str, GuardKey] = {}
        self._watches: dict[GroupKind, Informer] = {
            kind: self._informer(resource) for kind, resource in ALWAYS_WATCHED.items()
        }
        self._kinds_changed = asyncio.Event()
        self._classes = Cache(client, SNAPSHOT_CLASS, lambda _: self.listener.abilities_changed())
        self._stored_specs = self._vault_informer(
            CONFIG_MAP, "terms", self.put_stored_spec, self.drop_stored_spec, self._known_stored_specs
        )
        self._records = self._vault_informer(
            RECORD, "", self.put_record, self.drop_record, self._known_records
        )
        kept_secrets = self._vault_informer(
            SECRET, names.KEPT_SECRET_ROLE, self.put_kept_secret, self.drop_kept_secret, self._known_secrets
        )
        kept_secrets.metadata_only = True
        brakes = self._vault_informer(
            CONFIG_MAP, names.BRAKE_ROLE, self.put_brake, self.drop_brake, self._known_brakes
        )
        followed = self._vault_informer(
            CONFIG_MAP, names.FOLLOWED_ROLE, self.put_followed, self.drop_followed, self._known_followed
        )
        self._essential = [
            *self._watches.values(),
            self._stored_specs,
            self._records,
            brakes,
            followed,
            kept_secrets,
        ]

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
        for resource in (GUARD, CLUSTER_GUARD, RECORD, ACTION):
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
                self.state.writers.note_departure(old, self.state.graph)
            self.listener.object_changed(old, watched)
            if not old:
                self._notice_gitops_crd(watched)

    def put_ahead_of_watch(self, resource: Resource, obj: Obj) -> None:
        """Takes the answer to a request. If that was overtaken by the deletion, no event would remove it."""
        if obj["metadata"]["uid"] not in self._lately_gone:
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
            self._lately_gone.append(old.uid)
            self.state.writers.note_departure(old, self.state.graph)
            self.listener.object_changed(old, None)
            self._notice_gitops_crd(old)

    def put_stored_spec(self, obj: Obj) -> None:
        name, version = obj["metadata"]["name"], obj["metadata"]["resourceVersion"]
        if name in self.spec_versions and not is_older(self.spec_versions[name].version, version):
            return
        stored = SpecVersion(version)
        try:
            stored_spec = StoredSpec.from_config_map(obj)
        except ValueError as error:  # Its objects are then held on unknown terms.
            log.error("stored terms are unreadable", config_map=name, error=str(error))
            self.drop_stored_spec((names.VAULT, name))
            stored = stored._replace(is_newer=isinstance(error, NewerStoredSpec))
        else:
            self._spec_keys[name] = stored_spec.key
            self._set_stored_spec(stored_spec.key, stored_spec)
        self.spec_versions[name] = stored

    def drop_stored_spec(self, key: Key) -> None:
        self.spec_versions.pop(key[1], None)
        if guard := self._spec_keys.pop(key[1], None):
            self._set_stored_spec(guard, None)

    def _set_stored_spec(self, key: GuardKey, stored_spec: StoredSpec | None) -> None:
        old = self.state.stored_specs.get(key)
        self.state.set_stored_spec(key, stored_spec)
        if (old and old.watched_kinds) != (stored_spec and stored_spec.watched_kinds):
            self._kinds_changed.set()
        self.listener.stored_spec_changed(key, old, stored_spec)

    def put_record(self, obj: Obj) -> None:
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
        self.listener.record_changed(old, record)

    def drop_record(self, key: Key) -> None:
        self.state.unreadable_records.discard(key[1])
        if old := self.state.records_by_name.get(key[1]):
            self.state.set_record(key[1], None)
            self.listener.record_changed(old, None)

    def put_brake(self, obj: Obj) -> None:
        try:
            ledger = BrakeLedger.from_config_map(obj)
        except ValueError:  # A deletion reads it again before it is admitted, and is then refused.
            log.error("a brake's count is unreadable", config_map=obj["metadata"]["name"])
            self.drop_brake(key_of(obj))
            return
        old = self.state.brakes.get(ledger.key)
        if not old or is_older(old.version or "", ledger.version or ""):
            self._brake_keys[obj["metadata"]["name"]] = ledger.key
            self.state.brakes[ledger.key] = ledger
            self.listener.brake_changed(old, ledger)

    def drop_brake(self, key: Key) -> None:
        guard = self._brake_keys.pop(key[1], None)
        if guard and (old := self.state.brakes.pop(guard, None)):
            self.listener.brake_changed(old, None)

    def _known_brakes(self) -> set[Key]:
        return {(names.VAULT, name) for name in self._brake_keys}

    def put_followed(self, obj: Obj) -> None:
        try:
            self.state.followed[obj["metadata"]["name"]] = documents.read(obj, FollowedObjects)
        except ValueError as error:
            log.error("the trail cannot follow a guard's objects", error=str(error))

    def drop_followed(self, key: Key) -> None:
        self.state.followed.pop(key[1], None)

    def _known_followed(self) -> set[Key]:
        return {(names.VAULT, name) for name in self.state.followed}

    def put_kept_secret(self, obj: Obj) -> None:
        meta = obj["metadata"]
        name, version = meta["name"], meta["resourceVersion"]
        old = self.state.secrets.kept.get(name)
        if old and not is_older(old.version, version):
            return
        try:
            origin = SecretOrigin.model_validate_json(meta["annotations"][names.KEPT_FROM])
        except (ValueError, KeyError):
            log.error("a Secret's copy does not say whose it is, and is left alone", secret=name)
            self.drop_kept_secret((names.VAULT, name))
            return
        self.state.secrets.set_kept(name, KeptSecret(name, version, origin))
        self.listener.kept_secret_changed(origin.claim_uid)

    def drop_kept_secret(self, key: Key) -> None:
        if old := self.state.secrets.kept.get(key[1]):
            self.state.secrets.set_kept(old.name, None)
            self.listener.kept_secret_changed(old.origin.claim_uid)

    def _known_secrets(self) -> set[Key]:
        return {(names.VAULT, name) for name in self.state.secrets.kept}

    def _known_stored_specs(self) -> set[Key]:
        return {(names.VAULT, name) for name in self.spec_versions}

    def _known_records(self) -> set[Key]:
        return {(names.VAULT, name) for name in (*self.state.records_by_name, *self.state.unreadable_records)}

    def _vault_informer(
        self,
        resource: Resource,
        role: str,
        put: Callable[[Obj], None],
        drop: Callable[[Key], None],
        known: Callable[[], set[Key]],
    ) -> Informer:
        return Informer(
            self._client, resource, put, drop, known, names.VAULT, role and f"{names.ROLE_LABEL}={role}"
        )

    def _informer(self, resource: Resource) -> Informer:
        kind = resource.group_kind
        return Informer(
            self._client,
            resource,
            partial(self.put_object, resource),
            partial(self._drop_object, kind),
            lambda: {(watched.namespace, watched.name) for watched in self.state.graph.of_kind(kind)},
            metadata_only=kind not in (*ALWAYS_WATCHED, *DEPLOYERS) or resource in (NAMESPACE, CRD),
            on_state=lambda: self.listener.abilities_changed(),
        )

    async def _follow_stored_specs(self, group: asyncio.TaskGroup) -> None:
        tasks: dict[GroupKind, asyncio.Task[None]] = {}
        while await self._kinds_changed.wait():
            self._kinds_changed.clear()
            listed = [
                resource
                for stored_spec in self.state.stored_specs.values()
                for resource in stored_spec.watched_kinds
            ]
            listed += installed_gitops_kinds(self.state)
            wanted = {
                resource.group_kind: resource
                for resource in listed
                if resource.group_kind not in ALWAYS_WATCHED
            }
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
