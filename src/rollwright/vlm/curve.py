"""The scores of one growing clip under one instruction."""

from __future__ import annotations

import itertools
import logging
from collections.abc import Sequence
from concurrent.futures import CancelledError
from dataclasses import dataclass
from typing import Any

import numpy as np

from rollwright.vlm.backend import Backend, ModelError, explain, require_finite
from rollwright.vlm.caller import Caller
from rollwright.vlm.prompts import CLAIM
from rollwright.vlm.spec import RewardSpec

_log = logging.getLogger(__name__)


@dataclass(frozen=True, slots=True)
class Point:
    """One score. What isn't known is None."""

    score: float | None
    delta: float | None
    """The change since the score before it."""
    baseline: bool
    error: str | None = None


class Curve:
    """`points` may be read from any thread; the rest belongs to the one that scores."""

    def __init__(self, backend: Backend, call: Caller, spec: RewardSpec, task: str, first: int = 0) -> None:
        """`first` is the number, within its episode, of the frame that the clip starts with."""
        self.task = task
        self.points: list[Point] = []
        self._backend, self._call, self._max_frames = backend, call, spec.max_frames
        self._text = backend.text(spec.prompt or CLAIM, task)
        self._frames: list[np.ndarray] = []
        self._numbers: list[int] = []
        self._next_number = itertools.count(first)
        self._memo: dict[str, Any] = {}

    @property
    def clip(self) -> list[np.ndarray]:
        """The frames as the model gets them."""
        return self._frames + self._frames[-1:] * (self._backend.min_frames - len(self._frames))

    @property
    def prompt(self) -> str:
        return self._backend.score_prompt(len(self.clip), self._text)

    def describe_clip(self) -> str:
        """The numbers of its frames, such as `0-8 by 2, 9-11`."""
        runs: list[range] = []
        for number in self._numbers:
            if runs and (len(runs[-1]) == 1 or number == runs[-1][-1] + runs[-1].step):
                runs[-1] = range(runs[-1].start, number + 1, number - runs[-1][-1])
            else:
                runs.append(range(number, number + 1))
        return ", ".join(
            f"{run[0]}" + f"-{run[-1]}" * (len(run) > 1) + f" by {run.step}" * (run.step > 1) for run in runs
        )

    def extend(self, frames: Sequence[np.ndarray]) -> Point:
        """Add frames and score the clip. The first score is the baseline."""
        capacity = self._backend.capacity(self._text)
        limit = self._max_frames if capacity is None else max(2, min(self._max_frames, capacity))
        for frame in frames:
            if len(self._frames) >= limit:
                _log.info("the clip is full at %d frames: dropping every other one", limit)
                self._frames, self._numbers = self._frames[::2], self._numbers[::2]
            self._frames.append(frame)
            self._numbers.append(next(self._next_number))
        try:
            if capacity is not None and capacity < 2:
                raise ModelError("the model's context can't hold two frames and the prompt")
            score, error = self._score(), None
        except CancelledError:
            raise
        except Exception as failure:
            score, error = None, explain(failure)
            _log.debug("the score failed", exc_info=True)
        previous = self.points[-1].score if self.points else None
        delta = None if score is None or previous is None else score - previous
        self.points.append(Point(score, delta, not self.points, error))
        return self.points[-1]

    def _score(self) -> float:
        clip, timeout_s = self.clip, self._call.timeout_s
        return require_finite(
            self._call(lambda: self._backend.score(clip, self._text, self._memo, timeout_s))
        )
