"""What running or collecting an experiment returns."""

from __future__ import annotations

import functools
from collections.abc import Mapping, Sequence, Set
from dataclasses import dataclass, field
from pathlib import Path

from rollwright.errors import UsageError
from rollwright.gate.scores import SuiteScores
from rollwright.gate.verdict import JobVerdict
from rollwright.results.experiment import RunResults
from rollwright.trials.verdict import Trial


@dataclass(frozen=True)
class Outcome:
    name: str
    path: Path
    runs: Sequence[RunResults] = ()
    """Those that were asked for. Empty where the file's mistakes refused them all and left no folder."""
    failures: Mapping[str, Sequence[str]] = field(default_factory=dict)
    """By the key of each run that did not pass, why not."""
    left_out: int = 0
    """How many more runs the experiment plans."""
    ungated: Set[str] = frozenset()
    """The keys of the runs that no bound applies to. They pass by completing, however they scored."""
    warnings: Sequence[str] = ()
    """The gate's, and those about several runs together. A run's own are in its result."""
    merged: Sequence[str] = ()
    """The names of the merged files, once they are written."""
    mistakes: Sequence[UsageError] = ()
    """Those in the file that showed only when a run was built."""
    interrupted: bool = False
    trials: Sequence[Trial] = ()
    """Those that have begun, one for each seed."""
    jobs: Sequence[JobVerdict] = ()
    """The verdict on each of `runs`."""
    means: Sequence[JobVerdict] = ()
    """Those on means over seeds or tasks. One that fails is among `failures` too, by its name."""
    suites: Sequence[SuiteScores] = ()

    @functools.cached_property
    def only_in_means(self) -> Set[str]:
        """The keys of the runs that have no bound of their own, but are part of a mean that has."""
        return {job.name for job in self.jobs if job.in_a_mean and not job.checks}

    @property
    def passed(self) -> bool:
        return bool(self.runs) and not self.failures
