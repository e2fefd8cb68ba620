"""What people read: why an object is still here, and which command comes next."""

import shlex
from collections.abc import Iterable, Mapping, Sequence

from deletionguard.api import duration, names, people
from deletionguard.api.base import stamp
from deletionguard.api.change import GuardChange
from deletionguard.api.gates import SETTINGS_BY_TYPE, BrakeGate, GateSettings
from deletionguard.api.guard import BrakeTrip
from deletionguard.api.record import (
    BARS,
    CONTENTS,
    LOCK,
    STEP,
    TERMS,
    GateResult,
    Record,
    Ref,
    Restore,
    SavedVolume,
)
from deletionguard.api.resources import CLAIM, CRD, CREATED_AGAIN, NAMESPACE, VOLUME, group_of
from deletionguard.cache.stored_spec import GuardKey

SHORT_NAMES = {CLAIM: "pvc", VOLUME: "pv", CRD: "crd"}
NEWER_RECORD = "a newer release of DeletionGuard wrote its record, so upgrade the operator"
TRIED_AGAIN = " This was refused, and is tried again: "
_SHORT_BY_KIND = {each.group_kind: short for each, short in SHORT_NAMES.items()}
WORKLOAD_IS_OWED = "It is created again once the garbage collector has deleted what it owned"


def spell(api_version: str, kind: str, name: str) -> str:
    """A spelling that both kubectl and the plugin accept."""
    group = group_of(api_version)
    return f"{_SHORT_BY_KIND.get((group, kind)) or f'{kind.lower()}.{group}'.rstrip('.')}/{name}"


def command_line(verb: str, spelled: str, namespace: str | None, *more: str) -> str:
    """One to copy."""
    where = ["-n", namespace] if namespace else []
    return shlex.join(["kubectl", "deletionguard", verb, spelled, *where, *more]).replace(" ...", ' "..."')


def command(verb: str, ref: Ref, *more: str) -> str:
    return command_line(verb, spell(ref.api_version, ref.kind, ref.name), ref.namespace, *more)


def rate(brake: BrakeGate | BrakeTrip) -> str:
    return f"{brake.deletions} deletion{'' if brake.deletions == 1 else 's'} within {brake.within}"


def brake_is_on(trip: BrakeTrip) -> str:
    return f"the brake has been on since {stamp(trip.since)}, when {trip.tripped_by} went past {rate(trip)}"


def resume_command(guard: GuardKey) -> str:
    return command_line("resume", guard.name if guard.namespace else f"cdg/{guard.name}", guard.namespace)


def how_to_resume(guard: GuardKey) -> str:
    return f"If the deletions are meant, an approver runs: {resume_command(guard)} --for 1h"


def restore_before(guard: GuardKey, trip: BrakeTrip) -> str:
    """The command that brings back what the brake let through."""
    scope = f"ns/{guard.namespace}" if guard.namespace else "-A"
    return command_line("restore", scope, None, "--since", stamp(trip.since - duration.parse(trip.within)))


def some(items: Iterable[str], most: int = 5) -> str:
    listed = list(items)
    return ", ".join(listed[:most]) + (f" and {len(listed) - most} more" if len(listed) > most else "")


def one_line(text: str, most: int = 600) -> str:
    """Others' text (a driver's error, a Job's last words) with no control characters."""
    flat = " ".join("".join(each if each.isprintable() else " " for each in text[: most * 2]).split())
    return flat if len(flat) <= most else flat[: most - 3] + "..."


def blockers(record: Record) -> list[GateResult]:
    """The first thing that each guard waits for; failures first."""
    uncleared = [result for result in record.status.gates if not result.cleared]
    first: dict[str, GateResult] = {}
    for result in sorted(uncleared, key=lambda result: result.state != "Failed"):
        if result.state != "Queued" or not _waits_its_turn(result, uncleared, record):
            first.setdefault(result.guard, result)
    return list(first.values())


def _waits_its_turn(result: GateResult, uncleared: list[GateResult], record: Record) -> bool:
    if _declared(result).preserving:
        deciding_is_done = all(_declared(other).preserving for other in uncleared)
        return record.status.phase != "Saving" or not deciding_is_done
    return result.type not in BARS and any(other.type in BARS for other in uncleared)


