"""`rollwright gate`: find the jobs, give each its thresholds, and judge them."""

from __future__ import annotations

import os
from collections import Counter
from collections.abc import Container, Iterable, Iterator, Mapping
from dataclasses import replace
from datetime import datetime, timedelta
from pathlib import Path
from typing import NamedTuple

from rollwright.errors import UsageError, did_you_mean
from rollwright.gate.discovery import LogJob, discover
from rollwright.gate.foreign import judge_logged, shown_path
from rollwright.gate.freshness import earliest_time, staleness
from rollwright.gate.health import broken_endings, health_warnings
from rollwright.gate.logged import LoggedRun, needed_for
from rollwright.gate.newest import newest_runs
from rollwright.gate.own import OwnRun
from rollwright.gate.reducers import split_reducer
from rollwright.gate.thresholds import ThresholdTable, read_threshold_table
from rollwright.gate.verdict import JobVerdict, Verdict, downsample, without_data
from rollwright.results.experiment import RunResults


class _Judged(NamedTuple):
    verdict: JobVerdict
    alias: str
    """Another name that `--expect` may know its task by."""
    tags: Container[str]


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
) -> Verdict:
    """The verdict of `rollwright gate`, whose options these are; `lower` and `upper` are `--min` and `--max`.

    Writes nothing. A wrong call or thresholds file raises `UsageError`; bad logs give a failed verdict.
    """
    if duration is not None and not 0 <= duration < 1e300:
        raise UsageError(f"--duration expects seconds, got {duration}")
    table = read_threshold_table(config, mode, lower or {}, upper or {})
    earliest = earliest_time(since, max_age)
    path = Path(logs)
    found = discover(path)
    foreign = with_task(found.jobs, task)
    if duration is not None and (found.own or len(foreign) > 1):
        raise UsageError("--duration is the time of one run of another trainer; point LOGS at that run")
    if task is not None and found.own and not foreign:
        raise UsageError("--task names another trainer's task; Rollwright's runs have their own names")
    judged = [one for job in foreign for one in _judge_job(job, table, duration, earliest)]
    judged += [_Judged(_judge_own(run, table, earliest), run.name, ()) for run in found.own]
    for name, error in table.misspellings.items():
        if not any(name in one.tags or name in one.verdict.metrics for one in judged):
            raise error
    jobs = _told_apart(_as_expected(judged, [expect] if isinstance(expect, str) else list(expect), path))
    if not any(job.checks for job in jobs):
        jobs = [_unbounded(job, table) if job.finished else job for job in jobs]
    if not jobs:
        cause = f"no logs: {path} {'holds no event files' if path.exists() else 'does not exist'}"
        jobs = [without_data("unknown", task or Path(os.path.abspath(path)).name, cause)]
    if strict:
        jobs = [replace(job, faults=[*job.faults, *job.warnings], warnings=()) for job in jobs]
    return Verdict([replace(job, skipped=job.skipped and job.passed) for job in jobs])


def with_task(jobs: list[LogJob], task: str | None) -> list[LogJob]:
    """Name the one task that there is, or pick from several."""
    if task is None:
        return jobs
    tasks = sorted({job.task for job in jobs})
    if len(tasks) > 1 and task not in tasks:
        hint = did_you_mean(task, tasks) or "; point LOGS at one task's folder to give it this name"
        raise UsageError(f"--task {task}: the logs hold {len(tasks)} tasks, none of this name{hint}")
    return [replace(job, task=task, outer_task=None) for job in jobs if len(tasks) == 1 or job.task == task]


def _judge_job(
    job: LogJob, table: ThresholdTable, duration: float | None, earliest: float | None
) -> Iterator[_Judged]:
    for named in newest_runs(job, needed_for(table.names())):
        has_own_key = named.task in table.entries or f"{named.workflow}:{named.task}" in table.entries
        if job.outer_task and not has_own_key and table.key_for(named.workflow, job.outer_task):
            named = replace(named, task=job.outer_task)
        key = table.key_for(named.workflow, named.task) or table.key_for(named.workflow, job.task)
        verdict = judge_logged(named, table.thresholds(key), duration)
        if verdict.finished:
            verdict = replace(
                verdict,
                faults=[*verdict.faults, *_stale(named.run, verdict, earliest)],
                notes=[*verdict.notes, *_key_note(table, key, verdict)],
                skipped=not verdict.checks,
            )
        yield _Judged(verdict, job.outer_task or job.task, named.run.log.tags)


def _stale(run: LoggedRun, job: JobVerdict, earliest: float | None) -> list[str]:
    """A fresh file that logs other tags does not make the judged curves fresh."""
    faults = staleness(run.log.last_scalar, earliest)
    for name in ("reward", *(split_reducer(check.name)[0] for check in job.checks)):
        curve = run.curve(name)
        if not faults and curve and 0 < curve.wall_times[-1] < (run.log.resumed or 0):
            faults = staleness(float(curve.wall_times[-1]), earliest, f"the points of {run.tag(name)}")
    return faults


def _as_expected(judged: list[_Judged], expected: list[str], path: Path) -> list[JobVerdict]:
    """The verdicts, and a failed one for each expected task that is absent."""
    jobs, present = [], set()
    for job, alias, _ in judged:
        names = {job.name, job.task, alias, f"{job.workflow}:{alias}"}
        present |= names
        if job.skipped and not names.isdisjoint(expected):
            job = replace(job, warnings=[*job.warnings, "it is expected, but no threshold applies to it"])
        jobs.append(job)
    for name in dict.fromkeys(expected):
        if name not in present:
            workflow, _, task = name.partition(":") if ":" in name else ("unknown", "", name)
            cause = f"{name} was expected, but has no logs in {path}{did_you_mean(name, present)}"
            jobs.append(without_data(workflow, task, cause))
    return jobs


def _judge_own(run: RunResults, table: ThresholdTable, earliest: float | None) -> JobVerdict:
    """As `rollwright run` judges it, and then as any trainer's logs are."""
    key = table.key_for(run.name, f"seed-{run.seed}") or table.key_for(run.name, run.name)
    own, thresholds = OwnRun(run), table.thresholds(key)
    verdict = replace(own.judge(thresholds), source=shown_path(run.folder.path))
    if not verdict.finished:
        return verdict
    logged = own.logged
    notes = _key_note(table, key, verdict)
    if thresholds.max_iterations:
        notes.append("max_iterations was not checked: a completed run made all its steps")
    faults = [*verdict.faults, *staleness(logged.log.ended if logged else None, earliest)]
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
    return replace(verdict, checks=checks, faults=faults, warnings=warnings, notes=notes)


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
