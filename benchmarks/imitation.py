"""How well imitation does three tasks, through `rollwright run`, and what one chunk costs.

python -m benchmarks.imitation chunk
python -m benchmarks.imitation TASK --out FOLDER [--seeds 1 2 3] [--episodes 100] [KEY=VALUE ...]

Each seed's result is added to FOLDER/results.jsonl as it ends. KEY=VALUE overrides a key of the experiment.
The reported seeds are 1, 2 and 3. Tune on seeds from 100 up, whose demonstrations and episodes are others.
Push-T needs gym-pusht, and pusht/demonstrations.npz in ROLLWRIGHT_DATASET_CORPUS.
"""

from __future__ import annotations

import argparse
import json
import os
import resource
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

ROOT = Path(__file__).parents[1]
DEMONSTRATION_SEEDS = 1_000_000  # added to the run's, so that no evaluation episode was demonstrated
CHUNK_TARGET_MS = 2.0


@dataclass(frozen=True)
class Task:
    env: dict[str, Any]
    chunk: int
    metric: str
    target: float
    """For the mean over the seeds."""
    demos: dict[str, Any] | None
    """The run that records them. None for Push-T's, which people steered."""
    policy: dict[str, Any] = field(default_factory=dict)
    train: dict[str, Any] = field(default_factory=dict)
    connectors: dict[str, Any] = field(default_factory=dict)


def metaworld(name: str) -> Task:
    expert = {"type": "callable", "target": "benchmarks.tasks.metaworld:Expert", "kwargs": {"task": name}}
    env = {"target": "benchmarks.tasks.metaworld:MetaWorld", "kwargs": {"task": name}}
    return Task(env, 2, "success_rate", 0.95, {"policy": expert, "evaluate": {"episodes": 20}})


def moves_from(position: str, scale: float) -> list[dict[str, Any]]:
    return [{"type": "delta_to_absolute", "position": position, "scale": scale, "cumulative": False}]


TASKS = {
    "pusht": Task(
        {"target": "benchmarks.tasks.pusht:PushT"},
        chunk=8,
        metric="reward",
        target=0.91,
        demos=None,
        policy={"width": 192, "blocks": 3},
        train={"updates": 10_000, "batch_size": 256, "input_noise": 0.02, "validation": 0.02},
        connectors={
            "observation": [{"target": "benchmarks.tasks.pusht:Keypoints"}],
            "action": moves_from("pusher", 512),
        },
    ),
    "pick-place": metaworld("pick-place"),
    "peg-insert-side": metaworld("peg-insert-side"),
    "pick": Task(
        {"target": "rollwright.robot:SimArmEnv", "kwargs": {"task": "pick", "control_hz": 10}},
        chunk=4,
        metric="success_rate",
        target=0.7,
        demos={
            "env": {"teleop": {"target": "rollwright.robot:ScriptedOperator"}},
            "policy": {"type": "operator"},
            "evaluate": {"episodes": 50},
        },
        train={"updates": 3000, "validation": 0.1},
        connectors={"action": moves_from("position", 1)},
    ),
}


def pusht_dataset(out: Path) -> Path:
    from benchmarks.tasks.pusht import write_dataset

    if not (folder := out / "pusht-demonstrations").exists():
        write_dataset(Path(os.environ["ROLLWRIGHT_DATASET_CORPUS"], "pusht", "demonstrations.npz"), folder)
    return folder


def experiment(task: Task, data: Path, seed: int, episodes: int) -> dict[str, Any]:
    """Training is a run of its own, so that its CPU time can be told from the evaluation's."""
    train = {"algorithm": "imitation", "data": [{"path": str(data)}], **task.train}
    runs = {
        "imitate": {"policy": {"type": "flow", **task.policy}, "connectors": task.connectors, "train": train},
        "play": {"policy": {"type": "checkpoint", "run": "imitate"}, "evaluate": {"episodes": episodes}},
    }
    return {"shared": {"env": {**task.env, "chunk": task.chunk}, "seeds": [seed]}, "runs": runs}


