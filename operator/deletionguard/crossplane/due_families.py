"""Knows since when the API server has had new managed resources of a claim or composite paused.

Crossplane replaces a deleted resource within milliseconds. So the old one is held until its rule is stored,
no write that lacks the rule is still on its way, and every API server has had time to read it.
"""

from collections.abc import Iterable
from datetime import datetime, timedelta

from deletionguard.api.resources import Resource

Listed = Resource | str  # A kind, or an identity's family.
_READ_BY_API_SERVERS_IN = timedelta(seconds=1)


class DueFamilies:
    def __init__(self) -> None:
        self._sent: set[Listed] = set()
        self._since: dict[Listed, datetime] = {}

    def note_sending(self, listed: Iterable[Listed]) -> None:
        self._sent = {*listed}
        self._since = {each: since for each, since in self._since.items() if each in self._sent}

    def note_stored(self, now: datetime) -> None:
        self._since = dict.fromkeys(self._sent, now) | self._since

    def are_in_force(self, needed: Iterable[Listed], now: datetime) -> bool:
        return all(self._since.get(each, now) + _READ_BY_API_SERVERS_IN <= now for each in needed)
