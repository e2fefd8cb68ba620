"""Files as people keep them, and files that must be refused."""

import codecs
import json
import os

import pytest
import yaml
from typer.testing import CliRunner

from deletionguard.audit import documents, files
from deletionguard.cli.main import app
from tests.audit.helpers import NS, SHOP, as_json, dump, found, run, write
from tests.support import build

CLEAN = SHOP.read_text(encoding="utf-8")
OBJECTS = list(yaml.safe_load_all(CLEAN))
AS_LIST = {"apiVersion": "v1", "kind": "List", "items": OBJECTS}
CLAIM = yaml.safe_dump(build.claim(NS), sort_keys=False)
GUARD = build.guard(NS, build.claim(NS))
NOT_MANIFESTS = {
    "values.yaml": "replicas: 3\nmetadata: {team: shop}\n",
    "more-values.yaml": "kind: DaemonSet\n",
    "patch.yaml": "- {op: remove, path: /spec/replicas}\n",
    "kind.yaml": "apiVersion: kind.x-k8s.io/v1alpha4\nkind: Cluster\nnodes: []\n",
    "package.json": '{"name": "shop"}',
    "README.md": "# Shop: {{ not yaml\n",
    "logo.png": b"\x89PNG\r\n\x1a\n\0",
    ".git/config.yaml": "{{{",
}


def _with_anchors():
    text = yaml.safe_dump(AS_LIST, sort_keys=False)
    for plain, shared in (("namespace: prod", "<<: *home"), ("whenDeleted: Delete", "whenDeleted: *policy")):
        assert plain in text
        text = text.replace(plain, shared)
    return "x-shared: [&home {namespace: prod, name: overridden}, &policy Delete]\n" + text


def _typed_list():
    claims = [each for each in OBJECTS if each["kind"] == "PersistentVolumeClaim"]
    bare = [{"metadata": each["metadata"], "spec": each["spec"]} for each in claims]
    listed = {"apiVersion": "v1", "kind": "PersistentVolumeClaimList", "items": bare}
    return dump(listed, *(each for each in OBJECTS if each not in claims))


SAVED = {
    "a file each": {f"sub{index}/{index}.YML": yaml.safe_dump(each) for index, each in enumerate(OBJECTS)},
    "List": {"a.yaml": yaml.safe_dump(AS_LIST)},
    "List in a List": {"a.yaml": yaml.safe_dump(AS_LIST | {"items": [AS_LIST, AS_LIST | {"items": None}]})},
    "typed List": {"a.yaml": _typed_list()},
    "JSON": {"a.json": json.dumps(AS_LIST | {"note": "\U0001f600"}, indent="\t")},
    "JSON array": {"a.json": json.dumps(OBJECTS)},
    "JSON stream": {"a.json": "\n".join(map(json.dumps, OBJECTS))},
    "JSON with separators": {"a.yaml": "\n---\n".join(map(json.dumps, OBJECTS))},
    "empty documents": {
        "a.yaml": "---\n---\n" + CLEAN.replace("---", "---\n# gone\n---\nnull\n---\n{}\n...\n---")
    },
    "anchors": {"a.yaml": _with_anchors()},
    "an anchor defined twice": {"a.yaml": "x: [&a 1, &a 2, *a]\n" + yaml.safe_dump(AS_LIST)},
    "a directive": {"a.yaml": "%YAML 1.1\n---\n" + CLEAN},
    "comments": {"a.yaml": "# {{ top }}\n" + CLEAN.replace("\n", " # why\n")},
    "BOM": {"a.yaml": codecs.BOM_UTF8 + CLEAN.encode()},
    "BOM in the middle": {"a.yaml": CLEAN.replace("---", "\ufeff---")},
    "CRLF": {"a.yaml": CLEAN.replace("\n", "\r\n")},
    "UTF-16 LE": {"a.yaml": ("\ufeff" + CLEAN.replace("\n", "\r\n")).encode("utf-16-le")},
    "UTF-16 BE": {"a.yaml": ("\ufeff" + CLEAN).encode("utf-16-be")},
    "UTF-16 without BOM": {"a.yaml": CLEAN.encode("utf-16-le")},
    "UTF-16 JSON": {"a.json": json.dumps(AS_LIST).encode("utf-16")},
    "no namespace": {"a.yaml": CLEAN.replace("  namespace: prod\n", "")},
    "empty fields": {
        "a.yaml": CLEAN.replace("  name: invoices\n  n", "  name: invoices\n  finalizers:\n  n")
    },
    "other files": {"a.yaml": CLEAN, "empty.yaml": "", **NOT_MANIFESTS},
}


