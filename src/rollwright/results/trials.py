"""The folder of one seed's trial. Its episodes are in the folders of its runs."""

from __future__ import annotations

from pathlib import Path
from typing import Any

from rollwright.files import write_whole
from rollwright.results.folder import RunFolder
from rollwright.results.records import DamagedError


class TrialFolder:
    """`DIR/trials/seed-<n>`. It also holds the log and the result of the process that plays the trial."""

    def __init__(self, path: Path) -> None:
        self.path, self.experiment = path, path.parent.parent
        self.verdict = path / "verdict.json"
        self.error = path / "error.txt"  # what a blind trial keeps from the terminal
        self.unblinded = path / "unblinded"
        self._journal = RunFolder(path)  # for its lines, which outlast a kill
        self.turns = self._journal.episodes = path / "turns.jsonl"

    @classmethod
    def of(cls, experiment: Path, seed: int) -> TrialFolder:
        return cls(experiment / "trials" / f"seed-{seed}")

    def append_turn(self, turn: dict[str, Any]) -> None:
        """Call before an episode's first action, so that not even a kill can hide that it began."""
        self._journal.append_episode(turn)

    def read_turns(self) -> list[dict[str, Any]]:
        turns = self._journal.read_episodes()
        if not all(isinstance(turn.get("run"), str) and type(turn.get("block")) is int for turn in turns):
            raise DamagedError(self.turns, "each line must have a run and a block")
        return turns

    def unblind(self) -> None:
        write_whole(self.unblinded, "This trial was unblinded before its end.\n")
