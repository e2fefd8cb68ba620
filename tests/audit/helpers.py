"""Runs the two commands in this process, on manifests or on a cluster."""

import json
from pathlib import Path

import yaml
from typer.testing import CliRunner

from deletionguard.cli.main import app
from tests.support import build

SHOP = Path(__file__).parent / "manifests" / "shop.yaml"
NS = "prod"
SYNC = "argocd.argoproj.io/sync-options"
WAVE = "argocd.argoproj.io/sync-wave"
KEEP = {"helm.sh/resource-policy": "keep"}
APPROVAL = {"name": "two", "approval": {}}
UNUSED = {"name": "unused", "unused": {}}
JOB = {"name": "dump", "job": {"template": build.job_template("true")}}


def run(*arguments, stdin=None):
    return CliRunner().invoke(app, list(map(str, arguments)), input=stdin, catch_exceptions=False)


def as_json(*arguments, stdin=None):
    result = run(*arguments, "-o", "json", stdin=stdin)
    assert result.stdout, result.stderr
    return json.loads(result.stdout) | {"exit": result.exit_code}


def dump(*manifests):
    """Text is taken as it is, so that a test can add comments."""
    return "".join("---\n" + (each if isinstance(each, str) else yaml.safe_dump(each)) for each in manifests)


def audit(*manifests):
    return as_json("audit", "-f", "-", stdin=dump(*manifests))


def found(report, *rules):
    """The findings as (rule, name), in their order."""
    findings = ((each["rule"], each["object"]["name"]) for each in report["findings"])
    return [each for each in findings if not rules or each[0] in rules]


def finding(report, rule, name=None):
    [only] = [
        each for each in report["findings"] if each["rule"] == rule and name in (None, each["object"]["name"])
    ]
    return only


def open_routes(finding):
    return {route["route"] for route in finding["routes"] if not route["stoppedBy"]}


def guard(ns, *targets, **options):
    """In an early wave, so that only the tests of waves hear of them."""
    return annotated(build.guard(ns, *targets, **options), {WAVE: "-1"})


def annotated(obj, annotations):
    return with_metadata(obj, annotations=obj["metadata"].get("annotations", {}) | annotations)


def with_metadata(obj, **fields):
    return obj | {"metadata": obj["metadata"] | fields}


def from_chart(path, obj):
    return f"# Source: {path}\n{yaml.safe_dump(obj)}"


def volume(name="disk", policy="Delete", **spec):
    spec = {"persistentVolumeReclaimPolicy": policy, **spec}
    return build.manifest("v1", "PersistentVolume", None, name, spec=spec)


def managed(name="bucket", **spec):
    return build.manifest("s3.aws.upbound.io/v1beta1", "Bucket", None, name, spec={"forProvider": {}, **spec})


def database(name="pg"):
    return build.manifest("postgresql.cnpg.io/v1", "Cluster", NS, name, spec={"storage": {"size": "1Gi"}})


def application(ns="argocd", name="shop", *, path="apps/shop", cascade=True, **sync_policy):
    spec = {
        "source": {"path": path},
        "destination": {"server": "https://kubernetes.default.svc", "namespace": NS},
        "syncPolicy": sync_policy,
    }
    made = build.manifest("argoproj.io/v1alpha1", "Application", ns, name, spec=spec)
    return with_metadata(made, finalizers=["resources-finalizer.argocd.argoproj.io"] if cascade else [])


def argo_cd(version="3.4.1", *flags):
    main = {"image": f"quay.io/argoproj/argocd:v{version}", "args": list(flags)}
    return build.deployment("argocd", "argocd-applicationset-controller", container=main)


def tracked(obj, application_name="shop"):
    meta = obj["metadata"]
    group = obj["apiVersion"].rpartition("/")[0]
    identity = f"{application_name}:{group}/{obj['kind']}:{meta.get('namespace', '')}/{meta['name']}"
    return annotated(obj, {"argocd.argoproj.io/tracking-id": identity})


def kustomization(ns="flux-system", name="shop", **spec):
    return build.manifest("kustomize.toolkit.fluxcd.io/v1", "Kustomization", ns, name, spec=spec)


def by_flux(obj, ns="flux-system", name="shop"):
    labels = {"kustomize.toolkit.fluxcd.io/name": name, "kustomize.toolkit.fluxcd.io/namespace": ns}
    return with_metadata(obj, labels=labels)


def write(folder, files):
    for name, contents in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(contents if isinstance(contents, bytes) else contents.encode())
    return folder
