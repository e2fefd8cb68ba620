"""Which saves the `restore` of a claim or a workload means, and what must give way to each."""

from deletionguard.api.record import Record
from deletionguard.api.resources import CLAIM
from deletionguard.cache import messages
from deletionguard.databases import advice as databases_advice
from deletionguard.databases import newer_database
from deletionguard.plugin import going_back, objects, saves, words
from deletionguard.plugin.errors import Code, Problem
from deletionguard.plugin.objects import Target
from deletionguard.plugin.records import Records
from deletionguard.plugin.restore_request import RestoreRequest, RestoreStep
from deletionguard.plugin.terminal import note, warn
from deletionguard.restores import lineage
from deletionguard.saves.catalog import Save, present_holder


async def steps_for(records: Records, request: RestoreRequest, known: list[Record]) -> list[RestoreStep]:
    """Returns the steps for a claim, a workload, or one checkpoint."""
    steps = [await step_for(records, request, save) for save in await _choose(records, request, known)]
    _check_it_changes_something(request, steps, going_back.latest_checkpoint(known, request.target))
    if request.replace and request.target.resource != CLAIM:
        await _mention_other_members(records, request.target, {step.save.name for step in steps})
    return [step for step in steps if not _is_passed_over(step)]


async def _choose(records: Records, request: RestoreRequest, known: list[Record]) -> list[Save]:
    found = saves.candidates(known, request.target, request.since)
    if request.uid:
        chosen = going_back.by_uid(known, request.target, request.uid) or saves.chosen(found, request.uid)
    elif request.since:
        chosen = saves.first_since(found)
    else:
        checkpoint = going_back.latest_checkpoint(known, request.target)
        chosen = going_back.choose(saves.chosen(found, None), checkpoint, replace=request.replace)
    if not chosen:
        raise await nothing_saved(records, request)
    if request.name and len(chosen) > 1:
        claims = messages.some([save.name for save in chosen])
        raise Problem(f"--as names one claim, but {request.target} has several: {claims}", Code.USAGE)
    if not request.uid:
        by_uid = {record.spec.target.uid: record for record in known}
        chosen = [_newest_of_its_lineage(request, save, by_uid) for save in chosen]
        _mention([save for save in found if save not in chosen and save.has_data])
        _mention_checkpoint(request, chosen, going_back.latest_checkpoint(known, request.target))
    return chosen


def _newest_of_its_lineage(request: RestoreRequest, save: Save, records: dict[str, Record]) -> Save:
    """Older data is never passed off for the newest. `--uid` asks for it."""
    if (link := lineage.link_of(save.record)) is None:
        return save
    last, successor = lineage.last_deletion(link, records)
    place = lineage.place_of(successor) if successor else last.place
    if place == link.place or not request.in_place(save):
        is_wanted = last.place == link.place and last.save.has_data and last.lineage.departure != "SetAside"
        return last.save if is_wanted else save
    newest = Target(CLAIM, *place).command("restore", "--to-namespace", save.namespace, "--as", save.name)
    own = saves.target_of(save)
    older = f". For the data from before the move: {own.command('restore', '--uid', save.uid)}"
    raise Problem(
        f"the data of {own} has moved on to claim {place}. Once that is deleted: {newest}"
        + (older if save.has_data else "")
    )


def _mention_checkpoint(request: RestoreRequest, chosen: list[Save], checkpoint: list[Save]) -> None:
    if checkpoint and not any(save.record.is_checkpoint for save in chosen):
        uid = checkpoint[0].record.spec.target.uid
        note(
            f"Also saved: a checkpoint of {request.target}, taken {words.ago(checkpoint[0].at)} (--uid {uid})"
        )


def _mention(others: list[Save]) -> None:
    for name, other in {save.name: save for save in others}.items():
        why = "set aside by a restore" if other.set_aside else "deleted"
        older = sum(save.name == name for save in others) - 1
        more = f", and {older} before it (see history)" if older else ""
        claim = saves.target_of(other)
        note(f"Also saved: another {claim}, {why} {words.ago(other.at)} (--uid {other.uid}){more}")


async def _mention_other_members(records: Records, workload: Target, going_back_now: set[str]) -> None:
    """Names the claims that a StatefulSet has gained since. They would be ahead of the others."""
    claims = await objects.if_allowed(records.client.list(CLAIM, workload.home, metadata_only=True))
    for name in sorted({claim["metadata"]["name"] for claim in claims or ()} - going_back_now):
        if saves.is_member_name(name, workload):
            reset = Target(CLAIM, workload.namespace, name).command("delete", "--start-empty")
            warn(f"pvc/{name} has nothing to go back to, and keeps its present data. To rebuild it: {reset}")


