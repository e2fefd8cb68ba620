"""Says when a retained volume may have been erased on GKE Autopilot, where nothing of ours defends it."""

from deletionguard.api.record import SavedVolume
from deletionguard.cache.objects import PersistentVolume
from deletionguard.saves.custody import BindingState


def why_may_be_erased(saved: SavedVolume, where: BindingState, volume: PersistentVolume) -> str | None:
    """Says why the disk may be gone.

    A provisioner erases a retained volume as soon as its policy is Delete, and then deletes it.
    Both can happen before the operator looks, so a missing volume does not prove that its disk is there.
    """
    if saved.state != "Parked" or not PersistentVolume(saved.manifest or {}).has_provisioner:
        return None
    if where is BindingState.ABSENT:
        return "its PersistentVolume was deleted"
    is_unbound = where not in (BindingState.BOUND, BindingState.HANDED_OVER)
    if is_unbound and volume.reclaim_policy != "Retain":
        return f"its reclaim policy was changed to {volume.reclaim_policy}"
    return None
