"""SAC's update: the critics, the actor and the temperature. Importing this loads torch."""

from __future__ import annotations

import copy
import math
from collections.abc import Sequence

import torch
from torch import nn
from torch.nn import functional

from rollwright.data.trees import Tree
from rollwright.learn.sac.networks import Actor, Critics
from rollwright.learn.sac.spec import SacSpec

TARGET_RATE = 0.02
AVERAGE_RATE = 0.01
TARGET_STD = 0.15  # the entropy that the temperature aims for is that of this noise
FIRST_TEMPERATURE = 1e-3
WEIGHT_DECAY = 0.1
INPUT_SPARSITY = 1e-3
HEADROOM = 1.1  # of the values that the critics can give, over the returns that were seen


class SacUpdate(nn.Module):
    """`actor` learns. `average` follows it, and is the policy.

    A critic gives a logit, whose sigmoid places the value between the least and the greatest return seen. So
    no value can run away, and a small one, far from a sparse reward, is as exact as a large one.
    """

    most_log_std: torch.Tensor

    def __init__(self, actor: Actor, critics: Critics, spec: SacSpec) -> None:
        super().__init__()
        self.actor, self.average = actor, copy.deepcopy(actor).eval().requires_grad_(False)
        self.critics, self.targets = critics, copy.deepcopy(critics).requires_grad_(False)
        self.log_temperature = nn.Parameter(torch.tensor(math.log(FIRST_TEMPERATURE)))
        self.register_buffer("most_log_std", actor.log_std.detach().clone())
        self._spec = spec
        self._actor_weights = [*(w for w in actor.parameters() if w.requires_grad), self.log_temperature]
        self._critic_weights = list(critics.parameters())
        self._followers = {
            "actor": (list(self.average.parameters()), list(actor.parameters())),
            "critics": (list(self.targets.parameters()), self._critic_weights),
        }
        self.optimizers = {
            "actor": _adam(self._actor_weights, spec.learning_rate),
            "critics": _adam(self._critic_weights, spec.learning_rate),
        }

    def improve_critics(self, batch: Tree, returns: tuple[float, float]) -> dict[str, torch.Tensor]:
        least, span = HEADROOM * returns[0], HEADROOM * (returns[1] - returns[0]) or 1.0
        with torch.no_grad():
            following = batch["next"]
            action = self._sample(self.actor(following["inputs"]), following)
            logits = self.targets(self.targets.features(following["inputs"]), action)
            value = least + span * logits.sigmoid().mean(0)
            target = torch.maximum(batch["reward"] + batch["discount"] * value, batch["floor"])
            share = ((target - least) / span).clamp(0, 1)
        logits = self.critics(self.critics.features(batch["now"]["inputs"]), batch["action"])
        loss = functional.binary_cross_entropy_with_logits(
            logits, share.expand(2, -1), batch["known"].float()
        )
        self._descend("critics", loss, self._critic_weights, TARGET_RATE)
        values, known = least + span * logits[0].detach().sigmoid(), batch["known"]
        error = ((values - target).square() * known).sum() / known.sum().clamp(min=1)
        return {"Losses/Value": error, "Policy/Value": values.mean()}

    def improve_actor(self, states: Tree | None, examples: Tree | None, done: int) -> dict[str, torch.Tensor]:
        """Towards what the critics prefer in `states`, and towards `examples`, after `done` updates."""
        stats, loss = {}, self.log_temperature.new_zeros(())
        if examples is not None:
            stats["Losses/Imitation"] = imitation = self._imitation(examples)
            loss = loss + imitation
            if (first := self.actor.input_weights()) is not None:  # a few episodes fit many needless inputs
                loss = loss + INPUT_SPARSITY * first.norm(dim=1).sum()
        if states is not None:
            with torch.no_grad():
                features = self.critics.features(states["inputs"])
            logits = self.critics(features, self._sample(self.actor(states["inputs"]), states))
            entropy = self.actor.log_std.mean()  # less a constant
            stats["Losses/Policy"] = policy = -functional.logsigmoid(logits).amin(0).mean()
            wanted = (entropy - self.most_log_std.clamp(max=math.log(TARGET_STD)).mean()).detach()
            weight = 1.0 if examples is None else self._spec.critic_weight
            loss = loss + weight * (policy - self.log_temperature.detach().exp() * entropy)
            loss = loss + self.log_temperature * wanted
        self._descend("actor", loss, self._actor_weights, max(AVERAGE_RATE, 10 / (10 + done)))
        with torch.no_grad():
            self.actor.log_std.clamp_(max=self.most_log_std)
            self.log_temperature.clamp_(min=-20)
            for ours, theirs in zip(self.average.buffers(), self.actor.buffers(), strict=True):
                ours.copy_(theirs)  # such as a batch norm's statistics
        return {name: value.detach() for name, value in stats.items()}

    def _imitation(self, examples: Tree) -> torch.Tensor:
        states = examples["now"]
        wanted = examples["action"].clamp(states["low"], states["high"])
        error = self.actor(states["inputs"]) - wanted
        # An output beyond the bound at which the example lies is clipped to it, and so is right.
        beyond = torch.where(error > 0, wanted >= states["high"], wanted <= states["low"])
        return (error.square() * (examples["mask"] & ~beyond)).mean()

    def _sample(self, mean: torch.Tensor, states: Tree) -> torch.Tensor:
        noisy = mean + self.actor.log_std.exp() * torch.randn_like(mean)
        return _ClipInwards.apply(noisy, states["low"], states["high"])

    def _descend(self, name: str, loss: torch.Tensor, weights: Sequence[nn.Parameter], rate: float) -> None:
        self.optimizers[name].zero_grad()
        loss.backward(inputs=weights)
        self.optimizers[name].step()
        with torch.no_grad():
            torch._foreach_lerp_(*self._followers[name], rate)  # type: ignore[arg-type]


class _ClipInwards(torch.autograd.Function):
    """A clip whose gradient can bring a value back inside, and never pushes it further out.

    It does the work of the tanh in the paper, and leaves the actor a network that plays like any other.
    """

    @staticmethod
    def forward(
        context: torch.autograd.function.FunctionCtx, x: torch.Tensor, *bounds: torch.Tensor
    ) -> torch.Tensor:
        clipped = x.clamp(*bounds)
        context.save_for_backward(x - clipped)
        return clipped

    @staticmethod
    def backward(context: Tree, gradient: torch.Tensor) -> tuple[torch.Tensor, None, None]:
        return gradient * (gradient * context.saved_tensors[0] >= 0), None, None


def _adam(weights: Sequence[nn.Parameter], learning_rate: float) -> torch.optim.Optimizer:
    groups = [
        {"params": [w for w in weights if (w.ndim > 1) == decays], "weight_decay": WEIGHT_DECAY * decays}
        for decays in (True, False)
    ]
    return torch.optim.AdamW(groups, learning_rate, fused=True)
