"""The plan that creates a workload again, if it was applied while it was held."""

from deletionguard.api import names
from deletionguard.api.resources import CREATED_AGAIN, NAMESPACE, Obj, Resource
from deletionguard.cache.objects import ApiObject
from deletionguard.cache.outcomes import Outcome
from deletionguard.saves import manifests
from deletionguard.saves.observe import Observation
from deletionguard.saves.steps import DONE, Address, Create, Note, Patch, Revise, Step

_OF_ITS_FORMER_LIFE = (f"{names.GROUP}/", "deployment.kubernetes.io/")


def create_workload(seen: Observation, last_applied: Obj | None) -> Step | Outcome:
    """`last_applied` may be newer than the saved manifest, by an apply in the workload's last moment."""
    target = seen.record.spec.target
    address = Address(CREATED_AGAIN[target.group_kind], target.home, target.name)
    if seen.get(address).uid == target.uid:
        return DONE
    if read := seen.confirm(address, *manifests.addresses(seen)):
        return read
    old, present = ApiObject(last_applied or manifests.read(seen) or {}), seen.get(address)
    home, settled = seen.get(Address(NAMESPACE, "", target.home)), {"wanted_again": None}
    if present or home.uid != seen.record.spec.namespace_uid or home.is_terminating:
        return _give_fields_back(address.resource, present, old) or Revise(fields=settled)
    if not old:
        return Revise(fields=settled, note=Note("RestoreFailed", "Its manifest is not saved. Apply it again"))
    annotations = {key: it for key, it in old.annotations.items() if not key.startswith(_OF_ITS_FORMER_LIFE)}
    meta = {"namespace": old.namespace, "name": old.name, "labels": old.labels, "annotations": annotations}
    return Create(address.resource, ApiObject({"metadata": meta, "spec": old.spec}))


def _give_fields_back(kind: Resource, present: ApiObject, old: ApiObject) -> Step | None:
    """Gives each field the owner that it had, so that a server-side apply can change it and remove it."""
    if not any(map(_makes_us_own_the_spec, present.metadata.get("managedFields") or ())):
        return None
    earlier = [
        entry for entry in old.metadata.get("managedFields") or () if entry["manager"] != names.OPERATOR
    ]
    return Patch(kind, present, {"metadata": {"managedFields": earlier or [{}]}})


def _makes_us_own_the_spec(entry: Obj) -> bool:
    return entry.get("manager") == names.OPERATOR and "f:spec" in (entry.get("fieldsV1") or ())
