"""Gates that may say no, while the object is whole."""

from datetime import UTC, datetime, timedelta

import pytest

from deletionguard.api import names
from deletionguard.api.resources import JOB, RECORD
from tests.support import build, steps, wait_for
from tests.support.steps import APPROVAL, delay, failed, gate_of, guarded_map, is_whole, job, succeeded

pytestmark = pytest.mark.usefixtures("consistent_status")

APPROVER = "deletionguard-approver"


def test_approvals_count_distinct_qualified_people_and_never_the_requester(kube, ns):
    obj, guard = guarded_map(kube, ns, {"name": "two", "approval": {"count": 2, "groups": ["dba"]}})
    asker = kube.tenant(ns, "edit", APPROVER, groups=["dba"])
    first, second = (kube.tenant(ns, "edit", APPROVER, groups=["dba"]) for _ in range(2))
    assert "no deletion of ConfigMap/settings is open" in failed(first.act("Approve", obj))

    message = asker.refusal(obj)
    assert 'Guard "settings", gate "two" is waiting: it has 0 of 2 approvals (from group dba)' in message
    assert f"kubectl deletionguard approve configmap/settings -n {ns}" in message
    assert "someone else must approve" in failed(asker.act("Approve", obj))
    assert "no approval gate" in failed(kube.tenant(ns, APPROVER).act("Approve", obj))
    succeeded(first.act("Approve", obj))
    succeeded(first.act("Approve", obj))
    assert "1 of 2" in first.refusal(obj)
    kube.condition(guard, "Degraded", "False")

    succeeded(second.act("Approve", obj))
    assert is_whole(kube, obj)
    second.delete(obj)
    kube.gone(obj)
    assert kube.record(obj, "Deleted")["spec"]["request"]["by"]["username"] == asker.name

    namesake = kube.create(build.config_map(ns))
    assert "0 of 2" in asker.refusal(namesake)


def test_a_dry_run_gets_the_same_answer_and_starts_nothing(kube, ns):
    obj, _ = guarded_map(kube, ns, job("true"))
    dry = kube.refusal(obj, dry_run=True)
    assert not kube.get(
        RECORD, names.VAULT, names.record_name("ConfigMap", "settings", obj["metadata"]["uid"])
    )
    assert kube.refusal(obj) == dry


def test_a_refused_prune_that_is_forgotten_leaves_the_object_and_its_pass_expires(kube, ns):
    obj, guard = guarded_map(kube, ns, APPROVAL)
    kube.refusal(obj)
    succeeded(kube.tenant(ns, APPROVER).act("Approve", obj))

    status = kube.record(obj, "Passed")["status"]
    assert status["passExpiresAt"][:19] in status["message"]
    assert f"To finish: kubectl deletionguard delete configmap/settings -n {ns}" in status["message"]
    kube.until(guard, lambda it: it["status"]["deletions"][0]["message"] == status["message"])

    kube.patch(guard, {"spec": {"passValidFor": "1s"}})
    kube.record(obj, "Expired")
    assert is_whole(kube, obj)
    assert "0 of 1" in kube.refusal(obj)


def test_an_application_removed_and_added_again_keeps_its_object_and_the_request_expires(kube, ns):
    claim, data = kube.filled_claim(ns)
    options = {"gates": [delay("1s"), build.SNAPSHOT_GATE], "passValidFor": "1s"}
    kube.delete(kube.protect(ns, claim, **options))
    assert "a delay of 1s ends at" in kube.refusal(claim)
    kube.apply(build.claim(ns))
    guard = kube.apply(build.guard(ns, claim, **options))

    kube.record(claim, "Expired")
    assert is_whole(kube, claim)
    assert kube.read(claim) == data
    assert kube.until(guard, lambda it: it["status"]["pending"] == 0)["status"]["lingering"] == 0


def test_a_request_lapses_seven_days_after_its_last_attempt(sandbox, kube, ns):
    obj, _ = guarded_map(kube, ns, APPROVAL)
    kube.refusal(obj)
    long_ago = {"at": (datetime.now(UTC) - timedelta(days=7)).isoformat()}
    sandbox.operator_account.patch(kube.record(obj), {"spec": {"request": long_ago, "lastAttempt": long_ago}})
    assert "lapsed" in kube.record(obj, "Expired")["status"]["message"]


