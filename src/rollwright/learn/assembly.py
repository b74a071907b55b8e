"""The parts of a training, built from a checkpoint."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
from gymnasium import spaces

from rollwright.connectors.connector import Pipeline, State, join_states, state_under
from rollwright.connectors.listed import make_connectors
from rollwright.connectors.structure import Select
from rollwright.connectors.training import Gae, NormalizeReward
from rollwright.errors import UsageError
from rollwright.learn.mlp import MlpModel
from rollwright.learn.model import Model
from rollwright.learn.spec import TrainSpec
from rollwright.policies.agent import CRITIC_GROUP, Agent, has_critic_group
from rollwright.policies.blueprint import Blueprint
from rollwright.policies.head import ActionHead
from rollwright.policies.network import initial_weights
from rollwright.policies.saved import Checkpoint
from rollwright.rollout.collection import CriticInput


@dataclass(frozen=True)
class Parts:
    """Everything in a training that has state."""

    agent: Agent
    critic: CriticInput | None
    training: Pipeline
    model: Model

    def get_state(self) -> State:
        critic = self.critic.pipeline.get_state() if self.critic else {}
        pipelines = join_states(critic=critic, training=self.training.get_state())
        return {**self.agent.wiring.get_state(), **pipelines, **self.model.get_state()}


def untrained(blueprint: Blueprint, seed: int) -> Checkpoint:
    """The blueprint with its first weights."""
    wiring, critic = blueprint.wiring(), _critic_input(blueprint)
    if not isinstance(wiring.network_inputs, spaces.Box):
        raise UsageError("the built-in network takes no cameras; leave them out with a `select` connector")
    critic_inputs = critic.space if critic else wiring.network_inputs
    weights = initial_weights(
        blueprint.network, wiring.network_inputs, critic_inputs, ActionHead(wiring.actions), seed
    )
    return Checkpoint(blueprint, join_states(network=weights), trained=False, progress={})


def for_more_training(checkpoint: Checkpoint, initial_std: float | None) -> Checkpoint:
    """A new run's start from another's result: its weights and statistics, and a fresh optimiser."""
    state = {name: array for name, array in checkpoint.state.items() if not name.startswith("optimizer.")}
    if initial_std is not None:
        state["network.log_std"] = np.full_like(state["network.log_std"], np.log(initial_std))
    return Checkpoint(checkpoint.blueprint, state, checkpoint.trained, progress={})


def build_parts(start: Checkpoint, spec: TrainSpec) -> Parts:
    blueprint, state = start.blueprint, start.state
    agent, critic = start.agent(), _critic_input(blueprint)
    training = _training_pipeline(blueprint, spec)
    training.set_state(state_under("training", state))
    if critic:
        critic.pipeline.set_state(state_under("critic", state))
    weights = state_under("network", state)
    wanted, given = (
        weights["critic.0.weight"].shape[:1],
        (critic.space if critic else agent.wiring.network_inputs).shape,
    )
    if wanted != given:
        raise UsageError(
            f"the checkpoint's critic takes inputs of shape {wanted}, and this env gives it {given}"
        )
    model = MlpModel(weights, blueprint.network.activation, ActionHead(agent.wiring.actions))
    model.set_state(state)
    return Parts(agent, critic, training, model)


def _critic_input(blueprint: Blueprint) -> CriticInput | None:
    env = blueprint.env_spaces()
    if not has_critic_group(env.observation):
        return None
    pipeline = Pipeline("critic_connectors", [Select([CRITIC_GROUP]), *blueprint.network_input()])
    return CriticInput(pipeline, pipeline.connect(env.observation, env))


def _training_pipeline(blueprint: Blueprint, spec: TrainSpec) -> Pipeline:
    """The listed pieces, with GAE last unless it is listed, and the reward normaliser just before it."""
    pieces = make_connectors(blueprint.connectors.training, gae=lambda: Gae(spec.gamma, spec.gae_lambda))
    if not any(isinstance(piece, Gae) for piece in pieces):
        pieces.append(Gae(spec.gamma, spec.gae_lambda))
    if spec.normalize_rewards:
        pieces.insert([isinstance(piece, Gae) for piece in pieces].index(True), NormalizeReward(spec.gamma))
    pipeline = Pipeline("training_connectors", pieces)
    env = blueprint.env_spaces()
    pipeline.connect(env.observation, env)
    return pipeline
