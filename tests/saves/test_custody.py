"""The decisions of custody: what may be erased, which disks are one, where a volume is, who is guarded."""

import itertools
from dataclasses import replace
from datetime import UTC, datetime, timedelta
from random import Random

import pytest

from deletionguard.api import duration, names
from deletionguard.api.record import Record
from deletionguard.api.resources import CLAIM, VOLUME
from deletionguard.cache.disks import Disk, disks_of
from deletionguard.cache.objects import ClaimRef, PersistentVolume, PersistentVolumeClaim
from deletionguard.cache.state import ClusterState
from deletionguard.cache.watched import WatchedObject
from deletionguard.guards import only_copy
from deletionguard.saves import custody, reused_directories
from deletionguard.saves.custody import BindingState
from deletionguard.saves.erasure import Evidence, Holder, objection_to_erasing

NOW = datetime(2030, 1, 1, tzinfo=UTC)
DAY = timedelta(days=1)
PAST, FUTURE = NOW - DAY, NOW + DAY

# What may be erased

EXPIRED = Evidence(NOW, save_expires_at=PAST, copy_expires_at=PAST)


@pytest.mark.parametrize(
    ("changes", "why"),
    [
        ({}, None),
        ({"save_expires_at": NOW, "copy_expires_at": NOW}, None),
        ({"save_expires_at": None, "purged": True}, "still being saved"),
        ({"copy_expires_at": FUTURE}, "has not expired"),
        ({"copy_expires_at": None}, "has not expired"),
        ({"save_expires_at": FUTURE, "copy_expires_at": FUTURE, "purged": True}, None),
        ({"save_expires_at": FUTURE}, "no other copy"),
        ({"save_expires_at": FUTURE, "other_copy_lasts": True}, None),
        ({"save_expires_at": FUTURE, "holder": Holder.UNGUARDED_CLAIM}, "no other copy"),
        ({"save_expires_at": FUTURE, "copy_expires_at": FUTURE, "holder": Holder.GUARDED_CLAIM}, None),
        ({"restoring": True, "purged": True}, "a restore"),
        ({"saved_elsewhere": True}, "another cluster"),
        ({"saved_elsewhere": True, "purged": True}, "another cluster"),
        ({"saved_elsewhere": True, "taken_over": True}, "another cluster"),
        ({"saved_elsewhere": True, "taken_over": True, "purged": True}, None),
        ({"still_needed": "a claim is not filled", "purged": True}, "a claim is not filled"),
        ({"sharers": ["live"], "purged": True}, "volume live"),
        ({"sharers_are_known": False, "purged": True}, "cannot yet see all volumes"),
    ],
)
def test_the_objection_to_erasing(changes, why):
    objection = objection_to_erasing(replace(EXPIRED, **changes))
    assert why in objection.why if why else objection is None


def all_evidence():
    times, either = [None, PAST, NOW, FUTURE], [False, True]
    for values in itertools.product(times, times, *[either] * 4, [(), ("live",)], either, Holder, either):
        yield Evidence(NOW, *values)


def test_whatever_the_evidence_nothing_wanted_is_erased():
    allowed = [evidence for evidence in all_evidence() if not objection_to_erasing(evidence)]
    assert allowed
    for evidence in allowed:
        is_over = evidence.purged or evidence.save_expires_at <= NOW
        assert is_over or evidence.other_copy_lasts or evidence.holder is Holder.GUARDED_CLAIM
        assert evidence.sharers_are_known
        assert not evidence.sharers
        assert not evidence.restoring
        assert (evidence.purged and evidence.taken_over) or not evidence.saved_elsewhere


def test_only_a_lasting_objection_outlasts_waiting():
    for evidence in all_evidence():
        ends = {"save_expires_at": FUTURE, "copy_expires_at": FUTURE, "now": FUTURE}
        later = objection_to_erasing(replace(evidence, **ends, restoring=False, sharers_are_known=True))
        assert later is None or later.lasting
        if (objection := objection_to_erasing(evidence)) and objection.lasting:
            assert later == objection


