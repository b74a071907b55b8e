"""Nested timers, their statistics, merging and traces.

What this import loads stays clear of numpy, typing, dataclasses and re: each costs about a start of Python.
"""

from rollwright.timing.paths import reset, restore, snapshot
from rollwright.timing.timer import Timer, timed

__all__ = ["Timer", "reset", "restore", "snapshot", "timed"]
