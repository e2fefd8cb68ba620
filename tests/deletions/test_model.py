"""The real decisions against a model of the promises, over random edits, deletions and restarts.

P1: a Terminating object keeps its finalizer until its record is released.
P4: what a guard names is held, and stays held for lingerFor after it leaves, or while its deletion is open.
P5: nothing else is. P7: a request belongs to one UID, and ends.

`Expected` is the model. All that is in `state` is decided by the product, and only stored here.
"""

from dataclasses import dataclass, replace
from datetime import UTC, datetime, timedelta

from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, invariant, rule

from deletionguard.api.resources import CLAIM, CONFIG_MAP, NAMESPACE, STATEFUL_SET
from deletionguard.cache import lifecycle
from deletionguard.cache.spec_store import SpecStore
from deletionguard.deletions import requests
from deletionguard.guards import coverage
from deletionguard.guards.finalizers import wanted_finalizers
from deletionguard.guards.inventory import GuardInventory
from tests.support.values import GUARD, START, attempt, guard_spec, put, state_of, target, terms, watched

LINGER = timedelta(hours=24)
STILL_NAMED = datetime.max.replace(tzinfo=UTC)
FOREIGN = "example.com/theirs"
OBJECTS = {"a": CONFIG_MAP, "b": CONFIG_MAP, "db": STATEFUL_SET, "data-db-0": CLAIM}
TARGETS = {
    "a by name": target(CONFIG_MAP, "a"),
    "maps by label": target(CONFIG_MAP, on="yes"),
    "db by label": target(STATEFUL_SET, on="yes"),
}
some_name = st.sampled_from(sorted(OBJECTS))
some_targets = st.sets(st.sampled_from(sorted(TARGETS)), min_size=1)


@dataclass
class Expected:
    labelled: bool
    left_at: datetime | None = None  # When the guard last named it. None if it is not guarded.
    asked_at: datetime | None = None
    adopted: bool = False  # The claim has been guarded through its workload.
    saving: bool = False


