import os

import pytest

from deletionguard.sandbox import binaries
from tests.audit.helpers import as_json, dump, write
from tests.audit.repositories import GitRepository
from tests.audit.servers import served


@pytest.fixture(autouse=True)
def _pinned_tools(monkeypatch, pytestconfig):
    """Rendering uses the sandbox's kubectl and Helm, whatever the machine has."""
    programs = binaries.programs(pytestconfig.getoption("kubernetes"))
    folders = [str(programs[name].parent) for name in ("kubectl", "helm")]
    monkeypatch.setenv("PATH", os.pathsep.join([*folders, os.environ["PATH"]]))


@pytest.fixture(autouse=True)
def render_cache(monkeypatch, tmp_path_factory):
    """Keeps what the tests render out of the user's cache. The tests of one run share it."""
    folder = tmp_path_factory.getbasetemp() / "rendered"
    monkeypatch.setattr("deletionguard.audit.render.cache.folder", lambda: folder)


@pytest.fixture
def plan(tmp_path):
    def plan(old, new, *flags):
        write(tmp_path, {"old.yaml": dump(*old), "new.yaml": dump(*new)})
        return as_json("plan", tmp_path / "old.yaml", tmp_path / "new.yaml", *flags)

    return plan


@pytest.fixture
def git(tmp_path):
    return GitRepository(tmp_path / "repository")


@pytest.fixture
def server(tmp_path):
    with served(tmp_path / "served") as running:
        yield running
