"""Two replicas: the Lease, the webhooks, their certificates and the probes."""

import asyncio
import contextlib
import signal
import ssl
import threading
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime

import pytest
from cryptography import x509

from deletionguard.api import names
from deletionguard.api.resources import SECRET
from deletionguard.sandbox.cluster import NAMESPACE
from tests.faults import flows
from tests.faults.proxy import Meddler, Reply
from tests.faults.reviews import connect, refusal_by
from tests.faults.rig import leader
from tests.support import Kube, steps, wait_for
from tests.support.steps import SNAPSHOT_ONLY, delay, guarded_map, restored, succeeded
from tests.support.teams import ALL_CONFIG_MAPS, brake, config_maps


@contextlib.contextmanager
def pair(rig, *flags):
    with rig.leading("first", *flags) as first, rig.operator("second", *flags) as second:
        second.ready()
        yield first, second


class Stopper(Meddler):
    """Signals the operator once a volume has been moved, before it hears so."""

    def __init__(self, operator, number):
        self.struck = threading.Event()
        self._operator, self._number = operator, number

    async def request(self, call, forward):
        reply = await forward(call)
        if call.plural == "persistentvolumes" and b"claimRef" in call.body and not self.struck.is_set():
            self._operator.send(self._number)
            self.struck.set()
        return reply


def stop_in_mid_gate(rig, operator, number):
    kube, ns = rig.kube, rig.kube.namespace()
    claim, data = kube.filled_claim(ns)
    handle = kube.handle(claim)
    kube.protect(ns, claim, gates=[SNAPSHOT_ONLY])
    operator.proxy.meddler = stopper = Stopper(operator, number)
    kube.delete(claim)
    wait_for(stopper.struck.is_set)
    return ns, claim, data, handle


def test_the_other_replica_finishes_what_a_killed_leader_began(rig):
    with pair(rig) as (first, second), rig.no_leak():
        ns, claim, data, handle = stop_in_mid_gate(rig, first, signal.SIGKILL)
        assert (second.metric("leader"), second.proxy.writes) == (0, [])

        steps.only_snapshot_left(rig.kube, claim)
        assert (leader(rig.kube), second.metric("leader")) == ("second", 1)
        assert restored(rig.kube, claim) == data
        assert len(rig.snapshots_of[handle]) == 1
        flows.clear_out(rig.kube, ns)


def test_a_frozen_leader_that_wakes_after_its_successor_writes_nothing(rig):
    with pair(rig) as (first, _), rig.no_leak():
        ns, claim, data, _ = stop_in_mid_gate(rig, first, signal.SIGSTOP)
        try:
            steps.only_snapshot_left(rig.kube, claim)
            assert restored(rig.kube, claim) == data
            newer = rig.kube.fill(claim)
            first.proxy.writes.clear()
        finally:
            first.send(signal.SIGCONT)

        wait_for(lambda: "lost the Lease" in first.log.read_text())
        first.ready()
        assert (leader(rig.kube), first.metric("leader")) == ("second", 0)
        assert rig.kube.read(claim) == newer
        flows.clear_out(rig.kube, ns)
        assert [(each.method, each.url.path) for each in first.proxy.writes] == []


def test_a_request_made_through_the_follower_is_carried_on_by_the_leader(rig):
    with pair(rig) as (first, second):
        obj, _ = guarded_map(rig.kube, rig.kube.namespace(), steps.job("true"))
        assert 'gate "backup"' in refusal_by(rig.kube, second, obj)
        rig.kube.record(obj, "Passed")
        for replica in (first, second):
            wait_for(lambda replica=replica: refusal_by(rig.kube, replica, obj) is None)
        assert {each.plural for each in second.proxy.writes} == {"deletionrecords"}


class Deaf(Meddler):
    """Its watches stay open, and bring nothing more."""

    async def events(self, call):
        await asyncio.Event().wait()


def test_a_replica_that_has_not_heard_of_a_cancel_does_not_use_the_pass(rig):
    kube = rig.kube
    with pair(rig) as (_, second):
        obj, _ = guarded_map(kube, kube.namespace(), delay("1s"))
        kube.refusal(obj)
        kube.record(obj, "Passed")
        wait_for(lambda: refusal_by(kube, second, obj) is None)

        second.proxy.meddler = Deaf()
        succeeded(kube.act("Cancel", obj))
        assert "cancelled" in refusal_by(kube, second, obj)


class Blind(Meddler):
    """One kind cannot be listed or watched."""

    def __init__(self, plural):
        self._plural = plural

    async def request(self, call, forward):
        return await self.watch(call) or await forward(call)

    async def watch(self, call):
        return Reply.error(500) if call.method == "GET" and call.plural == self._plural else None


