"""A record's Secrets: kept before its claim is released, put back before it is restored, erased with it."""

from collections.abc import Sequence
from datetime import timedelta
from typing import NamedTuple

from deletionguard.api import names
from deletionguard.api.base import Person
from deletionguard.api.record import RECREATE, Record, Restore
from deletionguard.api.resources import CLAIM, SECRET
from deletionguard.api.secret_fillers import filler_of
from deletionguard.cache.access import ClusterAccess
from deletionguard.cache.messages import some
from deletionguard.cache.outcomes import Outcome, failed
from deletionguard.cache.record_update import RecordUpdate
from deletionguard.cache.state import ClusterState
from deletionguard.cache.times import after
from deletionguard.cache.watched import WatchedObject
from deletionguard.guards import coverage
from deletionguard.guards.coverage import Hold
from deletionguard.guards.only_copy import makes_claim
from deletionguard.kube.client import ApiError
from deletionguard.restores.outcomes import not_yet
from deletionguard.saves.catalog import Save, inherits
from deletionguard.secrets import copies, due, giving, needs
from deletionguard.secrets.index import KeptSecret, SecretIndex
from deletionguard.secrets.mirror import SecretMirror
from deletionguard.secrets.values import Secret

_CLAIM_COMES_IN = timedelta(seconds=30)  # After that, the restore gives up.


class _Remark(NamedTuple):
    """What the restore's author must know of a Secret."""

    message: str
    event: str | None = "SecretNeedsAttention"


async def save(update: RecordUpdate, obj: WatchedObject, holds: Sequence[Hold]) -> Outcome | None:
    """Takes the last look at a claim's Secrets, and returns why it may not go yet, if it may not."""
    if not obj.is_a(CLAIM):
        return None
    index = update.cluster.state.index(SecretIndex)
    try:
        if needs.keeping(holds, update.cluster.settings) and index.why_blind:
            message = f"its Secrets cannot be saved yet: {index.why_blind}"
            return failed("Refused", message, after(update.now, 1))
        if needs.keeping(holds, update.cluster.settings):
            await SecretMirror(update.cluster, obj, update.now).update(trust_watch=False)
            await _take_over_copies(update, obj)
    finally:
        update.record.status.secrets = sorted(_own_copies(update)) or None
    return None


def _own_copies(update: RecordUpdate) -> set[str]:
    record = update.record
    every = update.cluster.state.index(SecretIndex).all_of_claim(record.spec.target.uid)
    origins = (kept.origin for kept in every)
    return {each.name for each in origins if not each.set_aside or each.snapshot_of == record.name}


def _inherited(cluster: ClusterAccess, source: Record, claim: WatchedObject) -> dict[str, KeptSecret]:
    """Returns the save's copies that serve the claim which carries it on, until a workload uses that."""
    restore = next(each for each in source.status.restores if each.made == claim.uid)
    with_secrets = due.source_of_secrets(cluster.state, source, restore)
    if _why_withheld(cluster, with_secrets, restore) or not source.is_continued_by(restore):
        return {}
    return needs.saved_with(cluster.state, with_secrets, restore.claim)


async def _copy_for(
    cluster: ClusterAccess, claim: WatchedObject, kept: KeptSecret, of_save: str | None
) -> None:
    namespace = cluster.state.graph.namespace(claim.namespace)
    if namespace is None:
        raise ApiError(409, f"namespace {claim.namespace} has not been seen yet")
    own = {"namespace": namespace.name, "namespace_uid": namespace.uid, "claim": claim.name}
    state = {"set_aside": of_save is not None, "snapshot_of": of_save, "unneeded_since": None}
    origin = kept.origin.model_copy(update={**own, **state, "claim_uid": claim.uid, "is_inherited": True})
    await copies.keep(cluster, origin, await copies.read_kept(cluster, kept))


async def _take_over_copies(update: RecordUpdate, claim: WatchedObject) -> None:
    """A restored claim that no workload has used has no copies, and its save can outlast the earlier one."""
    for source in update.cluster.state.restored_from(claim.uid):
        for name, kept in sorted(_inherited(update.cluster, source, claim).items()):
            if name not in _own_copies(update):
                await _copy_for(update.cluster, claim, kept, update.record.name)


