"""What a `restore` was asked for, and what it does for each claim."""

from dataclasses import dataclass, field
from datetime import datetime

from deletionguard.api.action import RestoreOptions
from deletionguard.api.resources import CLAIM, NAMESPACE, Obj
from deletionguard.plugin import objects, saves
from deletionguard.plugin.objects import Target
from deletionguard.saves.catalog import Save


@dataclass(frozen=True)
class RestoreRequest:
    target: Target
    name: str | None = None
    to_namespace: str | None = None
    as_snapshot: bool = False
    since: datetime | None = None
    uid: str | None = None
    reason: str | None = None
    replace: bool = False
    trust_namespace_name: bool = False
    with_secrets: bool = False

    @property
    def is_bulk(self) -> bool:
        return self.target.resource == NAMESPACE and self.uid is None

    @property
    def destination(self) -> str:
        return str(self.to_namespace or self.target.home)

    def in_place(self, save: Save) -> bool:
        same_name = self.name in (None, save.name)
        return same_name and self.destination == save.namespace and not self.as_snapshot

    def brings_secrets(self, save: Save) -> bool:
        return not self.as_snapshot and (self.with_secrets or self.destination == save.namespace)

    def new_claim(self, save: Save) -> Target:
        return Target(CLAIM, self.destination, self.name or save.name)

    def options(self, replaced: Obj | None) -> RestoreOptions | None:
        if not (self.name or self.to_namespace or self.as_snapshot or replaced):
            return None
        return RestoreOptions(
            name=self.name,
            to_namespace=self.to_namespace,
            as_snapshot=self.as_snapshot,
            with_secrets=self.with_secrets or None,
            replaces=objects.uid_of(replaced) if replaced else None,
        )


@dataclass
class RestoreStep:
    save: Save
    newer: Obj | None = None  # A live claim that has taken the name.
    pods: list[Obj] = field(default_factory=list)
    refusal: str | None = None  # The operator will refuse it, so nothing gives way. Other steps go on.
    staying: Obj | None = None  # A live claim that is left as it is.
    only_if_inherited: bool = False  # It is asked for without rights in the vault, so the operator decides.

    @property
    def is_back(self) -> bool:
        return self.staying is not None and saves.is_restored_as(self.save, self.staying)
