"""`plan --base` and `audit` follow a repository as its sync tool would."""

import pytest
import yaml

from tests.audit.helpers import NS, as_json, finding, found, guard, run, with_metadata
from tests.audit.repositories import (
    application_set,
    argo_application,
    chart_files,
    deleted,
    helm_release,
    lay_out,
    losses,
)
from tests.install.flux import kustomization
from tests.support import build

CLAIM, SETTINGS = build.claim(None), build.config_map(None)
CLAIM_TEMPLATE = (
    "{{ if .Values.store }}\n" + yaml.safe_dump(build.claim(None, "{{ .Release.Name }}")) + "{{ end }}\n"
)
CHART = chart_files("chart", {"templates/claim.yaml": CLAIM_TEMPLATE}, values={"store": True})
COMPONENT = {
    "parts/disk/kustomization.yaml": {"kind": "Component", "apiVersion": "kustomize.config.k8s.io/v1alpha1"}
    | {"resources": ["claim.yaml"]},
    "parts/disk/claim.yaml": build.claim(None, "${APP}", size="${SIZE:=2Gi}"),
    "apps/diary/settings.yaml": SETTINGS,
}
OVERLAYS = {
    "base/kustomization.yaml": {"resources": ["claim.yaml"]},
    "base/claim.yaml": CLAIM,
    "dev/kustomization.yaml": {"namespace": NS, "resources": ["../base"]},
    "live/kustomization.yaml": {"namespace": NS, "resources": ["../base"]},
}
DATABASES = {"db/blue/a.yaml": CLAIM, "db/green/a.yaml": CLAIM}


def diary(name="diary", **changes):
    spec = {
        "targetNamespace": "desk",
        "components": ["../../parts/disk"],
        "postBuild": {"substitute": {"APP": "diary"}},
    }
    return kustomization(name, "ops", "./apps/diary", **spec | changes)


def variables(app):
    from_map = diary(postBuild={"substituteFrom": [{"kind": "ConfigMap", "name": "vars"}]})
    return {
        "flux.yaml": [from_map, kustomization("vars", "ops", "./vars")],
        "vars/a.yaml": build.config_map("flux-system", "vars", data={"APP": app}),
    }


def listed(*colours, name="{{colour}}-db", **spec):
    elements = [{"colour": colour} for colour in colours]
    return {
        "set.yaml": application_set(
            [{"list": {"elements": elements}}], name, "db/{{colour}}", "{{colour}}", **spec
        )
    }


def by_folder(*extra):
    generator = {
        "git": {"repoURL": "https://git.example.com/ops.git", "directories": [{"path": "db/*"}, *extra]}
    }
    name = "{{ .path.basename | upper | normalize }}"
    return {"set.yaml": application_set([generator], name, "{{ .path.path }}", name, goTemplate=True)}


def by_file():
    files = {"git": {"repoURL": "https://git.example.com/ops.git", "files": [{"path": "db/*/owner.json"}]}}
    matrix = {"matrix": {"generators": [files, {"list": {"elements": [{"zone": "{{team.name}}-a"}]}}]}}
    return {
        "set.yaml": application_set([matrix], "{{zone}}", "{{path}}", "{{zone}}"),
        "db/blue/owner.json": '{"team": {"name": "red"}}',
    }


def app(path="chart", **source):
    return {"argo.yaml": argo_application("shop", path, NS, **source)}


def local_release(values=None, **spec):
    return {"release.yaml": helm_release(values, chart="./chart", source="GitRepository", **spec)}


def to_cluster(name):
    made = argo_application(name, f"db/{name}", NS)
    made["spec"]["destination"] = {"name": name, "namespace": NS}
    return made


