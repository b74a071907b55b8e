"""The experiment file, read into the runs that it asks for."""

from __future__ import annotations

import graphlib
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from pydantic import Field

from rollwright.config.document import ConfigError, Document, read_document
from rollwright.config.faults import joined
from rollwright.config.schema import Schema
from rollwright.errors import UsageError, did_you_mean
from rollwright.experiment.file.layers import layered
from rollwright.experiment.file.names import name_fault
from rollwright.experiment.file.spec import RunConfig, RunSpec
from rollwright.experiment.file.sweeps import Sweep, read_sweep, split_keys
from rollwright.experiment.file.trials import checked_trials
from rollwright.experiment.trackers.spec import Trackers, TrackerSpec
from rollwright.gate.reducers import split_mean
from rollwright.learn.algorithms import data_of
from rollwright.results.suites import SweepPoint, find_suites
from rollwright.trials.spec import TrialsSpec

MAX_RUNS = 10_000  # counting each seed


class ExperimentFile(Schema):
    """A Rollwright experiment: runs to train, evaluate, time and gate."""

    name: str | None = None
    """Names the output folder, results/<name>. The default is the file's name without its ending."""
    shared: dict[str, Any] | None = None
    """Keys merged under every run. A run's own values win."""
    runs: dict[str, dict[str, Any] | None] = Field(min_length=1)
    """The runs, by name."""
    trials: TrialsSpec | None = None
    """Runs to compare in shuffled blocks."""
    trackers: Trackers = Field(default_factory=list)
    """Where to send the runs as they go: `wandb`, `mlflow`, a mapping of keys, or a list of these."""


@dataclass(frozen=True)
class PlannedRun:
    name: str
    written_as: str
    """Its name in the file, which all the runs of a sweep share."""
    spec: RunSpec
    document: Document
    """Its keys, each with the place where it was written."""
    swept: Mapping[str, Any]
    """What its sweep sets, by dotted key."""

    @property
    def source(self) -> str | None:
        """The run whose checkpoint it uses."""
        return getattr(self.spec.policy, "run", None)

    @property
    def data_sources(self) -> dict[str, int]:
        """The runs whose recordings it learns from, each with its place in `train.data`."""
        return {entry.run: place for place, entry in enumerate(data_of(self.spec.train)) if entry.run}


@dataclass(frozen=True)
class RunId:
    """One run with one seed."""

    name: str
    seed: int

    def __str__(self) -> str:
        return f"{self.name}:seed-{self.seed}"


@dataclass(frozen=True)
class Plan:
    name: str
    runs: dict[str, PlannedRun]
    source_dir: Path
    document: Document
    overrides: Sequence[str]
    notes: Sequence[str]
    """Things that are allowed but may surprise."""
    trials: TrialsSpec | None = None
    trackers: Sequence[TrackerSpec] = ()

    def run_ids(self) -> list[RunId]:
        """In the file's order."""
        return [RunId(name, seed) for name, run in self.runs.items() for seed in run.spec.seeds]

    def points(self) -> dict[str, SweepPoint]:
        """Of the runs that sweeps made."""
        return _points(self.runs)

    def source_of(self, run_id: RunId) -> RunId | None:
        """Whose checkpoint `run_id` uses: that of the same seed, or else of the other run's first."""
        source = self.runs[run_id.name].source
        return None if source is None else self._beside(run_id, source)

    def data_sources_of(self, run_id: RunId) -> list[RunId]:
        """Whose recordings `run_id` uses, with seeds chosen likewise."""
        return [self._beside(run_id, source) for source in self.runs[run_id.name].data_sources]

    def needs_of(self, run_id: RunId) -> dict[RunId, str]:
        """The runs that must be completed before it, each with what it takes from them."""
        source = self.source_of(run_id)
        return dict.fromkeys(self.data_sources_of(run_id), "recording") | (
            {source: "checkpoint"} if source else {}
        )

    def _beside(self, run_id: RunId, source: str) -> RunId:
        seeds = self.runs[source].spec.seeds
        return RunId(source, run_id.seed if run_id.seed in seeds else seeds[0])

    def config(
        self,
        run_id: RunId,
        checkpoint: str | None = None,
        shares_env: bool = False,
        datasets: Mapping[str, str] | None = None,
    ) -> RunConfig:
        return RunConfig(
            experiment=self.name,
            name=run_id.name,
            seed=run_id.seed,
            spec=self.runs[run_id.name].spec,
            source_dir=str(self.source_dir),
            checkpoint=checkpoint,
            datasets=dict(datasets or {}),
            shares_env=shares_env,
        )

    def select(self, only: Sequence[str]) -> list[RunId]:
        """The runs that any `RUN[:SEED]` names, or all of them. A sweep's name stands for its runs."""
        chosen = {run_id for pattern in only for run_id in self._matching(pattern)}
        return [run_id for run_id in self.run_ids() if not only or run_id in chosen]

    def _matching(self, pattern: str) -> list[RunId]:
        name, colon, seed = pattern.partition(":")
        named = [
            run_id for run_id in self.run_ids() if name in (run_id.name, self.runs[run_id.name].written_as)
        ]
        if not named:
            hint = did_you_mean(name, self.runs) or "; `rollwright check` lists the runs"
            raise UsageError(f"--only {pattern}: there is no run {name!r}{hint}")
        found = [run_id for run_id in named if not colon or str(run_id.seed) == seed.removeprefix("seed-")]
        if not found:
            seeds = ", ".join(list(dict.fromkeys(str(run_id.seed) for run_id in named))[:20])
            raise UsageError(f"--only {pattern}: {name} has no seed {seed!r}; its seeds are {seeds}")
        return found


