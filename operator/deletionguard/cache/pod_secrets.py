"""The Secrets that a pod's containers read."""

import sys
from collections.abc import Iterator

from deletionguard.api.resources import Obj


def secrets_of_pod(spec: Obj) -> tuple[str, ...]:
    named = {*_in_environment(spec), *_in_volumes(spec)}
    return tuple(sorted(sys.intern(name) for name in named if name))


def _in_environment(spec: Obj) -> Iterator[str | None]:
    for container in (*(spec.get("initContainers") or ()), *(spec.get("containers") or ())):
        for variable in container.get("env") or ():
            yield ((variable.get("valueFrom") or {}).get("secretKeyRef") or {}).get("name")
        for source in container.get("envFrom") or ():
            yield (source.get("secretRef") or {}).get("name")


def _in_volumes(spec: Obj) -> Iterator[str | None]:
    for volume in spec.get("volumes") or ():
        yield (volume.get("secret") or {}).get("secretName")
        for source in (volume.get("projected") or {}).get("sources") or ():
            yield (source.get("secret") or {}).get("name")
