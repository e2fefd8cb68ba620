"""What `plan` says of a change."""

import pytest
import yaml
from hypothesis import given, settings
from hypothesis import strategies as st
from markdown_it import MarkdownIt

from deletionguard.audit.plan_report import code
from tests.audit.helpers import (
    APPROVAL,
    JOB,
    KEEP,
    NS,
    SYNC,
    UNUSED,
    annotated,
    application,
    as_json,
    by_flux,
    database,
    dump,
    from_chart,
    guard,
    kustomization,
    managed,
    run,
    volume,
    with_metadata,
    write,
)
from tests.audit.repositories import chart_files, helm_release, lay_out
from tests.support import build
from tests.support.build import selecting

CLAIM = build.claim(NS)
BOUND = build.claim(NS, volumeName="disk")
GUARD = guard(NS, CLAIM)
OTHER = build.claim(NS, "other")
APP = build.deployment(NS, claims=["data"])
SET = build.statefulset(NS, when_deleted="Delete")
SPACE = build.namespace(NS)
WIDGETS = build.crd(group="example.com")
CRD = "widgets.example.com"
NO_PRUNE = annotated(CLAIM, {SYNC: "Prune=false"})
LOST, CAUGHT = {"data": "unguarded"}, {"data": "guarded"}


def scaled(replicas, policy="Delete", **spec):
    return build.statefulset(
        NS, replicas=replicas, persistentVolumeClaimRetentionPolicy={"whenScaled": policy}, **spec
    )


def retiring(*retired, ns=NS):
    entries = [build.target(obj) for obj in retired]
    return guard(ns, CLAIM, SET, gates=[{"name": "meant", "retired": {}}], retire=entries)


def outcomes(result):
    return {
        each["object"]["name"]: each["outcome"]
        for each in result["deletions"]
        if each["outcome"] != "no-data"
    }


