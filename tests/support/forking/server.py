"""Imports the package once, and forks whichever of its programs a client asks for.

It serves the listening socket whose descriptor is its argument, and ends when its input closes.
"""

import atexit
import contextlib
import fcntl
import functools
import gc
import importlib
import marshal
import os
import select
import signal
import socket
import sys
import tempfile
from importlib.metadata import distribution
from pathlib import Path

import typer.main

from deletionguard.api.base import Model
from deletionguard.cli.main import app

# What the programs import only when they run.
_LAZY = ("deletionguard.manager.main", "kubernetes.aio.client.rest", "kubernetes.aio.config")


def build_models(model):
    """Pydantic would build each at its first use, in every child again."""
    for each in model.__subclasses__():
        each.model_rebuild(raise_errors=False)
        build_models(each)


def load_programs():
    programs = {each.name: each.load() for each in distribution("deletionguard").entry_points}
    plugin = Path(importlib.import_module("deletionguard.plugin").__file__).parent
    for name in (*_LAZY, *(f"deletionguard.plugin.{file.stem}" for file in plugin.glob("[a-z]*.py"))):
        importlib.import_module(name)
    build_models(Model)
    typer.main.get_command = functools.cache(typer.main.get_command)  # Each run would build every verb anew.
    typer.main.get_command(app)
    gc.freeze()  # A collection would copy every page into each child.
    return programs


def end_with(lifeline):
    """Has the kernel kill this process group as soon as the pipe's other end closes."""
    os.setsid()
    os.set_inheritable(lifeline, False)
    fcntl.fcntl(lifeline, fcntl.F_SETOWN, -os.getpid())
    fcntl.fcntl(lifeline, fcntl.F_SETSIG, signal.SIGKILL)
    fcntl.fcntl(lifeline, fcntl.F_SETFL, os.O_ASYNC)
    if select.select([lifeline], [], [], 0)[0]:
        os._exit(1)


def take_over(connection):
    """Takes the client's arguments, environment, directory and standard streams."""
    _, (*streams, lifeline), _, _ = socket.recv_fds(connection, 1, 4)
    end_with(lifeline)
    sys.argv, environment, directory = marshal.load(connection.makefile("rb"))
    os.environ.clear()
    os.environ.update(environment)
    os.chdir(directory)
    tempfile.tempdir = None
    for number, stream in enumerate(streams):
        os.dup2(stream, number)
        os.close(stream)
    # The server's own stream remembers whether its old file could seek.
    sys.stdout = os.fdopen(1, "w", encoding=sys.stdout.encoding, closefd=False)
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)
    signal.signal(signal.SIGINT, signal.default_int_handler)
    connection.sendall(b"%d\n" % os.getpid())


def exit_code(program):
    try:
        sys.exit(program())
    except SystemExit as ending:
        if isinstance(ending.code, int | None):
            return ending.code or 0
        print(ending.code, file=sys.stderr)
    except BaseException:
        sys.excepthook(*sys.exc_info())
    return 1


def run(connection, programs):
    """Never returns. The interpreter is not taken apart at the end, which costs more than most commands."""
    try:
        take_over(connection)
        code = exit_code(programs[Path(sys.argv[0]).name])
        atexit._run_exitfuncs()
        sys.stdout.flush()
        connection.sendall(b"%d\n" % code)
    finally:
        os._exit(0)


def reap(*_):
    with contextlib.suppress(ChildProcessError):
        while os.waitpid(-1, os.WNOHANG)[0]:
            pass


def serve(listener):
    programs = load_programs()
    signal.signal(signal.SIGCHLD, reap)
    while sys.stdin not in select.select([listener, sys.stdin], [], [])[0]:
        with listener.accept()[0] as connection:
            if os.fork() == 0:
                listener.close()
                run(connection, programs)


if __name__ == "__main__":
    serve(socket.socket(fileno=int(sys.argv[1])))
