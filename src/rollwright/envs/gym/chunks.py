"""One action as several ticks, in any of which a hand may act."""

from __future__ import annotations

import time
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from rollwright.data.layout import Layout, repeat_space
from rollwright.data.trees import Tree, leaf_at, map_tree
from rollwright.envs.gym.hand import Hand
from rollwright.envs.gym.single import checked_step, innermost, limits_actions, one_number, reports_rows
from rollwright.envs.info_keys import EARLIER_TICKS, numbers_in
from rollwright.envs.interface import human_ticks, is_set
from rollwright.envs.ticks import Ticks
from rollwright.errors import UsageError


class _Tick(NamedTuple):
    observation: Tree
    """A batch of one, like `executed`."""
    executed: Tree
    reward: float
    by_hand: bool
    time: float


class Chunked:
    """Runs a chunk of `ticks` rows, or with None a single row, until it or the episode ends.

    The reward is the sum, and the info the last tick's. `info["set_earlier"]` names the flags that were set
    on a tick before it. Once a hand has acted, no row of the chunk runs: it ends when the hand lets go.
    """

    def __init__(self, env: Any, ticks: int | None, hand: Hand | None = None) -> None:
        self.env, self._hand, self._is_chunk = env, hand, ticks is not None
        self.action_space = env.action_space if ticks is None else repeat_space(env.action_space, ticks)
        self.frame_intervals: dict[str, int] = {}
        self.tells_ticks = False
        self.info_keys: Sequence[str] = ()
        self.ticks_run = 0
        """In the last step."""
        self._observations = Layout(env.observation_space, "observation")
        self._actions = Layout(env.action_space, "action")
        self._reports_rows, self._limits_actions = reports_rows(env), limits_actions(env)
        self._observation: Tree = None  # perhaps a buffer that the env's next step overwrites

    def reset(self, seed: int | None) -> Any:
        result = self.env.reset(seed=seed)
        self._observation = result[0] if isinstance(result, tuple) and result else None  # the caller checks
        if self._hand:
            self._hand.reset()
        return result

    def step(self, action: Tree) -> tuple[Tree, float, bool, bool, dict[str, Any]]:
        rows = self._actions.split(action) if self._is_chunk else [action]
        hand = self._hand if self._hand and self._hand.used else None
        keeps_ticks = bool(hand or self.tells_ticks or self._reports_rows)
        proposed = self._actions.stack(rows) if self.tells_ticks else None  # an env may change its action
        frames: dict[str, list[np.ndarray]] = {camera: [] for camera in self.frame_intervals}
        ticks: list[_Tick] = []
        info: Mapping[str, Any] = {}
        numbers: list[dict[str, float]] = []
        total, missing, set_earlier, target = 0.0, False, set[str](), None
        for count, row in enumerate(rows):
            if hand:
                engaged, target = target is not None, hand.read(self._own_observation(), row)
                if engaged and target is None:
                    break
            if count:
                set_earlier.update(key for key, flag in info.items() if is_set(flag) and isinstance(key, str))
                self._keep_frames(frames, count)
                if self.info_keys:
                    numbers.append(numbers_in(info, self.info_keys))
            if keeps_ticks:
                result, tick = self._kept_tick(row if target is None else target, target is not None)
                ticks.append(tick)
            else:
                result = checked_step(self.env.step(row))
            self._observation, reward, terminated, truncated, info = result
            self.ticks_run = count + 1
            total += one_number(reward)
            missing = missing or bool(info.get("reward_missing"))
            if terminated or truncated or (ticks and ticks[-1].by_hand and target is None):
                break
        self._keep_frames(frames, 0)
        told = {**info, "reward_missing": missing, **(self._rows_info(ticks, proposed) if ticks else {})}
        if set_earlier:
            told["set_earlier"] = sorted(set_earlier)
        if numbers:
            told[EARLIER_TICKS] = numbers
        if frames:
            told["frames"] = frames
        return self._observation, total, terminated, truncated, told

    def _own_observation(self) -> Tree:
        return self._observations.split(self._observations.stack([self._observation]))[0]

    def _keep_frames(self, frames: Mapping[str, list[np.ndarray]], ticks_run: int) -> None:
        for camera, interval in self.frame_intervals.items():
            if ticks_run % interval == 0:
                frames[camera].append(np.array(leaf_at(self._observation, camera)))

    def _kept_tick(self, row: Tree, by_hand: bool) -> tuple[Any, _Tick]:
        observation = self._observations.stack([self._observation]) if self.tells_ticks else None
        executed, began = self._actions.stack([row]), time.time()
        result = checked_step(self.env.step(row))
        info = result[4]
        if self._reports_rows and "executed" in info:
            executed, by_its_hand = self._as_reported(info, executed)
            by_hand |= by_its_hand
        elif self._limits_actions:
            executed = self._actions.stack([innermost(self.env).executed_action()])
        reward = np.nan if info.get("reward_missing") else one_number(result[1])
        return result, _Tick(observation, executed, reward, by_hand, began)

    def _as_reported(self, info: Mapping[str, Any], sent: Tree) -> tuple[Tree, bool]:
        """The last row that an env with limits and a hand of its own says it ran, and who made it."""
        by_hand = (flags := human_ticks(info)) is not None and bool(flags.any())
        if self.env.action_space != innermost(self.env).action_space:  # its rows are in other coordinates
            if by_hand and self.tells_ticks:
                raise UsageError(
                    "a hand acted inside a wrapper that changes actions, so its rows can't be told in the "
                    "wrapper's coordinates; use action connectors in the wrapper's place"
                )
            return sent, by_hand
        last = [np.asarray(leaf)[-1:] for leaf in self._actions.flatten(info["executed"])]
        return self._actions.conform(self._actions.unflatten(last), 1) if len(last[0]) else sent, by_hand

    def _rows_info(self, ticks: Sequence[_Tick], proposed: Tree) -> dict[str, Any]:
        observations, rows, rewards, by_hand, times = zip(*ticks, strict=True)
        executed, intervention = _joined(rows), np.array(by_hand)
        info = {"executed": executed, "intervention": intervention}
        if self.tells_ticks:
            proposed = map_tree(lambda leaf: leaf[: len(ticks)], proposed)
            if self._hand and self._hand.alone:
                proposed = map_tree(_no_rows, proposed)
            info["ticks"] = Ticks(
                _joined(observations), proposed, executed, np.array(rewards), intervention, np.array(times)
            )
        return info


def _joined(batches: Sequence[Tree]) -> Tree:
    return map_tree(lambda *leaves: np.concatenate(leaves), *batches)


def _no_rows(leaf: np.ndarray) -> np.ndarray:
    return np.full(leaf.shape, np.nan, leaf.dtype if leaf.dtype.kind == "f" else np.float64)
