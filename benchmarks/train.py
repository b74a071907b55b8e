"""PPO end to end, beside its peers with the same settings, network and seeds, all on the same cores.

Times run from the first step to the last update, and leave out everyone's compiling. Ours is a whole run's,
with timers, stats and checkpoints. Returns are the deterministic policies' means on the same evaluation
episodes; ours on another env plays that env's own.
"""

from __future__ import annotations

import argparse
import os
import statistics
import tempfile
import warnings
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial

import gymnasium
import numpy as np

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


def ours(settings: Settings, seed: int, env: dict | None = None) -> tuple[float, float]:
    """Like each contender, it returns its seconds and its return."""
    spec = {
        "env": env or {"id": settings.task, "num_envs": ENVS},
        "train": settings.train,
        "evaluate": {"episodes": EPISODES},
    }
    tally = Tally()
    with tempfile.TemporaryDirectory() as folder:
        job = RunConfig(experiment="bench", name="ppo", seed=seed, spec=spec, source_dir=folder)
        perform(job, RunFolder(folder), tally, lambda _: None, resume=False)
    return tally.train_duration_s, tally.metrics["reward"]


def ours_on_envpool(settings: Settings, seed: int) -> tuple[float, float]:
    keys = {"task_id": settings.task, "num_envs": ENVS, "num_threads": len(os.sched_getaffinity(0))}
    env = {"target": "envpool:make_gymnasium", "kwargs": keys, "seed_kwarg": "seed", "alike": True}
    return ours(settings, seed, env)


def mean_return(task: str, seed: int, act: Callable[[np.ndarray], np.ndarray]) -> float:
    env, total = gymnasium.make(task), 0.0
    for episode in range(EPISODES):
        observation, _ = env.reset(seed=first_episode_seed(seed) + episode)
        ended = False
        while not ended:
            observation, reward, terminated, truncated, _ = env.step(act(observation))
            total, ended = total + float(reward), terminated or truncated
    return total / EPISODES


def baselines(settings: Settings, seed: int, jax: bool = False, pool: bool = False) -> tuple[float, float]:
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
    return cost, mean_return(
        settings.task, seed, lambda seen: model.predict(normalize(seen), deterministic=True)[0]
    )


def rejax(settings: Settings, seed: int) -> tuple[float, float]:
    """One compiled program, with gymnax's env inside it. It can't anneal its clip range."""
    import jax
    import optax
    from rejax import PPO

    train, rows = settings.train, ENVS * settings.train["rollout_steps"]
    minibatches = train["steps"] * train["epochs"] // train["batch_size"]
    algorithm = PPO.create(
        env=settings.task,
        agent_kwargs={"activation": "tanh", "hidden_layer_sizes": (64, 64)},
        num_envs=ENVS,
        num_steps=train["rollout_steps"],
        num_epochs=train["epochs"],
        num_minibatches=rows // train["batch_size"],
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
    key, learned = jax.random.PRNGKey(seed), []
    learn = jax.jit(lambda key: algorithm.train(key)[0].actor_ts.params).lower(key).compile()
    cost = seconds(lambda: learned.append(jax.block_until_ready(learn(key))))
    act = jax.jit(lambda seen: algorithm.actor.apply(learned[0], seen[None], method="_action_dist").mode()[0])
    return cost, mean_return(settings.task, seed, lambda seen: int(act(seen)))


OURS = {"ours": ours, "ours-envpool": ours_on_envpool}
PEERS = {
    "sb3": baselines,
    "sbx": partial(baselines, jax=True),
    "sbx-envpool": partial(baselines, jax=True, pool=True),
    "rejax": rejax,
}
TARGETS = {"sb3": 3, "sbx": 1, "sbx-envpool": 1, "rejax": 1}
IN_JAX = {"CartPole-v1"}  # gymnax has no HalfCheetah, and Brax's is another simulator


def compare(settings: Settings, peers: list[str]) -> None:
    contenders = OURS | {name: PEERS[name] for name in peers if name != "rejax" or settings.task in IN_JAX}
    names, costs, returns = list(contenders), *({name: [] for name in contenders} for _ in range(2))
    for turn, seed in enumerate(settings.seeds):
        for name in names if turn % 2 else reversed(names):
            cost, score = contenders[name](settings, seed)
            costs[name].append(cost)
            returns[name].append(score)
    print(
        f"PPO on {settings.task}, {settings.train['steps']:,} steps, {len(os.sched_getaffinity(0))} core(s)"
    )
    for name in names:
        scores = ", ".join(f"{score:.0f}" for score in returns[name])
        print(f"  {name:<14} {statistics.median(costs[name]):6.2f} s, returns {scores}")
    fastest = min(OURS, key=lambda name: statistics.median(costs[name]))
    for peer in names[len(OURS) :]:
        own = {"rejax": fastest, "sbx-envpool": "ours-envpool"}.get(peer, "ours")
        report(f"  {own}, against {peer}", costs[peer], costs[own], at_least=TARGETS[peer])


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.train", description=__doc__)
    parser.add_argument("seeds", nargs="*", type=int)
    parser.add_argument("--cores", type=int, default=1)
    parser.add_argument("--peers", nargs="*", choices=PEERS, default=list(PEERS))
    parser.add_argument("--task", choices=[case.task for case in CASES])
    parser.add_argument("--steps", type=int, help="in place of each task's own")
    options = parser.parse_args()
    # Before JAX and EnvPool load: they count their threads by the cores that they may use.
    os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[: options.cores])
    os.environ |= {"OMP_NUM_THREADS": str(options.cores), "JAX_PLATFORMS": "cpu"}
    warnings.simplefilter("ignore")
    for case in CASES:
        if options.task in (None, case.task):
            train = {**case.train, "steps": options.steps or case.train["steps"]}
            compare(replace(case, seeds=tuple(options.seeds) or case.seeds, train=train), options.peers)


if __name__ == "__main__":
    main()
