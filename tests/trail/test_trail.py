"""Who disabled, weakened or deleted a guard, and what went afterwards.

Variations are in test_decisions.py.
"""

import json
import socket

import pytest

from deletionguard.api import names
from deletionguard.api.resources import CONFIG_MAP, GUARD_CHANGE, VALIDATING_WEBHOOKS
from deletionguard.kube.client import ApiError
from tests.support import build, wait_for

APPROVAL = {"name": "review", "approval": {}}
DISABLE = {"spec": {"mode": "Disabled"}}


def changes(user, *arguments):
    return json.loads(user.cli("history", "-o", "json", *arguments).stdout)["guardChanges"]


def deleted(change):
    return {deletion["object"]["name"]: deletion.get("by") for deletion in change["status"]["deletions"]}


def stored(kube, ns, *, count=1, deletions=0):
    """Waits for the copies in a namespace."""

    def complete():
        found = sorted(kube.list(GUARD_CHANGE, ns), key=lambda change: change["spec"]["at"])
        assert len(found) == count
        assert sum(len(deleted(change)) for change in found) == deletions
        return found

    return wait_for(complete)


def let_go(kube, obj):
    kube.until(obj, lambda it: not any(map(names.is_ours, it["metadata"].get("finalizers", ()))))


def test_a_tenant_disables_a_guard_and_deletes_and_both_are_on_record(kube, ns):
    ana, bo = kube.tenant(ns, "edit"), kube.tenant(ns, "edit")
    claim, _ = kube.filled_claim(ns)
    spared = kube.create(build.config_map(ns))
    guard = kube.protect(ns, claim, spared, gates=[APPROVAL, build.SNAPSHOT_GATE])
    kube.refusal(claim)  # The record names the admin, who is not the one who deletes it.

    ana.patch(guard, {**DISABLE, "metadata": {"annotations": {"kubernetes.io/change-cause": bo.name}}})
    let_go(kube, claim)
    let_go(kube, spared)
    ana.delete(spared, dry_run=True)
    ana.delete(claim, dry_run=True)
    bo.delete(claim)

    [copy] = stored(kube, ns, deletions=1)
    [change] = changes(ana)
    assert (change["spec"]["type"], change["spec"]["by"]) == ("Disabled", ana.name)
    assert deleted(change) == {"data": bo.name}
    assert changes(kube, "-n", ns) == changes(ana, "pvc/data") == changes(ana, "dg/guard") == [change]
    assert changes(ana, "cm/settings") == []
    text = ana.cli("history").stdout
    assert (
        f'{ana.name} disabled guard "guard" in namespace {ns}\n  - mode went from Enforce to Disabled' in text
    )
    assert any({"pvc/data", bo.name} <= set(line.split()) for line in text.splitlines())

    for attempt in (lambda: kube.delete(copy), lambda: kube.patch(copy, {"spec": {"by": bo.name}})):
        with pytest.raises(ApiError, match="only the operator"):
            attempt()


def test_a_write_that_is_not_stored_leaves_nothing_and_frames_nobody(kube, ns):
    ana, bo = kube.tenant(ns, "edit"), kube.tenant(ns, "edit")
    guard = kube.protect(ns, kube.create(build.config_map(ns)), gates=[APPROVAL])
    ana.kubectl("patch", "dg/guard", "--type=merge", "--dry-run=server", "-p", '{"spec": {"keepFor": "1h"}}')
    ana.delete(guard, dry_run=True)

    # Another webhook refuses her, after ours has seen the request. Nothing listens on its port.
    deaf = socket.socket()
    deaf.bind(("127.0.0.1", 0))
    hook = {
        "name": "refuse.example.com",
        "clientConfig": {"url": f"https://127.0.0.1:{deaf.getsockname()[1]}"},
        "rules": [
            {
                "operations": ["*"],
                "apiGroups": [names.GROUP],
                "apiVersions": ["*"],
                "resources": ["deletionguards"],
            }
        ],
        "matchConditions": [{"name": "ana", "expression": f"request.userInfo.username == '{ana.name}'"}],
        "sideEffects": "None",
        "admissionReviewVersions": ["v1"],
    }
    other = kube.create(
        build.manifest(VALIDATING_WEBHOOKS.api_version, VALIDATING_WEBHOOKS.kind, None, ns, webhooks=[hook])
    )
    try:
        wait_for(lambda: ana.kubectl("delete", "dg/guard", "--dry-run=server", check=False).returncode)
        with pytest.raises(ApiError, match=r"refuse\.example\.com"):
            ana.patch(guard, DISABLE)
    finally:
        kube.delete(other)
        deaf.close()
    assert any(f"edits-{ns}-" in cm["metadata"]["name"] for cm in kube.list(CONFIG_MAP, names.VAULT))

    bo.patch(guard, {"spec": {"keepFor": "1h"}})
    bo.patch(guard, {"spec": {"keepFor": "2h"}})  # No weakening.
    kube.patch(guard, {"metadata": {"finalizers": ["example.com/slow"]}})
    bo.delete(guard)
    ana.delete(guard)  # It is Terminating already.
    kube.patch(guard, {"metadata": {"finalizers": None}})
    found = [change["spec"] for change in stored(kube, ns, count=2)]
    assert [(spec["type"], spec["by"]) for spec in found] == [("Weakened", bo.name), ("Deleted", bo.name)]
    assert found[0]["weakenings"] == [{"field": "keepFor", "message": "keepFor went from 30d to 1h"}]


