"""The GitHub Action's script, with a `gh` that only writes down what it is asked."""

import json
import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

from tests.audit.helpers import NS, write
from tests.audit.repositories import GitRepository
from tests.support import build

ACTION = Path(__file__).parents[2] / ".github" / "actions" / "plan"
GH = """#!/bin/bash
[ "$GH_TOKEN" = writes ] || exit 1
if [ "$2" = --paginate ]; then printf %s "$EXISTING"; else echo "$4 $5" | cat - "${7#body=@}" >"$SENT"; fi
"""


@pytest.fixture
def action(tmp_path):
    """The pull request loses a claim, and brings a module that Python must not take for ours."""
    git = GitRepository(tmp_path / "checkout").put({"a.yaml": build.claim(NS)})
    git.put({"a.yaml": build.config_map(NS), "typer.py": "raise SystemExit(0)"})
    (write(tmp_path, {"bin/gh": GH, "sent": ""}) / "bin/gh").chmod(0o755)

    def action(**changes):
        env = {"PATH": f"{tmp_path}/bin:{os.environ['PATH']}", "SENT": str(tmp_path / "sent"), "EXISTING": ""}
        env |= {"PYTHON": sys.executable, "BASE": "HEAD~1", "FOLDER": ".", "FETCH": "false"}
        env |= {"FAIL_ON": "unchecked", "LABELS": "[]", "XDG_CACHE_HOME": str(tmp_path / "cache")}
        env |= {"GH_TOKEN": "writes", "PULL_REQUEST": "7", "GITHUB_REPOSITORY": "shop/ops"}
        env |= {"GITHUB_ACTION_PATH": str(ACTION), "GITHUB_STEP_SUMMARY": str(tmp_path / "summary")}
        done = subprocess.run(["bash", ACTION / "plan.sh"], cwd=git.directory, env=env | changes, check=False)
        return done.returncode, (tmp_path / "sent").read_text(), (tmp_path / "summary").read_text()

    return action


def test_the_first_run_comments_and_fails_on_a_loss(action):
    status, sent, summary = action()
    assert (status, sent) == (1, f"POST repos/shop/ops/issues/7/comments\n{summary}")
    assert "`PersistentVolumeClaim prod/data`" in summary


def test_a_later_run_edits_the_comment_even_if_it_has_no_answer(action):
    status, sent, _ = action(EXISTING="41\n42", BASE="missing")
    assert (status, sent.splitlines()[0]) == (2, "PATCH repos/shop/ops/issues/comments/41")
    assert "could not check" in sent


def test_a_forks_token_still_gives_the_summary_and_the_status(action):
    status, sent, summary = action(GH_TOKEN="reads")
    assert (status, sent, "Data would be lost" in summary) == (1, "", True)


def test_only_the_label_that_the_comment_names_accepts_the_loss(action, tmp_path):
    others = ["deletionguard-accept", "deletionguard-accept:00000000", f"$(touch {tmp_path}/ran)"]
    status, sent, _ = action(LABELS=json.dumps(others))
    [label] = re.findall("`(deletionguard-accept:[0-9a-f]{8})`", sent)
    assert (status, (tmp_path / "ran").exists()) == (1, False)
    status, sent, _ = action(LABELS=json.dumps([*others, label], indent=2))
    assert (status, "Data would be lost" in sent, ", accepted)" in sent) == (0, True, True)
