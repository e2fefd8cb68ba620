"""Particular faults at particular moments."""

import asyncio
import json
import threading

import pytest

from deletionguard.api import names
from deletionguard.api.base import stamp
from deletionguard.api.resources import (
    ACTION,
    CLAIM,
    EVENT,
    POLICY_BINDING,
    RECORD,
    SNAPSHOT,
    SNAPSHOT_CONTENT,
    VOLUME,
)
from deletionguard.cache.objects import RECLAIM_POLICY
from deletionguard.cache.times import utc_now
from tests.faults import flows
from tests.faults.proxy import Meddler, Reply
from tests.faults.tenant_restores import by_uid
from tests.support import build, custody, wait_for
from tests.support.steps import (
    APPROVAL,
    RETAIN,
    SNAPSHOT_ONLY,
    event,
    only_snapshot_left,
    restored,
    status_of,
    succeeded,
)
from tests.support.waiting import PATIENCE


@pytest.fixture(scope="module")
def leading(rig):
    with rig.leading("unlucky") as operator:
        yield operator


@pytest.fixture
def operator(leading):
    yield leading
    leading.proxy.meddler = Meddler()


@pytest.fixture
def home(rig, operator):
    """A namespace that must leave nothing behind."""
    with rig.no_leak():
        yield (ns := rig.kube.namespace())
        flows.clear_out(rig.kube, ns)


def saved(kube, ns, gate=RETAIN, **spec):
    claim, data = kube.filled_claim(ns)
    guard = kube.protect(ns, claim, gates=[gate], **spec)
    flows.delete(kube, claim, gate)
    return claim, data, guard


class Failing(Meddler):
    """Answers the calls that `fails` picks with an error."""

    def __init__(self, fails, reply=None):
        self.fails, self.failed, self._reply = fails, [], reply or Reply.error(500)

    async def request(self, call, forward):
        if not self.fails(call):
            return await forward(call)
        self.failed.append(call)
        return self._reply


@pytest.mark.parametrize("guarded", [True, False], ids=["guarded", "unguarded"])
def test_a_restore_whose_end_went_unrecorded_leaves_the_volume_to_its_next_deletion(
    rig, operator, home, guarded
):
    kube = rig.kube
    claim, _, guard = saved(kube, home)
    if not guarded:
        kube.protected(kube.patch(guard, {"spec": {"mode": "Disabled"}}), 0)
    name = kube.record(claim)["metadata"]["name"]
    operator.proxy.meddler = failing = Failing(
        lambda call: call.url.name == name and b'"Returned"' in call.body
    )
    action = kube.act("Restore", claim, wait=False)
    wait_for(lambda: failing.failed)

    failing.fails = lambda call: call.is_write and call.url.path == RECORD.path(names.VAULT, name)
    again, newer = kube.bound(home, "data"), kube.fill(home, "data")
    flows.delete(kube, again, RETAIN)
    operator.proxy.meddler = Meddler()

    succeeded(kube.ended(action))
    assert kube.record(claim)["status"]["volume"]["state"] == "Returned"
    assert not kube.get(again)
    assert restored(kube, again) == newer


def test_a_restore_that_joins_a_revert_whose_claim_has_gone_again_makes_a_claim(rig, operator, home):
    kube = rig.kube
    claim, data, _ = saved(kube, home, restoreOnRecreate=True)
    name = kube.record(claim)["metadata"]["name"]
    operator.proxy.meddler = failing = Failing(
        lambda call: call.url.name == name and b'"Returned"' in call.body
    )
    again = kube.bound(kube.create(build.claim(home)))
    wait_for(lambda: failing.failed)
    flows.delete(kube, again, RETAIN)
    action = flows.submit(kube, build.action(home, "Restore", by_uid(claim)))
    status_of(kube, claim, lambda it: it["restores"][0]["askedFor"])
    operator.proxy.meddler = Meddler()

    succeeded(kube.ended(action))
    assert kube.get(CLAIM, home, "data")
    assert kube.read(home, "data") == data