# Which disks are one


def csi(handle, driver="disks", **attributes):
    return {"csi": {"driver": driver, "volumeHandle": handle, "volumeAttributes": attributes}}


def azure_files(handle, **attributes):
    return csi(handle, "file.csi.azure.com", **attributes)


def nfs(path, server="filer"):
    return {"nfs": {"server": server, "path": path}}


@pytest.mark.parametrize(
    ("erased", "other", "goes_with_it"),
    [
        (csi("a"), csi("a"), True),
        (csi("a"), csi("b"), False),
        (csi("a"), csi("a", "another-driver"), False),
        (
            csi("a", server="filer", share="/x", subdir="d"),
            csi("b", server="filer", share="x/", subDir="d"),
            True,
        ),
        (
            csi("a", server="filer", share="/x", subdir="d"),
            csi("b", server="filer", share="/x", subdir="e"),
            False,
        ),
        (csi("a", server="filer", share="/x", subdir="d"), nfs("/x/d/inner"), True),
        (csi("a", source="//host/x", subDir="d"), csi("b", source="//host/x", subdir="d"), True),
        (azure_files("group#account#share##pvc-1#prod"), azure_files("#account#share##pvc-2#test"), True),
        (azure_files("group#account#share##pvc-1#prod"), azure_files("group#account#shared##pvc-2#"), False),
        (azure_files("group#account#share##pvc-1#prod"), azure_files("group#other#share##pvc-2#"), False),
        (
            azure_files("group#account#share"),
            azure_files("any", storageAccount="account", shareName="share"),
            True,
        ),
        (azure_files("one"), azure_files("two"), False),
        (
            csi("g#account#c#pvc-1#", "blob.csi.azure.com"),
            csi("g#account#c#pvc-2#", "blob.csi.azure.com"),
            True,
        ),
        (csi("g#account#c#pvc-1#", "blob.csi.azure.com"), azure_files("g#account#c#pvc-1#"), False),
        (csi("vol-1", "ebs.csi.aws.com"), csi("vol-1", "ebs.csi.eks.amazonaws.com"), True),
        (nfs("/x/d"), nfs("/x/data"), False),
        (nfs("/x/d"), nfs("/x"), False),
        (nfs("/x"), nfs("/x", "another-filer"), False),
        ({"hostPath": {"path": "/d"}}, {"local": {"path": "/d/"}}, True),
        (
            {"local": {"path": "/d"}, "nodeAffinity": "a"},
            {"local": {"path": "/d"}, "nodeAffinity": "b"},
            False,
        ),
        ({"gcePersistentDisk": {"pdName": "a"}}, {"gcePersistentDisk": {"pdName": "a"}}, True),
        ({"gcePersistentDisk": {"pdName": "a"}}, {"gcePersistentDisk": {"pdName": "b"}}, False),
    ],
)
def test_whose_data_goes_with_a_disk(erased, other, goes_with_it):
    assert any(disk.contains(inner) for disk in disks_of(erased) for inner in disks_of(other)) == goes_with_it


def test_a_directory_contains_what_is_below_it_however_the_paths_are_spelled():
    random = Random(1)

    def spelled(parts):
        (disk,) = disks_of(nfs("".join(random.choice(["/", "//", "/./"]) + part for part in parts)))
        return disk

    for _ in range(1000):
        outer, inner = (random.choices(["a", "ab", "b"], k=random.randint(0, 3)) for _ in range(2))
        assert spelled(outer).contains(spelled(inner)) == (inner[: len(outer)] == outer)
    assert not Disk("filer").contains(Disk("filer", "/a"))


# Where a volume is

OLD_CLAIM, NEW_CLAIM = ClaimRef("prod", "data", "old"), ClaimRef("prod", "look", "new")
IN_VAULT = ClaimRef(names.VAULT, "record", "ours")


