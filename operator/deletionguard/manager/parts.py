"""Lists what the capabilities add to the packages below them, which know none of them by name."""

from functools import partial

from deletionguard.brake import controller as brake_controller
from deletionguard.brake import counting
from deletionguard.brake.gate import BrakeKind
from deletionguard.cache.record_update import RecordUpdate
from deletionguard.crossplane import retention as crossplane_retention
from deletionguard.crossplane import saving as crossplane_saving
from deletionguard.databases import advice as databases_advice
from deletionguard.databases import members, newer_database, operators
from deletionguard.deletions.gates import registry
from deletionguard.deletions.saving import SavingParts
from deletionguard.guards import openshift
from deletionguard.guards.controller import GuardParts
from deletionguard.restores import departure, lineage, newcomers
from deletionguard.restores.due_names import DueNames
from deletionguard.restores.parts import RestoreParts
from deletionguard.saves import bin_controller
from deletionguard.secrets import needs, saved_secrets

GATES = registry.Gates(
    {**registry.DECIDING, "brake": BrakeKind()},
    confirm=counting.confirm,
    forecast=partial(departure.forecast, members.is_left_behind),
)
GUARD_PARTS = GuardParts(
    check_gate=GATES.find_problem,
    warnings=(databases_advice.guard_warnings, needs.pin_warnings, openshift.guard_warnings),
    after_store=(brake_controller.remove_if_unused, bin_controller.purge_overflow),
    reports=(brake_controller.report, bin_controller.report),
)
RESTORE_PARTS = RestoreParts(
    is_filled_by_owner=members.is_filled_by_owner,
    has_known_controller=members.has_known_controller,
    why_not_filled=members.why_not_filled,
    why_unused=newer_database.why_unused,
    may_copy_secrets=saved_secrets.may_copy,
    advice_if_empty=databases_advice.if_empty,
    before_restore=(saved_secrets.put_back,),
    labels_for_copy=operators.labels_for_copy,
    advice_afterwards=databases_advice.after_restore,
)


async def _dismiss_if_replaced(update: RecordUpdate) -> None:
    members.dismiss_if_replaced(update.cluster.state, update.record, update.now)


UPKEEP = (
    _dismiss_if_replaced,
    lineage.keep_current,
    saved_secrets.erase_if_due,
    crossplane_retention.keep_or_erase,
)


def saving_parts(due_names: DueNames) -> SavingParts:
    return SavingParts(
        gates=GATES,
        note_departure=partial(departure.note, members.is_left_behind),
        bring_back_if_wanted=newcomers.bring_back,
        last_steps=(
            ("Secrets", saved_secrets.save),
            ("name", due_names.await_registration),
            ("external resource", crossplane_saving.retain),
            ("Helm release", newcomers.note_demand_for_workload),
        ),
    )