def test_a_deleted_volume_is_not_unbound_before_the_record_says_that_it_is_parked(rig, operator, home):
    kube = rig.kube
    claim, data = kube.filled_claim(home)
    kube.delete(VOLUME, None, claim["spec"]["volumeName"])
    kube.protect(home, claim, gates=[SNAPSHOT_ONLY])
    operator.proxy.meddler = failing = Failing(
        lambda call: call.plural == RECORD.plural and b'"Parked"' in call.body and len(failing.failed) < 7
    )
    kube.delete(claim)
    kube.gone(claim)
    assert restored(kube, claim) == data


@pytest.mark.parametrize("kind", [SNAPSHOT_CONTENT, SNAPSHOT], ids=lambda it: it.kind)
def test_a_create_that_lands_after_its_restore_has_ended_is_taken_back(rig, operator, home, kind):
    kube = rig.kube
    claim, data, _ = saved(kube, home, SNAPSHOT_ONLY)
    only_snapshot_left(kube, claim)
    operator.proxy.meddler = failing = Failing(
        lambda call: (call.method, call.plural) == ("POST", kind.plural) and not failing.failed,
        Reply.error(504),
    )
    assert restored(kube, claim) == data
    (late,) = failing.failed
    kube.gone(SNAPSHOT_CONTENT, None, json.loads(late.body)["metadata"]["name"])

    landed = kube.run(operator.proxy.forward(late))
    assert landed.status == 201
    kube.gone(json.loads(landed.body))


def test_the_record_says_why_a_late_create_is_not_taken_back(rig, operator, home):
    kube = rig.kube
    claim, data, _ = saved(kube, home, SNAPSHOT_ONLY)
    only_snapshot_left(kube, claim)
    operator.proxy.meddler = failing = Failing(
        lambda call: (call.method, call.plural) == ("POST", SNAPSHOT_CONTENT.plural) and not failing.failed
    )
    assert restored(kube, claim) == data
    (late,) = failing.failed
    name = json.loads(late.body)["metadata"]["name"]
    kube.gone(SNAPSHOT_CONTENT, None, name)

    operator.proxy.meddler = Failing(
        lambda call: call.is_write and call.url.name == name, Reply.error(400, "a policy objects")
    )
    kube.run(operator.proxy.forward(late))
    status_of(kube, claim, lambda it: "a policy objects" in it["message"])

    operator.proxy.meddler = Meddler()
    kube.gone(SNAPSHOT_CONTENT, None, name)


def test_a_purge_waits_for_a_claim_that_its_released_volume_is_reserved_for(rig, operator, home):
    kube = rig.kube
    claim, _, _ = saved(kube, home)
    too_large = kube.create(build.claim(home, "other", size="1Ti", storageClassName=""))
    volume = kube.until(
        VOLUME, None, claim["spec"]["volumeName"], lambda it: it["status"]["phase"] == "Released"
    )
    reserved = {"name": "other", "uid": too_large["metadata"]["uid"]}
    kube.patch(volume, {"spec": {"claimRef": reserved}})

    kube.act("Purge", claim, wait=False)
    status_of(kube, claim, lambda it: f"is reserved for claim {home}/other" in it["message"])
    assert kube.get(VOLUME, None, volume["metadata"]["name"])["spec"][RECLAIM_POLICY] == "Retain"

    kube.delete(too_large)
    kube.gone(volume)


def test_a_restore_makes_a_volume_again_that_was_deleted_just_before_its_claim_bound_it(rig, operator, home):
    kube = rig.kube
    custody.sync(kube, *custody.static_volume(kube, home))
    claim, data = kube.bound(home, "data"), kube.fill(home, "data")
    kube.protect(home, claim, gates=[build.SNAPSHOT_GATE])
    flows.delete(kube, claim, build.SNAPSHOT_GATE)
    volume = claim["spec"]["volumeName"]
    operator.proxy.meddler = failing = Failing(
        lambda call: (call.method, call.plural) == ("POST", CLAIM.plural)
    )
    action = kube.act("Restore", claim, wait=False)
    create = wait_for(lambda: failing.failed)[0]

    failing.fails = lambda call: call.is_write and call.plural in (CLAIM.plural, VOLUME.plural)
    kube.delete(VOLUME, None, volume)
    kube.until(VOLUME, None, volume, lambda it: it["metadata"]["finalizers"] == [names.MARKER_FINALIZER])
    kube.run(operator.proxy.forward(create))
    kube.bound(home, "data")
    operator.proxy.meddler = Meddler()

    succeeded(kube.ended(action))
    assert "deletionTimestamp" not in kube.get(VOLUME, None, volume)["metadata"]
    assert kube.read(home, "data") == data


