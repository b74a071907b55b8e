"""One run of a trial: its policy, its folder, and its share of the time."""

from __future__ import annotations

import contextlib
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing
from typing import Any

from rollwright import timing
from rollwright.data.context import Context
from rollwright.data.trees import Tree
from rollwright.envs.gpu.host import on_host
from rollwright.errors import RollwrightError, blamed_on
from rollwright.experiment.file.spec import RunConfig
from rollwright.experiment.run.assembly import for_evaluation, wrap_env
from rollwright.experiment.run.checks import try_once
from rollwright.experiment.run.evaluation_env import chosen_checkpoint, moved_to
from rollwright.experiment.run.labels import LabelBook, with_voids
from rollwright.experiment.run.policy import build_policy
from rollwright.experiment.run.record import Recorders, restore_episodes
from rollwright.experiment.run.resume import read_earlier_work
from rollwright.experiment.run.stats import open_stats, report_evaluation
from rollwright.experiment.run.tally import Tally
from rollwright.experiment.run.trial.seats import Seat, for_one_env
from rollwright.learn.checkpoints import TrainState
from rollwright.recording.video import VideoRecorder
from rollwright.results.folder import RunFolder
from rollwright.rollout.episodes import EpisodeResult
from rollwright.rollout.evaluation import EpisodeQueue, play, summarize
from rollwright.rollout.info_means import EpisodeInfoMeans, info_metrics
from rollwright.rollout.interruptions import add_up
from rollwright.rollout.loop import RolloutLoop
from rollwright.rollout.observer import Observer
from rollwright.timing.paths import restore as restore_timers
from rollwright.trials.standings import Turn

MOST_WARNINGS = 20


class _TurnMarker(Observer):
    """Tells of each episode's first action before it is sent, and notes the block in its line."""

    turn: Turn

    def __init__(self, on_begin: Callable[[Turn], None]) -> None:
        self._on_begin, self._begun = on_begin, False

    def before_step(self, inputs: Tree, context: Context) -> None:
        if not self._begun:
            self._begun = True
            self._on_begin(self.turn)

    def on_episode(self, episode: EpisodeResult) -> None:
        self._begun = False
        episode.notes |= {"block": self.turn.block, "turn": self.turn.place}


