"""`rollwright compare` and `rollwright report`."""

from __future__ import annotations

import sys
from pathlib import Path
from typing import Annotated

import typer

from rollwright.text import printable


def compare(
    baseline: Annotated[Path, typer.Argument(help="An output folder, or another trainer's logs.")],
    candidate: Annotated[Path, typer.Argument(help="Either of those, after the change.")],
    json: Annotated[Path | None, typer.Option(metavar="FILE", help="Write the comparison as JSON.")] = None,
    markdown: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Write it as Markdown, for a pull request.")
    ] = None,
    margin: Annotated[
        float, typer.Option(metavar="SHARE", help="The largest difference that counts as the same.")
    ] = 0.05,
    strict: Annotated[bool, typer.Option("--strict", help="Also fail when it is inconclusive.")] = False,
) -> None:
    """Say whether it got better, worse or slower, and where.

    Exits 1 if a run is worse or a timer is slower. An inconclusive comparison exits 0, unless --strict.
    """
    from rollwright.compare.comparison import compare_paths
    from rollwright.compare.display import as_markdown, as_text
    from rollwright.files import write_json, write_whole

    comparison = compare_paths(baseline, candidate, margin)
    print(as_text(comparison))
    if json:
        write_json(json, comparison.to_json())
    if markdown:
        write_whole(markdown, as_markdown(comparison))
    raise typer.Exit(0 if comparison.passed(strict) else 1)


def report(
    source: Annotated[
        Path,
        typer.Argument(
            metavar="DIR",
            help="An output folder, a LeRobot dataset, any trainer's logs, or compare's JSON file.",
        ),
    ],
    baseline: Annotated[Path | None, typer.Option(metavar="DIR", help="Compare DIR with this.")] = None,
    out: Annotated[
        Path | None,
        typer.Option(metavar="FILE", help="Default: report.html, or comparison.html, in an output folder."),
    ] = None,
    episodes: Annotated[
        str | None, typer.Option(metavar="LIST", help="Of a dataset, show only these, such as 3,10-19.")
    ] = None,
) -> None:
    """Write one HTML page that works offline."""
    from rollwright.report.page import write_report

    print(f"wrote {printable(str(write_report(source, out, baseline, episodes)))}", file=sys.stderr)


COMMANDS = [compare, report]
