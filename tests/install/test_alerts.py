import re
from pathlib import Path

ALERTS = Path(__file__).parents[2] / "charts/deletionguard/alerts.yaml"


def test_the_alerts_use_only_metrics_that_the_operator_serves(sandbox):
    used = {name.removesuffix("_bucket") for name in re.findall(r"deletionguard_\w+", ALERTS.read_text())}
    assert used
    assert used <= set(re.findall(r"^# TYPE (\w+)", sandbox.metrics(), re.MULTILINE))
