"""A request that plays a trial, and the results that it stores for each of its runs."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import asdict, replace

from rollwright.errors import RollwrightError
from rollwright.experiment.executors.interface import RunRequest
from rollwright.experiment.executors.result import UNFINISHED, Ending, PendingResult, ending_of
from rollwright.experiment.file.spec import RunConfig
from rollwright.experiment.output import provenance
from rollwright.experiment.run.tally import Progress, Tally
from rollwright.experiment.run.trial.player import Player
from rollwright.experiment.run.trial.session import Session, Unfinished
from rollwright.results.folder import RunFolder
from rollwright.results.trials import TrialFolder
from rollwright.timing.tree import format_tree
from rollwright.trials.spec import TrialsSpec


def perform_trial(request: RunRequest, tally: Tally, progress: Callable[[Progress], None]) -> None:
    assert request.trial is not None
    spec = TrialsSpec.model_construct(**request.trial["spec"])
    runs, folder = list(map(RunConfig.model_validate, request.trial["runs"])), TrialFolder(request.path)
    results, noted = {}, set()
    for run in runs:
        path = RunFolder.of(folder.experiment, run.name, run.seed).path
        results[run.name] = PendingResult(replace(request, config=run, path=path, resume=True), built=True)

    def store(player: Player, error: BaseException | None) -> None:
        result, interim = results[player.config.name], isinstance(error, Unfinished)
        result.hear({"tally": asdict(player.tally), "versions": provenance.loaded_versions()})
        for text in player.warnings:
            result.hear({"notice": text})
        player.folder.write_timings(player.timers)
        if not interim and player not in noted:
            noted.add(player)
            result.note(f"it played in the trial {folder.path}; its timers:\n{format_tree(player.timers)}")
        ending = UNFINISHED if interim else ending_of(error) if error else Ending("completed")
        stored = result.settle(ending, duration_s=player.duration_s).result
        if stored["status"] != ending.status:
            raise RollwrightError(stored["error"])

    Session(spec, runs, folder, tally, progress, store).perform()
