"""Which guards cover an object, and whether their gates do anything for it."""

from collections import Counter, defaultdict
from dataclasses import dataclass, field

from deletionguard.api import duration, names
from deletionguard.api.base import Selection
from deletionguard.api.gates import Gate
from deletionguard.api.guard import GuardSpec
from deletionguard.audit import objects
from deletionguard.audit.inventory import Inventory
from deletionguard.audit.manifests import guard_spec
from deletionguard.audit.objects import GroupKind, Item, Key, number, words
from deletionguard.audit.phrase import Phrase

_NAME_LABEL = "kubernetes.io/metadata.name"
_CLAIMS_IN_STATUS = 100
_Slot = tuple[str, GroupKind, tuple[str, ...]]


@dataclass(eq=False)
class Guard:
    item: Item
    spec: GuardSpec

    @property
    def finalizer(self) -> str:
        prefix = names.GUARD_FINALIZER if self.item.kind == objects.GUARD else names.CLUSTER_GUARD_FINALIZER
        return prefix + self.item.key.name

    def __str__(self) -> str:
        return str(self.item)


@dataclass(frozen=True)
class Cover:
    guard: Guard
    target: Item  # What the guard names: the object itself, or a claim's workload or volume.


@dataclass
class Verdict:
    guards: list[Key] = field(default_factory=list)
    reasons: list[Phrase] = field(default_factory=list)  # How each guard helps, or why it does not.
    not_holding: bool = False  # A guard would do, but the operator has not taken the object on.

    def add(self, other: "Verdict") -> None:
        self.guards += [key for key in other.guards if key not in self.guards]
        said = set(map(str, self.reasons))
        self.reasons += [reason for reason in other.reasons if str(reason) not in said]
        self.not_holding |= other.not_holding


class Guards:
    def __init__(self, inventory: Inventory) -> None:
        self._inventory = inventory
        items = (*inventory.of_kind(objects.GUARD), *inventory.of_kind(objects.CLUSTER_GUARD))
        self.all = {item.key: Guard(item, guard_spec(item)) for item in items}
        self._index: dict[_Slot, list[tuple[Guard, Selection]]] = defaultdict(list)
        targets = [(guard, target) for guard in self.all.values() for target in guard.spec.targets]
        uses = Counter(label for _, target in targets for label in _labels(target))
        for guard, target in targets:
            slot = _slot(target, uses)
            self._index[guard.item.key.namespace, target.group_kind, slot].append((guard, target))

    def naming(self, item: Item) -> list[Guard]:
        slots = [(), (item.key.name,), *item.labels.items()]
        found = {
            guard: None
            for namespace in dict.fromkeys((item.key.namespace, ""))
            for slot in slots
            for guard, target in self._index.get((namespace, item.kind, slot), ())
            if target.selects(item.key.name, item.labels) and self._reaches(guard, item)
        }
        return list(found)

    def _reaches(self, guard: Guard, item: Item) -> bool:
        selector = guard.spec.namespace_selector if guard.item.kind == objects.CLUSTER_GUARD else None
        name = item.key.name if item.kind == objects.NAMESPACE else item.key.namespace
        if selector is None or not name or guard.finalizer in item.finalizers:
            return True
        if namespace := self._inventory.get(objects.NAMESPACE, "", name):
            return selector.matches(namespace.labels | {_NAME_LABEL: name})
        # Of a Namespace that was not read, only the name is known.
        asked = {*(selector.match_labels or ()), *(each.key for each in selector.match_expressions or ())}
        return asked <= {_NAME_LABEL} and selector.matches({_NAME_LABEL: name})

    def covers(self, item: Item) -> list[Cover]:
        """One for each guard; where a guard names the object both ways, the direct one."""
        found: dict[Guard, Cover] = {}
        for target in (item, *self._inventory.guardians(item)):
            for guard in self.naming(target):
                found.setdefault(guard, Cover(guard, target))
        return list(found.values())

    def verdict(self, item: Item, *, on_volumes: bool) -> Verdict:
        verdict, covers = Verdict(), self.covers(item)
        live = self._inventory.context.live
        for cover in covers:
            helps, reason = effect(cover, item, on_volumes=on_volumes)
            if helps and live and cover.guard.finalizer not in item.finalizers:
                verdict.not_holding = True
                reason = Phrase("{} names it, but its finalizer is not on it", cover.guard)
            elif helps:
                verdict.guards.append(cover.guard.item.key)
            verdict.reasons.append(reason)
        if live:
            explained = {cover.guard.finalizer for cover in covers}
            for finalizer in item.finalizers:
                if (key := _guard_key(finalizer, item)) and finalizer not in explained:
                    verdict.add(self._held_by(key, item, on_volumes))
        return verdict

    def _held_by(self, key: Key, item: Item, on_volumes: bool) -> Verdict:
        """The operator holds the object for a guard that we did not see name it."""
        if key[:2] in self._inventory.context.hidden:
            return Verdict([key], [Phrase("{} holds it; its gates could not be read", key)])
        guard = self.all.get(key)
        if guard and item.kind == objects.CLAIM and _outlived_its_workload(item, guard):
            helps, reason = effect(Cover(guard, guard.item), item, on_volumes=on_volumes)
            return Verdict([key] if helps else [], [reason])
        return Verdict([], [Phrase("{} no longer names it, and lets go after lingerFor", key)])


