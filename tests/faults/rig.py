"""Operators that run outside the cluster, each behind a proxy, with the chart's own ServiceAccount."""

import asyncio
import contextlib
import os
import select
import signal
import urllib.error
import urllib.request
from collections import defaultdict

from prometheus_client.parser import text_string_to_metric_families

from deletionguard.api import names
from deletionguard.api.resources import CLAIM, JOB, LEASE, SECRET, SNAPSHOT, SNAPSHOT_CONTENT, VOLUME
from deletionguard.kube.client import ApiError
from deletionguard.kube.informer import Cache
from deletionguard.sandbox import cluster, credentials
from deletionguard.sandbox.layout import tail
from tests.faults.proxy import Proxy
from tests.support import Kube, wait_for
from tests.support.waiting import PATIENCE

_DIRECT = urllib.request.build_opener(urllib.request.ProxyHandler({}))


def fetch(url):
    """The status and text of a GET; status 0 if nothing listens."""
    try:
        with _DIRECT.open(url, timeout=PATIENCE) as answer:
            return answer.status, answer.read().decode()
    except urllib.error.HTTPError as error:
        return error.code, error.read().decode()
    except OSError as error:
        return 0, str(error)


def sample(text, name, **labels):
    """One value of a /metrics page; None if it is not there."""
    samples = (each for family in text_string_to_metric_families(text) for each in family.samples)
    wanted = f"deletionguard_{name}", labels
    return next((each.value for each in samples if (each.name, each.labels) == wanted), None)


def leader(kube):
    return kube.get(LEASE, cluster.NAMESPACE, names.OPERATOR)["spec"].get("holderIdentity")


class Patient(Kube):
    """Asks again while the operator or the API server is away, as Argo CD does. A gate's refusal stands."""

    def __init__(self, sandbox, kubeconfig):
        super().__init__(sandbox, kubeconfig)
        once = self.client.request

        async def request(method, path, body=None, **options):
            for tries in range(int(PATIENCE * 4)):
                try:
                    return await once(method, path, body, **options)
                except ApiError as error:
                    if tries and method == "POST" and error.status == 409:
                        return await request("GET", f"{path}/{body['metadata']['name']}")
                    if not _is_outage(error):
                        raise
                    last = error
                await asyncio.sleep(0.25)
            raise last

        self.client.request = request
        self.caches = {}  # By kind. A wait asks the API server only once the watch says that it is over.

    def _watch(self, what, test, goal):
        resource, ns, name = self._address(what)
        if cache := self.caches.get(resource):
            wait_for(lambda: test(cache.get(ns or "", name)), f"{resource.kind} {ns}/{name} {goal}")
        return super()._watch(what, test, goal)

    def is_admitted(self, obj, **options):
        try:
            self.delete(obj, **options)
        except ApiError as error:
            if error.status != 403:
                raise
            return False
        return True


def _is_outage(error):
    passing = ("Try again.", "not yet ready to handle request")
    return error.status in (0, 429) or error.status >= 500 or error.message.endswith(passing)


class Operator:
    def __init__(self, rig, identity, flags):
        self.identity, self.proxy = identity, Proxy(rig.sandbox)
        self.webhook_port, self._http_port = cluster._port(), cluster._port()
        self.log = rig.sandbox.logs / f"{identity}.log"
        self.log.write_text("")
        self._rig, self._process = rig, None
        rig.kube.run(self.proxy.start())
        login = rig.sandbox.run / f"{identity}.kubeconfig"
        credentials.write_kubeconfig(login, rig.sandbox.run, self.proxy.url, {"token": rig.token})
        self._arguments = [
            f"--kubeconfig={login}",
            f"--namespace={cluster.NAMESPACE}",
            f"--identity={identity}",
            "--image=sandbox.invalid/deletionguard",
            f"--webhook-url=https://127.0.0.1:{self.webhook_port}",
            f"--webhook-port={self.webhook_port}",
            f"--http-port={self._http_port}",
            *flags,
        ]

    def start(self):
        command = ["deletionguard", "run", *self._arguments]
        # The proxy speaks plain HTTP, and each start would load the system's authorities twice.
        environment = self._rig.sandbox.environment() | {"SSL_CERT_FILE": os.devnull}
        pid, self._lifeline = self._rig.forker.start(command, environment, self.log)
        self._process = os.pidfd_open(pid)

    def send(self, number):
        signal.pidfd_send_signal(self._process, number)

    def is_running(self):
        return not select.select([self._process], [], [], 0)[0]

    def end(self, number=signal.SIGKILL):
        with contextlib.suppress(ProcessLookupError):
            self.send(number)
        assert select.select([self._process], [], [], PATIENCE)[0], "the operator does not end"

    def restart(self, meanwhile=lambda: None):
        assert self.is_running(), "the operator has ended by itself"
        self.end()
        meanwhile()
        ended = self._process, self._lifeline
        self.start()
        for descriptor in ended:
            os.close(descriptor)

    def get(self, path):
        return fetch(f"http://127.0.0.1:{self._http_port}{path}")

    def metric(self, name, **labels):
        return sample(self.get("/metrics")[1], name, **labels)

    def ready(self):
        wait_for(lambda: self.get("/readyz")[0] == 200)

    def close(self):
        self.end(signal.SIGTERM)  # It gives up the Lease.
        os.close(self._process)
        os.close(self._lifeline)
        self._rig.kube.run(self.proxy.close())


