"""Nobody learns a value that they could not have read."""

import base64
import json
import shlex
import ssl
import urllib.request

import pytest

from deletionguard.api import names
from deletionguard.api.resources import NAMESPACE, SECRET
from deletionguard.cache.times import utc_now
from deletionguard.kube.client import ApiError
from tests.databases import test_restores as databases
from tests.faults.reviews import path_of
from tests.secrets import steps
from tests.secrets.steps import App, made_up, password, secret, settled
from tests.support import build, wait_for
from tests.support.steps import RETAIN, succeeded

pytestmark = pytest.mark.usefixtures("nothing_leaks")
CLAIMS = {"persistentvolumeclaims": "get create patch"}


def test_a_guard_keeps_secrets_only_if_its_author_may_read_them(kube, ns):
    app, author = App(kube, ns, guarded=False), steps.user_with(kube, ns, CLAIMS)
    guard = author.create(build.guard(ns, app.claim, name="plain", gates=[RETAIN]))
    assert "new password" in kube.condition(guard, "Ready")["message"]
    assert not steps.copies(kube, ns)
    assert author.patch(guard, {"spec": {"keepSecrets": None}})["spec"]["keepSecrets"] is False

    [warning] = kube.get(guard)["status"]["warnings"]
    kube.kubectl(*shlex.split(warning.partition(": kubectl ")[2]))
    steps.await_kept(kube, ns, app.password)
    kube.patch(guard, {"spec": {"keepSecrets": None}})
    assert "keepSecrets" not in author.patch(guard, {"spec": {"keepFor": "40d"}})["spec"]
    wider = {"spec": {"targets": [build.selecting()]}}
    assert author.patch(guard, wider)["spec"]["keepSecrets"] is False
    with pytest.raises(ApiError, match="needs the verb get on secrets"):
        author.create(build.guard(ns, build.claim(ns), keepSecrets=True))


def test_someone_who_may_only_write_secrets_is_not_shown_the_values(kube, ns):
    app, writer = App(kube, ns), steps.user_with(kube, ns, {"secrets": "create update"})
    app.uninstall()
    own = made_up()
    for dry_run in (True, False):
        shown = writer.create(secret(ns, own), dry_run=dry_run)["data"]
        assert list(shown.values()) == list(secret(ns, own)["data"].values())
    steps.await_password(kube, ns, app.password)

    kube.patch(app.secret, {"metadata": {"annotations": {names.PINNED_KEYS: "password"}}})
    as_helm = {"fieldManager": "helm", "dryRun": "All"}
    with pytest.raises(ApiError, match="To change it, first"):
        writer.run(writer.client.request("PUT", SECRET.path(ns, "login"), secret(ns, own), params=as_helm))


def test_secrets_go_to_another_namespace_only_on_the_request_of_someone_who_could_read_them(kube, ns):
    app, theirs = App(kube, ns), kube.namespace()
    app.prune()
    restorer = steps.user_with(kube, ns, CLAIMS)
    kube.grant(restorer, "edit", theirs)
    assert "was not put back" in succeeded(
        restorer.act("Restore", app.claim, restore={"toNamespace": theirs, "withSecrets": True})
    )
    succeeded(restorer.act("Restore", app.claim, restore={"toNamespace": theirs, "withSecrets": True}))
    assert (kube.read(theirs, "data"), password(kube, theirs)) == (app.data, None)

    second, elsewhere = App(kube, kube.namespace()), kube.namespace()
    second.prune()
    command = ("restore", "pvc/data", "-n", second.ns, "--to-namespace", elsewhere)
    assert "leave Secret login behind" in steps.shown(kube.cli(*command))
    assert (kube.read(elsewhere, "data"), password(kube, elsewhere)) == (second.data, None)
    assert "was not put back" not in steps.shown(kube.cli(*command, "--with-secrets"))
    assert password(kube, elsewhere) == second.password

    second, elsewhere = App(kube, kube.namespace()), kube.namespace()
    second.prune()
    reader = kube.tenant(second.ns, "edit")
    kube.grant(reader, "edit", elsewhere)
    done = reader.cli("restore", "pvc/data", "--to-namespace", elsewhere, "--with-secrets")
    assert f"put Secret login into {elsewhere}" in steps.shown(done)
    assert password(kube, elsewhere) == second.password


