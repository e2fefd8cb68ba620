"""What every command shares on its way out: safe text, `-o json|yaml`, one-line errors, exit codes."""

import os
import sys
from collections.abc import Coroutine, Iterator
from contextlib import contextmanager
from enum import StrEnum
from typing import Any, NoReturn, TypeVar

import typer

from deletionguard.plugin.errors import Code, Problem
from deletionguard.plugin.terminal import note, say, table, warn

__all__ = ["Code", "Format", "Problem", "emit", "note", "plain_errors", "run", "say", "table", "warn"]

T = TypeVar("T")


class Format(StrEnum):
    TEXT = "text"
    JSON = "json"
    YAML = "yaml"


def emit(data: Any, output: Format) -> bool:
    """Prints plain data as JSON or YAML. False if the caller is to print text instead."""
    if output == Format.JSON:
        import json

        print(json.dumps(data, indent=2), flush=True)
    elif output == Format.YAML:
        import yaml

        print(yaml.safe_dump(data, sort_keys=False), end="", flush=True)
    return output != Format.TEXT


def _stop(message: object, code: Code) -> NoReturn:
    first, *more = str(message).split("\n")
    note(f"error: {first}", "bad")
    for line in more:
        note(f"  | {line}")
    raise typer.Exit(code)


def _code_of(error: Exception) -> Code | None:
    """None for a bug, which keeps its traceback."""
    from deletionguard.kube.client import ApiError
    from deletionguard.kube.login import LoginError

    if isinstance(error, ApiError):
        codes = {0: Code.UNREACHABLE, 401: Code.UNREACHABLE, 403: Code.FORBIDDEN, 404: Code.NOT_FOUND}
        return codes.get(error.status, Code.FAILED)
    if isinstance(error, LoginError):
        return Code.UNREACHABLE
    return Code.FAILED if isinstance(error, OSError) else None


@contextmanager
def plain_errors() -> Iterator[None]:
    """Turns an ordinary mistake into one line on stderr and an exit code."""
    try:
        yield
    except Problem as problem:
        _stop(problem, problem.code)
    except KeyboardInterrupt:
        _stop("interrupted", Code.INTERRUPTED)
    except BrokenPipeError:
        # Otherwise the interpreter complains when it flushes stdout on exit.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        raise typer.Exit(Code.BROKEN_PIPE) from None
    except Exception as error:
        if (code := _code_of(error)) is None:
            raise
        _stop(" ".join(str(error).split()), code)


def run(work: Coroutine[Any, Any, T]) -> T:
    """Runs a command's coroutine. Ctrl-C cancels it, so that its `finally` blocks can clean up."""
    import asyncio

    with plain_errors():
        return asyncio.run(work)
