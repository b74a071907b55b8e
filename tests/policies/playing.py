"""Shared by the tests of the adapters: a small task, and ways to play a policy on it."""

import json
import os
import subprocess
import sys
from pathlib import Path

import gymnasium
import numpy as np
from gymnasium import spaces

from rollwright.data.context import Context

ROOT = Path(__file__).parents[2]
REACH = {"target": "tests.policies.playing:Reach", "num_envs": 3}


class Reach(gymnasium.Env):
    """Steer a point to the origin. Episodes differ in length, and observations are far from unit scale."""

    observation_space = spaces.Box(-np.inf, np.inf, (2,), np.float32)
    action_space = spaces.Box(-1, 1, (2,), np.float32)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.position = self.np_random.uniform(-1, 1, 2)
        self.left = self.np_random.integers(8, 17)
        return self.observe(), {}

    def step(self, action):
        self.position = self.position + 0.2 * np.clip(action, -1, 1)
        self.left -= 1
        reward = -np.linalg.norm(self.position) - 0.01 * np.square(action).sum()  # clipping would show here
        return self.observe(), float(reward), False, bool(self.left == 0), {}

    def observe(self):
        return (100 + 30 * self.position).astype(np.float32)


def context(count, *, starts=None, idle=None, task=None, **others):
    starts, idle = (None if slots is None else np.isin(np.arange(count), slots) for slots in (starts, idle))
    return Context(starts, [None] * count, [task] * count, idle, **others)


def rollwright(*arguments, cwd):
    return subprocess.run(
        [sys.executable, "-m", "rollwright", *map(str, arguments)],
        cwd=cwd,
        env={**os.environ, "PYTHONPATH": str(ROOT)},
        capture_output=True,
        text=True,
    )


def run(folder, runs, *, exit_code=0):
    """`rollwright run` on these runs. Returns each one's episodes in order, or a failure's output."""
    (folder / "experiment.yaml").write_text(json.dumps({"name": "test", "runs": runs}))
    done = rollwright("run", "experiment.yaml", "--out", "out", "--in-process", cwd=folder)
    assert done.returncode == exit_code, done.stdout + done.stderr
    if exit_code:
        return done.stdout + done.stderr
    lines = {
        name: (folder / f"out/runs/{name}/seed-0/episodes.jsonl").read_text().splitlines() for name in runs
    }
    return {name: sorted(map(json.loads, lines[name]), key=lambda episode: episode["index"]) for name in runs}


def play(env, seed, act):
    """One episode's return and length, with no Rollwright code between the policy and the env."""
    observation, _ = env.reset(seed=seed)
    total, length, ended = 0.0, 0, False
    while not ended:
        observation, reward, terminated, truncated, _ = env.step(act(observation))
        total, length, ended = total + reward, length + 1, terminated or truncated
    return total, length


def assert_same_episodes(episodes, expected, tolerance=1e-4):
    assert len(episodes) == len(expected) > 0
    assert [episode["length"] for episode in episodes] == [length for _, length in expected]
    np.testing.assert_allclose(
        [e["reward"] for e in episodes], [r for r, _ in expected], tolerance, tolerance
    )
