"""An earlier release, taken from Git and installed in a sandbox, and the documented upgrade from it."""

import io
import re
import shlex
import subprocess
import sys
import tarfile
import tomllib
from pathlib import Path

import pytest

from deletionguard.sandbox.cluster import NAMESPACE

ROOT = Path(__file__).parents[2]
REPOSITORY = "sandbox.invalid/deletionguard"


def extract(commit, directory):
    command = ["git", "archive", commit, "operator", "charts", "pyproject.toml"]
    archive = subprocess.run(command, cwd=ROOT, capture_output=True)
    if archive.returncode:
        pytest.fail(
            f"The upgrade test runs commit {commit}, which this checkout lacks. In a shallow clone, "
            f"run `git fetch --unshallow`. Git said: {archive.stderr.decode().strip()}",
            pytrace=False,
        )
    with tarfile.open(fileobj=io.BytesIO(archive.stdout)) as files:
        files.extraction_filter = getattr(tarfile, "data_filter", None)  # Python has it from 3.11.4.
        files.extractall(directory)
    return directory


def load_image(cluster, commit, tree):
    """Makes the image with that tag run the programs of that tree, on this environment's libraries."""
    programs = cluster.image_programs(f"{REPOSITORY}:{commit}")
    programs.mkdir(parents=True)
    source = str(tree / "operator")
    scripts = tomllib.loads((tree / "pyproject.toml").read_text())["project"]["scripts"]
    for name, entry_point in scripts.items():
        module, function = entry_point.split(":")
        code = f"import {module} as it; assert it.__file__.startswith({source!r}); it.{function}()"
        command = shlex.join(["env", f"PYTHONPATH={source}", sys.executable, "-c", code])
        (programs / name).write_text(f'#!/bin/sh\nexec {command} "$@"\n')
        (programs / name).chmod(0o755)


def install(cluster, commit, tree):
    load_image(cluster, commit, tree)
    helm, charts = cluster.kube.helm, tree / "charts"
    helm(
        "install", "deletionguard-crds", charts / "deletionguard-crds", "-n", NAMESPACE, "--create-namespace"
    )
    values = f"image.repository={REPOSITORY},image.tag={commit},replicas=1"
    helm("install", "deletionguard", charts / "deletionguard", "-n", NAMESPACE, "--set", values)
    cluster.await_operator(1)


def _commands(page, heading):
    """The commands that a page gives under that heading."""
    section = (ROOT / page).read_text().partition(heading)[2].partition("\n#")[0]
    assert section, f"{page} has no heading {heading}"
    return re.findall(r"```sh\n(.*?)```", section, re.DOTALL)


def upgrade(cluster, commit):
    """Does what the changelog and the manual say."""
    steps = [
        *_commands("CHANGELOG.md", f"### Upgrading from `{commit}`"),
        _commands("docs/install.md", "## Upgrading")[0],
    ]
    environment = {**cluster.environment(), "TAG": "new"}
    done = subprocess.run(
        ["sh", "-ec", "".join(steps)], cwd=ROOT, env=environment, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr
    cluster.await_operator(1)
    [pod] = cluster.operator_pods()
    assert pod["spec"]["containers"][0]["image"].endswith(":new")
