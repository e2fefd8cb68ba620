"""One person is one approver, whatever their cloud calls them. Impersonation stands in for its login."""

import pytest

from deletionguard.api import people
from deletionguard.api.base import Person
from deletionguard.api.resources import NAMESPACE
from deletionguard.kube.client import ApiError
from tests.support import build
from tests.support.people import logged_in
from tests.support.steps import APPROVAL, failed, gate_of, guarded_map, succeeded
from tests.support.values import act, assess, attempt, guarded, held_claim, request

ROLE = "arn:aws:sts::111122223333:assumed-role"
ADMINS, READERS = f"{ROLE}/AWSReservedSSO_Admin_0123abcd", f"{ROLE}/AWSReservedSSO_Read_4567abcd"


def person(name, arn=None):
    return Person(username=name, extra={"arn": [arn]} if arn else None)


@pytest.mark.parametrize(
    ("one", "other", "is_same"),
    [
        (person("ana"), person("bo"), False),
        (person("team/ana"), person("team/bo"), False),
        (person(f"{ROLE}/dba/monday"), person(f"{ROLE}/dba/tuesday"), True),
        (person(f"{ROLE}/dba/ana"), person(f"{ROLE}/developer/ana"), False),
        (person(f"{ROLE}/dba/ana"), person(f"{ROLE}/dba/ana".replace("1111", "9999")), False),
        (person("dba:monday", f"{ROLE}/dba/monday"), person("dba:tuesday", f"{ROLE}/dba/tuesday"), True),
        (person("dba:monday", f"{ROLE}/dba/monday"), person("dba:monday"), True),
        (person("AKIA1", "arn:aws:iam::1:user/ana"), person("AKIA2", "arn:aws:iam::1:user/ana"), True),
        (person(f"{ADMINS}/ana-example.com"), person(f"{ADMINS}/bo-example.com"), False),
        (person(f"{ADMINS}/ana-example.com"), person("reader", f"{READERS}/ana@example.com"), True),
        (person(f"{ROLE}/dba/AWSReservedSSO_a"), person(f"{ROLE}/dba/AWSReservedSSO_b"), True),
    ],
)
def test_who_is_the_same_person(one, other, is_same):
    assert people.is_same(one, other) == people.is_same(other, one) == is_same


@pytest.mark.parametrize(
    ("asked", "approvers", "gate", "may_go"),
    [
        (attempt(by="ana"), [f"{ROLE}/dba/1", f"{ROLE}/dba/2"], {"count": 2}, False),
        (attempt(by="ana"), [f"{ROLE}/dba/1", "bo"], {"count": 2}, True),
        (attempt(by=f"{ROLE}/dba/1"), [f"{ROLE}/dba/2"], {}, False),
        (attempt(by=people.OPENSHIFT), ["bo"], {}, False),
        (attempt(by=people.OPENSHIFT), ["ana", "bo"], {"users": ["bo"]}, True),
        (attempt(by=people.OPENSHIFT), ["ana", "cy"], {"users": ["bo"]}, False),
        (attempt(by="ana", unconfirmed=True), ["bo"], {}, False),
        (attempt(by="ana", unconfirmed=True), ["bo", "cy"], {}, True),
    ],
)
def test_an_approval_takes_as_many_people_as_it_says_and_the_requester(asked, approvers, gate, may_go):
    claim = held_claim()
    record = request(claim, asked=asked)
    record.status.approvals = [act(by=name) for name in approvers]
    cluster = guarded(claim, gates=[{"name": "review", "approval": gate}])
    assert assess(cluster, claim, record).may_go == may_go


def session(kube, ns, role, name):
    """Logs in as EKS does under a mapping to `ROLE:{{SessionName}}`."""
    extra = {"arn": [f"{ROLE}/{role}/{name}"], "accessKeyId": [f"ASIA-{name}"]}
    return logged_in(kube, f"{role}:{name}", extra, ns, "edit", "deletionguard-approver")


def test_a_new_session_of_an_eks_role_is_no_second_person(kube, ns):
    obj, _ = guarded_map(kube, ns, {"name": "two", "approval": {"count": 2}})
    session(kube, ns, "developer", "monday").refusal(obj)
    again = session(kube, ns, "developer", "tuesday")
    assert "as developer:monday" in failed(again.act("Approve", obj))
    for extra in ({"arn": [f"{ROLE}/other/tuesday"]}, {}):
        spec = again.act("Cancel", obj, author={"username": again.name, "extra": extra})["spec"]
        assert spec["author"]["extra"]["arn"] == [f"{ROLE}/developer/tuesday"]
    succeeded(again.act("Retry", obj))

    for name in ("monday", "tuesday"):
        session(kube, ns, "dba", name).cli("approve", "configmap/settings", "-n", ns)
    assert "1 of 2 approvals" in again.refusal(obj)
    succeeded(session(kube, ns, "lead", "monday").act("Approve", obj))
    assert "ASIA" not in str(kube.record(obj, "Passed"))


def test_whoever_deletes_an_openshift_project_cannot_approve_that_alone(kube, ns):
    obj, _ = guarded_map(kube, ns, {**APPROVAL, "approval": {"users": ["ana"]}})
    ana, bo = (kube.tenant(ns, "deletionguard-approver", name=name) for name in ("ana", "bo"))
    openshift, project = kube.as_user(people.OPENSHIFT, ["system:masters"]), kube.get(NAMESPACE, None, ns)
    openshift.refusal(project)
    gate_of(kube, obj, "Waiting")
    succeeded(ana.act("Approve", project))
    assert "OpenShift does not say who" in openshift.refusal(project)
    succeeded(bo.act("Approve", project))
    kube.record(project, "Passed")


def test_without_the_operator_an_author_can_neither_hide_nor_invent_a_login(sandbox, kube, ns):
    user, arn = session(kube, ns, "dba", "monday"), [f"{ROLE}/dba/monday"]

    def create(**author):
        spec = {"author": {"username": user.name, **author}}
        return user.create(build.action(ns, "Approve", build.target(build.claim(ns)), **spec), dry_run=True)

    with sandbox.operator_stopped():
        assert create(extra={"arn": arn})
        for author in (
            {},
            {"extra": {"arn": [f"{ROLE}/lead/monday"]}},
            {"extra": {"arn": arn, "oid": ["an administrator's"]}},
            {"extra": {"arn": arn}, "uid": "an administrator's"},
        ):
            with pytest.raises(ApiError, match=r"spec\.author must be you"):
                create(**author)
