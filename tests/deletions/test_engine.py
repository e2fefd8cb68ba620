"""The real engine, with gates that answer as they are told. It has no API client to use."""

import asyncio
from dataclasses import dataclass, field
from datetime import timedelta

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from deletionguard.api.record import SavedClaim, SavedVolume
from deletionguard.cache import messages
from deletionguard.cache.kinds import KindError
from deletionguard.cache.outcomes import Outcome, Verdict, failed, passed, queued, waiting
from deletionguard.cache.record_update import LiveObject
from deletionguard.cache.stored_spec import GuardKey
from deletionguard.deletions import requests
from deletionguard.deletions.engine import Budget, GateEngine, LookOnly, StartWork
from deletionguard.deletions.gates.base import DecidingGate, GateContext, NeedsWork
from deletionguard.guards.coverage import Hold
from deletionguard.kube.client import ApiError
from deletionguard.manager.parts import GATES
from deletionguard.saves.jobs import CreateJob
from tests.support.values import (
    GUARD,
    START,
    act,
    at,
    attempt,
    cluster_without_api,
    guard_spec,
    held_claim,
    put,
    request,
)

OTHER = GuardKey("", "other")
PASSES = passed("Yes", "yes")
WAITS = waiting("NotYet", "not yet")
FAILS = failed("No", "no")
WANTS_A_JOB = NeedsWork(WAITS.verdict, work=CreateJob({}))
ERRORS = [*(ApiError(status, "trouble") for status in (0, 403, 404, 429, 500)), KindError("Forbidden", "no")]
SNAPSHOT = {"name": "snap", "snapshot": {}}


def gate(name, kind="approval", **more):
    """Its kind says only how the engine treats it: see `Scripted`."""
    settings = {"job": {"template": {}}}.get(kind, {})
    return {"name": name, kind: settings, **more}


def hold(*gates, key=GUARD, direct=True, **more):
    return Hold(key, guard_spec(*gates, **more), direct)


def answer(outcome):
    if isinstance(outcome, Exception):
        raise outcome
    return outcome


class Scripted(DecidingGate):
    def __init__(self, like, rig):
        self.starts_work = like.starts_work
        self.reads_cluster = like.reads_cluster
        self.rechecked = like.rechecked
        self.rig = rig

    async def evaluate(self, context, gate):
        self.rig.asked.append(gate.gate.name)
        return answer(self.rig.answers[gate.gate.name])


@dataclass
class ScriptedSaver:
    outcome: Outcome | Exception
    has_volume: bool = False

    async def keep(self, ask_gate):
        return answer(self.outcome)

    async def retain_volume(self):
        return answer(self.outcome)

    async def abandon_snapshots_except(self, wanted):
        """It has taken none."""


@dataclass
class Rig:
    """One claim's record, over several passes."""

    holds: list
    answers: dict = field(default_factory=dict)  # By the gate's name.
    asked: list = field(default_factory=list)
    work_done: list = field(default_factory=list)

    def __post_init__(self):
        self.claim = held_claim()
        self.record = request(self.claim)
        self.cluster = cluster_without_api()

    async def carry_out(self, work):
        self.work_done.append(work)
        return self.claim.ref

    def engine(self, now=START, look_only=False, budget=100):
        target = LiveObject(None, self.claim, {"metadata": {"name": "data"}})
        kinds = {name: Scripted(kind, self) for name, kind in GATES.deciding.items() if name != "unknown"}
        engine = GateEngine(
            GateContext(self.cluster, target, self.record, now),
            self.holds,
            LookOnly() if look_only else StartWork(self.carry_out),
            {**GATES.deciding, **kinds},
            Budget(budget),
        )
        engine.line_up()
        return engine

    def decide(self, under_way=False, **options):
        self.asked.clear()
        return asyncio.run(self.engine(**options).decide(under_way=under_way))

    def preserve(self, outcome, **options):
        return asyncio.run(self.engine(**options).preserve(ScriptedSaver(outcome)))

    def park(self, state="Parked"):
        claim = SavedClaim(name="data", uid=self.claim.uid, spec={})
        self.record.status.volume = SavedVolume(name="pv", claim=claim, state=state, reclaim_policy="Delete")

    @property
    def states(self):
        return [result.state for result in self.record.status.gates]


