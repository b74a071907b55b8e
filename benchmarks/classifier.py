"""A success classifier on sim-arm's `pick`: its own statement, then fresh episodes against the truth.

python -m benchmarks.classifier FOLDER [SEED]
"""

from __future__ import annotations

import json
import subprocess
import sys
import timeit
from pathlib import Path
from typing import Any

import numpy as np

from rollwright.classifier.saved import Classifier
from rollwright.results.folder import RunFolder
from rollwright.robot import ScriptedOperator, SimArmEnv

RECORDED, FRESH = 30, 40  # episodes of each operator
_ENV = {"task": "pick", "control_hz": 10, "episode_duration_s": 12}
_HANDS = {"operator": "rollwright.robot:ScriptedOperator", "fumbler": "benchmarks.classifier:Fumbler"}


class Fumbler:
    """The scripted operator, until it freezes or lets go at a random moment, which gives near misses."""

    def __init__(self, env: SimArmEnv, seed: int) -> None:
        self._operator, self._random = ScriptedOperator(env), np.random.default_rng(seed)

    def reset(self) -> None:
        self._operator.reset()
        self._left, self._opens = int(self._random.integers(10, 55)), self._random.random() < 0.5
        self._target, self._widest = np.zeros(4), 0.0

    def read(self, observation: Any, proposed: Any) -> np.ndarray | None:
        self._left -= 1
        if self._left >= 0 and (target := self._operator.read(observation, proposed)) is not None:
            self._target, self._widest = target, max(self._widest, float(target[-1]))
        elif self._opens:
            self._target = np.append(self._target[:-1], self._widest)
        return self._target


def rollwright(*arguments: object) -> None:
    subprocess.run([sys.executable, "-m", "rollwright", *map(str, arguments)], check=True)


def play(folder: Path, seed: int, episodes: int, **keys: Any) -> list[RunFolder]:
    runs = {
        name: {
            "env": {
                "target": "rollwright.robot:SimArmEnv",
                "kwargs": _ENV,
                "teleop": {"target": hand, "kwargs": {"seed": seed}},
            },
            "seeds": [seed + place],
        }
        for place, (name, hand) in enumerate(_HANDS.items())
    }
    shared = {"policy": {"type": "operator"}, "evaluate": {"episodes": episodes}, **keys}
    (file := folder.with_suffix(".yaml")).write_text(json.dumps({"shared": shared, "runs": runs}))
    rollwright("run", file, "--out", folder, "--in-process", "--resume")
    return [RunFolder.of(folder, name, keys["seeds"][0]) for name, keys in runs.items()]


def main(folder: Path, seed: int) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    recorded, file = (
        play(folder / "recorded", 100 * seed, RECORDED, record={}),
        folder / "success.safetensors",
    )
    rollwright("classifier", *(run.path for run in recorded), "--out", file)
    fresh = play(folder / "fresh", 100 * seed + 10, FRESH, reward={"type": "classifier", "path": file.name})
    lines = [line for run in fresh for line in run.read_episodes()]
    for truth in (True, False):
        verdicts = [line["classifier_success"] for line in lines if line["success"] == truth]
        print(f"the task's success is {truth}: the classifier saw one in {sum(verdicts)} of {len(verdicts)}")
    classifier = Classifier.read(file)
    frame = np.zeros(classifier.facts.frame_shape, np.uint8)
    seconds = timeit.repeat(lambda: classifier.sees_success(frame), number=1, repeat=200)
    print(f"a frame takes {1000 * np.median(seconds):.2f} ms")


if __name__ == "__main__":
    main(Path(sys.argv[1]).resolve(), int(sys.argv[2]) if sys.argv[2:] else 1)
