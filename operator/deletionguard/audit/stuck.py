"""Finds CRDs and Namespaces that are Terminating, and what they wait for."""

from collections.abc import Iterator

from deletionguard.api import names
from deletionguard.audit import objects
from deletionguard.audit.findings import AuditFinding, Severity
from deletionguard.audit.inventory import Inventory, defines
from deletionguard.audit.objects import Item, entries, text

_SHOWN = 10
_CRD_CLEANUP = "customresourcecleanup.apiextensions.k8s.io"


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
    said = list(_waits_for(crd, inventory.of_kind(defines(crd))))
    if inventory.context.live and defines(crd) not in inventory.context.instance_counts:
        said.append("Its instances could not all be listed.")
    fix = (
        "save the instances (kubectl get -A -o yaml), let their finalizers finish, and install again only "
        "when the CRD has gone. Starting their controller runs its clean-up, which may destroy data"
    )
    return AuditFinding("crd-terminating", Severity.CRITICAL, crd.key, summary, fix, crd.where, details=said)


def _namespace(inventory: Inventory, namespace: Item) -> AuditFinding:
    summary = f"Terminating since {namespace.deleted_at}. That cannot be undone: everything in it will go."
    contents = [item for item in inventory.in_namespace(namespace.key.name) if item.finalizers]
    conditions = entries(namespace.body, "status", "conditions")
    said = (f"Kubernetes says: {text(it, 'message')}" for it in conditions if text(it, "status") == "True")
    details = [*_waits_for(namespace, contents), *said]
    fix = "save what is left, let the finalizers finish, and create it again only when it has gone"
    if any(names.is_ours(finalizer) for item in contents for finalizer in item.finalizers):
        fix = f"see what the guards wait for: deletionguard status -n {namespace.key.name}"
    rule, where = "namespace-terminating", namespace.where
    return AuditFinding(rule, Severity.CRITICAL, namespace.key, summary, fix, where, details=details)


def _waits_for(parent: Item, contents: list[Item]) -> Iterator[str]:
    for item in sorted(contents, key=lambda item: (not item.finalizers, item.key))[:_SHOWN]:
        yield f"Waits for {item} (finalizers: {', '.join(item.finalizers) or 'none'})."
    if len(contents) > _SHOWN:
        yield f"Waits for {len(contents) - _SHOWN} more."
    if own := [finalizer for finalizer in parent.finalizers if finalizer != _CRD_CLEANUP]:
        yield f"Waits for its own finalizers: {', '.join(own)}."
