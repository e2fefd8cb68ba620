"""The API as one identity sees it, synchronously.

An object is addressed by itself (a manifest will do) or as `kind, namespace, name`. A kind is a
`Resource`, or any spelling that kubectl takes. A refusal raises `ApiError`.
"""

import asyncio
import functools
import json
import threading

from deletionguard.api import resources
from deletionguard.api.resources import Resource
from deletionguard.kube import discovery
from deletionguard.kube.client import Client
from deletionguard.kube.login import Connection
from tests.support.waiting import wait_for

_KNOWN = [each for each in vars(resources).values() if isinstance(each, Resource)]


@functools.cache
def _loop():
    loop = asyncio.new_event_loop()
    threading.Thread(target=loop.run_forever, daemon=True).start()
    return loop


class Api:
    def __init__(self, sandbox, kubeconfig):
        self.sandbox, self.kubeconfig = sandbox, kubeconfig
        self._kinds = {(each.api_version, each.kind): each for each in _KNOWN}

    def run(self, coroutine):
        """For calls on `self.client`, the product's own asynchronous client."""
        return asyncio.run_coroutine_threadsafe(coroutine, _loop()).result()

    @functools.cached_property
    def client(self):
        client = self.run(Client.connect(Connection(str(self.kubeconfig))))
        self.sandbox.on_close(lambda: self.run(client.close()))
        return client

    def resource(self, kind):
        if isinstance(kind, Resource):
            return kind
        key = (kind["apiVersion"], kind["kind"]) if isinstance(kind, dict) else kind.lower()
        if key not in self._kinds:
            self._kinds[key] = wait_for(lambda: self._discover(key), f"the kind {key}")
        return self._kinds[key]

    def _discover(self, key):
        if isinstance(key, tuple):
            served = self.run(discovery.served(self.client, key[0]))
            return next((each.resource for each in served if each.resource.kind == key[1]), None)
        served, _ = self.run(discovery.everything(self.client))
        return next(
            (each.resource for each in served if key in {*each.aliases, each.resource.qualified}), None
        )

    def _address(self, what):
        if len(what) == 1:
            return self.resource(what[0]), what[0]["metadata"].get("namespace"), what[0]["metadata"]["name"]
        kind, namespace, name = what
        return self.resource(kind), namespace, name

    def get(self, *what):
        """None if there is no such object."""
        return self.run(self.client.get(*self._address(what)))

    def list(self, kind, namespace=None, *, labels="", fields=""):
        return self.run(self.client.list(self.resource(kind), namespace, labels=labels, fields=fields))

    def create(self, obj, *, dry_run=False):
        return self.run(self.client.create(self.resource(obj), obj, dry_run=dry_run))

    def apply(self, obj):
        return self.run(self.client.apply(self.resource(obj), obj, "tests"))

    def replace(self, obj):
        return self.run(self.client.replace(self.resource(obj), obj))

    def patch(self, *what_and_changes, sub=""):
        """A merge patch: `patch(obj, {"spec": ...})`."""
        *what, changes = what_and_changes
        return self.run(self.client.patch(*self._address(what), changes, sub=sub))

    def add_finalizer(self, obj, finalizer):
        """The server appends it, so one that a controller adds or removes meanwhile is left that way."""
        resource, ns, name = self._address([obj])
        step = {"op": "add", "path": "/metadata/finalizers/-", "value": finalizer}
        path, kind = resource.path(ns, name), "application/json-patch+json"
        return self.run(self.client.request("PATCH", path, [step], content_type=kind))

    def delete(self, *what, propagation="Background", dry_run=False, grace=None):
        """Does not wait. False if there was no such object."""
        options = {"propagation": propagation, "dry_run": dry_run, "grace": grace}
        return self.run(self.client.delete(*self._address(what), **options))

    def until(self, *what_and_test):
        """The object, once it passes the test: `until(obj, lambda it: it["status"]["phase"] == "Bound")`."""
        __tracebackhide__ = True
        *what, test = what_and_test
        return self._watch(what, lambda obj: obj and test(obj) and obj, "to pass its test")

    def gone(self, *what):
        """Waits until it has gone. Of an object with a UID, a namesake does not count."""
        __tracebackhide__ = True
        uid = what[0]["metadata"].get("uid") if len(what) == 1 else None
        return self._watch(what, lambda obj: not obj or uid not in (None, obj["metadata"]["uid"]), "to go")

    def _watch(self, what, test, goal):
        __tracebackhide__ = True
        resource, _, name = self._address(what)
        try:
            return wait_for(lambda: test(self.get(*what)), f"{resource.kind} {name} {goal}")
        except AssertionError as error:
            obj = self.get(*what) or {"metadata": {}}
            obj["metadata"].pop("managedFields", None)
            raise AssertionError(f"{error}\nIt is now: {json.dumps(obj)}") from None

    def execute(self, *command, stdin="", check=True):
        """Gives a CompletedProcess with text. With `check`, a failure raises SandboxError."""
        return self.sandbox.execute(*map(str, command), stdin=stdin, check=check, kubeconfig=self.kubeconfig)

    def kubectl(self, *arguments, **options):
        return self.execute("kubectl", *arguments, **options)

    def helm(self, *arguments, major=4, **options):
        return self.execute({3: "helm3", 4: "helm"}[major], *arguments, **options)

    def cli(self, *arguments, **options):
        return self.execute("deletionguard", *arguments, **options)
