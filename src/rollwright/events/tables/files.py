"""Which of a folder's files are logs in CSV or JSON lines."""

from __future__ import annotations

import contextlib
from pathlib import Path

from rollwright.errors import RollwrightError
from rollwright.events.tables.columns import MONITOR_NAMES, STEP_NAMES, TIME_NAMES, plain, read_table

SUFFIXES = (".csv", ".tsv", ".jsonl", ".ndjson", ".json")
PROGRESS = ("progress.csv", "progress.json")


def table_files(folder: Path) -> list[Path]:
    """Stable-Baselines3's files, even if empty; without them, each table with a step column."""
    paths = sorted(
        path
        for path in folder.iterdir()
        if path.suffix.lower() in SUFFIXES and path.name[0] != "." and path.is_file()
    )
    progress = [path for path in paths if path.name in PROGRESS and (path.suffix == ".csv" or stats_of(path))]
    monitors = [path for path in paths if is_monitor(path)]
    return [*progress[:1], *monitors] or [path for path in paths if stats_of(path)]


def is_one_run(tables: list[Path]) -> bool:
    """`train.csv` and `eval.csv` with different stats are one run. Tables of the same stats are one each."""
    if tables[0].name in PROGRESS or is_monitor(tables[0]):
        return True
    stats = [name for path in tables for name in stats_of(path).difference(TIME_NAMES)]
    return len(stats) == len(set(stats))


def is_monitor(path: Path) -> bool:
    return path.name.endswith("monitor.csv") and _columns(path) >= MONITOR_NAMES


def stats_of(path: Path) -> set[str]:
    """The columns beside the steps in the file's first rows. Empty where it is no log."""
    names = _columns(path)
    return (
        names.difference(STEP_NAMES) if names >= MONITOR_NAMES or not names.isdisjoint(STEP_NAMES) else set()
    )


def _columns(path: Path) -> set[str]:
    with contextlib.suppress(RollwrightError, OSError):
        table = read_table(path, head_only=True)
        if path.suffix.lower() != ".json" or len(table.lines) > 1:  # one object is a file of settings
            return set(map(plain, table.columns))
    return set()
