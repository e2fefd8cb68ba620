"""What the bin covers, which saves are its own, and which of them the cap takes."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from deletionguard.api import names
from deletionguard.api.record import GateResult
from deletionguard.api.resources import CLAIM, NAMESPACE, STORAGE_CLASS
from deletionguard.api.storage import spell_size
from deletionguard.cache.record_summary import RecordSummary
from deletionguard.guards import coverage
from deletionguard.saves.bin_cap import BIN, min_keep_until, overflow
from tests.support.steps import RETAIN
from tests.support.values import GUARD, START, at, guard_spec, request, state_of, terms, watched

SCRATCH = {names.SCRATCH: "true"}


def the_bin(**settings):
    return terms(guard_spec(RETAIN, recycleBin=settings), key=BIN)


@pytest.mark.parametrize("has_finalizer", [False, True])
@pytest.mark.parametrize(
    ("excluded", "annotations", "is_covered"),
    [
        ([], {}, True),
        (["ci-*", "pro"], {}, True),
        (["ci-*", "pr?d"], {}, False),
        ([], {CLAIM: SCRATCH}, False),
        ([], {CLAIM: {names.SCRATCH: "false"}}, True),
        ([], {NAMESPACE: SCRATCH}, False),
        ([], {STORAGE_CLASS: SCRATCH}, False),
    ],
)
def test_only_the_bin_leaves_out_scratch_and_exclusions(excluded, annotations, is_covered, has_finalizer):
    claim = watched(
        CLAIM,
        "data",
        spec={"storageClassName": "fast"},
        annotations=annotations.get(CLAIM),
        finalizers=[BIN.finalizer] if has_finalizer else [],
    )
    state = state_of(
        claim,
        watched(NAMESPACE, "prod", annotations=annotations.get(NAMESPACE)),
        watched(STORAGE_CLASS, "fast", annotations=annotations.get(STORAGE_CLASS)),
        watched(STORAGE_CLASS, "other", annotations=SCRATCH),
        the_bin(excludeNamespaces=excluded),
        terms(guard_spec(RETAIN)),
    )
    expected = [BIN, GUARD] if is_covered else [GUARD]
    assert [hold.key for hold in coverage.holds(state, claim, START)] == expected
    assert [hold.key for hold in coverage.guards_naming(state, claim)] == expected


@pytest.mark.parametrize(
    ("other_gate", "is_in_bin"),
    [
        (None, True),
        (("guard", "approval", "Passed"), True),
        (("guard", "snapshot", "Skipped"), True),
        (("guard", "snapshot", "Passed"), False),
        (("guard", "snapshot", "Overridden"), False),
        (("recycle-bin", "retainVolume", "Passed"), False),
        ((names.ONLY_COPY, "retainVolume", "Passed"), False),
    ],
)
def test_a_save_that_any_guard_asked_for_is_not_the_bins(other_gate, is_in_bin):
    record = request(watched(CLAIM, "data"), "Deleted")
    record.status.released_at = START
    record.status.gates = [
        GateResult(guard=guard, name="gate", type=type, state=state)
        for guard, type, state in filter(None, [(BIN.label, "retainVolume", "Passed"), other_gate])
    ]
    until = min_keep_until(state_of(the_bin(minKeepFor="2h")), record)
    assert until == (at(hours=2) if is_in_bin else None)


@pytest.mark.parametrize(
    ("guards", "is_in_bin"), [([BIN.label], True), ([BIN.label, "guard"], False), ([], False)]
)
def test_a_checkpoint_is_the_bins_if_only_the_bin_held_its_claims(guards, is_in_bin):
    record = request(claim := watched(CLAIM, "data"), "Checkpoint")
    record.spec.checkpoint_of, record.status.guards, record.status.released_at = claim.ref, guards, START
    assert bool(min_keep_until(state_of(the_bin()), record)) == is_in_bin


def save(hour, size=1, **facts):
    usual = {"home": "ci", "changed_at": at(hours=hour), "min_keep_until": at(hours=hour + 24)}
    empty = RecordSummary.of(request(watched(CLAIM, "data"), "Deleted"))
    return empty._replace(**{**usual, "size_bytes": size, "restorable_claims": 1, **facts})


def test_200_runs_in_one_namespace_name_leave_the_newest_that_fit():
    runs = {f"run-{hour}": save(hour, namespace_uid=f"uid-{hour}") for hour in reversed(range(200))}
    found = overflow(runs, 30, at(hours=200))
    assert found.to_erase == [f"run-{hour}" for hour in range(170)]
    assert (found.still_over, found.recheck_at) == ({}, None)


def test_young_saves_stay_over_the_cap_until_the_first_of_them_may_go():
    found = overflow({"old": save(0), "young": save(10, 5), "younger": save(11, 5)}, 6, at(hours=30))
    assert (found.to_erase, found.still_over, found.recheck_at) == (["old"], {"ci": 10}, at(hours=34))


def test_a_newer_save_does_not_go_in_place_of_one_that_is_being_restored():
    found = overflow({"checkpoint": save(0, is_awaited=True), "undo": save(1)}, 1, at(hours=30))
    assert (found.to_erase, found.still_over) == ([], {"ci": 2})


SAVES = st.builds(
    save,
    st.integers(0, 48),
    st.integers(1, 5),
    home=st.sampled_from("ab"),
    is_awaited=st.booleans(),
    restorable_claims=st.integers(0, 1),
)


@given(st.lists(SAVES | SAVES.map(lambda each: each._replace(min_keep_until=None))), st.integers(0, 12))
def test_the_cap_takes_only_old_idle_saves_of_the_bin_and_no_more_than_it_must(saves, cap):
    now, by_uid = at(hours=48), {str(index): each for index, each in enumerate(saves)}
    found = overflow(by_uid, cap, now)
    for home in "ab":
        own = {
            uid: each
            for uid, each in by_uid.items()
            if each.home == home and each.min_keep_until and each.restorable_claims
        }
        old = sorted(
            (uid for uid, each in own.items() if each.min_keep_until <= now),
            key=lambda uid: own[uid].changed_at,
        )
        total = sum(each.size_bytes for each in own.values())
        left = [total - sum(own[uid].size_bytes for uid in old[:count]) for count in range(len(old) + 1)]
        count = next((count for count, size in enumerate(left) if size <= cap), len(old))
        taken = [uid for uid in found.to_erase if by_uid[uid].home == home]
        assert taken == [uid for uid in old[:count] if not own[uid].is_awaited]
        stays = sum(each.size_bytes for uid, each in own.items() if uid not in taken)
        assert found.still_over.get(home) == (stays if stays > cap else None)


@pytest.mark.parametrize(
    ("size", "text"), [(0, "0"), (2**20, "1Mi"), (3 * 2**29, "1.5Gi"), (600 * 2**30, "600Gi")]
)
def test_sizes_are_written_as_in_a_claim(size, text):
    assert spell_size(size) == text
