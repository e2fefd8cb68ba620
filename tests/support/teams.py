"""What the tests of brakes, deployers and rollouts share."""

from tests.support import build

ALL_CONFIG_MAPS = build.selecting("ConfigMap", guarded="yes")
PREVIEW = {"example.com/preview": "true"}
APPROVAL = {"name": "review", "approval": {}}


def brake(deletions, within="1h"):
    return {"name": "brake", "brake": {"deletions": deletions, "within": within}}


def config_maps(kube, ns, count):
    """Which ALL_CONFIG_MAPS selects."""
    return [
        kube.create(build.config_map(ns, f"settings-{index}", labels={"guarded": "yes"}))
        for index in range(count)
    ]
