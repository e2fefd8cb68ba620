"""What the operator does about a claim that a sync tool applies while a restore replaces it."""

import pytest

from deletionguard.restores import newcomers
from deletionguard.saves.observe import Observation
from deletionguard.saves.steps import Revise
from tests.support.observed import Surroundings, record
from tests.support.values import START


@pytest.mark.parametrize(("departure", "is_left_to_the_restore"), [("SetAside", True), ("StartEmpty", False)])
def test_only_its_restore_creates_a_replaced_claim_again(departure, is_left_to_the_restore):
    gone = record(
        phase="Deleted", wantedAgain=True, lineage={"departure": departure}, manifest={"secrets": ["it"]}
    )
    gone.spec.namespace_uid = "uid-prod"

    step = newcomers.create_wanted_claim(Observation(gone, START, Surroundings(gone)))

    assert (step == Revise(fields={"wanted_again": None})) == is_left_to_the_restore
