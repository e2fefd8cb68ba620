"""The README's promise on a real database, with no guard written."""

import secrets
from pathlib import Path

import pytest

from deletionguard.api import names
from deletionguard.api.resources import CLUSTER_GUARD, NAMESPACE
from tests.e2e import install
from tests.e2e.test_postgres import postgres, sql
from tests.support import build, steps, wait_for

CHART = Path(__file__).parents[2] / "charts" / "deletionguard"
_EVERY_ROW = "SELECT id, note FROM orders ORDER BY id"


@pytest.fixture
def recycle_bin(cluster, kube):
    def upgrade(values):
        release = install.RELEASE, CHART, "-n", install.NAMESPACE
        kube.helm("upgrade", *release, "--reuse-values", "--wait", "--set", values)

    cluster.await_discarded()
    upgrade("recycleBin.enabled=true,recycleBin.trustNamespaceName=true")
    yield kube.condition(kube.until(CLUSTER_GUARD, None, names.RECYCLE_BIN, bool), "Ready")
    cluster.await_discarded()
    upgrade("recycleBin.enabled=false")


def deploy(kube, tenant):
    """Applies what a chart would, with a password that differs each time. Returns the pod's password."""
    manifest = postgres(tenant)
    manifest["spec"]["template"]["spec"]["containers"][0]["envFrom"] = [{"secretRef": {"name": "login"}}]
    kube.apply(build.manifest("v1", "Secret", tenant.ns, "login", stringData={"WORD": secrets.token_hex()}))
    kube.ready(kube.apply(manifest))
    return kube.kubectl("exec", "-n", tenant.ns, "postgres-0", "--", "printenv", "WORD").stdout


def test_a_database_that_goes_with_its_namespace_comes_back_with_rows_and_password(recycle_bin, kube, tenant):
    password = deploy(kube, tenant)
    sql(tenant, "CREATE TABLE orders AS SELECT id, md5(random()::text) note FROM generate_series(1, 1000) id")
    rows = sql(tenant, _EVERY_ROW).splitlines()
    assert len(rows) == 1000
    wait_for(lambda: steps.ours(kube, kube.bound(tenant.ns, "data-postgres-0")))
    labels = kube.get(NAMESPACE, None, tenant.ns)["metadata"]["labels"]

    kube.delete(NAMESPACE, None, tenant.ns)
    kube.gone(NAMESPACE, None, tenant.ns)
    kube.namespace(tenant.ns, labels=labels)

    assert deploy(kube, tenant) == password
    assert sql(tenant, _EVERY_ROW).splitlines() == [*rows, "1001|at shutdown"]