CHANGES = {
    "nothing": ([CLAIM], [CLAIM], {}),
    "an edit": ([CLAIM], [build.claim(NS, size="9Gi")], {}),
    "a new apiVersion": ([managed()], [managed() | {"apiVersion": "s3.aws.upbound.io/v1beta2"}], {}),
    "a namespace written on a volume": (
        [volume()],
        [volume() | {"metadata": {"name": "disk", "namespace": NS}}],
        {},
    ),
    "no data": ([APP, build.config_map(NS)], [], {}),
    "removal": ([CLAIM], [], LOST),
    "rename": ([CLAIM], [OTHER], LOST),
    "namespace move": ([CLAIM], [build.claim("staging")], LOST),
    "retained volume": ([BOUND, volume(policy="Retain")], [], {}),
    "volume no longer retained": ([BOUND, volume(policy="Retain")], [volume()], LOST),
    "volume": ([volume()], [], {"disk": "unguarded"}),
    "volume of a guarded claim": ([BOUND, volume(), GUARD], [BOUND, GUARD], {"disk": "guarded"}),
    "guard stays": ([CLAIM, GUARD], [GUARD], CAUGHT),
    "guard goes too": ([CLAIM, GUARD], [], CAUGHT),
    "guard follows the rename": ([CLAIM, GUARD], [OTHER, guard(NS, OTHER)], CAUGHT),
    "guard goes and does not linger": ([CLAIM, guard(NS, CLAIM, lingerFor="0s")], [], LOST),
    "guard turns away and stops lingering": ([CLAIM, GUARD], [guard(NS, OTHER, lingerFor="0s")], LOST),
    "guard stays and would not linger": (
        [CLAIM, *(both := [guard(NS, CLAIM, lingerFor="0s")])],
        both,
        CAUGHT,
    ),
    "guard comes too late": ([CLAIM], [GUARD], LOST),
    "guard is enforced too late": ([CLAIM, guard(NS, CLAIM, mode="Warn")], [GUARD], LOST),
    "guard is disabled": ([CLAIM, GUARD], [guard(NS, CLAIM, mode="Disabled")], LOST),
    "guard loses its gates": ([CLAIM, GUARD], [guard(NS, CLAIM, gates=[])], LOST),
    "guard on the workload": ([CLAIM, APP, guard(NS, APP)], [], CAUGHT),
    "unused, workload goes": ([CLAIM, APP, guard(NS, CLAIM, gates=[UNUSED])], [], LOST),
    "unused, workload stays": ([CLAIM, APP, guard(NS, CLAIM, gates=[UNUSED])], [APP], CAUGHT),
    "StatefulSet that retains": ([build.statefulset(NS)], [], {}),
    "StatefulSet that deletes": ([SET], [], {"data-db-0": "unguarded"}),
    "StatefulSet with a guard": ([SET, guard(NS, SET)], [], {"data-db-0": "guarded"}),
    "StatefulSet with a job gate": ([SET, guard(NS, SET, gates=[JOB])], [], {"data-db-0": "guarded"}),
    "claim that a StatefulSet would make again": (
        [SET, build.claim(NS, "data-db-0"), guard(NS, SET, gates=[JOB])],
        [SET],
        {"data-db-0": "unguarded"},
    ),
    "scale-down": ([scaled(3)], [scaled(1)], {"data-db-1": "unguarded", "data-db-2": "unguarded"}),
    "scale-down that retains": ([scaled(3)], [scaled(1, "Retain")], {}),
    "scale-down and new policy": ([scaled(2, "Retain")], [scaled(1)], {"data-db-1": "unguarded"}),
    "scale-up": ([scaled(1)], [scaled(3)], {}),
    "scale-down of a large set": ([scaled(500), guard(NS, SET)], [scaled(499)], {"data-db-499": "guarded"}),
    "new first ordinal": ([scaled(2)], [scaled(2, ordinals={"start": 1})], {"data-db-0": "unguarded"}),
    "Namespace": ([SPACE, CLAIM], [CLAIM], LOST),
    "Namespace around Prune=false": ([SPACE, NO_PRUNE], [], LOST),
    "Namespace around a guard": ([SPACE, CLAIM, GUARD], [], CAUGHT),
    "Namespace of unknown contents": ([SPACE], [], {NS: "unguarded"}),
    "guarded Namespace": ([SPACE, CLAIM, guard(None, SPACE, gates=[UNUSED])], [CLAIM], CAUGHT),
    "guarded Namespace, claim pruned itself": ([SPACE, CLAIM, guard(None, SPACE, gates=[UNUSED])], [], LOST),
    "CRD": ([WIDGETS], [], {CRD: "unguarded"}),
    "CRD with a snapshot gate": ([WIDGETS, guard(None, WIDGETS)], [], {CRD: "unguarded"}),
    "CRD with an unused gate": ([WIDGETS, guard(None, WIDGETS, gates=[UNUSED])], [], {CRD: "guarded"}),
    "CRD from crds/": ([from_chart("app/crds/a.yaml", WIDGETS)], [], {CRD: "kept"}),
    "cloud resource": ([managed()], [], {"bucket": "unguarded"}),
    "orphaned cloud resource": ([managed(deletionPolicy="Orphan")], [], {}),
    "approved cloud resource": (
        [managed(), guard(None, managed(), gates=[APPROVAL])],
        [],
        {"bucket": "guarded"},
    ),
    "database": ([database()], [], {"pg": "unguarded"}),
    "Application that cascades": ([application()], [], {"shop": "unguarded"}),
    "Application that does not": ([application(cascade=False)], [], {}),
    "Kustomization": ([kustomization(prune=True)], [], {"shop": "unguarded"}),
    "Kustomization that does not prune": (
        [by_flux(CLAIM), kustomization(prune=False)],
        [kustomization(prune=False)],
        {"data": "kept"},
    ),
    "Kustomization that starts to": (
        [by_flux(CLAIM), kustomization(prune=False)],
        [kustomization(prune=True)],
        LOST,
    ),
    "not retired": ([CLAIM, retiring()], [retiring()], CAUGHT),
    "retired": ([CLAIM, retiring()], [retiring(CLAIM)], {"data": "retired"}),
    "another is retired": ([CLAIM, retiring()], [retiring(OTHER)], CAUGHT),
    "its workload is retired": ([SET, retiring()], [retiring(SET)], {"data-db-0": "retired"}),
    "retired with no such gate": ([CLAIM, GUARD], [guard(NS, CLAIM, retire=[build.target(CLAIM)])], CAUGHT),
    "cluster guard": ([CLAIM, guard(None, selecting())], [], CAUGHT),
}


@pytest.mark.parametrize("change", CHANGES)
def test_outcome_and_exit_code(change, plan):
    old, new, expected = CHANGES[change]
    result = plan(old, new)
    assert outcomes(result) == expected
    assert result["exit"] == ("unguarded" in expected.values())


@pytest.mark.parametrize(
    ("obj", "kept_by"),
    [
        (NO_PRUNE, {None, "argocd"}),
        (annotated(CLAIM, {"kustomize.toolkit.fluxcd.io/prune": "disabled"}), {None, "flux"}),
        (annotated(CLAIM, KEEP), {"helm"}),
        (annotated(CLAIM, {SYNC: "Delete=false"}), set()),
        (WIDGETS, {"argocd"}),
        (with_metadata(WIDGETS, labels={"app.kubernetes.io/instance": "shop"}), set()),
        (with_metadata(WIDGETS, namespace=NS), set()),
    ],
)
def test_each_tool_spares_only_what_it_reads(obj, kept_by, plan):
    for tool in (None, "argocd", "flux", "helm"):
        [outcome] = outcomes(plan([obj], [], *(["--tool", tool] if tool else []))).values()
        assert outcome == ("kept" if tool in kept_by else "unguarded"), tool


