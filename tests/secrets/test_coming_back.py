"""The application ends up with the values that its data goes with."""

import json
import re
from datetime import datetime, timedelta

import pytest

from deletionguard.api import names
from deletionguard.api.resources import RECORD, SECRET
from deletionguard.api.secret_fillers import DATA_HASH
from deletionguard.cache.times import utc_now
from deletionguard.kube.client import ApiError
from tests.secrets import steps
from tests.secrets.steps import App, made_up, password, password_in, secret, settled
from tests.support import build, wait_for
from tests.support.steps import RETAIN, event, restored, succeeded

pytestmark = pytest.mark.usefixtures("nothing_leaks")


@pytest.mark.parametrize("major", [3, 4])
def test_a_reinstalled_chart_gets_its_old_password_and_upgrades_leave_it(kube, ns, tmp_path, major):
    chart = steps.chart_that_makes_up_a_password(tmp_path)

    def helm(verb, *more):
        return steps.shown(kube.helm(verb, "db", *more, "-n", ns, major=major))

    helm("install", chart)
    original, claim = steps.remembered(password(kube, ns)), kube.bound(ns, "data-db-0")
    guard = kube.protect(ns, claim, gates=[RETAIN])
    kube.condition(guard, "Ready")
    helm("uninstall")
    assert password(kube, ns) is None

    assert "giving Secret login the values of password" in helm("install", chart)
    steps.await_password(kube, ns, original)
    assert "kept the values of password" in helm("upgrade", chart)
    assert password(kube, ns) == original
    kube.until(guard, lambda it: f"{ns}/login" in it["status"]["warnings"][0])

    kube.kubectl("annotate", "secret", "login", "-n", ns, f"{names.PINNED_KEYS}-")
    helm("upgrade", chart)
    assert password(kube, ns) != original
    steps.await_kept(kube, ns, steps.remembered(password(kube, ns)))


@pytest.mark.parametrize("major", [3, 4])
def test_a_rollback_after_a_refused_uninstall_has_the_password_of_the_data(kube, ns, tmp_path, major):
    chart, rotated = steps.chart_that_makes_up_a_password(tmp_path), made_up()
    (chart / "templates" / "db.yaml").write_text(json.dumps(steps.workload(ns)))
    (chart / "templates" / "claim.yaml").write_text(json.dumps(build.claim(ns)))
    kube.helm("install", "db", chart, "-n", ns, major=major)
    claim = kube.bound(ns, "data")
    kube.protect(ns, claim, gates=[{"name": "ask", "approval": {}}, RETAIN])
    kube.patch(SECRET, ns, "login", {"data": secret(ns, rotated)["data"]})  # Helm's history does not have it.
    steps.await_kept(kube, ns, rotated)

    assert kube.helm("uninstall", "db", "-n", ns, major=major, check=False).returncode != 0
    assert password(kube, ns) is None
    steps.shown(kube.helm("rollback", "db", "1", "-n", ns, major=major))
    steps.await_password(kube, ns, rotated)
    assert kube.bound(ns, "data")["metadata"]["uid"] == claim["metadata"]["uid"]


def test_a_revert_gets_the_password_and_the_secrets_that_are_not_in_git(kube, ns):
    app, by_hand = App(kube, ns, restoreOnRecreate=True), made_up()
    extra = kube.create(secret(ns, by_hand, "by-hand"))
    kube.patch(app.workload, {"spec": steps.workload(ns, "login", "by-hand")["spec"]})
    steps.await_kept(kube, ns, app.password, by_hand)
    kube.delete(extra)
    assert app.prune()["status"]["secrets"] == ["by-hand", "login"]

    assert settled(kube, secret(ns, made_up())) == app.password
    claim = kube.create(build.claim(ns))
    assert kube.read(claim) == app.data
    assert password(kube, ns, "by-hand") == by_hand

    # Another manager's made-up value is no conflict, and changes nothing.
    steps.apply(kube, secret(ns, made_up(), "by-hand"))
    assert password(kube, ns, "by-hand") == by_hand
    rotated = made_up()
    assert password_in(kube.patch(extra, {"data": secret(ns, rotated)["data"]})) == rotated


