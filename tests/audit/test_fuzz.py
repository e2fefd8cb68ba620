"""Whatever comes in, only our own errors come out."""

import base64
import copy
import gzip
import json
import tracemalloc

import pytest
import yaml
from hypothesis import given, settings
from hypothesis import strategies as st

from deletionguard.audit import comparison, documents, helm, manifests, plan_report, report, suggest
from deletionguard.audit.documents import Unreadable
from deletionguard.audit.render.rendering import RenderScope
from deletionguard.audit.render.repository import RepositoryWalk
from deletionguard.audit.render.tools import RenderTools
from deletionguard.audit.render.tree import RepositoryTree
from deletionguard.audit.source import ManifestSource
from tests.audit import helpers, repositories
from tests.audit.helpers import NS, SHOP
from tests.support import build

CLEAN = SHOP.read_bytes()
TOKENS = [*b"--- ... - : ? &a *a << ! !!python/name:os.system !%ff [ ] { } , | > ' \" # %YAML {{".split()]
TOKENS += [b"\n", b"\t", b"\r", b" ", b"\0", b"\xff\xfe", b'"\\ud800"', b'"\\UFFFFFFFF"', "\u2028".encode()]
WORDS = [
    "",
    "Delete",
    "List",
    "data",
    "db",
    "-1",
    "1e999999",
    "1.2.3",
    "9" * 5000,
    "{}",
    "{0}",
    "\n",
    "\ud800",
]
VALUES = st.recursive(
    st.none() | st.booleans() | st.integers() | st.text(max_size=5) | st.sampled_from(WORDS),
    lambda inner: (
        st.lists(inner, max_size=3) | st.dictionaries(st.sampled_from(["name", "kind", "x"]), inner)
    ),
    max_leaves=5,
)
WIDGETS = build.crd(group="example.com")
OWNER = {"apiVersion": "example.com/v1", "kind": "Widget", "name": "one"}
SAMPLES = [
    *yaml.safe_load_all(CLEAN),
    helpers.with_metadata(helpers.tracked(build.claim(NS, volumeName="disk")), ownerReferences=[OWNER]),
    helpers.with_metadata(build.instance(WIDGETS, NS), ownerReferences=[OWNER], finalizers=["a/b"]),
    helpers.by_flux(WIDGETS),
    helpers.volume(claimRef={"namespace": NS, "name": "data"}),
    helpers.application(automated={"prune": True}, syncOptions=["Prune=false"]),
    helpers.kustomization(prune=True, path="./a"),
    helpers.managed(managementPolicies=["*"]),
    helpers.database(),
    repositories.helm_release(
        {"persistence": {"enabled": True, "size": "1Gi"}}, valuesFrom=[{"kind": "Secret", "name": "a"}]
    ),
    repositories.application_set(
        [{"list": {"elements": [{"x": "a"}]}, "selector": {}}], "{{x}}", "apps/{{x}}", NS
    ),
    repositories.argo_application(
        "chart", None, NS, chart="a", helm={"values": "a: 1", "parameters": [{"name": "a"}]}
    ),
    build.namespace(NS),
    build.deployment(NS, claims=["data"]),
    build.snapshot_class("snapshots"),
    build.guard(
        None, build.selecting(), gates=[{"name": "a", "delay": {"duration": "1h"}}], namespaceSelector={}
    ),
]


def _places(value):
    for key in value if isinstance(value, dict) else range(len(value)) if isinstance(value, list) else ():
        yield value, key
        yield from _places(value[key])


def _source(data, step=1):
    source = ManifestSource(manifests.parse(data, "file").items[::step])
    return RepositoryWalk(RenderScope(RepositoryTree(), RenderTools())).run(source)


def _run_everything(data):
    assert all(error.reason and error.line >= 1 for error in manifests.parse(data, "file").errors)
    result = report.audit_files(_source(data), None)
    assert list(report.as_text(result))
    json.dumps(report.as_data(result))
    suggest.as_yaml(suggest.guards(result)).encode()
    plan_report.as_markdown(comparison.compare(_source(data), _source(data, 2))).encode()
    plan_report.as_markdown(comparison.compare(_source(json.dumps(SAMPLES).encode()), _source(data))).encode()


