"""Passes when enough distinct people, none of them the requester, have approved."""

from deletionguard.api.gates import ApprovalGate
from deletionguard.cache.access import ReadOnlyCluster
from deletionguard.cache.messages import some
from deletionguard.cache.outcomes import Outcome, passed, waiting
from deletionguard.deletions.gates.base import DecidingGate, GateContext, GuardGate
from deletionguard.guards.guard_status import GuardProblem


class ApprovalKind(DecidingGate[ApprovalGate]):
    async def find_problem(
        self, cluster: ReadOnlyCluster, gate: GuardGate[ApprovalGate]
    ) -> GuardProblem | None:
        settings = gate.settings
        if settings.users and not settings.groups and len(set(settings.users)) < settings.count:
            return GuardProblem(
                "TooFewApprovers", f"it needs {settings.count} approvals but names fewer users"
            )
        return None

    async def evaluate(self, context: GateContext, gate: GuardGate[ApprovalGate]) -> Outcome:
        settings, record = gate.settings, context.record
        approvers = {
            vote.by.username for vote in record.status.approvals if settings.counts_approval_of(vote.by)
        }
        approvers.discard(record.spec.request.by.username)
        if len(approvers) >= settings.count:
            return passed("Approved", f"approved by {some(sorted(approvers))}")
        message = f"it has {len(approvers)} of {settings.count} approvals"
        if who := [*(settings.users or ()), *(f"group {group}" for group in settings.groups or ())]:
            message += f" (from {some(who)})"
        return waiting("AwaitingApproval", message)