def record(name="record", *, volume=None, **status):
    attempt = {"by": {"username": "alice"}, "at": PAST}
    target = {"apiVersion": "v1", "kind": CLAIM.kind, "namespace": "prod", "name": "data", "uid": name}
    saved = {"name": "pv", "claim": {"name": "data", "uid": "old", "spec": {}}, "state": "Parked"}
    saved |= {"reclaimPolicy": "Delete", "manifest": {"spec": csi("a")}, **(volume or {})}
    return Record(
        name=name,
        spec={"target": target, "request": attempt, "lastAttempt": attempt},
        status={"phase": "Deleted", "releasedAt": PAST, "expiresAt": FUTURE, "volume": saved, **status},
    )


def volume(
    ref=OLD_CLAIM, *, name="pv", kept_for="record", handle="a", policy="Retain", phase="Bound", **meta
):
    meta |= {"name": name, "uid": name}
    if kept_for:
        meta |= {"labels": {names.RECORD_LABEL: kept_for}, "annotations": {names.SAVED_ANNOTATION: "marks"}}
    spec = {**csi(handle), "persistentVolumeReclaimPolicy": policy}
    spec |= {"claimRef": ref._asdict()} if ref else {}
    return PersistentVolume({"metadata": meta, "spec": spec, "status": {"phase": phase}})


def deleted_volume(finalizer):
    return volume(NEW_CLAIM, deletionTimestamp=NOW.isoformat(), finalizers=[finalizer])


def claim(ref=NEW_CLAIM, phase="Bound", volume_name="pv", **meta):
    raw = {"metadata": ref._asdict() | meta, "spec": {"volumeName": volume_name}, "status": {"phase": phase}}
    return PersistentVolumeClaim(raw)


@pytest.mark.parametrize(
    ("seen", "named", "where"),
    [
        (None, None, BindingState.ABSENT),
        (volume(handle="b"), None, BindingState.ABSENT),
        (volume(), None, BindingState.RETAINED),
        (volume(kept_for=None), None, BindingState.RETAINED),
        (volume(IN_VAULT), None, BindingState.RETAINED),
        (volume(None), None, BindingState.UNCLAIMED),
        (volume(OLD_CLAIM._replace(uid="")), None, BindingState.RESERVED),
        (volume(NEW_CLAIM), claim(phase="Pending"), BindingState.RESERVED),
        (volume(NEW_CLAIM), claim(volume_name="another"), BindingState.RESERVED),
        (volume(NEW_CLAIM), claim(), BindingState.BOUND),
        (volume(NEW_CLAIM, phase="Released"), claim(), BindingState.RESERVED),
        (deleted_volume(names.MARKER_FINALIZER), claim(), BindingState.RESERVED),
        (deleted_volume("kubernetes.io/pv-protection"), claim(), BindingState.BOUND),
        (volume(NEW_CLAIM), None, BindingState.LEFT_BY_CLAIM),
        (volume(NEW_CLAIM), claim(NEW_CLAIM._replace(uid="namesake")), BindingState.LEFT_BY_CLAIM),
        (volume(NEW_CLAIM, kept_for="later"), claim(), BindingState.HANDED_OVER),
    ],
)
def test_where_a_saved_volume_is(seen, named, where):
    seen, named = seen or PersistentVolume({}), named or PersistentVolumeClaim({})
    assert custody.who_has(ClusterState(), record(), seen, named) is where


def test_the_marks_of_the_save_before_do_not_take_a_volume_from_the_record_that_is_parking_it():
    moving = record(volume={"state": "Moving"})
    where = custody.who_has(ClusterState(), moving, volume(kept_for="earlier"), PersistentVolumeClaim({}))
    assert where is BindingState.RETAINED


@pytest.mark.parametrize(
    ("ref", "phase", "is_its_own"),
    [
        (NEW_CLAIM._replace(uid=""), "Lost", True),
        (None, "Bound", True),
        (NEW_CLAIM._replace(uid=""), "Pending", False),
        (None, "Pending", False),
        (ClaimRef("another-tenant", "look"), "Lost", False),
        (NEW_CLAIM._replace(uid="namesake"), "Lost", False),
    ],
)
def test_naming_a_volume_does_not_make_it_a_claims_own(ref, phase, is_its_own):
    assert custody.has_lost_only_its_uid(volume(ref), claim(phase=phase)) == is_its_own