def test_a_quick_reinstall_does_not_overwrite_what_is_saved(kube, ns):
    app, newer = App(kube, ns, restoreOnRecreate=False), made_up()
    pod = kube.ready(kube.create(build.pod(ns, claims=["data"])))
    app.uninstall()
    kube.delete(app.claim)
    kube.record(app.claim, "Saving")
    assert settled(kube, secret(ns, newer)) == newer  # Its claim does not come back by itself.
    kube.create(steps.workload(ns))
    steps.remove(kube, pod)
    kube.gone(app.claim)
    assert (kube.read(ns, "data"), password(kube, ns)) == (None, newer)

    steps.shown(kube.cli("restore", "pvc/data", "-n", ns, "--replace", "--yes"))
    assert (kube.read(ns, "data"), password(kube, ns)) == (app.data, app.password)
    assert list(map(password_in, steps.copies(kube, ns, "replaced"))) == [newer]


def test_a_claim_that_is_set_aside_keeps_its_own_password(kube, ns):
    app, newer = App(kube, ns, restoreOnRecreate=False), made_up()
    app.prune()
    kube.create(secret(ns, newer))
    kube.create(steps.workload(ns))
    empty, _ = kube.filled_claim(ns)
    pod = kube.ready(kube.create(build.pod(ns, claims=["data"])))
    steps.await_kept(kube, ns, app.password, newer)

    kube.delete(empty)
    older = build.target(app.claim) | {"uid": app.claim["metadata"]["uid"]}
    restore = kube.create(build.action(ns, "Restore", older))
    wait_for(lambda: password(kube, ns) == app.password)
    steps.remove(kube, pod)
    succeeded(kube.ended(restore))
    steps.await_kept(kube, ns, app.password, newer, app.password)


def test_going_back_to_a_checkpoint_brings_its_password_unless_a_live_member_has_another(kube, ns):
    old, rotated, database = made_up(), made_up(), build.statefulset(ns, replicas=2)
    database["spec"]["template"]["spec"]["containers"][0]["envFrom"] = [{"secretRef": {"name": "login"}}]
    login, database = kube.create(secret(ns, old)), kube.ready(kube.create(database))
    kube.condition(kube.protect(ns, database, count=3, gates=[RETAIN]), "Ready")
    kube.cli("checkpoint", "sts/db", "-n", ns)
    kube.patch(login, {"data": secret(ns, rotated)["data"]})
    steps.await_kept(kube, ns, rotated, rotated)
    replaced = kube.bound(ns, "data-db-0")

    said = steps.shown(kube.cli("restore", "sts/db", "-n", ns, "--replace", "--yes"))
    assert "give the Secrets that are kept with it their values of that time" in said
    assert password(kube, ns) == old
    steps.await_kept(kube, ns, rotated, rotated, old, old)
    logged = {
        entry["reason"] for record in kube.list(RECORD, ns) for entry in record["status"].get("log", ())
    }
    assert "SecretNeedsAttention" not in logged

    kube.ready(database)
    undo = ("restore", "pvc/data-db-0", "-n", ns, "--replace", "--uid", replaced["metadata"]["uid"], "--yes")
    assert "was not changed" in steps.shown(kube.cli(*undo))  # The other member runs on it.
    assert password(kube, ns) == old


def test_each_restore_sets_the_values_that_it_replaces_aside_under_another_name(kube, ns):
    old, database = made_up(), build.statefulset(ns, replicas=1)
    database["spec"]["template"]["spec"]["containers"][0]["envFrom"] = [{"secretRef": {"name": "login"}}]
    login, database = kube.create(secret(ns, old)), kube.ready(kube.create(database))
    kube.condition(kube.protect(ns, database, count=2, gates=[RETAIN]), "Ready")
    kube.cli("checkpoint", "sts/db", "-n", ns)
    promised = {}
    for _ in range(2):
        data = secret(ns, made_up())["data"]
        kube.ready(database)
        kube.patch(login, {"data": data})
        wait_for(lambda data=data: any(copy["data"] == data for copy in steps.copies(kube, ns)))
        said = steps.shown(kube.cli("restore", "sts/db", "-n", ns, "--replace", "--yes"))
        promised[re.search(r"replaced-[\w-]+", said)[0]] = data
    assert len(promised) == 2
    assert {name: kube.get(SECRET, names.VAULT, name)["data"] for name in promised} == promised


