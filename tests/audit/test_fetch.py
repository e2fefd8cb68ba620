"""`--fetch`, with the real Helm against a chart repository and an OCI registry on loopback."""

import shutil

import pytest
import yaml

from tests.audit.helpers import NS, write
from tests.audit.repositories import argo_application, chart_files, helm_release, lay_out, losses
from tests.audit.servers import push, served
from tests.support import build

# The second version renames the claim, which no value shows.
CLAIMS = {"1.0.0": "data", "1.1.0": "files"}


@pytest.fixture(params=["chart repository", "registry"])
def charts(request, tmp_path, monkeypatch):
    with served(tmp_path / "served", tls=request.param == "registry") as server:
        monkeypatch.setenv("SSL_CERT_FILE", str(server.folder / "ca.crt"))
        monkeypatch.setenv("NO_PROXY", "127.0.0.1")
        listed = []
        for version, claim in CLAIMS.items():
            files = chart_files(
                "forum", {"templates/a.yaml": build.claim(NS, claim)}, name="forum", version=version
            )
            archive = shutil.make_archive(
                tmp_path / version, "gztar", lay_out(tmp_path / "chart", files), "forum"
            )
            packed = shutil.copy(archive, server.folder / f"forum-{version}.tgz")
            push(server.folder, "forum", version, packed.read_bytes())
            listed.append({"apiVersion": "v2", "name": "forum", "version": version, "urls": [packed.name]})
        write(
            server.folder, {"index.yaml": yaml.safe_dump({"apiVersion": "v1", "entries": {"forum": listed}})}
        )
        yield server


def by_flux(url, version, values=None):
    source = build.manifest(
        "source.toolkit.fluxcd.io/v1", "HelmRepository", "apps", "charts", spec={"url": url}
    )
    return [source, helm_release(values, version=version)]


def by_argo(url, version):
    url = url.removeprefix("oci://")
    return [argo_application("forum", None, NS, url=url, chart="forum", targetRevision=version)]


@pytest.mark.parametrize("release", [by_flux, by_argo])
def test_a_chart_is_fetched_only_when_asked_and_then_shows_the_loss(release, charts, plan):
    old, new = (release(charts.url, version) for version in CLAIMS)
    assert (plan(old, new)["unseen"][0]["object"]["name"], charts.requests) == ("forum", [])
    result = plan(old, new, "--fetch")
    assert (losses(result), result["unchecked"], result["exit"]) == ({"pvc prod/data"}, [], 1)


@pytest.mark.parametrize(
    "fault", ["down", "refuses the login", "refuses the new version", "refuses the old version"]
)
def test_a_chart_that_cannot_be_fetched_is_unchecked_and_not_taken_for_deleted(fault, charts, plan):
    refused = {"refuses the new version": "1.1.0", "refuses the old version": "1.0.0"}.get(fault, "")
    charts.refuses = lambda path: refused in path
    if fault == "down":
        charts.shutdown()
        charts.server_close()
    result = plan(*(by_flux(charts.url, version) for version in CLAIMS), "--fetch")
    [unchecked] = result["unchecked"]
    causes = ["connection refused"] if fault == "down" else ["401", "credential"]
    assert any(cause in unchecked["why"] for cause in causes), unchecked
    assert (result["deletions"], result["exit"]) == ([], 2)


def test_without_its_chart_a_release_is_still_judged_by_its_values(charts, plan):
    charts.refuses = lambda _: True
    stored = {"persistence": {"size": "1Gi"}, "image": {"tag": "1"}}
    old = by_flux(charts.url, "1.0.0", stored)
    assert plan(old, by_flux(charts.url, "1.0.0", stored | {"image": {"tag": "2"}}), "--fetch")["exit"] == 0
    assert plan(old, by_flux(charts.url, "1.0.0"), "--fetch")["exit"] == 1
