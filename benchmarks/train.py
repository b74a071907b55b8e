"""PPO end to end, beside its peers with the same settings, network and seeds, all on the same cores.

Times run from the first step to the last update, and leave out everyone's compiling. Ours is a whole run's,
with timers, stats and checkpoints. Returns are the deterministic policies' means on the same evaluation
episodes of Gymnasium's env, whichever env trained them.
"""

from __future__ import annotations

import argparse
import os
import statistics
import tempfile
import warnings
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import cache, partial
from typing import Any, NamedTuple

import gymnasium
import numpy as np

from benchmarks.floor import show_floor
from benchmarks.rounds import fastest, hold_to_cores, report, seconds
from rollwright import timing
from rollwright.experiment.file.spec import RunConfig
from rollwright.experiment.run.perform import perform
from rollwright.experiment.run.tally import Progress, Tally
from rollwright.results.folder import RunFolder
from rollwright.rollout.evaluation import first_episode_seed
from rollwright.timing.summary import TimerStats

ENVS, EPISODES = 8, 10


@dataclass(frozen=True)
class Settings:
    task: str
    seeds: tuple[int, ...]
    train: dict


class Trained(NamedTuple):
    seconds: float
    score: float
    timers: Mapping[str, TimerStats] | None = None


CARTPOLE = {"rollout_steps": 32, "batch_size": 256, "epochs": 20, "gamma": 0.98, "gae_lambda": 0.8}
CHEETAH = {"rollout_steps": 256, "batch_size": 64, "epochs": 10, "gamma": 0.99, "gae_lambda": 0.95}
NORMALIZED = {"normalize_observations": True, "normalize_rewards": True}
CASES = [
    Settings("CartPole-v1", (1, 2, 3), {"steps": 51_200, "learning_rate": 1e-3, "anneal": True, **CARTPOLE}),
    Settings("HalfCheetah-v5", (1, 2, 3), {"steps": 102_400, "learning_rate": 3e-4, **CHEETAH, **NORMALIZED}),
]


def ours(settings: Settings, seed: int, **env: object) -> Trained:
    in_gymnasium = {"env": {"target": "gymnasium:make", "kwargs": {"id": settings.task}}} if env else {}
    spec = {
        "env": {"id": settings.task, "num_envs": ENVS, **env},
        "train": settings.train,
        "evaluate": {"episodes": EPISODES, **in_gymnasium},
    }
    tally, timers = Tally(), {}

    def progress(now: Progress) -> None:
        if now.phase == "evaluating" and not timers:
            timers.update(timing.snapshot())

    timing.reset()
    with tempfile.TemporaryDirectory() as folder:
        job = RunConfig(experiment="bench", name="ppo", seed=seed, spec=spec, source_dir=folder)
        perform(job, RunFolder(folder), tally, progress, resume=False)
    return Trained(tally.train_duration_s, tally.metrics["reward"], timers)


def mean_return(task: str, seed: int, act: Callable[[np.ndarray], np.ndarray]) -> float:
    env, total = gymnasium.make(task), 0.0
    for episode in range(EPISODES):
        observation, _ = env.reset(seed=first_episode_seed(seed) + episode)
        ended = False
        while not ended:
            observation, reward, terminated, truncated, _ = env.step(act(observation))
            total, ended = total + float(reward), terminated or truncated
    return total / EPISODES


def baselines(settings: Settings, seed: int, jax: bool = False, pool: bool = False) -> Trained:
    """Stable-Baselines3, or SBX, which is the same in JAX."""
    import torch
    from stable_baselines3.common.vec_env import DummyVecEnv, VecNormalize

    from benchmarks.pool import PoolVecEnv

    if jax:
        from sbx import PPO
    else:
        from stable_baselines3 import PPO
    torch.set_num_threads(1)  # these networks are too small for a second
    train = settings.train

    def schedule(value: float) -> object:
        return (lambda remaining: value * remaining) if train.get("anneal") else value

    env = (
        PoolVecEnv(settings.task, ENVS, seed)
        if pool
        else DummyVecEnv([lambda: gymnasium.make(settings.task)] * ENVS)
    )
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
    if jax:  # each model compiles for itself, and keeps what it learns meanwhile
        model.learn(2 * ENVS * train["rollout_steps"])
    cost = seconds(lambda: model.learn(train["steps"]))
    normalize = env.normalize_obs if isinstance(env, VecNormalize) else lambda observation: observation
    return Trained(
        cost,
        mean_return(settings.task, seed, lambda seen: model.predict(normalize(seen), deterministic=True)[0]),
    )


def rejax_ppo(task: str, envs: int, rollout_steps: int, **keys: object) -> Any:
    from rejax import PPO

    network = {"activation": "tanh", "hidden_layer_sizes": (64, 64)}
    return PPO.create(env=task, agent_kwargs=network, num_envs=envs, num_steps=rollout_steps, **keys)