def _outlived_its_workload(claim: Item, guard: Guard) -> bool:
    status = guard.item.body.get("status")
    listed = words(status, "claims")
    name = claim.key.name if guard.item.key.namespace else f"{claim.key.namespace}/{claim.key.name}"
    return name in listed or (len(listed) >= _CLAIMS_IN_STATUS and not number(status, "lingering"))


def _labels(target: Selection) -> list[tuple[str, str]]:
    return list((target.selector.match_labels or {}).items()) if target.selector else []


def _slot(target: Selection, uses: Counter[tuple[str, str]]) -> tuple[str, ...]:
    """The rarest thing that every selected object has, so that no object is tried against every guard."""
    return (target.name,) if target.name else min(_labels(target), key=uses.__getitem__, default=())


def _guard_key(finalizer: str, item: Item) -> Key | None:
    name = finalizer.partition("/")[2]
    if finalizer.startswith(names.GUARD_FINALIZER):
        return Key(*objects.GUARD, item.key.namespace, name)
    return (
        Key(*objects.CLUSTER_GUARD, "", name) if finalizer.startswith(names.CLUSTER_GUARD_FINALIZER) else None
    )


def effect(cover: Cover, item: Item, *, on_volumes: bool, in_use: bool = False) -> tuple[bool, Phrase]:
    """Whether the guard saves the object's data or refuses its deletion, and a sentence that says so."""
    guard, spec = cover.guard, cover.guard.spec
    direct = cover.target is item
    through = not direct and cover.target is not guard.item
    who = Phrase("{} through {}", guard, cover.target) if through else Phrase("{}", guard)
    if not spec.holds:
        return False, Phrase("{} is in mode {}, which holds nothing", who, spec.mode)
    if spec.mode == "Locked":
        return True, Phrase("{} (Locked)", who)
    acting = [gate for gate in spec.gates if _acts(gate, item, direct, on_volumes, in_use)]
    if certain := [gate.type for gate in acting if gate.when is None or gate.when.strip() == "true"]:
        return True, Phrase("{} ({})", who, ", ".join(dict.fromkeys(certain)))
    if acting:
        return False, Phrase("{} acts only when {}", who, acting[0].when)
    return False, Phrase("{} has no gate that saves it or refuses its deletion", who)


def _acts(gate: Gate, item: Item, direct: bool, on_volumes: bool, in_use: bool) -> bool:
    if gate.settings.preserving:
        return on_volumes
    if gate.job:
        return direct
    if gate.delay:
        return bool(duration.parse(gate.delay.duration))
    if gate.unused:  # It lets a claim go together with its workload, which is what a bad merge does.
        return item.kind in (objects.CRD, objects.NAMESPACE) or in_use
    return True
