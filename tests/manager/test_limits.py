"""Large and awkward cases end in a quick, clear answer, and trouble nothing else."""

import asyncio
import base64
import gzip
import json
import os

import pytest

from deletionguard.api import names
from deletionguard.api.resources import CONFIG_MAP, SECRET
from deletionguard.deletions.engine import Budget
from deletionguard.deletions.gates.check import MOST_OBJECTS
from tests.support import build, steps, wait_for
from tests.support.steps import APPROVAL, guarded_map

pytestmark = pytest.mark.usefixtures("consistent_status")


def many_maps(kube, ns, count, **labels):
    client, limit = kube.client, asyncio.Semaphore(32)

    async def create(index):
        async with limit:
            await client.create(CONFIG_MAP, build.config_map(ns, f"many-{index}", labels=labels))

    async def create_all():
        await asyncio.gather(*map(create, range(count)))

    kube.run(create_all())


def test_a_check_of_too_many_objects_fails_and_says_so(kube, ns):
    many_maps(kube, ns, MOST_OBJECTS + 1, role="backup")
    check = {**build.selecting("ConfigMap", role="backup"), "expression": "true"}
    obj, _ = guarded_map(kube, ns, {"name": "fresh", "check": check})
    assert f"more than {MOST_OBJECTS} objects; narrow the selector" in kube.refusal(obj)
    kube.delete(CONFIG_MAP, ns, "many-0")
    assert kube.delete(obj)


def test_a_container_with_more_to_evaluate_than_one_delete_may_goes_at_the_next(kube, ns):
    count = Budget().left + 5
    many_maps(kube, ns, count, app="db")
    kube.protect(
        ns, build.selecting("ConfigMap", app="db"), count=count, gates=[{**APPROVAL, "when": "false"}]
    )
    namespace = kube.get(build.namespace(ns))
    assert "this DELETE starts the gate" in kube.refusal(namespace)

    kube.record(namespace, "Passed")
    assert kube.delete(namespace, dry_run=True)
    assert kube.tenant(None, "cluster-admin").refusal(namespace, dry_run=True)


def test_a_manifest_larger_than_a_secret_is_saved_whole(kube, ns):
    data = {"blob": base64.b64encode(os.urandom(2**20 - 100)).decode()}
    obj = kube.create(build.config_map(ns, binaryData=data))
    kube.protect(ns, obj, gates=[steps.delay("0s")])
    kube.delete(obj)

    secrets = [
        kube.get(SECRET, names.VAULT, each)
        for each in kube.record(obj, "Deleted")["status"]["manifest"]["secrets"]
    ]
    assert len(secrets) == 2
    packed = b"".join(base64.b64decode(each["data"]["manifest"]) for each in secrets)
    assert json.loads(gzip.decompress(packed))["binaryData"] == data


def test_an_unavailable_api_troubles_only_the_guard_that_names_it(kube, ns):
    group = f"{build.unique('down')}.example.com"
    spec = {"group": group, "version": "v1", "groupPriorityMinimum": 1, "versionPriority": 1}
    spec |= {"service": {"namespace": ns, "name": "nobody"}, "insecureSkipTLSVerify": True}
    service = kube.create(
        build.manifest("apiregistration.k8s.io/v1", "APIService", None, f"v1.{group}", spec=spec)
    )
    try:
        guard = kube.create(build.guard(ns, build.selecting("Thing", f"{group}/v1"), gates=[APPROVAL]))
        assert group in kube.condition(guard, "Ready", "False", reason="KindUnavailable")["message"]
        obj, other = guarded_map(kube, ns, APPROVAL)
        kube.condition(other, "Ready")
        assert "sign-off" in kube.refusal(obj)
    finally:
        kube.delete(service)
    kube.delete(guard)


def test_objects_stay_guarded_when_their_version_is_no_longer_served(kube, ns, define):
    crd = build.crd()
    old = crd["spec"]["versions"][0]
    crd["spec"]["versions"].append(new := {**old, "name": "v2", "storage": False})
    kube.create(build.instance(define(crd), ns))
    guard = kube.protect(
        ns, build.selecting("Widget", f"{crd['spec']['group']}/v1"), gates=[steps.delay("1s")]
    )

    kube.patch(crd, {"spec": {"versions": [{**old, "served": False}, new]}})
    assert "did you mean" in kube.condition(guard, "Ready", "False", reason="UnknownKind")["message"]
    widget = kube.get({**build.instance(crd, ns), "apiVersion": f"{crd['spec']['group']}/v2"})
    assert "a delay" in kube.refusal(widget)
    kube.record(widget, "Passed")
    kube.delete(widget)
    kube.gone(widget)


def test_a_job_gate_runs_for_the_workload_and_not_for_its_claims(kube, ns):
    workload, claim, _ = steps.database(kube, ns)
    kube.protect(ns, workload, count=2, gates=[steps.job("exit 1"), steps.RETAIN])
    assert kube.delete(claim)
    steps.gate_of(kube, claim, "NotApplicable", name="backup")
    assert "backup" in kube.refusal(workload)
    wait_for(lambda: len(kube.list("job", ns)) == 1)