FLUX = COMPONENT | {"flux.yaml": diary()}
ARTIFACTS = build.manifest(
    "source.extensions.fluxcd.io/v1beta1",
    "ArtifactGenerator",
    "flux-system",
    "split",
    spec={"artifacts": [{"name": "apps", "copy": [{"from": "@repo/apps/**", "to": "@artifact/"}]}]},
)
FROM_ARTIFACT = {"path": "./diary", "sourceRef": {"kind": "ExternalArtifact", "name": "apps"}}
DIARY = {"pvc desk/diary"}
SELF_MANAGED = COMPONENT | {
    "cluster/kustomization.yaml": {"resources": ["root.yaml", "diary/flux.yaml"]},
    "cluster/root.yaml": kustomization("root", "ops", "./cluster"),
    "cluster/diary/flux.yaml": diary(),
}
UMBRELLA = CHART | chart_files(
    "all", {}, name="all", dependencies=[{"name": "app", "version": "1.0.0", "repository": "file://../chart"}]
)
INFLATED = {
    "kustomization.yaml": {
        "namespace": NS,
        "helmGlobals": {"chartHome": "."},
        "helmCharts": [{"name": "chart", "releaseName": "a"}],
    }
}
# The repository, the files that the change writes or (with None) removes, and the data that it loses.
CHANGES = {
    "resource dropped from its list": (
        OVERLAYS,
        {"base/kustomization.yaml": {"resources": []}},
        {"pvc prod/data"},
    ),
    "base dropped by one overlay of two": (
        OVERLAYS,
        {"live/kustomization.yaml": {"namespace": NS}},
        {"pvc prod/data"},
    ),
    "base dropped by its only overlay": (
        OVERLAYS | {"dev/kustomization.yaml": None, "base/claim.yaml": build.claim(NS)},
        {"live/kustomization.yaml": {"namespace": NS}},
        {"pvc prod/data"},
    ),
    "prefix added": (
        OVERLAYS,
        {"live/kustomization.yaml": {"namespace": NS, "namePrefix": "a-", "resources": ["../base"]}},
        {"pvc prod/data"},
    ),
    "overlay's folder renamed": (
        OVERLAYS,
        {"live/kustomization.yaml": None, "prod/kustomization.yaml": OVERLAYS["live/kustomization.yaml"]},
        set(),
    ),
    "component dropped": (FLUX, {"flux.yaml": diary(components=[])}, DIARY),
    "variable changed": (FLUX, {"flux.yaml": diary(postBuild={"substitute": {"APP": "log"}})}, DIARY),
    "variable changed in a ConfigMap": (COMPONENT | variables("diary"), variables("log"), DIARY),
    "targetNamespace changed": (FLUX, {"flux.yaml": diary(targetNamespace="shelf")}, DIARY),
    "Kustomization renamed": (FLUX, {"flux.yaml": diary("journal")}, DIARY),
    "Kustomization renamed, safely": (
        COMPONENT | {"flux.yaml": diary(prune=False)},
        {"flux.yaml": diary("journal")},
        set(),
    ),
    "Kustomization dropped from a list": (
        SELF_MANAGED,
        {"cluster/kustomization.yaml": {"resources": ["root.yaml"]}},
        DIARY,
    ),
    "component of a generated artifact": (
        COMPONENT | {"flux.yaml": [ARTIFACTS, diary() | {"spec": diary()["spec"] | FROM_ARTIFACT}]},
        {"parts/disk/claim.yaml": build.claim(None, "other")},
        DIARY,
    ),
    "interval changed": (SELF_MANAGED, {"cluster/diary/flux.yaml": diary(interval="5m")}, set()),
    "element dropped": (DATABASES | listed("blue", "green"), listed("blue"), {"pvc green/data"}),
    "element dropped, resources preserved": (
        DATABASES | listed("blue", "green", syncPolicy={"preserveResourcesOnDeletion": True}),
        listed("blue", syncPolicy={"preserveResourcesOnDeletion": True}),
        set(),
    ),
    "template renamed": (DATABASES | listed("blue"), listed("blue", name="db-{{colour}}"), {"pvc blue/data"}),
    "set removed": (
        DATABASES | listed("blue", "green"),
        {"set.yaml": None},
        {"pvc blue/data", "pvc green/data"},
    ),
    "folder excluded": (
        DATABASES | by_folder(),
        by_folder({"path": "db/green", "exclude": True}),
        {"pvc green/data"},
    ),
    "generator's file edited": (
        DATABASES | by_file(),
        {"db/blue/owner.json": '{"team": {"name": "pink"}}'},
        {"pvc red-a/data"},
    ),
    "inline values": (CHART | app(), app(helm={"valuesObject": {"store": False}}), {"pvc prod/shop"}),
    "values in quotes stay text": (CHART | app(), app(helm={"valuesObject": {"store": "false"}}), set()),
    "values file of another source": (
        CHART | app(helm={"valueFiles": ["/env/a.yaml"]}) | {"env/a.yaml": "store: yes\n"},
        {"env/a.yaml": "store: no\n"},
        {"pvc prod/shop"},
    ),
    "release renamed": (CHART | app(), app(helm={"releaseName": "store"}), {"pvc prod/shop"}),
    "folder gets its first Application": (DATABASES | {"db/green/a.yaml": None}, app("db/blue"), set()),
    "one cluster of two": (
        DATABASES | {"argo.yaml": [to_cluster("blue"), to_cluster("green")]},
        {"db/green/a.yaml": SETTINGS},
        {"pvc prod/data"},
    ),
    "Application of another cluster removed": (
        DATABASES | {"argo.yaml": [to_cluster("blue")]},
        {"argo.yaml": None},
        {"pvc prod/data"},
    ),
    "HelmRelease's values": (CHART | local_release(), local_release({"store": False}), {"pvc apps/forum"}),
    "HelmRelease reinstalled under the same names": (
        CHART | local_release(),
        local_release(storageNamespace="b"),
        {"pvc apps/forum"},
    ),
    "dependency's values": (UMBRELLA, {"all/values.yaml": {"app": {"store": False}}}, {"pvc default/all"}),
    "chart in a kustomization": (CHART | INFLATED, {"chart/values.yaml": {"store": False}}, {"pvc prod/a"}),
    "plugin that wraps kustomize": (
        OVERLAYS | {"dev/kustomization.yaml": None} | app("live", plugin={"name": "wrapper"}),
        {"base/kustomization.yaml": {"resources": []}},
        {"pvc prod/data"},
    ),
}


