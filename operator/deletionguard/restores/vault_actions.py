"""Restore and Purge: finds the records that they mean, and tells when they have ended."""

from collections.abc import Iterable, Sequence
from datetime import timedelta

from deletionguard.api import names
from deletionguard.api.action import RestoreOptions
from deletionguard.api.record import RECREATE, Record, Restore, SavedSnapshot
from deletionguard.api.resources import CLAIM, NAMESPACE, RECORD, SNAPSHOT
from deletionguard.cache import lifecycle, messages
from deletionguard.cache.access import ClusterAccess
from deletionguard.cache.objects import ApiObject, PersistentVolume, PersistentVolumeClaim
from deletionguard.cache.record_update import RecordUpdate
from deletionguard.cache.state import ClusterState
from deletionguard.deletions.action import Action, ActionRefused, ActionResult
from deletionguard.restores import replacing, start_empty
from deletionguard.restores.parts import RestoreParts
from deletionguard.saves import catalog, checkpoint_catalog, custody, purge_report
from deletionguard.saves.custody import BindingState
from deletionguard.saves.purge import reaches, why_admin_may_not

_CREATE_IS_STORED_IN = timedelta(seconds=3)  # As a rule. A claim that comes later stays Pending.


def _within_reach(cluster: ClusterAccess, action: Action, records: Iterable[Record]) -> list[Record]:
    """A namespace that was made again under the same name may be another tenant's."""
    at_home = [record for record in records if action.home in record.spec.target.homes]
    if action.namespace == names.VAULT:
        return at_home
    # A re-created namespace may use the saves, but not erase them.
    if action.spec.type not in ("Purge", "PurgeBin"):
        return [record for record in at_home if catalog.inherits(cluster.state, record)]
    namespace = cluster.state.graph.namespace(action.namespace)
    return [record for record in at_home if namespace and record.spec.namespace_uid == namespace.uid]


def _records_of_claim(cluster: ClusterAccess, action: Action) -> list[Record]:
    return _within_reach(
        cluster, action, cluster.state.records_of_claim(action.home, action.spec.target.name)
    )


def _records_and_holders(cluster: ClusterAccess, action: Action) -> list[Record]:
    """Returns the claim's records, and those that have its data now."""
    records = _records_of_claim(cluster, action)
    holders = (catalog.present_holder(save, cluster.state.records) for save in catalog.saves_in(records))
    return [*records, *(holder.record for holder in holders)]


def _chosen(cluster: ClusterAccess, action: Action) -> catalog.Save | None:
    records, target = _records_of_claim(cluster, action), action.spec.target
    of_checkpoint = checkpoint_catalog.find(records, target.name, target.uid)
    return of_checkpoint or catalog.choose_save(catalog.saves_in(records), target.name, target.uid)


def _editable(cluster: ClusterAccess, record: Record) -> Record:
    update = cluster.records.editable(record.spec.target.uid)
    assert update
    return update


async def restore(parts: RestoreParts, cluster: ClusterAccess, action: Action) -> ActionResult:
    if action.spec.restore and action.spec.restore.start_empty:
        return await start_empty.carry_out(cluster, action)
    if action.reached:
        known = cluster.state.records_by_name
        reached = [known[name] for name in action.reached if name in known]
        if not _joined_in_vain(cluster, action, reached):
            return _restore_progress(action, reached)
    if action.kind != CLAIM.group_kind:
        raise ActionRefused(
            "a Restore names a PersistentVolumeClaim; `kubectl deletionguard restore` takes workloads too"
        )
    for record in _records_and_holders(cluster, action):
        if any(entry.id == action.uid for entry in record.status.restores):
            return _restore_progress(action, [record])
    return await _start_restore(parts, cluster, action)


def _joined_in_vain(cluster: ClusterAccess, action: Action, records: list[Record]) -> bool:
    """Whether it followed another's restore, whose claim has been deleted and saved again."""
    entry = _followed_restore(action, records)
    if entry is None or entry.id == action.uid or entry.state != "Done":
        return False
    later = cluster.state.records.get(entry.made or "")
    return later is not None and later.status.phase in ("Saving", "Deleted")


