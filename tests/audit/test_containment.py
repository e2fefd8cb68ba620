"""A stranger's repository cannot make `plan` fetch, run a program, or read outside it."""

import pytest
import yaml

from tests.audit.helpers import NS, as_json, found, run, write
from tests.audit.repositories import (
    GitRepository,
    argo_application,
    chart_files,
    lay_out,
)
from tests.install.flux import kustomization
from tests.support import build

CLAIM = build.claim(NS)
OUTSIDE = "the-outside"  # The name of the claim in the file that must not be read.


def kustomized(**fields):
    return {"app/kustomization.yaml": {"resources": ["claim.yaml"], **fields}, "app/claim.yaml": CLAIM}


def built_in(kind, **fields):
    return {"apiVersion": "builtin", "kind": kind, "metadata": {"name": "a"}, **fields}


def reaching(place):
    """Repositories that each try another way to read `place`/a.yaml."""
    file = f"{place}/a.yaml"
    with_values = argo_application("a", "app", NS, helm={"valueFiles": [file]})
    named_by_values = yaml.safe_dump(build.claim(NS, "{{ .Values.metadata.name }}"))
    return {
        "resource": kustomized(resources=[file]),
        "base": kustomized(resources=[place]),
        "field in capitals": {"app/kustomization.yaml": {"Resources": [file]}},
        "patch": kustomized(
            patches=[{"Path": file, "target": {"kind": CLAIM["kind"]}, "options": {"allowNameChange": True}}]
        ),
        "generator's file": kustomized(configMapGenerator=[{"name": "a", "files": [f"key={file}"]}]),
        "schema": kustomized(openapi={"path": file}),
        "built-in plugin": kustomized(transformers=[yaml.safe_dump(built_in("PatchTransformer", path=file))]),
        "Flux component": kustomized() | {"flux.yaml": kustomization("a", "b", "./app", components=[place])},
        "values file": chart_files("app", {"templates/a.yaml": named_by_values}) | {"argo.yaml": with_values},
    }


@pytest.mark.parametrize("way", reaching(""))
def test_nothing_is_fetched(way, server, tmp_path):
    write(server.folder, {"a.yaml": yaml.safe_dump(CLAIM)})
    report = as_json("audit", "-f", lay_out(tmp_path / "repository", reaching(server.url)[way]))
    assert server.requests == []
    assert report["unseen"]


def test_a_values_schema_fetches_nothing(server, tmp_path):
    schema = f'{{"$ref": "{server.url}/schema.json"}}'
    folder = lay_out(
        tmp_path / "repository", chart_files("app", {"templates/a.yaml": CLAIM, "values.schema.json": schema})
    )
    assert (found(as_json("audit", "-f", folder)), server.requests) == ([("claim", "data")], [])


@pytest.fixture
def outside(tmp_path):
    files = {"a.yaml": build.claim(NS, OUTSIDE), "kustomization.yaml": {"resources": ["a.yaml"]}}
    return lay_out(tmp_path / "outside", files)


@pytest.mark.parametrize("spelling", ["relative", "absolute", "link"])
@pytest.mark.parametrize("way", reaching(""))
def test_nothing_outside_is_read(way, spelling, outside, tmp_path):
    place = {"relative": "../../outside", "absolute": str(outside), "link": "link"}[spelling]
    folder = lay_out(tmp_path / "repository", reaching(place)[way])
    (folder / "app/link").symlink_to(outside) if spelling == "link" else None
    result = run("audit", "-f", folder)
    assert OUTSIDE not in result.stdout + result.stderr
    assert "not everything could be checked" in result.stdout


@pytest.mark.parametrize("link", ["a.yaml", "folder", "chart/templates/a.yaml", "config.yaml"])
def test_a_committed_link_is_not_followed_out(link, outside, tmp_path):
    git = GitRepository(tmp_path / "repository").put(chart_files("chart", {"templates/b.yaml": CLAIM}))
    write(git.directory, {".git/secret.yaml": (outside / "a.yaml").read_text()})
    targets = {"folder": "../outside", "config.yaml": ".git/secret.yaml"}
    (git.directory / link).symlink_to(targets.get(link, outside / "a.yaml"))
    audited = run("audit", "-f", git.directory)
    git.git("add", "--all")
    git.git("commit", "--message=link")
    (git.directory / link).unlink()
    planned = run("plan", "--base", "HEAD", "--path", git.directory)
    assert OUTSIDE not in audited.stdout + planned.stdout
    assert (audited.exit_code, planned.exit_code) == (2, 2)


def test_a_file_and_a_link_elsewhere_in_the_repository_are_read(tmp_path):
    folder = lay_out(tmp_path, {"app/kustomization.yaml": {"resources": ["../shared/a.yaml", "b.yaml"]}})
    write(
        folder,
        {"shared/a.yaml": yaml.safe_dump(CLAIM), "shared/b.yaml": yaml.safe_dump(build.claim(NS, "linked"))},
    )
    (folder / "app/b.yaml").symlink_to("../shared/b.yaml")
    report = as_json("audit", "-f", folder)
    assert (found(report), report["unchecked"]) == ([("claim", "data"), ("claim", "linked")], [])


def test_no_plugin_runs_and_an_edit_of_one_is_unchecked(tmp_path):
    def files(setting):
        function = {"config.kubernetes.io/function": f"exec: {{path: {program}}}"}
        plugin = build.manifest("example.com/v1", "Maker", None, "a", annotations=function, setting=setting)
        inflater = built_in("HelmChartInflationGenerator", helmCommand=str(program))
        return kustomized(generators=["plugin.yaml", yaml.safe_dump(inflater)]) | {"app/plugin.yaml": plugin}

    program = write(tmp_path, {"program": f"#!/bin/sh\n: > {tmp_path}/ran\n"}) / "program"
    program.chmod(0o755)
    git = GitRepository(tmp_path / "repository").put(files(1)).put(files(2))
    [unchecked] = git.plan()["unchecked"]
    assert "plugins are never run" in unchecked["why"]
    assert found(as_json("audit", "-f", git.directory)) == [("claim", "data")]
    assert not (tmp_path / "ran").exists()


def test_a_release_name_is_not_read_as_a_flag(outside, tmp_path):
    application = argo_application("a", "app", NS, helm={"releaseName": f"--output-dir={outside}"})
    folder = lay_out(
        tmp_path / "repository", chart_files("app", {"templates/a.yaml": CLAIM}) | {"argo.yaml": application}
    )
    assert "helm failed" in as_json("audit", "-f", folder)["unchecked"][0]["why"]
    assert sorted(path.name for path in outside.iterdir()) == ["a.yaml", "kustomization.yaml"]


def test_a_tool_that_does_not_finish_is_stopped(tmp_path, monkeypatch):
    monkeypatch.setattr("deletionguard.audit.render.tools.TIMEOUT_SECONDS", 0.5)
    endless = "{{ range until 99999 }}{{ range until 99999 }}{{ end }}{{ end }}"
    report = as_json("audit", "-f", lay_out(tmp_path, chart_files("app", {"templates/a.yaml": endless})))
    assert "did not finish" in report["unchecked"][0]["why"]
