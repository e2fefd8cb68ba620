"""What a newer release wrote is kept, and is never taken for a pass.

The CRDs are widened, as that release's would be, and the tests write with the operator's account.
"""

import json

import pytest

from deletionguard.api import names
from deletionguard.api.resources import CONFIG_MAP, CRD, GUARD, RECORD
from deletionguard.kube.client import ApiError
from tests.support import build, wait_for
from tests.support.steps import APPROVAL, RETAIN, guarded_map, is_whole, ours, restored, succeeded, terms_of

ANYTHING = {"type": "object", "x-kubernetes-preserve-unknown-fields": True}
FUTURE_GATE = {"name": "from-the-future", "quorum": {"sites": 3}}


@pytest.fixture(scope="module")
def sandbox(bare_sandbox):
    bare_sandbox.install()
    # For a second, a watch that is already open still prunes by the old schema.
    with bare_sandbox.operator_stopped():
        _widen_crds(bare_sandbox.kube)
    return bare_sandbox


def _widen_crds(kube):
    for resource in (GUARD, RECORD):
        versions = kube.get(CRD, None, resource.qualified)["spec"]["versions"]
        versions[0]["schema"]["openAPIV3Schema"]["properties"] |= {"spec": ANYTHING, "status": ANYTHING}
        versions[0]["schema"]["openAPIV3Schema"].pop("x-kubernetes-validations", None)
        versions[0].pop("selectableFields", None)
        kube.patch(CRD, None, resource.qualified, {"spec": {"versions": versions}})
    guard = build.guard("default", build.selecting(), gates=[FUTURE_GATE])
    wait_for(lambda: _accepted(kube, guard), "the wider CRDs to be served")


def _accepted(kube, obj):
    try:
        return kube.create(obj, dry_run=True)
    except ApiError as error:
        assert error.status != 422, error.message  # noqa: PT017
        raise


@pytest.fixture(autouse=True)
def nothing_crashes(sandbox):
    def restarts():
        return [pod["status"]["containerStatuses"][0]["restartCount"] for pod in sandbox.operator_pods()]

    before = restarts()
    yield
    assert restarts() == before
    assert "Traceback" not in sandbox.operator_log(10_000)


def rewrite(kube, obj, change):
    """Changes the stored object as a newer operator would, and returns the result."""

    def write():
        stored = kube.get(obj)
        change(stored)
        try:
            return kube.sandbox.operator_account.replace(stored)
        except ApiError as error:
            if error.status == 409:
                return None
            raise

    return wait_for(write)


def operator_has_caught_up(kube):
    """A later deletion has gone through, so the operator has seen the records and terms written before it."""
    obj, _ = guarded_map(kube, kube.namespace())
    kube.delete(obj)
    kube.gone(obj)


def is_untouched(kube, written):
    return kube.get(written)["metadata"]["resourceVersion"] == written["metadata"]["resourceVersion"]


def places(record):
    """A record's parts, at every depth."""
    spec, status = record["spec"], record["status"]
    volume, snapshot = status["volume"], status["snapshots"][0]
    of_spec = [spec, spec["target"], spec["request"], spec["request"]["by"]]
    of_storage = [volume, volume["claim"], snapshot, snapshot["claim"], status["manifest"]]
    return [*of_spec, status, status["gates"][0], status["log"][0], *of_storage]


def test_unknown_fields_at_any_depth_of_a_record_survive_a_restore(kube, ns):
    claim, data = kube.filled_claim(ns)
    kube.protect(ns, claim)
    kube.delete(claim)
    kube.gone(claim)

    def add_fields(record):
        for index, place in enumerate(places(record)):
            place["futureField"] = {"nested": [index]}

    written = rewrite(kube, kube.record(claim, "Deleted"), add_fields)
    assert restored(kube, claim) == data

    now = kube.until(written, lambda it: it["status"]["restores"][0]["state"] == "Done")
    assert [each.get("futureField") for each in places(now)] == [
        {"nested": [index]} for index in range(len(places(now)))
    ]


def test_an_unknown_gate_in_a_guard_blocks_the_deletion(kube, ns):
    obj = kube.create(build.config_map(ns))
    guard = kube.create(build.guard(ns, obj, gates=[FUTURE_GATE]))

    assert FUTURE_GATE["name"] in kube.condition(guard, "Ready", "False")["message"]
    wait_for(lambda: ours(kube, obj))
    assert FUTURE_GATE["name"] in kube.refusal(obj)
    operator_has_caught_up(kube)
    assert FUTURE_GATE["name"] in kube.refusal(obj)


