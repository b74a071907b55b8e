"""The `reward:` and `planner:` keys of an experiment file."""

from __future__ import annotations

from typing import Literal, Self
from urllib.parse import urlsplit

from pydantic import Field, field_validator, model_validator

from rollwright.config.schema import Schema

DEFAULT_MODEL = "Qwen/Qwen3-VL-8B-Instruct"
MAX_FRAMES = 1000
LONGEST_CLIP = 100_000
MAX_TIMEOUT_S = 86_400


class ModelSpec(Schema):
    """What the reward and the planner both need: a camera and a model."""

    camera: str | None = None
    """The camera's path in the observation, such as `images/wrist`. Needed when there are several."""
    model: str | None = Field(default=None, min_length=1)
    """A model hub name or a folder, run with transformers. With `url`, the name that the server knows."""
    url: str | None = None
    """An OpenAI-style server such as vLLM: `http://HOST:8000/v1`."""
    device: str | None = None
    """The torch device of a local model. Default: `cuda` if there is one, else `cpu`."""
    timeout_s: float = Field(default=120.0, gt=0, le=MAX_TIMEOUT_S)
    """A reply that takes longer is dropped."""
    max_failures: int = Field(default=5, ge=1)
    """This many failed requests in a row end the run."""
    prompt: str | None = Field(default=None, max_length=10_000)
    """Replaces the text that follows the frames. `{task}` stands for the instruction."""

    @field_validator("url")
    @classmethod
    def _is_http(cls, url: str | None) -> str | None:
        if url is not None:
            parts = urlsplit(url)
            if parts.scheme not in ("http", "https") or not parts.hostname or parts.port == 0:
                raise ValueError("expected an address such as http://HOST:8000/v1")
            if parts.username is not None or parts.query or parts.fragment:
                raise ValueError("expected no user, password or query; a key goes in ROLLWRIGHT_VLM_KEY")
        return url

    @field_validator("prompt")
    @classmethod
    def _holds_task(cls, prompt: str | None) -> str | None:
        if prompt is not None and "{task}" not in prompt:
            raise ValueError("expected a text with {task} in it")
        return prompt

    def _check_source(self, key: str, function: str | None) -> None:
        """Refuse keys that the chosen back end would ignore."""
        unused = [name for name in ("model", "url", "device", "prompt") if getattr(self, name) is not None]
        if function is not None and unused:
            raise ValueError(f"`{key}` takes the place of a model, so it can't go with `{unused[0]}`")
        if self.url is not None and self.device is not None:
            raise ValueError("`device` is for a local model, so it can't go with `url`")


class RewardSpec(ModelSpec):
    """Replaces the env's reward by the change in a progress score. The default model is Qwen3-VL-8B."""

    type: Literal["progress"] = "progress"
    """The kind of reward."""
    scorer: str | None = None
    """Your own `module:function`, called as `score(frames, instruction) -> float`, in place of a model."""
    frame_interval: int = Field(default=5, ge=1)
    """Ticks between the frames that are kept. A chunk's last frame is always kept."""
    max_frames: int = Field(default=MAX_FRAMES, ge=2, le=LONGEST_CLIP)
    """When the clip has this many frames, or all that the model's context holds, every other one goes."""
    overlap: bool = False
    """Score beside the next chunk's motion, instead of before it."""
    queue: int = Field(default=8, ge=1, le=10_000)
    """With `overlap`, how many chunks of each env may wait for their score before the env waits too."""
    save: bool = False
    """Keep the frames, clips, prompts and scores of each episode in the run's `vlm/` folder."""

    @model_validator(mode="after")
    def _has_one_source(self) -> Self:
        self._check_source("scorer", self.scorer)
        return self


class PlannerSpec(ModelSpec):
    """Breaks `task` into steps. By default it uses the reward's camera and model."""

    target: str | None = None
    """Your own `module:function`, called as `plan(frame, goal) -> str`, in place of a model."""
    interval: int | None = Field(default=10, ge=1)
    """Plan again after this many chunks. null: only on a plateau or past the score."""
    min_chunks: int = Field(default=2, ge=1)
    """Chunks that must pass between two plans."""
    plateau_chunks: int = Field(default=3, ge=1, le=1000)
    """A plateau is this many small changes of the score in a row."""
    plateau_threshold: float | None = Field(default=None, ge=0)
    """A change below this is small. Default: a tenth of the mean size of those seen. 0 turns it off."""
    score_threshold: float | None = None
    """Plan again above this score. Default: once a step gains nine tenths of the best earlier step's gain."""
    overlap: bool | None = None
    """Plan beside the motion, except before an episode's first chunk. Default: as the reward."""
    new_tasks: bool = False
    """Whether a reply that starts `NEW TASK:` may replace the goal."""
    max_length: int = Field(default=200, ge=1, le=2000)
    """A reply of more characters keeps the current step."""

    @model_validator(mode="after")
    def _is_consistent(self) -> Self:
        self._check_source("target", self.target)
        if self.interval is not None and self.interval < self.min_chunks:
            raise ValueError(f"`interval` ({self.interval}) is below `min_chunks` ({self.min_chunks})")
        return self
