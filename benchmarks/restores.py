"""`restore -A --since`, beside a script that rebinds the same volumes and does nothing else."""

from datetime import UTC, datetime

from benchmarks.claims import Watched, bound_claims, touch_until_bound
from benchmarks.figures import row
from benchmarks.rig import await_true, each
from deletionguard.api import names
from deletionguard.api.resources import CLAIM, RECORD, VOLUME
from tests.support import build

RETAIN = {"name": "keep", "retainVolume": {}}


def _delete_all(kube, claims):
    each(
        kube,
        claims,
        lambda client, claim: client.delete(CLAIM, claim["metadata"]["namespace"], claim["metadata"]["name"]),
    )
    await_true(lambda: all(volume["status"]["phase"] == "Released" for volume in kube.list(VOLUME)), 0.5)


async def _rebind(client, watched, claim):
    ns, name, volume = claim["metadata"]["namespace"], claim["metadata"]["name"], claim["spec"]["volumeName"]
    await client.patch(VOLUME, None, volume, {"spec": {"claimRef": {"uid": None, "resourceVersion": None}}})
    await client.create(CLAIM, build.claim(ns, name, volumeName=volume))
    await touch_until_bound(client, watched, ns, name)
    await client.patch(VOLUME, None, volume, {"spec": {"persistentVolumeReclaimPolicy": "Delete"}})


def _by_script(rig, namespaces, each_has):
    kube = rig.bare.kube
    claims = [claim for _ in range(namespaces) for claim in bound_claims(kube, each_has)[1]]
    retain = {"spec": {"persistentVolumeReclaimPolicy": "Retain"}}
    each(kube, claims, lambda client, claim: client.patch(VOLUME, None, claim["spec"]["volumeName"], retain))
    _delete_all(kube, claims)
    watched = Watched(kube.client, CLAIM)
    kube.run(watched.start())
    try:
        return rig.timed(
            rig.bare,
            "the script",
            lambda: each(kube, claims, lambda client, claim: _rebind(client, watched, claim)),
        )
    finally:
        kube.run(watched.stop())


def _by_command(rig, namespaces, each_has):
    kube = rig.product.kube
    since = datetime.now(UTC).isoformat()
    claims = [claim for _ in range(namespaces) for claim in bound_claims(kube, each_has)[1]]
    kube.protect(None, build.selecting(), count=len(claims), gates=[RETAIN])
    _delete_all(kube, claims)
    await_true(
        lambda: len(kube.list(RECORD)) == 2 * len(claims), 0.5
    )  # With their copies: the operator is idle.
    seconds = rig.timed(
        rig.product, "DeletionGuard", lambda: kube.cli("restore", "-A", "--since", since, "--yes")
    )
    volumes = kube.list(VOLUME)
    assert len(volumes) == len(claims)
    assert not any(names.RECORD_LABEL in volume["metadata"].get("labels", {}) for volume in volumes)
    return seconds


def incident(rig, namespaces=30, each_has=10):
    ours, floor = rig.in_turn(
        lambda: _by_command(rig, namespaces, each_has),
        lambda: _by_script(rig, namespaces, each_has),
    )
    row(
        f"restore -A: {namespaces * each_has} claims in {namespaces} namespaces; floor: a script", ours, floor
    )
