"""Meta-World on state with a reward at success only, and scripted operators for it.

Install it with `pip install --no-deps metaworld==3.1.2`: its pin on MuJoCo is older than it needs.
"""

from __future__ import annotations

import copy
import warnings

import gymnasium
import metaworld
import mujoco
import numpy as np
from gymnasium import spaces
from metaworld.policies import ENV_POLICY_MAP

TICKS = 200
warnings.filterwarnings("ignore", r"Constant\(s\) may be too high")  # the experts count on being clipped


class MetaWorld(gymnasium.Env):
    """One task, such as `pick-place`. The seed sets the scene, the goal is seen, and success ends it."""

    def __init__(self, task: str) -> None:
        self.task = task
        self.dense_reward = 0.0
        """Meta-World's own, for the scripted operator alone."""
        self._ticks = 0
        self._env = env = metaworld.ALL_V3_ENVIRONMENTS[f"{task}-v3"]()
        env._partially_observable = env._freeze_rand_vec = False
        env._set_task_called = env.seeded_rand_vec = True
        vars(env).pop("sawyer_observation_space", None)  # it would clip the goal to zero
        env.touching_object = lambda _: False  # a third of a step's time, for an `info` that is not read
        self._settle_hand_once()
        self.observation_space = spaces.Box(-np.inf, np.inf, (39,), np.float32)
        self.action_space = spaces.Box(-1, 1, (4,), np.float32)

    def _settle_hand_once(self) -> None:
        """Each reset settles the hand twice, for 50 ticks, and always to the same state."""
        env = self._env
        mujoco.mj_resetData(env.model, env.data)
        env._reset_hand()
        settled = copy.copy(env.data)

        def reset_hand() -> None:
            mujoco.mj_copyData(env.data, env.model, settled)
            env.init_tcp = env.tcp_center

        env._reset_hand = reset_hand

    def reset(self, *, seed: int | None = None, options: dict | None = None) -> tuple[np.ndarray, dict]:
        super().reset(seed=seed)
        self._env.seed(int(self.np_random.integers(2**31)))  # its `reset` ignores a seed
        self._ticks, self.dense_reward = 0, 0.0
        return self._env.reset()[0].astype(np.float32), {}

    def step(self, action: np.ndarray) -> tuple[np.ndarray, float, bool, bool, dict]:
        observation, self.dense_reward, _, _, info = self._env.step(np.clip(action, -1, 1))
        self._ticks += 1
        success = bool(info["success"])
        truncated = not success and self._ticks >= TICKS
        return observation.astype(np.float32), float(success), success, truncated, {"is_success": success}


class Expert:
    """The task's scripted expert. A clumsy one has `speed` 0.6 and `noise` 0.15, on the hand's motion."""

    def __init__(self, task: str, speed: float = 1.0, noise: float = 0.0, seed: int = 0) -> None:
        self._policy = ENV_POLICY_MAP[f"{task}-v3"]()
        self._speed, self._noise, self._random = speed, noise, np.random.default_rng(seed)

    def __call__(self, observation: np.ndarray) -> np.ndarray:
        action = np.clip(self._policy.get_action(observation.astype(np.float64)), -1, 1)
        action[:3] = self._speed * action[:3] + self._noise * self._random.standard_normal(3)
        return np.clip(action, -1, 1).astype(np.float32)


class Operator:
    """A teleop. Alone it plays the expert. Beside a policy it does so for 20 ticks whenever the dense reward
    has not risen 2% above its best for 15.
    """

    def __init__(self, env: gymnasium.Env, speed: float = 1.0, noise: float = 0.0) -> None:
        self._env: MetaWorld = env.unwrapped
        self._speed, self._noise = speed, noise
        self.reset()

    def reset(self) -> None:
        self._expert: Expert | None = None
        self._best, self._stalled, self._ticks_left = 0.0, 0, 0

    def read(self, observation: np.ndarray, proposed: np.ndarray | None) -> np.ndarray | None:
        if self._expert is None:  # by now the env is seeded
            seed = int(self._env.np_random.integers(2**31))
            self._expert = Expert(self._env.task, self._speed, self._noise, seed)
        if self._env.dense_reward > 1.02 * self._best:
            self._best, self._stalled = self._env.dense_reward, 0
        elif not self._ticks_left:
            self._stalled += 1
        if self._stalled >= 15:
            self._stalled, self._ticks_left = 0, 20
        if self._ticks_left:
            self._ticks_left -= 1
        elif proposed is not None:
            return None
        return self._expert(observation)