def _essence(result):
    for each in result.get("findings", []) + result.get("deletions", []):
        del each["source"]
        each.update(entryPoint=None, id=None)
    return {key: value for key, value in result.items() if key not in ("skipped", "notes", "toAccept")}


@pytest.mark.parametrize("way", SAVED)
def test_each_way_of_saving_gives_the_result_of_the_clean_file(way, tmp_path):
    folder = write(tmp_path, SAVED[way])
    clean = as_json("audit", "-f", SHOP)
    assert len(clean["findings"]) == 3
    assert _essence(as_json("audit", "-f", folder, "-n", NS)) == _essence(clean)
    removed = as_json("plan", SHOP, os.devnull)
    assert removed["unguarded"] == 2
    assert _essence(as_json("plan", folder, os.devnull, "-n", NS)) == _essence(removed)
    assert _essence(as_json("plan", SHOP, folder, "-n", NS)) == {
        "unguarded": 0,
        "deletions": [],
        "unchecked": [],
        "exit": 0,
    }


def test_standard_input_and_several_paths_add_up(tmp_path):
    write(tmp_path, {"a.yaml": dump(build.claim(NS, "a"))})
    stdin = dump(build.claim(NS, "b")).encode("utf-16")
    report = as_json("audit", "-f", tmp_path, "-f", tmp_path / "a.yaml", "-f", "-", stdin=stdin)
    assert (found(report), report["notes"]) == ([("claim", "a"), ("claim", "b")], [])


@pytest.mark.parametrize("name", ["no", "y", "1e3", "010", "2024-01-01"])
def test_a_name_that_yaml_would_convert_keeps_its_spelling(name):
    report = as_json("audit", "-f", "-", stdin=CLAIM.replace("name: data", f"name: {name}"))
    assert found(report) == [("claim", name)]


def _laughs():
    return "a0: &a0 [x, x]\n" + "".join(f"a{n}: &a{n} [*a{n - 1}, *a{n - 1}]\n" for n in range(1, 60))


