"""The `video` and `record` keys of a run."""

from __future__ import annotations

from typing import Any, Literal

from pydantic import Field, field_validator

from rollwright.config.schema import Schema


class VideoSpec(Schema):
    """H.264 videos of episodes."""

    episodes: int | Literal["failed", "all"] = 3
    """Of the evaluation: how many, from the first; `failed` for each that is no success; or `all`."""
    training_every: int | None = Field(None, ge=1)
    """Also record every Nth episode of the training."""
    camera: str | list[str] | None = None
    """The observation's leaf to record, or a list to show side by side. Default: the env's `render()`."""
    fps: float | None = Field(None, ge=0.1, le=1000)
    """Env ticks in a second of video. Default: the env's own rate, or 30."""
    frame_interval: int | None = Field(None, ge=1)
    """With `env.chunk` and a `camera`, record every Nth tick of a chunk. Default: only its last."""

    @field_validator("episodes", mode="before")
    @classmethod
    def _count_or_word(cls, value: Any) -> Any:
        if value not in ("failed", "all") and not (type(value) is int and value > 0):
            raise ValueError("expected a positive whole number, 'failed' or 'all'")
        return value

    @field_validator("camera")
    @classmethod
    def _not_empty(cls, value: Any) -> Any:
        if value == []:
            raise ValueError("expected at least one camera; leave the key out to record render()")
        return value

    @property
    def cameras(self) -> list[str]:
        return [self.camera] if isinstance(self.camera, str) else self.camera or []


class RecordSpec(Schema):
    """A LeRobot dataset of episodes, with a row for each tick."""

    episodes: int | Literal["all", "successful", "failed"] = "all"
    """`all`, those whose task was `successful`, those that `failed`, or how many from the first."""
    training: bool = False
    """Record the training's episodes too. A count of `episodes` then holds for each of the two."""

    @field_validator("episodes", mode="before")
    @classmethod
    def _count_or_word(cls, value: Any) -> Any:
        if value not in ("all", "successful", "failed") and not (type(value) is int and value > 0):
            raise ValueError("expected 'all', 'successful', 'failed' or a positive whole number")
        return value
