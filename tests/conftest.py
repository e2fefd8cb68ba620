"""Fixtures and options. A sandbox starts only for a test that asks for one; each xdist worker has its own."""

import functools
import os
import signal
from pathlib import Path

import pytest
from hypothesis import settings

from deletionguard.sandbox.binaries import DEFAULT_RELEASE, RELEASES
from deletionguard.sandbox.layout import tail
from tests.support import Cluster, Kube
from tests.support.cluster import started

settings.register_profile("seeded", derandomize=True, deadline=None)
settings.load_profile("seeded")


def pytest_addoption(parser):
    parser.addoption(
        "--csi-bin",
        type=Path,
        default=os.environ.get("DELETIONGUARD_CSI_BIN") or None,
        help="run upstream's CSI programs from this directory in place of the storage stand-in",
    )
    parser.addoption(
        "--kubernetes",
        choices=list(RELEASES),
        default=os.environ.get("DELETIONGUARD_KUBERNETES") or DEFAULT_RELEASE,
        help="the control plane's version",
    )


def pytest_configure(config):
    # A shell that starts the tests in the background has them, and what they start, ignore Ctrl-C.
    signal.signal(signal.SIGINT, signal.default_int_handler)
    config.addinivalue_line("markers", "standin: needs a fault that only the storage stand-in can have")


def pytest_runtest_setup(item):
    if item.get_closest_marker("standin") and _csi_bin(item.config):
        pytest.skip("upstream's hostpath driver cannot be made to have this fault")


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item):
    report = yield
    clusters = {each for each in getattr(item, "funcargs", {}).values() if isinstance(each, Cluster)}
    for cluster in clusters if report.failed else ():
        report.sections.append(("operator log", cluster.operator_log(40)))
        report.sections.append(("stand-ins' log", tail(cluster.logs / "sandbox.log", 10)))
    return report


def _reused():
    directory = os.environ.get("DELETIONGUARD_SANDBOX")
    return Cluster(Path(directory)) if directory else None


def _csi_bin(config):
    reused = _reused()
    return reused.config.csi_bin if reused and reused.is_running() else config.getoption("csi_bin")


@pytest.fixture(scope="session")
def new_sandbox(pytestconfig):
    """`with new_sandbox(replicas=2) as cluster:` gives a test a cluster of its own, without the product."""
    options = {name: pytestconfig.getoption(name) for name in ("kubernetes", "csi_bin")}
    return functools.partial(started, **options)


@pytest.fixture(scope="session")
def sandbox(new_sandbox):
    """The product, installed from its chart. DELETIONGUARD_SANDBOX names a running sandbox to use instead."""
    if reused := _reused():
        if not reused.is_running():
            pytest.exit(f"DELETIONGUARD_SANDBOX: no sandbox is running in {reused.directory}")
        with reused:
            yield reused
        return
    with new_sandbox() as cluster:
        cluster.install()
        yield cluster


@pytest.fixture(scope="module")
def bare_sandbox(new_sandbox):
    """A cluster without the product, shared by one module's tests. Its admin is `bare_sandbox.kube`."""
    with new_sandbox() as cluster:
        yield cluster


@pytest.fixture
def kube(sandbox) -> Kube:
    return sandbox.kube


@pytest.fixture
def ns(kube) -> str:
    """A new namespace. It is left behind: deleting it would set its guards to work during the next test."""
    return kube.namespace()
