"""Reconciles a DeletionAction. Its UID goes into each record that it changes, so it is carried out once."""

from collections.abc import Awaitable, Callable
from datetime import datetime, timedelta

from deletionguard.api import names
from deletionguard.api.action import ActionSpec, ActionStatus
from deletionguard.api.record import Record
from deletionguard.api.resources import ACTION, POLICY_BINDING, Obj
from deletionguard.cluster.access import Cluster, clock
from deletionguard.cluster.metrics import Metrics
from deletionguard.controller import acts, undo
from deletionguard.controller.acts import Order, Refused
from deletionguard.controller.copies import Copies
from deletionguard.decide.graph import Index
from deletionguard.kube.informer import Key

_VALID_FOR = timedelta(hours=1)
_KEPT_FOR = timedelta(days=30)
_ACTS: dict[str, Callable[[Cluster, Order], Awaitable[tuple[list[Record], str]]]] = {
    "Approve": acts.approve,
    "Cancel": acts.cancel,
    "Retry": acts.retry,
    "Override": acts.override,
    "Restore": undo.restore,
    "Purge": undo.purge,
}


class Actions:
    def __init__(self, cluster: Cluster, copies: Copies, metrics: Metrics) -> None:
        self._cluster, self._copies, self._metrics = cluster, copies, metrics
        self.following: Index[str, Key] = Index()  # Running actions, by their records' names.

    async def reconcile(self, key: Key) -> float | None:
        client, now = self._cluster.client, clock()
        action = await client.get(ACTION, *key)
        if action is None:
            return None
        before = (
            ActionStatus.model_validate(action["status"]) if action.get("status", {}).get("phase") else None
        )
        if before and before.finished_at:
            if now < before.finished_at + _KEPT_FOR:
                return (before.finished_at + _KEPT_FOR - now).total_seconds()
            await client.delete(ACTION, *key, uid=action["metadata"]["uid"])
            return None
        try:
            status = await self._carry_out(key, action, before, now)
        except Refused as refusal:
            status = ActionStatus(phase="Failed", message=f"Not carried out: {refusal}")
        if status.phase != "Running":
            status.finished_at = now
        if status != before:
            await client.change(ACTION, action, {"status": status.dump()}, sub="status")
        if status.phase == "Succeeded" and action["spec"]["type"] == "Override":
            self._metrics.overrides.labels(key[0]).inc()
        if status.phase == "Running":
            return 5.0 if status.records else 1.0  # A change to one of its records wakes it sooner.
        return _KEPT_FOR.total_seconds()

    async def _carry_out(
        self, key: Key, action: Obj, before: ActionStatus | None, now: datetime
    ) -> ActionStatus:
        cluster = self._cluster
        order = await self._order(action, now, started=bool(before and before.records))
        unseen = [] if order.spec.type in ("Restore", "Purge") else acts.without_object(cluster, order)
        if before and order.spec.type == "Restore":
            known = cluster.world.records_by_name
            records, message = [known[name] for name in before.records if name in known], ""
        elif records := [each for each in unseen if order.is_in(each)]:
            message = f"It was carried out, and {records[0].spec.target} has gone since"
        elif awaited := [each.spec.target for each in unseen if each.is_open]:
            return ActionStatus(phase="Running", message=f"Waiting for the operator's watch of {awaited[0]}")
        else:
            records, message = await _ACTS[order.spec.type](cluster, order)
            for record in records:
                await cluster.records.save(record)
        progress: undo.Progress = "Succeeded", message
        if not message:
            restoring = order.spec.type == "Restore"
            progress = (
                undo.restore_progress(order, records)
                if restoring
                else undo.purge_progress(cluster, order, records)
            )
        for record in records:
            self.following.set(record.name, key, progress[0] == "Running")
            if progress[0] != "Running":
                await self._copies.reconcile(record.name)  # Whoever waits for the action reads the copy next.
        return ActionStatus(
            phase=progress[0], message=progress[1], records=[each.name for each in records[:100]]
        )

    async def _order(self, action: Obj, now: datetime, *, started: bool) -> Order:
        meta, spec = action["metadata"], ActionSpec.model_validate(action["spec"])
        created = datetime.fromisoformat(meta["creationTimestamp"])
        if spec.author is None:
            raise Refused("it has no author")
        if not started:
            policy = await self._cluster.client.get(POLICY_BINDING, None, names.ACTION_POLICY)
            if not policy or datetime.fromisoformat(policy["metadata"]["creationTimestamp"]) > created:
                raise Refused("it was made while no admission policy checked its author")
            if now - created > _VALID_FOR:
                raise Refused("it was made more than an hour ago; make it again if it is still meant")
        return Order(meta["uid"], meta["namespace"], created + timedelta(seconds=2), spec, spec.author, now)