def test_each_tenant_sees_its_own_part_of_a_cluster_guards_trail(kube):
    label = {"team": build.unique("team")}
    here, there = kube.namespace(labels=label), kube.namespace(labels=label)
    ana = kube.tenant(here, "edit")
    mine, theirs = (kube.create(build.config_map(ns, f"of-{ns}", labels=label)) for ns in (here, there))
    guard = kube.protect(
        None,
        build.selecting("ConfigMap", **label),
        name=label["team"],
        gates=[APPROVAL],
        namespaceSelector={"matchLabels": label},
        count=2,
    )
    kube.patch(guard, DISABLE)
    let_go(kube, mine)
    let_go(kube, theirs)
    kube.delete(guard)  # Its terms go, and with them the watch of its kinds.
    wait_for(
        lambda: (
            not any(
                f"terms-cluster-{label['team']}" in cm["metadata"]["name"]
                for cm in kube.list(CONFIG_MAP, names.VAULT)
            )
        )
    )
    ana.delete(mine)
    kube.delete(theirs)

    stored(kube, there, deletions=1)
    stored(kube, here, deletions=1)
    [change] = changes(ana)
    assert (change["spec"]["guard"]["kind"], change["spec"]["by"]) == ("ClusterDeletionGuard", kube.name)
    assert deleted(change) == {f"of-{here}": ana.name}
    assert there not in json.dumps(ana.list(GUARD_CHANGE, here))
    whole = changes(kube, f"cdg/{label['team']}")
    assert [(change["spec"]["type"], len(deleted(change))) for change in whole] == [
        ("Disabled", 2),
        ("Deleted", 0),
    ]


def test_a_full_vault_neither_stops_an_edit_nor_hides_it(kube, ns):
    obj = kube.create(build.config_map(ns))
    guard = kube.protect(ns, obj, gates=[APPROVAL])
    quota = kube.create(
        build.manifest("v1", "ResourceQuota", names.VAULT, ns, spec={"hard": {"configmaps": "0"}})
    )
    try:
        kube.until(quota, lambda it: it["status"]["used"])
        kube.patch(guard, DISABLE)
        let_go(kube, obj)
    finally:
        kube.delete(quota)
    text = kube.cli("history", "-n", ns).stdout
    assert 'Someone disabled guard "guard"' in text
    assert "There was no room to follow 2 objects" in text


def test_what_is_done_while_the_operator_is_down_is_recorded_without_a_name(sandbox, kube, ns):
    first, second = (kube.create(build.config_map(ns, name)) for name in ("first", "second"))
    early = kube.protect(ns, first, name="early", gates=[APPROVAL])
    late = kube.protect(ns, second, name="late", gates=[APPROVAL])
    kube.patch(early, DISABLE)
    let_go(kube, first)
    with sandbox.operator_stopped():
        kube.delete(first)
        kube.patch(late, {"spec": {"gates": []}})
    known, unknown = stored(kube, ns, count=2, deletions=1)
    assert (known["spec"]["by"], deleted(known)) == (kube.name, {"first": None})
    assert "by" not in unknown["spec"]
    text = kube.cli("history", "-n", ns).stdout
    assert 'Someone weakened guard "late"' in text
    assert "It is not known who did, because the request was not recorded" in text

    kube.delete(second)  # It is still held, so it gets a record.
    assert deleted(stored(kube, ns, count=2, deletions=2)[1]) == {"second": kube.name}
