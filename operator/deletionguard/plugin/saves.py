"""Which saved claims a `restore` means. No I/O."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from datetime import datetime

from deletionguard.api import names
from deletionguard.api.record import Record, Ref, SavedClaim
from deletionguard.api.resources import CLAIM, NAMESPACE, Obj
from deletionguard.decide.claims import ready_snapshot
from deletionguard.plugin.objects import Target
from deletionguard.plugin.records import happened_at


def is_set_aside(annotations: dict[str, str] | None, uid: str) -> bool:
    """Whether a restore deleted this claim to make way. A second run must not take it for the wanted one."""
    return (annotations or {}).get(names.SET_ASIDE) == uid


@dataclass(frozen=True)
class Save:
    """One claim's data, in one record."""

    record: Record
    name: str
    uid: str
    set_aside: bool = False

    @property
    def target(self) -> Target:
        return Target(CLAIM, self.record.spec.target.namespace, self.name)

    @property
    def final(self) -> bool:
        """False for a snapshot that was taken in place when the claim's workload was deleted."""
        return self.record.spec.target.uid == self.uid

    @property
    def at(self) -> datetime:
        return happened_at(self.record)

    @property
    def workloads(self) -> list[Ref]:
        return self.record.spec.workloads if self.final else [self.record.spec.target]

    @property
    def has_data(self) -> bool:
        """False once its volume has been given back and nothing else is kept."""
        return self.name in self.record.restorable_claims() or self.record.status.phase == "Saving"

    @property
    def is_volume_only(self) -> bool:
        status = self.record.status
        return bool(status.volume and status.volume.available and not ready_snapshot(self.record, self.name))

    def is_restored_as(self, claim: Obj) -> bool:
        """Whether this live claim was made from this save, or is being filled from it."""
        volume = self.record.status.volume
        if self.final and volume and claim["spec"].get("volumeName") == volume.name:
            return True
        place = claim["metadata"]["namespace"], claim["metadata"]["name"]
        return any(
            each.active or each.made == claim["metadata"]["uid"]
            for each in self.record.status.restores
            if (each.namespace, each.name) == place and each.claim == self.name and not each.as_snapshot
        )


def _claims(record: Record) -> list[SavedClaim]:
    volume = record.status.volume
    return [each.claim for each in record.status.snapshots] + ([volume.claim] if volume else [])


def saves_in(record: Record) -> list[Save]:
    """What can be restored, or has been: a second run must find it again, and not an older one."""
    if record.status.purged:
        return []
    wanted = {*record.restorable_claims(), *(e.claim for e in record.status.restores if e.state != "Failed")}
    found = {
        each.name: Save(record, each.name, each.uid, is_set_aside(each.annotations, each.uid))
        for each in _claims(record)
        if each.name in wanted
    }
    target = record.spec.target
    if record.status.phase == "Saving" and target.group_kind == ("", CLAIM.kind):
        found.setdefault(target.name, Save(record, target.name, target.uid))
    return list(found.values())


def _belongs(save: Save, target: Target) -> bool:
    if target.resource == NAMESPACE:
        return save.target.namespace == target.name
    return save.target == target or any(map(target.names, save.workloads))


def candidates(records: Iterable[Record], target: Target, since: datetime | None) -> list[Save]:
    """Oldest first, one for each claim UID. A final snapshot beats one that was taken in place."""
    every = [save for record in records for save in saves_in(record)]
    meant = {each.uid for each in every if _belongs(each, target) and (since is None or each.at >= since)}
    best = {each.uid: each for each in sorted(every, key=lambda e: (e.final, e.at)) if each.uid in meant}
    return sorted(best.values(), key=lambda each: each.at)


def latest(found: Sequence[Save]) -> list[Save]:
    """The last of each name that was not set aside."""
    by_name = {each.name: each for each in found if not each.set_aside}
    return [by_name[name] for name in sorted(by_name)]