def _declared(result: GateResult) -> type[GateSettings]:
    return SETTINGS_BY_TYPE.get(result.type, GateSettings)


def awaits_approval(record: Record) -> bool:
    return any(_declared(result).verb_while_waiting == "approve" for result in blockers(record))


def awaited(result: GateResult) -> str:
    if result.type in (CONTENTS, STEP):
        return result.message
    if result.type in BARS:
        return f'guard "{result.guard}" {result.message}'
    verb = "failed" if result.state == "Failed" else "is waiting"
    return f'guard "{result.guard}", gate "{result.name}" {verb}: {result.message}'


def is_of_the_save(result: GateResult) -> bool:
    return result.type == STEP or _declared(result).preserving


def summary(record: Record, inner: Sequence[Record] = (), *, namespace_is_going: bool = False) -> str:
    """Says what an open or cancelled request waits for. `inner` are those of the objects in a parent."""
    status, target = record.status, record.spec.target
    if status.phase == "Cancelled" and status.cancelled:
        return (
            f"{status.cancelled.by.username} cancelled this deletion at {stamp(status.cancelled.at)}. "
            f"To ask again: {command('retry', target)}"
        )
    if status.phase == "Passed" and status.pass_expires_at:
        return (
            f"The gates have passed. A DELETE goes through until {stamp(status.pass_expires_at)}. "
            f"To finish: {command('delete', target)}"
        )
    waiting = blockers(record)
    if not waiting:
        return "The gates have passed."
    approvals = [it for it in status.gates if it.state == "Waiting" and _declared(it).verb_while_waiting]
    why = sentence("; ".join(dict.fromkeys(awaited(it).rstrip(".") for it in (*waiting, *approvals))))
    advice = _advice(record, (approvals or waiting)[0], inner)
    if status.phase == "Saving":
        parts = (
            why,
            _safety(record),
            _way_on(record, waiting[0], advice, namespace_is_going=namespace_is_going),
        )
        return " ".join(parts)
    advice = advice or f"To wait for the gates and then delete: {command('delete', target)}"
    return f"{why} {advice} (to cancel the deletion: {command('cancel', target)})"


def sentence(clause: str) -> str:
    return f"{clause[:1].upper()}{clause[1:]}."


def _advice(record: Record, result: GateResult, inner: Sequence[Record]) -> str | None:
    """Says whom to ask for what. Returns None if the wait ends by itself."""
    target = record.spec.target
    for stopped in inner if result.type == CONTENTS else (record,):
        for blocker in blockers(stopped):
            if _declared(blocker) is BrakeGate:
                return how_to_resume(GuardKey.of_label(blocker.guard, stopped.spec.target.home))
    is_inside = result.type == CONTENTS and any(map(awaits_approval, inner))
    if is_inside or _declared(result).verb_while_waiting == "approve":
        requester = record.spec.request.by.username
        who = "someone" if requester in people.GARBAGE_COLLECTORS else f"someone other than {requester}"
        return f"For approval, ask {who} to run: {command('approve', target)}"
    return _way_past(target, result) if result.type in BARS or result.state == "Failed" else None


def _way_past(target: Ref, result: GateResult) -> str:
    override = f"In an emergency, ask someone who may override to run: {_override(target)}"
    if result.type == LOCK:
        return f"To have it deleted, ask the guard's owner to change its mode. {override}"
    if result.type == TERMS:
        return f"Ask the guard's owner to create it again. {override}"
    if verb := _declared(result).verb_after_failure:
        return f"Fix the cause, then run: {command(verb, target)}"
    return f"The {'step' if result.type == STEP else 'gate'} retries after you fix this. {override}"


def _override(target: Ref) -> str:
    return command("override", target, "--reason", "...")


def _is_retained(record: Record) -> bool:
    return record.status.volume is not None and record.status.volume.state == "Parked"


def _safety(record: Record) -> str:
    """Says whether the data of a Terminating object is safe."""
    volume = record.status.volume
    if record.spec.target.group_kind in CREATED_AGAIN:
        return (
            "It is not saved yet, and is held until it is. Its pods run on, but are no longer replaced. "
            "If an apply changes it meanwhile, or Helm installs it, it is created again once it has gone."
        )
    if record.spec.target.group_kind != CLAIM.group_kind:
        return "It is not saved yet, and is held until it is."
    if volume and volume.may_be_erased:
        return f"Its data may not be safe, because {volume.may_be_erased}."
    if volume and not volume.available:
        return "Its volume has gone, so its data is not safe."
    if _is_retained(record):
        return "Its volume is retained, so its data is already safe."
    return "Its data is not saved yet, but is not erased while the claim is held."


