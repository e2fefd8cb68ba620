"""How Crossplane's objects belong together, which save a new one gets, and what keeps a save from erasure."""

from dataclasses import replace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from deletionguard.api import crossplane as xp
from deletionguard.api.record import SavedExternal
from deletionguard.api.resources import CRD, NAMESPACE, Resource
from deletionguard.cache.stored_spec import GuardKey
from deletionguard.crossplane import decisions, origins
from deletionguard.crossplane.due_families import DueFamilies
from deletionguard.guards import composition, coverage
from deletionguard.guards.guard_status import GuardFindings
from deletionguard.guards.inventory import GuardInventory
from tests.crossplane.orders import RETAIN
from tests.support import values
from tests.support.values import GUARD, START, at, guard_spec, state_of, target, terms, watched

CLAIMS = Resource("db.example.org/v1", "Instance", "instances")
COMPOSITES = Resource("db.example.org/v1", "XInstance", "xinstances", False)
DATABASES = Resource("sql.crossplane.io/v1", "Database", "databases", False)
NAMESPACED_DATABASES = Resource("sql.m.crossplane.io/v1", "Database", "databases")
PROD = watched(NAMESPACE, "prod")
CLAIM = watched(CLAIMS, "orders", spec={"compositeDeletePolicy": "Background"})
COMPOSITE = watched(
    COMPOSITES, "orders-x", namespace="", spec={"resourceRefs": [], "claimRef": CLAIM.ref.dump()}
)
SPEC = guard_spec(RETAIN, targets=[target(CLAIMS, "orders")])
STORED = terms(SPEC, kinds=[CLAIMS, COMPOSITES, DATABASES])


def database(name="db", external="pg", *, kind=DATABASES, config="default", spec=None, **more):
    annotations = {xp.EXTERNAL_NAME: external, xp.ENTRY: "database", **more.pop("annotations", {})}
    usual = {"forProvider": {}, "managementPolicies": ["*"], "providerConfigRef": {"name": config}}
    more.setdefault("namespace", "prod" if kind.namespaced else "")
    return watched(kind, name, spec=spec or usual, annotations=annotations, **more)


NEW = database("new", "", owner=COMPOSITE, annotations={xp.PAUSED_FOR: xp.ADOPTION})
ORIGIN = origins.origin_from(state_of(PROD).graph, [NEW, COMPOSITE, CLAIM])


def save(name, hours=0, *, origin=ORIGIN, expires=720, phase="Deleted", **fields):
    record = values.request(database(name), phase, values.attempt(at(hours=hours)))
    record.spec.target.claim_namespace, record.spec.namespace_uid = "prod", origin.namespace_uid
    record.status.expires_at = at(hours=expires)
    usual = {"name": "pg", "resource": "databases", "state": "Parked", "provider_config": "/default"}
    record.status.external = SavedExternal(origin=origin, deletes=True, **usual | fields)
    return record


def origin(**changes):
    return ORIGIN.model_copy(update=changes)


EARLIER_NAMESPACE = origin(namespace_uid="uid-of-an-earlier-one")
TRUSTING = terms(guard_spec(trustNamespaceName=True), GuardKey("", "trust"))
GONE = watched(COMPOSITES, "gone")
OLD = database(
    "old", owner=GONE, finalizers=[GUARD.finalizer_on("")], annotations={xp.ORIGIN: ORIGIN.model_dump_json()}
)

# What is there; the new one's origin; the save that it gets, or words of what it waits for.
STARTS = {
    "nothing saved": ([], ORIGIN, None),
    "the last of two": ([save("a"), save("b", 1)], ORIGIN, "b"),
    "the last was passed over": ([save("a"), save("b", 1, not_due_back="x")], ORIGIN, None),
    "an earlier one is asked for": ([save("a", asked_for="uid-prod"), save("b", 1)], ORIGIN, "a"),
    "another entry's": ([save("a", origin=origin(entries=["replica"]))], ORIGIN, None),
    "that of a nested composite": ([save("a", origin=origin(entries=["x", "database"]))], ORIGIN, None),
    "restore-from none": ([save("a")], origin(starts_empty=True), None),
    "none has stayed in Git": ([save("a", origin=origin(starts_empty=True))], origin(starts_empty=True), "a"),
    "re-created namespace": ([save("a", origin=EARLIER_NAMESPACE)], ORIGIN, "another team's"),
    "trusted namespace": ([save("a", origin=EARLIER_NAMESPACE), TRUSTING], ORIGIN, "a"),
    "asked for by a third namespace": (
        [save("a", origin=EARLIER_NAMESPACE, asked_for="uid-of-a-third")],
        ORIGIN,
        "another team's",
    ),
    "still being saved": ([save("a"), save("b", 1, phase="Saving")], ORIGIN, "still being saved"),
    "not yet deleted": ([save("a"), OLD, STORED], ORIGIN, "has not gone yet"),
    "being erased": ([save("a", expires=1)], ORIGIN, "being erased"),
    "expired and kept": ([save("a", expires=1, kept_because="x")], ORIGIN, "a"),
    "begun before a crash": ([save("a", expires=1, returned_to=NEW.uid), save("b", 1)], ORIGIN, "a"),
}


@pytest.mark.parametrize("case", STARTS)
def test_what_a_new_managed_resource_starts_with(case):
    things, own, expected = STARTS[case]
    start = decisions.how_to_start(state_of(PROD, CLAIM, COMPOSITE, NEW, *things), NEW, own, at(hours=2))
    if expected and " " in expected:
        assert (start.save, expected in start.wait) == (None, True)
    else:
        assert (start.save and start.save.spec.target.name, start.wait) == (expected, None)


