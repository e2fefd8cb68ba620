"""Every wait and every block in the source is told to its owner. A new one is found here by itself."""

import ast
import re
from pathlib import Path
from typing import NamedTuple

import pytest

import deletionguard
from deletionguard.api.gates import SETTINGS_BY_TYPE
from deletionguard.api.record import STEP, GateResult, Restore, SavedVolume
from deletionguard.api.resources import ACTION, NAMESPACE, STATEFUL_SET
from deletionguard.cache import lifecycle, messages, waits
from deletionguard.install.permissions import USER_ROLES
from deletionguard.plugin import waits as shown
from tests.support.values import START, held_claim, request, state_of, watched

PACKAGE = Path(deletionguard.__file__).parent
# Each makes an outcome: its state, and which argument is the message.
MAKERS = {
    "waiting": ("Waiting", 1),
    "queued": ("Queued", 1),
    "failed": ("Failed", 1),
    "not_yet": ("Waiting", 0),
    "impossible": ("Failed", 0),
    "look_again": ("Waiting", None),
    "AwaitSave": ("Pending", 0),
}
(EDITOR,) = (role for role in USER_ROLES if "edit" in role.aggregates_to and "view" not in role.aggregates_to)
OWN_VERBS = {verb for grant in EDITOR.grants if grant.resources == (ACTION,) for verb in grant.verbs.split()}
OWN_VERBS |= {"status", "history", "delete"}
SAFETY = re.compile("is (already )?safe|is not erased|nothing of it is lost|no saved data at risk|is intact")


class Site(NamedTuple):
    file: str
    line: int
    state: str
    message: str


def text_of(node):
    if isinstance(node, ast.Constant):
        return node.value
    return "".join(map(text_of, node.values)) if isinstance(node, ast.JoinedStr) else "something"


def sites_in(path):
    for call in (node for node in ast.walk(ast.parse(path.read_bytes())) if isinstance(node, ast.Call)):
        name = ast.unparse(call.func).removeprefix("outcomes.")
        state, index = MAKERS.get(name, (None, None))
        if name == "Verdict" and call.args:
            state, index = text_of(call.args[0]), 2
        if state in ("Waiting", "Queued", "Failed", "Pending"):
            given = [*call.args, *(keyword.value for keyword in call.keywords)]
            message = "" if index is None else text_of(given[min(index, len(given) - 1)])
            yield Site(path.relative_to(PACKAGE).as_posix(), call.lineno, state, message)


OPERATOR = [
    path
    for path in sorted(PACKAGE.rglob("*.py"))
    if path.relative_to(PACKAGE).parts[0] not in ("audit", "cli", "plugin", "sandbox")
]
SITES = [site for path in OPERATOR for site in sites_in(path)]
SPOKEN = [site for site in SITES if site.message]
OF_RESTORES = [
    site for site in SPOKEN if site.file.startswith("restores/") and site.state in ("Waiting", "Failed")
]
OF_NEW_CLAIMS = [site for site in SPOKEN if site.state == "Pending"]
OF_DELETIONS = [site for site in SPOKEN if site not in OF_RESTORES + OF_NEW_CLAIMS]


def each_of(sites):
    return pytest.mark.parametrize("site", sites, ids=lambda site: f"{site.file}:{site.line}")


def test_only_the_upkeep_of_saved_data_waits_without_a_word():
    """Nothing of a user's waits for that, and the record says what is being erased."""
    assert min(map(len, (OF_RESTORES, OF_NEW_CLAIMS, OF_DELETIONS))) > 1
    silent = {site.file for site in SITES if not site.message}
    assert silent == {"crossplane/retention.py", "saves/evidence.py", "saves/retention.py", "saves/steps.py"}


def assert_complete(text, awaited=""):
    text = " ".join(text.split())
    assert " ".join(awaited.split()).rstrip(".").lower() in text.lower()
    assert SAFETY.search(text)
    assert OWN_VERBS & set(re.findall(r"kubectl deletionguard (\w+)", text))
    assert "deletionguard override" not in text.partition(" ask ")[0]


def assert_told(state, wait, awaited):
    assert_complete(wait.message, awaited)
    assert [workload.name for workload in waits.workloads_to_tell(state, wait)] == ["db"]
    on_namespace = waits.annotations_for(state.graph.namespace("prod"), [wait])["uid-prod"]
    assert "data-db-0" in on_namespace
    assert max(map(len, on_namespace.splitlines())) < 138
    assert_complete(on_namespace, "" if wait.is_private else awaited)


