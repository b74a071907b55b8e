"""`policy: {type: sb3}`: the keys of a policy that is a Stable-Baselines3 model."""

from __future__ import annotations

from typing import Annotated, Literal

from pydantic import Field

from rollwright.config.schema import Schema


class Sb3Spec(Schema):
    """A Stable-Baselines3 model, for evaluation. Its files are pickles, which run code when they load."""

    type: Literal["sb3"]
    path: str = Field(min_length=1)
    """The .zip file that `model.save` wrote, from the experiment file's folder."""
    vec_normalize: Annotated[str, Field(min_length=1)] | Literal[False] | None = None
    """The file that `VecNormalize.save` wrote; false states that observations were not normalised."""
    frame_stack: int = Field(default=1, ge=1, le=1024)
    """The `n_stack` of the `VecFrameStack` that the model was trained with."""
