"""The `rollwright` command: arguments in, exit code out.

Command modules import their work inside their functions, which keeps `--help` fast.
"""

from __future__ import annotations

import sys
from typing import Annotated

import typer

from rollwright import __version__
from rollwright.cli import classifier, compare, dataset, experiment, export, gate, robot, score
from rollwright.errors import RollwrightError, UsageError
from rollwright.text import printable

app = typer.Typer(
    no_args_is_help=True,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"]},
)


def _print_version(asked: bool) -> None:
    if asked:
        print(f"rollwright {__version__}")
        raise typer.Exit


@app.callback()
def _rollwright(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, is_eager=True, help="Print the version.")
    ] = False,
) -> None:
    """Train, evaluate, time and gate robot-learning policies."""


for _module in (experiment, gate, compare, robot, score, export, dataset, classifier):
    for _command in _module.COMMANDS:
        app.command(cls=robot.CLASSES.get(_command))(_command)


def main() -> None:
    """Exit 0 passed, 1 a gate or a run failed, 2 the call or a file is wrong, 130 interrupted."""
    try:
        app(prog_name="rollwright")
    except RollwrightError as error:
        print("error:", printable(str(error), keep="\n"), file=sys.stderr)
        sys.exit(2 if isinstance(error, UsageError) else 1)
