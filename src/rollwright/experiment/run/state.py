"""What a run's training and its evaluation share."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import nullcontext

from rollwright.envs.subprocess.auto import AutoEnvs
from rollwright.experiment.file.spec import RunConfig, RunSpec
from rollwright.experiment.run.assembly import open_env
from rollwright.experiment.run.evaluation_env import (
    at_start,
    blamed_on_evaluation,
    changes_env,
    preview,
)
from rollwright.experiment.run.labels import LabelBook, TrainingLabels, with_voids
from rollwright.experiment.run.pace import Pace
from rollwright.experiment.run.periodic import PeriodicEvaluator
from rollwright.experiment.run.record import Recorders, restore_episodes
from rollwright.experiment.run.resume import read_earlier_work
from rollwright.experiment.run.tally import Progress, Tally
from rollwright.results.folder import RunFolder
from rollwright.rollout.interruptions import add_up


class RunState:
    """Making one opens the first env. Nothing moves."""

    def __init__(
        self,
        config: RunConfig,
        folder: RunFolder,
        tally: Tally,
        progress: Callable[[Progress], None],
        resume: bool,
    ) -> None:
        self.planned, self.folder = config, folder
        self.config = at_start(config)
        """As the env that is open sees it."""
        self.tally, self.progress = tally, progress
        self.pace = Pace()
        if resume:
            restore_episodes(config.spec, folder)
        self.earlier = read_earlier_work(folder, resume, trains=config.spec.train is not None)
        self.recorders: Recorders | None = None
        self.book: LabelBook | None = None
        self.training_labels: TrainingLabels | None = None
        self.periodic: PeriodicEvaluator | None = None
        self.other_env = preview(config, folder.path) if changes_env(config) else None
        with nullcontext() if self.other_env else blamed_on_evaluation(config):
            self.env = open_env(self.config, len(self.earlier.episodes))
        self._first_env, self._fixed_workers = self.env, self.spec.env.fixed_workers

    @property
    def spec(self) -> RunSpec:
        return self.config.spec

    def note_interruptions(self) -> None:
        ours = with_voids(self.earlier.interruptions, self.book, self.training_labels)
        self.tally.interruptions = add_up(
            ours, self.env.interruptions(), self.periodic.interruptions if self.periodic else ()
        )
        if self.book and self.book.voids:
            self.tally.metrics["voids"] = len(self.book.voids)

    def note_workers(self) -> None:
        env = self._first_env
        self.tally.workers = env.workers if isinstance(env, AutoEnvs) else self._fixed_workers

    def note_motion(self) -> None:
        self.tally.moved = True
        self.note_interruptions()
        if not self.on_robot:
            self.pace.sample()

    @property
    def on_robot(self) -> bool:
        return self.env.hardware or bool(self.spec.env.remote)
