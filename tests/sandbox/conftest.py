import pytest


@pytest.fixture(scope="package")
def sandbox(new_sandbox):
    """These tests are of the cluster itself, so the product is left out."""
    with new_sandbox() as cluster:
        yield cluster
