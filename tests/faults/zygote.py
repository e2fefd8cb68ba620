"""Forks `deletionguard run` with its imports done, so that a restart costs little.

Reads one JSON list a line (a log file, then arguments) and answers with the pid. When its input closes it
kills its own process group, so no operator outlives the tests.
"""

import json
import os
import signal
import sys

import kubernetes.aio.client.rest
import kubernetes.aio.config  # noqa: F401

import deletionguard.manager.main  # noqa: F401
from deletionguard.cli.main import main


def become_operator(log, arguments):
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    os.dup2(os.open(log, os.O_WRONLY | os.O_CREAT | os.O_APPEND), 1)
    os.dup2(1, 2)
    sys.argv = ["deletionguard", "run", *arguments]
    main()
    sys.exit()


if __name__ == "__main__":
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)
    while line := sys.stdin.readline():
        log, *arguments = json.loads(line)
        if (pid := os.fork()) == 0:
            become_operator(log, arguments)
        print(pid, flush=True)
    os.killpg(os.getpid(), signal.SIGKILL)