async def _pass_copies_on(update: RecordUpdate) -> None:
    """Such a claim can also outlive its save. If a guard keeps its Secrets, it gets the copies then."""
    cluster, state = update.cluster, update.cluster.state
    made = (needs.live(state, restore.made or "") for restore in update.record.status.restores)
    for claim in filter(None, made):
        guards = [hold for hold in coverage.holds(state, claim, update.now) if hold.is_of_guard]
        inherited = (
            _inherited(cluster, update.record, claim) if needs.keeping(guards, cluster.settings) else {}
        )
        for kept in inherited.values():
            if due.still_lacks(state, claim, kept.origin):
                await _copy_for(cluster, claim, kept, None)


async def erase_if_due(update: RecordUpdate) -> None:
    state, record = update.cluster.state, update.record
    if not needs.has_ended(record, update.now):
        return
    if record.status.secrets:
        await _pass_copies_on(update)
    for kept in state.index(SecretIndex).all_of_claim(record.spec.target.uid):
        if not needs.is_needed_by_a_save(state, kept.origin, update.now, besides=record):
            await copies.erase(update.cluster, kept)
    record.status.secrets = None


async def may_copy(cluster: ClusterAccess, author: Person, save: Save, restore: Restore) -> bool:
    """Says whether the author could have read the Secrets, and put them where the restore lands."""
    state, record = cluster.state, save.record
    if not needs.saved_with(state, record, save.name) or due.stays_at_home(state, record, restore):
        return False
    sources = [names.VAULT, *([record.spec.target.home] if inherits(state, record) else [])]
    may_read = [await cluster.client.can("get", SECRET, source, subject=author) for source in sources]
    verbs = ["create", "patch"] if restore.replaces else ["create"]
    may_write = [await cluster.client.can(verb, SECRET, restore.namespace, subject=author) for verb in verbs]
    return any(may_read) and all(may_write)


async def put_back(update: RecordUpdate, restore: Restore) -> Outcome | None:
    """Runs once for each restore, before the claim gets its data, so that no pod starts on wrong values."""
    if restore.secrets or restore.as_snapshot:
        return None
    source = due.source_of_secrets(update.cluster.state, update.record, restore)
    kept = needs.saved_with(update.cluster.state, source, restore.claim)
    lost = sorted(set(source.status.secrets or ()) - kept.keys())
    if not kept and not lost:
        return None
    if _is_too_early(update, restore):
        is_awaited = restore.id == RECREATE and update.now < restore.at + _CLAIM_COMES_IN
        return not_yet(f"waiting for the new claim {restore.name}") if is_awaited else None
    notes = [_Remark(f"The copy of Secret {some(lost)} is no longer in the vault")] if lost else []
    if why := _why_withheld(update.cluster, source, restore):
        notes.append(_Remark(f"Secret {some(sorted(kept))} was not put back, because {why}"))
    elif waiting := await _await_sync(update, restore, kept):
        return waiting
    else:
        notes += await _put_back_each(update, restore, list(kept.values()))
    _report(update, restore, notes)
    restore.secrets = restore.secrets or f"Its Secrets are in place: {some(sorted(kept))}"
    return None


async def _put_back_each(update: RecordUpdate, restore: Restore, kept: list[KeptSecret]) -> list[_Remark]:
    notes = [await _put_back_one(update, restore, copy) for copy in kept]
    notes += [_if_unread(update.cluster.state, restore, copy) for copy in kept]
    for copy in _unused_earlier(update.cluster.state, update.record):
        _leave_unused(restore, copy)
        doubt = "may not fit: an earlier restore of this data left it as it found it"
        notes.append(_Remark(f"Secret {copy.origin.name} {doubt}. {_where(copy)}"))
    return list(filter(None, notes))


def _if_unread(state: ClusterState, restore: Restore, kept: KeptSecret) -> _Remark | None:
    """A release that is renamed has other names for its Secrets too, and nothing says which is which."""
    origin, graph = kept.origin, state.graph
    is_for_pods = not origin.owners and origin.claim_uid not in origin.users
    has_workload = restore.replaces or graph.mounting(restore.namespace, restore.name)
    is_renamed = restore.name != origin.claim
    if not (is_renamed and has_workload and is_for_pods) or graph.reading(restore.namespace, origin.name):
        return None
    return _Remark(
        f"No workload reads Secret {origin.name}, which goes with this data. If that of claim "
        f"{restore.name} reads another Secret, copy the values into that one, and restart its pods"
    )


def _unused_earlier(state: ClusterState, record: Record) -> list[KeptSecret]:
    """A claim keeps the Secrets that its pods read, also those that its restore said might not fit."""
    uid, in_vault = record.spec.target.uid, state.index(SecretIndex).by_name
    restores = (it for source in state.restored_from(uid) for it in source.status.restores if it.made == uid)
    return [in_vault[name] for it in restores for name in it.unused_copies or () if name in in_vault]


