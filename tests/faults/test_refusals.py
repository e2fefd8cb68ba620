"""Each write of each flow is refused in turn. Someone is always told why, and the data is always safe."""

import json

import pytest

from deletionguard.api import names
from deletionguard.api.resources import CLAIM, JOB, RECORD, SECRET, SNAPSHOT, SNAPSHOT_CONTENT, VOLUME
from tests.faults import flows
from tests.faults.proxy import Meddler, Reply
from tests.faults.tenant_restores import by_uid
from tests.support import build, wait_for
from tests.support.custody import filled
from tests.support.steps import RETAIN, SNAPSHOT_ONLY

STORAGE = {kind.plural for kind in (CLAIM, VOLUME, SNAPSHOT, SNAPSHOT_CONTENT, SECRET)}


def kind_of_write(call):
    """Tells the writes of a flow apart, whatever names and times they hold. None is no write of a flow."""
    in_vault = f"/{names.VAULT}/" in call.url.path
    if not call.is_write:
        return None
    if call.plural == RECORD.plural and in_vault and call.method == "PUT":
        status = call.json["status"]
        parts = (status.get("volume") or {}, *status["snapshots"], *status["restores"][-1:])
        return "record", status["phase"], "purged" in status, *(part.get("state") for part in parts)
    if call.method == "PATCH" and call.plural in STORAGE:
        meta, spec = call.json.get("metadata", {}), call.json.get("spec", {})
        if call.plural == VOLUME.plural and "finalizers" in meta and not spec:
            return None  # The marker of a parent.
        if call.plural == CLAIM.plural and "finalizers" not in meta:
            return None  # A touch, without which the claim binds as well.
        ref, removed = spec.get("claimRef", {}), None in meta.get("annotations", {}).values()
        policy = spec.get("persistentVolumeReclaimPolicy") or spec.get("deletionPolicy")
        if call.plural == SNAPSHOT_CONTENT.plural and removed and policy == "Retain":
            return None  # It marks an offered content for deletion, which upstream does as well.
        return (
            call.plural,
            in_vault,
            *sorted(meta),
            removed,
            policy,
            ref.get("namespace"),
            bool(ref.get("uid")),
        )
    if call.plural in STORAGE or (call.plural, call.method) == (JOB.plural, "POST"):
        return call.plural, in_vault, call.method
    return None


class RefusingInTurn(Meddler):
    """Refuses the first write of a kind that it has not refused yet, until it is told to go on."""

    def __init__(self):
        self.refused, self.current, self._refused_offers = [], None, {}

    @property
    def reason(self):
        return f"forbidden by rule {len(self.refused)}."

    async def request(self, call, forward):
        kind = kind_of_write(call)
        # A restore that is being taken back must not go on instead, and drop the write that is refused next.
        if call.body in self._refused_offers:
            return Reply.error(403, self._refused_offers[call.body])
        if kind and self.current is None and kind not in self.refused:
            self.refused.append(kind)
            self.current = kind
            if (call.plural, call.method) == (SNAPSHOT.plural, "POST"):
                self._refused_offers[call.body] = self.reason
        # A later write of the record would make good an earlier one.
        if kind and self.current and (kind == self.current or kind[0] == self.current[0] == "record"):
            return Reply.error(403, self.reason)
        must_await_its_turn = kind and kind not in self.refused and kind[0] != "record"
        return Reply.error(500) if must_await_its_turn else await forward(call)


class Flow:
    def __init__(self, rig, operator, ns, gate, **spec):
        self.rig, self.kube, self.operator = rig, rig.kube, operator
        self.disk = filled(self.kube, self.kube.create(build.claim(ns)))
        self.claim, self.ns = self.disk.claim, ns
        self.guard = self.kube.protect(ns, self.claim, gates=[gate], **spec)
        self.action = None

    def status(self):
        return self.kube.get(self.kube.record(self.claim))["status"]

    def is_safe(self):
        stored = self.rig.sandbox.stored_snapshots()
        return self.disk.is_intact() or any(
            each.get("handle") in stored for each in self.status()["snapshots"]
        )

    def has_succeeded(self, type):
        """Asks for the action, and again whenever it has failed."""
        phase = self.action and self.kube.get(self.action).get("status", {}).get("phase")
        if self.action is None or phase == "Failed":
            self.action = flows.submit(self.kube, build.action(self.ns, type, by_uid(self.claim)))
        return phase == "Succeeded"

    def is_told(self, reason):
        statuses = (self.kube.get(each).get("status") for each in filter(None, (self.guard, self.action)))
        return reason in json.dumps([self.status(), *statuses])

    def refuse_each_write(self, is_done, *, keeps_data=True):
        """Returns the kinds of object whose writes were refused."""
        self.operator.proxy.meddler = meddler = RefusingInTurn()
        while wait_for(lambda: meddler.current or is_done()) and meddler.current:
            wait_for(lambda: self.is_told(meddler.reason), f"the refusal of {meddler.current} to be told")
            assert not keeps_data or self.is_safe(), meddler.current
            meddler.current = None
        self.operator.proxy.meddler = Meddler()
        return {kind[0] for kind in meddler.refused}


@pytest.fixture(scope="module")
def operator(rig):
    with rig.leading("refused") as operator:
        yield operator


@pytest.fixture
def flow(rig, operator):
    with rig.no_leak():
        ns = rig.kube.namespace()
        yield lambda gate, **spec: Flow(rig, operator, ns, gate, **spec)
        operator.proxy.meddler = Meddler()
        flows.clear_out(rig.kube, ns)


def test_a_save_with_a_snapshot_and_its_purge(flow):
    save = flow(SNAPSHOT_ONLY)

    def is_saved():
        claim = save.kube.get(save.claim)
        if claim and "deletionTimestamp" not in claim["metadata"]:
            save.kube.delete(claim)
        return not claim and save.status()["volume"]["state"] == "Gone"

    kinds = STORAGE - {SNAPSHOT.plural} | {"record", JOB.plural}
    assert save.refuse_each_write(is_saved) == kinds
    refused = save.refuse_each_write(lambda: save.has_succeeded("Purge"), keeps_data=False)
    assert refused == {"record", SNAPSHOT.plural, SNAPSHOT_CONTENT.plural, SECRET.plural}


@pytest.mark.parametrize(
    ("gate", "kinds"),
    [(RETAIN, {VOLUME.plural}), (SNAPSHOT_ONLY, {SNAPSHOT.plural, SNAPSHOT_CONTENT.plural})],
    ids=["from the volume", "from the snapshot"],
)
def test_a_restore(flow, gate, kinds):
    restore = flow(gate)
    flows.delete(restore.kube, restore.claim, gate)
    if gate is RETAIN:  # Wait for the save's last write, which a restore would supersede.
        expiry = restore.status()["volume"]["expiresAt"]
        restore.kube.until(*restore.disk.volume, lambda it: expiry in json.dumps(it["metadata"]))
    assert restore.refuse_each_write(lambda: restore.has_succeeded("Restore")) == {
        "record",
        CLAIM.plural,
        *kinds,
    }
    assert restore.kube.read(restore.claim) == restore.disk.data
