"""The chart's pre-delete hook: takes away what the operator made, apart from saved data.

It changes nothing while a guard other than the recycle bin exists, a deletion is held, or a claim waits for
saved data. It can be run again after any failure.
"""

import asyncio

from deletionguard.api import names
from deletionguard.api import resources as r
from deletionguard.api.record import Record
from deletionguard.api.resources import Obj, Resource
from deletionguard.cache import messages
from deletionguard.cache.objects import PersistentVolumeClaim
from deletionguard.kube import discovery
from deletionguard.kube.client import Client, ignoring
from deletionguard.plugin import objects, release, sizes, words
from deletionguard.plugin.errors import Problem
from deletionguard.plugin.records import Records
from deletionguard.plugin.terminal import say, warn
from deletionguard.saves.bin_cap import BIN
from deletionguard.secrets import spare_copies

_OPERATOR_PODS = "app.kubernetes.io/name=deletionguard,app.kubernetes.io/component=operator"
_STOP_SECONDS = 120
_SHOWN = 10


async def _guards(client: Client, resource: Resource) -> list[str]:
    found = []
    with ignoring(404):  # Its CRD has gone.
        found = await client.list(resource)
    # The recycle bin is a part of the chart, and goes with it.
    metas = [guard["metadata"] for guard in found if "recycleBin" not in guard["spec"]]
    return [f"{meta.get('namespace', 'cluster')}/{meta['name']}" for meta in metas]


async def _guardable_kinds(client: Client) -> list[Resource]:
    served, unavailable = await discovery.everything(client)
    for version in unavailable:
        warn(f"{version} is unavailable, so finalizers on its objects stay")
    kinds = [each.resource for each in served if {"list", "patch"} <= each.verbs]
    allowed = await asyncio.gather(*(client.can("patch", kind) for kind in kinds))
    return [kind for kind, may in zip(kinds, allowed, strict=True) if may]


async def _survey(client: Client, kinds: list[Resource]) -> release.Search:
    """What still carries our finalizers, unless something forbids the uninstall."""
    if guards := [*await _guards(client, r.GUARD), *await _guards(client, r.CLUSTER_GUARD)]:
        raise Problem(
            f"not uninstalling, because guards exist: {messages.some(guards, _SHOWN)}. "
            "Their targets would lose all protection. Delete the guards, then uninstall again"
        )
    found = await release.search(client, None, kinds)
    for kind, why in found.unread.items():
        raise Problem(f"not uninstalling, because {kind} cannot be checked for held deletions: {why}")
    held = [
        e.target.located for e in found.held if objects.is_terminating(e.obj) and objects.guards_on(e.obj)
    ]
    if held:
        raise Problem(
            f"not uninstalling, because deletions are held: {messages.some(held, _SHOWN)}. "
            "Their data may not be saved yet. See `deletionguard status -A`; "
            "let them finish or `deletionguard release` them, then uninstall again"
        )
    claims = map(PersistentVolumeClaim, await client.list(r.CLAIM))
    if waiting := [f"{it.namespace}/{it.name}" for it in claims if it.awaits_save and not it.is_terminating]:
        raise Problem(
            f"not uninstalling, because claims wait for saved data: {messages.some(waiting, _SHOWN)}. "
            "They would stay Pending for good. Restore or delete them, then uninstall again"
        )
    return found


async def _scale(client: Client, namespace: str, replicas: int) -> None:
    await client.patch(r.DEPLOYMENT, namespace, names.OPERATOR, {"spec": {"replicas": replicas}})


def _may_run(pod: Obj) -> bool:
    return pod.get("status", {}).get("phase") not in ("Succeeded", "Failed")


async def _await_stop(client: Client, namespace: str) -> None:
    """A replica that still ran would put back whatever we remove."""
    try:
        async with asyncio.timeout(_STOP_SECONDS):
            while any(map(_may_run, await client.list(r.POD, namespace, labels=_OPERATOR_PODS))):
                await asyncio.sleep(0.25)
    except TimeoutError:
        raise Problem(
            f"the operator's pods did not stop. See `kubectl get pods -n {namespace}`, then uninstall again"
        ) from None


async def _remove(client: Client, namespace: str, kinds: list[Resource]) -> None:
    await _await_stop(client, namespace)
    # Again, for what came meanwhile. From here the DELETE webhook, with nobody behind it, admits nothing.
    found = await _survey(client, kinds)
    await client.delete(r.MUTATING_WEBHOOKS, None, names.OPERATOR)
    outcome = await release.release(client, found, "DeletionGuard is being uninstalled")
    for name, why in outcome.failed.items():
        raise Problem(f"the finalizer of {name} could not be removed: {why}. Fix that, then uninstall again")
    await client.delete(r.VALIDATING_WEBHOOKS, None, names.OPERATOR)
    await client.delete(r.LEASE, namespace, names.OPERATOR)
    await client.delete(r.SECRET, namespace, names.CERTIFICATE_SECRET)
    await client.delete(r.CONFIG_MAP, names.VAULT, BIN.config_map)  # Else a reinstall would enforce it.
    say(f"Released {words.count(len(outcome.released), 'object')}.")
    await _tidy_vault(client)


async def _tidy_vault(client: Client) -> None:
    try:
        records = await Records(client).everywhere()
    except (Problem, ValueError):  # The CRD has gone, or a newer release wrote a record.
        return
    _list_what_stays(records)
    if staying := await spare_copies.erase(client, records):
        say(f"Copies of these Secrets stay in {names.VAULT}: {messages.some(staying, _SHOWN)}")


def _list_what_stays(records: list[Record]) -> None:
    if externals := [saved.name for record in records if (saved := record.restorable_external())]:
        say(f"These external resources stay, and nothing manages them: {messages.some(externals, _SHOWN)}")
    if totals := sizes.totals(records):
        say(f"This stays in {names.VAULT}. It costs storage, and does not expire until you reinstall:")
        sizes.show(totals)
        say("To erase it, reinstall and run: kubectl deletionguard purge -A")


async def uninstall(client: Client, namespace: str) -> None:
    kinds = await _guardable_kinds(client)
    await _survey(client, kinds)
    deployment = await client.get(r.DEPLOYMENT, namespace, names.OPERATOR)
    if deployment:
        await _scale(client, namespace, 0)
    try:
        await _remove(client, namespace, kinds)
    except Exception:
        if deployment:  # The installation stays, so it must work.
            await _scale(client, namespace, deployment["spec"]["replicas"])
        raise
