"""The built-in flow network, played in numpy. `torch_network.py` has the same one to train."""

from __future__ import annotations

from collections.abc import Mapping

import numpy as np

from rollwright.connectors.connector import state_under
from rollwright.data.context import Context
from rollwright.data.finite import require_finite
from rollwright.data.trees import Tree
from rollwright.policies.interface import Policy
from rollwright.policies.networks.flow.keypoints import keypoints
from rollwright.policies.networks.head import ActionHead
from rollwright.policies.networks.mlp import encoders_of, layers_of, with_camera_features
from rollwright.policies.noise import EpisodeNoise

FREQUENCIES = np.float32(np.pi) * np.array([0.5, 1, 2, 4], np.float32)
"""A time is shown to the network as its sine and cosine at each of these."""
NORM_EPSILON = 1e-5


def flow_times(steps: int) -> list[float]:
    """Where each Euler step starts: 1, 1 - 1 / steps, ..."""
    return [1 - step / steps for step in range(steps)]


class FlowPolicy(Policy):
    """A row's action is the same to the bit whatever else is in the batch. Weights are (inputs, outputs)."""

    def __init__(self, steps: int, weights: Mapping[str, np.ndarray], head: ActionHead) -> None:
        actor = state_under("actor", weights)
        self.head, self.mean, self.scale = head, weights["action_mean"], weights["action_scale"]
        self.encoders = encoders_of(weights, "actor")
        self.observation, self.action, self.output, time = (
            (np.ascontiguousarray(actor[f"{name}.weight"].T), actor[f"{name}.bias"])
            for name in ("observation", "action", "output", "time")
        )
        layers = [(np.ascontiguousarray(weight.T), bias) for weight, bias in layers_of(actor, "hidden")]
        self.blocks = list(zip(layers[::2], layers[1::2], strict=True))
        angles = np.array(flow_times(steps), np.float32)[:, None] * FREQUENCIES
        self.times = np.hstack([np.sin(angles), np.cos(angles)]) @ time[0] + time[1]
        """(steps, width): what each step's time adds to the first layer."""
        self._noise = EpisodeNoise(head.width)

    def act(self, observations: Tree, context: Context) -> Tree:
        observations = with_camera_features(observations, self.encoders, keypoints)
        # One product a row: BLAS rounds a matrix's rows differently at different batch sizes.
        features = _dense(np.ascontiguousarray(observations)[:, None], self.observation)
        x = self._noise.draw(context)[:, None]
        for time in self.times:
            hidden = features + time + _dense(x, self.action)
            for first, second in self.blocks:
                hidden += _dense(_silu(_dense(_normalized(hidden), first)), second)
            x = x - _dense(_normalized(hidden), self.output) / len(self.times)
        outputs = x[:, 0] * self.scale + self.mean
        require_finite(outputs, "the network's output")
        return self.head.actions(outputs)


def _dense(x: np.ndarray, layer: tuple[np.ndarray, np.ndarray]) -> np.ndarray:
    return x @ layer[0] + layer[1]


def _normalized(x: np.ndarray) -> np.ndarray:
    x = x - x.sum(-1, keepdims=True) / x.shape[-1]
    return x / np.sqrt(x @ x.swapaxes(1, 2) / x.shape[-1] + NORM_EPSILON)


def _silu(x: np.ndarray) -> np.ndarray:
    half = x * 0.5
    return half + half * np.tanh(half)  # x * sigmoid(x), which can't overflow
