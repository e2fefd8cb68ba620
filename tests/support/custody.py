"""What the custody tests share. They use only what a user sees: objects, commands and bytes."""

import json
from dataclasses import dataclass
from pathlib import Path

from deletionguard.api.resources import SNAPSHOT, VOLUME
from deletionguard.kube.client import ApiError
from deletionguard.sandbox.layout import DRIVER
from tests.support import build, unique, wait_for
from tests.support.kube import FILE
from tests.support.steps import RETAIN, contents_of
from tests.support.waiting import PATIENCE

HOLD = "example.com/hold"


@dataclass(frozen=True)
class Disk:
    """A filled claim, as it was before its deletion."""

    claim: dict
    data: bytes
    directory: Path

    @property
    def volume(self):
        return VOLUME, None, self.claim["spec"]["volumeName"]

    def is_intact(self):
        file = self.directory / FILE
        return file.exists() and file.read_bytes() == self.data

    def is_erased(self):
        return not self.directory.exists()


def name_of(obj):
    return obj["metadata"]["name"]


def filled(kube, claim):
    claim = kube.bound(claim)
    return Disk(claim, kube.fill(claim), kube.files(claim))


def new_disk(kube, ns, name="data", **options):
    return filled(kube, kube.create(build.claim(ns, name, **options)))


def prune(kube, *objects):
    for obj in objects:
        kube.delete(obj)
    for obj in objects:
        kube.gone(obj)


def save(kube, disk, gate=RETAIN, **spec):
    """Guards the claim and deletes it. Returns the guard."""
    meta = disk.claim["metadata"]
    guard = kube.protect(meta["namespace"], disk.claim, name=meta["name"], gates=[gate], **spec)
    prune(kube, disk.claim)
    kube.record(disk.claim, "Deleted")
    return guard


def static_volume(kube, ns, name="data", *, policy="Delete"):
    """The manifests of a PersistentVolume and its claim, as they are kept in Git, on a new disk."""
    handle = unique("disk")
    (kube.sandbox.volumes / handle).mkdir()
    spec = {
        "accessModes": ["ReadWriteOnce"],
        "capacity": {"storage": build.SIZE},
        "storageClassName": "",
        "persistentVolumeReclaimPolicy": policy,
        "claimRef": {"namespace": ns, "name": name},
        "csi": {"driver": DRIVER, "volumeHandle": handle},
    }
    annotations = {"pv.kubernetes.io/provisioned-by": DRIVER}  # Without it, nothing reclaims the disk.
    volume = build.manifest(
        "v1", "PersistentVolume", None, unique("static"), annotations=annotations, spec=spec
    )
    return volume, build.claim(ns, name, storageClassName="", volumeName=name_of(volume))


def sync(kube, *manifests, verb=("apply",), check=True):
    listing = {"apiVersion": "v1", "kind": "List", "items": manifests}
    return kube.kubectl(*verb, "-f", "-", stdin=json.dumps(listing), check=check)


def objection(write, *arguments, **options):
    """Why admission refused the write, or None if it went through."""
    try:
        write(*arguments, **options)
    except ApiError as error:
        if error.status in (404, 409):
            raise
        return error.message
    return None


def hold(kube, obj):
    """Another controller's finalizer. While a claim is there, so is its record."""
    _edit_finalizers(kube, obj, [{"op": "add", "path": "/metadata/finalizers/-", "value": HOLD}])


def let_go(kube, obj):
    def removed():
        path = f"/metadata/finalizers/{kube.get(obj)['metadata']['finalizers'].index(HOLD)}"
        steps = [{"op": "test", "path": path, "value": HOLD}, {"op": "remove", "path": path}]
        return _edit_finalizers(kube, obj, steps, check=False).returncode == 0

    wait_for(removed)


def _edit_finalizers(kube, obj, steps, *, check=True):
    where = (obj["kind"], name_of(obj), "-n", obj["metadata"]["namespace"])
    return kube.kubectl("patch", *where, "--type=json", "-p", json.dumps(steps), check=check)


def wake_binder(kube, claim):
    """It looks at an unchanged Pending claim only every 15 s."""
    kube.patch(claim, {"metadata": {"labels": {"woken": unique("at")}}})


def catch_up(kube):
    """Has another claim saved, expired and erased. Whatever was due before that has had its turn."""
    canary = new_disk(kube, "default", unique("canary"))
    terms = {"gates": [RETAIN], "keepFor": "1s", "lingerFor": "0s"}
    guard = kube.protect("default", canary.claim, name=name_of(canary.claim), **terms)
    kube.delete(canary.claim)
    wait_for(canary.is_erased)
    kube.delete(guard)


def restore(kube, claim, *flags):
    """Runs the command, and returns the bytes of the claim that it makes."""
    ns, name = claim["metadata"]["namespace"], name_of(claim)
    kube.cli("restore", f"pvc/{name}", "-n", ns, "--yes", "--timeout", patience(), *flags)
    given = dict(zip(flags[::2], flags[1::2], strict=True))
    return kube.read(given.get("--to-namespace", ns), given.get("--as", name))


def purge(kube, claim, *, check=True):
    where = (f"pvc/{name_of(claim)}", "-n", claim["metadata"]["namespace"])
    return kube.cli("purge", *where, "--yes", "--timeout", patience(), check=check)


def patience():
    return f"{PATIENCE:.0f}s"


def snapshot_handle(kube, claim):
    (snapshot,) = kube.record(claim, "Deleted")["status"]["snapshots"]
    return snapshot["handle"]


def delete_snapshot_objects(kube, claim):
    """As a clean-up script would. The snapshot itself stays on the storage."""
    (content,) = contents_of(kube, claim)
    ref = content["spec"]["volumeSnapshotRef"]
    prune(kube, kube.get(SNAPSHOT, ref["namespace"], ref["name"]), content)


def says(kube, obj, words):
    """Waits until the object's status has the words, in whichever field."""

    def said():
        status = json.dumps(kube.get(obj)["status"])
        assert words in status, status
        return True

    wait_for(said, f"the status of {name_of(obj)} to say {words!r}")
