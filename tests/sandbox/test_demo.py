import re
import subprocess
import sys

import pytest


@pytest.mark.cluster
def test_the_demo_saves_refuses_and_restores(tmp_path):
    done = subprocess.run(
        [sys.executable, "-m", "deletionguard", "demo"], cwd=tmp_path, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stdout + done.stderr
    rows = re.findall(r"order [0-9a-f]{8}", done.stdout)
    assert len(rows) == 9
    assert rows[:3] == rows[3:6] == rows[6:]  # As written, as saved, and as restored.
    assert "namespace/orders pruned" in done.stdout
    assert "with their password" in done.stdout
    assert "is guarded and was not deleted" in done.stdout
