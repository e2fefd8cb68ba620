"""Reads files, folders, standard input and commits. What cannot be read is listed, never passed over."""

import gc
import os
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

from deletionguard.audit.documents import read_limited
from deletionguard.audit.objects import Unchecked
from deletionguard.audit.render import kustomize
from deletionguard.audit.render.entry_points import RepositoryScan
from deletionguard.audit.render.git import Checkout, GitError
from deletionguard.audit.render.reach import PartialRender, also_needed
from deletionguard.audit.render.rendering import RenderScope
from deletionguard.audit.render.repository import RepositoryWalk
from deletionguard.audit.render.tools import RenderTools
from deletionguard.audit.render.tree import RepositoryTree, read_file
from deletionguard.audit.source import ManifestSource

STDIN = "-"


class Side:
    """Is a folder or a file that can be rendered more than once."""

    def __init__(self, scope: RenderScope, file: str | None = None) -> None:
        self.scope = scope
        self._content = RepositoryScan(scope) if file is None else _named_file(file)

    def walk(
        self, reach: PartialRender | None = None, old: RepositoryWalk | None = None
    ) -> tuple[RepositoryWalk, ManifestSource]:
        """Renders it. `old` is the walk of a plan's other side."""
        walk, content = RepositoryWalk(self.scope, reach), self._content
        if isinstance(content, ManifestSource):
            return walk, walk.of_items(content)
        source = walk.of_tree(content)
        if old and (dropped := walk.dropped_since(old)):
            if reach:
                reach.skipped.clear()
            source = RepositoryWalk(self.scope, reach, dropped).of_tree(content)
        return walk, replace(source, named=self.scope.named)


class Change:
    def __init__(self, old: Side, new: Side, messages: str | None = None) -> None:
        self._old, self._new = old, new
        self.messages = messages or ""  # Of the commits since the base.
        self.is_checkout = messages is not None
        self.folder = new.scope.folder if self.is_checkout else ""
        self.skipped = 0  # How many renders the last call left out.

    def render(
        self, reaches: Sequence[PartialRender | None] = (None, None)
    ) -> tuple[ManifestSource, ManifestSource]:
        self.skipped = 0
        walk, before = self._old.walk(reaches[0])
        return before, self._new.walk(reaches[1], walk)[1]

    def render_reached(self) -> tuple[ManifestSource, ManifestSource]:
        """Renders what the change reaches, and what that needs."""
        wanted: set[str] = set()
        while True:
            old, new = PartialRender(wanted), PartialRender(wanted)
            before, after = self.render((old, new))
            if not (more := also_needed(old, new, before.items, after.items)):
                self.skipped = len(new.skipped)
                return before, after
            wanted |= more

    def is_empty(self) -> bool:
        return self._old.scope.tree.has_same_files(self._new.scope.tree)


class ManifestReader:
    def __init__(self, namespace: str | None = None, *, fetch: bool = False) -> None:
        self._scope = RenderScope(RepositoryTree(), RenderTools(fetch=fetch), "", namespace)

    def read(self, paths: Sequence[str]) -> ManifestSource:
        distinct = {path if path == STDIN else os.path.realpath(path): path for path in paths}
        folders = {real: path for real, path in distinct.items() if path != STDIN and os.path.isdir(real)}
        source, loose = ManifestSource(), ManifestSource()
        for path in folders.values():
            _, found = self._side(path).walk()
            for item in found.items if len(folders) > 1 else ():
                item.entry_point = os.path.join(path, item.entry_point)
            source.extend(found)
        already_read = {os.path.realpath(item.file) for item in source.items}
        for real, path in distinct.items():
            if real not in folders and real not in already_read:
                loose.extend(_named_file(path))
        source.extend(RepositoryWalk(self._scope).of_items(loose))
        return source

    def between(self, old: str, new: str) -> Change:
        return Change(self._side(old), self._side(new))

    @contextmanager
    def since(self, base: str, folder: str | None) -> Iterator[Change]:
        """Gives the change of the folder since this branch left `base`. Raises GitError."""
        checkout = Checkout(Path(folder) if folder and os.path.isdir(folder) else Path.cwd())
        folder = folder or str(checkout.root)
        if not Path(folder).resolve().is_relative_to(checkout.root):
            raise GitError(f"{folder} is not in this checkout")
        inside, commit = _below(checkout.root, folder), checkout.merge_base(base)
        with checkout.trees(commit) as trees:
            if not any(tree.is_folder(inside) for tree in trees):
                raise GitError(f"there is no folder {folder}, neither now nor in {base}")
            old, new = (Side(replace(self._scope, tree=tree, folder=inside)) for tree in trees)
            yield Change(old, new, checkout.messages_since(commit))

    def _side(self, path: str) -> Side:
        """Reads nothing outside a folder's checkout; if it is in none, nothing outside the folder."""
        if path == STDIN or not os.path.isdir(path):
            return Side(self._scope, path)
        try:
            checkout = Checkout(Path(path))
            root, tree = checkout.root, checkout.working_tree()
        except GitError:
            root, tree = Path(path).resolve(), RepositoryTree()
        inside = _below(root, path)
        tree.add_folder_from_disk(root, inside)  # Also what Git ignores, as it often does rendered output.
        return Side(replace(self._scope, tree=tree, folder=inside, named=os.path.normpath(path)))


def _below(root: Path, path: str) -> str:
    relative = os.path.relpath(os.path.realpath(path), root)
    return "" if relative == "." else relative


def _named_file(path: str) -> ManifestSource:
    source = ManifestSource(named="standard input" if path == STDIN else path)
    source.add_file(
        source.named, lambda: read_limited(sys.stdin.buffer) if path == STDIN else read_file(path)
    )
    if source.skipped:
        why = "holds no Kubernetes manifests: nothing in it has an apiVersion, a kind and a name"
        if Path(path).name in (*kustomize.FILE_NAMES, "Chart.yaml"):
            why = "one file of a kustomization or a chart cannot be rendered; give its folder instead"
        source.unchecked.append(Unchecked(source.skipped.pop(), why, source.named))
    source.unchecked = [found._replace(is_wrong_input=not source.items) for found in source.unchecked]
    return source


@contextmanager
def uncollected() -> Iterator[None]:
    """Pauses the garbage collector. Manifests have no cycles, and the search takes a quarter of the time."""
    gc.disable()
    try:
        yield
    finally:
        gc.enable()
