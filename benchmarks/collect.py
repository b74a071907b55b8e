"""Collecting rollouts, beside Stable-Baselines3, SBX, RLlib's env runner, TorchRL and Rejax.

All act with a separate 2x64 tanh actor and critic on one core. Our time includes values, log-probabilities,
GAE, episode statistics, timers and a TensorBoard write for each rollout. No Ray cluster is started.
All step Gymnasium's envs, but for those on EnvPool and for Rejax, whose env is part of its compiled program.
"""

from __future__ import annotations

import sys
import tempfile
import warnings
from collections.abc import Callable
from typing import Any

import gymnasium
import numpy as np

from benchmarks.rounds import fastest, hold_to_cores, interleave, report, seconds
from benchmarks.tasks.nested import NESTED, make_flat
from benchmarks.train import rejax_ppo
from rollwright.connectors.connector import EnvSpaces
from rollwright.connectors.spec import ConnectorsSpec
from rollwright.envs.envpool import EnvPoolEnvs
from rollwright.envs.gym.local import LocalEnvs
from rollwright.envs.interface import BatchedEnv
from rollwright.envs.spec import EnvSpec
from rollwright.learn.ppo.learner import PpoLearner
from rollwright.learn.ppo.spec import PpoSpec
from rollwright.policies.config import PolicyConfig
from rollwright.policies.spec import MlpSpec
from rollwright.policies.trainable import untrained
from rollwright.rollout.loop import RolloutLoop
from rollwright.stats import StatsReporter, TensorBoardWriter

STEPS = 256  # of each env, in one rollout
Work = Callable[[], object]


def ours(task: str, count: int, steps: int = STEPS) -> Work:
    return collecting(LocalEnvs(lambda: gymnasium.make(task), count), steps)


def ours_envpool(task: str, count: int) -> Work:
    spec = EnvSpec(id=task, num_envs=count, vector="envpool", kwargs={"num_threads": 1})
    return collecting(EnvPoolEnvs(spec), STEPS)


def collecting(env: BatchedEnv, steps: int) -> Work:
    count = env.num_envs
    config = PolicyConfig.for_env(
        EnvSpaces(env.observation_space, env.action_space), {}, MlpSpec(), ConnectorsSpec(), False
    )
    learner = PpoLearner(PpoSpec(steps=1, rollout_steps=steps), untrained(config, 0), env)
    loop = RolloutLoop(env, learner.agent, [learner.observer], training=True)
    ended, seeds = np.ones(count, bool), list(range(count))
    random, folder = np.random.default_rng(0), tempfile.TemporaryDirectory()
    stats = StatsReporter("collect", [TensorBoardWriter(folder.name)])

    def work() -> object:
        nonlocal ended, seeds
        for _ in range(learner.begin_rollout(steps, random)):
            if ended is not None:
                loop.start(ended, seeds)
            ended, seeds = loop.step().ended, None
        learner.prepare(learner.end_rollout(loop.context))
        stats.add_stat("Rollout/Reward", np.array([episode.reward() for episode in loop.sync()]))
        stats.write_stats(loop.ticks)
        return folder  # kept alive

    return work


def sb3(task: str, count: int) -> Work:
    from stable_baselines3 import PPO
    from stable_baselines3.common.vec_env import DummyVecEnv

    return as_baselines(PPO, DummyVecEnv([lambda: make_flat(task)] * count))


def sbx(task: str, count: int) -> Work:
    from sbx import PPO
    from stable_baselines3.common.vec_env import DummyVecEnv

    return as_baselines(PPO, DummyVecEnv([lambda: make_flat(task)] * count))


def sbx_envpool(task: str, count: int) -> Work:
    from sbx import PPO

    from benchmarks.pool import PoolVecEnv

    return as_baselines(PPO, PoolVecEnv(task, count, 0))


def as_baselines(algorithm: type, env: object) -> Work:
    model = algorithm("MlpPolicy", env, n_steps=STEPS, device="cpu", seed=0)
    _, callback = model._setup_learn(10**9)
    return lambda: model.collect_rollouts(model.env, callback, model.rollout_buffer, STEPS)


def rejax(task: str, count: int) -> Work:
    import jax

    algorithm = rejax_ppo(task, count, STEPS)
    state = algorithm.init_state(jax.random.PRNGKey(0))

    @jax.jit
    def collect(state: Any) -> tuple:
        state, rollout = algorithm.collect_trajectories(state)
        last_value = algorithm.critic.apply(state.critic_ts.params, state.last_obs) * ~state.last_done
        return state, rollout, algorithm.calculate_gae(rollout, last_value)

    def work() -> None:
        nonlocal state
        state, *_ = jax.block_until_ready(collect(state))

    work()  # its first state has other types than later ones, so it compiles twice
    return work


