"""What a preserving gate wants kept. The gate only says so; the vault brings it about."""

from dataclasses import dataclass
from datetime import timedelta

from deletionguard.api.record import SavedSnapshot
from deletionguard.api.resources import Obj
from deletionguard.cache.outcomes import Verdict
from deletionguard.cache.watched import WatchedObject


@dataclass(frozen=True)
class WantedSnapshot:
    claim: WatchedObject
    snapshot_class: Obj
    keep_for: timedelta
    keep_jobs: str

    @property
    def class_name(self) -> str:
        return str(self.snapshot_class["metadata"]["name"])

    def is_met_by(self, snapshot: SavedSnapshot) -> bool:
        """Gates that ask for the same class share a snapshot."""
        is_usable = snapshot.state in ("Taking", "Ready")
        return is_usable and (snapshot.claim.uid, snapshot.class_name) == (self.claim.uid, self.class_name)


@dataclass(frozen=True)
class Keep:
    verdict: Verdict  # The gate's, once all of this is kept. Failed: it cannot work for this object.
    volume_for: timedelta | None = None  # How long the claim's volume stays retained.
    snapshots: tuple[WantedSnapshot, ...] = ()
