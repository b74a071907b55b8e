"""The parts of a training, built from a checkpoint."""

from __future__ import annotations

import logging
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from gymnasium import spaces

from rollwright.connectors.connector import Pipeline, State, join_states, state_under
from rollwright.connectors.listed import make_connectors
from rollwright.connectors.structure import Select
from rollwright.connectors.training import Gae, NormalizeReward
from rollwright.data.layout import describe, is_camera
from rollwright.data.trees import named_leaves
from rollwright.errors import UsageError, blamed_on
from rollwright.imports import require
from rollwright.learn.ppo.mlp import MlpModel
from rollwright.learn.ppo.model import Model
from rollwright.learn.spec import TrainSpec
from rollwright.policies.agent import CRITIC_GROUP, Agent, Pipelines, has_critic_group
from rollwright.policies.config import PolicyConfig
from rollwright.policies.networks.head import ActionHead
from rollwright.policies.networks.mlp import initial_weights, layer_shapes, redrawn_as_torch_does
from rollwright.policies.saved import Checkpoint
from rollwright.policies.spec import MlpSpec
from rollwright.rollout.collection import CriticInput

_log = logging.getLogger(__name__)
_PICTURE_SIDE = 16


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
        return {**self.agent.pipelines.get_state(), **pipelines, **self.model.get_state()}


def untrained(
    config: PolicyConfig,
    seed: int,
    *,
    source_dir: Path = Path(),
    to_train: bool = True,
    on_device: bool = False,
) -> Checkpoint:
    """The blueprint with its first weights. Those of a user's file count as trained."""
    pipelines, critic, network = config.pipelines(), _critic_input(config), config.network
    inputs, head = pipelines.network_inputs, ActionHead(pipelines.actions)
    critic_inputs = critic.space if critic else inputs
    if isinstance(network, MlpSpec):
        _warn_of_flattened_pictures(pipelines.inputs)
        weights = initial_weights(network, inputs, critic_inputs, head, seed)
        if on_device:  # the settings that come with GPU simulators are tuned for this start
            weights = redrawn_as_torch_does(weights, seed)
        return Checkpoint(config, join_states(network=weights), trained=False, progress={})
    require("torch", "train")
    from rollwright.policies.networks.own_network import initial_own_weights

    weights = initial_own_weights(
        network, inputs, critic_inputs if to_train else None, head, seed, source_dir
    )
    return Checkpoint(config, join_states(network=weights), network.weights is not None, progress={})


def for_more_training(checkpoint: Checkpoint, initial_std: float | None) -> Checkpoint:
    """A new run's start from another's result: its weights and statistics, and a fresh optimiser."""
    state = {name: array for name, array in checkpoint.state.items() if not name.startswith("optimizer.")}
    if initial_std is not None:
        state["network.log_std"] = np.full_like(state["network.log_std"], np.log(initial_std))
    return Checkpoint(checkpoint.config, state, checkpoint.trained, progress={})


def build_parts(start: Checkpoint, spec: TrainSpec, env_device: str | None = None) -> Parts:
    config, state = start.config, start.state
    agent, critic = start.agent(), _critic_input(config)
    training = _training_pipeline(config, spec)
    training.set_state(state_under("training", state))
    if critic:
        critic.pipeline.set_state(state_under("critic", state))
    critic_inputs = critic.space if critic else agent.pipelines.network_inputs
    model = _model(start, agent.pipelines, critic_inputs, spec.device or env_device, spec.cuda_graph)
    model.set_state(state)
    return Parts(agent, critic, training, model)


def _model(
    start: Checkpoint, pipelines: Pipelines, critic_inputs: spaces.Space, device: str | None, cuda_graph: bool
) -> Model:
    """numpy for the plain MLP on the host, and autograd for everything else."""
    network, weights = start.config.network, state_under("network", start.state)
    inputs, head = pipelines.network_inputs, ActionHead(pipelines.actions)
    if cuda_graph and not (device or "").startswith("cuda"):
        with blamed_on("train", "cuda_graph"):
            raise UsageError(f"a CUDA graph needs a CUDA device, and this run learns on {device or 'cpu'}")
    if isinstance(network, MlpSpec):
        _require_critic_fits(network, weights, critic_inputs)
        if device is None and isinstance(inputs, spaces.Box) and isinstance(critic_inputs, spaces.Box):
            return MlpModel(weights, network.activation, head)
    actor, critic = start.module("actor", inputs, head.width), start.module("critic", critic_inputs, 1)
    from rollwright.learn.ppo.autograd import TorchModel
    from rollwright.policies.networks.torch_network import usable_device

    with blamed_on("train", "device"):
        place = usable_device(device or "cpu")
    return TorchModel(actor, critic, pipelines.actions, place, cuda_graph=cuda_graph)


def _require_critic_fits(network: MlpSpec, weights: State, inputs: spaces.Space) -> None:
    made = {
        name.removesuffix(".weight"): weight.shape
        for name, weight in state_under("critic", weights).items()
        if name.endswith(".weight")
    }
    if made != layer_shapes(network, inputs, 1):
        raise UsageError(
            f"the checkpoint's critic takes inputs of shape {made['0'][:1]}, "
            f"and this env gives it {describe(inputs)}"
        )


def _warn_of_flattened_pictures(inputs: spaces.Space) -> None:
    for path, leaf in named_leaves(inputs):
        if len(leaf.shape) >= 3 and sorted(leaf.shape)[-2] >= _PICTURE_SIDE and not is_camera(leaf):
            _log.warning(
                "the observation %r, %s, looks like a picture but is flattened: only uint8 (H, W, C) leaves "
                "get the convolutional encoder",
                path,
                describe(leaf),
            )


def _critic_input(config: PolicyConfig) -> CriticInput | None:
    env = config.env_spaces()
    if not has_critic_group(env.observation):
        return None
    pipeline = Pipeline("critic_connectors", [Select([CRITIC_GROUP]), *config.network_input()])
    return CriticInput(pipeline, pipeline.connect(env.observation, env))


def _training_pipeline(config: PolicyConfig, spec: TrainSpec) -> Pipeline:
    """The listed pieces, with GAE last unless it is listed, and the reward normaliser just before it."""
    pieces = make_connectors(config.connectors.training, gae=lambda: Gae(spec.gamma, spec.gae_lambda))
    if not any(isinstance(piece, Gae) for piece in pieces):
        pieces.append(Gae(spec.gamma, spec.gae_lambda))
    if spec.normalize_rewards:
        pieces.insert([isinstance(piece, Gae) for piece in pieces].index(True), NormalizeReward(spec.gamma))
    pipeline = Pipeline("training_connectors", pieces)
    env = config.env_spaces()
    pipeline.connect(env.observation, env)
    return pipeline
