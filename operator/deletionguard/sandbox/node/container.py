"""One container's life: start, probes, restarts and stop."""

import asyncio
import contextlib
import signal
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path

from deletionguard.api.resources import Obj
from deletionguard.kube.client import ApiError
from deletionguard.sandbox.control import Refused, now
from deletionguard.sandbox.layout import tail
from deletionguard.sandbox.node.launch import Launch, Launcher
from deletionguard.sandbox.node.probes import Probe
from deletionguard.sandbox.processes import Children, Process

_FIRST_PAUSE, _LONGEST_PAUSE, _HEALTHY_SECONDS = 0.1, 10.0, 3.0
_START_ERROR = 128
_MESSAGE_BYTES = 4096
_NO_IMAGES = "the sandbox pulls no images, so a container that is meant to finish needs a command"


@dataclass
class Container:
    spec: Obj
    restart_policy: str
    address: str
    log: Path
    launcher: Launcher
    children: Children
    changed: Callable[[], None]
    state: Obj = field(default_factory=lambda: {"waiting": {"reason": "ContainerCreating"}})
    last_state: Obj = field(default_factory=dict)
    ready: bool = False
    started: asyncio.Event = field(default_factory=asyncio.Event)
    log_offsets: list[int] = field(default_factory=list)  # Where each run's output begins.
    _stopping: asyncio.Event = field(default_factory=asyncio.Event)
    _process: Process | None = None

    @property
    def exit_code(self) -> int | None:
        code: int | None = self.state.get("terminated", {}).get("exitCode")
        return code

    def status(self) -> Obj:
        report = {
            "name": self.spec["name"],
            "image": self.spec["image"],
            "imageID": "",
            "state": self.state,
            "lastState": self.last_state,
            "ready": self.ready,
            "started": "running" in self.state,
            "restartCount": max(len(self.log_offsets) - 1, 0),
        }
        return report | ({"containerID": f"process://{self._process.pid}"} if self._process else {})

    async def run(self) -> None:
        """Returns when it has ended for good."""
        pause = _FIRST_PAUSE
        while not self._stopping.is_set():
            try:
                launch = await self.launcher.launch(self.spec)
            except (Refused, ApiError, OSError) as error:
                self.wait_for("CreateContainerConfigError", str(error))
                await self._rest(1)
                continue
            began = time.monotonic()
            ended = await self._run_once(launch)
            again = {"Always": True, "OnFailure": ended["exitCode"] != 0}.get(self.restart_policy)
            if self._stopping.is_set() or not again:
                self._enter({"terminated": ended})
                return
            self.last_state = {"terminated": ended}
            self.wait_for("CrashLoopBackOff", "it exited, and is about to be started again")
            healthy = time.monotonic() - began > _HEALTHY_SECONDS
            pause = _FIRST_PAUSE if healthy else min(pause * 2, _LONGEST_PAUSE)
            await self._rest(pause)

    def wait_for(self, reason: str, message: str) -> None:
        self._enter({"waiting": {"reason": reason, "message": message}})

    async def stop(self, grace: float) -> None:
        self._stopping.set()
        if not self._process or "running" not in self.state:
            return
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(grace):
                hook = self.spec.get("lifecycle", {}).get("preStop", {})
                await asyncio.sleep(hook.get("sleep", {}).get("seconds", 0))
                self._process.send(signal.SIGTERM)
                await self._process.wait()
        self._process.send(signal.SIGKILL)

    async def _rest(self, seconds: float) -> None:
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(seconds):
                await self._stopping.wait()

    def _enter(self, state: Obj, *, ready: bool = False) -> None:
        if (state, ready) != (self.state, self.ready):
            self.state, self.ready = state, ready
            self.changed()

    async def _run_once(self, launch: Launch) -> Obj:
        began = now()
        self.log_offsets.append(self.log.stat().st_size if self.log.exists() else 0)
        try:
            code = await self._execute(launch) if launch.command else await self._idle()
            reason, message = "Error" if code else "Completed", self._last_words(launch, code)
        except (OSError, ValueError, Refused) as error:
            code, reason, message = _START_ERROR, "StartError", str(error)
        return {
            "exitCode": code,
            "reason": reason,
            "message": message,
            "startedAt": began,
            "finishedAt": now(),
        }

    async def _idle(self) -> int:
        """A server such as a database is not run, but holds its claims as if it were."""
        if self.restart_policy != "Always":
            raise Refused(_NO_IMAGES)
        self._enter({"running": {"startedAt": now()}}, ready=True)
        self.started.set()
        await self._stopping.wait()
        return 0

    async def _execute(self, launch: Launch) -> int:
        if self._stopping.is_set():
            raise Refused("the pod was deleted before this container started")
        launch.termination_message.write_bytes(b"")
        self._process = self.children.start(launch.command, self.log, launch.cwd, launch.env)
        self._enter({"running": {"startedAt": now()}})
        probing = asyncio.create_task(self._probe(self._process))
        try:
            return await self._process.wait()
        finally:
            probing.cancel()

    async def _probe(self, process: Process) -> None:
        startup = Probe(self.spec, "startupProbe", self.address)
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(startup.allowance):
                await startup.until_passing()
            self.started.set()
            readiness = asyncio.create_task(self._follow_readiness())
            try:
                await Probe(self.spec, "livenessProbe", self.address).until_failing()
            finally:
                readiness.cancel()
        process.send(signal.SIGKILL)

    async def _follow_readiness(self) -> None:
        probe = Probe(self.spec, "readinessProbe", self.address)
        while True:
            await probe.until_passing()
            self._enter(self.state, ready=True)
            await probe.until_failing()
            self._enter(self.state, ready=False)

    def _last_words(self, launch: Launch, code: int) -> str:
        file = launch.termination_message
        written = file.read_text(errors="replace") if file.is_file() else ""
        if code and not written and self.spec["terminationMessagePolicy"] == "FallbackToLogsOnError":
            written = tail(self.log, 80)
        return written[-_MESSAGE_BYTES:]
