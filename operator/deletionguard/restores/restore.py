"""The plan of a restore, from its entry in the record to a claim that is bound to the saved data.

From the claim's own volume: reserve the volume for the new claim's name, create the claim unless someone else
does, wait until it is bound, and hand the volume over.

From a snapshot: offer it as a VolumeSnapshot in the new claim's namespace, create the claim from that, wait
until the driver has filled it, and remove the offer.

A restore creates claims, and never deletes one. If it is blocked, `undo` takes back what it has done.
"""

from datetime import datetime, timedelta
from typing import NamedTuple

from deletionguard.api.record import RECREATE, Restore, SavedSnapshot
from deletionguard.api.resources import CLAIM, NAMESPACE, STORAGE_CLASS, VOLUME
from deletionguard.cache.messages import some
from deletionguard.cache.objects import ApiObject, ClaimRef, PersistentVolumeClaim
from deletionguard.cache.outcomes import Outcome, waiting
from deletionguard.guards import coverage, only_copy
from deletionguard.restores import replacing
from deletionguard.restores.offer import offer
from deletionguard.restores.outcomes import AWAITING_POD, Restored, impossible, not_yet, restored
from deletionguard.restores.rebuilt_claim import LabelsForCopy, create_claim, give_up_fields
from deletionguard.saves import binding, claims, custody, reused_directories, snapshots, volumes
from deletionguard.saves.custody import BindingState
from deletionguard.saves.observe import Observation
from deletionguard.saves.steps import DONE, Address, Step

_ARRIVAL = timedelta(seconds=30)  # The CREATE that the webhook saw may still be refused after it.
_TIME_TO_FINISH = timedelta(minutes=10)  # For a restore that began just before its save expired.
_CHOSEN_BY_BINDER = "pv.kubernetes.io/bound-by-controller"  # A driver makes its volumes for one claim.


class _FilledClaim(NamedTuple):
    uid: str
    volume: str
    not_before: datetime  # It was created then, or later.


def check(seen: Observation, restore: Restore) -> Step | Outcome:
    """Finds out whether the restore may go on."""
    status = seen.record.status
    may_end = restore.state != "AwaitingPod"  # That was reported as done, so its snapshot stays for it.
    if status.purged and may_end:
        return impossible("it was purged")
    if restore.cancelled:
        return impossible(f"{restore.cancelled.by.username} cancelled it")
    if may_end and status.expires_at and status.released_at and not status.imported:
        time_to_finish = min(_TIME_TO_FINISH, status.expires_at - status.released_at)
        if seen.now >= max(status.expires_at, restore.at + time_to_finish):
            return impossible("the save expired before the restore could end")
    address = Address(NAMESPACE, "", restore.namespace)
    namespace = seen.get(address)
    if namespace.uid != restore.namespace_uid or namespace.is_terminating:
        return seen.confirm(address) or impossible(f"namespace {restore.namespace} has gone")
    return DONE


def plan(seen: Observation, restore: Restore, labels_for_copy: LabelsForCopy) -> Step | Outcome:
    claim = seen.claim(restore.namespace, restore.name)
    flow = _from_snapshot if restore.snapshot else _from_volume
    step = (
        replacing.await_deletion(seen, restore, claim, lambda: _prepare_snapshot(seen, restore))
        or give_up_fields(seen, restore)
        or flow(seen, restore, claim, labels_for_copy)
    )
    if isinstance(step, Restored) and _lacks_a_finalizer(seen, step.made):
        return not_yet(f"waiting for claim {claim.name} to be guarded")
    if isinstance(step, Outcome) and step.verdict.state == "Failed":
        return seen.confirm(_claim_address(restore)) or step
    return step


def undo(seen: Observation, restore: Restore) -> Step | Outcome:
    """Takes back the offer or the reservation. Whoever has got the volume meanwhile keeps it."""
    if called_off := replacing.call_off(seen, restore):
        return called_off
    if restore.snapshot:
        read = seen.confirm(*snapshots.source_addresses(seen.record, restore))
        return read or snapshots.remove_source(seen, restore) or DONE
    if not custody.has_volume(seen.record):
        return DONE
    if step := seen.confirm(seen.volume_address) or volumes.check(seen):
        return step
    is_reserved = seen.volume.claim_ref == ClaimRef(restore.namespace, restore.name)
    if is_reserved and seen.binding is BindingState.RESERVED:
        return volumes.retain(seen, custody.old_claim_ref(seen.record, seen.saved)) or DONE
    return DONE


# From the volume.


