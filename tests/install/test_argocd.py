"""The examples under real Argo CD. `make test-argocd ARGOCD=/path/to/argocd` runs these."""

import json
import os
import shutil
import socket
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime

import pytest
import yaml

from deletionguard.api import names
from deletionguard.api import resources as r
from deletionguard.api.base import stamp
from deletionguard.deletions.own_application import HOOK_JOB
from tests.install import argocd, incident, shop
from tests.install.argocd import Repository, example
from tests.notify.receivers import WebReceiver, set_addresses
from tests.support import build, unique, wait_for
from tests.support.custody import objection
from tests.support.steps import ours
from tests.support.teams import APPROVAL, brake

BINARY = os.environ.get("DELETIONGUARD_ARGOCD")
pytestmark = pytest.mark.skipif(not BINARY, reason="DELETIONGUARD_ARGOCD does not name an argocd binary")


@pytest.fixture(scope="module")
def argo(bare_sandbox, tmp_path_factory):
    if [name for _, name in socket.if_nameindex()] != ["lo"]:
        pytest.fail("Argo CD's controller listens on every interface: run this by `make test-argocd`")
    for program in ("redis-server", "git", "git-verify-wrapper.sh"):  # The last comes with Argo CD.
        assert shutil.which(program), f"Argo CD needs {program} on the PATH"
    with argocd.running(bare_sandbox, BINARY, tmp_path_factory.mktemp("argocd")) as running:
        yield running


@pytest.fixture(scope="module")
def charts(tmp_path_factory):
    repository = Repository(tmp_path_factory.mktemp("charts"))
    shutil.copytree(argocd.ROOT / "charts", repository.directory / "charts")
    repository.commit()
    return repository


@pytest.fixture(scope="module")
def installed(argo, charts):
    operator = example("deletionguard")
    operator["spec"]["source"]["helm"]["valuesObject"]["keepSecrets"] = True
    operator["spec"]["source"]["helm"]["valuesObject"]["notifications"] = {"routes": [{"name": "chat"}]}
    applications = [argo.add(each, charts) for each in (example("deletionguard-crds"), operator)]
    return [argo.settled(each, charts) for each in applications]


@pytest.fixture
def kube(argo, installed):
    return argo.kube


@pytest.fixture
def git(tmp_path):
    return Repository(tmp_path)


def deploy(argo, git, ns, *manifests):
    """Returns the Application, the live claim and the bytes in it."""
    git.commit(*manifests)
    application = example("guarded-app")
    application["metadata"]["name"], application["spec"]["destination"]["namespace"] = unique("shop"), ns
    application = argo.settled(argo.add(application, git), git)
    argo.kube.protected(manifests[0], 2)
    claim = argo.kube.bound(ns, "data")
    return application, claim, argo.kube.fill(claim)


def test_the_charts_and_the_guarded_objects_stay_synced(argo, installed, kube, git, ns):
    application, claim, _ = deploy(argo, git, ns, *shop.manifests(ns))
    assert "deletionguard.io/db" in claim["metadata"]["finalizers"]
    for each in (*installed, application):
        status = argo.refresh(each)["status"]
        assert (status["sync"]["status"], status["health"]["status"]) == ("Synced", "Healthy")
        assert status["operationState"] == each["status"]["operationState"], "it had to heal something"
        assert "conditions" not in status


def test_thirty_applications_that_go_with_their_namespaces_come_back_with_bytes_and_passwords(
    argo, kube, git
):
    labels = {"names": unique("trusted")}
    terms = {"restoreOnRecreate": True, "keepSecrets": True, "trustNamespaceName": True}
    selection = build.selecting("Deployment", "apps/v1")
    guard = kube.protect(None, selection, count=0, namespaceSelector={"matchLabels": labels}, **terms)
    incident.commit_chart(git, labels)
    shops = [unique("shop") for _ in range(30)]
    applications = [argo.add(incident.application(ns), git) for ns in shops]
    before = {ns: (kube.fill(ns, "data"), incident.password_seen(kube, ns)) for ns in shops}
    assert len({password for _, password in before.values()}) == len(shops)
    kube.protected(guard, 2 * len(shops))
    kube.condition(guard, "Ready")

    for application in applications:
        kube.delete(application)
    for ns, application in zip(shops, applications, strict=True):
        kube.gone(application)
        kube.gone(r.NAMESPACE, None, ns)

    incident.commit_chart(git, labels)  # A new commit, so that the chart makes up new passwords.
    applications = [argo.add(incident.application(ns), git) for ns in shops]
    assert {ns: (kube.read(ns, "data"), incident.password_seen(kube, ns)) for ns in shops} == before
    for application in applications:
        kube.until(application, lambda it: it["status"]["health"]["status"] == "Healthy")
    kube.condition(guard, "Degraded", "False")

    kube.protected(kube.patch(guard, {"spec": {"mode": "Disabled"}}), 0)
    for obj in (*applications, guard):
        kube.delete(obj)
    for application in applications:
        kube.gone(application)