def read_experiment_file(path: Path, overrides: Sequence[str] = ()) -> Plan:
    """Validate the whole file. Imports none of the user's code."""
    return make_plan(read_document(path), overrides, path.stem.strip(". -"), path.absolute().parent)


def make_plan(written: Document, overrides: Sequence[str], default_name: str, source_dir: Path) -> Plan:
    document = _overridden(written, overrides)
    outline = document.validate(ExperimentFile)
    name = default_name if outline.name is None else outline.name
    if fault := name_fault(name):
        raise document.error(("name",), fault)
    runs = _validated(_fanned_out(list(_expanded(document, list(outline.runs), overrides))))
    _check_sources(runs)
    _check_means(runs)
    notes = list(_shadowed_overrides(document, overrides))
    if any(env.remote and env.kwargs.get("token") for run in runs.values() for env in run.spec.envs):
        notes.append(
            "env.kwargs.token is stored with the results and the report; set ROLLWRIGHT_TOKEN instead"
        )
    trials = outline.trials and checked_trials(outline.trials, runs, document)
    plan = Plan(name, runs, source_dir, document, tuple(overrides), notes, trials, outline.trackers)
    return replace(plan, notes=[*notes, *dict.fromkeys(_demonstrated_evaluations(plan))])


def _demonstrated_evaluations(plan: Plan) -> Iterator[str]:
    """Through checkpoints. A run sees that of its own `train.data` itself, and counts the episodes."""
    for run_id in plan.run_ids():
        teacher = plan.source_of(run_id) if plan.runs[run_id.name].spec.evaluate else None
        while teacher:
            for recording in plan.data_sources_of(teacher):
                if recording.seed == run_id.seed:
                    yield (
                        f"{run_id.name} is evaluated with the seeds of the episodes that {teacher.name} "
                        f"learns from, which flatters it in a simulator; give {recording.name} other `seeds`"
                    )
            teacher = plan.source_of(teacher)


Draft = tuple[str, str, Document, dict[str, Any]]  # the fields of a `PlannedRun`, before it is validated


def _override_keys(override: str) -> tuple[str, ...]:
    return split_keys(override.partition("=")[0])


def _overridden(written: Document, overrides: Sequence[str]) -> Document:
    document, known = written.with_overrides(overrides), written.at("runs").data
    runs = document.at("runs").data
    for name in runs if isinstance(runs, dict) and isinstance(known, dict) and known else ():
        if name not in known:  # far more often a slip than a wish for a new run
            raise document.error(("runs", name), f"the file has no such run{did_you_mean(name, known)}")
    for key in document.data:
        if key in RunSpec.model_fields or key == "sweep":
            raise document.error((key,), "this is a key of a run: put it under `shared` or `runs.<name>`")
    return document


def _expanded(document: Document, names: list[str], overrides: Sequence[str]) -> Iterator[Draft]:
    total = 0
    for name in names:
        if fault := name_fault(name):
            raise document.error(("runs", name), fault)
        merged = layered(document.at("runs", name), document.at("shared"))
        for key in merged.data.keys() - RunSpec.model_fields.keys() - {"sweep"}:
            if "tracker" in key:
                raise merged.error((key,), "`trackers` is a key of the whole file: put it beside `runs`")
            if "sweep" in did_you_mean(key, [*RunSpec.model_fields, "sweep"]):
                raise merged.error((key,), "unknown key; did you mean 'sweep'?")
        sweep, fixed = read_sweep(merged.at("sweep")), merged.without("sweep")
        seeds = fixed.at("seeds").data
        total += sweep.size * (max(len(seeds), 1) if isinstance(seeds, list) else 1)
        if total > MAX_RUNS:
            raise merged.error(("sweep" if sweep.axes else "seeds",), _too_many(total))
        _refuse_overriding_swept_keys(name, sweep, overrides)
        for point, layer in sweep.expand(name).items():
            yield point, name, layered(layer, fixed) if sweep.axes else fixed, sweep.values_in(layer)


