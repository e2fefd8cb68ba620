"""Walks from a repository's entry points through every deployer, and collects what is deployed."""

import os
import posixpath
from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass, field, replace

from deletionguard.audit import objects
from deletionguard.audit.documents import Unreadable
from deletionguard.audit.objects import Item, Key, Unseen
from deletionguard.audit.render import application_sets, argocd, charts, flux, kustomize
from deletionguard.audit.render.entry_points import EntryKind, EntryPoint, RepositoryScan, in_waves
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
    """All that comes of one entry point."""

    entry: EntryPoint
    own: ManifestSource = field(default_factory=ManifestSource)
    used: set[str] = field(default_factory=set)  # The files that a tool or a deployer read.
    whole_folders: set[str] = field(default_factory=set)
    followed: set[tuple[str, Key]] = field(default_factory=set)
    known: dict[str, dict[Key, Item]] = field(default_factory=lambda: defaultdict(dict))  # By cluster.


def _identity(deployer: Item) -> tuple[str, Key]:
    """A root Application that deploys itself is first seen without the namespace that it is installed in."""
    is_unplaced = deployer.key.group == "argoproj.io" and deployer.key.namespace in ("", "default")
    return deployer.cluster, deployer.key._replace(namespace="argocd") if is_unplaced else deployer.key


