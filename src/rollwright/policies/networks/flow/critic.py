"""The critic that PPO gives a flow policy. Importing this loads torch."""

from __future__ import annotations

import torch
from gymnasium import spaces

from rollwright.connectors.connector import EnvSpaces, State, state_under
from rollwright.connectors.encoder_input import EncoderInput
from rollwright.connectors.structure import Flatten
from rollwright.data.context import Context
from rollwright.data.trees import Tree
from rollwright.policies.networks.mlp import initial_critic, require_critic_fits
from rollwright.policies.networks.torch_network import BuiltIn
from rollwright.policies.spec import MlpSpec

_NETWORK = MlpSpec(hidden=[256, 256], activation="tanh")


class FlowCritic(BuiltIn):
    """The built-in critic on inputs of any nesting, with a checkpoint's `weights` if those hold a critic."""

    def __init__(self, inputs: spaces.Space, env: EnvSpaces, weights: State) -> None:
        pieces = Flatten(keep_cameras=True), EncoderInput()
        for piece in pieces:
            inputs = piece.connect(inputs, env)
        if state_under("critic", weights):
            require_critic_fits(_NETWORK, weights, inputs)
        else:
            weights = initial_critic(_NETWORK, inputs)
        super().__init__(weights, "critic", _NETWORK.activation)
        self._pieces, self._context = pieces, Context(None, [], [])

    def forward(self, x: Tree) -> torch.Tensor:
        for piece in self._pieces:
            x = piece(x, self._context)
        return super().forward(x)
