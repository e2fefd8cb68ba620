"""`deletionguard plan`: what a change of manifests would delete."""

from collections.abc import Iterator
from contextlib import contextmanager
from enum import StrEnum
from typing import TYPE_CHECKING, Annotated

import typer

from deletionguard.cli.audit import Fetch
from deletionguard.cli.options import namespace_name
from deletionguard.cli.output import Code, Format, Problem, emit, plain_errors, say

if TYPE_CHECKING:
    from deletionguard.audit.files import Change, ManifestReader


class PlanFormat(StrEnum):
    TEXT = "text"
    MARKDOWN = "markdown"
    JSON = "json"
    YAML = "yaml"


class ToolOption(StrEnum):
    ARGOCD = "argocd"
    FLUX = "flux"
    HELM = "helm"


class FailOn(StrEnum):
    UNCHECKED = "unchecked"
    LOSS = "loss"


Side = Annotated[
    str | None, typer.Argument(metavar="[OLD NEW]", help="Without --base: a file, a folder or - each.")
]


def plan(
    old: Side = None,
    new: Annotated[str | None, typer.Argument(metavar="", hidden=True)] = None,
    base: Annotated[
        str | None, typer.Option(metavar="REF", help="Compare this checkout with where it left REF.")
    ] = None,
    path: Annotated[
        str | None, typer.Option(metavar="FOLDER", help="With --base: only what this folder deploys.")
    ] = None,
    namespace: Annotated[
        str | None,
        typer.Option(
            "--namespace", "-n", metavar="NAME", help="For manifests that name none.", callback=namespace_name
        ),
    ] = None,
    tool: Annotated[
        ToolOption | None,
        typer.Option(help="What applies the manifests that no Application or Flux resource deploys."),
    ] = None,
    fetch: Fetch = False,
    accept: Annotated[
        list[str] | None, typer.Option(metavar="ID", help="Let this finding pass. Repeat it, or use commas.")
    ] = None,
    fail_on: Annotated[
        FailOn, typer.Option(help="With loss, what is only unchecked passes.")
    ] = FailOn.UNCHECKED,
    output: Annotated[
        PlanFormat, typer.Option("--output", "-o", help="markdown is a pull-request comment.")
    ] = PlanFormat.TEXT,
) -> None:
    """Say what a change in Git would delete.

    It also says which of that holds data, and which guard would catch it.
    Needs no cluster. Exits 1 on a loss, else 2 if something that could hide one was unchecked.
    """
    from deletionguard.audit import acceptance, comparison, files, plan_report
    from deletionguard.audit.objects import Unchecked

    with plain_errors(), files.uncollected():
        accepted = acceptance.split(" ".join(accept or ()))
        if wrong := [word for word in accepted if not acceptance.ID.fullmatch(word)]:
            raise Problem(
                f"--accept takes an ID that plan printed, such as 3fa9c01e, and not {wrong[0]!r}", Code.USAGE
            )
        with _change(files.ManifestReader(namespace, fetch=fetch), base, path, old, new) as change:
            result = comparison.of_change(change, namespace, tool.value if tool else None)
        result.decide(accepted + acceptance.in_messages(change.messages), only_losses=fail_on == FailOn.LOSS)
        if output == PlanFormat.MARKDOWN:
            print(plan_report.as_markdown(result), end="", flush=True)
        elif not emit(plan_report.as_data(result), Format(output.value)):
            for line, heading in plan_report.as_text(result):
                say(line, "bold" if heading else "")
    if result.failing:
        raise typer.Exit(
            Code.USAGE if all(isinstance(it, Unchecked) for it in result.failing) else Code.FAILED
        )


@contextmanager
def _change(
    reader: "ManifestReader", base: str | None, path: str | None, old: str | None, new: str | None
) -> Iterator["Change"]:
    from deletionguard.audit.files import Change
    from deletionguard.audit.render.git import GitError

    if base is not None:
        if old is not None:
            raise Problem("--base takes no OLD or NEW; to look at one folder, pass --path FOLDER", Code.USAGE)
        try:
            with reader.since(base, path) as change:
                yield change
        except GitError as error:
            raise Problem(str(error), Code.USAGE) from None
    elif old is None or new is None:
        raise Problem("give --base REF in a checkout, or both OLD and NEW", Code.USAGE)
    elif path is not None:
        raise Problem("--path goes with --base; without it, name the folders as OLD and NEW", Code.USAGE)
    elif old == new == "-":
        raise Problem("only one of OLD and NEW can be standard input", Code.USAGE)
    else:
        yield Change(reader.side(old), reader.side(new))
