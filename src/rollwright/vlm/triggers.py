"""When to plan again. Values in, a decision out."""

from __future__ import annotations

from collections import deque
from collections.abc import Iterable

from rollwright.vlm.curve import ScorePoint
from rollwright.vlm.spec import PlannerSpec

SMALL_CHANGE = 0.1  # of the mean size of the changes seen
ENOUGH_GAIN = 0.9  # of the best gain of an earlier step


class ScoreScale:
    """How far this model's scores move, over a whole run. Models differ a hundredfold."""

    def __init__(self) -> None:
        self.best_gain = 0.0
        self.changes = 0
        self.total_change = 0.0


class Triggers:
    """What one slot has seen since its last plan."""

    def __init__(self, spec: PlannerSpec, scale: ScoreScale) -> None:
        self._spec, self._scale = spec, scale
        self._changes: deque[float] = deque(maxlen=spec.plateau_chunks)
        self._chunks = 0
        self._score: float | None = None
        self._gain = self._peak_gain = 0.0  # sums of changes, which carry across a thinned clip's baseline

    def restart(self) -> None:
        """A plan was asked for, or took effect."""
        self._scale.best_gain = max(self._scale.best_gain, self._peak_gain)
        self._changes.clear()
        self._chunks, self._score, self._gain, self._peak_gain = 0, None, 0.0, 0.0

    def add_chunk(self, points: Iterable[ScorePoint]) -> None:
        """Count a chunk, with the scores that arrived during it."""
        self._chunks += 1
        for point in points:
            if point.baseline:
                continue
            self._score = point.score
            if point.delta is None:
                self._changes.clear()  # a gap is no evidence of a plateau
                continue
            self._gain += point.delta
            self._peak_gain = max(self._peak_gain, self._gain)
            self._changes.append(abs(point.delta))
            self._scale.changes += 1
            self._scale.total_change += abs(point.delta)

    def decide(self) -> tuple[bool, str]:
        """Whether to plan, and why or why not."""
        if self._chunks < self._spec.min_chunks:
            return False, f"{self._chunks} of at least {self._spec.min_chunks} chunks since the last plan"
        checks = [check for check in (self._past_score(), self._plateau(), self._interval()) if check]
        due = [reason for is_due, reason in checks if is_due]
        return bool(due), due[0] if due else "; ".join(reason for _, reason in checks) or "no scores"

    def _past_score(self) -> tuple[bool, str] | None:
        threshold = self._spec.score_threshold
        if self._score is None:
            return None
        if threshold is not None:
            past = self._score > threshold
            return past, f"score: {self._score:.4g} is {'' if past else 'not '}above {threshold:.4g}"
        if self._scale.best_gain <= 0:
            return False, "score: no earlier gain to compare with"
        gain, enough = self._gain, ENOUGH_GAIN * self._scale.best_gain
        return gain >= enough, f"score: gained {gain:.4g}, where {enough:.4g} is enough"

    def _plateau(self) -> tuple[bool, str] | None:
        threshold, count = self._spec.plateau_threshold, self._spec.plateau_chunks
        if threshold == 0 or not self._scale.changes:
            return None
        if len(self._changes) < count:
            return False, f"plateau: {len(self._changes)} of {count} changes known"
        if threshold is None:
            threshold = SMALL_CHANGE * self._scale.total_change / self._scale.changes
        largest = max(self._changes)
        flat = largest < threshold or largest == 0
        return (
            flat,
            f"plateau: the last {count} changes reach {largest:.4g}, where small is under {threshold:.4g}",
        )

    def _interval(self) -> tuple[bool, str] | None:
        interval = self._spec.interval
        if interval is None:
            return None
        return self._chunks >= interval, f"interval: {self._chunks} of {interval} chunks"
