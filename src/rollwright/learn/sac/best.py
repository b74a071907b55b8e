"""The best policy so far, by the episodes that it played."""

from __future__ import annotations

import logging
import math
from collections.abc import Sequence

import numpy as np

from rollwright.connectors.connector import State, join_states, state_under
from rollwright.rollout.episodes import EpisodeResult

_log = logging.getLogger(__name__)
WINDOW = 10  # episodes
_STANDARD_ERRORS = 2.5  # the best of many windows is partly luck
_AIDED = float(np.finfo(float).min)  # a checkpoint holds only finite numbers
_PLAYED = ("network.", "observation.")


class BestPolicy:
    """An episode's score is its success, where the task has one, else its return.

    One that needed a hand is a failure, or counts as the worst so far. A label's later correction
    changes no score.
    """

    def __init__(self, state: State) -> None:
        self._recent = state.get("recent", np.empty(0))
        self._scores = state.get("scores", np.empty(0))
        self._worst = float(state.get("worst", -_AIDED))
        self._policy = state_under("policy", state)

    def note(self, episodes: Sequence[EpisodeResult], playing: State) -> float | None:
        """`playing` has the weights that played them. Returns the window's mean score, once it is full."""
        scores = [score for episode in episodes if episode.length and (score := _score(episode)) is not None]
        self._recent = np.append(self._recent, scores)[-WINDOW:]
        self._worst = min([self._worst, *(score for score in scores if score != _AIDED)])
        if not scores or (window := self._window()) is None:
            return None
        if not len(self._scores) or window.mean() >= self._scores.mean():
            self._scores = window
            self._policy = {name: array for name, array in playing.items() if name.startswith(_PLAYED)}
        return float(window.mean())

    def to_end_on(self) -> State:
        """The best weights if the latest are clearly worse, else nothing."""
        if (window := self._window()) is None or not len(self._scores):
            return {}
        best, last = self._scores.mean(), window.mean()
        error = math.sqrt((self._scores.var(ddof=1) + window.var(ddof=1)) / WINDOW)
        text = (
            f"the last {WINDOW} episodes scored {last:.3g} unaided, and the best {WINDOW} scored {best:.3g}"
        )
        if best - last > _STANDARD_ERRORS * error:
            _log.warning(f"{text}; so training ends on the policy that played the best")
            return self._policy
        if best - last > error:
            _log.warning(f"{text}. That may be chance, so training ends on its last policy")
        return {}

    def get_state(self) -> State:
        scores = {"recent": self._recent, "scores": self._scores, "worst": np.array(self._worst)}
        return {**scores, **join_states(policy=self._policy)}

    def _window(self) -> np.ndarray | None:
        full = len(self._recent) == WINDOW and self._worst != -_AIDED
        return np.maximum(self._recent, self._worst) if full else None


def _score(episode: EpisodeResult) -> float | None:
    if episode.success is not None:
        return float(episode.success)
    return _AIDED if episode.assisted else episode.reward()