def _from_volume(
    seen: Observation, restore: Restore, claim: PersistentVolumeClaim, labels_for_copy: LabelsForCopy
) -> Step | Outcome:
    saved = seen.record.status.volume
    if not seen.record.is_released:
        return _await_save(seen)
    if saved and saved.state == "Returned":
        return _conclude(seen, restore)  # Whatever has become of the claim since.
    if not saved or not saved.available:
        return impossible("the claim has no volume to give back")
    if step := volumes.check(seen):
        return step
    if seen.binding is BindingState.HANDED_OVER:
        return volumes.note_handed_over(seen)
    if seen.binding is BindingState.BOUND:
        return _hand_over(seen, restore)
    return (
        _take_back_if_left(seen, restore, claim)
        or _await_name(seen, restore, claim)
        or _reserve(seen, restore, claim)
        or _bind(seen, restore, claim, labels_for_copy)
    )


def _await_save(seen: Observation) -> Outcome:
    graph = seen.state.graph
    old_claim = graph.by_uid.get(seen.record.spec.target.uid)
    if old_claim and (pods := graph.pods_mounting(old_claim)):
        return not_yet(
            f"waiting for pod {some(pod.name for pod in pods)} to stop, "
            "because the claim's name is not free until then"
        )
    return not_yet("waiting for the volume to be retained")


def _take_back_if_left(
    seen: Observation, restore: Restore, claim: PersistentVolumeClaim
) -> Step | Outcome | None:
    is_awaited = claim.volume_name == seen.saved.name and not claim.is_terminating
    if seen.binding is not BindingState.LEFT_BY_CLAIM or is_awaited:
        return None
    if restore.id == RECREATE:  # Another claim of the name may be on its way.
        return volumes.repair(seen)
    return impossible(f"claim {restore.name} was deleted before its restore had ended")


def _await_name(seen: Observation, restore: Restore, claim: PersistentVolumeClaim) -> Outcome | None:
    if not claim or claim.uid == seen.saved.claim.uid:
        return _await_new_claim(seen, restore)
    if claim.is_terminating:
        return _name_is_held(claim)
    return None if claim.volume_name in (seen.saved.name, None) else _name_is_taken(restore)


def _reserve(seen: Observation, restore: Restore, claim: PersistentVolumeClaim) -> Step | Outcome | None:
    """Reserves it without a UID, so that a StatefulSet which makes the claim first gets the data too."""
    saved, volume = seen.saved, seen.volume
    is_new = bool(claim) and claim.uid != saved.claim.uid
    # But the binder gives a Lost claim nothing by name.
    reservation = ClaimRef(restore.namespace, restore.name, claim.uid if is_new and claim.has_bound else "")
    if seen.binding is BindingState.ABSENT:
        return volumes.make_again(seen, reservation)
    if volume.is_terminating:
        message = f"waiting for the deleted volume {saved.name} to disappear, so that it can be created again"
        return volumes.repair(seen) or not_yet(message)
    return None if is_new and volume.claim_uid == claim.uid else volumes.retain(seen, reservation)


def _bind(
    seen: Observation, restore: Restore, claim: PersistentVolumeClaim, labels_for_copy: LabelsForCopy
) -> Step | Outcome:
    saved = seen.saved
    message = f"waiting for claim {restore.name} to bind to volume {saved.name}"
    if claim.uid == saved.claim.uid:
        return _name_is_held(claim)
    if claim:
        hurry = binding.hurry if restore.id == RECREATE else binding.hurry_if_slow
        return hurry(seen, claim) or not_yet(message, binding.next_hurry(seen, claim))
    if not seen.volume.is_available:  # Before that, the claim would get a FailedBinding warning.
        return not_yet(message)
    spec = claims.from_volume(saved.claim.spec, saved.name, saved.size_bytes)
    return create_claim(seen, restore, saved.claim, spec, labels_for_copy)


def _hand_over(seen: Observation, restore: Restore) -> Step | Outcome:
    saved, claim = seen.saved, seen.holder
    if (claim.namespace, claim.name) != (restore.namespace, restore.name):
        taken = impossible(f"someone has given volume {saved.name} to another claim")
        return seen.confirm(seen.volume_address, seen.holder_address) or taken
    step = volumes.hand_over(seen)
    if isinstance(step, Outcome):
        return not_yet(
            f"waiting to see whether another volume shares the disk of {saved.name}", step.recheck_at
        )
    if step:
        return step
    if claim.is_terminating:
        return not_yet(f"claim {claim.name} is being deleted again; its volume stays saved")
    if only_copy.FINALIZER in claim.finalizers and custody.is_declared_for_another(seen.record, saved, claim):
        return _conclude(seen, restore)  # The volume stays on Retain while this claim has it.
    return not_yet(f"waiting for claim {claim.name} to be guarded")


