"""How well SAC learns, through `rollwright run`: Meta-World with a scripted operator, and MuJoCo alone.

python -m benchmarks.sac CASE --out FOLDER [--seeds 1 2 3] [--episodes 100] [KEY=VALUE ...]

Each seed's result is added to FOLDER/results.jsonl as it ends. KEY=VALUE overrides a key of the experiment.
A case that ends in `-imitation` needs the result of the case that it controls, in the same folder.
The reported seeds are 1, 2 and 3. Tune on seeds from 100 up, whose demonstrations and episodes are others.
"""

from __future__ import annotations

import argparse
import json
import math
import statistics
import tempfile
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from benchmarks.imitation import DEMONSTRATION_SEEDS, TASKS, run

DEMONSTRATIONS = 5
CLUMSY = {"speed": 0.6, "noise": 0.15}


@dataclass(frozen=True)
class Case:
    env: dict[str, Any]
    steps: int
    target: str
    operator: dict[str, Any] | None = None
    """Its keyword arguments. It gives the demonstrations."""
    takes_over: bool = True


def metaworld(task: str) -> Case:
    env = {"target": "benchmarks.tasks.metaworld:MetaWorld", "kwargs": {"task": task}}
    return Case(env, 6000, "90% with at most 2,400 human ticks, in 10 minutes", operator={})


CASES = {task: metaworld(task) for task in ("pick-place", "peg-insert-side", "bin-picking", "assembly")}
CASES["clumsy"] = replace(
    CASES["pick-place"],
    steps=30_000,
    operator=CLUMSY,
    target="90%, in episodes 15% shorter than the operator's",
)
CASES |= {
    f"{name}-{control}": replace(CASES[name], takes_over=False, target="none: it is a control")
    for name in ("pick-place", "clumsy")
    for control in ("no-take-over", "imitation")
}
CASES |= {
    "HalfCheetah": Case({"id": "HalfCheetah-v5"}, 100_000, "a return of 7,300"),
    "Walker2d": Case({"id": "Walker2d-v5"}, 100_000, "a return of 2,300"),
}


def experiment(case: Case, seed: int, episodes: int) -> dict[str, Any]:
    """Training is a run of its own, so that its CPU time can be told from the others'."""
    learn: dict[str, Any] = {"train": {"algorithm": "sac", "steps": case.steps}}
    runs = {
        "learn": learn,
        "play": {"policy": {"type": "checkpoint", "run": "learn"}, "evaluate": {"episodes": episodes}},
    }
    if case.operator is not None:
        hand = {"teleop": {"target": "benchmarks.tasks.metaworld:Operator", "kwargs": case.operator}}
        demos = {"env": hand, "policy": {"type": "operator"}, "evaluate": {"episodes": DEMONSTRATIONS}}
        runs["demos"] = {**demos, "record": {}, "seeds": [DEMONSTRATION_SEEDS + seed]}
        learn["train"]["data"] = [{"run": "demos"}]
        learn |= {"env": hand} if case.takes_over else {}
    return {"shared": {"env": case.env, "seeds": [seed]}, "runs": runs}


def imitating(keys: dict[str, Any], controlled: dict[str, Any]) -> dict[str, Any]:
    """A flow in SAC's place, with the hand's ticks spent on more demonstrations."""
    runs = keys["runs"]
    runs["demos"]["evaluate"]["episodes"] += math.ceil(
        controlled["human_steps"] / controlled["operator_length"]
    )
    runs["learn"] = {
        "policy": {"type": "flow"},
        "train": {"algorithm": "imitation", "data": [{"run": "demos"}]},
    }
    for name in ("learn", "play"):
        runs[name]["env"] = {"chunk": TASKS["pick-place"].chunk}
    return keys


def lines_of(file: Path) -> list[dict[str, Any]]:
    return list(map(json.loads, file.read_text().splitlines()))


def keep(result: dict[str, Any], out: Path) -> None:
    with (out / "results.jsonl").open("a") as results:
        print(json.dumps(result), file=results)
    print(json.dumps(result), flush=True)


def metrics_of(folder: Path) -> dict[str, Any]:
    return json.loads((folder / "result.json").read_text())["metrics"]


def successful_length(folder: Path) -> float | None:
    lengths = [line["length"] for line in lines_of(folder / "episodes.jsonl") if line.get("success")]
    return round(statistics.mean(lengths), 1) if lengths else None


def measure(name: str, seed: int, episodes: int, out: Path, overrides: Sequence[str]) -> dict[str, Any]:
    keys = experiment(CASES[name], seed, episodes)
    if name.endswith("-imitation"):
        results = {(line["case"], line["seed"]): line for line in lines_of(out / "results.jsonl")}
        keys = imitating(keys, results[name.removesuffix("-imitation"), seed])
    folder = Path(tempfile.mkdtemp(prefix=f"{name}-{seed}-", dir=out), "out")
    result: dict[str, Any] = {"case": name, "seed": seed, "episodes": episodes, "overrides": overrides}
    if "demos" in keys["runs"]:
        shown, _ = run(keys, folder, "demos", overrides)
        result["operator_length"] = successful_length(shown)
        result["shown_steps"] = sum(line["length"] for line in lines_of(shown / "episodes.jsonl"))
    learned, cpu_s = run(keys, folder, "learn", overrides)
    played, _ = run(keys, folder, "play", overrides)
    result |= {metric: metrics_of(played).get(metric) for metric in ("success_rate", "reward")}
    result |= {"length": successful_length(played), "human_steps": metrics_of(learned).get("human_steps")}
    return {**result, "train_cpu_s": round(cpu_s, 1), "folder": str(folder)}


def operator_length(case: Case, episodes: int, out: Path) -> float | None:
    """Alone, in as many episodes as the policy plays. Five demonstrations are too few to tell."""
    demos = experiment(case, 0, episodes)["runs"]["demos"]
    alone = {
        "env": {**case.env, **demos["env"]},
        "policy": demos["policy"],
        "evaluate": {"episodes": episodes},
    }
    folder = Path(tempfile.mkdtemp(prefix="operator-", dir=out), "out")
    return successful_length(run({"runs": {"alone": alone}}, folder, "alone")[0])


def parsed(description: str, cases: Sequence[str] = ()) -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=description, formatter_class=argparse.RawTextHelpFormatter)
    if cases:
        parser.add_argument("case", choices=cases)
    parser.add_argument("overrides", nargs="*")
    parser.add_argument("--out", type=lambda path: Path(path).absolute(), default="results/sac")
    parser.add_argument("--seeds", type=int, nargs="+", default=[1, 2, 3])
    parser.add_argument("--episodes", type=int, default=100)
    options = parser.parse_intermixed_args()
    options.out.mkdir(parents=True, exist_ok=True)
    return options


def main() -> None:
    options = parsed(__doc__, list(CASES))
    out = options.out
    print(f"{options.case}: the target is {CASES[options.case].target}")
    if options.case == "clumsy":
        print(
            f"the operator's successes take {operator_length(CASES['clumsy'], options.episodes, out)} ticks"
        )
    for seed in options.seeds:
        keep(measure(options.case, seed, options.episodes, out, options.overrides), out)


if __name__ == "__main__":
    main()
