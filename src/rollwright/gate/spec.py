"""Bounds as users write them: in a run's `gate` key, and in a thresholds file."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any, Literal, Self

from pydantic import Field, GetJsonSchemaHandler, model_validator

from rollwright.config.schema import Schema

Side = Literal["lower", "upper"]
EPISODE_METRICS = ("reward", "episode_length", "success_rate")


class Bound(Schema):
    """A number, or a mapping that also says how it must be met."""

    value: float
    """The least (lower) or the greatest (upper) value that passes."""
    confidence: float | None = Field(None, ge=0.5, lt=1)
    """The evaluation's episodes must show the bound at this confidence, such as 0.95."""
    consecutive_samples: int | None = Field(None, ge=1)
    """This many points in a row of the logged curve must meet the bound."""

    @model_validator(mode="before")
    @classmethod
    def _from_number(cls, given: Any) -> Any:
        if isinstance(given, dict | Bound):
            return given
        if isinstance(given, bool) or not isinstance(given, int | float) or not abs(given) < 1e308:
            raise ValueError(f"expected a finite number or a mapping with 'value', got {given!r:.60}")
        return {"value": given}

    @model_validator(mode="after")
    def _one_way(self) -> Self:
        if self.confidence and self.consecutive_samples:
            raise ValueError("give confidence or consecutive_samples, not both")
        return self

    @classmethod
    def __get_pydantic_json_schema__(cls, core: Any, handler: GetJsonSchemaHandler) -> dict[str, Any]:
        mapping = handler(core)
        handler.resolve_ref_schema(mapping)["type"] = ["number", "object"]
        return mapping


class Thresholds(Schema):
    """Bounds by name."""

    lower_thresholds: dict[str, Bound] = Field(default_factory=dict)
    """Least values that pass: of a metric, `duration`, `timing/<path>.<field>` or a logged tag."""
    upper_thresholds: dict[str, Bound] = Field(default_factory=dict)
    """Greatest values that pass, under the same names."""

    def bounds(self) -> Iterator[tuple[str, Side, Bound]]:
        for name, bound in self.lower_thresholds.items():
            yield name, "lower", bound
        for name, bound in self.upper_thresholds.items():
            yield name, "upper", bound


class GateSpec(Thresholds):
    """What a run must reach. A bound on something that was not measured fails."""

    stop_early: bool = False
    """End the evaluation as soon as the bounds with a `confidence` are settled."""

    @model_validator(mode="after")
    def _confidence_has_episodes(self) -> Self:
        confident = [name for name, _, bound in self.bounds() if bound.confidence]
        for name in confident:
            if name not in EPISODE_METRICS:
                raise ValueError(f"confidence applies to {', '.join(EPISODE_METRICS)}, not to {name!r}")
        if self.stop_early and not confident:
            raise ValueError("stop_early needs a bound such as success_rate: {value: 0.8, confidence: 0.95}")
        return self