def test_an_admin_restores_just_after_a_namespace_has_lost_its_trust(rig, operator):
    kube = rig.kube
    ns = kube.namespace()
    claim, data = kube.filled_claim(ns)
    selector = {"matchLabels": {"kubernetes.io/metadata.name": ns}}
    guard = kube.protect(
        None, claim, name=ns, gates=[RETAIN], namespaceSelector=selector, trustNamespaceName=True
    )
    kube.delete(build.namespace(ns))
    kube.gone(build.namespace(ns))
    kube.namespace(ns)
    wait_for(lambda: kube.get(RECORD, ns, kube.record(claim)["metadata"]["name"]))
    earlier = len(operator.proxy.writes)

    def keeps_copy_until_the_action(call):
        has_come = any(write.plural == ACTION.plural for write in operator.proxy.writes[earlier:])
        return call.method == "DELETE" and call.url.path.startswith(RECORD.path(ns)) and not has_come

    operator.proxy.meddler = failing = Failing(keeps_copy_until_the_action)
    kube.protected(kube.patch(guard, {"spec": {"mode": "Disabled"}}), 0)
    wait_for(lambda: failing.failed)

    kube.cli("restore", "pvc/data", "-n", ns)
    assert kube.read(ns, "data") == data
    kube.delete(guard)


class Overtaking(Meddler):
    """No volume expires before that path is read, and the read is held until it is told to go on."""

    def __init__(self, path):
        self.reached, self.go_on = threading.Event(), threading.Event()
        self._path = path

    async def request(self, call, forward):
        if not self.reached.is_set():
            if b'"Releasing"' in call.body:
                return Reply.error(500)
            if call.method == "GET" and call.url.path == self._path:
                self.reached.set()
                await asyncio.to_thread(self.go_on.wait, PATIENCE)
        return await forward(call)


def test_a_restore_that_is_overtaken_by_the_volume_s_expiry_uses_the_snapshot(rig, operator, home):
    kube = rig.kube
    operator.proxy.meddler = overtaking = Overtaking(POLICY_BINDING.path(None, names.ACTION_POLICY))
    claim, data, _ = saved(kube, home, {"name": "final", "snapshot": {"keepVolumeFor": "1s"}})
    action = kube.act("Restore", claim, wait=False, restore={"name": "copy"})
    wait_for(overtaking.reached.is_set)
    only_snapshot_left(kube, claim)
    overtaking.go_on.set()

    succeeded(kube.ended(action))
    assert kube.read(home, "copy") == data


# What an API server answers until it has read its roles.
NO_RIGHT = Reply.error(403, 'persistentvolumes "x" is forbidden: User "operator" cannot get resource')


def test_a_restore_outlasts_a_moment_without_rights(rig, operator, home):
    kube = rig.kube
    claim, data, _ = saved(kube, home)
    operator.proxy.meddler = Failing(lambda call: call.url.path == CLAIM.path(home), NO_RIGHT)
    action = kube.act("Restore", claim, wait=False)
    kube.until(action, lambda it: "forbidden" in it["status"]["message"])

    operator.proxy.meddler = Meddler()
    succeeded(kube.ended(action))
    assert kube.read(claim) == data


@pytest.mark.parametrize(
    ("reply", "reason"),
    [(NO_RIGHT, "forbidden"), (Reply.error(500), "injected 500")],
    ids=["refused", "timed out"],
)
def test_an_override_does_not_let_a_claim_go_before_its_volume_is_retained(
    rig, operator, home, reply, reason
):
    kube = rig.kube
    claim, data = kube.filled_claim(home)
    kube.protect(home, claim, gates=[{**RETAIN, "timeout": "1s"}], mode="Locked")
    succeeded(kube.act("Override", claim, reason="a test"))
    failing = "PATCH", claim["spec"]["volumeName"]
    operator.proxy.meddler = Failing(lambda call: (call.method, call.url.name) == failing, reply)
    kube.delete(claim)
    status = status_of(kube, claim, lambda it: it["gates"][-1]["state"] == "Failed" or it.get("releasedAt"))
    assert status["phase"] == "Saving"
    assert reason in status["message"]

    operator.proxy.meddler = Meddler()
    kube.gone(claim)
    assert restored(kube, claim) == data


