"""A guard's terms as they are stored in the vault. They, not the guard, are what is enforced."""

import base64
import gzip
from datetime import datetime
from typing import Literal, NamedTuple, Self

import orjson
from pydantic import Field

from deletionguard.api import duration, names
from deletionguard.api.base import Model, Time
from deletionguard.api.guard import GuardSpec
from deletionguard.api.record import Ref
from deletionguard.api.resources import CLUSTER_GUARD, GUARD, Obj, Resource

_BULKY = {"claims", "left"}


class NewerStoredSpec(ValueError):
    """A newer release wrote them. Unlike damaged terms, they must not be replaced."""


class GuardKey(NamedTuple):
    namespace: str  # Empty for a cluster guard.
    name: str

    @classmethod
    def of_finalizer(cls, finalizer: str, namespace: str) -> Self | None:
        if finalizer.startswith(names.CLUSTER_GUARD_FINALIZER):
            return cls("", finalizer.partition("/")[2])
        if finalizer.startswith(names.GUARD_FINALIZER):
            return cls(namespace or "-", finalizer.partition("/")[2])  # No namespace is called "-".
        return None

    @classmethod
    def of_label(cls, label: str, namespace: str | None) -> Self:
        scope, _, name = label.rpartition("/")
        return cls("" if scope else namespace or "-", name)

    @property
    def finalizer(self) -> str:
        return (names.GUARD_FINALIZER if self.namespace else names.CLUSTER_GUARD_FINALIZER) + self.name

    @property
    def label(self) -> str:
        """As records spell it."""
        return self.name if self.namespace else f"cluster/{self.name}"

    @property
    def resource(self) -> Resource:
        return GUARD if self.namespace else CLUSTER_GUARD

    @property
    def config_map(self) -> str:
        scope = names.slug(self.namespace or "cluster", 40)
        return f"terms-{scope}-{names.slug(self.name, 40)}-{names.digest(*self, length=16)}"


class Former(Model):
    """Terms that were replaced or deleted, and that still hold the objects which have left them."""

    spec: GuardSpec
    until: Time


class Workload(Ref):
    """A claim's workload as last seen."""

    labels: dict[str, str] = Field(default_factory=dict)


class StoredSpec(Model):
    format: Literal[1] = 1
    namespace: str
    name: str
    spec: GuardSpec | None = None  # None once the guard has gone.
    former: list[Former] = Field(default_factory=list)  # Newest first.
    kinds: list[Resource] = Field(default_factory=list)  # A kind is listed before it gets a finalizer.
    # Kinds that are only read, to follow ownership to claims. If they are lost, they are found again.
    followed: list[Resource] | None = None
    # By the key of an entry in `retire`: the UID that had the name when it was added, or "" if none had.
    retired: dict[str, str] | None = None
    claims: dict[str, list[Workload]] = Field(default_factory=dict)  # By the claim's UID.
    left: dict[str, Time] = Field(default_factory=dict)  # By UID: until when an unmatched object lingers.

    @property
    def key(self) -> GuardKey:
        return GuardKey(self.namespace, self.name)

    @property
    def watched_kinds(self) -> list[Resource]:
        return [*self.kinds, *(self.followed or ())]

    @property
    def specs(self) -> list[GuardSpec]:
        """The present spec and the former ones, newest first."""
        former = [former.spec for former in self.former]
        return [self.spec, *former] if self.spec else former

    def revised(self, spec: GuardSpec | None, now: datetime) -> Self:
        """These terms after the guard was changed to `spec`, or deleted."""
        old, former = self.spec, self.former
        if old and not (spec and _select_the_same(old, spec)):
            linger = duration.parse(old.linger_for if old.holds else "0s")
            former = [Former(spec=old, until=now + linger), *former]
        if spec and not spec.holds:
            former = [Former(spec=spec, until=now)] if former else []
        return self.model_copy(update={"spec": spec, "former": former})

    def to_config_map(self) -> Obj:
        whole = self.dump()
        readable = {key: value for key, value in whole.items() if key not in _BULKY}
        bulky = gzip.compress(orjson.dumps({key: whole[key] for key in sorted(_BULKY)}), mtime=0)
        return {
            "metadata": {
                "namespace": names.VAULT,
                "name": self.key.config_map,
                "labels": {names.ROLE_LABEL: "terms"},
                "annotations": names.FORMAT_ANNOTATIONS,
            },
            "data": {"terms.json": orjson.dumps(readable).decode()},
            "binaryData": {"objects.json.gz": base64.b64encode(bulky).decode()},
        }

    @classmethod
    def from_config_map(cls, obj: Obj) -> Self:
        try:
            readable = orjson.loads(obj["data"]["terms.json"])
            if readable.get("format", 1) != 1:
                raise NewerStoredSpec(f"their format is {readable['format']}")
            bulky = gzip.decompress(base64.b64decode(obj["binaryData"]["objects.json.gz"]))
            return cls.model_validate({**readable, **orjson.loads(bulky)})
        except (KeyError, OSError, EOFError, TypeError, AttributeError) as error:
            raise ValueError(f"damaged terms: {error!r}") from error


def _select_the_same(old: GuardSpec, new: GuardSpec) -> bool:
    return (old.targets, old.namespace_selector) == (new.targets, new.namespace_selector)
