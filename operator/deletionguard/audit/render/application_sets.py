"""Makes the Applications of an ApplicationSet, for the generators that need only the repository."""

import fnmatch
import re
from collections.abc import Iterator
from dataclasses import replace
from posixpath import basename, dirname
from typing import Any

from pydantic import ValidationError

from deletionguard.api.base import Selector
from deletionguard.audit import objects
from deletionguard.audit.objects import Item, Unseen, dig, entries, flag, merged, pairs, text
from deletionguard.audit.render import templates
from deletionguard.audit.render.rendering import Rendering, first_document, mapping_in
from deletionguard.audit.render.templates import Parameters
from deletionguard.audit.render.tools import RenderFailure

MAX_APPLICATIONS = 10_000


class NeedsCluster(Exception):
    """A generator asks a cluster, a forge or another repository."""


def render_application_set(rendering: Rendering, application_set: Item) -> None:
    spec = application_set.spec
    expansion = _SetExpansion(rendering, application_set)
    for generator in entries(spec, "generators"):
        try:
            rendering.items += expansion.applications(generator)
        except (NeedsCluster, RenderFailure) as error:
            files = {rendering.scope.relative(path): data for path, data in rendering.inputs.items()}
            template = [dig(spec, "template"), dig(spec, "templatePatch")]
            inputs = [_type_of(generator), generator, template, files]
            failed = isinstance(error, RenderFailure)
            rendering.unseen.append(Unseen(objects.GENERATED, str(error), inputs, failed=failed))


