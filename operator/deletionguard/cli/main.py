"""The entry point of `deletionguard` and `kubectl-deletionguard`."""

import typer

app = typer.Typer(
    help="Holds a Kubernetes deletion until its gates pass, and can bring the data back.",
    no_args_is_help=True,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
)


@app.callback()
def _root() -> None:
    pass


def main() -> None:
    app()
