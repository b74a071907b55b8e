"""Flow networks as torch modules: the built-in one, or a user's. Importing this loads torch."""

from __future__ import annotations

import inspect
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import torch
from gymnasium import spaces
from torch import nn
from torch.nn import functional

from rollwright.data.arrays import to_host
from rollwright.data.context import Context
from rollwright.data.finite import require_finite
from rollwright.data.trees import Tree, map_tree
from rollwright.errors import UsageError, blamed_on
from rollwright.imports import call_target
from rollwright.policies.interface import Policy
from rollwright.policies.networks.encoder import stride_and_padding
from rollwright.policies.networks.flow.keypoints import KEYPOINTS, cell_positions, keypoint_shapes
from rollwright.policies.networks.flow.player import FREQUENCIES, NORM_EPSILON, flow_times
from rollwright.policies.networks.head import ActionHead
from rollwright.policies.networks.own_network import TRIAL_ROWS, module_class, on_zeros, read_weights
from rollwright.policies.networks.torch_network import as_tensors, usable_device
from rollwright.policies.noise import EpisodeNoise
from rollwright.policies.spec import FlowSpec


class Flow(nn.Module):
    """Any flow network, with its actions' statistics. An `x` is (B, size): a flat chunk, normalised."""

    action_mean: torch.Tensor
    action_scale: torch.Tensor

    def __init__(self, actor: nn.Module, size: int, steps: int) -> None:
        super().__init__()
        self.actor: Any = actor
        self.size, self.steps = size, steps
        self.register_buffer("action_mean", torch.zeros(size))
        self.register_buffer("action_scale", torch.ones(size))

    def features(self, inputs: Tree) -> Tree:
        """What `velocity` takes, computed once for an observation."""
        if not isinstance(self.actor, ResidualMlp):
            inputs = map_tree(torch.clone, inputs)  # a user's module may change them in place
        return self.actor.features(inputs) if hasattr(self.actor, "features") else inputs

    def velocity(self, features: Tree, x: torch.Tensor, t: torch.Tensor) -> torch.Tensor:
        """(B, size), at the times `t` of shape (B,). It points from the action to the noise."""
        return self.actor.velocity(features, x, t)

    def outputs(self, x: torch.Tensor) -> torch.Tensor:
        """An `x` at t = 0 in the actions' own units, as `ActionHead.actions` takes it."""
        return x * self.action_scale + self.action_mean

    def forward(self, inputs: Tree, noise: torch.Tensor) -> torch.Tensor:
        """The outputs that the plain flow leads to."""
        features, x = self.features(inputs), noise
        for t in flow_times(self.steps):
            x = x - self.velocity(features, x, x.new_full((len(x),), t)) / self.steps
        return self.outputs(x)


class _Keypoints(nn.ModuleList):
    def __init__(self, camera: tuple[int, ...]) -> None:
        *hidden, last = keypoint_shapes(camera)
        layers = [nn.Conv2d(inputs, outputs, k, *stride_and_padding(k)) for outputs, inputs, k, _ in hidden]
        super().__init__([*layers, nn.Conv2d(last[1], last[0], 1)])
        for layer in self:
            nn.init.kaiming_normal_(layer.get_parameter("weight"))

    def forward(self, pictures: torch.Tensor) -> torch.Tensor:
        x = pictures.movedim(-1, -3).flatten(1, -3).float() / 64 - 2
        *hidden, last = self
        for layer in hidden:
            x = torch.relu(layer(x))
        positions = torch.from_numpy(cell_positions(*x.shape[2:])).to(x.device)
        return (last(x).flatten(2).softmax(-1) @ positions).flatten(1)


class ResidualMlp(nn.Module):
    """The built-in flow network, with the weight names that numpy plays."""

    def __init__(self, spec: FlowSpec, inputs: spaces.Space, size: int) -> None:
        super().__init__()
        parts: Any = inputs.spaces if isinstance(inputs, spaces.Dict) else {"vector": inputs}
        self._cameras = [f"camera_{n}" for n in range(len(parts) - 1)]
        for camera in self._cameras:
            self.add_module(camera, _Keypoints(parts[camera].shape))
        self.observation = nn.Linear(
            parts["vector"].shape[0] + 2 * KEYPOINTS * len(self._cameras), spec.width
        )
        self.action, self.time = nn.Linear(size, spec.width), nn.Linear(2 * len(FREQUENCIES), spec.width)
        self.hidden = nn.ModuleList(nn.Linear(spec.width, spec.width) for _ in range(2 * spec.blocks))
        self.output = nn.Linear(spec.width, size)
        self.register_buffer("_frequencies", torch.from_numpy(FREQUENCIES), persistent=False)

    def features(self, inputs: Tree) -> torch.Tensor:
        if self._cameras:
            found = [self.get_submodule(camera)(inputs[camera]) for camera in self._cameras]
            inputs = torch.cat([inputs["vector"], *found], 1)
        return self.observation(inputs)

    def velocity(self, features: torch.Tensor, x: torch.Tensor, t: torch.Tensor) -> torch.Tensor:
        angles = t[:, None] * self.get_buffer("_frequencies")
        hidden = features + self.time(torch.cat([angles.sin(), angles.cos()], 1)) + self.action(x)
        layers = list(self.hidden)
        for first, second in zip(layers[::2], layers[1::2], strict=True):
            hidden = hidden + second(functional.silu(first(_normalized(hidden))))
        return self.output(_normalized(hidden))


