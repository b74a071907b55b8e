"""What device timing costs in a rollout on a GPU, and how host and device clocks share out the time."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from functools import partial
from itertools import pairwise

import torch

from benchmarks.rounds import interleave, report, seconds
from rollwright.timing import Timer, reset, snapshot
from rollwright.timing.device import device_timing
from rollwright.timing.tree import format_tree

ENVS, OBSERVATIONS, ACTIONS, STATE, SUBSTEPS, STEPS = 4096, 48, 12, 1024, 4, 500


class Rollout:
    """A 512-256-128 MLP, and a stand-in simulator that launches few kernels and keeps the device busy."""

    def __init__(self, device: str, envs: int = ENVS) -> None:
        sizes = [OBSERVATIONS, 512, 256, 128]
        layers: list[torch.nn.Module] = []
        for inputs, outputs in pairwise(sizes):
            layers += [torch.nn.Linear(inputs, outputs), torch.nn.ELU()]
        self.policy = torch.nn.Sequential(*layers, torch.nn.Linear(sizes[-1], ACTIONS)).to(device)
        self.state = torch.randn(envs, STATE, device=device)
        self.dynamics = torch.randn(STATE, STATE, device=device) / STATE**0.5

    @torch.inference_mode()
    def run(self, steps: int) -> None:
        for _ in range(steps):
            with Timer("step"):
                with Timer("policy_inference"):
                    action = self.policy(self.state[:, :OBSERVATIONS])
                with Timer("env_step"):
                    for _ in range(SUBSTEPS):
                        self.state = torch.tanh(self.state @ self.dynamics + action[:, :1])
        self.state[0, 0].item()  # waits for the device


def cost(rollout: Rollout, timing: Callable[[], AbstractContextManager]) -> float:
    def work() -> None:
        with timing():
            rollout.run(STEPS)

    return seconds(work)


def main() -> None:
    if not torch.cuda.is_available():
        print("device timing: not measured, as there is no CUDA device")
        return
    rollout = Rollout("cuda")
    modes = {"host": nullcontext, "events": device_timing, "nvtx": partial(device_timing, nvtx=True)}
    costs = interleave({name: partial(cost, rollout, timing) for name, timing in modes.items()}, rounds=9)
    print(torch.cuda.get_device_name())
    report("rollout with device timing / without", costs["events"], costs["host"], at_most=1.03)
    report("rollout with device timing and NVTX / without", costs["nvtx"], costs["host"])
    reset()
    cost(rollout, modes["events"])
    print(format_tree(snapshot()))


if __name__ == "__main__":
    main()
