"""The verdict on a whole output folder, by the runs' own `gate` keys."""

from __future__ import annotations

import os
from collections.abc import Sequence
from pathlib import Path

from rollwright.gate.junit import write_junit
from rollwright.gate.kpi import write_kpi
from rollwright.gate.means import judge_means
from rollwright.gate.own import judge_run
from rollwright.gate.verdict import Verdict
from rollwright.results.experiment import RunResults, read_experiment


def judge_experiment(runs: Sequence[RunResults]) -> Verdict:
    """Each planned run, and then each mean that is bounded."""
    return Verdict([*map(judge_run, runs), *judge_means(runs)])


def gate_experiment(path: str | os.PathLike[str], verdict: Verdict | None = None) -> Verdict:
    """Write kpi.json and junit.xml into the folder, which is judged first unless its `verdict` is known."""
    if verdict is None:
        verdict = judge_experiment(read_experiment(Path(path)).runs)
    write_kpi(verdict, Path(path, "kpi.json"))
    write_junit(verdict, Path(path, "junit.xml"))
    return verdict