async def _start_restore(parts: RestoreParts, cluster: ClusterAccess, action: Action) -> ActionResult:
    entry = await _new_restore(cluster, action)
    there = await _result_of_earlier_restore(cluster, action, entry)
    entry.may_copy_secrets = await _may_copy_secrets(parts, cluster, action, entry)
    await _refuse_if_unused(parts, cluster, action, entry, there)
    # Chosen after the last wait, so that the record that decides is the one that is written.
    save = _chosen(cluster, action)
    if save is None:
        raise ActionRefused(_why_nothing_is_saved(action, _records_of_claim(cluster, action)))
    if not _same_restore(save.record, entry, there):
        save = catalog.present_holder(save, cluster.state.records)
        entry.claim = save.name
    if earlier := _same_restore(save.record, entry, there):
        if entry.may_copy_secrets and not earlier.may_copy_secrets and _can_add_secrets(action, earlier):
            return await _add_secrets(parts, cluster, action, save.record, earlier)
        if earlier.active:
            return await _join(cluster, action, save.record, earlier)
        return ActionResult(f"Already restored: {earlier.message}", [save.record])
    _refuse_if_being_replaced(cluster, entry)
    if _was_just_left(cluster.state, save.record):
        return ActionResult("waiting for its volume to be taken back from a deleted claim", phase="Running")
    awaiting = _claim_that_waits(cluster, entry)
    entry.source = awaiting.data_source_name if awaiting else None
    try:
        volume_fits = awaiting is None or save.volume is None or catalog.volume_fits(save, awaiting)
        source = catalog.choose_source(save, entry, volume_fits=volume_fits)
    except catalog.NoSource as error:
        if waiting := await _await_abandoned_restore(cluster, action, save.record):
            return ActionResult(waiting, phase="Running")
        raise ActionRefused(str(error)) from None
    entry.snapshot = source.name if isinstance(source, SavedSnapshot) else None
    record = _editable(cluster, save.record)
    lifecycle.start_restore(record, entry)
    action.note(
        record, "RestoreRequested", f"asked to restore {entry.claim} as {entry.namespace}/{entry.name}"
    )
    await cluster.records.save(record)
    return _restore_progress(action, [record])


def _was_just_left(state: ClusterState, record: Record) -> bool:
    """A restore that began now would take the claim that has gone for its own, and end."""
    saved = record.status.volume
    watched = state.graph.volume(saved.name) if saved and saved.available else None
    if watched is None or not record.is_released or custody.is_being_restored(record):
        return False
    volume = PersistentVolume(watched.unpacked())
    binding = custody.who_has(state, record, volume, PersistentVolumeClaim({}))
    return binding is BindingState.LEFT_BY_CLAIM and volume.claim_uid not in state.graph.by_uid


def _refuse_if_being_replaced(cluster: ClusterAccess, entry: Restore) -> None:
    if not entry.as_snapshot and replacing.running(cluster.state, entry.namespace, entry.name):
        cancel = messages.command_line("cancel", f"pvc/{entry.name}", entry.namespace)
        raise ActionRefused(f"another save is replacing claim {entry.name}. To stop that: {cancel}")


def _claim_that_waits(cluster: ClusterAccess, entry: Restore) -> PersistentVolumeClaim | None:
    """Returns the Pending claim that has the restore's name and waits for data. The restore fills it."""
    claim = cluster.state.graph.claim(entry.namespace, entry.name)
    if claim is None or claim.deleted_at or claim.uid == entry.replaces or entry.as_snapshot:
        return None
    return PersistentVolumeClaim(claim.unpacked()) if claim.facts.awaits_save else None


async def _result_of_earlier_restore(cluster: ClusterAccess, action: Action, entry: Restore) -> ApiObject:
    """Reads what has the restore's name now. That matters only if an earlier restore may have made it."""
    if not any(record.status.restores for record in _records_and_holders(cluster, action)):
        return ApiObject({})
    kind = SNAPSHOT if entry.as_snapshot else CLAIM
    return ApiObject(await cluster.client.get(kind, entry.namespace, entry.name) or {})


async def _await_abandoned_restore(cluster: ClusterAccess, action: Action, stored: Record) -> str | None:
    """What to wait for, if the volume is reserved for a re-created claim that is going, or is not there."""
    for index, entry in enumerate(stored.status.restores):
        if not entry.active or entry.id != RECREATE:
            continue
        claim = cluster.state.graph.claim(entry.namespace, entry.name)
        if claim and claim.deleted_at:
            return f"waiting for the Terminating claim {entry.name} to go"
        if claim is None:
            if action.now - entry.at > _CREATE_IS_STORED_IN and not entry.asked_for and not entry.cancelled:
                record = _editable(cluster, stored)
                record.status.restores[index].cancelled = action.act
                await cluster.records.save(record)
            return f"waiting to see whether claim {entry.name} is created again"
    return None


async def _refuse_if_unused(
    parts: RestoreParts, cluster: ClusterAccess, action: Action, entry: Restore, there: ApiObject
) -> None:
    target = action.spec.target
    save = _chosen(cluster, action)
    is_in_place = (entry.namespace, entry.name) == (action.home, target.name) and not entry.as_snapshot
    if save is None or not is_in_place or _same_restore(save.record, entry, there):
        return
    if why := await parts.why_unused(cluster.client, save, cluster.state.records_in(save.namespace)):
        raise ActionRefused(why)


