"""When a claim that waits for its volume is touched, so that the binder looks at it again."""

import pytest

from deletionguard.api.resources import CLAIM
from deletionguard.cache.outcomes import waiting
from deletionguard.saves import binding
from tests.support import observed
from tests.support.observed import PV, Surroundings
from tests.support.values import at

RESERVED = {"spec": {"claimRef": {"uid": None}}, "status": {"phase": "Available"}}
HALF_BOUND = {"spec": {"claimRef": {"uid": "new"}}, "status": {"phase": "Bound"}}


@pytest.fixture
def around():
    around = Surroundings.of_save()
    around.put(CLAIM, observed.claim(uid="new", phase="Pending"))
    return around


def touches(around, volume, seconds):
    around.change(PV, volume)
    around.now, around.steps = at(seconds=seconds), []
    around.follow(lambda seen: binding.hurry_if_slow(seen, seen.claim("prod", "data")) or waiting("", ""))
    return len(around.steps)


@pytest.mark.parametrize(
    ("volume", "seconds", "expected"), [(RESERVED, 1, 0), (RESERVED, 2, 1), (HALF_BOUND, 0, 1)]
)
def test_a_claim_is_touched_only_if_the_binder_may_have_left_it(around, volume, seconds, expected):
    assert touches(around, volume, seconds) == expected


def test_a_touch_from_before_the_binder_began_does_not_count_once_it_has_stopped_halfway(around):
    assert [touches(around, volume, 2) for volume in (RESERVED, HALF_BOUND, HALF_BOUND)] == [1, 1, 0]
