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


def await_policies(kube):
    """The API server loads policies about once a second, so one made after ours marks their arrival."""
    name, api = unique("probe"), "admissionregistration.k8s.io/v1"
    rule = {"apiGroups": [""], "apiVersions": ["v1"], "operations": ["CREATE"], "resources": ["configmaps"]}
    policy = {
        "matchConstraints": {"resourceRules": [rule | {"resourceNames": [name]}]},
        "validations": [{"expression": "false"}],
    }
    binding = {"policyName": name, "validationActions": ["Deny"]}
    kube.create(build.manifest(api, "ValidatingAdmissionPolicy", None, name, spec=policy))
    kube.create(build.manifest(api, "ValidatingAdmissionPolicyBinding", None, name, spec=binding))
    attempt = ("create", "configmap", name, "--dry-run=server")
    wait_for(lambda: "denied request" in kube.kubectl(*attempt, check=False).stderr)
