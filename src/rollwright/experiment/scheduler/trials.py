"""Dispatching an experiment with `trials`. Each seed's trial is one more run, which waits for the others."""

from __future__ import annotations

import os
from collections.abc import Sequence
from dataclasses import dataclass, replace

from rollwright.errors import UsageError
from rollwright.experiment.executors.interface import Ended, RunRequest
from rollwright.experiment.file.plan import Plan, RunId
from rollwright.experiment.scheduler.dispatch import Dispatch
from rollwright.results.trials import TrialFolder
from rollwright.trials.wording import forecast


def plays_trial(plan: Plan, run_ids: Sequence[RunId]) -> bool:
    return plan.trials is not None and any(run_id.name in plan.trials.runs for run_id in run_ids)


def refuse_splitting(plan: Plan, run_ids: Sequence[RunId], ray: bool, jobs: int) -> None:
    """Refuse the flags that would take a trial's runs apart."""
    if plan.trials is None or not plays_trial(plan, run_ids):
        return
    if ray or jobs > 1:
        raise UsageError(
            f"a trial's runs take turns in one process on this machine, so leave out "
            f"{'--ray' if ray else '--jobs'}. It still serves the other runs, if you name them with --only"
        )
    for seed in {run_id.seed for run_id in run_ids if run_id.name in plan.trials.runs}:
        if missing := [name for name in plan.trials.runs if RunId(name, seed) not in run_ids]:
            flags = " ".join(f"--only {name}:{seed}" for name in missing)
            raise UsageError(f"a trial's runs are played together; add {flags}")


def trial_forecast(plan: Plan) -> str:
    assert plan.trials is not None
    first = plan.runs[plan.trials.runs[0]].spec
    assert first.evaluate is not None
    return forecast(plan.trials.for_one_of(len(first.seeds)), first.evaluate.episodes)


@dataclass
class TrialDispatch(Dispatch):
    """A run of the trial that trains does that first, as any other run, and is evaluated in the trial."""

    def __post_init__(self) -> None:
        assert self.plan.trials is not None
        self._names, first = self.plan.trials.runs, self.plan.runs[self.plan.trials.runs[0]]
        self._spec = self.plan.trials.for_one_of(len(first.spec.seeds))
        self._trial = "<trial>" if "trial" in self.plan.runs else "trial"  # no run's name has brackets
        players = [run_id for run_id in self.run_ids if run_id.name in self._names]
        ready = {
            run_id
            for run_id in players
            if not self.plan.runs[run_id.name].spec.train or self._trial_folder(run_id).turns.exists()
        }
        trials = [RunId(self._trial, seed) for seed in dict.fromkeys(run_id.seed for run_id in players)]
        self.run_ids = [*(run_id for run_id in self.run_ids if run_id not in ready), *trials]
        self.plan = replace(self.plan, runs={**self.plan.runs, self._trial: first})
        self.output = replace(self.output, completed=self.output.completed | ready)
        super().__post_init__()
        self.listener.on_message(trial_forecast(self.plan))

    def _needs(self, run_id: RunId) -> dict[RunId, str]:
        if run_id.name != self._trial:
            return super()._needs(run_id)
        players = self._players(run_id)
        sources = [self.plan.source_of(player) for player in players]
        return dict.fromkeys([*filter(None, sources), *players], "checkpoint")

    def _prepare(self, run_id: RunId) -> None:
        for run in self._players(run_id) if run_id.name == self._trial else [run_id]:
            super()._prepare(run)

    def _request(self, run_id: RunId) -> RunRequest:
        if run_id.name != self._trial:
            return replace(super()._request(run_id), train_only=run_id.name in self._names)
        request, *others = map(super()._request, self._players(run_id))
        runs = [one.config for one in (request, *others)]
        limits = [run.spec.timeout_s for run in runs]
        timeout_s = None if None in limits else sum(filter(None, limits))
        spec = runs[0].spec.model_copy(update={"timeout_s": timeout_s})
        return replace(
            request,
            config=runs[0].model_copy(update={"name": self._trial, "spec": spec}),
            path=self._trial_folder(run_id).path.absolute(),
            trial={"spec": self._spec.model_dump(), "runs": [run.model_dump(mode="json") for run in runs]},
        )

    def _end(self, ended: Ended) -> None:
        if (run_id := self._by_key[ended.key]).name == self._trial:
            self._end_trial(run_id, ended)
        else:
            super()._end(ended)

    def _end_trial(self, run_id: RunId, ended: Ended) -> None:
        self._schedule.end(run_id, ended.result["status"])
        for player in self._players(run_id):
            self.ended.setdefault(player, ended)
        cause = ended.result["error"] or ended.result["warning"]
        if ended.result["status"] in ("failed", "timed_out") and ended.result["log_tail"]:
            cause = f"{cause} (see {os.path.relpath(self._trial_folder(run_id).path)}/log.txt)"
        name, *keys = ended.fault or [""]
        self.listener.on_end(ended.key, ended.result["status"], None if name in self._names else cause, {})
        if name in self._names:
            self.mistakes.append(self.plan.runs[str(name)].document.error(keys, ended.result["error"]))
            self.listener.on_message(f"error: {self.mistakes[-1]}")

    def _players(self, trial: RunId) -> list[RunId]:
        return [RunId(name, trial.seed) for name in self._names]

    def _trial_folder(self, run_id: RunId) -> TrialFolder:
        return TrialFolder.of(self.output.path, run_id.seed)
