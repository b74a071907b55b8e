"""The verdict for a terminal or a CI log. No line is wrapped or cut, so a search finds it whole."""

from __future__ import annotations

from collections.abc import Iterator

from rich.cells import cell_len, set_cell_size
from rich.console import Console
from rich.text import Text

from rollwright.gate.rows import ASCII_BLOCKS, BLOCKS, HEADINGS, cells, headline, remarks, status
from rollwright.gate.verdict import JobVerdict, Verdict
from rollwright.text import printable

_STYLES = {"PASS": "green", "FAIL": "red", "WARN": "yellow", "failed": "red", "warning": "yellow"}


def print_table(verdict: Verdict) -> None:
    console = Console(soft_wrap=True, highlight=False)
    levels = BLOCKS if console.encoding.startswith("utf") else ASCII_BLOCKS
    lines = [line for job in verdict.jobs for line in _lines(job, levels)]
    lines.append(Text(headline(verdict), "bold green" if verdict.passed else "bold red"))
    for line in lines:
        line.plain = line.plain.encode(console.encoding, "backslashreplace").decode(console.encoding)
        console.print(line)


def _lines(job: JobVerdict, levels: str) -> Iterator[Text]:
    mark = status(job)
    source = f"  {printable(job.source)}" if job.source else ""
    yield Text.assemble(
        (mark, f"bold {_STYLES.get(mark, 'dim')}"), "  ", (printable(job.name), "bold"), (source, "dim")
    )
    if job.checks:
        rows = [HEADINGS, *(cells(check, levels) for check in job.checks)]
        styles = ["dim", *("" if check.passed else "red" for check in job.checks)]
        widths = [max(map(cell_len, column)) for column in zip(*rows, strict=True)]
        for row, style in zip(rows, styles, strict=True):
            yield Text("  " + "  ".join(map(set_cell_size, row, widths)).rstrip(), style)
    for kind, text in remarks(job):
        yield Text.assemble("  ", (f"{kind}:", _STYLES.get(kind, "dim")), f" {text}")
    yield Text()
