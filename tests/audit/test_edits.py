"""Edits that delete data although the object stays, and edits of what cannot be rendered."""

import pytest

from tests.audit.helpers import (
    APPROVAL,
    KEEP,
    NS,
    SYNC,
    annotated,
    audit,
    database,
    finding,
    found,
    guard,
)
from tests.audit.repositories import application_set, argo_application, helm_release, losses
from tests.install.flux import kustomization
from tests.support import build

PASSES, LOSES, UNCHECKED = 0, 1, 2
FORCE = {"kustomize.toolkit.fluxcd.io/force": "enabled"}
STORED = {"persistence": {"enabled": True, "size": "20Gi", "storageClass": "ssd"}, "image": {"tag": "1"}}
FORUM = helm_release(STORED)


def forum(**persistence):
    return helm_release(STORED | {"persistence": STORED["persistence"] | persistence})


def pool(*sizes, replicas=3, delete=True):
    volumes = [
        {"id": number, "type": "persistent-claim", "size": size, "deleteClaim": delete}
        for number, size in enumerate(sizes)
    ]
    spec = {"replicas": replicas, "storage": {"type": "jbod", "volumes": volumes}}
    return build.manifest("kafka.strimzi.io/v1", "KafkaNodePool", NS, "logs", spec=spec)


def search(*names):
    sets = [
        {"name": name, "count": 2, "volumeClaimTemplates": [build.claim(None, size="9Gi")]} for name in names
    ]
    return build.manifest(
        "elasticsearch.k8s.elastic.co/v1", "Elasticsearch", NS, "search", spec={"nodeSets": sets}
    )


def remote(**helm):
    return argo_application("forum", None, NS, chart="forum", targetRevision="3.1.0", helm=helm)


def in_git(values="image: {tag: a}", revision="v3.1.0"):
    return argo_application("forum", "charts/forum", NS, targetRevision=revision, helm={"values": values})


def marked(annotations, **persistence):
    return STORED | {"persistence": STORED["persistence"] | {"annotations": annotations, **persistence}}


def patched(image):
    patch = f"kind: Deployment\nspec:\n  template:\n    image: {image}\n"
    return kustomization("a", "b", "c", patches=[{"patch": patch}])


def post_rendered(kind, patch):
    return helm_release(
        postRenderers=[{"kustomize": {"patches": [{"target": {"kind": kind}, "patch": patch}]}}]
    )


def elsewhere(revision):
    return argo_application("a", "b", NS, targetRevision=revision)


def clean_up(events):
    job = build.manifest(
        "batch/v1", "Job", NS, "tidy", spec={"template": build.job_template("kubectl delete -n a pvc --all")}
    )
    return annotated(job, {"helm.sh/hook": events})


def resource_set(*names):
    spec = {"inputs": [{"app": name} for name in names], "resourcesTemplate": "kind: PersistentVolumeClaim"}
    return build.manifest("fluxcd.controlplane.io/v1", "ResourceSet", NS, "claims", spec=spec)


def generated(*names, generator=None, template="{{name}}"):
    listed = {"list": {"elements": [{"name": name} for name in names]}}
    return application_set([generator or listed], template, "db/{{name}}", NS)


