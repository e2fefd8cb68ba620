"""How a StatefulSet's claim went: with that set, with a CI run's namespace, or alone as a reset."""

import pytest

from deletionguard.api.resources import CLAIM, NAMESPACE, POD, STATEFUL_SET
from deletionguard.deletions import requests
from deletionguard.restores import departure
from tests.support.values import at, attempt, state_of, watched

SET = watched(STATEFUL_SET, "db", spec={"volumeClaimTemplates": [{"metadata": {"name": "data"}}]})
OTHER_SET = watched(STATEFUL_SET, "cache", spec={"volumeClaimTemplates": [{"metadata": {"name": "data"}}]})
MOUNTING = {"volumes": [{"persistentVolumeClaim": {"claimName": "data-db-0"}}]}
MEMBER = watched(POD, "db-0", owner=SET, spec=MOUNTING)
VISITOR = watched(POD, "debug", spec=MOUNTING)
RUNNER = "system:serviceaccount:ci:default"


@pytest.mark.parametrize(
    ("gone", "deleted_at", "expected"),
    [
        ({SET: 0}, 1, "WithParent"),
        ({SET: 0}, 6, "Alone"),
        ({SET: 60}, 0, "WithParent"),  # It was held until its set had gone.
        ({SET: 0, MEMBER: 30}, 29, "WithParent"),  # Its pod went between the DELETE's warning and the save.
        ({SET: 0, MEMBER: 30}, 36, "Alone"),
        ({SET: 0, VISITOR: 30}, 31, "Alone"),
        ({SET: 0, OTHER_SET: 30}, 31, "Alone"),
    ],
)
def test_a_claim_goes_with_a_set_that_has_only_just_gone(gone, deleted_at, expected):
    claim = watched(
        CLAIM,
        "data-db-0",
        managedFields=[{"manager": "kube-controller-manager", "fieldsV1": {"f:spec": {"f:accessModes": {}}}}],
    )
    state = state_of(claim)
    for obj, second in gone.items():
        state.note_gone(obj, at(seconds=second))
    record = requests.opened(state, claim, attempt(at(seconds=deleted_at)))
    assert departure._departure(lambda *_: False, state, record, claim) == expected

    state.note_gone(claim, at(minutes=5))
    assert not state.left_by_set_at


@pytest.mark.parametrize(
    ("deleter_of_namespace", "is_admitted", "is_with_run"),
    [(RUNNER, True, True), (RUNNER, False, False), ("ana", True, False)],
)
def test_a_claim_goes_with_a_ci_run_although_its_set_was_deleted_last(
    deleter_of_namespace, is_admitted, is_with_run
):
    namespace = watched(NAMESPACE, "prod", deleted_at=at() if is_admitted else None)
    state = state_of(namespace, claim := watched(CLAIM, "data-db-0"))
    record = requests.opened(state, claim, attempt(at(), deleter_of_namespace, through=namespace.ref))
    requests.count_attempt(record, attempt(at(seconds=1), RUNNER, through=SET.ref))
    assert (departure._departure(lambda *_: False, state, record, claim) == "WithRun") == is_with_run
