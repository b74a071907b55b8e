"""One episode in each slot, with the data of each tick."""

from contextlib import closing

import numpy as np

from rollwright.connectors import EnvSpaces
from rollwright.connectors.spec import ConnectorsSpec
from rollwright.envs.making import make_envs
from rollwright.envs.spec import EnvSpec
from rollwright.envs.subprocess.workers import WorkerEnvs
from rollwright.policies.agent import Agent, Pipelines
from rollwright.policies.scripted import CallablePolicy, OperatorPolicy, RandomPolicy
from rollwright.policies.spec import CallableSpec
from rollwright.rollout.loop import RolloutLoop
from tests.hands import TickLog


def calling(target, batched=False, **kwargs):
    spec = CallableSpec(type="callable", target=target, kwargs=kwargs, batched=batched)
    return lambda env, pipelines: CallablePolicy(spec, pipelines.inputs, pipelines.actions, env.num_envs)


def at_random(env, pipelines):
    return RandomPolicy(pipelines.actions, env.num_envs, 0)


def operator(env, pipelines):
    env.hand_over()
    return OperatorPolicy(pipelines.actions, env.num_envs)


def play(keys, policy=at_random, connectors=None, observers=()):
    spec = EnvSpec.model_validate(keys)
    with closing(WorkerEnvs(spec) if spec.workers else make_envs(spec)) as env:
        return play_on(env, spec.chunk, policy, connectors, observers)


def play_on(env, chunk=None, policy=at_random, connectors=None, observers=()):
    """The `TickLog`, with the ended `episodes` in the order of their slots."""
    spaces = EnvSpaces(env.observation_space, env.action_space, chunk)
    pipelines = Pipelines(spaces, ConnectorsSpec.model_validate(connectors or {}))
    log, episodes = TickLog(env.num_envs), []
    env.request_ticks()
    loop = RolloutLoop(env, Agent(pipelines, policy(env, pipelines)), [log, *observers], training=False)
    loop.start(np.ones(env.num_envs, bool), list(range(env.num_envs)))
    while len(episodes) < env.num_envs:
        loop.step()
        episodes += loop.sync()
    log.episodes = sorted(episodes, key=lambda episode: episode.slot)
    return log
