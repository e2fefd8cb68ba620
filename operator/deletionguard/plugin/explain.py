"""`status OBJECT`: why it is still here or what is left of it, and what to do next."""

from dataclasses import dataclass, field
from typing import NamedTuple

from deletionguard.api import names
from deletionguard.api.record import GateResult, Record
from deletionguard.api.resources import ACTION, CLAIM, DEPLOYERS, NAMESPACE, Obj, is_built_in
from deletionguard.cache import messages
from deletionguard.cache.objects import IN_USE_FINALIZER, VOLUME_IN_USE_FINALIZER, ApiObject
from deletionguard.kube.client import Client
from deletionguard.plugin import objects, operator_health, waits, words
from deletionguard.plugin.objects import Target
from deletionguard.plugin.operator_health import OperatorHealth
from deletionguard.plugin.records import Records
from deletionguard.plugin.terminal import say, table
from deletionguard.plugin.waits import ShownWait
from deletionguard.saves.externals import latest_externals

_KUBERNETES_FINALIZERS = {
    IN_USE_FINALIZER: "Kubernetes removes it when no pod holds the claim",
    VOLUME_IN_USE_FINALIZER: "Kubernetes removes it when no claim is bound to the volume",
    "foregroundDeletion": "Kubernetes removes it when the objects that this one owns have gone",
    "orphan": "Kubernetes removes it when the objects that this one owns have been detached",
    "customresourcecleanup.apiextensions.k8s.io": "Kubernetes removes it when every instance has gone",
    "snapshot.storage.kubernetes.io/pvc-as-source-protection": "a VolumeSnapshot of the claim is not ready",
}


async def other_holds(client: Client, target: Target, live: Obj) -> list[Obj]:
    """What keeps a Terminating object here, apart from us."""
    holds = []
    if target.resource == CLAIM:
        for pod in (
            await objects.if_allowed(objects.pods_holding(client, target.namespace, target.name)) or ()
        ):
            owner = objects.controller_of(pod)
            why = "it mounts the claim" + (f", for {owner}" if owner else "")
            holds.append({"by": f"pod/{pod['metadata']['name']}", "why": why})
    for finalizer in objects.finalizers(live):
        if not names.is_ours(finalizer):
            why = _KUBERNETES_FINALIZERS.get(
                finalizer, "not DeletionGuard's: its own controller must remove it"
            )
            holds.append({"by": f"finalizer {finalizer}", "why": why})
    if target.resource == NAMESPACE:
        conditions = live.get("status", {}).get("conditions") or ()
        holds += [
            {"by": "its contents", "why": condition["message"]}
            for condition in conditions
            if condition["status"] == "True"
        ]
    return holds


class NextStep(NamedTuple):
    purpose: str
    command: str
    verb: str | None = None  # What it takes on DeletionActions.


def _step(target: Target, purpose: str, verb: str) -> NextStep:
    reason = ("--reason", "...") if verb in ("override", "release") else ()
    needs = {"delete": None, "release": "override"}.get(verb, verb)
    return NextStep(purpose, target.command(verb, *reason), needs)


