"""Harm that deletes no claim."""

import pytest

from tests.audit.helpers import APPROVAL, KEEP, NS, SYNC, annotated, guard, run, volume, with_metadata
from tests.audit.repositories import argo_application, helm_release
from tests.support import build

CLAIM, OTHER = build.claim(NS), build.claim(NS, "other")
KEPT = annotated(CLAIM, KEEP)
SET, APP = build.statefulset(NS), build.deployment(NS, claims=["data"])
ON_OTHER = build.deployment(NS, claims=["other"])
SCRATCH = [{"name": "data", "emptyDir": {}}]
MOUNTS = [{"name": "data", "mountPath": "/data"}]
RETAINING = build.storage_class("safe", policy="Retain")
CEPH = build.storage_class("ceph", driver="rbd.csi.ceph.com") | {
    "parameters": {"pool": "fast", "clusterID": "rook"}
}
ENCRYPTING = CEPH | {"parameters": build.class_secret("node-stage", "${pvc.namespace}", "${pvc.name}-key")}
ON_CEPH = build.claim(NS, storageClassName="ceph")
KEY = build.secret(NS, "data-key")
PASSWORD = build.manifest("v1", "Secret", NS, "db", stringData={"password": "a"})
SEALED = build.manifest(
    "bitnami.com/v1alpha1", "SealedSecret", NS, "db", spec={"encryptedData": {"password": "a"}}
)
READS = {"envFrom": [{"secretRef": {"name": "db"}}]}
DATABASE = build.deployment(NS, claims=["data"], container=READS)
STORED = {"persistence": {"size": "1Gi", "storageClass": "ceph", "annotations": KEEP}}


def pool(name):
    spec = {"storage": {"type": "persistent-claim", "size": "1Gi"}}
    return build.manifest("kafka.strimzi.io/v1", "KafkaNodePool", NS, name, spec=spec)


def rook(kind, name):
    return build.manifest("ceph.rook.io/v1", kind, "rook", name, spec={})


def remote(name):
    return argo_application(name, None, NS, cascade=False, chart="forum", helm={"valuesObject": STORED})


def running(image, name):
    main = {"name": "a", "image": image, "volumeMounts": MOUNTS}
    return build.statefulset(NS, name, template={"spec": {"containers": [main]}})


def listing(main=None, **spec):
    """It lists the claim, and mounts only what the arguments say."""
    return build.deployment(NS, claims=["data"], container={"volumeMounts": [], **(main or {})}, **spec)