TEMPLATE = "unrendered Helm template"
BROKEN = {
    "syntax": (CLAIM + "---\na: 1\n  b: 2\n", 14, "not valid YAML"),
    "tab": ("kind: Pod\nmetadata:\n\tname: a\n", 3, "tab"),
    "no-break space": (CLAIM.replace("apiVersion: ", "apiVersion:\xa0"), 1, "no-break space"),
    "pasted from Markdown": (f"```yaml\n{CLAIM}```\n", 1, "code fence"),
    "cut JSON": ('{\n"kind": "List",\n"items": [', 4, "not valid YAML or JSON"),
    "half a character": ('{"a": "\\ud800"}', 1, "half of a character"),
    "Latin-1": ("a: 1\n# für\n".encode("latin-1"), 2, "not valid UTF-8"),
    "control character": ("a: 1\nb: \x1b\n", 2, "U+001B"),
    "missing separator": (CLAIM + CLAIM, 12, "`---` missing"),
    "no name": ("# c\n" + CLAIM.replace("  name: data\n", ""), 2, "no `metadata.name`"),
    "no apiVersion": (CLAIM.replace("apiVersion: v1\n", ""), 1, "no `apiVersion`"),
    "no kind": (CLAIM.replace("kind:", "Kind:"), 1, "no `kind`"),
    "misspelt kind": (CLAIM.replace("PersistentVolumeClaim", "persistentvolumeclaim"), 1, "has no kind"),
    "no group": (dump(build.statefulset(NS) | {"apiVersion": "v1"}), 2, "v1 has no kind StatefulSet"),
    "wrong shape": (dump(build.statefulset(NS, volumeClaimTemplates={"a": 1})), 2, "must be a list"),
    "wrong policy": (dump(build.statefulset(NS, when_deleted="delete")), 2, "must be Retain or Delete"),
    "wrong count": (dump(build.statefulset(NS, replicas="three")), 2, "must be a whole number"),
    "List without items": ("apiVersion: v1\nkind: List\nitems: 3\n", 1, "needs a list"),
    "guard's mode": (dump(build.guard(NS, build.claim(NS), mode="On")), 2, "`spec.mode`"),
    "guard's gate": (
        dump(build.guard(NS, build.claim(NS), gates=[{"name": "a", "snapshot": None}])),
        2,
        "type",
    ),
    "guard's target": (dump(build.guard(NS, {"apiVersion": "v1", "kind": "Pod"})), 2, "name and selector"),
    "guard's kind": (dump(GUARD | {"kind": "DeletionGaurd"}), 2, "has no kind DeletionGaurd"),
    "guard's group": (dump(GUARD | {"apiVersion": "deletionguard.com/v1alpha1"}), 2, "has no kind"),
    "guard's version": (dump(GUARD | {"apiVersion": "deletionguard.io/v1"}), 2, "has no kind"),
    "guard's field": (dump(build.guard(NS, build.claim(NS), keepfor="1d")), 2, "field `spec.keepfor`"),
    "guard's field in snake case": (
        dump(build.guard(NS, build.claim(NS), keep_for="1d")),
        2,
        "`spec.keep_for`",
    ),
    "guard's field too far left": (dump(GUARD | {"mode": "Locked"}), 2, "unknown field `mode`"),
    "cluster guard's field": (
        dump(build.guard(NS, build.claim(NS), namespaceSelector={})),
        2,
        "`spec.namespaceSelector`",
    ),
    "guard's selector": (
        dump(build.guard(NS, build.selecting() | {"selector": {"matchLabel": {"a": "b"}}})),
        2,
        "selector.matchLabel`",
    ),
    "unknown alias": ("a: 1\nb: *c\n", 2, "*c"),
    "alias to itself": ("a: &a\n  b: *a\n", 2, "*a"),
    "template action": ("{{- if .Values.on }}\n" + CLAIM + "{{- end }}\n", 1, TEMPLATE),
    "template value": (CLAIM.replace("name: data", "name: {{ .Release.Name }}"), 5, TEMPLATE),
    "template prefix": (CLAIM.replace("name: data", "name: {{ .Release.Name }}-data"), 5, TEMPLATE),
    "template suffix": (CLAIM.replace("name: data", "name: data-{{ .Release.Name }}"), 1, TEMPLATE),
    "template include": (CLAIM.replace("spec:", '  labels:\n    {{- include "l" . }}\nspec:'), 7, TEMPLATE),
    "alias bomb": (_laughs(), 18, "aliases expand"),
    "text bomb": (f"a: &a {'x' * 10**6}\nb: [{'*a,' * 1000}]\n", 2, "aliases expand"),
    "merge bomb": (
        "a0: &a0 {x: 1}\n" + "".join(f"a{n}: &a{n} {{<<: [*a{n - 1}, *a{n - 1}]}}\n" for n in range(1, 60)),
        18,
        "aliases expand",
    ),
    "deep flow": ("a: " + "[" * 10**6, 1, "200 levels"),
    "deep block": ("- " * 10**6 + "a", 1, "200 levels"),
    "deep by aliases": (f"a: &a {'[' * 150}{']' * 150}\nb: {'[' * 150}*a{']' * 150}", 2, "200 levels"),
    "deep JSON": ("[" * 201 + "]" * 201, 1, "200 levels"),
    "very deep JSON": ('{"a":' * 10**6, 1, "200 levels"),
}


@pytest.mark.parametrize("case", BROKEN)
def test_an_unreadable_file_is_named_with_its_line_and_fails_both_commands(case, tmp_path):
    contents, line, cause = BROKEN[case]
    path = write(tmp_path, {"bad.yaml": contents}) / "bad.yaml"
    for result in (as_json("audit", "-f", tmp_path), as_json("plan", SHOP, path)):
        [unchecked] = result["unchecked"]
        assert cause in unchecked["why"]
        assert (unchecked["what"], result["exit"]) == (f"{path}:{line}", 2)