def _conclude(seen: Observation, restore: Restore) -> Outcome:
    saved = seen.saved
    went_to_an_earlier_restore = any(
        earlier.made and earlier.made == saved.returned_to for earlier in seen.record.status.restores
    )
    if went_to_an_earlier_restore and not saved.available:
        return impossible(f"volume {saved.name} was restored, and has just been saved again; restore again")
    if not _has_its_name(seen, restore, saved.returned_to or ""):
        return impossible(f"someone has given volume {saved.name} to another claim")
    message = f"Claim {restore.namespace}/{restore.name} is back on its own volume, {saved.name}"
    if saved.may_be_erased:
        message += (
            f". Check its data: the disk may have been erased or changed, because {saved.may_be_erased}"
        )
    return restored(saved.returned_to or "", message)


def _has_its_name(seen: Observation, restore: Restore, claim_uid: str) -> bool:
    """Says whether that claim has, or had, the name that the restore is to make."""
    if later := seen.state.records.get(claim_uid):
        return (later.spec.target.namespace, later.spec.target.name) == (restore.namespace, restore.name)
    return bool(claim_uid) and seen.claim(restore.namespace, restore.name).uid == claim_uid


# From a snapshot.


def _from_snapshot(
    seen: Observation, restore: Restore, claim: PersistentVolumeClaim, labels_for_copy: LabelsForCopy
) -> Step | Outcome:
    saved = next(snapshot for snapshot in seen.record.status.snapshots if snapshot.name == restore.snapshot)
    source = seen.get(snapshots.source_addresses(seen.record, restore)[0])
    if restore.as_snapshot:
        ready = restored(source.uid, f"VolumeSnapshot {restore.namespace}/{restore.name} is ready")
        return offer(seen, restore, saved) or ready
    if filled := _filled_claim(seen, restore, claim):
        message = f"Claim {restore.namespace}/{restore.name} is back, from snapshot {saved.name}"
        return (
            (binding.untouch(claim) if claim.uid == filled.uid else None)
            or _check_volume_is_new(seen, restore, filled)
            or seen.confirm(_claim_address(restore))
            or snapshots.remove_source(seen, restore)
            or restored(filled.uid, message)
        )
    return _await_name_for_snapshot(seen, restore, claim) or _fill(
        seen, restore, saved, claim, labels_for_copy
    )


def _prepare_snapshot(seen: Observation, restore: Restore) -> Step | Outcome | None:
    """Makes sure that a claim could be filled from the restore's snapshot, if it uses one."""
    saved = next((each for each in seen.record.status.snapshots if each.name == restore.snapshot), None)
    if saved is None:
        return None
    storage_class = _storage_class(seen, saved, PersistentVolumeClaim({}))
    return offer(seen, restore, saved) if isinstance(storage_class, ApiObject) else storage_class


def _filled_claim(seen: Observation, restore: Restore, claim: PersistentVolumeClaim) -> _FilledClaim | None:
    """One that was deleted again at once counts only if it was saved in turn."""
    source = claims.restore_source(seen.record, restore)
    if claim.data_source_name == source and claim.is_bound and not claim.is_terminating:
        return _FilledClaim(claim.uid, claim.volume_name or "", claim.created_at)
    for later in seen.state.records_of_claim(restore.namespace, restore.name):
        volume = later.status.volume
        had_our_source = volume and (volume.claim.spec.get("dataSource") or {}).get("name") == source
        if volume and had_our_source and later.spec.last_attempt.at > restore.at:
            return _FilledClaim(later.spec.target.uid, volume.name, restore.at.replace(microsecond=0))
    return None


def _check_volume_is_new(seen: Observation, restore: Restore, claim: _FilledClaim) -> Step | Outcome | None:
    """The binder prefers a volume that exists, whatever source the claim names."""
    if claim.uid in claim.volume:  # As a provisioner names what it makes.
        return None
    volume = seen.volume_named(claim.volume)
    if volume and (_CHOSEN_BY_BINDER in volume.annotations or volume.created_at < claim.not_before):
        return impossible(
            f"claim {restore.name} has bound volume {volume.name}, which was there already, so it does not "
            "have the snapshot's data. Restore again with --replace or --as"
        )
    return None if volume else seen.confirm(Address(VOLUME, "", claim.volume))


