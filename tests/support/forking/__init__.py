"""Runs the package's programs as forks of one process, since their imports cost more than their work.

Each is still a process of its own. The tests of the tutorial, the demo and `sandbox up` start the real
executables.
"""

import contextlib
import os
import socket
import subprocess
import sys
import tempfile
from importlib.metadata import distribution
from pathlib import Path

from tests.support.forking import client


class Forker:
    def __init__(self, directory):
        self.address, self._client = str(directory / "socket"), directory / "client"
        self._client.write_text(f"#!{sys.executable} -IS\n{Path(client.__file__).read_text()}")
        self._client.chmod(0o700)

    def serve(self, sandbox):
        """Takes the place of the executables that the sandbox's commands and pods start."""
        for program in distribution("deletionguard").entry_points.names:
            (sandbox.bin / program).unlink()
            (sandbox.bin / program).symlink_to(self._client)

    def start(self, arguments, environment, log):
        """Returns the program's pid, and a descriptor whose closing kills it."""
        with open(os.devnull) as nothing, log.open("ab") as output:
            streams = nothing.fileno(), output.fileno(), output.fileno()
            pid, answers, lifeline = client.fork(self.address, arguments, environment, streams)
        answers.close()
        return pid, lifeline


@contextlib.contextmanager
def running():
    with tempfile.TemporaryDirectory() as directory, socket.socket(socket.AF_UNIX) as listener:
        forker = Forker(Path(directory))
        listener.bind(forker.address)
        listener.listen()
        command = [sys.executable, "-P", Path(__file__).with_name("server.py"), str(listener.fileno())]
        # As in a pod, the output is buffered whatever the user's settings are.
        environment = {key: value for key, value in os.environ.items() if key != "PYTHONUNBUFFERED"}
        with subprocess.Popen(
            command,
            stdin=subprocess.PIPE,
            env=environment,
            pass_fds=[listener.fileno()],
            start_new_session=True,
        ):
            listener.close()
            yield forker
