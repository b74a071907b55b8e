"""One sitting of a trial: load every policy, then play the turns that are still due."""

from __future__ import annotations

import hashlib
import json
import logging
import math
import sys
import time
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager

from rollwright.errors import RollwrightError
from rollwright.experiment.file.spec import RunConfig
from rollwright.experiment.run.assembly import device_timers
from rollwright.experiment.run.evaluation_env import in_evaluation
from rollwright.experiment.run.tally import Progress, Tally
from rollwright.experiment.run.trial.blinding import noting_warnings, silenced, withholding_errors
from rollwright.experiment.run.trial.player import Player
from rollwright.experiment.run.trial.seats import blamed_on_run, open_seats
from rollwright.results.folder import RunFolder, is_void
from rollwright.results.trials import TrialFolder
from rollwright.rollout.interruptions import add_up
from rollwright.trials.spec import TrialsSpec
from rollwright.trials.standings import Line, Standings, Turn, result_of
from rollwright.trials.wording import LABELS

_log = logging.getLogger(__name__)
_STORE_S = 1.0  # between two interim results of a simulator

Store = Callable[[Player, BaseException | None], None]
"""Writes a run's result, given what ended the trial: None once it is complete."""


class Unfinished(KeyboardInterrupt):
    """What an interim result says, in case no other follows."""


