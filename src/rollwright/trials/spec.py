"""The `trials` key of an experiment file."""

from __future__ import annotations

from typing import Literal

from pydantic import Field, field_validator

from rollwright.config.schema import Schema

Metric = Literal["success_rate", "score"]
MOST_RUNS = 16


class TrialsSpec(Schema):
    """Play these runs' evaluations in blocks of one episode each, in an order shuffled in each block."""

    runs: list[str] = Field(min_length=1, max_length=MOST_RUNS)
    """Two or more runs. A sweep's name stands for its runs."""
    blind: bool = False
    """Show nobody which policy is moving, or how any has done, until the end."""
    metric: Metric = "success_rate"
    """What decides. The other is only shown."""
    confidence: float = Field(0.95, ge=0.5, le=0.9999)
    """The chance that nothing which the trial claims is wrong."""
    margin: float = Field(0.1, ge=0, lt=1)
    """Policies that are shown to differ by less than this are alike."""
    difference: float = Field(0.2, ge=0.05, le=1)
    """The difference for which to say beforehand how many blocks it needs. It changes no verdict."""
    stop_early: bool = True
    """Drop a policy once it is beaten, and end once the answer is known."""

    @field_validator("runs")
    @classmethod
    def _distinct(cls, runs: list[str]) -> list[str]:
        if len(set(runs)) < len(runs):
            raise ValueError("a run is listed twice")
        return runs

    def for_one_of(self, seeds: int) -> TrialsSpec:
        """Each seed is a trial of its own, with an equal share of the risk."""
        return self.model_copy(update={"confidence": 1 - (1 - self.confidence) / seeds})
