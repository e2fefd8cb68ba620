"""The pure decisions about Secrets."""

from datetime import UTC, datetime, timedelta

import pytest

from deletionguard.api import names
from deletionguard.api.resources import CLAIM, CRON_JOB, DEPLOYMENT, NAMESPACE, POD, STATEFUL_SET, Resource
from deletionguard.api.secret_fillers import filler_of, generates
from deletionguard.cache.state import ClusterState
from deletionguard.cache.watched import WatchedObject
from deletionguard.secrets import due, needs
from deletionguard.secrets.index import KeptSecret, LiveSecret, SecretIndex, SecretOrigin
from deletionguard.secrets.values import (
    Secret,
    is_sync_tool,
    lasting_metadata,
    overwritten_keys,
    pinned_write,
)

NOW = datetime(2026, 1, 1, tzinfo=UTC)
DATABASE = Resource("example.com/v1", "Database", "databases")
MOUNT = {"persistentVolumeClaim": {"claimName": "data"}}


def put(state, resource, name, *, spec=None, **meta):
    meta = {"namespace": "shop", "name": name, "uid": name, **meta}
    obj = WatchedObject.of(resource, {"metadata": meta, "spec": spec or {}})
    state.graph.put(obj)
    return obj


def owned_by(uid, api_version="example.com/v1"):
    return {"ownerReferences": [{"apiVersion": api_version, "kind": "Database", "name": uid, "uid": uid}]}


def using(name, *volumes):
    return {"containers": [{"envFrom": [{"secretRef": {"name": name}}]}], "volumes": list(volumes)}


def origin(**fields):
    usual = {"namespace": "shop", "namespace_uid": "shop", "name": "login", "uid": "old", "version": "1"}
    return SecretOrigin(**usual | {"claim": "data", "claim_uid": "data", "kept_at": NOW} | fields)


def secret(value, *, annotations=None, uid="new", **fields):
    return Secret({"metadata": {"uid": uid, "annotations": annotations}, "data": {"key": value}, **fields})


@pytest.mark.parametrize(
    ("resource", "wrap"),
    [
        (POD, lambda pod: pod),
        (STATEFUL_SET, lambda pod: {"replicas": 0, "template": {"spec": pod}}),
        (CRON_JOB, lambda pod: {"jobTemplate": {"spec": {"template": {"spec": pod}}}}),
    ],
)
def test_every_way_in_which_a_pod_reads_a_secret_counts(resource, wrap):
    state = ClusterState()
    pod = using("whole", MOUNT, {"secret": {"secretName": "file"}})
    pod["volumes"].append({"projected": {"sources": [{"secret": {"name": "projected"}}, {"configMap": {}}]}})
    pod["initContainers"] = [{"env": [{"value": "x"}, {"valueFrom": {"secretKeyRef": {"name": "key"}}}]}]
    put(state, resource, "app", spec=wrap(pod))
    put(state, POD, "stranger", spec=using("other"))
    needed = needs.needed_by(state, put(state, CLAIM, "data"))
    assert needed == {name: ["app"] for name in ("whole", "file", "projected", "key")}


def test_a_guarded_owner_brings_its_secrets_and_its_other_workloads_but_no_other_namespaces():
    state = ClusterState()
    put(state, DATABASE, "db", finalizers=["deletionguard.io/guard"])
    put(state, DEPLOYMENT, "pooler", spec={"template": {"spec": using("pooler")}}, **owned_by("db"))
    issued = {"annotations": {"cert-manager.io/certificate-name": "db"}}
    for place, more in {("shop", "own"): {}, ("shop", "tls"): issued, ("other", "foreign"): {}}.items():
        meta = {"resourceVersion": "1", **owned_by("db"), **more}
        state.index(SecretIndex).set_live(place, LiveSecret.of({"metadata": meta}))
    assert set(needs.needed_by(state, put(state, CLAIM, "data", **owned_by("db")))) == {"own", "pooler"}


@pytest.mark.parametrize(
    ("metadata", "filler"),
    [
        ({"labels": {"owner": "helm"}}, "Helm"),
        ({"labels": {"owner": "payments", "app.kubernetes.io/managed-by": "Helm"}}, None),
        ({"annotations": {"kubernetes.io/service-account.name": "app"}}, "Kubernetes"),
        (owned_by("x", "bitnami.com/v1alpha1"), "Sealed Secrets"),
        (owned_by("x", "external-secrets.io/v1"), "External Secrets"),
        (owned_by("x", "postgresql.cnpg.io/v1"), None),
    ],
)
def test_who_fills_a_secret(metadata, filler):
    assert filler_of(metadata) == filler


