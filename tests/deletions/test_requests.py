"""When a request lapses, when its pass expires, and how both follow a container's request."""

from datetime import timedelta

import pytest
from hypothesis import given
from hypothesis import strategies as st

from deletionguard.api.resources import CLAIM, NAMESPACE, POD, STATEFUL_SET
from deletionguard.cache import lifecycle
from deletionguard.deletions import requests
from deletionguard.guards.coverage import Hold
from tests.support.values import GUARD, START, at, attempt, guard_spec, held_claim, request, state_of, watched

DATA = held_claim()
PROD = watched(NAMESPACE, "prod")


def phase_at(when, record, *things, holds=(), **options):
    requests.expire_if_due(state_of(*things), record, holds, when, **options)
    return record.status.phase


@pytest.mark.parametrize("phase", ["Pending", "Cancelled"])
@pytest.mark.parametrize(("delay", "days"), [("0s", 7), ("30d", 37)])
def test_a_request_lapses_a_week_after_it_could_first_have_passed(phase, delay, days):
    holds = [Hold(GUARD, guard_spec({"name": "wait", "delay": {"duration": delay}}))]
    assert phase_at(at(days=days, seconds=-1), request(DATA, phase), holds=holds) == phase
    assert phase_at(at(days=days), request(DATA, phase), holds=holds) == "Expired"


@pytest.mark.parametrize("phase", ["Saving", "Deleted", "Warned"])
def test_other_phases_never_lapse(phase):
    assert phase_at(at(days=999), request(DATA, phase)) == phase


@pytest.mark.parametrize(("seconds", "phase"), [(3599, "Passed"), (3600, "Expired")])
def test_a_pass_expires_on_time_though_the_delete_is_repeated(seconds, phase):
    record = request(DATA)
    lifecycle.pass_gates(record, START, timedelta(hours=1))
    requests.count_attempt(record, attempt(at(minutes=59), by="bo"))
    assert phase_at(at(seconds=seconds), record) == phase


@pytest.mark.parametrize(
    ("again", "is_stored"),
    [
        (attempt(at(minutes=10)), False),
        (attempt(at(minutes=10, seconds=1)), True),
        (attempt(at(seconds=1), by="bo"), True),
        (attempt(at(seconds=1), propagation="Orphan"), True),
        (attempt(at(seconds=1), through=PROD.ref), True),
        (attempt(at(seconds=-1), by="bo"), False),
    ],
)
def test_a_repeated_delete_is_stored_only_if_it_tells_something_new(again, is_stored):
    record = request(DATA)
    requests.count_attempt(record, again)
    assert record.spec.last_attempt == (again if is_stored else attempt())
    assert record.spec.request == attempt()


@pytest.mark.parametrize(
    ("before", "after"), [("Expired", "Pending"), ("Warned", "Pending"), ("Cancelled", "Cancelled")]
)
def test_a_new_delete_reopens_all_but_a_cancelled_request(before, after):
    record = request(DATA, before)
    requests.count_attempt(record, attempt(at(days=1)))
    assert record.status.phase == after


@given(st.lists(st.integers(2, 24 * 10), max_size=8))
def test_a_request_lasts_for_as_long_as_deletes_come_within_a_week(gaps_in_hours):
    record = request(DATA)
    now = opened_at = START
    for hours in gaps_in_hours:
        now += timedelta(hours=hours)
        opened_at = now if hours >= 24 * 7 else opened_at
        phase_at(now, record)
        requests.count_attempt(record, attempt(now))
        assert (record.status.phase, record.spec.request.at) == ("Pending", opened_at)


@pytest.mark.parametrize(
    ("container_phase", "container_asked", "when", "deleted_alone", "phase"),
    [
        pytest.param("Pending", START, at(days=9), False, "Passed", id="it waits for the others inside"),
        pytest.param("Saving", START, at(days=9), False, "Passed", id="the container is going"),
        pytest.param("Pending", START, at(days=9), True, "Expired", id="that does not extend its own DELETE"),
        pytest.param("Cancelled", START, at(minutes=1), False, "Expired", id="it was cancelled"),
        pytest.param("Expired", START, at(minutes=1), False, "Expired", id="it has lapsed"),
        pytest.param("Pending", at(minutes=1), at(minutes=1), False, "Expired", id="it was asked for anew"),
        pytest.param("Expired", at(days=-9), at(minutes=1), False, "Passed", id="the watch is behind"),
    ],
)
def test_a_pass_inside_a_container_follows_the_containers_request(
    container_phase, container_asked, when, deleted_alone, phase
):
    record = request(DATA, asked=attempt(through=PROD.ref))
    lifecycle.pass_gates(record, START, timedelta(hours=1))
    container = request(PROD, container_phase, attempt(container_asked))
    assert phase_at(when, record, container, deleted_alone=deleted_alone) == phase


def test_a_request_of_its_own_outlives_the_cancelled_deletion_of_its_container():
    record = request(DATA)
    requests.count_attempt(record, attempt(at(minutes=1), through=PROD.ref))
    assert phase_at(at(minutes=2), record, request(PROD, "Cancelled", attempt(at(minutes=1)))) == "Pending"


def test_a_terminating_container_says_since_when_and_who_asked():
    going = watched(NAMESPACE, "prod", deleted_at=at(hours=1))
    assert requests.cascade_of(state_of(PROD, DATA, request(PROD)), DATA) is None
    assert requests.cascade_of(state_of(going, DATA), DATA) == (at(hours=1), None)
    cascade = requests.cascade_of(state_of(going, DATA, request(PROD, "Passed")), DATA)
    assert cascade == (at(hours=1), attempt(through=PROD.ref))


@pytest.mark.parametrize(("namespace", "counts"), [("prod", True), ("other", False)])
def test_an_owner_that_has_gone_counts_only_in_the_claims_own_namespace(namespace, counts):
    owner = watched(STATEFUL_SET, "db", namespace=namespace)
    record = request(owner, "Saving")
    lifecycle.release(record, at(hours=1), "why")
    claim = held_claim(owner=owner)
    assert bool(requests.cascade_of(state_of(claim, record), claim)) == counts


def test_a_claims_record_remembers_its_workload_after_that_has_gone():
    database = watched(STATEFUL_SET, "db", spec={"volumeClaimTemplates": [{"metadata": {"name": "data"}}]})
    mounts = {"volumes": [{"persistentVolumeClaim": {"claimName": "data-db-0"}}]}
    claim = watched(CLAIM, "data-db-0")
    record = request(claim)
    for state in (state_of(claim, database, watched(POD, "db-0", spec=mounts)), state_of(claim)):
        requests.note_workloads(state, record, claim, [])
        assert record.spec.workloads == [database.ref]
