"""Applies Flux's `postBuild` substitution. A variable whose value is not in the repository stays as it is."""

import re
from collections.abc import Mapping

from deletionguard.audit.documents import MAX_BYTES
from deletionguard.audit.render.tools import RenderFailure

_DISABLED = re.compile(r"^    kustomize\.toolkit\.fluxcd\.io/substitute: disabled$", re.MULTILINE)
_EXPRESSION = re.compile(r"\$\$|\$\{([A-Za-z_]\w*)((?:[^{}$\n]|\$\{[^{}\n]*\})*)\}")
_DEFAULT = re.compile(r":?[-=](.*)")
_SLICE = re.compile(r":([0-9]{1,9})(?::([0-9]{1,9}))?")
_REPLACEMENT = re.compile(r"/(/?)([^/#%][^/]*)/(.*)")


def substitute(output: bytes, variables: Mapping[str, str], *, complete: bool) -> bytes:
    """Takes kustomize's output. With `complete`, no variable can have come from anywhere else."""
    longest = max(map(len, variables.values()), default=0)
    if output.count(b"${") * longest > MAX_BYTES:
        raise RenderFailure("its substitutions are too large")
    objects = output.decode(errors="replace").split("\n---\n")
    edited = (obj if _DISABLED.search(obj) else _expand(obj, variables, complete) for obj in objects)
    return "\n---\n".join(edited).encode(errors="replace")


def _expand(text: str, variables: Mapping[str, str], complete: bool) -> str:
    def value_of(match: re.Match[str]) -> str:
        if match[0] == "$$":
            return "$"
        name, operation = match[1], _expand(match[2], variables, complete)
        if default := _DEFAULT.fullmatch(operation):
            return variables.get(name) or default[1]
        if name not in variables and not complete:
            return match[0]
        edited = _apply(operation, variables.get(name, ""))
        return match[0] if edited is None else edited

    return _EXPRESSION.sub(value_of, text)


def _apply(operation: str, value: str) -> str | None:
    if part := _SLICE.fullmatch(operation):
        rest = value[int(part[1]) :]
        return rest[: int(part[2])] if part[2] else rest
    if replacement := _REPLACEMENT.fullmatch(operation):
        return value.replace(replacement[2], replacement[3], -1 if replacement[1] else 1)
    return {"": value, ",,": value.lower(), "^^": value.upper()}.get(operation)
