"""Keeps a copy of each record in its object's namespace, for its owners to read. Nothing reads it back."""

from collections.abc import Callable

from deletionguard.api import names
from deletionguard.api.resources import NAMESPACE, RECORD, Obj
from deletionguard.cluster.access import Cluster
from deletionguard.cluster.records import as_object
from deletionguard.kube.client import ApiError
from deletionguard.kube.informer import Informer, Key, is_older

_OF_VERSION = "deletionguard.io/copy-of-version"


class Copies:
    def __init__(self, cluster: Cluster, changed: Callable[[str], None]) -> None:
        self._cluster, self._changed = cluster, changed
        self._known: dict[str, tuple[str, str, str]] = {}  # By name: namespace, own version, the record's.
        self.informer = Informer(
            cluster.client,
            RECORD,
            self._put,
            self._drop,
            lambda: {(each[0], name) for name, each in self._known.items()},
            labels=f"{names.ROLE_LABEL}=copy",
            metadata_only=True,
        )

    def _put(self, obj: Obj) -> None:
        meta = obj["metadata"]
        old = self._known.get(meta["name"])
        if not old or is_older(old[1], meta["resourceVersion"]):
            of_version = (meta.get("annotations") or {}).get(_OF_VERSION, "")
            self._known[meta["name"]] = meta["namespace"], meta["resourceVersion"], of_version
            self._changed(meta["name"])

    def _drop(self, key: Key) -> None:
        if self._known.pop(key[1], None):
            self._changed(key[1])

    async def reconcile(self, name: str) -> None:
        client, world = self._cluster.client, self._cluster.world
        record, known = world.records_by_name.get(name), self._known.get(name)
        if record is None:
            if known:
                await client.delete(RECORD, known[0], name)
            return
        home = world.graph.by_uid.get(record.spec.namespace_uid or "")
        if not home or not home.is_a(NAMESPACE) or (home.deleting and not known) or home.name == names.VAULT:
            return
        if known and known[2] == record.version:
            return
        copy = as_object(record, home.name, "copy")
        copy["status"].get("volume", {}).pop("manifest", None)
        copy["metadata"] |= {
            "annotations": {_OF_VERSION: record.version},
            "resourceVersion": known and known[1],
        }
        try:
            self._put(await (client.replace if known else client.create)(RECORD, copy))
        except ApiError as error:
            if error.lacks_right or error.status not in (403, 404):  # Else its namespace is going.
                raise