@pytest.mark.parametrize(
    ("new", "manager", "survives", "is_made_up"),
    [
        (secret("b"), "helm", False, True),
        (secret("b"), "an-operator", False, True),
        (secret("b"), "argocd-controller", True, True),
        (secret("b", annotations={names.PUT_BACK: "older"}), "helm", False, True),
        (secret("b", annotations={names.AWAITS_VALUES: "true"}), "kubectl-create", True, True),
        (secret("b", uid="old"), "helm", False, True),
        (secret("b", uid="old"), "helm", True, False),
        (secret("b", uid="old"), "kubectl-edit", False, False),
        (secret("b", immutable=True), "argocd-controller", True, False),
        (secret("b", annotations={"helm.sh/hook": "pre-upgrade"}), "helm", True, False),
        (secret("b"), "kubectl-create", True, False),
        (secret("b"), "an-operator", True, False),
        (secret("b", annotations={names.RESTORE_FROM: "none"}), "helm", False, False),
        (secret("b", type="kubernetes.io/tls"), "helm", False, False),
        (secret("b", annotations={"cert-manager.io/certificate-name": "x"}), "", False, False),
        (secret("b", annotations={names.PUT_BACK: "old/1"}), "helm", False, False),
        (secret("b", annotations={names.PUT_BACK: "old/0"}), "helm", False, True),
        (secret("b", annotations={names.PUT_BACK: "old"}), "helm", False, False),  # As format 2 marks it.
    ],
)
def test_which_values_give_way_to_those_of_the_data(new, manager, survives, is_made_up):
    state = ClusterState()
    put(state, DEPLOYMENT, "app" if survives else "another")
    new.metadata["managedFields"] = [{"manager": manager, "fieldsV1": {"f:data": {"f:key": {}}}}]
    assert due.is_made_up(state, origin(users=["app"]), secret("a"), new) == is_made_up


@pytest.mark.parametrize(
    ("spec", "is_generated"),
    [
        ({"dataFrom": [{"sourceRef": {"generatorRef": {"kind": "Password"}}}]}, True),
        ({"dataFrom": [{"sourceRef": {"generatorRef": {"kind": "ECRAuthorizationToken"}}}]}, False),
        ({"dataFrom": [{"sourceRef": {"generatorRef": {"kind": "UUID"}}}], "target": {"name": "x"}}, False),
        ({"data": [{"sourceRef": {"storeRef": {"name": "vault"}}}], "dataFrom": None}, False),
    ],
)
def test_which_external_secrets_make_values_up(spec, is_generated):
    assert generates({"metadata": {"name": "login"}, "spec": spec}, "login") == is_generated


def test_people_and_operators_are_no_sync_tools():
    assert all(map(is_sync_tool, ["helm", "helm-controller", "argocd-controller", "kubectl"]))
    assert not any(map(is_sync_tool, ["kubectl-edit", "kubectl-patch", "kubectl-annotate", "manager", ""]))


@pytest.mark.parametrize(
    ("writes", "stored"),
    [
        ([(0, "b"), (600, "c")], "a"),
        ([(0, "a"), (1, "b"), (600, "c")], "a"),  # A patch of the metadata came just before the values.
        ([(0, "a"), (600, "c")], "c"),
    ],
)
def test_a_pin_ends_only_once_the_tool_has_known_the_values_for_a_while(writes, stored):
    live = secret("a", annotations={names.PINNED_KEYS: "key"})
    for minutes, value in writes:
        write = pinned_write(live, secret(value), NOW + timedelta(minutes=minutes))
        live = secret(write.data["key"], annotations=write.annotations)
    assert live.data == {"key": stored}


@pytest.mark.parametrize(
    ("manager", "more", "expected"),
    [("helm", {}, ["key"]), ("kubectl-edit", {}, []), ("helm", {names.RESTORE_FROM: "none"}, [])],
)
def test_only_a_sync_tools_unseen_write_is_undone(manager, more, expected):
    live = secret("b", annotations={names.PINNED_KEYS: "key", **more})
    live.metadata["managedFields"] = [{"manager": manager, "fieldsV1": {"f:data": {"f:key": {}}}}]
    assert overwritten_keys(secret("a"), live) == expected


def test_a_pin_ends_when_the_manifest_says_so():
    new = secret("b", annotations={names.RESTORE_FROM: "none", names.PINNED_KEYS: "key"})
    write = pinned_write(secret("a", annotations={names.PINNED_KEYS: "key"}), new, NOW)
    assert (write.data, write.annotations) == ({"key": "b"}, {names.RESTORE_FROM: "none"})


def test_a_copy_keeps_what_helm_adopts_by_but_not_what_repeats_the_values_or_gets_it_pruned():
    helm = {"meta.helm.sh/release-name": "db"}
    dropped = {"kubectl.kubernetes.io/last-applied-configuration": "a", "argocd.argoproj.io/tracking-id": "x"}
    assert lasting_metadata(secret("a", annotations=helm | dropped))["annotations"] == helm


def test_of_several_claims_the_newest_values_are_due_and_none_to_another_namespace_of_that_name():
    state = ClusterState()
    put(state, NAMESPACE, "shop")
    for age, claim in enumerate(["newer", "older"]):
        put(state, CLAIM, claim)
        kept = origin(claim=claim, claim_uid=claim, kept_at=NOW - timedelta(days=age))
        state.index(SecretIndex).assign(claim, KeptSecret(claim, "1", kept))

    def fitting(uid):
        new = Secret({"metadata": {"namespace": "shop", "name": "login", "uid": uid}})
        return due.fitting_copy(state, new, counts_saves=True)

    assert fitting("new").name == "newer"
    assert fitting("old") is None  # A live claim has made it its own.
    put(state, NAMESPACE, "shop", uid="another")
    assert fitting("new") is None


@pytest.mark.parametrize(("seconds", "is_next"), [(-1, False), (0, True), (1, True)])
def test_a_secret_from_the_very_second_of_the_deletion_is_the_next_installations(seconds, is_next):
    claim = put(ClusterState(), CLAIM, "data", deletionTimestamp=NOW.isoformat())
    assert needs.is_of_next_installation(NOW + timedelta(seconds=seconds), claim) == is_next
