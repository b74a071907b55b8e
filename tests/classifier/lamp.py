"""A task that a camera can judge: a lamp lights once the slider has been pushed to its end."""

from typing import ClassVar

import gymnasium
import numpy as np
from gymnasium import spaces

from rollwright.classifier.held_out import HeldOut, Judged
from rollwright.classifier.saved import Classifier, Facts

LAMP = {"target": f"{__name__}:Lamp"}
CAMERA = spaces.Box(0, 255, (16, 16, 3), np.uint8)


def picture(lit, random):
    frame = random.integers(60, 90, CAMERA.shape, np.uint8)
    row, column = random.integers(10, size=2)
    frame[row : row + 6, column : column + 6] = (250, 40, 40) if lit else (40, 40, 160)
    return frame


class Lamp(gymnasium.Env):
    """Three pushes light it. The task is done `rest` ticks later, and never if the lamp is a `decoy`."""

    metadata: ClassVar = {"render_fps": 10}
    observation_space = spaces.Dict({"state": spaces.Box(-9, 9, (1,), np.float32), "image": CAMERA})
    action_space = spaces.Box(-1, 1, (1,), np.float32)

    def __init__(self, rest=2, judges="always", decoy=False, ticks=16, hardware=False):
        self.rest, self.judges, self.decoy, self.limit, self.hardware = rest, judges, decoy, ticks, hardware

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.pushes = self.ticks = self.lit = 0
        return self._observe(), {}

    def step(self, action):
        self.pushes, self.ticks = self.pushes + (action[0] > 0), self.ticks + 1
        self.lit += self.pushes >= 3
        done = bool(self.judges and not self.decoy and self.lit > self.rest)
        ends = self.ticks == self.limit
        says = self.judges == "always" or (self.judges and (done or ends))
        return self._observe(), -1.0, done, ends, {"is_success": done} if says else {}

    def _observe(self):
        return {"state": np.float32([self.pushes > 0]), "image": picture(self.lit, self.np_random)}


def push(observation):
    return np.float32([1])


def wait(observation):
    return np.float32([-1])


def red_detector(path, shape=CAMERA.shape, held_out=None):
    """Write a classifier that sees success in any bright red pixel, and return the `reward` that uses it."""
    weight = np.zeros((1, 5, 4, 4), np.float32)
    weight[0, 0, 1, 1] = 1
    layers = [(weight, np.float32([-1])), (np.float32([[20]]), np.float32([-5]))]
    never = np.zeros(5, bool)
    held_out = held_out or HeldOut.of([Judged(never, ~never), Judged(never, never[:0])] * 10)
    facts = Facts(
        column="observation.images.image", frame_shape=shape, fps=10, threshold=0.9, held_out=held_out
    )
    Classifier(layers, facts).write(path)
    return {"type": "classifier", "path": str(path), "hold_s": 0.5}
