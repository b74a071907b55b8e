"""The built-in network, played in numpy."""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeAlias

import numpy as np
from gymnasium import spaces

from rollwright.connectors.connector import state_under
from rollwright.data.context import Context
from rollwright.data.finite import require_finite
from rollwright.data.layout import describe
from rollwright.data.trees import Tree
from rollwright.errors import UsageError
from rollwright.policies.interface import Policy
from rollwright.policies.networks.encoder import FEATURES, encode, encoder_shapes
from rollwright.policies.networks.head import ActionHead
from rollwright.policies.networks.memory import Memory, memory_shapes
from rollwright.policies.spec import MlpSpec

Layers: TypeAlias = Sequence[tuple[np.ndarray, np.ndarray]]
"""Each layer's weight (inputs, outputs) and bias (outputs,), in float32."""
Weights: TypeAlias = dict[str, np.ndarray]
"""By name: `actor.0.weight`, `actor.0.bias`, ..., `actor.camera_0.0.weight`, ..., the same for `critic`,
and `log_std`. With memory also `actor.memory.weight_ih_l0`, ..."""


def _elu(x: np.ndarray) -> np.ndarray:
    return np.maximum(x, np.expm1(np.minimum(x, 0)), out=x)


ACTIVATIONS: dict[str, Callable[[np.ndarray], np.ndarray]] = {  # each works in place
    "tanh": lambda x: np.tanh(x, x),
    "relu": lambda x: np.maximum(x, 0, out=x),
    "elu": _elu,
}


def layers_of(weights: Mapping[str, np.ndarray], tower: str) -> Layers:
    layers: list[tuple[np.ndarray, np.ndarray]] = []
    while (name := f"{tower}.{len(layers)}") + ".weight" in weights:
        layers.append((weights[f"{name}.weight"], weights[f"{name}.bias"]))
    return layers


def encoders_of(weights: Mapping[str, np.ndarray], tower: str) -> dict[str, Layers]:
    """By camera, in the order in which their features follow the vector."""
    encoders: dict[str, Layers] = {}
    while layers := layers_of(weights, f"{tower}.camera_{len(encoders)}"):
        encoders[f"camera_{len(encoders)}"] = layers
    return encoders


def with_camera_features(
    inputs: Tree, encoders: Mapping[str, Layers], features_of: Callable[[Layers, np.ndarray], np.ndarray]
) -> np.ndarray:
    """The vector, with each camera's features behind it. Pictures are encoded one by one."""
    if not encoders:
        return inputs
    features = [
        np.array([features_of(layers, picture) for picture in inputs[camera]])
        for camera, layers in encoders.items()
    ]
    return np.concatenate([inputs["vector"], *features], axis=1)


def forward(layers: Layers, activation: str, x: np.ndarray) -> np.ndarray:
    activate = ACTIVATIONS[activation]
    product: Any = np.ndarray.dot if x.ndim == 2 else np.matmul  # the first starts in half the time
    for weight, bias in layers[:-1]:
        x = product(x, weight)
        x += bias
        activate(x)
    x = product(x, layers[-1][0])
    x += layers[-1][1]
    return x


def layer_shapes(spec: MlpSpec, inputs: spaces.Space, outputs: int) -> dict[str, tuple[int, ...]]:
    """The shape of each weight of one tower, by the layer's name. The output layer is last."""
    parts = _parts(inputs)
    cameras = [f"camera_{n}" for n in range(len(parts) - 1)]
    shapes = {f"{c}.{n}": shape for c in cameras for n, shape in enumerate(encoder_shapes(parts[c].shape))}
    widths = [spec.memory_size if spec.memory else _encoded_width(inputs), *spec.hidden, outputs]
    return shapes | {str(n): shape for n, shape in enumerate(itertools.pairwise(widths))}


def _parts(inputs: spaces.Space) -> Any:
    return inputs.spaces if isinstance(inputs, spaces.Dict) else {"vector": inputs}


def _encoded_width(inputs: spaces.Space) -> int:
    parts = _parts(inputs)
    return parts["vector"].shape[0] + FEATURES * (len(parts) - 1)


def require_critic_fits(spec: MlpSpec, weights: Mapping[str, np.ndarray], inputs: spaces.Space) -> None:
    made = {
        name.removesuffix(".weight"): weight.shape
        for name, weight in state_under("critic", weights).items()
        if name.endswith(".weight")
    }
    width = weights["critic.memory.weight_ih_l0"].shape[1] if spec.memory else made["0"][0]
    if made != layer_shapes(spec, inputs, 1) or width != _encoded_width(inputs):
        raise UsageError(
            f"the checkpoint's critic takes inputs of shape {(width,)}, "
            f"and this env gives it {describe(inputs)}"
        )


