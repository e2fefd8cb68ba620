"""Says if the guards that cover an object do anything for it.

What a guard covers is the operator's decision (`guards.coverage`), and what a gate does is the gate's own
declaration. This module only puts the two into sentences.
"""

import json
import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from difflib import get_close_matches
from operator import methodcaller
from typing import NamedTuple

from deletionguard.api import duration, names
from deletionguard.api.gates import Gate
from deletionguard.api.guard import GuardSpec, Retirement
from deletionguard.audit import objects
from deletionguard.audit.inventory import Inventory, defines
from deletionguard.audit.manifests import guard_spec
from deletionguard.audit.objects import Item, Key, entries, number, text, words
from deletionguard.audit.operator_state import NAME_LABEL, OperatorState
from deletionguard.audit.phrase import Phrase
from deletionguard.cache.stored_spec import GuardKey
from deletionguard.guards import coverage
from deletionguard.guards.recycle_bin import leaves_out

LEFT_OUT = Phrase("the recycle bin leaves it out, as scratch or by excludeNamespaces")
_CLAIMS_IN_STATUS = 100
_KINDS_OF_GROUP = {
    "": "ConfigMap Endpoints Event LimitRange Namespace Node PersistentVolume PersistentVolumeClaim Pod "
    "PodTemplate ReplicationController ResourceQuota Secret Service ServiceAccount",
    "apps": "ControllerRevision DaemonSet Deployment ReplicaSet StatefulSet",
    "batch": "CronJob Job",
}
_ON_KIND = re.compile(r"""target\.kind\s*(==|!=)\s*(['"])(\w+)\2""")


@dataclass(eq=False)
class AuditedGuard:
    item: Item
    spec: GuardSpec
    is_exempt: bool = False  # Its namespace is among the chart's exemptNamespaces.
    chart_keeps_secrets: bool = True

    @property
    def keeps_secrets(self) -> bool:
        return self.holds and self.chart_keeps_secrets and self.spec.keep_secrets is not False

    @property
    def holds(self) -> bool:
        return self.spec.holds and not self.is_exempt

    @property
    def key(self) -> GuardKey:
        return GuardKey(self.item.key.namespace, self.item.key.name)

    def __str__(self) -> str:
        return str(self.item)


