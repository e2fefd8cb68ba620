"""Child processes that cannot outlive the supervisor.

Each leads its own process group and dies with its parent. The supervisor adopts their orphans, so that
even a daemon started by a pod is found at the end.
"""

import asyncio
import contextlib
import ctypes
import os
import signal
import subprocess
from collections.abc import Mapping, Sequence
from pathlib import Path

_prctl = ctypes.CDLL(None).prctl
_SET_PDEATHSIG, _SET_CHILD_SUBREAPER = 1, 36


class Process:
    def __init__(self, popen: subprocess.Popen[bytes]) -> None:
        self._popen = popen
        self._ended = asyncio.Event()
        self.pid = popen.pid

    async def wait(self) -> int:
        """The exit code as a shell reports it: 128 and the number for a signal."""
        await self._ended.wait()
        code = self._popen.returncode
        return code if code >= 0 else 128 - code

    def send(self, number: signal.Signals) -> None:
        if not self._ended.is_set():
            os.kill(self.pid, number)

    def reaped(self, status: int) -> None:
        self._popen.returncode = os.waitstatus_to_exitcode(status)
        self._ended.set()
        with contextlib.suppress(ProcessLookupError, PermissionError):
            os.killpg(self.pid, signal.SIGKILL)  # As in a container, the rest go with the first.


class Children:
    """There is one in a process: it reaps every child."""

    def __init__(self) -> None:
        self._running: dict[int, Process] = {}
        _prctl(_SET_CHILD_SUBREAPER, 1, 0, 0, 0)
        asyncio.get_running_loop().add_signal_handler(signal.SIGCHLD, self._reap)

    def start(self, command: Sequence[str], log: Path, cwd: Path, env: Mapping[str, str]) -> Process:
        log.parent.mkdir(parents=True, exist_ok=True)
        with log.open("ab") as output:
            popen = subprocess.Popen(
                command,
                cwd=cwd,
                env=env,
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
                start_new_session=True,
                preexec_fn=lambda: _prctl(_SET_PDEATHSIG, int(signal.SIGKILL), 0, 0, 0),
            )
        process = self._running[popen.pid] = Process(popen)
        return process

    def kill_all(self) -> None:
        """Each death hands us that process's children, until there are none."""
        while pids := _children():
            for pid in pids:
                os.kill(pid, signal.SIGKILL)
            for pid in pids:
                self._note(*os.waitpid(pid, 0))

    def _reap(self) -> None:
        with contextlib.suppress(ChildProcessError):
            while (ended := os.waitpid(-1, os.WNOHANG))[0]:
                self._note(*ended)

    def _note(self, pid: int, status: int) -> None:
        if process := self._running.pop(pid, None):
            process.reaped(status)


def _children() -> list[int]:
    found = []
    for name in filter(str.isdigit, os.listdir("/proc")):
        with contextlib.suppress(OSError, IndexError):
            parent = Path("/proc", name, "stat").read_bytes().rpartition(b")")[2].split()[1]
            if int(parent) == os.getpid():
                found.append(int(name))
    return found