@pytest.mark.parametrize("change", CHANGES)
def test_what_a_commit_loses(change, git):
    files, edit, lost = CHANGES[change]
    result = git.put(files).put(files | edit).plan()
    assert (losses(result), result["unchecked"], result["exit"]) == (lost, [], int(bool(lost)))


def test_two_folders_are_rendered_like_two_commits(tmp_path):
    old, new = (
        lay_out(tmp_path / "old", FLUX),
        lay_out(tmp_path / "new", FLUX | {"flux.yaml": diary(components=[])}),
    )
    assert losses(as_json("plan", old, new)) == DIARY


def test_an_ignored_copy_inside_the_checkout_is_not_taken_for_the_checkout(git):
    files = DATABASES | app("db/blue")
    git.put(files | {"db/blue/a.yaml": SETTINGS, "old/.gitignore": "*.yaml\n"})
    git.git("remote", "add", "origin", "https://git.example.com/ops")
    old = lay_out(git.directory / "old", files)
    new = lay_out(git.directory / "new", files | {"db/blue/a.yaml": SETTINGS})
    assert losses(as_json("plan", old, new)) == {"pvc prod/data"}


def test_audit_and_its_suggestion_name_what_is_really_deployed(tmp_path):
    folder = lay_out(tmp_path, FLUX)
    claim = finding(as_json("audit", "-f", folder), "claim", "diary")
    assert (claim["object"]["namespace"], claim["source"]) == ("desk", str(folder / "parts/disk/claim.yaml"))
    assert "2Gi" in claim["summary"]
    suggested = yaml.safe_load(run("audit", "-f", folder, "--suggest").stdout)
    assert (suggested["metadata"]["namespace"], suggested["spec"]["targets"][0]["name"]) == ("desk", "diary")


def test_a_guard_in_another_folder_counts(git):
    files = FLUX | {"guards/a.yaml": guard(None, build.selecting())}
    result = git.put(files).put(files | {"flux.yaml": diary(components=[])}).plan()
    assert (deleted(result), losses(result)) == (DIARY, set())


def test_base_alone_compares_the_working_tree_with_where_the_branch_began(git, monkeypatch):
    files = {"a/a.yaml": build.claim(NS, "old"), ".gitignore": "ignored/\n"}
    git.put(files).git("branch", "feature")
    git.put(files | {"a/b.yaml": build.claim(NS, "added-to-main-since")}).git(
        "checkout", "--quiet", "feature"
    )
    lay_out(git.directory, {"a/c.yaml": build.claim(NS, "new"), "ignored/a.yaml": build.claim(NS, "old")})
    monkeypatch.chdir(git.directory / "a")
    assert losses(as_json("plan", "--base", "main")) == {"pvc prod/old"}


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["--base", "mian"], "no commit 'mian'"),
        (["--base=--output=x"], "no commit"),
        (["--base", "main", "--path", "nowhere"], "no folder nowhere"),
        (["--base", "main", "a", "b"], "takes no OLD or NEW"),
        ([], "give --base REF"),
    ],
)
def test_a_wrong_command_names_its_cause(arguments, cause, git, monkeypatch):
    monkeypatch.chdir(git.put(DATABASES).directory)
    result = run("plan", *arguments)
    assert (result.exit_code, cause in result.stderr) == (2, True)


