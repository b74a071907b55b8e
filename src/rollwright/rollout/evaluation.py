"""Playing a fixed set of episodes, each to its end."""

from __future__ import annotations

import logging
import math
from collections import deque
from collections.abc import Collection, Iterator, Mapping, Sequence
from concurrent.futures import Future
from typing import Any

import numpy as np

from rollwright.data.finite import NumberError
from rollwright.envs.interface import BatchedEnv
from rollwright.evidence.copies import find_copies
from rollwright.evidence.intervals import is_binary, is_constant, mean_interval, wilson_interval
from rollwright.jsonable import jsonable
from rollwright.rollout.episodes import EpisodeResult
from rollwright.rollout.labels import credit_in, labelled, mean_score
from rollwright.rollout.loop import RolloutLoop

_log = logging.getLogger(__name__)
_SUSPECT_STEPS = 100_000


def first_episode_seed(run_seed: int) -> int:
    """Episode k has this seed plus k. Training draws its seeds from 2**30 up, so these episodes are fresh."""
    return int(np.random.default_rng([run_seed, 2]).integers(2**29))


def first_periodic_seed(run_seed: int) -> int:
    """Likewise for evaluations during training. They lie between the final one's and the training's."""
    return 3 * 2**28 + int(np.random.default_rng([run_seed, 7]).integers(2**27))


