"""Facts about storage that the operator and the audit share."""

import re
from decimal import Decimal

from deletionguard.api.names import DIES_WITH_VOLUME
from deletionguard.api.resources import Obj

_QUANTITY = re.compile(r"([0-9.]+(?:[eE][-+]?[0-9]+)?)(m|[kMGTPE]|[KMGTPE]i)?")
_FACTORS: dict[str | None, Decimal] = {
    None: Decimal(1),
    "m": Decimal("0.001"),
    **{unit: Decimal(1000**power) for power, unit in enumerate("kMGTPE", 1)},
    **{f"{unit}i": Decimal(1024**power) for power, unit in enumerate("KMGTPE", 1)},
}


def to_bytes(quantity: str | int | None) -> int:
    """Reads a quantity that the API server has already validated."""
    match = _QUANTITY.fullmatch(str(quantity or 0))
    if not match:
        raise ValueError(f"{quantity!r} is not a size")
    return int(Decimal(match[1]) * _FACTORS[match[2]])


def dies_with_volume(snapshot_class: Obj) -> bool:
    """Whether this class's snapshots are lost when their volume is deleted."""
    stated = (snapshot_class["metadata"].get("annotations") or {}).get(DIES_WITH_VOLUME)
    if stated is not None:
        return bool(stated != "false")
    parameters = snapshot_class.get("parameters") or {}
    if snapshot_class.get("driver") == "driver.longhorn.io":
        return parameters.get("type") == "snap"
    # A Portworx class does not say whether FlashArray is behind it, so only cloud snapshots are trusted.
    if snapshot_class.get("driver") == "pxd.portworx.com":
        return parameters.get("csi.openstorage.org/snapshot-type") != "cloud"
    return False
