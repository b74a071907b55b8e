"""A simulator with the interface of Isaac Lab and mjlab. Importing this loads torch.

The interface is `num_envs`, `device`, `single_observation_space`, `single_action_space`, and a `step` that
takes a tensor, restarts the envs that ended, and gives (observations, reward, terminated, time_outs, extras).
Shapes and dtypes are read from a first reset. With `is_finite_horizon` a time-out is a termination.
The simulator is seeded as a whole, so no episode has a seed. Multi-agent tasks are unsupported.
"""

from __future__ import annotations

import logging
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import torch
from gymnasium import spaces

from rollwright.data.arrays import to_host, where_trees
from rollwright.data.layout import Layout, tree_space
from rollwright.data.trees import Array, Tree, join_path
from rollwright.envs.gpu.host import InfoColumns
from rollwright.envs.gpu.tensor_log import TensorLog
from rollwright.envs.gym.curriculum import curricula
from rollwright.envs.interface import BatchedEnv, Step
from rollwright.errors import UsageError
from rollwright.timing import Timer

_log = logging.getLogger(__name__)


class TensorEnvs(BatchedEnv):
    """Copies what the simulator will overwrite, and never reads a number.

    The simulator restarts an ended slot by itself, so no slot is ever idle here: `OnHost` adds that.
    """

    seedable = False

    def __init__(self, env: Any) -> None:
        inner = getattr(env, "unwrapped", env)
        settings = getattr(inner, "cfg", None)
        self._env, self._log, self._sim_step = env, TensorLog(), Timer("sim_step")
        self.num_envs, self.device = int(inner.num_envs), str(inner.device)
        if self.device.startswith("mps"):
            raise UsageError("a simulator on `mps` is unsupported: returns are summed there in float64")
        self.signature = _trained_with(inner)
        self._terminations: Any = getattr(inner, "termination_manager", None)
        self._warned, self._curricula = False, curricula([env])
        self.tasks = [None] * self.num_envs
        self.fps = 1 / inner.step_dt if getattr(inner, "step_dt", None) else None
        self._resets_itself = getattr(settings, "auto_reset", True)  # mjlab
        self._offers_final = getattr(settings, "compute_final_obs", False)  # Isaac Lab
        self._time_is_the_task = getattr(settings, "is_finite_horizon", False)
        self.resets_in_step = self._resets_itself
        self.has_final_observations = self._offers_final or not self._resets_itself

        # Both declare float32 whatever a term returns, and a camera must be known as uint8.
        with torch.no_grad():
            first = _plain(env.reset()[0])
        declared = getattr(inner, "single_observation_space", None)
        self.observation_space = tree_space(self._observed_space(first, declared, ""))
        self.action_space = _action_space(inner.single_action_space)
        self._observations = Layout(self.observation_space, "observation")
        self._actions = Layout(self.action_space, "action")
        self._latest, self._sent = self._own(first), None
        self._ticks = torch.ones(self.num_envs, dtype=torch.int64, device=self.device)

    def reset(self, slots: Array, seeds: Sequence[int | None] | None = None) -> Tree:
        """With seeds, every slot starts anew. Without, those that just ended have done so already."""
        if seeds is not None:
            with torch.no_grad():
                self._latest = self._own(self._env.reset(seed=seeds[0])[0])
        return self._latest

    def send(self, actions: Tree) -> None:
        # Copies, since a task may scale them in place. Isaac Lab has a Discrete as (N, 1).
        self._sent = self._actions.unflatten(
            leaf[:, None].clone() if isinstance(space, spaces.Discrete) else leaf.clone()
            for space, leaf in zip(self._actions.spaces, self._actions.flatten(actions), strict=True)
        )

    @torch.no_grad()
    def receive(self) -> Step:
        with self._sim_step:
            result = self._env.step(self._sent)
        if len(result) != 5:
            raise UsageError(
                "the simulator's step must give observations, reward, terminated, time-outs and extras, "
                f"and gave {len(result)} values; leave out the wrapper of another RL library"
            )
        observation = self._latest = self._own(result[0])
        reward = self._column("reward", result[1], torch.float32)
        terminated = self._column("terminated", result[2], torch.bool)
        truncated = self._column("time-outs", result[3], torch.bool)
        ended, extras = terminated | truncated, result[4]
        if self._time_is_the_task:  # nothing follows the time limit, so nothing is bootstrapped
            terminated, truncated = ended, torch.zeros_like(ended)
        self._log.add(extras)
        columns = self._infos(extras)
        if self._offers_final and "final_obs" in extras:  # it may be an older step's, where nothing ended
            observation = where_trees(ended, self._own(extras["final_obs"]), observation)
        if not self._resets_itself:
            self._restart(ended)
        infos = InfoColumns(columns, self.num_envs)
        return Step(observation, reward, terminated, truncated, self._ticks, infos, ended)

    def set_training_steps(self, steps: int) -> None:
        for tell in self._curricula:
            tell(steps)

    def take_stats(self) -> Mapping[str, float]:
        return self._log.take()

    def render(self, slot: int) -> np.ndarray:
        if slot:
            raise UsageError(
                "a GPU simulator renders one view; for more slots record an observation's camera"
            )
        if (picture := self._env.render()) is None:
            asked = getattr(self._env, "render_mode", None) == "rgb_array"
            way_out = "Isaac Lab 3 has none, so record a camera of the observation with video.camera"
            raise UsageError(
                "the simulator's render() gave no picture; "
                + (way_out if asked else "make it with render_mode='rgb_array'")
            )
        return to_host(picture)

    def close(self) -> None:
        env, self._env = self._env, None
        if hasattr(env, "close"):
            env.close()

    def _infos(self, extras: Mapping[str, Any]) -> dict[str, torch.Tensor]:
        """The extras with an entry for each env, and which of the task's termination terms fired."""
        columns = {key: value.flatten().clone() for key, value in extras.items() if self._is_column(value)}
        for name in getattr(self._terminations, "active_terms", ()):
            columns[f"termination/{name}"] = self._terminations.get_term(name).clone()
        if "is_success" not in columns and "success" not in columns:
            if "termination/success" in columns:
                columns["success"] = columns["termination/success"]
            elif not self._warned and "Metrics/success_rate" in (extras.get("log") or ()):
                self._warned = True
                _log.warning(
                    "the task's Metrics/success_rate is a mean over envs, so it is only a stat; an episode "
                    f"has a success only by the run's `success` rule, whose `info` may be in {list(columns)}"
                )
        return columns

    def _restart(self, ended: torch.Tensor) -> None:
        """For mjlab without auto_reset. It takes indices, and finding them waits for the device."""
        if len(slots := ended.nonzero()[:, 0]):
            with self._sim_step:
                observation, extras = self._env.reset(env_ids=slots)
            self._latest = where_trees(ended, self._own(observation), self._latest)
            self._log.add(extras)

    def _is_column(self, value: Any) -> bool:
        return isinstance(value, torch.Tensor) and value.shape in ((self.num_envs,), (self.num_envs, 1))

    def _column(self, name: str, value: Any, dtype: torch.dtype) -> torch.Tensor:
        if not self._is_column(value):
            raise UsageError(
                f"the simulator's {name} is {_kind(value)}, expected a tensor of {self.num_envs}"
            )
        return value.flatten().to(self.device, dtype, copy=True)

    def _own(self, observation: Tree) -> Tree:
        layout = self._observations
        leaves = layout.flatten(observation)
        for name, space, leaf in zip(layout.names, layout.spaces, leaves, strict=True):
            if not isinstance(leaf, torch.Tensor) or leaf.shape != (self.num_envs, *space.shape):
                raise UsageError(f"{name} is {_kind(leaf)}, and was {(self.num_envs, *space.shape)} at first")
        return layout.unflatten(leaf.to(self.device, copy=True) for leaf in leaves)

    def _observed_space(self, value: Tree, declared: Any, path: str) -> Tree:
        parts = getattr(declared, "spaces", {})
        if isinstance(value, dict):
            return {k: self._observed_space(v, parts.get(k), join_path(path, k)) for k, v in value.items()}
        if isinstance(value, tuple):
            parts = dict(enumerate(parts))
            return tuple(
                self._observed_space(v, parts.get(i), join_path(path, i)) for i, v in enumerate(value)
            )
        if not isinstance(value, torch.Tensor) or value.shape[:1] != (self.num_envs,):
            raise UsageError(
                f"observation {path!r} is {_kind(value)}, expected a tensor of {self.num_envs} rows"
            )
        shape, dtype = tuple(value.shape[1:]), to_host(value[:0]).dtype
        if isinstance(declared, spaces.Space) and (declared.shape, declared.dtype) == (shape, dtype):
            return declared
        if dtype.kind in "iu":
            return spaces.Box(np.iinfo(dtype).min, np.iinfo(dtype).max, shape, dtype.type)
        low, high = (0, 1) if dtype.kind == "b" else (-np.inf, np.inf)
        return spaces.Box(low, high, shape, dtype.type)


def _trained_with(env: Any) -> dict[str, Any]:
    """The env's `obs_groups` and `clip_actions`, where it has them in the form of rsl_rl's config."""
    facts: dict[str, Any] = {}
    groups, limit = getattr(env, "obs_groups", None), getattr(env, "clip_actions", None)
    if isinstance(groups, Mapping) and (actor := groups.get("actor") or groups.get("policy")):  # its old name
        facts["obs_groups"] = {"actor": list(actor), "critic": list(groups.get("critic") or actor)}
    if isinstance(limit, int | float):
        facts["clip_actions"] = limit
    return facts


def _action_space(declared: Any) -> spaces.Space:
    if isinstance(declared, spaces.Space):
        return declared
    # mjlab has a Box of its own.
    low, high = (np.full(declared.shape, bound, np.float32) for bound in (declared.low, declared.high))
    return spaces.Box(low, high)


def _plain(value: Any) -> Tree:
    if isinstance(value, Mapping):
        return {key: _plain(part) for key, part in value.items()}
    return tuple(map(_plain, value)) if isinstance(value, tuple | list) else value


def _kind(value: Any) -> str:
    return f"of shape {tuple(value.shape)}" if torch.is_tensor(value) else f"a {type(value).__name__}"