def _await_name_for_snapshot(
    seen: Observation, restore: Restore, claim: PersistentVolumeClaim
) -> Outcome | None:
    if not claim and restore.state == "AwaitingPod":
        return impossible(f"claim {restore.name} was deleted before a pod used it")
    if not claim:
        return _await_new_claim(seen, restore)
    if claim.is_terminating:
        return _name_is_held(claim)
    is_ours = claim.data_source_name == claims.restore_source(seen.record, restore)
    return None if is_ours else _name_is_taken(restore)


def _fill(
    seen: Observation,
    restore: Restore,
    saved: SavedSnapshot,
    claim: PersistentVolumeClaim,
    labels_for_copy: LabelsForCopy,
) -> Step | Outcome:
    storage_class = _storage_class(seen, saved, claim)
    if isinstance(storage_class, Outcome) and _has_made_its_claim(restore, claim):
        return not_yet(storage_class.verdict.message)  # A class is changed by deleting and creating it.
    if not isinstance(storage_class, ApiObject):
        return storage_class
    if claim and claims.requested_bytes(claim.spec) < saved.size_bytes:
        return impossible(f"claim {claim.name} asks for less than the snapshot's {saved.size_bytes} bytes")
    if going := reused_directories.erasures_in_the_way(seen.state, seen.record, restore):
        return not_yet(
            f"waiting until the driver has erased volume {some(going)}, because the new claim may get "
            "the same directory. If that does not end, set that volume's reclaim policy to Retain"
        )
    if step := offer(seen, restore, saved):
        return step
    source = seen.get(snapshots.source_addresses(seen.record, restore)[0])
    if not claim:
        spec = claims.from_snapshot(saved.claim.spec, source.name, saved.size_bytes)
        spec["storageClassName"] = storage_class.name
        return create_claim(seen, restore, saved.claim, spec, labels_for_copy)
    if restore.id == RECREATE and (touch := binding.touch(claim, source.uid)):
        return touch  # The claim came before its source, and the provisioner has backed off.
    if storage_class.raw.get("volumeBindingMode") == "WaitForFirstConsumer":
        message = (
            f"Claim {restore.namespace}/{restore.name} is filled from the snapshot when a pod first uses it"
        )
        return waiting(AWAITING_POD, message)
    return not_yet(f"waiting for the driver to fill claim {restore.name}")


def _has_made_its_claim(restore: Restore, claim: PersistentVolumeClaim) -> bool:
    return restore.state == "AwaitingPod" or (bool(claim) and restore.id != RECREATE)


def _storage_class(
    seen: Observation, saved: SavedSnapshot, claim: PersistentVolumeClaim
) -> ApiObject | Step | Outcome:
    """A claim that exists cannot change its class. One that we make may take another of the driver's."""
    asked = claim.storage_class if claim else saved.claim.spec.get("storageClassName")
    address = Address(STORAGE_CLASS, "", asked or "")
    own = seen.get(address)
    if own and claims.can_restore(own.raw, saved.driver):
        return own if claim else seen.confirm(address) or own
    if read := seen.confirm(address):
        return read
    classes = [found for found in map(seen.get, seen.caches.storage_classes()) if found]
    if not claim and (other := claims.obvious_class(classes, saved.driver)):
        return other
    lack = f"there is no StorageClass {asked} for it" if asked else "the claim has no StorageClass"
    return impossible(
        f"only driver {saved.driver} can restore the snapshot, and {lack}. "
        "Create one for that driver, or restore with --as-snapshot and make the claim yourself"
    )


# The new claim.


def _claim_address(restore: Restore) -> Address:
    return Address(CLAIM, restore.namespace, restore.name)


def _lacks_a_finalizer(seen: Observation, claim_uid: str) -> bool:
    claim = seen.state.graph.by_uid.get(claim_uid)
    if claim is None or claim.deleted_at or claim.held:
        return False
    return bool(coverage.holds(seen.state, claim, seen.now))


def _name_is_held(claim: PersistentVolumeClaim) -> Outcome:
    holders = some(claim.finalizers)
    return not_yet(f"waiting for the Terminating claim {claim.name} to go; it is held by {holders}")


def _name_is_taken(restore: Restore) -> Outcome:
    return impossible(f"another claim is named {restore.name}; give another name with --as, or --replace")


def _await_new_claim(seen: Observation, restore: Restore) -> Outcome | None:
    """Returns None if it is for us to make the claim."""
    if restore.id != RECREATE or restore.asked_for:
        return None
    if seen.now - restore.at > _ARRIVAL:
        return impossible(f"the new claim {restore.name} was not created")
    return not_yet(f"waiting for the new claim {restore.name}")
