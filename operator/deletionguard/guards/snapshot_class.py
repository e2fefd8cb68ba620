"""Which VolumeSnapshotClass serves a volume."""

from collections.abc import Iterable

from deletionguard.api.resources import Obj

_DEFAULT = "snapshot.storage.kubernetes.io/is-default-class"

_SECRET_NAMESPACE = "csi.storage.k8s.io/snapshotter-secret-namespace"


class UnfitClass(Exception):
    def __init__(self, reason: str, message: str) -> None:
        super().__init__(message)
        self.reason = reason


def named_class(classes: Iterable[Obj], name: str) -> Obj:
    by_name = {candidate["metadata"]["name"]: candidate for candidate in classes}
    if name not in by_name:
        there = f"there is {', '.join(sorted(by_name))}" if by_name else "the cluster has none"
        raise UnfitClass("SnapshotClassNotFound", f"VolumeSnapshotClass {name!r} does not exist ({there})")
    return by_name[name]


def class_for(classes: Iterable[Obj], name: str | None, driver: str | None) -> Obj | None:
    """None: no class was named and the driver has no single default, so the volume is retained instead."""
    if name is None:
        defaults = [
            candidate for candidate in classes if candidate["driver"] == driver and _is_default(candidate)
        ]
        return defaults[0] if len(defaults) == 1 and not _needs_claims_namespace(defaults[0]) else None
    chosen = named_class(classes, name)
    if chosen["driver"] != driver:
        has = f"driver {driver}" if driver else "no CSI driver"
        raise UnfitClass(
            "SnapshotClassMismatch",
            f"VolumeSnapshotClass {name!r} is for driver {chosen['driver']}, but the volume has {has}",
        )
    if _needs_claims_namespace(chosen):
        raise UnfitClass(
            "SnapshotClassNeedsNamespace",
            f"VolumeSnapshotClass {name!r} looks for its Secret in the snapshot's namespace, and a "
            "final snapshot "
            "is taken in the vault. Use a class that names a fixed namespace, or a retainVolume gate",
        )
    return chosen


def _needs_claims_namespace(snapshot_class: Obj) -> bool:
    parameters = snapshot_class.get("parameters") or {}
    return "${volumesnapshot.namespace}" in parameters.get(_SECRET_NAMESPACE, "")


def _is_default(snapshot_class: Obj) -> bool:
    return (snapshot_class["metadata"].get("annotations") or {}).get(_DEFAULT) == "true"
