"""What each timer's time grows with, so that a policy that changed its episodes is not called slower.

Shorter episodes mean more resets, videos and plans for each step. Uneven ones leave slots idle, and end
chunks early, so that the same ticks take more calls of the policy.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace
from statistics import median

from rollwright.compare.runs import Run, Seed

WHOLE_STEP, ENV_STEP = "step", "step/env_step"
VIDEO_TIMERS = ("record_camera_frames", "finalize_video")

Work = Callable[[Seed], float]


def ticks(seed: Seed) -> float:
    return seed.steps


def calls(path: str) -> Work:
    return lambda seed: seed.timers[path].count if path in seed.timers else 0


def episodes(seed: Seed) -> float:
    """One reset may start several."""
    return max(len(seed.episodes) + seed.copied_episodes + seed.train_episodes, calls("reset")(seed))


def _once(seed: Seed) -> float:
    return 1


def _training(seed: Seed) -> float:
    return seed.train_steps


def _evaluation(seed: Seed) -> float:
    return seed.steps - seed.train_steps


class Workload:
    """The timed seeds of both sides. Where a timer may grow with several things, the candidate gets the
    benefit of the doubt."""

    def __init__(self, baseline: Run, candidate: Run) -> None:
        by_timers = all(any(seed.timed_steps for seed in run.completed) for run in (baseline, candidate))
        self.baseline, self.candidate = (_timed(run, by_timers) for run in (baseline, candidate))
        self._same_batches = all(
            baseline.key("env", k) == candidate.key("env", k) for k in ("num_envs", "chunk")
        )
        self._same_video = baseline.spec.get("video") == candidate.spec.get("video")

    def growth(self, work: Work) -> float:
        """How many times more of it the candidate has for each tick; 1 where that is unknown."""
        old, new = (_per_tick(side, work) for side in (self.baseline, self.candidate))
        return new / old if old and new else 1.0

    def is_in_every_step(self, path: str) -> bool:
        own, steps = calls(path), calls(WHOLE_STEP)
        return all(own(seed) >= 0.9 * steps(seed) for seed in self.baseline + self.candidate if own(seed))

    def work(self, path: str) -> Work:
        root, own, seeds = path.partition("/")[0], calls(path), self.baseline + self.candidate
        if root == "learn":
            return _training
        if root == "bootstrap":  # once a rollout, and once more whenever the clock cuts an episode
            return max(_training, calls(root), key=self.growth)
        if root == "reset":
            return max(calls(root), episodes, key=self.growth)
        if root != WHOLE_STEP and all(calls(root)(seed) <= 1 for seed in seeds):
            return _once
        if self._same_video and not set(path.split("/")).isdisjoint(VIDEO_TIMERS):
            return own if path.endswith("finalize_video") else max(own, ticks, key=self.growth)
        if self.is_in_every_step(path):
            if not self._same_batches:
                return ticks
            # Some envs rest in an idle slot, and others step it too.
            return (
                max(ticks, calls(WHOLE_STEP), key=self.growth)
                if path.startswith(ENV_STEP)
                else calls(WHOLE_STEP)
            )
        causes: list[Work] = [episodes]
        if self.growth(own) > 1:
            causes += [_evaluation, *[_once] * all(own(seed) <= episodes(seed) for seed in seeds)]
        # It is called more or less often, and that is excused as far as a cause explains it.
        return sorted([ticks, own, max(causes, key=self.growth)], key=self.growth)[1]


def _timed(run: Run, by_saved_timers: bool) -> list[Seed]:
    """Another trainer's saved timers take the place of its logged speed, if both sides have some."""
    if by_saved_timers:
        return [
            replace(seed, steps=seed.timed_steps, speed=None) for seed in run.completed if seed.timed_steps
        ]
    seeds = [replace(seed, timers={}) if seed.timed_steps else seed for seed in run.completed]
    return [seed for seed in seeds if seed.speed or (seed.timers and seed.steps > 0)]


def _per_tick(seeds: Sequence[Seed], work: Work) -> float:
    return median(work(seed) / seed.steps if seed.steps else 0 for seed in seeds)
