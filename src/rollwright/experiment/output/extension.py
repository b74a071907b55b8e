"""Making a folder's stored runs fit an experiment that asks for more of them.

Each step can be done twice, and the caller records the new plan last. So after a kill the same command
completes the change.
"""

from __future__ import annotations

import contextlib
import os
import shutil
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from rollwright.errors import UsageError
from rollwright.experiment.file.plan import Plan, RunId
from rollwright.experiment.file.spec import RunSpec
from rollwright.experiment.output.annealing import describe_annealing
from rollwright.experiment.output.inputs import has_work, policy_paths
from rollwright.files import FORMAT_VERSION, write_json, writing
from rollwright.gate.looks import Look, add_look, add_seed_look, looks_file
from rollwright.learn.algorithms import TrainSpec, data_of
from rollwright.policies.saved import BEST, CHOSEN, LAST
from rollwright.report.scores import CSV_FILE
from rollwright.results.experiment import RunResults, read_experiment
from rollwright.results.locks import is_claimed
from rollwright.results.trials import TrialFolder

EARLIER = "earlier"
_MERGED = ("kpi.json", "junit.xml", "timings.json", "report.html", CSV_FILE)
_REOPENED = {"status": "interrupted", "error": "it was given more to do, and has not done it yet"}


@dataclass(frozen=True)
class _Run:
    """A stored run and seed, with its old keys and its new."""

    stored: RunResults
    before: RunSpec
    now: RunSpec
    in_trial: bool

    @property
    def id(self) -> RunId:
        return RunId(self.stored.name, self.stored.seed)

    @property
    def trains_on(self) -> bool:
        return bool(self.before.train and self.now.train and self.now.train.steps > self.before.train.steps)

    @property
    def changes_checkpoint(self) -> bool:
        """Whether its folder will stand for another policy. Only a new `evaluate` can choose anew."""
        chooses = self.now.train and self.now.evaluate and self.now.evaluate.checkpoint == "best"
        return self.trains_on or bool(chooses and not self.before.evaluate)

    @property
    def plays_on(self) -> bool:
        """An evaluation that a gate has ended early is not over under another gate."""
        cut = self.stored.result and self.stored.result.get("stopped_early") and not self.in_trial
        return _episodes(self.now) > _episodes(self.before) or bool(cut and self.now.gate != self.before.gate)


def extend(path: Path, plan: Plan, before: Mapping[str, RunSpec]) -> list[str]:
    """Reopen the runs that have more to do, and return notes for the user. A refusal changes nothing."""
    players = plan.trials.runs if plan.trials else ()
    runs = [
        _Run(run, before[run.name], plan.runs[run.name].spec, run.name in players)
        for run in read_experiment(path).runs
    ]
    if faults := list(_faults(path, plan, runs)):
        more = f" (and {len(faults) - 1:,} more like it)" if len(faults) > 1 else ""
        raise UsageError(f"the change would falsify what {path} holds: {faults[0]}{more}")
    notes = list(dict.fromkeys(note for run in runs for note in _notes(run)))
    with writing(path):
        for name in _MERGED:  # no earlier verdict may stand for the new plan
            (path / name).unlink(missing_ok=True)
        for run in runs:
            _amend(run)
    return notes


def _episodes(spec: RunSpec) -> int:
    return spec.evaluate.episodes if spec.evaluate else 0


def _stops_early(spec: RunSpec) -> bool:
    return bool(spec.gate and spec.gate.stop_early)


def _faults(path: Path, plan: Plan, runs: list[_Run]) -> Iterator[str]:
    by_id = {run.id: run for run in runs}
    growing = [run for run in runs if run.trains_on or run.plays_on]
    for run in runs:
        folder = run.stored.folder
        if run.before != run.now and is_claimed(folder.path):
            yield f"another command is running {run.id} with its old keys; wait for it"
        if run.stored.foreign and not _is_amended(run):
            yield f"{run.stored.damage}; move that folder away"
        if run.in_trial and TrialFolder.of(path, run.id.seed).turns.exists():
            if run.trains_on:
                yield f"{run.id} has played in its trial; train it on as a new run, with `policy.run`"
            if len(run.now.seeds) > len(run.before.seeds):
                yield "a trial's seeds share its risk, so it takes no more once begun; choose another --out"
        if run.trains_on and run.now.record and run.before.evaluate and folder.episodes.exists():
            yield (
                f"the dataset of {run.id} holds the evaluation of a policy that more steps would replace; "
                "train it on as a new run, with `policy.run`"
            )
        if has_work(folder):
            yield from _lost_sources(plan, run, by_id, growing)