def test_an_action_whose_object_went_before_its_status_was_written_has_succeeded(rig, operator, home):
    kube = rig.kube
    claim, _ = kube.filled_claim(home)
    kube.protect(home, claim, gates=[RETAIN], mode="Locked")
    operator.proxy.meddler = failing = Failing(
        lambda call: call.is_write and call.plural == "deletionactions"
    )
    action = kube.act("Override", claim, reason="a test", wait=False)
    wait_for(lambda: failing.failed)
    flows.delete(kube, claim, RETAIN)

    operator.proxy.meddler = Meddler()
    succeeded(kube.ended(action))


def test_one_failed_request_does_not_make_a_revert_come_back_empty(rig, operator, home):
    claim, data, _ = saved(rig.kube, home, restoreOnRecreate=True)
    operator.proxy.meddler = failing = Failing(lambda call: b'"recreate"' in call.body and not failing.failed)

    assert rig.kube.read(rig.kube.create(build.claim(home))) == data
    assert failing.failed
    status_of(rig.kube, claim, lambda it: it["restores"][0]["state"] == "Done")


@pytest.mark.parametrize("is_stored_first", [False, True], ids=["still unrecorded", "recorded late"])
def test_an_unguarded_claim_takes_the_name_of_a_save_although_it_goes_before_that_is_recorded(
    rig, operator, home, is_stored_first
):
    kube = rig.kube
    old, data, guard = saved(kube, home)
    kube.protected(kube.patch(guard, {"spec": {"mode": "Disabled"}}), 0)
    # Kubernetes gives these times in whole seconds.
    wait_for(lambda: stamp(utc_now()) > old["metadata"]["creationTimestamp"])
    operator.proxy.meddler = failing = Failing(lambda call: b'"nameTakenBy"' in call.body)
    passing = kube.bound(kube.create(build.claim(home, annotations={names.RESTORE_FROM: "none"})))
    wait_for(lambda: failing.failed)
    flows.delete(kube, passing, None)
    if is_stored_first:
        operator.proxy.meddler = Meddler()
        status_of(kube, old, lambda it: it["lineage"]["nameTakenBy"] == passing["metadata"]["uid"])

    last = kube.create(build.claim(home))
    assert kube.read(last) is None
    operator.proxy.meddler = Meddler()
    flows.delete(kube, last, None)
    assert restored(kube, old) == data


def test_a_restored_claim_is_not_called_empty(rig, operator, home):
    kube = rig.kube
    claim, data, _ = saved(kube, home)
    empty = kube.bound(kube.create(build.claim(home)))
    flows.delete(kube, empty, RETAIN)
    flows.restore(kube, claim)
    assert kube.read(claim) == data

    back = kube.get(claim)
    flows.delete(kube, back, RETAIN)

    def reasons():
        events = kube.list(EVENT, home, fields=f"involvedObject.uid={back['metadata']['uid']}")
        return {each["reason"] for each in events}

    wait_for(lambda: "Released" in reasons())  # Events are sent in order.
    assert "SavedDataExists" not in reasons()


def test_a_server_side_apply_can_drop_the_last_setting_of_a_gate_or_a_selector(rig):
    def apply(snapshot, approval, selector):
        gates = [{"name": "save", "snapshot": snapshot}, {"name": "ask", "approval": approval}]
        target = {"apiVersion": "v1", "kind": "ConfigMap", "name": "absent"}
        return rig.kube.apply(
            build.guard(None, target, name="applied", gates=gates, namespaceSelector=selector)
        )

    apply({"volumeSnapshotClassName": "fast"}, {"users": ["ana"]}, {"matchLabels": {"tier": "prod"}})
    guard = apply({}, {}, {})
    rig.kube.delete(guard)
    assert guard["spec"]["namespaceSelector"] == {}
    assert guard["spec"]["gates"][0]["snapshot"] == {"keepVolumeFor": "1h"}


class Behind(Meddler):
    """Holds back the watch of one kind until it is told to go on."""

    def __init__(self, plural):
        self.go_on, self._plural = threading.Event(), plural

    async def events(self, call):
        if call.plural == self._plural:
            await asyncio.to_thread(self.go_on.wait, PATIENCE)


