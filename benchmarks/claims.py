"""Deleting guarded claims, beside a script that makes the same move and snapshot and nothing else."""

import asyncio
import statistics

from benchmarks.rig import await_true, create_all, each, row, timed
from deletionguard.api import names
from deletionguard.api.resources import CLAIM, SNAPSHOT, SNAPSHOT_CONTENT, VOLUME
from tests.support import build

HOLD = "example.com/floor"


def bound_claims(kube, count, finalizers=()):
    ns = kube.namespace()
    claims = [build.claim(ns, f"data-{index}") for index in range(count)]
    for claim in claims:
        claim["metadata"]["finalizers"] = list(finalizers)
    create_all(kube, claims)
    await_true(lambda: all(claim["status"]["phase"] == "Bound" for claim in kube.list(CLAIM, ns)), 0.5)
    return ns, kube.list(CLAIM, ns)


async def _until(client, resource, ns, name, test):
    """By a watch, so that waiting costs the API server nothing."""
    obj = await client.get(resource, ns, name)
    while not test(obj):
        version = obj["metadata"]["resourceVersion"]
        async for event in client.watch(resource, ns, version, fields=f"metadata.name={name}"):
            if event["type"] in ("MODIFIED", "DELETED"):
                obj = event["object"] if event["type"] == "MODIFIED" else None
                if test(obj):
                    break
    return obj


async def by_script(client, claim, vault):
    ns, name, volume = claim["metadata"]["namespace"], claim["metadata"]["name"], claim["spec"]["volumeName"]
    await client.delete(CLAIM, ns, name)
    await _until(client, CLAIM, ns, name, lambda it: it["metadata"]["finalizers"] == [HOLD])
    moved = await client.create(CLAIM, build.claim(vault, name, volumeName=volume))
    ref = {"namespace": vault, "name": name, "uid": moved["metadata"]["uid"]}
    await client.patch(
        VOLUME, None, volume, {"spec": {"persistentVolumeReclaimPolicy": "Retain", "claimRef": ref}}
    )
    for touch in range(1000):
        await client.patch(CLAIM, vault, name, {"metadata": {"annotations": {"touched": str(touch)}}})
        try:
            await asyncio.wait_for(
                _until(client, CLAIM, vault, name, lambda it: it["status"]["phase"] == "Bound"), 1
            )
            break
        except TimeoutError:
            continue
    await client.create(SNAPSHOT, build.snapshot(vault, name, of=name, snapshot_class="csi-snapclass"))
    ready = await _until(client, SNAPSHOT, vault, name, lambda it: it.get("status", {}).get("readyToUse"))
    content = ready["status"]["boundVolumeSnapshotContentName"]
    await client.patch(SNAPSHOT_CONTENT, None, content, {"spec": {"deletionPolicy": "Retain"}})
    await client.patch(CLAIM, ns, name, {"metadata": {"finalizers": None}})


async def by_operator(client, claim):
    ns, name = claim["metadata"]["namespace"], claim["metadata"]["name"]
    await client.delete(CLAIM, ns, name)
    await _until(client, CLAIM, ns, name, lambda it: it is None)


def prepare(rig, count):
    """Gives two functions, each of which deletes `count` claims with that many clients."""
    bare, kube = rig.bare.kube, rig.product.kube
    vault, (_, theirs) = bare.namespace(), bound_claims(bare, count, [HOLD])
    ns, ours = bound_claims(kube, count)
    kube.protect(ns, build.selecting(), count=count)

    def operator(clients):
        return each(kube, ours, by_operator, clients)

    def script(clients):
        return each(bare, theirs, lambda client, claim: by_script(client, claim, vault), clients)

    return operator, script


def _retained(rig):
    contents = rig.product.kube.list(SNAPSHOT_CONTENT, labels=names.RECORD_LABEL)
    return sum(content["spec"]["deletionPolicy"] == "Retain" for content in contents)


def one_at_a_time(rig, count=11):
    before, (operator, script) = _retained(rig), prepare(rig, count)
    floor = statistics.median(script(1))
    row(
        f"One claim, DELETE to gone, median of {count}; floor: a script",
        statistics.median(operator(1)),
        floor,
    )
    assert _retained(rig) == before + count


def at_once(rig, count):
    before, (operator, script) = _retained(rig), prepare(rig, count)
    floor = timed(lambda: script(count))
    row(f"{count} claims pruned at once; floor: the script", timed(lambda: operator(count)), floor)
    assert _retained(rig) == before + count