def initial_weights(
    spec: MlpSpec, inputs: spaces.Space, critic_inputs: spaces.Space, head: ActionHead, seed: int
) -> Weights:
    """Orthogonal weights, small in the actor's last layer so that the first policy is near uniform."""
    random = np.random.default_rng([seed, 0])
    weights = {"log_std": np.full(head.continuous, np.log(spec.initial_std), np.float32)}
    weights |= _initial_tower(spec, "actor", inputs, head.width, 0.01, random)
    return _centred_on_grey(weights | _initial_tower(spec, "critic", critic_inputs, 1, 1.0, random))


def initial_critic(spec: MlpSpec, inputs: spaces.Space) -> Weights:
    """For an actor that came without one. Its values start at 0, so that a rare reward stands out."""
    return _centred_on_grey(_initial_tower(spec, "critic", inputs, 1, 0.0, np.random.default_rng(0)))


def _initial_tower(
    spec: MlpSpec,
    tower: str,
    inputs: spaces.Space,
    outputs: int,
    last_gain: float,
    random: np.random.Generator,
) -> Weights:
    weights = {}
    for layer, shape in layer_shapes(spec, inputs, outputs).items():
        gain = last_gain if layer == str(len(spec.hidden)) else np.sqrt(2)
        weight = gain * _orthogonal((shape[0], math.prod(shape[1:])), random).reshape(shape)
        weights[f"{tower}.{layer}.weight"] = weight.astype(np.float32, order="C")
        weights[f"{tower}.{layer}.bias"] = np.zeros(shape[1 if len(shape) == 2 else 0], np.float32)
    if spec.memory:
        for name, shape in memory_shapes(spec.memory, _encoded_width(inputs), spec.memory_size).items():
            weight = _orthogonal((shape[0], shape[1]), random) if len(shape) == 2 else np.zeros(shape)
            weights[f"{tower}.memory.{name}"] = weight.astype(np.float32, order="C")
    return weights


def redrawn_as_torch_does(weights: Weights, seed: int) -> Weights:
    """Each layer uniform within 1 / sqrt(its inputs), which is torch's default and so rsl_rl's."""
    random, redrawn = np.random.default_rng([seed, 0]), dict(weights)
    for name in weights:
        if name != "log_std":
            layer = name.rpartition(".")[0]
            if layer.endswith(".memory"):  # whose bound follows from its own width
                bound = weights[f"{layer}.weight_hh_l0"].shape[1] ** -0.5
            else:
                bound = math.sqrt(weights[f"{layer}.bias"].size / weights[f"{layer}.weight"].size)
            redrawn[name] = random.uniform(-bound, bound, weights[name].shape).astype(np.float32)
    return _centred_on_grey(redrawn)


def _centred_on_grey(weights: Weights) -> Weights:
    """Give each encoder's first layer the bias at which a mid-grey picture gives zeros.

    Pixels are all positive. With no bias, a dark and a bright picture give the same features but for
    their scale, and PPO often unlearns what tells them apart.
    """
    for tower in ("actor", "critic"):
        for (weight, bias), *_ in encoders_of(weights, tower).values():
            bias[:] = -0.5 * weight.sum((1, 2, 3))
    return weights


def _orthogonal(shape: tuple[int, int], random: np.random.Generator) -> np.ndarray:
    q, r = np.linalg.qr(random.standard_normal((max(shape), min(shape))))
    q *= np.sign(np.diag(r))
    return q if q.shape == shape else q.T


class MlpPolicy(Policy):
    """The most likely action. A row's action is the same to the bit whatever else is in the batch."""

    def __init__(self, spec: MlpSpec, weights: Mapping[str, np.ndarray], head: ActionHead) -> None:
        self.layers, self.activation, self.head = layers_of(weights, "actor"), spec.activation, head
        self.encoders = encoders_of(weights, "actor")
        self.memory = Memory(spec.memory, weights) if spec.memory else None

    def act(self, observations: Tree, context: Context) -> Tree:
        observations = with_camera_features(observations, self.encoders, encode)
        # One product a row: BLAS rounds a matrix's rows differently at different batch sizes.
        rows = np.ascontiguousarray(observations)[:, None, :]  # and a row with gaps differently, too
        if self.memory:
            rows = self.memory.step(rows, context.starts)
        outputs = forward(self.layers, self.activation, rows)[:, 0]
        require_finite(outputs, "the network's output")
        return self.head.actions(outputs)
