"""Bounds as users write them: in a run's `gate` key, and in a thresholds file."""

from __future__ import annotations

import contextlib
import difflib
import math
from collections.abc import Iterator
from typing import Annotated, Any, Self

from pydantic import AfterValidator, Field, GetJsonSchemaHandler, model_validator

from rollwright.config.schema import Schema
from rollwright.errors import did_you_mean
from rollwright.gate.reducers import REDUCERS, split_mean, split_reducer
from rollwright.gate.reducers import Side as Side
from rollwright.timing.summary import FIELDS

EPISODE_METRICS = ("reward", "episode_length", "success_rate")
CONFIDENT_METRICS = (*EPISODE_METRICS, "score")
CURVE_METRICS = (*EPISODE_METRICS, "steps_per_second")
METRICS = (*CURVE_METRICS, "duration", "training_time")
SHARES = ("success_rate", "score")  # from 0 to 1
_MEANS = "mean_over_seeds or mean_over_tasks"


def check_name(whole: str) -> str:
    name = split_mean(whole)[0]
    if split_mean(name)[1]:
        raise ValueError("give one mean; that over tasks already takes each task's mean over its seeds")
    if not name.strip():
        raise ValueError("a bound needs a name")
    tag, reducer = split_reducer(name)
    metric, _, suffix = name.partition(":")
    if suffix and not reducer and metric in METRICS:
        raise ValueError(f"unknown reducer {suffix!r}; expected {REDUCERS}; or {_MEANS}")
    if reducer and tag in METRICS and tag not in CURVE_METRICS:
        raise ValueError(f"{tag} is one number, and takes no reducer")
    return whole


def misspelling(name: str) -> str | None:
    """A message, where the name is all but that of a metric. It could still be a tag."""
    if name in METRICS or {"/", ":"} & set(name):
        return None
    near = difflib.get_close_matches(name[:200], METRICS, 1, 0.82)
    if near and abs(len(name) - len(near[0])) <= 2:
        return f"{name!r} is no metric; did you mean {near[0]!r}? If it is a tag, write {name}:last"
    return None


def _check_own_name(whole: str) -> str:
    name = split_mean(whole)[0]
    field = name.rpartition(".")[2]
    if name.startswith("timing/") and field not in FIELDS and not split_reducer(name)[1]:
        hint = did_you_mean(field, FIELDS) or f"; the fields are {', '.join(FIELDS)}"
        raise ValueError(f"a timer's bound must end in a field, as in timing/step.p99_ms{hint}")
    if message := misspelling(name):
        raise ValueError(message)
    return whole


Name = Annotated[str, AfterValidator(check_name)]
OwnName = Annotated[Name, AfterValidator(_check_own_name)]


class Bound(Schema):
    """A number, or a mapping that also says how it must be met."""

    value: float
    """The least (lower) or the greatest (upper) value that passes."""
    confidence: float | None = Field(None, ge=0.5, lt=1)
    """The evaluation's episodes must show the bound at this confidence, such as 0.95."""
    range: tuple[float, float] | None = None
    """The least and the most that one episode can give. With it, `confidence` holds for any distribution."""
    consecutive_samples: int | None = Field(None, ge=1)
    """This many points in a row of the logged curve must meet the bound."""

    @model_validator(mode="before")
    @classmethod
    def _from_number(cls, given: Any) -> Any:
        if isinstance(given, dict | Bound):
            return given
        with contextlib.suppress(TypeError, ValueError, OverflowError):
            if not isinstance(given, bool) and math.isfinite(float(given)):
                return {"value": float(given)}
        raise ValueError(f"expected a finite number or a mapping with 'value', got {given!r:.60}")

    @model_validator(mode="after")
    def _one_way(self) -> Self:
        if self.confidence and self.consecutive_samples:
            raise ValueError("give confidence or consecutive_samples, not both")
        if self.range and not self.confidence:
            raise ValueError("range only serves a bound with a confidence, such as confidence: 0.95")
        if self.range and not -1e150 < self.range[0] < self.range[1] < 1e150:
            raise ValueError("range is [low, high], with the lower number first")
        if self.range and not self.range[0] <= self.value <= self.range[1]:
            raise ValueError(f"the value {self.value:g} lies outside the range, where no mean can be")
        return self

    @classmethod
    def __get_pydantic_json_schema__(cls, core: Any, handler: GetJsonSchemaHandler) -> dict[str, Any]:
        mapping = handler(core)
        handler.resolve_ref_schema(mapping)["type"] = ["number", "object"]
        return mapping


class Thresholds(Schema):
    """Bounds by name."""

    lower_thresholds: dict[Name, Bound] = Field(default_factory=dict)
    upper_thresholds: dict[Name, Bound] = Field(default_factory=dict)

    @model_validator(mode="after")
    def _one_way_to_reduce(self) -> Self:
        for whole, _, bound in self.bounds():
            name = split_mean(whole)[0]
            if bound.consecutive_samples and (
                split_reducer(name)[1] or name in ("duration", "training_time")
            ):
                raise ValueError(f"consecutive_samples needs a curve, and {name!r} is one number")
            if bound.range and name == "success_rate" and bound.range != (0, 1):
                raise ValueError("a success is 0 or 1, so success_rate takes no other range")
        return self

    def bounds(self) -> Iterator[tuple[str, Side, Bound]]:
        for name, bound in self.lower_thresholds.items():
            yield name, "lower", bound
        for name, bound in self.upper_thresholds.items():
            yield name, "upper", bound


class GateSpec(Thresholds):
    """What a run must reach. A bound on something that was not measured fails."""

    lower_thresholds: dict[OwnName, Bound] = Field(default_factory=dict)
    """Least values that pass: of a metric, `duration`, `timing/<path>.<field>` or a logged tag.
    With `:mean_over_seeds` or `:mean_over_tasks` after the name, of its mean."""
    upper_thresholds: dict[OwnName, Bound] = Field(default_factory=dict)
    """Greatest values that pass, under the same names."""
    stop_early: bool = False
    """End the evaluation as soon as the bounds with a `confidence` are settled."""

    @model_validator(mode="after")
    def _confidence_has_episodes(self) -> Self:
        confident = [name for name, _, bound in self.bounds() if bound.confidence]
        for whole, _, bound in self.bounds():
            name = split_mean(whole)[0]
            if bound.confidence and name not in CONFIDENT_METRICS:
                raise ValueError(f"confidence applies to {', '.join(CONFIDENT_METRICS)}, not to {name!r}")
            if name == "success_rate" and bound.confidence and not 0 <= bound.value <= 1:
                raise ValueError(f"a success rate is from 0 to 1, such as 0.8; got {bound.value:g}")
            if name == "score" and bound.confidence and not 0 <= bound.value <= 1:
                raise ValueError(f"a score is from 0 to 1, such as 0.8; got {bound.value:g}")
        if self.stop_early and "success_rate" not in confident:
            raise ValueError("stop_early needs a bound such as success_rate: {value: 0.8, confidence: 0.95}")
        return self
