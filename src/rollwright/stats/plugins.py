"""Users' own writers, found by entry point."""

from __future__ import annotations

from importlib.metadata import entry_points
from pathlib import Path

from rollwright.errors import RollwrightError
from rollwright.stats.reporter import StatsWriter

GROUP = "rollwright.stats_writers"


def plugin_writers(folder: Path) -> list[StatsWriter]:
    """Call each installed entry point with the run's folder. It returns a writer, a list of them, or None."""
    writers: list[StatsWriter] = []
    for entry in sorted(entry_points(group=GROUP), key=lambda entry: entry.name):
        plugin = f"the stats writer plugin {entry.name!r} ({entry.value})"
        try:
            made = entry.load()(folder)
        except Exception as error:
            raise RollwrightError(f"{plugin} failed: {type(error).__name__}: {error}") from error
        for writer in made if isinstance(made, list | tuple) else [] if made is None else [made]:
            if not callable(getattr(writer, "write_stats", None)):
                raise RollwrightError(f"{plugin} gave a {type(writer).__name__}, which has no write_stats")
            writers.append(writer)
    return writers
