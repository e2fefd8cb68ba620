"""Keeps a copy of each record in its object's namespace, for its owners to read. Nothing reads it back."""

import asyncio
import contextlib
from typing import NamedTuple
from weakref import WeakValueDictionary

from deletionguard.api import names
from deletionguard.api.record import Record
from deletionguard.api.resources import CLAIM, RECORD, Obj
from deletionguard.cache.access import ClusterAccess
from deletionguard.cache.objects import ApiObject
from deletionguard.cache.records import as_object
from deletionguard.cache.work import CopyWork, WorkScheduler
from deletionguard.kube.client import ApiError
from deletionguard.kube.informer import Informer, Key, is_older
from deletionguard.saves.catalog import inherits

_OF_VERSION = "deletionguard.io/copy-of-version"


class _KnownCopy(NamedTuple):
    namespace: str
    version: str
    of_version: str  # The record's.


class CopyController:
    def __init__(self, cluster: ClusterAccess, scheduler: WorkScheduler) -> None:
        self._cluster = cluster
        self._scheduler = scheduler
        self._known: dict[str, _KnownCopy] = {}
        self._turns: WeakValueDictionary[str, asyncio.Lock] = WeakValueDictionary()
        self.informer = Informer(
            cluster.client,
            RECORD,
            self._put,
            self._drop,
            lambda: {(copy.namespace, name) for name, copy in self._known.items()},
            labels=f"{names.ROLE_LABEL}=copy",
            metadata_only=True,
        )

    def _put(self, raw: Obj) -> None:
        copy = ApiObject(raw)
        version, old = copy.metadata["resourceVersion"], self._known.get(copy.name)
        if not old or is_older(old.version, version):
            self._known[copy.name] = _KnownCopy(
                copy.namespace, version, copy.annotations.get(_OF_VERSION, "")
            )
            self._scheduler.later(CopyWork(copy.namespace, copy.name))

    def _drop(self, key: Key) -> None:
        _, name = key
        if self._known.pop(name, None):
            self._scheduler.later(CopyWork(*key))

    async def reconcile(self, name: str) -> None:
        """One at a time for each record, or the write of an older version could make a newer one fail."""
        await self.informer.listed.wait()  # A new leader starts its other work without that listing.
        async with self._turns.setdefault(name, asyncio.Lock()):
            await self._bring_up_to_date(name)

    async def _bring_up_to_date(self, name: str) -> None:
        is_foreign = self._is_foreign(name)
        if self._is_current(name) and not is_foreign:
            return
        record, known = self._cluster.state.records_by_name.get(name), self._known.get(name)
        if record is None or is_foreign:
            if known:
                await self._cluster.client.delete(RECORD, known.namespace, name)
            return
        home = self._cluster.state.graph.namespace(record.spec.target.home)
        if not home or home.name == names.VAULT:
            return
        if known or not home.deleted_at:
            await self._write(record, home.name, known)

    async def write_before_it_goes(self, uid: str) -> None:
        """Whoever sees a claim go may run `restore` next, and must not find only an older save."""
        state = self._cluster.state
        claim = state.graph.by_uid.get(uid)
        if claim and claim.deleted_at and claim.is_a(CLAIM) and claim.held and state.is_released(claim):
            with contextlib.suppress(ApiError):  # No deletion waits for it, and it is queued anyway.
                await self.reconcile(claim.record_name)

    def _is_foreign(self, name: str) -> bool:
        """Says whether its namespace has been created again, and does not inherit the record now."""
        state = self._cluster.state
        summary = state.summaries.get(state.records_by_name.uids.get(name, ""))
        home = state.graph.namespace(summary.home) if summary else None
        if summary is None or home is None or home.uid == summary.namespace_uid:
            return False
        return not inherits(state, state.records_by_name[name])

    def _is_current(self, name: str) -> bool:
        state, known = self._cluster.state, self._known.get(name)
        summary = state.summaries.get(state.records_by_name.uids.get(name, ""))
        return known is not None and summary is not None and known.of_version == summary.version

    async def _write(self, record: Record, namespace: str, known: _KnownCopy | None) -> None:
        client = self._cluster.client
        copy = as_object(record, namespace, "copy")
        copy["status"].get("volume", {}).pop("manifest", None)
        copy["metadata"]["annotations"] = {_OF_VERSION: record.version}
        if known:
            copy["metadata"]["resourceVersion"] = known.version
        try:
            stored = await (client.replace if known else client.create)(RECORD, copy)
            if self.informer.note_answer(stored):
                self._put(stored)
        except ApiError as error:
            if error.lacks_right or error.status not in (403, 404):  # Else its namespace is going.
                raise