@dataclass(frozen=True)
class Cover:
    guard: AuditedGuard
    target: Item  # What the guard names: the object itself, or a claim's workload or volume.

    def retires(self, item: Item) -> bool:
        """Says if the guard's `retire` lists the object or its target, for a gate that reads it."""
        spec, own = self.guard.spec, {self._entry(it).key for it in (item, self.target)}
        listed = any(entry.key in own for entry in spec.retire or ())
        return self.guard.holds and listed and any(gate.type == "retired" for gate in spec.gates)

    def advice(self) -> Phrase:
        line = f"- {json.dumps(self._entry(self.target).dump())}"
        return Phrase("If this is meant, add to spec.retire of {}: {}", self.guard, line)

    def _entry(self, item: Item) -> Retirement:
        """Builds the entry without validation, since nothing has validated the manifest's name either."""
        _, kind, namespace, name = item.key
        ns = namespace if namespace and self.guard.item.kind == objects.CLUSTER_GUARD else None
        return Retirement.model_construct(api_version=item.api_version, kind=kind, name=name, namespace=ns)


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
        self.all = {
            item.key: AuditedGuard(
                item, guard_spec(item), self._is_exempt(item), self._may_keep_secrets(item)
            )
            for item in items
        }
        self.recycle_bin = next((guard for guard in self.all.values() if guard.spec.recycle_bin), None)
        self._operator = OperatorState(inventory, {guard.key: guard.spec for guard in self.all.values()})

    def _may_keep_secrets(self, guard: Item) -> bool:
        """Asks the guard's status too, since one namespace's audit does not see the operator."""
        warnings = words(guard.body, "status", "warnings")
        is_warned = any("chart value keepSecrets" in warning for warning in warnings)
        return self._inventory.context.chart_keeps_secrets and not is_warned

    def _is_exempt(self, guard: Item) -> bool:
        name = guard.key.namespace
        namespace = self._inventory.get(objects.NAMESPACE, "", name)
        labels = (namespace.labels if namespace else {}) | {NAME_LABEL: name}
        reasons = [text(condition, "reason") for condition in entries(guard.body, "status", "conditions")]
        is_listed = any(exempt.include(name, labels) for exempt in self._inventory.context.exemptions)
        return "Exempt" in reasons or (bool(name) and is_listed)

    def unknown_targets(self) -> Iterator[tuple[Item, str]]:
        """Yields the guards in files that would not be Ready, because a target's kind does not exist."""
        if self._inventory.context.live or not self.all:
            return
        known = {key[:2] for key in self._inventory.items} | {objects.CRD, objects.STORAGE_CLASS}
        known |= set(map(defines, self._inventory.of_kind(objects.CRD)))
        known |= {(group, kind) for group, kinds in _KINDS_OF_GROUP.items() for kind in kinds.split()}
        spellings = [f"{group}/{kind}".lower() for group, kind in known]
        for guard in self.all.values():
            for target in (target for target in guard.spec.targets if target.group_kind not in known):
                is_near = get_close_matches("/".join(target.group_kind).lower(), spellings, 1, 0.95)
                if is_near or target.group_kind[0] in _KINDS_OF_GROUP:
                    yield guard.item, f"{target.api_version} has no kind {target.kind}, which it names"

    def naming(self, item: Item) -> list[AuditedGuard]:
        """Gives the guards that name the object itself."""
        return [cover.guard for cover in self.covers(item) if cover.target is item]

    def covers(self, item: Item) -> list[Cover]:
        """Gives one cover for each guard. The object need not be in the inventory."""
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
        if on_volumes and self.bin_leaves_out(item):
            protection.add(Protection([], [LEFT_OUT]))
        if live:
            carried = coverage.carried_guards(self._operator.watched(item))
            for key in sorted(carried - {cover.guard.key for cover in covers}):
                protection.add(self._held_by(_object_key(key), item, on_volumes))
        return protection

    def bin_leaves_out(self, item: Item) -> bool:
        """Says if the recycle bin is on, and this is a claim that is excluded or marked as scratch."""
        if self.recycle_bin is None or item.kind != objects.CLAIM:
            return False
        state = self._operator.state
        return leaves_out(state, state.stored_specs[self.recycle_bin.key], self._operator.watched(item))

    def _held_by(self, key: Key, item: Item, on_volumes: bool) -> Protection:
        """The operator holds the object for a guard that we did not see name it."""
        if (key.group, key.kind) in self._inventory.context.hidden:
            return Protection([key], [Phrase("{} holds it; its gates could not be read", key)])
        if key.name == names.ONLY_COPY:
            return Protection([], [Phrase("it was restored, and is guarded until its save would expire")])
        guard = self.all.get(key)
        if guard and item.kind == objects.CLAIM and _is_listed_in_status(item, guard):
            return Protection.by(guard, effect_of(Cover(guard, guard.item), item, on_volumes=on_volumes))
        return Protection([], [Phrase("{} no longer names it, and allows its deletion after lingerFor", key)])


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
    """Says whether the guard saves the object's data or refuses its deletion, and why."""
    guard, spec = cover.guard, cover.guard.spec
    is_through = cover.target not in (item, guard.item)
    who = Phrase("{} through {}", guard, cover.target) if is_through else Phrase("{}", guard)
    if not guard.holds:
        why = Phrase("one of the exemptNamespaces") if guard.is_exempt else Phrase("mode {}", spec.mode)
        return GuardEffect(False, Phrase("{} is in {}, so it holds nothing", who, why))
    if spec.mode == "Locked":
        return GuardEffect(True, Phrase("{} (Locked)", who))
    relevant = [gate for gate in spec.gates if _is_for(gate, on_volumes=on_volumes)]
    if cover.retires(item):
        relevant = [gate for gate in relevant if gate.type != "retired"]
    return _effect_of_gates(relevant, cover, item, who, in_use)


def _is_for(gate: Gate, *, on_volumes: bool) -> bool:
    """Says whether a gate is of use for data on volumes, or for data elsewhere."""
    return not gate.settings.preserving or on_volumes != bool(gate.retain_external)


def _effect_of_gates(gates: list[Gate], cover: Cover, item: Item, who: Phrase, in_use: bool) -> GuardEffect:
    spec, direct = cover.guard.spec, cover.target is item
    keep_for = duration.parse(spec.keep_for)
    protects = methodcaller("protects", item.kind, direct=direct, keep_for=keep_for, in_use=in_use)
    acting = [gate for gate in gates if protects(gate.settings)]
    if certain := [gate.type for gate in acting if is_never_skipped(gate, item)]:
        return GuardEffect(True, Phrase("{} ({})", who, ", ".join(dict.fromkeys(certain))))
    if acting:
        return GuardEffect(False, Phrase("{} acts only when {}", who, acting[0].when))
    if cover.retires(item):
        return GuardEffect(False, Phrase("{} lists it in retire, and saves nothing", who))
    if not keep_for and any(gate.settings.preserving for gate in gates):
        return GuardEffect(False, Phrase("{} keeps nothing, because its keepFor is {}", who, spec.keep_for))
    return GuardEffect(False, Phrase("{} has no gate that saves it or refuses its deletion", who))


def is_never_skipped(gate: Gate, item: Item) -> bool:
    """Of all that `when` can ask, only the target's kind is known before the request."""
    when = (gate.when or "true").strip()
    if on_kind := _ON_KIND.fullmatch(when):
        return (item.key.kind == on_kind[3]) == (on_kind[1] == "==")
    return when == "true"
