"""Warns that OpenShift runs a re-created namespace's pods as other users than those that wrote its data."""

from collections.abc import Sequence

from deletionguard.api import names
from deletionguard.api.guard import GuardSpec
from deletionguard.cache.messages import some
from deletionguard.cache.objects import ApiObject
from deletionguard.cache.state import ClusterState
from deletionguard.cache.watched import WatchedObject

_USER_IDS = "openshift.io/sa.scc.uid-range"


def _has_allotted_ids(namespace: WatchedObject) -> bool:
    """Says whether OpenShift chose its user IDs, and its manifest does not repeat them."""
    annotations = ApiObject(namespace.unpacked()).annotations
    return _USER_IDS in annotations and _USER_IDS not in annotations.get(names.LAST_APPLIED, "")


def guard_warnings(state: ClusterState, spec: GuardSpec, claims: Sequence[WatchedObject]) -> list[str]:
    namespaces = filter(None, map(state.graph.namespace, {claim.namespace for claim in claims}))
    affected = sorted(each.name for each in namespaces if _has_allotted_ids(each))
    if not (affected and spec.saves):
        return []
    return [
        f"If namespace {some(affected)} is deleted and created again, OpenShift gives it new user IDs, which "
        "may not be able to read the restored files. Keep its annotations openshift.io/sa.scc.* in its "
        "manifest, or bring it back with `kubectl deletionguard restore ns/NAME`, which keeps them."
    ]
