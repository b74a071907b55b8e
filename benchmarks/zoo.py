"""How well PPO learns under RL Zoo's settings, beside controls that lack one feature.

python -m benchmarks.zoo [CASE ...] --out FOLDER [--seeds 1 2 3]

The reported seeds are 1, 2 and 3. MountainCar's are also counted over 1 to 50.
Tune on seeds from 100 up. `bipedal-walker` takes half an hour a seed.
"""

from __future__ import annotations

import argparse
import sys
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import yaml

import rollwright

EXAMPLES = Path(__file__).parents[1] / "examples"


@dataclass(frozen=True)
class Case:
    example: str
    changes: dict[str, Any] = field(default_factory=dict)
    """To the example's one run."""
    is_control: bool = False
    """Whether it shows what a feature adds or what is left to luck, and so need not pass the gate."""


CASES = {
    "lunar-lander": Case("zoo/lunar_lander.yaml"),
    "bipedal-walker": Case("zoo/bipedal_walker.yaml"),
    "empty-random": Case("zoo/minigrid_empty_random.yaml"),
    "door-key": Case("zoo/minigrid_door_key.yaml", is_control=True),
    "mountain-car": Case("zoo/mountain_car_continuous.yaml"),
    "mountain-car-last": Case(
        "zoo/mountain_car_continuous.yaml", {"evaluate.checkpoint": "last"}, is_control=True
    ),
    "mountain-car-independent-noise": Case(
        "zoo/mountain_car_continuous.yaml", {"train.noise_hold_steps": None}, is_control=True
    ),
    "lstm": Case("memory.yaml"),
    "gru": Case("memory.yaml", {"policy.memory": "gru"}),
    "no-memory": Case("memory.yaml", {"policy.memory": None, "policy.hidden": [64, 64]}, is_control=True),
}


def measure(name: str, seeds: list[int], out: Path) -> bool:
    """Print each seed's return, and say whether the case met its target."""
    case = CASES[name]
    file = EXAMPLES / case.example
    ((run, keys),) = yaml.safe_load(file.read_text())["runs"].items()
    overrides = {f"runs.{run}.{key}": value for key, value in {**case.changes, "seeds": seeds}.items()}
    results = rollwright.run(file, overrides=overrides, out=out / name)
    returns = [row.get("reward") for row in results.rows]
    shown = ", ".join("none" if value is None else f"{value:.4g}" for value in returns)
    passed, gate = (
        sum(bool(row["passed"]) for row in results.rows),
        keys["gate"]["lower_thresholds"]["reward"],
    )
    print(
        f"{name}: {shown}; {passed} of {len(seeds)} reach {gate}{' (a control)' * case.is_control}",
        flush=True,
    )
    return None not in returns if case.is_control else results.passed


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("cases", nargs="*", metavar="CASE", help=f"of {', '.join(CASES)}; all by default")
    parser.add_argument("--out", type=Path, required=True)
    parser.add_argument("--seeds", type=int, nargs="+", default=[1, 2, 3])
    arguments = parser.parse_args()
    if unknown := set(arguments.cases) - CASES.keys():
        parser.error(f"there is no case {min(unknown)!r}")
    met = [measure(name, arguments.seeds, arguments.out) for name in arguments.cases or CASES]
    sys.exit(not all(met))


if __name__ == "__main__":
    main()
