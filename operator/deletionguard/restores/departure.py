"""Finds out how a claim is going, and enters that in its record as a link of its lineage."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from datetime import timedelta

from deletionguard.api import names
from deletionguard.api.guard import GuardSpec
from deletionguard.api.lineage import Departure, Lineage
from deletionguard.api.people import GARBAGE_COLLECTORS
from deletionguard.api.record import Record
from deletionguard.api.resources import CLAIM, POD
from deletionguard.cache import messages
from deletionguard.cache.objects import PersistentVolumeClaim
from deletionguard.cache.state import ClusterState, is_pod_of_set
from deletionguard.cache.watched import WatchedObject
from deletionguard.deletions import requests
from deletionguard.deletions.engine import GateEngine, LookOnly
from deletionguard.deletions.gates.base import GateContext
from deletionguard.guards import recycle_bin
from deletionguard.guards.coverage import Hold
from deletionguard.restores import lineage, table
from deletionguard.restores.table import Fate

# It says whether a database goes on without this claim.
IsLeftBehind = Callable[[ClusterState, Record, WatchedObject], bool]

_ACCOUNT = "system:serviceaccount:"
_CONTROLLER_MANAGER = "kube-controller-manager"
# The beginnings of the field managers of Argo CD, Flux, Helm and kubectl.
_DECLARERS = ("argocd", "kustomize-controller", "helm", "kubectl")
# One command, such as `kubectl delete sts,pvc --all`, sends its DELETEs one after another.
_SAME_COMMAND = timedelta(seconds=5)


async def note(is_left_behind: IsLeftBehind, context: GateContext, holds: Sequence[Hold]) -> None:
    """Makes the record of a claim that holds data a link. Its guards may be gone when that is next read."""
    state, record, watched = context.cluster.state, context.record, context.obj
    if not watched.is_a(CLAIM):
        return
    claim = PersistentVolumeClaim(await context.target.read())
    known = record.status.lineage
    if known is None and (claim.has_bound or claim.volume_name):
        asked = await _asked_departure(context, holds, claim)
        known = record.status.lineage = Lineage(
            departure=asked or _departure(is_left_behind, state, record, watched),
            restore_from=claim.restore_from or None,
            created_at=claim.created_at,
        )
    if known is None:
        return
    if known.departure == "Alone" and _goes_with_parent(state, record, watched):
        known.departure = "WithParent"  # Its workload was deleted while it was held.
    known.restore_on_recreate = setting_of(holds) if holds else False
    lineage.report(lineage.Link(record, known))


async def forecast(is_left_behind: IsLeftBehind, context: GateContext, holds: Sequence[Hold]) -> str | None:
    """Says what the next claim of this name will start with, for the warning of a DELETE."""
    context = replace(context, record=context.record.model_copy(deep=True))
    await note(is_left_behind, context, holds)
    if (link := lineage.link_of(context.record)) is None:
        return None
    row, target = table.decide(link.case), context.record.spec.target
    if row.fate is Fate.COMES_BACK:
        afresh = messages.command("delete", target, "--start-empty")
        return f"A new claim of its name gets this data back. To have it start empty instead: {afresh}"
    if row.fate is Fate.WAITS:
        return None
    back = messages.command("restore", target)
    return f"A new claim of its name starts empty, because {row.why}. To get the data back: {back}"


def setting_of(holds: Sequence[Hold]) -> bool | None:
    """Returns the guards' restoreOnRecreate. None weakens another, so `false` counts only if all say it."""
    specs = _deciding_specs(holds)
    of_guards = [hold.spec for hold in holds if hold.spec and hold.is_of_guard]
    if any(spec.restore_on_recreate for spec in (*specs, *of_guards)):
        return True
    return False if {spec.restore_on_recreate for spec in specs} == {False} else None


def _deciding_specs(holds: Sequence[Hold]) -> list[GuardSpec]:
    """Returns those of the guards that save the claim. Without one, a restored claim has its save's."""
    return _guards_that_save(holds) or [hold.spec for hold in holds if hold.spec]


def _guards_that_save(holds: Sequence[Hold]) -> list[GuardSpec]:
    return [hold.spec for hold in holds if hold.spec and hold.spec.saves and hold.is_of_guard]