class RepositoryWalk:
    def __init__(self, scope: RenderScope, formerly_used: dict[str, str] | None = None) -> None:
        """`formerly_used` is `used` of a plan's old side. What was dropped from a list is no entry point."""
        self._scope = scope
        self._formerly_used = formerly_used or {}
        self._deployments: list[_Deployment] = []
        self._pending: list[tuple[_Deployment, Item]] = []
        self._known: dict[Key, Item] = {}
        self._followed = 0
        self.used: dict[str, str] = {}  # For each file, the folder of the entry point that used it.

    def of_items(self, source: ManifestSource) -> ManifestSource:
        """For manifests that come without a repository."""
        deployment = _Deployment(EntryPoint(EntryKind.FILES, "", []), replace(source, items=[]))
        self._adopt(deployment, source.items, None)
        with ThreadPoolExecutor(1) as pool:
            self._follow_gitops_apps(pool)
        return deployment.own

    def of_tree(self) -> ManifestSource:
        scan = RepositoryScan(self._scope)
        with ThreadPoolExecutor(os.cpu_count()) as pool:
            for wave in in_waves(scan.entry_points):
                started = [_Deployment(entry) for entry in map(self._unused_part, wave) if entry.files]
                for deployment, rendering in zip(started, pool.map(self._render_entry, started), strict=True):
                    self._start(deployment, rendering)
                self._follow_gitops_apps(pool)
        return self._collected(scan)

    def _unused_part(self, entry: EntryPoint) -> EntryPoint:
        folders = [folder for deployment in self._deployments for folder in deployment.whole_folders]
        if any(is_within(entry.folder, folder) for folder in folders):
            return replace(entry, files=[])
        unused = (path for path in entry.files if path not in self.used)
        return replace(entry, files=[path for path in unused if not self._was_dropped(entry, path)])

    def _was_dropped(self, entry: EntryPoint, path: str) -> bool:
        if path not in self._formerly_used:
            return False
        if self._formerly_used[path] != entry.folder:
            return True
        return entry.kind == EntryKind.FILES and bool(kustomize.file_in(self._scope.tree, entry.folder))

    def _render_entry(self, deployment: _Deployment) -> Rendering:
        entry, scope = deployment.entry, self._scope
        rendering = Rendering(scope)
        if entry.kind == EntryKind.FILES:
            for path in entry.files:
                deployment.own.add_file(scope.shown(path), lambda path=path: scope.tree.read(path))  # type: ignore[misc]
            rendering.items, deployment.own.items = deployment.own.items, []
            return rendering
        with rendering.attempt(entry.folder):
            if entry.kind == EntryKind.KUSTOMIZATION:
                kustomize.build(rendering, entry.folder, kustomize.read(rendering, entry.folder))
            else:
                name = objects.text(rendering.read_mapping(entry.folder, "Chart.yaml"), "name").lower()
                charts.add_local(rendering, entry.folder, charts.ChartRequest(name, scope.namespace or ""))
        return rendering

    def _start(self, deployment: _Deployment, rendering: Rendering) -> None:
        self._deployments.append(deployment)
        if rendering.unseen:
            rendering.items.append(self._folder_item(deployment.entry.folder, rendering.unseen))
        self._note_inputs(deployment, rendering)
        self._adopt(deployment, rendering.items, None)

    def _folder_item(self, folder: str, unseen: list[Unseen]) -> Item:
        key = Key(*objects.FOLDER, "", self._relative(folder))
        return Item(key, "", {}, file=self._scope.shown(folder), unseen=unseen)

    def _relative(self, folder: str) -> str:
        return posixpath.relpath(f"/{folder}", f"/{self._scope.folder}")

    def _note_inputs(self, deployment: _Deployment, rendering: Rendering) -> None:
        deployment.used |= set(rendering.inputs)
        deployment.whole_folders |= set(rendering.whole_folders)
        for path in rendering.inputs:
            self.used.setdefault(path, deployment.entry.folder)

    def _adopt(self, deployment: _Deployment, items: list[Item], deployer: Item | None) -> None:
        for item in items:
            item.deployer, item.entry_point = deployer, self._relative(deployment.entry.folder)
            item.file = item.file or (deployer.file if deployer else "")
            if deployer:
                item.cluster = objects.destination_cluster(deployer)
            if not item.key.namespace:
                default = objects.destination_namespace(deployer) if deployer else self._scope.namespace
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
            for (deployment, deployer), rendering in zip(
                batch, pool.map(self._render_deployer, batch), strict=True
            ):
                deployer.unseen = rendering.unseen
                self._note_inputs(deployment, rendering)
                self._adopt(deployment, rendering.items, deployer)

    def _next_batch(self) -> list[tuple[_Deployment, Item]]:
        """One whose source or variables are missing waits, since another may yet deploy them."""
        missing = [sum(key not in self._known for key in flux.references(item)) for _, item in self._pending]
        ranks = [
            (count > 0, item.kind == objects.HELM_RELEASE, count)
            for count, (_, item) in zip(missing, self._pending, strict=True)
        ]
        best = min(ranks)
        batch = [entry for entry, rank in zip(self._pending, ranks, strict=True) if rank == best]
        self._pending = [entry for entry, rank in zip(self._pending, ranks, strict=True) if rank != best]
        self._followed += len(batch)
        return batch

    def _render_deployer(self, work: tuple[_Deployment, Item]) -> Rendering:
        deployment, deployer = work
        rendering = Rendering(self._scope)
        for key in flux.references(deployer):  # A repository may keep its sources in a folder of their own.
            if found := deployment.known[deployer.cluster].get(key) or self._known.get(key):
                rendering.known[key] = found
        if self._followed > MAX_GITOPS_APPS or len(objects.apps_above(deployer)) > objects.MAX_NESTING:
            why = "there are too many deployers, or they are nested too deeply"
            rendering.unseen.append(Unseen("what it deploys", why, object(), failed=True))
        else:
            _RENDERERS[deployer.kind](rendering, deployer)
        return rendering

    def _collected(self, scan: RepositoryScan) -> ManifestSource:
        scope = self._scope
        source = ManifestSource(unchecked=scan.unchecked, skipped=list(map(scope.shown, scan.other_files)))
        source.unchecked += [
            objects.Unchecked(scope.shown(path), why) for path, why in scope.tree.unlisted.items()
        ]
        kept = self._without_those_deployed_by_others()
        for deployment in kept:
            source.extend(deployment.own)
        for path, commit in scope.tree.submodules.items():
            if is_within(path, scope.folder):
                unseen = Unseen(f"the submodule {path}", "a submodule is not read", commit)
                source.items.append(self._folder_item(path, [unseen]))
        deployed = {path for deployment in kept for path in deployment.entry.files} | set(self.used)
        candidates = {*scan.unlisted_files, *(path for entry in scan.entry_points for path in entry.files)}
        for path in sorted(candidates - deployed):
            with suppress(Unreadable):
                if b"apiVersion" in (contents := scope.tree.read(path)):
                    source.undeployed[self._relative(path)] = contents
        return source

    def _without_those_deployed_by_others(self) -> list[_Deployment]:
        """The order of the waves is a guess, so an entry point may turn out to be part of a later one."""
        users: dict[str, list[_Deployment]] = defaultdict(list)
        for deployment in self._deployments:
            for path in deployment.used:
                users[path].append(deployment)
        kept = dict.fromkeys(self._deployments)
        for deployment in self._deployments:
            others = [
                [user for user in users[path] if user is not deployment and user in kept]
                for path in deployment.entry.files
            ]
            if all(others):
                del kept[deployment]
        return list(kept)
