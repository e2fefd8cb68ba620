"""Whose values a Secret gets: a Secret goes with the data that it unlocks.

A new Secret gets the values of the data that is there or is due back, unless a live application has made it
its own. The webhook, the leader and a restore all ask here.
"""

from collections.abc import Iterator
from datetime import timedelta
from itertools import chain

from deletionguard.api import names
from deletionguard.api.record import RECREATE, Record, Restore
from deletionguard.api.resources import is_built_in
from deletionguard.api.secret_fillers import filler_of
from deletionguard.cache.state import ClusterState
from deletionguard.cache.watched import WatchedObject
from deletionguard.restores.coming_back import due_save
from deletionguard.restores.lineage import ClaimName
from deletionguard.saves import catalog
from deletionguard.secrets import needs
from deletionguard.secrets.index import KeptSecret, SecretIndex, SecretOrigin
from deletionguard.secrets.values import Secret, is_sync_tool

# A sync that has made the claim may be about to make the Secret, and its CREATE would fail on ours.
SYNC_MAKES_IT_IN = timedelta(seconds=3)


def fitting_copy(state: ClusterState, new: Secret, *, counts_saves: bool) -> KeptSecret | None:
    """Returns the newest copy of the Secret's name whose data is mounted, or else there, or else due back."""
    if any(claims_using(state, new)):
        return None
    copies = state.index(SecretIndex).of_source(new.namespace, new.name)
    copies.sort(key=lambda kept: kept.origin.kept_at, reverse=True)
    there = [kept for kept in copies if _data_is_there(state, kept.origin)]
    mounted = (kept for kept in there if _is_mounted(state, kept.origin))
    due = (kept for kept in copies if counts_saves and _claim_is_due_back(state, kept.origin))
    return next(chain(mounted, there, due), None)


def is_made_up(state: ClusterState, origin: SecretOrigin, kept: Secret, new: Secret) -> bool:
    """Says whether the Secret was written without regard to the data. It looks at no value.

    An edit is meant, and so is a new Secret under an application that stays. A chart makes up values in
    both cases, so its write counts as meant only if it edits the Secret of an application that stays.
    """
    is_other_kind = (new.type, filler_of(new.metadata)) != (kept.type, filler_of(kept.metadata))
    if new.wants_own_values or is_other_kind or origin.is_named_by(new.annotations.get(names.PUT_BACK)):
        return False
    signs_of_purpose = new.uid == origin.uid, needs.has_surviving_user(state, origin)
    return new.awaits_values or not (all if new.is_from_chart else any)(signs_of_purpose)


def was_replaced_under_application(state: ClusterState, claim: WatchedObject, secret: Secret) -> bool:
    """Finds a rotation that left no copy, as when the restored claim had no guard for a while."""
    is_by_hand = not (is_sync_tool(secret.data_manager) or secret.metadata.get("ownerReferences"))
    is_later = secret.created_at > claim.created_at
    is_at_work = needs.is_in_use(state, claim) and not state.restoring[claim.namespace, claim.name]
    return is_by_hand and is_later and is_at_work


def claims_using(state: ClusterState, secret: Secret) -> Iterator[WatchedObject]:
    """Yields the live claims whose data goes with this very Secret. One that is being restored has none."""
    for kept in state.index(SecretIndex).of_secret(secret.uid):
        claim = needs.live(state, kept.origin.claim_uid)
        if claim and not state.restoring[claim.namespace, claim.name]:
            yield claim


def claims_depending_on(state: ClusterState, secret: Secret) -> Iterator[WatchedObject]:
    """Yields the same, except for a copy that `restore --as` has made and that no workload uses."""
    for claim in claims_using(state, secret):
        is_copy = bool(state.restored_from(claim.uid)) and state.continued_by(claim.uid) is None
        if not is_copy or needs.is_in_use(state, claim):
            yield claim


def goes_with_replaced_claim(state: ClusterState, restore: Restore, secret: Secret) -> bool:
    """Says whether its values are saved with a claim that the restore replaces, and no pod has them."""
    origins = (kept.origin for kept in state.index(SecretIndex).of_secret(secret.uid))
    return not needs.is_read_by_a_pod(state, secret.namespace, secret.name) and any(
        (origin.claim, origin.version) == (restore.name, secret.metadata["resourceVersion"])
        and not needs.live(state, origin.claim_uid)
        for origin in origins
    )


