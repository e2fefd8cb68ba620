"""The scratch guard of `drill --full`, through which the real operator saves and restores a scratch claim."""

from collections.abc import Sequence

from deletionguard.api import names
from deletionguard.api.action import ActionType, RestoreOptions
from deletionguard.api.base import stamp
from deletionguard.api.record import Record
from deletionguard.api.resources import ACTION, CLAIM, GUARD, Obj
from deletionguard.kube.client import Client
from deletionguard.plugin import actions, objects
from deletionguard.plugin.drill_steps import CannotVerify, MissingSource, StepWaiter
from deletionguard.plugin.errors import Problem
from deletionguard.plugin.objects import Target
from deletionguard.plugin.records import Records
from deletionguard.plugin.scratch import REMOVAL_SECONDS, Scratch, attempt
from deletionguard.plugin.terminal import note
from deletionguard.plugin.waiting import Waiter

KEEP_FOR = "1h"  # So that the operator erases the save, should the drill be killed or lack the right.
_ANSWER_SECONDS, _RETAINING_SECONDS = 60, 15


class GuardedScratch(Scratch):
    prefix = names.FULL_DRILL_PREFIX

    def __init__(self, client: Client, namespace: str) -> None:
        super().__init__(client, namespace)
        self.guard, self.claim = self.reserve(GUARD), self.reserve(CLAIM)
        self._guard_uid: str | None = None
        self._restore: actions.Submitted | None = None

    async def create_guarded_claim(self, spec: Obj, gates: Sequence[Obj]) -> None:
        stored_spec = {
            "targets": [{"apiVersion": CLAIM.api_version, "kind": CLAIM.kind, "name": self.claim.name}],
            "gates": list(gates),
            "keepFor": KEEP_FOR,
            "lingerFor": "0s",
            "keepJobs": "Never",
        }
        await self.create(GUARD, {"spec": stored_spec}, self.guard)
        self._guard_uid = objects.uid_of(await self.read(self.guard))
        await self._await_guard()
        trial = await self.client.create(CLAIM, self.manifest(self.claim, {"spec": spec}), dry_run=True)
        if others := [each for each in objects.guards_on(trial) if each != self.guard.name]:
            raise CannotVerify(f"guard {others[0]} would hold the scratch claim too, so none was made")
        await self.create(CLAIM, {"spec": spec}, self.claim)

    async def _await_guard(self) -> None:
        async for _ in Waiter(_ANSWER_SECONDS).until("the operator to answer", "Is it running?"):
            conditions = (await self.read(self.guard)).get("status", {}).get("conditions", ())
            ready: Obj = next((each for each in conditions if each["type"] == "Ready"), {})
            if ready.get("status") == "True":
                return
            if ready.get("status") == "False":
                raise Problem(f"a guard with these gates is not Ready: {ready['message']}")

    async def delete_and_save(self, waiter: Waiter) -> Record:
        async for _ in waiter.until("the operator to protect the scratch claim"):
            if self.guard.name in objects.guards_on(await self.read(self.claim)):
                break
        waiter.report(str(self.claim), "deleting it")
        await self.client.delete(CLAIM, self.namespace, self.claim.name)
        async for _ in waiter.until("the operator to save the scratch claim"):
            if (record := await self.record()) is None:
                continue
            for gate in record.status.gates:
                if gate.state == "Failed":
                    raise Problem(f"gate {gate.name} failed: {gate.message}")
            if record.status.phase == "Deleted":
                return record
            waiting = (gate.message for gate in record.status.gates if not gate.cleared)
            waiter.report(str(self.claim), next(waiting, ""))
        raise AssertionError("a wait ends only by raising")

    async def record(self) -> Record | None:
        return await Records(self.client).get(self.claim, self.claim_uids[self.claim.name])

    async def start_restore(self, waiter: Waiter) -> Target:
        """Has the operator restore the claim under a new name. Returns when that claim exists."""
        restored, source = self.reserve(CLAIM), MissingSource()
        self._restore = await self._act("Restore", self.claim, RestoreOptions(name=restored.name))
        async for _ in waiter.until("the operator to restore the scratch claim"):
            await actions.follow(self.client, [self._restore], waiter, only_start=True)
            if self._restore.finished and not self._restore.succeeded:
                raise Problem(f"the restore failed: {self._restore.message}")
            if await restored.get(self.client):
                break
            source.check(self._restore.message)
        return restored

    async def finish_restore(self, waiter: Waiter) -> None:
        assert self._restore
        await actions.follow(self.client, [self._restore], waiter)
        if not self._restore.succeeded:
            raise Problem(f"the restore failed: {self._restore.message}")

    async def _act(
        self, kind: ActionType, claim: Target, restore: RestoreOptions | None = None
    ) -> actions.Submitted:
        """The scratch guard owns the action, so that both go together."""
        uid = self.claim_uids[claim.name]
        checked = await actions.ActionBuilder(self.client, kind, "A drill").build(
            claim, uid=uid, restore=restore
        )
        checked.manifest["metadata"]["ownerReferences"] = [GUARD.reference(self.guard.name, self._guard_uid)]
        return await actions.submit(self.client, checked)

    async def clean_up(self) -> None:
        if self._guard_uid:
            await attempt(self._stop_operator_work(), "the operator may still be at work for the drill")
        await self.remove_each(each for each in self.targets if each != self.guard)
        await attempt(self._purge(), "what was saved of the drill's claim is still there")
        self.targets = [self.guard]
        await super().clean_up()

    async def _stop_operator_work(self) -> None:
        claim = await self.claim.get(self.client)
        if claim and objects.is_terminating(claim):
            await self._cut_save_short()
        await self.client.patch(GUARD, self.namespace, self.guard.name, {"spec": {"mode": "Disabled"}})
        if self._restore and not self._restore.finished:  # It would make its claim again.
            cancel = await self._act("Cancel", self.claim)
            await actions.follow(self.client, [cancel], StepWaiter(REMOVAL_SECONDS))

    async def _cut_save_short(self) -> None:
        """Under a Disabled guard, a volume that is half-way to the vault would stay for 30 days."""
        gates = [{"name": "park", "retainVolume": {}}]
        await self.client.patch(GUARD, self.namespace, self.guard.name, {"spec": {"gates": gates}})
        async for waited in Waiter().until("the scratch claim to go"):
            if waited > _RETAINING_SECONDS or await self.claim.get(self.client) is None:
                return

    async def _purge(self) -> None:
        """A restored claim can have a save too, if it was given the only copy."""
        if not self.claim_uids:
            return
        if not await self.client.can("purge", ACTION, self.namespace):
            record = await self.record()
            if record and record.status.expires_at:
                note(f"You may not purge, so the drill's save stays until {stamp(record.status.expires_at)}.")
            return
        claims = [Target(CLAIM, self.namespace, name) for name in self.claim_uids]
        purges = [await self._act("Purge", claim) for claim in claims]
        await actions.follow(self.client, purges, StepWaiter(REMOVAL_SECONDS))
        for purge in (each for each in purges if not each.succeeded):  # Usually: nothing of it was saved.
            record = await Records(self.client).get(purge.target, self.claim_uids[purge.target.name])
            if record and record.holds_data:
                raise Problem(purge.message)
