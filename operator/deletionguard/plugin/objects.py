"""Objects as people name them to kubectl: `pvc/data`, `pvc data`, `statefulsets.apps/pg`."""

from collections.abc import Awaitable, Iterable, Sequence
from dataclasses import dataclass
from typing import TypeVar

from deletionguard.api import names
from deletionguard.api.record import Ref
from deletionguard.api.resources import (
    CLAIM,
    CLUSTER_GUARD,
    CONFIG_MAP,
    CRD,
    GUARD,
    NAMESPACE,
    POD,
    STATEFUL_SET,
    VOLUME,
    Obj,
    Resource,
)
from deletionguard.cache.messages import SHORT_NAMES, command_line, spell
from deletionguard.cache.stored_spec import GuardKey
from deletionguard.kube import discovery
from deletionguard.kube.client import Client, ignoring
from deletionguard.plugin.errors import Code, Problem

T = TypeVar("T")
# The commonest spellings, which then cost no discovery.
_BY_SHORT_NAME = {"ns": NAMESPACE, "namespace": NAMESPACE, "sts": STATEFUL_SET, "cm": CONFIG_MAP, "dg": GUARD}
_BY_SHORT_NAME |= {short: resource for resource, short in SHORT_NAMES.items()}


def spell_ref(ref: Ref) -> str:
    return spell(ref.api_version, ref.kind, ref.name)


@dataclass(frozen=True)
class Target:
    """A name, which may have belonged to several objects in turn."""

    resource: Resource
    namespace: str | None
    name: str

    @classmethod
    def of(cls, resource: Resource, obj: Obj) -> "Target":
        return cls(resource, obj["metadata"].get("namespace"), obj["metadata"]["name"])

    @property
    def home(self) -> str | None:
        """The namespace that holds its record's copy and takes its actions."""
        return self.name if self.resource == NAMESPACE else self.namespace

    @property
    def located(self) -> str:
        return f"{self} in {self.namespace}" if self.namespace else str(self)

    def names(self, ref: Ref) -> bool:
        return (ref.group_kind, ref.namespace, ref.name) == (
            self.resource.group_kind,
            self.namespace,
            self.name,
        )

    def command(self, verb: str, *more: str) -> str:
        return command_line(verb, str(self), self.namespace, *more)

    async def get(self, client: Client) -> Obj | None:
        # A claim's spec says where its data is. Of anything else, a Secret say, metadata is enough.
        needs_spec = self.resource in (CLAIM, VOLUME, NAMESPACE, CRD)
        return await client.get(self.resource, self.namespace, self.name, metadata_only=not needs_spec)

    def summary(self) -> Obj:
        """Names it in a command's JSON."""
        return {"object": str(self), "namespace": self.namespace}

    def __str__(self) -> str:
        return spell(self.resource.api_version, self.resource.kind, self.name)


def split(words: Sequence[str]) -> tuple[str, str]:
    """The kind, in lower case, and the name."""
    parts = words[0].split("/") if len(words) == 1 else list(words)
    if len(parts) != 2 or any(part in ("", ".", "..") or "/" in part for part in parts):
        raise Problem(f"name one object, as in pvc/data or pvc data, not {' '.join(words)!r}", Code.USAGE)
    return parts[0].lower(), parts[1]


def _answers_to(spelled: str, resource: Resource, aliases: Iterable[str]) -> bool:
    alias, _, rest = spelled.partition(".")
    return alias in aliases and rest in ("", resource.group, f"{resource.version}.{resource.group}")


async def served_kind(client: Client, spelled: str) -> Resource | None:
    if spelled in _BY_SHORT_NAME:
        return _BY_SHORT_NAME[spelled]
    kinds, _ = await discovery.everything(client)
    return next((kind.resource for kind in kinds if _answers_to(spelled, kind.resource, kind.aliases)), None)


async def named_guard(client: Client, words: Sequence[str], namespace: str) -> Target:
    """A bare name means the namespace's guard unless only the cluster has one of that name."""
    is_bare = len(words) == 1 and "/" not in words[0]
    kind, name = split(["dg", *words] if is_bare else words)
    if is_bare:
        own, of_cluster = Target(GUARD, namespace, name), Target(CLUSTER_GUARD, None, name)
        if await if_allowed(own.get(client)) is None and await if_allowed(of_cluster.get(client)) is not None:
            return of_cluster
        return own
    resource = CLUSTER_GUARD if kind == "cluster" else await served_kind(client, kind)
    if resource is None or resource not in (GUARD, CLUSTER_GUARD):
        raise Problem("name a guard: NAME, or cdg/NAME for a cluster guard", Code.USAGE)
    return Target(resource, namespace if resource.namespaced else None, name)


def recorded_kind(spelled: str, refs: Iterable[Ref]) -> Resource | None:
    """A kind whose CRD has gone. Its plural went with it, so the regular ones are accepted."""
    for ref in refs:
        kind = ref.kind.lower()
        resource = Resource(ref.api_version, ref.kind, f"{kind}s", ref.namespace is not None)
        if _answers_to(spelled, resource, (kind, f"{kind}s", f"{kind}es", f"{kind[:-1]}ies")):
            return resource
    return None


async def resource_of(client: Client, api_version: str, kind: str) -> Resource | None:
    kinds = await discovery.served(client, api_version)
    return next((served.resource for served in kinds if served.resource.kind == kind), None)


async def if_allowed(read: Awaitable[T]) -> T | None:
    """For what is good to know, and that a tenant may not be able to read."""
    with ignoring(403, 404):
        return await read
    return None


def uid_of(obj: Obj) -> str:
    return str(obj["metadata"]["uid"])


def is_terminating(obj: Obj) -> bool:
    return "deletionTimestamp" in obj["metadata"]


def finalizers(obj: Obj) -> list[str]:
    return list(obj["metadata"].get("finalizers") or ())


def is_protected(obj: Obj) -> bool:
    return any(map(names.is_ours, finalizers(obj)))


def guard_keys(obj: Obj) -> list[GuardKey]:
    namespace = obj["metadata"].get("namespace", "")
    return [key for name in finalizers(obj) if (key := GuardKey.of_finalizer(name, namespace))]


def guards_on(obj: Obj) -> list[str]:
    """`name` or `cluster/name`, as in records."""
    return [key.label for key in guard_keys(obj)]


def claims_of(pod: Obj) -> list[str]:
    sources = (volume.get("persistentVolumeClaim") for volume in pod["spec"].get("volumes") or ())
    return [source["claimName"] for source in sources if source]


async def pods_holding(client: Client, namespace: str | None, claim: str) -> list[Obj]:
    """Kubernetes keeps a claim for any pod that is on a node, even a finished one."""
    pods = await client.list(POD, namespace)
    return [pod for pod in pods if pod["spec"].get("nodeName") and claim in claims_of(pod)]


def controller_of(obj: Obj) -> str | None:
    owners = (owner for owner in obj["metadata"].get("ownerReferences") or () if owner.get("controller"))
    return next((spell(owner["apiVersion"], owner["kind"], owner["name"]) for owner in owners), None)