def test_a_presync_hook_takes_a_checkpoint_and_only_replace_goes_back_to_it(argo, kube, git, ns):
    hook = yaml.safe_load_all((argocd.ROOT / "examples/argocd/checkpoint-hook.yaml").read_text())
    manifests = [*shop.manifests(ns), *hook]
    application, claim, data = deploy(argo, git, ns, *manifests)

    git.commit(*manifests, shop.bad_migration(ns, "data"))
    argo.settled(application, git)
    [checkpoint] = json.loads(kube.cli("history", "pvc/data", "-n", ns, "-o", "json").stdout)["items"]
    git.commit(*manifests)
    argo.settled(application, git)
    assert kube.read(claim) == shop.RUINED

    uid = checkpoint["spec"]["target"]["uid"]
    kube.cli("restore", "statefulset/db", "-n", ns, "--replace", "--uid", uid, "--yes")
    argo.settled(application, git)
    assert kube.read(ns, "data") == data


@pytest.mark.parametrize("guard_too", [False, True])
def test_a_prune_is_snapshotted_and_a_revert_brings_the_data_back(argo, kube, git, ns, guard_too):
    guard, workload, _ = manifests = shop.manifests(ns)
    other = build.config_map(ns)  # Argo CD does not sync an empty application by itself.
    application, claim, data = deploy(argo, git, ns, *manifests, other)

    git.commit(other, *([] if guard_too else [guard]))
    argo.settled(application, git)
    assert shop.saved_snapshots(kube, claim) == [(True, "Ready")]
    assert (kube.get(claim), kube.get(workload), kube.get(guard) is None) == (None, None, guard_too)

    git.git("revert", "--no-edit", "HEAD")
    argo.settled(application, git)
    assert kube.read(ns, "data") == data
    assert kube.ready(workload)


def test_a_missing_snapshot_class_degrades_and_a_commit_mends_it(argo, kube, git, ns):
    mended, *targets = shop.manifests(ns)
    broken = shop.manifests(ns, "no-such-class")[0]
    application, claim, data = deploy(argo, git, ns, mended, *targets)

    git.commit(broken)
    argo.refresh(application)
    degraded = kube.until(application, lambda it: it["status"]["health"]["status"] == "Degraded")
    [shown] = [each for each in degraded["status"]["resources"] if each["kind"] == "DeletionGuard"]
    assert "no-such-class" in shown["health"]["message"]
    kube.until(application, lambda it: it["status"]["operationState"]["retryCount"] > 0)
    assert "deletionTimestamp" not in kube.get(claim)["metadata"]
    assert kube.read(claim) == data

    git.commit(mended)
    argo.settled(application, git)
    assert shop.saved_snapshots(kube, claim) == [(True, "Ready")]


@pytest.mark.standin
def test_a_snapshot_that_fails_after_the_prune_is_mended_by_a_commit(argo, kube, git, ns):
    failing = kube.create(build.snapshot_class(error="the array is full"))["metadata"]["name"]
    guard, *targets = shop.manifests(ns, failing)
    guard["spec"]["gates"][0]["timeout"] = "1s"
    application, claim, _ = deploy(argo, git, ns, guard, *targets)

    git.commit(guard)
    argo.refresh(application)
    kube.record(claim, "Saving")
    kube.until(application, lambda it: it["status"]["health"]["status"] == "Degraded")

    git.commit(shop.manifests(ns)[0])
    argo.settled(application, git)
    assert (True, "Ready") in shop.saved_snapshots(kube, claim)


