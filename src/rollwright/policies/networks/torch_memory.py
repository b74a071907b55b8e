"""The built-in network with memory, in torch: played step by step, and learning over sequences."""

from __future__ import annotations

from collections.abc import Mapping

import numpy as np
import torch
from torch import nn

from rollwright.connectors.connector import state_under
from rollwright.data.arrays import to_device, where_rows
from rollwright.data.context import Context
from rollwright.data.trees import Array, Tree
from rollwright.policies.interface import Sampler
from rollwright.policies.networks.head import ActionHead
from rollwright.policies.networks.memory import STATE_PARTS
from rollwright.policies.networks.torch_actor_critic import TorchActorCritic, TorchSampler, any_leaf
from rollwright.policies.networks.torch_network import BuiltIn, TorchPolicy, as_tensors


class RecurrentTower(BuiltIn):
    """The actor or the critic. Its cell lies between the encoders and the hidden layers."""

    def __init__(self, weights: Mapping[str, np.ndarray], tower: str, activation: str, kind: str) -> None:
        super().__init__(weights, tower, activation)
        own = {name: torch.tensor(weight) for name, weight in state_under(f"{tower}.memory", weights).items()}
        inputs, size = own["weight_ih_l0"].shape[1], own["weight_hh_l0"].shape[1]
        self.memory = (nn.LSTM if kind == "lstm" else nn.GRU)(inputs, size, batch_first=True)
        self.memory.load_state_dict(own)
        self.state_size = STATE_PARTS[kind] * size

    def forward(self, x: Tree) -> torch.Tensor:
        """The outputs for the B rows of `x["inputs"]`, each of which is one step on from its `x["state"]`.

        With `x["steps"]`, which lists the rows of S sequences as (S, L), `state` has each sequence's first.
        `x["places"]` (B,) then finds each row in that list. Padding comes last, so it reaches no real row.
        """
        if "steps" not in x:
            return self.outputs(self.step(x["inputs"], x["state"]))
        remembered, _ = self._run(self._encoded(x["inputs"])[x["steps"]], x["state"])
        return self.outputs(remembered.flatten(0, 1)[x["places"]])

    def step(self, inputs: Tree, state: torch.Tensor) -> torch.Tensor:
        """The next state."""
        return self._run(self._encoded(inputs)[:, None], state)[1]

    def outputs(self, state: torch.Tensor, with_features: bool = False) -> torch.Tensor:
        return self._outputs(state[:, : self.memory.hidden_size], with_features)

    def _run(self, sequences: torch.Tensor, state: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
        if isinstance(self.memory, nn.GRU):
            remembered, last = self.memory(sequences, state[None].contiguous())
            return remembered, last[0]
        remembered, last = self.memory(
            sequences, tuple(part[None].contiguous() for part in state.chunk(2, 1))
        )
        return remembered, torch.cat(last, 2)[0]


class Stepper:
    """A tower with each slot's state, which goes on from one call to the next."""

    def __init__(self, tower: RecurrentTower) -> None:
        self.tower = tower
        self._state: torch.Tensor | None = None

    @torch.no_grad()
    def step(self, inputs: Tree, starts: Array | None) -> tuple[torch.Tensor, torch.Tensor]:
        """The states before and after these inputs. The slots of `starts` forget first."""
        weight, before = next(self.tower.parameters()), self._state
        if before is None:
            before = weight.new_zeros(len(any_leaf(inputs)), self.tower.state_size)
        elif starts is not None:
            before = where_rows(starts, torch.zeros_like(before), before)
        self._state = self.tower.step(as_tensors(inputs, weight.device), before)
        return before, self._state


class RecurrentTorchPolicy(TorchPolicy):
    def __init__(self, actor: RecurrentTower, head: ActionHead, device: str) -> None:
        super().__init__(actor, head, device)
        self._stepper = Stepper(actor)

    def _forward(self, observations: Tree, context: Context) -> torch.Tensor:
        return self._stepper.tower.outputs(self._stepper.step(observations, context.starts)[1])


class RecurrentSampler(TorchSampler):
    """It also keeps, for each step, the actor's state before it and which slots began an episode."""

    def __init__(
        self,
        actor: Stepper,
        log_std: torch.Tensor,
        heads: tuple[ActionHead, ActionHead],
        steps: int,
        seed: int,
        hold_steps: int | None,
    ) -> None:
        super().__init__(actor.tower, log_std, heads, steps, seed, hold_steps)
        self._stepper = actor
        self.states: list[torch.Tensor] = []
        self.starts: list[torch.Tensor] = []

    @torch.no_grad()
    def _forward(self, observations: Tree, context: Context) -> torch.Tensor:
        before, after = self._stepper.step(observations, context.starts)
        starts = before.new_zeros(len(before), dtype=torch.bool)
        self.starts.append(starts if context.starts is None else starts | to_device(context.starts, starts))
        self.states.append(before)
        return self._stepper.tower.outputs(after, with_features=self._held is not None)


class RecurrentActorCritic(TorchActorCritic):
    """`score` and `value` take what `RecurrentTower.forward` does."""

    _stepper: Stepper | None = None  # episodes go on from one rollout's sampler to the next

    def sampler(self, steps: int, random: np.random.Generator) -> Sampler:
        self._stepper = self._stepper or Stepper(self._acting)
        log_std, seed = self._begin_rollout(random)
        heads = self._head, self._env_head
        return RecurrentSampler(self._stepper, log_std, heads, steps, seed, self._hold_steps)