def rllib(task: str, count: int) -> Work:
    from ray.rllib.algorithms.ppo import PPOConfig
    from ray.rllib.connectors.env_to_module import FlattenObservations
    from ray.rllib.core.rl_module.default_model_config import DefaultModelConfig
    from ray.rllib.env.single_agent_env_runner import SingleAgentEnvRunner

    config = PPOConfig().environment(task).env_runners(num_envs_per_env_runner=count, num_env_runners=0)
    if task == NESTED:
        config = config.env_runners(env_to_module_connector=lambda *_, **__: FlattenObservations())
    network = DefaultModelConfig(fcnet_hiddens=[64, 64], fcnet_activation="tanh", vf_share_layers=False)
    runner = SingleAgentEnvRunner(config=config.rl_module(model_config=network))
    return lambda: runner.sample(num_timesteps=STEPS * count)


def torchrl(task: str, count: int) -> Work:
    import torch
    from tensordict.nn import AddStateIndependentNormalScale, InteractionType, TensorDictModule
    from torchrl.collectors import Collector as TorchRlCollector
    from torchrl.envs import DoubleToFloat, GymWrapper, TransformedEnv
    from torchrl.modules import MLP, IndependentNormal, ProbabilisticActor

    # One wrapped Gymnasium vector env is TorchRL's fastest way to step these in one process.
    vector = gymnasium.vector.SyncVectorEnv([lambda: make_flat(task)] * count, autoreset_mode="SameStep")
    env = GymWrapper(vector, categorical_action_encoding=True)
    if vector.single_observation_space.dtype == np.float64:
        env = TransformedEnv(env, DoubleToFloat())
    actions = vector.single_action_space
    discrete = isinstance(actions, gymnasium.spaces.Discrete)
    outputs = int(actions.n) if discrete else actions.shape[0]
    network = MLP(
        vector.single_observation_space.shape[0], outputs, num_cells=[64, 64], activation_class=torch.nn.Tanh
    )
    keys = ["logits"] if discrete else ["loc", "scale"]
    if not discrete:
        network = torch.nn.Sequential(network, AddStateIndependentNormalScale(outputs))
    actor = ProbabilisticActor(
        TensorDictModule(network, ["observation"], keys),
        in_keys=keys,
        distribution_class=torch.distributions.Categorical if discrete else IndependentNormal,
        default_interaction_type=InteractionType.RANDOM,
        return_log_prob=True,
    )
    return iter(TorchRlCollector(env, actor, frames_per_batch=STEPS * count, total_frames=-1)).__next__


def envs_alone(task: str, count: int, steps: int = STEPS) -> Work:
    """The floor: as many steps, with actions like an untrained policy's drawn ahead, and nothing kept."""
    envs = [gymnasium.make(task) for _ in range(count)]
    space, random = envs[0].action_space, np.random.default_rng(0)
    if isinstance(space, gymnasium.spaces.Box):
        actions = list(
            random.standard_normal((steps * count, *space.shape), np.float32).clip(space.low, space.high)
        )
    else:
        actions = [space.sample() for _ in range(steps * count)]
        actions = [int(action) if isinstance(action, np.integer) else action for action in actions]
    for seed, env in enumerate(envs):
        env.reset(seed=seed)

    def work() -> None:
        for env, action in zip(envs * steps, actions, strict=True):
            _, _, terminated, truncated, _ = env.step(action)
            if terminated or truncated:
                env.reset()

    return work


OURS = {"ours": ours, "ours on EnvPool": ours_envpool}
PEERS = {"Stable-Baselines3": sb3, "RLlib": rllib, "TorchRL": torchrl}
PEERS |= {"SBX": sbx, "SBX on EnvPool": sbx_envpool, "Rejax": rejax}
FLOOR, OTHER_ENVS = "the envs alone", {"SBX on EnvPool", "Rejax"}
TARGETS = {
    ("CartPole-v1", 8): dict.fromkeys(PEERS) | {"Stable-Baselines3": 3, "RLlib": 5, "TorchRL": 5},
    (NESTED, 8): {"Stable-Baselines3": 3, "RLlib": 5, "TorchRL": 5},
    ("CartPole-v1", 64): {"Stable-Baselines3": 2},
    ("HalfCheetah-v5", 8): {"Stable-Baselines3": 1.5, FLOOR: 0.75},
}


def main() -> None:
    hold_to_cores(1)
    warnings.simplefilter("ignore")
    chosen = sys.argv[1:]  # such as: sb3 envs_alone
    for (task, count), targets in TARGETS.items():
        others = {name: PEERS[name] for name in PEERS if name in targets} | {FLOOR: envs_alone}
        if not (
            others := {name: make for name, make in others.items() if not chosen or make.__name__ in chosen}
        ):
            continue
        own = OURS if others.keys() & OTHER_ENVS else {"ours": ours}
        works = {name: make(task, count) for name, make in (own | others).items()}
        costs = interleave({name: lambda work=work: seconds(work) for name, work in works.items()}, rounds=21)
        print(f"{task} x{count}: {STEPS * count / np.median(costs['ours']):,.0f} steps a second")
        best = fastest(costs, own)
        for name in others:
            side = best if name in OTHER_ENVS else "ours"
            report(f"  {side}, against {name}", costs[name], costs[side], at_least=targets.get(name))
        if len(peers := others.keys() - {FLOOR}) > 1:
            peer = fastest(costs, peers)
            report(f"  the fastest of each side: {best}, against {peer}", costs[peer], costs[best])


if __name__ == "__main__":
    main()
