"""The requests that Argo CD sends, without Argo CD. test_argocd.py has the real thing."""

from tests.install import shop

TRACKING = "argocd.argoproj.io/tracking-id"
INSTANCE = "app.kubernetes.io/instance"


def sync(kube, *manifests):
    """Wave by wave, each with Argo CD's marks. The guard's wave ends when its status is current."""
    for each in manifests:
        meta = each["metadata"]
        meta.setdefault("labels", {})[INSTANCE] = "shop"
        meta.setdefault("annotations", {})[TRACKING] = f"shop:{each['kind']}:{meta['name']}"
        live = kube.apply(each)
        if each["kind"] == "DeletionGuard":
            kube.until(live, lambda it: it["status"]["observedGeneration"] == it["metadata"]["generation"])


def deploy(kube, ns):
    guard, workload, claim = manifests = shop.manifests(ns)
    sync(kube, *manifests)
    kube.ready(workload)
    kube.protected(guard, 2)
    return guard, kube.get(workload), kube.get(claim), kube.fill(claim)


def test_a_mended_guard_lets_the_refused_prune_through(kube, ns):
    guard, workload, claim, data = deploy(kube, ns)
    sync(kube, shop.manifests(ns, "no-such-class")[0])
    assert "no-such-class" in kube.condition(guard, "Degraded")["message"]
    assert "no-such-class" in kube.refusal(claim, propagation="Foreground")
    assert kube.read(claim) == data

    sync(kube, guard)
    kube.condition(guard, "Degraded", "False")  # Or its wave would fail, before any prune is sent.
    for each in (workload, claim):
        kube.delete(each, propagation="Foreground")
    assert shop.saved_snapshots(kube, claim) == [(True, "Ready")]


def test_an_application_goes_wave_by_wave_and_comes_back_with_its_data(kube, ns):
    guard, workload, claim, data = deploy(kube, ns)
    # No DELETE is sent while anything is Terminating, so each must go without help from the next.
    for wave in ((workload, claim), (guard,)):
        for each in wave:
            kube.delete(each, propagation="Foreground")
        for each in wave:
            kube.gone(each)

    for kind in (
        "pvc",
        "pv",
        "volumesnapshots",
        "volumesnapshotcontents",
        "jobs",
        "deletionrecords",
        "secrets",
    ):
        for each in kube.list(kind):
            meta = each["metadata"]
            ours = any(key.startswith("deletionguard.io/") for key in meta.get("labels", {}))
            marks = {TRACKING, INSTANCE} & {*meta.get("labels", {}), *meta.get("annotations", {})}
            assert not (ours and marks), f"Argo CD would prune {kind}/{meta['name']}"

    sync(kube, *shop.manifests(ns))
    assert kube.read(ns, "data") == data
    sync(kube, *shop.manifests(ns))  # What we added to the claim does not make the next sync fail.
