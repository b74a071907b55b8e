"""Adding steps up to episodes. This is the one place where returns and lengths are summed."""

from __future__ import annotations

import logging
import math
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import Future
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from rollwright.data.arrays import stack, to_host
from rollwright.data.finite import NumberError
from rollwright.envs.gpu.host import InfoColumns
from rollwright.envs.interface import BatchedEnv, Step
from rollwright.errors import UsageError, blamed_on
from rollwright.rollout.takeover import count_human_ticks

_log = logging.getLogger(__name__)
_MOST_LIVES = 30


def late_reward(future: Future[float | None]) -> float | None:
    """Wait for a reward. None means that it is missing."""
    reward = future.result()
    if reward is not None and not math.isfinite(reward):
        raise NumberError(f"a late reward is {reward}")
    return reward


def late_or_nan(future: Future[float | None], wait: bool) -> float:
    """NaN for a reward that is missing, and without `wait` for one that has not come or never will."""
    came = future.done() and not future.cancelled() and future.exception() is None
    reward = late_reward(future) if wait or came else None
    return math.nan if reward is None else reward


@dataclass(slots=True)
class EpisodeResult:
    """How one slot's episode ended."""

    slot: int
    length: int
    """In ticks."""
    terminated: bool
    truncated: bool
    info: Mapping[str, Any]
    """Of its last step."""
    known_reward: float
    """The sum of the rewards that have come; NaN if one is missing."""
    late: Sequence[Future[float | None]]
    success: bool | None = None
    """The success rule's verdict, which every other observer sees. False for a policy that needed a hand."""
    outcome: bool | None = None
    """Whether the task was done, whoever acted."""
    human_steps: int = 0
    """The ticks in which a hand acted."""
    assisted: bool = False
    """Whether a hand took over from a policy. One that acts alone assists nobody."""
    notes: dict[str, Any] = field(default_factory=dict)
    """What observers add to its line of episodes.jsonl."""

    @property
    def cut_short(self) -> bool:
        """Whether the rig or its operator ended it. It is then a failure, and has no return."""
        return self.info.get("cut_short") is True

    @property
    def label(self) -> Mapping[str, Any]:
        """What an operator has said of it."""
        return self.info.get("operator_label", {})

    @property
    def void(self) -> bool:
        """Whether an operator said that it is not to count. It is then also cut short."""
        return self.label.get("void") is True

    def reward(self) -> float | None:
        """The return, or None if part of it is missing. This waits for late rewards."""
        total = self.known_reward
        if self.late:
            total = math.fsum([total, *(math.nan if r is None else r for r in map(late_reward, self.late))])
        return None if math.isnan(total) or self.cut_short else total


