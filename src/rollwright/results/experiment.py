"""An experiment's folder, read as a list of every run that was planned."""

from __future__ import annotations

import os
import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from rollwright.errors import UsageError
from rollwright.files import FORMAT_VERSION, write_json
from rollwright.results.folder import RunFolder
from rollwright.results.records import DamagedError, read_record
from rollwright.results.suites import SweepPoint
from rollwright.results.trials import TrialFolder

PLAN_FILE = "plan.json"


@dataclass(frozen=True)
class RunResults:
    """One run and seed, whether or not it ever started."""

    name: str
    seed: int
    folder: RunFolder
    result: dict[str, Any] | None
    """The content of result.json; None where it is missing or damaged."""
    spec: dict[str, Any]
    """The run's keys, after `shared`, sweeps and overrides, as JSON."""
    damage: str | None = None
    """Why a result.json that exists can't be used."""
    foreign: bool = False
    """Whether the folder holds the work of another run, seed or experiment file."""
    sealed: bool = False
    """Whether it is in a blind trial that has not ended. Its result is then withheld, as if damaged."""
    point: SweepPoint | None = None
    """None outside a sweep, and where an older plan.json does not tell."""

    @property
    def swept(self) -> dict[str, Any]:
        """The value of each dotted key that its sweep sets."""
        return dict(self.point.values) if self.point else {}

    @property
    def key(self) -> str:
        """The name in kpi.json."""
        return f"{self.name}:seed-{self.seed}"

    @property
    def completed(self) -> bool:
        return self.result is not None and self.result["status"] == "completed"


@dataclass(frozen=True)
class ExperimentResults:
    name: str
    path: Path
    runs: list[RunResults]
    """Sorted by name and seed."""


def without_copies(episodes: Iterable[dict[str, Any]], copied: Any) -> list[dict[str, Any]]:
    """The episodes that count. `copied` is a result's `copied_episodes`, which older ones lack."""
    indices = {index for index in copied if isinstance(index, int)} if isinstance(copied, list) else set()
    return [e for e in episodes if not (isinstance(e.get("index"), int) and e["index"] in indices)]


def is_experiment(path: Path) -> bool:
    """Whether `path` is the output folder of `rollwright run`."""
    return os.path.isfile(path / PLAN_FILE) or any(path.glob("runs/*/seed-*/result.json"))


def write_plan(
    path: Path,
    name: str,
    runs: Mapping[str, tuple[Iterable[int], Mapping[str, Any]]],
    digests: Mapping[str, str] | None = None,
    trials: Mapping[str, Any] | None = None,
    points: Mapping[str, SweepPoint] | None = None,
) -> None:
    """Record each run's seeds and spec, so that a run that never reports is known to be missing."""
    listed = {
        run: {"seeds": list(seeds), "spec": spec, "spec_digest": (digests or {}).get(run)}
        for run, (seeds, spec) in runs.items()
    }
    for run, point in (points or {}).items():
        listed[run]["sweep"] = {"name": point.sweep, "values": point.values}
    plan = {"format_version": FORMAT_VERSION, "name": name, "runs": listed}
    write_json(path / PLAN_FILE, plan | ({"trials": trials} if trials else {}))


def read_plan(path: Path) -> dict[str, Any] | None:
    """The content of plan.json: `name`, and `runs`, which maps a name to its `seeds` and `spec`."""
    plan = read_record(path / PLAN_FILE)
    if plan is not None and not (
        isinstance(plan.get("name"), str)
        and isinstance(plan.get("runs"), dict)
        and all(_is_planned_run(name, run) for name, run in plan["runs"].items())
        and ("trials" not in plan or _names_planned_runs(plan["trials"], plan["runs"]))
    ):
        raise DamagedError(path / PLAN_FILE, "it does not list runs with their seeds and specs")
    return plan


def read_experiment(path: Path | str) -> ExperimentResults:
    """List every planned run. Without a plan, as in a folder put together by hand, list those found."""
    path = Path(path)
    if not is_experiment(path):
        cause = "it holds no runs" if path.is_dir() else "there is no such folder"
        raise UsageError(f"{path} is not the output folder of `rollwright run`: {cause}")
    plan = read_plan(path)
    if plan is None:
        name = path.resolve().name
        runs = [
            _read_run(path, found.parent.name, int(found.name.removeprefix("seed-")), None)
            for found in path.glob("runs/*/seed-*")
            if re.fullmatch("seed-(0|[1-9][0-9]*)", found.name)
        ]
    else:
        name = plan["name"]
        runs = [
            replace(_read_run(path, run, seed, planned), point=_point(planned.get("sweep"), place))
            for place, (run, planned) in enumerate(plan["runs"].items())
            for seed in planned["seeds"]
        ]
        if plan.get("trials", {}).get("blind"):
            runs = _sealed(path, runs, plan["trials"]["runs"])
    return ExperimentResults(name, path, sorted(runs, key=lambda run: (run.name, run.seed)))


def _point(stored: Any, place: int) -> SweepPoint | None:
    return SweepPoint(stored["name"], stored["values"], place) if stored else None


def _sealed(path: Path, runs: list[RunResults], players: list[str]) -> list[RunResults]:
    """Every table, gate and report reads runs here, so none can give a blind trial away."""
    unfinished = {run.seed for run in runs if run.name in players and not run.completed}
    folders = {seed: TrialFolder.of(path, seed) for seed in unfinished}
    blind = {
        seed for seed, folder in folders.items() if folder.turns.exists() and not folder.unblinded.exists()
    }
    withheld = "its blind trial has not ended"
    return [
        replace(run, result=None, damage=withheld, sealed=True)
        if run.name in players and run.seed in blind and not run.foreign
        else run
        for run in runs
    ]


def _names_planned_runs(trials: Any, runs: Mapping[str, Any]) -> bool:
    names = trials.get("runs") if isinstance(trials, dict) else None
    if not (isinstance(names, list) and len(names) > 1 and all(str(name) in runs for name in names)):
        return False
    return all(isinstance(name, str) and runs[name]["seeds"] == runs[names[0]]["seeds"] for name in names)


def _is_planned_run(name: str, run: Any) -> bool:
    return (
        name not in ("", ".", "..")
        and not set(name) & set("/\\\0")
        and isinstance(run, dict)
        and isinstance(run.get("spec"), dict)
        and isinstance(run.get("seeds"), list)
        and all(type(seed) is int for seed in run["seeds"])
        and ("sweep" not in run or _is_point(run["sweep"]))
    )


def _is_point(point: Any) -> bool:
    return (
        isinstance(point, dict)
        and isinstance(point.get("name"), str)
        and isinstance(point.get("values"), dict)
    )


def _read_run(path: Path, name: str, seed: int, planned: dict[str, Any] | None) -> RunResults:
    folder, spec = RunFolder.of(path, name, seed), planned["spec"] if planned else {}
    try:
        result = folder.read_result()
    except DamagedError as error:
        return RunResults(name, seed, folder, None, spec, str(error))
    if result is None:
        return RunResults(name, seed, folder, None, spec)
    if planned is None:
        spec = result.get("spec", {})
    same_run = (result.get("name", name), result.get("seed", seed)) == (name, seed)
    # A later release's spec lists more defaults. Its digest, which leaves them out, is the same.
    digest = (planned or {}).get("spec_digest")
    same_keys = result.get("spec", spec) == spec or (digest and digest == result.get("spec_digest"))
    if not (same_run and same_keys):
        damage = f"{folder.result} comes from another run, seed or experiment file"
        return RunResults(name, seed, folder, None, spec, damage, foreign=True)
    return RunResults(name, seed, folder, result, spec)
