"""PPO end to end, beside Stable-Baselines3 with the same settings, network and seeds, on one thread.

Times run from the first step to the last update. Ours is a whole run's, with timers, stats and checkpoints.
Returns are the deterministic policies' means on the same evaluation episodes.
"""

from __future__ import annotations

import statistics
import sys
import tempfile
from dataclasses import dataclass

import gymnasium

from benchmarks.rounds import report, seconds
from rollwright.experiment.file.spec import RunConfig
from rollwright.experiment.run.perform import Tally, perform
from rollwright.results.folder import RunFolder
from rollwright.rollout.evaluation import first_episode_seed

ENVS, EPISODES = 8, 10


@dataclass(frozen=True)
class Settings:
    task: str
    seeds: tuple[int, ...]
    train: dict


CARTPOLE = {"rollout_steps": 32, "batch_size": 256, "epochs": 20, "gamma": 0.98, "gae_lambda": 0.8}
CHEETAH = {"rollout_steps": 256, "batch_size": 64, "epochs": 10, "gamma": 0.99, "gae_lambda": 0.95}
NORMALIZED = {"normalize_observations": True, "normalize_rewards": True}
CASES = [
    Settings("CartPole-v1", (1, 2, 3), {"steps": 51_200, "learning_rate": 1e-3, "anneal": True, **CARTPOLE}),
    Settings("HalfCheetah-v5", (1, 2, 3), {"steps": 102_400, "learning_rate": 3e-4, **CHEETAH, **NORMALIZED}),
]


def ours(settings: Settings, seed: int) -> tuple[float, float]:
    spec = {
        "env": {"id": settings.task, "num_envs": ENVS},
        "train": settings.train,
        "evaluate": {"episodes": EPISODES},
    }
    tally = Tally()
    with tempfile.TemporaryDirectory() as folder:
        job = RunConfig(experiment="bench", name="ppo", seed=seed, spec=spec, source_dir=folder)
        perform(job, RunFolder(folder), tally, lambda _: None, resume=False)
    return tally.train_duration_s, tally.metrics["reward"]


def sb3(settings: Settings, seed: int) -> tuple[float, float]:
    from stable_baselines3 import PPO
    from stable_baselines3.common.vec_env import DummyVecEnv, VecNormalize

    train = settings.train

    def schedule(value: float) -> object:
        return (lambda remaining: value * remaining) if train.get("anneal") else value

    env = DummyVecEnv([lambda: gymnasium.make(settings.task)] * ENVS)
    if train.get("normalize_observations"):
        env = VecNormalize(env, gamma=train["gamma"])
    model = PPO(
        "MlpPolicy",
        env,
        n_steps=train["rollout_steps"],
        n_epochs=train["epochs"],
        learning_rate=schedule(train["learning_rate"]),
        clip_range=schedule(0.2),
        device="cpu",
        seed=seed,
        **{key: train[key] for key in ("batch_size", "gamma", "gae_lambda")},
    )
    cost = seconds(lambda: model.learn(train["steps"]))
    normalize = env.normalize_obs if isinstance(env, VecNormalize) else lambda observation: observation
    single, total = gymnasium.make(settings.task), 0.0
    for episode in range(EPISODES):
        observation, _ = single.reset(seed=first_episode_seed(seed) + episode)
        ended = False
        while not ended:
            action, _ = model.predict(normalize(observation), deterministic=True)
            observation, reward, terminated, truncated, _ = single.step(action)
            total, ended = total + float(reward), terminated or truncated
    return cost, total / EPISODES


def main() -> None:
    import torch

    torch.set_num_threads(1)
    for settings in CASES:
        results: dict[object, list[tuple[float, float]]] = {ours: [], sb3: []}
        for turn, seed in enumerate(map(int, sys.argv[1:]) if sys.argv[1:] else settings.seeds):
            for trainer in (ours, sb3) if turn % 2 else (sb3, ours):
                results[trainer].append(trainer(settings, seed))
        (our_costs, our_returns), (their_costs, their_returns) = (
            zip(*r, strict=True) for r in results.values()
        )
        report(f"PPO on {settings.task}, against Stable-Baselines3", their_costs, our_costs, at_least=3)
        for name, returns in (("ours", our_returns), ("theirs", their_returns)):
            print(
                f"  return, {name}: {statistics.mean(returns):.0f} ({', '.join(f'{r:.0f}' for r in returns)})"
            )


if __name__ == "__main__":
    main()
