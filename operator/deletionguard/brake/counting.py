"""Counts an admitted deletion on its guards' brakes, or turns on a brake that it would overrun."""

from collections.abc import Sequence

from deletionguard.brake import ledgers
from deletionguard.brake.gate import UnconfirmedCount, answer_for
from deletionguard.brake.ledger import BrakeAnswer, BrakeLedger, CountedDeletion
from deletionguard.cache.access import ClusterAccess
from deletionguard.cache.store import TRIES
from deletionguard.cache.stored_spec import GuardKey
from deletionguard.cache.watched import WatchedObject
from deletionguard.deletions.assess import not_confirmed
from deletionguard.deletions.gates.base import Unconfirmed


async def confirm(
    cluster: ClusterAccess, obj: WatchedObject, by: str, outcomes: Sequence[Unconfirmed], may_go: bool
) -> bool:
    """Says whether the answers stand. If not, nothing is counted, and the gates must be asked again.

    `outcomes` has the answers for `obj`, which `by` is deleting, and for the objects in it.
    """
    asked = [outcome for outcome in outcomes if isinstance(outcome, UnconfirmedCount)]
    return not asked or await _count(cluster, obj, by, asked, may_go)


async def _count(
    cluster: ClusterAccess, obj: WatchedObject, by: str, asked: Sequence[UnconfirmedCount], may_go: bool
) -> bool:
    by_gate = {(outcome.gate.key, outcome.gate.gate.name): outcome for outcome in asked}
    specs = {outcome.gate.key: outcome.gate.spec for outcome in asked}
    counted: set[GuardKey] = set()
    async with cluster.brake_turn:
        deletion = _as_counted(cluster, obj)
        for _ in range(TRIES):
            counts = {key: await ledgers.read(cluster, key) for key in sorted(specs.keys() - counted)}
            unchecked = [outcome for outcome in by_gate.values() if outcome.gate.key in counts]
            if not await _answers_stand(cluster, counts, unchecked, by):
                for key in counted:
                    await ledgers.change(cluster, key, lambda ledger: ledger.without_deletion(deletion.uid))
                return False
            if not may_go:
                return True
            deletion.at = cluster.clock()
            for key, ledger in counts.items():
                if await ledgers.write(cluster, ledger.with_deletion(deletion, specs[key])):
                    counted.add(key)
            if counted == specs.keys():
                return True
    raise not_confirmed()


async def _answers_stand(
    cluster: ClusterAccess, counts: dict[GuardKey, BrakeLedger], asked: Sequence[UnconfirmedCount], by: str
) -> bool:
    now = cluster.clock()
    for outcome in asked:
        ledger, settings = counts[outcome.gate.key], outcome.gate.settings
        answer = answer_for(cluster.state, ledger, settings, outcome.obj, now)
        if answer is BrakeAnswer.FULL:
            await ledgers.write(cluster, ledger.tripped(settings, by, now))
            return False
        if answer is not outcome.answer:
            return False
    return True


def _as_counted(cluster: ClusterAccess, obj: WatchedObject) -> CountedDeletion:
    """Returns what to count. If a parent's DELETE got past the webhook, its first object counts for it."""
    graph = cluster.state.graph
    going = [parent for parent in graph.parents(obj) if parent.deleted_at]
    first = min(going, key=lambda parent: (parent.deleted_at, parent.uid), default=obj)
    has_contents = any(inner.held for inner in graph.contents(first))
    return CountedDeletion(uid=first.uid, at=cluster.clock(), is_parent=has_contents)
