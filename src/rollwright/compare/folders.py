"""Reading one of our output folders, or another trainer's logs, as runs."""

from __future__ import annotations

import functools
import math
import os
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from rollwright.compare.curves import FINAL_SHARE, episodes_behind, step_axis, training_curve
from rollwright.compare.rig import without_score_if_cut
from rollwright.compare.runs import METRICS, Folder, Run, Seed, grouped, usable_number
from rollwright.errors import UsageError
from rollwright.events.files import event_files, is_event_name
from rollwright.events.tables.files import is_monitor, stats_of
from rollwright.evidence.copies import find_copies
from rollwright.gate.confidence import episode_value
from rollwright.gate.discovery import LogJob, discover, lack_of_logs
from rollwright.gate.health import health_warnings
from rollwright.gate.logged import LoggedRun, read_run
from rollwright.gate.looks import read_looks
from rollwright.gate.names import family
from rollwright.gate.own import ENDINGS
from rollwright.gate.trainers import is_watched
from rollwright.results.experiment import (
    RunResults,
    is_experiment,
    read_experiment,
    read_plan,
    without_copies,
)
from rollwright.results.records import DamagedError

COMPARED_POINTS = 1_000  # at the end of a curve, to tell a copy


def read_folder(path: Path) -> Folder:
    if is_experiment(path):
        experiment = read_experiment(path)
        return Folder(experiment.name, path, _our_runs(experiment.runs), ours=True)
    if path.is_file() and not (is_event_name(path.name) or is_monitor(path) or stats_of(path)):
        raise UsageError(f"{path} is neither an event file nor a table with a step column; give its folder")
    found, runs, root = discover(path), {}, Path(os.path.abspath(path))
    if found.own:  # a part of an output folder, or several of them
        lone = all(root in (seed.folder.path, seed.folder.path.parent) for seed in found.own)
        return Folder(root.name, path, _our_runs(found.own), ours=True, lone=lone)
    for job in found.jobs:
        prefix = f"{job.workflow}:" if job.workflow else ""
        name, aliases = prefix + job.task, [prefix + part for part in _names_as_a_part(job, root)]
        seeds = list(map(_logged_seed, job.runs, _labels(job.runs)))
        if unlogged := job.newer_unlogged():
            seeds.append(Seed(unlogged.name, unlogged, "logged nothing"))
        runs[name] = Run(name, seeds, trained=True, copies=_copies(seeds), aliases=aliases)
    if not runs:
        raise UsageError(f"{path} {lack_of_logs(path)}")
    lone = all(job.lone or root.name in (job.task, job.whole_task) for job in found.jobs)
    return Folder(root.name, path, runs, ours=False, lone=lone)


def _names_as_a_part(job: LogJob, root: Path) -> list[str]:
    if job.whole_task is not None:
        return []
    names, families = [job.declared_task], set(map(family, job.runs))
    if len(families) == 1 and (only := families.pop()):
        names.append(only if root.name == job.task else f"{job.task}/{only}")
    return [name for name in names if name]


def _our_runs(stored: list[RunResults]) -> dict[str, Run]:
    runs, plan_of = {}, functools.cache(read_plan)
    for name, own in grouped(stored, lambda results: results.name).items():
        flags = {key for results in own for key, value in (results.result or {}).items() if value}
        trained = bool(own[0].spec.get("train")) or "trained" in flags
        seeds = [_our_seed(results) for results in own]
        run = Run(name, seeds, trained, "on_hardware" in flags, own[0].spec, _copies(seeds))
        if not trained and isinstance(source := run.key("policy", "run"), str):
            # It differs from seed to seed as its source does. A seed that the source lacks plays the first.
            plan = plan_of(own[0].folder.path.parent.parent.parent) or {"runs": {}}
            known = plan["runs"].get(source, {}).get("seeds") or [results.seed for results in own]
            seeds = [
                replace(seed, training_seed=results.seed if results.seed in known else known[0])
                for seed, results in zip(run.seeds, own, strict=True)
            ]
            run = replace(run, seeds=seeds, trained=True)
        runs[name] = run
    return runs


