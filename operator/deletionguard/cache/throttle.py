"""How long work that no deletion waits for is put off."""

import time

_WINDOW = 10.0
_PER_DELETION = 0.05
_LONGEST = 10.0


class Throttle:
    """Next to nothing for one deletion or restore. When hundreds run at once, copies, statuses and progress
    notes are written seconds later and far less often, and the API server's time goes to the data."""

    def __init__(self) -> None:
        self._recent: dict[str, float] = {}

    def count(self, uid: str) -> None:
        self._recent.pop(uid, None)
        self._recent[uid] = time.monotonic()

    @property
    def seconds(self) -> float:
        old = time.monotonic() - _WINDOW
        while self._recent and self._recent[first := next(iter(self._recent))] < old:
            del self._recent[first]
        return min(_LONGEST, _PER_DELETION * max(1, len(self._recent)))
