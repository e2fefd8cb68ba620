"""Finds CRDs and Namespaces that are Terminating, and what they wait for."""

from collections.abc import Iterator

from deletionguard.api import names
from deletionguard.audit import objects
from deletionguard.audit.findings import AuditFinding, Severity
from deletionguard.audit.inventory import Inventory, defines
from deletionguard.audit.objects import Item, entries, text

_SHOWN = 10


def terminating(inventory: Inventory) -> Iterator[AuditFinding]:
    for crd in inventory.of_kind(objects.CRD):
        if crd.deleted_at:
            yield _crd(inventory, crd)
    for namespace in inventory.of_kind(objects.NAMESPACE):
        if namespace.deleted_at and inventory.context.namespace in (None, namespace.key.name):
            yield _namespace(inventory, namespace)


def _crd(inventory: Inventory, crd: Item) -> AuditFinding:
    summary = (
        f"Terminating since {crd.deleted_at}. A reinstall now would report success, "
        "and the CRD would still vanish when its last instance goes."
    )
    instances = inventory.of_kind(defines(crd))
    details = _waits_for(instances) + _held(crd, "customresourcecleanup.apiextensions.k8s.io")
    if inventory.context.live and defines(crd) not in inventory.context.instance_counts:
        details.append("Its instances could not all be listed.")
    fix = (
        "save the instances (kubectl get -A -o yaml), let their finalizers finish, and install again only "
        "when the CRD has gone. Starting their controller runs its clean-up, which may destroy data"
    )
    return _finding("crd-terminating", crd, summary, fix, details)


def _namespace(inventory: Inventory, namespace: Item) -> AuditFinding:
    summary = f"Terminating since {namespace.deleted_at}. That cannot be undone: everything in it will go."
    contents = [item for item in inventory.in_namespace(namespace.key.name) if item.finalizers]
    conditions = entries(namespace.body, "status", "conditions")
    said = (f"Kubernetes says: {text(it, 'message')}" for it in conditions if text(it, "status") == "True")
    details = [*_waits_for(contents), *_held(namespace, ""), *said]
    fix = "save what is left, let the finalizers finish, and create it again only when it has gone"
    if any(names.is_ours(finalizer) for item in contents for finalizer in item.finalizers):
        fix = f"see what the guards wait for: deletionguard status -n {namespace.key.name}"
    return _finding("namespace-terminating", namespace, summary, fix, details)


def _finding(rule: str, item: Item, summary: str, fix: str, details: list[str]) -> AuditFinding:
    return AuditFinding(rule, Severity.CRITICAL, item.key, summary, fix, item.where, details=details)


def _waits_for(items: list[Item]) -> list[str]:
    shown = sorted(items, key=lambda item: (not item.finalizers, item.key))[:_SHOWN]
    lines = [f"Waits for {item} (finalizers: {', '.join(item.finalizers) or 'none'})." for item in shown]
    return lines + ([f"Waits for {len(items) - _SHOWN} more."] if len(items) > _SHOWN else [])


def _held(item: Item, usual: str) -> list[str]:
    finalizers = [finalizer for finalizer in item.finalizers if finalizer != usual]
    return [f"Waits for its own finalizers: {', '.join(finalizers)}."] if finalizers else []
