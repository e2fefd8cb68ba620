"""Renders what a Flux Kustomization or HelmRelease deploys."""

import base64
import hashlib
import posixpath
import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import Any

from deletionguard.audit import objects
from deletionguard.audit.objects import Item, Key, Unseen, dig, entries, flag, merged, pairs, text, words
from deletionguard.audit.render import charts, kustomize
from deletionguard.audit.render.rendering import Rendering, mapping_in, without_minor
from deletionguard.audit.render.substitution import substitute
from deletionguard.audit.render.tools import RenderFailure
from deletionguard.audit.render.tree import is_within

_SOURCES = "source.toolkit.fluxcd.io"
_SHAPING_FIELDS = "path sourceRef components patches targetNamespace postBuild namePrefix nameSuffix"
_IGNORED = (".github", ".circleci", ".sops.yaml", ".gitlab-ci.yml", ".travis.yml", ".goreleaser.yml")
_STATELESS = ("Deployment", "DaemonSet", "Job", "CronJob", "Service", "Ingress", "ConfigMap")
_REFERABLE = ("ConfigMap", "Secret", "ResourceSetInputProvider")
_YAML = (".yaml", ".yml")
_MAX_RELEASE_NAME = 53
_MAY_HOLD_DATA = re.compile("PersistentVolume|StatefulSet|Namespace|HelmRelease|Kustomization|storage")


def references(app: Item) -> Iterator[Key]:
    """Yields the objects that it needs. Another Kustomization may deploy them."""
    if key := _source_key(app):
        yield key
    for path in (("postBuild", "substituteFrom"), ("valuesFrom",)):
        yield from (_data_key(app, reference) for reference in entries(app.spec, *path))
    for name in (text(reference, "name") for reference in entries(app.spec, "inputsFrom")):
        yield app.key._replace(kind="ResourceSetInputProvider", name=name)


def referable(items: list[Item]) -> set[tuple[Key, str]]:
    found = (item for item in items if item.key.group == _SOURCES or item.key.kind in _REFERABLE)
    return {(item.key, ascii((item.entry_point, item.body))) for item in found}


def _source_key(app: Item) -> Key | None:
    spec = app.spec
    reference = dig(spec, "sourceRef") or dig(spec, "chartRef") or dig(spec, "chart", "spec", "sourceRef")
    namespace = text(reference, "namespace") or app.key.namespace
    return Key(_SOURCES, text(reference, "kind"), namespace, text(reference, "name")) if reference else None


def _source(rendering: Rendering, app: Item) -> Any:
    key = _source_key(app)
    source = rendering.known.get(key) if key else None
    return source.spec if source else None


def _data_key(app: Item, reference: Any) -> Key:
    return Key("", text(reference, "kind"), app.key.namespace, text(reference, "name"))


def _data(rendering: Rendering, app: Item, reference: Any) -> dict[str, str] | None:
    """Gives what a ConfigMap or a Secret holds, if the repository shows it."""
    holder = rendering.known.get(_data_key(app, reference))
    if holder is None or "sops" in holder.body:
        return None
    data = pairs(holder.body, "data")
    if holder.key.kind == "Secret":
        try:
            data = {name: base64.b64decode(value).decode() for name, value in data.items()}
        except ValueError:
            return None
    return data | pairs(holder.body, "stringData")


def _hidden_data(rendering: Rendering, app: Item, listed: list[Any]) -> list[Any]:
    """Gives all that is known of the referenced data that cannot be read: its name, and any ciphertext."""
    hidden = [reference for reference in listed if _data(rendering, app, reference) is None]
    holders = filter(None, (rendering.known.get(_data_key(app, reference)) for reference in hidden))
    return hidden + [[holder.body.get("data"), holder.body.get("stringData")] for holder in holders]


def _local_folder(rendering: Rendering, app: Item, path: str) -> str | None:
    """An OCI artifact or a bucket is often this repository too, published by its pipeline."""
    source = _source(rendering, app)
    folder = rendering.scope.local_folder(text(source, "url"), _before_copying(source, path))
    pinned = {name: value for name, value in pairs(source, "ref").items() if name != "branch"}
    if folder is not None and pinned:
        rendering.note_pinned(str(sorted(pinned.items())))
    return folder


