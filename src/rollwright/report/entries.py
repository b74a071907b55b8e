"""What the page has a row or a panel for: one run, on one side if it is a comparison."""

from __future__ import annotations

from dataclasses import dataclass

from pydantic import ValidationError

from rollwright.compare.runs import Folder, Run
from rollwright.gate.spec import GateSpec


@dataclass(frozen=True)
class RunEntry:
    run: Run
    folder: Folder
    side: str = ""
    """`baseline` or `candidate` in a comparison."""
    compared: Run | None = None
    """The run as a comparison judged it."""

    @property
    def judged(self) -> Run:
        return self.compared or self.run

    def bounds(self, name: str) -> list[tuple[str, float]]:
        """The gate's bounds on a metric or a tag, each as a sign and a value."""
        try:
            gate = GateSpec.model_validate(self.run.spec.get("gate") or {})
        except ValidationError:  # the verdict says so
            return []
        return [("≥" if side == "lower" else "≤", b.value) for key, side, b in gate.bounds() if key == name]
