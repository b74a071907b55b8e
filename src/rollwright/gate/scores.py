"""A run's score over its seeds, and a suite's over its tasks. No part that is missing is ever left out."""

from __future__ import annotations

import math
from collections.abc import Container, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal, cast

from rollwright.errors import UsageError
from rollwright.evidence.copies import find_copies
from rollwright.evidence.intervals import Interval, is_binary
from rollwright.evidence.stratified import Units, mean_of_means, rate_interval, student_interval
from rollwright.gate.confidence import episode_value
from rollwright.gate.own import ENDINGS
from rollwright.gate.spec import SHARES
from rollwright.results.experiment import RunResults, without_copies
from rollwright.results.suites import Suite, find_suites

CONFIDENCE = 0.95
METRICS = ("success_rate", "score", "reward", "episode_length")  # the first that a suite has is its headline
_MOST_CAUSES = 3

Tasks = Mapping[str, str | None]  # by task, the name of its run
Episodes = list[dict[str, Any]]


class Missing(Exception):
    """Why there is no score."""


@dataclass(frozen=True)
class Sample:
    """One metric of one run."""

    episodes: Units
    """By seed and index."""
    seeds: Units
    """The mean of each. Seeds that played one checkpoint are one."""
    trained: bool

    def of_seeds(self, seeds: Container[object]) -> Sample:
        episodes = {key: value for key, value in self.episodes.items() if cast(tuple, key)[0] in seeds}
        return Sample(
            episodes, {seed: mean for seed, mean in self.seeds.items() if seed in seeds}, self.trained
        )


@dataclass(frozen=True)
class Score:
    value: float | None = None
    interval: Interval | None = None
    over: Literal["seeds", "episodes"] | None = None
    """What the interval allows to be luck."""
    seeds: int | None = None
    """The least that a task has."""
    episodes: int | None = None
    missing: str = ""
    """Why there is no value."""


@dataclass(frozen=True)
class SettingScores:
    name: str
    tasks: Mapping[str, Score]
    overall: Score


@dataclass(frozen=True)
class SuiteScores:
    tasks: list[str]
    metrics: Mapping[str, list[SettingScores]]
    """Each that some run has, the headline first."""


def score_suites(runs: Sequence[RunResults]) -> list[SuiteScores]:
    """`runs` are all those of an experiment."""
    board = Scoreboard(runs)
    return [board.of_suite(suite) for suite in board.suites]


def is_over_seeds(samples: Iterable[Sample]) -> bool:
    """Each seed of a training is another policy. Those of a fixed policy are only more episodes."""
    return any(sample.trained and len(sample.seeds) > 1 for sample in samples)


def is_rate(samples: Iterable[Sample], metric: str) -> bool:
    values = [value for sample in samples for value in sample.episodes.values()]
    return metric == "success_rate" or (metric != "episode_length" and is_binary(values))


def estimate(samples: Sequence[Sample], metric: str, confidence: float = CONFIDENCE) -> Score:
    """Each sample has equal weight."""
    episodes, seeds = [sample.episodes for sample in samples], [sample.seeds for sample in samples]
    rate, over_seeds = is_rate(samples, metric), is_over_seeds(samples)
    interval = (rate_interval if rate else student_interval)(episodes, confidence)
    if over_seeds:
        # Seeds that happen to agree must not make a score surer than its episodes are.
        wider = student_interval(seeds, confidence)
        if wider and interval:
            interval = min(wider[0], interval[0]), max(wider[1], interval[1])
        elif not rate or min(map(len, seeds)) < 2:
            interval = wider
    if interval and (rate or metric in SHARES):
        interval = max(interval[0], 0.0), min(interval[1], 1.0)
    value, counts = mean_of_means(seeds if over_seeds else episodes), map(len, episodes)
    return Score(value, interval, "seeds" if over_seeds else "episodes", min(map(len, seeds)), sum(counts))


def unfinished(run: RunResults) -> str | None:
    if run.result is None:
        return f"seed-{run.seed} has no result: {run.damage or 'it never started'}"
    return None if run.completed else f"seed-{run.seed} {ENDINGS[run.result['status']]}"


def lack_of_tasks(causes: Mapping[str, str], tasks: int) -> str:
    """In words, from the cause for each task that has no score."""
    if tasks == 1:
        return next(iter(causes.values()))
    named = [f"{task:.100} ({cause})" for task, cause in list(causes.items())[:_MOST_CAUSES]]
    more = " and more" * (len(causes) > _MOST_CAUSES)
    return f"no score for {len(causes):,} of {tasks:,} tasks: {', '.join(named)}{more}"


