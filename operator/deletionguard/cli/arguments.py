"""The arguments that the plugin's verbs share, and their completion."""

from typing import TYPE_CHECKING, Annotated

import typer

from deletionguard.cli.options import seconds

if TYPE_CHECKING:
    from deletionguard.plugin.waiting import Waiter


def _complete(ctx: typer.Context, incomplete: str) -> list[str]:
    from deletionguard.plugin.completion import suggestions

    return [each for each in suggestions(ctx.info_name or "", ctx.params) if each.startswith(incomplete)]


def _reason(text: str | None) -> str | None:
    if text is not None and (not text.strip(". \t\n") or len(text) > 1000):
        raise typer.BadParameter("say why, in up to 1000 characters; the reason is recorded")
    return text


_OBJECT_HELP = "As in kubectl: pvc/data, pvc data, statefulsets.apps/pg, ns/prod."
Object = Annotated[list[str], typer.Argument(metavar="OBJECT", help=_OBJECT_HELP, autocompletion=_complete)]
OptionalObject = Annotated[
    list[str] | None, typer.Argument(metavar="[OBJECT]", help=_OBJECT_HELP, autocompletion=_complete)
]
_GUARD_HELP = "NAME, or cdg/NAME for a cluster guard."
Guard = Annotated[list[str], typer.Argument(metavar="GUARD", help=_GUARD_HELP, autocompletion=_complete)]
OptionalGuard = Annotated[
    list[str] | None, typer.Argument(metavar="[GUARD]", help=_GUARD_HELP, autocompletion=_complete)
]
Reason = Annotated[
    str | None, typer.Option(metavar="TEXT", help="Your reason, which is recorded.", callback=_reason)
]
RequiredReason = Annotated[
    str, typer.Option(metavar="TEXT", help="Your reason, which is recorded.", callback=_reason)
]
Uid = Annotated[
    str | None,
    typer.Option(
        "--uid", metavar="UID", help="The UID, if several objects have had the name. See `history OBJECT`."
    ),
]
Timeout = Annotated[str, typer.Option(metavar="DURATION", help="How long to wait; 0 means no limit.")]


def waiter(timeout: str) -> "Waiter":
    from deletionguard.plugin.waiting import Waiter

    return Waiter(seconds(timeout))
