"""What a tracker is told at the end: a run's results, timers and verdict, and the experiment's scores."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from rollwright.experiment.trackers.interface import Summary
from rollwright.gate.experiment import judge_experiment
from rollwright.gate.own import judge_run
from rollwright.gate.scores import score_suites
from rollwright.gate.verdict import JobVerdict
from rollwright.results.experiment import RunResults

MOST_TIMERS = 100
_TIMER_FIELDS = ("count", "total_ms", "self_ms", "mean_ms", "p50_ms", "p99_ms")


def run_summary(run: RunResults) -> Summary:
    """Without the text of an error, in which users' code may have put anything."""
    if run.result is None:  # a blind trial that has not ended, or a damaged file
        return {"status": "interrupted", "verdict": "failed", "reasons": "it has no result to show"}
    job, status = judge_run(run), run.result["status"]
    totals = {name: run.result.get(name) for name in ("steps", "episodes", "duration_s")}
    numbers = {f"final/{name}": value for name, value in (run.result["metrics"] | totals).items()}
    timers = run.folder.read_timings()
    for path in sorted(timers, key=lambda path: -timers[path].total_ms)[:MOST_TIMERS]:
        numbers |= {f"timing/{path}.{field}": getattr(timers[path], field) for field in _TIMER_FIELDS}
    reasons = "; ".join(job.reasons) if run.completed else "it did not complete"
    return {"status": status, "verdict": _word(job), "reasons": reasons, **_measured(numbers)}


def overall_summary(runs: Sequence[RunResults]) -> Summary | None:
    """None where there is no suite and no bound on a mean."""
    suites, verdict = score_suites(runs), judge_experiment(runs)
    means = [job for job in verdict.jobs if job.members]
    if not (suites or means):
        return None
    numbers = {f"gate/{job.workflow}/{check.name}": check.value for job in means for check in job.checks}
    for metric, settings in (item for suite in suites for item in suite.metrics.items()):
        for setting in settings:
            name, (low, high) = f"{metric}/{setting.name}", setting.overall.interval or (None, None)
            numbers |= {name: setting.overall.value, f"{name}.low": low, f"{name}.high": high}
            numbers |= {f"{name}/{task}": score.value for task, score in setting.tasks.items()}
    word = "passed" if any(job.checks for job in verdict.jobs) else "no gate"
    return {
        "status": "completed" if all(run.completed for run in runs) else "failed",
        "verdict": word if verdict.passed else "failed",
        "reasons": "; ".join(f"{job.name}: {reason}" for job in means for reason in job.reasons),
        **_measured(numbers),
    }


def _word(job: JobVerdict) -> str:
    if not job.passed:
        return "failed"
    return "passed" if job.checks else "in a mean" if job.in_a_mean else "no gate"


def _measured(numbers: dict[str, Any]) -> dict[str, float]:
    return {name: value for name, value in numbers.items() if isinstance(value, int | float)}
