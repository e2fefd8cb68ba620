"""Creates DeletionActions and follows them to their end."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

from pydantic import ValidationError

from deletionguard.api import names
from deletionguard.api.action import (
    ActionSpec,
    ActionStatus,
    ActionTarget,
    ActionType,
    RestoreOptions,
    ResumeOptions,
    verb_of,
)
from deletionguard.api.base import Person
from deletionguard.api.record import Record
from deletionguard.api.resources import ACTION, NAMESPACE, RECORD, Obj
from deletionguard.kube.client import Client
from deletionguard.kube.informer import Key, key_of
from deletionguard.plugin import objects
from deletionguard.plugin.errors import Code, Problem
from deletionguard.plugin.objects import Target
from deletionguard.plugin.waiting import Waiter

_SLOW_SECONDS = 5
_ABSENT_SECONDS = 60
_GOES_ON = "The action is stored, and the operator will carry it out; run this command again to follow it"


@dataclass(frozen=True)
class CheckedAction:
    """An action that the API server would accept from us."""

    target: Target
    manifest: Obj

    @property
    def namespace(self) -> str:
        return str(self.manifest["metadata"]["namespace"])


class ActionBuilder:
    """Builds actions of one type. What many of them have in common, it asks the API server once."""

    def __init__(self, client: Client, kind: ActionType, reason: str | None = None) -> None:
        self._client = client
        self._kind: ActionType = kind
        self._reason = reason
        self._author: Person | None = None
        self._namespaces: dict[str, Obj | None] = {}
        self._allowed: dict[str, bool] = {}

    async def build(
        self,
        target: Target,
        *,
        uid: str | None,
        records: Sequence[Record] = (),
        restore: RestoreOptions | None = None,
        resume: ResumeOptions | None = None,
    ) -> CheckedAction:
        """Places the action where it reaches `records`, and tries it as a dry run."""
        vault = await self._why_the_vault(target, records)
        where = names.VAULT if vault or not target.home else target.home
        await self._check_verb(where, vault)
        self._author = self._author or await self._client.whoami()
        try:
            aim = ActionTarget(
                api_version=target.resource.api_version,
                kind=target.resource.kind,
                name=target.name,
                namespace=target.namespace if vault else None,
                uid=uid,
            )
            spec = ActionSpec(
                type=self._kind,
                target=aim,
                reason=self._reason,
                restore=restore,
                resume=resume,
                author=self._author,
            )
        except ValidationError as error:
            first = error.errors()[0]
            raise Problem(f"{first['loc'][-1]}: {first['msg']}", Code.USAGE) from None
        prefix = f"{self._kind.lower()}-{names.slug(target.name, 30)}-"
        manifest = {"metadata": {"generateName": prefix, "namespace": where}, "spec": spec.dump()}
        await self._client.create(ACTION, manifest, dry_run=True)
        return CheckedAction(target, manifest)

    async def _check_verb(self, where: str, why_the_vault: str | None) -> None:
        verb = verb_of(self._kind)
        if not await self._is_allowed_in(where):
            because = f"{why_the_vault}, so " if why_the_vault else ""
            raise Problem(
                f"{because}you need the verb `{verb}` on deletionactions in {where}, and lack it",
                Code.FORBIDDEN,
            )

    async def _why_the_vault(self, target: Target, records: Sequence[Record]) -> str | None:
        client, home = self._client, target.home
        if home is None:
            return f"{target} has no namespace"
        if home not in self._namespaces:
            self._namespaces[home] = await objects.if_allowed(client.get(NAMESPACE, None, home))
        namespace = self._namespaces[home]
        if namespace is None:
            return f"namespace {home} has gone" if await client.can("get", NAMESPACE) else None
        if objects.is_terminating(namespace):
            return f"namespace {home} is Terminating"
        for record in records:
            is_of_earlier = record.spec.namespace_uid != objects.uid_of(namespace)
            if is_of_earlier and not await self._relies_on_inheritance(home, record):
                return f"this was saved from an earlier namespace called {home}"
        return None

    async def _relies_on_inheritance(self, home: str, record: Record) -> bool:
        """A namespace that inherits a save has a copy of its record, which goes a little after the trust."""
        if self._kind in ("Purge", "PurgeBin") or await self._is_allowed_in(names.VAULT):
            return False
        return bool(await objects.if_allowed(self._client.get(RECORD, home, record.name)))

    async def _is_allowed_in(self, namespace: str) -> bool:
        if namespace not in self._allowed:
            self._allowed[namespace] = await self._client.can(verb_of(self._kind), ACTION, namespace)
        return self._allowed[namespace]


@dataclass
class Submitted:
    target: Target
    namespace: str
    name: str
    status: ActionStatus | None = None

    @property
    def finished(self) -> bool:
        return self.status is not None and self.status.phase != "Running"

    @property
    def succeeded(self) -> bool:
        return self.status is not None and self.status.phase == "Succeeded"

    @property
    def message(self) -> str:
        return self.status.message if self.status else ""

    def summary(self) -> Obj:
        return {
            **self.target.summary(),
            "action": {"namespace": self.namespace, "name": self.name},
            **(self.status.dump() if self.status else {}),
        }


async def unfinished_in(client: Client, namespace: str) -> list[Obj]:
    listed = await objects.if_allowed(client.list(ACTION, namespace)) or ()
    return [action for action in listed if action.get("status", {}).get("phase", "Running") == "Running"]


async def submit(
    client: Client, checked: CheckedAction, unfinished: Sequence[Obj] | None = None
) -> Submitted:
    """Creates the action, or takes up the very same one if an interrupted run left it unfinished."""
    where, spec = checked.namespace, ActionSpec(**checked.manifest["spec"])
    if unfinished is None:
        unfinished = await unfinished_in(client, where)
    same = (action for action in unfinished if ActionSpec(**action["spec"]) == spec)
    action = next(same, None) or await client.create(ACTION, checked.manifest)
    return Submitted(checked.target, where, action["metadata"]["name"])


async def _refresh(client: Client, actions: Sequence[Submitted]) -> None:
    """With one request for each namespace, if we may list."""
    listed: dict[Key, Obj] = {}
    for namespace, count in Counter(action.namespace for action in actions).items():
        if count > 1:
            there = await objects.if_allowed(client.list(ACTION, namespace)) or ()
            listed |= {key_of(raw): raw for raw in there}
    for action in actions:
        place = action.namespace, action.name
        found = listed.get(place) or await client.get(ACTION, *place)
        if found is None:
            raise Problem(f"the action {action.name} in {action.namespace} was deleted before it ended")
        action.status = ActionStatus.model_validate(found["status"]) if found.get("status") else None


async def follow(
    client: Client,
    actions: Sequence[Submitted],
    waiter: Waiter,
    *,
    only_start: bool = False,
    then: str = _GOES_ON,
) -> None:
    """Waits until the operator has finished them all, or has at least taken them up."""
    async for waited in waiter.until("the operator", then):
        await _refresh(client, [action for action in actions if not action.finished])
        for action in actions:
            if not action.finished:
                waiter.report(str(action.target), action.message)
        if all(action.status if only_start else action.finished for action in actions):
            return
        if waited > _SLOW_SECONDS and not any(action.status for action in actions):
            waiter.report("warning", "the operator has not answered. Only `release` works while it is down")
            if waited > _ABSENT_SECONDS:
                raise Problem(f"the operator does not seem to be running. {then}", Code.WAITING)


async def carry_out(client: Client, checked: CheckedAction, waiter: Waiter) -> Submitted:
    action = await submit(client, checked)
    await follow(client, [action], waiter)
    if not action.succeeded:
        raise Problem(action.message)
    return action