@pytest.mark.parametrize(("root_name", "expected"), [("orders", "a"), ("anothers", None)])
def test_a_renamed_entry_gets_the_save_of_the_resource_that_it_names(root_name, expected):
    """Or its provider would set a new password, and a revert would bring back the wrong one."""
    renamed = database("new", owner=COMPOSITE, annotations={xp.PAUSED_FOR: xp.ADOPTION})
    root = ORIGIN.root.model_copy(update={"name": root_name})
    state = state_of(PROD, CLAIM, COMPOSITE, renamed, save("a", origin=origin(entries=["old"], root=root)))
    start = decisions.how_to_start(state, renamed, ORIGIN, START)
    assert (start.save and start.save.spec.target.name, start.wait) == (expected, None)


def in_region(region):
    return {"forProvider": {"region": region}}


# A live managed resource or another save; whether it certainly or possibly uses the save's resource.
USERS = {
    "the same name": (database("other"), (True, False)),
    "another name": (database("other", "pg2"), (False, False)),
    "another provider config": (database("other", config="b"), (False, True)),
    "the kind with namespaces": (database("other", kind=NAMESPACED_DATABASES), (False, True)),
    "the same region": (database("other", spec=in_region("eu")), (True, False)),
    "another region": (database("other", spec=in_region("us")), (False, False)),
    "a later save": (save("b", 1, expires=1), (True, False)),
    "an earlier save that is due too": (save("b", -1, expires=1), (False, False)),
    "an earlier save that is not due": (save("b", -1), (True, False)),
}


@pytest.mark.parametrize("case", USERS)
def test_who_else_uses_a_retained_resource(case):
    other, expected = USERS[case]
    own, live = save("a", expires=1, place={"region": "eu"}), [other] if hasattr(other, "facts") else []
    users = decisions.users_of(state_of(own, other), own, own.status.external, live, at(hours=2))
    assert (bool(users.certain), bool(users.possible)) == expected


def test_a_tenant_cannot_put_its_object_under_anothers_claim_by_naming_an_owner():
    intruder = database("intruder", kind=NAMESPACED_DATABASES, owner=COMPOSITE, namespace="other")
    own = database(owner=COMPOSITE)
    state = state_of(PROD, CLAIM, COMPOSITE, own, intruder, STORED)
    assert state.graph.composed(CLAIM) == [COMPOSITE, own]
    assert [hold.key for hold in coverage.holds(state, own, START)] == [GUARD]
    assert GuardKey.of_finalizer(GUARD.finalizer_on(""), "") == GUARD


def test_a_package_is_a_parent_and_its_revision_is_not():
    """Each upgrade of a provider deletes an old revision."""
    provider = watched(xp.PROVIDER, "sql")
    revision = watched(xp.REVISIONS[0], "sql-1", owner=provider)
    own = database()
    graph = state_of(provider, revision, watched(CRD, DATABASES.qualified, owner=revision), own).graph
    assert (list(graph.contents(provider)), list(graph.contents(revision))) == ([own], [])
    assert provider in graph.parents(own)
    assert revision not in graph.parents(own)


def test_a_provider_that_is_not_known_to_pause_makes_the_guard_unready_and_the_delete_fail():
    old = database(spec={"forProvider": {}}, owner=COMPOSITE, finalizers=[GUARD.finalizer_on("")])
    cluster = values.cluster_without_api(PROD, CLAIM, COMPOSITE, old, STORED)
    cluster = replace(cluster, settings=replace(cluster.settings, crossplane=True))
    inventory, found = GuardInventory(cluster.state, STORED, START), GuardFindings()
    inventory.count(old)
    composition.report(inventory, SPEC, found)
    assert [problem.reason for problem in found.unready] == ["ProviderTooOld"]

    record = values.request(old)
    assert not values.assess(cluster, old, record).may_go
    assert [gate.reason for gate in record.status.gates] == ["ProviderTooOld"]


FIELDS = (
    "crossplane resourceRef resourceRefs claimRef forProvider providerConfigRef name kind apiVersion region "
)
FIELDS += "managementPolicies compositeDeletePolicy writeConnectionSecretToRef namespace"
ANYTHING = st.recursive(
    st.none() | st.integers() | st.text(max_size=3),
    lambda inner: (
        st.lists(inner, max_size=2) | st.dictionaries(st.sampled_from(FIELDS.split()), inner, max_size=4)
    ),
)


@given(ANYTHING)
def test_any_custom_resource_can_be_watched(spec):
    obj = watched(CLAIMS, "odd", spec=spec)
    assert state_of(obj).graph.composers(obj) == []


def test_a_rule_is_in_force_only_once_it_has_been_read_and_no_write_without_it_is_under_way():
    rules, needed = DueFamilies(), [DATABASES, "prod/orders"]
    rules.note_sending(needed)
    assert not rules.are_in_force(needed, at(seconds=5))
    rules.note_stored(at(seconds=5))
    assert not rules.are_in_force(needed, at(seconds=5))
    rules.note_sending([*needed, "prod/other"])
    rules.note_stored(at(seconds=6))
    assert rules.are_in_force(needed, at(seconds=6))

    rules.note_sending([DATABASES])
    assert not rules.are_in_force(needed, at(seconds=7))