def test_a_refused_prune_is_retried_until_it_is_approved(argo, kube, git, ns):
    guard, workload, claim = shop.manifests(ns)
    guard["spec"]["gates"].append({"name": "second-person", "approval": {}})
    application, claim, _ = deploy(argo, git, ns, guard, workload, claim)

    git.commit(guard)
    argo.refresh(application)
    kube.until(application, lambda it: "deletionguard approve" in it["status"]["operationState"]["message"])
    approver = kube.tenant(ns, "deletionguard-approver")
    for each in (kube.get(workload), claim):
        kube.record(each, "Pending")
        approver.act("Approve", each)
    argo.settled(application, git)
    assert shop.saved_snapshots(kube, claim) == [(True, "Ready")]


def test_thirty_applications_deleted_at_once_trip_the_brake_send_one_message_and_keep_running(
    argo, kube, git
):
    labels = {"tier": unique("production")}
    terms = {"gates": [brake(3), build.SNAPSHOT_GATE], "namespaceSelector": {"matchLabels": labels}}
    selection, name = build.selecting("Deployment", "apps/v1"), unique("production")
    guard = kube.protect(None, selection, name=name, count=0, **terms)
    git.commit(build.claim(None), build.deployment(None, claims=["data"]))
    shops = [kube.namespace(unique("shop"), labels=labels) for _ in range(30)]
    applications = {ns: argo.add(incident.application(ns), git) for ns in shops}
    data = {ns: kube.fill(ns, "data") for ns in shops}
    kube.protected(guard, 2 * len(shops))
    for ns in shops:
        kube.ready(r.DEPLOYMENT, ns, "app")
    pods = {ns: kube.list(r.POD, ns)[0]["metadata"]["uid"] for ns in shops}

    with WebReceiver() as chat, ThreadPoolExecutor(len(shops)) as pool:
        set_addresses(kube, chat=chat.chat_address)
        kube.cli("test-notifications")
        began, before = stamp(datetime.now(UTC)), len(chat.bodies)
        refusals = dict(
            zip(shops, pool.map(lambda ns: objection(kube.delete, applications[ns]), shops), strict=True)
        )
        stopped = [ns for ns in shops if refusals[ns]]
        assert len(stopped) == 27
        assert [refusals[ns] for ns in stopped if f"resume cdg/{name}" not in refusals[ns]] == []
        kube.condition(guard, "Degraded", reason="BrakeOn")
        for ns in set(shops) - set(stopped):
            kube.gone(applications[ns])
        for ns in stopped:  # As a generator does.
            kube.refusal(applications[ns])
        wait_for(lambda: len(chat.bodies) > before)
        # Whatever else was to be said comes before, or with, the news of this.
        marker = kube.create(build.config_map(kube.namespace(), "marker"))
        kube.protect(marker["metadata"]["namespace"], marker, gates=[APPROVAL])
        kube.refusal(marker)
        wait_for(lambda: "ConfigMap/marker" in json.dumps(chat.bodies))
        message, last = chat.bodies[before:]
        assert f"resume cdg/{name}" in message["message"]
        assert "shop-" not in json.dumps(last)
        kube.delete(r.GUARD, marker["metadata"]["namespace"], "guard")

    for ns in stopped:
        (pod,) = kube.list(r.POD, ns)
        assert (pod["metadata"]["uid"], pod["status"]["phase"]) == (pods[ns], "Running")
        assert "deletionTimestamp" not in kube.get(applications[ns])["metadata"] | pod["metadata"]
    kube.cli("restore", "-A", "--since", began, "--yes")
    assert {ns: kube.read(ns, "data") for ns in shops} == data

    kube.protected(kube.patch(guard, {"spec": {"mode": "Disabled"}}), 0)
    for obj in (*applications.values(), guard):
        kube.delete(obj)
    for application in applications.values():
        kube.gone(application)


def test_a_pull_request_that_retires_a_database_prunes_it_with_no_command(argo, kube, git, ns):
    guard, workload, claim = shop.manifests(ns)
    guard["spec"]["gates"].append({"name": "meant", "retired": {}})
    application, live, _ = deploy(argo, git, ns, guard, workload, claim)

    git.commit(guard)  # A bad merge.
    argo.refresh(application)
    kube.until(application, lambda it: "spec.retire" in it["status"]["operationState"]["message"])
    kube.ready(workload)

    guard["spec"]["retire"] = [build.target(workload), build.target(claim)]
    git.commit(guard)
    argo.settled(application, git)
    assert (kube.get(workload), kube.get(claim)) == (None, None)
    assert shop.saved_snapshots(kube, live) == [(True, "Ready")]


