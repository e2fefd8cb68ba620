"""The one long-lived process of a sandbox: it runs the servers as its children, and is the stand-ins.

It says `ready`, or what went wrong, on its standard output. It ends on SIGTERM, and when its standard
input closes without the word `detach`: so it goes with its starter, however that dies. SIGUSR1 tells it
that etcd was restored.
"""

import asyncio
import contextlib
import fcntl
import logging
import os
import shutil
import signal
import sys
from collections.abc import Awaitable, Callable, Coroutine, Sequence
from pathlib import Path
from typing import Any

import yaml

from deletionguard.api.resources import CRD, SERVICE_ACCOUNT, SNAPSHOT_CLASS, STORAGE_CLASS
from deletionguard.kube.client import ApiError, Client, connected
from deletionguard.kube.login import Connection
from deletionguard.sandbox import SandboxError, servers
from deletionguard.sandbox.control import CSI_DRIVER, Loops
from deletionguard.sandbox.layout import Layout, Settings, tail
from deletionguard.sandbox.node.node import Node
from deletionguard.sandbox.processes import Children
from deletionguard.sandbox.storage import standin

_STORAGE = Path(__file__).parent / "storage"
_PATIENCE = 120.0
log = logging.getLogger("sandbox")


class Supervisor:
    def __init__(self, layout: Layout, children: Children) -> None:
        self._layout, self._children = layout, children
        self._settings = Settings.load(layout.settings)
        self._tasks = asyncio.TaskGroup()
        self._loops = Loops()
        self._ready = False

    async def run(self) -> None:
        layout, settings = self._layout, self._settings
        asyncio.get_running_loop().add_signal_handler(signal.SIGUSR1, self._loops.list_again)
        async with self._tasks, contextlib.AsyncExitStack() as clients:
            self._serve(servers.etcd(settings), servers.ETCD_SOCKETS)
            await _until("etcd", lambda: asyncio.to_thread(servers.ETCD_SOCKETS[0].exists))
            self._serve(servers.api_server(layout, settings))
            client = await clients.enter_async_context(self._connect("sandbox-node"))
            await _until("kube-apiserver", lambda: _is_ready(client))
            await _apply(client, _STORAGE / "crds.yaml")
            await _until("the snapshot API", lambda: _apply(client, _STORAGE / "classes.yaml"))
            self._serve(servers.controller_manager(layout, settings))
            node = Node(client, layout, settings, self._children)
            await node.register()
            self._start(node.run(self._loops))
            await self._start_storage(await clients.enter_async_context(self._connect("sandbox-storage")))
            await _until("kube-controller-manager", lambda: client.get(SERVICE_ACCOUNT, "default", "default"))
            self._ready = True
            _report("ready")
            await asyncio.Future()

    def _connect(self, user: str) -> contextlib.AbstractAsyncContextManager[Client]:
        return connected(Connection(str(servers.login(self._layout, self._settings, user))))

    async def _start_storage(self, client: Client) -> None:
        if self._settings.csi_bin is None:
            self._start(standin.run(client, self._layout.volumes, self._loops))
            return
        driver, *controllers = servers.csi_programs(
            self._layout, self._settings, Path(self._settings.csi_bin)
        )
        self._serve(driver)
        await _until("hostpathplugin", lambda: asyncio.to_thread(Path("csi.sock").exists))
        for command in controllers:
            self._serve(command)

    def _start(self, work: Coroutine[Any, Any, None]) -> None:
        self._tasks.create_task(work)

    def _serve(self, command: list[str], sockets: Sequence[Path] = ()) -> None:
        self._start(self._keep_running(command, sockets))

    async def _keep_running(self, command: list[str], sockets: Sequence[Path]) -> None:
        name = Path(command[0]).name
        output = self._layout.logs / f"{name}.log"
        while True:
            for socket in sockets:  # A server that was killed leaves them behind, and cannot bind them again.
                socket.unlink(missing_ok=True)
            process = self._children.start(command, output, self._layout.run, os.environ)
            self._layout.pid_file(name).write_text(str(process.pid))
            code = await process.wait()
            if not self._ready:
                raise SandboxError(f"{name} exited with code {code}. The end of {output}:\n{tail(output, 5)}")
            log.warning("%s exited with code %s, and is started again", name, code)
            await asyncio.sleep(0.5)


async def _is_ready(client: Client) -> bool:
    with contextlib.suppress(ValueError):  # The good answer is `ok`, which is not JSON.
        await client.request("GET", "/readyz")
    return True


async def _apply(client: Client, file: Path) -> bool:
    kinds = {each.kind: each for each in (CRD, SNAPSHOT_CLASS, STORAGE_CLASS, CSI_DRIVER)}
    for obj in yaml.safe_load_all(file.read_text()):
        await client.apply(kinds[obj["kind"]], obj, "sandbox")
    return True


async def _until(what: str, check: Callable[[], Awaitable[object]]) -> None:
    deadline, problem = asyncio.get_running_loop().time() + _PATIENCE, ""
    while asyncio.get_running_loop().time() < deadline:
        try:
            if await check():
                log.info("%s is ready", what)
                return
        except ApiError as error:
            problem = f": {error}"
        await asyncio.sleep(0.1)
    raise SandboxError(f"{what} was not ready after {_PATIENCE:.0f} s{problem}")


def _report(text: str) -> None:
    """Says one thing, and closes the pipe."""
    with contextlib.suppress(BrokenPipeError):
        os.write(1, text.encode())
    os.dup2(2, 1)


async def _supervise(layout: Layout) -> None:
    loop, children = asyncio.get_running_loop(), Children()
    work = asyncio.create_task(Supervisor(layout, children).run())

    def hear_starter() -> None:
        loop.remove_reader(0)
        if os.read(0, 16) != b"detach":
            work.cancel()

    loop.add_reader(0, hear_starter)
    for number in (signal.SIGTERM, signal.SIGINT, signal.SIGHUP):
        loop.add_signal_handler(number, work.cancel)
    try:
        await work
    except asyncio.CancelledError:
        log.info("stopping")
    except ExceptionGroup as failures:
        log.exception("failed")
        _report(str(failures.exceptions[0]))
    finally:
        children.kill_all()
    if work.cancelled() and Settings.load(layout.settings).throwaway:
        shutil.rmtree(layout.directory, ignore_errors=True)


def main(directory: str) -> None:
    layout = Layout(Path(directory))
    logging.basicConfig(level=logging.INFO, format="%(asctime)s %(levelname)s %(message)s")
    os.chdir(layout.run)
    with layout.lock.open("w") as lock:
        layout.pid_file("supervisor").write_text(str(os.getpid()))
        fcntl.flock(lock, fcntl.LOCK_EX)
        asyncio.run(_supervise(layout))


if __name__ == "__main__":
    main(sys.argv[1])
