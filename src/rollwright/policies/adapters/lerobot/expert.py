"""SmolVLA's action expert as a flow that PPO can train, and playing it. Importing this loads torch."""

from __future__ import annotations

import copy
import importlib
from types import SimpleNamespace
from typing import Any

import numpy as np
import torch
from gymnasium import spaces
from torch import nn

from rollwright.connectors.connector import State, state_under
from rollwright.data.context import Context
from rollwright.data.finite import require_finite
from rollwright.data.layout import Layout
from rollwright.data.trees import Tree
from rollwright.policies.adapters.host import HostPolicy, join_leaves
from rollwright.policies.adapters.lerobot.features import action_column
from rollwright.policies.adapters.lerobot.model import Model
from rollwright.policies.noise import EpisodeStreams


class Expert(nn.Module):
    """A `VelocityField` on the `Backbone`'s output. Its state dict has LeRobot's names, under `actor`.

    Without `weights` it starts from the folder's.
    """

    def __init__(self, model: Model, actions: spaces.Space, chunk: int | None, weights: State) -> None:
        super().__init__()
        config, column = model.config, action_column(model.folder, actions, chunk)
        self.actor = _without_backbone(model.policy.model).requires_grad_(True)
        if stored := state_under("actor", weights):
            self.actor.load_state_dict({name: torch.tensor(array) for name, array in stored.items()})
        self.steps: int = config.num_steps
        self.shape: tuple[int, int] = config.chunk_size, config.max_action_dim
        self._played, self._postprocess = (chunk or 1, column.size), model.postprocess
        rows = np.full(self.shape, -1)
        rows[: chunk or 1, : column.size] = np.arange(chunk or 1)[:, None]
        self.rows = rows.ravel()
        """For each entry of x, the row in which it is played, or -1."""
        places = column.from_column(np.arange(np.prod(self._played)).reshape(self._played))
        self._order = join_leaves([leaf[None] for leaf in column.layout.flatten(places)])[0].astype(int)

    def features(self, inputs: Tree) -> Tree:
        return {name: inputs[name] for name in ("keys", "values", "mask")}

    def velocity(self, features: Tree, x: torch.Tensor, t: torch.Tensor) -> torch.Tensor:
        cache = importlib.import_module("transformers").DynamicCache()  # anew, since the step writes to it
        for layer in range(features["keys"].shape[1]):
            cache.update(features["keys"][:, layer], features["values"][:, layer], layer)
        return self.actor.denoise_step(features["mask"] > 0, cache, x.unflatten(1, self.shape), t).flatten(1)

    def outputs(self, x: torch.Tensor) -> torch.Tensor:
        """(B, played entries), unnormalised, and leaf by leaf where the action is nested."""
        rows, width = self._played
        actions = self._postprocess(x.unflatten(1, self.shape)[:, :rows, :width])
        return actions.flatten(1)[:, self._order].to(x.device)


class ExpertPolicy(HostPolicy):
    """Follows the plain flow from the noise that the same policy gets as a folder, and clips as PPO did."""

    def __init__(self, expert: Expert, actions: spaces.Space) -> None:
        self._expert, self._actions = expert, Layout(actions, "action")
        self._device, self._streams = next(expert.parameters()).device, EpisodeStreams()

    def act_on_host(self, observations: Tree, starts: np.ndarray, live: np.ndarray, context: Context) -> Tree:
        actions = self._actions.flatten(self._actions.zeros(len(live)))
        for slot in np.flatnonzero(live).tolist():
            if starts[slot]:
                self._streams.start(slot, context.seeds[slot])
            outputs = self._outputs(observations, slot)
            require_finite(outputs, "the network's output")
            for leaf, space in zip(actions, self._actions.spaces, strict=True):
                own, outputs = np.split(outputs, [space.low.size])
                leaf[slot] = own.reshape(space.shape).clip(space.low, space.high)
        return self._actions.unflatten(actions)

    @torch.no_grad()
    def _outputs(self, observations: Tree, slot: int) -> np.ndarray:
        expert, device = self._expert, self._device
        inputs = {name: torch.tensor(leaf[slot][None], device=device) for name, leaf in observations.items()}
        generator = torch.Generator().manual_seed(self._streams.next_seed(slot))
        x = torch.randn(1, *expert.shape, generator=generator).flatten(1).to(device)
        for step in range(expert.steps):
            x = x - expert.velocity(inputs, x, x.new_full([1], 1 - step / expert.steps)) / expert.steps
        return expert.outputs(x)[0].cpu().numpy()


def _without_backbone(model: Any) -> Any:
    """A copy of LeRobot's module that can only denoise, for which it asks the backbone just for its sizes."""
    joint = model.vlm_with_expert  # in evaluation mode already
    hollow: Any = nn.Module()
    hollow.config = joint.vlm.config
    hollow.model = SimpleNamespace(text_model=SimpleNamespace(layers=[None] * joint.num_vlm_layers))
    replaced = {id(joint.vlm): hollow, id(joint.processor): None, id(model.state_proj): None}
    return copy.deepcopy(model, replaced)
