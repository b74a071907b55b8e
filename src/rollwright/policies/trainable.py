"""A network to train: its first weights, and the actor and critic made from a checkpoint."""

from __future__ import annotations

import logging
from pathlib import Path

from gymnasium import spaces

from rollwright.connectors.connector import join_states
from rollwright.data.layout import describe
from rollwright.data.pictures import known_picture
from rollwright.data.trees import named_leaves
from rollwright.errors import UsageError
from rollwright.imports import require
from rollwright.policies.config import PolicyConfig
from rollwright.policies.exploration import with_noise
from rollwright.policies.networks.head import ActionHead
from rollwright.policies.networks.mlp import initial_weights, redrawn_as_torch_does
from rollwright.policies.saved import Checkpoint
from rollwright.policies.spec import FlowSpec, MlpSpec, NetworkSpec

_log = logging.getLogger(__name__)
_PICTURE_SIDE = 16


def untrained(
    config: PolicyConfig,
    seed: int,
    *,
    source_dir: Path = Path(),
    to_train: bool = True,
    on_device: bool = False,
) -> Checkpoint:
    """The policy with its first weights. Those of a user's file count as trained."""
    pipelines, critic, network = config.pipelines(), config.critic_input(), config.network
    assert isinstance(network, NetworkSpec)
    inputs, head = pipelines.network_inputs, ActionHead(pipelines.actions)
    critic_inputs = critic.space if critic else inputs
    if network.encoder and not any(known_picture(leaf) for _, leaf in named_leaves(pipelines.inputs)):
        raise UsageError(f"encoder: there is no camera in {describe(pipelines.inputs)}")
    if isinstance(network, MlpSpec):
        _warn_of_flattened_pictures(pipelines.inputs)
        weights = initial_weights(network, inputs, critic_inputs, head, seed)
        # The settings that come with GPU simulators are tuned for the uniform start.
        if network.initialization == "uniform" or (on_device and network.initialization is None):
            weights = redrawn_as_torch_does(weights, seed)
        return Checkpoint(config, join_states(network=weights), trained=False, progress={})
    require("torch", "train")
    if isinstance(network, FlowSpec):
        from rollwright.policies.networks.flow.torch_network import initial_flow_weights

        weights = initial_flow_weights(network, inputs, head, seed, source_dir)
    else:
        from rollwright.policies.networks.own_network import initial_own_weights

        weights = initial_own_weights(
            network, inputs, critic_inputs if to_train else None, head, seed, source_dir
        )
    return Checkpoint(config, join_states(network=weights), network.weights is not None, progress={})


def for_more_training(checkpoint: Checkpoint, initial_std: float | None) -> Checkpoint:
    """A new run's start from another's result: its weights and statistics, and a fresh optimiser."""
    dropped = ("optimizer.", "reference.")
    state = {name: array for name, array in checkpoint.state.items() if not name.startswith(dropped)}
    start = Checkpoint(checkpoint.config, state, checkpoint.trained, progress={})
    return start if initial_std is None else with_noise(start, initial_std)


def _warn_of_flattened_pictures(inputs: spaces.Space) -> None:
    for path, leaf in named_leaves(inputs):
        if len(leaf.shape) >= 3 and sorted(leaf.shape)[-2] >= _PICTURE_SIDE and not known_picture(leaf):
            _log.warning(
                "the observation %r, %s, looks like a picture but is flattened: the convolutional encoder "
                "takes whole numbers with the bounds 0 and 255, or uint16 from 0",
                path,
                describe(leaf),
            )
