"""What changes on GKE Autopilot, where no webhook or policy of ours sees a PersistentVolume."""

from collections.abc import Collection

from deletionguard.api.admission import BUILT_IN_TARGETS, autopilot_allows
from deletionguard.api.guard import GuardSpec
from deletionguard.api.resources import Resource


def why_undefended(kind: Resource, extra_kinds: Collection[tuple[str, str]]) -> str | None:
    """Why a guard cannot keep its promise for a target of this kind."""
    if not autopilot_allows(kind):
        return f"on Autopilot no DELETE of a {kind.kind} can be refused; for a volume, guard its claim"
    listed = {(target.group, target.plural) for target in BUILT_IN_TARGETS}.union(extra_kinds)
    if (kind.group, kind.plural) not in listed:
        return (
            f"on Autopilot the finalizer of {kind.qualified} can be removed unchecked; "
            "add this kind to the chart's extraKinds"
        )
    return None


def guard_warnings(spec: GuardSpec) -> list[str]:
    only_retains = any(gate.retain_volume for gate in spec.gates) and not any(g.snapshot for g in spec.gates)
    if not (spec.holds and only_retains):
        return []
    return [
        "Its only save is the retained volume, and on Autopilot nothing refuses a change to a "
        "PersistentVolume that erases or exposes it. Add a snapshot gate."
    ]
