"""A video's progress curve beside three that should not rise as it does."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass
from typing import Any

import numpy as np

from rollwright.errors import RollwrightError, UsageError
from rollwright.files import FORMAT_VERSION
from rollwright.text import printable
from rollwright.vlm.backend import Backend
from rollwright.vlm.caller import DeadlineCaller
from rollwright.vlm.curve import ProgressCurve
from rollwright.vlm.spec import RewardSpec

WRONG_TASK = "pour water from the kettle into the flower pot"
MIN_CORRELATION = 0.5
MARGIN = 2  # times each control's gain
CONTROLS = ("frozen", "reversed", "wrong_task")


@dataclass(frozen=True)
class ControlCurves:
    task: str
    wrong_task: str
    frames: list[int]
    """The numbers of the video's frames that were scored."""
    scores: Mapping[str, Sequence[float]]
    """For `video` and each control, the score of its first 1, 2, ... frames."""

    def gain(self, name: str) -> float:
        return self.scores[name][-1] - self.scores[name][0]

    def correlation(self, name: str) -> float | None:
        """Spearman's, of score with time. None for a flat curve."""
        from scipy.stats import spearmanr

        scores = self.scores[name]
        return None if min(scores) == max(scores) else float(spearmanr(range(len(scores)), scores).statistic)

    def doubts(self) -> list[str]:
        """Reasons to think that the model doesn't see the task."""
        gain, correlation = self.gain("video"), self.correlation("video")
        if gain <= 0 or correlation is None:
            return ["the video's score does not rise"]
        doubts = []
        if correlation < MIN_CORRELATION:
            doubts.append(f"the video's rank correlation is under {MIN_CORRELATION}")
        rivals = [name for name in CONTROLS if MARGIN * self.gain(name) > gain]
        return doubts + [f"{name} gains over half as much as the video" for name in rivals]

    def to_json(self) -> dict[str, Any]:
        curves = {
            name: {"scores": scores, "gain": self.gain(name), "rank_correlation": self.correlation(name)}
            for name, scores in self.scores.items()
        }
        asked = {"task": self.task, "wrong_task": self.wrong_task, "frames": self.frames}
        return {"format_version": FORMAT_VERSION, **asked, "curves": curves, "doubts": self.doubts()}

    def table(self) -> str:
        def row(label: object, cells: Sequence[object]) -> str:
            return f"{label!s:<17}" + "".join(f"{cell!s:>12}" for cell in cells)

        correlations = [self.correlation(name) for name in self.scores]
        doubts = "; ".join(self.doubts())
        lines = [
            f"task:       {printable(self.task)}",
            f"wrong_task: {printable(self.wrong_task)}",
            "",
            row("frame", list(self.scores)),
            *(row(n, [f"{s[i]:.5g}" for s in self.scores.values()]) for i, n in enumerate(self.frames)),
            row("gain", [f"{self.gain(name):+.4g}" for name in self.scores]),
            row("rank correlation", ["--" if value is None else f"{value:+.2f}" for value in correlations]),
            "",
            f"Do not rely on this score: {doubts}."
            if doubts
            else "The video's score rises clear of all three controls.",
        ]
        return "\n".join(lines)


def score_with_controls(
    backend: Backend,
    spec: RewardSpec,
    video: Mapping[int, np.ndarray],
    task: str,
    wrong_task: str,
    progress: Callable[[str], None],
) -> ControlCurves:
    """Score each clip as a run would: from a baseline, one frame at a time."""
    frames = list(video.values())
    clips = {
        "video": (frames, task),
        "frozen": (frames[:1] * len(frames), task),
        "reversed": (frames[::-1], task),
        "wrong_task": (frames, wrong_task),
    }
    scores: dict[str, list[float]] = {name: [] for name in clips}
    with closing(backend), closing(DeadlineCaller(spec.timeout_s)) as call:
        backend.prepare(frames[0].shape, spec.timeout_s)
        for name, (clip, instruction) in clips.items():
            curve = ProgressCurve(backend, call, spec, instruction)
            _require_room(curve, len(clip))
            progress(f"scoring {name}: {len(clip)} frames")
            for count, frame in enumerate(clip, 1):
                point, _ = next(curve.extend([frame]))
                _require_room(curve, len(clip))  # a server's limit may show only now
                if point.score is None:
                    raise RollwrightError(f"score {count} of the {name} curve failed: {point.error}")
                scores[name].append(point.score)
    return ControlCurves(task, wrong_task, list(video), scores)


def _require_room(curve: ProgressCurve, count: int) -> None:
    if count > curve.limit:  # a thinned clip's scores would not continue the curve
        raise UsageError(f"--frames: the model's context holds only {max(0, curve.limit)} of them")
