"""What a `restore` would do, and how that is shown. It changes nothing."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime
from itertools import chain

from deletionguard.api import names
from deletionguard.api.base import stamp
from deletionguard.api.record import Record
from deletionguard.api.resources import CLAIM, NAMESPACE, Obj
from deletionguard.cache import gitops
from deletionguard.kube.client import Client
from deletionguard.plugin import bulk_steps, objects, restore_steps, saves, set_aside, words
from deletionguard.plugin.bulk import Skipped
from deletionguard.plugin.errors import Code, Problem
from deletionguard.plugin.objects import Target
from deletionguard.plugin.records import Records, happened_at
from deletionguard.plugin.restore_request import RestoreRequest, RestoreStep
from deletionguard.plugin.terminal import note
from deletionguard.plugin.waiting import Waiter
from deletionguard.saves import checkpoint_catalog
from deletionguard.saves.catalog import Save, saves_in

_RECORD_SECONDS = 10
_SUBDOMAIN = r"[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*"


@dataclass(frozen=True)
class RestorePlan:
    request: RestoreRequest
    steps: list[RestoreStep]
    new_namespace: bool
    skipped: list[Skipped]

    def namespace(self) -> Obj:
        """Returns the namespace to create. Under its old name it gets its old labels and annotations."""
        meta: Obj = {"name": self.request.destination}
        saves_there = (step.save for step in self.steps if step.save.namespace == self.request.destination)
        if last := max(saves_there, key=lambda save: save.at, default=None):
            old = last.record.spec
            meta["labels"] = gitops.without_trackers(old.namespace_labels or {})
            meta["annotations"] = {**(old.namespace_annotations or {}), names.STANDS_FOR: old.namespace_uid}
        return {"metadata": meta}

    def summary_of_skipped(self) -> list[Obj]:
        return [
            {**saves.target_of(each.save).summary(), "uid": each.save.uid, "why": each.why, "flag": each.flag}
            for each in self.skipped
        ]

    def summary(self) -> list[Obj]:
        return [
            {
                **saves.target_of(step.save).summary(),
                "uid": checkpoint_catalog.uid_of(step.save),
                "deletedAt": stamp(step.save.at),
                "into": {"namespace": self.request.destination, "name": self.request.name or step.save.name},
                "secrets": step.save.record.status.secrets or [],
                "bringsSecrets": self.request.brings_secrets(step.save),
                "isBack": step.is_back,
                "setsAside": objects.uid_of(step.newer) if step.newer else None,
                "deletesPods": [pod["metadata"]["name"] for pod in step.pods],
            }
            for step in self.steps
        ]


async def _terminating_claims(client: Client, target: Target) -> dict[str, Obj]:
    claims = await objects.if_allowed(client.list(CLAIM, target.home, metadata_only=True))
    return {objects.uid_of(claim): claim for claim in claims or () if objects.is_terminating(claim)}


async def _held_claims(client: Client, target: Target) -> dict[str, Obj]:
    return {
        uid: claim
        for uid, claim in (await _terminating_claims(client, target)).items()
        if objects.guards_on(claim) and (target.resource != CLAIM or claim["metadata"]["name"] == target.name)
    }


async def _settled_records(
    records: Records, requests: Sequence[RestoreRequest]
) -> dict[str | None, list[Record]]:
    """Returns the records of each request's namespace.

    A claim that was deleted a moment ago is waited for, or an older save would be taken for it.
    """
    held: dict[str, Obj] = {}
    for request in requests:
        held |= await _held_claims(records.client, request.target)
    async for waited in Waiter().until("the record of the deletion"):
        known = await records.ever_in_each(request.target.home for request in requests)
        late = held.keys() - {
            record.spec.target.uid
            for record in chain.from_iterable(known.values())
            if record.status.phase in ("Saving", "Deleted")
        }
        if not late:
            break
        if waited > _RECORD_SECONDS:
            name = held[late.pop()]["metadata"]["name"]
            raise Problem(f"pvc/{name} is held but has no record yet: is the operator running?", Code.WAITING)
    return known


async def _needs_namespace(client: Client, name: str, waiter: Waiter) -> bool:
    async for _ in waiter.until(f"namespace {name} to go", "Use --to-namespace to restore elsewhere"):
        namespace = await objects.if_allowed(client.get(NAMESPACE, None, name))
        if namespace is None or not objects.is_terminating(namespace):
            break
        said = "is Terminating; it can be made again when it has gone"
        why = namespace["metadata"].get("annotations", {}).get(names.WAITING)
        waiter.report(f"namespace/{name}", f"{said}. {' '.join(why.split())}" if why else said)
    return namespace is None and await client.can("get", NAMESPACE)


def _check(request: RestoreRequest) -> None:
    if request.name and not re.fullmatch(_SUBDOMAIN, request.name):
        raise Problem(f"--as {request.name!r} is not a name: use a-z, 0-9, '-' and '.'", Code.USAGE)
    if request.target.home is None:
        raise Problem(
            f"to restore data, name a claim, a workload or a namespace, not {request.target}", Code.USAGE
        )


async def plan_all(records: Records, requests: Sequence[RestoreRequest], waiter: Waiter) -> list[RestorePlan]:
    for request in requests:
        _check(request)
    missing = [await _needs_namespace(records.client, request.destination, waiter) for request in requests]
    known = await _settled_records(records, requests)
    plans = []
    for request, new_namespace in zip(requests, missing, strict=True):
        own = known[request.target.home]
        if request.is_bulk:
            steps, skipped = await bulk_steps.steps_for(records, request, own)
        else:
            steps, skipped = await restore_steps.steps_for(records, request, own), []
        await _check_pods(records, request, steps)
        plans.append(RestorePlan(request, steps, new_namespace and bool(steps), skipped))
    return plans


async def _check_pods(records: Records, request: RestoreRequest, steps: list[RestoreStep]) -> None:
    if pods := [pod for step in steps for pod in step.pods]:
        terminating = await _terminating_claims(records.client, request.new_claim(steps[0].save))
        set_aside.check_nothing_is_lost(pods, terminating.values())


async def everywhere(records: Records, since: datetime) -> list[Target]:
    """Returns each namespace from which a claim has been deleted since then."""
    known = await records.everywhere()
    external = {it.spec.target.home for it in known if it.restorable_external() and happened_at(it) >= since}
    homes = sorted({save.namespace for save in saves_in(known) if save.at >= since} | (external - {""}))
    if not homes:
        raise Problem(f"no claim that was deleted since {stamp(since)} is saved", Code.NOT_FOUND)
    return [Target(NAMESPACE, None, home) for home in homes]


def show(planned: RestorePlan) -> None:
    request = planned.request
    if planned.new_namespace:
        how = "as it was" if "labels" in planned.namespace()["metadata"] else "with no labels"
        note(f"Namespace {request.destination} does not exist, and will be created {how}.")
    for save, why, flag in planned.skipped:
        claim = saves.target_of(save)
        way = f"add {flag}" if flag else claim.command("restore", "--uid", save.uid)
        anyway = f". To restore it all the same: {way}" if flag or save.has_data else ""
        note(f"Skipping {claim} in {save.namespace}, because {why}{anyway}")
    for step in planned.steps:
        _show_step(request, step)


def _show_step(request: RestoreRequest, step: RestoreStep) -> None:
    save = step.save
    if step.is_back:
        note(f"{saves.target_of(save)} in {save.namespace} is back already, and stays as it is")
        return
    in_place = "from the checkpoint taken" if save.record.is_checkpoint else "snapshotted with its workload"
    how = "deleted" if save.final else in_place
    note(f"Restoring {saves.target_of(save)} in {save.namespace}, {how} {words.ago(save.at)}")
    if not request.in_place(save):
        kind = "VolumeSnapshot" if request.as_snapshot else "claim"
        note(f"  - as the {kind} {request.name or save.name} in {request.destination}")
    if save.volume and not save.snapshot and not request.in_place(save):
        note(
            "  - there is no snapshot, so the new claim gets the only copy. "
            "If you delete that claim, the volume is saved again"
        )
    _show_secrets(request, save)
    if step.refusal:
        note(f"  - this will be refused: {step.refusal}")
    if step.newer:
        note(f"  - save and delete the present {request.new_claim(save)}, which has its name")
    for pod in step.pods:
        note(f"  - {set_aside.describe_pod(pod)}")


def _show_secrets(request: RestoreRequest, save: Save) -> None:
    if (secrets := ", ".join(save.record.status.secrets or ())) and request.brings_secrets(save):
        note(f"  - put Secret {secrets} into {request.destination}, unless an application there has its own")
    elif secrets and not request.as_snapshot:
        note(f"  - leave Secret {secrets} behind. To copy that too, add --with-secrets")
    elif not save.final and request.brings_secrets(save):
        note("  - give the Secrets that are kept with it their values of that time, unless others read them")
