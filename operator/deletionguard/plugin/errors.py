"""How a command ends. Scripts rely on the numbers."""

from enum import IntEnum


class Code(IntEnum):
    OK = 0
    FAILED = 1
    USAGE = 2
    WAITING = 3
    NOT_FOUND = 4
    FORBIDDEN = 5
    UNREACHABLE = 6
    INTERRUPTED = 130
    BROKEN_PIPE = 141


class Problem(Exception):
    """An ordinary reason to stop, shown without a traceback."""

    def __init__(self, message: str, code: Code = Code.FAILED) -> None:
        super().__init__(message)
        self.code = code
