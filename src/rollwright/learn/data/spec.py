"""An entry of `train.data`."""

from __future__ import annotations

from typing import Annotated, Literal, Self

from pydantic import Field, model_validator

from rollwright.config.schema import Schema


class DataSpec(Schema):
    """A LeRobot dataset to learn from. Give one of `run` and `path`."""

    run: str | None = None
    """Another run of this file, whose recording to use."""
    path: str | None = Field(None, min_length=1)
    """A dataset's folder, or that of the run that recorded it."""
    episodes: (
        Literal["all", "successful", "failed"]
        | Annotated[int, Field(ge=1)]
        | Annotated[list[Annotated[int, Field(ge=0)]], Field(min_length=1)]
    ) = "all"
    """Which to take. A number takes the first so many, and a list those with these indices."""
    columns: dict[str, str] = Field(default_factory=dict)
    """The column of a leaf, by its path, where it is not the usual one. Also `observation` and `action`."""

    @model_validator(mode="after")
    def _one_source(self) -> Self:
        if (self.path is None) == (self.run is None):
            raise ValueError("expected exactly one of path and run")
        if isinstance(self.episodes, list) and len(set(self.episodes)) < len(self.episodes):
            raise ValueError("an episode is listed twice")
        return self
