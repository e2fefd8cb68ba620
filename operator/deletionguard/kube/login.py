"""Finds the cluster and the credentials as kubectl would, and falls back to the pod's own."""

import os
from dataclasses import dataclass
from pathlib import Path
from typing import Any

_POD_NAMESPACE = Path("/var/run/secrets/kubernetes.io/serviceaccount/namespace")


class LoginError(Exception):
    """There is no usable kubeconfig."""


@dataclass(frozen=True)
class Connection:
    """kubectl's connection flags."""

    kubeconfig: str | None = None
    context: str | None = None
    server: str | None = None
    token: str | None = None
    certificate_authority: str | None = None
    insecure: bool = False
    as_user: str | None = None
    as_groups: tuple[str, ...] = ()
    timeout: float = 30.0


async def configure(connection: Connection) -> tuple[Any, str]:
    """Returns the library's configuration, and the namespace that commands default to."""
    from kubernetes.aio import client, config  # Half a second to import, which `--help` must not pay.

    settings = client.Configuration()
    files = connection.kubeconfig or os.environ.get("KUBECONFIG") or str(Path.home() / ".kube" / "config")
    namespace = "default"
    try:
        if any(Path(file).is_file() for file in files.split(os.pathsep)):
            loader = await config.load_kube_config(
                config_file=files,
                context=connection.context,
                client_configuration=settings,
                persist_config=False,
            )
            namespace = loader.current_context["context"].get("namespace") or namespace
        elif not connection.kubeconfig and "KUBERNETES_SERVICE_HOST" in os.environ:
            config.load_incluster_config(client_configuration=settings)
            namespace = _POD_NAMESPACE.read_text().strip()
        elif not connection.server:
            raise FileNotFoundError("no such file")
    except Exception as error:  # The loader raises whatever a malformed file trips.
        raise LoginError(f"cannot use the kubeconfig {files}: {error}") from error
    settings.host = connection.server or settings.host
    settings.ssl_ca_cert = connection.certificate_authority or settings.ssl_ca_cert
    if connection.insecure:
        settings.verify_ssl = False
    if connection.token:
        settings.api_key = {"BearerToken": f"Bearer {connection.token}"}
        settings.refresh_api_key_hook = settings.cert_file = settings.key_file = None
    return settings, namespace
