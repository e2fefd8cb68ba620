"""Prepares a kustomization so that kustomize can build it without leaving the repository.

Every kustomization is written anew from what was checked, so kustomize cannot read it differently.
Remote bases and plugins are taken out and reported. A file from elsewhere in the repository is copied
into the kustomization's own folder, which lets kustomize's own load restriction stay on.
"""

import posixpath
import re
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

from deletionguard.audit import documents, objects
from deletionguard.audit.documents import Unreadable
from deletionguard.audit.objects import Unseen, dig, entries, flag, merged, text, words
from deletionguard.audit.render import charts
from deletionguard.audit.render.rendering import Rendering, without_minor
from deletionguard.audit.render.tools import RenderFailure
from deletionguard.audit.render.tree import MAX_FOLDER_DEPTH, RepositoryTree, is_within
from deletionguard.audit.source import parse, unreadable

FILE_NAMES = ("kustomization.yaml", "kustomization.yml", "Kustomization")
FOLDER_FIELDS = ("resources", "bases", "components")
_PLUGIN_FIELDS = ("generators", "transformers", "validators")
_PATCH_FIELDS = ("patches", "patchesJson6902", "patchesStrategicMerge", "replacements")
_ENTRY_FIELDS = (*_PATCH_FIELDS, "configMapGenerator", "secretGenerator", "crds", "configurations")
_PLAIN_FIELDS = (
    *("apiVersion", "kind", "metadata", "namespace", "namePrefix", "nameSuffix", "commonLabels", "labels"),
    *("commonAnnotations", "images", "imageTags", "replicas", "vars", "sortOptions", "generatorOptions"),
    *("buildMetadata", "openapi", "helmCharts", "helmGlobals"),
)
# Kustomize ignores the case of a field's name.
_ALL_FIELDS = (*FOLDER_FIELDS, *_PLUGIN_FIELDS, *_ENTRY_FIELDS, *_PLAIN_FIELDS)
_FIELDS = {name.casefold(): name for name in _ALL_FIELDS}
_PATH_FIELDS = ("path", "paths", "env", "envs", "files", "targetfilepath")
_REMOTE = re.compile(r"[a-z][a-z0-9+]*://|git::|[a-z][-a-z0-9]*@|github\.com[/:]", re.IGNORECASE)
_VERSION_IN_URL = re.compile(r"(?<=ref=)[^&]*|(?<=version=)[^&]*|v?[0-9]+\.[0-9]+\.[0-9]+")
_COPIES = "_copied"
_ORIGIN = "config.kubernetes.io/origin"

Kustomization = dict[str, Any]
_Edit = Callable[[bytes], bytes]


def file_in(tree: RepositoryTree, folder: str) -> str | None:
    names = tree.names_in(folder)
    return next((name for name in FILE_NAMES if name in names), None)


def read(rendering: Rendering, folder: str) -> Kustomization:
    name = file_in(rendering.tree, folder)
    if name is None:
        raise RenderFailure(f"{folder or '.'} has no kustomization.yaml")
    written = rendering.read_mapping(folder, name)
    if unknown := [field for field in written if field.casefold() not in _FIELDS]:
        raise RenderFailure(f"{posixpath.join(folder, name)} has the unknown field `{unknown[0]}`")
    return {_FIELDS[field.casefold()]: value for field, value in written.items()}


def build(rendering: Rendering, folder: str, kustomization: Kustomization, edit: _Edit = bytes) -> None:
    """Adds the objects. `edit` changes kustomize's output before it is read."""
    staging = _KustomizeStaging(rendering, text(kustomization, "namespace"))
    staging.add(folder, kustomization | {"buildMetadata": ["originAnnotations"]})
    if staging.failures:
        raise staging.failures[0]
    try:
        output = rendering.scope.tools.kustomize(folder, staging.files)
    except RenderFailure:
        if not staging.leave_out_unreadable() | staging.loosen_patches():
            raise
        output = rendering.scope.tools.kustomize(folder, staging.files)
    for item in rendering.objects_in(edit(output), f"what {rendering.scope.relative(folder)} builds"):
        origin = re.match(r"(?:path|configuredIn): (.*)", item.annotations.get(_ORIGIN, ""))
        path = posixpath.normpath(posixpath.join(folder, origin[1] if origin else ""))
        path = path.rpartition(f"{_COPIES}/")[2]
        item.file, item.line = rendering.scope.shown(path), 0
        item.overlay = "" if is_within(path, folder) else rendering.scope.shown(folder)
        rendering.items.append(item)


