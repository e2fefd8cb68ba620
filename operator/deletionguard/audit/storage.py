"""Finds storage by its shape, anywhere in a custom resource or in a release's values.

A file cannot show what an operator or an unseen chart will make. The names of fields are the best sign.
"""

import re
from collections.abc import Iterator
from typing import Any, NamedTuple

from deletionguard.audit import objects
from deletionguard.audit.objects import Item, Key, dig, flag, is_off, members, number, text
from deletionguard.audit.phrase import Phrase, some

QUANTITY = re.compile(r"[0-9]{1,15}(\.[0-9]{1,9})?([KMGTPE]i|[kMGTPE])?")
_SIZE = re.compile(r"[0-9.]+ ?[KkMGTPE]i?[Bb]?|\$\{.*\}")
_STORAGE_WORD = re.compile(r"persist|storage|volume|pvc|disk", re.IGNORECASE)
_SWITCH = re.compile(r"(.*[a-z])?(persistence|persistentVolume(Claim)?|pvc)", re.IGNORECASE)
_TEMPLATE = re.compile("(volumeClaim|dataVolume)Templates?|dataVolumeClaimSpec|pvcTemplate")
_CLASS_FIELDS = ("storageClass", "storageClassName", "storageSize")
_CLAIM_TYPES = ("persistent-claim", "pvc", "persistentvolumeclaim")
_OTHER_TYPES = ("emptydir", "ephemeral", "configmap", "secret", "hostpath", "nfs", "image", "custom")
_NOT_STORAGE = frozenset(("emptyDir", "ephemeral", "limits", "hard", "env", "annotations", "labels"))
_COUNT_FIELDS = ("replicas", "instances", "numberOfInstances", "count", "replicaCount")
# Their volumes are scratch space for copies, or their fields describe other objects.
_GROUPS_WITHOUT_DATA = ("volsync.backube", "velero.io", "k8up.io", "kyverno.io", "gatekeeper.sh")
_MARK = re.compile(r"(resourcePolicy|helm\.sh/resource-policy|argoproj\.io/sync-options)$")
_MAX_DEPTH = 30

FieldPath = tuple[str, ...]


class StoragePart(NamedTuple):
    path: FieldPath
    size: str
    copies: int
    settings: Any  # The mapping that asks for it.

    @property
    def is_retained(self) -> bool:
        """Tells if its settings say that its claims outlive it."""
        if text(self.settings, "type") == "persistent-claim":  # Strimzi keeps them unless told otherwise.
            return not flag(self.settings, "deleteClaim")
        return "keep" in self.marks

    @property
    def marks(self) -> set[str]:
        """Gives the options on its claims: Helm's `keep`, and Argo CD's `Prune=false` and `Delete=false`."""
        written = (text(value) for path, value in objects.leaves(self.settings) if _MARK.search(path))
        found = {option.strip() for options in written for option in options.split(",")}
        return found | {"keep"} if flag(self.settings, "retain") else found

    @property
    def storage_class(self) -> str:
        return "".join(text(self.settings, name) for name in ("storageClass", "storageClassName", "class"))

    def described(self) -> Phrase:
        path = Phrase("{}", ".".join(self.path))
        where = Phrase("{} at {}", self.size, path) if self.size else path
        return Phrase("{}, {} times", where, self.copies) if self.copies > 1 else where


def described(parts: list[StoragePart]) -> Phrase:
    return some([part.described() for part in parts], 4)


def sizes(parts: list[StoragePart]) -> list[str]:
    return [part.size for part in parts for _ in range(min(part.copies, 100))]


def of_resource(item: Item) -> list[StoragePart]:
    if item.key.group.endswith(_GROUPS_WITHOUT_DATA):
        return []
    return [part for part in _parts(item.spec, ("spec",), 1) if "cache" not in part.path]


def of_values(values: Any) -> list[StoragePart]:
    """Skips `global`, which only gives defaults, and the top, where a class is a setting of a driver."""
    sections = [(name, section) for name, section in members(values) if name != "global"]
    return [part for name, section in sections for part in _parts(section, (name,), _copies(values, 1))]


def of_unseen_releases(app: Item) -> list[StoragePart]:
    return [part for release in app.unseen_releases for part in of_values(release.values)]


def unseen_namespaces(app: Item) -> list[str]:
    """Gives the namespaces in which its unseen releases ask for storage."""
    return sorted({release.namespace for release in app.unseen_releases if of_values(release.values)})


def unknown_claim(namespace: str, owner: Item | None = None) -> Item:
    """Stands for a claim whose name and labels no file shows, to ask which guards would cover it."""
    key = Key(*objects.CLAIM, namespace or "default", "(unknown)")
    metadata = {"ownerReferences": [owner.reference] if owner else []}
    return Item(key, "v1", {"metadata": metadata}, implied=True)


def is_declined(section: Any) -> bool:
    """Tells if it says in so many words that no claim is to be made for it."""
    uses_existing = text(section, "existingClaim") or text(section, "existingClaimName")
    return is_off(section, "enabled") or bool(uses_existing) or text(section, "type").lower() in _OTHER_TYPES


def _parts(value: Any, path: FieldPath, copies: int) -> Iterator[StoragePart]:
    if not isinstance(value, dict | list) or len(path) > _MAX_DEPTH or path[-1] in _NOT_STORAGE:
        return
    if is_declined(value):
        return
    copies = _copies(value, copies)
    inner = [part for name, member in members(value) for part in _parts(member, (*path, name), copies)]
    size = _size(value, path)
    if size:
        yield StoragePart(path, size, copies, value)
        inner = [part for part in inner if part.path[len(path)] != "resources"]
    elif not inner and _asks_without_a_size(value, path):
        yield StoragePart(path, "", copies, value)
    yield from inner


def _copies(value: Any, default: int) -> int:
    return next((number(value, name) for name in _COUNT_FIELDS if number(value, name) > 0), default)


def _size(value: Any, path: FieldPath) -> str:
    candidates = [text(value, "resources", "requests", "storage")]
    candidates += [text(value, name) for name in ("storage", "storageSize")]
    if path[-1] == "requests":
        return ""  # Its claim's spec, two levels up, has been counted.
    is_named_so = any(_STORAGE_WORD.search(name) for name in path[-3:])
    if is_named_so or any(dig(value, name) for name in ("accessMode", "accessModes", *_CLASS_FIELDS)):
        candidates += [text(value, name) for name in ("size", "capacity", "volumeSize")]
    return next((size for size in candidates if _SIZE.fullmatch(size)), "")


def _asks_without_a_size(value: Any, path: FieldPath) -> bool:
    is_switched_on = bool(_SWITCH.fullmatch(path[-1])) and flag(value, "enabled")
    is_claim = text(value, "type").lower() in _CLAIM_TYPES or text(value, "kind") == "PersistentVolumeClaim"
    names_a_class = any(text(value, name) for name in _CLASS_FIELDS)
    is_template = bool(value) and any(map(_TEMPLATE.fullmatch, path[-2:]))
    is_reference = text(value, "kind") == "PersistentVolumeClaim" and dig(value, "spec") is None
    return (is_switched_on or is_claim or names_a_class or is_template) and not is_reference
