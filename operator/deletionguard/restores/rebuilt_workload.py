"""The plan that creates a workload again, if it was applied while it was held."""

import contextlib
from datetime import timedelta

import orjson

from deletionguard.api import names
from deletionguard.api.resources import CREATED_AGAIN, Obj, Resource
from deletionguard.cache.messages import WORKLOAD_IS_OWED
from deletionguard.cache.objects import ApiObject
from deletionguard.cache.outcomes import Outcome
from deletionguard.cache.times import after
from deletionguard.restores.outcomes import not_yet
from deletionguard.restores.rebuilt import create_guarded, has_lost_its_namespace
from deletionguard.saves import manifests
from deletionguard.saves.observe import Observation
from deletionguard.saves.steps import DONE, Address, Note, Patch, Revise, Step

# These report success for a Terminating object. Argo CD and Flux's Kustomizations apply it again later.
APPLY_ONCE = ("helm", "helm-controller", "kubectl", "kubectl-client-side-apply")
_COLLECTED_IN = timedelta(minutes=1)  # Unless a DELETE is refused.
_OF_ITS_FORMER_LIFE = (f"{names.GROUP}/", "deployment.kubernetes.io/")


def await_garbage_collector(seen: Observation) -> Outcome:
    """A new pod that started on a claim of the old workload would keep that Terminating for good."""
    is_left = any(not each.deleted_at for each in seen.state.graph.owned_by(seen.record.spec.target.uid))
    is_overdue = seen.now - (seen.record.status.released_at or seen.now) > _COLLECTED_IN
    return not_yet(WORKLOAD_IS_OWED, after(seen.now, 0.5)) if is_left and not is_overdue else DONE


def create_workload(seen: Observation, last_seen: Obj | None, of_helm: Obj | None) -> Step | Outcome:
    """`last_seen` may be newer than the saved manifest, by an apply in the workload's last moment."""
    if not seen.record.owes_workload:
        return DONE
    target = seen.record.spec.target
    address = Address(CREATED_AGAIN[target.group_kind], target.home, target.name)
    if read := seen.confirm(address, *manifests.addresses(seen)):
        return read
    old, present = ApiObject(last_seen or manifests.read(seen) or {}), seen.get(address)
    if present.uid == target.uid:
        return DONE
    if present or has_lost_its_namespace(seen):
        return _give_fields_back(address.resource, present, old) or _settle()
    if seen.record.status.wanted_by_helm and not of_helm:
        return _settle(Note("NoLongerWanted", "It is not created again, because no Helm release has it now"))
    wanted = ApiObject(of_helm or _as_kubectl_applied(old) or _as_it_was_left(old))
    if not wanted.spec:
        return _settle(Note("RestoreFailed", "Its manifest is not saved. Apply it again"))
    return create_guarded(seen, address.resource, _as_new(wanted, target.home, target.name))


def _as_new(wanted: ApiObject, namespace: str, name: str) -> Obj:
    own = {key: it for key, it in wanted.annotations.items() if not key.startswith(_OF_ITS_FORMER_LIFE)}
    meta = {"namespace": namespace, "name": name, "labels": wanted.labels, "annotations": own}
    return {"metadata": meta, "spec": wanted.spec}


def _settle(note: Note | None = None) -> Revise:
    return Revise(fields={"wanted_again": None, "wanted_by_helm": None}, note=note)


def _as_kubectl_applied(old: ApiObject) -> Obj | None:
    """Returns kubectl's own manifest. The object also has what was changed by hand before its DELETE."""
    if names.HELM_RELEASE not in old.annotations:
        with contextlib.suppress(LookupError, TypeError, ValueError, AttributeError):
            text = old.annotations[names.LAST_APPLIED]
            applied = ApiObject(orjson.loads(text))
            meta = {"labels": applied.labels, "annotations": applied.annotations | {names.LAST_APPLIED: text}}
            return {"metadata": meta, "spec": applied.raw["spec"]}
    return None


def _as_it_was_left(old: ApiObject) -> Obj:
    """A new Deployment that is paused would have no pods."""
    return {"metadata": old.metadata, "spec": {key: it for key, it in old.spec.items() if key != "paused"}}


def _give_fields_back(kind: Resource, present: ApiObject, old: ApiObject) -> Step | None:
    """Gives its tool the fields that it owned, so that a server-side apply can change and remove them."""
    if not any(map(_makes_us_own_the_spec, present.metadata.get("managedFields") or ())):
        return None
    of_tools = [entry for entry in old.metadata.get("managedFields") or () if entry["manager"] in APPLY_ONCE]
    return Patch(kind, present, {"metadata": {"managedFields": of_tools or [{}]}})


def _makes_us_own_the_spec(entry: Obj) -> bool:
    return entry.get("manager") == names.OPERATOR and "f:spec" in (entry.get("fieldsV1") or ())
