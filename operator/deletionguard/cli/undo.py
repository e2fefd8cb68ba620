"""`deletionguard restore`: brings saved data back."""

from typing import TYPE_CHECKING, Annotated

import typer

from deletionguard.cli.arguments import OptionalObject, Reason, Timeout, Uid, waiter
from deletionguard.cli.options import Cluster, Output, Yes, cluster_command, namespace_name
from deletionguard.cli.output import Code, Format, Problem, emit, say

if TYPE_CHECKING:
    from deletionguard.api.resources import Obj
    from deletionguard.plugin.actions import Submitted
    from deletionguard.plugin.restore_request import RestoreRequest
    from deletionguard.plugin.waiting import Waiter


@cluster_command
async def restore(
    cluster: Cluster,
    words: OptionalObject = None,
    all_namespaces: Annotated[
        bool,
        typer.Option("--all-namespaces", "-A", help="Restore the claims of all namespaces. Needs --since."),
    ] = False,
    as_name: Annotated[
        str | None, typer.Option("--as", metavar="NAME", help="Restore the claim under this name.")
    ] = None,
    to_namespace: Annotated[
        str | None, typer.Option(metavar="NAME", help="Restore into this namespace.", callback=namespace_name)
    ] = None,
    replace: Annotated[
        bool,
        typer.Option(
            "--replace", help="Save and delete the live claim, and go back to a checkpoint or a save."
        ),
    ] = False,
    trust_namespace_name: Annotated[
        bool,
        typer.Option(
            "--trust-namespace-name",
            help="With -A or a namespace: a namespace that was created again is the same team's.",
        ),
    ] = False,
    with_secrets: Annotated[
        bool, typer.Option("--with-secrets", help="With --to-namespace: copy the claim's Secrets there too.")
    ] = False,
    as_snapshot: Annotated[bool, typer.Option("--as-snapshot", help="Make only a VolumeSnapshot.")] = False,
    since: Annotated[
        str | None,
        typer.Option(
            metavar="TIME", help="Restore what was deleted after this time: 2h, or 2026-01-31T09:00:00Z."
        ),
    ] = None,
    uid: Uid = None,
    manifest: Annotated[
        bool,
        typer.Option(
            "--manifest",
            help="Print the object's manifest instead. Needs the right to read the vault's Secrets.",
        ),
    ] = False,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Show the plan, and change nothing.")] = False,
    reason: Reason = None,
    timeout: Timeout = "0",
    yes: Yes = False,
    output: Output = Format.TEXT,
) -> None:
    """Bring back deleted claims with their data.

    Name a claim, a workload or a namespace, or use -A --since TIME for a whole incident.
    With --replace, take a live claim back to a checkpoint or an earlier save.
    It never overwrites data, and can be interrupted and run again.
    """
    from deletionguard.plugin import manifest as manifests
    from deletionguard.plugin import restore as undo
    from deletionguard.plugin import restore_plan
    from deletionguard.plugin.restore_request import RestoreRequest
    from deletionguard.plugin.words import moment

    _check_options(manifest, as_snapshot, since, replace)
    _check_with_secrets(with_secrets, to_namespace, as_snapshot, manifest)
    start = moment(since) if since else None
    if all_namespaces:
        if not start or any((words, as_name, to_namespace, as_snapshot, uid)):
            raise Problem("-A takes --since TIME, and no object, --as, --to-namespace or --uid", Code.USAGE)
        targets = await restore_plan.everywhere(cluster.records, start)
    elif not words:
        raise Problem("name what to restore, such as pvc/data, or use -A --since TIME", Code.USAGE)
    else:
        target = await cluster.resolve(words)
        if manifest:
            saved = await manifests.saved_manifest(cluster.records, target, uid)
            emit(
                manifests.clean(saved, as_name, to_namespace),
                Format.YAML if output == Format.TEXT else output,
            )
            manifests.advise(target)
            return
        targets = [target]

    options = as_name, to_namespace, as_snapshot, start, uid, reason, replace, trust_namespace_name
    requests = [RestoreRequest(each, *options, with_secrets=with_secrets) for each in targets]
    patience = waiter(timeout)
    requests = await _restore_externals(cluster, requests, patience, output, yes=yes, dry_run=dry_run)
    if not requests:
        return
    plans = await restore_plan.plan_all(cluster.records, requests, patience)
    skipped = [item for plan in plans for item in plan.summary_of_skipped()]
    if dry_run:
        await undo.check(cluster.client, plans)
        _report_dry_run([item for plan in plans for item in plan.summary()], skipped, output)
    else:
        _report(await undo.restore(cluster.records, plans, patience, yes), skipped, output)


async def _restore_externals(
    cluster: Cluster,
    requests: "list[RestoreRequest]",
    waiter: "Waiter",
    output: Format,
    *,
    yes: bool,
    dry_run: bool,
) -> "list[RestoreRequest]":
    """Returns the requests that are left for claims. If there are any, the output in JSON is theirs."""
    from deletionguard.plugin import restore_external, saves

    chosen, left = [], []
    for request in requests:
        chosen += (found := await restore_external.find(cluster.records, request))
        known = await cluster.records.ever_in(request.target.home) if found else []
        if not found or saves.candidates(known, request.target, request.since):
            left.append(request)
    if not chosen:
        return requests
    restore = restore_external.ExternalRestore(cluster.records, chosen)
    items = await restore.run(requests[0].reason, waiter, yes=yes, dry_run=dry_run)
    for item in items if output == Format.TEXT else ():
        say(f"{item['externalName']}: {'would be' if dry_run else 'is'} adopted", "good")
    if not left:
        emit({"items": items, "skipped": []}, output)
    return left


def _check_options(manifest: bool, as_snapshot: bool, since: str | None, replace: bool) -> None:
    if manifest and (as_snapshot or since):
        raise Problem("--manifest goes with neither --as-snapshot nor --since", Code.USAGE)
    if replace and as_snapshot:
        raise Problem("--replace does not go with --as-snapshot", Code.USAGE)


def _check_with_secrets(
    with_secrets: bool, to_namespace: str | None, as_snapshot: bool, manifest: bool
) -> None:
    if with_secrets and (as_snapshot or manifest or not to_namespace):
        raise Problem(
            "--with-secrets needs --to-namespace, and neither --as-snapshot nor --manifest", Code.USAGE
        )


def _report_dry_run(items: "list[Obj]", skipped: "list[Obj]", output: Format) -> None:
    if not emit({"items": items, "skipped": skipped}, output):
        way_on = "To carry this out, run it again without --dry-run." if items else "It restores nothing."
        say(f"Nothing was changed. {way_on}")


def _report(done: "list[Submitted]", skipped: "list[Obj]", output: Format) -> None:
    failed = [action for action in done if not action.succeeded]
    if not emit({"items": [action.summary() for action in done], "skipped": skipped}, output):
        for action in sorted(done, key=lambda action: not action.succeeded):
            say(f"{action.target}: {action.message}", "good" if action.succeeded else "bad")
        if len(done) > 1:
            say(f"{len(done) - len(failed)} of {len(done)} claims came back.")
    if failed:
        raise Problem(f"not restored: {', '.join(action.target.located for action in failed)}")
    if flags := sorted({item["flag"] for item in skipped if item["flag"]}):
        raise Problem(f"some claims were skipped. To restore those too, add {' and '.join(flags)}")
    if skipped and not done:
        raise Problem("nothing was restored", Code.NOT_FOUND)
