"""No route gets round a guard on a Crossplane claim or composite, and a retained database comes back."""

import json
from pathlib import Path

import pytest

from deletionguard.api import crossplane as xp
from deletionguard.api import names
from deletionguard.api.resources import CRD, GUARD, NAMESPACE, RECORD, SECRET
from tests.crossplane import objects, real
from tests.crossplane.objects import CLAIM, LEGACY, NAMESPACED, NESTING
from tests.crossplane.orders import RETAIN
from tests.support import build, steps, wait_for

ROOT = Path(__file__).parents[2]
EXAMPLE = ROOT / "examples" / "crossplane-claim.yaml"


def only_real(*values):
    """Leaves a variant to `make test-crossplane`, to keep `make test` short."""
    return pytest.param(*values, marks=real.needed)


def parents(kube, order):
    """Lists the XRD, the Provider and the CRDs that would take the order's database along."""
    kinds = {kube.resource(each).qualified for each in (order.root, *order.parts())}
    composite = kube.resource(order.part(LEGACY) if order.kind == CLAIM else order.root).qualified
    return [
        *(kube.get(CRD, None, name) for name in sorted(kinds)),
        kube.get(xp.XRD, None, composite),
        kube.get(xp.PROVIDER, None, "sql"),
    ]


def warning(kube, guard, text):
    return kube.until(guard, lambda it: any(text in each for each in it["status"]["warnings"]))


def external_state(kube, managed, state):
    return steps.status_of(kube, managed, lambda it: it["external"]["state"] == state)


@pytest.mark.parametrize("kind", [CLAIM, only_real(NAMESPACED), only_real(NESTING)])
def test_no_route_gets_round_an_approval_and_one_approval_covers_all(crossplane, kube, ns, kind):
    order = crossplane.order(kind, ns)
    order.protect(steps.APPROVAL)
    parts, home = order.parts(), order.root["metadata"].get("namespace")
    for obj in (*parts, order.root):
        assert "0 of 1 approvals" in kube.refusal(obj)
    for obj in (*parents(kube, order), *([build.namespace(ns)] if home else [])):
        assert "guarded objects" in kube.refusal(obj, dry_run=True)
    order.assert_intact()

    approver = kube.tenant(home or names.VAULT, "deletionguard-approver")
    steps.succeeded(approver.act("Approve", order.root))
    kube.delete(order.root)
    for part in parts:
        kube.gone(part)
    assert not crossplane.databases.exists(order.database)


def test_the_example(crossplane, kube, ns):
    assert EXAMPLE.read_text().partition("\napiVersion")[2] in (ROOT / "docs" / "crossplane.md").read_text()
    order = crossplane.order(CLAIM, ns, "orders")
    kube.kubectl("apply", "-n", ns, "-f", EXAMPLE)
    [guard] = kube.list(GUARD, ns)
    kube.condition(guard, "Ready")
    assert "from group dba" in kube.refusal(order.root)
    steps.succeeded(kube.tenant(ns, "deletionguard-approver", groups=["dba"]).act("Approve", order.root))
    order.delete()

    tenant = kube.tenant(ns, "edit")
    wait_for(lambda: f"external resource {order.database} until" in tenant.cli("history").stdout)
    status = kube.cli("status", "postgresqlinstance/orders", "-n", ns).stdout
    assert f"external resource {order.database} until" in status
    assert "kubectl deletionguard restore postgresqlinstance" in status
    assert "2 retained external resources can be restored" in tenant.cli("status").stdout
    exported = json.loads(kube.cli("history", "-n", ns, "--export", "-o", "json").stdout)
    assert {each["name"] for each in exported["externals"]} == {order.database, order.login[0]}
    restored = kube.cli("restore", "postgresqlinstance/orders", "-n", ns, "--yes", "--timeout=1m")
    assert f"{order.database}: is adopted" in restored.stdout
    order.assert_is_back()


