"""Which records a purge reaches. The plugin's prompt and the operator must agree on that."""

from deletionguard.api.record import Record
from deletionguard.api.resources import CLAIM, NAMESPACE, GroupKind


def reaches(record: Record, kind: GroupKind, name: str, uid: str | None) -> bool:
    """Of the records of one namespace. A workload brings its claims; a claim, a snapshot of it alone."""
    own = record.spec.target
    if kind == NAMESPACE.group_kind:
        return uid in (None, record.spec.namespace_uid)
    if kind == CLAIM.group_kind and own.group_kind != kind:
        claims = [each.claim for each in record.status.snapshots]
        return bool(claims) and all(each.name == name and uid in (None, each.uid) for each in claims)
    return any(
        (each.group_kind, each.name) == (kind, name) and uid in (None, each.uid)
        for each in (own, *record.spec.workloads)
    )