def _leave_unused(restore: Restore, kept: KeptSecret) -> None:
    restore.unused_copies = sorted({*(restore.unused_copies or ()), kept.name})


def _report(update: RecordUpdate, restore: Restore, notes: list[_Remark]) -> None:
    restore.secrets = ". ".join(note.message for note in notes)
    for message, event in notes:
        if event:
            update.note(event, message)


def _is_too_early(update: RecordUpdate, restore: Restore) -> bool:
    """Says whether another claim has the name, or the new one was only asked of a webhook."""
    claim = update.cluster.state.graph.claim(restore.namespace, restore.name)
    if claim and claim.uid == restore.replaces:
        return True
    if claim and not claim.deleted_at and claim.uid != restore.made and not makes_claim(update.record, claim):
        return True  # Another claim has taken the name, and the restore will fail.
    return (
        restore.id == RECREATE and not restore.asked_for and (claim is None or claim.deleted_at is not None)
    )


def _why_withheld(cluster: ClusterAccess, source: Record, restore: Restore) -> str | None:
    if not cluster.settings.keep_secrets:
        return "the chart value keepSecrets is off"
    if restore.may_copy_secrets or due.stays_at_home(cluster.state, source, restore):
        return None
    asked = "" if restore.namespace == source.spec.target.home else "with --with-secrets, "
    return (
        f"it must be restored {asked}by someone who may get Secrets where it was saved or in "
        f"{names.VAULT}, and write them in {restore.namespace}"
    )


async def _await_sync(update: RecordUpdate, restore: Restore, kept: dict[str, KeptSecret]) -> Outcome | None:
    until = restore.at + due.SYNC_MAKES_IT_IN
    if restore.id != RECREATE or update.now >= until:
        return None
    for name, copy in kept.items():
        if not copy.origin.owners and not await copies.read_live(update.cluster, restore.namespace, name):
            return not_yet(f"waiting for Secret {name}", min(until, update.now + timedelta(seconds=0.25)))
    return None


async def _put_back_one(update: RecordUpdate, restore: Restore, kept: KeptSecret) -> _Remark | None:
    """A refused Secret does not keep the data away."""
    cluster, name = update.cluster, kept.origin.name
    try:
        live, old = (
            await copies.read_live(cluster, restore.namespace, name),
            await copies.read_kept(cluster, kept),
        )
        if live:
            return await _settle_same_name(cluster, restore, kept, old, live)
        # A request to a webhook is all that is known of a claim that the operator makes for no workload.
        is_unproven = restore.asked_for and not cluster.state.graph.mounting(restore.namespace, restore.name)
        if is_unproven or (filler_of(old.metadata) and due.continues_as(kept.origin, restore)):
            later = "gets its saved values when its owner or its workload is created"
            return _Remark(f"Secret {name} {later}", event=None)
        await copies.create_again(cluster, kept.origin, old, restore.namespace)
    except ApiError as error:
        if error.is_passing or error.is_conflict or error.lacks_right:
            raise
        return _Remark(f"Secret {name} was not put back: {error.message}. {_where(kept)}")
    return None


async def _settle_same_name(
    cluster: ClusterAccess, restore: Restore, kept: KeptSecret, old: Secret, live: Secret
) -> _Remark | None:
    if not live.awaits_values and not live.keys_unlike(old):
        return None
    state, origin = cluster.state, kept.origin
    is_replaced_too = due.goes_with_replaced_claim(state, restore, live) and not live.wants_own_values
    if not is_replaced_too and not due.is_made_up(state, origin, old, live):
        is_read = needs.is_read_by_a_pod(state, live.namespace, live.name)
        why = "a running pod reads its present values" if is_read else "it has been changed on purpose"
    elif not due.continues_as(origin, restore) and not (restore.replaces and is_replaced_too):
        why = "the claim is restored under another name or namespace"
    elif others := sorted(claim.name for claim in due.claims_depending_on(state, live)):
        why = f"claim {some(others)} uses it"
    elif await copies.is_refilled(cluster, live):
        why = "a controller fills it"
    else:
        by_this_restore = origin.model_copy(update={"replaced_by": restore.id})
        news = await giving.give(cluster, kept._replace(origin=by_this_restore), old, live)
        return _Remark(news.message, news.reason) if news else None
    _leave_unused(restore, kept)
    return _Remark(
        f"Secret {live.name} is not as it was saved, and was not changed because {why}. {_where(kept)}"
    )


def _where(kept: KeptSecret) -> str:
    return f"The saved values are in Secret {names.VAULT}/{kept.name}"
