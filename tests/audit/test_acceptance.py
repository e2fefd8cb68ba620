"""A finding has an ID, and a person can accept it."""

import pytest

from tests.audit.helpers import KEEP, NS, annotated, dump, guard, run, write
from tests.audit.repositories import helm_release
from tests.support import build

CLAIM, OTHER, SETTINGS = build.claim(NS), build.claim(NS, "other"), build.config_map(NS)
BUMP = [helm_release()], [helm_release(version="4.0.0")]
FAILURES = {
    "loss": ([CLAIM], [], 1),
    "stranded": ([annotated(CLAIM, KEEP)], [OTHER], 1),
    "chart version": (*BUMP, 2),
    "chart without storage removed": ([helm_release()], [], 2),
    "unreadable document": ([SETTINGS], [SETTINGS, "kind: Pod\nspec:\n"], 2),
    "loss beside something unchecked": ([CLAIM, *BUMP[0]], BUMP[1], 1),
}


def findings(result):
    return [
        each for name in ("deletions", "harms", "unchecked") for each in result.get(name, []) if each["id"]
    ]


def ids(result):
    return [each["id"] for each in findings(result)]


@pytest.mark.parametrize("failure", FAILURES)
def test_the_printed_line_makes_a_failure_pass_and_the_finding_is_still_shown(failure, git):
    old, new, code = FAILURES[failure]
    git.put({"a.yaml": old, "b.yaml": build.config_map(NS, "b")}).put(
        {"a.yaml": new, "b.yaml": build.config_map(NS, "b")}
    )
    command = ("plan", "--base", git.git("rev-parse", "HEAD~1"), "--path", git.directory, "--tool", "helm")
    failed = run(*command)
    assert failed.exit_code == code
    assert run(*command, "--fail-on", "loss").exit_code == (code == 1)
    line = failed.stdout.splitlines()[-1]
    assert f"`{line}`" in run(*command, "-o", "markdown").stdout
    git.git("commit", "--allow-empty", f"--message=We mean it\n\n{line}")
    passed = run(*command)
    assert (passed.exit_code, ", accepted)" in passed.stdout) == (0, True)
    assert passed.stdout.splitlines()[0] == failed.stdout.splitlines()[0]


def test_an_id_accepts_only_its_own_finding(plan):
    old, new = [CLAIM, OTHER, *BUMP[0]], BUMP[1]
    first, second, bump = ids(plan(old, new))
    result = plan(old, new, "--accept", first)
    assert [each["accepted"] for each in findings(result)] == [True, False, False]
    assert (result["exit"], result["unguarded"]) == (1, 2)
    assert result["toAccept"] == f"Deletionguard-Accept: {second},{bump}"
    assert plan(old, new, "--accept", f"{first}, {second.upper()}")["exit"] == 2
    assert plan(old, new, "--accept", f"{first},{second}", "--accept", bump)["exit"] == 0


def test_an_id_changes_with_what_is_at_stake(plan):
    claims = [
        CLAIM,
        OTHER,
        build.claim("staging"),
        build.claim(NS, size="9Gi"),
        build.claim(NS, storageClassName="b"),
    ]
    found = [ids(plan([claim], [])) for claim in claims]
    found += [ids(plan(BUMP[0], [helm_release(version=version)])) for version in ("4.0.0", "5.0.0")]
    assert len({name for [name] in found}) == len(found)


def test_the_claims_of_one_stateful_set_in_two_overlays_have_two_ids(git):
    both = [build.statefulset(NS, when_deleted="Delete"), SETTINGS]
    git.put({"a/a.yaml": both, "b/a.yaml": both}).put({"a/a.yaml": SETTINGS, "b/a.yaml": SETTINGS})
    assert len(set(ids(git.plan()))) == 2


def test_an_id_outlasts_a_rebase_and_not_another_edit(git):
    def plan_on(base, edit):
        files = {
            "a/kustomization.yaml": {"resources": ["gone", "a.yaml"]},
            "a/a.yaml": [*base, SETTINGS],
        }
        git.put(files | {"b/b.yaml": [*base, CLAIM]})
        return ids(
            git.put(
                files | {"a/a.yaml": [*base, edit], "b/b.yaml": [*base, "apiVersion: v1\nkind: Pod\n"]}
            ).plan()
        )

    first = plan_on([], build.config_map(NS, "renamed"))
    assert len(first) == 3
    assert plan_on([build.config_map(NS, "merged-meanwhile")], build.config_map(NS, "renamed")) == first
    assert len(set(plan_on([], OTHER)) - set(first)) == 1


def test_an_id_is_the_same_with_and_without_path_and_differs_between_folders(git):
    git.put({f"{name}/a.yaml": [CLAIM, SETTINGS] for name in "ab"}).put(
        {f"{name}/a.yaml": SETTINGS for name in "ab"}
    )
    each = [name for folder in "ab" for name in ids(git.plan("--path", git.directory / folder))]
    assert (len(set(each)), set(each)) == (2, set(ids(git.plan())))


@pytest.mark.parametrize(
    ("message", "code"),
    [
        (
            "Squashed\r\n\r\n  deletionguard-accept:{} (the shop closed)\r\n\r\n* More\r\n",
            0,
        ),
        ("Remove it\n\nDeletionguard-Accept: 00000000 `{}`", 0),
        ("Remove it\n\nDo not write Deletionguard-Accept: {}", 1),
        ("Remove it\n\nDeletionguard-Accept: all", 1),
    ],
)
def test_trailers_as_people_write_them(message, code, git):
    [name] = ids(git.put({"a.yaml": CLAIM}).put({"a.yaml": SETTINGS}).plan())
    git.git("commit", "--amend", "--cleanup=verbatim", f"--message={message.format(name)}")
    assert git.plan()["exit"] == code


def test_a_trailer_that_was_merged_earlier_accepts_nothing(git):
    [name] = ids(git.put({"a.yaml": CLAIM}).put({"a.yaml": SETTINGS}).plan())
    git.git("commit", "--amend", f"--message=Remove it\n\nDeletionguard-Accept: {name}")
    assert git.put({"a.yaml": CLAIM}).put({"a.yaml": SETTINGS}).plan()["exit"] == 1


def test_a_wrong_id_is_named(plan, tmp_path):
    assert (
        "not the ID of any finding here: 00000000" in plan([CLAIM], [], "--accept", "00000000")["notes"][-1]
    )
    result = run("plan", tmp_path / "old.yaml", tmp_path / "new.yaml", "--accept", "all")
    assert (result.exit_code, "not 'all'" in result.stderr) == (2, True)


@pytest.mark.parametrize("new", ["absent.yaml", "error.yaml"])
def test_fail_on_loss_does_not_pass_input_that_shows_nothing(new, tmp_path):
    write(tmp_path, {"old.yaml": dump(CLAIM), "error.yaml": "Error: chart not found\n"})
    assert run("plan", tmp_path / "old.yaml", tmp_path / new, "--fail-on", "loss").exit_code == 2


def test_a_guard_on_every_claim_lets_a_chart_without_storage_go(plan):
    protection = guard("apps", build.selecting())
    assert plan([helm_release(), protection], [protection])["exit"] == 0


def test_the_suggested_guard_makes_a_loss_pass(plan, tmp_path):
    old = [CLAIM, helm_release({"persistence": {"size": "1Gi"}})]
    assert plan(old, [])["exit"] == 1
    suggested = run("audit", "-f", tmp_path / "old.yaml", "--suggest").stdout
    assert plan([*old, suggested], [suggested])["exit"] == 0
