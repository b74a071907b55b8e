"""Small tasks, and datasets of them."""

import gymnasium
import numpy as np
from gymnasium import spaces

from rollwright.datasets import DatasetWriter
from rollwright.datasets.columns import ActionColumn, ObservationColumns

ARM = {"target": f"{__name__}:Arm"}


class Arm(gymnasium.Env):
    """Two joints that go where they are told, by at most 10 degrees a tick. They are to reach the goal."""

    joint_names, units, control_hz = ("pan", "lift"), "deg", 10
    action_space = spaces.Box(0, 180, (2,), np.float32)
    observation_space = spaces.Dict(position=action_space, goal=action_space)

    def __init__(self, hardware=False):
        self.hardware = hardware

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        (self.position, self.goal), self.ticks = self.np_random.uniform(60, 120, (2, 2)), 0
        return self.observe(), {}

    def step(self, action):
        self.position, self.ticks = self.position + np.clip(action - self.position, -10, 10), self.ticks + 1
        distance, ended = np.abs(self.goal - self.position).max(), self.ticks == 11
        return self.observe(), -distance / 100, False, ended, {"is_success": bool(distance < 5)}

    def observe(self):
        return {"position": np.float32(self.position), "goal": np.float32(self.goal)}


def reach(observation):
    return observation["position"] + np.clip(observation["goal"] - observation["position"], -8, 8)


class Spot(gymnasium.Env):
    """One tick: point at the bright spot."""

    observation_space = spaces.Dict(top=spaces.Box(0, 255, (32, 48, 3), np.uint8))
    action_space = spaces.Box(0, 48, (1,), np.float32)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.x, self.picture = self.np_random.integers(4, 44), np.zeros((32, 48, 3), np.uint8)
        self.picture[12:20, self.x - 4 : self.x + 4] = 255
        return {"top": self.picture}, {}

    def step(self, action):
        return {"top": self.picture}, -abs(float(action[0]) - self.x), True, False, {}


def demonstrate(path, env, act, episodes=10, fps=10, names=(), **columns):
    """A dataset as another program would write it. Each further column is a function of (episode, tick)."""
    observations, actions = ObservationColumns(env.observation_space), ActionColumn(env.action_space)
    features = {**observations.features(), "action": actions.feature(names)}
    for name, column in columns.items():
        dtype = "float32" if isinstance(column(0, 0), float) else "bool"
        features[name.replace("_", ".")] = {"dtype": dtype, "shape": [1]}
    with DatasetWriter(path, fps=fps, features=features) as writer:
        for index in range(episodes):
            seen, done, ended = [env.reset(seed=index)[0]], [], False
            while not ended:
                done.append(act(seen[-1]))
                observation, _, terminated, truncated, _ = env.step(done[-1])
                seen, ended = [*seen, observation], terminated or truncated
            rows = observations.to_columns(observations.layout.stack(seen[:-1]))
            rows["action"] = actions.to_column(actions.layout.stack(done))
            for name, column in columns.items():
                rows[name.replace("_", ".")] = [column(index, tick) for tick in range(len(done))]
            episode = writer.episode("")
            episode.extend(rows)
            episode.finish(wait=False)
    return str(path)


def imitate(path, env=ARM, policy="mlp", evaluate=0, connectors=None, **train):
    """A run's keys."""
    policy = {"type": policy} if isinstance(policy, str) else policy
    small = {"width": 32, "blocks": 1} if policy["type"] == "flow" else {}
    data = [{"path": path} if isinstance(path, str) else path]
    return {
        **({"env": env} if env else {}),
        "policy": {**small, **policy},
        "connectors": connectors or {},
        "train": {"algorithm": "imitation", "data": data, "updates": 20, "batch_size": 64, **train},
        **({"evaluate": {"episodes": evaluate}} if evaluate else {}),
    }