def _too_many(total: int) -> str:
    count = f"{total:,}" if total < 10**15 else "over 10^15"
    return f"this makes {count} runs, counting each seed; the limit for one experiment is {MAX_RUNS:,}"


def _refuse_overriding_swept_keys(name: str, sweep: Sweep, overrides: Sequence[str]) -> None:
    for override in overrides:
        for keys in sweep.keys:
            if _override_keys(override) == ("runs", *split_keys(name), *keys):
                dotted = ".".join(keys)
                raise ConfigError(
                    f"override {override}: the sweep sets {dotted}; "
                    f"to change its values write runs.{name}.sweep.{dotted}=[...]"
                )


def _shadowed_overrides(document: Document, overrides: Sequence[str]) -> Iterator[str]:
    for override in overrides:
        section, *keys = _override_keys(override) or ("",)
        if section == "shared" and keys:
            own = [name for name in document.at("runs").data if document.at("runs", name, *keys).data != {}]
            if own and not isinstance(document.at("shared", *keys).data, dict):
                yield f"{override} does not change {', '.join(own)}: a run's own value wins over `shared`"


def _fanned_out(drafts: list[Draft]) -> Iterator[Draft]:
    """A run that uses a sweep's checkpoint becomes one run for each of the sweep's."""
    points: dict[str, list[str]] = {}
    for name, written_as, *_ in drafts:
        if name != written_as:
            points.setdefault(written_as, []).append(name)
    for name, written_as, document, values in drafts:
        source = document.at("policy", "run")
        if not isinstance(swept := source.data, str) or swept not in points or swept == written_as:
            yield name, written_as, document, values
            continue
        for point in points[swept]:
            own = document.with_value(("policy", "run"), source.with_value((), point, source.root.origin))
            yield name + point.removeprefix(swept), written_as, own, values | {"policy.run": point}


def _validated(drafts: Iterator[Draft]) -> dict[str, PlannedRun]:
    runs: dict[str, PlannedRun] = {}
    folded: set[str] = set()
    faults: dict[str, None] = {}
    total = 0
    for name, written_as, document, values in drafts:
        if fault := name_fault(name):
            raise document.error((), f"{name!r}: {fault}")
        if name.casefold() in folded:
            raise document.error((), f"two runs are named {name!r}, or differ only in upper and lower case")
        folded.add(name.casefold())
        try:
            runs[name] = PlannedRun(name, written_as, document.validate(RunSpec), document, values)
            total += len(runs[name].spec.seeds)
        except ConfigError as error:
            faults |= dict.fromkeys(str(error).splitlines())
            total += 1
        if total > MAX_RUNS:
            raise document.error((), _too_many(total))
    if faults:
        raise joined(list(faults))
    return runs


def _points(runs: Mapping[str, PlannedRun]) -> dict[str, SweepPoint]:
    return {
        name: SweepPoint(run.written_as, run.swept) for name, run in runs.items() if name != run.written_as
    }


def _check_means(runs: Mapping[str, PlannedRun]) -> None:
    suites = find_suites(_points(runs))
    in_suites = {name for suite in suites for setting in suite.settings for name in setting.runs.values()}
    for run in runs.values():
        for name, side, _ in run.spec.gate.bounds() if run.spec.gate and run.name not in in_suites else ():
            if split_mean(name)[1] == "tasks":
                fault = (
                    f"{run.written_as} needs a sweep over tasks for this, such as `sweep: {{env.id: [A, B]}}`"
                )
                raise run.document.error(("gate", f"{side}_thresholds", name), fault)


def _check_sources(runs: dict[str, PlannedRun]) -> None:
    places: dict[str, dict[str, tuple[str | int, ...]]] = {}  # by run, where it names each that it waits for
    for name, run in runs.items():
        named: list[tuple[str, tuple[str | int, ...]]] = (
            [(run.source, ("policy", "run"))] if run.source is not None else []
        )
        named += [(source, ("train", "data", place, "run")) for source, place in run.data_sources.items()]
        places[name] = dict(named)
        for source, keys in named:
            if source not in runs:
                fault = f"there is no run {source!r}{did_you_mean(source, runs)}"
            elif keys[0] == "policy" and runs[source].spec.train is None:
                fault = f"{source} does not train, so it leaves no checkpoint"
            elif keys[0] == "train" and runs[source].spec.record is None:
                fault = f"{source} has no `record`, so it leaves no dataset"
            else:
                continue
            raise run.document.error(keys, fault)
    try:
        graphlib.TopologicalSorter(places).prepare()
    except graphlib.CycleError as error:
        cycle = error.args[1]
        keys = places[cycle[0]][cycle[-2]]
        what = "checkpoints" if keys[0] == "policy" else "recordings"
        fault = f"these runs wait for each other's {what}: {' -> '.join(cycle)}"
        raise runs[cycle[0]].document.error(keys, fault) from None
