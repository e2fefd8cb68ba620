"""Which storage a PersistentVolume stands for, so that two volumes on the same storage can be told.

A handle is not enough. Some drivers name a directory after the claim, so that a claim which is created again
gets a new handle for the old directory.
"""

import posixpath
from pathlib import PurePosixPath
from typing import NamedTuple

import orjson

from deletionguard.api.resources import Obj

# In-tree sources, with the field that names the disk.
_DISK_FIELDS = {
    "awsElasticBlockStore": "volumeID",
    "gcePersistentDisk": "pdName",
    "azureDisk": "diskURI",
    "azureFile": "shareName",
    "cinder": "volumeID",
    "rbd": "image",
    "vsphereVolume": "volumePath",
    "portworxVolume": "volumeID",
}


class Disk(NamedTuple):
    """A place on a storage system. `path` is empty for a disk that is no directory."""

    system: str
    path: str = ""

    def contains(self, other: "Disk") -> bool:
        """Whether erasing this erases the other."""
        is_inside = bool(self.path) and other.path.startswith(self.path.rstrip("/") + "/")
        return self.system == other.system and (self.path == other.path or is_inside)

    def with_parents(self) -> list["Disk"]:
        """Returns every place whose erasure erases this one."""
        parents = PurePosixPath(self.path).parents if self.path else ()
        return [self, *(self._replace(path=str(parent)) for parent in parents)]


def disks_of(spec: Obj) -> tuple[Disk, ...]:
    """From a PersistentVolume's spec."""
    if csi := spec.get("csi"):
        handle = Disk(f"csi:{csi.get('driver')}:{csi.get('volumeHandle')}")
        return (handle, *_shared_directory(csi.get("volumeAttributes") or {}))
    if nfs := spec.get("nfs"):
        return (_directory(f"server:{nfs.get('server')}", nfs.get("path", "")),)
    if local := spec.get("local") or spec.get("hostPath"):
        nodes = orjson.dumps(spec.get("nodeAffinity"), option=orjson.OPT_SORT_KEYS).decode()
        return (_directory(f"nodes:{nodes}", local.get("path", "")),)
    return tuple(
        Disk(f"{source}:{spec[source].get(field)}")
        for source, field in _DISK_FIELDS.items()
        if source in spec
    )


def _shared_directory(attributes: dict[str, str]) -> tuple[Disk, ...]:
    """As the NFS and SMB drivers describe one. They take these keys in any case."""
    known = {key.lower(): value for key, value in attributes.items()}
    subdirectory = known.get("subdir", "")
    if known.get("server") and known.get("share"):
        return (_directory(f"server:{known['server']}", known["share"], subdirectory),)
    if known.get("source") and subdirectory:
        return (_directory("smb", known["source"], subdirectory),)
    return ()


def _directory(system: str, *parts: str) -> Disk:
    return Disk(system, posixpath.normpath("/" + "/".join(parts).lstrip("/")))
