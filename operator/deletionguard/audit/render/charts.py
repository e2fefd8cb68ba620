"""Renders a chart with Helm. One that is not in the repository is known only by its values."""

import posixpath
import re
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

from deletionguard.audit import documents, passwords
from deletionguard.audit.objects import Unseen, UnseenRelease, dig, entries, merged, text
from deletionguard.audit.render.rendering import Rendering, mapping_in
from deletionguard.audit.render.tools import RenderFailure
from deletionguard.audit.render.tree import RepositoryTree

NOT_FETCHED = "the chart is not in this repository (--fetch downloads it)"
_MAX_DEPENDENCY_DEPTH = 10


class RemoteChart(NamedTuple):
    repository: str
    name: str
    version: str


@dataclass(frozen=True)
class ChartRequest:
    release: str
    namespace: str
    values: list[dict[str, Any]] = field(default_factory=list)  # Later ones win.
    settings: list[tuple[str, str, str]] = field(default_factory=list)  # A flag, a key and a value.
    include_crds: bool = True
    flags: tuple[str, ...] = ()

    def all_values(self) -> dict[str, Any]:
        return merged(*self.values, *(nested(key, value) for _, key, value in self.settings))


def nested(dotted: str, value: Any) -> Any:
    for key in reversed(re.split(r"(?<!\\)\.", dotted)[: documents.MAX_DEPTH]):
        value = {key.replace("\\.", "."): value}
    return value


def is_chart(tree: RepositoryTree, folder: str) -> bool:
    return "Chart.yaml" in tree.names_in(folder)


def add_local(rendering: Rendering, folder: str, request: ChartRequest) -> None:
    output = template_local(rendering, folder, request)
    _add_objects(rendering, output, request, folder)


def add_remote(rendering: Rendering, chart: RemoteChart, request: ChartRequest) -> None:
    try:
        if (output := template_remote(rendering, chart, request)) is not None:
            _add_objects(rendering, output, request, None)
    except RenderFailure as failure:
        _note_failure(rendering, chart, request, request.all_values(), failure)


def _note_failure(
    rendering: Rendering, chart: RemoteChart, request: ChartRequest, values: Any, failure: RenderFailure
) -> None:
    inputs = [*chart, request.release, request.namespace, values]
    rendering.unseen.append(Unseen(f"the chart {chart.name}", str(failure), inputs, failed=True))


def _add_objects(rendering: Rendering, output: bytes, request: ChartRequest, folder: str | None) -> None:
    given = b"\n".join([*rendering.inputs.values(), documents.write(request.all_values())])
    for item in rendering.objects_in(output, f"what the release {request.release} renders"):
        item.line = 0
        if folder is not None:
            item.file = rendering.scope.shown(posixpath.join(folder, item.chart_file.partition("/")[2]))
        item.made_up_keys = passwords.made_up_keys(item, given)
        rendering.items.append(item)


def template_local(rendering: Rendering, folder: str, request: ChartRequest) -> bytes:
    files = _chart_files(rendering, folder, request, request.all_values(), 0)
    return _template(rendering, "./chart", {f"chart/{name}": data for name, data in files.items()}, request)


def template_remote(rendering: Rendering, chart: RemoteChart, request: ChartRequest) -> bytes | None:
    archive = _fetch(rendering, chart, request, request.all_values())
    return _template(rendering, "./chart.tgz", {"chart.tgz": archive}, request) if archive else None


def _fetch(rendering: Rendering, chart: RemoteChart, request: ChartRequest, values: Any) -> bytes | None:
    """Downloads the chart's archive, or else notes the release as unseen."""
    why = NOT_FETCHED
    if not chart.repository or chart.repository.startswith(("@", "alias:", "file:")):
        why = "the chart is not in this repository, and no chart repository is known to have it"
    elif rendering.scope.tools.may_fetch:
        try:
            return rendering.scope.tools.helm_pull(*chart)
        except RenderFailure as failure:
            _note_failure(rendering, chart, request, values, failure)
            why = str(failure)
    place = f" in {request.namespace}" if request.namespace else ""
    release = UnseenRelease(request.namespace, *chart, values)
    what = f"the chart {chart.name} (release {request.release}{place})"
    rendering.unseen.append(Unseen(what, why, release=release))
    return None


