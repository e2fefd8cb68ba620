"""A plan renders what the change reaches, and gives the verdict of a full render."""

import pytest

from deletionguard.audit.render import cache, tools
from tests.audit.helpers import NS, guard
from tests.audit.repositories import helm_release, losses
from tests.install.flux import kustomization
from tests.support import build

SETTINGS = build.config_map(NS)
FROM_VARIABLES = {"postBuild": {"substituteFrom": [{"kind": "ConfigMap", "name": "vars"}]}}


def repository(**folders):
    """Each folder is deployed by a Kustomization of its own."""
    folders = {"idle": build.claim(NS, "idle"), **folders}
    apps = [
        kustomization(name, "ops", name, **(FROM_VARIABLES if name == "named" else {})) for name in folders
    ]
    return {"flux.yaml": apps} | {f"{name}/a.yaml": contents for name, contents in folders.items()}


def web(tag):
    return build.deployment(NS, container={"image": f"web:{tag}"})


def variables(**data):
    return build.config_map("flux-system", "vars", data=data)


def values(text):
    return build.config_map("apps", "forum-values", data={"values.yaml": text})


@pytest.fixture
def built(monkeypatch, tmp_path):
    """Lists the folders that the real tool is run on, starting with an empty cache."""
    folders, run = [], tools._run_in_scratch_folder
    monkeypatch.setattr(cache, "folder", lambda: tmp_path / "cache")
    monkeypatch.setattr(
        tools, "_run_in_scratch_folder", lambda *given: folders.append(given[0][-1]) or run(*given)
    )
    return folders


def test_an_image_bump_renders_one_folder_and_a_second_run_none(git, built, tmp_path):
    git.put(repository(web=web(1))).put(repository(web=web(2)))
    first = git.plan()
    assert (first["exit"], built) == (0, ["./web", "./web"])
    assert (git.plan(), len(built)) == (first, 2)
    entries = list((tmp_path / "cache").iterdir())
    assert {entry.stat().st_mode & 0o077 for entry in entries} == {0}
    for entry in entries:
        entry.write_bytes(entry.read_bytes()[:-5])
    assert (git.plan(), len(built)) == (first, 4)


def test_a_cache_that_cannot_be_written_changes_nothing(git, built, tmp_path):
    (tmp_path / "cache").write_text("a file")
    assert git.put(repository(web=build.claim(NS))).put(repository(web=SETTINGS)).plan()["exit"] == 1


# The folders that stay as they are, the one that changes, and what is lost.
ACROSS_FOLDERS = {
    "variable": ({"named": build.claim(NS, "${A}")}, variables(A="a"), variables(A="b"), {"pvc prod/a"}),
    "values": (
        {"forum": helm_release(valuesFrom=[{"kind": "ConfigMap", "name": "forum-values"}])},
        values("persistence: {size: 1Gi}"),
        values("{}"),
        {"HelmRelease apps/forum"},
    ),
    "guard": ({"guards": guard(None, build.selecting())}, build.claim(NS), SETTINGS, set()),
    "namespace": ({}, build.namespace(NS), build.config_map("other"), {"pvc prod/idle"}),
}


@pytest.mark.parametrize("case", ACROSS_FOLDERS)
def test_a_change_reaches_other_folders(case, git):
    others, old, new, lost = ACROSS_FOLDERS[case]
    result = git.put(repository(edited=old, **others)).put(repository(edited=new, **others)).plan()
    assert (losses(result), result["exit"]) == (lost, bool(lost))


def test_a_folder_gets_its_variables_from_one_that_did_not_change(git):
    for name in ("${A:=data}", "${B:=data}"):
        git.put(repository(named=build.claim(NS, name), settings=variables(A="a", B="b")))
    assert losses(git.plan()) == {"pvc prod/a"}


def test_a_workload_strands_a_claim_of_another_folder(git):
    git.put(repository(web=build.deployment(NS, claims=["idle"])))
    result = git.put(repository(web=[build.deployment(NS, claims=["new"]), build.claim(NS, "new")])).plan()
    assert [each["object"]["name"] for each in result["harms"]] == ["idle"]