def test_no_write_to_a_parked_volume_erases_exposes_or_unmarks_it():
    refs = [None, OLD_CLAIM, NEW_CLAIM, IN_VAULT]
    writes = itertools.product([OLD_CLAIM, IN_VAULT], refs, [None, "record", "forged"], ["Retain", "Delete"])
    for old_ref, ref, kept_for, policy in writes:
        old, new = volume(old_ref), volume(ref, kept_for=kept_for, policy=policy)
        for pointer, value in custody.defended(old, new).items():
            _, part, field = pointer.split("/")
            new.raw[part][field] = value
        assert (new.reclaim_policy, new.labels, new.annotations) == ("Retain", old.labels, old.annotations)
        assert new.claim_ref == (IN_VAULT if old_ref == IN_VAULT else ref or old_ref)
        assert not custody.defended(old, new)


def test_only_a_new_reason_lets_a_harmful_write_through():
    old, new = volume(), volume(policy="Delete")
    new.annotations[names.OVERRIDE_REASON] = "meant"
    assert not custody.defended(old, new)
    old.annotations[names.OVERRIDE_REASON] = "meant"
    assert custody.defended(old, new)


def state_with(*things):
    state = ClusterState()
    for thing in things:
        if isinstance(thing, Record):
            state.set_record(thing.name, thing)
        else:
            state.graph.put(
                WatchedObject.of(VOLUME if isinstance(thing, PersistentVolume) else CLAIM, thing.raw)
            )
    return state


TWIN = volume(NEW_CLAIM, name="twin", kept_for="other")


@pytest.mark.parametrize(
    ("things", "is_sharer"),
    [
        ([], False),
        ([volume(name="twin", kept_for=None)], True),
        ([volume(name="twin", kept_for=None, handle="b")], False),
        ([volume(name="twin", kept_for=None, policy="Delete", phase="Released")], False),
        ([TWIN, record("other")], True),
        ([TWIN, record("other", expiresAt=PAST)], False),
        ([TWIN, record("other", expiresAt=PAST, imported=True)], True),
        ([TWIN, record("other", expiresAt=PAST), claim(volume_name="twin")], True),
    ],
)
def test_which_other_volume_keeps_a_disk_from_being_erased(things, is_sharer):
    found = custody.sharers(state_with(volume(), *things), record().status.volume, NOW)
    assert found == (["twin"] if is_sharer else [])


# A restore into a directory that an earlier volume has had


def on_directory(name="record", path="/prod/data", *, state="Parked", restoring=None):
    restore = {
        "id": "r",
        "claim": "data",
        "namespace": "prod",
        "namespaceUid": "ns",
        "name": "data",
        "at": NOW,
    }
    restores = [] if restoring is None else [restore | {"snapshot": "s"} | restoring]
    return record(name, volume={"manifest": {"spec": nfs(path)}, "state": state}, restores=restores)


@pytest.mark.parametrize(
    ("own", "others", "is_spared"),
    [
        (on_directory(), [], False),
        (on_directory(restoring={}), [], True),
        (on_directory(restoring={"state": "AwaitingPod"}), [], True),
        (on_directory(restoring={"state": "Failed"}), [], False),
        (on_directory(restoring={"asSnapshot": True}), [], False),
        (on_directory(path="/prod/pv", restoring={}), [], False),
        (on_directory(), [on_directory("other", restoring={})], True),
        (on_directory(), [on_directory("other")], False),
    ],
)
def test_a_directory_is_not_erased_while_a_snapshot_may_be_restored_into_it(own, others, is_spared):
    state = state_with(own, *others)
    assert reused_directories.is_being_restored_into(state, own, own.status.volume) == is_spared


