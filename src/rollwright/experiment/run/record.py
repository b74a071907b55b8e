"""A run's `record` key. The dataset's libraries are imported only by a run that records."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import ExitStack, closing
from typing import TYPE_CHECKING

from rollwright.envs.interface import BatchedEnv
from rollwright.errors import UsageError, blamed_on
from rollwright.experiment.file.spec import RunConfig, RunSpec
from rollwright.imports import require
from rollwright.recording.layout import RecordingLayout
from rollwright.results.folder import RunFolder

if TYPE_CHECKING:
    from rollwright.recording.dataset import EvaluationRecorder, TrainingRecorder

MAX_OPEN_VIDEOS = 128


def check_record(env: BatchedEnv, spec: RunSpec) -> None:
    """Refuse what can't be recorded, so that a run finds out before it trains or moves."""
    if (record := spec.record) is None:
        return
    with blamed_on("record"):
        require("pyarrow", "data")
        require("av", "data")
        if record.training and env.device is not None:
            raise UsageError("record.training would make a GPU simulator wait at every step; leave it out")
        slots = env.num_envs if isinstance(record.episodes, str) else min(env.num_envs, record.episodes)
        if (videos := slots * len(RecordingLayout(env, spec.env.chunk, False).cameras)) > MAX_OPEN_VIDEOS:
            raise UsageError(
                f"this would encode {videos} videos at once, and the limit is {MAX_OPEN_VIDEOS}; "
                "lower env.num_envs, or record the first few with record.episodes"
            )
        env.request_ticks()


def restore_episodes(spec: RunSpec, folder: RunFolder) -> None:
    """Before a resume reads episodes.jsonl, give it the lines that only the dataset has."""
    if spec.record:
        from rollwright.recording.storage import restore_lines

        restore_lines(folder)


class Recorders:
    """Opens the run's dataset, which `stack` closes, and gives each phase its observer."""

    def __init__(self, run: RunConfig, env: BatchedEnv, folder: RunFolder, stack: ExitStack) -> None:
        from rollwright.recording.storage import Recording

        spec = run.spec
        assert spec.record is not None
        self._spec, on_robot = spec.record, bool(env.hardware or spec.env.remote)
        self._is_real = on_robot or spec.env.teleop is not None
        layout, facts = RecordingLayout(env, spec.env.chunk, on_robot), {"run": run.name, "seed": run.seed}
        with blamed_on("record"):
            self._recording = stack.enter_context(closing(Recording(folder, layout, facts, spec.env.chunk)))

    def flush(self) -> None:
        """Wait until each episode that has ended is stored, with its line."""
        self._recording.flush()

    def of_training(self, env: BatchedEnv, steps: Callable[[], int]) -> TrainingRecorder | None:
        from rollwright.recording.dataset import TrainingRecorder

        spec = self._spec
        return TrainingRecorder(env, spec, self._recording, self._is_real, steps) if spec.training else None

    def of_evaluation(self, env: BatchedEnv, index_of: Callable[[int], int | None]) -> EvaluationRecorder:
        from rollwright.recording.dataset import EvaluationRecorder

        return EvaluationRecorder(env, self._spec, self._recording, self._is_real, index_of)
