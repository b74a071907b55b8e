"""Reading one of our output folders, or another trainer's logs, as runs."""

from __future__ import annotations

import math
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from rollwright.compare.runs import METRICS, Folder, Run, Trial
from rollwright.errors import UsageError
from rollwright.events.files import event_files
from rollwright.gate.confidence import episode_value
from rollwright.gate.discovery import discover
from rollwright.gate.health import doubts
from rollwright.gate.logged import LoggedRun, read_run
from rollwright.gate.trainers import is_watched
from rollwright.results.experiment import ExperimentResults, RunResults, is_experiment, read_experiment
from rollwright.results.records import DamagedError

FINAL_SHARE = 0.1  # of a curve's points: their mean is where training ended


def read_folder(path: Path) -> Folder:
    if is_experiment(path):
        return _our_folder(read_experiment(path))
    found, runs = discover(path), {}
    if found.own:  # a part of an output folder, or several of them
        return _our_folder(ExperimentResults(path.resolve().name, path, found.own))
    for job in found.jobs:
        name = f"{job.workflow}:{job.task}" if job.workflow else job.task
        trials = [_logged_trial(run) for run in job.runs]
        if unlogged := job.newer_unlogged():
            trials.append(Trial(unlogged.name, unlogged, "logged nothing"))
        runs[name] = Run(name, trials, trained=True)
    if not runs:
        cause = "holds neither Rollwright's runs nor event files" if path.exists() else "does not exist"
        raise UsageError(f"{path} {cause}")
    return Folder(path.resolve().name, path, runs, ours=False)


def _our_folder(experiment: ExperimentResults) -> Folder:
    seeds: dict[str, list[RunResults]] = {}
    for seed in experiment.runs:
        seeds.setdefault(seed.name, []).append(seed)
    runs = {
        name: Run(
            name,
            [replace(_our_trial(seed), stored=seed) for seed in own],
            trained=bool(own[0].spec.get("train")) or _any(own, "trained"),
            on_hardware=_any(own, "on_hardware"),
            spec=own[0].spec,
        )
        for name, own in seeds.items()
    }
    # A run that plays another's checkpoints differs from seed to seed as that one does.
    for name, run in runs.items():
        if run.key("policy", "type") == "checkpoint" and run.key("policy", "run"):
            runs[name] = replace(run, trained=True)
    return Folder(experiment.name, experiment.path, runs, ours=True)


def _any(seeds: list[RunResults], key: str) -> bool:
    return any(seed.result and seed.result.get(key) for seed in seeds)


def _our_trial(run: RunResults) -> Trial:
    label, path, result = f"seed-{run.seed}", run.folder.path, run.result
    if result is None:
        return Trial(label, path, f"is unreadable: {run.damage}" if run.damage else "has no result")
    failure = None
    if not run.completed:
        status = {"timed_out": "timed out", "interrupted": "was interrupted"}.get(result["status"], "failed")
        failure = f"{status}: {result['error']}" if result.get("error") else status
    facts = {key: result.get(key) for key in ("versions", "git", "hardware")}
    try:
        episodes, timers = run.folder.read_episodes(), run.folder.read_timings()
    except DamagedError as error:
        return Trial(label, path, failure or f"is unreadable: {error}", facts=facts)
    episodes.sort(key=lambda episode: _number(episode.get("index")))
    if failure is None and len(episodes) < _number(result.get("episodes")):
        failure = f"has {len(episodes)} of its {result['episodes']} episodes in {run.folder.episodes.name}"
    steps = _number(result.get("steps"))
    train_steps = steps if result.get("trained") else 0
    if train_steps:  # its timers also cover the evaluation
        steps += sum(episode_value(episode, "episode_length") or 0 for episode in episodes)
    finals = (
        _finals(read_run(path, is_watched)) if failure is None and not episodes and event_files(path) else {}
    )
    stopped_early = bool(result.get("stopped_early"))
    return Trial(
        label, path, failure, episodes, finals, timers, steps, None, facts, stopped_early, train_steps
    )


def _number(value: Any) -> float:
    return value if isinstance(value, int | float) and abs(value) < 1e150 else 0


def _logged_trial(path: Path) -> Trial:
    logged = read_run(path, is_watched)
    finals, reward, speed = _finals(logged), logged.curve("reward"), logged.curve("steps_per_second")
    faults = list(logged.faults)
    if not faults and reward is not None and "reward" not in finals:
        faults = ["its last rewards are not finite"]
    rates = speed.values[np.isfinite(speed.values) & (speed.values > 0)] if speed is not None else []
    return Trial(
        path.resolve().parent.name if path.resolve().name == "summaries" else path.resolve().name,
        path,
        f"failed: {'; '.join(faults)}" if faults else None,
        finals=finals,
        steps=float(reward.steps[-1]) if reward is not None and len(reward.steps) else 0,
        speed=float(np.median(rates)) if len(rates) else None,
        facts={"trainer": logged.trainer},
        doubts=doubts(logged.log, logged.kind),
    )


def _finals(logged: LoggedRun) -> dict[str, float]:
    finals = {}
    for metric in METRICS:
        curve = logged.curve(metric)
        if curve is not None and len(curve.values):
            tail = curve.values[-math.ceil(FINAL_SHARE * len(curve.values)) :].astype(float)
            if (np.abs(tail) < 1e150).all():
                finals[metric] = float(tail.mean())
    return finals
