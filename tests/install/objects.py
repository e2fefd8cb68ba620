"""Manifests and checks that the installation's tests share."""

import contextlib

import pytest

from deletionguard.kube.client import ApiError
from tests.support import build, unique, wait_for


def record(ns):
    attempt = {"by": {"username": "someone"}, "at": "2026-01-01T00:00:00Z"}
    target = {"apiVersion": "v1", "kind": "ConfigMap", "name": "x", "uid": "1"}
    spec = {"target": target, "request": attempt, "lastAttempt": attempt}
    return build.manifest("deletionguard.io/v1alpha1", "DeletionRecord", ns, unique("record"), spec=spec)


def role(verbs, *resources):
    """A ClusterRole. Resources are spelled as `statefulsets.apps`."""
    rules = [
        {"apiGroups": [group], "resources": [plural], "verbs": verbs.split()}
        for plural, _, group in (each.partition(".") for each in resources)
    ]
    return build.manifest("rbac.authorization.k8s.io/v1", "ClusterRole", None, unique("role"), rules=rules)


@contextlib.contextmanager
def refused(*words, status=403):
    __tracebackhide__ = True
    with pytest.raises(ApiError) as caught:
        yield
    assert caught.value.status == status, caught.value.message
    for each in words:
        assert each in caught.value.message


def freeze(kube, config_map):
    """Has the API server refuse every change to it. Returns the policy's objects, once in force."""
    name, api = unique("freeze"), "admissionregistration.k8s.io/v1"
    rule = {"apiGroups": [""], "apiVersions": ["v1"], "operations": ["UPDATE"], "resources": ["configmaps"]}
    spec = {
        "matchConstraints": {"resourceRules": [rule]},
        "validations": [{"expression": f"object.metadata.uid != '{config_map['metadata']['uid']}'"}],
    }
    policy = kube.create(build.manifest(api, "ValidatingAdmissionPolicy", None, name, spec=spec))
    spec = {"policyName": name, "validationActions": ["Deny"]}
    binding = kube.create(build.manifest(api, "ValidatingAdmissionPolicyBinding", None, name, spec=spec))
    wait_for(lambda: is_frozen(kube, config_map))
    return policy, binding


def is_frozen(kube, config_map):
    try:
        kube.patch(config_map, {"data": {"probe": unique("probe")}})
    except ApiError as error:
        return "denied request" in error.message
    return False
