"""Time at ten times the steps and the envs, and memory at ten times the steps and with stacked cameras."""

from __future__ import annotations

import tempfile
import tracemalloc

import gymnasium
import numpy as np

from benchmarks.rounds import interleave, report, seconds
from rollwright.experiment.file.spec import RunConfig
from rollwright.experiment.run.perform import Tally, perform
from rollwright.results.folder import RunFolder

PICTURE, ROLLOUT_STEPS, FRAMES = (84, 84, 3), 2048, 4


class Camera(gymnasium.Env):
    observation_space = gymnasium.spaces.Box(0, 255, PICTURE, np.uint8)
    action_space = gymnasium.spaces.Discrete(2)

    def reset(self, *, seed: int | None = None, options: dict | None = None) -> tuple[np.ndarray, dict]:
        super().reset(seed=seed)
        return np.zeros(PICTURE, np.uint8), {}

    def step(self, action: int) -> tuple[np.ndarray, float, bool, bool, dict]:
        return np.zeros(PICTURE, np.uint8), 0.0, bool(self.np_random.random() < 0.01), False, {}


def run(spec: dict) -> None:
    with tempfile.TemporaryDirectory() as folder:
        job = RunConfig(experiment="bench", name="ppo", seed=0, spec=spec, source_dir=".")
        perform(job, RunFolder(folder), Tally(), lambda _: None, resume=False)


def pendulum(envs: int, steps: int) -> dict:
    """Pendulum's episodes have one length, so a better policy doesn't change the cost of a step."""
    train = {"steps": steps, "rollout_steps": 128, "batch_size": 256, "epochs": 2}
    return {"env": {"id": "Pendulum-v1", "num_envs": envs}, "train": train}


def peak_bytes(spec: dict) -> int:
    tracemalloc.start()
    run(spec)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return peak


def main() -> None:
    specs = {"base": pendulum(8, 10_240), "steps": pendulum(8, 102_400), "envs": pendulum(80, 102_400)}
    # Ten short runs to one long one, so that the machine's drift has as long to act on each.
    costs = interleave(
        {
            "base": lambda: sum(seconds(lambda: run(specs["base"])) for _ in range(10)) / 10,
            "steps": lambda: seconds(lambda: run(specs["steps"])),
            "envs": lambda: seconds(lambda: run(specs["envs"])),
        }
    )
    report("time at 10x the steps", costs["steps"], costs["base"], at_most=11)
    report("time at 10x the envs", costs["envs"], costs["base"], at_most=11)
    report(
        "peak memory at 10x the steps", [peak_bytes(specs["steps"])], [peak_bytes(specs["base"])], at_most=1.1
    )

    def camera(steps: int) -> dict:
        return {
            "env": {"target": "benchmarks.scaling:Camera"},
            "connectors": {"observation": [{"type": "frame_stack", "frames": FRAMES}]},
            "train": {"steps": steps, "rollout_steps": steps, "epochs": 1},
        }

    run(camera(64))  # loads torch, whose import is no part of a rollout's memory
    added = peak_bytes(camera(2 * ROLLOUT_STEPS)) - peak_bytes(camera(ROLLOUT_STEPS))
    frames = ROLLOUT_STEPS * int(np.prod(PICTURE))
    report(
        f"memory a step with a stack of {FRAMES} frames, against one uint8 frame",
        [added],
        [frames],
        at_most=1.1,
    )


if __name__ == "__main__":
    main()
