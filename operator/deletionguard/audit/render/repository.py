"""Walks from a repository's entry points through every GitOps application, and collects what is deployed."""

import os
from collections import defaultdict
from collections.abc import Container
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import partial

from deletionguard.audit import objects
from deletionguard.audit.documents import Unreadable
from deletionguard.audit.objects import Item, Key, Unseen
from deletionguard.audit.render import application_sets, argocd, charts, flux, kustomize
from deletionguard.audit.render.entry_points import EntryKind, EntryPoint, RepositoryScan, in_waves
from deletionguard.audit.render.reach import PartialRender
from deletionguard.audit.render.rendering import Rendering, RenderScope
from deletionguard.audit.render.tree import is_within
from deletionguard.audit.source import ManifestSource

MAX_GITOPS_APPS = 20_000
_RENDERERS = {
    objects.APPLICATION: argocd.render_application,
    objects.APPLICATION_SET: application_sets.render_application_set,
    objects.KUSTOMIZATION: flux.render_kustomization,
    objects.HELM_RELEASE: flux.render_helm_release,
    objects.RESOURCE_SET: flux.note_resource_set,
}


@dataclass(eq=False)
class _Deployment:
    """Holds all that comes of one entry point."""

    entry: EntryPoint
    own: ManifestSource = field(default_factory=ManifestSource)
    used: set[str] = field(default_factory=set)  # The files that a tool or a GitOps application read.
    followed: set[tuple[str, Key]] = field(default_factory=set)
    known: dict[str, dict[Key, Item]] = field(default_factory=lambda: defaultdict(dict))  # By cluster.


def _identity(app: Item) -> tuple[str, Key]:
    """A root Application that deploys itself is first seen without the namespace that it is installed in."""
    is_unplaced = app.key.group == "argoproj.io" and app.key.namespace in ("", "default")
    return app.cluster, app.key._replace(namespace="argocd") if is_unplaced else app.key


def _render_folder(entry: EntryPoint, rendering: Rendering) -> None:
    with rendering.attempt(entry.folder):
        if entry.kind == EntryKind.KUSTOMIZATION:
            kustomize.build(rendering, entry.folder, kustomize.read(rendering, entry.folder))
        else:
            name = objects.text(rendering.read_mapping(entry.folder, "Chart.yaml"), "name").lower()
            request = charts.ChartRequest(name, rendering.scope.namespace or "")
            charts.add_local(rendering, entry.folder, request)