def test_what_no_longer_renders_is_unchecked_and_not_taken_for_deleted(git):
    result = git.put(FLUX).put(FLUX | {"parts/disk/claim.yaml": None}).plan()
    [unchecked] = result["unchecked"]
    assert (unchecked["what"], "there is no such file" in unchecked["why"]) == ("parts/disk/claim.yaml", True)
    assert (result["deletions"], result["exit"]) == ([], 2)


def test_what_never_rendered_fails_only_a_change_that_could_matter(git):
    deployment = yaml.safe_dump(build.deployment(None))
    files = {"a/kustomization.yaml": {"resources": ["gone", "app.yaml"]}, "a/app.yaml": deployment}
    files |= {"b/a.yaml": CLAIM, "tasks.yaml": "a: {{ b }} c\n"}
    git.put(files).put(
        files | {"a/app.yaml": deployment.replace("invalid/app", "invalid/app:2"), "tasks.yaml": "{{"}
    )
    result = git.plan()
    assert (result["exit"], result["unseen"][0]["what"]) == (0, "the folder a")
    assert git.put(files | {"a/app.yaml": SETTINGS}).plan()["exit"] == 2


def test_a_source_that_never_rendered_does_not_hide_a_loss_in_another(git):
    application = argo_application("shop", "db/blue", NS)
    application["spec"]["sources"] = [{"path": "broken"}, application["spec"].pop("source")]
    files = {
        "argo.yaml": application,
        "broken/kustomization.yaml": {"resources": ["a"]},
        "db/blue/a.yaml": CLAIM,
    }
    assert losses(git.put(files).put(files | {"db/blue/a.yaml": SETTINGS}).plan()) == {"pvc prod/data"}


def test_without_the_tool_a_change_is_unchecked(tmp_path, monkeypatch):
    old = lay_out(tmp_path / "old", CHART)
    new = lay_out(tmp_path / "new", CHART | {"chart/values.yaml": {"store": False}})
    monkeypatch.setenv("PATH", "")
    result = as_json("plan", old, new)
    assert (result["exit"], "helm is not on the PATH" in result["unchecked"][0]["why"]) == (2, True)


@pytest.mark.parametrize(
    "deployer", [app("db/blue"), {"flux.yaml": kustomization("db", "ops", "./db/blue", targetNamespace=NS)}]
)
def test_deleting_the_folder_that_an_application_names_loses_its_claims(deployer, git):
    result = git.put(deployer | {"db/blue/a.yaml": CLAIM}).put(deployer).plan("--fail-on", "loss")
    assert (losses(result), result["exit"]) == ({"pvc prod/data"}, 1)


@pytest.mark.parametrize(
    "new", [app("db/blue", url="https://git.example.com/other.git"), app("db/blue") | {"moved/a.yaml": CLAIM}]
)
def test_a_folder_that_moves_away_is_unchecked(new, git):
    result = git.put(app("db/blue") | {"db/blue/a.yaml": CLAIM}).put(new).plan()
    assert (result["deletions"], result["exit"]) == ([], 2)


@pytest.mark.parametrize("edit", [app("typo"), {"db/a.yaml": None}])
def test_the_id_of_what_is_unchecked_changes_with_the_claims_that_it_hides(edit, git):
    def ids(*deployed):
        files = app("db") | {"db/kustomization.yaml": {"resources": ["a.yaml"]}, "db/a.yaml": list(deployed)}
        return {each["id"] for each in git.put(files).put(files | edit).plan()["unchecked"]}

    first = ids(CLAIM)
    assert first != ids(CLAIM, build.claim(None, "big", size="500Gi"))
    assert first == ids(CLAIM, SETTINGS)


@pytest.mark.parametrize("lost", [CLAIM, build.statefulset(None, when_deleted="Delete")])
@pytest.mark.parametrize(("folder", "code"), [("db", 0), ("db/guards", 2), ("docs/examples", 2)])
def test_a_guard_that_nothing_deploys_is_unchecked(folder, code, lost, git):
    files = app("db") | {"db/b.yaml": SETTINGS, f"{folder}/guard.yaml": guard(NS, build.selecting())}
    result = git.put(files | {"db/a.yaml": lost}).put(files).plan()
    assert (result["exit"], f"{folder}/guard.yaml" in str(result["unchecked"])) == (code, bool(code))


