"""The objects that a guard held when it was weakened. Whichever of them is deleted goes on the trail."""

from typing import NamedTuple

from deletionguard.api.base import Model, Time
from deletionguard.api.record import Ref
from deletionguard.api.resources import Resource
from deletionguard.cache.store import ModelStore, StoredRole


class FollowedObject(NamedTuple):
    kind: int  # An index into `kinds`. Every replica keeps thousands of these.
    namespace: str
    name: str


class FollowedObjects(Model):
    """Of one GuardChange, whose name its ConfigMap has."""

    guard: tuple[str, str]
    until: Time
    kinds: list[Resource]
    objects: dict[str, FollowedObject]  # By UID.
    namespaces: dict[str, str]  # The UIDs of those that get a copy of the change, by name.
    unfollowed: int = 0

    def ref(self, uid: str) -> Ref:
        obj = self.objects[uid]
        return Ref.of(self.kinds[obj.kind], obj.namespace, obj.name, uid)


class FollowedStore(ModelStore[FollowedObjects]):
    role = StoredRole.FOLLOWED
    model = FollowedObjects