def lingering_map(kube, ns):
    """An object that only its stored terms hold, and those terms. They have no gate, so it could go."""
    obj, guard = guarded_map(kube, ns)
    kube.delete(guard)
    [terms] = terms_of(kube, ns)
    return obj, kube.until(
        CONFIG_MAP, names.VAULT, terms["metadata"]["name"], lambda it: _terms(it)["former"]
    )


def _terms(config_map):
    return json.loads(config_map["data"]["terms.json"])


def rewrite_terms(kube, config_map, change):
    def change_text(stored):
        terms = _terms(stored)
        change(terms)
        stored["data"]["terms.json"] = json.dumps(terms)

    written = rewrite(kube, config_map, change_text)
    operator_has_caught_up(kube)
    return written


def test_an_unknown_gate_in_stored_terms_is_kept_and_blocks_the_deletion(kube, ns):
    obj, terms = lingering_map(kube, ns)
    rewrite_terms(kube, terms, lambda it: it["former"][0]["spec"].update(gates=[FUTURE_GATE]))

    assert FUTURE_GATE["name"] in kube.refusal(obj)
    operator_has_caught_up(kube)
    assert FUTURE_GATE["name"] in kube.refusal(obj)
    assert _terms(kube.get(terms))["former"][0]["spec"]["gates"][0]["quorum"] == FUTURE_GATE["quorum"]


def test_terms_of_an_unknown_format_are_left_alone_and_hold_their_objects(kube, ns):
    obj, terms = lingering_map(kube, ns)
    written = rewrite_terms(kube, terms, lambda it: it.update(format=99))

    kube.refusal(obj)
    kube.create(build.guard(ns, obj, name="settings", gates=[]))  # Its terms have the same name.
    operator_has_caught_up(kube)

    kube.refusal(obj)
    assert is_untouched(kube, written)


@pytest.mark.parametrize(
    "change",
    [
        lambda record: record["status"].update(phase="Quarantined"),
        lambda record: record["status"]["gates"][0].update(state="Revoked"),
    ],
    ids=["phase", "gate state"],
)
def test_a_request_in_an_unknown_state_is_left_alone_and_is_no_pass(kube, ns, change):
    obj, _ = guarded_map(kube, ns, APPROVAL)
    kube.refusal(obj)
    succeeded(kube.tenant(ns, "deletionguard-approver").act("Approve", obj))
    written = rewrite(kube, kube.record(obj, "Passed"), change)
    operator_has_caught_up(kube)

    assert "record" in kube.refusal(obj).lower()
    operator_has_caught_up(kube)
    assert is_whole(kube, obj)
    assert is_untouched(kube, written)


def test_a_deletion_in_an_unknown_phase_keeps_its_claim(kube, ns):
    claim, data = kube.filled_claim(ns)
    pod = kube.ready(kube.create(build.pod(ns, claims=["data"])))
    kube.protect(ns, claim, gates=[RETAIN])
    kube.delete(claim)
    written = rewrite(kube, kube.record(claim, "Saving"), lambda it: it["status"].update(phase="Replicating"))
    operator_has_caught_up(kube)

    kube.delete(pod)
    kube.until(claim, lambda it: "kubernetes.io/pvc-protection" not in it["metadata"]["finalizers"])
    operator_has_caught_up(kube)

    assert ours(kube, claim)
    assert kube.read(claim) == data
    assert is_untouched(kube, written)


def test_a_volume_in_an_unknown_state_stays_parked_past_its_expiry(kube, ns):
    claim, data = kube.filled_claim(ns)
    file, volume = kube.files(claim) / "payload", kube.get("pv", None, claim["spec"]["volumeName"])
    kube.protect(ns, claim, gates=[RETAIN])
    kube.delete(claim)
    kube.gone(claim)

    def expire(record):
        record["status"]["volume"] |= {"state": "Archived", "expiresAt": "2020-01-01T00:00:00Z"}
        record["status"]["expiresAt"] = "2020-01-01T00:00:00Z"

    written = rewrite(kube, kube.record(claim, "Deleted"), expire)
    operator_has_caught_up(kube)

    assert is_untouched(kube, written)
    now = kube.get(volume)
    assert (now["spec"]["persistentVolumeReclaimPolicy"], file.read_bytes()) == ("Retain", data)
    assert ours(kube, volume)
