"""The keys of `train` with `algorithm: imitation`."""

from __future__ import annotations

import math
from typing import Literal

from pydantic import Field

from rollwright.learn.data.spec import DataSpec
from rollwright.learn.spec import LearnerSpec

_WARM_UP_SHARE = 0.03  # of the updates


class ImitationSpec(LearnerSpec):
    """Train the policy to do what the datasets' episodes did."""

    algorithm: Literal["imitation"]
    """How the policy learns."""
    data: list[DataSpec] = Field(min_length=1, max_length=1000)
    """The datasets."""
    updates: int = Field(4000, ge=1)
    """Minibatches in all."""
    batch_size: int | None = Field(None, ge=1, le=65_536)
    """Rows in a minibatch. The default is 128, or 32 where the network sees pictures."""
    learning_rate: float = Field(2e-3, gt=0)
    """AdamW's largest step size. It falls to 0 along a cosine."""
    weight_decay: float = Field(0.1, ge=0)
    validation: float = Field(0.05, ge=0, lt=1)
    """The share of the episodes to hold out for the validation loss. Of ten or more, at least one is."""
    human_only: bool = False
    """Learn only from the ticks in which a hand acted."""
    input_noise: float = Field(0.0, ge=0)
    """The deviation of noise that is added to the network's inputs, other than pictures."""
    image_shift: int = Field(1, ge=0, le=64)
    """Shift each picture at random by up to this many pixels."""
    normalize_observations: bool = True
    """Scale a new network's input by the mean and deviation of the rows."""

    def rate_at(self, done: int) -> float:
        """The learning rate after so many updates."""
        warmth = min((done + 1) / (_WARM_UP_SHARE * self.updates), 1)
        return self.learning_rate * warmth * (1 + math.cos(math.pi * done / self.updates)) / 2

    @property
    def steps(self) -> int:
        """No env is stepped, so the trainer counts updates."""
        return self.updates