def _before_copying(source: Any, path: str) -> str:
    """Gives the path from which an ArtifactGenerator copied this one."""
    path = posixpath.normpath(path)
    for copy in entries(source, "copy"):
        origin, target = (text(copy, end).partition("/")[2].rstrip("*/") for end in ("from", "to"))
        if is_within(path, target):
            return posixpath.join(origin, path.removeprefix(target).lstrip("/"))
    return path


def generated_sources(item: Item) -> list[Item]:
    """Gives the ExternalArtifacts that an ArtifactGenerator makes, each with its copy rules as its spec."""
    artifacts = entries(item.spec, "artifacts") if item.key.kind == "ArtifactGenerator" else []
    key = Key(_SOURCES, "ExternalArtifact", item.key.namespace, "")
    return [Item(key._replace(name=text(spec, "name")), "", {"spec": spec}) for spec in artifacts]


def render_kustomization(rendering: Rendering, app: Item) -> None:
    spec = app.spec
    settings = {name: dig(spec, name) for name in _SHAPING_FIELDS.split()}
    folder = _local_folder(rendering, app, text(spec, "path"))
    if folder is None:
        source = _source(rendering, app)
        inputs = [settings, text(source, "url"), without_minor(_revision(source))]
        rendering.unseen.append(Unseen.elsewhere(text(spec, "path"), inputs))
        return
    rendering.built_folders.append(folder)
    with rendering.attempt(folder, settings):
        kustomization = _kustomization(rendering, folder, spec)
        kustomize.build(rendering, folder, kustomization, partial(_substituted, rendering, app))
        if any("${" in item.key.namespace + item.key.name for item in rendering.items):
            hidden = _hidden_data(rendering, app, entries(spec, "postBuild", "substituteFrom"))
            why = "they use variables whose values are not in this repository"
            rendering.note_inexact("the names of its objects", why, [hidden, settings["postBuild"]])
    for item in rendering.items:
        item.labels = item.labels | pairs(spec, "commonMetadata", "labels")
        item.annotations = item.annotations | pairs(spec, "commonMetadata", "annotations")


def _kustomization(rendering: Rendering, folder: str, spec: Any) -> kustomize.Kustomization:
    """Edits the folder's kustomization as Flux does, or makes one."""
    if kustomize.file_in(rendering.tree, folder):
        kustomization = kustomize.read(rendering, folder)
    else:
        kustomization = {"resources": _manifests_in(rendering, folder)}
    for ours, theirs in (("namespace", "targetNamespace"), ("namePrefix",) * 2, ("nameSuffix",) * 2):
        if text(spec, theirs):
            kustomization[ours] = text(spec, theirs)
    components = words(spec, "components")
    if flag(spec, "ignoreMissingComponents"):
        components = [it for it in components if rendering.tree.is_folder(rendering.resolve(folder, it))]
    kustomization["components"] = [*entries(kustomization, "components"), *components]
    kustomization["patches"] = [*entries(kustomization, "patches"), *entries(spec, "patches")]
    return kustomization


def _manifests_in(rendering: Rendering, folder: str) -> list[str]:
    """Lists every YAML file at any depth, but a folder that has a kustomization as one entry."""
    names = [name for name in rendering.tree.files_under(folder) if set(name.split("/")).isdisjoint(_IGNORED)]
    bases = {posixpath.dirname(name) for name in names if posixpath.basename(name) in kustomize.FILE_NAMES}
    resources = set()
    for name in names:
        parts = name.split("/")
        parents = ("/".join(parts[:end]) for end in range(1, len(parts)))
        if base := next((parent for parent in parents if parent in bases), None):
            resources.add(f"./{base}")
        # Flux fails on any other YAML file, so where it works, the source's ignore rules leave that out.
        elif name.endswith(_YAML) and b"apiVersion" in rendering.read(folder, name).replace(b"\0", b""):
            resources.add(f"./{name}")
    return sorted(resources)


def _substituted(rendering: Rendering, app: Item, output: bytes) -> bytes:
    listed = entries(app.spec, "postBuild", "substituteFrom")
    variables: dict[str, str] = {}
    for reference in listed:
        variables |= _data(rendering, app, reference) or {}
    variables |= pairs(app.spec, "postBuild", "substitute")
    if not variables and not listed:
        return output
    variables = {name: value.replace("\n", "") for name, value in variables.items()}
    return substitute(output, variables, complete=not _hidden_data(rendering, app, listed))


