"""The life of a request: opened by a DELETE, passed, and expired if nobody finishes it."""

from collections.abc import Sequence
from datetime import datetime, timedelta

from deletionguard.api import duration, names
from deletionguard.api.base import Person
from deletionguard.api.record import Attempt, Record, RecordSpec, RecordStatus
from deletionguard.api.resources import CLAIM, POD, REPLICA_SET, VOLUME
from deletionguard.decide.node import Node
from deletionguard.decide.world import Hold, World

LAPSE = timedelta(days=7)
UNKNOWN = Person(username="(unknown)")
# Controllers repeat a refused DELETE without end, and each repeat must not cost a write.
_REPEAT = timedelta(hours=1)
_UNDER_WAY = ("Pending", "Passed", "Saving", "Deleted")


def opened(world: World, node: Node, attempt: Attempt) -> Record:
    home = world.graph.namespace(node.home)
    spec = RecordSpec(
        target=node.ref, namespace_uid=home.uid if home else None, request=attempt, last_attempt=attempt
    )
    record = Record(name=names.record_name(node.resource.kind, node.name, node.uid), spec=spec)
    _note_request(record, attempt)
    return record


def ask(record: Record, attempt: Attempt) -> None:
    """Counts a DELETE. After an expiry it starts from nothing: no approval or pass carries over."""
    last = record.spec.last_attempt
    if record.status.phase in ("Expired", "Warned"):
        reopen(record, attempt)
    elif attempt.at > last.at and (
        attempt.at - last.at > _REPEAT
        or (attempt.by, attempt.propagation, attempt.through) != (last.by, last.propagation, last.through)
    ):
        record.spec.last_attempt = attempt


def reopen(record: Record, attempt: Attempt) -> None:
    record.spec.request = record.spec.last_attempt = attempt
    record.status = RecordStatus(attempt=record.status.attempt + 1, log=record.status.log)
    _note_request(record, attempt)


def _note_request(record: Record, attempt: Attempt) -> None:
    through = f", by deleting {attempt.through}" if attempt.through else ""
    record.note(attempt.at, "DeletionRequested", f"{attempt.by.username} asked for the deletion{through}")


def lapses_at(record: Record, holds: Sequence[Hold]) -> datetime:
    delays = [
        record.spec.request.at + duration.parse(gate.delay.duration)
        for hold in holds
        for gate in (hold.spec.gates if hold.spec else ())
        if gate.delay
    ]
    return max([record.spec.last_attempt.at, *delays]) + LAPSE


def age(world: World, record: Record, holds: Sequence[Hold], at: datetime, *, direct: bool = False) -> None:
    """Closes a request whose time is up. `direct`: a DELETE of the object itself is being judged."""
    status, through = record.status, record.spec.last_attempt.through
    if status.phase not in ("Pending", "Passed", "Cancelled"):
        return None
    outer = world.records.get(through.uid) if through else None
    if outer and status.phase != "Cancelled":
        if record.spec.request.through == through and _is_off(outer, record.spec.request.at):
            return close(record, at, f"The deletion of {through}, which asked for this one, is off.")
        if outer.status.phase in _UNDER_WAY and not direct:
            return None  # Otherwise the first pass inside a container could expire before the last one came.
    if status.phase == "Passed" and status.pass_expires_at and at >= status.pass_expires_at:
        close(record, at, "The pass expired before a DELETE used it. A new DELETE starts the gates again.")
    elif status.phase != "Passed" and at >= lapses_at(record, holds):
        close(record, at, "Nobody repeated the DELETE, so the request lapsed.")
    return None


def _is_off(outer: Record, asked: datetime) -> bool:
    """Whether the container's request that was open at that time has ended."""
    if outer.spec.request.at > asked:
        return True
    return outer.status.phase not in _UNDER_WAY and outer.spec.last_attempt.at >= asked


def close(record: Record, at: datetime, message: str) -> None:
    record.status.phase, record.status.message = "Expired", message
    record.note(at, "RequestExpired", message)


def going_with(world: World, node: Node) -> tuple[datetime, Attempt | None] | None:
    """If a container of this object is Terminating or has gone: since when, and at whose request."""
    for container in world.graph.containers(node):
        if container.deleting:
            return container.deleting, _inner_attempt(world.records.get(container.uid))
    for owner in node.owners if node.is_a(CLAIM) else ():
        record = world.records.get(owner.uid)
        if record and record.status.released_at and record.spec.target.namespace in (node.namespace, None):
            return record.status.released_at, _inner_attempt(record)
    return None


def inner_attempt(outer: Record) -> Attempt:
    """A container's DELETE, as it counts for the objects inside."""
    last = outer.spec.last_attempt
    return Attempt(by=last.by, at=last.at, through=outer.spec.target)


def _inner_attempt(outer: Record | None) -> Attempt | None:
    return inner_attempt(outer) if outer and outer.status.phase in _UNDER_WAY else None


def note_workloads(world: World, record: Record, node: Node, holds: Sequence[Hold]) -> None:
    """Lets `restore statefulset/x` find the claim after both have gone."""
    if not node.is_a(CLAIM):
        return
    known = {each.uid: each for each in record.spec.workloads}
    for workload in world.graph.workloads_of(node):
        if not any(workload.is_a(kind) for kind in (POD, REPLICA_SET, VOLUME)):
            known.setdefault(workload.uid, workload.ref)
    for hold in holds:
        terms = world.terms.get(hold.key)
        for seen in terms.claims.get(node.uid, ()) if terms else ():
            known.setdefault(seen.uid, node.ref.model_copy(update=seen.model_dump(exclude={"labels"})))
    for owner in node.owners:
        known.setdefault(owner.uid, node.ref.model_copy(update=owner._asdict()))
    record.spec.workloads = list(known.values())[:20]
