"""The scores of one growing clip under one instruction."""

from __future__ import annotations

import itertools
import logging
import math
from collections.abc import Iterator, Sequence
from concurrent.futures import CancelledError
from dataclasses import dataclass
from typing import Any

import numpy as np

from rollwright.timing import Timer
from rollwright.vlm.backend import Backend, ModelError, explain
from rollwright.vlm.caller import DeadlineCaller
from rollwright.vlm.prompts import CLAIM
from rollwright.vlm.spec import RewardSpec

_log = logging.getLogger(__name__)
_SCORE = Timer("score")


@dataclass(frozen=True, slots=True)
class ScorePoint:
    """One score. What isn't known is None."""

    score: float | None
    delta: float | None
    """The change since the score before it."""
    baseline: bool
    error: str | None = None


class ProgressCurve:
    """`points` may be read from any thread; the rest belongs to the one that scores."""

    def __init__(
        self, backend: Backend, call: DeadlineCaller, spec: RewardSpec, task: str, first: int = 0
    ) -> None:
        """`first` is the number, within its episode, of the frame that the clip starts with."""
        self.task = task
        self.points: list[ScorePoint] = []
        self._backend, self._call, self._max_frames = backend, call, spec.max_frames
        self._text = backend.text(spec.prompt or CLAIM, task)
        self._kept: list[tuple[int, np.ndarray]] = []  # each frame with its number
        self._next_number = itertools.count(first)
        self._memo: dict[str, Any] = {}

    @property
    def clip(self) -> list[np.ndarray]:
        """The frames as the model gets them."""
        frames = [frame for _, frame in self._kept]
        return frames + frames[-1:] * (self._backend.min_frames - len(frames))

    @property
    def limit(self) -> int:
        """The most frames that the clip may hold."""
        capacity = self._backend.capacity(self._text)
        return self._max_frames if capacity is None else min(self._max_frames, capacity)

    @property
    def prompt(self) -> str:
        return self._backend.score_prompt(len(self.clip), self._text)

    def describe_clip(self) -> str:
        """The numbers of its frames, such as `0-8 by 2, 9-11`."""
        runs: list[range] = []
        for number, _ in self._kept:
            if runs and (len(runs[-1]) == 1 or number == runs[-1][-1] + runs[-1].step):
                runs[-1] = range(runs[-1].start, number + 1, number - runs[-1][-1])
            else:
                runs.append(range(number, number + 1))
        return ", ".join(
            f"{run[0]}" + f"-{run[-1]}" * (len(run) > 1) + f" by {run.step}" * (run.step > 1) for run in runs
        )

    def extend(self, frames: Sequence[np.ndarray]) -> Iterator[tuple[ScorePoint, Sequence[np.ndarray]]]:
        """Add frames and score the clip. Yields each score, with the frames that it added.

        The first score is the baseline. So is that of a clip that was thinned to make room: scores depend on
        a clip's length, and the frames that went must not count for or against those that come.
        """
        new = [(next(self._next_number), frame) for frame in frames]
        while True:
            limit, old = max(2, self.limit), self._kept
            while len(old) + len(new) > limit and (len(old) > 2 or len(new) > 1):
                if len(old) > max(2, len(new)):
                    old = [*old[:-1:2], old[-1]]
                else:
                    new = [*new[1:-1:2], new[-1]]
            if old is not self._kept:
                _log.info("the clip is full at %d frames: dropping every other one", limit)
                self._kept = old
                yield self._add_point(*self._try_score(), baseline=True), ()
            self._kept = old[: limit - len(new)] + new  # in a clip of two, the newest frame gives way
            score, error = self._try_score()
            if error is None or len(self._kept) <= max(2, self.limit):
                break
            self._kept = old  # the failure showed a lower limit, so make room for these frames again
        yield self._add_point(score, error, baseline=not self.points), frames

    def _add_point(self, score: float | None, error: str | None, baseline: bool) -> ScorePoint:
        previous = None if baseline else self.points[-1].score
        delta = None if score is None or previous is None else score - previous
        self.points.append(ScorePoint(score, delta, baseline, error))
        return self.points[-1]

    def _try_score(self) -> tuple[float | None, str | None]:
        """The score, or why there is none."""
        try:
            with _SCORE:
                return self._score(), None
        except CancelledError:
            raise
        except Exception as failure:
            _log.debug("the score failed", exc_info=True)
            return None, explain(failure)

    def _score(self) -> float:
        if self.limit < 2:
            raise ModelError("the model's context can't hold two frames and the prompt")
        clip, timeout_s = self.clip, self._call.timeout_s
        score = self._call(lambda: self._backend.score(clip, self._text, self._memo, timeout_s))
        if not math.isfinite(score):
            raise ModelError(f"the score is {score}")
        return score
