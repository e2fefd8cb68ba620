"""Lists the ways in which an object can be deleted, and what each tool's own settings stop."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from enum import StrEnum

from deletionguard.api import names
from deletionguard.api.resources import GroupKind
from deletionguard.audit import helm, objects, workloads
from deletionguard.audit.helm import StoredRelease
from deletionguard.audit.inventory import Inventory
from deletionguard.audit.objects import Item, Key, dig, entries, flag, number, text, words

SYNC_OPTIONS = "argocd.argoproj.io/sync-options"
SYNC_WAVE = "argocd.argoproj.io/sync-wave"
_TRACKING = "argocd.argoproj.io/tracking-id"
_INSTANCE = "app.kubernetes.io/instance"
_FLUX = "kustomize.toolkit.fluxcd.io"
KEEP = f"{helm.POLICY}: keep"


class RouteKind(StrEnum):
    PRUNE = "prune"
    SCALE_DOWN = "scale-down"
    APPLICATION_DELETION = "Application deletion"
    KUSTOMIZATION_DELETION = "Kustomization deletion"
    HELM_UNINSTALL = "helm uninstall"
    KUBECTL = "kubectl"


@dataclass(frozen=True)
class Route:
    kind: RouteKind
    how: str
    tool: str = ""  # argocd, flux or helm, where that is known.
    manager: Key | None = None
    stopped_by: str = ""
    automatic: bool = False  # A merge is enough.
    via: Item | None = None  # The owner, CRD or Namespace that is deleted and takes the object along.


def argo_option(item: Item, option: str, application: Item | None = None) -> str:
    """Gives the object's own sync option, else its Application's if Argo CD reads it there."""
    is_read = application and (application.is_obeyed or option not in ("Prune", "Delete"))
    defaults = words(application.spec, "syncPolicy", "syncOptions") if application and is_read else []
    given = (it for it in (*item.options(SYNC_OPTIONS), *defaults) if it.startswith(f"{option}="))
    return next(given, "").partition("=")[2]


def argo_spares_on_deletion(item: Item, application: Item | None) -> str:
    if argo_option(item, "Delete", application) == "false":
        return "Delete=false"
    return KEEP if "keep" in item.options(helm.POLICY) else ""


def flux_spares(item: Item) -> str:
    settings = (("prune", "disabled"), ("reconcile", "disabled"), ("ssa", "ignore"))
    return next((f"{_FLUX}/{name}: {it}" for name, it in settings if flux_option(item, name) == it), "")


def flux_option(item: Item, name: str) -> str:
    key = f"{_FLUX}/{name}"
    return (item.annotations.get(key) or item.labels.get(key, "")).lower()


def argo_tracks_crd(crd: Item, application: Item | None) -> bool:
    """Argo CD puts no mark of its own on a CRD, but prunes one whose manifest brings it one."""
    instance = crd.labels.get(_INSTANCE)
    is_labelled = instance is not None and (application is None or instance == application.key.name)
    return is_labelled or _TRACKING in crd.annotations or bool(text(crd.body, "metadata", "namespace"))


def cascades(app: Item) -> bool:
    """Says if deleting the object itself, as a prune does, deletes what it deployed."""
    if app.kind == objects.APPLICATION:
        return any(finalizer.startswith(objects.ARGO_FINALIZER) for finalizer in app.finalizers)
    if app.kind == objects.APPLICATION_SET:
        return not flag(app.spec, "syncPolicy", "preserveResourcesOnDeletion")
    if flag(app.spec, "suspend"):
        return False
    if app.kind == objects.KUSTOMIZATION:
        policy = text(app.spec, "deletionPolicy") or "MirrorPrune"
        return flag(app.spec, "prune") if policy == "MirrorPrune" else policy != "Orphan"
    return app.kind in (objects.HELM_RELEASE, objects.RESOURCE_SET, objects.FOLDER)


def wave(item: Item) -> int:
    weight = number(item.annotations, "helm.sh/hook-weight")
    return number(item.annotations, SYNC_WAVE, default=weight)


class Routes:
    def __init__(self, inventory: Inventory) -> None:
        self._inventory = inventory
        self._own: dict[Key, list[Route]] = {}
        self._applications: dict[str, Item] = {}
        self._listed: dict[Key, Item] = {}
        for application in inventory.of_kind(objects.APPLICATION):
            self._index(application)
        self.stored: dict[Key, tuple[StoredRelease, Item]] = {}
        for release in inventory.context.releases:
            for stored in release.stored:
                for namespace in (stored.key.namespace or release.key.namespace, ""):
                    self.stored[stored.key._replace(namespace=namespace)] = release, stored

    def _index(self, application: Item) -> None:
        _, _, namespace, name = application.key
        self._applications[name] = self._applications[f"{namespace}_{name}"] = application
        if not objects.destination_cluster(application):
            for listed in entries(application.body, "status", "resources"):
                self._listed[Key(*(text(listed, part) for part in Key._fields))] = application

    def of(self, item: Item) -> list[Route]:
        """Gives its own routes, and those that open only through a parent."""
        routes = list(self.own(item))
        for parent in self._inventory.parents(item):
            taken = {(it.kind, it.manager) for it in routes if not it.stopped_by and not it.via}
            opened = (it for it in self.own(parent) if not it.stopped_by and it.kind != RouteKind.SCALE_DOWN)
            routes += [replace(it, via=parent) for it in opened if (it.kind, it.manager) not in taken]
        for user in self._inventory.users(item):
            if item in self._inventory.claims_from_templates(user):
                routes += [route for route in self.own(user) if route.kind == RouteKind.SCALE_DOWN]
        return routes

    def own(self, item: Item) -> list[Route]:
        if item.key not in self._own:
            routes = [] if item.implied else [*self._argo(item), *self._flux(item), *self._helm(item)]
            context = self._inventory.context
            is_unplaced = not context.live and item.key not in context.deployed_by
            if not routes and not item.implied and is_unplaced and item.kind != objects.FOLDER:
                routes = list(_any_tool(item))
            if generator := self._by_path(item, objects.APPLICATION_SET):
                routes.append(Route(RouteKind.PRUNE, f"{generator} no longer generates it", automatic=True))
            if item.kind == objects.STATEFUL_SET and workloads.deletes(item, "whenScaled"):
                routes.append(Route(RouteKind.SCALE_DOWN, f"fewer replicas in {item}", automatic=True))
            self._own[item.key] = routes
        return self._own[item.key]

    def app(self, item: Item) -> Item | None:
        """Finds the Application or Kustomization behind it, if that was read."""
        return self.application(item) or self._kustomization(item)

    def _by_path(self, item: Item, kind: GroupKind) -> Item | None:
        apps = self._inventory.context.deployed_by.get(item.key, [])
        return next((app for app in apps if app.kind == kind), None)

    def application(self, item: Item) -> Item | None:
        if tracked := _tracked_by(item):
            return self._applications.get(tracked)
        if found := self._listed.get(item.key) or self._by_path(item, objects.APPLICATION):
            return found
        # Helm sets this label too, and controllers copy it, so an Application's own list comes first.
        labelled = self._applications.get(item.labels.get(_INSTANCE, ""))
        unlisted = labelled and entries(labelled.body, "status", "resources")
        return None if unlisted or item.owner_references else labelled

    def _kustomization(self, item: Item) -> Item | None:
        named = self._inventory.items.get(_flux_key(item, objects.KUSTOMIZATION))
        return named or self._by_path(item, objects.KUSTOMIZATION)

    def _argo(self, item: Item) -> Iterator[Route]:
        application = self.application(item)
        if not (application or _tracked_by(item)):
            return
        if item.kind == objects.CRD and not argo_tracks_crd(item, application):
            return
        key = application.key if application else Key(*objects.APPLICATION, "", _tracked_by(item))
        how, automatic = _argo_pruning(application)
        option = argo_option(item, "Prune", application)
        if option == "confirm":
            how, automatic = "prunes after a confirmation", False
        stopped = "Prune=false" if option == "false" else ""
        yield Route(RouteKind.PRUNE, f"Argo CD {key} {how}", "argocd", key, stopped, automatic)
        if item.kind == objects.CRD:
            return  # It does not go with its Application.
        only = " with `argocd app delete` or the UI" if application and not cascades(application) else ""
        stopped = argo_spares_on_deletion(item, application)
        yield Route(RouteKind.APPLICATION_DELETION, f"deleting {key}{only}", "argocd", key, stopped)

    def _flux(self, item: Item) -> Iterator[Route]:
        found = self._kustomization(item)
        key = found.key if found else _flux_key(item, objects.KUSTOMIZATION)
        if not key.name or item.owner_references:
            return
        prunes = found is None or flag(found.spec, "prune")
        how = "may prune (it was not read)" if found is None else "prunes" if prunes else "does not prune"
        stopped = flux_spares(item) or ("" if prunes else "prune: false")
        yield Route(RouteKind.PRUNE, f"Flux {key} {how}", "flux", key, stopped, automatic=True)
        stopped = flux_spares(item) or ("" if found is None or cascades(found) else "its deletion policy")
        yield Route(RouteKind.KUSTOMIZATION_DELETION, f"deleting Flux {key}", "flux", key, stopped)

    def _helm(self, item: Item) -> Iterator[Route]:
        flux = _flux_key(item, objects.HELM_RELEASE)
        if rendered := self._by_path(item, objects.HELM_RELEASE):
            if not helm.is_template(item.chart_file):
                return
            key, spared, caveat = rendered.key, helm.keeps(item), ""
        elif found := self.stored.get(item.key):
            key, spared, caveat = found[0].key, helm.keeps(found[1]), ""
        else:
            namespace = text(item.annotations, names.HELM_RELEASE_NAMESPACE)
            name = text(item.annotations, names.HELM_RELEASE)
            left_behind = namespace in self._inventory.context.releases_known_in and not flux.name
            if not name or left_behind or item.owner_references:
                return
            key, spared = helm.release_key(namespace, name), False
            caveat = " (its stored manifest was not read)"
        driven = f", or deleting Flux {flux}" if flux.name else ""
        stopped = KEEP if helm.keeps(item) else ""
        is_automatic = bool(flux.name or rendered)
        yield Route(RouteKind.PRUNE, f"an upgrade of {key} without it", "helm", key, stopped, is_automatic)
        yield Route(RouteKind.HELM_UNINSTALL, f"{key}{driven}{caveat}", "helm", key, KEEP if spared else "")


def _any_tool(item: Item) -> Iterator[Route]:
    """Yields the routes of a manifest that does not say what applies it."""
    is_labelled = item.labels.get("app.kubernetes.io/managed-by") == "Helm"
    if item.kind != objects.CRD:
        stopped = "Prune=false" if argo_option(item, "Prune") == "false" else flux_spares(item)
        yield Route(RouteKind.PRUNE, "removing or renaming it in Git", stopped_by=stopped, automatic=True)
        if not flux_spares(item):
            stopped = argo_spares_on_deletion(item, None)
            yield Route(RouteKind.APPLICATION_DELETION, "deleting its Application", stopped_by=stopped)
    if helm.is_template(item.chart_file) or (is_labelled and not item.chart_file):
        source = f"it is rendered from {item.chart_file}" if item.chart_file else "it is part of a chart"
        yield Route(RouteKind.HELM_UNINSTALL, source, "helm", stopped_by=KEEP if helm.keeps(item) else "")


def _tracked_by(item: Item) -> str:
    """Controllers copy the annotation on to what they own, where Argo CD disregards it."""
    application, _, rest = item.annotations.get(_TRACKING, "").partition(":")
    names_itself = f"/{item.key.kind}:" in rest and rest.endswith(f"/{item.key.name}")
    return application if names_itself or not item.owner_references else ""


def _flux_key(item: Item, kind: GroupKind) -> Key:
    return Key(*kind, item.labels.get(f"{kind[0]}/namespace", ""), item.labels.get(f"{kind[0]}/name", ""))


def _argo_pruning(application: Item | None) -> tuple[str, bool]:
    if application is None:
        return "may prune (it was not read)", True
    automated = dig(application.spec, "syncPolicy", "automated")
    enabled = dig(automated, "enabled") is None or flag(automated, "enabled")
    if enabled and flag(automated, "prune"):
        return "prunes automatically", True
    return "prunes only in a manual sync with pruning", False
