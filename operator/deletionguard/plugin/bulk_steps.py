"""Which of the saves that `bulk` has chosen are restored, given what is in the namespace now."""

from dataclasses import replace

from deletionguard.api import names
from deletionguard.api.record import Record
from deletionguard.api.resources import RECORD
from deletionguard.cache.objects import ApiObject
from deletionguard.kube.client import Client
from deletionguard.plugin import bulk, objects, saves
from deletionguard.plugin.bulk import Skipped
from deletionguard.plugin.errors import Code, Problem
from deletionguard.plugin.records import Records
from deletionguard.plugin.restore_request import RestoreRequest, RestoreStep
from deletionguard.plugin.restore_steps import nothing_saved, step_for
from deletionguard.saves.catalog import Save


async def steps_for(
    records: Records, request: RestoreRequest, known: list[Record]
) -> tuple[list[RestoreStep], list[Skipped]]:
    answers = bulk.choose(known, request.since)
    if not answers:
        raise await nothing_saved(records, request)
    if request.name and len(answers) > 1:
        raise Problem(f"--as names one claim, but {request.target} has several", Code.USAGE)
    raw = await objects.if_allowed(request.target.get(records.client))
    namespace = ApiObject(raw or {})
    steps, skipped = [], []
    for answer in answers:
        step = await _bulk_step(records, request, answer, namespace) if isinstance(answer, Save) else answer
        if isinstance(step, Skipped):
            skipped.append(step)
        else:
            steps.append(step)
    return steps, skipped


async def _bulk_step(
    records: Records, request: RestoreRequest, save: Save, namespace: ApiObject
) -> RestoreStep | Skipped:
    crosses = _crosses_into_new_namespace(request, save, namespace)
    if crosses and not await _is_inherited(records.client, save):
        why = f"namespace {save.namespace} has been created again since, and may be another team's"
        return Skipped(save, why, "--trust-namespace-name")
    step = await step_for(records, request, save)
    if step.newer and not request.replace:
        return Skipped(save, "a live claim has its name", "--replace")
    lineage_of_save = save.record.status.lineage
    if request.in_place(save) and lineage_of_save and (successor := lineage_of_save.continued_by):
        live = await objects.if_allowed(saves.target_of(save).get(records.client))
        if live is None or objects.uid_of(live) != successor.uid:
            return Skipped(save, "it has come back once, and that claim was deleted without a save")
    return replace(step, only_if_inherited=crosses)


def _crosses_into_new_namespace(request: RestoreRequest, save: Save, namespace: ApiObject) -> bool:
    if request.trust_namespace_name or not namespace or request.destination != save.namespace:
        return False
    return save.record.spec.namespace_uid not in (namespace.uid, namespace.annotations.get(names.STANDS_FOR))


async def _is_inherited(client: Client, save: Save) -> bool:
    """The operator puts a copy into a namespace that inherits the save, and removes it a little late."""
    return bool(await objects.if_allowed(client.get(RECORD, save.namespace, save.record.name)))