def _way_on(record: Record, result: GateResult, advice: str | None, *, namespace_is_going: bool) -> str:
    """Says what to do about a Terminating object. A Terminating namespace takes no restore and no action."""
    target = record.spec.target
    is_claim = target.group_kind == CLAIM.group_kind
    if namespace_is_going and is_of_the_save(result) and (_is_retained(record) or not is_claim):
        return (
            f"Namespace {target.namespace} cannot be created again until then. To let it go now, ask someone "
            f"who may override in {names.VAULT} to run: {_override(target)}"
        )
    advice = advice or "The deletion then finishes by itself"
    if is_claim and not namespace_is_going:
        return f"{advice} (to keep the claim instead: {command('restore', target)})"
    return f"{advice} (to follow it: {command('status', target)})"


def what_remains(record: Record) -> str:
    """Of an object whose deletion has been allowed."""
    status, target = record.status, record.spec.target
    erasing = _being_erased(record)
    parts = [f"Waiting for the storage to erase {some(erasing)}."] if erasing else []
    parts += _about_copies(record)
    if status.purged:
        return " ".join([f"Purged by {status.purged.by.username}.", *parts])
    if status.restores:
        parts.append(sentence(status.restores[-1].message))
    if record.is_checkpoint:
        return " ".join([*parts, _about_checkpoint(record)])
    parts += _about_restored_claim(record)
    if record.owes_workload:
        parts.append(_about_owed_workload(record))
    if status.not_due_back and record.holds_data:
        parts.append(f"A new claim of its name starts empty, because {status.not_due_back}.")
    if status.imported:
        parts.append(
            f"Another cluster saved it, so it never expires. To remove it: {command('purge', target)}."
        )
    if status.secrets:
        parts.append(f"Its Secrets are kept: {some(status.secrets)}.")
    if kept := _kept(record):
        parts.append(f"Saved: {some(kept)}. To bring it back: {command('restore', target)}")
    elif status.manifest:
        parts.append(f"Its manifest is saved: {command('restore', target, '--manifest')}")
    elif target.group_kind == NAMESPACE.group_kind:
        parts.append(
            f"Each guarded object in it has its own record: kubectl deletionguard history -n {target.name}"
        )
    return " ".join(parts) or "Nothing of this object is saved."


def _about_checkpoint(record: Record) -> str:
    ready = [snapshot for snapshot in record.status.snapshots if snapshot.state == "Ready"]
    if not ready:
        return "Nothing of this checkpoint is saved."
    kept = "Another cluster saved it, so it never expires" if record.status.imported else None
    is_fragile = any(snapshot.dies_with_volume for snapshot in ready)
    doubt = " Its snapshot class is not trusted, so it may be lost if the volume is erased." * is_fragile
    back = command("restore", record.subject, "--replace", "--uid", record.spec.target.uid)
    return f"{kept or f'Saved: {some(_kept(record))}'}.{doubt} To go back to it: {back}"


def _about_restored_claim(record: Record) -> list[str]:
    volume = record.status.volume
    if volume is None or volume.guarded_until is None:
        return []
    has_snapshot = any(snapshot.state == "Ready" for snapshot in record.status.snapshots)
    why = "The save may depend on that volume" if has_snapshot else "That is the only copy"
    return [f"{why}, so its claim is guarded until {stamp(volume.guarded_until)}."]


def _about_copies(record: Record) -> list[str]:
    volume, kept = record.status.volume, (each for each in record.status.snapshots if each.kept_because)
    of_snapshots = [f"Snapshot {each.name} is not erased, because {each.kept_because}." for each in kept]
    return [*(_about_volume(volume) if volume else _about_external(record)), *of_snapshots]


