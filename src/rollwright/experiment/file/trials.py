"""Which runs can be compared fairly in one trial."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import Any, Protocol

from rollwright.config.document import Document
from rollwright.errors import did_you_mean
from rollwright.experiment.file.spec import RunSpec
from rollwright.trials.spec import MOST_RUNS, TrialsSpec

_SHARED = ("seeds", "success", "reward", "video", "record")
_OWN_ENV_KEYS = {"chunk", "num_envs", "workers", "worker_timeout_s", "alike"}  # a trial plays in one env


class _Run(Protocol):
    @property
    def written_as(self) -> str: ...
    @property
    def spec(self) -> RunSpec: ...
    @property
    def document(self) -> Document: ...
    @property
    def data_sources(self) -> dict[str, int]: ...


def checked_trials(written: TrialsSpec, runs: Mapping[str, _Run], document: Document) -> TrialsSpec:
    """With each sweep's name replaced by its runs."""
    names: dict[str, None] = {}
    for place, wanted in enumerate(written.runs):
        if not (found := [name for name, run in runs.items() if wanted in (name, run.written_as)]):
            fault = f"there is no run {wanted!r}{did_you_mean(wanted, runs)}"
            raise document.error(("trials", "runs", place), fault)
        names |= dict.fromkeys(found)
    if not 2 <= len(names) <= MOST_RUNS:
        raise document.error(("trials", "runs"), f"a trial takes 2 to {MOST_RUNS} runs; got {len(names)}")
    trials, first = written.model_copy(update={"runs": list(names)}), next(iter(names))
    for name in names:
        spec = runs[name].spec
        for keys, fault in (*_own_faults(trials, spec), *_unlike(trials, spec, runs[first].spec, first)):
            raise runs[name].document.error(keys, f"{name} is in the trial, {fault}")
    for run in runs.values():
        for source in names.keys() & run.data_sources.keys():
            fault = f"{source} is in the trial, which comes last; learn from its recording in another file"
            raise run.document.error(("train", "data", run.data_sources[source]), fault)
    return trials


Fault = tuple[tuple[str, ...], str]


def _own_faults(trials: TrialsSpec, spec: RunSpec) -> Iterator[Fault]:
    if spec.evaluate is None:
        yield (), "so it needs evaluate, whose episodes are the most blocks to play"
    if spec.policy.type in ("operator", "replay"):
        yield ("policy",), f"where a policy of type {spec.policy.type} can't take turns with others"
    gate = spec.gate
    if trials.stop_early and gate and not gate.stop_early and any(b.confidence for *_, b in gate.bounds()):
        advice = "set gate.stop_early: true, for a test that allows it, or trials.stop_early: false"
        yield ("gate",), f"which may end early, and so would fool a bound with a confidence; {advice}"


def _unlike(trials: TrialsSpec, spec: RunSpec, first: RunSpec, name: str) -> Iterator[Fault]:
    own, other = _shared_keys(spec), _shared_keys(first)
    for keys in own:
        if own[keys] != other[keys]:
            yield keys, f"so its {'.'.join(keys)} must be the same as that of {name}"
    if (spec.task is None) != (first.task is None):
        yield ("task",), f"so either both it and {name} have a task, or neither has"
    if trials.blind and spec.evaluation_env.remote:
        chunks = spec.evaluation_env.chunk, first.evaluation_env.chunk
        shown = {("task",): (spec.task, first.task), ("planner",): (spec.planner, first.planner)}
        for keys, (one, another) in (shown | {("env", "chunk"): chunks}).items():
            if one != another:
                advice = f"give it that of {name}, or set trials.blind: false"
                yield keys, f"which is blind, and the robot's console would show its {keys[-1]}; {advice}"


def _shared_keys(spec: RunSpec) -> dict[tuple[str, ...], Any]:
    env = spec.evaluation_env.model_dump(exclude=_OWN_ENV_KEYS)
    if env["remote"]:
        env["kwargs"].pop("prefetch", None)
    shared: dict[tuple[str, ...], Any] = {(key,): getattr(spec, key) for key in _SHARED}
    shared["evaluate",] = spec.evaluate and spec.evaluate.episodes
    return shared | {("env", key): value for key, value in env.items()}
