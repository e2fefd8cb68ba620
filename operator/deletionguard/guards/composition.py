"""Finds the kinds around a guard's Crossplane objects, and what its owner should know of those objects."""

from collections.abc import Iterator

from deletionguard.api import crossplane, names
from deletionguard.api.base import Selection
from deletionguard.api.guard import GuardSpec
from deletionguard.api.resources import Resource, group_of, is_built_in
from deletionguard.cache.access import ClusterAccess
from deletionguard.cache.graph import ObjectGraph
from deletionguard.cache.kinds import TARGET_VERBS, KindError, KindNotInstalled
from deletionguard.cache.messages import one_line, some
from deletionguard.cache.watched import WatchedObject
from deletionguard.guards.guard_status import GuardFindings, GuardProblem
from deletionguard.guards.inventory import GuardInventory

NOT_ENABLED = "the operator does not follow Crossplane. Set the chart value crossplane.enabled to true"
TOO_OLD = (
    "its provider is older than crossplane-runtime 1.13, so it is not known to respect a pause. "
    "Upgrade the provider, or use an approval gate"
)
_MOST_WARNINGS = 5


async def find_kinds(cluster: ClusterAccess, inventory: GuardInventory) -> list[Resource]:
    """Returns the kinds one step beyond what is watched. Once those are watched, the next step follows."""
    graph = cluster.state.graph
    family = {each for obj in inventory.crossplane for each in (obj, *graph.composers(obj))}
    named = {kind for obj in family for kind in _kinds_around(graph, obj)}
    # Kinds stay while no object of them exists, so that the next one is held from its creation.
    stored_spec, found = inventory.stored_spec, []
    if stored_spec.spec and stored_spec.spec.holds:
        named |= {(kind.api_version, kind.kind) for kind in stored_spec.kinds if not is_built_in(kind.group)}
    for api_version, kind in sorted(named):
        selection = Selection.model_construct(api_version=api_version, kind=kind)
        try:
            if selection.group_kind in crossplane.OWNERS_OF_CRDS or await cluster.kinds.is_of_crossplane(
                selection
            ):
                found.append(await cluster.kinds.resolve(selection, TARGET_VERBS))
        except KindNotInstalled:
            continue  # No object of it exists.
        except KindError as error:
            inventory.problems.append(GuardProblem(error.reason, f"it must also hold {kind}: {error}"))
    return found


def _kinds_around(graph: ObjectGraph, obj: WatchedObject) -> Iterator[tuple[str, str]]:
    facts, crd = obj.facts.crossplane, graph.crd(obj.resource.qualified)
    links = [*facts.parts, *filter(None, [facts.claim])] if facts else []
    owners = [*obj.owners] if facts and facts.entry else []
    for definition in (crd, *graph.ancestors(crd)) if crd else ():
        owners += [owner for owner in definition.owners if owner.group_kind in crossplane.OWNERS_OF_CRDS]
    named = [(link.api_version, link.kind) for link in links]
    named += [(owner.api_version, owner.kind) for owner in owners]
    return (kind for kind in named if not is_built_in(group_of(kind[0])))


def report(inventory: GuardInventory, spec: GuardSpec, found: GuardFindings) -> None:
    """Adds to a guard's findings."""
    objects = sorted(inventory.crossplane, key=lambda obj: (obj.namespace, obj.name))
    found.unready += inventory.problems
    too_old = [str(obj.ref) for obj in objects if obj.managed and not obj.managed.can_be_paused]
    if too_old and any(gate.retain_external for gate in spec.gates):
        found.unready.append(GuardProblem("ProviderTooOld", f"{some(too_old)}: {TOO_OLD}"))
    if unfollowed := [str(obj.ref) for obj in objects if not obj.facts.crossplane]:
        found.warnings.append(f"Only a direct DELETE of {some(unfollowed)} is judged, because {NOT_ENABLED}.")
    found.warnings += [warning for obj in objects for warning in _warnings(obj)][:_MOST_WARNINGS]


def _warnings(obj: WatchedObject) -> Iterator[str]:
    if (facts := obj.facts.crossplane) and facts.restore_from not in ("", "none") and not facts.claim:
        yield (
            f"{obj.ref} does not get the resources of {one_line(facts.restore_from)}: an external resource "
            "comes back only under the name that it had. Revert the rename, and remove "
            f"{names.RESTORE_FROM}."
        )
    if obj.managed and obj.managed.former_name:
        yield (
            f"The external name of {obj.ref} was changed, so nothing manages or guards "
            f"{one_line(obj.managed.former_name)} any more. Set the old name again or, if this was meant, "
            f"remove the annotation {crossplane.FORMER_NAME}."
        )
    if obj.managed and obj.managed.secret_put_back:
        when = one_line(obj.managed.secret_put_back)
        yield f"The connection Secret of {obj.ref} was deleted, and was put back at {when}."
