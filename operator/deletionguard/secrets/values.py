"""Whose values a Secret gets: those that were kept, or those that someone is writing."""

from datetime import datetime, timedelta
from enum import Enum
from typing import NamedTuple

from deletionguard.api import names
from deletionguard.api.base import stamp
from deletionguard.api.resources import Obj
from deletionguard.api.secret_fillers import filler_of
from deletionguard.cache.objects import ApiObject
from deletionguard.secrets.index import SecretOrigin

# By the start of the field manager's name. These write again whatever a chart renders.
_CHART_TOOLS = ("helm", "argocd", "kustomize-controller", "terraform-provider-helm")
_KUBECTL_APPLY = ("kubectl", "kubectl-client-side-apply")
# A tool may patch only the metadata just before it writes its values, and that looks like agreement too.
_AGREEMENT_COUNTS_AFTER = timedelta(minutes=10)


class Secret(ApiObject):
    def __repr__(self) -> str:
        return f"Secret({self.namespace}/{self.name})"

    @property
    def data(self) -> dict[str, str]:
        return self.raw.get("data") or {}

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
        return sorted(key for key, value in kept.data.items() if self.data.get(key) != value)


def is_sync_tool(manager: str) -> bool:
    return manager.startswith(_CHART_TOOLS) or manager in _KUBECTL_APPLY


class Successor(Enum):
    """What a Secret is that has the name of a kept one."""

    SAME = "it is the same Secret, or has the kept values, or has been given them before"
    DELIBERATE = "someone has replaced it on purpose"
    MADE_UP = "it was made without knowing the kept values"


def judge_successor(
    origin: SecretOrigin, kept: Secret, new: Secret, *, manager: str, has_surviving_user: bool
) -> Successor:
    """Deleting and creating a Secret under a workload that stays is how people and operators rotate it."""
    was_put_back = new.annotations.get(names.PUT_BACK) == origin.uid
    if new.uid == origin.uid or was_put_back or not new.keys_unlike(kept):
        return Successor.SAME
    if new.wants_own_values or new.type != kept.type or filler_of(new.metadata):
        return Successor.DELIBERATE
    is_from_chart = manager.startswith(_CHART_TOOLS) and not new.is_immutable
    return Successor.DELIBERATE if has_surviving_user and not is_from_chart else Successor.MADE_UP


def put_back_marks(origin: SecretOrigin, pinned_keys: list[str]) -> dict[str, str]:
    pin = {names.PINNED_KEYS: ",".join(pinned_keys)} if pinned_keys else {}
    return {names.PUT_BACK: origin.uid, **pin}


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


def overwritten_keys(origin: SecretOrigin, kept: Secret, live: Secret) -> list[str]:
    """Pinned keys that a sync tool has changed all the same, because no webhook saw its write."""
    marks = live.annotations.get(names.PUT_BACK), live.annotations.get(names.EDITED)
    if live.wants_own_values or marks != (origin.put_back, origin.edited):
        return []
    changed = (key for key in live.keys_unlike(kept) if key in live.pinned_keys)
    return [key for key in changed if any(map(is_sync_tool, live.managers_of(key)))]


def lasting_metadata(secret: Secret) -> Obj:
    """Without owners, which will be dead, and without what makes Argo CD prune it or repeats its values."""
    dropped = (
        "kubectl.kubernetes.io/last-applied-configuration",
        "argocd.argoproj.io/tracking-id",
        names.PUT_BACK,
        names.EDITED,
        names.OVERRIDE_REASON,
        *names.PIN_ANNOTATIONS,
    )
    labels = dict(secret.labels)
    if secret.data_manager.startswith("argocd") and dropped[1] not in secret.annotations:
        labels.pop("app.kubernetes.io/instance", None)
    annotations = {
        key: value for key, value in secret.annotations.items() if key not in dropped and len(value) <= 4096
    }
    return {"labels": labels, "annotations": annotations}