def run(keys: dict[str, Any], out: Path, name: str, overrides: Sequence[str] = ()) -> tuple[Path, float]:
    """Do one run of the experiment on one thread. Returns its folder, and its CPU seconds with the start."""
    file = out.with_name(f"{out.name}.yaml")
    file.write_text(json.dumps(keys, indent=2))
    command = ["run", str(file), *overrides, "--out", str(out), "--only", name, "--in-process", "--resume"]
    environment = {**os.environ, "PYTHONPATH": str(ROOT), "OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1"}
    before = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])
    subprocess.run(
        [sys.executable, "-m", "rollwright", *command], env=environment, check=True, stdout=sys.stderr
    )
    cpu_s = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]) - before
    return next((out / "runs" / name).glob("seed-*")), cpu_s


def measure(name: str, seed: int, episodes: int, out: Path, overrides: Sequence[str]) -> dict[str, Any]:
    task = TASKS[name]
    if task.demos is None:
        data = pusht_dataset(out)
    else:
        demos = {**task.demos, "record": {}, "seeds": [DEMONSTRATION_SEEDS + seed]}
        keys = {"shared": {"env": task.env}, "runs": {"demos": demos}}
        data, _ = run(keys, out / f"{name}-{seed}-demos", "demos")
    keys = experiment(task, data, seed, episodes)
    folder = Path(tempfile.mkdtemp(prefix=f"{name}-{seed}-", dir=out), "out")
    _, cpu_s = run(keys, folder, "imitate", overrides)
    played, _ = run(keys, folder, "play", overrides)
    score = json.loads((played / "result.json").read_text())["metrics"][task.metric]
    facts = {"task": name, "seed": seed, "episodes": episodes, "overrides": overrides, "folder": str(folder)}
    return {**facts, task.metric: score, "train_cpu_s": round(cpu_s, 1)}


def chunk_ms(rounds: int = 2000) -> list[float]:
    """Of `load_policy` with the default flow, from an observation like Meta-World's to a chunk of 8."""
    from gymnasium import spaces

    from rollwright import load_policy
    from rollwright.connectors import EnvSpaces
    from rollwright.connectors.spec import ConnectorsSpec
    from rollwright.policies.config import PolicyConfig
    from rollwright.policies.spec import FlowSpec
    from rollwright.policies.trainable import untrained

    env = EnvSpaces(spaces.Box(-1, 1, (39,), np.float32), spaces.Box(-1, 1, (8, 4), np.float32), 8)
    with tempfile.TemporaryDirectory() as folder:
        config = PolicyConfig.for_env(env, {}, FlowSpec(type="flow"), ConnectorsSpec(), True)
        untrained(config, 0).write(file := Path(folder, "last.safetensors"))
        policy = load_policy(file)
    observation, times = env.observation.sample(), []
    for _ in range(rounds):
        start = time.perf_counter()
        policy(observation)
        times.append(1000 * (time.perf_counter() - start))
    return times


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("task", choices=[*TASKS, "chunk"])
    parser.add_argument("overrides", nargs="*")
    parser.add_argument("--out", type=Path, default=Path("results/imitation"))
    parser.add_argument("--seeds", type=int, nargs="+", default=[1, 2, 3])
    parser.add_argument("--episodes", type=int, default=100)
    options = parser.parse_intermixed_args()
    if options.task == "chunk":
        median, slowest = np.percentile(chunk_ms(), [50, 99])
        print(f"one chunk: median {median:.2f} ms, p99 {slowest:.2f} ms; target {CHUNK_TARGET_MS} ms")
        return
    task, out, scores = TASKS[options.task], options.out.absolute(), []
    out.mkdir(parents=True, exist_ok=True)
    for seed in options.seeds:
        result = measure(options.task, seed, options.episodes, out, options.overrides)
        with (out / "results.jsonl").open("a") as results:
            print(json.dumps(result), file=results)
        scores.append(result[task.metric])
        print(f"{options.task}, seed {seed}: {scores[-1]:.3f} after {result['train_cpu_s']} CPU seconds")
    mean = statistics.mean(scores)
    print(f"{options.task}: mean {mean:.3f}; target {task.target}{'' if mean >= task.target else ', MISSED'}")


if __name__ == "__main__":
    main()