async def _asked_departure(
    context: GateContext, holds: Sequence[Hold], claim: PersistentVolumeClaim
) -> Departure | None:
    if claim.annotations.get(names.SET_ASIDE) == claim.uid:
        return "SetAside"
    if claim.annotations.get(names.START_EMPTY) == claim.uid:
        return "StartEmpty"
    if not _guards_that_save(holds) and recycle_bin.has_given_up(context.cluster.state, context.obj):
        return "StartEmpty"  # Otherwise each save would come back, and make the next one.
    engine = GateEngine(context, holds, LookOnly(), {})
    conditions = [
        spec.restore_when for spec in _deciding_specs(holds) if spec.restore_on_recreate is not False
    ]
    objections = [each for each in conditions if each and await engine.is_false(each)]
    return "StartEmpty" if objections and objections == conditions else None


def _departure(
    is_left_behind: IsLeftBehind, state: ClusterState, record: Record, claim: WatchedObject
) -> Departure:
    if _goes_with_ci_run(state, record, claim):
        return "WithRun"
    if is_left_behind(state, record, claim):
        return "LeftBehind"
    if not _is_made_by_controller(state, claim):
        return "Declared"
    if _is_scaled_away(state, record, claim):
        return "LeftBehind" if _other_members_stay(state, claim) else "WithParent"
    return "WithParent" if _goes_with_parent(state, record, claim) else "Alone"


def _is_by_program(record: Record) -> bool:
    return record.spec.last_attempt.by.username.startswith((_ACCOUNT, f"system:{_CONTROLLER_MANAGER}"))


def _goes_with_ci_run(state: ClusterState, record: Record, claim: WatchedObject) -> bool:
    namespace = state.graph.namespace(claim.namespace)
    if namespace is None or not _is_through(namespace, record) or not _is_by_program(record):
        return False
    family = (claim, *state.graph.workloads_of(claim))
    # Helm sets the instance label too, so on a claim or a workload it counts only with its Application.
    has_mark = any(not tracker.by_instance_label for obj in family for tracker in obj.trackers)
    return not (namespace.trackers or has_mark or any(map(state.graph.apps_of, family)))


def _is_through(namespace: WatchedObject, record: Record) -> bool:
    """A Terminating namespace deletes the claim's workload too, which makes that the last attempt."""
    first, last = record.spec.request, record.spec.last_attempt
    attempts = (first, last) if namespace.deleted_at and first.by == last.by else (last,)
    return any(each.through and each.through.uid == namespace.uid for each in attempts)


def _is_made_by_controller(state: ClusterState, claim: WatchedObject) -> bool:
    if claim.facts.made_by.startswith(_DECLARERS):
        return False
    return claim.facts.made_by == _CONTROLLER_MANAGER or bool(claim.owners or state.graph.sets_of(claim))


def _is_owned_by_pod(claim: WatchedObject) -> bool:
    """Says whether its StatefulSet has handed it to its pod, as `whenScaled: Delete` does."""
    return any(owner.group_kind == POD.group_kind for owner in claim.owners)


def _is_scaled_away(state: ClusterState, record: Record, claim: WatchedObject) -> bool:
    """Some operators delete the claims of the members that they have scaled away themselves."""
    ordinal = claim.name.rpartition("-")[2]
    is_beyond = any(int(ordinal) not in each.facts.ordinals for each in state.graph.sets_of(claim))
    return _is_owned_by_pod(claim) or (is_beyond and _is_by_program(record))


def _other_members_stay(state: ClusterState, claim: WatchedObject) -> bool:
    sets = [each for each in state.graph.sets_of(claim) if each.facts.ordinals and not each.deleted_at]
    return (
        bool(sets)
        and not requests.cascade_of(state, claim)
        and any(
            not other.deleted_at and not _is_owned_by_pod(other)
            for other in state.graph.members_beside(claim.namespace, claim.name)
        )
    )


def _goes_with_parent(state: ClusterState, record: Record, claim: WatchedObject) -> bool:
    attempt, graph = record.spec.last_attempt, state.graph
    if attempt.through or attempt.by.username in GARBAGE_COLLECTORS or requests.cascade_of(state, claim):
        return True
    if makers := (*graph.sets_of(claim), *graph.owners_of(claim)):
        return any(maker.deleted_at for maker in makers)
    if _set_has_only_just_gone(state, record, claim):
        return True
    # A person who deletes what an uninstall has left wants a new start. A program is finishing the uninstall.
    return not claim.owners and (_is_by_program(record) or attempt.by == requests.UNKNOWN)


def _set_has_only_just_gone(state: ClusterState, record: Record, claim: WatchedObject) -> bool:
    if any(map(is_pod_of_set, state.graph.pods_mounting(claim))):
        return True
    left_at = state.left_by_set_at.get(claim.uid)
    return left_at is not None and record.spec.last_attempt.at <= left_at + _SAME_COMMAND
