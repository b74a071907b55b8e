"""The env that ends with the recording and measures the drift, and the policy that reads its rows."""

from __future__ import annotations

import logging
import math
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from rollwright.data.context import Context
from rollwright.data.trees import Array, Tree, map_tree
from rollwright.datasets.columns import tick_space
from rollwright.envs.interface import BatchedEnv, EnvWrapper, Step, human_ticks
from rollwright.policies.adapters.replay.episode import read_episode
from rollwright.policies.interface import Policy

_log = logging.getLogger(__name__)
_FAR, _SPEED = 0.02, 0.1  # of a joint's range: too far to begin from, and the way there in a second
_SETTLE_S = 0.5


class ReplayEnv(EnvWrapper):
    """One slot, which plays episode `index` of a dataset each time.

    A served arm first gets the first row alone, and its speed limit allows one small step towards it. The
    target that comes back shows where the arm is, in the action's own coordinates. If that is far from the
    row, a slow straight line leads there, and the recording begins after it.
    """

    def __init__(self, env: BatchedEnv, path: Path, index: int, chunk: int | None, is_arm: bool) -> None:
        super().__init__(env)
        self._space, self._chunk, self._is_arm = tick_space(env.action_space, chunk), chunk, is_arm
        self.episode = read_episode(path, index, env, self._space)
        if self.episode.seed is None and env.seedable:
            _log.warning("the recorded episode has no seed, so its replay may begin in another state")
        if chunk:
            env.request_ticks()
        self._observation: Tree = None
        self._begin()

    def _begin(self) -> None:
        self._played, self._approaching = 0, self._is_arm
        self._lead_in = self.episode.actions[:0]
        self._drift: tuple[float, int, int] | None = None  # with its tick and its part of the state

    def next_actions(self) -> Tree:
        """As the env's space has them. `send` leaves out the rows that only fill a chunk up."""
        rows = self._next_rows()
        filled = rows[np.minimum(np.arange(self._chunk or 1), len(rows) - 1)]
        actions = self.episode.action.from_column(filled)
        return map_tree(lambda leaf: leaf[None], actions) if self._chunk else actions

    def reset(self, slots: Array, seeds: Sequence[int | None] | None = None) -> Tree:
        if slots[0]:
            self._begin()
        self._observation = self.env.reset(slots, seeds)
        return self._observation

    def send(self, actions: Tree) -> None:
        count = len(self._next_rows())
        self.env.send(map_tree(lambda leaf: leaf[:, :count], actions) if self._chunk else actions)

    def receive(self) -> Step:
        step = self.env.receive()
        ticks, info = int(step.ticks[0]), step.infos[0]
        taken_over = (flags := human_ticks(info)) is not None and bool(flags.any())
        if ticks and not taken_over and not (self._approaching and self._approach(info["executed"])):
            self._compare(info["ticks"].observations if self._chunk else self._observation)
            self._played += ticks
        self._observation, is_done = step.observation, self._played == len(self.episode.actions)
        if is_done and not taken_over and self.has_final_observations and not info.get("cut_short"):
            self._compare(step.observation)
        if step.ended is None or not step.ended[0]:
            if not (is_done or taken_over):
                return step
            # After a hand has moved the arm, the next rows would be for somewhere else.
            info = {**info, "end_reason": "taken_over" if taken_over else "replayed"}
            step = replace(step, truncated=np.array([True]), ended=np.array([True]), rows_left=0)
        stopped = bool(info.get("cut_short") or taken_over or not (is_done or step.terminated[0]))
        notes = {**info.get("episode_notes", {}), "replay": self._note(stopped)}
        return replace(step, infos=[{**info, "episode_notes": notes}])

    def _next_rows(self) -> np.ndarray:
        if self._approaching:
            return self._lead_in[: self._chunk or 1] if len(self._lead_in) else self.episode.actions[:1]
        return self.episode.actions[self._played : self._played + (self._chunk or 1)]

    def _approach(self, executed: np.ndarray) -> bool:
        """Whether the rows that just ran only led to the recording's start."""
        if len(self._lead_in):
            self._lead_in = self._lead_in[len(executed) :]
            return True
        space: Any = self._space
        target, goal = executed[-1], self.episode.actions[0].clip(space.low, space.high)
        shares = np.abs(goal - target) / np.maximum(space.high - space.low, 1e-9)
        if (share := float(shares.max())) <= _FAR:
            self._approaching = False
            return False
        joint, rate_hz = int(shares.argmax()), self.signature["control_hz"]
        _log.warning(
            f"{self.signature['joint_names'][joint]} is at {target[joint]:.3g}, and the recording begins at "
            f"{goal[joint]:.3g}, so the arm first goes there slowly, in a straight line"
        )
        way = math.ceil(share / _SPEED * rate_hz)
        progress = np.minimum(np.arange(1, way + math.ceil(_SETTLE_S * rate_hz) + 1) / way, 1)
        self._lead_in = target + progress[:, None] * (goal - target)
        return True

    def _compare(self, observations: Tree) -> None:
        """These are the states before the rows from `_played` on."""
        states = self.episode.states_of(observations)
        recorded = self.episode.states[self._played : self._played + len(states)]
        if recorded.size:
            errors = np.where(np.isnan(states), np.inf, np.abs(states - recorded))
            row, part = np.unravel_index(errors.argmax(), errors.shape)
            if self._drift is None or errors[row, part] > self._drift[0]:
                self._drift = float(errors[row, part]), self._played + int(row), int(part)

    def _note(self, stopped: bool) -> dict[str, Any]:
        worst: dict[str, Any] = {"drift": None}
        if self._drift:
            drift, tick, part = self._drift
            joint, unit = self.episode.parts[part]
            worst = {"drift": drift, "unit": unit, "joint": joint, "tick": tick}
        return worst | {
            "ticks": self._played,
            "recorded_ticks": len(self.episode.actions),
            "stopped": stopped,
        }


class ReplayPolicy(Policy):
    """`env` is a `ReplayEnv`, or wraps one."""

    def __init__(self, env: BatchedEnv) -> None:
        while not isinstance(env, ReplayEnv):
            assert isinstance(env, EnvWrapper)
            env = env.env
        self._env, self.seed = env, env.episode.seed

    def act(self, observations: Tree, context: Context) -> Tree:
        return self._env.next_actions()
