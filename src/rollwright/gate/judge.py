"""`rollwright gate`: find the jobs, give each its thresholds, and judge them."""

from __future__ import annotations

import functools
import os
from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import replace
from datetime import datetime, timedelta
from pathlib import Path

from rollwright.errors import UsageError, did_you_mean
from rollwright.events.reader import Log
from rollwright.gate.discovery import LogJob, discover, lack_of_logs
from rollwright.gate.foreign import judge_logged, shown_path
from rollwright.gate.freshness import clock_jumped, earliest_time, last_written, staleness
from rollwright.gate.health import broken_endings, health_warnings
from rollwright.gate.logged import LoggedRun, needed_for
from rollwright.gate.matching import (
    Judged,
    as_expected,
    key_of_logged,
    key_of_own,
    with_stray_keys,
    with_task,
)
from rollwright.gate.means import judge_means
from rollwright.gate.newest import NamedRun, each_run, newest_runs
from rollwright.gate.own import OwnRun
from rollwright.gate.reducers import split_reducer
from rollwright.gate.spec import Thresholds
from rollwright.gate.thresholds import ThresholdTable, read_threshold_table
from rollwright.gate.verdict import JobVerdict, Verdict, downsample, without_data
from rollwright.results.experiment import RunResults, is_experiment, read_experiment


def gate_logs(
    logs: str | os.PathLike[str],
    *,
    config: str | os.PathLike[str] | None = None,
    mode: str | None = None,
    lower: Mapping[str, float] | None = None,
    upper: Mapping[str, float] | None = None,
    task: str | None = None,
    expect: Iterable[str] = (),
    duration: float | None = None,
    since: datetime | None = None,
    max_age: timedelta | None = None,
    strict: bool = False,
    all_runs: bool = False,
) -> Verdict:
    """The verdict of `rollwright gate`, whose options these are; `lower` and `upper` are `--min` and `--max`.

    `all_runs` is `--all`.
    Writes nothing. A wrong call or thresholds file raises `UsageError`; bad logs give a failed verdict.
    """
    if duration is not None and not 0 <= duration < 1e300:
        raise UsageError(f"--duration expects seconds, got {duration}")
    table = read_threshold_table(config, mode, lower or {}, upper or {})
    earliest = earliest_time(since, max_age)
    path = Path(logs)
    found = discover(path)
    foreign = with_task(found.jobs, task)
    if duration is not None and (found.own or sum(len(job.runs) if all_runs else 1 for job in foreign) > 1):
        raise UsageError("--duration is the time of one run of another trainer; point LOGS at that run")
    if task is not None and found.own and not foreign:
        raise UsageError("--task names another trainer's task; Rollwright's runs have their own names")
    expected = [expect] if isinstance(expect, str) else list(expect)
    pick, wanted = each_run if all_runs else newest_runs, needed_for(table.names())
    judged = [
        _judge_logged(job, named, table, expected, duration, earliest)
        for job in foreign
        for named in pick(job, wanted)
    ]
    judged += [_judge_own(run, table, earliest) for run in found.own]
    means = _own_means(found.own, table)
    for name, error in table.misspellings.items():
        if not any(name in one.tags or name in one.verdict.metrics for one in judged):
            raise error
    jobs = _told_apart([*as_expected(with_stray_keys(judged, table, expected), expected, path), *means])
    if not any(job.checks for job in jobs):
        jobs = [_unbounded(job, table) if job.finished else job for job in jobs]
    if not jobs:
        cause = f"no logs: {path} {lack_of_logs(path)}"
        jobs = [without_data("unknown", task or Path(os.path.abspath(path)).name, cause)]
    if strict:
        jobs = [replace(job, faults=[*job.faults, *job.warnings], warnings=()) for job in jobs]
    return Verdict(
        [replace(job, skipped=job.skipped and job.passed) for job in jobs],
        [shown_path(folder) for folder in found.passed_over],
    )


def _judge_logged(
    job: LogJob,
    named: NamedRun,
    table: ThresholdTable,
    expected: list[str],
    duration: float | None,
    earliest: float | None,
) -> Judged:
    named, key, aliases = key_of_logged(job, named, table, expected)
    verdict = judge_logged(named, table.thresholds(key), duration)
    verdict = replace(verdict, not_judged=[shown_path(path) for path in named.others])
    if verdict.finished:
        verdict = replace(
            verdict,
            faults=[*verdict.faults, *_stale(named.run, verdict, earliest)],
            notes=[*verdict.notes, *_key_note(table, key, verdict)],
            skipped=not verdict.checks,
        )
    return Judged(verdict, aliases, key, named.run.log.tags)


