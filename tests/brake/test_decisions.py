"""What a brake answers, from its ledger alone."""

from datetime import timedelta

import pytest
from hypothesis import given
from hypothesis import strategies as st

from deletionguard.api.gates import BrakeGate
from deletionguard.brake.ledger import BrakeAnswer, BrakeLedger, CountedDeletion, Resumption
from deletionguard.brake.ledgers import BrakeStore
from tests.support.values import GUARD, START, act, at, guard_spec

GATE = BrakeGate(deletions=2, within="10m")
SPEC = guard_spec({"name": "brake", "brake": GATE.dump()})


def ledger(**minutes_by_uid):
    made = BrakeLedger.empty(GUARD)
    for uid, minutes in minutes_by_uid.items():
        made = made.with_deletion(
            CountedDeletion(uid=uid, at=at(minutes=minutes), is_parent=uid == "app"), SPEC
        )
    return made


def on(made):
    return made.tripped(GATE, "ana", at(minutes=2))


def resumed(made, until):
    return made.released(Resumption(act=act(), action="uid", until=at(minutes=until)))


CASES = {
    "nothing counted": (ledger(), 5, BrakeAnswer.HAS_ROOM),
    "one counted": (ledger(a=0), 5, BrakeAnswer.HAS_ROOM),
    "as many as it allows": (ledger(a=0, b=1), 5, BrakeAnswer.FULL),
    "the oldest has aged out": (ledger(a=0, b=1), 10.5, BrakeAnswer.HAS_ROOM),
    "time does not release it": (on(ledger(a=0, b=1)), 10_000, BrakeAnswer.ON),
    "resumed, it counts from zero": (resumed(on(ledger(a=0, b=1)), 3), 5, BrakeAnswer.HAS_ROOM),
    "suspended": (resumed(ledger(a=0, b=1), 60), 5, BrakeAnswer.EXEMPT),
    "its DELETE is repeated": (on(ledger(a=0, self=1)), 5, BrakeAnswer.EXEMPT),
    "it was counted long ago, and never went": (on(ledger(a=0, self=1)), 60, BrakeAnswer.ON),
    "its container is going, slowly": (on(ledger(app=0, a=50, b=51)), 55, BrakeAnswer.EXEMPT),
}


@pytest.mark.parametrize("case", CASES)
def test_answer(case):
    made, minutes, expected = CASES[case]
    stored = BrakeStore().encode(made)
    stored["metadata"] = {"resourceVersion": "1"}
    read = BrakeStore().decode(stored)
    assert read.answer(GATE, {"self", "app"}, lambda uid: uid == "self", at(minutes=minutes)) is expected


@given(st.lists(st.integers(0, 900), max_size=40))
def test_no_window_ever_holds_more_deletions_than_the_gate_allows(pauses):
    made, now, admitted = BrakeLedger.empty(GUARD), START, []
    for index, pause in enumerate(pauses):
        now += timedelta(seconds=pause)
        answer = made.answer(GATE, {str(index)}, bool, now)
        recent = [time for time in admitted if now - time <= timedelta(minutes=10)]
        assert (answer is BrakeAnswer.HAS_ROOM) == (len(recent) < GATE.deletions)
        if answer is BrakeAnswer.HAS_ROOM:
            made = made.with_deletion(CountedDeletion(uid=str(index), at=now), SPEC)
            admitted.append(now)
    assert len(made.counted) <= GATE.deletions