class Player:
    """Making one reads what its folder holds. `load` then gets it ready to play."""

    def __init__(self, config: RunConfig, folder: RunFolder) -> None:
        self.config, self.folder, spec = config, folder, config.spec
        restore_episodes(spec, folder)
        self._earlier = earlier = read_earlier_work(folder, resume=True, trains=spec.train is not None)
        if spec.train and not earlier.checkpoint:
            raise RollwrightError(f"{folder.checkpoint} is gone; restore it, or choose another --out")
        self.tally = Tally(metrics=earlier.result.get("metrics", {}))
        self.interruptions = earlier.interruptions
        if earlier.checkpoint:
            trained = TrainState.of(earlier.checkpoint)
            self.tally.steps, self.tally.train_duration_s = trained.steps, trained.duration_s
        self.duration_s = max(earlier.result.get("duration_s") or 0.0, earlier.duration_s)
        self.timers, self._bookmark = earlier.timers or folder.read_timings(), earlier.bookmark
        self.warnings: dict[str, None] = {}
        self.stored_episodes = len(earlier.episodes)

    def load(
        self, seat: Seat, on_begin: Callable[[Turn], None], heartbeat: Callable[[], None], stack: ExitStack
    ) -> None:
        """Build the policy and warm it up, so that its first episode is no slower. Nothing moves."""
        config, spec, folder = self.config, self.config.spec, self.folder
        self.seat = seat
        self.tally.on_hardware, self.tally.control_hz = seat.hardware, seat.signature.get("control_hz")
        began = time.monotonic()
        env = wrap_env(seat, for_one_env(config), folder.path)
        stack.callback(env.close)
        trained = self._earlier.checkpoint
        if trained:
            trained, chosen = chosen_checkpoint(config, folder, trained)
            trained, self.tally.metrics = moved_to(config, env, trained), self.tally.metrics | chosen
        policy = build_policy(config, env, trained)
        env, agent = for_evaluation(config, env, policy)
        self.env = env
        stack.callback(agent.policy.close)
        with blamed_on("policy"):
            try_once(agent, on_host(seat), not self.is_real, spec.task)
        self._marker = marker = _TurnMarker(on_begin)

        def index_of(slot: int) -> int:
            return marker.turn.block

        self._recorders = spec.record and Recorders(config, env, folder, stack)
        rows = self._recorders and stack.enter_context(self._recorders.of_evaluation(env, index_of))
        self.book = LabelBook(env, folder, lambda: marker.turn.block, rows or folder)
        observers: list[Observer] = [marker, self.book, *([rows] if rows else [])]
        if spec.env.info_keys:
            observers.insert(0, EpisodeInfoMeans(env, spec.env.info_keys))
        if spec.video:
            videos = VideoRecorder.of_evaluation(env, spec.video, folder.videos, index_of)
            observers.append(stack.enter_context(closing(videos)))
        self._loop = RolloutLoop(
            env, agent, observers, training=False, scoring=spec.scoring, heartbeat=heartbeat
        )
        self.duration_s += time.monotonic() - began

    @property
    def is_real(self) -> bool:
        """Whether an episode can't be had again from its seed."""
        return bool(self.tally.on_hardware or self.config.spec.env.remote)

    def warn(self, text: str) -> None:
        if len(self.warnings) < MOST_WARNINGS:
            self.warnings[text] = None

    def play(self, turn: Turn, scene: str) -> dict[str, Any]:
        """One episode, which may be void. Returns its line, once that is stored. Its index is its block."""
        self._marker.turn = turn
        self.seat.take(turn.name)
        self.env.set_scene(scene)
        queue = EpisodeQueue(self.env, turn.block + 1, self.config.seed, range(turn.block))
        with self._on_own_clock():
            try:
                self.book.add(line := next(play(self._loop, queue)))
                if self._recorders:
                    self._recorders.flush()
                self._bookmark.note_episode(self._loop.ticks)
            finally:
                self.tally.metrics |= self.env.metrics()
        return line

    def count(self) -> None:
        """Bring the tally and the bookmark up to what is stored."""
        tally, episodes = self.tally, self.book.episodes
        tally.episodes = len(episodes)
        tally.interruptions = add_up(with_voids(self.interruptions, self.book, None))
        tally.metrics |= {"voids": len(self.book.voids)} if self.book.voids else {}
        with self._on_own_clock():
            self._bookmark.catch_up(self._loop.ticks)
            if self.config.spec.train is None:
                tally.steps = sum(line["length"] for line in episodes)
                tally.metrics["human_steps"] = sum(line.get("human_steps", 0) for line in episodes)
                if speed := self._bookmark.steps_per_second(self._loop.ticks):
                    tally.metrics["steps_per_second"] = speed

    def conclude(self, most_blocks: int) -> None:
        """Give it the metrics of a finished evaluation."""
        self.count()
        metrics, self.tally.intervals = summarize(self.book.episodes)
        self.tally.metrics |= metrics | info_metrics(self.book.episodes, self.config.spec.env.info_keys)
        self.tally.stopped_early = self.tally.episodes < most_blocks

    def write_curves(self) -> None:
        trained_steps = self.tally.steps if self.config.spec.train else 0
        with open_stats(self.config, self.folder, trained_steps, evaluated_at=trained_steps) as stats:
            trained = bool(self.config.spec.train)
            report_evaluation(stats, self.tally.steps, self.tally.metrics, {}, trained, self.folder)

    @contextlib.contextmanager
    def _on_own_clock(self) -> Iterator[None]:
        """A process has one tree of timers, so the runs take turns at that too."""
        timing.reset()
        restore_timers(self.timers)
        self._bookmark.begin()
        began = time.monotonic()
        try:
            yield
        finally:
            spent_s = time.monotonic() - began
            self._bookmark.earlier_s += spent_s
            self.duration_s += spent_s
            self.timers = timing.snapshot()
            timing.reset()