class RepositoryWalk:
    def __init__(self, scope: RenderScope, reach: PartialRender | None = None) -> None:
        """Without `reach` it renders everything."""
        self._scope, self._reach = scope, reach
        self._deployments: list[_Deployment] = []
        self._pending: list[tuple[_Deployment, Item]] = []
        self._known: dict[Key, Item] = {}
        self._followed = 0
        self._built_folders: set[str] = set()
        self._used: dict[str, str] = {}  # For each file, the folder of the entry point that used it.
        self._entry_files: dict[str, EntryPoint] = {}

    def run(self, content: RepositoryScan | ManifestSource, dropped: Container[str] = ()) -> ManifestSource:
        """Walks a repository, or manifests that come without one. No `dropped` file is an entry point."""
        if self._reach:
            self._reach.skipped.clear()
        with ThreadPoolExecutor(os.cpu_count()) as pool:
            if isinstance(content, ManifestSource):
                own = replace(content, items=[], unchecked=list(content.unchecked))
                loose = Rendering(self._scope, items=[replace(item) for item in content.items])
                self._adopt(_Deployment(EntryPoint(EntryKind.FILES, "", []), own), loose, None)
                self._follow_gitops_apps(pool)
                return own
            for wave in in_waves(content.entry_points):
                started = [_Deployment(it) for each in wave if (it := self._unused(each, dropped)).files]
                for deployment, rendering in zip(started, pool.map(self._render_entry, started), strict=True):
                    self._deployments.append(deployment)
                    self._adopt(deployment, rendering, None)
                self._follow_gitops_apps(pool)
        return self._collected(content)

    def _unused(self, entry: EntryPoint, dropped: Container[str]) -> EntryPoint:
        is_built = any(is_within(entry.folder, folder) for folder in self._built_folders)
        unused = (path for path in entry.files if path not in self._used and not is_built)
        return replace(entry, files=[path for path in unused if self._scope.relative(path) not in dropped])

    def dropped_since(self, old: "RepositoryWalk") -> set[str]:
        """Gives the files that were deployed through something else, if one has become an entry point.

        Such a file was dropped from a list. A file that is an entry point on both sides never is.
        """
        relative = old._scope.relative
        users = {relative(path): relative(folder) for path, folder in old._used.items()}
        dropped = users.keys() - old._entry_files.keys()
        for path, entry in self._entry_files.items():
            is_own = users.get(path) == self._scope.relative(entry.folder)
            is_unlisted = entry.kind == EntryKind.FILES and kustomize.file_in(self._scope.tree, entry.folder)
            if is_own and not is_unlisted:
                dropped.discard(path)
        return set() if dropped.isdisjoint(self._entry_files) else dropped

    def _render_entry(self, deployment: _Deployment) -> Rendering:
        entry, rendering = deployment.entry, Rendering(self._scope)
        if entry.kind == EntryKind.FILES:
            source = replace(deployment.own, items=rendering.items)
            for path in entry.files:
                source.add_file(self._scope.shown(path), partial(self._scope.tree.read, path))
        elif self._reach:
            rendering = self._reach.render(rendering, partial(_render_folder, entry), entry.folder, None)
        else:
            _render_folder(entry, rendering)
        if rendering.unseen:
            rendering.items.append(self._folder_item(entry.folder, rendering.unseen))
        return rendering

    def _folder_item(self, folder: str, unseen: list[Unseen]) -> Item:
        key = Key(*objects.FOLDER, "", self._scope.relative(folder))
        return Item(key, "", {}, file=self._scope.shown(folder), unseen=unseen)

    def _adopt(self, deployment: _Deployment, rendering: Rendering, app: Item | None) -> None:
        deployment.own.unchecked += rendering.unreadable
        deployment.used.update(rendering.inputs)
        self._built_folders.update(rendering.built_folders)
        self._used = dict.fromkeys(rendering.inputs, deployment.entry.folder) | self._used
        for item in rendering.items:
            item.app, item.entry_point = app, self._scope.relative(deployment.entry.folder)
            item.file = item.file or (app.file if app else "")
            if app:
                item.cluster = objects.destination_cluster(app)
            if not item.key.namespace:
                default = objects.destination_namespace(app) if app else self._scope.namespace
                item.key = item.key._replace(namespace=default or "")
            deployment.own.items.append(item)
            for found in (item, *flux.generated_sources(item)):
                self._known[found.key] = deployment.known[item.cluster][found.key] = found
            if item.kind in _RENDERERS and _identity(item) not in deployment.followed:
                deployment.followed.add(_identity(item))
                self._pending.append((deployment, item))

    def _follow_gitops_apps(self, pool: ThreadPoolExecutor) -> None:
        while self._pending:
            batch = self._next_batch()
            renderings = pool.map(self._render_app, batch)
            for (deployment, app), rendering in zip(batch, renderings, strict=True):
                app.unseen = rendering.unseen
                self._adopt(deployment, rendering, app)

    def _next_batch(self) -> list[tuple[_Deployment, Item]]:
        """One whose source or variables are missing waits, since another may yet deploy them."""
        ranked = defaultdict(list)
        for deployment, app in self._pending:
            missing = sum(key not in self._known for key in flux.references(app))
            ranked[missing > 0, app.kind == objects.HELM_RELEASE, missing].append((deployment, app))
        batch = ranked.pop(min(ranked))
        self._pending = [work for later in ranked.values() for work in later]
        self._followed += len(batch)
        return batch

    def _render_app(self, work: tuple[_Deployment, Item]) -> Rendering:
        deployment, app = work
        rendering = Rendering(self._scope)
        for key in flux.references(app):  # A repository may keep its sources in a folder of their own.
            if found := deployment.known[app.cluster].get(key) or self._known.get(key):
                rendering.known[key] = found
        if self._followed > MAX_GITOPS_APPS or len(objects.apps_above(app)) > objects.MAX_NESTING:
            why = "there are too many GitOps applications, or they are nested too deeply"
            rendering.unseen.append(Unseen("what it deploys", why, app.spec, failed=True))
        elif self._reach and app.kind != objects.APPLICATION_SET:
            render = _RENDERERS[app.kind]
            return self._reach.render(rendering, lambda it: render(it, app), deployment.entry.folder, app)
        else:
            _RENDERERS[app.kind](rendering, app)
        return rendering

    def _collected(self, scan: RepositoryScan) -> ManifestSource:
        scope = self._scope
        source = ManifestSource([], list(scan.unchecked), list(map(scope.shown, scan.other_files)))
        source.named = scope.named
        for path, why in scope.tree.unlisted.items():
            source.unchecked.append(objects.Unchecked(scope.shown(path), why, scope.shown(path)))
        kept = self._without_those_deployed_by_others()
        for deployment in kept:
            source.extend(deployment.own)
            self._entry_files |= dict.fromkeys(map(scope.relative, deployment.entry.files), deployment.entry)
        for path, commit in scope.tree.submodules.items():
            if is_within(path, scope.folder):
                unseen = Unseen(f"the submodule {path}", "a submodule is not read", commit)
                source.items.append(self._folder_item(path, [unseen]))
        deployed = {path for deployment in kept for path in deployment.entry.files} | set(self._used)
        candidates = {*scan.unlisted_files, *(path for entry in scan.entry_points for path in entry.files)}
        for path in sorted(candidates - deployed):
            with suppress(Unreadable):
                if b"apiVersion" in (contents := scope.tree.read(path)):
                    source.undeployed[self._scope.relative(path)] = contents
        return source

    def _without_those_deployed_by_others(self) -> list[_Deployment]:
        """The order of the waves is a guess, so an entry point may turn out to be part of a later one."""
        kept = list(self._deployments)
        for deployment in self._deployments:
            others = [other for other in kept if other is not deployment]
            if all(any(path in other.used for other in others) for path in deployment.entry.files):
                kept = others
        return kept
