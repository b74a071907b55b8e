"""The experiment's timings: those of its completed runs, and their pooled totals."""

from __future__ import annotations

import json

from rollwright.files import FORMAT_VERSION, write_whole
from rollwright.results.experiment import ExperimentResults
from rollwright.results.folder import timers_to_json
from rollwright.timing.summary import TimerStats, merge_timers


def merge_timings(experiment: ExperimentResults) -> dict[str, TimerStats]:
    """Write DIR/timings.json and return the totals. Percentiles are those of all samples together."""
    runs = [(run, run.folder.read_timings()) for run in experiment.runs if run.completed]
    totals = merge_timers(timers for _, timers in runs)
    merged = {
        "format_version": FORMAT_VERSION,
        "totals": timers_to_json(totals),
        "runs": [{"name": run.name, "seed": run.seed, "timers": timers_to_json(own)} for run, own in runs],
    }
    # Not indented: that would take json's slow encoder, and put each histogram bucket on a line.
    write_whole(experiment.path / "timings.json", json.dumps(merged, allow_nan=False) + "\n")
    return totals
