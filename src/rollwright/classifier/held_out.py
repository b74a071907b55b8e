"""What a classifier did on episodes that it never learned from, and how much that says."""

from __future__ import annotations

from collections.abc import Iterable
from typing import NamedTuple, Self

import numpy as np

from rollwright.config.schema import Schema
from rollwright.evidence.intervals import Interval, exact_lower_bound

ENOUGH_EPISODES = 10
_ONE_SIDE = 0.975  # of a 95% interval


class Judged(NamedTuple):
    """One episode's verdicts, as bools."""

    on_negatives: np.ndarray
    """On the frames that show no success."""
    on_positives: np.ndarray
    """On those that do; empty for a failure."""


class HeldOut(Schema):
    # Counts. An episode is fooled if any one frame is a false positive, whatever a run's `hold_s` and chunk.

    negative_frames: int
    false_frames: int
    negative_episodes: int
    fooled_episodes: int
    failures: int
    fooled_failures: int
    successes: int
    seen_successes: int

    @classmethod
    def of(cls, episodes: Iterable[Judged]) -> Self:
        episodes = list(episodes)
        negatives = [episode.on_negatives for episode in episodes if len(episode.on_negatives)]
        failures = [e.on_negatives for e in episodes if len(e.on_negatives) and not len(e.on_positives)]
        successes = [episode.on_positives for episode in episodes if len(episode.on_positives)]
        return cls(
            negative_frames=sum(map(len, negatives)),
            false_frames=sum(int(verdicts.sum()) for verdicts in negatives),
            negative_episodes=len(negatives),
            fooled_episodes=sum(map(any, negatives)),
            failures=len(failures),
            fooled_failures=sum(map(any, failures)),
            successes=len(successes),
            seen_successes=sum(bool(verdicts[-1]) for verdicts in successes),
        )

    def false_success_bound(self) -> float | None:
        """The top of the 95% interval for the chance of a false success in an episode."""
        return _interval(self.fooled_episodes, self.negative_episodes)[1] if self.negative_episodes else None

    def figures(self) -> list[str]:
        """Frames of one episode are alike, so only episodes give an interval."""
        frames = f"{self.false_frames:,} of {self.negative_frames:,}"
        if self.false_frames:
            frames += f" ({100 * self.false_frames / self.negative_frames:.2g}%)"
        return [
            f"frames wrongly called a success: {frames if self.negative_frames else 'not known'}",
            f"episodes with such a frame: {_rate(self.fooled_episodes, self.negative_episodes)}",
            f"failed episodes with such a frame: {_rate(self.fooled_failures, self.failures)}",
            f"successes seen in their last frame: {_rate(self.seen_successes, self.successes)}",
        ]

    def doubts(self) -> list[str]:
        found = []
        if not self.negative_episodes:
            found.append("no held-out frame shows the task undone, so its false-positive rate is not known")
        elif self.negative_episodes < ENOUGH_EPISODES:
            found.append(
                f"too few episodes were held out to tell its false-positive rate: {self.negative_episodes}, "
                f"where {ENOUGH_EPISODES} are the least; record more"
            )
        if not self.failures:
            found.append("no held-out episode is a failure, so a near miss may fool it; record some failures")
        if not self.successes:
            found.append("no held-out episode is a success, so it is not known to see one")
        elif self.seen_successes < self.successes / 2:
            found.append(f"it saw only {self.seen_successes} of {self.successes} held-out successes")
        return found


def _interval(count: int, trials: int) -> Interval:
    """Clopper and Pearson's, which never overstates."""
    low = exact_lower_bound(count, trials, _ONE_SIDE)
    return low, 1 - exact_lower_bound(trials - count, trials, _ONE_SIDE)


def _rate(count: int, trials: int) -> str:
    if not trials:
        return "not known"
    low, high = _interval(count, trials)
    return f"{count} of {trials} (95% interval: {100 * low:.3g}% to {100 * high:.3g}%)"