def test_the_only_copy_of_a_password_outlasts_a_guard_that_went_with_its_chart(kube, ns):
    app = App(kube, ns, lingerFor="0s")
    app.uninstall()
    kube.delete(app.guard)
    wait_for(lambda: "unneededSince" in steps.copies(kube, ns)[0]["metadata"]["annotations"][names.KEPT_FROM])
    assert settled(kube, secret(ns, made_up())) == app.password


def test_a_rotation_stands_and_a_restore_leaves_a_secret_that_was_never_deleted(kube, ns):
    app, edited, replaced, later = App(kube, ns), made_up(), made_up(), made_up()
    kube.patch(app.secret, {"data": secret(ns, edited)["data"]})
    steps.await_kept(kube, ns, edited)
    kube.delete(app.secret)
    assert settled(kube, secret(ns, replaced)) == replaced
    steps.await_kept(kube, ns, replaced)

    steps.remove(kube, app.workload, app.claim)
    kube.patch(app.secret, {"data": secret(ns, later)["data"]})
    said = succeeded(kube.act("Restore", app.claim))
    assert "is not as it was saved" in said
    assert password(kube, ns) == later

    (unused,) = re.findall(r"kept-[\w-]+", said)
    for _ in range(2):  # Its pods read the later password, so that is saved with it from now on.
        claim, workload = kube.bound(ns, app.claim["metadata"]["name"]), kube.create(steps.workload(ns))
        steps.remove(kube, claim)
        steps.remove(kube, workload)
        kube.record(claim, "Deleted")
        said = succeeded(kube.act("Restore", claim))
        assert "may not fit" in said
        assert unused in said


@pytest.mark.parametrize("user", ["a custom resource's pod", "the volume", "another application"])
def test_a_secret_that_is_deleted_and_created_under_a_live_application_stays(kube, ns, define, user):
    first, rotated = kube.create(secret(ns, made_up())), made_up()
    storage = build.class_secret("node-stage", ns, "login") if user == "the volume" else {}
    claim, _ = kube.filled_claim(
        ns, storageClassName=kube.create(build.storage_class(**storage))["metadata"]["name"]
    )
    if user == "a custom resource's pod":
        owner = kube.create(build.instance(define(build.crd("Database"), granted=False), ns))
        pod = build.pod(ns, claims=["data"], container={"envFrom": [{"secretRef": {"name": "login"}}]})
        pod["metadata"]["ownerReferences"] = [{**build.target(owner), "uid": owner["metadata"]["uid"]}]
        kube.ready(kube.create(pod))
    elif user == "another application":
        database = kube.create(steps.workload(ns))
        kube.create(
            build.deployment(ns, "web", replicas=0, container={"envFrom": [{"secretRef": {"name": "login"}}]})
        )
    kube.condition(kube.protect(ns, claim, gates=[RETAIN], restoreOnRecreate=True), "Ready")
    if user == "another application":
        steps.remove(kube, database, claim)

    kube.delete(first)
    assert settled(kube, secret(ns, rotated)) == rotated
    if user != "another application":
        steps.await_kept(kube, ns, rotated)


def test_no_pod_starts_before_its_secret_has_the_values_of_its_data(kube, ns):
    app = App(kube, ns)
    app.uninstall()
    reader = build.pod(
        ns,
        claims=["data"],
        script='echo -n "$password" > /data/seen',
        restartPolicy="Never",
        container={"envFrom": [{"secretRef": {"name": "login"}}]},
    )
    with steps.refusing(kube, ns, "UPDATE", probe=kube.create(secret(ns, "probe", "probe"))):
        assert "password" not in kube.create(secret(ns, made_up()))["data"]
        with pytest.raises(ApiError, match="still getting the values"):
            kube.create(reader)
    steps.await_password(kube, ns, app.password)
    assert list(kube.get(app.secret)["data"]) == ["password"]
    kube.until(kube.create(reader), lambda it: it["status"]["phase"] == "Succeeded")
    assert (kube.files(ns, "data") / "seen").read_text() == app.password


