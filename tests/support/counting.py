"""Measures work by the number of function calls, which is the same on every machine."""

import contextlib
import sys


class Calls:
    count = 0


@contextlib.contextmanager
def counted_calls():
    calls, before = Calls(), sys.getprofile()

    def note(frame, event, argument):
        calls.count += event == "call"

    sys.setprofile(note)
    try:
        yield calls
    finally:
        sys.setprofile(before)