class Scoreboard:
    """The runs of one experiment. Each one's episodes are read once, when a score needs them."""

    def __init__(self, runs: Sequence[RunResults]) -> None:
        self.runs: dict[str, list[RunResults]] = {}
        for run in runs:
            self.runs.setdefault(run.name, []).append(run)
        self.suites = find_suites({run.name: run.point for run in runs if run.point})
        self._played: dict[str, dict[int, Episodes]] = {}

    def of_suite(self, suite: Suite) -> SuiteScores:
        names = [name for setting in suite.settings for name in setting.runs.values() if name]
        stored = [run.result["metrics"] for name in names for run in self.runs[name] if run.result]
        metrics = [metric for metric in METRICS if any(own.get(metric) is not None for own in stored)]
        scores = {
            metric: [
                SettingScores(
                    setting.name,
                    {task: self.score({task: setting.runs[task]}, metric) for task in suite.tasks},
                    self.score(setting.runs, metric),
                )
                for setting in suite.settings
            ]
            for metric in metrics or ["reward"]
        }
        return SuiteScores(suite.tasks, scores)

    def score(self, tasks: Tasks, metric: str) -> Score:
        try:
            return estimate(self.samples(tasks, metric), metric)
        except Missing as cause:
            return Score(missing=str(cause))

    def samples(self, tasks: Tasks, metric: str) -> list[Sample]:
        """One for each task, or else raises `Missing`."""
        samples, causes = [], {}
        for task, name in tasks.items():
            try:
                samples.append(self._sample(self.completed(name), metric))
            except (Missing, UsageError) as cause:  # a damaged file costs only its own score
                causes[task] = str(cause)
        if causes:
            raise Missing(lack_of_tasks(causes, len(tasks)))
        return samples

    def completed(self, name: str | None) -> list[RunResults]:
        """All the seeds of a run, or else raises `Missing`."""
        if name is None:
            raise Missing("the sweep has no such point")
        runs = self.runs[name]
        causes = [cause for run in runs if (cause := unfinished(run))]
        # Without plan.json, only a run's own keys tell which seeds it should have.
        planned = runs[0].spec.get("seeds")
        found = [run.seed for run in runs]
        causes += (
            [f"seed-{n} is not here" for n in planned if n not in found] if type(planned) is list else []
        )
        if causes:
            raise Missing(causes[0] + (f", and {len(causes) - 1:,} more like it" if causes[1:] else ""))
        return runs

    def _sample(self, runs: list[RunResults], metric: str) -> Sample:
        if metric not in SHARES and any(_metrics(run).get("assisted_episodes") for run in runs):
            raise Missing("a hand helped, so it is not the policy's own")
        source = self._source_seeds(runs[0])
        episodes: dict[Any, float] = {}
        by_policy: dict[int, list[float]] = {}
        for seed, played in self._episodes(runs).items():
            values = [known for episode in played if (known := episode_value(episode, metric)) is not None]
            if not played:
                raise Missing("it has no evaluation")
            if lacking := len(played) - len(values):
                raise Missing(
                    f"{metric} is missing in {lacking:,} of {len(played):,} episodes of seed-{seed}"
                )
            episodes |= {(seed, place): value for place, value in enumerate(values)}
            by_policy.setdefault(seed if not source or seed in source else source[0], []).extend(values)
        seeds: Units = {seed: math.fsum(values) / len(values) for seed, values in by_policy.items()}
        return Sample(episodes, seeds, trained=bool(runs[0].spec.get("train") or source))

    def _source_seeds(self, run: RunResults) -> list[int]:
        """Those of the run whose checkpoints it plays. A seed that the source lacks plays the first."""
        policy = run.spec.get("policy")
        source = policy.get("run") if isinstance(policy, dict) and not run.spec.get("train") else None
        if not isinstance(source, str):
            return []
        return (source in self.runs and self.runs[source][0].spec.get("seeds")) or run.spec.get("seeds", [])

    def _episodes(self, runs: list[RunResults]) -> dict[int, Episodes]:
        """By seed, in index order. Episodes and seeds that are copies of others are no evidence."""
        if (name := runs[0].name) not in self._played:
            played = {str(run.seed): _counted_episodes(run) for run in runs}
            repeats = {seed for group in find_copies(played) for seed in group[1:]}
            self._played[name] = {int(seed): own for seed, own in played.items() if seed not in repeats}
        return self._played[name]


def _metrics(run: RunResults) -> Mapping[str, Any]:
    return run.result["metrics"] if run.result else {}


def _counted_episodes(run: RunResults) -> Episodes:
    episodes, result = run.folder.read_episodes(), run.result or {}
    if isinstance(count := result.get("episodes"), int) and len(episodes) < count:
        raise Missing(f"seed-{run.seed} has {len(episodes):,} of its {count:,} episodes in episodes.jsonl")
    episodes.sort(key=lambda episode: index if isinstance(index := episode.get("index"), int) else 0)
    return without_copies(episodes, result.get("copied_episodes"))
