"""Works out what a change deletes in one environment, and which guard would catch it."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from enum import StrEnum

from deletionguard.api import duration
from deletionguard.audit import blind_spots, edits, objects, retirement, storage, workloads
from deletionguard.audit.blind_spots import StorageLoss
from deletionguard.audit.data import DataAtRisk, DataFinder, is_operated
from deletionguard.audit.edits import SyncTool
from deletionguard.audit.harm import HarmFinder
from deletionguard.audit.inventory import Inventory
from deletionguard.audit.objects import Item, Key, Unchecked, text
from deletionguard.audit.phrase import Phrase
from deletionguard.audit.protection import (
    Cover,
    GuardCoverage,
    GuardEffect,
    Protection,
    effect_of,
    is_retired,
)
from deletionguard.audit.removals import Cause, Removals
from deletionguard.audit.routes import cascades


class PlanOutcome(StrEnum):
    UNGUARDED = "unguarded"
    STRANDED = "stranded"  # This and the next are for harm that deletes no claim.
    NEEDED = "needed"
    GUARDED = "guarded"
    RETIRED = "retired"
    NO_DATA = "no-data"
    KEPT = "kept"


@dataclass(eq=False)
class PlannedDeletion:
    item: Item
    outcome: PlanOutcome
    cause: Phrase
    data: Phrase | None = None
    guards: list[Key] = field(default_factory=list)
    reasons: list[Phrase] = field(default_factory=list)  # How each guard helps, or why it does not.
    remarks: list[Phrase] = field(default_factory=list)
    contents_unseen: bool = False  # It counts as data only because what it holds could not be seen.
    is_partial: bool = False  # The object stays, and some of its storage goes.

    @property
    def order(self) -> tuple[int, bool, Key]:
        return list(PlanOutcome).index(self.outcome), self.contents_unseen, self.item.key


class ChangePlan:
    def __init__(self, old: Inventory, new: Inventory, tool: SyncTool | None, unknown: set[Key]) -> None:
        self._old, self._new = old, new
        self._data = DataFinder(old)
        self._guards, self._guards_after = GuardCoverage(old), GuardCoverage(new)
        self._removals = Removals(old, new, tool, unknown)
        self._refusals: dict[Key, Protection] = {}
        self.deletions: list[PlannedDeletion] = []
        self.unchecked: list[Unchecked] = []
        self._add_removals()
        self._add_edits()
        self._add_hooks()
        self._add_harm()
        known = {(guard.key, why) for guard, why in self._guards.unknown_targets()}
        self.notes = []
        for guard, why in self._guards_after.unknown_targets():
            if (guard.key, why) in known:
                self.notes.append(f"{guard} is not Ready: {why}.")
            else:
                self.unchecked.append(blind_spots.doubt(guard, "", why, why))

    def _is_here(self, item: Item) -> bool:
        return item.implied or item.cluster == self._old.context.cluster

    def _add_removals(self) -> None:
        for item, causes in self._removals.deleted.items():
            if self._is_here(item):
                self.deletions.append(self._deletion(item, causes))
        for item, why in self._removals.spared.items():
            if self._is_here(item) and item not in self._removals.deleted:
                self.deletions.append(PlannedDeletion(item, PlanOutcome.KEPT, why))
        for item in self._removals.in_unseen_charts:
            if at_risk := self._data.at_risk(item):
                doubt = "its chart is no longer seen, and may not have it (try --fetch)"
                self.unchecked.append(blind_spots.doubt(item, "", doubt, str(at_risk.what)))

    def _add_harm(self) -> None:
        finder = HarmFinder(self._old, self._new, self._removals)
        lost = {deletion.item for deletion in self.deletions if deletion.data}
        for outcome, found in (
            (PlanOutcome.STRANDED, finder.stranded()),
            (PlanOutcome.NEEDED, finder.needed()),
        ):
            for item, why, data in found:
                is_refused = item in self._removals.deleted and self._protection(item, False).guards
                if self._is_here(item) and item not in lost and not is_refused:
                    self.deletions.append(PlannedDeletion(item, outcome, why, data))

    def _add_edits(self) -> None:
        for before, after in self._survivors():
            subject = before or after
            assert subject
            found = list(blind_spots.judge(before, after))
            if before and after and is_operated(before) and edits.is_edited(before, after):
                found += blind_spots.lost_parts(before, after)
            for result in found:
                if isinstance(result, Unchecked):
                    self.unchecked.append(result)
                else:
                    self.deletions.append(self._storage_loss(subject, result))

    def _survivors(self) -> Iterator[tuple[Item | None, Item | None]]:
        """Yields both versions of what stays. A folder has an item only where it hides something."""
        for key, before in self._old.items.items():
            after = self._new.items.get(key)
            stays = before not in self._removals.deleted and (after or before.kind == objects.FOLDER)
            if stays and self._is_here(before):
                yield before, after
        old_folders = {item.entry_point for item in self._old.items.values()}
        for folder in self._new.of_kind(objects.FOLDER):
            if folder.key not in self._old.items and folder.key.name in old_folders:
                yield None, folder

    def _add_hooks(self) -> None:
        removals = self._removals
        running = [(item, False) for item in self._new.items.values() if removals.syncs(item)]
        gone = {item.key for item in removals.deleted}
        for item in self._old.items.values():
            if (item.app.key if item.app else item.key) in gone or (item in removals.spared and not item.app):
                running.append((item, True))
        for item, on_removal in running:
            if command := edits.deleting_hook(item, removals.tool_of(item.app), on_removal=on_removal):
                why = f"this hook will run, and its command has `{command}`"
                self.unchecked.append(
                    blind_spots.doubt(item, "", why, str(objects.significant_lines(item.spec)))
                )

    def _storage_loss(self, item: Item, loss: StorageLoss) -> PlannedDeletion:
        if loss.is_stranded:
            return PlannedDeletion(item, PlanOutcome.STRANDED, loss.why, storage.described(loss.parts))
        protection = self._protection(loss.claim, True)
        outcome = PlanOutcome.GUARDED if protection.guards else PlanOutcome.UNGUARDED
        data = storage.described(loss.parts)
        return PlannedDeletion(
            item, outcome, loss.why, data, protection.guards, protection.reasons, is_partial=True
        )

    def _deletion(self, item: Item, causes: list[Cause]) -> PlannedDeletion:
        at_risk, why = self._at_risk(item), causes[0].why
        if at_risk is None:
            return PlannedDeletion(item, PlanOutcome.NO_DATA, why, remarks=list(self._remarks(item)))
        protection = self._protection(item, at_risk.on_volumes)
        for claim in self._claims_behind(item, at_risk):
            protection.add(self._protection(claim, True))
        if not protection.guards:
            protection.add(self._refused_above(item))
        found = PlannedDeletion(
            item, PlanOutcome.UNGUARDED, why, at_risk.what, protection.guards, protection.reasons
        )
        found.contents_unseen = at_risk.rule in ("unseen", "unseen-chart")
        if self._is_meant(item):
            found.outcome = PlanOutcome.RETIRED
        elif protection.guards:
            found.outcome, found.remarks = PlanOutcome.GUARDED, list(self._retire_entries(item))
        elif at_risk.rule == "unseen-chart":
            doubt = f"it is removed with {at_risk.what}"
            self.unchecked.append(blind_spots.doubt(item, "", doubt, str(at_risk.what)))
            return PlannedDeletion(item, PlanOutcome.NO_DATA, why)
        else:
            found.remarks = self._removals.hints(item)
        return found

    def _covers_after(self, item: Item) -> Iterator[Cover]:
        """Yields its covers with each guard after the change. A workload that stays retires nothing."""
        for cover in self._guards.covers(item):
            if after := self._guards_after.all.get(cover.guard.item.key):
                yield Cover(after, cover.target if cover.target in self._removals.deleted else item)

    def _is_meant(self, item: Item) -> bool:
        return any(is_retired(cover, item) for cover in self._covers_after(item))

    def _retire_entries(self, item: Item) -> Iterator[Phrase]:
        for cover in self._covers_after(item):
            if any(map(retirement.reads_retire, cover.guard.spec.gates)):
                entry = retirement.as_yaml(cover.guard.item, cover.target)
                yield Phrase("If this is meant, add to spec.retire of {}: {}", cover.guard, entry)

    def _claims_behind(self, item: Item, at_risk: DataAtRisk) -> list[Item]:
        """Finds the claim whose guard also saves this object's data."""
        if item.kind == objects.VOLUME:
            return list(filter(None, [self._old.claim_of(item)]))
        if at_risk.rule == "asks-for-storage":
            return [storage.unknown_claim(item.key.namespace, item)]
        hidden = [unseen for unseen in item.unseen if unseen.hides_objects]
        namespaces = {unseen.release.namespace if unseen.release else None for unseen in hidden}
        return [
            storage.unknown_claim(name) for name in namespaces if name is not None and len(namespaces) == 1
        ]

    def _at_risk(self, item: Item) -> DataAtRisk | None:
        """Claims are deletions of their own, so their owners and users hold nothing here."""
        if item.kind == objects.VOLUME:
            return _volume(item)
        if item.kind == objects.NAMESPACE:
            return self._namespace(item)
        if item.kind in objects.GITOPS_APPS or item.kind == objects.FOLDER:
            return self._app(item)
        if item.kind == objects.XRD:
            return DataAtRisk(
                "xrd", Phrase("every composite and claim of its kinds, and their external resources")
            )
        at_risk = self._data.at_risk(item)
        if at_risk is None and (volume := self._old.volume_of(item)):
            edited = self._new.items.get(volume.key)
            return _volume(edited) if edited else None
        if at_risk is None or at_risk.claims or item.kind == objects.STATEFUL_SET:
            return None
        return None if at_risk.rule == "asks-for-storage" and self._retains_claims(item) else at_risk

    def _retains_claims(self, item: Item) -> bool:
        parts = storage.of_resource(item)
        return bool(parts) and all(part.is_retained for part in parts) and not self._goes(item.key.namespace)

    def _goes(self, namespace: str) -> bool:
        return self._old.get(objects.NAMESPACE, "", namespace) in self._removals.deleted

    def _app(self, app: Item) -> DataAtRisk | None:
        """Judges what it hides. What it was seen to deploy is judged object by object."""
        hidden = [unseen for unseen in app.unseen if unseen.hides_objects]
        is_shown_by_labels = self._removals.deployed_by(app) and all(each.is_elsewhere for each in hidden)
        if not hidden or is_shown_by_labels or not cascades(app):
            return None
        if all(unseen.release or unseen.why == objects.REMOTE_BASE for unseen in hidden):
            return self._unseen_charts(app, hidden[0].what)
        what = Phrase("whatever {} deployed, which could not be seen", hidden[0].what)
        return self._data.at_risk(app) or DataAtRisk("unseen", what)

    def _unseen_charts(self, app: Item, what: str) -> DataAtRisk | None:
        parts = storage.of_unseen_releases(app)
        is_kept = all(blind_spots.keeps(part, app, is_removed=True) for part in parts)
        if not is_kept or any(map(self._goes, storage.unseen_namespaces(app))):
            return self._data.at_risk(app)
        asked = (
            Phrase("asks to keep {}", storage.described(parts)) if parts else Phrase("asks for no storage")
        )
        return DataAtRisk("unseen-chart", Phrase("whatever {} makes, which was not seen; it {}", what, asked))

    def _namespace(self, namespace: Item) -> DataAtRisk | None:
        """Leaves it out where the manifests show what runs in it, since those objects are judged instead."""
        contents = self._old.in_namespace(namespace.key.name)
        is_shown = any(item.kind in objects.WORKLOADS or item.kind == objects.CLAIM for item in contents)
        releases = (
            release for item in self._removals.deleted if cascades(item) for release in item.unseen_releases
        )
        if is_shown or any(release.namespace == namespace.key.name for release in releases):
            return None
        return DataAtRisk("unseen", Phrase("whatever is in it, which these manifests do not show"))

    def _remarks(self, item: Item) -> Iterator[Phrase]:
        if item.kind == objects.CLAIM and not self._data.reclaim(item)[0]:
            yield Phrase("its volume stays: {}", self._data.reclaim(item)[1])
        elif item.kind == objects.NAMESPACE:
            yield Phrase("anything in it that these manifests do not show goes too")
        elif any(claim not in self._removals.deleted for claim in self._old.claims_from_templates(item)):
            yield Phrase("its claims stay behind; under another name or namespace it starts with empty ones")
        elif item.kind in objects.GUARDS:
            yield Phrase("its targets stay guarded for {} more", self._guards.all[item.key].spec.linger_for)
        elif is_operated(item) and self._retains_claims(item):
            yield Phrase("its claims stay behind, as its storage settings ask")

    def _protection(self, item: Item, on_volumes: bool) -> Protection:
        in_use = any(
            user not in self._removals.deleted and self._still_uses(user, item)
            for user in self._old.users(item)
        )
        protection, covers = Protection(), self._guards.covers(item)
        for cover in covers:
            protection.add(Protection.by(cover.guard, self._effect(cover, item, on_volumes, in_use)))
        before = {cover.guard.item.key for cover in covers}
        for cover in self._guards_after.covers(item):
            if cover.guard.item.key not in before and not protection.guards:
                late = "{} names it only after this change, which may be too late; merge that first"
                protection.add(Protection([], [Phrase(late, cover.guard)]))
        return protection

    def _still_uses(self, workload: Item, claim: Item) -> bool:
        after = self._new.items.get(workload.key)
        return after is not None and claim.key.name in workloads.mounted(after)

    def _effect(self, cover: Cover, item: Item, on_volumes: bool, in_use: bool) -> GuardEffect:
        """The edit of a guard may land before or after the deletion, so both versions must help."""
        effect = effect_of(cover, item, on_volumes=on_volumes, in_use=in_use)
        if not effect.protects:
            return effect
        after = self._guards_after.all.get(cover.guard.item.key)
        if after:
            edited = effect_of(Cover(after, cover.target), item, on_volumes=on_volumes, in_use=in_use)
            if not edited.protects:
                return GuardEffect(False, Phrase("after this change, {}", edited.reason))
            if after in self._guards_after.naming(self._new.items.get(cover.target.key, cover.target)):
                return effect
        linger = min((guard.spec.linger_for for guard in (cover.guard, after) if guard), key=duration.parse)
        if not duration.parse(linger):
            ends = Phrase("{} stops guarding it in this change, and its lingerFor is {}", cover.guard, linger)
            return GuardEffect(False, ends)
        return GuardEffect(
            True, Phrase("{}; it stops guarding in this change, but lingers for {}", effect.reason, linger)
        )

    def _refused_above(self, item: Item) -> Protection:
        """An object that goes only with others is safe if a guard refuses each of them, or one above."""
        protection, seen, queue = Protection(), {item}, [item]
        for deleted in queue:
            for cause in self._removals.deleted[deleted]:
                if cause.parent is None:
                    return Protection()
                if cause.parent in seen:
                    continue
                seen.add(cause.parent)
                if cause.parent.key not in self._refusals:
                    self._refusals[cause.parent.key] = self._protection(cause.parent, False)
                refusal = self._refusals[cause.parent.key]
                if refusal.guards:
                    protection.add(
                        Protection(refusal.guards, [Phrase("{} on {}", refusal.reasons[0], cause.parent)])
                    )
                else:
                    queue.append(cause.parent)
        return protection


def _volume(volume: Item) -> DataAtRisk | None:
    policy = text(volume.spec, "persistentVolumeReclaimPolicy") or "Retain"
    what = Phrase("a disk (volume {} has reclaim policy {})", volume.key.name, policy)
    return DataAtRisk("volume", what, on_volumes=True) if policy != "Retain" else None
