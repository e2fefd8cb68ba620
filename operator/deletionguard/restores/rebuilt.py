"""What holds for every object that the operator creates in place of a deleted one."""

from deletionguard.api.resources import NAMESPACE, Obj, Resource
from deletionguard.cache.objects import ApiObject
from deletionguard.cache.watched import WatchedObject
from deletionguard.guards import coverage
from deletionguard.saves.observe import Observation
from deletionguard.saves.steps import Address, Create


def create_guarded(seen: Observation, kind: Resource, raw: Obj) -> Create:
    holds = coverage.holds(seen.state, WatchedObject.of(kind, raw), seen.now)
    raw["metadata"]["finalizers"] = [hold.key.finalizer for hold in holds]  # The webhook may not be asked.
    return Create(kind, ApiObject(raw))


def has_lost_its_namespace(seen: Observation) -> bool:
    home = seen.get(Address(NAMESPACE, "", seen.record.spec.target.home))
    return home.uid != seen.record.spec.namespace_uid or home.is_terminating