def test_a_password_that_external_secrets_generates_is_kept_and_one_from_a_store_is_not(kube, ns, define):
    crd = define(build.crd("ExternalSecret", group="external-secrets.io"), granted=False)
    generated = {"dataFrom": [{"sourceRef": {"generatorRef": {"kind": "Password", "name": "any"}}}]}
    for name, spec in (("login", generated), ("stored", {"dataFrom": [{"extract": {"key": "db"}}]})):
        kube.create({**build.instance(crd, ns, name), "spec": spec})

    def filled(name, digest):
        return secret(ns, made_up(), name, annotations={DATA_HASH: digest})

    old = [kube.create(filled(name, "old")) for name in ("login", "stored")]
    claim, data = kube.filled_claim(ns)
    workload = kube.create(steps.workload(ns, "login", "stored"))
    kube.condition(kube.protect(ns, claim, gates=[RETAIN]), "Ready")
    steps.remove(kube, *old, workload, claim)
    assert kube.record(claim, "Deleted")["status"]["secrets"] == ["login"]

    assert restored(kube, claim) == data
    assert password(kube, ns) is None  # External Secrets would overwrite one that it finds.
    assert settled(kube, filled("login", "new")) == password_in(old[0])
    assert kube.get(old[0])["metadata"]["annotations"][DATA_HASH] == "old"
    assert settled(kube, filled("stored", "new")) != password_in(old[1])


def test_secrets_that_slipped_past_a_stopped_operator_are_repaired_or_reported(sandbox, kube, ns):
    other = kube.namespace()
    app, fixed = App(kube, ns), App(kube, other, secret_fields={"immutable": True})
    pinned = App(kube, kube.namespace())
    pinned.uninstall()
    steps.apply(kube, secret(pinned.ns, made_up()))
    wait_for(
        lambda: "putBack" in steps.copies(kube, pinned.ns)[0]["metadata"]["annotations"][names.KEPT_FROM]
    )
    author = steps.user_with(kube, ns, {"persistentvolumeclaims": "patch"})
    with sandbox.operator_stopped():
        with pytest.raises(ApiError, match="or set keepSecrets: false"):
            author.create(build.guard(ns, app.claim, name="unchecked"))
        steps.apply(kube, secret(pinned.ns, made_up()))
        assert password(kube, pinned.ns) != pinned.password
        app.uninstall()
        fixed.uninstall()
        assert settled(kube, secret(ns, made_up())) != app.password
        wrong = kube.create(secret(other, made_up(), immutable=True))

    assert "Restart the pods" in event(kube, app.claim, "SecretRepaired")["message"]
    assert password(kube, ns) == app.password
    event(kube, pinned.claim, "SecretRepaired")
    assert password(kube, pinned.ns) == pinned.password
    kube.condition(fixed.guard, "Ready", "False", reason="SecretDiffers")
    kube.delete(wrong)
    assert settled(kube, secret(other, made_up(), immutable=True)) == fixed.password
    assert kube.get(wrong)["immutable"]
    kube.condition(fixed.guard, "Ready")


def test_an_operators_secret_comes_with_its_resource_and_has_no_dead_owner(kube, ns, define):
    crd, value = define(build.crd("Database")), made_up()
    owner = kube.create(build.instance(crd, ns))
    reference = {**build.target(owner), "uid": owner["metadata"]["uid"]}
    issued = {"annotations": {"cert-manager.io/certificate-name": "server"}}
    for manifest in (secret(ns, value), secret(ns, made_up(), "tls", **issued), build.claim(ns)):
        manifest["metadata"]["ownerReferences"] = [reference]
        made = kube.create(manifest)
    kube.bound(made)
    guard = kube.protect(ns, owner, count=2, gates=[RETAIN], restoreOnRecreate=True)
    kube.condition(guard, "Ready")
    steps.remove(kube, owner)
    for dependent in ((SECRET, ns, "login"), (SECRET, ns, "tls"), (made,)):
        kube.gone(*dependent)

    kube.create(build.instance(crd, ns))
    back = wait_for(lambda: kube.get(SECRET, ns, "login"))
    assert password_in(back) == value
    assert "ownerReferences" not in back["metadata"]
    assert password(kube, ns, "tls") is None


