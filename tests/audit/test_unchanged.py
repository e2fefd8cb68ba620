"""What is the same on both sides is not blamed on the change, and one bad file hides nothing else."""

import tempfile
from pathlib import Path

import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from deletionguard.audit import comparison, files
from tests.audit.helpers import NS, SYNC, annotated, as_json, dump, guard
from tests.audit.repositories import (
    application_set,
    argo_application,
    chart_files,
    helm_release,
    lay_out,
    losses,
)
from tests.install.flux import kustomization
from tests.support import build

CLAIM, SETTINGS = build.claim(NS), build.config_map(NS)
FORUM = helm_release({"persistence": {"size": "1Gi"}})
BROKEN = "apiVersion: v1\nkind: Service\nmetadata:\n\tname: web\n"
# One overlay lists the release that its base does not.
UNLISTED = {
    "a/kustomization.yaml": {"resources": ["settings.yaml"]},
    "a/settings.yaml": SETTINGS,
    "a/release.yaml": FORUM,
    "a/other.yaml": helm_release({"persistence": {"size": "2Gi"}}, ns="other"),
    "b/kustomization.yaml": {"resources": ["../a", "../a/release.yaml"]},
}
FOLDERS = st.sampled_from(["a", "b", "a/c", "."])
DOCUMENTS = st.one_of(
    st.sampled_from(
        [CLAIM, build.claim(None), FORUM, helm_release(), build.statefulset(NS), build.namespace(NS)]
    ),
    st.sampled_from(
        [BROKEN, "{{", guard(NS, CLAIM, keepfor="1d"), annotated(CLAIM, {SYNC: "Force=true,Replace=true"})]
    ),
    st.builds(kustomization, st.sampled_from("xy"), st.just("ops"), FOLDERS),
    st.builds(argo_application, st.sampled_from("xy"), FOLDERS, st.just(NS)),
    st.builds(application_set, st.just([{"clusters": {}}]), st.just("x"), FOLDERS, st.just(NS)),
)
LISTED = st.lists(
    st.sampled_from(["1.yaml", "2.yaml", "c", "../a", "../a/1.yaml", "gone.yaml"]), unique=True, max_size=2
)
FILES = st.one_of(
    st.tuples(
        st.sampled_from(["1.yaml", "2.yaml", "templates/1.yaml"]), st.lists(DOCUMENTS, min_size=1, max_size=3)
    ),
    st.tuples(st.just("kustomization.yaml"), st.fixed_dictionaries({"resources": LISTED})),
    st.tuples(st.just("Chart.yaml"), st.just({"apiVersion": "v2", "name": "a", "version": "1.0.0"})),
    st.tuples(st.sampled_from(["1.yaml", "kustomization.yaml"]), st.binary(max_size=8)),
)
TREES = st.lists(st.tuples(FOLDERS, FILES), min_size=2, max_size=7).map(
    lambda drawn: {f"{folder}/{name}": contents for folder, (name, contents) in drawn}
)


@settings(max_examples=40)
@given(TREES)
@example(UNLISTED)
@example(
    {
        "1.yaml": argo_application("x", "b", NS),
        "kustomization.yaml": {"resources": []},
        "b/1.yaml": [CLAIM, BROKEN],
    }
)
def test_any_tree_compared_with_itself_has_no_finding(tree):
    with tempfile.TemporaryDirectory() as scratch:
        old, new = (str(lay_out(Path(scratch, side), tree)) for side in ("old", "new"))
        change = files.Change(*map(files.ManifestReader().side, (old, new)))
        for sides in (change.render(), change.render_reached()[:2]):
            result = comparison.compare(*sides)
            assert (result.deletions, result.context.unchecked) == ([], [])


@pytest.mark.parametrize("tree", [UNLISTED, {"a.yaml": BROKEN}, {"README.md": "Nothing yet"}])
def test_a_clean_checkout_passes(tree, git):
    assert git.put(tree).plan(base="HEAD")["exit"] == 0


def test_a_release_that_nothing_lists_can_be_removed(git):
    assert git.put(UNLISTED).put(UNLISTED | {"a/other.yaml": None}).plan()["exit"] == 0


def test_a_file_that_a_sparse_checkout_leaves_out_is_not_removed(git):
    git.put({"a/a.yaml": CLAIM, "b/a.yaml": SETTINGS}).git("sparse-checkout", "set", "b")
    assert not (git.directory / "a").exists()
    assert git.plan(base="HEAD")["exit"] == 0


def test_two_copies_in_one_checkout_have_the_same_faults(git):
    tree = {"a/kustomization.yaml": {"resources": ["gone", "gone.yaml"]}, "b.yaml": [CLAIM, BROKEN]}
    old, new = (lay_out(git.directory / side, tree) for side in ("old", "new"))
    assert as_json("plan", old, new)["exit"] == 0


