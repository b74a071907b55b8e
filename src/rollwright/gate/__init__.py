"""Thresholds and verdicts, for our own runs and for any trainer's logs."""

from typing import TYPE_CHECKING

from rollwright.lazy import on_first_use

__all__ = ["gate_logs"]

if TYPE_CHECKING:
    from rollwright.gate.judge import gate_logs
else:  # every run's process imports `gate.spec`, and needs none of the rest
    __getattr__ = on_first_use(__name__, gate_logs="judge")