def test_a_copy_that_only_borrowed_the_volume_brings_the_secrets_too(kube, ns):
    app = App(kube, ns)
    app.prune()
    assert restored(kube, app.claim, restore={"name": "look"}) == app.data
    assert password(kube, ns) == app.password
    steps.remove(kube, kube.get(SECRET, ns, "login"), kube.bound(ns, "look"))
    assert restored(kube, app.claim) == app.data
    assert password(kube, ns) == app.password


def test_a_revert_gets_its_password_though_the_data_has_been_in_another_namespace(kube, ns):
    app, elsewhere = App(kube, ns), kube.namespace()
    app.prune()
    succeeded(kube.act("Restore", app.claim, restore={"toNamespace": elsewhere}))
    steps.remove(kube, kube.bound(elsewhere, "data"))
    assert kube.read(wait_for(lambda: kube.create(build.claim(ns)))) == app.data
    assert password(kube, ns) == app.password


def test_a_secret_does_not_come_back_if_its_claim_does_not(kube, ns):
    app, own = App(kube, ns), made_up()
    app.uninstall()
    kube.cli("delete", "pvc/data", "-n", ns, "--start-empty", "--yes")
    assert settled(kube, secret(ns, own)) == own


@pytest.mark.parametrize("end", ["purge", "expiry", "field removed"])
def test_nothing_stays_in_the_vault(kube, ns, end):
    app = App(kube, ns, keepFor="2s" if end == "expiry" else "1h")
    assert steps.copies(kube, ns)
    if end == "purge":
        app.prune()
        succeeded(kube.act("Purge", app.claim, reason="a test"))
        assert not steps.copies(kube, ns)
    elif end == "expiry":
        kube.gone(RECORD, names.VAULT, app.prune()["metadata"]["name"])
        assert not steps.copies(kube, ns)
    else:
        kube.patch(app.guard, {"spec": {"keepSecrets": False}})
        wait_for(lambda: not steps.copies(kube, ns))


def test_a_claim_is_not_released_nor_its_guard_ready_until_its_secrets_are_kept(kube, ns):
    app = App(kube, ns, guarded=False)
    with steps.refusing(kube, ns, "CREATE", probe=secret(names.VAULT, "probe", f"kept-{ns}-probe")):
        guard = kube.protect(ns, app.claim, gates=[RETAIN])
        kube.condition(guard, "Ready", "False", reason="SecretsNotKept")
        # A Secret from the very second of the deletion counts as the next installation's.
        made_at = datetime.fromisoformat(app.secret["metadata"]["creationTimestamp"])
        wait_for(lambda: utc_now() > made_at + timedelta(seconds=1))
        kube.delete(app.claim)
        wait_for(
            lambda: "Secrets cannot be saved yet" in kube.record(app.claim, "Saving")["status"]["message"]
        )
    kube.gone(app.claim)
    steps.await_kept(kube, ns, app.password)


def test_a_copy_that_nobody_uses_any_more_does_not_keep_the_password_from_the_real_claim(kube, ns):
    app, rotated = App(kube, ns, guarded=False), made_up()
    kube.protect(ns, build.selecting(), gates=[RETAIN], count=1)
    steps.await_kept(kube, ns, app.password)
    checkpoint = json.loads(kube.cli("checkpoint", "pvc/data", "-n", ns, "-o", "json").stdout)
    kube.patch(app.secret, {"data": secret(ns, rotated)["data"]})
    wait_for(lambda: rotated in map(password_in, steps.copies(kube, ns)))
    app.prune()
    kube.cli("restore", "pvc/data", "-n", ns, "--uid", checkpoint["uid"], "--as", "look", "--yes")
    assert password(kube, ns) == app.password
    before = len(steps.copies(kube, ns))
    sources = {"envFrom": [{"secretRef": {"name": "login"}}]}
    reader = kube.create(build.deployment(ns, "reader", replicas=0, claims=["look"], container=sources))
    wait_for(lambda: len(steps.copies(kube, ns)) > before)
    steps.remove(kube, reader)

    assert restored(kube, app.claim) == app.data
    assert password(kube, ns) == rotated


