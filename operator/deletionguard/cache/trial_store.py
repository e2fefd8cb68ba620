"""Stores the requests for test messages, which the plugin creates and the leader answers."""

from deletionguard.api.notifications import RouteTrial
from deletionguard.cache.store import ModelStore, StoredRole


class TrialStore(ModelStore[RouteTrial]):
    role = StoredRole.TRIAL
    model = RouteTrial
