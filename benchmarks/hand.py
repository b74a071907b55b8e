"""A hand on a served arm: from its input to the driver's command, and the ticks' punctuality when recorded.

The server is a process of its own. The input is a number in a file that both processes map.
"""

from __future__ import annotations

import argparse
import contextlib
import itertools
import os
import random
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
from gymnasium import spaces

from benchmarks.robot import CHUNK, HZ, JOINTS, served
from rollwright.robot import RemoteEnv

LATE = 0.25  # of a tick


def shared(folder: str | Path) -> np.ndarray:
    """The hand's input (0: off), the driver's last target, and when that last changed."""
    path = Path(folder) / "shared"
    return np.memmap(path, np.float64, "r+" if path.exists() else "w+", shape=3)


class Hand:
    def __init__(self, folder: str) -> None:
        self._cells = shared(folder)

    def read(self, observation, proposed):
        return np.full(JOINTS, self._cells[0]) if self._cells[0] else None


class Arm:
    """Hardware with three live 640x360 cameras."""

    action_space = spaces.Box(-1, 1, (JOINTS,), np.float64)
    observation_space = spaces.Dict(
        {"joints": action_space}
        | {f"camera_{n}": spaces.Box(0, 255, (360, 640, 3), np.uint8) for n in range(3)}
    )

    def __init__(self, folder: str) -> None:
        self._cells, self._target = shared(folder), np.zeros(JOINTS)
        scene = np.linspace(0, 200, 640)[None, :, None]
        noise = np.random.default_rng(0).integers(0, 12, (7, 360, 640, 3))
        self._frames = itertools.cycle((scene + noise).astype(np.uint8))

    def observe(self):
        return {"joints": self._target} | {f"camera_{n}": next(self._frames) for n in range(3)}

    def position(self):
        return self._target

    def command(self, target):
        self._target = target
        if target[0] != self._cells[1]:
            self._cells[2] = time.monotonic()
            self._cells[1] = target[0]

    def set_torque(self, on): ...

    def close(self): ...


def give_inputs(cells: np.ndarray, count: int) -> np.ndarray:
    """The ticks from each input to its command. Every other one is a take-over from the policy."""
    delays = []
    for number in range(count):
        time.sleep(random.uniform(3, 4) / HZ)
        value = 0.01 + 0.01 * (number % 2)
        given_at, cells[0] = time.monotonic(), value
        while cells[1] != value:
            if time.monotonic() > given_at + 10:
                raise RuntimeError("the hand's target never reached the driver")
            time.sleep(0.2 / HZ)
        delays.append((cells[2] - given_at) * HZ)
        cells[0] = 0.0 if number % 2 else value
    return np.array(delays)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--inputs", type=int, default=200)
    inputs = parser.parse_args().inputs
    with contextlib.ExitStack() as stack:
        folder = os.environ["XDG_STATE_HOME"] = stack.enter_context(tempfile.TemporaryDirectory())
        cells = shared(folder)
        robot = {
            "driver": "benchmarks.hand:Arm",
            "options": {"folder": folder},
            "teleop": {"target": "benchmarks.hand:Hand", "kwargs": {"folder": folder}},
            "control_hz": HZ,
            "max_speed": 1,
            "home": [0] * JOINTS,
        }
        address = stack.enter_context(served(Path(folder), robot))
        env = stack.enter_context(RemoteEnv(address, episode_duration_s=3600, episode_cooldown_s=0))
        env.request_ticks()
        env.reset()
        rows, gaps, repeats = np.zeros((CHUNK, JOINTS)), [], []
        env.step_chunk(rows)
        person = stack.enter_context(ThreadPoolExecutor(1)).submit(give_inputs, cells, inputs)
        while not person.done():
            ticks = env.step_chunk(rows)[4]["ticks"]
            gaps.extend(np.diff(ticks.times) * HZ)
            repeats.extend(np.diff(ticks.frame_times["camera_0"]) == 0)
    delays, on_time = person.result(), np.mean(np.array(gaps) <= 1 + LATE)
    for name, some in (("a take-over", delays[::2]), ("a move", delays[1::2])):
        print(
            f"from {name} to the driver's command: {np.median(some):.2f} ticks (median), {some.max():.2f} at "
            f"worst, of {len(some)}  target <= 2 ticks: {'met' if some.max() <= 2 else 'MISSED'}"
        )
    print(
        f"sending three 640x360 cameras at {HZ} Hz: {on_time:.2%} of {len(gaps)} ticks on time, "
        f"{sum(repeats)} frames repeated  target >= 99%: {'met' if on_time >= 0.99 else 'MISSED'}"
    )


if __name__ == "__main__":
    main()
