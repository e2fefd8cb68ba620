"""Whether the guards that cover an object do anything for it.

What a guard covers is the operator's decision (`guards.coverage`), and what a gate does is the gate's own
declaration. This module only puts the two into sentences.
"""

import re
from dataclasses import dataclass, field
from typing import NamedTuple

from deletionguard.api import duration
from deletionguard.api.gates import Gate
from deletionguard.api.guard import GuardSpec
from deletionguard.audit import objects, retirement
from deletionguard.audit.inventory import Inventory
from deletionguard.audit.manifests import guard_spec
from deletionguard.audit.objects import Item, Key, number, words
from deletionguard.audit.operator_state import NAME_LABEL, OperatorState
from deletionguard.audit.phrase import Phrase
from deletionguard.cache.stored_spec import GuardKey
from deletionguard.guards import coverage

_CLAIMS_IN_STATUS = 100
_ON_KIND = re.compile(r"""target\.kind\s*(==|!=)\s*(['"])(\w+)\2""")


@dataclass(eq=False)
class AuditedGuard:
    item: Item
    spec: GuardSpec

    @property
    def key(self) -> GuardKey:
        return GuardKey(self.item.key.namespace, self.item.key.name)

    def __str__(self) -> str:
        return str(self.item)


@dataclass(frozen=True)
class Cover:
    guard: AuditedGuard
    target: Item  # What the guard names: the object itself, or a claim's workload or volume.


class GuardEffect(NamedTuple):
    protects: bool
    reason: Phrase


@dataclass
class Protection:
    guards: list[Key] = field(default_factory=list)
    reasons: list[Phrase] = field(default_factory=list)  # How each guard helps, or why it does not.
    not_holding: bool = False  # A guard would do, but the operator has not taken the object on.

    @classmethod
    def by(cls, guard: AuditedGuard, effect: GuardEffect) -> "Protection":
        return cls([guard.item.key] if effect.protects else [], [effect.reason])

    def add(self, other: "Protection") -> None:
        self.guards += [key for key in other.guards if key not in self.guards]
        said = set(map(str, self.reasons))
        self.reasons += [reason for reason in other.reasons if str(reason) not in said]
        self.not_holding |= other.not_holding


class GuardCoverage:
    def __init__(self, inventory: Inventory) -> None:
        self._inventory = inventory
        items = (*inventory.of_kind(objects.GUARD), *inventory.of_kind(objects.CLUSTER_GUARD))
        self.all = {item.key: AuditedGuard(item, guard_spec(item)) for item in items}
        self._operator = OperatorState(inventory, {guard.key: guard.spec for guard in self.all.values()})

    def naming(self, item: Item) -> list[AuditedGuard]:
        """The guards that name the object itself."""
        return [cover.guard for cover in self.covers(item) if cover.target is item]

    def covers(self, item: Item) -> list[Cover]:
        """One for each guard. The object need not be in the inventory."""
        if not self.all:
            return []
        state, watched = self._operator.state, self._operator.watched(item)
        covers = []
        for hold in coverage.guards_naming(state, watched):
            guard = self.all[_object_key(hold.key)]
            if self._depends_on_unread_labels(guard, item):
                continue
            if hold.direct:
                covers.append(Cover(guard, item))
                continue
            workloads = coverage.workloads_of(state, watched)
            named = [self._operator.item(obj) for obj in workloads if coverage.targets(guard.spec, obj)]
            covers.append(Cover(guard, min(named, key=lambda workload: workload.key)))
        return covers

    def _depends_on_unread_labels(self, guard: AuditedGuard, item: Item) -> bool:
        """Of a Namespace that was not read, only the name is known."""
        selector, namespace = guard.spec.namespace_selector, item.key.namespace
        if selector is None or not namespace or guard.key.finalizer in item.finalizers:
            return False
        asked = {*(selector.match_labels or ()), *(term.key for term in selector.match_expressions or ())}
        return bool(asked - {NAME_LABEL}) and self._inventory.get(objects.NAMESPACE, "", namespace) is None

    def protection(self, item: Item, *, on_volumes: bool) -> Protection:
        protection, covers = Protection(), self.covers(item)
        live = self._inventory.context.live
        for cover in covers:
            effect = effect_of(cover, item, on_volumes=on_volumes)
            is_held = item.implied or not live or cover.guard.key.finalizer in item.finalizers
            if effect.protects and not is_held:
                reason = Phrase("{} names it, but its finalizer is not on it", cover.guard)
                protection.add(Protection([], [reason], not_holding=True))
            else:
                protection.add(Protection.by(cover.guard, effect))
        if live:
            carried = coverage.carried_guards(self._operator.watched(item))
            for key in sorted(carried - {cover.guard.key for cover in covers}):
                protection.add(self._held_by(_object_key(key), item, on_volumes))
        return protection

    def _held_by(self, key: Key, item: Item, on_volumes: bool) -> Protection:
        """The operator holds the object for a guard that we did not see name it."""
        if (key.group, key.kind) in self._inventory.context.hidden:
            return Protection([key], [Phrase("{} holds it; its gates could not be read", key)])
        guard = self.all.get(key)
        if guard and item.kind == objects.CLAIM and _is_listed_in_status(item, guard):
            return Protection.by(guard, effect_of(Cover(guard, guard.item), item, on_volumes=on_volumes))
        return Protection([], [Phrase("{} no longer names it, and lets go after lingerFor", key)])


