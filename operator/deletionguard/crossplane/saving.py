"""Takes the last step of a save: it enters a managed resource's external resource in the record.

The managed resource has been paused since before it was Terminating. Once this step is done, the provider's
finalizer is removed together with ours, so the provider never acts on the deletion.
"""

from collections.abc import Sequence

from deletionguard.api import crossplane, names
from deletionguard.api.record import ExternalOrigin, SavedExternal
from deletionguard.api.resources import SECRET
from deletionguard.cache import lifecycle
from deletionguard.cache.composition import Managed
from deletionguard.cache.outcomes import Outcome, waiting
from deletionguard.cache.record_update import RecordUpdate
from deletionguard.cache.times import after
from deletionguard.cache.watched import WatchedObject
from deletionguard.crossplane import connection, decisions, marks, origins
from deletionguard.crossplane.due_families import DueFamilies, Listed
from deletionguard.guards.coverage import Hold


async def retain(update: RecordUpdate, obj: WatchedObject, holds: Sequence[Hold]) -> Outcome | None:
    """Returns what holds the object up, if anything does."""
    status, managed = update.record.status, obj.managed
    if not obj.facts.crossplane or not update.cluster.settings.crossplane:
        return None
    has_passed = any(gate.type == "retainExternal" and gate.state == "Passed" for gate in status.gates)
    if managed is None:
        return _await_rule(update, obj) if has_passed else None
    if not (status.external or (has_passed and _has_external_resource(obj, managed))):
        if managed.paused_for == crossplane.DELETION:  # It is to be deleted after all.
            await marks.annotate(update.client, obj, marks.RUNNING)
        return None
    if not managed.is_paused:  # Its DELETE got past the webhook.
        await marks.annotate(update.client, obj, marks.PAUSED_FOR_DELETION)
    if status.external is None:
        status.external = await _new_save(update, obj, managed, holds)
        await update.save()
    if wait := _await_rule(update, obj):
        return wait
    if status.external.state == "Moving":
        lifecycle.move_volume(status.external, lifecycle.RETAIN_VOLUME)
        update.note("ExternalRetained", f"The external resource {managed.id.name} is retained")
    return None


def _has_external_resource(obj: WatchedObject, managed: Managed) -> bool:
    """A provider adds its finalizer before it creates anything."""
    is_taken_up = crossplane.PROVIDER_FINALIZER in obj.finalizers or crossplane.ADOPTED_LABEL in obj.labels
    return is_taken_up and bool(managed.id.name) and not decisions.awaits_adoption(obj)


async def _new_save(
    update: RecordUpdate, obj: WatchedObject, managed: Managed, holds: Sequence[Hold]
) -> SavedExternal:
    client, copy = update.client, None
    if managed.secret:
        secret = await client.get(SECRET, *managed.secret)
        copy = await client.get(SECRET, names.VAULT, connection.copy_name(obj.uid))
        copy = await connection.store_copy(client, obj, secret, copy)
    origin = origins.known_origin(update.cluster.state.graph, obj)
    _file_under(update, obj, origin)
    specs = [hold.spec for hold in holds if hold.spec and any(g.retain_external for g in hold.spec.gates)]
    stays_away = bool(specs) and all(spec.restore_on_recreate is False for spec in specs)
    return SavedExternal(
        name=managed.id.name,
        resource=obj.resource.plural,
        state="Moving",
        origin=origin,
        provider_config=managed.id.provider_config,
        place=dict(managed.id.place),
        deletes=managed.deletes,
        secret=connection.copy_name(obj.uid) if copy else None,
        not_due_back="its guard has restoreOnRecreate: false" if stays_away else None,
    )


def _file_under(update: RecordUpdate, obj: WatchedObject, origin: ExternalOrigin) -> None:
    """Lets the record be found by its claim and that claim's namespace, both of which may have gone."""
    spec, state = update.record.spec, update.cluster.state
    if not obj.namespace:
        spec.target.claim_namespace = origin.root.namespace
    if spec.target.home == origin.root.namespace and spec.namespace_uid != origin.namespace_uid:
        of_root = state.records.get(origin.root.uid)
        spec.namespace_uid = origin.namespace_uid
        spec.namespace_labels = of_root.spec.namespace_labels if of_root else None
    owners = [obj.ref.model_copy(update=owner._asdict()) for owner in obj.owners]
    spec.workloads = list({ref.uid: ref for ref in (*owners, origin.root) if ref.uid != obj.uid}.values())


def _await_rule(update: RecordUpdate, obj: WatchedObject) -> Outcome | None:
    """Holds the object until what replaces it can no longer be created unseen."""
    state = update.cluster.state
    family = {each.uid for each in (obj, *state.graph.composed(obj))}  # `obj` may be an earlier version.
    leaving = [(each, identity) for each, identity in decisions.departing(state) if each.uid in family]
    kinds: list[Listed] = [each.resource for each, _ in leaving]
    needed = kinds + [identity.family for _, identity in leaving]
    if state.index(DueFamilies).are_in_force(needed, update.now):
        return None
    return waiting("Registering", "the webhook does not know its name yet", after(update.now, 0.2))
