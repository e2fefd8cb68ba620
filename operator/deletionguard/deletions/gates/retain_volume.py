"""Passes when the claim's volume is parked in the vault."""

from deletionguard.api.gates import RetainVolumeGate
from deletionguard.cache.outcomes import Verdict
from deletionguard.deletions.gates.base import GateContext, GuardGate, PreservingGate
from deletionguard.saves.keep import Keep


class RetainVolumeKind(PreservingGate[RetainVolumeGate]):
    def what_to_keep(self, context: GateContext, gate: GuardGate[RetainVolumeGate]) -> Keep:
        parked = Verdict("Passed", "VolumeParked", "the volume is parked in the vault")
        return Keep(parked, volume_for=gate.keep_for(context.cluster))
