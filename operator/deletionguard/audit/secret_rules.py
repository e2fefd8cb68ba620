"""Finds data that would be saved, and be of no use without a Secret that is not."""

from collections.abc import Iterator

from deletionguard.audit import objects, passwords, workloads
from deletionguard.audit.findings import AuditFinding, Severity
from deletionguard.audit.objects import Item, Key
from deletionguard.audit.phrase import some
from deletionguard.audit.risks import RiskAssessment


def volume_keys(found: RiskAssessment) -> Iterator[AuditFinding]:
    for claim in (item for item in found.in_scope() if item.kind == objects.CLAIM):
        keys = passwords.key_secrets(claim, found.inventory.volume_of(claim), found.data.class_of(claim))
        names = [key.name for key in keys if key.namespace == claim.key.namespace]
        if names and not _keeps_secrets(found, claim):
            summary = f"Its volume needs the Secret {names[0]}, without which a save may be unreadable."
            yield _finding("volume-key-not-kept", found.guard_target(claim), claim.key, summary, claim.where)


def made_up_passwords(found: RiskAssessment) -> Iterator[AuditFinding]:
    secrets = {item.key: item for item in found.inventory.items.values() if item.made_up_keys}
    for release in found.inventory.context.releases:
        stored = (item for item in release.stored if item.made_up_keys)
        secrets |= {
            item.key._replace(namespace=item.key.namespace or release.namespace): item for item in stored
        }
    for workload in found.in_scope() if secrets else ():
        if not _has_data(found, workload) or _keeps_secrets(found, workload):
            continue
        for name in sorted(passwords.secrets_used_by(workload)):
            if secret := secrets.get(Key("", "Secret", workload.key.namespace, name)):
                summary = (
                    f"Its chart seems to make up {some(secret.made_up_keys)} in the Secret {name}. "
                    "After a reinstall, restored data would not match the new value."
                )
                yield _finding("password-not-kept", workload, workload.key, summary, workload.where)


def _has_data(found: RiskAssessment, workload: Item) -> bool:
    is_top = workload.kind in objects.WORKLOADS and not found.inventory.owners(workload)
    return is_top and bool(workloads.mounted(workload) or workloads.templates(workload))


def _keeps_secrets(found: RiskAssessment, item: Item) -> bool:
    guards = (cover.guard for cover in found.guards.covers(item))
    return any(guard.holds and guard.spec.keep_secrets for guard in guards)


def _finding(rule: str, target: Item, key: Key, summary: str, where: str) -> AuditFinding:
    fix = f"set keepSecrets: true in a guard on {target}, or keep a copy of that Secret outside the namespace"
    return AuditFinding(rule, Severity.MEDIUM, key, summary, fix, where, guard_target=target)
