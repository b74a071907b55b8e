"""Thresholds and verdicts, for our own runs and for any trainer's logs."""

from typing import TYPE_CHECKING

__all__ = ["gate_logs"]

if TYPE_CHECKING:
    from rollwright.gate.judge import gate_logs
else:

    def __getattr__(name: str) -> object:
        # On first use: every run's process imports `gate.spec`, and needs none of the rest.
        if name == "gate_logs":
            from rollwright.gate.judge import gate_logs

            return gate_logs
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
