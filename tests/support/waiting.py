"""Waiting on a condition."""

import inspect
import os
import time

PATIENCE = float(os.environ.get("DELETIONGUARD_PATIENCE", 60))


def wait_for(check, what="", *, extra=0):
    """Calls `check` until it gives something truthy, and returns that.

    A failed assertion, or a field that is not there yet, counts as "not yet" and is shown at the timeout.
    `extra` is the seconds that something other than the machine is known to take.
    """
    __tracebackhide__ = True
    deadline, pause = time.monotonic() + PATIENCE + extra, 0.03
    while True:
        try:
            if last := check():
                return last
        except (AssertionError, LookupError) as error:
            last = error
        if time.monotonic() > deadline:
            waited = f"waited {PATIENCE + extra:.0f} s for {what or _source(check)}"
            raise AssertionError(f"{waited}; last got {last!r}")
        time.sleep(pause := min(pause * 1.5, 0.25))


def _source(check):
    return f"`{inspect.getsource(check).strip()}`" if inspect.isfunction(check) else repr(check)