def test_a_guards_gates_run_in_order_and_other_guards_do_not_wait_for_them():
    holds = [hold(SNAPSHOT, gate("a"), gate("b"), gate("c")), hold(gate("d"), key=OTHER)]
    rig = Rig(holds, {"a": PASSES, "b": WAITS, "c": PASSES, "d": PASSES})
    assert not rig.decide().cleared
    assert rig.asked == ["a", "b", "d"]
    assert [result.name for result in rig.record.status.gates] == ["a", "b", "c", "d", "snap"]
    assert [result.name for result in messages.blockers(rig.record)] == ["b"]
    rig.answers["b"] = PASSES
    assert rig.decide().cleared
    assert rig.asked == ["b", "c"]


@pytest.mark.parametrize(
    ("bar", "reason"), [(hold(key=OTHER, mode="Locked"), "Locked"), (Hold(OTHER, None), "UnknownTerms")]
)
def test_a_lock_or_unknown_terms_let_no_gate_of_any_guard_start(bar, reason):
    rig = Rig([hold(gate("a", "job")), bar], {"a": PASSES})
    assert not rig.decide().cleared
    assert not rig.decide(under_way=True).cleared
    assert rig.asked == []
    assert [result.reason for result in messages.blockers(rig.record)] == [reason]


@pytest.mark.parametrize(
    "unknown", [{"window": {"from": "09:00"}}, {"approval": {"quorum": 2}}, {"snapshot": {}, "strict": True}]
)
def test_a_gate_of_a_newer_release_never_passes(unknown):
    rig = Rig([hold({"name": "a", **unknown})], {"a": PASSES})
    assert not rig.decide().cleared
    assert [(result.state, result.reason) for result in rig.record.status.gates] == [
        ("Failed", "UnknownGate")
    ]


def test_an_override_waives_locks_unknown_terms_and_deciding_gates_without_running_them():
    rig = Rig([hold(gate("a"), gate("b", "job"), mode="Locked"), Hold(OTHER, None)])
    rig.record.status.override = act()
    assert rig.decide().cleared
    assert (rig.states, rig.asked) == (["Overridden"] * 4, [])


@pytest.mark.parametrize("error", ERRORS, ids=repr)
def test_an_error_is_no_pass_and_is_looked_at_again(error):
    rig = Rig([hold(gate("a"), SNAPSHOT)], {"a": error})
    for standing in (rig.decide(), rig.preserve(error)):
        assert not standing.cleared
        assert standing.recheck_at
    is_passing = isinstance(error, ApiError) and error.status in (0, 429, 500)
    assert rig.states == ["Waiting" if is_passing else "Failed"] * 2


@pytest.mark.parametrize("error", [ApiError(409, "stale"), KeyError("a bug")], ids=repr)
def test_a_conflict_or_a_bug_ends_the_whole_pass(error):
    rig = Rig([hold(gate("a"))], {"a": error})
    with pytest.raises(type(error)):
        rig.decide()
    assert rig.states == ["Queued"]


def test_a_timeout_fails_a_gate_which_may_still_pass_and_does_not_count_time_in_the_queue():
    rig = Rig([hold(gate("a", timeout="10m"))], {"a": queued("Busy", "busy")})
    rig.decide()
    rig.answers["a"] = WAITS
    assert rig.decide(now=at(hours=1)).recheck_at == at(minutes=70)
    rig.decide(now=at(minutes=70, seconds=-1))
    assert rig.states == ["Waiting"]
    assert not rig.decide(now=at(minutes=70)).cleared
    assert (rig.states, rig.record.status.gates[0].reason) == (["Failed"], "TimedOut")
    rig.answers["a"] = PASSES
    assert rig.decide(now=at(days=1)).cleared


@pytest.mark.parametrize(("final", "recovers"), [(False, True), (True, False)])
def test_a_failure_stands_only_if_the_gate_calls_it_final(final, recovers):
    rig = Rig([hold(gate("a", "job"))], {"a": Outcome(FAILS.verdict, final=final)})
    rig.decide()
    rig.answers["a"] = PASSES
    assert rig.decide().cleared == recovers