class Session:
    def __init__(
        self,
        spec: TrialsSpec,
        runs: Sequence[RunConfig],
        folder: TrialFolder,
        tally: Tally,
        progress: Callable[[Progress], None],
        store: Store,
    ) -> None:
        runs = [in_evaluation(run) for run in runs]
        self._spec, self._runs, self._folder = spec, runs, folder
        self._tally, self._progress, self._store = tally, progress, store
        self._blind = spec.blind and not folder.unblinded.exists()
        self._most_blocks = runs[0].spec.evaluate.episodes if runs[0].spec.evaluate else 0
        self._shuffle = _shuffle_of(runs)
        self._players = {
            run.name: Player(run, RunFolder.of(folder.experiment, run.name, run.seed)) for run in runs
        }
        self._standings = Standings(spec, dict.fromkeys(spec.runs, ()))
        self._last: Player | None = None
        self._interruptions: Counter[tuple[str, str]] = Counter()
        self._warned_of_gap = False

    def perform(self) -> None:
        """The env is closed however it ends."""
        with ExitStack() as stack:
            try:
                self._load(stack)
                stack.callback(self._after_closing)
                for player in self._players.values():
                    stack.callback(player.env.close)  # first, since it parks the arm
                with device_timers(self._runs[0]), self._discreetly():
                    self._play()
                    self._store_results(None)
            finally:
                self._progress(Progress("closing"))

    def _load(self, stack: ExitStack) -> None:
        done = sum(player.stored_episodes for player in self._players.values())
        seats = open_seats(self._runs, done, stack)
        self._rig, self._tally.on_hardware = seats[0].env, seats[0].hardware
        for player, seat in zip(self._players.values(), seats, strict=True):
            with blamed_on_run(player.config), noting_warnings(player.warn):
                player.load(seat, self._on_begin, self._tell, stack)
        trained = [run.spec.train.steps for run in self._runs if run.spec.train]
        # All get a local hand's help, or none does, and all the same stage of a curriculum.
        for seat in seats:
            seat.use_teleop(not trained)
            if trained:
                seat.set_training_steps(max(trained))
        if not (self._rig.seedable or self._rig.hardware):
            _log.warning("a seed does not decide this env's episodes, so those of a block share no scene")
        self._refuse_lost_episodes()
        self._progress(Progress("built"))

    def _play(self) -> None:
        self._correct(force=True)
        stored_at = -math.inf
        while turn := self._next_turn():
            player = self._players[turn.run]
            if player.is_real or time.monotonic() > stored_at + _STORE_S:
                self._store_results(Unfinished())
                stored_at = time.monotonic()
            self._tell()
            played = sum(map(len, self._standings.lines.values()))
            left = (self._most_blocks - turn.block) * len(self._standings.playing) - turn.place
            self._rig.push_progress(played, played + left, None)
            if not is_void(line := self._take_turn(player, turn)):
                self._standings.add(turn.run, line)
                self._warn_of_gap(line)
            self._correct(force=False)

    def _next_turn(self) -> Turn | None:
        """Before the end, the operator may correct the last label, and so take the verdict back."""
        if turn := self._standings.next_turn(self._shuffle, self._most_blocks):
            return turn
        self._rig.review_labels()
        self._correct(force=True)
        return self._standings.next_turn(self._shuffle, self._most_blocks)

    def _correct(self, force: bool) -> None:
        """Take the operator's changes to earlier episodes. `force` is for a start and an end."""
        changed = [line for player in self._players.values() for line in player.book.correct(force)]
        if changed or force:
            lines = {name: player.book.episodes for name, player in self._players.items()}
            self._standings = Standings(self._spec, lines)

    def _take_turn(self, player: Player, turn: Turn) -> Line:
        self._last = player
        scene = f"{self._shuffle[:8]}-block-{turn.block}"
        with silenced(player.folder.log, player.warn) if self._blind else noting_warnings(player.warn):
            try:
                return player.play(turn, scene)
            finally:
                self._note_interruptions()

    def _on_begin(self, turn: Turn) -> None:
        facts = {"run": turn.run, "real": self._players[turn.run].is_real, "time": time.time()}
        self._folder.append_turn({"block": turn.block, "turn": turn.place, **facts})
        self._tally.moved = True

    def _tell(self) -> None:
        """Only blocks: a speed or a reward would tell whose turn it is."""
        self._progress(Progress("evaluating", self._standings.blocks, self._most_blocks))

    def _warn_of_gap(self, line: Line) -> None:
        metric = self._spec.metric
        if not self._warned_of_gap and math.isnan(result_of(line, metric)):
            self._warned_of_gap = True
            _log.warning(f"an episode has no {LABELS[metric]}, and the trial can't be decided by such ones")

    def _note_interruptions(self) -> None:
        """Those that are new belong to the run that played last."""
        now = Counter({(row["cause"], row["text"]): row["count"] for row in self._rig.interruptions()})
        new, self._interruptions = now - self._interruptions, now
        if self._last:
            rows = [{"cause": cause, "text": text, "count": count} for (cause, text), count in new.items()]
            self._last.interruptions = add_up(self._last.interruptions, rows)

    def _after_closing(self) -> None:
        """A fault can come on the last way home, and a correction just before Ctrl+C."""
        error = sys.exception()
        with self._discreetly():
            self._note_interruptions()
            self._correct(force=True)
            if error is None and self._standings.next_turn(self._shuffle, self._most_blocks):
                error = Unfinished()  # a late correction has opened it again
            self._store_results(error)
            for player in self._players.values() if error is None else ():
                player.write_curves()

    def _store_results(self, error: BaseException | None) -> None:
        """All runs' at once, so that no file's time tells who has played."""
        for player in self._players.values():
            if error is None:
                player.conclude(self._most_blocks)
            else:
                player.count()
            self._store(player, error)
        self._tally.steps = sum(player.tally.steps for player in self._players.values())

    @contextmanager
    def _discreetly(self) -> Iterator[None]:
        with withholding_errors(self._folder.error) if self._blind else ExitStack():
            yield

    def _refuse_lost_episodes(self) -> None:
        """Played anew, one run's episodes would come all together, and on other days than its rivals'."""
        turns = self._folder.read_turns()
        for name, player in self._players.items():
            begun = {turn["block"] for turn in turns if turn["run"] == name}
            ended = {line.get("block") for line in (*player.book.episodes, *player.book.voids)}
            if len(begun - ended) > 1:  # the last may have been interrupted
                raise RollwrightError(
                    f"{player.folder.episodes} lacks episodes that the trial has played; restore it, "
                    "or start the trial anew with another --out"
                )


def _shuffle_of(runs: Sequence[RunConfig]) -> str:
    """The same on a resume, and another for other policies or another seed."""
    policies = {run.name: run.spec.policy.model_dump(mode="json", exclude_defaults=True) for run in runs}
    return hashlib.sha256(json.dumps([runs[0].seed, policies], sort_keys=True).encode()).hexdigest()