def surroundings(*things):
    spec = {"volumeClaimTemplates": [{"metadata": {"name": "data"}}]}
    return state_of(watched(NAMESPACE, "prod"), watched(STATEFUL_SET, "db", spec=spec), *things)


def situations(site):
    """Yields each phase, kind of result and state of the volume in which the wait may come up."""
    for kind in (*SETTINGS_BY_TYPE, STEP, "lock", "terms"):
        yield from (("Saving", kind, volume) for volume in (None, "Moving", "Parked"))
        if (
            not messages.is_of_the_save(GateResult(guard="", name="", type=kind, state="Queued"))
            or site.state == "Failed"
        ):
            yield "Pending", kind, None


@each_of(OF_DELETIONS)
def test_a_deletion_that_waits(site):
    for phase, kind, volume in situations(site):
        claim = held_claim("data-db-0", deleted_at=START if phase == "Saving" else None)
        record = request(claim, phase)
        record.status.gates = [
            GateResult(guard="guard", name="gate", type=kind, state=site.state, message=site.message)
        ]
        if volume:
            saved = {"name": claim.name, "uid": claim.uid, "spec": {}}
            record.status.volume = SavedVolume(name="pv", claim=saved, state=volume, reclaim_policy="Delete")
        record.status.message = messages.summary(record)
        state = surroundings(claim, record)

        assert state.index(waits.WaitingRecords).by_namespace["prod"] == {claim.uid}
        (wait,) = waits.waits_of(state, record)
        assert_told(state, wait, site.message)
        assert ("already safe" in wait.message) == (volume == "Parked")
        assert [each.message for each in shown.of_deletions([record])] == [wait.message]


@each_of(OF_RESTORES)
def test_a_restore_that_waits_or_is_blocked(site):
    record = request(held_claim("data-db-0"), "Deleted")
    place = {"namespace": "prod", "namespace_uid": "uid-prod", "name": "data-db-0"}
    restore = Restore(id="action", claim="data-db-0", at=START, message=site.message, **place)
    lifecycle.start_restore(record, restore)
    state = surroundings(record)
    if site.state == "Failed":
        lifecycle.fail_restore(record, restore, START, site.message)
        assert site.message in record.status.log[-1].message  # That becomes an Event.
        assert_complete(messages.claim_waits(record.spec.target, restore.message), site.message)
        assert not list(waits.waits_of(state, record))
    else:
        (wait,) = waits.waits_of(state, record)
        assert_told(state, wait, site.message)


def test_a_workload_that_is_yet_to_be_created_again():
    record = request(watched(STATEFUL_SET, "db"), "Deleted")
    record.status.wanted_again, record.status.released_at = True, START
    state = state_of(watched(NAMESPACE, "prod"), record)

    assert state.index(waits.WaitingRecords).by_namespace["prod"] == {record.spec.target.uid}
    (wait,) = waits.waits_of(state, record)
    on_namespace = waits.annotations_for(state.graph.namespace("prod"), [wait])["uid-prod"]
    assert_complete(on_namespace, "the garbage collector has deleted what it owned")


@each_of(OF_NEW_CLAIMS)
def test_a_claim_that_stays_pending(site):
    claim = held_claim("data-db-0")
    wait = waits.Wait(claim.ref, waits.SAVE, messages.claim_waits(claim.ref, site.message), START)
    assert_told(surroundings(claim), wait, site.message)


def test_a_namespace_does_not_quote_a_teams_own_job():
    claim = held_claim("data-db-0")
    record = request(claim)
    record.status.gates = [
        GateResult(guard="guard", name="dump", type="job", state="Failed", message="hunter2")
    ]
    record.status.message = messages.summary(record)
    state = surroundings(claim, record)
    (wait,) = waits.waits_of(state, record)
    assert "hunter2" in wait.message
    assert "hunter2" not in waits.annotations_for(state.graph.namespace("prod"), [wait])["uid-prod"]


def test_a_refusal_asks_for_approval_even_if_another_gate_has_failed():
    record = request(held_claim())
    record.status.gates = [
        GateResult(guard="guard", name="sign-off", type="approval", state="Waiting", message="it has 0 of 1"),
        GateResult(guard="guard", name="final", type="snapshot", state="Failed", message="no such class"),
    ]
    record.status.message = messages.summary(record)
    of_helm = {"meta.helm.sh/release-name": "shop", "meta.helm.sh/release-namespace": "prod"}
    refusal = messages.refusal(record, of_helm)
    assert "no such class" in refusal
    assert re.findall(r"kubectl deletionguard (\w+)", refusal) == ["approve", "cancel"]
    assert refusal.endswith("helm rollback shop REVISION -n prod")
    assert "helm" not in messages.refusal(record, {})
