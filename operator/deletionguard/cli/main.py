"""The entry point of `deletionguard` and `kubectl-deletionguard`."""

import sys
from pathlib import Path
from typing import Annotated

import typer

from deletionguard.cli.options import verb_first

app = typer.Typer(
    help="Holds a Kubernetes deletion until its gates pass, and can bring the data back.",
    no_args_is_help=True,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110},
)

# In the order in which --help lists them.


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
    pass


def main() -> None:
    as_plugin = Path(sys.argv[0]).name.startswith("kubectl-")
    completing = "--install-completion" in sys.argv or "--show-completion" in sys.argv or len(sys.argv) == 1
    # Typer derives its completion variable and script from the program's name, which must then be one word.
    app(verb_first(sys.argv[1:]), prog_name="kubectl deletionguard" if as_plugin and not completing else None)