# Before, after, and the name of the claim or the resource whose data is stranded.
STRANDING = {
    "StatefulSet renamed": ([SET], [build.statefulset(NS, "pg")], "data-db-0"),
    "StatefulSet moved": ([SET], [build.statefulset("other")], "data-db-0"),
    "renamed with a new tag": ([running("a.io/pg:1", "db")], [running("b.io/pg:2", "pg")], "data-db-0"),
    "claim template renamed": ([SET], [build.statefulset(NS, volumeClaimTemplates=[OTHER])], "data-db-0"),
    "template becomes an emptyDir": (
        [SET],
        [build.statefulset(NS, volumeClaimTemplates=[], template={"spec": {"volumes": SCRATCH}})],
        "data-db-0",
    ),
    "kept claim renamed": ([KEPT], [annotated(OTHER, KEEP)], "data"),
    "kept claim renamed with its workload": (
        [KEPT, APP],
        [OTHER, build.deployment(NS, "b", claims=["other"])],
        "data",
    ),
    "workload turns to a new claim": ([CLAIM, APP], [CLAIM, OTHER, ON_OTHER], "data"),
    "workload turns to an emptyDir": ([CLAIM, APP], [CLAIM, build.deployment(NS, volumes=SCRATCH)], "data"),
    "workload no longer mounts it": ([CLAIM, APP], [CLAIM, build.deployment(NS)], "data"),
    "claim listed and no longer mounted": ([CLAIM, APP], [CLAIM, listing()], "data"),
    "device no longer used": ([CLAIM, listing({"volumeDevices": MOUNTS})], [CLAIM, listing()], "data"),
    "template stays and its mount turns to an emptyDir": (
        [SET],
        [
            build.statefulset(
                NS,
                template=build.job_template(
                    "",
                    volumes=[{"name": "e", "emptyDir": {}}],
                    container={"volumeMounts": [{"name": "e", "mountPath": "/data"}]},
                ),
            )
        ],
        "data-db-0",
    ),
    "an init container still mounts it": (
        [CLAIM, APP],
        [CLAIM, listing(initContainers=[{"name": "a", "volumeMounts": MOUNTS}])],
        None,
    ),
    "claim that was never mounted is dropped": ([CLAIM, listing()], [CLAIM, build.deployment(NS)], None),
    "another workload takes the claim": (
        [CLAIM, APP],
        [CLAIM, build.deployment(NS), build.deployment(NS, "b", claims=["data"])],
        None,
    ),
    "Deployment becomes a StatefulSet": ([KEPT, APP], [build.statefulset(NS, "app")], "data"),
    "claim with a retained volume renamed": (
        [RETAINING, build.claim(NS, storageClassName="safe")],
        [RETAINING, build.claim(NS, "b", storageClassName="safe")],
        "data",
    ),
    "claim with a retained volume made again": (
        [RETAINING, build.claim(NS, storageClassName="safe")],
        [RETAINING, build.claim(NS, annotations={"helm.sh/hook": "pre-upgrade"})],
        "data",
    ),
    "node pool that keeps its claims renamed": ([pool("a")], [pool("b")], "a"),
    "release that keeps its claim renamed": (
        [helm_release(STORED)],
        [with_metadata(helm_release(STORED), name="b")],
        "forum",
    ),
    "Application that does not cascade renamed": ([remote("a")], [remote("b")], "a"),
    "StatefulSet removed": ([SET], [], None),
    "StatefulSet removed, another application added": ([SET], [running("redis", "cache")], None),
    "scaled down": ([build.statefulset(NS, replicas=3)], [SET], None),
    "claim added": ([CLAIM, APP], [CLAIM, OTHER, build.deployment(NS, claims=["data", "other"])], None),
    "workload renamed on the same claim": (
        [CLAIM, APP],
        [CLAIM, build.deployment(NS, "b", claims=["data"])],
        None,
    ),
    "workload turns to a claim that was there": ([CLAIM, OTHER, APP], [CLAIM, OTHER, ON_OTHER], None),
    "new claim is a copy": ([KEPT, APP], [build.claim(NS, "other", from_snapshot="a"), ON_OTHER], None),
    "new claim takes the volume": (
        [volume(policy="Retain"), build.claim(NS, volumeName="disk"), APP],
        [volume(policy="Retain"), build.claim(NS, "other", volumeName="disk"), ON_OTHER],
        None,
    ),
}
# What stays, what is removed, and whether the first needs the second.
NEEDS = {
    "class": ([ON_CEPH], CEPH, True),
    "class that a release asks for": ([helm_release(STORED)], CEPH, True),
    "volume": ([build.claim(NS, volumeName="disk")], volume(policy="Retain"), True),
    "driver": (
        [ON_CEPH, CEPH],
        build.manifest("storage.k8s.io/v1", "CSIDriver", None, "rbd.csi.ceph.com"),
        True,
    ),
    "pool": ([ON_CEPH, CEPH], rook("CephBlockPool", "fast"), True),
    "storage cluster": ([ON_CEPH, CEPH], rook("CephCluster", "main"), True),
    "volume's key": ([ON_CEPH, ENCRYPTING], KEY, True),
    "password": ([CLAIM, DATABASE], PASSWORD, True),
    "sealed password": ([CLAIM, DATABASE], SEALED, True),
    "class that nothing uses": ([CLAIM], CEPH, False),
    "another pool": ([ON_CEPH, CEPH], rook("CephBlockPool", "slow"), False),
    "password that something else provides": ([CLAIM, DATABASE, SEALED], PASSWORD, False),
    "password of a workload without data": ([build.deployment(NS, container=READS)], PASSWORD, False),
    "class whose deletion a guard refuses": ([ON_CEPH, guard(None, CEPH, gates=[APPROVAL])], CEPH, False),
}


def harms(result):
    return [(each["outcome"], each["object"]["name"]) for each in result.get("harms", [])]


@pytest.mark.parametrize("change", STRANDING)
def test_stranded_data(change, plan):
    old, new, name = STRANDING[change]
    result = plan(old, new, "--tool", "helm")
    assert (harms(result), result["exit"]) == (([("stranded", name)], 1) if name else ([], 0))
    assert result["unguarded"] == 0


@pytest.mark.parametrize("change", NEEDS)
def test_the_removal_of_what_data_depends_on(change, plan):
    stays, removed, is_needed = NEEDS[change]
    result = plan([*stays, removed], stays)
    assert harms(result) == ([("needed", removed["metadata"]["name"])] if is_needed else [])
    assert result["exit"] == is_needed


def test_a_needed_secret_is_listed_once(git):
    git.put({"a.yaml": [CLAIM, DATABASE, PASSWORD]}).put({"a.yaml": [CLAIM, DATABASE]})
    assert run("plan", "--base", "HEAD~1", "--path", git.directory).stdout.count("Secret prod/db") == 1


def test_a_dropped_mount_strands_a_claim_in_a_folder_that_the_change_does_not_reach(git):
    files = {f"{name}/kustomization.yaml": {"resources": ["a.yaml"]} for name in "ab"} | {"a/a.yaml": CLAIM}
    git.put(files | {"b/a.yaml": APP}).put(files | {"b/a.yaml": listing()})
    assert harms(git.plan()) == [("stranded", "data")]


def test_a_claim_that_argo_cd_does_not_prune_is_stranded_by_a_rename(plan):
    assert harms(plan([annotated(CLAIM, {SYNC: "Prune=false"})], [OTHER])) == [("stranded", "data")]


def test_an_application_that_moves_to_another_cluster_leaves_its_data(git):
    for cluster in ("blue", "green"):
        application = argo_application("shop", "shop", NS)
        application["spec"]["destination"] = {"name": cluster, "namespace": NS}
        git.put({"argo.yaml": application, "shop/a.yaml": [CLAIM, SET]})
    assert harms(git.plan()) == [("stranded", "data"), ("stranded", "data-db-0")]
