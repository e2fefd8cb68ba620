"""Each metric has the value that one namespace's story gives it."""

import time
from datetime import datetime

from deletionguard.api.storage import to_bytes
from tests.faults import flows
from tests.support import build, wait_for
from tests.support.steps import RETAIN, delay, guarded_map, snapshot_with, succeeded


def test_metrics_tell_what_happened(rig):
    kube, ns = rig.kube, rig.kube.namespace()
    with rig.leading("measured") as operator:

        def reaches(value, name, **labels):
            wait_for(lambda: operator.metric(name, **labels) == value, f"{name}{labels} to be {value}")

        claims = [kube.filled_claim(ns, name)[0] for name in ("one", "two")]
        guard = kube.protect(ns, *claims, name="claims", gates=[RETAIN])
        reaches(1, "leader")
        reaches(2, "protected_objects", namespace=ns, guard="claims")
        reaches(0, "guard_degraded", namespace=ns, guard="claims")

        flows.delete(kube, claims[0], RETAIN)
        reaches(1, "protected_objects", namespace=ns, guard="claims")
        reaches(to_bytes(build.SIZE), "saved_bytes", namespace=ns)
        reaches(1, "gate_results_total", type="retainVolume", result="Passed")
        reaches(1, "gate_duration_seconds_count", type="retainVolume")
        reaches(1, "webhook_duration_seconds_count", webhook="delete")
        kube.patch(guard, {"spec": {"gates": [snapshot_with("absent")]}})
        reaches(1, "guard_degraded", namespace=ns, guard="claims")

        obj, _ = guarded_map(kube, ns, delay("1s"), {**delay("1h"), "name": "long"})
        for dry_run in (False, False, True):
            kube.refusal(obj, dry_run=dry_run)
        reaches(2, "refusals_total", namespace=ns, kind="ConfigMap")
        reaches(1, "pending_deletions", namespace=ns, guard="settings")
        reaches(1, "gate_duration_seconds_count", type="delay")
        asked = datetime.fromisoformat(kube.record(obj)["spec"]["request"]["at"]).timestamp()
        assert 0 < operator.metric("gate_duration_seconds_sum", type="delay") <= time.time() - asked
        least, age = (
            time.time() - asked,
            operator.metric("pending_oldest_seconds", namespace=ns, guard="settings"),
        )
        assert least <= age <= time.time() - asked

        succeeded(kube.act("Override", obj, reason="a test"))
        reaches(1, "overrides_total", namespace=ns)
        reaches(1, "gate_results_total", type="delay", result="Overridden")
        flows.delete(kube, obj, None)
        reaches(0, "pending_deletions", namespace=ns, guard="settings")
        reaches(0, "pending_oldest_seconds", namespace=ns, guard="settings")

        flows.clear_out(kube, ns)
        reaches(None, "saved_bytes", namespace=ns)
        reaches(None, "protected_objects", namespace=ns, guard="claims")
