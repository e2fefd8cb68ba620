"""Passes when the claim's volume is retained in the vault."""

from deletionguard.api.gates import RetainVolumeGate
from deletionguard.cache.outcomes import Verdict
from deletionguard.deletions.gates.base import GateContext, GuardGate, PreservingGate
from deletionguard.saves.keep import Keep


class RetainVolumeKind(PreservingGate[RetainVolumeGate]):
    def what_to_keep(self, context: GateContext, gate: GuardGate[RetainVolumeGate]) -> Keep:
        retained = Verdict("Passed", "VolumeParked", "the volume is retained in the vault")
        return Keep(retained, volume_for=gate.keep_for(context.cluster))
