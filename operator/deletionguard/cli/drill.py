"""`drill`: proves that a guard works without deleting anything."""

from dataclasses import asdict
from typing import Annotated

import typer

from deletionguard.cli.arguments import Guard
from deletionguard.cli.options import Cluster, Output, cluster_command, seconds
from deletionguard.cli.output import Format, Problem, emit


@cluster_command
async def drill(
    cluster: Cluster,
    guard: Guard,
    run_jobs: Annotated[
        bool,
        typer.Option("--run-jobs", help="Run the guard's Jobs too, with whatever side effects they have."),
    ] = False,
    image: Annotated[
        str | None,
        typer.Option(
            "--image", metavar="IMAGE", help="For a pod, if the storage class binds no claim without one."
        ),
    ] = None,
    limit: Annotated[int, typer.Option(min=1, metavar="N", help="How many objects of each kind to try.")] = 3,
    timeout: Annotated[
        str, typer.Option(metavar="DURATION", help="For each step; 0 means its gate's own.")
    ] = "0",
    output: Output = Format.TEXT,
) -> None:
    """Prove that a guard works, without deleting anything.

    It takes a real snapshot, restores it to a scratch claim, evaluates the checks, and cleans up.
    """
    from deletionguard.plugin import drill as drills

    options = drills.Options(run_jobs, image, limit, seconds(timeout))
    prepared = await drills.prepare(
        cluster.client, guard, cluster.namespace, cluster.namespace_given, options
    )
    findings = await drills.run(prepared)
    result = drills.overall(findings)
    if not emit({"guard": prepared.label, "result": result, "steps": list(map(asdict, findings))}, output):
        drills.show(findings)
    if result == "Failed":
        raise Problem(f"the drill of {prepared.label} failed")