@cache
def compiled_rejax(task: str, **train: Any) -> tuple[Any, Any]:
    """One program for all seeds, with gymnax's env inside it. It can't anneal its clip range."""
    import jax
    import optax

    minibatches = train["steps"] * train["epochs"] // train["batch_size"]
    algorithm = rejax_ppo(
        task,
        ENVS,
        train["rollout_steps"],
        num_epochs=train["epochs"],
        num_minibatches=ENVS * train["rollout_steps"] // train["batch_size"],
        total_timesteps=train["steps"],
        eval_freq=train["steps"],
        skip_initial_evaluation=True,
        max_grad_norm=0.5,
        ent_coef=0.0,
        **{key: train[key] for key in ("gamma", "gae_lambda")},
    ).replace(
        learning_rate=optax.linear_schedule(train["learning_rate"], 0, minibatches),
        eval_callback=lambda *_: (),
    )
    learn = jax.jit(lambda key: algorithm.train(key)[0].actor_ts.params)
    jax.block_until_ready(learn(jax.random.PRNGKey(0)))
    act = jax.jit(
        lambda weights, seen: algorithm.actor.apply(weights, seen[None], method="_action_dist").mode()
    )
    return learn, act


def rejax(settings: Settings, seed: int) -> Trained:
    import jax

    (learn, act), key, learned = compiled_rejax(settings.task, **settings.train), jax.random.PRNGKey(seed), []
    cost = seconds(lambda: learned.append(jax.block_until_ready(learn(key))))
    return Trained(
        cost, mean_return(settings.task, seed, lambda seen: np.asarray(act(learned[0], seen)).item())
    )


OURS = {
    "ours": ours,
    "ours-native": partial(ours, vector="native"),
    "ours-envpool": partial(ours, vector="envpool"),
    "ours-envpool-1": partial(
        ours, vector="envpool", kwargs={"num_threads": 1}
    ),  # cheap envs gain from no more
}
PEERS = {
    "sb3": baselines,
    "sbx": partial(baselines, jax=True),
    "sbx-envpool": partial(baselines, jax=True, pool=True),
    "rejax": rejax,
}
TARGETS = {"sb3": 3, "sbx": 1, "sbx-envpool": 1, "rejax": 1}
SAME_ENV = {"sb3": "ours", "sbx": "ours", "sbx-envpool": "ours-envpool"}  # Rejax meets our fastest
ONLY_CARTPOLE = {"ours-native", "rejax"}  # neither has HalfCheetah, and Brax's is another simulator


def compare(settings: Settings, chosen: list[str]) -> None:
    task, steps = settings.task, settings.train["steps"]
    names = [name for name in chosen if task == "CartPole-v1" or name not in ONLY_CARTPOLE]
    runs: dict[str, list[Trained]] = {name: [] for name in names}
    for turn, seed in enumerate(settings.seeds):
        for name in names if turn % 2 else reversed(names):
            runs[name].append((OURS | PEERS)[name](settings, seed))
    costs = {name: [run.seconds for run in runs[name]] for name in names}
    print(f"PPO on {task}, {steps:,} steps, {len(os.sched_getaffinity(0))} core(s)")
    for name in names:
        scores = ", ".join(f"{run.score:.0f}" for run in runs[name])
        print(f"  {name:<14} {statistics.median(costs[name]):6.2f} s, returns {scores}")
    best, peers = fastest(costs, OURS.keys() & names), [name for name in names if name in PEERS]
    for peer in peers:
        own = SAME_ENV.get(peer, best)
        report(f"  {own}, against {peer}", costs[peer], costs[own], at_least=TARGETS[peer])
    if peers:
        peer = fastest(costs, peers)
        report(f"  the fastest of each side: {best}, against {peer}", costs[peer], costs[best])
    middle = runs[best][costs[best].index(statistics.median_high(costs[best]))]
    print(f"  the time of {best}:")
    show_floor(task, settings.train, middle.seconds, middle.timers)


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.train", description=__doc__)
    parser.add_argument("--seeds", nargs="+", type=int, help="in place of 1, 2 and 3")
    parser.add_argument("--cores", type=int, default=1)
    parser.add_argument("--peers", nargs="*", choices=PEERS, default=list(PEERS))
    parser.add_argument(
        "--ours", nargs="+", choices=OURS, default=list(OURS), help="and those that a peer needs"
    )
    parser.add_argument("--task", choices=[case.task for case in CASES])
    parser.add_argument("--steps", type=int, help="in place of each task's own")
    options = parser.parse_args()
    hold_to_cores(options.cores)
    warnings.simplefilter("ignore")
    own = {*options.ours, *(SAME_ENV[peer] for peer in options.peers if peer in SAME_ENV)}
    own -= {"ours-envpool-1"} if options.cores == 1 and "ours-envpool" in own else set()
    for case in CASES:
        if options.task in (None, case.task) and (case.task == "CartPole-v1" or own - ONLY_CARTPOLE):
            train = {**case.train, "steps": options.steps or case.train["steps"]}
            chosen = [name for name in OURS | PEERS if name in own or name in options.peers]
            compare(replace(case, seeds=tuple(options.seeds or case.seeds), train=train), chosen)


if __name__ == "__main__":
    main()
