"""`policy: {type: lerobot}`: the keys of a policy that LeRobot trained."""

from __future__ import annotations

from typing import Literal

from pydantic import Field

from rollwright.config.schema import Schema


class LeRobotSpec(Schema):
    """LeRobot's ACT, Diffusion or SmolVLA, with its own processors. PPO can fine-tune a SmolVLA."""

    type: Literal["lerobot"]
    path: str = Field(min_length=1)
    """A `pretrained_model` folder."""
    columns: dict[str, str] = Field(default_factory=dict)
    """An observation leaf to the column that the policy learned it from, where a recording's name differs."""
    control_hz: float | None = Field(None, gt=0)
    """The rate of the data that it learned from. By default that dataset is asked, if it is still there."""
    replan_steps: int | None = Field(None, ge=1)
    """Without `env.chunk`: the rows of a chunk to play before the next. By default its `n_action_steps`."""
    device: str | None = Field(None, min_length=1)
    """The torch device. The default is a GPU if there is one."""