class Rig:
    """A sandbox with the chart installed and its Deployment scaled to nothing."""

    def __init__(self, sandbox, forker):
        self.sandbox, self.forker, self.operators, self.watches = sandbox, forker, [], []
        self.kube = sandbox.kube = Patient(sandbox, sandbox.kubeconfig)
        account = ("token", names.OPERATOR, "-n", cluster.NAMESPACE, "--duration=24h")
        self.token = self.kube.kubectl("create", *account).stdout.strip()
        self.snapshots_of = defaultdict(set)  # Every snapshot ever ordered, by its volume's handle.
        self.follow(SNAPSHOT_CONTENT, self._content_seen)

    @contextlib.contextmanager
    def operator(self, identity, *flags, meddler=None):
        """Started, but not yet ready."""
        operator = Operator(self, identity, flags)
        operator.proxy.meddler = meddler or operator.proxy.meddler
        operator.start()
        self.operators.append(operator)
        with contextlib.closing(operator):
            yield operator

    @contextlib.contextmanager
    def leading(self, identity, *flags):
        """Ready, and called by the API server."""
        with self.operator(identity, *flags) as operator:
            self.await_lead(operator)
            yield operator

    def await_lead(self, operator):
        def is_called():
            self.kube.create(_PROBE, dry_run=True)
            return operator.metric("webhook_duration_seconds_count", webhook="create")

        operator.ready()
        wait_for(is_called)

    def follow(self, resource, on_change=lambda _: None, **options):
        cache = Cache(self.kube.client, resource, on_change, **options)

        async def start():
            task = asyncio.create_task(cache.informer.run())
            self.watches.append(task)
            self.sandbox.on_close(lambda: task.get_loop().call_soon_threadsafe(task.cancel))
            await cache.informer.listed.wait()

        self.kube.run(start())
        return cache

    def _content_seen(self, content):
        if handle := content["spec"]["source"].get("volumeHandle"):
            self.snapshots_of[handle].add(content["metadata"]["uid"])

    def leftovers(self):
        """All storage in the cluster, and what the vault keeps for it."""
        kinds = [(each, None) for each in (CLAIM, VOLUME, SNAPSHOT, SNAPSHOT_CONTENT, JOB)]
        objects = [each for kind, ns in [*kinds, (SECRET, names.VAULT)] for each in self.kube.list(kind, ns)]
        return {
            *(
                f"{each['kind']} {each['metadata'].get('namespace')}/{each['metadata']['name']}"
                for each in objects
            ),
            *(f"disk {each}" for each in self.sandbox.stored_volumes()),
            *(f"stored snapshot {each}" for each in self.sandbox.stored_snapshots()),
        }

    @contextlib.contextmanager
    def no_leak(self):
        """Yields the set of what may stay."""
        before = self.leftovers()
        yield before

        def is_clean():
            leaked = sorted(self.leftovers() - before)
            assert not leaked, f"leaked: {leaked}"
            return True

        wait_for(is_clean)

    def logs(self):
        return "\n".join(f"{each.identity}:\n{tail(each.log, 30)}" for each in self.operators[-2:])


_PROBE = {
    "apiVersion": "v1",
    "kind": "ConfigMap",
    "metadata": {"namespace": "default", "name": "probe", "finalizers": [f"{names.GUARD_FINALIZER}probe"]},
}
