"""Renders what an Argo CD Application deploys."""

import fnmatch
import posixpath
import re
from typing import Any

from deletionguard.audit import objects
from deletionguard.audit.documents import typed
from deletionguard.audit.objects import Item, Unseen, dig, entries, flag, merged, pairs, text, words
from deletionguard.audit.render import charts, kustomize
from deletionguard.audit.render.rendering import Rendering, mapping_in, without_minor
from deletionguard.audit.render.tools import RenderFailure

_MOVING_REVISIONS = ("", "HEAD", "main", "master")
_JSONNET = (".jsonnet", ".libsonnet")


def sources_of(app: Item) -> list[Any]:
    return [it for it in entries(app.spec, "sources") or [dig(app.spec, "source")] if isinstance(it, dict)]


def render_application(rendering: Rendering, app: Item) -> None:
    for source in sources_of(app):
        if text(source, "chart"):
            _render_remote_chart(rendering, app, source)
        elif text(source, "path") or not text(source, "ref"):
            _render_path(rendering, app, source)


def _render_remote_chart(rendering: Rendering, app: Item, source: Any) -> None:
    chart = charts.RemoteChart(*(text(source, part) for part in ("repoURL", "chart", "targetRevision")))
    try:
        charts.add_remote(rendering, chart, _chart_request(rendering, app, source, None))
    except RenderFailure as failure:
        inputs = [source, dict(rendering.inputs)]
        rendering.unseen.append(Unseen(f"the values of {chart.name}", str(failure), inputs, failed=True))


def _render_path(rendering: Rendering, app: Item, source: Any) -> None:
    path, revision = text(source, "path"), text(source, "targetRevision")
    folder = rendering.scope.local_folder(text(source, "repoURL"), path)
    settings = [source | {"targetRevision": without_minor(revision)}, objects.destination_namespace(app)]
    if folder is None and source.get("helm"):  # A chart in another Git repository is judged by its values.
        name = posixpath.basename(posixpath.normpath(path))
        _render_remote_chart(rendering, app, source | {"repoURL": "", "chart": name})
        rendering.unseen.append(Unseen.elsewhere(path, source.get("repoURL"))._replace(hides_objects=False))
    elif folder is None:
        rendering.unseen.append(Unseen.elsewhere(path, settings))
    else:
        if revision not in _MOVING_REVISIONS:
            rendering.note_pinned(revision)
        with rendering.attempt(folder, settings):
            overrides = {".argocd-source.yaml", f".argocd-source-{app.key.name}.yaml"}
            for name in sorted(overrides.intersection(rendering.tree.names_in(folder)), key=len):
                source = merged(source, rendering.read_mapping(folder, name))
            is_rendered = _render_with_tool(rendering, app, source, folder)
            if "plugin" in source:  # Most wrap kustomize or Helm, and then add only what those did not read.
                inputs = rendering.fingerprint(settings, folder, only_unread=is_rendered)
                plugin = Unseen("its plugin", objects.NEVER_RUN, inputs, hides_objects=not is_rendered)
                rendering.unseen.append(plugin)
            elif not is_rendered:
                _render_directory(rendering, folder, dig(source, "directory"))


def _render_with_tool(rendering: Rendering, app: Item, source: Any, folder: str) -> bool:
    """Renders a chart or a kustomization, and says if the folder is one."""
    stated = [name for name in ("helm", "kustomize", "directory") if source.get(name)]
    if "helm" in stated or (not stated and charts.is_chart(rendering.tree, folder)):
        charts.add_local(rendering, folder, _chart_request(rendering, app, source, folder))
    elif "kustomize" in stated or (not stated and kustomize.file_in(rendering.tree, folder)):
        rendering.built_folders.append(folder)
        kustomize.build(rendering, folder, _kustomization(rendering, folder, dig(source, "kustomize")))
    else:
        return False
    return True


def _kustomization(rendering: Rendering, folder: str, options: Any) -> kustomize.Kustomization:
    """Edits the folder's kustomization as Argo CD does."""
    kustomization = kustomize.read(rendering, folder)
    for name in ("namespace", "namePrefix", "nameSuffix"):
        if text(options, name):
            kustomization[name] = text(options, name)
    for name in ("commonLabels", "commonAnnotations"):
        kustomization[name] = pairs(kustomization, name) | pairs(options, name)
    for name in ("components", "patches"):
        kustomization[name] = [*entries(kustomization, name), *entries(options, name)]
    counts = (pairs(it) | {"count": typed(text(it, "count"))} for it in entries(options, "replicas"))
    kustomization["replicas"] = [*entries(kustomization, "replicas"), *counts]
    return kustomization


