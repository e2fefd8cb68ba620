"""`status`: what is guarded in a namespace or a cluster, and which deletions are waiting."""

import asyncio
from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

from deletionguard.api import names
from deletionguard.api.base import Selection
from deletionguard.api.guard import GuardSpec
from deletionguard.api.people import is_same
from deletionguard.api.record import Record
from deletionguard.api.resources import (
    ACTION,
    CLAIM,
    CLUSTER_GUARD,
    DEPLOYMENT,
    GUARD,
    NAMESPACE,
    STATEFUL_SET,
    Obj,
    Resource,
)
from deletionguard.cache import messages
from deletionguard.cache.messages import command_line
from deletionguard.cache.stored_spec import GuardKey
from deletionguard.kube.client import ApiError, Client
from deletionguard.kube.informer import key_of
from deletionguard.plugin import objects, operator_health, sizes, waits, words
from deletionguard.plugin.objects import Target
from deletionguard.plugin.operator_health import OperatorHealth
from deletionguard.plugin.records import Records
from deletionguard.plugin.terminal import say, table, warn

_ROWS = 50
_AT_ONCE = 16


def _guard_summary(guard: Obj, health: OperatorHealth) -> Obj:
    """A guard's own status is the last that the operator wrote, so it counts only while that works."""
    meta, status = guard["metadata"], guard.get("status", {})
    conditions = {condition["type"]: condition for condition in status.get("conditions", ())}
    bad = (("Ready", "False"), ("Degraded", "True"), ("TargetsFound", "False"))
    problems = [conditions[kind]["message"] for kind, value in bad if _is(conditions, kind, value)]
    if conditions.get("Ready", {}).get("reason") == "Exempt":
        problems.append(conditions["Ready"]["message"])
    if health.running is False:
        problems.insert(0, "the operator is not running")
    elif health.problem and not any(health.problem in problem for problem in problems):
        problems.insert(0, health.problem)
    return {
        "name": GuardKey(*key_of(guard)).label,
        "namespace": meta.get("namespace"),
        "mode": guard["spec"].get("mode", "Enforce"),
        "protected": status.get("protected", 0),
        "pending": status.get("pending", 0),
        "ready": _is(conditions, "Ready", "True") and not health.problem,
        "degraded": _is(conditions, "Degraded", "True"),
        "problems": list(dict.fromkeys(problems)),
        "warnings": status.get("warnings", []),
    }


def _is(conditions: Obj, kind: str, value: str) -> bool:
    return bool(conditions.get(kind, {}).get("status") == value)


async def _guarded_kinds(client: Client, guards: list[Obj]) -> set[Resource]:
    """Those that guards name, and the usual ones, whose guard may have gone or be hidden from us."""
    kinds = {(kind.group, kind.kind): kind for kind in (CLAIM, STATEFUL_SET, DEPLOYMENT)}
    for target in (Selection(**raw) for guard in guards for raw in guard["spec"]["targets"]):
        if target.group_kind not in kinds:
            try:
                resource = await objects.resource_of(client, target.api_version, target.kind)
            except ApiError:
                continue  # An API that is unavailable. The guard's own status says so.
            if resource:
                kinds[target.group_kind] = resource
    return set(kinds.values())


async def _guarded(client: Client, resource: Resource, namespace: str | None) -> list[Obj]:
    if namespace and not resource.namespaced:
        return []
    found = await objects.if_allowed(client.list(resource, namespace, metadata_only=True))
    return [
        {
            **Target.of(resource, obj).summary(),
            "guards": objects.guards_on(obj),
            "terminating": objects.is_terminating(obj),
        }
        for obj in found or ()
        if objects.guards_on(obj)
    ]


class _Reading(NamedTuple):
    records: list[Record]
    guards: list[Obj]
    namespaces: Sequence[str | None]  # Those that were read. None stands for all.
    gap: str | None = None  # What was not.


