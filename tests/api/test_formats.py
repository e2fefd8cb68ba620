"""What a release has stored must open whole in every later one. Add a file to formats/; never edit one."""

import json
from datetime import UTC, datetime
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from deletionguard.api import formats, names
from deletionguard.api.record import Record, SavedClaim, SavedVolume
from deletionguard.cache.stored_spec import StoredSpec
from deletionguard.saves import metadata
from tests.support.values import guard_spec, held_claim, request, terms


@pytest.fixture(params=sorted(Path(__file__).with_name("formats").glob("*.json")), ids=lambda file: file.stem)
def stored(request):
    return json.loads(request.param.read_text())


def contains(whole, part):
    if isinstance(part, dict):
        return all(key in whole and contains(whole[key], value) for key, value in part.items())
    if isinstance(part, list):
        return len(whole) == len(part) and all(map(contains, whole, part))
    return whole == part


def test_terms_open_whole_under_the_same_name(stored):
    terms = StoredSpec.from_config_map(stored["terms"])
    assert contains(terms.dump(), json.loads(stored["terms"]["data"]["terms.json"]))
    assert (terms.claims["uid-claim"][0].labels, list(terms.left)) == ({"app": "db"}, ["uid-other"])
    assert terms.key.config_map == stored["terms"]["metadata"]["name"]


def test_a_record_opens_whole_and_its_passes_still_count(stored):
    record = Record.parse(stored["record"])
    assert contains(record.dump(), {part: stored["record"][part] for part in ("spec", "status")})
    assert record.name == names.record_name(
        record.spec.target.kind, record.spec.target.name, record.spec.target.uid
    )
    gates = StoredSpec.from_config_map(stored["terms"]).spec.gates
    assert [each.fingerprint() for each in gates] == [each.fingerprint for each in record.status.gates]


def test_the_storage_alone_gives_back_what_was_saved(stored):
    record = Record.parse(stored["record"])
    rebuilt = metadata.rebuilt(
        record.name, [metadata.read(stored[each]) for each in ("volume", "content")], datetime.now(UTC)
    )
    assert (rebuilt.spec, rebuilt.status.volume, rebuilt.status.snapshots) == (
        record.spec,
        record.status.volume,
        record.status.snapshots,
    )


def test_only_a_later_field_that_is_used_raises_the_format_at_any_depth():
    record = request(held_claim())
    claim = SavedClaim(name="data", uid="1", spec={})
    record.status.volume = SavedVolume(name="pv", claim=claim, state="Parked", reclaim_policy="Delete")
    record.status.awaited_pods = []
    assert formats.format_of(record) == 1
    record.status.volume.unconfirmed_unmount = "a pod was deleted by force"
    assert formats.format_of(record) == formats.format_of([1, record]) == 2


def test_what_the_first_release_stored_stays_writable_by_it():
    first = json.loads(min(Path(__file__).with_name("formats").glob("*.json")).read_text())
    assert formats.format_of([Record.parse(first["record"]), StoredSpec.from_config_map(first["terms"])]) == 1
    assert formats.format_annotation(1) == {}


@given(st.integers(1, 999))
def test_a_stated_format_reads_back_and_terms_never_lower_it(number):
    assert formats.stated_format({"annotations": formats.format_annotation(number)}) == number
    assert formats.stated_format(terms(guard_spec()).to_config_map(number)["metadata"]) == number


@pytest.mark.parametrize("stated", ["", "two", "-2", "2.0", "\u00b2"])
def test_an_annotation_that_is_no_number_means_the_first_format(stated):
    assert formats.stated_format({"annotations": {names.FORMAT: stated}}) == 1
