"""Approve, Cancel, Retry and Override: what each does to an open deletion."""

from dataclasses import dataclass
from datetime import datetime, timedelta

from deletionguard.api import names
from deletionguard.api.action import ActionSpec
from deletionguard.api.base import Person
from deletionguard.api.record import Act, Attempt, Record
from deletionguard.api.resources import ACTION, NAMESPACE, VOLUME, group_of
from deletionguard.cluster.access import Cluster
from deletionguard.controller.deletions import ask_inside
from deletionguard.decide import messages, request
from deletionguard.decide.node import Node
from deletionguard.gates.approval import qualifies
from deletionguard.gates.assess import assess
from deletionguard.gates.base import Run


class Refused(Exception):
    """The action cannot be carried out. The message says why."""


@dataclass(frozen=True)
class Order:
    """An action, and where and when it was made."""

    uid: str
    namespace: str
    created: datetime  # The end of the second in which it was.
    spec: ActionSpec
    author: Person
    now: datetime

    @property
    def act(self) -> Act:
        return Act(by=self.author, at=self.now, reason=self.spec.reason)

    @property
    def home(self) -> str:
        """The namespace that the target is or was in. Only the vault reaches beyond its own."""
        target = self.spec.target
        if self.namespace != names.VAULT:
            return self.namespace
        return target.name if self.is_namespace else target.namespace or ""

    @property
    def is_namespace(self) -> bool:
        return (group_of(self.spec.target.api_version), self.spec.target.kind) == NAMESPACE.group_kind

    def is_in(self, record: Record) -> bool:
        return any(each.action == self.uid for each in record.status.log)

    def note(self, record: Record, reason: str, did: str) -> None:
        why = f": {messages.one_line(self.spec.reason)}" if self.spec.reason else ""
        record.note(self.now, reason, f"{self.author.username} {did}{why}", self.uid)


def find_node(cluster: Cluster, order: Order) -> Node:
    target = order.spec.target
    kind = group_of(target.api_version), target.kind
    node = cluster.world.graph.get(kind, "" if order.is_namespace else order.home, target.name)
    if not node or node.home != order.home or target.uid not in (None, node.uid):
        where = f"namespace {order.home}" if order.home else "the cluster"
        raise Refused(
            f"{where} has no guarded {target.kind}/{target.name}" + (" of that UID" if target.uid else "")
        )
    return node


def without_object(cluster: Cluster, order: Order) -> list[Record]:
    """The records of an action's target whose object has gone, or has not yet come by the watch."""
    world, target = cluster.world, order.spec.target
    return [
        each
        for uid, each in world.records.items()
        if (each.spec.target.home, each.spec.target.kind, each.spec.target.name)
        == (order.home, target.kind, target.name)
        and uid not in world.graph.by_uid
    ]


async def _open_record(cluster: Cluster, order: Order, node: Node) -> Record:
    await cluster.records.refresh(names.record_name(node.resource.kind, node.name, node.uid))
    record = cluster.records.draft(node.uid)
    if record and order.is_in(record):
        return record
    if not record or not (record.is_open or record.status.phase == "Cancelled"):
        raise Refused(
            f"no deletion of {node.ref} is open. To ask for one: {messages.command('delete', node.ref)}"
        )
    if record.spec.request.at > order.created and not record.spec.request.through:
        raise Refused(f"the deletion of {node.ref} was asked for after this action was made")
    return record


async def _inside(cluster: Cluster, order: Order, node: Node, record: Record) -> list[tuple[Node, Record]]:
    """The open requests of the guarded objects in a container."""
    if node.deleting:
        nodes = [each for each in cluster.world.graph.contents(node) if each.held]
    else:
        run = Run(cluster, record.model_copy(deep=True), order.now, node=node)
        _, drafts = await assess(run)
        await ask_inside(run, drafts)
        nodes = [cluster.world.graph.by_uid[each.spec.target.uid] for each in drafts]
    found = ((each, cluster.records.draft(each.uid)) for each in nodes)
    return [(each, draft) for each, draft in found if draft and (draft.is_open or draft.status.cancelled)]


async def approve(cluster: Cluster, order: Order) -> tuple[list[Record], str]:
    node = find_node(cluster, order)
    record = await _open_record(cluster, order, node)
    name = order.author.username
    if record.status.cancelled:
        raise Refused(record.status.message)
    if name == record.spec.request.by.username:
        raise Refused(f"{name} asked for this deletion, so someone else must approve it")
    cases = [*await _inside(cluster, order, node, record), (node, record)]
    voted = [draft for each, draft in cases if _may_vote(cluster, order, each, draft)]
    if not voted and not order.is_in(record):
        raise Refused(f"no approval gate on {node.ref} counts {name}")
    for draft in voted:
        if not order.is_in(draft):
            others = [each for each in draft.status.approvals if each.by.username != name]
            draft.status.approvals = [*others[-99:], order.act]
            order.note(draft, "Approved", "approved the deletion")
    if record not in voted and not order.is_in(record):
        order.note(record, "Approved", "approved the deletion of what is in it")
    inner = [each for each in voted if each is not record]
    return [*inner, record], f"{name} approved the deletion of {node.ref}"


