"""Reads a cluster into an inventory, with GET and LIST only. Whatever is refused is reported as unchecked."""

import asyncio
from collections import defaultdict
from collections.abc import Iterable

from deletionguard.api import names
from deletionguard.api import resources as r
from deletionguard.api.resources import GroupKind, Obj, Resource
from deletionguard.audit import helm, installs, objects
from deletionguard.audit.data import CROSSPLANE_FIELDS
from deletionguard.audit.documents import Unreadable
from deletionguard.audit.inventory import AuditContext, Inventory, defines, served_version
from deletionguard.audit.manifests import guard_spec
from deletionguard.audit.objects import Item, Key, Unchecked, number, text
from deletionguard.audit.phrase import some
from deletionguard.audit.routes import SYNC_OPTIONS, Routes
from deletionguard.kube import discovery
from deletionguard.kube.client import ApiError, Client

_AT_ONCE = 8
_BUILT_IN = (r.CLAIM, r.VOLUME, r.STORAGE_CLASS, *r.WORKLOADS)
_EVERYWHERE = (objects.APPLICATION, objects.KUSTOMIZATION)  # They live apart from what they deploy.
_CLUSTER_WIDE = (objects.CLUSTER_GUARD, objects.SNAPSHOT_CLASS, objects.SNAPSHOT_CONTENT)
_WHOLE = (*_EVERYWHERE, *_CLUSTER_WIDE, objects.GUARD, objects.SNAPSHOT, objects.XRD)
_NEVER = {resource.group_kind for resource in (r.RECORD, r.GUARD_CHANGE, r.ACTION)}


class NoSuchNamespace(Exception):
    pass


