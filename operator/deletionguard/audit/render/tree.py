"""Holds the files of a repository. Every read goes through here, and none leaves it, by `..` or by a link."""

import os
import posixpath
import stat
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import partial
from pathlib import Path

from deletionguard.audit.documents import Unreadable, read_limited

MAX_FOLDER_DEPTH = 100
_MAX_LINKS = 40
_OUTSIDE = "it leads out of the repository, so it was not read"


class RepositoryTree:
    """Paths are relative to the root, which is the empty path."""

    def __init__(self, remote_urls: tuple[str, ...] = ()) -> None:
        self.remote_urls = remote_urls
        self.submodules: dict[str, str] = {}  # The commit of each.
        self.unlisted: dict[str, str] = {}  # Folders that could not be listed, and why.
        self._files: dict[str, Callable[[], bytes]] = {}
        self._links: dict[str, str] = {}
        self._folders: dict[str, set[str]] = defaultdict(set, {"": set()})

    def add_file(self, path: str, read: Callable[[], bytes]) -> None:
        self._files[path] = read
        self._add_to_parents(path)

    def add_link(self, path: str, target: str) -> None:
        self._links[path] = target
        self._add_to_parents(path)

    def _add_to_parents(self, path: str) -> None:
        while path:
            path, name = posixpath.split(path)
            if name in self._folders[path]:
                return
            self._folders[path].add(name)

    def add_from_disk(self, root: Path, path: str) -> None:
        """Adds a file or a link. Anything else, such as a pipe, is left out."""
        try:
            mode = os.lstat(root / path).st_mode
        except (FileNotFoundError, NotADirectoryError):
            return
        if stat.S_ISREG(mode):
            self.add_file(path, partial(read_file, root / path))
        elif stat.S_ISLNK(mode):
            target = os.readlink(root / path)
            if os.path.isabs(target):
                target = os.path.relpath(target, (root / path).parent)
            self.add_link(path, target)

    def add_folder_from_disk(self, root: Path, folder: str) -> None:
        self._folders.setdefault(folder, set())
        try:
            if folder.count("/") > MAX_FOLDER_DEPTH:
                raise OSError(f"more than {MAX_FOLDER_DEPTH} folders deep")
            entries = [entry for entry in os.scandir(root / folder) if entry.name != ".git"]
        except OSError as error:
            self.unlisted[folder] = error.strerror or str(error)
            return
        for entry in entries:
            add = self.add_folder_from_disk if entry.is_dir(follow_symlinks=False) else self.add_from_disk
            add(root, posixpath.join(folder, entry.name))

    def resolve(self, folder: str, reference: str = "") -> str:
        """Gives the path without `..` and links, whether or not it exists. Raises Unreadable."""
        pending = posixpath.join(folder, reference).split("/")[::-1]
        if reference.startswith("/"):
            raise Unreadable(_OUTSIDE)
        resolved: list[str] = []
        links_followed = 0
        while pending:
            name = pending.pop()
            if name == "..":
                if not resolved:
                    raise Unreadable(_OUTSIDE)
                resolved.pop()
            elif (target := self._links.get("/".join([*resolved, name]))) is not None:
                links_followed += 1
                if target.startswith("/"):
                    raise Unreadable(_OUTSIDE)
                if links_followed > _MAX_LINKS:
                    raise Unreadable("its links form a loop")
                pending += target.split("/")[::-1]
            elif name not in ("", "."):
                resolved.append(name)
        return "/".join(resolved)

    def is_file(self, path: str) -> bool:
        return path in self._files

    def exists(self, path: str) -> bool:
        return path in self._files or path in self._folders

    def is_folder(self, path: str) -> bool:
        return path in self._folders

    def names_in(self, folder: str) -> list[str]:
        return sorted(self._folders.get(folder, ()))

    def read(self, path: str) -> bytes:
        """Takes a resolved path. Raises Unreadable."""
        if path not in self._files:
            raise Unreadable("there is no such file")
        return self._files[path]()

    def files_under(self, folder: str) -> Iterator[str]:
        """Yields files and links, relative to the folder. A link to a folder is followed once."""
        pending, followed = [(folder, "")], set()
        while pending:
            real_folder, prefix = pending.pop()
            for name in self.names_in(real_folder):
                path = posixpath.join(real_folder, name)
                real = path
                with suppress(Unreadable):  # Whoever reads it gets the error.
                    real = self.resolve(path) if path in self._links else path
                if not self.is_folder(real):
                    yield prefix + name
                elif path not in followed:
                    followed.update([path] if path in self._links else [])
                    pending.append((real, f"{prefix}{name}/"))


def read_file(path: str | Path) -> bytes:
    try:
        with open(path, "rb") as stream:
            return read_limited(stream)
    except OSError as error:
        raise Unreadable(error.strerror or str(error)) from None


def is_within(path: str, folder: str) -> bool:
    return not folder or path == folder or path.startswith(f"{folder}/")