def _normalized(x: torch.Tensor) -> torch.Tensor:
    return functional.layer_norm(x, x.shape[-1:], eps=NORM_EPSILON)


def make_flow(
    spec: FlowSpec, inputs: spaces.Space, size: int, weights: Mapping[str, Any] | None = None, seed: int = 0
) -> Flow:
    """On the CPU and in eval mode. Of a checkpoint's `weights` it takes the actor's and the statistics."""
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(seed)
        actor = (
            _own_actor(spec.target, spec, inputs, size) if spec.target else ResidualMlp(spec, inputs, size)
        )
        flow = Flow(actor, size, spec.flow_steps).to("cpu").float().eval()
        if spec.target:
            _try_out(flow, spec.target, inputs)  # also gives lazy layers their weights
    if weights is not None:
        own = {name: value for name, value in weights.items() if name.startswith(("actor.", "action_"))}
        _load(flow, own, spec)
    return flow


def initial_flow_weights(
    spec: FlowSpec, inputs: spaces.Space, head: ActionHead, seed: int, source_dir: Path
) -> dict[str, np.ndarray]:
    """A user's `weights` act in the actions' own units. Until there are rows, others span the bounds."""
    if head.sizes:
        raise UsageError("a flow policy needs continuous actions, and these have choices; use `type: mlp`")
    flow = make_flow(spec, inputs, head.width, seed=seed)
    if spec.weights:
        with blamed_on("policy", "weights"):
            _load(flow.actor, read_weights(source_dir / Path(spec.weights).expanduser()), spec)
    else:
        boxes = head.layout.spaces
        low, high = np.hstack([[box.low.ravel(), box.high.ravel()] for box in boxes]).astype(float)
        bounded = (low < high) & (high - low < 1e30)
        low, high = np.where(bounded, low, -1), np.where(bounded, high, 1)
        flow.action_mean.copy_(torch.tensor((high + low) / 2))
        flow.action_scale.copy_(torch.tensor((high - low) / 2))
    return {name: np.array(to_host(value)) for name, value in flow.state_dict().items()}


def _load(module: nn.Module, weights: Mapping[str, Any], spec: FlowSpec) -> None:
    try:
        module.load_state_dict({name: torch.as_tensor(value) for name, value in weights.items()})
    except RuntimeError as misfit:
        raise UsageError(f"the weights don't fit {spec.target or 'the flow'!r}: {misfit!s:.1000}") from None


def _own_actor(target: str, spec: FlowSpec, inputs: spaces.Space, size: int) -> nn.Module:
    kind = module_class(target)
    if not hasattr(kind, "velocity"):
        raise UsageError(f"as a flow network, {target!r} needs the method velocity(features, x, t)")
    offered = {"observation_space": inputs, "outputs": size}
    wanted = {name: value for name, value in offered.items() if name in inspect.signature(kind).parameters}
    return call_target(kind, target, {**spec.kwargs, **wanted})


def _try_out(flow: Flow, target: str, inputs: spaces.Space) -> None:
    x, t = torch.zeros(TRIAL_ROWS, flow.size), torch.ones(TRIAL_ROWS)
    besides = f", and an x of {tuple(x.shape)}"
    result = on_zeros(
        lambda rows: flow.velocity(flow.features(rows), x, t), target, inputs, "the env", besides
    )
    if not isinstance(result, torch.Tensor) or result.shape != x.shape:
        given = tuple(result.shape) if isinstance(result, torch.Tensor) else f"a {type(result).__name__}"
        raise UsageError(f"{target!r} must give a velocity shaped like x, {tuple(x.shape)}, and gave {given}")


class TorchFlowPolicy(Policy):
    """A flow that computes on `device`, for a loop on the host."""

    def __init__(self, flow: Flow, head: ActionHead, device: str) -> None:
        self._device = usable_device(device)
        self._flow, self._head, self._noise = flow.to(self._device), head, EpisodeNoise(flow.size)

    def act(self, observations: Tree, context: Context) -> Tree:
        with torch.no_grad():
            outputs = to_host(
                self._flow(*as_tensors((observations, self._noise.draw(context)), self._device))
            )
        require_finite(outputs, "the network's output")
        return self._head.actions(outputs)