class ClusterReader:
    """Reads one namespace, or with None all of them."""

    def __init__(self, client: Client, namespace: str | None) -> None:
        self._client, self._scope = client, namespace
        self._context = AuditContext(live=True, namespace=namespace)
        self._items: dict[Key, Item] = {}
        self._refused: dict[str, set[str]] = defaultdict(set)
        self._turn = asyncio.Semaphore(_AT_ONCE)

    async def read(self) -> Inventory:
        served, unavailable = await discovery.everything(self._client)
        for version, why in unavailable.items():
            self._context.unchecked.append(Unchecked(f"the API {version}", why))
        await asyncio.gather(self._namespaces(), self._list(r.CRD, None, page=50))
        kinds = self._custom_kinds(served)
        built_in = (self._list(resource, self._scope) for resource in _BUILT_IN)
        await asyncio.gather(*built_in, *map(self._custom, kinds), self._releases(self._scope))
        if self._scope:
            await self._beyond_scope(kinds)
        for why, what in sorted(self._refused.items()):
            self._context.unchecked.append(Unchecked(str(some(sorted(what), 30)), why))
        items = [self._items[key] for key in sorted(self._items)]
        installs.mark_obeyed(items)
        self._context.exemptions = installs.exemptions(items)
        self._context.chart_keeps_secrets = installs.keeps_secrets(items)
        return Inventory(items, self._context)

    def _failed(self, what: str, error: ApiError) -> None:
        if error.status in (0, 401):
            raise error
        self._refused["RBAC does not let you read them" if error.status == 403 else error.message].add(what)

    async def _namespaces(self) -> None:
        if self._scope is None:
            await self._list(r.NAMESPACE, None)
            return
        try:
            found = await self._client.get(r.NAMESPACE, None, self._scope)
        except ApiError as error:
            self._failed(f"namespace {self._scope}", error)
            return
        if found is None:
            raise NoSuchNamespace(f"there is no namespace {self._scope}")
        self._keep(found)

    def _custom_kinds(self, served: list[discovery.Served]) -> list[Resource]:
        """Takes the kinds from the CRDs, or from discovery if those may not be read."""
        crds = (item for item in self._items.values() if item.kind == objects.CRD)
        kinds = [_resource(crd) for crd in crds if served_version(crd)]
        if objects.CRD in self._context.hidden:
            listable = (api.resource for api in served if "list" in api.verbs)
            kinds = [resource for resource in listable if objects.is_custom(resource.group)]
        self._context.plurals = {resource.group_kind: resource.plural for resource in kinds}
        return [resource for resource in kinds if resource.group_kind not in _NEVER]

    async def _custom(self, resource: Resource) -> None:
        kind = resource.group_kind
        if kind in _EVERYWHERE:
            if await self._list(resource, None) is None and self._scope:
                await self._list(resource, self._scope)
        elif resource.namespaced or self._scope is None or kind in _CLUSTER_WIDE:
            await self._list(resource, self._scope)

    async def _list(self, resource: Resource, namespace: str | None, page: int = 500) -> int | None:
        """Reads the objects, and gives their number or None if that is refused."""
        count = 0
        try:
            async with self._turn:
                async for listed in self._client.pages(resource, namespace, limit=page):
                    count += len(listed["items"])
                    for obj in listed["items"]:
                        self._keep(obj)
        except ApiError as error:
            if error.status != 404:  # Its CRD went a moment ago, and its instances before that.
                self._context.hidden.add(resource.group_kind)
                wider = " of all namespaces" if self._scope and resource.namespaced and not namespace else ""
                self._failed(resource.qualified + wider, error)
                return None
        if namespace is None or not resource.namespaced:
            self._context.instance_counts[resource.group_kind] = count
        return count

    def _keep(self, obj: Obj) -> None:
        item = Item.of(_slim(obj))
        try:
            if item.kind in objects.GUARDS:
                guard_spec(item)
            self._items[item.key] = item
        except Unreadable as error:
            self._context.unchecked.append(Unchecked(str(item), error.reason))

    async def _beyond_scope(self, kinds: list[Resource]) -> None:
        """A CRD matters to a namespace whose release ships it or that has instances of it."""
        used = {item.kind for item in self._items.values() if item.key.namespace == self._scope}
        crds = [item for item in self._items.values() if item.kind == objects.CRD]
        owning = {
            crd.annotations.get(names.HELM_RELEASE_NAMESPACE, "") for crd in crds if defines(crd) in used
        }
        await asyncio.gather(*(self._releases(name, annotated=False) for name in owning - {"", self._scope}))
        routes = Routes(Inventory(self._items.values(), self._context))
        wanted = {defines(crd) for crd in crds if crd.deleted_at or self._may_go(routes, crd, used)}
        wanted -= set(self._context.instance_counts)
        await asyncio.gather(*(self._count(resource) for resource in kinds if resource.group_kind in wanted))

    def _may_go(self, routes: Routes, crd: Item, used: set[GroupKind]) -> bool:
        owning = [it.manager.namespace for it in routes.own(crd) if it.manager and not it.stopped_by]
        return self._scope in owning or (bool(owning) and defines(crd) in used)

    async def _count(self, resource: Resource) -> None:
        """Only those that hold up a Terminating CRD are kept: the others are not this audit's subjects."""
        listed = await self._metadata(resource, None)
        if listed is not None:
            self._context.instance_counts[resource.group_kind] = len(listed)
            crd = self._items[Key(*objects.CRD, "", resource.qualified)]
            for item in map(Item.of, listed if crd.deleted_at else ()):
                self._items.setdefault(item.key, item)

    async def _metadata(self, resource: Resource, namespace: str | None, what: str = "") -> list[Obj] | None:
        try:
            async with self._turn:
                return await self._client.list(resource, namespace, metadata_only=True)
        except ApiError as error:
            if error.status == 404:
                return []
            self._failed(what or f"{resource.qualified} of all namespaces", error)
            return None

    async def _releases(self, namespace: str | None, *, annotated: bool = True) -> None:
        """Only Helm's own Secrets are opened. Of the others, the metadata shows who tried to keep them."""
        complete, where = True, f" in {namespace}" if namespace != self._scope else ""
        for store in (r.SECRET, r.CONFIG_MAP):
            what = f"{store.plural} (Helm releases){where}"
            listed = await self._metadata(store, namespace, what)
            items = [Item.of(obj) for obj in listed or ()]
            for item in items if annotated else ():
                if helm.POLICY in item.annotations or SYNC_OPTIONS in item.annotations:
                    self._keep(item.body)
            opened = await asyncio.gather(*(self._release(store, it, what) for it in _latest(items)))
            complete &= listed is not None and all(opened)
        if complete:
            everywhere = (key.name for key in self._items if key[:2] == objects.NAMESPACE)
            self._context.releases_known_in.update([namespace] if namespace else everywhere)

    async def _release(self, store: Resource, item: Item, what: str) -> bool:
        try:
            async with self._turn:
                stored = await self._client.get(store, item.key.namespace, item.key.name)
            release = helm.decode(text(stored, "data", "release"), from_secret=store is r.SECRET)
        except ApiError as error:
            self._failed(what, error)
            return False
        except Unreadable as error:
            self._context.unchecked.append(Unchecked(f"the Helm release in {item}", error.reason))
            return False
        self._context.releases.append(release)
        return True


def _resource(crd: Item) -> Resource:
    group, kind = defines(crd)
    namespaced = text(crd.spec, "scope") == "Namespaced"
    return Resource(f"{group}/{served_version(crd)}", kind, text(crd.spec, "names", "plural"), namespaced)


def _latest(items: Iterable[Item]) -> list[Item]:
    """An uninstall goes by the last revision, whatever its status."""
    stored = (item for item in items if item.labels.get("owner") == "helm" and "version" in item.labels)
    by_age = sorted(stored, key=lambda item: number(item.labels, "version"))
    latest = {(item.key.namespace, item.labels.get("name")): item for item in by_age}
    return [item for item in latest.values() if item.labels.get("status") != "uninstalled"]


def _slim(obj: Obj) -> Obj:
    """Drops the bulk that no rule reads, so that a large cluster fits in memory."""
    obj["metadata"].pop("managedFields", None)
    (obj["metadata"].get("annotations") or {}).pop(names.LAST_APPLIED, None)
    kind, spec = (r.group_of(obj["apiVersion"]), obj["kind"]), obj.get("spec")
    if kind == objects.CRD:
        for version in obj["spec"]["versions"]:
            version.pop("schema", None)
    elif kind == objects.POD:
        obj |= {"spec": {"volumes": obj["spec"].get("volumes")}, "status": None}
    elif objects.is_custom(kind[0]) and kind not in _WHOLE:
        kept = {name: value for name in CROSSPLANE_FIELDS if (value := objects.dig(spec, name)) is not None}
        return {name: obj[name] for name in ("apiVersion", "kind", "metadata")} | {"spec": kept}
    return obj
