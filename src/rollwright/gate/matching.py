"""Which key of the thresholds file, and which `--task` or `--expect`, means which job."""

from __future__ import annotations

import difflib
import re
from collections.abc import Container, Set
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from rollwright.errors import UsageError, did_you_mean
from rollwright.gate.discovery import LogJob
from rollwright.gate.newest import NamedRun
from rollwright.gate.thresholds import ThresholdTable
from rollwright.gate.verdict import JobVerdict, without_data
from rollwright.results.experiment import RunResults


class Judged(NamedTuple):
    verdict: JobVerdict
    aliases: Set[str]
    """Other names that `--expect` and the file's keys may know its task by."""
    key: str | None
    tags: Container[str] = ()
    is_own: bool = False


def with_task(jobs: list[LogJob], task: str | None) -> list[LogJob]:
    """Name the one task that there is, or pick from several."""
    if task is None:
        return jobs
    if picked := [job for job in jobs if job.declared_task == task or (job.whole_task and job.task == task)]:
        jobs = picked + [job for job in jobs if job.task == task and job not in picked]
        return [replace(job, task=task, outer_task=None, declared_task=None) for job in jobs]
    tasks = sorted({job.whole_task or job.task for job in jobs})
    if len(tasks) > 1 and task not in tasks:
        known = [*tasks, *(job.declared_task for job in jobs if job.declared_task)]
        hint = did_you_mean(task, known) or "; point LOGS at one task's folder to give it this name"
        raise UsageError(f"--task {task}: the logs hold {len(tasks)} tasks, none of this name{hint}")

    def renamed(job: LogJob) -> LogJob:
        part = f"/{job.task.rpartition('/')[2]}" if job.whole_task not in (None, job.task) else ""
        return replace(
            job, task=task + part, whole_task=job.whole_task and task, outer_task=None, declared_task=None
        )

    return [renamed(job) for job in jobs if len(tasks) == 1 or (job.whole_task or job.task) == task]


def key_of_logged(
    job: LogJob, named: NamedRun, table: ThresholdTable, expected: list[str]
) -> tuple[NamedRun, str | None, set[str]]:
    """The run under the name that the call knows it by, its key, and its other names."""
    workflow, task = named.workflow, _task_name(job, named.workflow, table, expected)
    named = replace(named, task=task + named.task.removeprefix(job.task))
    # From the narrowest name to the widest. A pattern must not hide the exact key of a wider name.
    names = list(filter(None, (named.task, task, job.whole_task)))
    by_exact = [name for name in names if table.has_own_key(workflow, name)]
    key = next(filter(None, (table.key_for(workflow, name) for name in (*by_exact, *names))), None)
    aliases = set(filter(None, (*names, job.task, job.outer_task, job.declared_task)))
    return named, key, aliases


def key_of_own(run: RunResults, table: ThresholdTable) -> tuple[str | None, set[str]]:
    # In a folder of experiments, a run's name begins with its experiment's folder.
    names = list(dict.fromkeys([run.name, run.name.rpartition("/")[2]]))
    names += [run.point.sweep] if run.point else []  # a sweep's name stands for its runs
    pairs = [(name, task) for name in names for task in (f"seed-{run.seed}", name)]
    pairs.sort(key=lambda pair: not table.has_own_key(*pair))
    return next(filter(None, (table.key_for(*pair) for pair in pairs)), None), set(names)


def _task_name(job: LogJob, workflow: str, table: ThresholdTable, expected: list[str]) -> str:
    """The folder's name, unless the call knows the task by another."""
    if table.has_own_key(workflow, job.task):
        return job.task
    task = job.outer_task if job.outer_task and table.key_for(workflow, job.outer_task) else job.task
    declared = job.declared_task
    if declared is None or table.has_own_key(workflow, task):
        return task
    key, its_key, order = (
        table.key_for(workflow, task),
        table.key_for(workflow, declared),
        [*table.entries, None],
    )
    is_expected = not {declared, f"{workflow}:{declared}"}.isdisjoint(expected) and key == its_key
    is_keyed = table.has_own_key(workflow, declared) or order.index(its_key) < order.index(key)
    return declared if is_expected or is_keyed else task


def with_stray_keys(judged: list[Judged], table: ThresholdTable, expected: list[str]) -> list[Judged]:
    """Say where a key that names no job seems to be a job's, misspelt.

    Other trainers' files list many tasks with like names, so there it is a note, unless the job is expected.
    """
    used = {one.key for one in judged}.union(*map(_names, judged))
    stray = [key for key in table.entries if key not in used]
    for place, one in enumerate(judged):
        names = _names(one)
        undigited = {re.sub(r"\d+", "", name) for name in names}  # `reach_v2` is another run than `reach_v1`
        is_missed = one.key is None and not names.isdisjoint(expected)
        candidates = [key for key in stray if is_missed or re.sub(r"\d+", "", key) not in undigited]
        near = [
            key
            for key in candidates
            if difflib.get_close_matches(key.lower(), map(str.lower, names), 1, 0.75)
        ]
        job = one.verdict
        if near and (one.is_own or one.key is None):
            text = f"the key {near[0]!r} of the thresholds file matches no job; is it meant for this one?"
            is_warning = one.is_own or is_missed
            job = (
                replace(job, warnings=[*job.warnings, text])
                if is_warning
                else replace(job, notes=[*job.notes, text])
            )
        elif is_missed and stray and job.checks:
            job = replace(
                job, warnings=[*job.warnings, "it is expected, but no key of the thresholds file matches it"]
            )
        judged[place] = one._replace(verdict=job)
    return judged


def _names(one: Judged) -> set[str]:
    job = one.verdict
    return {job.name, job.task, *one.aliases, *(f"{job.workflow}:{alias}" for alias in one.aliases)}


def as_expected(judged: list[Judged], expected: list[str], path: Path) -> list[JobVerdict]:
    """The verdicts, and a failed one for each expected task that is absent."""
    jobs, present = [], set()
    for one in judged:
        job, names = one.verdict, _names(one)
        present |= names
        if job.finished and not (job.checks or job.in_a_mean) and not names.isdisjoint(expected):
            job = replace(job, warnings=[*job.warnings, "it is expected, but no threshold applies to it"])
        jobs.append(job)
    for name in dict.fromkeys(expected):
        if name not in present:
            workflow, _, task = name.partition(":") if ":" in name else ("unknown", "", name)
            cause = f"{name} was expected, but has no logs in {path}{did_you_mean(name, present)}"
            jobs.append(without_data(workflow, task, cause))
    return jobs
