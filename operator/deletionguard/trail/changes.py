"""Looks after each GuardChange: lists what is deleted after it, keeps its copies, and removes it at last."""

import asyncio
import contextlib
import time
from collections import defaultdict
from collections.abc import Callable, Iterable
from datetime import datetime

import structlog

from deletionguard.api import names
from deletionguard.api.change import GuardChange
from deletionguard.api.resources import GUARD_CHANGE, Obj, Resource
from deletionguard.cache.access import ClusterAccess
from deletionguard.cache.kinds import in_any_version
from deletionguard.cache.objects import ApiObject
from deletionguard.cache.watched import WatchedObject
from deletionguard.kube.client import ApiError, ignoring
from deletionguard.kube.informer import Cache
from deletionguard.trail import deletions
from deletionguard.trail.admissions import DeleteJournal, DeleteStore
from deletionguard.trail.edits import WRITE_ENDS_WITHIN
from deletionguard.trail.followed import FollowedObjects, FollowedStore

log = structlog.get_logger()
MOST_IN_A_NAMESPACE = 500
_GATHER_FOR = 0.2
_LOOK_AGAIN_AFTER = 2.0
_TIDY_EVERY = 60.0


class ChangeController:
    """It has a task of its own, since no deletion waits for it."""

    def __init__(
        self,
        cluster: ClusterAccess,
        announce: Callable[[GuardChange], None],
        on_following_ended: Callable[[], None],
    ) -> None:
        self._cluster = cluster
        self._announce = announce
        self._on_following_ended = on_following_ended
        self._due: set[str] = set()
        self._has_work = asyncio.Event()
        self._stored = Cache(cluster.client, GUARD_CHANGE, self._change_changed)
        self._deletes = DeleteStore(self._delete_admitted)
        self._followed = cluster.state.index(FollowedStore)

    async def create(self, change: GuardChange) -> None:
        self._stored.put(await self._cluster.client.ensure(GUARD_CHANGE, _as_object(change, names.VAULT)))

    def object_changed(self, uid: str, present: WatchedObject | None) -> None:
        if present is None or present.deleted_at:
            self._wake_followers(uid)

    def _wake_followers(self, uid: str) -> None:
        self._wake(name for name, followed in self._followed.by_name.items() if uid in followed.objects)

    def _wake(self, changes: Iterable[str]) -> None:
        self._due.update(changes)
        if self._due:
            self._has_work.set()

    def _change_changed(self, stored: Obj) -> None:
        self._wake([stored["metadata"]["name"]])

    def _delete_admitted(self, _: str, old: DeleteJournal | None, new: DeleteJournal | None) -> None:
        """Looks for the deleted object. For a kind that is no longer watched, this is the only sign."""
        if journal := new or old:
            uid = journal.uid
            self._wake_followers(uid)
            asyncio.get_running_loop().call_later(_LOOK_AGAIN_AFTER, self._wake_followers, uid)

    async def run(self, also_tidy: Callable[[], None]) -> None:
        async with asyncio.TaskGroup() as group:
            for informer in (self._stored.informer, self._deletes.informer(self._cluster.client)):
                group.create_task(informer.run())
            group.create_task(_every(_TIDY_EVERY, also_tidy))
            await self._stored.informer.listed.wait()
            while True:
                await self._tidy()
                with contextlib.suppress(TimeoutError):
                    await self._work_until(time.monotonic() + _TIDY_EVERY)

    async def _work_until(self, end: float) -> None:
        while (seconds_left := end - time.monotonic()) > 0:
            async with asyncio.timeout(seconds_left):
                await self._has_work.wait()
            await asyncio.sleep(_GATHER_FOR)
            if not await self._reconcile_due():
                await asyncio.sleep(_LOOK_AGAIN_AFTER)

    async def _reconcile_due(self) -> bool:
        """Returns whether all went well."""
        due, self._due, failed = self._due, set(), []
        self._has_work.clear()
        for name in sorted(due):
            try:
                await self._reconcile(name)
            except Exception as error:  # One change's failure must not stop the others, nor the leader.
                failed.append(name)
                if not (isinstance(error, ApiError) and error.is_conflict):
                    trace = None if isinstance(error, ApiError) else error
                    log.warning("will try again", work=name, error=str(error), exc_info=trace)
        self._wake(failed)
        return not failed

    async def _reconcile(self, name: str) -> None:
        now, stored = self._cluster.clock(), self._stored.get(names.VAULT, name)
        followed = self._followed.by_name.get(name)
        if stored:
            change = GuardChange.parse(stored)
            if followed:
                change = await self._list_deletions(stored, change, followed, now)
            self._announce(change)
            if followed:
                await self._write_copies(change, followed)
        if followed:
            # A list without its change is just being written, unless it stays so.
            await self._stop_following(
                name, followed.until if stored else followed.until + WRITE_ENDS_WITHIN, now
            )

    async def _stop_following(self, name: str, at: datetime, now: datetime) -> None:
        seconds_left = (at - now).total_seconds()
        if seconds_left <= 0:
            await self._followed.delete(self._cluster.client, name)
            self._on_following_ended()
        elif seconds_left < 2 * _TIDY_EVERY:
            asyncio.get_running_loop().call_later(seconds_left, self._wake, [name])

    async def _list_deletions(
        self, stored: Obj, change: GuardChange, followed: FollowedObjects, now: datetime
    ) -> GuardChange:
        listed = {deletion.object.uid for deletion in change.status.deletions}
        alive = set().union(*[await self._alive(kind, followed) for kind in followed.kinds])
        gone = followed.objects.keys() - alive - listed
        if not gone:
            return change
        # Read after the objects were seen to be gone, so that their DELETEs are there.
        await self._deletes.refresh(self._cluster.client)
        deletes = {journal.uid: journal.deletes for journal in self._deletes.by_name.values()}
        records = self._cluster.state.records
        found = [
            deletions.deletion_of(followed.ref(uid), deletes.get(uid, ()), records.get(uid), now)
            for uid in gone
        ]
        revised = deletions.with_deletions(change, found)
        if revised != change:
            await self._write(revised, names.VAULT, stored)
        return revised

    async def _alive(self, kind: Resource, followed: FollowedObjects) -> set[str]:
        """The UIDs of this kind's objects that are not Terminating."""
        namespace = followed.guard[0] if followed.guard[0] and kind.namespaced else None
        if not self._cluster.view.gap_in(kind.group_kind):
            known = filter(None, map(self._cluster.state.graph.by_uid.get, followed.objects))
            return {obj.uid for obj in known if obj.is_a(kind) and not obj.deleted_at}
        return {
            obj.uid for obj in map(ApiObject, await self._list(kind, namespace)) if not obj.is_terminating
        }

    async def _list(self, kind: Resource, namespace: str | None) -> list[Obj]:
        client = self._cluster.client
        with ignoring(404):
            return await client.list(kind, namespace, metadata_only=True)
        served = await in_any_version(client, *kind.group_kind)
        if served is None and self._cluster.state.graph.crd(kind.qualified) is None:
            return []
        return await client.list(served or kind, namespace, metadata_only=True)

    async def _write_copies(self, change: GuardChange, followed: FollowedObjects) -> None:
        """A namespace that was deleted and created again may be someone else's, and gets none."""
        for namespace, uid in followed.namespaces.items():
            home = self._cluster.state.graph.namespace(namespace)
            if not home or home.uid != uid or home.deleted_at or namespace == names.VAULT:
                continue
            copy, stored = deletions.copy_for(change, namespace), self._stored.get(namespace, change.name)
            try:
                if stored is None or GuardChange.parse(stored) != copy:
                    await self._write(copy, namespace, stored)
            except ApiError as error:
                if error.lacks_right or error.status not in (403, 404):  # Else it is going, or has a quota.
                    raise

    async def _write(self, change: GuardChange, namespace: str, stored: Obj | None) -> None:
        client, obj = self._cluster.client, _as_object(change, namespace)
        if stored:
            obj["metadata"]["resourceVersion"] = stored["metadata"]["resourceVersion"]
        self._stored.put(await (client.replace if stored else client.create)(GUARD_CHANGE, obj))

    async def _tidy(self) -> None:
        now = self._cluster.clock()
        old_journals = self._old_journals(now)
        self._wake(self._followed.by_name)
        try:
            if await self._reconcile_due():  # Every DELETE that went through is now on the trail.
                for name, version in old_journals.items():
                    await self._deletes.delete(self._cluster.client, name, version)
            await self._remove_old_changes(now)
        except ApiError as error:
            log.warning("will try again", work="tidying the trail", error=str(error))

    def _old_journals(self, now: datetime) -> dict[str, str]:
        """Returns the versions, by name, of those that are unreadable or have no recent DELETE."""
        recent = {
            name
            for name, journal in self._deletes.by_name.items()
            if any(now - delete.at <= WRITE_ENDS_WITHIN for delete in journal.deletes)
        }
        return {name: each.version for name, each in self._deletes.versions.items() if name not in recent}

    async def _remove_old_changes(self, now: datetime) -> None:
        by_namespace: dict[str | None, list[GuardChange]] = defaultdict(list)
        for (namespace, _), stored in self._stored.objects.items():
            if namespace == names.VAULT:
                with contextlib.suppress(ValueError):  # A newer release wrote it.
                    change = GuardChange.parse(stored)
                    by_namespace[change.spec.guard.namespace].append(change)
        old, keep_for = set(), self._cluster.settings.keep()
        for changes in by_namespace.values():
            old |= {change.name for change in changes if change.spec.until + keep_for <= now}
            old |= {change.name for change in deletions.surplus(changes, MOST_IN_A_NAMESPACE)}
        for namespace, name in list(self._stored.objects):
            is_orphan = not self._stored.get(names.VAULT, name)
            if name in old or is_orphan:
                await self._cluster.client.delete(GUARD_CHANGE, namespace, name)


async def _every(seconds: float, do: Callable[[], None]) -> None:
    while True:
        await asyncio.sleep(seconds)
        do()


def _as_object(change: GuardChange, namespace: str) -> Obj:
    role = "record" if namespace == names.VAULT else "copy"
    meta = {"namespace": namespace, "name": change.name, "labels": {names.ROLE_LABEL: role}}
    return {"metadata": meta, "spec": change.spec.dump(), "status": change.status.dump()}
