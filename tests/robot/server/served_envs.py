import threading

import gymnasium
import numpy as np
from gymnasium import spaces


class Odd(gymnasium.Env):
    """Every kind of space, a large camera whose array is reused, and an info with numpy values."""

    observation_space = spaces.Dict(
        [
            ("z", spaces.Discrete(5, start=-2)),
            ("camera", spaces.Box(0, 255, (1080, 1920, 3), np.uint8)),
            ("parts", spaces.Tuple([spaces.MultiBinary(3), spaces.MultiDiscrete([3, 4], start=[1, 0])])),
            ("scalar", spaces.Box(-9, 9, (), np.float64)),
        ]
    )
    action_space = spaces.Dict({"gear": spaces.Discrete(3), "push": spaces.Box(-1, 1, (2,))})

    def __init__(self):
        self.camera = np.zeros((1080, 1920, 3), np.uint8)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return self._observe(0.0), {"options": options}

    def step(self, action):
        if action["gear"] == 2:
            raise ValueError("no third gear")
        self.camera[0, 0, 0] += 1
        info = {
            "push": action["push"],
            "nan": float("nan"),
            "deep": {"flag": np.bool_(True), "list": [1, "a"]},
        }
        return self._observe(action["push"][0]), 1 / 3, False, False, info

    def _observe(self, scalar):
        parts = self.np_random.integers(0, 2, 3, np.int8), np.array([1, 3])
        return {
            "z": np.int64(-2),
            "camera": self.camera,
            "parts": parts,
            "scalar": np.array(scalar, np.float64),
        }


class ThreadBound(gymnasium.Env):
    """As a renderer is."""

    observation_space = action_space = spaces.Discrete(2)

    def __init__(self):
        self._thread = threading.get_ident()

    def reset(self, *, seed=None, options=None):
        return int(self._thread == threading.get_ident()), {}

    def step(self, action):
        return self.reset()[0], 0.0, False, False, {}