@pytest.mark.parametrize(
    ("edited", "pass_stands"),
    [
        (gate("a", timeout="1h"), True),
        ({"name": "a", "approval": {"count": 2}}, False),
        (gate("a", "job"), False),
        (gate("b"), False),
    ],
)
@pytest.mark.parametrize("under_way", [False, True])
def test_a_changed_gate_must_pass_again(edited, pass_stands, under_way):
    rig = Rig([hold(gate("a"))], {"a": PASSES})
    assert rig.decide().cleared
    rig.holds = [hold(edited)]
    rig.answers = {"a": WAITS, "b": WAITS}
    assert rig.decide(under_way=under_way).cleared == pass_stands


@pytest.mark.parametrize(("under_way", "cleared"), [(False, False), (True, True)])
def test_a_rechecked_gate_can_take_its_pass_back_until_the_deletion_begins(under_way, cleared):
    rig = Rig([hold(gate("a", "unused"))], {"a": PASSES})
    rig.decide()
    rig.answers["a"] = WAITS
    assert rig.decide(under_way=under_way).cleared == cleared


def test_a_gate_beyond_the_budget_has_not_passed_and_a_free_one_still_runs():
    holds = [hold(gate("a", "unused"), gate("b", "unused")), hold(gate("c"), key=OTHER)]
    rig = Rig(holds, dict.fromkeys("abc", PASSES))
    assert not rig.decide(budget=1).cleared
    assert rig.states == ["Passed", "Queued", "Passed"]


@pytest.mark.parametrize(("asker", "cleared"), [("ana", True), ("bo", False)])
def test_beyond_the_budget_a_skip_stands_only_for_whom_it_was_made(asker, cleared):
    rig = Rig([hold(gate("a", when="false"))])
    rig.decide(budget=0)
    rig.record.status.gates[0].state = "Skipped"
    put(rig.cluster.state, rig.record)
    rig.record.spec.last_attempt = attempt(by=asker)
    assert rig.decide(budget=0).cleared == cleared


def test_looking_starts_nothing_and_the_leader_records_the_job_that_it_made():
    rig = Rig([hold(gate("a", "job")), hold(gate("b"), key=OTHER)], {"a": WANTS_A_JOB, "b": WANTS_A_JOB})
    assert not rig.decide(look_only=True).cleared
    assert (rig.asked, rig.work_done) == (["b"], [])
    rig.answers["b"] = WAITS
    rig.decide()
    assert (rig.work_done, rig.record.status.gates[0].job) == ([CreateJob({})], rig.claim.ref)


@pytest.mark.parametrize(("more", "options"), [({}, {"look_only": True}), ({"when": "true"}, {"budget": 0})])
def test_a_gate_that_has_come_to_apply_is_not_cleared_by_its_old_result(more, options):
    rig = Rig([hold(gate("a", "job", **more), direct=False)])
    assert rig.decide().cleared
    assert rig.states == ["NotApplicable"]
    rig.holds = [hold(gate("a", "job", **more))]
    assert not rig.decide(**options).cleared


def test_only_a_when_that_is_seen_to_be_false_skips_a_gate():
    cases = [
        ("request.userInfo.username != 'ana'", attempt(), "Skipped"),
        ("request.userInfo.username != 'ana'", attempt(by="bo"), "Waiting"),
        ("request.userInfo.username == 'ana'", attempt(by=requests.UNKNOWN.username), "Waiting"),
        ("target.missing", attempt(), "Waiting"),
        ("0", attempt(), "Waiting"),
    ]
    rig = Rig([], {"a": WAITS})

    async def with_one_evaluator():
        try:
            for when, asked, state in cases:
                rig.holds = [hold(gate("a", when=when))]
                rig.record.spec.last_attempt = asked
                await rig.engine().decide(under_way=False)
                assert rig.states == [state], when
        finally:
            await rig.cluster.evaluator.close()

    asyncio.run(with_one_evaluator())