class Promises(RuleBasedStateMachine):
    def __init__(self):
        super().__init__()
        self.now = START
        self.created = 0
        self.state = state_of(watched(NAMESPACE, "prod"), terms(None))
        self.expected = {}
        self.targets = None
        self.disabled = False
        self.db_labelled = False

    def obj(self, name):
        return self.state.graph.get(OBJECTS[name].group_kind, "prod", name)

    @initialize(named=some_targets)
    def start_with_everything_labelled(self, named):
        for name in OBJECTS:
            self.create_or_relabel(name, True)
        self.edit_guard(named, False)

    @rule(name=some_name, labelled=st.booleans())
    def create_or_relabel(self, name, labelled):
        if name not in self.expected:
            self.created += 1
            spec = {"volumeClaimTemplates": [{"metadata": {"name": "data"}}]}
            put(
                self.state,
                watched(OBJECTS[name], name, uid=str(self.created), spec=spec, finalizers=[FOREIGN]),
            )
        put(self.state, replace(self.obj(name), labels={"on": "yes"} if labelled else {}))
        self.expected.setdefault(name, Expected(labelled)).labelled = labelled
        if name == "db":
            self.db_labelled = labelled
        self.settle()

    @rule(name=some_name)
    def remove(self, name):
        if self.expected.pop(name, None):
            self.state.graph.drop(OBJECTS[name].group_kind, "prod", name)
        self.settle()

    @rule(named=st.none() | some_targets, disabled=st.booleans())
    def edit_guard(self, named, disabled):
        self.targets = named
        self.disabled = disabled if named else self.disabled
        self.settle()

    @rule(name=some_name, admitted=st.booleans())
    def delete(self, name, admitted):
        obj = self.obj(name)
        if not obj or not obj.held or obj.deleted_at:
            return
        asked = attempt(self.now, by=f"user-{self.now}")
        record = self.state.records.get(obj.uid) or requests.opened(self.state, obj, asked)
        requests.count_attempt(record, asked)
        if admitted:
            lifecycle.hold(record)
            put(self.state, replace(obj, deleted_at=self.now))
        put(self.state, record)
        self.expected[name].asked_at = self.now
        self.expected[name].saving = admitted
        self.settle()

    @rule(name=some_name)
    def release(self, name):
        if name in self.expected and self.expected[name].saving:
            lifecycle.release(self.state.records[self.obj(name).uid], self.now, "Its gates have passed")
            self.settle()
            assert self.obj(name).finalizers == (FOREIGN,)
            self.remove(name)

    @rule(hours=st.sampled_from([1, 23, 25, 169]))
    def wait(self, hours):
        self.now += timedelta(hours=hours)
        self.settle()

    @rule()
    def restart(self):
        read_back = SpecStore().decode(SpecStore().encode(self.state.stored_specs[GUARD]))
        self.state = state_of(*self.state.graph.by_uid.values(), *self.state.records.values(), read_back)
        self.settle()

    def settle(self):
        """Stores what the decisions want until they want nothing more, which must be soon."""
        for _ in range(5):
            if not any([self.store_terms(), self.store_requests(), self.store_finalizers()]):
                return self.follow_in_model()
        raise AssertionError("the decisions never stop writing")

    def store_terms(self):
        spec = None
        if self.targets:
            targets = [TARGETS[name] for name in sorted(self.targets)]
            spec = guard_spec(targets=targets, mode="Disabled" if self.disabled else "Locked")
        stored = self.state.stored_specs[GUARD]
        inventory = GuardInventory(self.state, stored.revised(spec, self.now), self.now)
        for obj in self.state.graph.carriers[GUARD]:
            inventory.count(obj)
        put(self.state, inventory.revised_spec())
        return self.state.stored_specs[GUARD] != stored

    def store_requests(self):
        open_requests = [record for record in self.state.records.values() if record.is_open]
        for record in open_requests:
            requests.expire_if_due(self.state, record, [], self.now)
        return not all(record.is_open for record in open_requests)

    def store_finalizers(self):
        changed = False
        for obj in list(self.state.graph.by_uid.values()):
            holds = coverage.holds(self.state, obj, self.now)
            wanted = tuple(wanted_finalizers(self.state, obj, holds, view_is_complete=True))
            if wanted != obj.finalizers:
                put(self.state, replace(obj, finalizers=wanted))
                changed = True
        return changed

    def is_named(self, name, expected):
        targets = set() if self.disabled else self.targets or set()
        if OBJECTS[name] == CONFIG_MAP:
            by_name = name == "a" and "a by name" in targets
            return by_name or (expected.labelled and "maps by label" in targets)
        return "db by label" in targets and self.db_labelled and ("db" in self.expected or expected.adopted)

    def follow_in_model(self):
        for name, expected in self.expected.items():
            if self.is_named(name, expected):
                expected.left_at = STILL_NAMED
                expected.adopted = True
            elif self.disabled:
                expected.left_at = None
                expected.adopted = False
            elif expected.left_at:
                expected.left_at = min(expected.left_at, self.now)
            expected.adopted = expected.adopted and self.obj(name).held

    @invariant()
    def what_is_promised_is_held(self):
        for name, expected in self.expected.items():
            is_lingering = expected.left_at and self.now - expected.left_at < LINGER
            if expected.saving or is_lingering:
                assert self.obj(name).held, name
            elif not expected.left_at:
                assert not self.obj(name).held, name
            assert self.obj(name).finalizers[0] == FOREIGN

    @invariant()
    def a_request_is_open_until_it_lapses(self):
        for name, expected in self.expected.items():
            is_fresh = expected.asked_at is not None and self.now - expected.asked_at < requests.LAPSE
            record = self.state.records.get(self.obj(name).uid)
            assert bool(record and record.is_open) == (is_fresh or expected.saving), name

    @invariant()
    def a_container_is_marked_exactly_while_it_holds_something(self):
        assert self.state.graph.namespace("prod").marked == any(self.obj(name).held for name in self.expected)

    def teardown(self):
        """Without a guard, in the end nothing is held and nothing is remembered."""
        for name in OBJECTS:
            self.release(name)
        self.edit_guard(None, False)
        self.wait(169)
        assert not any(self.obj(name).held for name in self.expected)
        left = self.state.stored_specs[GUARD]
        assert (left.former, left.claims, left.left) == ([], {}, {})


TestPromises = Promises.TestCase
TestPromises.settings = settings(max_examples=80, stateful_step_count=25)