def _about_volume(volume: SavedVolume) -> list[str]:
    parts = []
    if volume.may_be_erased and volume.available:
        why = volume.may_be_erased
        parts.append(f"The disk of volume {volume.name} may have been erased or changed, because {why}.")
    if volume.kept_because:
        parts.append(f"Volume {volume.name} is not erased, because {volume.kept_because}.")
    return parts


def _about_external(record: Record) -> list[str]:
    saved, until = record.status.external, record.status.expires_at
    if saved is None:
        return []
    which = f"The external resource {one_line(saved.name)}"
    if saved.kept_because:
        return [f"{which} is not erased, because {saved.kept_because}."]
    if not record.restorable_external() or not until:
        fates = {"Returned": "has been adopted", "Gone": "is erased"}
        return [f"{which} {fates.get(saved.state, 'is being erased')}."]
    root = saved.origin.root
    back = f"It comes back when {root} makes it again"
    if saved.not_due_back and saved.asked_for is None:
        back = f"It does not come back by itself, because {saved.not_due_back}"
    return [
        f"{which} is retained until {stamp(until)}. {back}. To bring it back: {command('restore', root)}."
    ]


def _being_erased(record: Record) -> list[str]:
    snapshots, volume = record.status.snapshots, record.status.volume
    erasing = [
        f"snapshot {snapshot.name}"
        for snapshot in snapshots
        if snapshot.state == "Erasing" and snapshot.saved_at
    ]
    if volume and volume.state in ("Releasing", "Reclaiming") and not volume.kept_because:
        erasing.append(f"volume {volume.name}")
    return erasing


def _kept(record: Record) -> list[str]:
    volume = record.status.volume
    kept = (
        [f"the volume until {stamp(volume.expires_at)}"]
        if volume and volume.available and volume.expires_at
        else []
    )
    return kept + [
        f"a snapshot of {snapshot.claim.name} until {stamp(snapshot.expires_at)}"
        for snapshot in record.status.snapshots
        if snapshot.state == "Ready" and snapshot.expires_at
    ]


def deletion_waits(record: Record) -> str:
    """Words a wait for someone who has not seen the answer to the DELETE."""
    was_refused = record.status.phase == "Pending"
    return f"{'Its deletion was refused, so nothing of it is lost. ' * was_refused}{record.status.message}"


def restore_waits(restore: Restore) -> str:
    follow = command_line("status", f"pvc/{restore.name}", restore.namespace)
    return f"Its saved data is safe, and is being restored: {restore.message}. To follow that: {follow}"


def workload_waits(record: Record) -> str:
    follow = command("status", record.spec.target)
    return f"{_about_owed_workload(record)} Its wait puts no saved data at risk. To follow that: {follow}"


def _about_owed_workload(record: Record) -> str:
    refusals = [entry.message for entry in record.status.log if entry.reason == "RestoreFailed"]
    return sentence(refusals[-1] if refusals else WORKLOAD_IS_OWED)


def claim_waits(claim: Ref, why: str) -> str:
    history = shlex.join(["kubectl", "deletionguard", "history", "-n", claim.namespace or ""])
    return (
        f"This claim stays Pending: {why}. Its wait puts no saved data at risk. To see the saves: {history}"
    )


def helm_way_back(annotations: Mapping[str, str]) -> str | None:
    """Returns the command that undoes a refused `helm uninstall`, if Helm installed the object."""
    release, namespace = annotations.get(names.HELM_RELEASE), annotations.get(names.HELM_RELEASE_NAMESPACE)
    return (
        shlex.join(["helm", "rollback", release, "REVISION", "-n", namespace])
        if release and namespace
        else None
    )


def refusal(record: Record, annotations: Mapping[str, str]) -> str:
    target = record.spec.target
    where = f" in namespace {target.namespace}" if target.namespace else ""
    refused = f"{target}{where} is guarded and was not deleted. {record.status.message}"
    if rollback := helm_way_back(annotations):
        refused += (
            f". If this was a `helm uninstall`, undo it with the last revision in `helm history`: {rollback}"
        )
    return refused


def who_changed(change: GuardChange) -> str:
    spec, guard = change.spec, change.spec.guard
    which = (
        f'guard "{guard.name}" in namespace {guard.namespace}'
        if guard.namespace
        else f'cluster guard "{guard.name}"'
    )
    return f"{spec.by or 'Someone'} {spec.type.lower()} {which}"