@pytest.mark.parametrize(
    ("state", "seen", "path", "waits"),
    [
        ("Parked", {}, "/prod/data", False),
        ("Releasing", {}, "/prod/data", True),
        ("Reclaiming", {}, "/prod/data", True),
        ("Gone", {"kept_for": None, "policy": "Delete", "phase": "Released"}, "/prod/data", True),
        ("Reclaiming", {}, "/prod/pv", False),
    ],
)
def test_a_restore_waits_for_an_erasure_of_its_directory(state, seen, path, waits):
    source, old = on_directory(path=path, state=state, restoring={}), volume(**seen)
    del old.spec["csi"]
    old.spec.update(nfs(path))
    going = reused_directories.erasures_in_the_way(state_with(source, old), source, source.status.restores[0])
    assert going == (["pv"] if waits else [])


# Who is guarded for having an only copy

LENT = {"state": "Returned", "returnedTo": "new", "guardedUntil": FUTURE}
PURGED = {"by": {"username": "alice"}, "at": NOW}


def twin(policy):
    return volume(NEW_CLAIM, name="twin", kept_for=None, policy=policy)


@pytest.mark.parametrize(
    ("things", "until"),
    [
        ([record(volume=LENT)], FUTURE),
        ([record(volume=LENT), record("other", volume=LENT | {"guardedUntil": FUTURE + DAY})], FUTURE + DAY),
        ([record(volume=LENT | {"guardedUntil": None})], None),
        ([record(volume=LENT | {"returnedTo": "another-claim"})], None),
        ([record(volume=LENT, purged=PURGED)], None),
        ([record(), twin("Delete")], FUTURE),
        ([record(), twin("Retain")], None),
        ([record(volume={"state": "Gone"}), twin("Delete")], None),
    ],
)
def test_until_when_a_claim_is_guarded_for_a_save(things, until):
    state = state_with(claim(volume_name="twin"), *things)
    loan = only_copy.only_copy_of(state, state.graph.by_uid["new"])
    assert (loan and loan.until) == until


@pytest.mark.parametrize(
    ("live", "is_held"),
    [
        ("/prod/data", True),
        ("/prod", True),
        ("/", True),
        ("/prod/data/logs", True),
        ("/prod/dat", False),
        ("/prod/other", False),
    ],
)
def test_a_claim_is_guarded_if_erasing_its_directory_would_erase_a_retained_one(live, is_held):
    outer = twin("Delete")
    del outer.spec["csi"]
    outer.spec.update(nfs(live))
    state = state_with(claim(volume_name="twin"), on_directory(path="/prod/data"), outer)
    assert bool(only_copy.only_copy_of(state, state.graph.by_uid["new"])) == is_held


@pytest.mark.parametrize(
    ("kept_for", "until", "is_sharer"),
    [("other", FUTURE, True), ("other", PAST, False), (None, FUTURE, False)],
)
def test_a_directory_is_not_erased_out_of_a_save_that_contains_it(kept_for, until, is_sharer):
    outer = volume(name="outer", kept_for=kept_for)
    del outer.spec["csi"]
    outer.spec.update(nfs("/prod"))
    state = state_with(outer, record("other", expiresAt=until))
    assert custody.sharers(state, on_directory().status.volume, NOW) == (["outer"] if is_sharer else [])


def test_a_claim_stays_guarded_when_its_own_save_has_put_its_volume_on_retain():
    going = claim(volume_name="twin", deletionTimestamp=NOW.isoformat(), finalizers=[only_copy.FINALIZER])
    state = state_with(going, record(), twin("Retain"))
    assert only_copy.only_copy_of(state, state.graph.by_uid["new"])


def test_a_loan_is_on_the_terms_of_the_save():
    state = state_with(claim(), record(volume=LENT, lineage={"restoreOnRecreate": True}))
    terms = only_copy.only_copy_of(state, state.graph.by_uid["new"]).spec
    assert (duration.parse(terms.keep_for), terms.restore_on_recreate) == (2 * DAY, True)
    assert [gate.retain_volume is not None for gate in terms.gates] == [True]
