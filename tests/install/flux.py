"""Real Flux beside a sandbox: three of its controllers and a Git server, all on loopback."""

import contextlib
import http.server
import os
import socket
import subprocess
import threading

from tests.install.argocd import _listens, _process
from tests.support import build, unique, wait_for

NAMESPACE = "flux-system"
PROGRAMS = os.environ.get("DELETIONGUARD_FLUX")  # The folder that holds the controllers and their CRDs.


def kustomization(name, source, path="./", **spec):
    """`source` is the name of a GitRepository."""
    source_ref = {"kind": "GitRepository", "name": source}
    spec = {
        "interval": "1h",
        "retryInterval": "2s",
        "prune": True,
        "path": path,
        "sourceRef": source_ref,
        **spec,
    }
    return build.manifest("kustomize.toolkit.fluxcd.io/v1", "Kustomization", NAMESPACE, name, spec=spec)


class Flux:
    def __init__(self, kube, git_port):
        self.kube, self._git_port = kube, git_port

    def add_source(self, name, repository):
        """Takes an `argocd.Repository` that has a commit."""
        url = f"http://127.0.0.1:{self._git_port}{repository.directory}"
        spec = {"url": url, "ref": {"branch": "main"}, "interval": "1h", "timeout": "60s"}
        return self.kube.create(
            build.manifest("source.toolkit.fluxcd.io/v1", "GitRepository", NAMESPACE, name, spec=spec)
        )

    def refresh(self, source, repository):
        """What a Git webhook would do. Returns once Flux has fetched the newest commit."""
        self.kube.patch(
            source, {"metadata": {"annotations": {"reconcile.fluxcd.io/requestedAt": unique("at")}}}
        )
        head = repository.head
        return self.kube.until(source, lambda it: it["status"]["artifact"]["revision"].endswith(head))

    def settled(self, kustomization, repository):
        """Waits until its present spec has been applied, and pruned, at the newest commit."""
        head = repository.head

        def is_settled(it):
            status = it["status"]
            is_current = status["observedGeneration"] == it["metadata"]["generation"]
            is_ready = any(
                (found["type"], found["status"]) == ("Ready", "True") for found in status["conditions"]
            )
            return is_current and is_ready and status["lastAppliedRevision"].endswith(head)

        return self.kube.until(kustomization, is_settled)


class _GitHandler(http.server.BaseHTTPRequestHandler):
    """Flux reads Git only over HTTP or SSH. The path of a URL is the repository's directory."""

    def do_GET(self):
        path, _, query = self.path.partition("?")
        env = {
            "PATH": os.environ["PATH"],
            "GIT_PROJECT_ROOT": str(self.server.root),
            "GIT_HTTP_EXPORT_ALL": "1",
            "PATH_INFO": path.removeprefix(str(self.server.root)),
            "QUERY_STRING": query,
            "REQUEST_METHOD": self.command,
            "CONTENT_TYPE": self.headers.get("Content-Type", ""),
        }
        request = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        answer = subprocess.run(
            ["git", "http-backend"], input=request, env=env, stdout=subprocess.PIPE
        ).stdout
        self.send_response(200)
        self.flush_headers()
        self.wfile.write(answer)

    do_POST = do_GET

    def log_message(self, *_):
        pass


@contextlib.contextmanager
def _git_server(root):
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), _GitHandler) as server:
        server.root = root
        threading.Thread(target=server.serve_forever, daemon=True).start()
        try:
            yield server.server_port
        finally:
            server.shutdown()


def _prepare(kube):
    kube.namespace(NAMESPACE)
    kube.kubectl("create", "-f", crds := os.path.join(PROGRAMS, "crds"))
    kube.kubectl("wait", "--for=condition=Established", "-f", crds)


def _free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


@contextlib.contextmanager
def running(cluster, tmp_path_factory):
    """Flux can read any repository in a temporary folder of these tests."""
    _prepare(cluster.kube)
    directory = tmp_path_factory.mktemp("flux")
    (artifacts := directory / "artifacts").mkdir()
    env = cluster.environment() | {
        "HOME": str(directory),
        "TMPDIR": str(directory),
        "RUNTIME_NAMESPACE": NAMESPACE,
    }
    storage = f"127.0.0.1:{_free_port()}"
    flags = {
        "source-controller": [
            f"--storage-addr={storage}",
            f"--storage-adv-addr={storage}",
            f"--storage-path={artifacts}",
        ],
        "kustomize-controller": ["--requeue-dependency=2s"],
        "helm-controller": ["--requeue-dependency=2s"],
    }
    with contextlib.ExitStack() as stack:
        git_port = stack.enter_context(_git_server(tmp_path_factory.getbasetemp()))
        for name, own in flags.items():
            port, log = _free_port(), directory / f"{name}.log"
            command = [
                os.path.join(PROGRAMS, name),
                "--metrics-addr=0",
                f"--health-addr=127.0.0.1:{port}",
                *own,
            ]
            stack.enter_context(_process(log, command, env))
            wait_for(lambda port=port: _listens(port), f"{name} to listen (see {log})")
        yield Flux(cluster.kube, git_port)