@pytest.mark.parametrize("mishap", ["a write that passes the pin", "a Secret that is made up again"])
def test_a_restored_claim_that_nothing_uses_yet_keeps_its_password_past_its_save(sandbox, kube, ns, mishap):
    app = App(kube, ns)
    record = app.prune()
    succeeded(kube.act("Restore", app.claim))
    if "pin" in mishap:  # The webhook is not asked about the operator's writes.
        manifest, flags = json.dumps(secret(ns, made_up())), ("--server-side", "--force-conflicts")
        steps.shown(sandbox.operator_account.kubectl("apply", *flags, "-f", "-", stdin=manifest))
        assert password(kube, ns) != app.password
    else:
        kube.delete(app.secret)
    succeeded(kube.act("Purge", app.claim, reason="a test"))
    kube.until(record, lambda it: "secrets" not in it["status"])

    if "pin" not in mishap:
        kube.create(secret(ns, made_up()))
    kube.create(steps.workload(ns))
    steps.await_password(kube, ns, app.password)


def test_going_back_to_data_that_was_looked_at_under_another_name_says_where_its_password_is(kube, ns):
    app, newer = App(kube, ns, restoreOnRecreate=False), made_up()
    app.prune()
    kube.create(secret(ns, newer))
    kube.create(steps.workload(ns))
    kube.filled_claim(ns)
    steps.await_kept(kube, ns, app.password, newer)
    older = ("restore", "pvc/data", "-n", ns, "--uid", app.claim["metadata"]["uid"], "--yes")
    where = re.search(r"kept-[\w-]+", steps.shown(kube.cli(*older, "--as", "look")))[0]
    reader = build.deployment(
        ns, "reader", replicas=0, claims=["look"], container={"envFrom": [{"secretRef": {"name": "login"}}]}
    )
    reader = kube.create(reader)
    steps.await_kept(kube, ns, app.password, newer, newer)
    steps.remove(kube, reader, kube.bound(ns, "look"))

    assert where in steps.shown(kube.cli(*older, "--replace"))
    assert kube.read(ns, "data") == app.data
    assert password_in(kube.get(SECRET, names.VAULT, where)) == app.password
    plan = kube.cli("purge", "pvc/data", "-n", ns, "--uid", app.claim["metadata"]["uid"], "--yes")
    assert "manifest, Secret login" in steps.shown(plan)


@pytest.mark.parametrize(("reads", "is_warned"), [("new-login", True), ("login", False)])
def test_a_restore_under_a_new_name_says_if_no_workload_reads_its_secret(kube, ns, reads, is_warned):
    app = App(kube, ns)
    app.prune()
    sources = {"envFrom": [{"secretRef": {"name": reads}}]}
    kube.create(build.deployment(ns, "renamed", replicas=0, claims=["new"], container=sources))
    kube.filled_claim(ns, "new")

    done = kube.cli("restore", "pvc/data", "-n", ns, "--as", "new", "--replace", "--yes")

    assert ("No workload reads Secret login" in steps.shown(done)) == is_warned
    assert (kube.read(ns, "new"), password(kube, ns)) == (app.data, app.password)


@pytest.mark.parametrize("is_installed_first", [False, True])
def test_a_release_that_moves_to_another_namespace_has_its_password(kube, ns, tmp_path, is_installed_first):
    chart, there = steps.chart_that_makes_up_a_password(tmp_path), kube.namespace()
    (chart / "templates" / "claim.yaml").write_text(json.dumps(build.claim(None, "data-db-0")))
    kube.helm("install", "db", chart, "-n", ns)
    original, claim = steps.remembered(password(kube, ns)), kube.bound(ns, "data-db-0")
    data = kube.fill(claim)
    kube.protect(ns, claim, gates=[RETAIN])
    steps.await_kept(kube, ns, original)
    kube.helm("uninstall", "db", "-n", ns)
    kube.gone(claim)
    move = ("restore", "pvc/data-db-0", "-n", ns, "--to-namespace", there, "--with-secrets", "--yes")

    if is_installed_first:
        kube.helm("install", "db", chart, "-n", there, "--wait")
        kube.protect(there, kube.bound(there, "data-db-0"), gates=[RETAIN])
        steps.await_kept(kube, there, password(kube, there))
        kube.cli(*move, "--replace")
    else:
        kube.cli(*move)
        kube.helm("install", "db", chart, "-n", there)

    assert (kube.read(there, "data-db-0"), password(kube, there)) == (data, original)
