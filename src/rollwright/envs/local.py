"""Gymnasium envs stepped one after another in this process."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from contextlib import ExitStack
from typing import Any

import gymnasium
import numpy as np

from rollwright.data.layout import Layout
from rollwright.data.trees import Array, Tree
from rollwright.envs.chunks import Chunked
from rollwright.envs.interface import BatchedEnv, Step, missing_rewards
from rollwright.errors import UsageError
from rollwright.timing import Timer


class LocalEnvs(BatchedEnv):
    """`num_envs` envs from `make`. With `chunk`, each action is that many ticks."""

    def __init__(self, make: Callable[[], gymnasium.Env], num_envs: int, chunk: int | None = None) -> None:
        self._envs: list[Any] = []
        with ExitStack() as opened:
            for _ in range(num_envs):
                env = make()
                if any(env is other for other in self._envs):
                    raise UsageError(
                        "the env's target gave the same object twice; each call must make a new env"
                    )
                opened.callback(getattr(env, "close", lambda: None))
                self._envs.append(env)
            _require_equal_spaces(self._envs)
            self.signature, self.fps = _read_signature(self._envs[0])
            if chunk is not None:
                self._envs = [Chunked(env, chunk) for env in self._envs]
            self.observation_space = self._envs[0].observation_space
            self.action_space = self._envs[0].action_space
            self._observations = Layout(self.observation_space, "observation")
            self._actions = Layout(self.action_space, "action")
            self._opened = opened.pop_all()
        self.num_envs = num_envs
        self.tasks = [None] * num_envs
        self._chunked = chunk is not None
        self._rows: list[Tree] = [None] * num_envs  # each slot's latest observation
        self._idle = set(range(num_envs))
        self._sent: list[Tree] = []
        self._sim_step = Timer("sim_step")
        self._none_ended = _constant(np.zeros(num_envs, bool))
        self._one_tick = _constant(np.ones(num_envs, np.int64))

    def reset(self, slots: Array, seeds: Sequence[int | None] | None = None) -> Tree:
        rows = self._rows
        for slot in slots.nonzero()[0].tolist():
            result = self._envs[slot].reset(seed=None if seeds is None else seeds[slot])
            if not (isinstance(result, tuple) and len(result) == 2 and isinstance(result[1], dict)):
                raise UsageError("the env's reset must return (observation, info), as in Gymnasium 1.x")
            rows[slot] = result[0]
            self._idle.discard(slot)
        for slot in self._idle:
            if rows[slot] is None:  # never started: any real observation will do for an idle row
                rows[slot] = next(row for row in rows if row is not None)
        return self._observations.stack(rows)

    def send(self, actions: Tree) -> None:
        self._sent = self._actions.split(actions)

    def receive(self) -> Step:
        idle = self._idle
        results: list[Any]
        with self._sim_step:
            if idle:
                results = [
                    (self._rows[slot], 0.0, False, False, {}) if slot in idle else env.step(action)
                    for slot, (env, action) in enumerate(zip(self._envs, self._sent, strict=True))
                ]
            else:
                results = [env.step(action) for env, action in zip(self._envs, self._sent)]  # noqa: B905
        try:
            rows, rewards, terminated, truncated, infos = zip(*results)  # noqa: B905
        except ValueError:
            raise UsageError(
                "the env's step must return (observation, reward, terminated, truncated, info)"
            ) from None
        self._rows = list(rows)
        never, ticks = self._none_ended, self._one_tick
        if self._chunked or idle:
            counts = [info["ticks"] if self._chunked and info else 1 for info in infos]
            ticks = np.array([0 if slot in idle else count for slot, count in enumerate(counts)])
        step = Step(self._observations.stack(rows), _floats(rewards), never, never, ticks, infos, None)
        if any(terminated) or any(truncated):
            step.terminated = np.fromiter(map(bool, terminated), bool, len(rows))
            step.truncated = np.fromiter(map(bool, truncated), bool, len(rows))
            step.ended = step.terminated | step.truncated
            idle.update(step.ended.nonzero()[0].tolist())
        step.missing = missing_rewards(infos)
        return step

    def close(self) -> None:
        self._opened.close()

    def request_frames(self, camera: str, interval: int) -> None:
        if self._chunked:
            for env in self._envs:
                env.frame_intervals[camera] = interval

    def render(self, slot: int) -> np.ndarray:
        frame = self._envs[slot].render()
        if not isinstance(frame, np.ndarray):
            raise UsageError("the env's render() gave no picture; set `env.kwargs.render_mode: rgb_array`")
        return frame


def _read_signature(env: Any) -> tuple[dict[str, Any], float | None]:
    inner = getattr(env, "unwrapped", env)
    found = {key: getattr(inner, key, None) for key in ("joint_names", "units", "control_hz")}
    signature = {key: np.asarray(value).tolist() for key, value in found.items() if value is not None}
    return signature, signature.get("control_hz") or getattr(env, "metadata", {}).get("render_fps")


def _constant(array: np.ndarray) -> np.ndarray:
    array.flags.writeable = False
    return array


def _floats(rewards: Sequence[Any]) -> np.ndarray:
    try:
        column = np.array(rewards, np.float64)
        if column.ndim == 1:
            return column
    except (TypeError, ValueError):
        pass  # perhaps scalars mixed with arrays of one number
    try:
        return np.array([np.asarray(reward, np.float64).item() for reward in rewards])
    except (TypeError, ValueError):
        raise ValueError(f"a reward must be one number, got {rewards!r:.200}") from None


def _require_equal_spaces(envs: Sequence[gymnasium.Env]) -> None:
    for name in ("observation_space", "action_space"):
        first = getattr(envs[0], name, None)
        if not isinstance(first, gymnasium.Space):
            raise UsageError(f"expected a Gymnasium env, but the {type(envs[0]).__name__} has no {name}")
        for slot, env in enumerate(envs):
            if getattr(env, name) != first:
                raise UsageError(f"env {slot}'s {name} is {getattr(env, name)}, and env 0's is {first}")
