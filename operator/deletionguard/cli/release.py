"""`release`: the way out that needs no operator."""

from typing import Annotated

import typer

from deletionguard.cli.arguments import OptionalObject, RequiredReason, resolved
from deletionguard.cli.options import AllNamespaces, Cluster, Output, Yes, cluster_command
from deletionguard.cli.output import Code, Format, Problem, emit


@cluster_command
async def release(
    cluster: Cluster,
    reason: RequiredReason,
    words: OptionalObject = None,
    everything: Annotated[
        bool, typer.Option("--all", help="Every object in the cluster, or with -n in one namespace.")
    ] = False,
    every: AllNamespaces = False,
    yes: Yes = False,
    output: Output = Format.TEXT,
) -> None:
    """Take the protection off, even with the operator down.

    No gate runs and no snapshot is taken. A Namespace or a CRD is released with its contents.
    """
    from deletionguard.plugin import release_plan as plan
    from deletionguard.plugin.records import Records

    if bool(words) == everything or (words and every):
        raise Problem("name one object, or pass --all", Code.USAGE)
    if words:
        outcome = await plan.release_object(*await resolved(cluster, words), reason, yes)
    else:
        namespace = cluster.namespace if cluster.namespace_given and not every else None
        outcome = await plan.release_all(Records(cluster.client), namespace, reason, yes)
    if not emit(plan.summary(outcome), output):
        plan.show(outcome)
    plan.complain(outcome)