def test_a_restore_overwrites_a_secret_elsewhere_only_for_someone_who_could_change_it(kube, ns):
    app, theirs = App(kube, ns), App(kube, kube.namespace())
    app.prune()
    rights = {"persistentvolumeclaims": "get list create patch delete", "pods": "list"}
    restorer = steps.user_with(kube, ns, {**rights, "secrets": "get create"})
    for binding in kube.list("rolebindings", ns):
        kube.grant(restorer, binding["roleRef"]["name"], theirs.ns)

    move = ("restore", "pvc/data", "--to-namespace", theirs.ns, "--with-secrets", "--replace", "--yes")
    assert "was not put back" in steps.shown(restorer.cli(*move))
    assert (kube.read(theirs.ns, "data"), password(kube, theirs.ns)) == (app.data, theirs.password)

    again = restorer.act("Restore", app.claim, restore={"toNamespace": theirs.ns, "withSecrets": True})
    assert password(kube, theirs.ns) == theirs.password
    assert "was not put back" in succeeded(again)


def test_the_next_tenant_of_a_namespace_gets_nothing(kube, ns):
    app = App(kube, ns, restoreOnRecreate=True)
    steps.remove(kube, kube.get(NAMESPACE, None, ns))
    own = made_up()
    kube.create(build.namespace(ns))
    assert settled(kube, secret(ns, own)) == own
    steps.await_kept(kube, ns, app.password)


def test_a_bulk_restore_brings_secrets_into_a_recreated_namespace_only_if_it_is_told(kube, ns):
    command = ("restore", "-A", "--since", utc_now().isoformat(), "--yes")
    app = App(kube, ns)
    steps.remove(kube, kube.get(NAMESPACE, None, ns))
    kube.create(build.namespace(ns))
    assert kube.cli(*command, check=False).returncode == 1
    assert password(kube, ns) is None

    for manifest in (secret(ns, made_up()), build.claim(ns), steps.workload(ns)):  # The claim waits.
        kube.create(manifest)
    assert "Secret login" in steps.shown(kube.cli(*command, "--trust-namespace-name"))
    assert (kube.read(ns, "data"), password(kube, ns)) == (app.data, app.password)


def test_a_namespace_whose_name_is_trusted_gets_its_secret_at_once(kube, cluster_guard):
    labels = {"team": build.unique("team")}
    ns = kube.namespace(labels=labels)
    app, scope = App(kube, ns, guarded=False), {"namespaceSelector": {"matchLabels": labels}}
    terms = {"gates": [RETAIN], "keepSecrets": True, "restoreOnRecreate": True, "trustNamespaceName": True}
    kube.condition(cluster_guard(build.selecting(), **scope, **terms), "Ready")
    steps.remove(kube, kube.get(NAMESPACE, None, ns))

    kube.create(build.namespace(ns, labels=labels))
    assert settled(kube, secret(ns, made_up())) == app.password
    assert kube.read(kube.create(build.claim(ns))) == app.data


def test_a_volumes_secret_in_another_namespace_is_not_kept(kube, ns):
    other = kube.namespace()
    kube.create(secret(other, made_up()))
    kube.create(secret(ns, made_up()))
    storage = kube.create(build.storage_class(**build.class_secret("node-stage", other, "login")))
    claim, _ = kube.filled_claim(ns, storageClassName=storage["metadata"]["name"])
    kube.protect(ns, claim, gates=[RETAIN], keepSecrets=True)
    steps.remove(kube, claim)
    assert steps.copies(kube, ns) == steps.copies(kube, other) == []


def ask(sandbox, endpoint, manifest):
    """Sends the sandbox's webhook a CREATE that the API server has not seen, and returns the answer."""
    kube, resource = sandbox.kube, sandbox.kube.resource(manifest)
    request = {
        "uid": "1",
        "kind": {"group": resource.group, "version": resource.version, "kind": resource.kind},
        "resource": {"resource": resource.plural},
        "namespace": manifest["metadata"]["namespace"],
        "userInfo": {"username": "admin", "groups": ["system:masters"]},
        "object": manifest,
    }
    context = ssl.create_default_context()
    context.check_hostname, context.verify_mode = False, ssl.CERT_NONE
    direct = urllib.request.build_opener(
        urllib.request.ProxyHandler({}), urllib.request.HTTPSHandler(context=context)
    )
    url = f"https://{sandbox.operator_pods()[0]['status']['podIP']}:9443{path_of(kube, endpoint)}"
    with direct.open(url, json.dumps({"request": request}).encode(), timeout=30) as answer:
        response = json.load(answer)["response"]
    return response | {"patch": json.loads(base64.b64decode(response.get("patch", "W10=")))}


