import os

import pytest

from tests.faults.rig import Rig


def pytest_configure(config):
    config.addinivalue_line("markers", "long: run by `make faults` or `make soak` only")


def pytest_runtest_setup(item):
    if item.get_closest_marker("long") and not os.environ.get("DELETIONGUARD_LONG"):
        pytest.skip("it takes minutes: see `make faults` and `make soak`")


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item):
    report = yield
    if report.failed and (rig := getattr(item, "funcargs", {}).get("rig")):
        report.sections.append(("operators' logs", rig.logs()))
    return report


@pytest.fixture(scope="package")
def rig(new_sandbox, forker):
    """A cluster of its own, so that whatever storage is left in it is a leak."""
    with new_sandbox() as cluster:
        cluster.install()
        cluster.stop_operator()
        yield Rig(cluster, forker)
