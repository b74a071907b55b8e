"""Whether a camera has frozen. Pure: frames and the time in, a verdict out.

A live sensor's noise makes each frame differ, so one that repeats byte for byte is an old one.
"""

from __future__ import annotations

import statistics
from collections import deque

import numpy as np

FROZEN_S = 1.0
SURELY_FROZEN_S = 5.0  # or a camera that keeps freezing would come to count as a slow one
UNKNOWN_LIFE_S = 1.5  # how long a frame may last, until the camera has shown its rate
BLIND_S = 0.25  # of rows: a camera without noise may repeat itself for as long as the arm only waits


class FreezeWatch:
    """One camera. After each `see`, at most one of `fault` and `warning` says what is wrong."""

    def __init__(self, name: str) -> None:
        self.fault = self.warning = ""
        self._name = name
        self._frame: np.ndarray | None = None
        self._first_seen: deque[float] = deque(maxlen=7)  # of the latest frames
        self._driven_s = 0.0

    def see(self, frame: np.ndarray, now: float, driven_s: float) -> bool:
        """Whether the frame is a new one. `driven_s` is how long rows have run, in all."""
        if self._frame is None or not np.array_equal(frame, self._frame):
            self._frame, self._driven_s = frame, driven_s
            self._first_seen.append(now)
            self.fault = self.warning = ""
            return True
        if driven_s - self._driven_s >= BLIND_S:
            self._judge(now)
        return False

    def _judge(self, now: float) -> None:
        times = list(self._first_seen)
        # However seldom we look, a frame's whole life lies between the first sights of its neighbours.
        lives = [after - before for before, after in zip(times, times[2:], strict=False)]
        same_s, life_s = now - times[-1], statistics.median_low(lives or [UNKNOWN_LIFE_S])
        excuse = "if it is truly still, list it under `still_cameras` in the robot file"
        if len(times) > 1 and same_s > min(max(FROZEN_S, 2 * life_s), SURELY_FROZEN_S):
            self.fault = f"the camera {self._name!r} is frozen on one frame; {excuse}"
        elif len(times) == 1 and same_s > life_s:
            self.warning = f"the camera {self._name!r} never changes, so the policy may be blind; {excuse}"
