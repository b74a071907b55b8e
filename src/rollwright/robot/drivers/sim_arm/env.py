"""The simulated arm as a local Gymnasium env, to train the policies that then drive the served one."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from numbers import Real
from typing import Any

import gymnasium
import numpy as np

from rollwright.errors import UsageError
from rollwright.robot.drivers.sim_arm.driver import SimArm


class _Default(float):
    """Tells an argument that was left out from the same number given."""


_REACH_DURATION_S, _PICK_DURATION_S = _Default(2.0), 20.0


class SimArmEnv(gymnasium.Env):
    """One step is one control tick, and success ends the episode, as on the server.

    The arguments are named as in a robot file and in `RemoteEnv`. An episode of `pick` lasts 20 s by default.
    It clips any target to the joint limits, where the server refuses one that is far outside them.
    """

    def __init__(
        self,
        *,
        arms: int = 1,
        camera: bool = True,
        image_size: Sequence[int] = (96, 128),
        control_hz: float = 30,
        max_speed: float = 2.0,
        episode_duration_s: float = _REACH_DURATION_S,
        render_mode: str | None = "rgb_array",
        start: Sequence[float | None] | None = None,
        task: str = "reach",
        object_positions: bool = False,
    ) -> None:
        if task == "pick" and isinstance(episode_duration_s, _Default):
            episode_duration_s = _PICK_DURATION_S
        timing = {"control_hz": control_hz, "max_speed": max_speed, "episode_duration_s": episode_duration_s}
        for name, value in timing.items():
            if isinstance(value, bool) or not isinstance(value, int | float) or not 0 < value < np.inf:
                raise UsageError(f"sim-arm: `{name}` must be a positive number, got {value!r}")
        self._arm = SimArm(arms, camera, image_size, task=task, object_positions=object_positions)
        self._arm.set_torque(True)
        self.observation_space, self.action_space = self._arm.observation_space, self._arm.action_space
        self.joint_names, self.units, self.control_hz = self._arm.joint_names, self._arm.units, control_hz
        self.metadata = {"render_modes": ["rgb_array"], "render_fps": control_hz}
        self.render_mode = render_mode
        self._max_step = max_speed / control_hz
        self._episode_ticks = max(1, round(episode_duration_s * control_hz))
        self._target = self._arm.position()
        self._start = self._target if start is None else _start_pose(start, self._arm.action_space)
        self._ticks = 0

    def reset(self, *, seed: int | None = None, options: dict | None = None) -> tuple[Any, dict]:
        super().reset(seed=seed)
        self._arm.teleport(self._start)
        self._arm.reset(seed)
        self._target, self._ticks = self._arm.position(), 0
        return self._arm.observe(), self._arm.info()

    def step(self, action: np.ndarray) -> tuple[Any, float, bool, bool, dict]:
        if np.shape(action) != self._target.shape or not np.isfinite(action).all():
            raise ValueError(f"expected {len(self._target)} finite joint targets, got {action}")
        wanted = np.clip(action, self._arm.action_space.low, self._arm.action_space.high)
        self._target = np.clip(wanted, self._target - self._max_step, self._target + self._max_step)
        self._arm.command(self._target)
        self._arm.advance(1 / self.control_hz)
        self._ticks += 1
        reward, success = self._arm.outcome()
        truncated = not success and self._ticks >= self._episode_ticks
        return self._arm.observe(), reward, success, truncated, {"is_success": success, **self._arm.info()}

    def executed_action(self) -> np.ndarray:
        """The last step's target, within the limits of position and speed."""
        return self._target.copy()

    def render(self) -> Any:
        return self._arm.render()


def _start_pose(start: Any, box: gymnasium.spaces.Box) -> np.ndarray:
    values = [0 if value is None else value for value in start] if isinstance(start, Iterable) else []
    if all(isinstance(value, Real) for value in values) and (pose := np.array(values, np.float32)) in box:
        return pose
    raise UsageError(f"sim-arm: `start` must have a number within its limits for each joint, got {start!r}")