def test_an_approval_waits_for_a_watch_that_is_behind(rig, operator, home):
    kube, approver = rig.kube, rig.kube.as_user("approver", ["system:masters"])
    kube.protect(home, build.selecting("ConfigMap", app="db"), gates=[APPROVAL], count=0)
    wait_for(
        lambda: kube.create(build.config_map(home, labels={"app": "db"}), dry_run=True)["metadata"][
            "finalizers"
        ]
    )
    operator.proxy.meddler = behind = Behind("configmaps")
    obj = kube.create(build.config_map(home, labels={"app": "db"}))
    kube.refusal(obj)
    action = approver.act("Approve", obj, wait=False)
    waiting = kube.until(action, lambda it: it.get("status"))["status"]
    assert (waiting["phase"], waiting["message"]) == (
        "Running",
        "Waiting for the operator's watch of ConfigMap/settings",
    )

    behind.go_on.set()
    succeeded(kube.ended(action))


def test_a_claim_gets_its_data_although_the_watch_still_shows_an_unguarded_one_that_has_gone(
    rig, operator, home
):
    kube = rig.kube
    _, data, guard = saved(kube, home)
    kube.protected(kube.patch(guard, {"spec": {"mode": "Disabled"}}), 0)
    waiting = kube.create(build.claim(home, storageClassName="unfit", volumeMode="Block"))
    event(kube, waiting, "WaitingForSave")
    operator.proxy.meddler = behind = Behind(CLAIM.plural)
    flows.delete(kube, waiting, None)
    claim = kube.create(build.claim(home))
    behind.go_on.set()
    assert kube.read(claim) == data


class CatchingUpDuringTheWrite(Behind):
    async def request(self, call, forward):
        if call.plural == VOLUME.plural and names.TOUCHED.encode() in call.body:
            self.go_on.set()
        return await forward(call)


@pytest.mark.parametrize("watch", [Behind, CatchingUpDuringTheWrite])
def test_a_purge_spares_a_directory_whose_new_volume_the_watch_has_not_shown(rig, operator, watch):
    kube, ns = rig.kube, rig.kube.namespace()
    by_name = kube.create(build.storage_class(subDir="${pvc.metadata.namespace}/${pvc.metadata.name}"))
    of_class = {"storageClassName": by_name["metadata"]["name"]}
    claim, _ = kube.filled_claim(ns, **of_class)
    kube.protect(ns, claim, gates=[RETAIN], restoreOnRecreate=False)
    flows.delete(kube, claim, RETAIN)
    operator.proxy.meddler = behind = watch(VOLUME.plural)
    live, data = kube.filled_claim(ns, **of_class)

    action = kube.act("Purge", claim, wait=False)
    status = status_of(
        kube, claim, lambda it: it["volume"]["state"] != "Parked" or it["volume"]["keptBecause"]
    )
    behind.go_on.set()
    assert status["volume"].get("keptBecause")
    assert live["spec"]["volumeName"] in kube.ended(action)["status"]["message"]
    assert kube.read(live) == data


class AnswersAfterTheVaultClaimHasGone(Meddler):
    """The answer to its DELETE shows it Terminating, and arrives after the watch's last event."""

    def __init__(self, kube):
        self._kube = kube
        self.has_answered = False

    async def request(self, call, forward):
        reply = await forward(call)
        is_of_vault_claim = call.plural == CLAIM.plural and f"/{names.VAULT}/" in call.url.path
        if is_of_vault_claim and call.method == "DELETE" and not self.has_answered:
            await asyncio.to_thread(self._await_the_watch, call.url.name)
            self.has_answered = True
        return reply

    def _await_the_watch(self, name):
        self._kube.gone(CLAIM, names.VAULT, name)
        later = self._kube.namespace()  # The operator learns of this guard's claim on the same watch.
        self._kube.protect(later, self._kube.create(build.claim(later)), mode="Locked")


def test_a_late_answer_does_not_bring_a_deleted_vault_claim_back_to_mind(rig, operator):
    kube = rig.kube
    operator.proxy.meddler = meddler = AnswersAfterTheVaultClaimHasGone(kube)
    for _ in flows.expiry(rig, kube, kube.namespace()):
        pass
    assert meddler.has_answered
