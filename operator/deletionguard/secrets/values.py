"""Reads a Secret, and pins the values that were put back into it."""

from datetime import datetime, timedelta
from typing import NamedTuple

from deletionguard.api import names
from deletionguard.api.base import stamp
from deletionguard.api.resources import Obj
from deletionguard.api.secret_fillers import DATA_HASH, filler_of
from deletionguard.cache.objects import ApiObject
from deletionguard.secrets.index import SecretOrigin

# By the start of the field manager's name. These write again whatever a chart renders.
_CHART_TOOLS = ("helm", "argocd", "kustomize-controller", "terraform-provider-helm")
_KUBECTL_APPLY = ("kubectl", "kubectl-client-side-apply")
# A tool may patch only the metadata just before it writes its values, and that looks like agreement too.
_AGREEMENT_COUNTS_AFTER = timedelta(minutes=10)
WITHHELD = "deletionguard.withheld."  # Before the key of a value that nothing should use yet.
OUR_MARKS = (names.PUT_BACK, names.EDITED, names.AWAITS_VALUES, *names.PIN_ANNOTATIONS)
_LONGEST_KEY = 253


class Secret(ApiObject):
    def __repr__(self) -> str:
        return f"Secret({self.namespace}/{self.name})"

    @property
    def data(self) -> dict[str, str]:
        """Returns the values as they were written, whether or not they are withheld."""
        stored: dict[str, str] = self.raw.get("data") or {}
        if not self.awaits_values:
            return stored
        withheld = {key.removeprefix(WITHHELD): value for key, value in stored.items()}
        return withheld | {key: value for key, value in stored.items() if key in withheld}

    @property
    def awaits_values(self) -> bool:
        return names.AWAITS_VALUES in self.annotations

    def can_withhold(self, key: str) -> bool:
        """Says whether the key may be missing for a moment. A type demands keys, and a controller refills."""
        is_plain = self.type == "Opaque" and not filler_of(self.metadata)
        return is_plain and key in self.data and len(WITHHELD + key) <= _LONGEST_KEY

    @property
    def is_from_chart(self) -> bool:
        """Says whether a chart wrote it, other than one that can change it only by creating it again."""
        is_hook = "helm.sh/hook" in self.annotations or "argocd.argoproj.io/hook" in self.annotations
        return self.data_manager.startswith(_CHART_TOOLS) and not self.is_immutable and not is_hook

    @property
    def type(self) -> str:
        return self.raw.get("type") or "Opaque"

    @property
    def is_immutable(self) -> bool:
        return bool(self.raw.get("immutable"))

    @property
    def data_manager(self) -> str:
        """The field manager that wrote its values."""
        return next((manager for key in self.data for manager in self.managers_of(key)), "")

    def managers_of(self, key: str) -> list[str]:
        managers = []
        for entry in self.metadata.get("managedFields") or ():
            owned = entry.get("fieldsV1") or {}
            if any(f"f:{key}" in owned.get(field, ()) for field in ("f:data", "f:stringData")):
                managers.append(entry.get("manager", ""))
        return managers

    @property
    def pinned_keys(self) -> list[str]:
        return [key for key in self.annotations.get(names.PINNED_KEYS, "").split(",") if key]

    @property
    def wants_own_values(self) -> bool:
        return self.annotations.get(names.RESTORE_FROM) == "none"

    def keys_unlike(self, kept: "Secret") -> list[str]:
        own = self.data
        return sorted(key for key, value in kept.data.items() if own.get(key) != value)

    def marks_for(self, origin: SecretOrigin, kept: "Secret") -> dict[str, str]:
        """Returns the annotations that it gets with the kept values."""
        marks = put_back_marks(origin, self.keys_unlike(kept) if is_sync_tool(self.data_manager) else [])
        # External Secrets generates anew if this does not match the values.
        hashed = {DATA_HASH: kept.annotations[DATA_HASH]} if DATA_HASH in kept.annotations else {}
        return marks | hashed | {names.EDITED: self.metadata["resourceVersion"]}


def is_sync_tool(manager: str) -> bool:
    return manager.startswith(_CHART_TOOLS) or manager in _KUBECTL_APPLY


def put_back_marks(origin: SecretOrigin, pinned_keys: list[str]) -> dict[str, str]:
    pin = {names.PINNED_KEYS: ",".join(pinned_keys)} if pinned_keys else {}
    return {names.PUT_BACK: origin.mark, **pin}


class PinnedWrite(NamedTuple):
    """A sync tool's write to a pinned Secret, as it is to be stored."""

    data: dict[str, str]
    annotations: dict[str, str]
    held_keys: list[str]


def pinned_write(old: Secret, new: Secret, now: datetime) -> PinnedWrite:
    """A tool that has come to write the same values knows them, so its next change is a rotation."""
    pin = old.annotations.get(names.PINNED_KEYS, "")
    changed = [key for key in old.pinned_keys if key in old.data and new.data.get(key) != old.data[key]]
    unpinned = {key: value for key, value in new.annotations.items() if key not in names.PIN_ANNOTATIONS}
    agreed_at = old.annotations.get(names.PIN_AGREED_AT)
    has_long_agreed = agreed_at is not None and agreed_at <= stamp(now - _AGREEMENT_COUNTS_AFTER)
    if new.wants_own_values or has_long_agreed:
        return PinnedWrite(new.data, unpinned, [])
    pinned = unpinned | {names.PINNED_KEYS: pin}
    if not changed:
        return PinnedWrite(new.data, pinned | {names.PIN_AGREED_AT: agreed_at or stamp(now)}, [])
    return PinnedWrite(new.data | {key: old.data[key] for key in changed}, pinned, changed)


def overwritten_keys(kept: Secret, live: Secret) -> list[str]:
    """Pinned keys that a sync tool has changed all the same, because no webhook saw its write."""
    if live.wants_own_values:
        return []
    changed = (key for key in live.keys_unlike(kept) if key in live.pinned_keys)
    return [key for key in changed if any(map(is_sync_tool, live.managers_of(key)))]


def lasting_metadata(secret: Secret) -> Obj:
    """Without owners, which will be dead, and without what makes Argo CD prune it or repeats its values."""
    dropped = (
        names.LAST_APPLIED,
        "argocd.argoproj.io/tracking-id",
        names.OVERRIDE_REASON,
        *OUR_MARKS,
    )
    labels = dict(secret.labels)
    if secret.data_manager.startswith("argocd") and dropped[1] not in secret.annotations:
        labels.pop("app.kubernetes.io/instance", None)
    annotations = {
        key: value for key, value in secret.annotations.items() if key not in dropped and len(value) <= 4096
    }
    return {"labels": labels, "annotations": annotations}
