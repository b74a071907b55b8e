"""The keys of `train.flow`."""

from __future__ import annotations

from typing import Literal

from pydantic import Field

from rollwright.config.schema import Schema


class FlowSamplingSpec(Schema):
    """How a flow policy explores under PPO. Evaluation always follows the plain flow."""

    sampler: Literal["flow_sde", "flow_cps"] = "flow_sde"
    """`flow_sde` adds noise at each step, and `flow_cps` swaps part of the noise that is left for new."""
    noise_level: float = Field(0.7, gt=0, le=1)
    """How much: the papers' η."""
    noisy_steps: Literal["all", "one"] = "all"
    """`one` makes only one step of each chunk noisy, so that learning takes one pass of a large network."""
