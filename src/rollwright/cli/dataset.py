"""`rollwright dataset`."""

from __future__ import annotations

import sys
from collections.abc import Collection, Iterator, Mapping
from itertools import islice
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from rollwright.cli.printing import format_time, say
from rollwright.text import count, printable

if TYPE_CHECKING:
    from rollwright.datasets.metadata import Metadata

_SHOWN = 10  # of the tasks, and of each kind of fault


def dataset(
    path: Annotated[
        Path, typer.Argument(metavar="PATH", help="The folder of a LeRobot v2.1 or v3.0 dataset.")
    ],
    every: Annotated[
        bool, typer.Option("--all", help=f"List every fault, not {_SHOWN} of each kind.")
    ] = False,
) -> None:
    """Describe a LeRobot dataset and check it. Exit 0 if it is sound, 1 if it has faults."""
    from rollwright.datasets.check import Check
    from rollwright.datasets.folder import DatasetError, Folder
    from rollwright.datasets.reader import Source

    faults: Mapping[str, Collection[str]]
    try:
        source = Source(Folder(path))
    except DatasetError as error:
        faults, notes = {error.kind: [error.detail]}, ["without its metadata, the rest can't be checked"]
    else:
        _print(_description(path, source.metadata))
        check = Check(source).run()
        faults, notes = check.faults, check.notes
    _print(_findings(faults, notes, None if every else _SHOWN))
    raise typer.Exit(1 if faults else 0)


def _print(lines: Iterator[str]) -> None:
    for line in lines:
        say(printable(line), sys.stdout)  # a newline in a task or a name must not start a line of its own


def _description(path: Path, metadata: Metadata) -> Iterator[str]:
    info, lengths = metadata.info, [entry.length for entry in metadata.episodes]
    yield f"{path}: LeRobot {info.codebase_version}" + (
        f", robot {info.robot_type:.200}" if info.robot_type else ""
    )
    size = f"{count(len(lengths), 'episode')}, {count(sum(lengths), 'frame')} at {info.fps:g} fps"
    spread = f", {min(lengths):,} to {max(lengths):,} frames each" if lengths else ""
    yield f"{size} ({format_time(sum(lengths) / info.fps)}){spread}"
    yield count(len(metadata.tasks), "task")
    yield from _first(
        [f"  {task or '(no text)':.200}" for task in metadata.tasks.values()], _SHOWN, "  and {} more"
    )
    for title, features in [("features", metadata.features), ("extras", metadata.extras)]:
        if features:
            yield title
            width = min(max(map(len, features)), 50)
            yield from (
                f"  {name:{width}.200}  {f.dtype:.20} {list(f.shape)}" for name, f in features.items()
            )
    yield ""


def _findings(faults: Mapping[str, Collection[str]], notes: list[str], shown: int | None) -> Iterator[str]:
    for kind, details in faults.items():
        lines = [f"{kind}: {detail:.1000}" for detail in details]
        yield from _first(lines, shown, kind + ": and {} more; --all lists them")
    yield from (f"note: {note}" for note in notes)
    yield count(sum(map(len, faults.values())), "fault") if faults else "sound"


def _first(lines: list[str], shown: int | None, rest: str) -> Iterator[str]:
    yield from islice(lines, shown)
    if shown is not None and len(lines) > shown:
        yield rest.format(len(lines) - shown)


COMMANDS = [dataset]
