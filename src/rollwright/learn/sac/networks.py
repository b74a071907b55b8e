"""SAC's actor and critics. Importing this loads torch."""

from __future__ import annotations

import itertools
from typing import Any

import numpy as np
import torch
from gymnasium import spaces
from torch import nn
from torch.nn import functional

from rollwright.connectors.connector import State, join_states
from rollwright.connectors.encoder_input import EncoderInput
from rollwright.connectors.structure import Flatten
from rollwright.data.context import Context
from rollwright.data.trees import Tree
from rollwright.learn.sac.start import output_range
from rollwright.policies.networks.encoder import FEATURES, encoder_shapes, stride_and_padding
from rollwright.policies.saved import Checkpoint
from rollwright.policies.spec import MlpSpec


class Actor(nn.Module):
    """The checkpoint's own network, with outputs scaled so that the bounds are -1 and 1.

    The built-in network learns at that scale, and a checkpoint gets its last layer in real units.
    """

    offset: torch.Tensor
    scale: torch.Tensor

    def __init__(self, start: Checkpoint, inputs: spaces.Space) -> None:
        super().__init__()
        centre, half = map(torch.tensor, output_range(start.config))
        self._centre, self._half = centre.numpy(), half.numpy()
        self.register_buffer("offset", centre, persistent=False)
        self.register_buffer("scale", half, persistent=False)
        self.network = start.module("actor", inputs, len(half))
        self.log_std = nn.Parameter(torch.tensor(start.state["network.log_std"]) - half.log())
        spec = start.config.network
        self._last = str(len(spec.hidden)) if isinstance(spec, MlpSpec) else None
        if self._last and start.trained:
            layer = self.network.get_submodule(self._last)
            layer.weight.data /= half
            layer.bias.data = (layer.bias.data - centre) / half

    def forward(self, inputs: Tree) -> torch.Tensor:
        outputs = self.network(inputs)
        return outputs if self._last else (outputs.reshape(len(outputs), -1) - self.offset) / self.scale

    def input_weights(self) -> torch.Tensor | None:
        """The built-in network's first layer, with a row for each input."""
        return self.network.get_submodule("0").weight if self._last else None

    def weights(self) -> State:
        """Copies, as a checkpoint holds them under `network`."""
        actor = {name: value.cpu().numpy().copy() for name, value in self.network.state_dict().items()}
        if self._last:
            actor[f"{self._last}.weight"] *= self._half
            actor[f"{self._last}.bias"] = actor[f"{self._last}.bias"] * self._half + self._centre
        return {
            **join_states(actor=actor),
            "log_std": self.log_std.detach().cpu().numpy() + np.log(self._half),
        }


class Critics(nn.Module):
    """Two networks with layer norm, computed at once. They share an encoder for each camera."""

    def __init__(self, start: Checkpoint, inputs: spaces.Space, action_size: int, width: int) -> None:
        super().__init__()
        self._pieces = [
            Flatten(keep_cameras=True),
            *([EncoderInput()] if EncoderInput.is_needed(inputs) else []),
        ]
        for piece in self._pieces:
            inputs = piece.connect(inputs, start.config.env_spaces())
        parts: dict[str, Any] = dict(inputs.spaces) if isinstance(inputs, spaces.Dict) else {"vector": inputs}
        size = int(np.prod(parts.pop("vector").shape)) + FEATURES * len(parts) + action_size
        self.encoders = nn.ModuleDict({name: _encoder(camera.shape) for name, camera in parts.items()})
        self._layers = []
        for number, (fan_in, fan_out) in enumerate(itertools.pairwise([size, width, width, 1])):
            weight = nn.Parameter(torch.empty(2, fan_in, fan_out).uniform_(-1, 1) / fan_in**0.5)
            bias = nn.Parameter(torch.zeros(2, 1, fan_out))
            self.register_parameter(f"weight_{number}", weight)
            self.register_parameter(f"bias_{number}", bias)
            self._layers.append((weight, bias))

    def features(self, inputs: Tree) -> torch.Tensor:
        for piece in self._pieces:
            inputs = piece(inputs, Context(None, [], []))
        if not self.encoders:
            return inputs
        seen = (
            encode(inputs[name].movedim(-1, -3).flatten(1, -3) / 255 - 0.5)
            for name, encode in self.encoders.items()
        )
        return torch.cat([inputs["vector"], *seen], 1)

    def forward(self, features: torch.Tensor, actions: torch.Tensor) -> torch.Tensor:
        """(2, B). A hand's action may lie far outside a correction's bounds, so it is drawn in."""
        x = torch.cat([features, actions.asinh()], 1).expand(2, -1, -1)
        for weight, bias in self._layers[:-1]:
            x = functional.layer_norm(torch.baddbmm(bias, x, weight), weight.shape[-1:]).relu_()
        return torch.baddbmm(self._layers[-1][1], x, self._layers[-1][0])[..., 0]


def _encoder(camera: tuple[int, ...]) -> nn.Module:
    *convolutions, dense = encoder_shapes(camera)
    layers: list[nn.Module] = []
    for channels, before, kernel, _ in convolutions:
        layers += [nn.Conv2d(before, channels, kernel, *stride_and_padding(kernel)), nn.ReLU()]
    return nn.Sequential(
        *layers, nn.Flatten(), nn.Linear(dense[0], FEATURES), nn.LayerNorm(FEATURES), nn.Tanh()
    )