def test_a_dropped_entry_a_twin_a_lost_secret_and_a_new_name(crossplane, kube, ns):
    order = crossplane.order(CLAIM, ns)
    guard, database = order.protect(steps.APPROVAL), order.part("Database")
    order.compose("role")
    steps.gate_of(kube, database, "Waiting", "AwaitingApproval")
    order.compose("database", "role")
    kube.until(database, lambda it: xp.CLAIM_NAME_LABEL in it["metadata"]["labels"])
    assert steps.is_whole(kube, database)

    twin = kube.create(objects.managed("Database", build.unique("twin"), order.database))
    kube.until(twin, lambda it: xp.PROVIDER_FINALIZER in it["metadata"]["finalizers"])
    assert f"Database/{database['metadata']['name']} has too" in kube.refusal(twin)
    kube.delete(kube.patch(twin, {"spec": {"deletionPolicy": "Orphan"}}))
    kube.gone(twin)

    kube.delete(order.secret())
    warning(kube, guard, "was put back")
    assert "was put back" in kube.cli("status", "-n", ns).stdout
    order.assert_is_back()

    kube.patch(order.root, {"metadata": {"annotations": {names.RESTORE_FROM: "earlier"}}})
    warning(kube, guard, "does not get the resources of earlier")

    role = kube.until(order.part("Role"), lambda it: "Ready" in json.dumps(it["status"]["conditions"]))
    renamed = kube.kubectl(
        "annotate",
        "--overwrite",
        kube.resource(role).qualified,
        role["metadata"]["name"],
        f"{xp.EXTERNAL_NAME}=other-{ns}",
    )
    assert "no guard protects it" in renamed.stderr
    warning(kube, guard, f"nothing manages or guards {order.login[0]}")


def test_a_gate_that_is_written_for_the_claim_is_not_passed_by_deleting_a_part(crossplane, kube, ns):
    order = crossplane.order(CLAIM, ns)
    backups = {"apiVersion": "v1", "kind": "ConfigMap", "name": "backup", "expression": "size(objects) == 1"}
    order.protect({"name": "backed-up", "check": backups})
    parts = order.parts()
    kube.create(build.config_map(ns, "backup"))
    for part in parts:
        assert f"runs only when {CLAIM}/" in kube.refusal(part)
    kube.delete(order.root)
    for part in parts:
        kube.gone(part)


def test_a_stale_approval_does_not_drop_the_database_that_a_revert_has_taken_up(crossplane, kube, ns):
    order = crossplane.order(CLAIM, ns)
    old = order.part("Database")
    kube.protect(None, old, name=ns, gates=[steps.APPROVAL], count=1)
    wait_for(lambda: steps.ours(kube, order.root))
    assert "guarded objects" in kube.refusal(order.root)
    kube.refusal(old)

    new = kube.create(objects.managed("Database", build.unique("revert"), order.database))
    kube.until(new, lambda it: xp.PROVIDER_FINALIZER in it["metadata"]["finalizers"])
    steps.succeeded(kube.tenant(names.VAULT, "deletionguard-approver").act("Approve", old))
    assert "has too" in kube.refusal(old)
    order.assert_intact()


@pytest.mark.parametrize("kind", [only_real(CLAIM), only_real(NAMESPACED), NESTING])
def test_a_deleted_claim_or_composite_comes_back(crossplane, kube, ns, kind):
    order = crossplane.order(kind, ns)
    order.protect(RETAIN)
    for parent in parents(kube, order):
        assert "Delete the objects of that kind first" in kube.refusal(parent, dry_run=True)
    for propagation in ("Background", "Foreground"):
        database = order.delete(propagation=propagation)
        order.create()
        order.assert_is_back()
        external_state(kube, database, "Returned")


@pytest.mark.parametrize("kind", [CLAIM, only_real(NAMESPACED)])
def test_a_database_that_came_back_without_its_guard_survives_the_next_deletion(crossplane, kube, ns, kind):
    order = crossplane.order(kind, ns)
    guard = order.protect(RETAIN)
    kube.delete(guard)
    for _ in range(2):
        order.delete()
        order.create()
        order.assert_is_back()
    for part in order.parts():
        if part["kind"] in ("Database", "Role"):
            [name] = [each.partition("/")[2] for each in steps.ours(kube, part)]
            kube.protected(
                kube.create(build.guard(part["metadata"].get("namespace"), part, name=name, mode="Disabled")),
                0,
            )


def test_what_is_deleted_behind_a_live_claim_comes_back(crossplane, kube, ns):
    order = crossplane.order(CLAIM, ns)
    order.protect(RETAIN)
    for propagation in ("Background", "Foreground"):
        parts = order.parts()
        kube.delete(order.part(LEGACY), propagation=propagation)
        order.retained(parts)
        order.assert_is_back()

    database = order.part("Database")
    terminating = kube.delete(database)
    assert terminating["metadata"]["annotations"][xp.PAUSED] == "true"
    order.retained([database])
    order.assert_is_back()

    parts = [order.part("Database"), order.part("Role")]
    order.compose()
    order.retained(parts)
    order.compose("database", "role")
    order.assert_is_back()


