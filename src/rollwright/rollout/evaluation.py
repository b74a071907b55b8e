"""Playing a fixed set of episodes, each to its end."""

from __future__ import annotations

import logging
import math
from collections import deque
from collections.abc import Collection, Iterator, Mapping, Sequence
from concurrent.futures import Future
from typing import Any

import numpy as np

from rollwright.data.arrays import to_host
from rollwright.data.finite import NumberError
from rollwright.envs.interface import BatchedEnv, Step, read_success
from rollwright.evidence.intervals import is_binary, mean_interval, wilson_interval
from rollwright.rollout.loop import RolloutLoop
from rollwright.rollout.returns import RunningReturns

_log = logging.getLogger(__name__)
_SUSPECT_STEPS = 100_000


def first_episode_seed(run_seed: int) -> int:
    """Episode k has this seed plus k. Training draws its seeds from 2**30 up, so these episodes are fresh."""
    return int(np.random.default_rng([run_seed, 2]).integers(2**29))


class Schedule:
    """Which slot plays which episode. Every episode that is planned is played, so short ones gain nothing.

    Where a seed decides an episode, a free slot takes the next. Elsewhere slot s has episodes s, s + N...
    """

    def __init__(self, env: BatchedEnv, episodes: int, run_seed: int, done: Collection[int] = ()) -> None:
        self.seedable = env.seedable
        self.playing: list[int | None] = [None] * env.num_envs
        self._first_seed = first_episode_seed(run_seed)
        self._resumed_after = len(done)
        self._highest = max(done, default=-1)
        self._limit = episodes
        lanes = 1 if env.seedable else env.num_envs
        self._lanes = [
            deque(k for k in range(lane, episodes, lanes) if k not in done) for lane in range(lanes)
        ]

    def assign(self, free: Sequence[int]) -> np.ndarray:
        """Give each free slot its next episode, if there is one. Returns the mask of those that got one."""
        started = np.zeros(len(self.playing), bool)
        for slot in free:
            lane = self._lanes[slot % len(self._lanes)]
            self.playing[slot] = index = lane.popleft() if lane and lane[0] < self._limit else None
            if index is not None:
                started[slot], self._highest = True, max(self._highest, index)
        return started

    def seeds(self, *, first: bool) -> list[int | None] | None:
        if self.seedable:
            return [None if index is None else self._first_seed + index for index in self.playing]
        # The whole env is seeded once, and otherwise on a resume, so that it doesn't repeat its episodes.
        start = self._first_seed + self._resumed_after * len(self.playing)
        return list(range(start, start + len(self.playing))) if first else None

    def stop(self) -> None:
        """Play no episode beyond those begun. What is played is then all episodes up to some index."""
        self._limit = self._highest + 1


def play(loop: RolloutLoop, schedule: Schedule) -> Iterator[dict[str, Any]]:
    """Yield the record of each episode as it ends."""
    num_envs = loop.env.num_envs
    returns = RunningReturns(num_envs)
    free, first, without_ending = list(range(num_envs)), True, 0
    while True:
        if free:
            started = schedule.assign(free)
            idle = np.array([index is None for index in schedule.playing])
            if idle.all():
                return
            loop.context.idle = idle if idle.any() else None
            if started.any():
                loop.start(started, schedule.seeds(first=first))
            first = False
        step = loop.step()
        returns.add(step)
        free = [] if step.ended is None else to_host(step.ended).nonzero()[0].tolist()
        without_ending = 0 if free else without_ending + 1
        if without_ending == _SUSPECT_STEPS:
            _log.warning("no episode has ended in %d steps; set env.max_episode_steps", without_ending)
        for slot in free:
            reward, length = returns.take(slot)
            if schedule.playing[slot] is None:  # the end of an episode that training left unfinished
                continue
            if reward is not None and not math.isfinite(reward):
                raise NumberError(f"the return of episode {schedule.playing[slot]} is {reward}")
            record = {"index": schedule.playing[slot], "seed": loop.context.seeds[slot]}
            yield {**record, "reward": reward, "length": length, **_ending(step, slot), **_notes(step, slot)}


def _ending(step: Step, slot: int) -> dict[str, Any]:
    terminated, info = bool(step.terminated[slot]), step.infos[slot]
    return {
        "success": read_success(info),
        "terminated": terminated,
        "truncated": bool(step.truncated[slot]),
        "end_reason": str(info.get("end_reason") or ("terminated" if terminated else "truncated")),
    }


def _notes(step: Step, slot: int) -> dict[str, Any]:
    """What wrappers add to an episode's line. They can't replace what was measured."""
    measured = ("index", "seed", "reward", "length", "success", "terminated", "truncated", "end_reason")
    notes = step.infos[slot].get("episode_notes", {})
    return {key: _plain(note) for key, note in notes.items() if key not in measured}


def _plain(note: Any) -> Any:
    """As strict JSON holds it, so that an odd note costs no episode. A NaN becomes null."""
    if isinstance(note, Future):
        return _plain(note.result())
    if isinstance(note, np.ndarray | np.generic):
        note = note.tolist()
    if isinstance(note, Mapping):
        return {str(key): _plain(part) for key, part in note.items()}
    if isinstance(note, list | tuple):
        return list(map(_plain, note))
    if isinstance(note, float):
        return note if math.isfinite(note) else None
    return note if note is None or isinstance(note, str | int) else repr(note)


def summarize(episodes: Sequence[Mapping[str, Any]]) -> tuple[dict[str, float | None], dict[str, Any]]:
    """The metrics and their 95% intervals. One episode without a number leaves the mean unknown."""
    metrics: dict[str, float | None] = {}
    for metric, field in (("reward", "reward"), ("episode_length", "length"), ("success_rate", "success")):
        values = [episode[field] for episode in episodes]
        metrics[metric] = math.fsum(values) / len(values) if values and None not in values else None
    intervals: dict[str, Any] = {"reward": None, "success_rate": None}
    if metrics["reward"] is not None:
        returns = sorted(episode["reward"] for episode in episodes)
        wins_or_losses = is_binary(returns)
        intervals["reward"] = (
            wilson_interval(sum(returns), len(returns)) if wins_or_losses else mean_interval(returns)
        )
    if metrics["success_rate"] is not None:
        intervals["success_rate"] = wilson_interval(sum(e["success"] for e in episodes), len(episodes))
    return metrics, {name: interval and list(interval) for name, interval in intervals.items()}