def test_a_file_that_is_no_longer_deployed_is_not_blamed_on_its_namespace(git):
    git.put(app("db") | {"db/a.yaml": CLAIM}).put(app("db") | {"db/inner/a.yaml": CLAIM})
    [lost] = git.plan()["deletions"]
    assert (lost["cause"], lost["remarks"]) == ("Application argocd/shop no longer deploys it", [])


def test_a_repair_says_that_only_the_base_side_is_broken(git):
    for extra in ({"bogus": 1}, {}):
        git.put({"a/kustomization.yaml": {"resources": ["a.yaml"], **extra}, "a/a.yaml": CLAIM})
    assert "on the base side only" in git.plan()["unchecked"][0]["why"]


def test_the_advice_to_merge_a_guard_ends_in_a_pass(git):
    files = app("db") | {"db/b.yaml": SETTINGS}
    git.put(files | {"db/a.yaml": CLAIM}).put(files)
    assert "then rebase" in run("plan", "--base", "HEAD~1", "--path", git.directory).stdout
    files["db/guard.yaml"] = run(
        "audit", "-f", git.put(files | {"db/a.yaml": CLAIM}).directory, "--suggest"
    ).stdout
    assert git.put(files | {"db/a.yaml": CLAIM}).put(files).plan()["exit"] == 0


def test_a_root_application_that_deploys_itself_can_be_removed(git):
    files = DATABASES | {"root/a.yaml": [argo_application("root", "middle", "argocd")]}
    files["middle/a.yaml"] = [
        argo_application("middle", "root", "argocd"),
        argo_application("db", "db/blue", NS),
    ]
    assert losses(git.put(files).put(DATABASES).plan()) == {"pvc prod/data"}


def test_a_password_that_the_chart_makes_up_needs_keep_secrets(tmp_path):
    secret = "apiVersion: v1\nkind: Secret\nmetadata: {name: db}\n"
    secret += "stringData: {password: '{{ .Values.password | default (randAlphaNum 16) }}'}\n"
    database = build.deployment(
        None, "db", claims=["data"], container={"envFrom": [{"secretRef": {"name": "db"}}]}
    )
    files = chart_files("chart", {"templates/secret.yaml": secret, "templates/db.yaml": [database, CLAIM]})
    folder = lay_out(tmp_path, files)
    assert found(as_json("audit", "-f", folder), "password-not-kept") == [("password-not-kept", "db")]
    suggested = run("audit", "-f", folder, "--suggest").stdout
    assert not as_json("audit", "-f", lay_out(tmp_path, files | {"guards.yaml": suggested}))["findings"]
    lay_out(tmp_path, files | {"chart/values.yaml": {"password": "chosenbyhand"}})
    assert not found(as_json("audit", "-f", folder), "password-not-kept")


def test_the_losses_come_first_and_the_rest_is_counted(git):
    widgets = [build.manifest("example.com/v1", "Widget", NS, f"w{number}") for number in range(40)]
    git.put({"a.yaml": [*widgets, with_metadata(CLAIM, namespace=NS)]}).put({"a.yaml": SETTINGS})
    lines = run("plan", "--base", "HEAD~1", "--path", git.directory).stdout.splitlines()
    assert lines[0] == "Data would be lost"
    assert lines[1].startswith("  PersistentVolumeClaim prod/data: removed (ID ")
    assert "  and 30 more, which -o json lists: 30 Widget" in lines
    assert (len(lines), sum("cannot show" in line for line in lines)) == (24, 1)


@pytest.mark.parametrize("namespace", [NS, "other"])
def test_a_claim_in_two_overlays_names_each_overlay(namespace, git):
    files = OVERLAYS | {"dev/kustomization.yaml": {"namespace": namespace, "resources": ["../base"]}}
    folder = git.put(files).directory
    findings = as_json("audit", "-f", folder)["findings"]
    assert sorted(each["overlay"] for each in findings) == [str(folder / "dev"), str(folder / "live")]
    assert f"base/claim.yaml, through {folder}/live" in run("audit", "-f", folder).stdout
    deletions = git.put(files | {"base/kustomization.yaml": {"resources": []}}).plan()["deletions"]
    assert sorted(each["overlay"] for each in deletions) == ["dev", "live"]
    assert len({each["id"] for each in deletions}) == 2
