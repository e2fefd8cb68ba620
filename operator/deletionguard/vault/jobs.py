"""What snapshot Jobs and users' Jobs have in common."""

from datetime import datetime

from deletionguard.api.resources import POD, Obj
from deletionguard.decide.messages import one_line
from deletionguard.kube.client import Client

KEEP = "deletionguard.io/keep-jobs"


def ending(job: Obj) -> Obj | None:
    """The Complete or Failed condition. Anything less means that the Job has not ended."""
    conditions = (job.get("status") or {}).get("conditions") or ()
    return next(
        (c for c in conditions if c["type"] in ("Complete", "Failed") and c["status"] == "True"), None
    )


def has_failed(job: Obj) -> bool:
    return (ending(job) or {}).get("type") == "Failed"


def age(job: Obj, now: datetime) -> float:
    return (now - datetime.fromisoformat(job["metadata"]["creationTimestamp"])).total_seconds()


def is_kept(job: Obj) -> bool:
    keep = (job["metadata"].get("annotations") or {}).get(KEEP)
    return ending(job) is not None and (keep == "Always" or (keep == "Failed" and has_failed(job)))


async def diagnosis(client: Client, job: Obj) -> str:
    """The last words of the Job's pod, or why that has not started."""
    meta = job["metadata"]
    pods = await client.list(
        POD, meta["namespace"], labels=f"batch.kubernetes.io/controller-uid={meta['uid']}", at_most=5
    )
    for pod in pods:
        status = pod.get("status") or {}
        for container in (*status.get("initContainerStatuses", ()), *status.get("containerStatuses", ())):
            ended, waiting = container["state"].get("terminated"), container["state"].get("waiting")
            if ended and ended["exitCode"]:
                return one_line(f"exit code {ended['exitCode']}. {ended.get('message', '')}")
            if waiting and waiting.get("message"):
                return one_line(f"{waiting.get('reason')}: {waiting['message']}")
    return one_line((ending(job) or {}).get("message", ""))


def literal(text: str) -> str:
    """The kubelet expands $(NAME) in a variable's value."""
    return text.replace("$", "$$")
