"""Following an output folder for one tracker, in the tracker's own process."""

from __future__ import annotations

import contextlib
import os
import time
import traceback
from collections.abc import Callable, Iterator, Set
from pathlib import Path

from rollwright.events import read_scalars
from rollwright.events.files import event_files
from rollwright.experiment.trackers.feed import Feed
from rollwright.experiment.trackers.interface import Summary, TrackedRun, Tracker
from rollwright.experiment.trackers.redaction import Redactor
from rollwright.experiment.trackers.summaries import overall_summary, run_summary
from rollwright.results.experiment import RunResults, read_experiment

POLL_S = 2.0
_SHARE = 0.02  # of a core, at most, goes to following
_RETRY_S = 30.0
_MOST_FAILURES = 3  # in a row, after which the other runs would only fail as slowly


class Follower:
    """`keys` are the runs that this command answers for; None for all."""

    def __init__(
        self,
        tracker: Tracker,
        path: Path,
        store: Path,
        keys: Set[str] | None,
        redactor: Redactor,
        warn: Callable[[str], None],
        beat: Callable[[], None],
    ) -> None:
        self._tracker, self._path, self._store, self._keys = tracker, path, store, keys
        self._redactor, self._warn, self._beat = redactor, warn, beat
        self._runs = self._ours(read_experiment(path).runs)
        self._feeds: dict[str, Feed] = {}
        self._stamps: dict[str, list[tuple[int, int]]] = {}
        self._failures = 0

    def follow(self, is_over: Callable[[float], bool]) -> bool:
        """`is_over` waits for at most its seconds. Return whether the tracker has got everything."""
        pause_s = POLL_S
        while not is_over(pause_s):
            began = time.process_time()
            is_well = self.catch_up(final=False)
            pause_s = max(POLL_S if is_well else _RETRY_S, min((time.process_time() - began) / _SHARE, 60))
        return self.catch_up(final=True)

    def catch_up(self, final: bool) -> bool:
        """Send what has changed, and with `final` end every run. Return whether nothing failed."""
        stamps = {run.key: _stamp(run) for run in self._runs}
        due = {key for key, stamp in stamps.items() if stamp and (final or stamp != self._stamps.get(key))}
        if not due:
            return True
        experiment, failed = read_experiment(self._path), list[Exception]()
        self._failures = 0
        for run in self._ours(experiment.runs):
            if run.key in due and self._failures < _MOST_FAILURES:
                with self._surviving(failed):
                    self._send(experiment.name, run, final)
                    if not run.sealed:  # it opens when another run's file changes
                        self._stamps[run.key] = stamps[run.key]
        is_whole = all(run.completed or run.key in stamps for run in experiment.runs)
        if final and is_whole and self._failures < _MOST_FAILURES:
            with self._surviving(failed):
                self._send_overall(experiment.name, overall_summary(experiment.runs))
        return not failed

    def _send(self, experiment: str, run: RunResults, final: bool) -> None:
        if run.key not in self._feeds:
            if run.result is None:
                return
            path = self._store / "runs" / run.name / f"seed-{run.seed}.json"
            self._feeds[run.key] = Feed(self._tracker, path, run.result.get("started_at"), self._beat)
        # A run under way writes results that say `interrupted`.
        ends = final or (run.result is not None and run.result["status"] != "interrupted")
        has_curves = run.result is not None and event_files(run.folder.path)
        curves, clean = read_scalars(run.folder.path) if has_curves else {}, self._redactor
        keys = {key: value for key, value in run.spec.items() if value is not None and key != "seeds"}
        config = clean.value({"name": run.name, "seed": run.seed} | keys)
        tracked = TrackedRun(clean.text(experiment), config["name"], run.seed, config, run.folder.path)
        self._feeds[run.key].send(tracked, curves, self._cleaned(run_summary(run)) if ends else None)

    def _send_overall(self, experiment: str, summary: Summary | None) -> None:
        if summary:
            tracked = TrackedRun(self._redactor.text(experiment), "overall", None, {}, self._path)
            Feed(self._tracker, self._store / "overall.json", None, self._beat).send(
                tracked, {}, self._cleaned(summary)
            )

    def _cleaned(self, summary: Summary) -> Summary:
        text = self._redactor.text
        return {
            text(name): text(value) if isinstance(value, str) else value for name, value in summary.items()
        }

    def _ours(self, runs: list[RunResults]) -> list[RunResults]:
        return [run for run in runs if self._keys is None or run.key in self._keys]

    @contextlib.contextmanager
    def _surviving(self, failed: list[Exception]) -> Iterator[None]:
        try:
            yield
            self._failures = 0
        except Exception as error:
            traceback.print_exc()
            failed.append(error)
            self._failures += 1
            self._warn(f"{type(error).__name__}: {error}")
        self._beat()


def _stamp(run: RunResults) -> list[tuple[int, int]]:
    """It changes with the run's result or curves. Empty until there is a result."""
    try:
        found = [run.folder.result.stat(), *map(os.stat, event_files(run.folder.path))]
    except FileNotFoundError:
        return []
    return [(status.st_mtime_ns, status.st_size) for status in found]
