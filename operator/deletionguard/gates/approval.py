"""Passes when enough distinct people, none of them the requester, have approved."""

from deletionguard.api.base import Person
from deletionguard.api.gates import ApprovalGate
from deletionguard.api.record import GateResult
from deletionguard.cluster.access import Cluster
from deletionguard.decide.guard_status import Problem
from deletionguard.decide.messages import some
from deletionguard.gates.base import GateKind, Run, Step, Verdict


def qualifies(settings: ApprovalGate, person: Person) -> bool:
    if not settings.users and not settings.groups:
        return True
    return person.username in (settings.users or ()) or not set(person.groups).isdisjoint(
        settings.groups or ()
    )


class Approval(GateKind[ApprovalGate]):
    async def problem(self, cluster: Cluster, step: Step[ApprovalGate]) -> Problem | None:
        settings = step.settings
        if settings.users and not settings.groups and len(set(settings.users)) < settings.count:
            return Problem("TooFewApprovers", f"it needs {settings.count} approvals but names fewer users")
        return None

    async def run(self, run: Run, step: Step[ApprovalGate], result: GateResult) -> Verdict:
        settings = step.settings
        people = {each.by.username for each in run.record.status.approvals if qualifies(settings, each.by)}
        people.discard(run.record.spec.request.by.username)
        if len(people) >= settings.count:
            return Verdict("Passed", "Approved", f"approved by {some(sorted(people))}")
        who = some([*(settings.users or ()), *(f"group {each}" for each in settings.groups or ())])
        message = f"it has {len(people)} of {settings.count} approvals" + (who and f" (from {who})")
        return Verdict("Waiting", "AwaitingApproval", message)


KIND = Approval()
