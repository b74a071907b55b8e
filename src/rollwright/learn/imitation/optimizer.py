"""AdamW on a schedule, and the moving average of the weights that it makes. Importing this loads torch."""

from __future__ import annotations

import copy

import torch

from rollwright.connectors.connector import State, join_states, state_under
from rollwright.errors import UsageError
from rollwright.learn.imitation.losses import Loss
from rollwright.learn.imitation.spec import ImitationSpec
from rollwright.learn.torch_state import adam_state, copied, load_adam_state, tensors

_AVERAGED_SHARE = 0.02  # of the updates
_WIDE = 256  # a wider layer learns at a lower rate


class Optimizer:
    """`live` learns. `average` follows it, and is the policy."""

    def __init__(self, loss: Loss, spec: ImitationSpec) -> None:
        self.live, self.average, self._spec = loss.train(), copy.deepcopy(loss).eval(), spec
        self._parameters = [weight for weight in loss.parameters() if weight.requires_grad]
        self._averages = [weight for weight in self.average.parameters() if weight.requires_grad]
        if not self._parameters:
            raise UsageError("the network has no weights that can be trained")
        alike: dict[tuple[float, float], list[torch.nn.Parameter]] = {}
        for weight in self._parameters:
            # Adam moves each weight equally far, so a layer on an encoder's thousands of features would leap.
            share = min(_WIDE / max(weight.shape), 1) if weight.ndim == 2 and weight.numel() else 1
            alike.setdefault((share, spec.weight_decay * (weight.ndim > 1)), []).append(weight)
        groups = [
            {"params": own, "share": share, "weight_decay": decay} for (share, decay), own in alike.items()
        ]
        self._adam = torch.optim.AdamW(groups, betas=(0.9, 0.99), fused=True)

    def descend(self, loss: torch.Tensor, done: int) -> None:
        """`done` counts the updates before this one."""
        self._adam.zero_grad()
        loss.backward()
        for group in self._adam.param_groups:
            group["lr"] = group["share"] * self._spec.rate_at(done)
        self._adam.step()
        with torch.no_grad():
            share = 1 / max(min(done / 10, _AVERAGED_SHARE * self._spec.updates), 1)
            torch._foreach_lerp_(self._averages, self._parameters, share)  # type: ignore[arg-type]
            for ours, theirs in zip(self.average.buffers(), self.live.buffers(), strict=True):
                ours.copy_(theirs)  # such as a batch norm's statistics

    def get_state(self) -> State:
        return join_states(live=copied(self.live), average=copied(self.average), adam=adam_state(self._adam))

    def set_state(self, state: State) -> None:
        self.live.load_state_dict(tensors(state_under("live", state)))
        self.average.load_state_dict(tensors(state_under("average", state)))
        load_adam_state(self._adam, state_under("adam", state))
