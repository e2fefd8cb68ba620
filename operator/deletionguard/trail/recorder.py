"""Puts a guard's edits on the trail, before its stored spec is revised and its finalizers are removed."""

from collections import Counter
from collections.abc import Awaitable, Callable
from datetime import datetime

import structlog

from deletionguard.api import names
from deletionguard.api.change import ChangeSpec, GuardChange
from deletionguard.api.guard import GuardSpec
from deletionguard.api.record import Ref
from deletionguard.api.resources import Obj
from deletionguard.cache.access import ClusterAccess
from deletionguard.cache.objects import ApiObject
from deletionguard.cache.store import M, ModelStore
from deletionguard.cache.stored_spec import GuardKey, StoredSpec
from deletionguard.kube.client import ApiError
from deletionguard.trail import admissions, deletions, edits
from deletionguard.trail.admissions import EditStore
from deletionguard.trail.changes import ChangeController
from deletionguard.trail.edits import WRITE_ENDS_WITHIN, EditJournal, GuardRevision, StoredEdit
from deletionguard.trail.followed import FollowedObjects, FollowedStore

log = structlog.get_logger()
_TRIES = 6


class EditRecorder:
    def __init__(
        self,
        cluster: ClusterAccess,
        changes: ChangeController,
        revisit: Callable[[GuardKey], None],
        register_webhooks: Callable[[], Awaitable[None]],
    ) -> None:
        self._cluster = cluster
        self._changes = changes
        self._revisit = revisit
        self._register_webhooks = register_webhooks
        self._failures: Counter[GuardKey] = Counter()
        self.journals = EditStore(lambda _, old, new: self._revisit_guard_of(new or old))

    def _revisit_guard_of(self, journal: EditJournal | None) -> None:
        if journal:
            self._revisit(GuardKey(*journal.guard))

    def revisit_journals(self) -> None:
        """Queues each journal's guard, so that the journal is removed in the end."""
        for journal in self.journals.by_name.values():
            self._revisit_guard_of(journal)

    async def record(self, key: GuardKey, guard: Obj | None, read_at: datetime) -> None:
        """A trail that cannot be written delays an edit by a second or two, and never stops it."""
        try:
            await self._record(key, guard, read_at)
        except (ApiError, ValueError) as error:
            self._failures[key] += 1
            may_pass = isinstance(error, ApiError) and (error.is_passing or error.is_conflict)
            if may_pass and self._failures[key] < _TRIES:
                raise
            log.error("cannot write the trail", guard=key.label, namespace=key.namespace, error=str(error))
        del self._failures[key]

    async def _record(self, key: GuardKey, guard: Obj | None, read_at: datetime) -> None:
        client, name = self._cluster.client, edits.journal_name(key)
        present = GuardRevision.of(guard) if guard else None
        stored_spec = self._cluster.state.stored_specs.get(key)
        is_in_force = self._cluster.is_exempt(key) or _is_in_force(present, stored_spec)
        if (is_in_force or stored_spec is None) and name not in self.journals.versions:
            return
        journal, version = await self._open_journal(key, name)
        is_terminating = guard is not None and ApiObject(guard).is_terminating
        found, settled = edits.settle(journal, present, read_at, is_terminating=is_terminating)
        for edit in found:
            if self._belongs_on_trail(key, edit):
                await self._store(key, edit, journal, read_at)
        if version is None:
            return
        if settled != journal:
            await self.journals.write(client, name, settled, version)
        elif is_in_force and not journal.writes and read_at - journal.settled_at > WRITE_ENDS_WITHIN:
            await self.journals.delete(client, name, version)

    async def _open_journal(self, key: GuardKey, name: str) -> tuple[EditJournal, str | None]:
        """Reads or creates the journal. Returns it with its version, which is None if it cannot be stored."""
        new = admissions.new_journal(self._cluster, key)
        if not await self.journals.read(self._cluster.client, name):
            await self._create(self.journals, name, new)
        return self.journals.by_name.get(name, new), self.journals.version(name)

    async def _create(self, store: ModelStore[M], name: str, content: M) -> bool:
        """Returns False if the vault takes no more ConfigMaps. The change goes on the trail all the same."""
        try:
            await store.write(self._cluster.client, name, content, None)
        except ApiError as error:
            if error.is_passing or error.is_conflict:
                raise
            log.error("the trail will be incomplete", config_map=name, error=str(error))
            return False
        return True

    def _belongs_on_trail(self, key: GuardKey, edit: StoredEdit) -> bool:
        """A new guard weakens a deleted one of the same name only while that still holds something."""
        if self._cluster.is_exempt(key):  # It holds nothing, so no edit weakens it.
            return False
        replaces_nothing = edit.before.gone and not self._cluster.state.graph.carriers[key]
        return not replaces_nothing and not _is_of_drill(key, edit.before.spec)

    async def _store(self, key: GuardKey, edit: StoredEdit, journal: EditJournal, now: datetime) -> None:
        """Its name follows from the edit, so doing this again after a crash adds nothing."""
        result = edit.after
        occasion = result.uid or journal.settled_at.isoformat(), str(result.generation), edit.type
        name = f"change-{names.slug(key.name, 40)}-{names.digest(*key, *occasion, length=16)}"
        at = max((write.at for write in edit.writes), default=now)
        followed = await self._follow(
            name, key, at, now + self._cluster.settings.keep(edit.before.spec.linger_for)
        )
        spec = ChangeSpec(
            guard=Ref.of(key.resource, *key, result.uid),
            type=edit.type,
            weakenings=edit.weakenings,
            by=edit.author,
            why_unknown=edit.why_unknown,
            at=at,
            until=followed.until,
        )
        change = GuardChange(name=name, spec=spec)
        change.status.unfollowed = followed.unfollowed
        await self._changes.create(change)

    async def _follow(self, name: str, key: GuardKey, since: datetime, until: datetime) -> FollowedObjects:
        store = self._cluster.state.index(FollowedStore)
        if name in store.by_name:
            return store.by_name[name]
        followed = deletions.to_follow(self._cluster.state, key, since, until)
        if not await self._create(store, name, followed):
            return followed.model_copy(update={"unfollowed": followed.unfollowed + len(followed.objects)})
        if followed.objects:
            await self._register_webhooks()  # Before the finalizers go, so that no DELETE is missed.
        return followed


def _is_in_force(present: GuardRevision | None, stored_spec: StoredSpec | None) -> bool:
    return (stored_spec.spec if stored_spec else None) == (present.spec if present else None)


def _is_of_drill(key: GuardKey, spec: GuardSpec) -> bool:
    named = (key.name, *(target.name or "" for target in spec.targets))
    return all(name.startswith(names.FULL_DRILL_PREFIX) for name in named)
