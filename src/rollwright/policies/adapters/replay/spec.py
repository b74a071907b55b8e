"""`policy: {type: replay}`: the keys of a policy that plays a recorded episode."""

from __future__ import annotations

from typing import Literal

from pydantic import Field

from rollwright.config.schema import Schema


class ReplaySpec(Schema):
    """Plays a recorded episode's actions, and measures how far the state drifts from the recording."""

    type: Literal["replay"]
    path: str = Field(min_length=1)
    """A LeRobot dataset's folder, from the experiment file's folder."""
    episode: int = Field(0, ge=0)
    """Its index in the dataset."""
