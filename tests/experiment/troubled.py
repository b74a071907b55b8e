"""A user's module: a small env that goes wrong on request. Tests copy it beside their experiment file."""

import atexit
import ctypes
import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import gymnasium
import numpy as np


def segfault():
    ctypes.string_at(0)


def hang():
    """As native code does: with the GIL held, and deaf to SIGTERM."""
    signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGTERM])
    mark("hung")
    while True:
        ctypes.PyDLL(None).sleep(1000)


def wait():
    mark("waiting")
    while not Path(os.environ["MARKS"], "go").exists():
        time.sleep(0.01)


def explode():
    raise RuntimeError("the simulator exploded \x1b[2J[bold]")


def mark(name):
    Path(os.environ["MARKS"], name).touch()


def spawn_daemon():
    """A grandchild in a session of its own, which ignores SIGTERM and whose parent has gone."""
    code = "import os, signal, time; signal.signal(15, signal.SIG_IGN); os.fork() or time.sleep(1000)"
    subprocess.run([sys.executable, "-S", "-c", code], start_new_session=True, check=True)


def kill_supervisor():
    os.kill(os.getppid(), signal.SIGKILL)
    time.sleep(1000)


def chatter():
    print("from Python")
    ctypes.CDLL(None).printf(b"from C\n")


TROUBLES = {
    "segfault": segfault,
    "hang": hang,
    "wait": wait,
    "raise": explode,
    "exit": lambda: sys.exit(0),
    "vanish": lambda: os._exit(0),
    "oom": lambda: os.kill(os.getpid(), signal.SIGKILL),
    "kill_supervisor": kill_supervisor,
    "daemon": spawn_daemon,
    "chatter": chatter,
    "draft": lambda: Path("results/night/runs/close_crashes/seed-0/.timings.json.1-2.tmp").touch(),
}


class Walk(gymnasium.Env):
    """Episodes of a seeded length, in which action 1 earns a reward. `at` is a step or a moment."""

    observation_space = gymnasium.spaces.Box(-1, 1, (2,), np.float32)
    action_space = gymnasium.spaces.Discrete(2)

    def __init__(self, troubles=(), at="build", times=None, step_s=0.0):
        self.troubles, self.at, self.times, self.step_s = troubles, at, times, step_s
        self.steps = self.resets = 0
        atexit.register(self.reach, "atexit")
        self.reach("build")

    def reach(self, moment):
        if moment != self.at:
            return
        if self.times is not None:
            with Path(os.environ["MARKS"], "count").open("a") as count:
                if count.tell() >= self.times:
                    return
                count.write("x")
        for trouble in self.troubles:
            TROUBLES[trouble]()

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.resets += 1
        self.reach(f"reset {self.resets}")
        self.left = int(self.np_random.integers(3, 9))
        return self.observe(), {}

    def step(self, action):
        self.steps += 1
        self.reach(self.steps)
        if self.step_s:
            time.sleep(self.step_s)
        self.left -= 1
        return self.observe(), float(action), self.left == 0, False, {"is_success": bool(action)}

    def observe(self):
        return self.np_random.uniform(-1, 1, 2).astype(np.float32)

    def close(self):
        self.reach("close")


class Slide(Walk):
    """With a continuous action."""

    action_space = gymnasium.spaces.Box(-1, 1, (1,), np.float32)

    def step(self, action):
        return super().step(action[0])


def act(observation):
    return int(observation[0] > 0)


def arm():
    """Claims to be hardware, and stands still in its third episode or so."""
    from rollwright.envs.gym.local import LocalEnvs

    env = LocalEnvs(lambda: Walk(["wait"], at=15), 1)
    env.hardware = True
    return env


class Joint:
    """A driver of one joint. It has no `advance`, so it counts as hardware."""

    action_space = gymnasium.spaces.Box(-1, 1, (1,), np.float32)
    observation_space = gymnasium.spaces.Dict({"angle": action_space})

    def __init__(self):
        self.angle = np.zeros(1, np.float32)

    def observe(self):
        return {"angle": self.angle}

    def position(self):
        return self.angle

    def command(self, target):
        self.angle = np.array(target, np.float32)
        with Path(os.environ["MARKS"], "angles").open("a") as angles:
            angles.write(f"{self.angle[0]}\n")

    def set_torque(self, on):
        pass

    def close(self):
        pass


def reach(observation, crash=False):
    if observation["angle"][0] > 0.2:
        if crash:
            segfault()
        mark("far")
    return np.array([0.9], np.float32)