def test_a_cancelled_request_stays_closed_until_retry(kube, ns):
    obj, _ = guarded_map(kube, ns, delay("1s"))
    kube.refusal(obj)
    kube.record(obj, "Passed")
    succeeded(kube.act("Cancel", obj))
    assert "cancelled this deletion" in kube.refusal(obj)

    succeeded(kube.act("Retry", obj))
    kube.record(obj, "Passed")
    kube.delete(obj)
    kube.gone(obj)


def test_gates_run_in_order_and_a_changed_gate_voids_its_pass(kube, ns, tmp_path):
    runs = tmp_path / "runs"
    script = f'echo "$DELETIONGUARD_TARGET_KIND $DELETIONGUARD_TARGET_UID" >> {runs}'
    obj, guard = guarded_map(kube, ns, APPROVAL, job(script))
    kube.refusal(obj)
    gate_of(kube, obj, "Queued", "AfterEarlierGates")
    assert not kube.list(JOB, ns)

    succeeded(kube.tenant(ns, APPROVER).act("Approve", obj))
    kube.record(obj, "Passed")
    assert runs.read_text() == f"ConfigMap {obj['metadata']['uid']}\n"
    wait_for(lambda: not kube.list(JOB, ns))

    kube.patch(guard, {"spec": {"gates": [APPROVAL, job("exit 1")]}})
    gate_of(kube, obj, "Failed", "JobFailed")
    assert "exit code 1" in kube.refusal(obj)


def test_a_job_that_is_deleted_before_it_ends_has_not_passed_and_no_namesake_stands_in(kube, ns):
    obj, guard = guarded_map(kube, ns, job("sleep 600"))
    kube.refusal(obj)
    name = gate_of(kube, obj, "Waiting", "JobRunning")["job"]["name"]
    # The Job controller starts no pod for a namesake while it still expects one of the first Job.
    kube.until(JOB, ns, name, lambda it: it["status"]["ready"])
    kube.delete(JOB, ns, name)
    forged = kube.create(
        build.manifest("batch/v1", "Job", ns, name, spec={"template": build.job_template("true")})
    )
    kube.until(forged, lambda it: it["status"]["succeeded"])

    kube.condition(guard, "Degraded", reason="JobDeleted")
    assert "was deleted before it was seen to succeed" in kube.refusal(obj)


def test_a_job_without_its_rbac_fails_stays_blocks_alone_and_runs_again_only_on_retry(kube, ns):
    obj, guard = guarded_map(kube, ns, job(f"kubectl get configmaps -n {ns}"))
    other, _ = guarded_map(kube, ns, job("true"), name="other")
    kube.refusal(obj)
    message = kube.condition(guard, "Degraded", reason="JobFailed")["message"]
    assert "forbidden" in message
    assert f"kubectl deletionguard retry configmap/settings -n {ns}" in message
    first = kube.get(JOB, ns, gate_of(kube, obj, "Failed")["job"]["name"])

    kube.kubectl(
        "create", "rolebinding", "job", "--clusterrole=view", f"--serviceaccount={ns}:default", "-n", ns
    )
    kube.refusal(other)
    kube.record(other, "Passed")
    kube.refusal(obj)
    assert is_whole(kube, first)

    succeeded(kube.act("Retry", obj))
    kube.record(obj, "Passed")
    assert not kube.get(first)
    kube.condition(guard, "Degraded", "False")


def test_a_late_job_degrades_at_its_timeout_and_still_counts(kube, ns, tmp_path):
    obj, guard = guarded_map(
        kube, ns, {**job(f"until [ -e {tmp_path}/go ]; do sleep 0.1; done"), "timeout": "1s"}
    )
    kube.refusal(obj)
    kube.condition(guard, "Degraded", reason="TimedOut")
    (tmp_path / "go").touch()
    kube.record(obj, "Passed")


def test_a_name_stays_text_in_a_job(kube, ns, tmp_path):
    rbac = "rbac.authorization.k8s.io"
    steps.grant_kind(kube, {"spec": {"group": rbac, "names": {"plural": "roles"}}})
    name = "a $(DELETIONGUARD_TARGET_KIND) $$ ?x=1 'b'"
    role = kube.create(build.manifest(f"{rbac}/v1", "Role", ns, name))
    kube.protect(ns, role, gates=[job(f'printf %s "$DELETIONGUARD_TARGET_NAME" > {tmp_path}/name')])
    kube.refusal(role)
    kube.record(role, "Passed")
    assert (tmp_path / "name").read_text() == name