def _template(rendering: Rendering, chart: str, files: dict[str, bytes], request: ChartRequest) -> bytes:
    arguments = ["--skip-tests", f"--namespace={request.namespace or 'default'}", *request.flags]
    if request.include_crds:
        arguments.append("--include-crds")
    for index, values in enumerate(request.values):
        files[f"values-{index}.yaml"] = documents.write(values)
        arguments.append(f"--values=values-{index}.yaml")
    arguments += [f"{flag}={key}={value}" for flag, key, value in request.settings]
    return rendering.scope.tools.helm_template([*arguments, "--", request.release, chart], files)


def _chart_files(
    rendering: Rendering, folder: str, request: ChartRequest, values: Any, depth: int
) -> dict[str, bytes]:
    """Gives the chart as `helm dependency build` would leave it, less the dependencies that cannot be had."""
    if depth > _MAX_DEPENDENCY_DEPTH:
        raise RenderFailure(f"the dependencies of {folder} form a loop")
    files = {name: rendering.read(folder, name) for name in rendering.tree.files_under(folder)}
    listing = "requirements.yaml" if "requirements.yaml" in files else "Chart.yaml"
    described = mapping_in(files.get(listing, b""), posixpath.join(folder, listing))
    if not (dependencies := entries(described, "dependencies")):
        return files
    values = merged(mapping_in(files.get("values.yaml", b""), posixpath.join(folder, "values.yaml")), values)
    present = []
    for dependency in dependencies:
        added = _dependency_files(rendering, folder, dependency, request, values, depth)
        if added is not None:
            files |= added
            present.append(dependency)
    files[listing] = documents.write(described | {"dependencies": present})
    return files


def _dependency_files(
    rendering: Rendering, folder: str, dependency: Any, request: ChartRequest, values: Any, depth: int
) -> dict[str, bytes] | None:
    """Gives the files to add to the parent chart, or None if the dependency is left out."""
    chart = RemoteChart(*(text(dependency, part) for part in ("repository", "name", "version")))
    alias = text(dependency, "alias") or chart.name
    own_values = merged({"global": dig(values, "global") or {}}, dig(values, alias))
    if _is_vendored(rendering, folder, chart.name):
        return {}
    if chart.repository.startswith("file://"):
        path = rendering.resolve(folder, chart.repository.removeprefix("file://"))
        files = _chart_files(rendering, path, request, own_values, depth + 1)
        return {f"charts/{chart.name}/{name}": data for name, data in files.items()}
    if _is_switched_off(dependency, values):
        return None
    if alias != chart.name:
        request = replace(request, release=f"{request.release}, as {alias},")
    archive = _fetch(rendering, chart, request, own_values)
    return {f"charts/{chart.name}.tgz": archive} if archive else None


def _is_vendored(rendering: Rendering, folder: str, name: str) -> bool:
    packaged = re.compile(rf"{re.escape(name)}(-v?[0-9].*\.tgz)?")
    with suppress(RenderFailure):
        return any(map(packaged.fullmatch, rendering.tree.names_in(rendering.resolve(folder, "charts"))))
    return False


def _is_switched_off(dependency: Any, values: Any) -> bool:
    """Helm goes by the first condition that has a value, and else by the tags."""
    conditions = (text(values, *path.strip().split(".")) for path in text(dependency, "condition").split(","))
    if stated := next(filter(None, conditions), ""):
        return stated.lower() == "false"
    tags = {text(values, "tags", text(tag)).lower() for tag in entries(dependency, "tags")}
    return "false" in tags and "true" not in tags