class EpisodeTracker:
    """With `env_statistics`, an episode ends only where the env gives `info["episode"]`, with its numbers."""

    def __init__(self, env: BatchedEnv, env_statistics: bool = False, has_policy: bool = True) -> None:
        self._has_policy = has_policy
        self._human_steps: Counter[int] = Counter()
        self._env_statistics, self._warned = env_statistics, False
        self._lives: dict[int, list[int]] = {}  # by slot: their lengths, in the game under way
        self._returns = np.zeros(env.num_envs)  # NaN once a reward is missing
        # A slot's length is its `_lengths`, and `_repeats` times its `_ticks`.
        self._lengths, self._ticks, self._repeats = *np.zeros((2, env.num_envs), np.int64), 0
        self._late: dict[int, list[Future[float | None]]] = {}
        self._on_device: list[Step] = []

    def add(self, step: Step) -> Sequence[EpisodeResult]:
        """Count a step that is on the host, and return the episodes that it ended."""
        if step.ticks is self._ticks:  # most envs give one constant array, which needs only counting
            self._repeats += 1
        else:
            self._lengths += self._ticks * self._repeats
            self._ticks, self._repeats = step.ticks, 1
        if step.missing is None and not step.late:
            self._returns += step.reward
        else:
            self._returns += step.known_rewards()
            if step.missing is not None:
                self._returns[step.missing] = np.nan
            for slot, future in (step.late or {}).items():
                self._late.setdefault(slot, []).append(future)
        if step.intervened is not None:
            self._human_steps.update(count_human_ticks(step))
        if step.ended is None:
            return ()
        episodes = [self._end(slot, step) for slot in step.ended.nonzero()[0].tolist()]
        if self._env_statistics:
            episodes = list(filter(self._restate, episodes))
        for episode in episodes if self._human_steps else ():
            episode.human_steps = self._human_steps.pop(episode.slot, 0)
            episode.assisted = self._has_policy and episode.human_steps > 0
        return episodes

    def defer(self, step: Step) -> None:
        """Keep a step that is on a device for `fetch`, since asking which slots ended would wait for it."""
        self._on_device.append(replace(step, observation=None))

    def fetch(self) -> Iterator[Step]:
        """The deferred steps, on the host and still to be counted."""
        steps, self._on_device = self._on_device, []
        return _on_host(steps)

    def _end(self, slot: int, step: Step) -> EpisodeResult:
        repeated = self._ticks.item(slot) * self._repeats
        length, reward = self._lengths.item(slot) + repeated, self._returns.item(slot)
        self._lengths[slot], self._returns[slot] = -repeated, 0.0
        terminated, truncated = step.terminated.item(slot), step.truncated.item(slot)
        info, late = step.infos[slot], self._late.pop(slot, ())
        if info and not (self._env_statistics or self._warned or late):
            self._compare(reward, info, terminated)
        return EpisodeResult(slot, length, bool(terminated), bool(truncated), info, reward, late)

    def _compare(self, reward: float, info: Mapping[str, Any], terminated: bool) -> None:
        stated, lives = _statistics(info) if "episode" in info else None, info.get("lives")
        if stated and abs(reward - stated[0]) > 1e-3 * max(1, abs(reward)):  # false for a missing reward
            found = f"the env's own statistics give an episode a return of {stated[0]:g}, and the rewards "
            found += f"since its last reset sum to {reward:g}, which is what is reported"
        elif terminated and not stated and isinstance(lives, int | np.integer) and lives > 0:
            found = f"an episode ended with lives left ({lives}), so returns are those of one life"
        else:
            return
        self._warned = True
        _log.warning(
            f"{found}. If wrappers clip or scale rewards, or end an episode at each life, "
            "evaluate without them, or set `env.episode_statistics: true`"
        )

    def _restate(self, episode: EpisodeResult) -> bool:
        """Give it the env's numbers. False where it has none, since only a life has ended."""
        stated, lives = _statistics(episode.info), self._lives.setdefault(episode.slot, [])
        lives.append(episode.length)
        # Statistics that are shorter than the lives began anew, so an ending before was a whole episode's.
        if stated and (len(lives) == 1 or stated[1] >= sum(lives)):
            episode.known_reward, episode.length, episode.late = *stated, ()
            lives.clear()
            return True
        if stated or episode.truncated or len(lives) == _MOST_LIVES:
            with blamed_on("env", "episode_statistics"):
                raise UsageError(
                    "an episode ended without an info['episode'] that has its 'r' and 'l'. That needs "
                    "RecordEpisodeStatistics outside every time limit, env.max_episode_steps included, and a "
                    "reset that goes on with the game after a lost life"
                )
        return False


def _statistics(info: Mapping[str, Any]) -> tuple[float, int] | None:
    """The return and length of Gymnasium's RecordEpisodeStatistics, or of Stable-Baselines3's Monitor."""
    try:
        return float(np.asarray(info["episode"]["r"]).item()), int(np.asarray(info["episode"]["l"]).item())
    except (LookupError, TypeError, ValueError):  # some envs number their episodes under that key
        return None


def _on_host(steps: Sequence[Step]) -> Iterator[Step]:
    """The steps in numpy, at one wait for each column however many they are."""
    fields = ("reward", "terminated", "truncated", "ticks")
    rows = [{name: getattr(step, name) for name in fields} for step in steps]
    for row, step in zip(rows, steps, strict=True):
        row |= {} if step.missing is None else {"missing": step.missing}
    infos = [step.infos.columns if isinstance(step.infos, InfoColumns) else {} for step in steps]
    for step, row, info in zip(steps, _fetched(rows), _fetched(infos), strict=True):
        hosted = InfoColumns(info, len(step.infos)) if isinstance(step.infos, InfoColumns) else step.infos
        yield replace(step, **row, infos=hosted, ended=row["terminated"] | row["truncated"])


def _fetched(rows: Sequence[Mapping[str, Any]]) -> list[dict[str, Any]]:
    keys = dict.fromkeys(key for row in rows for key in row)
    columns = {key: iter(to_host(stack([row[key] for row in rows if key in row]))) for key in keys}
    return [{key: next(columns[key]) for key in row} for row in rows]