async def _join(cluster: ClusterAccess, action: Action, stored: Record, running: Restore) -> ActionResult:
    """The claim whose creation started that restore may have been refused, or deleted again."""
    record = _editable(cluster, stored)
    if running.id == RECREATE:
        record.status.restores[stored.status.restores.index(running)].asked_for = True
        await cluster.records.save(record)
    return _restore_progress(action, [record])


def _can_add_secrets(action: Action, restore: Restore) -> bool:
    """One that replaced a claim may overwrite Secrets, and this action's author was not checked for that."""
    is_elsewhere = restore.id != RECREATE and restore.namespace != action.home
    return is_elsewhere and not restore.as_snapshot and not restore.replaces


async def _add_secrets(
    parts: RestoreParts, cluster: ClusterAccess, action: Action, stored: Record, earlier: Restore
) -> ActionResult:
    """Brings the Secrets that an earlier restore to the same place was not asked, or not allowed, to copy."""
    update = RecordUpdate(cluster, _editable(cluster, stored), action.now)
    entry = update.record.status.restores[stored.status.restores.index(earlier)]
    entry.may_copy_secrets, entry.secrets = True, None
    if not entry.active:  # Otherwise its next pass does this.
        for step in parts.before_restore:
            await step(update, entry)
        if earlier.secrets and entry.secrets:
            entry.message = entry.message.replace(earlier.secrets, entry.secrets)
    await update.save()
    return _restore_progress(action, [update.record])


async def _may_copy_secrets(
    parts: RestoreParts, cluster: ClusterAccess, action: Action, entry: Restore
) -> bool | None:
    save, options = _chosen(cluster, action), action.spec.restore
    is_asked_for = entry.namespace == action.home or (options and options.with_secrets)
    if save is None or not is_asked_for:
        return None
    holder = catalog.present_holder(save, cluster.state.records)
    return await parts.may_copy_secrets(cluster, action.author, holder, entry) or None


def _why_nothing_is_saved(action: Action, records: Sequence[Record]) -> str:
    target = action.spec.target
    past = [
        record for record in records if record.is_released and target.uid in (None, record.spec.target.uid)
    ]
    if past:
        latest = max(past, key=lambda record: record.spec.last_attempt.at)
        return f"the data of claim {target.name} is no longer saved. {latest.status.message}"
    return (
        f"nothing is saved of claim {target.name}. If its namespace was deleted and made again, "
        f"restoring takes rights in {names.VAULT}"
    )


async def _new_restore(cluster: ClusterAccess, action: Action) -> Restore:
    options, claim = action.spec.restore or RestoreOptions(), action.spec.target.name
    into = options.to_namespace or action.home
    watched = cluster.state.graph.namespace(into)
    namespace = watched.unpacked() if watched and not watched.deleted_at else None
    if into and namespace is None:  # It may have been created a moment ago.
        namespace = await cluster.client.get(NAMESPACE, None, into, metadata_only=True)
    if not namespace or into == names.VAULT:
        raise ActionRefused(f"namespace {into} does not exist, or cannot be restored into")
    return Restore(
        id=action.uid,
        claim=claim,
        namespace=into,
        namespace_uid=namespace["metadata"]["uid"],
        name=options.name or claim,
        as_snapshot=options.as_snapshot,
        replaces=None if options.as_snapshot else options.replaces,
        at=action.now,
    )


def _same_restore(record: Record, entry: Restore, there: ApiObject) -> Restore | None:
    """An earlier restore to the same place that is still running, or whose result is still there."""
    place = entry.claim, entry.namespace_uid, entry.name, entry.as_snapshot
    for earlier in reversed(record.status.restores):
        is_still_there = earlier.made == there.uid != entry.replaces and not there.is_terminating
        if (earlier.claim, earlier.namespace_uid, earlier.name, earlier.as_snapshot) == place and (
            earlier.active or is_still_there
        ):
            return earlier
    return None


def _followed_restore(action: Action, records: list[Record]) -> Restore | None:
    options, name = action.spec.restore or RestoreOptions(), action.spec.target.name
    place = options.to_namespace or action.home, options.name or name, options.as_snapshot
    entry = None
    for record in records:
        is_of_one_claim = (
            record.spec.target.group_kind == CLAIM.group_kind
        )  # Under whichever name it has now.
        for candidate in record.status.restores:
            if (candidate.namespace, candidate.name, candidate.as_snapshot) == place and (
                is_of_one_claim or candidate.claim == name
            ):
                entry = candidate
    return entry


def _restore_progress(action: Action, records: list[Record]) -> ActionResult:
    entry = _followed_restore(action, records)
    if entry is None:
        return ActionResult(f"its {RECORD.kind} has gone", records, "Failed")
    if entry.state == "Failed":
        return ActionResult(entry.message, records, "Failed")
    return ActionResult(
        entry.message or "starting", records, "Running" if entry.state == "Running" else "Succeeded"
    )