def test_a_request_to_the_webhook_shows_no_value_and_creates_no_secret(sandbox, kube, ns):
    app = App(kube, ns, restoreOnRecreate=True)
    app.prune()
    wrong, right = (ask(sandbox, "secret", secret(ns, guess)) for guess in (made_up(), app.password))
    assert wrong == right
    assert [change["op"] for change in right["patch"]] == ["add", "add", "move"]
    steps.SHOWN.append(json.dumps(right))

    answer = ask(
        sandbox, "create", build.manifest("v1", "PersistentVolumeClaim", ns, "data", spec=app.claim["spec"])
    )
    assert answer["allowed"], answer
    wait_for(lambda: "waiting for the new claim" in str(kube.record(app.claim)["status"]["restores"]))
    assert password(kube, ns) is None
    assert kube.read(kube.create(build.claim(ns))) == app.data
    assert password(kube, ns) == app.password


def test_a_request_for_a_database_brings_no_secret_until_the_database_is_there(sandbox, kube, ns, define):
    define(databases.CLUSTERS)
    cluster, value, by_hand = kube.create(databases.manifest(ns)), made_up(), made_up()
    claim = kube.bound(kube.create(databases.claim_of(cluster, 1)))

    def owned(manifest, owner):
        manifest["metadata"]["ownerReferences"] = [{**build.target(owner), "uid": owner["metadata"]["uid"]}]
        return manifest

    uses = {"replicas": 0, "claims": ["db-1"], "container": {"envFrom": [{"secretRef": {"name": "by-hand"}}]}}
    going = kube.create(secret(ns, by_hand, "by-hand")), kube.create(build.deployment(ns, **uses))
    kube.create(owned(secret(ns, value), cluster))
    kube.condition(kube.protect(ns, cluster, count=2, gates=[RETAIN], restoreOnRecreate=True), "Ready")
    steps.remove(kube, *going, cluster)
    kube.gone(claim)
    kube.gone(SECRET, ns, "login")

    wait_for(lambda: ask(sandbox, "database", databases.manifest(ns))["allowed"] and kube.get(claim))
    wait_for(lambda: kube.record(claim)["status"]["restores"][0]["state"] == "Done")
    assert kube.list(SECRET, ns) == []

    cluster = kube.create(databases.manifest(ns))
    steps.await_password(kube, ns, value)
    kube.patch(
        claim,
        {"metadata": {"ownerReferences": databases.claim_of(cluster, 1)["metadata"]["ownerReferences"]}},
    )
    kube.create(build.deployment(ns, **uses))
    wait_for(lambda: password(kube, ns, "by-hand") == by_hand)
    kube.delete(SECRET, ns, "login")  # As if its operator had been quicker than ours.
    assert settled(kube, owned(secret(ns, made_up()), cluster)) == value


def test_without_the_chart_value_the_operator_has_no_right_and_the_guard_says_so(bare_sandbox):
    bare_sandbox.install({"keepSecrets": False})
    kube, operator = bare_sandbox.kube, bare_sandbox.operator_account
    ns = kube.namespace()
    assert not operator.run(operator.client.can("get", SECRET, ns))
    claim, _ = kube.filled_claim(ns)
    guard = kube.protect(ns, claim, gates=[RETAIN])
    assert "chart value" in kube.condition(guard, "Ready")["message"]
    guard = kube.patch(guard, {"spec": {"keepSecrets": True}})
    assert "chart value" in kube.condition(guard, "Ready", "False", reason="SecretsNotEnabled")["message"]

    kube.delete(claim)
    wait_for(lambda: "chart value" in kube.record(claim, "Saving")["status"]["message"])
    succeeded(kube.act("Override", claim, reason="a test"))
    kube.gone(claim)