def test_a_claim_keeps_its_outside_resource_until_a_backup_has_run_and_is_fresh(kube, ns, define, tmp_path):
    """As with Crossplane, the controller destroys the resource on seeing a deletionTimestamp."""
    outside = tmp_path / "database"
    outside.write_text("rows")
    databases, backups = define(build.crd("Database")), define(build.crd("Backup"))
    claim = kube.create(build.instance(databases, ns))
    with steps.destroying_controller(kube, claim, outside):
        fresh = "objects.exists(b, b.spec.of == target.metadata.name"
        fresh += " && now - timestamp(b.spec.at) < duration('6h'))"
        check = {**build.selecting("Backup", f"{backups['spec']['group']}/v1"), "expression": fresh}
        guard = kube.protect(
            ns, claim, gates=[job(f"cp {outside} {tmp_path}/final"), {"name": "fresh", "check": check}]
        )
        kube.create(build.instance(backups, ns, "old", spec={"of": "one", "at": "2020-01-01T00:00:00Z"}))
        kube.refusal(claim)
        kube.condition(guard, "Degraded", reason="CheckFalse")
        assert "not true of 1 Backup" in kube.refusal(claim)
        assert outside.exists()

        kube.create(
            build.instance(backups, ns, "new", spec={"of": "one", "at": datetime.now(UTC).isoformat()})
        )
        kube.delete(claim)
        kube.gone(claim)
    assert not outside.exists()
    assert (tmp_path / "final").read_text() == "rows"


def test_when_lets_one_user_skip_a_gate_and_nobody_ride_on_that(kube, ns):
    robot = kube.tenant(ns, "edit")
    obj, _ = guarded_map(
        kube, ns, {**APPROVAL, "when": f"request.userInfo.username != '{robot.name}'"}, delay("1s")
    )
    assert "a delay" in robot.refusal(obj)
    kube.record(obj, "Passed")
    assert "sign-off" in kube.refusal(obj)

    robot.delete(obj)
    kube.gone(obj)
    gate_of(kube, obj, "Skipped", name="sign-off")


DOUBLING = "['xxxxxxxxxxxxxxxx']" + ".map(s, s + s)" * 40 + ".size() == 0"


@pytest.mark.parametrize(
    "when", ["target.no.such.field", "target.metadata.name", DOUBLING], ids=["error", "text", "costly"]
)
def test_a_when_that_gives_no_answer_means_that_the_gate_applies(kube, ns, when):
    obj, _ = guarded_map(kube, ns, {**APPROVAL, "when": when})
    other, _ = guarded_map(kube, ns, {**APPROVAL, "when": "false"}, name="other")
    assert "sign-off" in kube.refusal(obj)
    kube.delete(other)
    kube.gone(other)


def test_a_claim_is_unused_once_its_workload_is_going(kube, ns):
    workload, claim, _ = steps.database(kube, ns)
    kube.patch(workload, {"metadata": {"finalizers": ["example.com/slow"]}})
    kube.protect(ns, claim, gates=[steps.UNUSED])
    assert "Pod/db-0" in kube.refusal(claim)
    kube.delete(workload)
    kube.record(claim, "Passed")
    assert kube.delete(claim)


def test_an_override_waives_the_approval_but_not_the_snapshot(kube, ns):
    claim, data = kube.filled_claim(ns)
    kube.protect(ns, claim, mode="Locked", gates=[APPROVAL, steps.SNAPSHOT_ONLY])
    succeeded(kube.act("Override", claim, reason="retiring it"))
    kube.delete(claim)

    status = steps.only_snapshot_left(kube, claim)
    assert status["override"]["reason"] == "retiring it"
    assert steps.restored(kube, claim) == data


def test_a_retired_workload_goes_with_its_claims_and_the_entry_reaches_no_later_namesake(kube, ns):
    workload, claim, _ = steps.database(kube, ns)
    guard = kube.protect(ns, workload, count=2, gates=[{"name": "meant", "retired": {}}])
    assert '"kind":"StatefulSet","name":"db"' in kube.refusal(workload)
    assert "spec.retire" in kube.refusal(claim)

    kube.protected(kube.patch(guard, {"spec": {"retire": [build.target(workload)]}}), 2)
    for obj in (workload, claim):
        kube.delete(obj)
        kube.gone(obj)

    workload, claim, _ = steps.database(kube, ns)
    kube.protected(guard, 2)
    assert "before this object existed" in kube.refusal(workload)
    assert "spec.retire" in kube.refusal(claim)
