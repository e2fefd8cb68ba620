"""Reads a checkout and its commits as trees. Git only lists and prints here: no hook or fetch runs."""

import os
import subprocess
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache, partial
from pathlib import Path
from typing import IO, Any

from deletionguard.audit.documents import Unreadable, check_size
from deletionguard.audit.render.tree import RepositoryTree

_LINK, _SUBMODULE = "120000", "160000"
_GIT = ("git", "-c", "core.fsmonitor=false")


class GitError(Exception):
    pass


class Checkout:
    def __init__(self, folder: Path) -> None:
        """Raises GitError if the folder is in none."""
        self.root = folder
        self.root = Path(self._git("rev-parse", "--show-toplevel").removesuffix("\n")).resolve()
        remotes = self._git("remote", "--verbose").splitlines()
        self._urls = tuple({line.split()[1] for line in remotes if len(line.split()) > 1})

    def _git(self, *arguments: str) -> str:
        try:
            done = subprocess.run([*_GIT, *arguments], cwd=self.root, capture_output=True, check=False)
        except OSError as error:
            raise GitError(f"git cannot be run: {error.strerror}") from None
        if done.returncode:
            raise GitError(os.fsdecode(done.stderr).strip().removeprefix("fatal: "))
        return os.fsdecode(done.stdout)

    def _listing(self, *arguments: str) -> Iterator[tuple[list[str], str]]:
        for entry in filter(None, self._git(*arguments, "-z").split("\0")):
            fields, _, path = entry.partition("\t")
            yield fields.split(), path

    def working_tree(self, read_blob: Callable[[str], bytes] | None = None) -> RepositoryTree:
        """Gives what `git add --all` would commit.

        With `read_blob`, a file that was not edited is read from Git. On disk it may have other line ends, or
        be absent from a sparse checkout.
        """
        tree = RepositoryTree(self._urls)
        on_disk = set(self._git("ls-files", "--modified", "--others", "--exclude-standard", "-z").split("\0"))
        for (mode, object_id, _), path in self._listing("ls-files", "--stage"):
            if mode == _SUBMODULE or (read_blob and path not in on_disk):
                _add_object(tree, path, mode, object_id, read_blob)
            else:
                on_disk.add(path)
        for path in on_disk:
            tree.add_from_disk(self.root, path)
        return tree

    def messages_since(self, commit: str) -> str:
        return self._git("log", "--no-show-signature", "--format=%B", f"{commit}..HEAD", "--")

    def merge_base(self, ref: str) -> str:
        """Finds where this branch left `ref`. The branch does not delete what `ref` has gained since."""
        try:
            commit = self._git("rev-parse", "--verify", "--end-of-options", f"{ref}^{{commit}}").strip()
        except GitError:
            raise GitError(f"this checkout has no commit {ref!r}; check the name, or fetch it") from None
        try:
            return self._git("merge-base", commit, "HEAD").strip()
        except GitError:
            advice = "if the clone is shallow, run `git fetch --unshallow`"
            raise GitError(f"{ref!r} and HEAD have no commit in common; {advice}") from None

    @contextmanager
    def trees(self, commit: str) -> Iterator[tuple[RepositoryTree, RepositoryTree]]:
        """Gives the commit's tree and the working tree."""
        command = [*_GIT, "cat-file", "--batch"]
        pipe = subprocess.PIPE
        with subprocess.Popen(command, cwd=self.root, stdin=pipe, stdout=pipe) as process:
            assert process.stdin
            assert process.stdout
            read = cache(partial(_read_blob, process.stdin, process.stdout, threading.Lock()))
            tree = RepositoryTree(self._urls)
            for (mode, _, object_id), path in self._listing("ls-tree", "-r", commit):
                _add_object(tree, path, mode, object_id, read)
            yield tree, self.working_tree(read)


def _add_object(tree: RepositoryTree, path: str, mode: str, object_id: str, read: Any) -> None:
    if mode == _SUBMODULE:
        tree.submodules[path] = object_id
    elif mode == _LINK:
        tree.add_link(path, os.fsdecode(read(object_id)))
    else:
        tree.add_file(path, partial(read, object_id))


def _read_blob(requests: IO[bytes], answers: IO[bytes], lock: threading.Lock, object_id: str) -> bytes:
    with lock:
        requests.write(f"{object_id}\n".encode())
        requests.flush()
        size = answers.readline().split()[-1:]
        if not size or not size[0].isdigit():
            raise Unreadable("this clone does not have its contents")
        contents = answers.read(int(size[0]) + 1)[:-1]
    check_size(len(contents))
    return contents