@dataclass
class Explanation:
    target: Target
    live: Obj | None
    record: Record | None
    health: OperatorHealth
    holds: list[Obj] = field(default_factory=list)
    earlier: list[Record] = field(default_factory=list)  # Of the same name, with data still saved.
    source: Record | None = None  # The save that a live claim was restored from.
    externals: list[Record] = field(default_factory=list)  # Of what it had composed, and still retained.
    waits: list[ShownWait] = field(default_factory=list)  # Apart from the deletion in `record`.
    namespace_is_going: bool = False
    denied: set[str] = field(default_factory=set)  # Verbs that the reader lacks.

    @property
    def state(self) -> str:
        if self.live is None:
            return "Gone"
        return "Terminating" if objects.is_terminating(self.live) else "Live"

    @property
    def is_waiting(self) -> bool:
        return self.state == "Live" and bool(self.waits) and self.target.resource != NAMESPACE

    def steps(self) -> list[NextStep]:
        return self._steps_while_there(self.live) if self.live else self._steps_once_gone()

    def next_steps(self) -> list[tuple[str, str]]:
        """Puts what the reader may do first, and says whom to ask for the rest."""
        return [
            (f"{purpose}, ask someone who may {verb}" if verb in self.denied else purpose, command)
            for purpose, command, verb in sorted(self.steps(), key=lambda step: step.verb in self.denied)
        ]

    def _steps_while_there(self, live: Obj) -> list[NextStep]:
        target, protected = self.target, objects.is_protected(live)
        if protected and self.health.running is False:
            return [_step(target, "delete it without the operator", "release")]
        is_held = protected and self.state == "Terminating"
        may_restore = not self.namespace_is_going and not self.is_waiting
        steps = self._restore_steps(has_data=is_held and target.resource == CLAIM) if may_restore else []
        if self.record:
            steps += _steps_of_request(target, self.record) + _helm_steps(self.record, live)
        elif is_held and not self.waits:
            steps.append(_step(target, "delete it, if the operator is down", "release"))
        return steps

    def _steps_once_gone(self) -> list[NextStep]:
        steps = self._restore_steps(has_data=bool(self.record and self.record.restorable_claims()))
        if self.record and self.record.status.manifest:
            steps.append(NextStep("print its manifest", self.target.command("restore", "--manifest")))
        return steps

    def _restore_steps(self, *, has_data: bool) -> list[NextStep]:
        has_data = has_data or bool(self.externals)
        if self.source and not has_data:  # `restore` would choose the save that it already has.
            look = NextStep("see earlier claims' saves", self.target.command("history"))
            return [look] if self.earlier else []
        purpose = "bring the data back" if has_data else "bring back an earlier claim's data"
        return [_step(self.target, purpose, "restore")] if has_data or self.earlier else []

    def dump(self) -> Obj:
        return {
            **self.target.summary(),
            "state": self.state,
            "guards": objects.guards_on(self.live) if self.live else [],
            **self.health.dump(),
            "holds": self.holds,
            "waits": [wait.dump() for wait in self.waits],
            "retainedExternals": [saved for record in self.externals for saved in words.saved(record)],
            "record": self.record.dump() if self.record else None,
            "next": [{"to": purpose, "run": command} for purpose, command in self.next_steps()],
        }


def _helm_steps(record: Record, live: Obj) -> list[NextStep]:
    """Helm shows a refusal only with --debug."""
    rollback = messages.helm_way_back(ApiObject(live).annotations)
    was_refused = record.status.phase in ("Pending", "Cancelled")
    return [NextStep("undo a `helm uninstall`", rollback)] if rollback and was_refused else []


def _awaits_approval(gate: GateResult) -> bool:
    return (gate.type == "approval" and gate.state != "Queued") or gate.reason == "ApprovalsInside"


def _steps_of_request(target: Target, record: Record) -> list[NextStep]:
    phase = record.status.phase
    steps = []
    blocking = [gate for gate in record.status.gates if not gate.cleared] if record.is_open else []
    if phase == "Passed":
        steps.append(_step(target, "finish the deletion", "delete"))
    if any(map(_awaits_approval, blocking)):
        steps.append(_step(target, "approve (not the requester)", "approve"))
    if phase == "Cancelled" or any(gate.state == "Failed" and gate.type != "lock" for gate in blocking):
        steps.append(_step(target, "start again", "retry"))
    if phase in ("Pending", "Passed"):
        steps.append(_step(target, "keep the object", "cancel"))
    if any(gate.state != "Queued" for gate in blocking):
        steps.append(_step(target, "waive the gates", "override"))
    return steps


async def explain(records: Records, target: Target) -> Explanation:
    client = records.client
    live = await target.get(client)
    past: list[Record] = []
    if live is None or target.resource == CLAIM:
        past = [record for record in await records.ever_of(target) if not record.is_checkpoint]
    if live is None and not past:
        raise await records.missing(f"there is no {target.located}, and no record of one")
    record = await records.get(target, objects.uid_of(live)) if live else past[-1]
    found = Explanation(
        target,
        live,
        record,
        await operator_health.read(client),
        holds=await other_holds(client, target, live) if live and objects.is_terminating(live) else [],
        earlier=list(filter(_is_unrestored, past)),
        source=_source_of(live, past),
    )
    if live and target.home:
        found.waits = await _other_waits(records, target, objects.uid_of(live))
    if not is_built_in(target.resource.group):
        known = await objects.if_allowed(records.ever_in(target.home)) or []
        found.externals = latest_externals(known, target.resource.group_kind, target.name, None)
    await _note_rights(client, found)
    return found