@pytest.mark.parametrize("ns", [NS, None])
@pytest.mark.parametrize("removed", [CLAIM, SET])
def test_the_printed_entry_retires_the_object(ns, removed, plan):
    before = retiring(ns=ns)
    [caught] = [found for found in plan([removed, before], [before])["deletions"] if found["data"]]
    entries = yaml.safe_load(caught["remarks"][-1].partition(": ")[2])
    assert entries == [build.target(removed) | ({} if ns else {"namespace": NS})]
    after = before | {"spec": before["spec"] | {"retire": entries}}
    assert set(outcomes(plan([removed, before], [after])).values()) == {"retired"}


def test_it_says_why_and_names_the_guard(plan):
    [renamed] = plan([CLAIM, GUARD], [OTHER, GUARD])["deletions"]
    assert (renamed["cause"], renamed["guards"][0]["name"]) == ("replaced by other, a new object", "guard")
    [moved] = plan([build.claim(None)], [CLAIM, GUARD])["deletions"]
    assert moved["cause"] == "moved to namespace prod, as a new object"
    assert "pass it with -n" in moved["remarks"][0]
    [late] = plan([CLAIM], [GUARD])["deletions"]
    assert "merge that first" in late["remarks"][0]


@pytest.mark.parametrize(
    ("after", "expected"),
    [
        ([application()], {}),
        ([], LOST),
        ([application() | {"spec": application()["spec"] | {"destination": {"namespace": "new"}}}], LOST),
    ],
)
def test_an_application_decides_the_fate_of_the_files_under_its_path(after, expected, tmp_path):
    for side, applications in (("old", [application()]), ("new", after)):
        write(
            tmp_path / side, {"apps/shop/a.yaml": dump(build.claim(None)), "argo.yaml": dump(*applications)}
        )
    assert outcomes(as_json("plan", tmp_path / "old", tmp_path / "new")) == expected


def _inline_tokens(markdown):
    tokens = MarkdownIt("commonmark").enable(["table", "strikethrough"]).parse(markdown)
    assert not {token.type for token in tokens} & {"html_block", "fence", "code_block", "table_open"}
    return [child for token in tokens for child in token.children or ()]


@settings(max_examples=200)
@given(st.text("`|*_[]()<>!@#\\ \n\r\u202ea&;", min_size=1))
def test_any_text_is_one_code_span(text):
    assert [token.type for token in _inline_tokens(f"- a {code(text)} b")] == ["text", "code_inline", "text"]


def test_users_text_stays_text_in_a_comment(tmp_path):
    evil = "EVIL`` @all ![x](http://example.com) <img> | **b**\n\n# EVIL"
    claim = build.claim(evil, evil, size=evil, storageClassName=evil)
    conditional = guard(evil, selecting(), name=evil, gates=[APPROVAL | {"when": evil}])
    old = dump(
        claim, claim, conditional, build.storage_class(evil), {"kind": evil, "metadata": {}}, "a: *EVIL\n"
    )
    write(tmp_path, {"old/EVIL`*.yaml": old, "new/a.yaml": dump(build.claim(evil, evil + "2"))})
    tokens = _inline_tokens(run("plan", tmp_path / "old", tmp_path / "new", "-o", "markdown").stdout)
    assert {token.type for token in tokens} == {"text", "code_inline", "strong_open", "strong_close"}
    assert {token.type for token in tokens if "EVIL" in token.content} == {"code_inline"}
    assert sum("EVIL" in token.content for token in tokens) >= 10


def test_text_from_a_tool_or_an_unseen_chart_stays_text_in_a_comment(tmp_path):
    evil = "EVIL`` @all ![x](http://example.com) <img> **b**"
    for side, enabled in (("old", True), ("new", False)):
        values = {evil: {"persistence": {"enabled": enabled}}}
        template = "" if enabled else f'{{{{ fail "{evil}" }}}}'
        releases = [helm_release(values, chart=evil), helm_release({evil: {"enabled": enabled}}, ns="b")]
        lay_out(
            tmp_path / side,
            chart_files(evil[:8], {"templates/a.yaml": [CLAIM, template]}) | {"a.yaml": releases},
        )
    tokens = _inline_tokens(run("plan", tmp_path / "old", tmp_path / "new", "-o", "markdown").stdout)
    assert {token.type for token in tokens} == {"text", "code_inline", "strong_open", "strong_close"}
    assert {token.type for token in tokens if "EVIL" in token.content} == {"code_inline"}
    assert any("helm failed" in token.content and evil in token.content for token in tokens)


def test_a_long_comment_is_cut_but_keeps_the_losses(tmp_path):
    write(tmp_path, {"old.yaml": dump(CLAIM, *(build.claim(NS, f"{'z' * 200}{n}") for n in range(400)))})
    comment = run("plan", tmp_path / "old.yaml", "-", "-o", "markdown", stdin="").stdout
    assert len(comment) < 65536
    assert "`PersistentVolumeClaim prod/data`" in comment
    assert "does not fit" in comment
