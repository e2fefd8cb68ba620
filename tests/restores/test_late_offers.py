"""Of what a restore has offered, only that is removed which nothing needs."""

import pytest

from deletionguard.api import names
from deletionguard.api.record import Restore
from deletionguard.api.resources import CLAIM
from deletionguard.restores.offer import remove_late_offers
from deletionguard.saves import snapshots
from deletionguard.saves.steps import Address
from tests.support.observed import Surroundings, claim, saved_snapshot
from tests.support.values import START, at

PLACE = {"claim": "data", "namespace": "prod", "namespace_uid": "uid-prod", "name": "copy"}


def offered(*restores, by="record"):
    around = Surroundings.of_save(at(days=7), saved_snapshot("a", at(days=7)))
    around.record.status.restores = [
        Restore(id="recreate", at=START, snapshot="a", **PLACE, **fields) for fields in restores
    ]
    offer, content = snapshots.source_addresses(around.record, around.record.status.restores[0])
    meta = {"namespace": "prod", "name": offer.name, "labels": {names.RECORD_LABEL: by}}
    around.set(offer, {"metadata": meta, "spec": {"source": {"volumeSnapshotContentName": content.name}}})
    return around, offer


def stays(around, offer):
    assert around.follow(remove_late_offers).passed
    return around.get(offer) is not None


@pytest.mark.parametrize(
    ("restores", "is_needed"),
    [
        ([{"state": "Done"}], False),
        ([{"state": "Failed"}], False),
        ([{"state": "Failed", "as_snapshot": True}], False),
        ([{"state": "Done", "as_snapshot": True}], True),
        ([{"state": "Running"}], True),
        ([{"state": "AwaitingPod"}], True),
        ([{"state": "Done"}, {"state": "Running"}], True),
    ],
)
def test_an_offer_stays_while_a_restore_needs_it(restores, is_needed):
    assert stays(*offered(*restores)) == is_needed


def test_the_offer_of_another_save_stays():
    assert stays(*offered({"state": "Failed"}, by="another"))


def test_an_offer_stays_for_a_waiting_claim_that_the_cache_does_not_show():
    around, offer = offered({"state": "Done"})
    waiting = {**claim("copy", "new", "Pending"), "spec": {"dataSource": {"name": offer.name}}}
    around.truth[Address(CLAIM, "prod", "copy")] = waiting
    assert stays(around, offer)
