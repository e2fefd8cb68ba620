"""The charts, rendered without a cluster."""

import json
import subprocess
import tomllib
from pathlib import Path

import pytest
import yaml

from deletionguard.sandbox.binaries import programs

ROOT = Path(__file__).parents[2]
IMAGE = {"image": {"repository": "example.com/deletionguard"}}


def template(values, *flags, chart="deletionguard", helm="helm", namespace="ops"):
    command = [programs()[helm], "template", "x", ROOT / "charts" / chart, "-n", namespace, "-f", "-", *flags]
    return subprocess.run(command, input=json.dumps(values), capture_output=True, text=True, env={})


def render(values, *flags, **options):
    done = template(values, *flags, **options)
    assert done.returncode == 0, done.stderr
    return [each for each in yaml.safe_load_all(done.stdout) if each]


def only(manifests, kind):
    [found] = [each for each in manifests if each["kind"] == kind]
    return found


def test_both_helms_render_the_same_objects_every_time():
    first, *others = (
        sorted(json.dumps(each) for each in render(IMAGE, helm=helm)) for helm in ("helm", "helm", "helm3")
    )
    assert others == [first, first]


@pytest.mark.parametrize("chart", ["deletionguard", "deletionguard-crds"])
def test_the_charts_have_the_packages_version(chart):
    version = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["version"]
    about = yaml.safe_load((ROOT / "charts" / chart / "Chart.yaml").read_text())
    assert (about["version"], about["appVersion"]) == (version, version)


@pytest.mark.parametrize(
    ("values", "cause"),
    [
        ({}, "set image.repository"),
        (IMAGE | {"maxKeepFor": "3 months"}, "maxKeepFor"),
        (IMAGE | {"replicaCount": 3}, "replicaCount"),
        (IMAGE | {"maxConcurrentJobs": 0}, "maxConcurrentJobs"),
        (IMAGE | {"extraKinds": [{"apiGroups": ["x.io"], "resources": ["Cluster"]}]}, "extraKinds"),
    ],
)
def test_a_wrong_value_is_named(values, cause):
    done = template(values)
    assert done.returncode != 0
    assert cause in done.stderr


def test_the_vault_is_not_a_place_to_install():
    assert "install into another namespace" in template(IMAGE, namespace="deletionguard-vault").stderr


def test_a_namespace_that_looks_like_a_number_stays_text():
    assert {each["metadata"].get("namespace") for each in render(IMAGE, namespace="123")} == {
        None,
        "123",
        "deletionguard-vault",
    }


def test_the_crds_and_the_vault_survive_both_helm_and_argo_cd():
    both = render(IMAGE, "--include-crds") + render({}, chart="deletionguard-crds")
    kept = [each for each in both if each["kind"] in ("CustomResourceDefinition", "Namespace")]
    assert len(kept) == 11
    for each in kept:
        assert each["metadata"]["annotations"] == {
            "helm.sh/resource-policy": "keep",
            "argocd.argoproj.io/sync-options": "Prune=false,Delete=false",
        }


def test_values_reach_the_operator_as_they_were_written():
    image = {"repository": "example.com:5000/dg", "tag": "1.10", "pullSecrets": ["no"]}
    values = {"image": image, "maxKeepFor": "7d", "maxConcurrentJobs": 3, "extraArgs": ["--identity=a: #b"]}
    pod = only(render(values), "Deployment")["spec"]["template"]["spec"]
    [container] = pod["containers"]
    assert pod["imagePullSecrets"] == [{"name": "no"}]
    assert container["image"] == "example.com:5000/dg:1.10"
    assert {
        "--image=example.com:5000/dg:1.10",
        "--image-pull-secret=no",
        "--max-keep-for=7d",
        "--max-concurrent-jobs=3",
        "--identity=a: #b",
    } <= set(container["args"])


def test_monitoring_is_optional_and_scrapes_the_service():
    assert not {"ServiceMonitor", "PrometheusRule"} & {each["kind"] for each in render(IMAGE)}
    manifests = render(IMAGE | {"monitoring": {"serviceMonitor": True, "alerts": True}})
    monitor, service = only(manifests, "ServiceMonitor")["spec"], only(manifests, "Service")
    assert monitor["selector"]["matchLabels"].items() <= service["metadata"]["labels"].items()
    assert monitor["endpoints"][0]["port"] in [port["name"] for port in service["spec"]["ports"]]
    alerts = yaml.safe_load((ROOT / "charts/deletionguard/alerts.yaml").read_text())
    assert only(manifests, "PrometheusRule")["spec"] == alerts


@pytest.mark.parametrize("has_flux", [False, True])
def test_the_uninstall_hooks_log_is_asked_for_only_where_that_cannot_stop_flux(has_flux):
    manifests = render(IMAGE, *["--api-versions=helm.toolkit.fluxcd.io/v2"] * has_flux)
    annotations = only(manifests, "Job")["metadata"]["annotations"]
    assert ("helm.sh/hook-output-log-policy" in annotations) != has_flux