class _KustomizeStaging:
    def __init__(self, rendering: Rendering, namespace: str) -> None:
        self._rendering = rendering
        self._namespace = namespace
        self._depth = 0
        self._staged: dict[str, Kustomization] = {}  # By folder.
        self._resources: dict[str, str] = {}  # For each staged file of manifests, its path in the repository.
        self.files: dict[str, bytes] = {}
        # Staging goes on after a failure, so that every input is read and a change of any is noticed.
        self.failures: list[RenderFailure] = []

    def add(self, folder: str, kustomization: Kustomization) -> None:
        self._staged[folder] = {}
        staged = {name: value for name, value in kustomization.items() if not name.startswith("helm")}
        for name in (name for name in _ALL_FIELDS if name not in _PLAIN_FIELDS):
            prepare = self._resource if name in FOLDER_FIELDS else self._entry
            prepare = self._plugin if name in _PLUGIN_FIELDS else prepare
            staged[name] = self._each(folder, name, kustomization.get(name), prepare)
        if "openapi" in staged:
            staged["openapi"] = self._entry(folder, staged["openapi"])
        declared = kustomization.get("helmCharts")
        staged["resources"] += self._each(folder, "helmCharts", declared, partial(self._chart, kustomization))
        staged.setdefault("buildMetadata", ["originAnnotations"])  # Kustomize refuses an empty one.
        staged = self._staged[folder] = {name: value for name, value in staged.items() if value}
        self.files[posixpath.join(folder, FILE_NAMES[0])] = documents.write(staged)

    def leave_out_unreadable(self) -> bool:
        """Takes out the documents that cannot be read, and says if there were any."""
        broken = {name: parsed for name in self._resources if (parsed := parse(self.files[name])).errors}
        for name, parsed in broken.items():
            self.files[name] = b"".join(documents.write(item.body) for item in parsed.items)
            shown = self._rendering.scope.shown(self._resources[name])
            self._rendering.unreadable += [unreadable(shown, error) for error in parsed.errors]
        return bool(broken)

    def loosen_patches(self) -> bool:
        """Lets a patch match nothing, if its object may be in a base or a chart that was left out."""
        if not self._rendering.unseen:
            return False
        for folder, staged in self._staged.items():
            given = [*staged.pop("patchesStrategicMerge", ()), *staged.get("patches", ())]
            staged["patches"] = [patch for entry in given for patch in self._with_targets(folder, entry)]
            self.files[posixpath.join(folder, FILE_NAMES[0])] = documents.write(staged)
        return True

    def _with_targets(self, folder: str, entry: Any) -> Iterator[Any]:
        written = text(entry) or text(entry, "patch") or text(entry, "path")
        data = self.files.get(posixpath.join(folder, written[2:]), written.encode(errors="replace"))
        if dig(entry, "target") or parse(data).errors:
            yield entry if isinstance(entry, dict) else {"path": entry}
            return
        for item in parse(data).items:
            if "$patch" in item.body:
                self._rendering.note_inexact(f"the patch of {item}", "its object was not seen", item.body)
            target = {"kind": item.key.kind, "name": re.escape(item.key.name)}
            yield {"patch": documents.write(item.body).decode(), "target": target}

    def _each(self, folder: str, name: str, listed: Any, prepare: Callable[[str, Any], Any]) -> list[Any]:
        if listed is not None and not isinstance(listed, list):
            self.failures.append(RenderFailure(f"`{name}` in {folder or '.'} must be a list"))
            return []
        prepared = []
        for entry in listed or ():
            try:
                prepared.append(prepare(folder, entry))
            except RenderFailure as failure:
                self.failures.append(failure)
        return [entry for entry in prepared if entry is not None]

    def _resource(self, folder: str, entry: Any) -> str | None:
        reference = text(entry)
        if _REMOTE.match(reference):
            what = f"the remote resource {_VERSION_IN_URL.sub('*', reference)}"
            unseen = Unseen(what, objects.REMOTE_BASE, without_minor(reference), address=reference)
            self._rendering.unseen.append(unseen)
            return None
        path = self._rendering.resolve(folder, reference)
        if path.endswith((".yaml", ".yml", ".json")) and not self._rendering.tree.exists(path):
            missing = Unreadable("a kustomization lists it, but there is no such file")
            self._rendering.unreadable.append(unreadable(self._rendering.scope.shown(path), missing))
            return None
        if not self._rendering.tree.is_folder(path):
            staged = self._file(folder, reference)
            self._resources[posixpath.join(folder, staged[2:])] = path
            return staged
        if path not in self._staged:
            self._add_base(path)
        return "./" + posixpath.relpath(f"/{path}", f"/{folder}")

    def _add_base(self, path: str) -> None:
        if self._depth > MAX_FOLDER_DEPTH:
            raise RenderFailure(f"bases are nested more than {MAX_FOLDER_DEPTH} deep")
        self._depth += 1
        try:
            self.add(path, read(self._rendering, path))
        finally:
            self._depth -= 1

    def _file(self, folder: str, reference: str) -> str:
        if _REMOTE.match(reference):
            raise RenderFailure(f"{reference} is not in this repository, and was not fetched")
        contents = self._rendering.read(folder, reference)
        written = posixpath.normpath(posixpath.join(folder, reference))
        if is_within(written, folder) and not written.startswith(".."):
            inner = posixpath.relpath(f"/{written}", f"/{folder}")
        else:
            inner = f"{_COPIES}/{written.replace('../', '')}"
        if posixpath.basename(inner) in FILE_NAMES:  # It must not replace one that was checked.
            raise RenderFailure(f"{reference} in {folder or '.'} is a kustomization; name its folder")
        self.files[posixpath.join(folder, inner)] = contents
        return f"./{inner}"

    def _file_or_inline(self, folder: str, entry: Any) -> str:
        reference = text(entry)
        is_inline = "\n" in reference or reference.startswith("{")
        return reference if is_inline else self._file(folder, reference)

    def _entry(self, folder: str, entry: Any) -> Any:
        """Stages a patch, a replacement, a generator, or the settings of a built-in plugin."""
        if not isinstance(entry, dict):
            return self._file_or_inline(folder, entry)
        prepared = dict(entry)
        for name, value in entry.items():
            if name.casefold() == "replacements" and isinstance(value, list):
                prepared[name] = [self._entry(folder, replacement) for replacement in value]
            elif name.casefold() in _PATH_FIELDS and isinstance(value, list):
                prepared[name] = [self._keyed_file(folder, name, text(source)) for source in value]
            elif name.casefold() in _PATH_FIELDS and value:
                prepared[name] = self._file(folder, text(value))
        return prepared

    def _keyed_file(self, folder: str, field: str, source: str) -> str:
        """A generator's file may be given as `key=path`."""
        if field.casefold() != "files":
            return self._file_or_inline(folder, source)
        key, equals, reference = source.rpartition("=")
        return key + equals + self._file(folder, reference)

    def _plugin(self, folder: str, entry: Any) -> str | None:
        """Kustomize's own generators and transformers stay, as inline text. Any other is a program."""
        reference = text(entry)
        is_inline = "\n" in reference
        is_file = not is_inline and self._rendering.tree.is_file(self._rendering.resolve(folder, reference))
        data = self._rendering.read(folder, reference) if is_file else reference.encode(errors="replace")
        settings = [None if isinstance(it, Unreadable) else it.value for it in documents.read(data)]
        if settings and all(map(_is_built_in, settings)):
            return "".join(documents.write(self._entry(folder, one)).decode() for one in settings)
        named = "" if is_inline else f"{reference} "
        what = f"the kustomize plugin {named}in {self._rendering.scope.relative(folder)}"
        inputs: Any = data
        if not is_inline and not is_file:
            inputs = self._rendering.fingerprint(None, self._rendering.resolve(folder, reference))
        self._rendering.unseen.append(Unseen(what, objects.NEVER_RUN, inputs))
        return None

    def _chart(self, kustomization: Kustomization, folder: str, chart: Any) -> str | None:
        """Kustomize would run Helm with whatever flags the repository chose, so it is run from here."""
        name, version = text(chart, "name"), text(chart, "version")
        files = [self._rendering.read_mapping(folder, file) for file in [text(chart, "valuesFile")] if file]
        extra = [self._rendering.read_mapping(folder, file) for file in words(chart, "additionalValuesFiles")]
        namespace = text(chart, "namespace") or text(kustomization, "namespace") or self._namespace
        values = [merged(*files, dig(chart, "valuesInline")), *extra]
        release = text(chart, "releaseName") or "release-name"
        request = charts.ChartRequest(release, namespace, values, include_crds=flag(chart, "includeCRDs"))
        home = self._rendering.resolve(folder, text(kustomization, "helmGlobals", "chartHome") or "charts")
        copies = (self._rendering.resolve(home, path) for path in (f"{name}-{version}/{name}", name))
        if local := next((path for path in copies if charts.is_chart(self._rendering.tree, path)), None):
            output = charts.template_local(self._rendering, local, request)
        else:
            remote = charts.RemoteChart(text(chart, "repo"), name, version)
            output = charts.template_remote(self._rendering, remote, request)
        if not output:
            return None
        inner = f"{_COPIES}/chart-{entries(kustomization, 'helmCharts').index(chart)}.yaml"
        self.files[posixpath.join(folder, inner)] = output
        return f"./{inner}"


def _is_built_in(settings: Any) -> bool:
    if not isinstance(settings, dict) or text(settings, "apiVersion") != "builtin":
        return False
    is_plain = re.fullmatch(r"[A-Za-z0-9]+(Transformer|Generator)", text(settings, "kind"))
    return bool(is_plain) and "Helm" not in text(settings, "kind") and "items" not in settings
