"""Tensor envs that behave as Isaac Lab's and mjlab's do, and a count of what would wait for a GPU."""

from collections import Counter
from contextlib import contextmanager
from types import SimpleNamespace

import numpy as np
import torch
from gymnasium import spaces
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode

EVERYTHING = {  # connectors
    "observation": [
        {"type": "resize", "height": 6, "width": 6},
        {"type": "previous"},
        {"type": "frame_stack", "frames": 2},
    ],
    "action": [{"type": "smooth"}, {"type": "rescale"}, {"type": "clip"}],
}


class Ticker:
    """Slot s plays episodes of s + 2 ticks, and each tick pays its number. Even slots terminate and succeed.

    The actor sees the tick, and the critic also the length. Every buffer is reused, and actions are spoiled.
    """

    step_dt = 0.02

    def __init__(self, num_envs=4, device="cpu", fault=None, at=0, rich=False, **settings):
        self.num_envs, self.device, self.cfg = num_envs, device, SimpleNamespace(**settings)
        self._fault, self._at, self._steps = fault, at, 0
        self._length = torch.arange(num_envs, device=device) + 2
        self._tick = torch.zeros_like(self._length)
        self._reward = torch.zeros(num_envs, device=device)
        self._terminated, self._timed_out = (self._reward.bool() for _ in range(2))
        self._groups = {
            "policy": self._reward.new_zeros(num_envs, 1),
            "critic": self._reward.new_zeros(num_envs, 2),
        }
        self.single_observation_space = spaces.Dict(
            {name: spaces.Box(-np.inf, np.inf, group.shape[1:]) for name, group in self._groups.items()}
        )
        self.single_action_space = spaces.Box(-2, 2, (1,))
        if rich:
            self._groups["eye"] = self._reward.new_zeros(num_envs, 8, 8, 3, dtype=torch.uint8)
            self._groups["parity"] = torch.zeros_like(self._tick)
            self.single_observation_space["eye"] = spaces.Box(-np.inf, np.inf, (8, 8, 3))  # as Isaac Lab says
            self.single_observation_space["parity"] = spaces.Discrete(2)
            self.single_action_space = spaces.Dict(
                move=self.single_action_space,
                mode=spaces.Discrete(3, start=1),
                dials=spaces.MultiDiscrete([2, 4]),
            )
        self.extras, self.closed = {}, 0

    def reset(self, *, seed=None, env_ids=None):
        self._tick[slice(None) if env_ids is None else env_ids] = 0
        self.extras["log"] = {}
        return self._observe(), self.extras

    def step(self, action):
        if isinstance(action, dict):
            assert action["mode"].shape == (self.num_envs, 1)
            action = action["move"]
        assert action.shape == (self.num_envs, 1) and action.device == self._tick.device
        action.fill_(torch.nan)
        self._steps += 1
        self._tick += 1
        self._reward.copy_(self._tick)
        ended, even = self._tick == self._length, self._length % 2 == 0
        self._terminated.copy_(ended & even)
        self._timed_out.copy_(ended & ~even)
        self.extras["is_success"], self.extras["late"] = self._terminated, self._tick > 3
        self.extras["log"] = {
            "Metrics/step": self._reward.new_full((), self._steps),
            "lengths": self._length,
            "count": 3,
        }
        if getattr(self.cfg, "compute_final_obs", False):
            self.extras["final_obs"] = {name: group.clone() for name, group in self._observe().items()}
        if getattr(self.cfg, "auto_reset", True):
            self._tick.masked_fill_(ended, 0)
        self._observe()
        if self._steps == self._at:
            where, value = self._fault.split()
            (self._reward if where == "reward" else self._groups[where])[2] = float(value)
        return self._groups, self._reward, self._terminated, self._timed_out, self.extras

    def render(self):
        return np.zeros((32, 32, 3), np.uint8)

    def close(self):
        self.closed += 1

    def _observe(self):
        self._groups["policy"].copy_(self._tick[:, None])
        self._groups["critic"].copy_(torch.stack([self._tick, self._length], 1))
        if "eye" in self._groups:
            self._groups["eye"].copy_(self._tick[:, None, None, None] * 20)
            self._groups["parity"].copy_(self._tick % 2)
        return self._groups


class Aim:
    """The best action is the observed goal, which pays 1. Episodes take four ticks."""

    single_observation_space = spaces.Dict(policy=spaces.Box(-1, 1, (2,)), critic=spaces.Box(-1, 4, (3,)))
    single_action_space = spaces.Box(-np.inf, np.inf, (2,))
    device = "cpu"

    def __init__(self, num_envs=32):
        self.num_envs, self._tick = num_envs, 0

    def reset(self, *, seed=None):
        if seed is not None:
            torch.manual_seed(seed)
        self._tick = 0
        return self._observe(), {}

    def step(self, action):
        reward = 1 - (action - self._goal).abs().mean(1)
        self._tick = (self._tick + 1) % 4
        ended = torch.full((self.num_envs,), self._tick == 0)
        return self._observe(), reward, ended, torch.zeros_like(ended), {}

    def _observe(self):
        self._goal = torch.rand(self.num_envs, 2) * 2 - 1
        return {"policy": self._goal, "critic": torch.nn.functional.pad(self._goal, (0, 1), value=self._tick)}


_READS = {"cpu", "numpy", "tolist", "__array__"}
# Reading a value, a result whose shape depends on values, and a copy of host data.
_WAITING_KERNELS = {"_local_scalar_dense", "is_nonzero", "equal", "nonzero", "masked_select", "lift_fresh"}


def waits_in_kernel(kernel, args):
    name = kernel.overloadpacket.__name__
    by_mask = name in ("index", "index_put_") and any(
        i is not None and i.dtype == torch.bool for i in args[1]
    )
    return by_mask or name in _WAITING_KERNELS


@contextmanager
def counted_waits():
    """Counts, by name, the calls that make the host wait when their tensors are on a GPU."""
    counts = Counter()

    class Functions(TorchFunctionMode):
        def __torch_function__(self, function, types, args=(), kwargs=None):
            if (name := getattr(function, "__name__", "")) in _READS:
                counts[name] += 1
            return function(*args, **kwargs or {})

    class Kernels(TorchDispatchMode):
        def __torch_dispatch__(self, kernel, types, args=(), kwargs=None):
            if waits_in_kernel(kernel, args):
                counts[str(kernel)] += 1
            return kernel(*args, **kwargs or {})

    with Functions(), Kernels():
        yield counts
