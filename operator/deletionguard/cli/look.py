"""The verbs that only read: `status` and `history`."""

from functools import partial
from typing import TYPE_CHECKING, Annotated

import typer

from deletionguard.cli.arguments import OptionalObject, resolved
from deletionguard.cli.options import AllNamespaces, Cluster, Output, cluster_command
from deletionguard.cli.output import Code, Format, Problem, emit, note, say, warn

if TYPE_CHECKING:
    from deletionguard.api.change import GuardChange
    from deletionguard.api.record import Record


def _one_scope(words: list[str] | None, every: bool) -> None:
    if words and every:
        raise Problem("an object cannot be named across all namespaces: use -n", Code.USAGE)


@cluster_command
async def status(
    cluster: Cluster, words: OptionalObject = None, every: AllNamespaces = False, output: Output = Format.TEXT
) -> None:
    """Show what is guarded, or why an object is still here."""
    from deletionguard.plugin import explain
    from deletionguard.plugin import status as overview
    from deletionguard.plugin.records import Records

    _one_scope(words, every)
    if words:
        found = await explain.explain(*await resolved(cluster, words))
        if not emit(found.dump(), output):
            explain.show(found)
        return
    report = await overview.overview(Records(cluster.client), None if every else cluster.namespace)
    if not emit(report, output):
        overview.show(report)


@cluster_command
async def history(
    cluster: Cluster,
    words: OptionalObject = None,
    every: AllNamespaces = False,
    since: Annotated[str | None, typer.Option(metavar="TIME", help="2h, or 2026-01-31T09:00:00Z.")] = None,
    export: Annotated[
        bool,
        typer.Option(
            "--export",
            help="Print the storage's handles and expiry of all saved data, as JSON. "
            "Without -n, of the whole cluster if you may read the vault.",
        ),
    ] = False,
    output: Output = Format.TEXT,
) -> None:
    """List deletions, and what was saved of each.

    It also shows who disabled, weakened or deleted a guard.
    """
    from deletionguard.plugin import trail
    from deletionguard.plugin.records import Records, happened_at
    from deletionguard.plugin.words import moment

    _one_scope(words, every)
    start = moment(since) if since else None
    records = Records(cluster.client)
    if words:
        target = await records.resolve(words, cluster.namespace)
        found, scope = await records.ever_of(target), f"of {target.located}"
        read_changes = partial(trail.ever_of, records, target)
    elif every := every or (export and not cluster.namespace_given and await records.vault_allowed()):
        found, scope = await records.everywhere(), "in this cluster"
        read_changes = partial(trail.everywhere, records)
    else:
        found, scope = await records.ever_in(cluster.namespace), f"in namespace {cluster.namespace}"
        read_changes = partial(trail.ever_in, records, cluster.namespace)
    found = [each for each in found if start is None or happened_at(each) >= start]
    if export:
        _export(found, scope, output)
        return
    changes = trail.active_since(await read_changes(), start)
    _show(found, changes, scope, output, of_one=bool(words), every=every)


def _export(found: "list[Record]", scope: str, output: Format) -> None:
    from deletionguard.plugin import export_file
    from deletionguard.plugin.words import count

    data = export_file.export(found)
    emit(data, Format.JSON if output == Format.TEXT else output)
    snapshots, volumes = count(len(data["snapshots"]), "snapshot"), count(len(data["volumes"]), "volume")
    note(f"Exported {snapshots} and {volumes} {scope}.")
    if any("manifest" not in volume for volume in data["volumes"]):
        warn("its volumes cannot be imported: their manifests are exported only with rights in the vault")


def _show(
    found: "list[Record]",
    changes: "list[GuardChange]",
    scope: str,
    output: Format,
    *,
    of_one: bool,
    every: bool,
) -> None:
    from deletionguard.plugin import history as past
    from deletionguard.plugin import trail

    report = {
        "items": [record.dump() for record in found],
        "guardChanges": [change.dump() for change in changes],
    }
    if emit(report, output):
        return
    if found and of_one:
        past.show_steps(found)
    elif found:
        past.show(found, with_namespace=every)
    elif not changes:
        note(f"No deletion {scope} is on record.")
    if found and changes:
        say()
    trail.show(changes, found)
