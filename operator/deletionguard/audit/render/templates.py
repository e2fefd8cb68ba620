"""Fills in the two template languages of an ApplicationSet."""

import base64
import json
import re
from collections.abc import Callable
from typing import Any

from deletionguard.audit import documents, objects
from deletionguard.audit.objects import text
from deletionguard.audit.render.rendering import Rendering, mapping_in
from deletionguard.audit.render.tools import RenderFailure

_ACTION = re.compile(r"\{\{(.*?)\}\}", re.DOTALL)
# Argo CD's one common function that Helm lacks.
_NORMALIZE = (
    """{{ define "normalize" }}{{ regexReplaceAll "[^-a-z0-9.]" (lower .) "-" | trimAll "-." }}{{ end }}"""
)

Parameters = dict[str, Any]


def fill(rendering: Rendering, template: Any, sets: list[Parameters], *, uses_go: bool) -> list[Any]:
    """Fills the template once for each set of parameters. Argo CD fills each string by itself."""
    strings: list[str] = []
    _map_strings(template, strings.append)
    templated = sorted({string for string in strings if "{{" in string})
    if uses_go:
        results = _go_templates(rendering, templated, sets)
    else:
        results = [_plain_templates(templated, flattened(parameters)) for parameters in sets]
    return [_map_strings(template, dict(zip(templated, result, strict=True)).get) for result in results]


def flattened(parameters: Parameters) -> dict[str, str]:
    return {path: text(value) for path, value in objects.leaves(parameters)}


def _map_strings(value: Any, change: Callable[[str], str | None]) -> Any:
    """Changes keys too. None leaves a string as it is."""
    if isinstance(value, dict):
        return {_map_strings(key, change): _map_strings(inner, change) for key, inner in value.items()}
    if isinstance(value, list):
        return [_map_strings(inner, change) for inner in value]
    changed = change(value) if isinstance(value, str) else None
    return value if changed is None else changed


def _plain_templates(templates: list[str], values: dict[str, str]) -> list[str]:
    return [_ACTION.sub(lambda action: values.get(action[1].strip(), action[0]), it) for it in templates]


def _go_templates(rendering: Rendering, templates: list[str], sets: list[Parameters]) -> list[list[str]]:
    """Plain fields are looked up here. Anything more is for Helm, which has the same template language."""
    actions = {action.strip() for template in templates for action in _ACTION.findall(template)}
    fields = [{f".{path}": value for path, value in flattened(parameters).items()} for parameters in sets]
    if all(actions <= set(values) for values in fields):
        return [_plain_templates(templates, values) for values in fields]
    return _with_helm(rendering, templates, sets)


def _with_helm(rendering: Rendering, templates: list[str], sets: list[Parameters]) -> list[list[str]]:
    def with_normalize(action: re.Match[str]) -> str:
        return re.sub(r"(?<![.\w\"$])normalize\b", 'include "normalize"', action[0])

    bodies = (_ACTION.sub(with_normalize, template) for template in templates)
    defined = "".join(f'{{{{ define "{index}" }}}}{body}{{{{ end }}}}' for index, body in enumerate(bodies))
    calls = " ".join(f'(include "{index}" .)' for index in range(len(templates)))
    main = f"filled:\n{{{{ range .Values.sets }}}}- {{{{ list {calls} | toJson | b64enc }}}}\n{{{{ end }}}}"
    files = {
        "chart/Chart.yaml": b"apiVersion: v2\nname: template\nversion: 1.0.0\n",
        "chart/values.yaml": documents.write({"sets": sets}),
        "chart/templates/_strings.tpl": (_NORMALIZE + defined).encode(errors="replace"),
        "chart/templates/all.yaml": main.encode(),
    }
    output = mapping_in(rendering.scope.tools.helm_template(["./chart"], files), "its template")
    try:
        filled = [list(map(str, json.loads(base64.b64decode(it)))) for it in objects.words(output, "filled")]
    except (ValueError, TypeError):
        filled = []
    if list(map(len, filled)) != [len(templates)] * len(sets):
        raise RenderFailure("its template could not be filled in")
    return filled
