"""SAC's update: the critics' losses and the actor's, with their slopes."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np

from rollwright.connectors.connector import State, join_states, state_under
from rollwright.data.trees import Tree, map_tree
from rollwright.learn.sac.actors import Actor
from rollwright.learn.sac.critics import BINS, Critics, projected
from rollwright.learn.sac.features import CriticFeatures
from rollwright.learn.sac.noise import Noise

TARGET_RATE = 0.02
AVERAGE_RATE, SEARCHING_RATE = 0.01, 0.1  # with nothing to imitate, the weights' jitter helps to explore
_SHARES = np.linspace(0, 1, BINS, dtype=np.float32)  # of the way from the least value to the greatest
_LEAST_SHARE = 0.02
_USUAL_VARIANCE, _LEAST_VARIANCE = 0.25, 0.005  # of the examples


@dataclass(frozen=True)
class SacUpdate:
    actor: Actor
    noise: Noise
    critics: Critics
    features: CriticFeatures

    def get_state(self) -> State:
        return join_states(**{name: part.get_state() for name, part in self._parts().items()})

    def set_state(self, state: State) -> None:
        for name, part in self._parts().items():
            part.set_state(state_under(name, state))

    def improve_critics(
        self, batch: Tree, values: np.ndarray, random: np.random.Generator
    ) -> dict[str, float]:
        """Towards the rewards and what the lower critic expects after them, or what a success really gave."""
        following, known = batch["next"], batch["known"]
        noisy = self.actor(following["inputs"]) + self.noise.draw(len(known), random)
        action = np.clip(noisy, following["low"], following["high"])
        both = self.critics.expected(self.features(following["inputs"], averaged=True), action)
        expected = both[(both @ values).argmin(0), np.arange(len(known))]
        floored = batch["floor"] > batch["reward"] + batch["discount"] * (expected @ values)
        reward, discount = np.where(floored, batch["floor"], batch["reward"]), batch["discount"] * ~floored
        target = projected(reward[:, None] + discount[:, None] * values, expected, values)

        probabilities = self.critics(self.features(batch["now"]["inputs"]), batch["action"])
        weights = known / np.float32(max(known.sum(), 1))
        value, encoder = probabilities[0] @ values, self.features.encoder
        slopes = self.critics.backward((probabilities - target) * weights[:, None], to_features=bool(encoder))
        self.critics.parameters.descend(TARGET_RATE)
        if encoder and slopes is not None:
            encoder.descend(slopes, TARGET_RATE)
        return {"Losses/Value": (value - target @ values) ** 2 @ weights, "Policy/Value": value.mean()}

    def improve_actor(
        self,
        states: Tree | None,
        examples: Tree | None,
        weight: float,
        done: int,
        random: np.random.Generator,
        caution: float = 0.0,
    ) -> dict[str, float]:
        """Towards `examples`, and by `weight` what the critics prefer in `states`, after `done` updates.

        `caution` draws actions to the middle of their range, with so many times the critics' own strength.
        """
        parts = [part["inputs"] for part in (examples and examples["now"], states) if part]
        outputs = self.actor(map_tree(lambda *leaves: np.concatenate(leaves), *parts))
        stats, slopes, count = {}, np.empty_like(outputs), len(examples["action"]) if examples else 0
        if examples:
            stats["Losses/Imitation"], slopes[:count] = imitation_loss(outputs[:count], examples)
        if states:
            drawn = self.noise.draw(len(outputs) - count, random)
            stats["Losses/Policy"], slopes[count:] = self.policy_loss(
                outputs[count:] + drawn, states, bool(examples)
            )
            self.noise.descend(drawn, slopes[count:])
            if examples:
                slopes[count:] *= weight
            elif caution:
                slopes += caution * np.sqrt(np.square(slopes).mean()) * outputs
        self.actor.descend(slopes, max(AVERAGE_RATE if examples else SEARCHING_RATE, 10 / (10 + done)))
        return stats

    def policy_loss(self, noisy: np.ndarray, states: Tree, relative: bool) -> tuple[float, np.ndarray]:
        """Minus the value, or its logarithm: then a state far from a sparse reward counts like a near one.

        A clip does the work of the paper's tanh, and leaves the actor a network that plays like any other.
        The slope can bring an action back inside, and never pushes it further out.
        """
        action = np.clip(noisy, states["low"], states["high"])
        probabilities = self.critics(self.features(states["inputs"], averaged=True), action)
        share = (probabilities @ _SHARES)[..., None]
        losses, divisor = (-np.log(share + _LEAST_SHARE), share + _LEAST_SHARE) if relative else (-share, 1)
        probabilities *= (share - _SHARES) / (divisor * share.size)
        slopes = self.critics.action_slopes(probabilities)
        return float(losses.mean()), slopes * (slopes * (noisy - action) >= 0)

    def _parts(self) -> dict[str, Any]:
        parts = {"actor": self.actor, "noise": self.noise, "critics": self.critics.parameters}
        return parts | ({"encoder": self.features.encoder} if self.features.encoder else {})


def imitation_loss(outputs: np.ndarray, examples: Tree) -> tuple[float, np.ndarray]:
    """The weighted squared error and its slopes, scaled so that small moves count as large ones do."""
    low, high = examples["now"]["low"], examples["now"]["high"]
    wanted = np.clip(examples["action"], low, high)
    error = outputs - wanted
    # An output beyond the bound at which the example lies is clipped to it, and so is right.
    error *= np.where(error > 0, wanted < high, wanted > low)
    total = max(examples["weight"].sum(), 1)
    variance = max(((wanted - wanted.mean(0)) ** 2 * examples["weight"]).sum() / total, _LEAST_VARIANCE)
    weighted = error * (examples["weight"] * (_USUAL_VARIANCE / (variance * total)))
    return float((error * weighted).sum()), 2 * weighted
