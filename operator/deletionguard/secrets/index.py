"""What a replica knows of Secrets: who they are and where their copies lie, but never a value."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import NamedTuple, Self

from pydantic import Field

from deletionguard.api import names
from deletionguard.api.base import Model, Time
from deletionguard.api.resources import SECRET, Obj
from deletionguard.api.secret_fillers import EXTERNAL_SECRETS, filler_of
from deletionguard.cache.index import Index
from deletionguard.cache.objects import ApiObject
from deletionguard.cache.vault_cache import VaultCache

Place = tuple[str, str]  # A namespace and a name.


class SecretOrigin(Model):
    """The annotation deletionguard.io/kept-from, on a copy in the vault."""

    namespace: str
    namespace_uid: str
    name: str
    uid: str
    version: str
    claim: str
    claim_uid: str
    kept_at: Time
    users: list[str] = Field(default_factory=list)  # The UIDs of what used or owned it.
    owners: list[str] = Field(default_factory=list)  # As `Kind/name`.
    of_operator: bool = False  # Then it is its database's, whoever else reads it.
    put_back: str | None = None  # Its annotations deletionguard.io/put-back and /edited.
    edited: str | None = None
    unneeded_since: Time | None = None
    is_inherited: bool | None = None  # From the claim's save. It stays as it is until a workload uses it.
    set_aside: bool = False  # Values that were replaced. They never come back by themselves.
    snapshot_of: str | None = None  # With that: the record whose snapshot of the live claim they go with.
    replaced_by: str | None = None  # Or the ID of the restore that replaced them. Each has its own copy.

    @property
    def mark(self) -> str:
        """Names these values, on a Secret that has been given them."""
        return f"{self.uid}/{self.version}"

    def is_named_by(self, mark: str | None) -> bool:
        return mark in (self.mark, self.uid)  # A mark of format 2 has no version.

    @property
    def copy_name(self) -> str:
        prefix = "replaced" if self.set_aside else "kept"
        occasion = filter(None, [self.snapshot_of, self.replaced_by])
        identity = names.digest(self.claim_uid, self.name, *occasion, length=16)
        return f"{prefix}-{names.slug(self.namespace, 40)}-{names.slug(self.name, 40)}-{identity}"


class KeptSecret(NamedTuple):
    """One claim's copy of one Secret."""

    name: str
    version: str
    origin: SecretOrigin


@dataclass(frozen=True, slots=True)
class LiveSecret:
    uid: str
    version: str
    owner_uids: tuple[str, ...]
    is_filled_by_controller: bool
    is_pinned: bool
    awaits_values: bool

    @classmethod
    def of(cls, raw: Obj) -> Self:
        secret = ApiObject(raw)
        owners = tuple(owner["uid"] for owner in secret.metadata.get("ownerReferences") or ())
        return cls(
            uid=secret.uid,
            version=secret.metadata["resourceVersion"],
            owner_uids=owners,
            is_filled_by_controller=filler_of(secret.metadata) not in (None, EXTERNAL_SECRETS),
            is_pinned=names.PINNED_KEYS in secret.annotations,
            awaits_values=names.AWAITS_VALUES in secret.annotations,
        )


class SecretIndex(VaultCache[KeptSecret]):
    """`by_name` has the copies in the vault. One that does not say whose it is is left alone."""

    resource = SECRET
    role = names.KEPT_SECRET_ROLE
    metadata_only = True

    def __init__(self) -> None:
        super().__init__()
        self.live: dict[Place, LiveSecret] = {}  # Only the leader follows these.
        self.why_blind: str | None = "Secrets are not watched yet"
        self._of_claim: Index[str, str] = Index()
        self._of_source: Index[Place, str] = Index()
        self._of_secret: Index[str, str] = Index()
        self._of_owner: Index[Place, str] = Index()
        self._owned: Index[Place, str] = Index()

    def parse(self, obj: Obj) -> KeptSecret:
        meta = obj["metadata"]
        origin = SecretOrigin.model_validate_json(meta["annotations"][names.KEPT_FROM])
        return KeptSecret(meta["name"], meta["resourceVersion"], origin)

    def _index(self, kept: KeptSecret, present: bool) -> None:
        origin = kept.origin
        self._of_claim.set(origin.claim_uid, kept.name, present)
        if not origin.set_aside:
            self._of_source.set((origin.namespace, origin.name), kept.name, present)
            self._of_secret.set(origin.uid, kept.name, present and not origin.is_inherited)
            for owner in origin.owners:
                self._of_owner.set((origin.namespace, owner), kept.name, present)

    def set_live(self, place: Place, live: LiveSecret | None) -> None:
        namespace, name = place
        if old := self.live.pop(place, None):
            for uid in old.owner_uids:
                self._owned.set((namespace, uid), name, False)
        if live:
            self.live[place] = live
            for uid in live.owner_uids:
                self._owned.set((namespace, uid), name, True)

    def note_refilled(self, place: Place, version: str) -> None:
        """Remembers until the Secret's next change what its metadata alone does not show."""
        if (live := self.live.get(place)) and live.version == version:
            self.live[place] = replace(live, is_filled_by_controller=True)

    def all_of_claim(self, uid: str) -> list[KeptSecret]:
        """Those that were set aside too."""
        return [self.by_name[name] for name in sorted(self._of_claim[uid])]

    def of_claim(self, uid: str) -> dict[str, KeptSecret]:
        """By the Secret's own name."""
        return {kept.origin.name: kept for kept in self.all_of_claim(uid) if not kept.origin.set_aside}

    def of_source(self, namespace: str, name: str) -> list[KeptSecret]:
        return [self.by_name[copy] for copy in sorted(self._of_source[namespace, name])]

    def has_copies(self, namespace: str, name: str) -> bool:
        return bool(self._of_source[namespace, name])

    def of_secret(self, uid: str) -> Iterator[KeptSecret]:
        return (self.by_name[copy] for copy in self._of_secret[uid])

    def awaiting_namespaces(self) -> set[str]:
        """Returns those in which a Secret that has a copy is missing, or has not got its values yet."""
        lives = ((place, self.live.get(place)) for place in self._of_source.keys())  # noqa: SIM118
        return {namespace for (namespace, _), live in lives if live is None or live.awaits_values}

    def once_owned_by(self, namespace: str, owner: str) -> set[str]:
        """The names of the kept Secrets whose owner was `Kind/name`."""
        return {self.by_name[copy].origin.name for copy in self._of_owner[namespace, owner]}

    def owned_by(self, namespace: str, uid: str) -> set[str]:
        return self._owned[namespace, uid]