@settings(max_examples=80)
@given(st.binary(max_size=60) | st.lists(st.sampled_from(TOKENS), max_size=20).map(b" ".join))
def test_any_bytes(data):
    _run_everything(data)


@settings(max_examples=80)
@given(
    st.lists(st.tuples(st.integers(0, len(CLEAN)), st.integers(0, 12), st.sampled_from(TOKENS)), max_size=3)
)
def test_a_damaged_file(edits):
    data = CLEAN
    for start, length, token in edits:
        data = data[:start] + token + data[start + length :]
    _run_everything(data)


@settings(max_examples=120)
@given(st.lists(st.tuples(st.integers(0, len(list(_places(SAMPLES))) - 1), VALUES), min_size=1, max_size=6))
def test_any_value_in_any_field(edits):
    samples = copy.deepcopy(SAMPLES)
    places = list(_places(samples))
    for index, value in edits:
        container, key = places[index]
        container[key] = value
    _run_everything(json.dumps(samples).encode())


TEXTS = st.text(st.characters(exclude_categories=["Cs"]), max_size=8).filter(lambda it: "\ufeff" not in it)


@settings(max_examples=150)
@given(
    st.recursive(TEXTS, lambda inner: st.lists(inner) | st.dictionaries(TEXTS, inner), max_leaves=8),
    st.booleans(),
)
def test_it_reads_what_pyyaml_wrote(value, flow):
    shared = [value, value]  # PyYAML writes the second as an alias.
    [document] = documents.read(yaml.safe_dump({"a": shared}, default_flow_style=flow).encode())
    assert document.value == {"a": shared}
    assert yaml.safe_load(documents.write(document.value)) == {"a": shared}


def _secret(packed):
    return base64.b64encode(base64.b64encode(packed)).decode()


def _release(**fields):
    return gzip.compress(json.dumps({"name": "shop", "namespace": NS, **fields}).encode(), mtime=0)


GOOD = _release(manifest=CLEAN.decode(), hooks=[{"events": ["pre-delete"]}])


def test_a_stored_release_gives_its_manifests_and_hooks():
    release = helm.decode(_secret(GOOD))
    assert (release.key.name, len(release.stored), release.has_pre_delete_hook) == ("shop", 5, True)
    assert helm.decode(base64.b64encode(GOOD).decode(), from_secret=False).key.name == "shop"


@settings(max_examples=200)
@given(
    st.text()
    | st.binary().map(_secret)
    | st.binary().map(gzip.compress).map(_secret)
    | st.builds(
        lambda at, junk: _secret(GOOD[:at] + junk + GOOD[at + 1 :]), st.integers(0, len(GOOD)), st.binary()
    )
    | VALUES.map(lambda value: _secret(json.dumps(value).encode()))
    | st.builds(_release, manifest=VALUES, hooks=VALUES, name=VALUES).map(_secret)
)
def test_any_release_secret(payload):
    try:
        outcome = helm.decode(payload).key.name
    except Unreadable as error:
        outcome = "stored" in error.reason
    assert outcome


@pytest.mark.parametrize(
    ("packed", "cause"),
    [
        (GOOD[:-20], "cut short"),
        (gzip.compress(b"[" * 10**6), "not JSON"),
        (_release(manifest="a: " + "[" * 10**5), "200 levels"),
        (_release(manifest=f"a: &a {'x' * 10**5}\nb: [{'*a,' * 1000}]"), "aliases expand"),
    ],
    ids=["cut", "deep JSON", "deep manifest", "alias bomb"],
)
def test_a_bad_release_is_refused_with_its_cause(packed, cause):
    with pytest.raises(Unreadable, match=cause):
        helm.decode(_secret(packed))


def test_a_gzip_bomb_is_refused_without_being_unpacked(monkeypatch):
    monkeypatch.setattr(helm, "MAX_RELEASE_BYTES", 2**20)
    bomb = _secret(gzip.compress(bytes(64 * 2**20)))
    tracemalloc.start()
    try:
        with pytest.raises(Unreadable, match="unpacks to more than 1 MiB"):
            helm.decode(bomb)
        assert tracemalloc.get_traced_memory()[1] < 8 * 2**20
    finally:
        tracemalloc.stop()