def _our_seed(run: RunResults) -> Seed:
    path, result = run.folder.path, run.result
    seed = functools.partial(Seed, f"seed-{run.seed}", path, stored=run)
    if result is None:
        return seed(f"is unreadable: {run.damage}" if run.damage else "has no result")
    failure = None
    if not run.completed:
        status = ENDINGS[result["status"]]
        failure = f"{status}: {result['error']}" if result.get("error") else status
    facts = {key: result.get(key) for key in ("versions", "git", "hardware")}
    try:
        episodes, timers, looks = (
            run.folder.read_episodes(),
            run.folder.read_timings(),
            read_looks(run.folder),
        )
    except DamagedError as error:
        return seed(failure or f"is unreadable: {error}", facts=facts)
    episodes.sort(key=lambda episode: _number(episode.get("index")))
    if failure is None and len(episodes) < _number(result.get("episodes")):
        failure = f"has {len(episodes)} of its {result['episodes']} episodes in {run.folder.episodes.name}"
    steps = _number(result.get("steps"))
    train_steps = steps if result.get("trained") else 0
    if train_steps:  # its timers also cover the evaluation
        steps += sum(episode_value(episode, "episode_length") or 0 for episode in episodes)
    played, episodes = episodes, without_copies(episodes, result.get("copied_episodes"))
    env = run.spec.get("env")
    if result.get("on_hardware") or (isinstance(env, dict) and env.get("remote")):
        episodes = list(map(without_score_if_cut, episodes))
    logged = None
    if failure is None and (train_steps or not episodes) and event_files(path):
        logged = read_run(path, is_watched)
    return seed(
        failure,
        episodes,
        _finals(logged) if logged and not episodes else {},
        timers,
        steps,
        facts=facts,
        stopped_early=bool(result.get("stopped_early") or looks),
        train_steps=train_steps,
        pace_us=max(0, _number(result.get("pace_us"))),
        train_episodes=_train_episodes(logged) if logged else 0,
        last_returns=_last_returns(logged) if logged else (),
        copied_episodes=len(played) - len(episodes),
    )


def _number(value: Any) -> float:
    return usable_number(value) or 0


def _copies(seeds: list[Seed]) -> list[list[str]]:
    """By their evaluation, or by their training."""
    done = [seed for seed in seeds if seed.failure is None]
    groups = {seed.label: [seed.label] for seed in done}
    for labels in (
        *find_copies({seed.label: seed.episodes for seed in done}),
        *find_copies({seed.label: ({"reward": value} for value in seed.last_returns) for seed in done}),
    ):
        joined = {member for label in labels for member in groups[label]}
        groups |= {member: [label for label in groups if label in joined] for member in joined}
    return [group for label, group in groups.items() if len(group) > 1 and label == group[0]]


def _labels(paths: list[Path]) -> list[str]:
    """As much of each path's end as tells them apart: every seed's folder may hold a `PPO_1`."""
    runs = [path.parent if path.name == "summaries" else path for path in paths]
    depth = 1
    while len({run.parts[-depth:] for run in runs}) < len(set(runs)):
        depth += 1
    return ["/".join(run.parts[-depth:]) for run in runs]


def _logged_seed(path: Path, label: str) -> Seed:
    logged = read_run(path, is_watched)
    finals, reward, speed = _finals(logged), logged.curve("reward"), logged.curve("steps_per_second")
    faults = list(logged.faults)
    if not faults and reward is not None and "reward" not in finals:
        faults = ["its last rewards are not finite"]
    rates = speed.values[np.isfinite(speed.values) & (speed.values > 0)] if speed is not None else []
    return Seed(
        label,
        path,
        f"failed: {'; '.join(faults)}" if faults else None,
        finals=finals,
        steps=float(reward.steps[-1]) if reward is not None and len(reward.steps) else 0,
        speed=float(np.median(rates)) if len(rates) else None,
        facts={"trainer": logged.trainer_name},
        timers=logged.saved.timers if logged.saved else {},
        timed_steps=logged.saved.steps if logged.saved else 0,
        warnings=[*health_warnings(logged.log, logged.trainer), *filter(None, [logged.why_no_timers])],
        train_episodes=_train_episodes(logged),
        last_returns=_last_returns(logged),
        axis=step_axis(logged),
    )


def _train_episodes(logged: LoggedRun) -> float:
    lengths = training_curve(logged, "episode_length")
    return 0 if lengths is None else float(episodes_behind(lengths).sum())


def _last_returns(logged: LoggedRun) -> list[float]:
    curve = training_curve(logged, "reward")
    return [] if curve is None else curve.values[-COMPARED_POINTS:].tolist()


def _finals(logged: LoggedRun) -> dict[str, float]:
    finals = {}
    for metric in METRICS:
        curve = logged.curve(metric)
        if curve is not None and len(curve.values):
            tail = curve.values[-math.ceil(FINAL_SHARE * len(curve.values)) :].astype(float)
            if (np.abs(tail) < 1e150).all():
                finals[metric] = float(tail.mean())
    return finals
