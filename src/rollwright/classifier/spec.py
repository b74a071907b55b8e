"""The keys of `reward: {type: classifier}`."""

from __future__ import annotations

from typing import Annotated, Any, Literal, TypeAlias

from pydantic import BeforeValidator, Field

from rollwright.config.schema import Schema
from rollwright.vlm.spec import RewardSpec


class ClassifierSpec(Schema):
    """Replaces the env's reward by 1 when a success classifier sees the task done, which ends the episode."""

    type: Literal["classifier"]
    path: str = Field(min_length=1)
    """The file that `rollwright classifier` wrote, from the experiment file's folder."""
    camera: str | None = None
    """The camera's path in the observation. The default is the one that it learned from."""
    hold_s: float = Field(1.0, ge=0, le=60)
    """How long it must go on seeing success before it ends the episode. Keep it at least `--margin-s`."""


def _progress_by_default(keys: Any) -> Any:
    if isinstance(keys, dict) and "path" in keys and "type" not in keys:
        raise ValueError("the default reward, progress, has no key 'path'; add `type: classifier`")
    return {"type": "progress", **keys} if isinstance(keys, dict) else keys


AnyRewardSpec: TypeAlias = Annotated[
    RewardSpec | ClassifierSpec, Field(discriminator="type"), BeforeValidator(_progress_by_default)
]
"""The `reward` key of a run."""
