"""Weights & Biases."""

from __future__ import annotations

import os
import re
import secrets
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from rollwright.experiment.trackers.feed import next_step
from rollwright.experiment.trackers.interface import Report, Summary, TrackedRun
from rollwright.experiment.trackers.spec import TrackerSpec
from rollwright.imports import require

STEP = "Step"
_MOST_CHARACTERS = 128  # of a project's or a group's name
# This process is not the run's: its command line, code, output and load are nothing to send.
_NOTHING_OF_ITS_OWN = {
    "console": "off",
    "save_code": False,
    "disable_git": True,
    "disable_job_creation": True,
    "x_disable_meta": True,
    "x_disable_stats": True,
    "x_disable_machine_info": True,
    "x_save_requirements": False,
}


class WandbTracker:
    def __init__(self, spec: TrackerSpec, store: Path, warn: Callable[[str], None]) -> None:
        os.environ.setdefault("WANDB_ERROR_REPORTING", "false")
        self._wandb = require("wandb", "wandb")
        self._spec, self._store, self._warn, self._offline = spec, store, warn, spec.offline

    def connect(self, run: TrackedRun, known_id: str | None, last_step: int) -> _Connection:
        run_id = known_id or secrets.token_hex(8)
        try:
            return _Connection(self._init(run, run_id), last_step)
        except self._wandb.errors.UsageError as error:  # as for a login that is missing or refused
            if self._offline:
                raise
            cause, self._offline = str(error), True
        connection = _Connection(self._init(run, run_id), last_step)
        self._warn(f"it goes on offline, for `wandb sync {self._store}/wandb/offline-run-*`: {cause}")
        return connection

    def _init(self, run: TrackedRun, run_id: str) -> Any:
        project = self._spec.project or os.environ.get("WANDB_PROJECT") or run.experiment
        return self._wandb.init(
            id=run_id,
            resume="allow",
            reinit="create_new",
            project=re.sub(r"[/\\#?%:]", "_", project)[:_MOST_CHARACTERS],
            entity=self._spec.entity,
            group=run.name[:_MOST_CHARACTERS],
            name=run.key,
            config=dict(run.config),
            allow_val_change=True,
            dir=self._store,
            mode="offline" if self._offline else None,
            settings=self._wandb.Settings(**_NOTHING_OF_ITS_OWN),
        )


class _Connection:
    reports_at_once = 1

    def __init__(self, run: Any, last_step: int) -> None:
        self.id: str = run.id
        self._run, self._last_step = run, last_step
        run.define_metric("*", step_metric=STEP)  # W&B drops a report whose own step does not rise

    def log(self, reports: Sequence[Report]) -> None:
        for report in reports:
            self._last_step = next_step(self._last_step, report)
            self._run.log(report.values | {STEP: report.step}, step=self._last_step, commit=True)

    def end(self, summary: Summary) -> None:
        self._run.summary.update(dict(summary))
        self._run.finish(exit_code=0 if summary["status"] == "completed" else 1)
