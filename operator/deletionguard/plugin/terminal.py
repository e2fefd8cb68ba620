"""Writes to the terminal. Results go to stdout; progress, warnings and questions go to stderr.

Nothing here reads markup, and every control character is shown as an escape, so that text from the
cluster cannot move the cursor, forge a line or set a colour.
"""

import os
import sys
from collections.abc import Iterable, Sequence
from typing import Literal, TextIO

from deletionguard.plugin.errors import Code, Problem

Style = Literal["", "bold", "good", "warning", "bad"]
_ANSI = {"bold": "1", "good": "32", "warning": "33", "bad": "31"}


def safe(text: object) -> str:
    """One printable line."""
    return "".join(char if char.isprintable() else ascii(char)[1:-1] for char in str(text))


def _write(stream: TextIO, text: object, style: Style) -> None:
    line = safe(text)
    if style and stream.isatty() and not os.environ.get("NO_COLOR") and os.environ.get("TERM") != "dumb":
        line = f"\x1b[{_ANSI[style]}m{line}\x1b[0m"
    print(line, file=stream, flush=True)


def say(text: object = "", style: Style = "") -> None:
    """One line of the result."""
    _write(sys.stdout, text, style)


def note(text: object = "", style: Style = "") -> None:
    """One line of progress."""
    _write(sys.stderr, text, style)


def warn(text: object) -> None:
    note(f"warning: {text}", "warning")


def table(header: Sequence[str], rows: Iterable[Sequence[object]], indent: str = "") -> None:
    """Columns as kubectl prints them. Nothing is cut or wrapped, so commands in a cell can be copied."""
    lines = [list(header), *([safe(cell) for cell in row] for row in rows)]
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    for index, line in enumerate(lines):
        text = "   ".join(cell.ljust(width) for cell, width in zip(line, widths, strict=True))
        say(indent + text.rstrip(), "" if index else "bold")


def confirm(question: str, yes: bool) -> None:
    """Returns only on consent. Without a terminal, consent is `--yes`."""
    if yes:
        return
    if not sys.stdin.isatty():
        raise Problem(f'there is no terminal on which to ask "{question}": pass --yes', Code.USAGE)
    print(f"{safe(question)} [y/N] ", end="", file=sys.stderr, flush=True)
    if _read_line().strip().lower() not in ("y", "yes"):
        raise Problem("stopped: the answer was not yes")


def _read_line() -> str:
    import signal

    # asyncio's own handler only cancels the task, which a blocking read would not notice.
    previous = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        return sys.stdin.readline()
    except KeyboardInterrupt:
        print(file=sys.stderr)
        raise Problem("interrupted", Code.INTERRUPTED) from None
    finally:
        signal.signal(signal.SIGINT, previous)
