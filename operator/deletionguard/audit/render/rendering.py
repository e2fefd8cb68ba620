"""Holds one attempt to render a folder or a GitOps application: its inputs, objects and blind spots."""

import posixpath
import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field, replace
from functools import lru_cache, partial
from typing import Any

from deletionguard.audit import documents
from deletionguard.audit.documents import Unreadable
from deletionguard.audit.objects import Item, Key, Unchecked, Unseen, text
from deletionguard.audit.render.tools import RenderFailure, RenderTools
from deletionguard.audit.render.tree import RepositoryTree
from deletionguard.audit.source import ManifestSource, parse, unreadable


@dataclass(frozen=True)
class RenderScope:
    """Holds what stays the same while one side of a repository is rendered."""

    tree: RepositoryTree
    tools: RenderTools
    folder: str = ""  # The one that the user named.
    namespace: str | None = None  # For a chart that nothing deploys.
    named: str = ""  # That folder as the user wrote it. Empty if the tree is one side of a checkout.

    def shown(self, path: str) -> str:
        """Gives the path as the user would write it."""
        return posixpath.normpath(posixpath.join(self.named, self.relative(path))) if self.named else path

    def relative(self, path: str) -> str:
        """Gives the name that a path has on both sides of a plan, though they may be in different folders."""
        return posixpath.relpath(f"/{path}", f"/{self.folder}") if self.folder else path or "."

    def local_folder(self, url: str, path: str) -> str | None:
        """Finds a source's folder in this repository, or gives None if it is in another one.

        Forks and mirrors have other URLs, so a path that exists here is taken to mean this repository.
        """
        is_this_one = _repository_name(url) in map(_repository_name, self.tree.remote_urls)
        # A named folder may hold a copy of a whole repository, though it lies in a checkout.
        for base in (self.folder, "") if self.named else ("", self.folder):
            with suppress(Unreadable):
                folder = self.tree.resolve(base, path.lstrip("/"))
                says_nothing = folder == base and bool(url) and not is_this_one
                if self.tree.is_folder(folder) and self.tree.names_in(folder) and not says_nothing:
                    return folder
        return None


def without_minor(revision: str) -> str:
    """Keeps only the major number of a version, since a new minor one promises to break nothing."""
    return re.sub(r"(?<![.0-9])([0-9]+)\.[0-9]+\.[0-9]+(?![.0-9])", r"\1", revision)


def _repository_name(url: str) -> str:
    return "/".join(re.split("[/:]", url.lower().rstrip("/").removesuffix(".git"))[-2:])


@dataclass
class Rendering:
    scope: RenderScope
    known: dict[Key, Item] = field(default_factory=dict)  # What has been rendered for this cluster.
    items: list[Item] = field(default_factory=list)
    unseen: list[Unseen] = field(default_factory=list)
    inputs: dict[str, bytes] = field(default_factory=dict)
    built_folders: list[str] = field(default_factory=list)  # What is unread in these is not deployed.
    unreadable: list[Unchecked] = field(default_factory=list)  # Documents that were left out.

    @property
    def tree(self) -> RepositoryTree:
        return self.scope.tree

    def resolve(self, folder: str, reference: str) -> str:
        try:
            return self.tree.resolve(folder, reference)
        except Unreadable as error:
            raise RenderFailure(f"{reference} in {folder or '.'}: {error.reason}") from None

    def read(self, folder: str, reference: str = "") -> bytes:
        path = self.resolve(folder, reference)
        try:
            self.inputs[path] = self.tree.read(path)
        except Unreadable as error:
            raise RenderFailure(f"{path}: {error.reason}") from None
        return self.inputs[path]

    def read_mapping(self, folder: str, reference: str) -> dict[str, Any]:
        return mapping_in(self.read(folder, reference), posixpath.join(folder, reference))

    def objects_in(self, output: bytes, source: str) -> list[Item]:
        parsed = parse(output)
        self.unreadable += [unreadable(source, error)._replace(what=source) for error in parsed.errors]
        return [replace(item) for item in parsed.items]

    def add_file(self, path: str) -> None:
        source = ManifestSource(self.items, self.unreadable)
        source.add_file(self.scope.shown(path), partial(self.read, path))

    def fingerprint(self, settings: object, folder: str, *, only_unread: bool = False) -> list[Any]:
        """Gives the settings, with the files that were read and those that are in the folder."""
        files = dict(self.inputs)
        for name in self.tree.files_under(folder):
            with suppress(Unreadable):
                path = self.tree.resolve(folder, name)
                files[path] = self.tree.read(path)
        relevant = (it for it in files if not (it.endswith(".md") or (only_unread and it in self.inputs)))
        return [settings, {self.scope.relative(path): files[path] for path in relevant}]

    @contextmanager
    def attempt(self, folder: str, settings: object = None) -> Iterator[None]:
        """Turns a failure into a blind spot."""
        try:
            yield
        except RenderFailure as failure:
            what = f"the folder {self.scope.relative(folder)}"
            self.unseen.append(Unseen(what, str(failure), self.fingerprint(settings, folder), failed=True))

    def note_inexact(self, what: str, why: str, inputs: Any) -> None:
        """Notes a blind spot that hides no object, though the objects may not be exactly as rendered."""
        self.unseen.append(Unseen(what, why, inputs, hides_objects=False))

    def note_pinned(self, revision: str) -> None:
        why = "the source is pinned to a revision, and the files were read as they are here"
        self.note_inexact("the revision of its source", why, revision)


@lru_cache(4096)
def first_document(data: bytes, source: str) -> Any:
    """Reads the first document, if there is one. Callers share the result."""
    first = next(documents.read(data), None)
    if isinstance(first, Unreadable):
        raise RenderFailure(f"{source}:{first.line or 1}: {first.reason}")
    return first.value if first else None


def mapping_in(data: bytes | str, source: str) -> dict[str, Any]:
    first = first_document(data.encode(errors="replace") if isinstance(data, str) else data, source)
    if not isinstance(first, dict | None):
        hint = "; a no-break space stands where YAML needs a plain one" if ":\xa0" in text(first) else ""
        raise RenderFailure(f"{source} must hold a mapping{hint}")
    return first or {}