def _render_directory(rendering: Rendering, folder: str, options: Any) -> None:
    include, exclude = text(options, "include"), text(options, "exclude")
    for name in sorted(rendering.tree.files_under(folder)):
        is_left_out = (include and not _matches(name, include)) or (exclude and _matches(name, exclude))
        is_too_deep = "/" in name and not flag(options, "recurse")
        if is_left_out or is_too_deep:
            continue
        if name.endswith((".yaml", ".yml", ".json")):
            rendering.add_file(rendering.resolve(folder, name))
        elif name.endswith(".jsonnet"):
            paths = (path for path in rendering.tree.files_under("") if path.endswith(_JSONNET))
            inputs = [options, {rendering.scope.relative(path): rendering.read(path) for path in paths}]
            what = f"the program {rendering.scope.relative(posixpath.join(folder, name))}"
            rendering.unseen.append(Unseen(what, "Jsonnet is not run", inputs))


def _matches(name: str, pattern: str) -> bool:
    """Matches a glob whose `*` crosses folders, with one `{a,b}`."""
    choice = re.fullmatch(r"(.*?)\{(.*)\}(.*)", pattern)
    patterns = [choice[1] + option + choice[3] for option in choice[2].split(",")] if choice else [pattern]
    return any(fnmatch.fnmatchcase(name, option) for option in patterns)


def _chart_request(rendering: Rendering, app: Item, source: Any, folder: str | None) -> charts.ChartRequest:
    helm = dig(source, "helm")
    files = (_values_files(rendering, app, helm, folder, file) for file in words(helm, "valueFiles"))
    values = [layer for layers in files for layer in layers]
    values.append(merged(dig(helm, "valuesObject")) or mapping_in(text(helm, "values"), "helm.values"))
    settings = list(map(_setting, entries(helm, "parameters")))
    for given in entries(helm, "fileParameters") if folder is not None else ():
        contents = rendering.read(folder or "", text(given, "path")).decode(errors="replace")
        values.append(charts.nested(text(given, "name"), contents))
    flags = [f"--api-versions={version}" for version in words(helm, "apiVersions")]
    flags += [f"--kube-version={version}" for version in [text(helm, "kubeVersion")] if version]
    release = text(helm, "releaseName") or app.key.name
    namespace = text(helm, "namespace") or objects.destination_namespace(app)
    return charts.ChartRequest(release, namespace, values, settings, not flag(helm, "skipCrds"), tuple(flags))


def _setting(parameter: Any) -> tuple[str, str, str]:
    value = text(parameter, "value")
    escaped = value if value.startswith("{") and value.endswith("}") else re.sub(r"(?<!\\),", r"\\,", value)
    return "--set-string" if flag(parameter, "forceString") else "--set", text(parameter, "name"), escaped


def _values_files(rendering: Rendering, app: Item, helm: Any, folder: str | None, file: str) -> list[Any]:
    """Reads the values in one entry of `valueFiles`, which may be a glob."""
    path = file
    if file.startswith(("$", "/")):  # From the root of a repository: `$values/prod.yaml`, or `/prod.yaml`.
        reference, _, path = file.partition("/")
        named = (source for source in sources_of(app) if f"${text(source, 'ref')}" == reference)
        folder = rendering.scope.local_folder(text(next(named, None), "repoURL"), posixpath.dirname(path))
        path = posixpath.basename(path)
    if folder is None or "://" in file:
        rendering.note_inexact("its valueFiles", "they are not in this repository", dig(helm, "valueFiles"))
        return []
    parent, pattern = rendering.resolve(folder, posixpath.dirname(path)), posixpath.basename(path)
    names = [name for name in rendering.tree.names_in(parent) if fnmatch.fnmatchcase(name, pattern)]
    if not names and not flag(helm, "ignoreMissingValueFiles"):
        raise RenderFailure(f"there is no values file {file}")
    return [rendering.read_mapping(parent, name) for name in names]
