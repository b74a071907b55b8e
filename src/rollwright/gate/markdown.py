"""The verdict as a Markdown summary for a CI page."""

from __future__ import annotations

import re
from collections.abc import Iterable
from pathlib import Path

from rollwright.files import write_whole
from rollwright.gate.rows import HEADINGS, cells, headline, remarks, status
from rollwright.gate.verdict import Verdict
from rollwright.text import printable


def write_markdown(verdict: Verdict, path: Path) -> None:
    jobs = sorted(verdict.jobs, key=lambda job: (job.passed, job.skipped))
    headings = ("result", "job", *HEADINGS)
    lines = [f"## Gate {headline(verdict)}", "", _row(headings), _row("---" for _ in headings)]
    notes = []
    for job in jobs:
        name = printable(job.name)
        for index, row in enumerate([cells(check) for check in job.checks] or [("",) * len(HEADINGS)]):
            first = (f"**{status(job)}**", _code(name)) if index == 0 else ("", "")
            lines.append(_row([*first, *map(_code, row)]))
        notes += [f"- {_code(name)} **{kind}:** {_code(text)}" for kind, text in remarks(job)]
    write_whole(path, "\n".join([*lines, "", *notes, ""]))


def _row(texts: Iterable[str]) -> str:
    return "| " + " | ".join(text.replace("|", "\\|") for text in texts) + " |"


def _code(text: str) -> str:
    """A code span: the one place where CI pages make no link, mention, emoji, formula or HTML of a text."""
    fence = "`" * (max(map(len, re.findall("`+", text)), default=0) + 1)
    padded = f" {text} " if "`" in text else text
    return f"{fence}{padded}{fence}" if text else ""
