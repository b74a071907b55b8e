"""The suites in an experiment: which swept keys name a task, and which a setting that is tried on each."""

from __future__ import annotations

import json
import re
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

_TASK_KEY = re.compile(r"task|(evaluate\.)?env\.(id|target|remote|kwargs(\..*)?)", re.DOTALL)
Values = frozenset[tuple[str, str]]  # dotted keys, each with its value as JSON


@dataclass(frozen=True)
class SweepPoint:
    """Where a run lies in a sweep."""

    sweep: str
    """The name in the file, which all the runs of the sweep share."""
    values: Mapping[str, Any] = field(default_factory=dict)
    """By dotted key."""
    place: int = 0
    """In the file's order."""


@dataclass(frozen=True)
class Setting:
    name: str
    runs: Mapping[str, str | None]
    """The name of its run for each of the suite's tasks; None where a list of points has none."""


@dataclass(frozen=True)
class Suite:
    tasks: list[str]
    settings: list[Setting]


def find_suites(points: Mapping[str, SweepPoint]) -> list[Suite]:
    """`points` are by run. Sweeps over the same two or more tasks make one suite."""
    sweeps: dict[str, dict[str, Values]] = {}
    for run, point in sorted(points.items(), key=lambda item: item[1].place):
        sweeps.setdefault(point.sweep, {})[run] = frozenset(_leaves(point.values))
    suites: dict[frozenset[Values], Suite] = {}
    for sweep, runs in sweeps.items():
        task_of = {run: frozenset(v for v in own if _TASK_KEY.fullmatch(v[0])) for run, own in runs.items()}
        tasks = _task_names(dict.fromkeys(task_of.values()))
        if len(tasks) < 2:
            continue
        varied = _varied_within_a_task(runs, task_of)
        settings: dict[Values, dict[str, str | None]] = {}
        for run, own in runs.items():
            setting = frozenset(value for value in own if value[0] in varied)
            settings.setdefault(setting, dict.fromkeys(tasks.values()))[tasks[task_of[run]]] = run
        suite = suites.setdefault(frozenset(tasks), Suite(list(tasks.values()), []))
        for setting, label in _labels(settings).items():
            suite.settings.append(Setting(f"{sweep}-{label}" if label else sweep, settings[setting]))
    return list(suites.values())


def _leaves(values: Mapping[str, Any], above: str = "") -> Iterator[tuple[str, str]]:
    """A sweep may set `env.id`, or all of `env`."""
    for key, value in values.items():
        if isinstance(value, dict) and value:
            yield from _leaves(value, f"{above}{key}.")
        else:
            yield above + key, json.dumps(value, sort_keys=True, ensure_ascii=False)


def _varied_within_a_task(runs: Mapping[str, Values], task_of: Mapping[str, Values]) -> set[str]:
    """Any other key goes with its task, as an expert or a budget for each task does."""
    first: dict[Values, Values] = {}
    return {key for run, own in runs.items() for key, _ in own ^ first.setdefault(task_of[run], own)}


def _task_names(tasks: Iterable[Values]) -> dict[Values, str]:
    """`reach`, where words alone tell the tasks apart; else as `gravity=5`."""
    tasks = list(tasks)
    common = frozenset.intersection(*tasks)
    values = [[json.loads(value) for _, value in sorted(task - common)] for task in tasks]
    if all(own and all(isinstance(value, str) and value for value in own) for own in values):
        words = [", ".join(dict.fromkeys(own)) for own in values]
        if len(set(words)) == len(tasks):
            return dict(zip(tasks, words, strict=True))
    labels = _labels(task - common for task in tasks)
    return {task: labels[task - common] or "base" for task in tasks}


def _labels(points: Iterable[Values]) -> dict[Values, str]:
    """`gamma=0.9`, with whole keys and quoted text only where two would otherwise read alike."""
    points = list(points)
    short = [
        ",".join(f"{key.rpartition('.')[2]}={value.strip(chr(34))}" for key, value in sorted(point))
        for point in points
    ]
    keys = {key for point in points for key, _ in point}
    if len(set(short)) == len(points) and len({key.rpartition(".")[2] for key in keys}) == len(keys):
        return dict(zip(points, short, strict=True))
    return {point: ",".join(map("=".join, sorted(point))) for point in points}