def render_helm_release(rendering: Rendering, app: Item) -> None:
    spec, source = app.spec, _source(rendering, app)
    path, source_key = text(spec, "chart", "spec", "chart"), _source_key(app)
    in_git = source_key is not None and source_key.kind in ("GitRepository", "Bucket")
    folder = _local_folder(rendering, app, path) if in_git else None
    chart = _remote_chart(spec, source, in_git)
    request = charts.ChartRequest(_release_name(app), objects.destination_namespace(app))
    app.chart_name = chart.name
    try:
        request = replace(request, values=_values(rendering, app))
    except RenderFailure as failure:
        rendering.unseen.append(Unseen("its values", str(failure), spec, failed=True))
        return
    if hidden := _hidden_data(rendering, app, entries(spec, "valuesFrom")):
        rendering.note_inexact("its valuesFrom", "the values are not in this repository", hidden)
    if folder is None:
        charts.add_remote(rendering, chart, request)
    else:
        with rendering.attempt(folder, [request.release, request.namespace, request.values]):
            app.chart_name = text(rendering.read_mapping(folder, "Chart.yaml"), "name")
            files = [_chart_values(rendering, file) for file in words(spec, "chart", "spec", "valuesFiles")]
            charts.add_local(rendering, folder, replace(request, values=[*files, *request.values]))
    patches = (it for each in entries(spec, "postRenderers") for it in entries(each, "kustomize", "patches"))
    if left := [it for it in patches if text(it, "target", "kind") not in _STATELESS or "volumes" in str(it)]:
        rendering.note_inexact("its postRenderers", "they were not applied", left)


def _chart_values(rendering: Rendering, file: str) -> dict[str, Any]:
    """The path is from the root of the source, which is the folder that was named or the repository."""
    with suppress(RenderFailure):
        return rendering.read_mapping(rendering.scope.folder, file)
    return rendering.read_mapping("", file)


def _remote_chart(spec: Any, source: Any, in_git: bool) -> charts.RemoteChart:
    url = text(source, "url")
    if dig(spec, "chartRef") is None:
        name = text(spec, "chart", "spec", "chart")
        if in_git:
            return charts.RemoteChart("", posixpath.basename(name.rstrip("/")), _revision(source))
        return charts.RemoteChart(url, name, text(spec, "chart", "spec", "version"))
    repository, _, name = url.rpartition("/")
    name = name or text(source, "chart") or text(spec, "chartRef", "name")
    return charts.RemoteChart(repository, name, _revision(source) or text(source, "version"))


def _revision(source: Any) -> str:
    given = (text(source, "ref", name) for name in ("semver", "tag", "digest", "commit", "name", "branch"))
    return next(filter(None, given), "").partition("@")[0]


def _release_name(app: Item) -> str:
    name = objects.release_name(app)
    if len(name) <= _MAX_RELEASE_NAME:
        return name
    return f"{name[:40]}-{hashlib.sha256(name.encode(errors='replace')).hexdigest()[:12]}"


def _values(rendering: Rendering, app: Item) -> list[dict[str, Any]]:
    layers = []
    for reference in entries(app.spec, "valuesFrom"):
        data = _data(rendering, app, reference) or {}
        value = data.get(text(reference, "valuesKey") or "values.yaml", "")
        if not (target := text(reference, "targetPath")):
            layers.append(mapping_in(value, f"the values in {_data_key(app, reference)}"))
        elif value:
            layers.append(charts.nested(target, value))
    return [*layers, merged(dig(app.spec, "values"))]


def note_resource_set(rendering: Rendering, app: Item) -> None:
    """The Flux Operator's templates are not rendered. Any edit of one counts, and any input that goes."""
    template = [dig(app.spec, name) for name in ("resources", "resourcesTemplate", "steps", "inputsFrom")]
    if not _MAY_HOLD_DATA.search(str(template)):
        return
    given = [dig(app.spec, "inputs"), *(provider.spec for provider in rendering.known.values())]
    values = {(re.sub(r"\b[0-9]+\b", "", path), text(value)) for path, value in objects.leaves(given)}
    why = "a ResourceSet is not rendered"
    rendering.unseen += [Unseen("its template", why, it) for it in (template, *map(list, sorted(values)))]