def _stale(run: LoggedRun, job: JobVerdict, earliest: float | None) -> list[str]:
    """A fresh file that logs other tags does not make the judged curves fresh."""
    faults = [] if run.has_only_timers else staleness(last_written(run.log), earliest)
    if run.saved and (run.has_only_timers or any(check.name.startswith("timing/") for check in job.checks)):
        faults = faults or staleness(run.saved.saved_at, earliest, "the timers")
    for name in ("reward", *(split_reducer(check.name)[0] for check in job.checks)):
        curve = run.curve(name)
        if not faults and curve and 0 < curve.wall_times[-1] < (run.log.resumed or 0):
            faults = staleness(float(curve.wall_times[-1]), earliest, f"the points of {run.tag(name)}")
    return faults


def _judge_own(run: RunResults, table: ThresholdTable, earliest: float | None) -> Judged:
    key, aliases = key_of_own(run, table)
    return Judged(_own_verdict(run, table, key, earliest), aliases, key, is_own=True)


def _own_means(runs: list[RunResults], table: ThresholdTable) -> list[JobVerdict]:
    """Those that `runs` are part of. Each is taken over its whole experiment, also where LOGS is a part."""
    experiments: dict[Path, list[RunResults]] = {}
    for run in runs:
        experiments.setdefault(run.folder.path.parent.parent, []).append(run)
    jobs = []
    for folder, found in experiments.items():
        is_whole = folder.name == "runs" and is_experiment(folder.parent)
        # In a folder of experiments, a run's name begins with its experiment's folder.
        prefix = found[0].name[: found[0].name.rfind("/") + 1]
        planned = (
            read_experiment(folder.parent).runs
            if is_whole
            else [replace(run, name=run.name.removeprefix(prefix)) for run in found]
        )

        def extra(run: RunResults, prefix: str = prefix) -> Thresholds:
            return table.thresholds(key_of_own(replace(run, name=prefix + run.name), table)[0])

        keys = {run.key.removeprefix(prefix) for run in found}
        means = judge_means(planned, extra, due=functools.partial(_overlap, keys))
        jobs += [replace(job, workflow=prefix + job.workflow) for job in means]
    return jobs


def _overlap(some: set[str], others: set[str]) -> bool:
    return not some.isdisjoint(others)


def _own_verdict(
    run: RunResults, table: ThresholdTable, key: str | None, earliest: float | None
) -> JobVerdict:
    """As `rollwright run` judges it, and then as any trainer's logs are."""
    own, thresholds = OwnRun(run), table.thresholds(key)
    verdict = replace(own.judge(thresholds), source=shown_path(run.folder.path))
    if not verdict.finished:
        return verdict
    logged = own.logged
    notes = [*verdict.notes, *_key_note(table, key, verdict)]
    if not verdict.checks and not verdict.in_a_mean:
        notes.append("no threshold applies to this run")
    if thresholds.max_iterations:
        notes.append("max_iterations was not checked: a completed run made all its steps")
    log = logged.log if logged else Log()
    ended = last_written(log) if clock_jumped(log) else log.ended
    faults = [*verdict.faults, *staleness(ended, earliest)]
    if logged is None:
        return replace(verdict, faults=faults, notes=notes)
    faults += broken_endings(logged.log, logged.trainer) if logged.readable else logged.faults
    checks = [
        replace(check, curve=downsample(curve.values))
        if (curve := logged.curve(check.name)) and len(curve) > 1
        else check
        for check in verdict.checks
    ]
    warnings = (
        health_warnings(logged.log, logged.trainer) if run.result and run.result.get("trained", True) else []
    )
    return replace(
        verdict, checks=checks, faults=faults, warnings=[*verdict.warnings, *warnings], notes=notes
    )


def _key_note(table: ThresholdTable, key: str | None, job: JobVerdict) -> list[str]:
    if key is None and table.entries and job.checks:
        return ["no key of the thresholds file matches this job"]
    return [] if key in (None, job.name, job.task) else [f"thresholds from the key {key!r}"]


def _unbounded(job: JobVerdict, table: ThresholdTable) -> JobVerdict:
    if not table.entries:
        hint = "give --min, --max or --config"
    elif table.key_for(job.workflow, job.task):
        hint = "its key in the file has no bounds"
    else:
        near = did_you_mean(job.task, table.entries) or did_you_mean(job.name, table.entries)
        hint = f"no key of this mode matches {job.name!r} (--task names the task){near}"
    return replace(job, faults=[*job.faults, f"no threshold applied to any job: {hint}"])


def _told_apart(jobs: list[JobVerdict]) -> list[JobVerdict]:
    """Two folders can give one name, and in kpi.json a pass would then overwrite a failure."""
    counts = Counter(job.name for job in jobs)
    return [replace(job, task=f"{job.task} ({job.source})") if counts[job.name] > 1 else job for job in jobs]