def _may_vote(cluster: Cluster, order: Order, node: Node, record: Record) -> bool:
    gates = (gate for hold in cluster.world.holds(node, order.now) if hold.spec for gate in hold.spec.gates)
    counted = any(gate.approval and qualifies(gate.approval, order.author) for gate in gates)
    return counted and record.is_open and order.author.username != record.spec.request.by.username


async def cancel(cluster: Cluster, order: Order) -> tuple[list[Record], str]:
    node = find_node(cluster, order)
    record = await _open_record(cluster, order, node)
    if not order.is_in(record):
        if node.deleting:
            undo = messages.command("restore", node.ref)
            raise Refused(f"{node.ref} is Terminating, which cannot be taken back. To keep its data: {undo}")
        status = record.status
        status.phase, status.cancelled, status.override = "Cancelled", order.act, None
        status.gates, status.approvals, status.passed_at, status.pass_expires_at = [], [], None, None
        status.message = messages.summary(record)
        order.note(record, "Cancelled", "cancelled the deletion")
    return [record], f"The deletion of {node.ref} is cancelled"


async def retry(cluster: Cluster, order: Order) -> tuple[list[Record], str]:
    node = find_node(cluster, order)
    record = await _open_record(cluster, order, node)
    if order.is_in(record):
        return [record], f"The gates of {node.ref} run again"
    inner = (
        [] if record.status.cancelled else [draft for _, draft in await _inside(cluster, order, node, record)]
    )
    retried = [each for each in (*inner, record) if _retry(order, each)]
    if not retried:
        raise Refused(f"nothing of {node.ref} has failed or is cancelled. {record.status.message}")
    if not order.is_in(record):
        order.note(record, "Retried", "asked for another attempt at what is in it")
    return [*(each for each in retried if each is not record), record], f"The gates of {node.ref} run again"


def _retry(order: Order, record: Record) -> bool:
    status = record.status
    if order.is_in(record):
        return True
    if status.cancelled:
        # The requester stays: reopening must not let them approve their own request.
        request.reopen(record, record.spec.request.model_copy(update={"at": order.now}))
    elif any(each.state == "Failed" for each in status.gates):
        status.attempt += 1
        status.gates = [each for each in status.gates if each.state != "Failed"]
        for snapshot in (each for each in status.snapshots if each.state == "Taking"):
            snapshot.state = "Erasing"
        status.message = "The failed gates run again."
    else:
        return False
    order.note(record, "Retried", "asked for another attempt")
    return True


async def override(cluster: Cluster, order: Order) -> tuple[list[Record], str]:
    node, world = find_node(cluster, order), cluster.world
    await cluster.records.refresh(names.record_name(node.resource.kind, node.name, node.uid))
    attempt = Attempt(by=order.author, at=order.now - timedelta(microseconds=1))
    record = cluster.records.draft(node.uid) or request.opened(world, node, attempt)
    done = f"The gates of {node.ref} are waived"
    if order.is_in(record):
        return [record], done
    # A live container's override reaches its contents when they are assessed; a volume's never does.
    reached = [node] if node.is_a(VOLUME) else [node, *world.graph.contents(node)]
    holds = [hold for each in reached for hold in world.holds(each, order.now)]
    if not holds and not node.marked:
        raise Refused(f"no guard holds {node.ref}")
    if world.own_contents(node):
        raise Refused(
            f"{node.ref} holds DeletionGuard's own {world.own_contents(node)}, which no override waives"
        )
    if order.namespace != names.VAULT and any(not hold.key.namespace for hold in holds):
        subject = {"user": order.author.username, "groups": order.author.groups}
        if not await cluster.client.can("override", ACTION, subject=subject):
            raise Refused(
                "a ClusterDeletionGuard holds it, and waiving that takes the verb override cluster-wide"
            )
    inner = await _inside(cluster, order, node, record) if node.deleting and not node.is_a(VOLUME) else []
    if record.status.phase in ("Expired", "Warned", "Cancelled"):
        request.reopen(record, attempt)
    for each, draft in [*inner, (node, record)]:
        if not order.is_in(draft):
            draft.status.cancelled = None
            draft.status.override = order.act.model_copy(update={"of_terminating": bool(each.deleting)})
            order.note(draft, "Overridden", "waived the gates")
    finish = "" if node.deleting else f". To finish: {messages.command('delete', node.ref)}"
    return [*(draft for _, draft in inner), record], done + finish
