"""A trial: its verdict, where each policy fails, and its blocks side by side."""

from __future__ import annotations

from dataclasses import dataclass

from rollwright.compare.runs import Seed, grouped
from rollwright.compare.trials import trials_of
from rollwright.report.entries import RunEntry
from rollwright.report.episodes import EpisodePanel, EpisodeRow
from rollwright.trials import wording
from rollwright.trials.verdict import Trial

PAGE_CELLS = 4_000
_TONES = {"winner": "better", "alike": "same", "undecided": "inconclusive"}


@dataclass(frozen=True)
class BlockCell:
    run: str
    episode: EpisodeRow | None
    voids: list[EpisodeRow]


@dataclass(frozen=True)
class TrialPanel:
    trial: Trial
    blocks: dict[int, list[BlockCell]]
    left_out: int

    @property
    def tone(self) -> str:
        return _TONES[self.trial.verdict]

    def stages(self) -> dict[str, list[int]]:
        """By the last stage reached, how many episodes of each run failed there."""
        trial = self.trial
        counts = [dict(trial.failures(run)) for run in trial.spec.runs]
        in_order = [stage for stage, _ in trial.failures(*trial.spec.runs)]
        return {wording.after_stage(stage): [own.get(stage, 0) for own in counts] for stage in in_order}


def trial_panels(entries: list[RunEntry], episodes: list[EpisodePanel]) -> list[TrialPanel]:
    """Of a comparison of whole folders, both sides' trials."""
    trials = trials_of(entry.run for entry in entries)
    seeds = {seed.path.resolve(): seed for entry in entries for seed in entry.run.seeds}
    shown = {(row.seed.path, str(row.record.get("index"))): row for panel in episodes for row in panel.rows}
    panels = []
    for trial in trials:
        paths = {run: trial.run_folder(run).path.resolve() for run in trial.spec.runs}
        total = 1 + max((block for own in trial.standings.lines.values() for block in own), default=-1)
        most = min(total, PAGE_CELLS // len(trials) // len(paths))
        blocks: dict[int, list[BlockCell]] = {block: [] for block in range(most)}
        for run, path in paths.items():
            seed, lines = seeds.get(path) or Seed(path.name, path), trial.standings.lines[run]
            voids = grouped(trial.voids[run], lambda line: str(line.get("block")))
            for block, cells in blocks.items():
                episode = shown.get((seed.path, str(block))) or EpisodeRow(seed, lines.get(block, {}))
                voided = [EpisodeRow(seed, line) for line in voids.get(str(block), ())]
                cells.append(BlockCell(run, episode if block in lines else None, voided))
        panels.append(TrialPanel(trial, blocks, total - most))
    return panels
