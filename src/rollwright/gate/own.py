"""The gate on Rollwright's own runs: `reward` is the evaluation's mean return, and timers can be bounded."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace
from functools import cached_property
from typing import Any

from pydantic import ValidationError

from rollwright.errors import UsageError, did_you_mean
from rollwright.events.files import event_files
from rollwright.gate.confidence import Claim, cut_short, doubt_in_shape
from rollwright.gate.logged import LoggedRun, needed_for, read_run
from rollwright.gate.looks import judge_after_looks, read_looks
from rollwright.gate.reducers import Side, split_mean, split_reducer
from rollwright.gate.spec import CONFIDENT_METRICS, SHARES, Bound, GateSpec, Thresholds
from rollwright.gate.timers import check_timer
from rollwright.gate.verdict import Check, JobVerdict, compared, unmeasured, without_data
from rollwright.results.experiment import RunResults, without_copies
from rollwright.timing.summary import TimerStats

_RESULT_KEYS = {
    "duration": "duration_s",
    "training_time": "train_duration_s",
    "steps": "steps",
    "episodes": "episodes",
}
_WHY_NULL = {
    "reward": "the run has no evaluation, or part of an episode's reward is missing",
    "episode_length": "the run has no evaluation",
    "success_rate": "the run has no evaluation, or its env does not report success",
    "voids": "the run has no evaluation",
    "training_time": "the run did not train",
    "assisted_episodes": "the run has no evaluation",
    "assisted_success_rate": "the run has no evaluation, or its env does not report success",
    **dict.fromkeys(("control_rate_hz", "longest_gap_s", "idle_share"), "the run did not drive a robot"),
}
_LEAST_RATE = 0.9  # of the intended control rate
_WARNINGS, _WARNING_CHARACTERS = 20, 500
ENDINGS = {"failed": "failed", "timed_out": "timed out", "interrupted": "was interrupted"}


def judge_run(run: RunResults) -> JobVerdict:
    """A run without bounds passes when it completes."""
    return OwnRun(run).judge(Thresholds())


def stored_gate(run: RunResults) -> GateSpec:
    return GateSpec.model_validate(run.spec.get("gate") or {})


class OwnRun:
    """Reads timers, episodes and events only when a bound needs them."""

    def __init__(self, run: RunResults) -> None:
        self._run = run
        self._result: Mapping[str, Any] = run.result or {}
        self._names: list[str] = []

    def judge(self, extra: Thresholds) -> JobVerdict:
        """Apply the run's own bounds, and `extra`, which replace those of the same name and side."""
        run, task = self._run, f"seed-{self._run.seed}"
        source = str(run.folder.path)
        if run.result is None:
            return without_data(
                run.name, task, run.damage or "the run has no result: it never started", source
            )
        stops = _interruptions(run.result)
        warnings = list(map(_interruption_text, stops))
        warnings += _slow_rig(run.result)
        logged = run_warnings(run.result)
        job = JobVerdict(
            run.name,
            task,
            warnings=warnings,
            notes=[f"the run warned: {text}" for text in logged],
            source=source,
            interruptions=stops,
            run_warnings=logged,
        )
        if not run.completed:
            error = f": {run.result['error']}" if run.result.get("error") else ""
            return replace(job, faults=[f"the run {ENDINGS[run.result['status']]}{error}"], finished=False)
        try:
            gate = stored_gate(run)
        except ValidationError as error:
            return replace(job, faults=[f"the run's stored gate is not valid: {error.errors()[0]['msg']}"])
        bounds = {(name, side): bound for name, side, bound in (*gate.bounds(), *extra.bounds())}
        job = replace(job, in_a_mean=any(split_mean(name)[1] for name, _ in bounds))
        bounds = {key: bound for key, bound in bounds.items() if not split_mean(key[0])[1]}
        self._names = [name for name, _ in bounds]
        checks = [self._check(name, side, bound, gate.stop_early) for (name, side), bound in bounds.items()]
        numbers = {name: _number(self._values[name]) for name in (*run.result["metrics"], "duration")}
        metrics = {name: number for name, number in numbers.items() if number is not None}
        by_student = {
            c.name
            for c in checks
            if c.confidence and c.name not in SHARES and not bounds[c.name, c.side].range
        }
        doubts = filter(None, (doubt_in_shape(self._counted, name) for name in sorted(by_student)))
        return replace(job, checks=checks, warnings=[*warnings, *doubts], metrics=metrics)

    def measure(self, name: str, side: Side, bound: Bound) -> Check:
        """Apply one bound to a completed run."""
        self._names = [name]
        return self._check(name, side, bound, stop_early=False)

    @cached_property
    def logged(self) -> LoggedRun | None:
        """The run's event files, where it has any."""
        path = self._run.folder.path
        return read_run(path, needed_for(self._names)) if event_files(path) else None

    @cached_property
    def _values(self) -> dict[str, Any]:
        metrics = self._result["metrics"]
        unassisted = {
            "assisted_episodes": 0,
            "assisted_success_rate": metrics.get("success_rate"),
            "voids": 0,
        }
        evaluated = metrics.get("episode_length") is not None
        totals = {name: self._result.get(key) for name, key in _RESULT_KEYS.items()}
        return (unassisted if evaluated else {}) | metrics | totals

    @cached_property
    def _timers(self) -> dict[str, TimerStats]:
        return self._run.folder.read_timings()

    @cached_property
    def _episodes(self) -> list[dict[str, Any]]:
        return sorted(self._run.folder.read_episodes(), key=lambda line: _number(line.get("index")) or 0)

    @cached_property
    def _counted(self) -> list[dict[str, Any]]:
        return without_copies(self._episodes, self._result.get("copied_episodes"))

    def _check(self, name: str, side: Side, bound: Bound, stop_early: bool) -> Check:
        if helped := self._help_in(name, bound):
            return unmeasured(name, side, bound.value, f"a hand {helped}, so it is not the policy's own")
        try:
            if bound.confidence:
                return self._check_confident(name, side, bound, stop_early)
            if bound.consecutive_samples or split_reducer(name)[1]:
                return self._check_curve(name, side, bound)
            if name.startswith("timing/"):
                return check_timer(self._timers, name, side, bound.value)
            if name not in self._values and name not in _WHY_NULL:
                return self._check_curve(name, side, bound)
            if (value := _number(self._values.get(name))) is None:
                return unmeasured(name, side, bound.value, self._why_null(name))
        except UsageError as error:  # a damaged file fails its own run, not the whole verdict
            return unmeasured(name, side, bound.value, str(error))
        return compared(
            name, side, bound.value, value, "evaluation" if name in CONFIDENT_METRICS else "result.json"
        )

    def _help_in(self, name: str, bound: Bound) -> str:
        """What a hand did for a return or a length. A success that needed one is simply false."""
        tag, reducer = split_reducer(name)
        if tag.rpartition("/")[2].lower().replace(" ", "_") not in ("reward", "episode_length"):
            return ""
        of_curve = tag.startswith("Rollout/") or ("/" not in tag and (reducer or bound.consecutive_samples))
        if of_curve and self._result.get("trained"):
            steps = _number(self._values.get("human_steps"))
            return f"acted in {steps:,.0f} steps of training" if steps else ""
        episodes = _number(self._values.get("assisted_episodes"))
        return f"helped in {episodes:,.0f} of the episodes" if episodes else ""

    def _why_null(self, name: str) -> str:
        causes = ["some episodes have no score from 0 to 1"] if name == "score" else []
        if name == "reward" and self._result.get("episodes"):
            if ended := cut_short(self._counted, name):
                causes.append(f"episodes that were cut short have no reward: {ended}")
            if failed := _number(self._values.get("scores_failed")):
                causes.append(f"part of an episode's reward is missing, as {failed:g} of the scores failed")
        return "; ".join(causes) or _WHY_NULL.get(name, "result.json has no number for it")

    def _check_curve(self, name: str, side: Side, bound: Bound) -> Check:
        if self.logged is None:
            cause = f"it is no metric, and the run has no event files{did_you_mean(name, self._values)}"
            return unmeasured(name, side, bound.value, cause)
        if not self.logged.readable:
            return unmeasured(name, side, bound.value, self.logged.faults[0])
        return self.logged.check(name, side, bound)

    def _check_confident(self, name: str, side: Side, bound: Bound, stop_early: bool) -> Check:
        value, confidence = bound.value, bound.confidence or 0
        if name not in CONFIDENT_METRICS:
            return unmeasured(name, side, value, f"confidence applies to {', '.join(CONFIDENT_METRICS)}")
        episodes, slots = self._episodes, self._result.get("slots")
        if len(episodes) < (count := _number(self._result.get("episodes")) or 0):
            return unmeasured(
                name, side, value, f"episodes.jsonl holds {len(episodes)} of {count:g} episodes"
            )
        per_round = len(slots) if slots and isinstance(slots, list) else 1
        copied = self._result.get("copied_episodes")
        looks, claim = read_looks(self._run.folder), Claim(name, side, value, confidence, bound.range)
        passed, shown, message = judge_after_looks(looks, episodes, claim, stop_early, per_round, copied)
        how = f"shown at {confidence * 100:g}% confidence"
        return Check(name, side, value, shown, None if passed else message, how, confidence=confidence)


