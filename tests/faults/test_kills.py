"""SIGKILL after a write has been applied, and before its reply. A restart must finish the flow."""

import asyncio
import contextlib
from concurrent.futures import ThreadPoolExecutor

import pytest

from deletionguard.api import names
from deletionguard.api.resources import JOB
from tests.faults.flows import FLOWS, clear_out
from tests.faults.proxy import Cut, Meddler
from tests.support import wait_for, waiting

_BATCH = 6
_MOST_KILLS = 100


def step_of(call):
    """Names a write by what it does, so that it is known again in another run and after a restart."""
    body, status = call.json, call.json.get("status") or {}
    what = [call.method, call.plural]
    if call.plural == "deletionrecords" and f"/{names.VAULT}/" not in call.url.path:
        what += ["copy", status.get("phase")]
    elif call.plural == "deletionrecords" and status:
        parts = [status.get("volume"), *status["snapshots"], *status["restores"]]
        what += [status["phase"], status["log"][-1]["reason"], "manifest" in status]
        what += [each["state"] for each in parts if each]
        what += [(each["state"], each["reason"], "job" in each) for each in status["gates"]]
        what += [len(status["approvals"])]
    elif call.method == "PATCH":
        what += [status.get("phase"), status.get("pending"), len(body["metadata"].get("finalizers", ()))]
        what += _keys({key: value for key, value in body.items() if key != "status"})
    return " ".join(map(str, what))


def _keys(changes):
    for key, value in sorted(changes.items()):
        yield f"{key}={value}" if value in (None, "Retain", "Delete") else key
        if isinstance(value, dict) and key != "data":  # A ConfigMap's keys differ from run to run.
            yield from _keys(value)


class Killer(Meddler):
    """Lets one write through at a time, and kills after each that it has not killed after before."""

    def __init__(self, operator, key):
        self.done = []
        self._operator, self._key, self._lives = operator, key, 0
        self._turn = asyncio.Lock()

    @contextlib.contextmanager
    def armed(self, lives):
        self._lives, self._operator.proxy.meddler = lives, self
        try:
            yield
        finally:
            self._lives = 0
            wait_for(lambda: not self._turn.locked())
            self._operator.proxy.meddler = Meddler()

    async def request(self, call, forward):
        if not call.is_write or call.plural.endswith("webhookconfigurations"):
            return await forward(call)
        life = len(self.done)
        async with self._turn:
            if life != len(self.done):
                raise Cut  # Its sender has died.
            reply = await forward(call)
            if reply.status >= 300 or not self._lives or self._key(call) in self.done:
                return reply
            self._lives -= 1
            await asyncio.to_thread(self._operator.restart)
            self.done.append(self._key(call))
            raise Cut


class Runs:
    """Flows, each in a namespace of its own."""

    def __init__(self, rig, operator, flows):
        self._rig, self._operator = rig, operator
        self._homes = _each(lambda _: rig.kube.namespace(), flows)
        self.all = [flow(rig, rig.kube, ns) for flow, ns in zip(flows, self._homes, strict=True)]
        _each(next, self.all)
        self.settle()

    def settle(self):
        self._operator.ready()
        wait_for(lambda: not self._rig.kube.list(JOB, names.VAULT) and self._operator.proxy.quiet_for() > 0.3)

    def check(self, runs):
        self._operator.ready()
        _each(list, runs)
        _each(lambda ns: clear_out(self._rig.kube, ns), self._homes)


def _each(function, items):
    with ThreadPoolExecutor(_BATCH) as pool:
        return list(pool.map(function, items))


def _names(flows):
    return "+".join(flow.__name__ for flow in flows)


def _of_its_object(call):
    return call.url.path, call.json.get("metadata", {}).get("name"), step_of(call)


@pytest.mark.parametrize("flows", [FLOWS[0::3], FLOWS[1::3], FLOWS[2::3]], ids=_names)
def test_flows_side_by_side_survive_a_kill_after_every_write(rig, flows, monkeypatch):
    monkeypatch.setattr(waiting, "PATIENCE", 5 * waiting.PATIENCE)  # One wait spans dozens of restarts.
    with rig.leading("killed") as operator, rig.no_leak():
        killer, runs = Killer(operator, _of_its_object), Runs(rig, operator, flows)
        with killer.armed(lives=1000):
            _each(next, runs.all)
        runs.check(runs.all)
    print(f"{len(killer.done)} kills")
    assert len(killer.done) > 5 * len(flows)


@pytest.mark.long
@pytest.mark.parametrize("flow", FLOWS, ids=lambda flow: flow.__name__)
def test_a_flow_survives_a_kill_after_any_one_write(rig, flow):
    """One kill a run, until a run makes no write that has not had its turn."""
    with rig.leading("killed") as operator, rig.no_leak():
        killer, count = Killer(operator, step_of), 0
        while count == len(killer.done):
            runs, made = Runs(rig, operator, [flow] * _BATCH), []
            while len(made) < _BATCH and count == len(killer.done):
                made.append(run := runs.all[len(made)])
                with killer.armed(lives=1):
                    next(run)
                    runs.settle()
                count += 1
            runs.check(made)
            assert count < _MOST_KILLS, f"some write has a new name in each run: {killer.done[-3:]}"
    print(f"{flow.__name__}: {len(killer.done)} kills", *killer.done, sep="\n  ")
    assert len(killer.done) > 5