async def _read(records: Records, namespace: str | None) -> _Reading:
    if namespace is None and not await records.vault_allowed():
        return await _read_where_allowed(records)
    known = await (records.stored_in(namespace) if namespace else records.everywhere())
    if namespace and not known:  # The copies go with their namespace.
        known = await records.ever_in(namespace)
    return _Reading(known, await records.client.list(GUARD, namespace), [namespace])


async def _read_where_allowed(records: Records) -> _Reading:
    """For someone whose roles are bound namespace by namespace. Kubernetes cannot say in which."""
    client, limit = records.client, asyncio.Semaphore(_AT_ONCE)
    listed = await objects.if_allowed(client.list(NAMESPACE, metadata_only=True))
    candidates = [namespace["metadata"]["name"] for namespace in listed] if listed else [client.namespace]

    async def read(namespace: str) -> _Reading | None:
        async with limit:
            return await objects.if_allowed(_read(records, namespace))

    readings = [reading for reading in await asyncio.gather(*map(read, candidates)) if reading]
    gap = f"you may read {len(readings)} of {len(candidates)} namespaces, so the others are not shown"
    if not listed:
        gap = f"you may not list namespaces, so only {client.namespace} was tried. Name another with -n"
    return _Reading(
        [record for reading in readings for record in reading.records],
        [guard for reading in readings for guard in reading.guards],
        [namespace for reading in readings for namespace in reading.namespaces],
        gap,
    )


async def _waiting_for_me(client: Client, records: list[Record], guards: list[Obj]) -> list[Record]:
    """Lists what we could approve. A gate of a guard that we cannot read is taken to count us."""
    waiting = [record for record in records if record.is_open and messages.awaits_approval(record)]
    if not waiting:
        return []
    me = await client.whoami()
    homes = {record.spec.target.home for record in waiting}
    allowed = {home for home in homes if await client.can("approve", ACTION, home or names.VAULT)}
    specs = {GuardKey(*key_of(guard)): GuardSpec(**guard["spec"]) for guard in guards}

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
        heard = (record.spec.request.by, *(vote.by for vote in record.status.approvals))
        return any(is_same(person, me) for person in heard)

    return [
        record
        for record in waiting
        if record.spec.target.home in allowed and counts_me(record) and not has_had_my_say(record)
    ]


async def overview(records: Records, namespace: str | None) -> Obj:
    """No namespace means all that we may read."""
    client = records.client
    reading = await _read(records, namespace)
    known = reading.records
    guards = reading.guards + (await objects.if_allowed(client.list(CLUSTER_GUARD)) or [])
    kinds = await _guarded_kinds(client, guards)
    guarded, claims = [], []
    for place in reading.namespaces:
        claims += await waits.of_claims(client, place, known)
        for objects_of_kind in await asyncio.gather(*(_guarded(client, kind, place) for kind in kinds)):
            guarded += objects_of_kind
    health = await operator_health.read(client)
    mine = {record.name for record in await _waiting_for_me(client, known, guards)}
    warned = Counter(record.status.enforce_would for record in known if record.status.phase == "Warned")
    return {
        "namespace": namespace,
        **health.dump(),
        "notShown": reading.gap,
        "guards": [_guard_summary(guard, health) for guard in guards],
        "guarded": sorted(guarded, key=lambda obj: (obj["namespace"] or "", obj["object"])),
        "waiting": [
            {
                "object": objects.spell_ref(record.spec.target),
                "namespace": record.spec.target.namespace,
                "phase": record.status.phase,
                "message": record.status.message,
                "askedBy": record.spec.request.by.username,
                "youMayApprove": record.name in mine,
            }
            for record in known
            if record.is_open
        ],
        "waitingClaims": [wait.dump() for wait in claims],
        "warned": {
            "deletions": warned.total(),
            "wouldRefuse": warned["Refuse"],
            "wouldSave": warned["Save"],
            "wouldAllow": warned["Allow"],
        },
        "saved": sizes.totals(known),
        "restorable": len({claim.uid for record in known for claim in record.restorable_claims().values()}),
        "retainedExternals": len(list(filter(Record.restorable_external, known))),
    }