PLACES = {
    "loose": {},
    "Application's directory": {"argo.yaml": argo_application("shop", "a", NS)},
    "kustomization": {"a/kustomization.yaml": {"resources": ["1.yaml", "2.yaml"]}},
}


@pytest.mark.parametrize("place", PLACES)
@pytest.mark.parametrize("bad", [BROKEN, dump(guard(NS, CLAIM, keepfor="1d"))], ids=["syntax", "field"])
def test_a_bad_document_is_named_and_hides_no_loss_beside_it(place, bad, git):
    def state(*documents):
        return PLACES[place] | {"a/1.yaml": list(documents), "a/2.yaml": SETTINGS}

    came_with_it = git.put(state(CLAIM)).put(state(bad)).plan()
    assert (losses(came_with_it), len(came_with_it["unchecked"]), came_with_it["exit"]) == (
        {"pvc prod/data"},
        1,
        1,
    )
    was_there = git.put(state(CLAIM, bad)).put(state(bad)).plan()
    assert (losses(was_there), was_there["unchecked"]) == ({"pvc prod/data"}, [])
    assert "Not readable, and not touched" in was_there["notes"][0]


@pytest.mark.parametrize("place", PLACES)
def test_a_claim_that_no_longer_parses_is_unchecked_and_not_taken_for_deleted(place, git):
    git.put(PLACES[place] | {"a/1.yaml": CLAIM, "a/2.yaml": SETTINGS})
    result = git.put(PLACES[place] | {"a/1.yaml": dump(CLAIM) + "\ta: b\n", "a/2.yaml": SETTINGS}).plan()
    assert (result["deletions"], result["exit"]) == ([], 2)


def test_a_listed_file_that_was_never_there_hides_no_loss_beside_it(git):
    listed = {"kustomization.yaml": {"resources": ["gone.yaml", "a.yaml"]}}
    result = git.put(listed | {"a.yaml": CLAIM}).put(listed | {"a.yaml": SETTINGS}).plan()
    assert (losses(result), result["unchecked"], "gone.yaml" in result["notes"][0]) == (
        {"pvc prod/data"},
        [],
        True,
    )


def test_a_chart_that_gets_its_first_application_is_not_taken_for_deleted(git):
    remote = {"name": "forum", "version": "1.0.0", "repository": "https://charts.example.com"}
    chart = chart_files("a", {}, values={"forum": {"persistence": {"size": "1Gi"}}}, dependencies=[remote])
    result = git.put(chart).put(chart | {"argo.yaml": argo_application("app", "a", NS)}).plan()
    assert (result["deletions"], result["exit"]) == ([], 2)


def test_a_chart_that_leaves_the_repository_is_not_taken_for_deleted(git):
    chart = {
        "chart/Chart.yaml": {"apiVersion": "v2", "name": "forum", "version": "3.1.0"},
        "chart/templates/a.yaml": CLAIM,
    }
    git.put(chart | {"a.yaml": helm_release(chart="./chart", source="GitRepository")})
    result = git.put({"a.yaml": helm_release()}).plan()
    assert (result["deletions"], result["exit"]) == ([], 2)


def with_remote_base(version="1.2.0", resources=("claim.yaml",), **patch):
    listed = {
        "resources": [f"https://git.example.com/tool?ref=v{version}", *resources],
        "patches": [{"path": "patch.yaml"}],
    }
    return {"kustomization.yaml": listed, "claim.yaml": CLAIM, "patch.yaml": SETTINGS | patch}


@pytest.mark.parametrize(
    ("edit", "code"),
    [
        ({"resources": []}, 1),
        ({"data": {"a": "b"}}, 0),
        ({"$patch": "delete"}, 2),
        ({"version": "1.3.1"}, 0),
        ({"version": "2.0.0"}, 2),
    ],
)
def test_a_patch_of_a_remote_base_does_not_hide_the_rest_of_its_folder(edit, code, git):
    assert git.put(with_remote_base()).put(with_remote_base(**edit)).plan()["exit"] == code


def test_a_folder_that_a_bootstrapped_flux_does_not_deploy_is_not_called_lost(git):
    cluster = {"cluster/flux.yaml": [kustomization("root", "ops", "cluster"), kustomization("a", "ops", "a")]}
    git.put(cluster | {"a/a.yaml": CLAIM, "old/a.yaml": build.claim(NS, "old")})
    result = git.put(cluster | {"a/a.yaml": SETTINGS}).plan()
    assert (losses(result), "seems to deploy it" in result["unchecked"][0]["why"]) == (
        {"pvc prod/data"},
        True,
    )
