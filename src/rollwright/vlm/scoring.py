"""The thread that scores: one queue for every slot, so that scores come in the order of their chunks."""

from __future__ import annotations

import logging
import threading
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import CancelledError, Future, ThreadPoolExecutor
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from rollwright.errors import RollwrightError
from rollwright.text import printable
from rollwright.vlm.archive import SavedEpisode
from rollwright.vlm.backend import Backend
from rollwright.vlm.caller import DeadlineCaller
from rollwright.vlm.curve import ProgressCurve, ScorePoint
from rollwright.vlm.spec import RewardSpec

MAX_STATUS = 2000  # characters, as on a robot's link
_log = logging.getLogger(__name__)


@dataclass(slots=True)
class ScoredEpisode:
    """One slot's episode. The scoring thread owns `scores` and `saved`, and the env's thread the rest."""

    slot: int
    frame: np.ndarray
    """The newest."""
    curve: ProgressCurve | None = None
    chunks: int = 0
    ticks: int = 0
    frame_number: int = 0
    scores: list[dict[str, Any]] = field(default_factory=list)
    saved: SavedEpisode | None = None

    def finish(self) -> list[dict[str, Any]]:
        """All of its scores."""
        if self.saved is not None:
            self.saved.finish()
        return self.scores


class ScoringThread:
    """Work is done in the order that it was queued. After `stop`, what was still queued gives None."""

    def __init__(
        self, backend: Backend, spec: RewardSpec, push_status: Callable[[Mapping[str, float], str], None]
    ) -> None:
        self._backend, self._spec, self._push_status = backend, spec, push_status
        self._call = DeadlineCaller(spec.timeout_s)
        self._thread = ThreadPoolExecutor(1, "vlm-score")
        self._lock = threading.Lock()
        self._totals: dict[str, float] = {}  # since the last `take_stats`
        self._counts: Counter[str] = Counter()
        self._failures_in_a_row = 0
        self._fatal: Exception | None = None
        self.scores_failed = self.rewards_missing = 0

    def raise_if_failed(self) -> None:
        if self._fatal is not None:
            raise self._fatal

    def baseline(self, episode: ScoredEpisode, task: str) -> Future[float | None]:
        """Start the episode's clip again from its newest frame."""
        episode.curve = ProgressCurve(self._backend, self._call, self._spec, task, episode.frame_number)
        return self.chunk(episode, [episode.frame])

    def chunk(self, episode: ScoredEpisode, frames: Sequence[np.ndarray]) -> Future[float | None]:
        """The change in score that these frames bring."""
        return self.queue(self._score, episode, episode.curve, frames, episode.chunks, episode.ticks)

    def skip(self) -> None:
        """Count a chunk that has no picture to score."""
        with self._lock:
            self.rewards_missing += 1

    def take_stats(self) -> dict[str, float]:
        with self._lock:
            means = {tag: total / self._counts[tag] for tag, total in self._totals.items()}
            self._totals, self._counts = {}, Counter()
        return means | {
            "Progress/Scores Failed": self.scores_failed,
            "Progress/Rewards Missing": self.rewards_missing,
        }

    def stop(self) -> None:
        """Give up the scores still to come, without waiting."""
        self._call.close()

    def close(self) -> None:
        self.stop()
        known = self._fatal
        self._thread.shutdown()
        self._backend.close()
        if self._fatal is not known:  # nobody is left to raise it to
            _log.warning("%s", self._fatal)

    def queue(self, work: Callable[..., Any], *arguments: Any) -> Future:
        def guarded() -> Any:
            try:
                return work(*arguments)
            except CancelledError:
                return None
            except Exception as error:
                self._fatal = self._fatal or error
                raise

        return self._thread.submit(guarded)

    def _score(
        self,
        episode: ScoredEpisode,
        curve: ProgressCurve,
        frames: Sequence[np.ndarray],
        chunk: int,
        tick: int,
    ) -> float | None:
        self.raise_if_failed()
        for point, added in curve.extend(frames):
            record = {"tick": tick, "score": point.score, "delta": point.delta, "baseline": point.baseline}
            episode.scores.append(record)
            self._report(episode.slot, chunk, curve)
            if episode.saved is not None:
                episode.saved.add_score(curve, chunk, added, record)
            self._count(point)
        return curve.points[-1].delta

    def _report(self, slot: int, chunk: int, curve: ProgressCurve) -> None:
        point = curve.points[-1]
        if point.error is not None:
            remark = f"score missing: {printable(point.error)}"
        elif point.baseline:
            remark = "baseline reset"
        elif point.delta is None:
            remark = "change missing: the score before it failed"
        else:
            remark = "first change since the baseline reset" if curve.points[-2].baseline else ""
        named = {"top_reward_score": point.score, "top_reward_delta": point.delta}
        values = {name: value for name, value in named.items() if value is not None}
        shown = " ".join(
            f"{name}={format(values[name], '.6g') if name in values else '--'}" for name in named
        )
        level = logging.INFO if point.error is None else logging.WARNING
        _log.log(level, "env %d chunk %d: %s%s", slot, chunk, shown, remark and f" ({remark})")
        # With the clip and the prompt, a server that saves frames knows what the model saw.
        parts = [remark[:200], f"clip: frames {curve.describe_clip()}"]
        parts += [f"prompt: {curve.prompt}"] if point.baseline else []
        self._push_status(values, "; ".join(filter(None, parts))[:MAX_STATUS])

    def _count(self, point: ScorePoint) -> None:
        with self._lock:
            for tag, value in (("Progress/Score", point.score), ("Progress/Change", point.delta)):
                if value is not None:
                    self._totals[tag] = self._totals.get(tag, 0.0) + value
                    self._counts[tag] += 1
            self.rewards_missing += point.delta is None and not point.baseline
        self.scores_failed += point.score is None
        if point.score is None:
            self._failures_in_a_row += 1
        elif not point.baseline:  # or short episodes would hide a model that can score only one frame
            self._failures_in_a_row = 0
        if self._failures_in_a_row >= self._spec.max_failures:
            raise RollwrightError(
                f"{self._failures_in_a_row} score(s) in a row failed (reward.max_failures); "
                f"the last: {point.error}"
            )
