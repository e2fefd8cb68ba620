"""The entry point of `deletionguard` and `kubectl-deletionguard`."""

import contextlib
import io
import os
import shlex
import signal
import sys
from importlib.util import find_spec
from pathlib import Path
from typing import Annotated

import typer

from deletionguard.cli import deletion, drill, look, purge, release, undo
from deletionguard.cli.audit import audit
from deletionguard.cli.checkpoint import checkpoint
from deletionguard.cli.demo import demo
from deletionguard.cli.import_saves import import_saves
from deletionguard.cli.notifications import send_test_message
from deletionguard.cli.options import verb_first
from deletionguard.cli.plan import plan
from deletionguard.cli.run import run
from deletionguard.cli.sandbox import app as sandbox

app = typer.Typer(
    help="Holds a Kubernetes deletion until its gates pass, and can bring the data back.",
    no_args_is_help=True,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110},
)

app.command(hidden=True)(release.uninstall)
# In the order in which --help lists them.
app.command()(look.status)
app.command()(look.history)
app.command()(undo.restore)
app.command()(checkpoint)
app.command()(deletion.delete)
app.command()(deletion.approve)
app.command()(deletion.cancel)
app.command()(deletion.retry)
app.command()(deletion.override)
app.command()(deletion.resume)
app.command()(purge.purge)
app.command("import")(import_saves)
app.command()(release.release)
app.command()(drill.drill)
app.command("test-notifications")(send_test_message)
app.command()(audit)
app.command()(plan)
app.command()(run)
if find_spec("deletionguard.sandbox"):  # The image leaves it out.
    app.command()(demo)
    app.add_typer(sandbox, name="sandbox")


def _show_version(asked: bool) -> None:
    if asked:
        from importlib.metadata import version

        print(f"deletionguard {version('deletionguard')}")
        raise typer.Exit


@app.callback()
def _root(
    version: Annotated[
        bool, typer.Option("--version", callback=_show_version, is_eager=True, help="Show the version.")
    ] = False,
) -> None:
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # For names that the locale cannot encode.


def main() -> None:
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # A cancelled job cleans up as Ctrl-C does.
    as_plugin = Path(sys.argv[0]).name.startswith("kubectl-")
    arguments = verb_first(sys.argv[1:])
    # Typer derives its completion script from the program's name, which must then be one word.
    completing = not arguments or arguments[0].endswith("-completion")
    app(arguments, prog_name="kubectl deletionguard" if as_plugin and not completing else None)


def complete_for_kubectl() -> None:
    """`kubectl_complete-deletionguard`, which kubectl runs with the words typed so far."""
    *typed, incomplete = sys.argv[1:] or [""]
    words = ["deletionguard", *verb_first(typed), incomplete]
    os.environ.update(
        _DELETIONGUARD_COMPLETE="complete_bash", COMP_WORDS=shlex.join(words), COMP_CWORD=str(len(words) - 1)
    )
    with contextlib.suppress(SystemExit):
        app([], prog_name="deletionguard")
    print(":4")  # Cobra's directive for "offer no file names".
