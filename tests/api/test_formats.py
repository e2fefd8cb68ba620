"""What a release has stored must open whole in every later one. Add a file to formats/; never edit one."""

import json
from datetime import UTC, datetime
from pathlib import Path

import pytest

from deletionguard.api import names
from deletionguard.api.record import Record
from deletionguard.api.resources import CRD, RECORD
from deletionguard.brake.ledgers import BrakeStore
from deletionguard.cache.spec_store import SpecStore
from deletionguard.cache.store import StoredRole, unpack
from deletionguard.cache.trial_store import TrialStore
from deletionguard.deletions.used_actions import UsedActionStore
from deletionguard.notify.stored_outbox import OutboxStore
from deletionguard.saves import metadata
from deletionguard.saves.forced_pods import ForcedPodStore
from deletionguard.trail.admissions import DeleteStore, EditStore
from deletionguard.trail.followed import FollowedStore
from tests.support.values import cluster_without_api, watched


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
    terms = SpecStore().decode(stored["terms"])
    assert contains(terms.dump(), json.loads(stored["terms"]["data"]["terms.json"]))
    assert (terms.claims["uid-claim"][0].labels, list(terms.left)) == ({"app": "db"}, ["uid-other"])
    assert terms.key.config_map == stored["terms"]["metadata"]["name"]


def test_a_record_opens_whole_and_its_passes_still_count(stored):
    record = Record.parse(stored["record"])
    assert contains(record.dump(), {part: stored["record"][part] for part in ("spec", "status")})
    assert record.name == names.record_name(
        record.spec.target.kind, record.spec.target.name, record.spec.target.uid
    )
    gates = SpecStore().decode(stored["terms"]).spec.gates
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


STORES = (
    SpecStore,
    BrakeStore,
    UsedActionStore,
    ForcedPodStore,
    OutboxStore,
    EditStore,
    FollowedStore,
    DeleteStore,
    TrialStore,
)


def contents(config_map):
    unpacked = {key: json.loads(unpack(packed)) for key, packed in config_map.get("binaryData", {}).items()}
    return config_map.get("data", {}) | unpacked


@pytest.mark.parametrize("role", StoredRole)
def test_each_kind_of_config_map_opens_and_is_written_back_the_same(role):
    stored = json.loads((Path(__file__).with_name("formats") / "2.json").read_text())
    [store] = [each() for each in STORES if each.role is role]
    every = [stored["terms"], *stored["configMaps"]]
    samples = [each for each in every if each["metadata"]["labels"][names.ROLE_LABEL] == role]
    assert samples
    for sample in samples:
        sample["metadata"]["resourceVersion"] = "1"
        assert contents(store.encode(store.decode(sample))) == contents(sample)


def test_every_field_that_was_stored_is_still_known(stored):
    """An unknown field is kept, so it would pass the tests above, but nothing acts on it."""
    assert Record.parse(stored["record"]).unknown_fields() == []
    assert SpecStore().decode(stored["terms"]).unknown_fields() == []


@pytest.mark.parametrize(
    ("label", "is_outdated"), [(None, True), ("1", True), (str(names.CURRENT_FORMAT), False), ("99", False)]
)
def test_a_replica_waits_for_crds_that_have_all_its_fields(label, is_outdated):
    crd = watched(CRD, RECORD.qualified, namespace="", labels={names.FORMAT: label} if label else {})
    why = cluster_without_api(crd).view.outdated_crd()
    assert ("upgrade the chart deletionguard-crds" in (why or "")) == is_outdated