class EpisodeQueue:
    """Which slot plays which episode. Every episode that is planned is played, so short ones gain nothing.

    Slot s has episodes s, s + N... Only where slots are known to be alike, and a seed decides an episode,
    does a free slot take the next.
    Slots that may hold different tasks also play equally many, so the count is rounded up to whole rounds.
    """

    def __init__(
        self,
        env: BatchedEnv,
        episodes: int,
        run_seed: int,
        done: Collection[int] = (),
        *,
        periodic: bool = False,
    ) -> None:
        self.seedable = env.seedable
        self.playing: list[int | None] = [None] * env.num_envs
        self._first_seed = first_periodic_seed(run_seed) if periodic else first_episode_seed(run_seed)
        self._resumed_after = len(done)
        self._highest = max(done, default=-1)
        self._round = env.num_envs if env.alike is False else 1
        self.planned = self._limit = episodes = self._whole_rounds(episodes)
        lanes = 1 if env.seedable and env.alike else env.num_envs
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
        self._limit = self._whole_rounds(self._highest + 1)

    def go_on(self) -> None:
        """Take a `stop` back."""
        self._limit = self.planned

    def again(self, index: int) -> None:
        """Play this episode once more, before any other."""
        self._lanes[index % len(self._lanes)].appendleft(index)

    @property
    def waiting(self) -> bool:
        """Whether any episode is still to be assigned."""
        return any(lane and lane[0] < self._limit for lane in self._lanes)

    def _whole_rounds(self, episodes: int) -> int:
        return -(-episodes // self._round) * self._round


def play(loop: RolloutLoop, queue: EpisodeQueue, mid_game: bool = False) -> Iterator[dict[str, Any]]:
    """Yield the record of each episode as it ends.

    With `mid_game`, each slot first plays out a game that doesn't count: between two lives a reset goes on
    with the game that training left, and so do the env's statistics.
    """
    free, first, without_ending = list(range(loop.env.num_envs)), True, 0
    uncounted = np.full(loop.env.num_envs, mid_game)
    if mid_game:
        loop.start(uncounted.copy(), queue.seeds(first=True))
        free, first = [], False
    while True:
        if free:
            started, uncounted[free] = queue.assign(free), False
            idle = np.array([index is None for index in queue.playing]) & ~uncounted
            if idle.all():
                return
            loop.set_idle(idle)
            for slot in started.nonzero()[0].tolist():
                loop.env.name_episode(slot, str(queue.playing[slot]))
            if started.any():
                loop.start(started, queue.seeds(first=first))
            first = False
        ended = _step(loop)
        free = [episode.slot for episode in ended]
        without_ending = 0 if free else without_ending + 1
        if without_ending == _SUSPECT_STEPS:
            _log.warning("no episode has ended in %d steps; set env.max_episode_steps", without_ending)
        for episode in ended:
            # An episode that training left unfinished has no index.
            if (index := queue.playing[episode.slot]) is not None:
                own = {"slot": episode.slot} if loop.env.alike is False else {}
                yield episode_line(index, loop.context.seeds[episode.slot], episode) | own


def _step(loop: RolloutLoop) -> Sequence[EpisodeResult]:
    """Take a step, and return the episodes that it ended. A slot that only lost a life goes on."""
    if (stopped := loop.step().ended) is None:
        return ()
    episodes = loop.sync()
    if len(episodes) < stopped.sum():
        going_on = stopped.copy()
        going_on[[episode.slot for episode in episodes]] = False
        loop.start(going_on)
    return episodes


def episode_line(index: int | None, seed: int | None, episode: EpisodeResult) -> dict[str, Any]:
    """The episode's line. Notes, the env's or an observer's, can't replace what was measured."""
    reward, info = episode.reward(), episode.info
    if reward is not None and not math.isfinite(reward):
        raise NumberError(f"the return of episode {index} is {reward}")
    measured = {
        "index": index,
        "seed": seed,
        "reward": reward,
        "length": episode.length,
        "success": episode.success,
        "terminated": episode.terminated,
        "truncated": episode.truncated,
        "end_reason": str(info.get("end_reason") or ("terminated" if episode.terminated else "truncated")),
        "human_steps": episode.human_steps,
    }
    if episode.assisted:
        measured["assisted_success"] = episode.outcome
    if episode.cut_short and info.get("fault"):
        measured["fault"] = str(info["fault"])
    if "score" in info or "operator_label" in info:
        measured = labelled(measured, credit_in(info) | dict(episode.label))
    notes = {**info.get("episode_notes", {}), **episode.notes}
    return measured | {
        key: jsonable(note.result() if isinstance(note, Future) else note)
        for key, note in notes.items()
        if key not in measured
    }


def copied_episodes(episodes: Sequence[Mapping[str, Any]], num_envs: int) -> list[int]:
    """The indices of episodes that only repeat another slot's, as when all envs were made with one seed."""
    shares: dict[str, list[Mapping[str, Any]]] = {}
    for episode in sorted(episodes, key=lambda episode: episode["index"]):
        shares.setdefault(str(episode["index"] % num_envs), []).append(episode)
    rounds = min(map(len, shares.values()), default=0)
    copied = []
    for slots in find_copies({slot: share[:rounds] for slot, share in shares.items()}):
        copied += [episode["index"] for slot in slots[1:] for episode in shares[slot]]
    return sorted(copied)


def by_slot(episodes: Sequence[Mapping[str, Any]]) -> list[dict[str, Any]]:
    """A score for each slot, where slots may hold different tasks."""
    own: dict[int, list[Mapping[str, Any]]] = {}
    for episode in episodes:
        if "slot" in episode:
            own.setdefault(episode["slot"], []).append(episode)
    return [{"slot": slot, "episodes": len(own[slot]), **_means(own[slot])} for slot in sorted(own)]


def _means(episodes: Sequence[Mapping[str, Any]]) -> dict[str, float | None]:
    """One episode without a number leaves the mean unknown."""
    metrics: dict[str, float | None] = {}
    for metric, field in (("reward", "reward"), ("episode_length", "length"), ("success_rate", "success")):
        values = [episode[field] for episode in episodes]
        metrics[metric] = math.fsum(values) / len(values) if values and None not in values else None
    return metrics


def _with_help(episodes: Sequence[Mapping[str, Any]]) -> dict[str, float | None]:
    """How many episodes needed a hand, and how often the task was done with or without one."""
    if not (assisted := sum("assisted_success" in episode for episode in episodes)):
        return {}
    done = [episode.get("assisted_success", episode["success"]) for episode in episodes]
    rate = None if None in done else sum(done) / len(done)
    return {"assisted_episodes": assisted, "assisted_success_rate": rate}


def push_progress(env: BatchedEnv, episodes: Sequence[Mapping[str, Any]], planned: int) -> None:
    verdicts = [episode["success"] for episode in episodes if episode.get("success") is not None]
    env.push_progress(len(episodes), planned, sum(verdicts) if verdicts else None)


def summarize(episodes: Sequence[Mapping[str, Any]]) -> tuple[dict[str, float | None], dict[str, Any]]:
    """The metrics and their 95% intervals."""
    score, score_interval = mean_score(episodes)
    metrics = _means(episodes) | _with_help(episodes) | score
    intervals: dict[str, Any] = {"reward": None, "success_rate": None, **score_interval}
    if metrics["reward"] is not None:
        returns = sorted(episode["reward"] for episode in episodes)
        if is_binary(returns):
            intervals["reward"] = wilson_interval(sum(returns), len(returns))
        elif not is_constant(returns):  # equal returns don't tell how often another comes
            intervals["reward"] = mean_interval(returns)
    if metrics["success_rate"] is not None:
        intervals["success_rate"] = wilson_interval(sum(e["success"] for e in episodes), len(episodes))
    return metrics, {name: interval and list(interval) for name, interval in intervals.items()}
