"""What the reward and the planner ask of a model, and the back end that is a user's own function."""

from __future__ import annotations

import reprlib
import traceback
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from rollwright.errors import RollwrightError
from rollwright.vlm.prompts import fill


class ModelError(RollwrightError):
    """One request to a model failed."""


class Backend(ABC):
    """Frames are read-only uint8 (H, W, 3) arrays. Calls come from several threads."""

    min_frames = 1
    """A shorter clip must repeat its last frame."""

    def text(self, template: str, task: str) -> str:
        """The text to go with the frames."""
        return fill(template, task)

    def prepare(self, shape: tuple[int, ...], timeout_s: float) -> None:
        """Get ready to score frames of this shape, or raise. Called before anything moves."""
        return

    def capacity(self, text: str) -> int | None:
        """How many frames the model takes beside `text`, or None if unknown. A failed score may lower it."""
        return None

    def score_prompt(self, count: int, text: str) -> str:
        """The exact prompt of a score of `count` frames, as far as this side knows it."""
        return text

    def plan_prompt(self, text: str) -> str:
        return text

    @abstractmethod
    def score(self, frames: Sequence[np.ndarray], text: str, memo: dict[str, Any], timeout_s: float) -> float:
        """The log-probability of the answer. `memo` lasts as long as the clip, for work to reuse."""

    @abstractmethod
    def plan(self, frame: np.ndarray, text: str, max_length: int, timeout_s: float) -> str:
        """The model's reply. One that had to be cut short is longer than `max_length`."""

    def close(self) -> None:
        return


class FunctionBackend(Backend):
    """A user's `score(frames, instruction)` or `plan(frame, goal)`.

    Frames come oldest first. A function that can't tell should raise. Calls come one at a time, off the main
    thread. One that times out can't be stopped, so the next may start while it still runs; its late value is
    never used.
    """

    def __init__(self, function: Callable[[Any, str], Any]) -> None:
        self._function = function

    def text(self, template: str, task: str) -> str:
        return task

    def score(self, frames: Sequence[np.ndarray], text: str, memo: dict[str, Any], timeout_s: float) -> float:
        score = self._call(list(frames), text)
        if not hasattr(score, "__float__"):
            raise ModelError(f"the scorer returned {reprlib.repr(score)}, expected a number")
        return float(score)

    def plan(self, frame: np.ndarray, text: str, max_length: int, timeout_s: float) -> str:
        reply = self._call(frame, text)
        if not isinstance(reply, str):
            raise ModelError(f"the planner returned {reprlib.repr(reply)}, expected a text")
        return reply

    def _call(self, pictures: Any, text: str) -> Any:
        try:
            return self._function(pictures, text)
        except Exception as error:
            stack = traceback.extract_tb(error.__traceback__)[1:]
            own = [
                f"{Path(at.filename).name}:{at.lineno}" for at in stack if at.filename == stack[0].filename
            ]
            where = f" (at {own[-1]})" if own else ""
            raise ModelError(f"{type(error).__name__}: {error!s:.800}{where}") from error


def explain(error: BaseException | None) -> str:
    """One line on why a request failed."""
    known = isinstance(error, RollwrightError | TimeoutError)
    return (str(error) if known else f"{type(error).__name__}: {error}")[:1000]
