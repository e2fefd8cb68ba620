"""Finds the renders that a change reaches, so that a plan can skip the others.

Each render is first tried with tools that run nothing. It is skipped if both sides give the tools the same
input, it cannot hold a GitOps application, and no Flux reference ties it to something that is rendered.
"""

import re
from collections.abc import Callable
from dataclasses import replace

from deletionguard.audit import objects
from deletionguard.audit.objects import Item, Key
from deletionguard.audit.render import flux
from deletionguard.audit.render.rendering import Rendering
from deletionguard.audit.render.tools import DryTools, digest
from deletionguard.audit.source import parse

_MAY_DEPLOY = re.compile(
    rb"argoproj\.io/v1|kustomize\.toolkit\.fluxcd\.io/v|repoURL|GitRepository|Bucket|ArtifactGenerator"
)
_RENAMES = re.compile(rb"name(Prefix|Suffix)")
_Work = Callable[[Rendering], None]


class PartialRender:
    """Holds what one walk of one side skipped, and what it looked for in vain."""

    def __init__(self, wanted: set[str]) -> None:
        self._wanted = wanted
        self.skipped: dict[str, list[bytes]] = {}  # By signature: the files that the tools would get.
        self._missing: set[Key] = set()

    def render(self, rendering: Rendering, work: _Work, place: str, app: Item | None) -> Rendering:
        """Gives the finished rendering, or one that has its inputs and no objects."""
        tools = DryTools(fetch=rendering.scope.tools.may_fetch)
        trial = Rendering(replace(rendering.scope, tools=tools), rendering.known)
        work(trial)
        if tools.runs:
            above = [(each.cluster, each.key) for each in objects.apps_above(app)] if app else []
            bodies = [item.body for item in (app, *rendering.known.values()) if item]
            runs = [digest(*run) for run in tools.runs]
            signature = digest((trial.scope.relative(place), above, bodies, runs, trial.unseen), trial.inputs)
            files = [*trial.inputs.values(), *(data for _, staged in tools.runs for data in staged.values())]
            files = [data.replace(b"\0", b"") for data in set(files)]
            if signature not in self._wanted and not any(map(_MAY_DEPLOY.search, files)):
                self.skipped[signature] = files
                return Rendering(rendering.scope, inputs=trial.inputs, built_folders=trial.built_folders)
            work(rendering)
        self._missing.update(set(flux.references(app)) - set(rendering.known) if app else ())
        return rendering if tools.runs else trial


def also_needed(old: PartialRender, new: PartialRender, before: list[Item], after: list[Item]) -> set[str]:
    """Gives the signatures of the skipped renders that have turned out to matter."""
    edited = {key.name.encode(errors="replace") for key, _ in flux.referable(before) ^ flux.referable(after)}
    missing = old._missing | new._missing
    return (old.skipped.keys() ^ new.skipped.keys()) | {
        signature
        for signature, files in old.skipped.items()
        for data in files
        if (b"fluxcd" in data and any(name in data for name in edited)) or _may_define(data, missing)
    }


def _may_define(data: bytes, keys: set[Key]) -> bool:
    kinds = {key.kind for key in keys if key.name.encode(errors="replace") in data}
    if not kinds:
        return bool(keys and _RENAMES.search(data))
    parsed = parse(data)
    return bool(parsed.errors) or parsed.has_others or any(item.key.kind in kinds for item in parsed.items)