EDITS = {
    "class under Flux's force": (
        build.claim(NS, annotations=FORCE),
        build.claim(NS, annotations=FORCE, storageClassName="b"),
        LOSES,
    ),
    "force comes with the edit": (
        build.claim(NS),
        build.claim(NS, annotations={SYNC: "Force=true"}, storageClassName="b"),
        LOSES,
    ),
    "class without force": (build.claim(NS), build.claim(NS, storageClassName="b"), PASSES),
    "growing under force": (
        build.claim(NS, annotations=FORCE),
        build.claim(NS, annotations=FORCE, size="1Gi"),
        PASSES,
    ),
    "shrinking under force": (
        build.claim(NS, annotations=FORCE, size="1Gi"),
        build.claim(NS, annotations=FORCE),
        LOSES,
    ),
    "a default written out": (
        build.claim(NS, annotations=FORCE),
        build.claim(NS, annotations=FORCE, volumeMode="Filesystem"),
        PASSES,
    ),
    "forced StatefulSet that deletes its claims": (
        annotated(build.statefulset(NS, when_deleted="Delete"), FORCE),
        annotated(build.statefulset(NS, when_deleted="Delete", storage_class="b"), FORCE),
        LOSES,
    ),
    "node pool removed": (pool("500Gi"), None, LOSES),
    "node pool that keeps its claims removed": (pool("500Gi", delete=False), None, PASSES),
    "one disk of a node pool": (pool("1Gi", "2Gi"), pool("1Gi"), LOSES),
    "node pool scaled down": (pool("1Gi"), pool("1Gi", replicas=2), LOSES),
    "node pool grown": (pool("1Gi"), pool("2Gi", "2Gi", replicas=5), PASSES),
    "node set renamed": (search("hot", "warm"), search("hot", "cold"), LOSES),
    "node sets reordered": (search("hot", "warm"), search("warm", "hot"), PASSES),
    "releaseName": (FORUM, helm_release(STORED, releaseName="board"), LOSES),
    "releaseName written out": (FORUM, helm_release(STORED, releaseName="forum"), PASSES),
    "targetNamespace": (FORUM, helm_release(STORED, targetNamespace="web"), LOSES),
    "another chart": (FORUM, helm_release(STORED, chart="board"), LOSES),
    "releaseName, no storage shown": (helm_release(), helm_release(releaseName="board"), UNCHECKED),
    "persistence off": (FORUM, forum(enabled=False), LOSES),
    "existing claim instead": (FORUM, forum(existingClaim="other"), LOSES),
    "default persistence off": (helm_release(), helm_release({"persistence": {"enabled": False}}), UNCHECKED),
    "storage class of a release": (FORUM, forum(storageClass="hdd"), UNCHECKED),
    "larger": (FORUM, forum(size="30Gi"), PASSES),
    "image tag": (FORUM, helm_release(STORED | {"image": {"tag": "2"}}), PASSES),
    "ingress off": (FORUM, helm_release(STORED | {"ingress": {"enabled": False}}), PASSES),
    "subchart off": (FORUM, helm_release(STORED | {"postgresql": {"enabled": False}}), UNCHECKED),
    "fullnameOverride": (FORUM, helm_release(STORED | {"fullnameOverride": "a"}), UNCHECKED),
    "minor version": (FORUM, helm_release(STORED, version="3.2.0"), PASSES),
    "major version": (FORUM, helm_release(STORED, version="4.0.0"), UNCHECKED),
    "values from the cluster": (
        FORUM,
        helm_release(STORED, valuesFrom=[{"kind": "Secret", "name": "a"}]),
        UNCHECKED,
    ),
    "Application's parameter": (
        remote(valuesObject=STORED),
        remote(valuesObject=STORED, parameters=[{"name": "persistence.enabled", "value": "false"}]),
        LOSES,
    ),
    "Application's image tag": (remote(values="image: {tag: a}"), remote(values="image: {tag: b}"), PASSES),
    "Application's releaseName, with storage": (
        remote(valuesObject=STORED),
        remote(valuesObject=STORED, releaseName="board"),
        LOSES,
    ),
    "Application's releaseName": (remote(), remote(releaseName="board"), UNCHECKED),
    "image tag of a chart in another repository": (in_git(), in_git("image: {tag: b}"), PASSES),
    "other value of that chart": (in_git(), in_git("replicas: 2"), PASSES),
    "storage of that chart": (in_git("persistence: {size: 1Gi}"), in_git(), LOSES),
    "minor version of that chart": (in_git(), in_git(revision="v3.2.0"), PASSES),
    "commit of that chart": (in_git(revision="1a2b3c4"), in_git(revision="1f9e8d7"), UNCHECKED),
    "image in a patch of a source elsewhere": (patched("a:1"), patched("a:2"), PASSES),
    "minor version of a source elsewhere": (elsewhere("v1.2.0"), elsewhere("v1.3.0"), PASSES),
    "major version of a source elsewhere": (elsewhere("v1.2.0"), elsewhere("v2.0.0"), UNCHECKED),
    "postRenderer for a Deployment": (helm_release(), post_rendered("Deployment", "replicas: 2"), PASSES),
    "postRenderer for its volumes": (helm_release(), post_rendered("Deployment", "volumes: []"), UNCHECKED),
    "postRenderer for a claim": (helm_release(), post_rendered("PersistentVolumeClaim", "a: b"), UNCHECKED),
    "chart without storage removed": (helm_release(), None, UNCHECKED),
    "chart with storage removed": (FORUM, None, LOSES),
    "chart that keeps its claim removed": (helm_release(marked(KEEP)), None, UNCHECKED),
    "Application whose claim has Delete=false removed": (
        remote(valuesObject=marked({SYNC: "Delete=false"})),
        None,
        UNCHECKED,
    ),
    "Application whose claim has Prune=false removed": (
        remote(valuesObject=marked({SYNC: "Prune=false"})),
        None,
        LOSES,
    ),
    "kept claim switched off under Helm": (
        helm_release(marked(KEEP)),
        helm_release(marked(KEEP, enabled=False)),
        UNCHECKED,
    ),
    "kept claim switched off under Argo CD": (
        remote(valuesObject=marked(KEEP)),
        remote(valuesObject=marked(KEEP, enabled=False)),
        LOSES,
    ),
    "release that keeps its claim renamed": (
        helm_release(marked(KEEP)),
        helm_release(marked(KEEP), releaseName="board"),
        LOSES,
    ),
    "component of a source elsewhere": (
        kustomization("a", "b", "c", components=["d"]),
        kustomization("a", "b", "c"),
        UNCHECKED,
    ),
    "element dropped": (generated("a", "b"), generated("a"), LOSES),
    "element added": (generated("a"), generated("a", "b"), PASSES),
    "template renamed": (generated("a"), generated("a", template="new-{{name}}"), LOSES),
    "cluster generator narrowed": (
        generated(generator={"clusters": {}}),
        generated(generator={"clusters": {"selector": {"matchLabels": {"a": "b"}}}}),
        UNCHECKED,
    ),
    "ResourceSet loses an input": (resource_set("a", "b"), resource_set("b"), UNCHECKED),
    "ResourceSet gains an input": (resource_set("b"), resource_set("a", "b"), PASSES),
    "ResourceSet removed": (resource_set("a"), None, LOSES),
    "hook that deletes at an upgrade": (None, clean_up("pre-upgrade"), UNCHECKED),
    "hook that deletes at an uninstall": (clean_up("post-delete"), None, UNCHECKED),
    "such a hook is added": (None, clean_up("post-delete"), PASSES),
}


