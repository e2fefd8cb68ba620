"""Reads files, folders, standard input and commits. What cannot be read is listed, never passed over."""

import gc
import os
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import NamedTuple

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


class Side(NamedTuple):
    """Is a folder or a file, read once and ready to be rendered."""

    scope: RenderScope
    content: RepositoryScan | ManifestSource


@dataclass
class Change:
    old: Side
    new: Side
    folder: str = ""  # Within the checkout.
    messages: str = ""  # Of the commits since the base.

    def render(self, *parts: PartialRender) -> tuple[ManifestSource, ManifestSource]:
        old, new = RepositoryWalk(self.old.scope, *parts[:1]), RepositoryWalk(self.new.scope, *parts[1:])
        before, after = old.run(self.old.content), new.run(self.new.content)
        if dropped := new.dropped_since(old):
            after = RepositoryWalk(self.new.scope, *parts[1:]).run(self.new.content, dropped)
        return before, after

    def render_reached(self) -> tuple[ManifestSource, ManifestSource, int]:
        """Renders what the change reaches and what that needs, and counts the renders that it skips."""
        wanted: set[str] = set()
        while True:
            old, new = PartialRender(wanted), PartialRender(wanted)
            before, after = self.render(old, new)
            if not (more := also_needed(old, new, before.items, after.items)):
                return before, after, len(new.skipped)
            wanted |= more


class ManifestReader:
    def __init__(self, namespace: str | None = None, *, fetch: bool = False) -> None:
        self._scope = RenderScope(RepositoryTree(), RenderTools(fetch=fetch), "", namespace)

    def read(self, paths: Sequence[str]) -> ManifestSource:
        distinct = {path if path == STDIN else os.path.realpath(path): path for path in paths}
        folders = {real: path for real, path in distinct.items() if path != STDIN and os.path.isdir(real)}
        source, loose = ManifestSource(), ManifestSource()
        for path in folders.values():
            scope, scan = self.side(path)
            found = RepositoryWalk(scope).run(scan)
            for item in found.items if len(folders) > 1 else ():
                item.entry_point = os.path.join(path, item.entry_point)
            source.extend(found)
        already_read = {os.path.realpath(item.file) for item in source.items}
        for real, path in distinct.items():
            if real not in folders and real not in already_read:
                loose.extend(_named_file(path))
        source.extend(RepositoryWalk(self._scope).run(loose))
        return source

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
            scopes = (replace(self._scope, tree=tree, folder=inside) for tree in trees)
            old, new = (Side(scope, RepositoryScan(scope)) for scope in scopes)
            yield Change(old, new, inside, checkout.messages_since(commit))

    def side(self, path: str) -> Side:
        """Reads nothing outside a folder's checkout; if it is in none, nothing outside the folder."""
        if path == STDIN or not os.path.isdir(path):
            return Side(self._scope, _named_file(path))
        try:
            checkout = Checkout(Path(path))
            root, tree = checkout.root, checkout.working_tree()
        except GitError:
            root, tree = Path(path).resolve(), RepositoryTree()
        inside = _below(root, path)
        tree.add_folder_from_disk(root, inside)  # Also what Git ignores, as it often does rendered output.
        scope = replace(self._scope, tree=tree, folder=inside, named=os.path.normpath(path))
        return Side(scope, RepositoryScan(scope))


def _below(root: Path, path: str) -> str:
    relative = os.path.relpath(os.path.realpath(path), root)
    return "" if relative == "." else relative


def _named_file(path: str) -> ManifestSource:
    source = ManifestSource(named="standard input" if path == STDIN else path)
    read = partial(read_limited, sys.stdin.buffer) if path == STDIN else partial(read_file, path)
    source.add_file(source.named, read)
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
