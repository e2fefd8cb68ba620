"""Runs the user's kustomize, kubectl and helm on copies of files, with none of the user's environment."""

import hashlib
import os
import shutil
import subprocess
import tempfile
from collections.abc import Mapping, Sequence
from functools import partial
from pathlib import Path

from deletionguard.audit.documents import Unreadable
from deletionguard.audit.render.cache import RenderCache
from deletionguard.audit.render.tree import read_file

TIMEOUT_SECONDS = 120
_MAX_MESSAGE = 400
_FOR_FETCHING = ("HTTPS_PROXY", "HTTP_PROXY", "NO_PROXY", "SSL_CERT_FILE", "SSL_CERT_DIR")
StagedFiles = Mapping[str, bytes]


class RenderFailure(Exception):
    pass


class RenderTools:
    """Remembers each result by the content that went in, so that nothing is rendered twice."""

    def __init__(self, *, fetch: bool = False) -> None:
        self.may_fetch = fetch
        self._results: dict[str, bytes | RenderFailure] = {}
        self._stored = RenderCache()

    def kustomize(self, folder: str, files: StagedFiles) -> bytes:
        """Builds with its defaults: no plugins, and no file from outside a kustomization's own folder."""
        command = ["kustomize", "build"] if shutil.which("kustomize") else ["kubectl", "kustomize"]
        return self._run([*command, f"./{folder}"], files)

    def helm_template(self, arguments: Sequence[str], files: StagedFiles) -> bytes:
        # A values schema can refer to any URL or file, and Helm would load it.
        return self._run(["helm", "template", "--skip-schema-validation", *arguments], files)

    def helm_pull(self, repository: str, chart: str, version: str) -> bytes:
        """Downloads the chart's archive."""
        if repository.startswith(("https://", "http://")):
            where = [f"--repo={repository}", "--", chart]
        else:
            where = ["--", f"oci://{repository.removeprefix('oci://').rstrip('/')}/{chart}"]
        return self._run(["helm", "pull", f"--version={version}", *where], {})

    def _run(self, command: list[str], files: StagedFiles) -> bytes:
        if not (program := shutil.which(command[0])):
            missing = "helm is not" if command[0] == "helm" else "neither kustomize nor kubectl is"
            raise RenderFailure(f"{missing} on the PATH")
        status = os.stat(program)
        key = digest((program, status.st_size, status.st_mtime_ns, command), files)
        if key not in self._results:
            self._results.setdefault(key, self._result(key, [program, *command[1:]], files))
        if isinstance(result := self._results[key], RenderFailure):
            raise RenderFailure(*result.args)
        return result

    def _result(self, key: str, command: list[str], files: StagedFiles) -> bytes | RenderFailure:
        """Keeps no download for later runs, since a version can name other content tomorrow."""
        run = partial(_run_in_scratch_folder, command, files)
        try:
            return run(fetching=True) if command[1] == "pull" else self._stored.get(key, run)
        except RenderFailure as failure:
            return failure
        except (OSError, ValueError, Unreadable) as error:
            return RenderFailure(f"{Path(command[0]).name} could not be run: {error}")


class DryTools(RenderTools):
    """Runs nothing, and writes down what the real tools would be given."""

    def __init__(self, *, fetch: bool) -> None:
        self.may_fetch = fetch
        self.runs: list[tuple[list[str], StagedFiles]] = []

    def _run(self, command: list[str], files: StagedFiles) -> bytes:
        self.runs.append((command, files))
        return b"\n"


def digest(settings: object, files: StagedFiles) -> str:
    hashed = hashlib.sha256(ascii(settings).encode())
    for path in sorted(files):
        hashed.update(f"{path!a} {len(files[path])} ".encode() + files[path])
    return hashed.hexdigest()


def _run_in_scratch_folder(command: list[str], files: StagedFiles, fetching: bool = False) -> bytes:
    tool = Path(command[0]).name
    with tempfile.TemporaryDirectory(prefix="deletionguard-") as scratch:
        home = Path(scratch).resolve()
        work = home / "work"
        _write(work, files)
        # No PATH, so no git; an empty HOME, so no plugins, credentials or kubeconfig.
        environment = {"HOME": str(home), "TMPDIR": str(home), "PATH": ""}
        if fetching:
            environment |= {name: os.environ[name] for name in os.environ if name.upper() in _FOR_FETCHING}
        with (home / "output").open("wb") as output:
            try:
                done = subprocess.run(
                    [os.path.abspath(command[0]), *command[1:]],
                    cwd=work,
                    env=environment,
                    stdin=subprocess.DEVNULL,
                    stdout=output,
                    stderr=subprocess.PIPE,
                    timeout=TIMEOUT_SECONDS,
                    check=False,
                )
            except subprocess.TimeoutExpired:
                raise RenderFailure(f"{tool} did not finish in {TIMEOUT_SECONDS} seconds") from None
        if done.returncode:
            raise RenderFailure(f"{tool} failed: {_message(done.stderr, work)}")
        return read_file(next(work.glob("*.tgz"), work / "chart.tgz") if fetching else home / "output")


def _write(folder: Path, files: StagedFiles) -> None:
    folder.mkdir()
    for name, contents in files.items():
        if name.startswith("/") or ".." in name.split("/"):
            raise RenderFailure(f"{name} is not a path inside the repository")
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(contents)


def _message(stderr: bytes, work: Path) -> str:
    lines = stderr.decode(errors="replace").replace(f"{work}/", "").splitlines()
    useful = (line for line in lines if not line.startswith(("# Warning", "Use --debug")))
    message = " ".join(" ".join(useful).split())
    return message if len(message) <= _MAX_MESSAGE else f"...{message[-_MAX_MESSAGE:]}"
