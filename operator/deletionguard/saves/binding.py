"""Hurries the binder and the provisioner, which look at an unchanged Pending claim only now and then."""

from datetime import datetime, timedelta

from deletionguard.api import names
from deletionguard.api.resources import CLAIM, VOLUME
from deletionguard.cache.objects import PersistentVolume, PersistentVolumeClaim
from deletionguard.saves.observe import Observation
from deletionguard.saves.steps import Patch, Revise


def hurry(seen: Observation, claim: PersistentVolumeClaim) -> Patch | None:
    """Touches the claim, since the binder may have seen its volume before that was reserved for it."""
    progress = "half-bound" if _is_half_bound(seen, claim) else "unbound"
    return touch(claim, f"{seen.record.name}/{_round(seen, claim)}/{progress}")


def hurry_if_slow(seen: Observation, claim: PersistentVolumeClaim) -> Patch | None:
    """Saves two writes for a claim that binds by itself."""
    is_slow = _round(seen, claim) or claim.has_bound or _is_half_bound(seen, claim)
    return hurry(seen, claim) if is_slow else None


def _is_half_bound(seen: Observation, claim: PersistentVolumeClaim) -> bool:
    """The binder's two workers race to mark the volume Bound. If the claim's worker loses, it stops there."""
    return seen.volume.is_bound and seen.volume.claim_uid == claim.uid


def next_hurry(seen: Observation, claim: PersistentVolumeClaim) -> datetime:
    return claim.created_at + timedelta(seconds=2 * 4 ** _round(seen, claim))


def _round(seen: Observation, claim: PersistentVolumeClaim) -> int:
    """Counts up after 2, 8, 32 s and so on, since each touch adds to the binder's one queue."""
    return int(max(0, (seen.now - claim.created_at).total_seconds())).bit_length() // 2


def touch(claim: PersistentVolumeClaim, value: str | None) -> Patch | None:
    if claim.annotations.get(names.TOUCHED) == value:
        return None
    return Patch(CLAIM, claim, {"metadata": {"annotations": {names.TOUCHED: value}}}, any_version=True)


def untouch(claim: PersistentVolumeClaim) -> Patch | None:
    """Removes the touch: nothing but finalizers may stay on a user's object."""
    return touch(claim, None)


def stamp(volume: PersistentVolume, now: datetime, then: Revise | None = None) -> Patch:
    """Gives a retained volume a new version, and changes nothing else."""
    return Patch(VOLUME, volume, {"metadata": {"annotations": {names.TOUCHED: now.isoformat()}}}, then=then)