def test_only_the_deletion_waits_and_its_revert_closes_the_request(argo, kube, git, ns):
    guard, workload, claim = shop.manifests(ns)
    guard["spec"]["gates"].append({"name": "second-person", "approval": {"groups": ["dba"]}})
    application, live, data = deploy(argo, git, ns, guard, workload, claim, build.config_map(ns))

    for edition in ("first", "later"):
        settings = build.config_map(ns, data={"edition": edition})
        git.commit(guard, settings)
        argo.refresh(application)
        kube.until(settings, lambda it, edition=edition: it["data"] == {"edition": edition})
        kube.until(kube.record(live, "Pending"), lambda it: it["status"]["prunedBy"])
    shown = kube.until(application, lambda it: "group dba" in json.dumps(it["status"]["resources"]))
    assert "Waiting deletions: 2" in json.dumps(shown["status"]["resources"])

    git.commit(guard, workload, claim, settings)
    argo.settled(application, git)
    assert "back in Git" in kube.record(live, "Expired")["status"]["message"]
    approver = kube.tenant(ns, "edit", "deletionguard-approver", groups=["dba"])
    answer = approver.cli("approve", "pvc/data", "-n", ns, "--delete", check=False)
    assert (answer.returncode, "no deletion of" in answer.stderr) == (1, True)
    assert kube.read(live) == data


@pytest.mark.parametrize("commits", ["two commits", "one commit and a command"])
def test_a_claim_is_renamed_in_git_although_it_is_pruned_last(argo, kube, git, ns, commits):
    guard, workload, claim = shop.manifests(ns)
    application, _, data = deploy(argo, git, ns, guard, workload, claim)
    renamed = build.claim(ns, "orders", annotations={names.RESTORE_FROM: "data"})
    workload["spec"]["template"]["spec"] = build.pod_spec(claims=["orders"])

    if commits == "two commits":
        git.commit(guard)
        argo.settled(application, git)
    git.commit(guard, workload, renamed)
    argo.refresh(application)
    if commits != "two commits":
        command = f"kubectl deletionguard delete pvc/data -n {ns}"
        wait_for(lambda: any(command in event["message"] for event in kube.list(r.EVENT, ns)))
        kube.cli(*command.split()[2:])
    argo.settled(application, git)
    assert kube.read(ns, "orders") == data


def test_an_application_that_needs_approval_is_refused_whole_and_goes_once_it_has_it(argo, kube, git, ns):
    guard, workload, claim = shop.manifests(ns)
    guard["spec"]["gates"].append(APPROVAL)
    application, live, _ = deploy(argo, git, ns, guard, workload, claim)
    name = f"application.argoproj.io/{application['metadata']['name']}"

    assert f"approve {name} -n argocd" in kube.refusal(application)
    assert argo.refresh(application)["status"]["health"]["status"] == "Healthy"
    kube.as_user("bo", ["system:masters"]).cli("approve", name, "-n", "argocd", "--delete")
    assert shop.saved_snapshots(kube, live) == [(True, "Ready")]


def test_the_runbook_brings_back_an_application_that_another_cluster_has_stranded(argo, kube, git, ns):
    """To the operator, an Argo CD that knows this cluster by another address is in another cluster."""
    guard, workload, claim = shop.manifests(ns)
    guard["spec"]["gates"].append({**APPROVAL, "when": "target.kind == 'PersistentVolumeClaim'"})
    git.commit(guard, workload, claim)
    manifest = incident.application(ns)
    manifest["spec"]["destination"]["server"] = argo.add_own_cluster()
    application = argo.settled(argo.add(manifest, git), git)
    kube.protected(guard, 2)
    live = kube.bound(ns, "data")
    data = kube.fill(live)

    kube.delete(application)
    kube.record(live, "Pending")
    kube.gone(workload)

    kube.patch(application, {"metadata": {"finalizers": None}})
    kube.gone(application)
    kube.cli("cancel", "pvc/data", "-n", ns)
    argo.settled(argo.add(manifest, git), git)
    kube.ready(workload)
    assert kube.read(live) == data