@pytest.mark.parametrize(
    ("kind", "propagation"),
    [
        only_real(CLAIM, "Background"),
        only_real(CLAIM, "Foreground"),
        only_real(NAMESPACED, "Background"),
        (NAMESPACED, "Foreground"),
    ],
)
def test_a_re_created_namespace_waits_until_an_administrator_restores(
    crossplane, kube, ns, kind, propagation
):
    order = crossplane.order(kind, ns)
    order.protect(RETAIN)
    parts = order.parts()
    kube.delete(NAMESPACE, None, ns, propagation=propagation)
    order.retained(parts)
    kube.gone(NAMESPACE, None, ns)

    kube.namespace(ns)
    order.create()
    waiting = order.part("Database")
    wait_for(lambda: "another team's" in steps.event(kube, waiting, "WaitingForSave")["message"])
    assert kube.get(waiting)["metadata"]["annotations"][xp.PAUSED] == "true"
    assert not kube.list(SECRET, ns)
    steps.failed(kube.tenant(ns, "edit").act("Restore", order.root))

    steps.succeeded(kube.act("Restore", order.root, ns=names.VAULT))
    order.assert_is_back()


def test_only_the_last_deletion_comes_back_and_purge_drops_the_rest(crossplane, kube, ns):
    order = crossplane.order(CLAIM, ns)
    order.protect(RETAIN)
    first, first_root, first_name = order.delete(), order.root, order.database
    order.create(**{names.RESTORE_FROM: "none"})
    order.database, order.login = order.ready_database(), wait_for(order.read_login)
    assert order.database != first_name
    crossplane.databases.fill(order.database, 1000)
    wait_for(
        lambda: all(xp.ORIGIN in order.part(kind)["metadata"]["annotations"] for kind in ("Role", "Database"))
    )
    order.delete()
    order.create(**{names.RESTORE_FROM: "none"})  # It has stayed in Git.
    order.assert_is_back()

    purger = kube.tenant(ns, "deletionguard-overrider")
    target = {**build.target(first_root), "uid": first_root["metadata"]["uid"]}
    assert "is erased" in steps.succeeded(kube.ended(purger.create(build.action(ns, "Purge", target))))
    assert not crossplane.databases.exists(first_name)
    kube.gone(SECRET, names.VAULT, f"connection-{first['metadata']['uid']}")
    order.assert_intact()


def test_expiry_drops_the_database_even_after_its_namespace(crossplane, kube, ns):
    order = crossplane.order(NAMESPACED if crossplane.has_namespaced_kinds else CLAIM, ns)
    order.protect(RETAIN, keepFor="1s")
    database = order.part("Database")
    versions, uid = [], database["metadata"]["uid"]

    def last_message():
        return [each for each in versions if each["spec"]["target"]["uid"] == uid][-1]["status"]["message"]

    with steps.watching(kube, RECORD, names.VAULT, versions.append):  # It goes as soon as it has said this.
        kube.delete(NAMESPACE, None, ns)
        wait_for(lambda: "is erased" in last_message())
    assert not crossplane.databases.exists(order.database)


def test_a_guard_is_not_ready_while_it_cannot_hold_what_is_composed(crossplane, kube, ns):
    crd = build.crd("Bucket", scope="Cluster")
    crd["spec"]["names"]["categories"] = ["managed"]
    bucket = build.instance(kube.define(crd), None, None, spec={"forProvider": {}})
    order = crossplane.order(CLAIM, ns)
    order.compose("database", "role", bucket=bucket)
    order.part("Bucket")
    guard = kube.create(build.guard(ns, order.root, gates=[RETAIN]))
    assert (
        "it must also hold Bucket" in kube.condition(guard, "Ready", "False", reason="Forbidden")["message"]
    )
    steps.grant_kind(kube, crd)
    kube.condition(guard, "Ready", "False", reason="ProviderTooOld")
    assert "not known to respect a pause" in kube.refusal(order.root)


def test_a_purge_spares_what_another_has_adopted_since(crossplane, kube, ns):
    order = crossplane.order(CLAIM, ns)
    order.protect(RETAIN)
    order.delete()
    other = kube.create(objects.managed("Database", build.unique("import"), order.database))
    kube.until(other, lambda it: xp.PROVIDER_FINALIZER in it["metadata"]["finalizers"])
    assert "the save of Database/" in kube.refusal(other)
    assert f"Database/{other['metadata']['name']} uses it" in steps.succeeded(kube.act("Purge", order.root))
    assert crossplane.databases.exists(order.database)
