"""The plans of a save and of its retention, followed on values."""

from datetime import timedelta
from functools import partial

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from deletionguard.api import names
from deletionguard.api.record import Restore
from deletionguard.api.resources import CLAIM, SNAPSHOT_CONTENT, VOLUME
from deletionguard.cache.outcomes import Verdict
from deletionguard.guards import only_copy
from deletionguard.saves import retention, reused_directories, save
from deletionguard.saves.keep import Keep
from deletionguard.saves.steps import Address, CatchUp, Patch, Revise
from tests.support import observed
from tests.support.observed import PV, Surroundings, merged, saved_snapshot
from tests.support.values import START, at

NEW_CLAIM = Address(CLAIM, "prod", "copy")
BOUND_TO_NEW = {"spec": {"claimRef": {"name": "copy", "uid": "new"}}, "status": {"phase": "Bound"}}
RETAINED = {"spec": {"persistentVolumeReclaimPolicy": "Retain"}}

# Saving


def being_deleted(volume=None, **meta):
    around = Surroundings(observed.record(phase="Saving"))
    around.put(CLAIM, observed.claim(deletionTimestamp=START.isoformat(), **meta))
    around.set(PV, volume)
    return around


def retain(around):
    keep = Keep(Verdict("Passed", "VolumeParked", ""))
    return around.follow(partial(save.plan, target=around.state.graph.by_uid["old"], ask_gate=lambda: keep))


def test_a_save_stores_its_intent_and_then_retains_the_volume_without_reading_it():
    around = being_deleted(observed.volume())
    assert retain(around).passed
    intent, patch, done = around.steps
    assert (intent.volume.state, intent.store) == ("Moving", True)
    assert (type(patch), around.policy(), done.volume.state) == (Patch, "Retain", "Parked")


def test_a_claim_that_kubernetes_still_sees_in_use_is_not_touched():
    around = being_deleted(observed.volume(), finalizers=["kubernetes.io/pvc-protection"])
    assert (retain(around).verdict.reason, around.steps) == ("Mounted", [])


@pytest.mark.parametrize("cached", [None, observed.volume(claimRef=None)], ids=["absent", "unbound"])
def test_a_cache_that_is_behind_does_not_make_a_claim_pass_with_nothing_saved(cached):
    around = being_deleted(cached)
    around.truth[PV] = observed.volume()
    assert retain(around).verdict.reason == "VolumeParked"
    assert around.policy() == "Retain"


def test_a_policy_that_was_changed_just_before_the_save_is_the_one_that_is_given_back():
    around = being_deleted(observed.volume())
    around.truth[PV] = merged(observed.volume(), RETAINED)
    retain(around)
    assert around.record.status.volume.reclaim_policy == "Retain"


# Retention


def keep(around):
    for plan in (retention.remove_vault_claim, *retention.plans_for(around.record)):
        around.follow(plan)
    return around.record.status


def test_a_settled_record_needs_no_step():
    around = Surroundings.of_save(at(hours=1), saved_snapshot("a", at(days=7)))
    keep(around)
    assert around.steps == []
    around.now = at(hours=2)
    keep(around)
    around.set(PV, None)
    assert keep(around).volume.state == "Gone"
    around.steps.clear()
    keep(around)
    assert around.steps == []


@pytest.mark.parametrize(
    "change",
    [
        {"status": {"readyToUse": False}},
        {"metadata": {"deletionTimestamp": START.isoformat()}},
        {"spec": {"source": {"snapshotHandle": "another"}}},
        None,
    ],
    ids=["not ready", "being deleted", "another snapshot", "gone"],
)
def test_a_volume_is_not_erased_for_a_snapshot_that_only_the_cache_shows_intact(change):
    around, content = Surroundings.of_save(at(hours=1), saved_snapshot("a", at(days=7))), content_of("a")
    around.now, around.truth[content] = at(hours=2), change and merged(around.objects[content], change)
    assert "no other copy" in keep(around).volume.kept_because
    assert around.policy() == "Retain"


def test_a_volume_is_not_taken_from_a_claim_that_the_cache_does_not_show_yet():
    around = Surroundings.of_save()
    around.change(PV, BOUND_TO_NEW)
    around.truth[NEW_CLAIM] = observed.claim("copy", "new")
    volume = keep(around).volume
    assert (volume.returned_to, volume.used_since_snapshot) == ("new", None)
    assert around.objects[PV]["spec"]["claimRef"]["uid"] == "new"


def test_a_volume_is_not_handed_to_an_unguarded_claim_for_a_snapshot_that_only_the_cache_shows():
    around = Surroundings.of_save(at(hours=1), saved_snapshot("a", at(days=7)))
    around.change(PV, BOUND_TO_NEW)
    around.set(NEW_CLAIM, observed.claim("copy", "new"))
    around.truth[content_of("a")] = None
    volume = keep(around).volume
    assert (volume.state, volume.guarded_until, around.policy()) == ("Parked", at(days=7), "Retain")


