"""Every gate, by the name that it has in a guard."""

from collections.abc import Mapping
from typing import Any

from deletionguard.brake.gate import BrakeKind
from deletionguard.deletions.gates.approval import ApprovalKind
from deletionguard.deletions.gates.base import DecidingGate, GateKind, PreservingGate
from deletionguard.deletions.gates.check import CheckKind
from deletionguard.deletions.gates.delay import DelayKind
from deletionguard.deletions.gates.job import JobKind
from deletionguard.deletions.gates.retain_volume import RetainVolumeKind
from deletionguard.deletions.gates.retired import RetiredKind
from deletionguard.deletions.gates.snapshot import SnapshotKind
from deletionguard.deletions.gates.unknown import UnknownKind
from deletionguard.deletions.gates.unused import UnusedKind

DECIDING: Mapping[str, DecidingGate[Any]] = {
    "approval": ApprovalKind(),
    "brake": BrakeKind(),
    "check": CheckKind(),
    "delay": DelayKind(),
    "job": JobKind(),
    "retired": RetiredKind(),
    "unused": UnusedKind(),
    "unknown": UnknownKind(),
}
PRESERVING: Mapping[str, PreservingGate[Any]] = {
    "retainVolume": RetainVolumeKind(),
    "snapshot": SnapshotKind(),
}
GATES: Mapping[str, GateKind[Any]] = {**DECIDING, **PRESERVING}
