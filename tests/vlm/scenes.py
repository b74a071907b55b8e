"""An env whose picture tells how far it has come, and a way to drive it by hand."""

from concurrent.futures import Future

import gymnasium
import numpy as np
from gymnasium import spaces

from rollwright.envs.gym.local import LocalEnvs
from rollwright.envs.interface import EnvWrapper
from rollwright.vlm.backend import FunctionBackend
from rollwright.vlm.planner import SubtaskPlanner
from rollwright.vlm.progress import ProgressReward
from rollwright.vlm.spec import PlannerSpec, RewardSpec


class Dimmer(gymnasium.Env):
    """Each action is added to the picture's brightness. It reuses its buffer, as cameras do."""

    action_space = spaces.Box(-9, 9, (1,))

    def __init__(self, length=100, start=0):
        self.observation_space = spaces.Dict(image=spaces.Box(0, 255, (6, 8, 3), np.uint8))
        self.length, self.start = length, start
        self.image = np.zeros((6, 8, 3), np.uint8)

    def reset(self, *, seed=None, options=None):
        self.image[:], self.ticks = self.start, 0
        return {"image": self.image}, {}

    def step(self, action):
        self.image[:] = np.clip(shade(self.image) + round(float(action[0])), 0, 255)
        self.ticks += 1
        return {"image": self.image}, 1000.0, False, self.ticks >= self.length, {"reward_missing": True}


class Console(EnvWrapper):
    """Remembers what an operator would see, and the instruction of each action."""

    def __init__(self, env):
        super().__init__(env)
        self.statuses, self.instructions, self.closed = [], [], False

    def push_status(self, values, text=""):
        self.statuses.append((dict(values), text))

    def send(self, actions):
        self.instructions.append(self.tasks[0])
        super().send(actions)

    def close(self):
        self.closed = True


def shade(frame):
    return int(frame[0, 0, 0])


def brightness(frames, instruction):
    return shade(frames[-1])


def dimmers(num_envs=1, chunk=None, **kwargs):
    return Console(LocalEnvs(lambda: Dimmer(**kwargs), num_envs, chunk))


def rewarded(env, scorer=brightness, folder=None, **keys):
    backend = FunctionBackend(scorer) if callable(scorer) else scorer
    env = ProgressReward(env, backend, RewardSpec(**keys), folder)
    for slot in range(env.num_envs):
        env.set_task(slot, "brighten")
    return env


def planned(env, plan, **keys):
    return SubtaskPlanner(env, FunctionBackend(plan), PlannerSpec(**keys), "brighten")


def start(env):
    return env.reset(np.ones(env.num_envs, bool))


def move(env, amount=1):
    env.send(np.full((env.num_envs, *env.action_space.shape), amount, np.float32))
    return env.receive()


def reward_of(step, slot=0):
    if step.late and slot in step.late:
        return step.late[slot].result()
    return None if step.missing is not None and step.missing[slot] else step.reward[slot]


def note(step, key):
    value = step.infos[0]["episode_notes"][key]
    return value.result() if isinstance(value, Future) else value
