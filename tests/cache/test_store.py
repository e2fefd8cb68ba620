"""The store keeps a value of any size in the vault, and no crash leaves it unreadable."""

import asyncio
import enum
import itertools
import random
import uuid

import pytest

from deletionguard.api import names
from deletionguard.api.resources import CONFIG_MAP, STATEFUL_SET
from deletionguard.cache.spec_store import SpecStore
from deletionguard.cache.store import TextStore
from deletionguard.cache.stored_spec import Former, GuardKey, Workload
from deletionguard.kube.client import ApiError
from tests.support import unique, wait_for
from tests.support.custody import objection
from tests.support.steps import APPROVAL, guarded_map
from tests.support.values import at


class Crash(Exception):
    pass


@pytest.fixture
def new_store():
    """Makes stores of a role that the operator ignores. Each is like a replica that has just started."""
    role = enum.StrEnum("Role", {"OWN": unique("test")}).OWN
    return type("OwnStore", (TextStore,), {"role": role})


@pytest.fixture
def client(sandbox):
    return sandbox.operator_account.client


def large(seed):
    """Returns a value that takes two appendices."""
    return {"text": random.Random(seed).randbytes(1_100_000).hex()}


def listed(kube, client, store):
    """Fills the store through its informer, as a replica does when it starts."""

    async def list_once():
        informer = store.informer(client)
        watch = asyncio.create_task(informer.run())
        await informer.listed.wait()
        watch.cancel()

    kube.run(list_once())
    return store


def failing_at(client, number, error):
    """Returns a client on which that write, counted from 0, raises the error and is not sent."""
    writes = itertools.count()

    def before_write():
        if next(writes) == number:
            raise error

    return client.fenced(before_write)


def test_a_crash_before_any_write_leaves_the_old_value_or_the_new_one(kube, client, new_store):
    name, found = unique("brake"), []
    stored = large("first")
    kube.run(new_store().write(client, name, stored, None))

    for number in range(5):  # It writes two appendices and their list, then deletes the old ones.
        store, new = listed(kube, client, new_store()), large(number)
        with pytest.raises(Crash):
            kube.run(store.write(failing_at(client, number, Crash()), name, new, store.version(name)))
        old, stored = stored, listed(kube, client, new_store()).by_name.get(name)
        found.append("old" if stored == old else "new" if stored == new else "lost")
    assert found == ["old", "old", "old", "new", "new"]

    store = listed(kube, client, new_store())
    kube.run(store.write(client, name, {"text": "small"}, store.version(name)))
    assert listed(kube, client, new_store()).known() == [name]


def test_a_refused_write_and_a_deletion_leave_no_appendix_behind(kube, client, new_store):
    name, store = unique("brake"), new_store()
    kube.run(store.write(client, name, large(1), None))
    before = sorted(store.known())

    with pytest.raises(ApiError, match="quota"):
        kube.run(
            store.write(failing_at(client, 1, ApiError(403, "quota")), name, large(2), store.version(name))
        )
    with pytest.raises(ApiError, match="modified"):
        kube.run(store.write(client, name, large(2), "1"))

    assert sorted(listed(kube, client, new_store()).known()) == before
    other = new_store()
    assert kube.run(other.read(client, name)) == large(1)
    kube.run(other.delete(client, name))
    assert listed(kube, client, new_store()).known() == []


def claims_of_workloads(count):
    numbers = random.Random(0)

    def uid():
        return str(uuid.UUID(int=numbers.getrandbits(128)))

    def workload(index):
        labels = {"app": "db", "tenant": uid()}
        kind = {"api_version": STATEFUL_SET.api_version, "kind": STATEFUL_SET.kind}
        return Workload(**kind, namespace=f"team-{index}", name="db", uid=uid(), labels=labels)

    return {uid(): [workload(index)] for index in range(count)}


def test_a_guard_over_20_000_claims_of_workloads_is_stored_and_can_be_edited(sandbox, kube, client, ns):
    """The claims are only in the stored spec, so the operator forgets them at its next write."""
    obj, guard = guarded_map(kube, ns, APPROVAL)
    name, claims = GuardKey(ns, guard["metadata"]["name"]).config_map, claims_of_workloads(20_000)

    def read():
        return kube.run(SpecStore().read(client, name))

    with sandbox.operator_stopped():
        store = SpecStore()
        small = kube.run(store.read(client, name))
        former = [Former(spec=small.spec, until=at(days=36500))]  # Only the appendices will have this.
        big = small.model_copy(update={"claims": claims, "former": former})
        kube.run(store.write(client, name, big, store.version(name)))
        assert read() == big
        appendices = set(store.known()) - {name}
        assert "only the operator" in objection(kube.delete, CONFIG_MAP, names.VAULT, min(appendices))
        kube.patch(guard, {"spec": {"keepFor": "9d"}})

    for appendix in appendices:
        kube.gone(CONFIG_MAP, names.VAULT, appendix)
    edited = read()
    assert (edited.spec.keep_for, edited.former) == ("9d", former)
    wait_for(lambda: "sign-off" in kube.refusal(obj))
