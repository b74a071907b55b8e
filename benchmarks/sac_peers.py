"""SAC's wall time to a return of 5,000 on HalfCheetah, beside Stable-Baselines3 and SBX.

python -m benchmarks.sac_peers [--seeds 1 2 3] [--patience 4]

It needs the environment of `make bench`. All have one core. The target is a third of the faster peer's time.
Every 2,000 steps each plays three episodes without noise, which is not timed. A peer has RL Zoo's settings,
updates in blocks as we do, and is stopped after PATIENCE times our time.
"""

from __future__ import annotations

import argparse
import importlib
import tempfile
import time

import gymnasium

import rollwright
from benchmarks.rounds import hold_to_cores
from rollwright.results.folder import RunFolder

TASK, GOAL, EVERY, EPISODES, MOST_STEPS = "HalfCheetah-v5", 5000, 2000, 3, 200_000
Reached = tuple[float, int, float]
"""Seconds, steps and the return."""


def ours(seed: int) -> Reached:
    returns = [0.0]

    def watch(name: str, seed: int, step: int, values: dict[str, float]) -> bool:
        returns.extend([values["Evaluation/Reward"]] if "Evaluation/Reward" in values else [])
        return max(returns) < GOAL

    keys = {"env": {"id": TASK}, "train": {"algorithm": "sac", "steps": MOST_STEPS}, "seeds": [seed]}
    experiment = {"runs": {"sac": {**keys, "evaluate": {"episodes": EPISODES, "every": EVERY}}}}
    with tempfile.TemporaryDirectory() as folder:
        results = rollwright.run(
            experiment, out=f"{folder}/out", on_stats=watch, in_process=True, report=False
        )
        result = RunFolder(results.rows[0]["folder"]).read_result()
    return result["train_duration_s"], result["steps"], max(returns)


def peer(library: str, seed: int, most_s: float) -> Reached:
    from stable_baselines3.common.evaluation import evaluate_policy
    from stable_baselines3.common.monitor import Monitor

    sac, judge = importlib.import_module(library).SAC, Monitor(gymnasium.make(TASK))
    model = sac("MlpPolicy", TASK, learning_starts=10_000, train_freq=16, gradient_steps=16, seed=seed)
    spent_s, best = 0.0, 0.0
    while best < GOAL and spent_s < most_s:
        began = time.perf_counter()
        model.learn(EVERY, reset_num_timesteps=False)
        spent_s += time.perf_counter() - began
        best = max(best, evaluate_policy(model, judge, EPISODES)[0])
    return spent_s, model.num_timesteps, best


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--seeds", type=int, nargs="+", default=[1, 2, 3])
    parser.add_argument("--patience", type=float, default=4.0)
    options = parser.parse_args()
    hold_to_cores(1)
    for seed in options.seeds:
        our_s, steps, reached = ours(seed)
        print(f"seed {seed}, rollwright: {reached:,.0f} after {steps:,} steps and {our_s:.0f} s", flush=True)
        for library in ("sbx", "stable_baselines3"):
            spent_s, steps, reached = peer(library, seed, options.patience * our_s)
            ratio = f"{'' if reached >= GOAL else 'stopped at '}{spent_s / our_s:.1f} times ours"
            print(
                f"seed {seed}, {library}: {reached:,.0f} after {steps:,} steps and {spent_s:.0f} s, {ratio}",
                flush=True,
            )


if __name__ == "__main__":
    main()
