"""Puts the storage stand-in together."""

from pathlib import Path

from deletionguard.kube.client import Client
from deletionguard.sandbox.control import run_loops
from deletionguard.sandbox.storage.driver import Driver
from deletionguard.sandbox.storage.provisioner import Provisioner
from deletionguard.sandbox.storage.snapshots import SnapshotController
from deletionguard.sandbox.storage.snapshotter import Snapshotter
from deletionguard.sandbox.storage.view import View


async def run(client: Client, volumes: Path) -> None:
    view, driver = View(client), Driver(volumes)
    queues = [
        *Provisioner(client, view, driver).queues,
        *Snapshotter(client, view, driver).queues,
        *SnapshotController(client, view).queues,
    ]
    await run_loops(view.caches.values(), queues)
