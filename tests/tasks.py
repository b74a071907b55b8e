"""Small envs with known answers, and a way to perform a run on them in this process."""

import os
import signal
import threading
from typing import ClassVar

import gymnasium
import numpy as np
from gymnasium import spaces

from rollwright import timing
from rollwright.connectors import Connector, EnvSpaces
from rollwright.connectors.spec import ConnectorsSpec
from rollwright.experiment.file.spec import RunConfig
from rollwright.experiment.run.perform import Tally, perform
from rollwright.policies.agent import Agent, Pipelines
from rollwright.policies.scripted import RandomPolicy
from rollwright.results.folder import RunFolder


class Counter(gymnasium.Env):
    """Observes [the episode's length, ticks so far] in a buffer that it reuses. Each tick pays its number.

    The length is drawn from the seed. Odd lengths terminate and succeed; even ones are truncated.
    """

    observation_space = spaces.Box(0, 100, (2,), np.float32)
    action_space = spaces.Box(-1, 1, (1,), np.float32)

    def __init__(self, longest=6, fault=None, at=0):
        self._longest, self._fault, self._at = longest, fault, at
        self._buffer, self._total = np.zeros(2, np.float32), 0

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self._buffer[:] = self.np_random.integers(1, self._longest + 1), 0
        return self._buffer, {}

    def step(self, action):
        assert self._buffer[1] < self._buffer[0], "stepped after its end"
        self._buffer[1] += 1
        self._total += 1
        length, tick = map(int, self._buffer)
        done, odd = tick == length, length % 2 == 1
        result = [
            self._buffer,
            float(tick),
            done and odd,
            done and not odd,
            {"is_success": odd} if done else {},
        ]
        if self._total == self._at:
            self._misbehave(result)
        return tuple(result)

    def _misbehave(self, result):
        match self._fault:
            case "nan observation":
                result[0] = np.array([1, np.nan], np.float32)
            case "nan reward":
                result[1] = float("nan")
            case "huge reward":
                result[1] = 1e300
            case "missing reward":
                result[1], result[4] = 0.0, {**result[4], "reward_missing": True}
            case "interrupt":
                raise KeyboardInterrupt
            case "raise":
                raise RuntimeError("the gripper fell off")
            case "die":
                os.kill(os.getpid(), signal.SIGKILL)
            case "hang":
                threading.Event().wait()


class Echo(gymnasium.Env):
    """Nested observations that hold the best nested action. Each part that is right pays up to 1."""

    observation_space = spaces.Dict(
        goal=spaces.Tuple([spaces.Box(-1, 1, (2,), np.float64), spaces.Discrete(3, start=1)]),
        more=spaces.Dict(bits=spaces.MultiBinary(2), dials=spaces.MultiDiscrete([2, 3])),
    )
    action_space = spaces.Dict(
        move=spaces.Box(-1, 1, (2,), np.float32),
        rest=spaces.Tuple([spaces.Discrete(3, start=1), spaces.MultiBinary(2), spaces.MultiDiscrete([2, 3])]),
    )

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self._ticks = 0
        return self._draw(), {}

    def step(self, action):
        assert self.action_space.contains(action)
        (point, choice), more = self._shown["goal"], self._shown["more"]
        picked, bits, dials = action["rest"]
        reward = 1 - np.abs(action["move"] - point).mean() + (picked == choice)
        reward += (bits == more["bits"]).mean() + (dials == more["dials"]).mean()
        self._ticks += 1
        return self._draw(), reward, False, self._ticks == 5, {}

    def _draw(self):
        random = self.np_random
        self._shown = {
            "goal": (random.uniform(-1, 1, 2), random.integers(1, 4)),
            "more": {"bits": random.integers(2, size=2, dtype=np.int8), "dials": random.integers([2, 3])},
        }
        return self._shown


def run(folder, spec, seed=0, resume=False, on_stats=None, tally=None):
    """Perform a run, and return its tally and its folder."""
    timing.reset()
    tally, folder = tally or Tally(), RunFolder(folder)
    config = RunConfig(experiment="test", name="run", seed=seed, spec=spec, source_dir=".")
    perform(config, folder, tally, lambda progress: None, resume, on_stats)
    return tally, folder


def by_index(folder):
    return sorted(folder.read_episodes(), key=lambda episode: episode["index"])


class Spy(Connector):
    seen: ClassVar[list] = []

    def __call__(self, data, context):
        self.seen.append(data)
        return data


def spied(folder, spec, resume=False):
    """The columns that each rollout's learner was given, after GAE."""
    Spy.seen.clear()
    training = [{"type": "gae"}, {"target": f"{__name__}:Spy"}]
    run(folder, {**spec, "connectors": {**spec.get("connectors", {}), "training": training}}, resume=resume)
    return list(Spy.seen)


def random_agent(env, chunk=None, connectors=None):
    env_spaces = EnvSpaces(env.observation_space, env.action_space, chunk)
    pipelines = Pipelines(env_spaces, ConnectorsSpec.model_validate(connectors or {}))
    return Agent(pipelines, RandomPolicy(pipelines.actions, env.num_envs, 0))
