"""`purge`: erases what was saved of an object, a namespace or the whole cluster."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace
from datetime import datetime

from deletionguard.api.action import ActionType, verb_of
from deletionguard.api.record import Record
from deletionguard.api.resources import ACTION, NAMESPACE, RECORD, Obj, Resource
from deletionguard.api.storage import spell_size
from deletionguard.cache import messages
from deletionguard.cache.times import utc_now
from deletionguard.kube.client import Client
from deletionguard.plugin import actions, objects, words
from deletionguard.plugin.actions import ActionBuilder, CheckedAction, Submitted
from deletionguard.plugin.errors import Code, Problem
from deletionguard.plugin.objects import Target
from deletionguard.plugin.records import Records, happened_at
from deletionguard.plugin.terminal import confirm, note, warn
from deletionguard.plugin.waiting import Waiter
from deletionguard.saves.purge import reaches, why_admin_may_not

_NOTHING = "nothing of it is saved any more"


@dataclass(frozen=True)
class Purge:
    """One run of the command."""

    records: Records
    saved_before: datetime | None
    reason: str | None
    waiter: Waiter
    yes: bool

    async def of_target(self, target: Target, uid: str | None) -> Obj:
        """Erases the saves of one object or namespace. A namespace's admin erases those that they may."""
        known = await self.records.ever_in(target.home)
        reached = [each for each in known if reaches(each, target.resource.group_kind, target.name, uid)]
        if not reached:
            raise await self.records.missing(
                f"there is no record of {target.located}{f' with uid {uid}' if uid else ''}"
            )
        self._refuse_if_saving(reached)
        kind, chosen = await _within_rights(self.records.client, target, self._chosen(reached))
        if not chosen:
            message = "nothing that old is saved of it" if self.saved_before else _NOTHING
            return {**target.summary(), "phase": "Succeeded", "message": message}
        builder = ActionBuilder(self.records.client, kind, self.reason)
        if kind == "Purge" and not self.saved_before:
            [action] = await self._erase(chosen, [await builder.build(target, uid=uid, records=chosen)])
            if not action.succeeded:
                raise Problem(action.message)
            return action.summary()
        done = await self._erase(chosen, [await _for_record(builder, record) for record in chosen])
        return {**target.summary(), **_result(done, chosen)}

    async def of_cluster(self) -> Obj:
        """Erases every save that this cluster made, with one action for each namespace where it can."""
        known = await self.records.everywhere()
        chosen = self._chosen(known)
        imported = [record for record in chosen if record.status.imported]
        chosen = [record for record in chosen if not record.status.imported]
        if foreign := sorted({record.spec.target.home for record in imported}):
            warn(
                f"{words.count(len(imported), 'save')} of another cluster in {messages.some(foreign)} "
                "will stay, since that cluster may need the disks. To erase one, name it"
            )
        checked = await self._actions_by_namespace(chosen, foreign)
        result = _result(await self._erase(chosen, checked) if chosen else [], chosen)
        self._refuse_if_saving(known)
        return result

    async def _actions_by_namespace(self, chosen: list[Record], foreign: list[str]) -> list[CheckedAction]:
        builder, checked = ActionBuilder(self.records.client, "Purge", self.reason), []
        by_home: defaultdict[str, list[Record]] = defaultdict(list)
        for record in chosen:
            by_home[record.spec.target.home].append(record)
        for home, own in by_home.items():
            if home and home not in foreign and not self.saved_before:
                checked.append(await builder.build(Target(NAMESPACE, None, home), uid=None, records=own))
            else:
                checked += [await _for_record(builder, record) for record in own]
        return checked

    def _chosen(self, records: Sequence[Record]) -> list[Record]:
        saved = (each for each in records if each.is_released and _holds_anything(each))
        return [each for each in saved if not self.saved_before or happened_at(each) <= self.saved_before]

    def _refuse_if_saving(self, records: Sequence[Record]) -> None:
        saving = [
            str(each.subject)
            for each in records
            if each.status.phase in ("Saving", "Checkpoint") and not each.is_released
        ]
        if saving and not self.saved_before:
            raise Problem(
                f"{messages.some(saving)} is still being saved: purge when that has ended", Code.WAITING
            )

    async def _erase(self, chosen: Sequence[Record], checked: Sequence[CheckedAction]) -> list[Submitted]:
        client, several = self.records.client, len({record.spec.target.home for record in chosen}) > 1
        note("This erases:")
        for record in chosen:
            note(f"  {_describe(record, with_namespace=several)}")
        confirm("It cannot be undone. Erase?", self.yes)
        unfinished = {
            where: await actions.unfinished_in(client, where) for where in {c.namespace for c in checked}
        }
        done = [await actions.submit(client, action, unfinished[action.namespace]) for action in checked]
        await actions.follow(client, done, self.waiter)
        return done


def _holds_anything(record: Record) -> bool:
    return record.holds_data or bool(record.status.manifest or record.status.secrets)


def _subject(record: Record) -> Target:
    subject = record.subject
    return Target(Resource(subject.api_version, subject.kind, ""), subject.namespace, subject.name)


def _describe(record: Record, *, with_namespace: bool) -> str:
    what = words.saved(record) or (["data"] if record.holds_data else [])
    what += ["manifest"] if record.status.manifest else []
    what += [f"Secret {name}" for name in record.status.secrets or ()]
    what += [spell_size(record.size_bytes)] if record.size_bytes else []
    where = f" in {record.subject.namespace}" if with_namespace and record.subject.namespace else ""
    how = "checkpoint taken" if record.is_checkpoint else "deleted"
    return f"{_subject(record)}{where}, {how} {words.ago(happened_at(record))}: {', '.join(what)}"


async def _for_record(builder: ActionBuilder, record: Record) -> CheckedAction:
    """Builds an action that reaches this save and no other, whatever is saved meanwhile."""
    target = Target(RECORD, record.spec.target.home or None, record.name)
    return replace(await builder.build(target, uid=None, records=[record]), target=_subject(record))


async def _within_rights(
    client: Client, target: Target, chosen: list[Record]
) -> tuple[ActionType, list[Record]]:
    """Leaves a namespace's admin, who may not purge everything, with the saves that they may."""
    home = target.home
    if not chosen or not home or await client.can(verb_of("Purge"), ACTION, home):
        return "Purge", chosen
    if not await client.can(verb_of("PurgeBin"), ACTION, home):
        return "Purge", chosen  # It is refused, with the verb that is missing.
    namespace = await objects.if_allowed(client.get(NAMESPACE, None, home, metadata_only=True))
    allowed = []
    for record in chosen:
        why = why_admin_may_not(record, utc_now())
        if namespace and objects.uid_of(namespace) != record.spec.namespace_uid:
            why = f"it was saved from an earlier namespace called {home}"
        if why:
            warn(f"{objects.spell_ref(record.subject)} stays, because {why}")
        else:
            allowed.append(record)
    if not allowed:
        raise Problem(f"for that you need the verb `purge` on deletionactions in {home}", Code.FORBIDDEN)
    return "PurgeBin", allowed


def _result(done: Sequence[Submitted], chosen: Sequence[Record]) -> Obj:
    for action in done:
        (note if action.succeeded else warn)(f"{action.target.located}: {action.message}")
    if failed := [action.target.located for action in done if not action.succeeded]:
        raise Problem(f"not purged: {messages.some(failed)}")
    return {
        "phase": "Succeeded",
        "message": f"purged {words.count(len(chosen), 'save')}",
        "items": [action.summary() for action in done],
    }
