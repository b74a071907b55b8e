"""One learner, as Stable-Baselines3 would log it and as we would."""

import numpy as np

from tests.compare.folders import episodes, noisy, write_folder, write_log

SPEC = {"train": {"steps": 1000}, "env": {"id": "CartPole-v1"}}


def learning(seed, steps, skill=1.0):
    """Episodes of 100 steps whose return rises by one every 100 steps: the step that each ends at, and it."""
    ends = np.arange(100, steps + 1, 100)
    return ends, skill * ends / 100 + np.random.default_rng(seed).normal(size=len(ends))


def sb3(root, steps=20_000, fps=1000, **keys):
    for seed in range(3):
        ends, returns = learning(seed, steps, **keys)
        at = range(20, len(ends) + 1, 20)
        curves = {"rollout/ep_rew_mean": [returns[max(k - 100, 0) : k].mean() for k in at]}
        curves |= {"rollout/ep_len_mean": [100] * len(at), "time/fps": [fps + seed] * len(at)}
        write_log(root / f"PPO_{seed + 1}", curves | {"steps": ends[19::20]})
    return root


def our_seeds(steps=20_000, speed=1000, **keys):
    seeds = []
    for seed in range(3):
        ends, returns = learning(seed + 9, steps, **keys)
        means = returns.reshape(-1, 10).mean(axis=1)
        curves = {"Rollout/Reward": means, "Rollout/Episode Length": [100] * len(means), "steps": ends[9::10]}
        curves["Rollout/Success Rate"] = [0.5] * len(means)
        result = {"steps": steps, "metrics": {"steps_per_second": speed + seed}}
        seeds.append({"curves": curves, "played": episodes(noisy(9000, 10, seed=seed))} | result)
    return seeds


def ours(path, **keys):
    return write_folder(path, {"ppo": our_seeds(**keys)}, {"ppo": SPEC})