async def cancel_restore(cluster: ClusterAccess, action: Action) -> ActionResult | None:
    """None if no restore of that claim, or to that name, is running."""
    if action.kind != CLAIM.group_kind:
        return None
    state = cluster.state
    candidates = {record.name for record in _records_of_claim(cluster, action)}
    candidates |= {state.records[uid].name for uid in state.restoring[action.home, action.spec.target.name]}
    reached = []
    for name in sorted(candidates.union(action.reached) & state.records_by_name.keys()):
        record = _editable(cluster, state.records_by_name[name])
        await _cancel_in(cluster, action, record)
        if action.is_noted_in(record):
            reached.append(record)
    cancelled = [entry for record in reached for entry in record.status.restores if entry.cancelled]
    if not cancelled:
        return None
    is_stopping = any(entry.active for entry in cancelled)
    return ActionResult(cancelled[-1].message, reached, "Running" if is_stopping else "Succeeded")


async def _cancel_in(cluster: ClusterAccess, action: Action, record: Record) -> None:
    if not action.is_noted_in(record) and (meant := _restores_meant(cluster, action, record)):
        for entry in meant:
            entry.cancelled = action.act
        action.note(record, "RestoreCancelled", "cancelled the restore")
        await cluster.records.save(record)


def _restores_meant(cluster: ClusterAccess, action: Action, record: Record) -> list[Restore]:
    """The action may name the saved claim, or the one that is being made."""
    target = action.spec.target
    live = cluster.state.graph.claim(action.home, target.name)
    saved_uids = [save.uid for save in catalog.saves_in([record]) if save.name == target.name]
    names_the_save = record.spec.target.home == action.home and target.uid in (None, *saved_uids)
    names_the_new_claim = target.uid is None or (live is not None and live.uid == target.uid)
    meant = []
    for entry in record.status.restores:
        is_of_save = names_the_save and entry.claim == target.name
        is_to_name = names_the_new_claim and (entry.namespace, entry.name) == (action.home, target.name)
        if entry.active and entry.at <= action.created and (is_of_save or is_to_name):
            meant.append(entry)
    return meant


async def purge(cluster: ClusterAccess, action: Action) -> ActionResult:
    records = [_editable(cluster, record) for record in _records_to_purge(cluster, action)]
    unpurged = [record for record in records if not record.status.purged]
    for record in unpurged:
        for entry in (entry for entry in record.status.restores if entry.state == "Running"):
            cancel = messages.command_line("cancel", f"pvc/{entry.name}", entry.namespace)
            raise ActionRefused(f"a restore of it is running. To stop that: {cancel}")
    for record in unpurged:
        lifecycle.purge(record, action.act)
        action.note(record, "Purged", "asked to erase what was saved")
        await cluster.records.save(record)
    if erasing := purge_report.progress(records):
        return ActionResult(erasing, records, "Running")
    return ActionResult(_purge_report(cluster, action, records), records)


def _records_to_purge(cluster: ClusterAccess, action: Action) -> list[Record]:
    target = action.spec.target
    if action.is_on_namespace and target.name != action.home:
        raise ActionRefused(f"an action in {action.namespace} cannot purge namespace {target.name}")
    reachable = _within_reach(cluster, action, cluster.state.records_in(action.home))
    meant = [record for record in reachable if reaches(record, action.kind, target.name, target.uid)]
    for record in meant:
        if record.status.phase == "Saving" and not action.is_on_namespace:
            raise ActionRefused(f"{record.spec.target} is still being saved. {record.status.message}")
    saved = [
        record
        for record in meant
        if record.status.released_at and record.status.released_at <= action.created
    ]
    if not saved:
        raise ActionRefused(f"nothing is saved of {target.kind}/{target.name}")
    if action.spec.type != "PurgeBin":
        return saved
    return _old_saves_in_bin(saved, action)


def _old_saves_in_bin(saved: list[Record], action: Action) -> list[Record]:
    """Judges by when the action was made, so that a long purge reaches no more saves as it goes."""
    at = min(action.created, action.now)
    allowed = [record for record in saved if not why_admin_may_not(record, at)]
    if not allowed:
        raise ActionRefused(f"{saved[0].subject} stays, because {why_admin_may_not(saved[0], at)}")
    return allowed


def _purge_report(cluster: ClusterAccess, action: Action, records: list[Record]) -> str:
    remains = purge_report.outcome(cluster.state, records)
    if action.kind == CLAIM.group_kind:
        name = action.spec.target.name
        in_place = [save for save in catalog.saves_in(_records_of_claim(cluster, action)) if not save.final]
        if others := [str(save.record.spec.target) for save in in_place if save.name == name]:
            remains.append(
                f"A snapshot of it remains with other claims of {', '.join(others)}: purge that too"
            )
    return ". ".join(remains)