def _lost_sources(plan: Plan, run: _Run, by_id: Mapping[RunId, _Run], growing: list[_Run]) -> Iterator[str]:
    """Where the checkpoint or the recording that `run` was made with would no longer be its source's."""
    way_out = f"delete {run.stored.folder.path} to make it anew"
    needs = plan.needs_of(run.id)
    for source, what in needs.items():
        seeds = next(other.before.seeds for other in by_id.values() if other.id.name == source.name)
        if (used := run.id.seed if run.id.seed in seeds else seeds[0]) != source.seed:
            old_source = RunId(source.name, used)
            yield f"{run.id} was made with the {what} of {old_source}, not of {source}; {way_out}"
    checkpoints = _resolved(plan, policy_paths(run.now))
    datasets = _resolved(plan, [entry.path for entry in data_of(run.now.train) if entry.path])
    for grown in growing if needs or checkpoints or datasets else ():
        home = grown.stored.folder.path.resolve()
        if grown.id in plan.data_sources_of(run.id) or any(p.is_relative_to(home) for p in datasets):
            yield f"{run.id} has learned from the recording of {grown.id}, which would grow; {way_out}"
        own = [p for p in checkpoints if p.is_relative_to(home) and not p.is_relative_to(home / EARLIER)]
        if grown.changes_checkpoint and (own or grown.id == plan.source_of(run.id)):
            yield f"{run.id} was made with the checkpoint of {grown.id}, which would change; {way_out}"


def _resolved(plan: Plan, paths: list[str]) -> list[Path]:
    return [(plan.source_dir / os.path.expanduser(path)).resolve() for path in paths]


def _is_amended(run: _Run) -> bool:
    """By a command that was killed before it recorded the plan."""
    result = run.stored.folder.read_result() or {}
    found = result.get("name"), result.get("seed"), result.get("spec_digest")
    return found == (run.id.name, run.id.seed, run.now.digest())


def _notes(run: _Run) -> Iterator[str]:
    name, old, new, folder = run.id.name, run.before.train, run.now.train, run.stored.folder
    bounds = run.now.gate.bounds() if run.now.gate else ()
    if run.trains_on and old and new and (done := (run.stored.result or {}).get("steps")):
        yield f"{name} trains on from step {done:,} to {new.steps:,}: {describe_annealing(old, new, done)}"
        if folder.episodes.exists():
            archive = _archive(old, run.stored.result)
            yield f"{name} is then evaluated anew; its evaluation so far moves to {archive}/"
    elif run.plays_on and folder.episodes.exists() and any(bound.confidence for *_, bound in bounds):
        yield f"{name} plays more episodes; a bound with a confidence allows for the earlier verdict"


def _archive(train: TrainSpec, result: Mapping[str, Any] | None) -> str:
    """Where a run's folder keeps what it held before it got more steps."""
    return f"{EARLIER}/step-{result['steps'] if result and result.get('training_stopped') else train.steps}"


def _amend(run: _Run) -> None:
    folder, result = run.stored.folder, None
    with contextlib.suppress(UsageError):  # a damaged result is about to be replaced
        result = folder.read_result()
    archive = None
    if run.trains_on and run.before.train and (run.stored.completed or folder.episodes.exists()):
        archive = folder.path / _archive(run.before.train, result)
        (archive / "checkpoint").mkdir(parents=True, exist_ok=True)
        for file in (*(folder.checkpoint / name for name in (LAST, BEST, CHOSEN)), folder.timings):
            if file.exists():
                shutil.copyfile(file, archive / file.relative_to(folder.path))
        if run.stored.result:
            write_json(archive / folder.result.name, run.stored.result)
    elif (run.plays_on or _stops_early(run.now) != _stops_early(run.before)) and folder.episodes.exists():
        seen = result["episodes"] if result and result["status"] == "completed" else _episodes(run.before)
        add_look(folder, Look(seen, _stops_early(run.before)))
    if len(run.now.seeds) > len(run.before.seeds) and run.stored.completed and not run.trains_on:
        add_seed_look(folder, run.before.seeds)
    if result and result.get("spec_digest") != (digest := run.now.digest()):
        result |= {"spec": run.now.model_dump(mode="json"), "spec_digest": digest}
        if run.trains_on or run.plays_on:
            _keep_speed(run, result)
            result |= _REOPENED | {"metrics": _of_training(result["metrics"]), "slots": []}
            result |= {"intervals": dict.fromkeys(result.get("intervals") or ())}
        folder.write_result(result | ({"episodes": 0} if archive else {}))
    if archive:
        videos = folder.videos.glob("episode-*.mp4")
        for file in (looks_file(folder), folder.bookmark, *videos, folder.episodes):
            if file.exists():
                os.renames(file, archive / file.relative_to(folder.path))


def _keep_speed(run: _Run, result: Mapping[str, Any]) -> None:
    """A completed evaluation has no bookmark any more, and its speed is to cover all its episodes."""
    if run.stored.completed and not run.now.train and (speed := result["metrics"].get("steps_per_second")):
        clock = {"ticks": result["steps"], "duration_s": result["steps"] / speed}
        write_json(run.stored.folder.bookmark, {"format_version": FORMAT_VERSION, **clock})


def _of_training(metrics: Mapping[str, object]) -> dict[str, object]:
    """An evaluation that is not finished has no means."""
    means = ("reward", "episode_length", "success_rate", "score", "assisted_success_rate")
    return {name: None if name in means or "/" in name else value for name, value in metrics.items()}
