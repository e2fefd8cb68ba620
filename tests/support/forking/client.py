"""Stands in for one of the package's executables, and has the server next to it fork that program.

The program gets this process's streams and signals, dies with it, and gives it its exit code.
"""

import contextlib
import marshal
import os
import signal
import socket
import sys


def fork(address, arguments, environment, streams):
    """Returns the program's pid, a file with its exit code, and a descriptor whose closing kills it."""
    theirs, lifeline = os.pipe()
    with socket.socket(socket.AF_UNIX) as connection:
        connection.connect(address)
        socket.send_fds(connection, [b"."], [*streams, theirs])
        os.close(theirs)
        connection.sendall(marshal.dumps((arguments, environment, os.getcwd())))
        answers = connection.makefile("rb")
    return int(answers.readline()), answers, lifeline


def main():
    address = os.path.join(os.path.dirname(os.path.realpath(__file__)), "socket")
    pid, answers, _ = fork(address, sys.argv, dict(os.environ), (0, 1, 2))
    passed_on = [signal.SIGKILL]

    def pass_on(number, _):
        passed_on.append(number)
        with contextlib.suppress(ProcessLookupError):
            os.kill(pid, number)

    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, pass_on)
    code = answers.read()
    os._exit(int(code) if code else 128 + passed_on[-1])


if __name__ == "__main__":
    main()
