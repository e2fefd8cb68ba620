"""Says which claims a workload mounts or makes."""

from collections.abc import Iterator
from typing import Any, Literal

from deletionguard.audit import objects
from deletionguard.audit.objects import Item, Key, dig, entries, number, pairs, text

When = Literal["whenDeleted", "whenScaled"]
RETENTION: tuple[When, ...] = ("whenDeleted", "whenScaled")
MAX_ORDINALS = 100  # Followed for each claim template in files. The rest share their fate.


def pod_spec(workload: Item) -> Any:
    spec = dig(workload.spec, "jobTemplate", "spec") if workload.kind == objects.CRON_JOB else workload.spec
    return spec if workload.kind == objects.POD else dig(spec, "template", "spec")


def mounted(workload: Item) -> list[str]:
    volumes = entries(pod_spec(workload), "volumes")
    return [name for volume in volumes if (name := text(volume, "persistentVolumeClaim", "claimName"))]


def volumes_of(workload: Item, claim: Item) -> set[str]:
    """Names the volumes that stand for the claim. Any ordinal counts, so a scale-down leaves no data."""
    name, volumes = claim.key.name, entries(pod_spec(workload), "volumes")
    found = {text(it, "name") for it in volumes if text(it, "persistentVolumeClaim", "claimName") == name}
    if (prefix := name.rpartition("-")[0]) in claim_prefixes(workload):
        found.add(prefix.removesuffix(f"-{workload.key.name}"))
    return found if workload.key.namespace == claim.key.namespace else set()


def volumes_in_use(workload: Item) -> set[str]:
    containers = (it for kind in ("containers", "initContainers") for it in entries(pod_spec(workload), kind))
    uses = (use for it in containers for use in (*entries(it, "volumeMounts"), *entries(it, "volumeDevices")))
    return {text(use, "name") for use in uses}


def templates(workload: Item) -> list[Any]:
    return entries(workload.spec, "volumeClaimTemplates") if workload.kind == objects.STATEFUL_SET else []


def has_claims(workload: Item) -> bool:
    return bool(mounted(workload) or templates(workload))


def claim_prefixes(workload: Item) -> list[str]:
    names = (text(template, "metadata", "name") for template in templates(workload))
    return [f"{name}-{workload.key.name}" for name in dict.fromkeys(names)]


def deletes(stateful_set: Item, when: When) -> bool:
    return text(stateful_set.spec, "persistentVolumeClaimRetentionPolicy", when) == "Delete"


def ordinals(stateful_set: Item) -> range:
    start = number(stateful_set.spec, "ordinals", "start")
    return range(start, start + number(stateful_set.spec, "replicas", default=1))


def implied_claims(stateful_set: Item, which: range) -> Iterator[Item]:
    """Yields the claims as its controller makes them."""
    for template in templates(stateful_set):
        labels = pairs(template, "metadata", "labels") | pairs(stateful_set.spec, "selector", "matchLabels")
        annotations = pairs(template, "metadata", "annotations")
        for ordinal in which[:MAX_ORDINALS]:
            name = f"{text(template, 'metadata', 'name')}-{stateful_set.key.name}-{ordinal}"
            key = Key(*objects.CLAIM, stateful_set.key.namespace, name)
            claim = Item(key, "v1", {"spec": dig(template, "spec")}, labels, annotations, implied=True)
            for place in ("file", "line", "entry_point", "overlay", "cluster"):
                setattr(claim, place, getattr(stateful_set, place))
            yield claim
