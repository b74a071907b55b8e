"""Nested timers, their statistics, merging and traces.

What this import loads stays clear of numpy, typing, dataclasses and re: each costs about a start of Python.
"""

from rollwright.lazy import on_first_use
from rollwright.timing.paths import reset, snapshot
from rollwright.timing.timer import Timer, timed

__all__ = ["Timer", "device_timing", "format_tree", "reset", "save_timers", "snapshot", "timed", "tracing"]

TYPE_CHECKING = False
if TYPE_CHECKING:
    from rollwright.timing.device import device_timing
    from rollwright.timing.stored import save_timers
    from rollwright.timing.trace import tracing
    from rollwright.timing.tree import format_tree
else:
    __getattr__ = on_first_use(
        __name__, device_timing="device", format_tree="tree", save_timers="stored", tracing="trace"
    )
