"""`approve`, `cancel`, `retry`, `override` and `resume`: one action each, on what has the name now."""

from collections.abc import Sequence

from deletionguard.api.action import ActionType, ResumeOptions
from deletionguard.api.record import Record
from deletionguard.api.resources import CLAIM, Obj
from deletionguard.cache.gitops import trackers_of
from deletionguard.cache.times import utc_now
from deletionguard.deletions import prunes
from deletionguard.kube.client import ApiError, Client
from deletionguard.plugin import actions, delete, objects, words
from deletionguard.plugin.actions import Submitted
from deletionguard.plugin.errors import Code, Problem
from deletionguard.plugin.objects import Target
from deletionguard.plugin.records import Records
from deletionguard.plugin.terminal import confirm, note
from deletionguard.plugin.waiting import Waiter
from deletionguard.saves.catalog import Save, saves_in

_SECONDS_FOR_REQUESTER = 5


async def _subject(records: Records, target: Target) -> tuple[str, Record | None]:
    """An approver's role may not let them read the object, and then its record tells which one it is."""
    try:
        uid = objects.uid_of(await delete.present(records, target))
    except ApiError as error:
        known = await records.ever_of(target) if error.status == 403 else []
        if not known:
            raise
        return known[-1].spec.target.uid, known[-1]
    return uid, await records.get(target, uid)


async def _being_restored(records: Records, target: Target) -> Save | None:
    """The save of this claim from which a restore is running."""
    if target.resource != CLAIM:
        return None
    for save in saves_in(await objects.if_allowed(records.ever_in(target.home)) or ()):
        is_running = any(
            restore.active and restore.claim == save.name for restore in save.record.status.restores
        )
        if save.name == target.name and is_running:
            return save
    return None


async def act(
    records: Records, kind: ActionType, target: Target, reason: str | None, waiter: Waiter, yes: bool
) -> tuple[Submitted, str, Record | None]:
    """Returns the finished action, the UID that it reached, and that object's record as it was before."""
    restoring = await _being_restored(records, target) if kind == "Cancel" else None
    uid, record = (restoring.uid, restoring.record) if restoring else await _subject(records, target)
    checked = await actions.ActionBuilder(records.client, kind, reason).build(
        target, uid=uid, records=[restoring.record] if restoring else []
    )
    if record and record.is_open:
        request = record.spec.request
        note(
            f"{request.by.username} asked to delete {target.located} "
            f"{words.ago(request.at)}{_repeated(record)}"
        )
    if kind == "Override" and record and record.status.phase == "Saving":
        confirm(f"{target} is Terminating, and will go without waiting for a snapshot. Override?", yes)
    return await actions.carry_out(records.client, checked, waiter), uid, record


def _repeated(record: Record) -> str:
    last = record.spec.last_attempt
    return f", and again {words.ago(last.at)}" if last.at > record.spec.request.at else ""


async def approve_and_delete(records: Records, target: Target, reason: str | None, waiter: Waiter) -> Obj:
    """Finishes the deletion with the propagation policy that its requester chose."""
    live = await objects.if_allowed(delete.present(records, target))
    if live is None:
        raise Problem(f"you may not read {target}, so approve without --delete", Code.FORBIDDEN)
    action, uid, record = await act(records, "Approve", target, reason, waiter, False)
    note(f"{target}: {action.message}")
    propagation = (record.spec.request.propagation if record else None) or "Background"
    deletion = delete.DeleteRequest(records, target, uid, waiter, propagation)
    is_tracked = bool(trackers_of(target.resource, live["metadata"]))
    if record and prunes.may_be_reverted(record, is_tracked=is_tracked, now=utc_now()):
        await _leave_to_its_requester(deletion, record)
    else:
        await deletion.admit_once_passed()
    return delete.outcome(target, await deletion.finish())


async def _leave_to_its_requester(deletion: delete.DeleteRequest, record: Record) -> None:
    """Returns if the requester repeats its DELETE in a moment."""
    target, last = deletion.target, record.spec.last_attempt
    async for waited in Waiter().until(last.by.username):
        if await deletion.has_begun():
            return
        if waited > _SECONDS_FOR_REQUESTER:
            break
    raise Problem(
        f"{target} is approved but was not deleted, because it may be that nobody asks for that any more. "
        f"{last.by.username} asked {words.ago(last.at)}, and its commit may have been reverted since. "
        "If it still wants to, it deletes the object at its next try. To call it off: "
        f"{target.command('cancel')}. "
        f"To delete it yourself: {target.command('delete')}",
        Code.WAITING,
    )


async def resume(
    client: Client,
    named: Sequence[str],
    namespace: str,
    pause: str | None,
    reason: str | None,
    waiter: Waiter,
) -> Submitted:
    guard = await objects.named_guard(client, named, namespace)  # One that has gone may still have a brake.
    options = ResumeOptions(duration=pause) if pause else None
    checked = await actions.ActionBuilder(client, "Resume", reason).build(guard, uid=None, resume=options)
    return await actions.carry_out(client, checked, waiter)