@pytest.mark.parametrize("edit", EDITS)
def test_the_answer_to_an_edit(edit, plan):
    before, after, answer = EDITS[edit]
    assert plan(filter(None, [before]), filter(None, [after]))["exit"] == answer


def test_the_removal_of_a_chart_that_keeps_its_claim_gives_that_reason(plan):
    result = plan([remote(valuesObject=marked(KEEP | {SYNC: "Delete=false"}))], [])
    assert (result["unguarded"], "asks to keep 20Gi" in result["unchecked"][0]["why"]) == (0, True)
    assert plan([build.namespace("apps"), helm_release(marked(KEEP))], [])["exit"] == LOSES


def test_a_loss_says_how_much(plan):
    [removed] = plan([pool("500Gi")], [])["deletions"]
    assert removed["data"].endswith("500Gi at spec.storage.volumes.0, 3 times")
    [part] = plan([search("hot", "warm")], [search("hot")])["deletions"]
    assert (part["partial"], part["data"]) == (
        True,
        "9Gi at spec.nodeSets.warm.volumeClaimTemplates.data.spec, 2 times",
    )


def test_generated_applications_go_as_if_they_had_been_listed(plan):
    assert losses(plan([generated("a", "b")], [])) == {"Application argocd/a", "Application argocd/b"}


@pytest.mark.parametrize(
    ("protection", "answer"),
    [
        (guard("apps", build.selecting()), PASSES),
        (guard("apps", build.selecting(app="forum")), LOSES),
        (guard("other", build.selecting()), LOSES),
        (guard("apps", FORUM, gates=[APPROVAL, build.SNAPSHOT_GATE]), LOSES),
    ],
)
def test_only_a_guard_on_every_claim_is_sure_to_cover_an_unseen_chart(protection, answer, plan):
    assert plan([FORUM, protection], [forum(enabled=False), protection])["exit"] == answer
    assert bool(found(audit(FORUM, protection), "release-asks-for-storage")) == bool(answer)


def test_a_part_of_a_resource_is_saved_through_the_resource(plan):
    protection = guard(NS, pool("1Gi"))
    assert plan([pool("1Gi", "2Gi"), protection], [pool("1Gi"), protection])["exit"] == PASSES


def test_audit_finds_storage_by_its_shape():
    report = audit(
        FORUM,
        pool("500Gi"),
        search("hot"),
        database(),
        helm_release(forum(enabled=False)["spec"]["values"], ns="b"),
    )
    assert [name for _, name in found(report)] == ["logs", "forum", "search", "pg"]
    assert finding(report, "release-asks-for-storage")["object"]["kind"] == "HelmRelease"
    assert len(report["unseen"]) == 2
