"""What an experiment of many runs costs: one more run, two jobs against one, and `collect` as runs grow."""

from __future__ import annotations

import json
import shutil
import statistics
import subprocess
import sys
import tempfile
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from benchmarks.rounds import interleave, report, seconds
from rollwright.results.experiment import read_plan, write_plan
from rollwright.results.folder import RunFolder

FURTHER_RUNS = 20
BUSY_RUNS, BUSY_EPISODES = 4, 5_000
BARE_LOOP = "for n in range(12_000_000): str(n)"


def python(*arguments: object) -> float:
    def call() -> None:
        done = subprocess.run([sys.executable, *map(str, arguments)], capture_output=True, text=True)
        if done.returncode:
            sys.exit(f"{' '.join(done.args)} exited {done.returncode}:\n{done.stdout}{done.stderr}")

    return seconds(call)


def run(folder: Path, runs: int, episodes: int, jobs: int = 1) -> float:
    """The whole command, from Python's start to the report."""
    keys = {
        "env": {"id": "CartPole-v1"},
        "policy": {"type": "random"},
        "evaluate": {"episodes": episodes},
        "gate": {"lower_thresholds": {"reward": 5}},
        "seeds": list(range(runs)),
    }
    (folder / "night.yaml").write_text(json.dumps({"runs": {"a": keys}}))
    shutil.rmtree(folder / "out", ignore_errors=True)
    return python("-m", "rollwright", "run", folder / "night.yaml", "--out", folder / "out", "--jobs", jobs)


def multiply(source: Path, target: Path, runs: int) -> Path:
    """An output folder with `runs` copies of one real run, five seeds to a name."""
    original = RunFolder.of(source, "a", 0)
    result, plan = original.read_result(), read_plan(source)
    assert result and plan
    names, seeds = [f"a{number}" for number in range(runs // 5)], range(5)
    write_plan(target, "night", dict.fromkeys(names, (seeds, plan["runs"]["a"]["spec"])))
    for name in names:
        for seed in seeds:
            copy = RunFolder.of(target, name, seed)
            shutil.copytree(original.path, copy.path)
            copy.result.write_text(json.dumps({**result, "name": name, "seed": seed}))
    return target


def further_run(folder: Path) -> None:
    costs = interleave(
        {
            "start": lambda: python("-c", "import numpy, gymnasium"),
            "one": lambda: run(folder, 1, episodes=5),
            "many": lambda: run(folder, 1 + FURTHER_RUNS, episodes=5),
        },
        rounds=2,
    )
    further = [(many - one) / FURTHER_RUNS for many, one in zip(costs["many"], costs["one"], strict=True)]
    report(
        "each further run / a Python that imports numpy and gymnasium", further, costs["start"], at_most=2.5
    )


def two_jobs(folder: Path) -> None:
    def contender(jobs: int) -> Callable[[], float]:
        episodes = iter([5])  # a short warm-up
        return lambda: run(folder, BUSY_RUNS, next(episodes, BUSY_EPISODES), jobs)

    def bare(jobs: int) -> Callable[[], float]:
        return lambda: seconds(
            lambda: list(ThreadPoolExecutor(jobs).map(python, ["-c"] * 2, [BARE_LOOP] * 2))
        )

    costs = interleave({"1": contender(1), "2": contender(2), "bare 1": bare(1), "bare 2": bare(2)}, rounds=5)
    report(f"{BUSY_RUNS} runs, whole command: --jobs 1 / --jobs 2", costs["1"], costs["2"], at_least=1.7)
    report("  the machine's own: two bare loops in turn / side by side", costs["bare 1"], costs["bare 2"])
    print("  " + ", ".join(f"--jobs {jobs} takes {statistics.median(costs[jobs]):.1f} s" for jobs in "12"))


def collect(folder: Path) -> None:
    run(folder, 1, episodes=20)
    outputs = {runs: multiply(folder / "out", folder / str(runs), runs) for runs in (100, 1000)}
    costs = interleave(
        {
            str(runs): lambda out=out: python("-m", "rollwright", "collect", out)
            for runs, out in outputs.items()
        },
        rounds=3,
    )
    report("collect: 1,000 runs / 100 runs (linear is 10)", costs["1000"], costs["100"], at_most=10)


if __name__ == "__main__":
    for measure in (further_run, two_jobs, collect):
        with tempfile.TemporaryDirectory() as scratch:
            measure(Path(scratch))