@pytest.mark.parametrize(("snapshot_days", "guarded_until"), [(1, at(days=30)), (30, None)])
def test_a_snapshot_stands_in_for_a_volume_only_if_it_lasts_as_long(snapshot_days, guarded_until):
    around = Surroundings.of_save(at(days=30), saved_snapshot("a", at(days=snapshot_days)))
    around.change(PV, BOUND_TO_NEW)
    around.set(NEW_CLAIM, observed.claim("copy", "new"))
    assert keep(around).volume.guarded_until == guarded_until


def test_the_erasure_of_a_volume_is_stored_before_its_policy_is_given_back():
    around = Surroundings.of_save(at(hours=1))
    around.now = at(hours=2)
    keep(around)
    intent, patch = around.steps
    assert (intent.volume.state, intent.store, type(patch), around.policy()) == (
        "Releasing",
        True,
        Patch,
        "Delete",
    )


@pytest.mark.parametrize(("path", "catches_up"), [("/prod/data", True), ("/prod/pvc-1", False)])
def test_only_a_directory_that_may_be_used_again_makes_an_erasure_wait_for_the_watch(path, catches_up):
    around = Surroundings.of_save(at(hours=1), csi=None, nfs={"server": "filer", "path": path})
    around.now = at(hours=2)
    keep(around)
    assert isinstance(around.steps[0], CatchUp) == catches_up


@pytest.mark.parametrize(
    ("write_went_through", "own_policy", "state"),
    [(False, "Delete", "Parked"), (True, "Delete", "Releasing"), (True, "Retain", "Parked")],
)
def test_an_erasure_is_called_off_only_if_it_is_known_not_to_have_begun(
    write_went_through, own_policy, state
):
    around = Surroundings.of_save(at(hours=1), saved_snapshot("a", at(days=7)))
    around.record.status.volume.reclaim_policy = own_policy
    around.record.status.volume.state, around.now = "Releasing", at(hours=2)
    around.trust("a", False)
    if write_went_through:
        around.truth[PV] = observed.volume()
    assert (keep(around).volume.state, around.policy()) == (state, "Retain")


@pytest.mark.parametrize(("name", "state"), [("data", "Reclaiming"), ("another", "Returned")])
def test_a_volume_that_may_be_erased_is_not_left_reserved_for_the_name_of_its_snapshot(name, state):
    around = Surroundings.of_save(at(hours=1), saved_snapshot("a", at(days=7)))
    around.record.status.volume.state, around.now = "Releasing", at(hours=2)
    around.change(PV, {"spec": {"claimRef": {"name": name, "uid": None}}})
    assert keep(around).volume.state == state


def test_a_reserved_volume_gets_its_policy_back_only_when_its_phase_would_not_erase_it():
    around = Surroundings.of_save(at(hours=1))
    around.now = at(hours=2)
    reserved = {"claimRef": {"name": "another", "uid": None}}
    around.change(PV, {"spec": reserved, "status": {"phase": "Released"}})
    assert "is reserved for claim prod/another" in around.follow(retention.keep_volume).verdict.message
    assert around.policy() == "Retain"
    around.change(PV, {"status": {"phase": "Available"}})
    assert (keep(around).volume.state, around.policy()) == ("Returned", "Delete")


def test_a_reserved_volume_is_not_erased_under_a_claim_that_the_cache_does_not_have_yet():
    around = Surroundings.of_save(at(hours=1), saved_snapshot("a", at(days=7)))
    around.record.status.volume.state, around.now = "Releasing", at(hours=2)
    around.change(PV, {"spec": {"claimRef": {"uid": None}}})
    around.truth[Address(CLAIM, "prod", "data")] = observed.claim("data", "new", "Pending")
    assert keep(around).volume.state == "Returned"


@pytest.mark.parametrize("driver_goes_on", [False, True])
def test_a_volume_whose_erasure_is_stopped_late_is_given_to_nobody_until_the_driver_is_done(driver_goes_on):
    directory = {"csi": None, "nfs": {"server": "filer", "path": "/prod/data"}}
    around = Surroundings.of_save(at(hours=1), saved_snapshot("a", at(days=7)), **directory)
    around.record.status.volume.state, around.now = "Releasing", at(hours=2)
    around.put(VOLUME, observed.volume(**directory))
    around.change(content_of("a"), {"status": {"readyToUse": False}})
    place = {"namespace": "prod", "namespace_uid": "uid-prod", "name": "data"}
    restore = Restore(id="action", claim="data", at=START, snapshot="a", **place)

    assert (keep(around).volume.state, around.policy()) == ("Releasing", "Retain")
    assert reused_directories.erasures_in_the_way(around.state, around.record, restore) == ["pvc-1"]

    if driver_goes_on:
        around.set(PV, None)
    around.now = at(hours=3)
    volume = keep(around).volume
    assert reused_directories.erasures_in_the_way(around.state, around.record, restore) == []
    assert volume.available != driver_goes_on
    if volume.available:
        assert volume.may_be_erased
        assert around.record.status.snapshots[0].dies_with_volume, "a restore would prefer the lost snapshot"


