import pytest

from tests.secrets import steps


@pytest.fixture(scope="module")
def nothing_leaks(sandbox):
    """After a module's tests, none of their values is anywhere but in Secrets."""
    yield
    assert not steps.leaks(sandbox)
