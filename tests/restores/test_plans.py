"""The plan of a restore, followed on values."""

from functools import partial

import pytest

from deletionguard.api.record import Restore
from deletionguard.api.resources import CLAIM, NAMESPACE, SNAPSHOT, STORAGE_CLASS
from deletionguard.cache.objects import ClaimRef, PersistentVolume
from deletionguard.guards import only_copy
from deletionguard.restores import restore as plans
from deletionguard.restores.outcomes import AWAITING_POD
from deletionguard.saves.steps import Address, Create
from tests.support import observed
from tests.support.observed import PV, Surroundings, saved_snapshot
from tests.support.values import START, act, at

COPY = Address(CLAIM, "prod", "copy")
GOING = {"deletionTimestamp": START.isoformat(), "finalizers": ["example.com/hold"]}


def asked(around, **fields):
    place = {"claim": "data", "namespace": "prod", "namespace_uid": "uid-prod", "name": "copy"}
    restore = Restore(**{"id": "action", "at": START, **place, **fields})
    around.record.status.restores.append(restore)
    return restore


def advance(around, restore):
    return around.follow(partial(plans.plan, restore=restore, labels_for_copy=dict))


def bind(around, **meta):
    around.change(PV, {"spec": {"claimRef": {"name": "copy", "uid": "new"}}, "status": {"phase": "Bound"}})
    around.set(COPY, observed.claim("copy", "new", **meta))


def test_from_the_volume_each_step_waits_for_the_one_before():
    around = Surroundings.of_save()
    restore = asked(around)
    assert "to bind" in advance(around, restore).verdict.message
    assert PersistentVolume(around.objects[PV]).claim_ref == ClaimRef("prod", "copy")
    assert COPY not in around.objects

    around.change(PV, {"status": {"phase": "Available"}})
    around.truth[COPY] = observed.claim("copy", "new", "Pending")  # A StatefulSet is quicker.
    assert "to bind" in advance(around, restore).verdict.message

    bind(around)
    assert "to be guarded" in advance(around, restore).verdict.message
    assert around.policy() == "Retain"

    bind(around, finalizers=[only_copy.FINALIZER])
    around.change(PV, {"status": {"phase": "Released"}})  # Someone had pointed it elsewhere for a moment.
    assert "to bind" in advance(around, restore).verdict.message
    assert around.policy() == "Retain"

    bind(around, finalizers=[only_copy.FINALIZER])
    assert advance(around, restore).made == "new"
    assert (around.policy(), around.record.status.volume.state) == ("Delete", "Returned")


def other_claim(**meta):
    return {**observed.claim("copy", "other", **meta), "spec": {"volumeName": "another"}}


@pytest.mark.parametrize("snapshot", [None, "a"], ids=["volume", "snapshot"])
@pytest.mark.parametrize(
    ("fields", "there", "after", "state", "words"),
    [
        ({}, other_claim(), 0, "Failed", "another claim is named copy"),
        ({}, other_claim(**GOING), 0, "Waiting", "held by example.com/hold"),
        ({"id": "recreate"}, None, 29, "Waiting", "waiting for the new claim"),
        ({"id": "recreate"}, None, 31, "Failed", "was not created"),
    ],
)
def test_nothing_is_written_while_the_name_is_not_ours(snapshot, fields, there, after, state, words):
    around = Surroundings.of_save(None, saved_snapshot("a", at(days=7)))
    around.now = at(seconds=after)
    around.set(COPY, there)
    verdict = advance(around, asked(around, snapshot=snapshot, **fields)).verdict
    assert (verdict.state, around.writes()) == (state, [])
    assert words in verdict.message


def test_a_restore_does_not_fail_for_a_claim_that_only_the_cache_still_shows():
    around = Surroundings.of_save()
    around.set(COPY, other_claim())
    around.truth[COPY] = None
    assert advance(around, asked(around)).verdict.state == "Waiting"


@pytest.mark.parametrize(
    ("status", "fields", "namespace", "now", "words"),
    [
        ({}, {}, "uid-prod", START, None),
        ({"purged": act()}, {}, "uid-prod", START, "purged"),
        ({}, {"cancelled": act()}, "uid-prod", START, "bo cancelled it"),
        ({}, {}, "made-again", START, "namespace prod has gone"),
        ({}, {}, "uid-prod", at(days=7), "expired"),
        ({}, {"at": at(days=7, minutes=-1)}, "uid-prod", at(days=7), None),
        ({"imported": True}, {}, "uid-prod", at(days=8), None),
    ],
)
def test_what_ends_a_restore(status, fields, namespace, now, words):
    around = Surroundings.of_save()
    around.record.status, around.now = around.record.status.model_copy(update=status), now
    around.put(NAMESPACE, {"metadata": {"name": "prod", "uid": namespace}})
    outcome = around.follow(partial(plans.check, restore=asked(around, **fields)))
    assert words in outcome.verdict.message if words else outcome.passed


@pytest.mark.parametrize(("is_bound", "uid_afterwards"), [(False, "old"), (True, "new")])
def test_an_undo_takes_back_a_reservation_but_no_volume_that_has_been_bound(is_bound, uid_afterwards):
    around = Surroundings.of_save()
    restore = asked(around)
    advance(around, restore)
    if is_bound:
        bind(around)
    assert around.follow(partial(plans.undo, restore=restore)).passed
    assert around.objects[PV]["spec"]["claimRef"]["uid"] == uid_afterwards


@pytest.mark.parametrize(
    ("storage_class", "reason"),
    [
        ({"provisioner": "disks"}, "Running"),
        ({"provisioner": "disks", "volumeBindingMode": "WaitForFirstConsumer"}, AWAITING_POD),
        ({"provisioner": "another-driver"}, "Impossible"),
    ],
)
def test_from_a_snapshot_the_claim_is_made_once_its_source_is_ready(storage_class, reason):
    snapshot = saved_snapshot("a", at(days=7))
    snapshot.claim.spec = {"storageClassName": "fast"}
    around = Surroundings.of_save(None, snapshot)
    around.put(STORAGE_CLASS, {"metadata": {"name": "fast"}, **storage_class})
    restore = asked(around, snapshot="a")
    advance(around, restore)
    assert not around.get(COPY)

    for write in around.writes():
        if isinstance(write, Create) and write.resource == SNAPSHOT:
            around.change(write.address, {"status": {"readyToUse": True}})
    assert advance(around, restore).verdict.reason == reason
    assert bool(around.objects[COPY]) == (reason != "Impossible")