def _is_unrestored(old: Record) -> bool:
    return old.status.phase == "Deleted" and bool(old.restorable_claims()) and not old.status.restores


def _source_of(live: Obj | None, past: list[Record]) -> Record | None:
    return next((old for old in past if live and _has_filled(old, live)), None)


def _has_filled(old: Record, live: Obj) -> bool:
    return any(each.made == objects.uid_of(live) and each.state == "Done" for each in old.status.restores)


async def _other_waits(records: Records, target: Target, uid: str) -> list[ShownWait]:
    known = await objects.if_allowed(records.ever_in(target.home)) or []
    every = [wait for wait in waits.of_deletions(known) if wait.subject.uid != uid]
    every += await waits.of_claims(records.client, target.home, known)
    return await waits.concerning(records.client, target, uid, every)


async def _note_rights(client: Client, found: Explanation) -> None:
    home = found.target.home
    namespace = await objects.if_allowed(client.get(NAMESPACE, None, home)) if home else None
    found.namespace_is_going = namespace is not None and objects.is_terminating(namespace)
    where = home if home and not found.namespace_is_going else names.VAULT
    verbs = {step.verb for step in found.steps() if step.verb}
    found.denied = {verb for verb in verbs if not await client.can(verb, ACTION, where)}


def _protection(target: Target, live: Obj) -> str:
    if guards := objects.guards_on(live):
        return f"guarded by {', '.join(guards)}"
    if target.resource.group_kind in DEPLOYERS:
        return "held only by the guarded objects that it would delete"
    return "protected for the guarded objects in it" if objects.is_protected(live) else "not guarded"


def show_record(record: Record, *, is_still_there: bool = False) -> None:
    request, status = record.spec.request, record.status
    through = f", through {objects.spell_ref(request.through)}" if request.through else ""
    phase = "let through" if is_still_there and status.phase == "Deleted" else status.phase
    say(f"Deletion asked by {request.by.username} {words.ago(request.at)}{through}: {phase}")
    if status.message:
        say(f"  {status.message}")
    if status.gates and status.phase not in ("Expired", "Cancelled"):  # Nothing waits for those gates.
        say()
        rows = [[words.gate_name(gate), gate.type, gate.state, gate.message] for gate in status.gates]
        table(["GATE", "TYPE", "STATE", "MESSAGE"], rows, "  ")
    if record.is_open and (saved := words.saved(record)):  # Afterwards the message says it.
        say()
        say(f"Saved: {', '.join(saved)}")


def _show_externals(found: Explanation) -> None:
    for record in found.externals:
        say(f"Retained for {objects.spell_ref(record.spec.target)}: {', '.join(words.saved(record))}")


def show(found: Explanation) -> None:
    operator_health.show(found.health)
    protection = f", {_protection(found.target, found.live)}" if found.live else ""
    say(f"{found.target.located}: {found.state}{' but waiting' * found.is_waiting}{protection}", "bold")
    if found.source:
        say(f"It has the data of the claim that was deleted {words.ago(found.source.spec.last_attempt.at)}.")
    if found.record:
        show_record(found.record, is_still_there=found.live is not None)
    elif found.waits:
        pass  # They say more than that no deletion is on record.
    elif found.state == "Live":
        say("No deletion of it is on record.")
    elif found.live and objects.is_protected(found.live):
        say("DeletionGuard holds it, but there is no record of this deletion that you can read.")
    _show_externals(found)
    if found.waits:
        say()
        table(
            ["WAITING", "MESSAGE"], [[objects.spell_ref(it.subject), it.message] for it in found.waits], "  "
        )
    if found.holds:
        say()
        table(["HELD BY", "WHY"], [[hold["by"], hold["why"]] for hold in found.holds], "  ")
    if steps := found.next_steps():
        say()
        width = max(len(purpose) for purpose, _ in steps)
        for purpose, command in steps:
            say(f"To {f'{purpose}:':{width + 1}}  {command}")