def test_the_resource_actions_cancel_in_the_name_of_whoever_creates_them(argo, kube, ns, tmp_path):
    settings = kube.create(build.config_map(ns))
    guard = kube.protect(ns, settings, gates=[APPROVAL])
    kube.refusal(settings)
    guard = kube.until(guard, lambda it: it["status"]["deletions"])
    (tmp_path / "guard.json").write_text(json.dumps(guard))
    (tmp_path / "cm.json").write_text(
        json.dumps(build.config_map("argocd", "argocd-cm", **example("argocd-cm")))
    )

    def run(verb, *arguments):
        overrides = (BINARY, "admin", "settings", "resource-overrides", verb, tmp_path / "guard.json")
        return kube.execute(*overrides, *arguments, "--argocd-cm-path", tmp_path / "cm.json").stdout

    assert run("list-actions").split()[2:] == ["cancel-deletions", "false", "retry-gates", "false"]
    for name, phase in (("cancel-deletions", "Cancelled"), ("retry-gates", "Pending")):
        action = yaml.safe_load(run("run-action", name).partition("created:")[2])
        assert kube.ended(kube.create(action))["spec"]["author"]["username"] == kube.name
        kube.record(settings, phase)
    kube.delete(guard)


def test_deleting_the_application_does_not_deadlock(argo, kube, git, ns):
    manifests = shop.manifests(ns)
    application, _, data = deploy(argo, git, ns, *manifests)
    kube.delete(application)
    kube.gone(application)
    assert [kube.get(each) for each in manifests] == [None] * 3
    kube.cli("restore", "pvc/data", "-n", ns, "--yes")
    assert kube.read(ns, "data") == data


UNINSTALLS = int(os.environ.get("DELETIONGUARD_UNINSTALLS", 2))


def test_deleting_our_own_application_is_refused_while_a_guard_exists(argo, installed, kube, ns):
    operator, guard = installed[1], kube.protect(ns, kube.filled_claim(ns)[0])
    pods = {pod["metadata"]["uid"] for pod in kube.sandbox.operator_pods()}
    for _ in range(20):
        assert "delete the guards first" in kube.refusal(operator)
        assert "deletionTimestamp" not in argo.refresh(operator)["metadata"]
    assert {pod["metadata"]["uid"] for pod in kube.sandbox.operator_pods()} == pods
    kube.delete(guard)


def hurry_until_the_hook_starts(kube, application):
    """Has Argo CD look again at once, before its cache shows the Job that it has just created."""

    def has_started():
        kube.patch(application, {"metadata": {"annotations": {"example.com/touched": unique("at")}}})
        return kube.get(r.JOB, "deletionguard-system", HOOK_JOB)

    wait_for(has_started)


def test_without_guards_the_hook_is_waited_for_and_leaves_only_the_vault(argo, charts, installed, kube, ns):
    """Last, since it takes the installation away."""
    crds, operator = installed
    for application in kube.list("application", argocd.NAMESPACE):
        if not application["metadata"]["name"].startswith("deletionguard"):
            kube.patch(application, {"metadata": {"finalizers": None}})
            kube.delete(application)
    for left in kube.list(r.GUARD):
        kube.delete(left)
    claim, _ = kube.filled_claim(ns)
    with_bin = example("deletionguard")
    with_bin["spec"]["source"]["helm"]["valuesObject"] |= {"recycleBin": {"enabled": True}, "replicas": 1}
    kube.patch(operator, {"spec": {"source": {"helm": with_bin["spec"]["source"]["helm"]}}})

    for count in range(UNINSTALLS):
        operator = argo.settled(argo.add(with_bin, charts) if count else operator, charts)
        kube.until(claim, lambda it: any(map(names.is_ours, it["metadata"]["finalizers"])))
        wait_for(lambda operator=operator: not objection(kube.delete, operator))
        hurry_until_the_hook_starts(kube, operator)
        kube.gone(operator)
        assert not ours(kube, claim), f"uninstall {count + 1} skipped the hook"
        assert kube.list(r.VALIDATING_WEBHOOKS) == kube.list(r.POLICY_BINDING) == []

    kube.delete(kube.patch(crds, {"metadata": {"finalizers": ["resources-finalizer.argocd.argoproj.io"]}}))
    kube.gone(crds)
    for kept in (kube.get(r.NAMESPACE, None, names.VAULT), kube.get(r.CRD, None, r.RECORD.qualified)):
        assert not {"deletionTimestamp", "finalizers"} & set(kept["metadata"])
