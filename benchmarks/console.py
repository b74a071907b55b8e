"""The web console in a real Chromium, on loopback: a stop's delay, and three cameras beside the ticks.

The server, the client and the browser share this machine. `python -m benchmarks.console [SECONDS [STOPS]]`
"""

from __future__ import annotations

import contextlib
import itertools
import json
import os
import random
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path

import numpy as np
from gymnasium import spaces
from PIL import Image

from rollwright.robot import RemoteEnv

JOINTS, HZ = 6, 30
CAMERAS, SHAPE = ("top", "left", "right"), (480, 640, 3)
ON_TIME = 1.25  # ticks since the last target: the lateness that the loop makes up for
COUNT_FRAMES = """
window.drawn = new Map();
const draw = CanvasRenderingContext2D.prototype.drawImage;
CanvasRenderingContext2D.prototype.drawImage = function (...picture) {
  drawn.set(this, (drawn.get(this) ?? 0) + 1);
  draw.apply(this, picture);
};
"""


class FilmedArm:
    """Writes down when it is commanded. Its cameras show blotches with a sensor's noise, new at each look."""

    action_space = spaces.Box(-1, 1, (JOINTS,))
    observation_space = spaces.Dict({name: spaces.Box(0, 255, SHAPE, np.uint8) for name in CAMERAS})

    def __init__(self, log: str) -> None:
        rng = np.random.default_rng(0)
        scene = Image.fromarray(rng.integers(0, 240, (30, 40, 3), np.uint8)).resize(SHAPE[1::-1])
        self._frames = itertools.cycle(
            [np.asarray(scene) + rng.integers(0, 12, SHAPE, np.uint8) for _ in range(31)]
        )
        self._target, self._log = np.zeros(JOINTS), os.open(log, os.O_WRONLY | os.O_CREAT)

    def observe(self):
        return {name: next(self._frames) for name in CAMERAS}

    def position(self):
        return self._target

    def command(self, target):
        self._target = target
        os.write(self._log, np.float64(time.monotonic()).tobytes())

    def set_torque(self, on): ...

    def close(self): ...


@contextlib.contextmanager
def served(folder: Path, log: Path) -> Iterator[tuple[str, str]]:
    """The robot's address, and its console's."""
    driver = {"driver": "benchmarks.console:FilmedArm", "options": {"log": str(log)}}
    file = folder / "robot.yaml"
    file.write_text(json.dumps({**driver, "control_hz": HZ, "max_speed": 1, "home": [0] * JOINTS}))
    flags = "--port", "0", "--web", "0", "--approve", "never"
    pipes = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL}
    command = [sys.executable, "-m", "rollwright", "serve", str(file), *flags]
    with subprocess.Popen(command, text=True, **pipes) as server:
        try:
            yield server.stdout.readline().split()[-1], server.stdout.readline().split()[-1]
        finally:
            server.terminate()


def sway(env: RemoteEnv, seconds: float) -> Future:
    """Begins an episode, and returns once its one chunk is under way."""
    env.reset()
    rows = 0.2 * np.sin(np.arange(int((seconds + 2) * HZ)) / HZ)
    step = ThreadPoolExecutor(1).submit(env.step_chunk, np.tile(rows[:, None], JOINTS))
    time.sleep(1)
    return step


def share_on_time(log: Path, seconds: float) -> float:
    """Waits that long. A tick that never came counts as late."""
    began = time.monotonic()
    time.sleep(seconds)
    times = np.fromfile(log)
    gaps = np.diff(times[times >= began])
    return (gaps <= ON_TIME / HZ).sum() / max(len(gaps), int(seconds * HZ) - 1)


def verdict(met: bool) -> str:
    return "met" if met else "MISSED"


def cameras(page, env: RemoteEnv, log: Path, seconds: float, without: float) -> None:
    step = sway(env, seconds)
    began = page.evaluate("drawn.clear(), performance.now()")
    share = share_on_time(log, seconds)
    ended, *counts = page.evaluate("[performance.now(), ...drawn.values()]")
    step.result()
    rate = 1000 * min(counts) / (ended - began) if len(counts) == len(CAMERAS) else 0
    print(f"slowest of 3 cameras: {rate:.1f} frames a second  target >= 15: {verdict(rate >= 15)}")
    print(
        f"ticks on time: {share:.2%} (without a page: {without:.2%})  target >= 99%: {verdict(share >= 0.99)}"
    )


def stop_delay(page, env: RemoteEnv, log: Path, stops: int) -> None:
    """From before the browser is told to press the mouse, with the cameras running."""
    late = []
    for _ in range(stops):
        step = sway(env, 10)
        page.locator("#stop").hover()
        time.sleep(random.random() / HZ)
        clicked = time.monotonic()
        page.mouse.down()
        page.mouse.up()
        if (reason := step.result()[4].get("end_reason")) != "stopped":
            sys.exit(f"the chunk ended with {reason}, and not with the stop")
        page.get_by_role("button", name="Release").click()
        page.get_by_role("heading", name="Idle").wait_for()
        late.append(1000 * (np.fromfile(log)[-1] - clicked))
    print(
        f"click on stop to the last target: at worst {max(0, *late):.0f} ms in {stops} stops  "
        f"target < 100 ms: {verdict(max(late) < 100)}"
    )


def main(seconds: int = 30, stops: int = 30) -> None:
    from tests.robot.operator.web.chromium import chromium

    with tempfile.TemporaryDirectory() as name:
        os.environ["XDG_STATE_HOME"] = name
        log = Path(name, "commands")
        with (
            served(Path(name), log) as (address, url),
            chromium() as browser,
            RemoteEnv(address, episode_duration_s=seconds + 60, episode_cooldown_s=0) as env,
        ):
            step = sway(env, seconds)
            without = share_on_time(log, seconds)
            step.result()
            page = browser.new_page(viewport={"width": 1366, "height": 768})
            page.add_init_script(COUNT_FRAMES)
            page.goto(url)
            page.get_by_text("live", exact=True).first.wait_for()
            cameras(page, env, log, seconds, without)
            stop_delay(page, env, log, stops)


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
