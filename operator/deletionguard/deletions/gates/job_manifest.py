"""Makes a Job of a gate's template."""

import copy

from deletionguard.api.gates import JobGate
from deletionguard.api.record import Ref
from deletionguard.api.resources import Obj
from deletionguard.saves.jobs import literal


class BadTemplate(Exception):
    pass


def build_job(settings: JobGate, target: Ref, namespace: str, name: str, labels: dict[str, str]) -> Obj:
    """The Job runs once unless the template says otherwise, and only we remove it."""
    try:
        return _build(copy.deepcopy(settings.template), target, namespace, name, labels)
    except (KeyError, TypeError, AttributeError) as error:
        raise BadTemplate(
            "its template must be a pod template (spec.containers) "
            "or a Job template (spec.template.spec.containers)"
        ) from error


def _build(template: Obj, target: Ref, namespace: str, name: str, labels: dict[str, str]) -> Obj:
    job: Obj = template if "template" in template["spec"] else {"spec": {"template": template}}
    meta, spec = job.get("metadata") or {}, job["spec"]
    spec.setdefault("backoffLimit", 0)
    for ours in ("ttlSecondsAfterFinished", "suspend"):
        spec.pop(ours, None)
    pod = spec["template"]["spec"]
    pod.setdefault("restartPolicy", "Never")
    identity = {
        "API_VERSION": target.api_version,
        "KIND": target.kind,
        "NAMESPACE": target.namespace or "",
        "NAME": target.name,
        "UID": target.uid,
    }
    env = [
        {"name": f"DELETIONGUARD_TARGET_{key}", "value": literal(value)} for key, value in identity.items()
    ]
    for container in (*pod["containers"], *pod.get("initContainers", ())):
        container["env"] = [*env, *(container.get("env") or ())]
        container.setdefault("terminationMessagePolicy", "FallbackToLogsOnError")
    return {
        "apiVersion": "batch/v1",
        "kind": "Job",
        "metadata": {
            "namespace": namespace,
            "name": name,
            "labels": {**(meta.get("labels") or {}), **labels},
            "annotations": {**(meta.get("annotations") or {})},
        },
        "spec": spec,
    }