class _SetExpansion:
    def __init__(self, rendering: Rendering, application_set: Item) -> None:
        self._rendering, self._set = rendering, application_set
        self._uses_go = flag(application_set.spec, "goTemplate")

    def applications(self, generator: Any) -> list[Item]:
        spec = self._set.spec
        body = merged(dig(spec, "template"), dig(generator, _type_of(generator), "template"))
        template = {"template": body, "patch": text(spec, "templatePatch")}
        return [self._application(filled) for filled in self._fill(template, self._parameters(generator))]

    def _application(self, filled: Any) -> Item:
        body = merged(filled["template"], mapping_in(filled["patch"], "templatePatch"))
        metadata = merged(body.get("metadata"), {"namespace": self._set.key.namespace})
        preserves = flag(self._set.spec, "syncPolicy", "preserveResourcesOnDeletion")
        if not preserves and not metadata.get("finalizers"):
            metadata["finalizers"] = [objects.ARGO_FINALIZER]
        body |= {"apiVersion": self._set.api_version, "kind": "Application", "metadata": metadata}
        return replace(Item.of(body), file=self._set.file, line=self._set.line)

    def _parameters(self, generator: Any) -> list[Parameters]:
        kind = _type_of(generator)
        readers = {"list": self._listed, "git": self._from_git, "matrix": self._matrix, "merge": self._merge}
        if kind not in readers:
            raise NeedsCluster(f"a {kind} generator needs more than this repository")
        found = readers[kind](generator[kind])
        if len(found) > MAX_APPLICATIONS:
            raise RenderFailure(f"it makes more than {MAX_APPLICATIONS:,} Applications")
        return [parameters for parameters in found if _is_selected(parameters, dig(generator, "selector"))]

    def _listed(self, settings: Any) -> list[Parameters]:
        written = _documents_in(text(settings, "elementsYaml").encode(errors="replace"), "elementsYaml")
        return [merged(element) for element in (*entries(settings, "elements"), *written)]

    def _matrix(self, settings: Any) -> list[Parameters]:
        children = entries(settings, "generators")
        if len(children) != 2:
            raise RenderFailure("a matrix needs two generators")
        firsts = self._parameters(children[0])
        combined: list[Parameters] = []
        for first, second in zip(firsts, self._fill(children[1], firsts), strict=True):
            if len(combined) <= MAX_APPLICATIONS:
                combined += [merged(parameters, first) for parameters in self._parameters(second)]
        return combined

    def _merge(self, settings: Any) -> list[Parameters]:
        def identity(parameters: Parameters) -> tuple[str, ...]:
            flat = templates.flattened(parameters)
            return tuple(flat.get(key, "") for key in objects.words(settings, "mergeKeys"))

        base, *others = [self._parameters(child) for child in entries(settings, "generators")] or [[]]
        for other in others:
            overrides = {identity(parameters): parameters for parameters in other}
            base = [merged(parameters, overrides.get(identity(parameters))) for parameters in base]
        return base

    def _from_git(self, settings: Any) -> list[Parameters]:
        by_files = bool(entries(settings, "files"))
        patterns = entries(settings, "files" if by_files else "directories")
        found = []
        for base, path in self._paths(settings, patterns, by_files):
            described = self._path_parameters(path, by_files, text(settings, "pathParamPrefix"))
            contents = _documents_in(self._rendering.read(base, path), path) if by_files else []
            found += [merged(content, described) for content in contents or [{}]]
        values = self._fill(pairs(settings, "values"), found)
        return [merged(own, {"values": extra}) for own, extra in zip(found, values, strict=True)]

    def _paths(self, settings: Any, patterns: list[Any], by_files: bool) -> Iterator[tuple[str, str]]:
        included = [text(entry, "path") for entry in patterns if not flag(entry, "exclude")]
        excluded = [text(entry, "path") for entry in patterns if flag(entry, "exclude")]
        base = self._base_of(text(settings, "repoURL"), included)
        files = list(self._rendering.tree.files_under(base))
        for path in sorted(files if by_files else _folders_of(files)):
            is_excluded = any(_matches(path, pattern, by_files) for pattern in excluded)
            if not is_excluded and any(_matches(path, pattern, by_files) for pattern in included):
                yield base, path

    def _base_of(self, url: str, patterns: list[str]) -> str:
        """Finds where the patterns start: at the folder that was named, or at the repository's root."""
        scope = self._rendering.scope
        fixed_parts = (dirname(re.split(r"[*?\[]", pattern)[0]) for pattern in patterns)
        if all(scope.local_folder(url, part) is None for part in fixed_parts):
            raise NeedsCluster("its git generator reads another repository, or folders that are not here")
        names = scope.tree.names_in(scope.folder)
        return scope.folder if any(fnmatch.filter(names, path.partition("/")[0]) for path in patterns) else ""

    def _path_parameters(self, path: str, is_file: bool, prefix: str) -> Parameters:
        folder = dirname(path) or "." if is_file else path
        names = {"basename": basename(folder)} | ({"filename": basename(path)} if is_file else {})
        for key, name in list(names.items()):
            names[f"{key}Normalized"] = re.sub("[^-a-z0-9.]", "-", name.lower()).strip("-.")
        described: Parameters
        if self._uses_go:
            described = {"path": {"path": folder, "segments": folder.split("/"), **names}}
        else:
            described = {"path": folder} | {f"path.{key}": name for key, name in names.items()}
            described |= {f"path[{index}]": part for index, part in enumerate(folder.split("/"))}
        return {prefix: described} if prefix else described

    def _fill(self, template: Any, sets: list[Parameters]) -> list[Any]:
        return templates.fill(self._rendering, template, sets, uses_go=self._uses_go)


def _type_of(generator: Any) -> str:
    names = generator if isinstance(generator, dict) else ()
    return next((name for name in names if name != "selector"), "nameless")


def _documents_in(data: bytes, source: str) -> list[Any]:
    first = first_document(data, source)
    return first if isinstance(first, list) else [first] if first is not None else []


def _folders_of(files: list[str]) -> set[str]:
    parents = {tuple(file.split("/")[:-1]) for file in files}
    folders = {parts[:end] for parts in parents for end in range(1, len(parts) + 1)}
    return {"/".join(parts) for parts in folders if not any(part.startswith(".") for part in parts)}


def _matches(path: str, pattern: str, is_file: bool) -> bool:
    """For files Argo CD asks `git ls-files`, whose `*` crosses folders. Else it stays within one name."""
    is_as_deep = is_file or path.count("/") == pattern.count("/")
    return is_as_deep and fnmatch.fnmatchcase(path, pattern.removeprefix("./"))


def _is_selected(parameters: Parameters, selector: Any) -> bool:
    if not selector:
        return True
    try:
        return Selector.model_validate(selector).matches(templates.flattened(parameters))
    except ValidationError:
        raise RenderFailure("a generator's selector is not valid") from None