def test_an_erasure_that_was_stopped_goes_on_once_only_a_restore_waits_for_its_directory():
    directory = {"csi": None, "nfs": {"server": "filer", "path": "/prod/data"}}
    around = Surroundings.of_save(at(hours=1), saved_snapshot("a", at(days=7)), **directory)
    around.record.status.volume.state, around.now = "Releasing", at(hours=2)
    around.put(VOLUME, observed.volume(**directory))
    place = {"namespace": "prod", "namespace_uid": "uid-prod", "name": "data"}
    around.record.status.restores.append(Restore(id="action", claim="data", at=START, snapshot="a", **place))
    around.change(content_of("a"), {"status": {"readyToUse": False}})
    assert (keep(around).volume.state, around.policy()) == ("Releasing", "Retain")

    around.change(content_of("a"), {"status": {"readyToUse": True}})
    around.now = at(hours=2, seconds=30)
    assert (keep(around).volume.state, around.policy()) == ("Reclaiming", "Delete")


def test_a_snapshot_that_has_become_the_last_copy_lasts_as_long_as_the_volume_was_promised():
    """Format 2 could give the volume to an unguarded claim while only a shorter snapshot was left."""
    around = Surroundings.of_save(at(days=30), saved_snapshot("a", at(days=1)))
    returned = around.record.status.volume.model_copy(update={"state": "Returned", "returned_to": "new"})
    Revise(returned).enter_in(around.record, START)
    around.now = at(days=2)
    (snapshot,) = keep(around).snapshots
    assert (snapshot.state, snapshot.expires_at) == ("Ready", at(days=30))


def content_of(name):
    return Address(SNAPSHOT_CONTENT, "", name)


class Storage:
    """Knows which copies of the bytes exist. It acts on policies as a driver does, and reads no record."""

    def __init__(self, around, outliving):
        self.around, self.outliving = around, outliving
        self.has_disk, self.saved_again_until = True, None

    def settle(self):
        around = self.around
        for _ in range(3):
            if self.saved_again_until is None:
                keep(around)
            else:  # The later save has the volume, and this record only its snapshots.
                for plan in retention.plans_for(around.record)[:-2]:
                    around.follow(plan)
            claim = around.state.graph.by_uid.get("new")
            if claim and only_copy.only_copy_of(around.state, claim):
                around.change(NEW_CLAIM, {"metadata": {"finalizers": [only_copy.FINALIZER]}})
            if self.has_disk and not claim and not self.saved_again_until and around.policy() == "Delete":
                self.has_disk = False
                around.set(PV, None)

    def restore(self):
        if self.has_disk and names.SAVED_ANNOTATION in self.around.objects[PV]["metadata"]["annotations"]:
            self.around.change(PV, BOUND_TO_NEW)
            self.around.set(NEW_CLAIM, observed.claim("copy", "new"))

    def delete_restored_claim(self):
        if claim := self.around.state.graph.by_uid.get("new"):
            if claim.held:
                self.saved_again_until = only_copy.only_copy_of(self.around.state, claim).until
            self.around.set(NEW_CLAIM, None)

    def has_bytes(self):
        disk_is_there = self.has_disk and (self.saved_again_until or at(days=999)) > self.around.now
        return disk_is_there or any(self.around.objects[content_of(name)] for name in self.outliving)


DAYS = st.sampled_from([1, 7, 30])
EVENTS = st.sampled_from(["restore", "delete", timedelta(hours=2), timedelta(days=1), timedelta(days=7)])


@settings(max_examples=150)
@given(st.none() | DAYS, st.lists(st.tuples(DAYS, st.booleans()), max_size=3), st.lists(EVENTS, max_size=8))
def test_whatever_each_guard_keeps_for_the_last_copy_is_not_erased_early(retained_for, snapshots, events):
    # The volume is kept for an hour beside a trusted snapshot, and else for all of keepFor.
    wanted = [retained_for or 0, *(1 / 24 if trusted else days for days, trusted in snapshots)]
    saved = [saved_snapshot(str(n), at(days=days), trusted) for n, (days, trusted) in enumerate(snapshots)]
    promised_until = at(days=max([retained_for or 0, *(days for days, _ in snapshots)]))
    around = Surroundings.of_save(at(days=max(wanted)), *saved)
    storage = Storage(around, [each.name for each in saved if not each.dies_with_volume])

    for event in (*events, "delete", timedelta(days=31)):
        if event == "restore":
            storage.restore()
        elif event == "delete":
            storage.delete_restored_claim()
        else:
            around.now += event
        storage.settle()
        assert storage.has_bytes() or around.now >= promised_until, event
    assert not storage.has_bytes()
    assert all(snapshot.state == "Gone" for snapshot in around.record.status.snapshots)
    assert all(write.resource in (VOLUME, SNAPSHOT_CONTENT) for write in around.writes())
