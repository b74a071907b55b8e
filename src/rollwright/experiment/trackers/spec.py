"""The `trackers` key of an experiment file."""

from __future__ import annotations

import hashlib
import json
import re
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, BeforeValidator, Field, model_validator

from rollwright.config.schema import Schema

_OWN_KEYS = {
    "wandb": ("project", "entity", "offline"),
    "mlflow": ("project", "uri"),
    None: ("target", "kwargs"),
}


class TrackerSpec(Schema):
    """Where to send each run's config, curves, timers and verdict. Give `type` or `target`."""

    type: Literal["wandb", "mlflow"] | None = None
    project: str | None = Field(None, min_length=1)
    """W&B's project or MLflow's experiment. The default is the experiment's name."""
    entity: str | None = Field(None, min_length=1)
    """W&B's user or team."""
    offline: bool = False
    """Have W&B only write files, for `wandb sync`."""
    uri: str | None = Field(None, min_length=1)
    """MLflow's tracking URI. The default is MLflow's own."""
    target: str | None = None
    """`module:callable` that makes a stats writer of your own, once for each run and seed."""
    kwargs: dict[str, Any] = Field(default_factory=dict)
    hide: list[Annotated[str, Field(min_length=1)]] = Field(default_factory=list)
    """Keys of a run whose values are never sent, beside those that look like secrets."""
    timeout_s: float = Field(120, gt=0, le=86_400)
    """After the last run, give the tracker up once it has been silent for this long."""

    @model_validator(mode="after")
    def _one_kind(self) -> Self:
        if (self.type is None) == (self.target is None):
            raise ValueError("expected either `type: wandb`, `type: mlflow` or the `target` of a writer")
        for key in ("project", "entity", "offline", "uri", "kwargs"):
            if getattr(self, key) and key not in _OWN_KEYS[self.type]:
                raise ValueError(f"{self.label} takes no {key}")
        if self.target is not None and not re.fullmatch(r"[\w.]+:[\w.]+", self.target):
            raise ValueError("expected a target of the form 'module:name'")
        if self.uri and re.search(r"://[^/]*:[^/]*@", self.uri):
            raise ValueError(
                "this file is stored with the results, so put a uri with a password in MLFLOW_TRACKING_URI"
            )
        return self

    @property
    def label(self) -> str:
        return self.type or self.target or ""

    @property
    def folder_name(self) -> str:
        """The same for as long as the runs go to the same place."""
        place = self.model_dump(exclude={"type", "offline", "hide", "timeout_s"}, exclude_defaults=True)
        digest = hashlib.sha256(json.dumps(place, sort_keys=True).encode()).hexdigest()[:8]
        return (self.type or "writer") + f"-{digest}" * bool(place)


def _in_full(written: Any) -> Any:
    """`wandb` is short for `[{type: wandb}]`."""
    listed = [] if written is None else written if isinstance(written, list) else [written]
    return [{"type": one} if isinstance(one, str) else one for one in listed]


def _each_once(trackers: list[TrackerSpec]) -> list[TrackerSpec]:
    for number, tracker in enumerate(trackers):
        if any(tracker.folder_name == earlier.folder_name for earlier in trackers[:number]):
            raise ValueError(f"{tracker.label} is listed twice for the same place; leave one out")
    return trackers


Trackers = Annotated[
    list[TrackerSpec], BeforeValidator(_in_full), Field(max_length=8), AfterValidator(_each_once)
]
