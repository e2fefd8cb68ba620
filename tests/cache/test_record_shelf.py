"""Records that are kept compressed read as they were put."""

from hypothesis import given
from hypothesis import strategies as st

from deletionguard.api.record import Record, Restore, SavedClaim, SavedVolume
from deletionguard.cache.record_cache import RecordCache
from tests.support.values import at, held_claim, request, state_of

NAMES = st.sampled_from("abcdef")
PHASES = st.sampled_from(["Pending", "Saving", "Deleted", "Expired"])


def saved(name, phase="Deleted", text=""):
    record = request(held_claim(name), phase)
    claim = SavedClaim(name=name, uid="uid", annotations={"a": text}, spec={"selector": None, "n": [1, 2.5]})
    record.status.volume = SavedVolume(
        name=f"pv-{name}", claim=claim, state="Parked", reclaim_policy="Delete", expires_at=at(microseconds=7)
    )
    # With a field of a later release.
    return Record.parse(
        {
            "metadata": {"name": record.name, "resourceVersion": "7"},
            "spec": record.spec.dump(),
            "status": record.status.dump() | {"laterField": {"text": text}},
        }
    )


@given(st.lists(st.tuples(st.sampled_from(["put", "read", "remove"]), NAMES, PHASES, st.text(max_size=5))))
def test_it_behaves_as_a_dictionary(steps):
    shelf, expected = RecordCache(idle_at_hand=2), {}
    for verb, name, phase, text in steps:
        uid = f"uid-{name}"
        if verb == "put":
            expected[uid] = saved(name, phase, text)
            shelf.put(saved(name, phase, text))
        elif verb == "read":
            assert shelf.get(uid) == expected.get(uid)
        elif expected.pop(uid, None):
            shelf.remove(uid)
    assert dict(shelf) == expected


def test_only_idle_records_are_packed():
    shelf = RecordCache(idle_at_hand=1)
    idle, being_saved, restoring = saved("a"), saved("b", "Saving"), saved("c")
    place = {"claim": "c", "namespace": "prod", "namespace_uid": "uid-prod", "name": "c"}
    restoring.status.restores = [Restore(id="id", at=at(), **place)]
    for record in (idle, being_saved, restoring, saved("d"), saved("e")):
        shelf.put(record)
    assert shelf["uid-a"] is not idle
    assert shelf["uid-b"] is being_saved
    assert shelf["uid-c"] is restoring


def test_a_packed_record_leaves_every_index_when_it_goes():
    records = [saved(f"claim-{index}") for index in range(600)]
    state = state_of(*records)
    assert state.keepers_of("pv-claim-1") == [records[1]]
    for record in records:
        state.set_record(record.name, None)
    assert (len(state.records), len(state.records_by_name), state.summaries) == (0, 0, {})
    assert not state.keeps_anything()
    assert state.keepers_of("pv-claim-0") == list(state.records_in("prod")) == []
