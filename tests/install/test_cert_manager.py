"""The webhook's certificate from real cert-manager. `make test-cert-manager` runs this."""

import base64
import os
from pathlib import Path

import pytest
from cryptography import x509

from deletionguard.api import names
from deletionguard.api.resources import SECRET
from deletionguard.sandbox.cluster import NAMESPACE
from tests.install.argocd import _process
from tests.install.test_company_cluster import served
from tests.support import build, custody, wait_for
from tests.support.steps import guarded_map

PROGRAMS = os.environ.get("DELETIONGUARD_CERT_MANAGER")
pytestmark = pytest.mark.skipif(not PROGRAMS, reason="DELETIONGUARD_CERT_MANAGER does not name its directory")
API = "cert-manager.io/v1"
FLAGS = (
    "--leader-elect=false",
    "--metrics-listen-address=127.0.0.1:0",
    "--internal-healthz-listen-address=127.0.0.1:0",
    f"--cluster-resource-namespace={NAMESPACE}",
)


@pytest.fixture
def cluster(new_sandbox, tmp_path):
    with new_sandbox() as cluster:
        cluster.kube.kubectl("create", "-f", Path(PROGRAMS) / "crds")
        cluster.kube.kubectl("wait", "--for=condition=Established", "-f", Path(PROGRAMS) / "crds")
        command = [Path(PROGRAMS) / "controller", f"--kubeconfig={cluster.kubeconfig}", *FLAGS]
        with _process(tmp_path / "cert-manager.log", command, cluster.environment()):
            yield cluster


def company_authority(kube):
    """Returns the issuerRef of a CA that cert-manager itself has made."""
    kube.namespace(NAMESPACE)
    kube.create(build.manifest(API, "ClusterIssuer", None, "root", spec={"selfSigned": {}}))
    root = {"kind": "ClusterIssuer", "name": "root"}
    spec = {"isCA": True, "commonName": "company", "secretName": "company", "issuerRef": root}
    kube.create(build.manifest(API, "Certificate", NAMESPACE, "company", spec=spec))
    kube.until(SECRET, NAMESPACE, "company", bool)
    kube.create(build.manifest(API, "ClusterIssuer", None, "company", spec={"ca": {"secretName": "company"}}))
    return {"kind": "ClusterIssuer", "name": "company"}


def issued(kube):
    secret = kube.get(SECRET, NAMESPACE, names.ISSUED_CERTIFICATE_SECRET)
    return x509.load_pem_x509_certificates(base64.b64decode(secret["data"]["tls.crt"]))[0]


def renew(kube):
    """Does what `cmctl renew` does."""
    patch = (
        '{"status": {"conditions": [{"type": "Issuing", "status": "True", "reason": "ManuallyTriggered"}]}}'
    )
    kube.kubectl(
        "patch",
        "certificate/deletionguard",
        "-n",
        NAMESPACE,
        "--subresource=status",
        "--type=merge",
        "-p",
        patch,
    )


@pytest.mark.parametrize("has_authority", [False, True], ids=["self-signed", "company"])
def test_a_certificate_is_issued_and_renewed_with_no_restart_and_no_failed_request(cluster, has_authority):
    kube = cluster.kube
    issuer = company_authority(kube) if has_authority else {}
    sooner = "--certificate-lifetime=10s"  # Here it only shortens the wait before a new one is served.
    cluster.install({"certManager": {"enabled": True, "issuerRef": issuer}, "extraArgs": [sooner]})
    locked, _ = guarded_map(kube, kube.namespace(), mode="Locked")
    first, [before] = issued(kube), cluster.operator_pods()
    assert served(cluster, 9443) == first

    def serves_a_new_one():
        if "Locked" not in (refusal := kube.refusal(locked, dry_run=True)):
            pytest.fail(refusal)
        return first != served(cluster, 9443) == issued(kube)

    renew(kube)
    wait_for(serves_a_new_one)
    [after] = cluster.operator_pods()
    assert after["status"]["containerStatuses"] == before["status"]["containerStatuses"]
    cluster.restart_api_server()  # It keeps its connections, and must now accept the new certificate.
    wait_for(lambda: "Locked" in custody.objection(kube.delete, locked, dry_run=True))