def _section(report: Obj, header: list[str], items: list[Obj], rows: list[list[object]]) -> None:
    if not items:
        return
    if report["namespace"] is None:
        header = ["NAMESPACE", *header]
        rows = [[item["namespace"] or "-", *row] for item, row in zip(items, rows, strict=True)]
    table(header, rows[:_ROWS])
    if len(rows) > _ROWS:
        say(f"... and {len(rows) - _ROWS} more; -o json lists all")
    say()


def _state(obj: Obj, pending: set[tuple[str, str]]) -> str:
    if obj["terminating"]:
        return "Terminating"
    return "Waiting" if (obj["namespace"], obj["object"]) in pending else "Live"


def _show_guards(report: Obj) -> None:
    guards, keys = report["guards"], ("name", "mode", "protected", "pending", "ready")
    rows = [[*(guard[key] for key in keys), "; ".join(guard["problems"]) or "-"] for guard in guards]
    _section(report, ["GUARD", "MODE", "PROTECTED", "PENDING", "READY", "PROBLEM"], guards, rows)
    warned = [{**guard, "warning": text} for guard in guards for text in guard["warnings"]]
    _section(report, ["GUARD", "WARNING"], warned, [[each["name"], each["warning"]] for each in warned])


def show(report: Obj) -> None:
    guarded, waiting = report["guarded"], report["waiting"]
    operator_health.show(OperatorHealth(report["operatorRunning"], report["operatorProblem"]))
    if report["notShown"]:
        warn(report["notShown"])
    _show_guards(report)
    claims = report["waitingClaims"]
    pending = {(claim["namespace"], claim["object"]) for claim in claims}
    rows = [[obj["object"], ", ".join(obj["guards"]), _state(obj, pending)] for obj in guarded]
    _section(report, ["GUARDED", "BY", "STATE"], guarded, rows)
    rows = [[deletion["object"], deletion["phase"], deletion["message"]] for deletion in waiting]
    _section(report, ["WAITING", "PHASE", "MESSAGE"], waiting, rows)
    _section(report, ["WAITING CLAIM", "MESSAGE"], claims, [[it["object"], it["message"]] for it in claims])
    mine = [deletion for deletion in waiting if deletion["youMayApprove"]]
    rows = [
        [
            deletion["object"],
            deletion["askedBy"],
            command_line("approve", deletion["object"], deletion["namespace"]),
        ]
        for deletion in mine
    ]
    _section(report, ["WAITS FOR YOU", "ASKED BY", "TO APPROVE"], mine, rows)
    if report["saved"]:
        sizes.show(report["saved"])
        say()
    _show_summary(report)


def _show_summary(report: Obj) -> None:
    namespace = report["namespace"]
    if not report["guards"] and not report["guarded"]:
        everywhere = "the namespaces that you may read" if report["notShown"] else "this cluster"
        say(f"Nothing is guarded in {f'namespace {namespace}' if namespace else everywhere}.")
    if not report["waiting"] and not report["waitingClaims"]:
        say("No deletion is waiting.")
    scope, warned = f"-n {namespace}" if namespace else "-A", report["warned"]
    if warned["deletions"]:
        say(
            f"Of {words.count(warned['deletions'], 'deletion')} in mode Warn, Enforce would have refused "
            f"{warned['wouldRefuse']} and only saved {warned['wouldSave']}: kubectl deletionguard "
            f"history {scope}"
        )
    for key, noun in (("restorable", "saved claim"), ("retainedExternals", "retained external resource")):
        if report[key]:
            say(f"{words.count(report[key], noun)} can be restored: kubectl deletionguard history {scope}")
