"""Where a deletion stands, by the real assessor and the real gates that need no API server."""

from dataclasses import replace

import pytest

from deletionguard.api import names
from deletionguard.api.resources import CONFIG_MAP, NAMESPACE, STATEFUL_SET, VOLUME
from deletionguard.cache import lifecycle
from tests.support.values import (
    GUARD,
    act,
    assess,
    at,
    attempt,
    cluster_without_api,
    guard_spec,
    guarded,
    held_claim,
    put,
    request,
    terms,
    watched,
)

DATA = held_claim(spec={"volumeName": "pv"})
PROD = watched(NAMESPACE, "prod", finalizers=[names.MARKER_FINALIZER])
DISK = watched(VOLUME, "pv", spec={"claimRef": DATA.ref.dump()})
DELAY = {"name": "wait", "delay": {"duration": "1h"}}
APPROVAL = {"name": "two-eyes", "approval": {}}
SNAPSHOT = {"name": "snap", "snapshot": {}}


def test_a_request_waits_passes_and_expires_and_says_when_to_look_again():
    cluster = guarded(DATA, gates=[DELAY], passValidFor="2h")
    record = request(DATA)
    for hours, may_go, phase, recheck_at in [
        (0, False, "Pending", at(hours=1)),
        (1, True, "Passed", at(hours=3)),
        (2, True, "Passed", at(hours=3)),
        (3, False, "Expired", None),
    ]:
        assessment = assess(cluster, DATA, record, at(hours=hours))
        assert (assessment.may_go, record.status.phase, assessment.recheck_at) == (may_go, phase, recheck_at)


@pytest.mark.parametrize(
    ("approvers", "may_go"),
    [(["bo", "cy"], True), (["bo", "bo"], False), (["bo", "ana"], False), (["bo", "stranger"], False)],
)
def test_approvals_count_once_for_each_named_person_other_than_the_requester(approvers, may_go):
    gate = {"name": "two", "approval": {"count": 2, "users": ["ana", "bo", "cy"]}}
    record = request(DATA)
    record.status.approvals = [act(by=name) for name in approvers]
    assert assess(guarded(DATA, gates=[gate]), DATA, record).may_go == may_go


def test_a_gate_that_is_added_takes_the_pass_back():
    record = request(DATA)
    assert assess(guarded(DATA, gates=[SNAPSHOT]), DATA, record).may_go
    assert not assess(guarded(DATA, gates=[SNAPSHOT, APPROVAL]), DATA, record).may_go
    assert (record.status.phase, record.status.pass_expires_at) == ("Pending", None)


def test_a_delete_is_refused_if_the_data_could_not_be_saved():
    gate = {"name": "snap", "snapshot": {"volumeSnapshotClassName": "typo"}}
    record = request(DATA)
    assert not assess(guarded(DATA, DISK, gates=[gate]), DATA, record).may_go
    assert "typo" in record.status.message


def test_a_cancelled_request_admits_nothing():
    record = request(DATA)
    lifecycle.cancel(record, act())
    assert not assess(guarded(DATA, gates=[SNAPSHOT]), DATA, record).may_go
    assert "deletionguard retry pvc/data" in record.status.message


def test_an_override_that_format_1_stored_on_a_cancelled_request_counts():
    record = request(DATA, "Cancelled")
    record.status.override = act()
    assert assess(guarded(DATA, gates=[APPROVAL]), DATA, record).may_go


@pytest.mark.parametrize(("deleted_after_hours", "may_go"), [(3, True), (5, False)])
def test_under_the_finalizer_a_pass_counts_if_it_was_valid_when_the_deletion_began(
    deleted_after_hours, may_go
):
    cluster = guarded(DATA, gates=[APPROVAL], passValidFor="4h")
    record = request(DATA)
    record.status.approvals = [act()]
    assess(cluster, DATA, record)
    going = replace(DATA, deleted_at=at(hours=deleted_after_hours))
    assert assess(cluster, going, record, at(days=30)).may_go == may_go
    assert record.status.phase == "Saving"


def test_a_container_waits_for_each_object_inside_and_its_pass_is_no_longer_than_theirs():
    cluster = guarded(PROD, DATA, held_claim("logs"), gates=[APPROVAL], passValidFor="1h")
    record = request(PROD)
    for waiting in (2, 1):
        assessment = assess(cluster, PROD, record)
        blocked = [inner for inner in assessment.inner if inner.status.phase == "Pending"]
        assert (assessment.may_go, len(blocked)) == (False, waiting)
        assert "deletionguard approve namespace/prod" in record.status.message
        assert blocked[0].spec.request == attempt(through=PROD.ref)
        blocked[0].status.approvals = [act()]
        put(cluster.state, record, *assessment.inner)
    assert assess(cluster, PROD, record).may_go
    assert record.status.pass_expires_at == at(hours=1)


@pytest.mark.parametrize(("container", "may_go_inside"), [(PROD, True), (DISK, False)])
def test_a_containers_override_reaches_its_contents_but_a_volumes_does_not(container, may_go_inside):
    record = request(container)
    record.status.override = act()
    assessment = assess(guarded(container, DATA, gates=[], mode="Locked"), container, record)
    assert assessment.may_go
    assert [inner.status.phase == "Passed" for inner in assessment.inner] == [may_go_inside]


@pytest.mark.parametrize(("propagation", "may_go"), [("Background", False), ("Orphan", True)])
def test_an_owner_that_orphans_its_claims_does_not_wait_for_them(propagation, may_go):
    owner = watched(STATEFUL_SET, "db")
    cluster = guarded(owner, held_claim(owner=owner), gates=[APPROVAL])
    assert assess(cluster, owner, request(owner, asked=attempt(propagation=propagation))).may_go == may_go


def test_a_container_stays_while_a_guarded_kind_is_not_watched():
    cluster = cluster_without_api(PROD, terms(guard_spec(SNAPSHOT), GUARD, [CONFIG_MAP]))
    record = request(PROD)
    assert not assess(cluster, PROD, record).may_go
    assert "ConfigMap objects are not watched yet" in record.status.message


def test_a_container_stays_while_a_record_inside_cannot_be_read():
    cluster = guarded(PROD, DATA, gates=[SNAPSHOT])
    assert assess(cluster, PROD, request(PROD)).may_go
    cluster.state.unreadable_records.add(DATA.record_name)
    assert not assess(cluster, PROD, request(PROD)).may_go


@pytest.mark.parametrize(("at_admission", "may_go"), [(False, True), (True, False)])
def test_a_containers_request_extends_no_pass_for_a_delete_of_the_object_alone(at_admission, may_go):
    cluster = guarded(PROD, DATA, request(PROD), gates=[SNAPSHOT], passValidFor="1h")
    record = request(DATA, asked=attempt(through=PROD.ref))
    assess(cluster, DATA, record)
    assert assess(cluster, DATA, record, at(hours=2), at_admission=at_admission).may_go == may_go
