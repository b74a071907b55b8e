"""Networks as torch modules. Importing this loads torch."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np
import torch
from torch import nn
from torch.nn import functional

from rollwright.data.arrays import to_host
from rollwright.data.context import Context
from rollwright.data.finite import require_finite
from rollwright.data.trees import Array, Tree, map_tree
from rollwright.errors import UsageError
from rollwright.policies.interface import Policy
from rollwright.policies.networks.encoder import stride_and_padding
from rollwright.policies.networks.head import ActionHead
from rollwright.policies.networks.mlp import Layers, encoders_of, layers_of

_ACTIVATIONS: dict[str, Any] = {"tanh": torch.tanh, "relu": torch.relu, "elu": functional.elu}


def usable_device(name: str) -> torch.device:
    try:
        return torch.ones(1, device=name).device
    except (RuntimeError, AssertionError, ImportError) as error:  # a build without CUDA asserts
        raise UsageError(f"torch can't use the device {name!r}: {str(error).splitlines()[0]:.200}") from None


def as_tensors(tree: Tree, device: torch.device) -> Tree:
    """The leaves on the device, floats as float32. Cameras stay uint8."""

    def move(leaf: Array) -> torch.Tensor:
        if not isinstance(leaf, torch.Tensor):
            leaf = torch.from_numpy(np.require(leaf, requirements=["C", "W"]))
        return leaf.to(device, torch.float32 if leaf.is_floating_point() else leaf.dtype)

    return map_tree(move, tree)


class _Layer(nn.Module):
    def __init__(self, weight: np.ndarray, bias: np.ndarray) -> None:
        super().__init__()
        self.weight, self.bias = nn.Parameter(torch.tensor(weight)), nn.Parameter(torch.tensor(bias))

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        if self.weight.ndim == 2:
            return torch.addmm(self.bias, x.flatten(1), self.weight)
        return torch.conv2d(x, self.weight, self.bias, *stride_and_padding(self.weight.shape[-1]))


class _Encoder(nn.ModuleList):
    def __init__(self, layers: Layers) -> None:
        super().__init__(_Layer(*layer) for layer in layers)

    def forward(self, pictures: torch.Tensor) -> torch.Tensor:
        x = pictures.movedim(-1, -3).flatten(1, -3) / 255
        for layer in self:
            x = torch.relu(layer(x))
        return x


class BuiltIn(nn.Module):
    """The actor or the critic of the built-in network, with the weight names that numpy plays."""

    def __init__(self, weights: Mapping[str, np.ndarray], tower: str, activation: str) -> None:
        super().__init__()
        self._activation = activation
        self._encoders = {camera: _Encoder(layers) for camera, layers in encoders_of(weights, tower).items()}
        self._layers = [_Layer(*layer) for layer in layers_of(weights, tower)]
        for name, module in [*self._encoders.items(), *enumerate(self._layers)]:
            self.add_module(str(name), module)

    def forward(self, x: Tree) -> torch.Tensor:
        return self._outputs(self._encoded(x), with_features=False)

    def outputs_and_features(self, x: Tree) -> torch.Tensor:
        """The outputs, with the last hidden layer behind them."""
        return self._outputs(self._encoded(x), with_features=True)

    def _encoded(self, x: Tree) -> torch.Tensor:
        if not self._encoders:
            return x
        return torch.cat([x["vector"], *(encode(x[camera]) for camera, encode in self._encoders.items())], 1)

    def _outputs(self, x: torch.Tensor, with_features: bool) -> torch.Tensor:
        for layer in self._layers[:-1]:
            x = _ACTIVATIONS[self._activation](layer(x))
        return torch.cat([self._layers[-1](x), x], 1) if with_features else self._layers[-1](x)


class TorchPolicy(Policy):
    """The most likely action of an actor that computes on `device`, for a loop on the host."""

    def __init__(self, actor: nn.Module, head: ActionHead, device: str) -> None:
        self._device = usable_device(device)
        self._actor, self._head = actor.to(self._device), head

    def act(self, observations: Tree, context: Context) -> Tree:
        with torch.no_grad():
            result = self._forward(observations, context)
        outputs = to_host(result.float()).reshape(-1, self._head.width).copy()
        require_finite(outputs, "the network's output")
        return self._head.actions(outputs)

    def _forward(self, observations: Tree, context: Context) -> torch.Tensor:
        return self._actor(as_tensors(observations, self._device))