def _object_key(key: GuardKey) -> Key:
    return Key(*key.resource.group_kind, key.namespace, key.name)


def _is_listed_in_status(claim: Item, guard: AuditedGuard) -> bool:
    """The operator remembers a claim's workload after that has gone. Only the guard's status shows it."""
    status = guard.item.body.get("status")
    listed = words(status, "claims")
    name = claim.key.name if guard.item.key.namespace else f"{claim.key.namespace}/{claim.key.name}"
    is_cut_short = len(listed) >= _CLAIMS_IN_STATUS
    return name in listed or (is_cut_short and not number(status, "lingering"))


def effect_of(cover: Cover, item: Item, *, on_volumes: bool, in_use: bool = False) -> GuardEffect:
    """Whether the guard saves the object's data or refuses its deletion, and a sentence that says so."""
    guard, spec = cover.guard, cover.guard.spec
    direct = cover.target is item
    is_through = not direct and cover.target is not guard.item
    who = Phrase("{} through {}", guard, cover.target) if is_through else Phrase("{}", guard)
    if not spec.holds:
        return GuardEffect(False, Phrase("{} is in mode {}, which holds nothing", who, spec.mode))
    if spec.mode == "Locked":
        return GuardEffect(True, Phrase("{} (Locked)", who))
    keep_for = duration.parse(spec.keep_for)
    relevant = [gate for gate in spec.gates if on_volumes or not gate.settings.preserving]
    if is_retired(cover, item):
        relevant = [gate for gate in relevant if not retirement.reads_retire(gate)]
    acting = [
        gate
        for gate in relevant
        if gate.settings.protects(item.kind, direct=direct, keep_for=keep_for, in_use=in_use)
    ]
    if certain := [gate.type for gate in acting if is_never_skipped(gate, item)]:
        return GuardEffect(True, Phrase("{} ({})", who, ", ".join(dict.fromkeys(certain))))
    if acting:
        return GuardEffect(False, Phrase("{} acts only when {}", who, acting[0].when))
    if is_retired(cover, item):
        return GuardEffect(False, Phrase("{} lists it in retire, and saves nothing", who))
    if not keep_for and any(gate.settings.preserving for gate in relevant):
        return GuardEffect(False, Phrase("{} keeps nothing, because its keepFor is {}", who, spec.keep_for))
    return GuardEffect(False, Phrase("{} has no gate that saves it or refuses its deletion", who))


def is_retired(cover: Cover, item: Item) -> bool:
    guard = cover.guard
    is_asked = guard.spec.holds and any(map(retirement.reads_retire, guard.spec.gates))
    return is_asked and any(
        retirement.is_listed(guard.item, guard.spec, named) for named in (item, cover.target)
    )


def is_never_skipped(gate: Gate, item: Item) -> bool:
    """Of all that `when` can ask, only the target's kind is known before the request."""
    when = (gate.when or "true").strip()
    if on_kind := _ON_KIND.fullmatch(when):
        return (item.key.kind == on_kind[3]) == (on_kind[1] == "==")
    return when == "true"