@pytest.mark.parametrize("plural", ["deletionrecords", "persistentvolumeclaims"])
def test_a_replica_whose_view_is_incomplete_is_not_ready_and_admits_nothing(rig, plural):
    kube = rig.kube
    with rig.leading("first") as first, rig.operator("second", meddler=Blind(plural)) as second:
        obj, _ = guarded_map(kube, kube.namespace(), delay("0s"))
        assert refusal_by(kube, first, obj) is None

        wait_for(
            lambda: second.get("/readyz") == (503, f"cannot watch {_qualified(kube, plural)}: injected 500")
        )
        wait_for(lambda: _certificate(kube, second))  # It loads that meanwhile, and /readyz names one cause.
        assert "cannot judge" in refusal_by(kube, second, obj)

        second.proxy.meddler = Meddler()
        second.ready()
        assert refusal_by(kube, second, obj) is None


def _qualified(kube, plural):
    return kube.resource(plural).qualified


def test_a_replica_that_has_not_seen_its_certificate_trusted_is_not_ready(rig):
    blind = Blind("mutatingwebhookconfigurations")
    with rig.leading("first") as first, rig.operator("second", meddler=blind) as second:
        wait_for(lambda: second.get("/readyz") == (503, "it has no trusted certificate yet"))
        assert _certificate(rig.kube, second) is None

        second.proxy.meddler = Meddler()
        second.ready()
        assert _certificate(rig.kube, second) == _certificate(rig.kube, first)


def test_liveness_fails_on_a_dead_watch(rig):
    with rig.leading("first", "--dead-watch-after=1s") as operator:
        assert operator.get("/healthz")[0] == 200
        operator.proxy.meddler = Blind("persistentvolumes")
        rig.kube.run(operator.proxy.cut_watches())
        wait_for(lambda: operator.get("/healthz") == (503, "cannot watch persistentvolumes: injected 500"))

        operator.proxy.meddler = Meddler()
        wait_for(lambda: operator.get("/healthz")[0] == 200)


@pytest.fixture
def no_certificate(rig):
    rig.kube.delete(SECRET, NAMESPACE, names.CERTIFICATE_SECRET)
    yield
    rig.kube.delete(SECRET, NAMESPACE, names.CERTIFICATE_SECRET)


def _certificate(kube, operator):
    """None while it has none: it then hangs up on the handshake."""
    with connect(kube, operator) as connection:
        try:
            connection.connect()
        except (ssl.SSLEOFError, ConnectionResetError):
            return None
        return x509.load_der_x509_certificate(connection.sock.getpeercert(binary_form=True))


@pytest.mark.usefixtures("no_certificate")
def test_renewing_the_certificate_drops_no_request(rig):
    kube = Kube(rig.sandbox, rig.sandbox.kubeconfig)  # This one asks only once.
    with pair(rig, "--certificate-lifetime=15s") as replicas:
        obj, _ = guarded_map(rig.kube, kube.namespace(), mode="Locked")
        old = _certificate(kube, replicas[0])
        while datetime.now(UTC) < old.not_valid_after_utc:
            assert "Locked" in kube.refusal(obj, dry_run=True)
            for replica in replicas:  # The API server keeps its connection, so these make the handshakes.
                assert refusal_by(kube, replica, obj, dry_run=True)
        assert all(
            _certificate(kube, each).not_valid_after_utc > old.not_valid_after_utc for each in replicas
        )
        assert "Locked" in kube.refusal(obj, dry_run=True)


def test_a_brake_is_exact_across_two_replicas_and_their_restart(rig):
    kube, ns = rig.kube, rig.kube.namespace()
    with pair(rig) as replicas:
        objects = config_maps(kube, ns, 24)
        kube.protect(ns, ALL_CONFIG_MAPS, gates=[brake(7)], count=24)
        kube.protect(ns, ALL_CONFIG_MAPS, name="wider", gates=[brake(8)], count=24)

        def is_admitted(index):
            return not refusal_by(kube, replicas[index % 2], objects[index], dry_run=False)

        def restart_both():
            for replica in replicas:
                replica.restart()
            for replica in replicas:
                replica.ready()

        wait_for(lambda: all(not refusal_by(kube, replica, objects[0]) for replica in replicas))
        with ThreadPoolExecutor(20) as pool:
            assert all(pool.map(is_admitted, range(2)))
            restart_both()
            assert sum(pool.map(is_admitted, range(2, 22))) == 5
            restart_both()
            assert not any(pool.map(is_admitted, range(22, 24)))
