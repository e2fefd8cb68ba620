"""The steps that scenarios are made of."""

import os
from typing import Self

from deletionguard.api import names
from deletionguard.api.resources import CLAIM, NAMESPACE, POD, RECORD, VOLUME
from deletionguard.kube.client import ApiError
from deletionguard.sandbox import credentials
from tests.support import build
from tests.support.api import Api
from tests.support.waiting import wait_for

_RBAC = "rbac.authorization.k8s.io"
FILE = "payload"


class Kube(Api):
    name = "sandbox-admin"

    # Identities

    def as_user(self, name, groups=()) -> Self:
        """Someone with a certificate of their own, and only the rights that RBAC gives them."""
        return self._as(name, credentials.certified_user(self.sandbox.run, name, groups))

    def as_account(self, ns, account) -> Self:
        token = self.kubectl("create", "token", account, "-n", ns, "--duration=24h").stdout.strip()
        return self._as(f"system:serviceaccount:{ns}:{account}", {"token": token}, ns)

    def tenant(self, ns, *cluster_roles, name=None, groups=()) -> Self:
        """A new user who holds those ClusterRoles in `ns` only; with no namespace, everywhere."""
        name = name or build.unique("tenant")
        user = self._as(name, credentials.certified_user(self.sandbox.run, name, groups), ns or "default")
        for role in cluster_roles:
            self.grant(user, role, ns)
        return user

    def grant(self, user, cluster_role, ns=None):
        """Returns once the API server honours it."""
        role = self.until(self.resource("clusterrole"), None, cluster_role, lambda it: it["rules"])
        rule = next(each for each in role["rules"] if "resources" in each)
        binding = build.manifest(
            f"{_RBAC}/v1",
            "RoleBinding" if ns else "ClusterRoleBinding",
            ns,
            build.unique("grant"),
            roleRef={"apiGroup": _RBAC, "kind": "ClusterRole", "name": cluster_role},
            subjects=[{"apiGroup": _RBAC, "kind": "User", "name": user.name}],
        )
        self.create(binding)
        resource, _, sub = rule["resources"][0].partition("/")
        asked = {"namespace": ns, "verb": rule["verbs"][0], "group": rule["apiGroups"][0]}
        asked |= {"resource": resource, "subresource": sub, "name": rule.get("resourceNames", [""])[0]}
        review = {"apiVersion": "authorization.k8s.io/v1", "kind": "SubjectAccessReview"}
        review["spec"] = {"user": user.name, "resourceAttributes": asked}
        wait_for(lambda: self.create(review)["status"]["allowed"])

    def _as(self, name, user, ns="default"):
        file = self.sandbox.run / f"{build.unique('user')}.kubeconfig"
        credentials.write_kubeconfig(file, self.sandbox.run, self.sandbox.config.server, user, ns)
        other = type(self)(self.sandbox, file)
        other.name = name
        return other

    # Objects

    def namespace(self, name=None, **meta):
        """Makes one that is ready for pods, and returns its name."""
        name = self.create(build.namespace(name or build.unique("test"), **meta))["metadata"]["name"]
        self.until("serviceaccount", name, "default", bool)
        return name

    def define(self, crd):
        """Creates a CRD, and returns when its kind is served."""
        made = self.create(crd)
        self.resource(build.instance(crd, None))
        return made

    def ready(self, *what):
        """Waits for a pod, a Deployment or a StatefulSet."""
        if self._address(what)[0] == POD:
            return self.until(*what, lambda pod: _condition(pod, "Ready")["status"] == "True")
        return self.until(*what, lambda it: it["status"]["readyReplicas"] == it["spec"]["replicas"])

    def refusal(self, *what, **options):
        """Deletes, expects a 403, and returns its message."""
        try:
            self.delete(*what, **options)
        except ApiError as error:
            if error.status == 403:
                return error.message
            raise
        raise AssertionError("the deletion was not refused")

    # Volumes. A claim is an object or `namespace, name`. These read as the admin, whoever calls them.

    def bound(self, *claim):
        return self.sandbox.kube.until(*_claim(claim), lambda it: it["status"]["phase"] == "Bound")

    def handle(self, *claim):
        volume = self.sandbox.kube.get(VOLUME, None, self.bound(*claim)["spec"]["volumeName"])
        return volume["spec"]["csi"]["volumeHandle"]

    def files(self, *claim):
        """The directory of its volume."""
        return self.sandbox.volumes / self.handle(*claim)

    def fill(self, *claim):
        """Writes new random bytes to the claim's file `payload`, and returns them."""
        data = os.urandom(4096)
        (self.files(*claim) / FILE).write_bytes(data)
        return data

    def read(self, *claim):
        """What `fill` wrote. None if the volume lacks it."""
        file = self.files(*claim) / FILE
        return file.read_bytes() if file.exists() else None

    def filled_claim(self, ns, name="data", **options):
        """A bound claim, and the bytes in it."""
        claim = self.bound(self.create(build.claim(ns, name, **options)))
        return claim, self.fill(claim)

    # The product

    def protect(self, ns, *targets, count=None, **options):
        """Creates `build.guard(...)`, and waits until it holds `count` objects, or one per target."""
        guard = self.create(build.guard(ns, *targets, **options))
        return self.protected(guard, len(targets) if count is None else count, at_least=count is None)

    def protected(self, guard, count, *, at_least=False):
        def holds(it):
            held = it["status"].get("protected", 0)
            return _is_current(it) and (held >= count if at_least else held == count)

        return self.until(guard, holds)

    def condition(self, guard, type, status="True", *, reason=None):
        """Waits for that condition of the guard's present generation, and returns it."""

        def holds(it):
            found = _condition(it, type)
            return _is_current(it) and found["status"] == status and reason in (None, found["reason"])

        return _condition(self.until(guard, holds), type)

    def record(self, obj, phase=None):
        """Waits for the record in the vault of an object that has a UID, and for its phase if given."""
        name = names.record_name(obj["kind"], obj["metadata"]["name"], obj["metadata"]["uid"])
        return self.sandbox.kube.until(
            RECORD, names.VAULT, name, lambda it: phase is None or it["status"]["phase"] == phase
        )

    def act(self, type, obj, *, ns=None, wait=True, **spec):
        """Creates an action where it belongs, and returns it once it has Succeeded or Failed."""
        home = obj["metadata"]["name"] if obj["kind"] == NAMESPACE.kind else obj["metadata"].get("namespace")
        ns, target = ns or home or names.VAULT, build.target(obj)
        if obj["metadata"].get("namespace") not in (None, ns):
            target["namespace"] = obj["metadata"]["namespace"]
        action = self.create(build.action(ns, type, target, **spec))
        return self.ended(action) if wait else action

    def ended(self, action):
        return self.sandbox.kube.until(action, lambda it: it["status"]["phase"] in ("Succeeded", "Failed"))


def _claim(claim):
    return claim if len(claim) == 1 else (CLAIM, *claim)


def _condition(obj, type):
    return {each["type"]: each for each in obj["status"]["conditions"]}[type]


def _is_current(guard):
    return guard["status"]["observedGeneration"] == guard["metadata"]["generation"]
