"""Finds the places in a repository from which something may be deployed, if nothing else refers to them."""

import posixpath
import re
from contextlib import suppress
from dataclasses import dataclass, field
from enum import IntEnum

from deletionguard.audit.documents import Unreadable
from deletionguard.audit.objects import Unchecked, text, words
from deletionguard.audit.render import charts, kustomize
from deletionguard.audit.render.rendering import Rendering, RenderScope
from deletionguard.audit.render.tools import RenderFailure
from deletionguard.audit.render.tree import is_within
from deletionguard.audit.source import unreadable

_EXTENSIONS = (".yaml", ".yml", ".json")
_GITOPS_APP = re.compile(rb"apiVersion\W+(argoproj\.io|(kustomize|helm)\.toolkit\.fluxcd\.io)/")
_ROOT_APP = re.compile(rb"apiVersion\W+(argoproj\.io|kustomize\.toolkit\.fluxcd\.io)/")
_PATH = re.compile(rb"\bpath\"?: *[\"']?([-\w./]+)")


class EntryKind(IntEnum):
    """Lists the kinds in the order in which they can use one another's files."""

    KUSTOMIZATION = 1
    CHART = 2
    FILES = 3


@dataclass(eq=False)
class EntryPoint:
    kind: EntryKind
    folder: str
    files: list[str]  # A kustomization or a chart has only the one that makes it so.
    has_gitops_apps: bool = False
    paths: set[str] = field(default_factory=set)  # Where those seem to point. Only for ordering.


class RepositoryScan:
    def __init__(self, scope: RenderScope) -> None:
        self._scope, self._tree = scope, scope.tree
        self._visited: set[str] = set()
        self._bases: set[str] = set()
        self.entry_points: list[EntryPoint] = []
        self.unchecked: list[Unchecked] = []
        self.other_files: list[str] = []  # Not YAML or JSON.
        self.unlisted_files: list[str] = []  # Beside a kustomization: deployed only if something lists them.
        self._scan(scope.folder)
        listed = self._bases - {scope.folder}
        bases = [it for it in self.entry_points if it.kind == EntryKind.KUSTOMIZATION and it.folder in listed]
        self.unlisted_files += [entry.files[0] for entry in bases]
        self.entry_points = [entry for entry in self.entry_points if entry not in bases]

    def _scan(self, folder: str) -> None:
        if folder in self._visited:
            return
        self._visited.add(folder)
        if charts.is_chart(self._tree, folder):
            self._add_chart(folder)
            return
        files = []
        for name in self._tree.names_in(folder):
            path = self._resolved(folder, name)
            if path is None:
                continue
            if self._tree.is_folder(path) and not name.startswith("."):
                self._scan(path)
            elif name.lower().endswith(_EXTENSIONS) and self._tree.is_file(path):
                files += [] if name in kustomize.FILE_NAMES else [path]
            elif name not in kustomize.FILE_NAMES:
                self.other_files.append(path)
        if name_of_kustomization := kustomize.file_in(self._tree, folder):
            self._add_kustomization(folder, name_of_kustomization)
            self.unlisted_files += files
            # It may be what deploys this folder, which a HelmRelease cannot be.
            files = [path for path in files if _ROOT_APP.search(self._contents(path))]
        if files:
            self._add(EntryPoint(EntryKind.FILES, folder, files))

    def _resolved(self, folder: str, name: str) -> str | None:
        try:
            path = self._tree.resolve(folder, name)
            if self._tree.exists(path):
                return path
            raise Unreadable("cannot be opened; is it a broken link?")
        except Unreadable as error:
            self.unchecked.append(unreadable(self._scope.shown(posixpath.join(folder, name)), error))
            return None

    def _add_chart(self, folder: str) -> None:
        with suppress(RenderFailure):
            if text(Rendering(self._scope).read_mapping(folder, "Chart.yaml"), "type") == "library":
                return
        self._add(EntryPoint(EntryKind.CHART, folder, [posixpath.join(folder, "Chart.yaml")]))

    def _add_kustomization(self, folder: str, name: str) -> None:
        with suppress(RenderFailure, Unreadable):  # Rendering reports it.
            kustomization = kustomize.read(Rendering(self._scope), folder)
            if text(kustomization, "kind") == "Component":
                self._bases.add(folder)
            references = (path for name in kustomize.FOLDER_FIELDS for path in words(kustomization, name))
            self._bases |= {self._tree.resolve(folder, path) for path in references} - {folder}
        self._add(EntryPoint(EntryKind.KUSTOMIZATION, folder, [posixpath.join(folder, name)]))

    def _add(self, entry: EntryPoint) -> None:
        below = (posixpath.join(entry.folder, name) for name in self._tree.files_under(entry.folder))
        for path in entry.files if entry.kind == EntryKind.FILES else below:
            contents = self._contents(path) if path.endswith(_EXTENSIONS) else b""
            if _GITOPS_APP.search(contents):
                entry.has_gitops_apps = True
                written = (posixpath.normpath(found.decode()) for found in _PATH.findall(contents))
                entry.paths |= {posixpath.join(self._scope.folder, path) for path in written if path != "."}
        self.entry_points.append(entry)

    def _contents(self, path: str) -> bytes:
        try:
            return self._tree.read(self._tree.resolve(path))
        except Unreadable:
            return b""


def in_waves(entry_points: list[EntryPoint]) -> list[list[EntryPoint]]:
    """Puts first those that may deploy others, so that the others are rendered once, and as deployed."""
    deploying = [entry for entry in entry_points if entry.has_gitops_apps]
    targets = {
        it: {to for to in deploying for path in it.paths if is_within(to.folder, path)} for it in deploying
    }
    waves: dict[tuple[int, ...], list[EntryPoint]] = {}
    for entry in entry_points:
        own = targets.get(entry, set())
        # Of two that point at each other, the root is the one that points at more.
        above = (it for it in deploying if it is not entry and entry in targets[it])
        is_target = any(it not in own or len(targets[it]) >= len(own) for it in above)
        depth = entry.folder.count("/") + 1 if is_target else 0
        waves.setdefault((not entry.has_gitops_apps, depth, entry.kind), []).append(entry)
    return [waves[rank] for rank in sorted(waves)]