async def nothing_saved(records: Records, request: RestoreRequest) -> Problem:
    target = request.target
    live = await objects.if_allowed(target.get(records.client))
    is_going = live is not None and objects.is_terminating(live)
    if live and is_going and objects.guards_on(live) and not (request.uid or request.since):
        return Problem(
            f"{target.located} is held, and nothing of it is saved yet. Restore it once it has gone. "
            f"To follow that: {target.command('status')}",
            Code.NOT_FOUND,
        )
    if live and is_going and target.resource == CLAIM and not objects.guards_on(live):
        volume = live["spec"].get("volumeName", "VOLUME")
        patch = '{"spec":{"persistentVolumeReclaimPolicy":"Retain"}}'
        return Problem(
            f"no guard holds {target}, so its data is erased when its last pod stops. "
            f"Leave the pods running until this has been run: kubectl patch pv {volume} -p '{patch}'",
            Code.NOT_FOUND,
        )
    which = (f" with uid {request.uid}" if request.uid else "") + (" since then" if request.since else "")
    history = messages.command_line("history", str(target), target.namespace)
    return await records.missing(f"no data of {target.located}{which} is saved (see `{history}`)")


async def step_for(records: Records, request: RestoreRequest, save: Save) -> RestoreStep:
    """Finds out what has the name that the save is to get, and whether that gives way."""
    client = records.client
    new_claim = request.new_claim(save)
    may_make_way = request.in_place(save) or request.replace
    live = await objects.if_allowed(new_claim.get(client)) if may_make_way else None
    if live is None:
        return RestoreStep(save)
    with_data = await _present_holder(records, request, save)
    if not objects.is_terminating(live):
        if going_back.is_being_filled(save, live) or saves.waits_for(save, live):
            return RestoreStep(save)
        # In bulk a claim that came from the save stays, so that the command can be run again.
        if going_back.stays(with_data, live, replace=request.replace and not request.is_bulk):
            return RestoreStep(save, staying=live)
    if not with_data.has_data:
        return RestoreStep(save)
    if why := await _why_unused(records, request, save):
        return RestoreStep(save, refusal=why)
    pods = await objects.pods_holding(client, new_claim.namespace, new_claim.name)
    return RestoreStep(save, None if objects.is_terminating(live) else live, pods)


async def _present_holder(records: Records, request: RestoreRequest, save: Save) -> Save:
    """Returns the save of the claim that `--as` gave the only copy to, if that has been deleted since."""
    if save.has_data or not (request.is_bulk or (request.replace and request.uid)):
        return save
    known = {record.spec.target.uid: record for record in await records.ever_in(save.namespace)}
    holder = present_holder(save, known)
    return holder if request.is_bulk or holder.name != save.name else save


async def _why_unused(records: Records, request: RestoreRequest, save: Save) -> str | None:
    if not request.in_place(save) or databases_advice.saved_database(save) is None:
        return None
    return await newer_database.why_unused(records.client, save, await records.ever_in(save.namespace))


def _check_it_changes_something(
    request: RestoreRequest, steps: list[RestoreStep], checkpoint: list[Save]
) -> None:
    """Fails a restore that leaves live claims as they are, since their data may be what is wrong.

    A workload's restore may be run again, to make sure that all of its claims are back.
    """
    staying = [(step.save, step.staying) for step in steps if step.staying and request.in_place(step.save)]
    if staying and request.replace:
        raise going_back.nothing_to_do(saves.target_of(staying[0][0]), staying[:1], [], None)
    if len(staying) < len(steps) or (
        request.target.resource != CLAIM and going_back.is_repeated(staying, checkpoint)
    ):
        return
    left = [save for save, _ in staying]
    way_back = left if request.uid else going_back.choose(left, checkpoint, replace=True)
    raise going_back.nothing_to_do(request.target, staying, way_back, request.uid)


def _is_passed_over(step: RestoreStep) -> bool:
    if step.staying is None or step.is_back:
        return False
    claim = saves.target_of(step.save)
    note(f"{claim} is live, and stays. To go back to its snapshot: {claim.command('restore', '--replace')}")
    return True
