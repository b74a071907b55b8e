"""Whether `compare` finds a planted slowdown in real runs, and keeps quiet about unchanged ones.

python -m benchmarks.slowdown [--seeds N] [--wait]

Each try is a `rollwright run` of its own. The simulator and the policy compute and never sleep, so they feel
a busy machine as real ones do; with --wait they wait instead, as for a GPU or a robot. One of them, in turn,
does 20% more.
"""

from __future__ import annotations

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import gymnasium as gym
import numpy as np

from rollwright.compare.comparison import compare_paths

TRIES = 20
PLANTED, WAIT = "SLOWDOWN_PLANTED", "SLOWDOWN_WAIT"
SIM, POLICY = "step/env_step/sim_step", "step/policy_inference"
WEIGHTS = np.random.default_rng(0).normal(size=(64, 64)) / 8


def work(timer: str, layers: int) -> None:
    layers = round(layers * (1.2 if os.environ.get(PLANTED) == timer else 1))
    if os.environ.get(WAIT):
        time.sleep(layers * 1e-5)
        return
    hidden = np.ones(64)
    for _ in range(layers):
        hidden = np.tanh(WEIGHTS @ hidden + 1)


class HeavyCartPole(gym.Wrapper):
    def __init__(self) -> None:
        super().__init__(gym.make("CartPole-v1", max_episode_steps=100))

    def step(self, action):
        work(SIM, 150)
        return super().step(action)


def balance(observation: np.ndarray) -> int:
    work(POLICY, 100)
    return int(observation[2] + 0.5 * observation[3] > 0)


def run(folder: Path, name: str, planted: str = "") -> Path:
    command = [sys.executable, "-m", "rollwright", "run", folder / "experiment.yaml", "--out", folder / name]
    environment = os.environ | {PLANTED: planted, "PYTHONPATH": str(Path(__file__).parents[1])}
    done = subprocess.run([*command, "--in-process"], env=environment, capture_output=True, text=True)
    if done.returncode:
        sys.exit(done.stderr)
    return folder / name


def main(seeds: int) -> bool:
    balanced = {
        "seeds": list(range(seeds)),
        "env": {"target": "benchmarks.slowdown:HeavyCartPole"},
        "policy": {"type": "callable", "target": "benchmarks.slowdown:balance"},
        "evaluate": {"episodes": 6},
    }
    found = alarms = 0
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        (folder / "experiment.yaml").write_text(
            json.dumps({"name": "slowdown", "runs": {"balance": balanced}})
        )
        baseline = run(folder, "first")
        for turn in range(TRIES):
            planted = (SIM, POLICY)[turn % 2]
            blamed = compare_paths(baseline, run(folder, f"planted-{turn}", planted))
            rerun = run(folder, f"rerun-{turn}")
            unchanged = compare_paths(baseline, rerun)
            hit = blamed.slower[:1] == [planted]
            found, alarms, baseline = found + hit, alarms + bool(unchanged.slower), rerun
            for what, comparison, wrong in (
                ("missed", blamed, not hit),
                ("alarm", unchanged, unchanged.slower),
            ):
                if wrong:
                    changes = ", ".join(
                        f"{t.path} {t.ratio - 1:+.0%}" for t in comparison.runs[0].time.timers
                    )
                    print(f"  try {turn + 1}, {what}: {changes}", flush=True)
    met = found >= TRIES - 1, alarms <= 1
    words = ["met" if each else "MISSED" for each in met]
    print(f"planted 20% slowdown blamed first, {seeds} seed(s): {found} of {TRIES}  target >= 19: {words[0]}")
    print(f"alarms on unchanged reruns, {seeds} seed(s): {alarms} of {TRIES}  target <= 1: {words[1]}")
    return all(met)


if __name__ == "__main__":
    parser = argparse.ArgumentParser()
    parser.add_argument("--seeds", type=int, default=1)
    parser.add_argument("--wait", action="store_true")
    options = parser.parse_args()
    os.environ[WAIT] = "1" * options.wait
    sys.exit(0 if main(options.seeds) else 1)