def _interruption_text(row: Mapping[str, Any]) -> str:
    count, plural = row["count"], "s" * (row["count"] != 1)
    what = {
        "void": f"the operator voided {count} episode{plural}, to be played again",
        "void_in_training": f"the operator voided {count} episode{plural} of the training",
        "stopped": f"interrupted {count} time{plural} by a stop",
        "rejected": f"interrupted {count} time{plural} by a rejection",
        "parked": f"interrupted {count} time{plural} to park the arm",
    }.get(row["cause"], f"interrupted {count} time{plural} by {row['cause']}")
    return what + (row["text"] and f": {row['text']}")


def run_warnings(result: Mapping[str, Any]) -> list[str]:
    """What the run logged, such as a success that did not count. Libraries warn too, so it fails nothing."""
    stored = result.get("warnings")
    return (
        [str(text)[:_WARNING_CHARACTERS] for text in stored[:_WARNINGS]] if isinstance(stored, list) else []
    )


def _slow_rig(result: Mapping[str, Any]) -> list[str]:
    """A policy that gets more time for each tick is not the one that will be deployed."""
    rate, intended = _number(result["metrics"].get("control_rate_hz")), _number(result.get("control_hz"))
    if rate is None or intended is None or rate >= _LEAST_RATE * intended:
        return []
    return [
        f"the robot ran at {rate:.4g} Hz in place of {intended:g}, so its scores may not hold at that rate"
    ]


def _interruptions(result: Mapping[str, Any]) -> list[dict[str, Any]]:
    stored = result.get("interruptions")
    return [
        {
            "cause": str(one.get("cause")),
            "text": str(one.get("text") or ""),
            "count": int(_number(one.get("count")) or 1),
        }
        for one in (stored if isinstance(stored, list) else [])
        if isinstance(one, dict)
    ]


def _number(value: Any) -> float | None:
    usable = isinstance(value, int | float) and not isinstance(value, bool) and abs(value) < 1e308
    return float(value) if usable else None
