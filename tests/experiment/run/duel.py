"""An env and policies whose results are known beforehand. A policy's action is how far it gets."""

import logging
import os
import subprocess
import sys
import time
from pathlib import Path

import gymnasium
import numpy as np

from rollwright.timing import Timer

STAGES = ("grasped", "lifted", "placed")


def note(name, line):
    with Path(os.environ["MARKS"], name).open("a") as file:
        print(line, file=file)


class Ladder(gymnasium.Env):
    observation_space = gymnasium.spaces.Box(0, 1, (1,))
    action_space = gymnasium.spaces.Box(0, 1, (1,))
    metadata = {"render_modes": ["rgb_array"], "render_fps": 10}  # noqa: RUF012
    render_mode = "rgb_array"

    def __init__(self, hardware=False):
        self.hardware = hardware

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.ticks, self.scene = 0, self.np_random.random(1, np.float32)
        return self.scene, {}

    def step(self, action):
        self.ticks += 1
        reached = round(3 * float(action[0]))
        if self.ticks == 1:
            note("moves", reached)
        info = {"is_success": reached == 3, "score": reached / 3, "stage": (None, *STAGES)[reached]}
        return self.scene, 1.0, self.ticks == 4, False, info

    def render(self):
        return np.full((16, 16, 3), 40 * self.ticks, np.uint8)


class Climber:
    """Reaches `stage`. In mid-episode of the trial's move `at` it does `then`, once."""

    def __init__(self, stage, at=None, then=None, rows=None, says=None):
        self.stage, self.at, self.then, self.rows = stage, at, then, rows
        self.says = says and says.upper()  # or the experiment file itself would hold the words
        self.moves = Path(os.environ["MARKS"], "moves")
        note("loads", f"{stage} after {self.moved()} moves")

    def moved(self):
        return len(self.moves.read_text().split()) if self.moves.exists() else 0

    def reset(self):
        self.calls = 0

    def __call__(self, observation):
        self.calls += 1
        if self.calls == 2 and self.says:
            print(self.says)
            logging.getLogger("rollwright.policy").warning(self.says)
        if self.calls == 2 and self.moved() == self.at:
            self.disturb()
        with Timer(f"stage_{self.stage}"):
            return np.full((self.rows, 1) if self.rows else 1, self.stage / 3, np.float32)

    def disturb(self):
        if self.then == "raise":
            raise RuntimeError(self.says)
        if self.then == "stop":
            address = self.moves.with_name("address").read_text()
            for command in ("stop", "release"):
                subprocess.run([sys.executable, "-m", "rollwright", command, address], check=True)
        else:
            note("waiting", "")
            time.sleep(600)
