"""The tutorial's commands, run in one shell, print what it shows. There, `…` stands for anything."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

from deletionguard.sandbox.cluster import Sandbox, scratch_directory

TUTORIAL = Path(__file__).parents[2] / "docs/tutorial.md"
_STEP = re.compile(r"```sh\n(.*?)```\n(?:\n```text\n(.*?)```)?", re.DOTALL)
_DIVIDER = "=== next step"


def shown_in(printed, shown):
    """Whether those whole lines come one after the other. Columns may have other widths."""
    pattern = ".*".join(re.escape(piece) for piece in re.sub(" +", " ", shown).split("…"))
    pattern = pattern.replace("\\\n.*\\\n", r"\n(?:.*\n)*")  # Alone on a line, it stands for any lines.
    return re.search(f"^{pattern}", re.sub(" +", " ", printed), re.MULTILINE)


@pytest.mark.cluster
def test_the_tutorial_prints_what_it_shows():
    steps = _STEP.findall(TUTORIAL.read_text())
    script = f"echo '{_DIVIDER}'\n".join(commands for commands, _ in steps)
    with scratch_directory() as directory:
        environment = Sandbox(directory).environment()  # No kubeconfig of the user's.
        environment |= {
            "TMPDIR": str(directory),
            "PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}",
        }
        try:
            done = subprocess.run(
                ["bash", "-e", "-c", script],
                env=environment,
                stdin=subprocess.DEVNULL,
                stdout=subprocess.PIPE,
                stderr=subprocess.STDOUT,
                text=True,
                timeout=900,
            )
        finally:
            for box in directory.glob("*/box"):
                Sandbox(box).down()
    assert done.returncode == 0, done.stdout
    assert sum(bool(shown) for _, shown in steps) == TUTORIAL.read_text().count("```text")
    for (_, shown), printed in zip(steps, done.stdout.split(f"{_DIVIDER}\n"), strict=True):
        assert shown_in(printed, shown), f"The page shows:\n{shown}\nThe commands printed:\n{printed}"