def continues_as(origin: SecretOrigin, restore: Restore) -> bool:
    """Says whether the restored claim takes the saved one's place. Otherwise it is a copy beside it."""
    is_heir = restore.name == origin.claim or restore.id == RECREATE or restore.source is not None
    return is_heir and restore.namespace == origin.namespace and not restore.as_snapshot


def stays_at_home(state: ClusterState, record: Record, restore: Restore) -> bool:
    """Says whether those who can read Secrets where it lands are those who could where it was saved."""
    is_same_namespace = restore.namespace_uid == record.spec.namespace_uid
    return is_same_namespace or (
        restore.namespace == record.spec.target.home and catalog.inherits(state, record)
    )


def source_of_secrets(state: ClusterState, record: Record, restore: Restore) -> Record:
    """Returns the record whose Secrets a restore gets. Data that comes home gets those of its home."""
    return next(
        (each for each in needs.line_of(state, record) if stays_at_home(state, each, restore)), record
    )


def put_back_with(state: ClusterState, claim: WatchedObject, secret: Secret) -> KeptSecret | None:
    """Returns the copy whose values the Secret was given when this claim was restored."""
    running = (state.records[uid] for uid in state.restoring[claim.namespace, claim.name])
    for record in (*state.restored_from(claim.uid), *running):
        for restore in record.status.restores:
            is_running = restore.active and (restore.namespace, restore.name) == (claim.namespace, claim.name)
            source = source_of_secrets(state, record, restore)
            may_have_it = restore.may_copy_secrets or stays_at_home(state, source, restore)
            if (restore.made == claim.uid or is_running) and may_have_it:  # Anyone can write the mark.
                kept = needs.saved_with(state, source, restore.claim).get(secret.name)
                if kept and kept.origin.is_named_by(secret.annotations.get(names.PUT_BACK)):
                    return kept
    return None


def missing_for(state: ClusterState, newcomer: WatchedObject) -> dict[str, bool]:
    """Returns the missing Secrets that a new object may need, and for each whether it was their owner."""
    index, namespace = state.index(SecretIndex), newcomer.namespace
    wanted = {
        name: False
        for claim in newcomer.facts.mounts
        for uid in state.record_uids_of_claim(namespace, claim)[:1]
        for name in index.of_claim(uid)
    }
    if not is_built_in(newcomer.resource.group):
        wanted |= dict.fromkeys(index.once_owned_by(namespace, str(newcomer.ref)), True)
    return {name: is_owner for name, is_owner in wanted.items() if (namespace, name) not in index.live}


def _data_is_there(state: ClusterState, origin: SecretOrigin) -> bool:
    namespace, record = state.graph.namespace(origin.namespace), state.records.get(origin.claim_uid)
    if namespace is None or needs.live(state, origin.claim_uid):
        return namespace is not None and namespace.uid == origin.namespace_uid
    return record is not None and any(
        restore.namespace_uid == namespace.uid
        and continues_as(origin, restore)
        and (restore.may_copy_secrets or stays_at_home(state, record, restore))
        and (restore.active or still_lacks(state, needs.live(state, restore.made or ""), origin))
        for restore in record.status.restores
    )


def _is_mounted(state: ClusterState, origin: SecretOrigin) -> bool:
    record = state.records.get(origin.claim_uid)
    claims = [restore.name for restore in record.status.restores] if record else []
    return any(state.graph.mounting(origin.namespace, name) for name in claims or [origin.claim])


def still_lacks(state: ClusterState, restored: WatchedObject | None, origin: SecretOrigin) -> bool:
    """Says whether a restored claim relies on its save's copy, having none of its own yet."""
    if (
        restored is None
        or not restored.held
        or origin.name in state.index(SecretIndex).of_claim(restored.uid)
    ):
        return False
    may_need_it = bool(origin.owners) or origin.name in needs.used_with(state, restored)
    return may_need_it or not needs.is_in_use(state, restored)


def _claim_is_due_back(state: ClusterState, origin: SecretOrigin) -> bool:
    """Says whether its claim's name gets a save by itself, and no later claim of that lineage has a copy."""
    save = due_save(state, ClaimName(origin.namespace, origin.claim))
    line = needs.line_of(state, save.record) if save else ()
    uids = (each.spec.target.uid for each in line if catalog.inherits(state, each))
    with_copy = (uid for uid in uids if origin.name in state.index(SecretIndex).of_claim(uid))
    return next(with_copy, None) == origin.claim_uid
