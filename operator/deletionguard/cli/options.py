"""kubectl's flags, declared once.

    @cluster_command
    async def history(cluster: Cluster, every: AllNamespaces = False, output: Output = Format.TEXT) -> None:
        ...

The decorator adds the connection flags and `-n`, logs in, and turns ordinary errors into exit codes.
"""

import inspect
import re
from collections.abc import Callable, Coroutine
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Annotated, Any, get_type_hints

import typer

from deletionguard.cli.output import Format, run

if TYPE_CHECKING:
    from deletionguard.kube.client import Client
    from deletionguard.plugin.objects import Target
    from deletionguard.plugin.records import Records

AllNamespaces = Annotated[bool, typer.Option("--all-namespaces", "-A", help="Look in every namespace.")]
Output = Annotated[Format, typer.Option("--output", "-o", help="json and yaml are for scripts.")]
Yes = Annotated[bool, typer.Option("--yes", "-y", help="Do not ask for confirmation.")]


@dataclass(frozen=True)
class Cluster:
    """A logged-in client, and the namespace that the command is about."""

    client: "Client"
    namespace: str  # From -n, else the context's.
    namespace_given: bool

    @cached_property
    def records(self) -> "Records":
        from deletionguard.plugin.records import Records

        return Records(self.client)

    async def resolve(self, words: list[str]) -> "Target":
        return await self.records.resolve(words, self.namespace)


def seconds(text: str) -> float:
    """A duration, or a bare number of seconds as kubectl allows."""
    from deletionguard.api import duration

    try:
        return duration.parse(f"{text}s" if text.isdecimal() else text).total_seconds()
    except ValueError as error:
        raise typer.BadParameter(str(error)) from None


def namespace_name(text: str | None) -> str | None:
    if text is not None and not re.fullmatch(r"[a-z0-9]([-a-z0-9]{0,61}[a-z0-9])?", text):
        raise typer.BadParameter(f"{text!r} is not the name of a namespace")
    return text


def _printable(text: str | None) -> str | None:
    if text is not None and not text.isprintable():
        raise typer.BadParameter("it contains a control character")
    return text


def _text(metavar: str, text: str, *flags: str, check: Callable[..., Any] = _printable) -> Any:
    return Annotated[str | None, typer.Option(*flags, metavar=metavar, help=text, callback=check)]


_FLAGS: dict[str, Any] = {
    "namespace": _text("NAME", "Default: the context's.", "--namespace", "-n", check=namespace_name),
    "kubeconfig": _text("FILE", "Default: $KUBECONFIG, then ~/.kube/config.", "--kubeconfig"),
    "context": _text("NAME", "The kubeconfig context.", "--context"),
    "server": _text("URL", "The API server.", "--server", "-s"),
    "token": _text("TOKEN", "A bearer token.", "--token"),
    "certificate_authority": _text("FILE", "The API server's CA.", "--certificate-authority"),
    "insecure": Annotated[bool, typer.Option("--insecure-skip-tls-verify", help="Trust any certificate.")],
    "as_user": _text("USER", "A user to impersonate.", "--as", "--as-user"),
    "as_groups": Annotated[
        list[str] | None, typer.Option("--as-group", metavar="GROUP", help="A group to impersonate.")
    ],
    "request_timeout": _text("DURATION", "For each request. Default: 30s.", "--request-timeout"),
}
_AS_USER_ONLY = _text("USER", "A user to impersonate (kubectl's --as).", "--as-user")


async def _logged_in(
    command: Callable[..., Coroutine[Any, Any, None]], flags: dict[str, Any], arguments: dict[str, Any]
) -> None:
    from deletionguard.kube.client import connected
    from deletionguard.kube.login import Connection

    namespace = flags.pop("namespace")
    flags["timeout"] = seconds(flags.pop("request_timeout") or "30s")
    flags["as_groups"] = tuple(map(_printable, flags["as_groups"] or ()))
    async with connected(Connection(**flags)) as client:
        await command(Cluster(client, namespace or client.namespace, namespace is not None), **arguments)


def cluster_command(command: Callable[..., Coroutine[Any, Any, None]]) -> Callable[..., None]:
    """Makes a typer command of a coroutine whose first parameter is a Cluster.

    A command with a parameter named `as_name` has taken `--as` for itself, and impersonates by `--as-user`.
    """
    own = list(inspect.signature(command).parameters.values())[1:]
    flags = dict(_FLAGS)
    if any(parameter.name == "as_name" for parameter in own):
        flags["as_user"] = _AS_USER_ONLY

    def wrapper(**arguments: Any) -> None:
        run(_logged_in(command, {name: arguments.pop(name) for name in flags}, arguments))

    added = [
        inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, default=False if name == "insecure" else None)
        for name in flags
    ]
    wrapper.__name__, wrapper.__doc__ = command.__name__, command.__doc__
    wrapper.__annotations__ = {**get_type_hints(command, include_extras=True), **flags}
    wrapper.__signature__ = inspect.Signature([*own, *added])  # type: ignore[attr-defined]  # Typer reads it.
    return wrapper


_VALUED = {
    *("-n", "--namespace", "--kubeconfig", "--context", "-s", "--server", "--token"),
    *("--certificate-authority", "--as", "--as-user", "--as-group", "--request-timeout"),
}


def verb_first(arguments: list[str]) -> list[str]:
    """Moves connection flags from before the verb to after it. There, `--as` always means a user."""
    moved: list[str] = []
    rest = list(arguments)
    while rest:
        flag, equals, value = rest[0].partition("=")
        if flag in _VALUED and (equals or len(rest) > 1):
            moved += ["--as-user" if flag == "--as" else flag, value if equals else rest.pop(1)]
        elif flag in ("-A", "--all-namespaces", "--insecure-skip-tls-verify"):
            moved.append(rest[0])
        else:
            break
        rest.pop(0)
    return [*rest[:1], *moved, *rest[1:]] if rest else arguments
