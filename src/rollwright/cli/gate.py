"""`rollwright gate`."""

from __future__ import annotations

import sys
from pathlib import Path
from typing import Annotated

import typer
from typer import Option

from rollwright.errors import UsageError
from rollwright.text import printable

_KPI = Path("kpi.json")


def gate(
    logs: Annotated[
        Path, typer.Argument(metavar="LOGS", help="A log file, a run, a tree of runs or an output folder.")
    ],
    config: Annotated[Path | None, Option(metavar="FILE", help="A thresholds file.")] = None,
    mode: Annotated[
        str | None, Option("--mode", metavar="MODE", help="The part of that file to use.")
    ] = None,
    lower: Annotated[
        list[str] | None,
        Option("--min", metavar="NAME=X", help="A lower bound, such as reward:last20=90. Repeatable."),
    ] = None,
    upper: Annotated[list[str] | None, Option("--max", metavar="NAME=X", help="An upper bound.")] = None,
    task: Annotated[str | None, Option(metavar="NAME", help="The task, where no folder names it.")] = None,
    expect: Annotated[
        list[str] | None, Option(metavar="TASK", help="Fail if this task has no logs. Repeatable.")
    ] = None,
    since: Annotated[
        str | None, Option(metavar="TIME", help="Fail logs that end before this: ISO 8601 or Unix seconds.")
    ] = None,
    max_age: Annotated[
        str | None, Option(metavar="SPAN", help="Fail logs older than this, such as 2h.")
    ] = None,
    duration: Annotated[
        float | None, Option(metavar="S", help="The run's seconds, timed from outside.")
    ] = None,
    strict: Annotated[bool, Option("--strict", help="Make warnings failures.")] = False,
    all_runs: Annotated[
        bool, Option("--all", help="Judge every run of a task, not only its newest.")
    ] = False,
    out: Annotated[Path, Option(metavar="FILE", help="Where to write the KPIs.")] = _KPI,
    tag: Annotated[str, Option(metavar="TEXT", help="A label for kpi.json, such as the commit.")] = "",
    junit: Annotated[Path | None, Option(metavar="FILE", help="Also write JUnit XML.")] = None,
    markdown: Annotated[Path | None, Option(metavar="FILE", help="Also write a Markdown summary.")] = None,
    suggest: Annotated[
        bool, Option("--suggest", help="Print a thresholds file from these known-good runs; judge nothing.")
    ] = False,
) -> None:
    """Judge any trainer's TensorBoard, CSV or JSON-lines logs against thresholds.

    Exits 0 if all passed, 1 if anything failed or was not measured, and 2 if the call or a file is wrong.
    """
    if suggest:
        from rollwright.gate.suggest import suggest_thresholds

        # Exit 0 from a call that names bounds would read as a pass.
        judging = (config, lower, upper, expect, since, max_age, duration, strict, all_runs)
        if any((*judging, out != _KPI, tag, junit, markdown)):
            raise UsageError("--suggest judges nothing and only prints; it goes only with --mode and --task")
        print(suggest_thresholds(logs, mode or "default", task, _warn), end="")
        return

    from rollwright.gate.freshness import parse_age, parse_time
    from rollwright.gate.judge import gate_logs
    from rollwright.gate.junit import write_junit
    from rollwright.gate.kpi import write_kpi
    from rollwright.gate.markdown import write_markdown
    from rollwright.gate.table import print_table
    from rollwright.gate.thresholds import parse_bounds

    files = [path.resolve() for path in (logs, config, out, junit, markdown) if path]
    if len(set(files)) < len(files):
        raise UsageError("LOGS, --config, --out, --junit and --markdown must each name a different file")
    verdict = gate_logs(
        logs,
        config=config,
        mode=mode,
        lower=parse_bounds("--min", lower or ()),
        upper=parse_bounds("--max", upper or ()),
        task=task,
        expect=expect or (),
        duration=duration,
        since=None if since is None else parse_time(since),
        max_age=None if max_age is None else parse_age(max_age),
        strict=strict,
        all_runs=all_runs,
    )
    try:
        write_kpi(verdict, out, tag)
        if junit:
            write_junit(verdict, junit)
        if markdown:
            write_markdown(verdict, markdown)
    finally:  # after the files, which a closed pipe must not cost; and also when they can't be written
        print_table(verdict)
    raise typer.Exit(0 if verdict.passed else 1)


def _warn(text: str) -> None:
    print("warning:", printable(text), file=sys.stderr)


COMMANDS = [gate]
