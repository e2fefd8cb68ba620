"""A sandbox as the tests use it."""

import contextlib
import functools
import os
import signal
import urllib.request

from deletionguard.api import names
from deletionguard.api.resources import POD
from deletionguard.sandbox.cluster import NAMESPACE, Sandbox, scratch_directory
from tests.support.kube import Kube


class Cluster(Sandbox):
    """Adds to `Sandbox`: see that for stop_operator, restart_api_server, stored_volumes and the like."""

    def __init__(self, directory):
        super().__init__(directory)
        self.kube = Kube(self, self.kubeconfig)
        self._closing = contextlib.ExitStack()

    def __exit__(self, *error):
        self._closing.close()
        super().__exit__(*error)

    def on_close(self, callback):
        self._closing.callback(callback)

    @functools.cached_property
    def operator_account(self) -> Kube:
        return self.kube.as_account(NAMESPACE, names.OPERATOR)

    def pods(self, namespace):
        """Waits ask this again and again, and starting kubectl each time would cost more than the pod."""
        return self.kube.list(POD, namespace)

    @contextlib.contextmanager
    def operator_stopped(self):
        self.stop_operator()
        try:
            yield
        finally:
            self.start_operator()

    @contextlib.contextmanager
    def kubelet_stopped(self, namespace):
        self.stop_kubelet(namespace)
        try:
            yield
        finally:
            self.start_kubelet(namespace)

    def kill_operator(self, *, wait=True):
        """SIGKILL to every replica. The node starts them again."""
        for pod in (pods := self.operator_pods()):
            os.kill(pid_of(pod), signal.SIGKILL)
        for pod in pods if wait else ():
            self.kube.until(POD, NAMESPACE, pod["metadata"]["name"], functools.partial(_is_reborn, pod))

    def metrics(self, pod=None):
        """The text of an operator pod's /metrics."""
        address = (pod or self.operator_pods()[0])["status"]["podIP"]
        direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        with direct.open(f"http://{address}:8080/metrics", timeout=30) as answer:
            return answer.read().decode()


def pid_of(pod):
    """The process of a running pod's first container."""
    container = pod["status"]["containerStatuses"][0]
    assert "running" in container["state"], container
    return int(container["containerID"].removeprefix("process://"))


def _is_reborn(before, pod):
    return pod["status"]["containerStatuses"][0]["ready"] and pid_of(pod) != pid_of(before)


@contextlib.contextmanager
def started(**options):
    """A cluster without the product, which ends with this process at the latest."""
    with scratch_directory() as directory, Cluster(directory) as cluster:
        cluster.up(throwaway=True, **options)
        yield cluster
