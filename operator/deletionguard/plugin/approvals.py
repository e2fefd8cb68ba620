"""Which waiting deletions the person at the prompt could approve."""

from deletionguard.api import names
from deletionguard.api.guard import GuardSpec
from deletionguard.api.record import Record
from deletionguard.api.resources import ACTION, Obj
from deletionguard.cache import messages
from deletionguard.cache.stored_spec import GuardKey
from deletionguard.kube.client import Client
from deletionguard.plugin.actions import whoami


async def waiting_for_me(client: Client, records: list[Record], guards: list[Obj]) -> list[Record]:
    """A gate of a guard that we cannot read is taken to count us."""
    waiting = [record for record in records if record.is_open and messages.awaits_approval(record)]
    if not waiting:
        return []
    me = await whoami(client)
    homes = {record.spec.target.home for record in waiting}
    allowed = {home for home in homes if await client.can("approve", ACTION, home or names.VAULT)}
    specs = {
        GuardKey(guard["metadata"].get("namespace", ""), guard["metadata"]["name"]): GuardSpec(
            **guard["spec"]
        )
        for guard in guards
    }

    def counts_me(record: Record) -> bool:
        for result in messages.blockers(record):
            spec = specs.get(GuardKey.of_label(result.guard, record.spec.target.namespace))
            gates = (gate for gate in spec.gates if gate.name == result.name) if spec else None
            if result.type == "approval" and (
                gates is None or any(gate.settings.counts_approval_of(me) for gate in gates)
            ):
                return True
        return False

    def has_had_my_say(record: Record) -> bool:
        people = (record.spec.request.by, *(vote.by for vote in record.status.approvals))
        return any(person.username == me.username for person in people)

    return [
        record
        for record in waiting
        if record.spec.target.home in allowed and counts_me(record) and not has_had_my_say(record)
    ]