ANSWERS = st.sampled_from([PASSES, PASSES, WAITS, FAILS, WANTS_A_JOB, *ERRORS[:2]])
PASS_OPTIONS = st.fixed_dictionaries(
    {"look_only": st.booleans(), "under_way": st.booleans(), "budget": st.integers(0, 2)}
)


@settings(max_examples=60)
@given(
    st.tuples(*[st.sampled_from(["approval", "job", "unused"])] * 3),
    st.lists(st.tuples(st.tuples(ANSWERS, ANSWERS, ANSWERS), PASS_OPTIONS), min_size=1, max_size=5),
)
def test_whatever_happens_a_deletion_is_cleared_only_by_gates_that_were_seen_to_pass(kinds, passes):
    first, second, third = map(gate, "abc", kinds)
    rig = Rig([hold(first, second), hold(third, key=OTHER)])
    seen_to_pass = set()
    for hours, (answers, options) in enumerate(passes):
        rig.answers = dict(zip("abc", answers, strict=True))
        rig.work_done.clear()
        standing = rig.decide(now=at(hours=hours), **options)
        seen_to_pass -= set(rig.asked)
        seen_to_pass |= {name for name in rig.asked if rig.answers[name] is PASSES}
        assert {result.name for result in rig.record.status.gates if result.cleared} <= seen_to_pass
        assert standing.cleared == (rig.states == ["Passed"] * 3)
        assert "b" not in rig.asked or "a" in seen_to_pass
        assert not (options["look_only"] and rig.work_done)


def test_a_preserving_gate_must_hold_on_the_last_pass_and_the_longest_parking_wins():
    retain = gate("keep", "retainVolume")
    rig = Rig([hold(retain, keepFor="2d"), hold(retain, key=OTHER, keepFor="5d")])
    assert rig.preserve(PASSES) == (True, None, timedelta(days=5))
    assert not rig.preserve(FAILS).cleared


@pytest.mark.parametrize(
    ("volume", "of_terminating", "outcome", "waived"),
    [
        pytest.param("Parked", False, WAITS, False, id="a snapshot that can be had is waited for"),
        pytest.param("Parked", False, FAILS, True, id="one that has failed is not"),
        pytest.param("Parked", True, WAITS, True, id="nor is any if the claim was Terminating"),
        pytest.param("Moving", True, FAILS, False, id="the parking is never waived"),
        pytest.param(None, True, FAILS, False, id="nor is it before it has begun"),
        pytest.param("Parked", True, ApiError(500, "down"), False, id="no answer waives nothing"),
    ],
)
def test_what_an_override_waives_of_saving(volume, of_terminating, outcome, waived):
    rig = Rig([hold(SNAPSHOT, keepFor="9d")])
    rig.record.status.override = act(of_terminating=of_terminating)
    if volume:
        rig.park(volume)
    standing = rig.preserve(outcome)
    assert (standing.cleared, standing.keep_volume_for) == (waived, timedelta(days=9) if waived else None)


@pytest.mark.parametrize(
    "outcome", [ApiError(500, "down"), Outcome(Verdict("Queued", "JobQueued", "queued"), trying_again=True)]
)
def test_an_override_forfeits_no_snapshot_for_a_failure_to_park_that_is_over(outcome):
    rig = Rig([hold(SNAPSHOT)])
    rig.record.status.override = act()
    rig.park("Moving")
    rig.preserve(ApiError(403, "exceeded quota"))
    rig.park()
    assert not rig.preserve(outcome).cleared


def test_a_locked_claim_that_is_being_restored_waits_for_its_pod_and_says_so():
    rig = Rig([hold(SNAPSHOT, mode="Locked")])
    rig.record.status.phase = "Saving"
    mounted = ScriptedSaver(queued("Mounted", "pod db-0 still mounts it"))
    assert not asyncio.run(rig.engine().retain_for_restore(mounted)).cleared
    assert "pod db-0 still mounts it" in messages.summary(rig.record)
    assert asyncio.run(rig.engine().retain_for_restore(ScriptedSaver(PASSES, has_volume=True))).cleared
