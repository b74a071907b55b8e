"""What SAC learns by autograd: cameras' encoders, and a user's network. Importing this loads torch."""

from __future__ import annotations

import copy
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
import torch
from gymnasium import spaces
from torch import nn

from rollwright.connectors.connector import State, join_states, state_under
from rollwright.data.trees import Tree
from rollwright.learn.sac.actors import LastLayer
from rollwright.learn.sac.parameters import WEIGHT_DECAY
from rollwright.learn.sac.start import output_range
from rollwright.learn.torch_state import adam_state, copied, load_adam_state, tensors
from rollwright.policies.networks.encoder import FEATURES, encoder_shapes, stride_and_padding
from rollwright.policies.networks.torch_network import as_tensors
from rollwright.policies.saved import Checkpoint
from rollwright.policies.spec import MlpSpec


@contextmanager
def forked_random(random: np.random.Generator) -> Iterator[None]:
    """For first weights and dropout."""
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(int(random.integers(2**63)))
        yield


class TorchNetwork:
    """A module that takes and gives numpy."""

    def __init__(self, module: nn.Module, learning_rate: float, device: torch.device) -> None:
        self._module, self._device = module.to(device), device
        self._average = copy.deepcopy(module).eval().requires_grad_(False)
        learning = [weight for weight in module.parameters() if weight.requires_grad]
        self._adam = torch.optim.AdamW(learning, learning_rate, weight_decay=WEIGHT_DECAY, fused=True)

    def __call__(self, inputs: Tree) -> np.ndarray:
        self._outputs = self._module(as_tensors(inputs, self._device))
        return self._outputs.detach().cpu().numpy().reshape(len(self._outputs), -1)

    def averaged(self, inputs: Tree) -> np.ndarray:
        return self._average(as_tensors(inputs, self._device)).cpu().numpy()

    def descend(self, slopes: np.ndarray, follow: float) -> None:
        self._adam.zero_grad()
        self._outputs.backward(torch.from_numpy(slopes).to(self._outputs).reshape(self._outputs.shape))
        self._adam.step()
        with torch.no_grad():
            torch._foreach_lerp_(list(self._average.parameters()), list(self._module.parameters()), follow)
            for ours, theirs in zip(self._average.buffers(), self._module.buffers(), strict=True):
                ours.copy_(theirs)  # such as a batch norm's statistics

    def get_state(self) -> State:
        return join_states(
            module=copied(self._module), average=copied(self._average), adam=adam_state(self._adam)
        )

    def set_state(self, state: State) -> None:
        self._module.load_state_dict(tensors(state_under("module", state)))
        self._average.load_state_dict(tensors(state_under("average", state)))
        load_adam_state(self._adam, state_under("adam", state))


class TorchActor(TorchNetwork):
    """A user's network gives real units, which are scaled here."""

    def __init__(
        self, start: Checkpoint, inputs: spaces.Space, learning_rate: float, device: torch.device
    ) -> None:
        self._centre, self._half = output_range(start.config)
        module = start.module("actor", inputs, len(self._half))
        self._last = LastLayer(start) if isinstance(start.config.network, MlpSpec) else None
        if self._last:
            module.load_state_dict(tensors(self._last.to_learn(copied(module))))
            self._centre, self._half = np.zeros_like(self._half), np.ones_like(self._half)
        super().__init__(module, learning_rate, device)

    def __call__(self, inputs: Tree) -> np.ndarray:
        return (super().__call__(inputs) - self._centre) / self._half

    def descend(self, slopes: np.ndarray, follow: float) -> None:
        super().descend(slopes / self._half, follow)

    def weights(self) -> State:
        weights = copied(self._average)
        return self._last.to_play(weights) if self._last else weights


class CameraFeatures(nn.Module):
    """What the critics see: the vector, and behind it each camera through an encoder that they share."""

    def __init__(self, inputs: Any) -> None:
        super().__init__()
        cameras = {name: camera for name, camera in inputs.spaces.items() if name != "vector"}
        self.encoders = nn.ModuleDict({name: _encoder(camera.shape) for name, camera in cameras.items()})

    def forward(self, inputs: Tree) -> torch.Tensor:
        seen = (
            encode(inputs[name].movedim(-1, -3).flatten(1, -3) / 255 - 0.5)
            for name, encode in self.encoders.items()
        )
        return torch.cat([inputs["vector"], *seen], 1)


def _encoder(camera: tuple[int, ...]) -> nn.Module:
    *convolutions, dense = encoder_shapes(camera)
    layers: list[nn.Module] = []
    for channels, before, kernel, _ in convolutions:
        layers += [nn.Conv2d(before, channels, kernel, *stride_and_padding(kernel)), nn.ReLU()]
    return nn.Sequential(
        *layers, nn.Flatten(), nn.Linear(dense[0], FEATURES), nn.LayerNorm(FEATURES), nn.Tanh()
    )
