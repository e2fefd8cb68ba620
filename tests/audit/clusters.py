"""What the tests against a cluster share."""

import yaml

from tests.audit.helpers import as_json, write
from tests.support import build

FINALIZER = "example.com/drop-database"


def audit(kube, *flags):
    return as_json("audit", "--kubeconfig", kube.kubeconfig, *flags)


def chart(folder, files):
    """`files` maps a path in the chart to a manifest. Subcharts get their Chart.yaml too."""
    texts = {path: yaml.safe_dump(manifest) for path, manifest in files.items()}
    for name in {"", *(path.split("/")[1] for path in files if path.startswith("charts/"))}:
        described = yaml.safe_dump({"apiVersion": "v2", "name": name or "app", "version": "1.0.0"})
        texts[f"charts/{name}/Chart.yaml" if name else "Chart.yaml"] = described
    return write(folder, texts)


def held_instance(crd, ns, name="one"):
    instance = build.instance(crd, ns, name)
    instance["metadata"]["finalizers"] = [FINALIZER]
    return instance


def name_of(obj):
    return obj["metadata"]["name"]