def test_what_can_be_read_beside_a_bad_manifest_is_still_audited():
    result = run(
        "audit", "-f", "-", stdin=dump(build.claim(NS, "a"), "kind: Pod\nspec:\n", build.claim(NS, "b"))
    )
    assert "standard input:14: a manifest has no `apiVersion`" in result.stdout
    assert "2 findings (2 high) in 2 manifests, but not everything could be checked." in result.stdout


@pytest.mark.parametrize(
    ("contents", "path", "cause"),
    [
        ({}, "absent.yaml", "No such file"),
        ({"out.yaml": "Error: chart not found\n"}, "out.yaml", "holds no Kubernetes manifests"),
        ({"c/Chart.yaml": "name: c\n", "c/templates/a.yaml": CLAIM}, ".", "helm failed"),
        ({"o/kustomization.yaml": "resources: [../base]\n"}, "o", "leads out of the repository"),
        ({"kustomization.yaml": "namespace:\xa0a\n"}, ".", "no-break space"),
        ({"kustomization.yaml": "resources: [a.yaml]\n"}, "kustomization.yaml", "give its folder"),
    ],
)
def test_input_that_shows_nothing_is_not_taken_for_nothing_to_lose(contents, path, cause, tmp_path):
    path = write(tmp_path, contents) / path
    for result in (run("audit", "-f", path), run("plan", path, SHOP)):
        assert (result.exit_code, cause in result.stdout) == (2, True)
        assert "deletes nothing" not in result.stdout


def test_a_name_that_the_locale_cannot_encode_is_escaped(tmp_path):
    path = write(tmp_path, {"a.yaml": dump(build.claim(NS, "für"))}) / "a.yaml"
    for command in (["audit", "-f", str(path)], ["plan", str(path), os.devnull]):
        assert (
            r"prod/f\xfcr" in CliRunner(charset="ascii").invoke(app, command, catch_exceptions=False).stdout
        )


def test_empty_input_is_an_error_for_audit_and_a_new_application_for_plan():
    assert run("audit", "-f", "-", stdin="").exit_code == 2
    result = run("plan", "-", SHOP, stdin="")
    assert (result.exit_code, "OLD holds no manifests" in result.stdout) == (0, True)


def test_links_are_followed_once_and_a_broken_one_is_reported(tmp_path):
    write(tmp_path, {"app/.hidden/a.yaml": CLAIM})
    (tmp_path / "app/base").symlink_to(tmp_path / "app/.hidden")
    (tmp_path / "app/loop").symlink_to(tmp_path / "app")
    (tmp_path / "app/gone.yaml").symlink_to("absent")
    os.mkfifo(tmp_path / "app/pipe.yaml")
    report = as_json("audit", "-f", tmp_path / "app")
    assert found(report) == [("claim", "data")]
    assert [each["what"] for each in report["unchecked"]] == [str(tmp_path / "app/gone.yaml")]


def test_a_file_or_a_stream_past_the_size_limit_is_refused(tmp_path, monkeypatch):
    with (tmp_path / "huge.yaml").open("wb") as sparse:
        sparse.truncate(documents.MAX_BYTES + 1)
    assert files.ManifestReader().read([str(tmp_path)]).unchecked[0].why == "larger than 256 MiB"
    monkeypatch.setattr(documents, "MAX_BYTES", 2**20)
    assert files.ManifestReader().read(["/dev/zero"]).unchecked[0][:2] == ("/dev/zero", "larger than 1 MiB")


def test_a_partial_manifest_patches_its_namesake_and_does_not_hide_it():
    patch = build.manifest("apps/v1", "StatefulSet", NS, "db", spec={"replicas": 2})
    for order in ((patch, build.statefulset(NS)), (build.statefulset(NS), patch)):
        report = as_json("audit", "-f", "-", stdin=dump(*order))
        assert found(report) == [("statefulset-claims", "db")]
        assert "more than once" in report["notes"][0]
